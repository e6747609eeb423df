//! Draws the Zipf ranks that `rand_distr` draws from the same bits, at a tenth of the cost.
//!
//! Its rejection sampling takes three powers for a draw. Here the candidate comes from a table of cubics,
//! and bounds settle whether it is kept. Whatever is too close to call is left to `rand_distr`.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use rand_distr::{Distribution as _, Zipf, ZipfError};

use super::random::{SplitMix, unit};

const PIECE_BITS: u32 = 9;
const PIECES: usize = 1 << PIECE_BITS;
/// Far more than the rounding of the chance that a candidate is kept.
const DOUBT: f64 = 1e-10;

/// One stretch of the curve from a uniform number to a candidate.
#[derive(Debug, PartialEq)]
struct Piece {
    /// Of a cubic in Newton's form, through 0, 1/3, 2/3 and 1.
    coefficients: [f64; 4],
    /// The most that it may be off the curve. Infinite or NaN where it is of no use.
    error: f64,
}

impl Piece {
    fn fit(curve: impl Fn(f64) -> f64) -> Piece {
        let [a, b, c, d] = [0.0, 1.0, 2.0, 3.0].map(|third| curve(third / 3.0));
        let mut piece = Piece {
            coefficients: [
                a,
                3.0 * (b - a),
                4.5 * (c - 2.0 * b + a),
                4.5 * (d - 3.0 * (c - b) - a),
            ],
            error: 0.0,
        };
        // A cubic strays furthest near these places.
        let strays = [0.13, 0.5, 0.87].map(|along| (piece.at(along) - curve(along)).abs());
        piece.error = 4.0 * strays.iter().sum::<f64>();
        piece
    }

    #[inline(always)]
    fn at(&self, along: f64) -> f64 {
        let [a, b, c, d] = self.coefficients;
        a + along * (b + (along - 1.0 / 3.0) * (c + (along - 2.0 / 3.0) * d))
    }
}

#[derive(Debug, PartialEq)]
pub struct Ranks {
    exact: Zipf<f64>,
    /// The exponent and 1, the lesser first.
    slopes: [f64; 2],
    pieces: [Piece; PIECES],
}

impl Ranks {
    /// A large mix names one key space thousands of times, so equal tables are shared.
    pub fn shared(count: u64, exponent: f64) -> Result<Arc<Ranks>, ZipfError> {
        static IN_USE: Mutex<BTreeMap<(u64, u64), Weak<Ranks>>> = Mutex::new(BTreeMap::new());
        let mut in_use = IN_USE.lock().unwrap_or_else(PoisonError::into_inner);
        let key = (count, exponent.to_bits());
        if let Some(ranks) = in_use.get(&key).and_then(Weak::upgrade) {
            return Ok(ranks);
        }
        let ranks = Arc::new(Ranks::new(count as f64, exponent)?);
        in_use.retain(|_, ranks| ranks.strong_count() > 0);
        in_use.insert(key, Arc::downgrade(&ranks));
        Ok(ranks)
    }

    fn new(count: f64, exponent: f64) -> Result<Ranks, ZipfError> {
        let exact = Zipf::new(count, exponent)?;
        // Candidates have a density of 1 up to 1, and of `x` to the minus exponent from there.
        let (is_harmonic, power) = (exponent == 1.0, 1.0 / (1.0 - exponent));
        let whole_area = match is_harmonic {
            true => 1.0 + count.ln(),
            false => (count.powf(1.0 - exponent) - exponent) * power,
        };
        let candidate = |area: f64| match area {
            ..=1.0 => area,
            _ if is_harmonic => (area - 1.0).exp(),
            _ => (area * (1.0 - exponent) + exponent).powf(power),
        };
        let pieces = std::array::from_fn(|index| {
            let area = |along: f64| (index as f64 + along) / PIECES as f64 * whole_area;
            let mut piece = Piece::fit(|along| candidate(area(along)));
            let highest = candidate(area(1.0));
            // How much the power magnifies the rounding of its base.
            let gain = match is_harmonic {
                true => 0.0,
                false => power.abs() * exponent.max(1.0) * highest.powf(exponent - 1.0).max(1.0),
            };
            piece.error += 128.0 * f64::EPSILON * highest * (1.0 + gain);
            if area(0.0) < 1.0 && area(1.0) > 1.0 {
                piece.error = f64::INFINITY;
            }
            piece
        });
        Ok(Ranks {
            exact,
            slopes: [exponent.min(1.0), exponent.max(1.0)],
            pieces,
        })
    }

    /// From 1 up.
    #[inline(always)]
    pub fn draw(&self, mut generator: SplitMix) -> u64 {
        loop {
            let unused = generator.clone();
            let (place, luck) = (generator.bits() >> 11 << 11, 1.0 - unit(generator.bits()));
            let piece = &self.pieces[(place >> (64 - PIECE_BITS)) as usize];
            let candidate = piece.at(unit(place << PIECE_BITS));
            let rank = (candidate as i64).wrapping_add(1);
            let gap = rank as f64 - candidate;
            let (least, most) = (gap - piece.error, gap + piece.error);
            // It is kept with a chance of `(1 - gap / rank)` to the exponent, which lies between two lines.
            let is_kept = (rank == 1) | ((luck - DOUBT) * rank as f64 > self.slopes[1] * most);
            let is_sure = (least > 0.0) & (most < 1.0);
            if is_sure & is_kept {
                return rank as u64;
            }
            if !(is_sure && (luck + DOUBT) * (rank as f64) < self.slopes[0] * least) {
                return self.draw_exactly(unused);
            }
        }
    }

    #[cold]
    fn draw_exactly(&self, mut generator: SplitMix) -> u64 {
        self.exact.sample(&mut generator) as u64
    }
}

#[cfg(test)]
mod tests {
    use super::super::random::mix;
    use super::*;

    #[test]
    fn the_table_draws_what_the_powers_do() {
        let exponents = [
            0.0,
            0.01,
            0.5,
            0.99,
            1.0 - 1e-9,
            1.0,
            1.0 + 1e-13,
            1.2,
            2.5,
            10.0,
            2000.0,
        ];
        for count in [1, 2, 3, 1000, 1_000_000, 100_000_000, 999_999_999_999] {
            for exponent in exponents {
                let ranks = Ranks::new(count as f64, exponent).unwrap();
                for seed in 0..20_000 {
                    let generator = SplitMix(mix(seed + count));
                    assert_eq!(
                        ranks.draw(generator.clone()),
                        ranks.draw_exactly(generator),
                        "{count} keys, exponent {exponent}, seed {seed}"
                    );
                }
            }
        }
    }

    #[test]
    fn a_key_space_has_one_table() {
        let [a, b, other] = [0.7, 0.7, 0.8].map(|exponent| Ranks::shared(77, exponent).unwrap());
        assert!(Arc::ptr_eq(&a, &b) && a != other);
    }
}
