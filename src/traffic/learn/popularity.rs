//! Fits a number of keys and a Zipf exponent to how often each key was drawn.

use rand_distr::{Distribution, Zipf};

use crate::workload::random::{SplitMix, below, unit};

pub const STEEPEST: f64 = 3.0;
/// Below this exponent, keys are taken to be drawn uniformly.
const FLATTEST: f64 = 0.05;

#[derive(Debug, Clone, Copy, Default)]
pub struct Popularity {
    pub keys: u64,
    /// The Zipf exponent, which is 0 for uniform draws.
    pub exponent: f64,
    /// If set, this many keys take this share of the draws, in place of the exponent.
    pub hot: Option<(u64, f64)>,
    draws: u64,
    /// The number of different keys that were drawn.
    pub seen: u64,
    /// The most keys that the fit may assume.
    most_keys: u64,
    /// The number of keys, if it is known and so not fitted.
    known_keys: Option<u64>,
}

/// Returns the lowest value within the bounds for which `is_enough` holds, or the upper bound if it never does.
fn bisect((mut low, mut high): (f64, f64), is_enough: impl Fn(f64) -> bool) -> f64 {
    for _ in 0..24 {
        let middle = low.midpoint(high);
        if is_enough(middle) {
            high = middle;
        } else {
            low = middle;
        }
    }
    high
}

/// The sum over all keys of a function of their chances. Ranks within a few percent are taken together.
fn sum_over(keys: f64, exponent: f64, term: impl Fn(f64) -> f64) -> f64 {
    let starts = std::iter::successors(Some(1.0f64), |rank| {
        Some((rank * 1.03).floor().max(rank + 1.0))
    });
    let starts: Vec<_> = starts
        .take_while(|&rank| rank <= keys)
        .chain([keys.floor() + 1.0])
        .collect();
    let bands = || {
        starts.windows(2).map(|band| {
            (
                band[1] - band[0],
                band[0].midpoint(band[1] - 1.0).powf(-exponent),
            )
        })
    };
    let total: f64 = bands().map(|(count, weight)| count * weight).sum();
    bands()
        .map(|(count, weight)| count * term(weight / total))
        .sum()
}

fn to_three_digits(count: u64) -> u64 {
    let unit = 10u64.pow(count.max(1).ilog10().saturating_sub(2));
    ((count + unit / 2) / unit * unit).max(1)
}

impl Popularity {
    /// Fits a popularity to how often each key was drawn. There may be up to `max_keys_per_seen` times as many keys as
    /// were drawn, unless the server is known to hold `stored_keys` of them.
    pub fn fit(counts: &[u64], max_keys_per_seen: u64, stored_keys: u64) -> Popularity {
        let draws = counts.iter().sum::<u64>();
        let seen = counts.len().max(1) as u64;
        let flat = Popularity {
            keys: seen,
            exponent: 0.0,
            hot: None,
            draws,
            seen,
            most_keys: seen * max_keys_per_seen,
            // Keys that live briefly are more in all than the server holds at one time.
            known_keys: (stored_keys >= seen).then_some(stored_keys),
        };
        // Unlike the share of the hottest keys, the chance that two draws meet is not raised by luck.
        let pairs = |count: u64| count as f64 * (count as f64 - 1.0);
        let meetings =
            counts.iter().map(|&count| pairs(count)).sum::<f64>() / pairs(draws).max(1.0);
        let meets_as_often = |exponent| {
            sum_over(flat.keys_at(exponent), exponent, |chance| chance * chance) >= meetings
        };
        flat.with_exponent(bisect((0.0, STEEPEST), meets_as_often))
    }

    /// How many keys there must be for as many to turn up as were seen.
    fn keys_at(&self, exponent: f64) -> f64 {
        if let Some(keys) = self.known_keys {
            return keys as f64;
        }
        let turn_up = |keys: f64| {
            sum_over(keys, exponent, |chance| {
                -(-chance * self.draws as f64).exp_m1()
            })
        };
        let bounds = ((self.seen as f64).ln(), (self.most_keys as f64).ln());
        bisect(bounds, |log| {
            turn_up(log.exp().round()) >= 0.999 * self.seen as f64
        })
        .exp()
        .round()
    }

    /// Sets the exponent, and the number of keys that follows from it. Both are rounded, since people read them.
    pub fn with_exponent(self, exponent: f64) -> Popularity {
        let is_one_key = self.known_keys.unwrap_or(self.seen) == 1;
        let exponent = if exponent < FLATTEST || is_one_key {
            0.0
        } else {
            (exponent * 100.0).round() / 100.0
        };
        let keys = if is_one_key {
            1
        } else {
            self.keys_at(exponent) as u64
        };
        Popularity {
            keys: to_three_digits(keys),
            exponent,
            hot: None,
            ..self
        }
    }

    pub fn with_hot_keys(self, hot: f64, traffic: f64) -> Popularity {
        let hot = hot.round().clamp(1.0, self.seen as f64);
        let traffic = (traffic * 1e3).round() / 1e3;
        let turn_up = |keys: f64, share: f64| -keys * (-share * self.draws as f64 / keys).exp_m1();
        let is_enough = |log: f64| {
            turn_up(hot, traffic) + turn_up(log.exp(), 1.0 - traffic) >= 0.999 * self.seen as f64
        };
        let cold = bisect((0.0, (self.most_keys as f64).ln()), is_enough).exp();
        Popularity {
            keys: to_three_digits(self.known_keys.unwrap_or((hot + cold).ceil() as u64))
                .max(hot as u64 + 1),
            exponent: 0.0,
            hot: Some((hot as u64, traffic)),
            ..self
        }
    }

    /// Draws a key's rank, from 1.
    pub fn sampler(self) -> impl Fn(&mut SplitMix) -> u64 {
        let ranks = Zipf::new(self.keys.max(1) as f64, self.exponent).ok();
        move |generator| match self.hot {
            Some((hot, traffic)) if unit(generator.bits()) < traffic => {
                1 + below(generator.bits(), hot)
            }
            Some((hot, _)) => 1 + hot + below(generator.bits(), self.keys - hot),
            None => ranks.map_or(1, |ranks| ranks.sample(generator) as u64),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_finds_the_keys_that_were_never_drawn() {
        for (keys, exponent) in [(50_000, 0.0), (50_000, 0.7), (20_000, 0.99), (300, 1.3)] {
            let (ranks, mut generator) = (Zipf::new(keys as f64, exponent).unwrap(), SplitMix(1));
            let mut counts = vec![0; keys + 1];
            (0..100_000).for_each(|_| counts[ranks.sample(&mut generator) as usize] += 1);
            counts.retain(|&count| count > 0);
            let fit = Popularity::fit(&counts, 100, 0);
            assert!(
                (fit.exponent - exponent).abs() < 0.06
                    && (fit.keys as f64 / keys as f64 - 1.0).abs() < 0.1,
                "{fit:?}"
            );
        }
    }
}
