//! Estimates a p99 from the operations of all trials together.
//!
//! On a schedule, one rare stall can make the p99 of a brief trial a hundred times that of the other trials. The mean of
//! the trials' p99s is therefore noisy, and differs from the p99 that one long run would have. Adding up the trials'
//! histograms gives that p99.
//!
//! The uncertainty is found in two ways, and the wider interval is taken. Woodruff's method misses that one trial may
//! hold the whole tail, and the jackknife misses that a stall may lie just beside the p99.

use hdrhistogram::Histogram;

use super::stats::StandardError;
use crate::results::Latencies;

const QUANTILE: f64 = 0.99;

/// The trials of one side, and their sum.
pub struct PooledTail {
    trials: Vec<Histogram<u64>>,
    all: Histogram<u64>,
}

fn log_quantile(histogram: &Histogram<u64>, quantile: f64) -> f64 {
    (histogram.value_at_quantile(quantile.clamp(0.0, 1.0)).max(1) as f64).ln()
}

impl PooledTail {
    /// Returns `None` unless there are two trials or more, each with some latency.
    pub fn of(trials: &[Latencies]) -> Option<PooledTail> {
        if trials.len() < 2 || trials.iter().any(Latencies::is_empty) {
            return None;
        }
        let mut all = Latencies::default();
        trials.iter().for_each(|trial| all.add(trial));
        Some(PooledTail {
            trials: trials.iter().map(|trial| trial.histogram()).collect(),
            all: all.histogram(),
        })
    }

    /// Gives each trial a stand-in for its p99, in microseconds, from its influence on the pooled p99's logarithm. The
    /// geometric mean of the stand-ins is the pooled p99, so they can be compared like any other figure.
    fn stand_ins(&self, influences: &[f64]) -> Vec<f64> {
        let mean = influences.iter().sum::<f64>() / influences.len() as f64;
        let pooled = log_quantile(&self.all, QUANTILE);
        influences
            .iter()
            .map(|influence| (pooled + influence - mean).exp() / 1e3)
            .collect()
    }

    /// Stand-ins by Woodruff's method, for an interval at this `risk`. The interval is found for the share of
    /// operations above the pooled p99, which is an ordinary mean over the trials, and read back through the histogram.
    pub fn by_woodruff(&self, risk: f64) -> Option<Vec<f64>> {
        let tail = self.all.value_at_quantile(QUANTILE);
        let (below, mean_length) = (
            self.all.quantile_below(tail),
            self.all.len() as f64 / self.trials.len() as f64,
        );
        let excess = |trial: &Histogram<u64>| {
            (below - trial.quantile_below(tail)) * trial.len() as f64 / mean_length
        };
        let excesses: Vec<_> = self.trials.iter().map(excess).collect();
        let margin = StandardError::of_mean(&excesses)?
            .margin(risk)
            .max(1.0 / self.all.len() as f64);
        let distance = |shift| {
            (log_quantile(&self.all, QUANTILE + shift) - log_quantile(&self.all, QUANTILE)).abs()
        };
        // The stand-ins can only give a symmetrical interval, so it is made as wide as the p99's larger possible error.
        let slope = distance(margin).max(distance(-margin)) / margin;
        Some(self.stand_ins(&Vec::from_iter(
            excesses.iter().map(|excess| slope * excess),
        )))
    }

    /// Stand-ins by the jackknife, which leaves out each trial in turn.
    pub fn by_jackknife(&self) -> Option<Vec<f64>> {
        let influence = |trial| {
            let mut others = self.all.clone();
            others.subtract(trial).ok()?;
            Some(-((self.trials.len() - 1) as f64) * log_quantile(&others, QUANTILE))
        };
        let influences: Vec<_> = self.trials.iter().map(influence).collect::<Option<_>>()?;
        Some(self.stand_ins(&influences))
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::SmallRng;
    use rand::{RngExt, SeedableRng};

    use super::*;
    use crate::experiment::stats::{Estimate, RISK};
    use crate::plan::Span;

    /// A trial of 2,000 operations whose p99 is about 61 µs, apart from a stall of this many operations.
    fn trial(random: &mut SmallRng, stalled: u64) -> Latencies {
        let mut latencies = Latencies::default();
        for index in 0..2000 {
            let usual = 15_000.0 - 10_000.0 * random.random::<f64>().ln();
            latencies.record(
                Span(usual as u64) + Span::micros(100) * stalled.saturating_sub(index),
                1,
            );
        }
        latencies
    }

    /// The pooled p99 of 30 trials and its interval. `stalled` gives the operations that stall in each trial.
    fn pooled(seed: u64, stalled: fn(u64) -> u64) -> [f64; 3] {
        let mut random = SmallRng::seed_from_u64(seed);
        let trials: Vec<_> = (0..30)
            .map(|index| trial(&mut random, stalled(index)))
            .collect();
        let estimate =
            Estimate::mean(&PooledTail::of(&trials).unwrap().by_woodruff(RISK).unwrap()).unwrap();
        let (low, high) = estimate.interval(RISK).unwrap();
        [low, estimate.value(), high]
    }

    #[test]
    fn the_interval_holds_the_true_p99_and_is_narrow() {
        let truth = 15.0 + 10.0 * 100f64.ln();
        let all: Vec<_> = (0..40).map(|seed| pooled(seed, |_| 0)).collect();
        assert!(
            all.iter()
                .filter(|[low, _, high]| (low..=high).contains(&&truth))
                .count()
                >= 36
        );
        assert!(all.iter().all(|[low, _, high]| high / low < 1.06));
    }

    #[test]
    fn a_stall_counts_by_its_share_of_all_the_operations() {
        let [low, _, high] = pooled(1, |index| if index == 7 { 60 } else { 0 });
        assert!(
            low > 55.0 && high < 70.0,
            "a stall of one operation in 1,000 gave {low} to {high}"
        );
        let [low, value, _] = pooled(1, |index| if index % 2 == 0 { 200 } else { 0 });
        assert!(
            low > 10_000.0 && (value / 16_000.0 - 1.0).abs() < 0.02,
            "{low} and {value}"
        );
    }

    #[test]
    fn the_interval_of_two_stalls_reaches_down_to_the_usual_p99() {
        let [low, value, _] = pooled(1, |index| if index < 2 { 500 } else { 0 });
        assert!(value > 10_000.0 && low < 65.0, "{low} and {value}");
    }

    #[test]
    fn a_stall_that_fills_most_of_a_trial_counts_in_full() {
        let [low, value, _] = pooled(1, |index| if index % 3 == 0 { 1600 } else { 0 });
        assert!(
            low > 140_000.0 && (value / 154_000.0 - 1.0).abs() < 0.02,
            "{low} and {value}"
        );
    }

    #[test]
    fn one_trial_that_holds_both_sides_tails_proves_no_difference() {
        let mut random = SmallRng::seed_from_u64(1);
        let [baseline, candidate] = [200, 100].map(|stalled| {
            let trials = [0, 0, stalled].map(|stalled| trial(&mut random, stalled));
            PooledTail::of(&trials).unwrap().by_jackknife().unwrap()
        });
        let ratio = Estimate::paired_ratio(&baseline, &candidate).unwrap();
        assert!(
            ratio.value() < 0.4 && ratio.interval(RISK).unwrap().1 > 1.0,
            "{ratio:?}"
        );
    }
}
