//! Estimates a p99 from the operations of all trials together.
//!
//! On a schedule, a rare stall lifts the p99 of a brief trial a hundredfold or not at all. The mean of such trials is
//! both noisy and far from the p99 of one long run, which is what the trials stand for. So their histograms are pooled.
//! The uncertainty follows Woodruff's method for the quantiles of clustered samples: it is found for the share of
//! operations above the pooled p99, which is an ordinary mean over the trials, and read back through the histogram.

use super::stats::StandardError;
use crate::results::Latencies;

const PERCENTILE: f64 = 99.0;

/// Whether the trials are alike enough to be pooled. They are not if one's median is above another's p99, since the
/// slowest trial alone would then decide.
pub fn can_be_pooled(trials: &[Latencies]) -> bool {
    let all = |percentile| trials.iter().map(move |trial| trial.percentile(percentile));
    trials.len() > 1 && all(50.0).max() < all(PERCENTILE).min().filter(Option::is_some)
}

/// Returns a stand-in for each trial's p99, in microseconds. The geometric mean of the stand-ins is the pooled p99, and
/// their spread gives its interval at this `risk`, so they can be compared like any other figure.
pub fn pseudo_values(trials: &[Latencies], risk: f64) -> Option<Vec<f64>> {
    let mut pooled = Latencies::default();
    trials.iter().for_each(|trial| pooled.add(trial));
    let tail = pooled.percentile(PERCENTILE)?;
    let share_above =
        |latencies: &Latencies| 1.0 - latencies.histogram().quantile_below(tail.as_nanos());
    let (pooled_share, mean_length) = (
        share_above(&pooled),
        pooled.len() as f64 / trials.len() as f64,
    );
    let excess =
        |trial: &Latencies| (share_above(trial) - pooled_share) * trial.len() as f64 / mean_length;
    let excesses: Vec<_> = trials.iter().map(excess).collect();

    let margin = StandardError::of_mean(&excesses)?
        .margin(risk)
        .max(1.0 / pooled.len() as f64);
    let distance = |shift: f64| {
        let end = pooled.percentile((PERCENTILE + 100.0 * shift).clamp(0.0, 100.0))?;
        Some((end.as_micros() / tail.as_micros()).ln().abs())
    };
    // The interval is symmetrical, so it takes the further of its two ends.
    let slope = distance(margin)?.max(distance(-margin)?) / margin;
    Some(
        excesses
            .iter()
            .map(|excess| tail.as_micros() * (slope * excess).exp())
            .collect(),
    )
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
        assert!(can_be_pooled(&trials));
        let estimate = Estimate::mean(&pseudo_values(&trials, RISK).unwrap()).unwrap();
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
    fn trials_at_different_levels_are_not_pooled() {
        let constant = |micros| {
            let mut latencies = Latencies::default();
            latencies.record(Span::micros(micros), 1000);
            latencies
        };
        assert!(!can_be_pooled(&[constant(100), constant(104)]));
        assert!(!can_be_pooled(&[constant(100), Latencies::default()]));
    }
}
