//! Draws the Zipf ranks that `rand_distr` draws from the same bits, at a tenth of the cost.
//!
//! Its rejection sampling takes three powers for a draw. Here the candidate comes from a table of cubics,
//! and bounds settle whether it is kept. Whatever is too close to call is left to `rand_distr`.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::rc::Rc;
use std::sync::Arc;

use rand_distr::{Distribution as _, Zipf, ZipfError};

use super::random::{SplitMix, unit};

/// The most draws that are made together.
pub const BLOCK_DRAWS: usize = 64;
const INDEX_BITS: u32 = 9;
const CUBICS: usize = 1 << INDEX_BITS;
/// A margin for comparisons, far wider than the rounding error in the chance that a candidate is kept.
const DOUBT: f64 = 1e-10;

/// A cubic that approximates one stretch of the curve from a uniform number to a candidate rank.
#[derive(Debug, PartialEq)]
struct Cubic {
    /// The coefficients in Newton's form, through the points 0, 1/3, 2/3 and 1.
    coefficients: [f64; 4],
    /// The most that the cubic may be off the curve. This is infinite or NaN where the cubic is of no use.
    error: f64,
}

impl Cubic {
    fn fit(curve: impl Fn(f64) -> f64) -> Cubic {
        let [a, b, c, d] = [0.0, 1.0, 2.0, 3.0].map(|third| curve(third / 3.0));
        let mut cubic = Cubic {
            coefficients: [
                a,
                3.0 * (b - a),
                4.5 * (c - 2.0 * b + a),
                4.5 * (d - 3.0 * (c - b) - a),
            ],
            error: 0.0,
        };
        // A cubic strays furthest near these places.
        let strays = [0.13, 0.5, 0.87].map(|along| (cubic.at(along) - curve(along)).abs());
        cubic.error = 4.0 * strays.iter().sum::<f64>();
        cubic
    }

    #[inline(always)]
    fn at(&self, along: f64) -> f64 {
        let [a, b, c, d] = self.coefficients;
        a + along * (b + (along - 1.0 / 3.0) * (c + (along - 2.0 / 3.0) * d))
    }
}

/// A rank that rejection sampling proposes. It is neither kept nor rejected if that is too close to call.
struct Candidate {
    rank: u64,
    is_kept: bool,
    is_rejected: bool,
}

#[derive(Debug, PartialEq)]
pub struct Ranks {
    exact: Zipf<f64>,
    /// The exponent and 1, the lesser first.
    slopes: [f64; 2],
    cubics: [Cubic; CUBICS],
}

/// The tables of one program. A large mix names one key space thousands of times, so equal
/// tables are shared. Clones hold the same tables.
#[derive(Clone, Default)]
pub struct RankTables(Rc<RefCell<BTreeMap<ZipfParameters, Arc<Ranks>>>>);

/// A count of keys, and the bits of an exponent.
type ZipfParameters = (u64, u64);

impl RankTables {
    pub fn get(&self, count: u64, exponent: f64) -> Result<Arc<Ranks>, ZipfError> {
        Ok(
            match self.0.borrow_mut().entry((count, exponent.to_bits())) {
                Entry::Occupied(table) => table.get().clone(),
                Entry::Vacant(gap) => gap
                    .insert(Arc::new(Ranks::new(count as f64, exponent)?))
                    .clone(),
            },
        )
    }
}

impl Ranks {
    fn new(count: f64, exponent: f64) -> Result<Ranks, ZipfError> {
        let exact = Zipf::new(count, exponent)?;
        // Candidates have a density of 1 up to 1, and of `x` to the minus exponent from there.
        let is_harmonic = exponent == 1.0;
        let power = 1.0 / (1.0 - exponent);
        let total_area = if is_harmonic {
            1.0 + count.ln()
        } else {
            (count.powf(1.0 - exponent) - exponent) * power
        };
        let candidate = |area: f64| match area {
            ..=1.0 => area,
            _ if is_harmonic => (area - 1.0).exp(),
            _ => (area * (1.0 - exponent) + exponent).powf(power),
        };
        let cubics = std::array::from_fn(|index| {
            let area = |along: f64| (index as f64 + along) / CUBICS as f64 * total_area;
            let mut cubic = Cubic::fit(|along| candidate(area(along)));
            let highest = candidate(area(1.0));
            // How much the power magnifies the rounding of its base.
            let gain = if is_harmonic {
                0.0
            } else {
                power.abs() * exponent.max(1.0) * highest.powf(exponent - 1.0).max(1.0)
            };
            cubic.error += 128.0 * f64::EPSILON * highest * (1.0 + gain);
            if area(0.0) < 1.0 && area(1.0) > 1.0 {
                cubic.error = f64::INFINITY;
            }
            cubic
        });
        Ok(Ranks {
            exact,
            slopes: [exponent.min(1.0), exponent.max(1.0)],
            cubics,
        })
    }

    /// Judges the candidate that two random numbers give.
    #[inline(always)]
    fn judge(&self, bits: u64, luck_bits: u64) -> Candidate {
        // Adding this rounds a float to a whole number, which its lowest bits then hold.
        const ROUNDER: f64 = (1_u64 << 52) as f64;
        let bits = bits >> 11 << 11;
        let luck = 1.0 - unit(luck_bits);
        let cubic = &self.cubics[(bits >> (64 - INDEX_BITS)) as usize];
        let candidate = cubic.at(unit(bits << INDEX_BITS));
        let rounded = (candidate + 0.5) + ROUNDER;
        let rank = rounded - ROUNDER;
        let gap = rank - candidate;
        let (least, most) = (gap - cubic.error, gap + cubic.error);
        let is_sure = (least > 0.0) & (most < 1.0) & (rank >= 1.0);
        // The candidate is kept with a chance of `(1 - gap / rank)` to the exponent, which lies between two lines.
        Candidate {
            rank: rounded.to_bits().wrapping_sub(ROUNDER.to_bits()),
            is_kept: is_sure & ((rank == 1.0) | ((luck - DOUBT) * rank > self.slopes[1] * most)),
            is_rejected: is_sure & ((luck + DOUBT) * rank < self.slopes[0] * least),
        }
    }

    /// Draws a rank. Ranks count from 1.
    pub fn draw(&self, mut generator: SplitMix) -> u64 {
        loop {
            let unused = generator.clone();
            let candidate = self.judge(generator.bits(), generator.bits());
            if candidate.is_kept {
                return candidate.rank;
            }
            if !candidate.is_rejected {
                return self.draw_exactly(unused);
            }
        }
    }

    /// Replaces each of up to [`BLOCK_DRAWS`] seeds with the rank that [`draw`](Self::draw) gives for it. One draw is a
    /// long chain of dependent steps, so it is several times faster to take each step for the whole block.
    #[inline(always)]
    pub fn draw_block(&self, seeds: &mut [u64]) {
        let mut space = [[0; BLOCK_DRAWS]; 2];
        let [ranks, lucks] = space.each_mut().map(|words| &mut words[..seeds.len()]);
        for index in 0..seeds.len() {
            let mut generator = SplitMix(seeds[index]);
            (ranks[index], lucks[index]) = (generator.bits(), generator.bits());
        }
        for index in 0..seeds.len() {
            let candidate = self.judge(ranks[index], lucks[index]);
            ranks[index] = if candidate.is_kept { candidate.rank } else { 0 };
        }
        // A few first candidates in a hundred are not kept.
        let mut undecided = 0_u64;
        for (index, &rank) in ranks.iter().enumerate() {
            undecided |= u64::from(rank == 0) << index;
        }
        while undecided != 0 {
            let index = undecided.trailing_zeros() as usize;
            ranks[index] = self.draw(SplitMix(seeds[index]));
            undecided &= undecided - 1;
        }
        seeds.copy_from_slice(ranks);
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
                let seeds = Vec::from_iter((0..20_000).map(|seed| mix(seed + count)));
                let mut in_blocks = seeds.clone();
                for block in in_blocks.chunks_mut(BLOCK_DRAWS) {
                    ranks.draw_block(block);
                }
                for (seed, in_block) in seeds.into_iter().zip(in_blocks) {
                    assert_eq!(
                        [ranks.draw(SplitMix(seed)), in_block],
                        [ranks.draw_exactly(SplitMix(seed)); 2],
                        "{count} keys, exponent {exponent}, seed {seed}"
                    );
                }
            }
        }
    }

    #[test]
    fn a_key_space_has_one_table() {
        let tables = RankTables::default();
        let [a, b, other] = [0.7, 0.7, 0.8].map(|exponent| tables.get(77, exponent).unwrap());
        assert!(Arc::ptr_eq(&a, &b) && a != other);
    }
}
