//! Intervals and verdicts from a few trials.
//!
//! Noise in a benchmark multiplies, so everything is computed on logarithms: means are geometric,
//! an interval is Student's t, and swapping the sides gives exactly the inverse ratio.

use statrs::distribution::{ContinuousCDF, StudentsT};

use crate::results::answers::Verdict;

/// The accepted chance that any one of a result's confidence intervals misses its true value.
pub const RISK: f64 = 0.05;
/// No interval is narrower than this share. Histograms keep only three digits, so trials that agree exactly
/// do not prove an exact value.
pub const RESOLUTION: f64 = 0.001;
/// Drift is corrected only with at least this many trials. With fewer, estimating the drift widens the
/// interval more than removing it narrows it.
const TRIALS_FOR_A_SLOPE: u32 = 6;
pub const MAX_TRIALS: u32 = 10_000;

/// A mean or a ratio of means, with its uncertainty.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Estimate {
    /// The natural logarithm of the estimated value.
    log: f64,
    /// A single trial has no standard error.
    error: Option<StandardError>,
    trials: u32,
}

/// The uncertainty of a mean. In an estimate it is that of the logarithm.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct StandardError {
    size: f64,
    degrees_of_freedom: f64,
}

impl Estimate {
    /// Returns the geometric mean, or `None` if there are no values or any is not a positive number.
    pub fn mean(values: &[f64]) -> Option<Estimate> {
        if values.is_empty() || !values.iter().all(|value| value.is_finite() && *value > 0.0) {
            return None;
        }
        let logs: Vec<_> = values.iter().map(|value| value.ln()).collect();
        Some(Estimate {
            log: logs.iter().sum::<f64>() / logs.len() as f64,
            error: StandardError::of_mean(&logs),
            trials: values.len() as u32,
        })
    }

    /// Estimates candidate / baseline from trials that ran side by side. Taking the ratio within each trial
    /// cancels the drift that both sides met.
    pub fn paired_ratio(baseline: &[f64], candidate: &[f64]) -> Option<Estimate> {
        let ratios: Vec<_> = baseline
            .iter()
            .zip(candidate)
            .map(|(base, other)| other / base)
            .collect();
        Estimate::mean(&ratios)
    }

    /// Estimates candidate / baseline as `paired_ratio` does, but corrects for the order of the runs.
    /// `gaps` says how many runs after the baseline the candidate ran in each trial. A line is fitted
    /// through the ratios and read at a gap of zero, so that drift and the cost of going second count
    /// neither as a difference nor as noise.
    pub fn crossover_ratio(baseline: &[f64], candidate: &[f64], gaps: &[f64]) -> Option<Estimate> {
        let uncorrected = Estimate::paired_ratio(baseline, candidate)?;
        let count = f64::from(uncorrected.trials);
        let mean_gap = gaps.iter().sum::<f64>() / count;
        let spread: f64 = gaps.iter().map(|gap| (gap - mean_gap).powi(2)).sum();
        if uncorrected.trials < TRIALS_FOR_A_SLOPE || spread == 0.0 {
            return Some(uncorrected);
        }
        let logs = baseline
            .iter()
            .zip(candidate)
            .map(|(base, other)| (other / base).ln());
        let centred = logs
            .zip(gaps)
            .map(|(log, gap)| (log - uncorrected.log, gap - mean_gap));
        let slope = centred.clone().map(|(log, gap)| log * gap).sum::<f64>() / spread;
        let variance = centred
            .map(|(log, gap)| (log - slope * gap).powi(2))
            .sum::<f64>()
            / (count - 2.0);
        let size = (variance * (1.0 / count + mean_gap.powi(2) / spread)).sqrt();
        let error = Some(StandardError {
            size,
            degrees_of_freedom: count - 2.0,
        });
        Some(Estimate {
            log: uncorrected.log - slope * mean_gap,
            error,
            ..uncorrected
        })
    }

    /// Estimates candidate / baseline from unrelated trials. It uses Welch's method, which lets one side be
    /// noisier than the other.
    pub fn unpaired_ratio(baseline: &[f64], candidate: &[f64]) -> Option<Estimate> {
        let base = Estimate::mean(baseline)?;
        let other = Estimate::mean(candidate)?;
        let error = base.error.zip(other.error).map(|(a, b)| a.plus(b));
        Some(Estimate {
            log: other.log - base.log,
            error,
            trials: base.trials.min(other.trials),
        })
    }

    /// Averages the standard errors of many means. Each has too few trials to show its noise reliably, but
    /// together they do.
    pub fn pooled_noise(means: impl IntoIterator<Item = Estimate>) -> Option<StandardError> {
        let errors: Vec<_> = means.into_iter().filter_map(|mean| mean.error).collect();
        let degrees_of_freedom: f64 = errors.iter().map(|error| error.degrees_of_freedom).sum();
        let squares: f64 = errors
            .iter()
            .map(|error| error.size.powi(2) * error.degrees_of_freedom)
            .sum();
        (degrees_of_freedom > 0.0).then(|| StandardError {
            size: (squares / degrees_of_freedom).sqrt(),
            degrees_of_freedom,
        })
    }

    /// Returns the standard error of the ratio of any two of these series, whose trials ran side by side. A
    /// change that all series share in one trial cancels in a ratio, so it is not counted. The result is
    /// `None` if the series differ in length.
    pub fn paired_noise(series: &[&[f64]]) -> Option<StandardError> {
        if series.iter().any(|values| values.len() != series[0].len()) {
            return None;
        }
        let means: Vec<_> = series
            .iter()
            .map(|values| Estimate::mean(values))
            .collect::<Option<_>>()?;
        let trials = series.first()?.len();
        let mut squares = 0.0;
        for trial in 0..trials {
            let offsets = series
                .iter()
                .zip(&means)
                .map(|(values, mean)| values[trial].ln() - mean.log);
            let shared = offsets.clone().sum::<f64>() / series.len() as f64;
            squares += offsets.map(|offset| (offset - shared).powi(2)).sum::<f64>();
        }
        let degrees_of_freedom = ((series.len() - 1) * (trials - 1)) as f64;
        (degrees_of_freedom > 0.0).then(|| StandardError {
            size: (2.0 * squares / degrees_of_freedom / trials as f64).sqrt(),
            degrees_of_freedom,
        })
    }

    /// Raises the standard error to the pooled one, since a few trials can agree by luck.
    pub fn at_least(self, pool: StandardError) -> Estimate {
        let error = self.error.map(|error| StandardError {
            size: error.size.max(pool.size),
            ..pool
        });
        Estimate { error, ..self }
    }

    /// Divides this mean by another. Each standard error is first raised to the pooled one.
    pub fn over(self, other: Estimate, pool: Option<StandardError>) -> Estimate {
        let error = self
            .error
            .zip(other.error)
            .zip(pool)
            .map(|((a, b), pool)| StandardError {
                size: a.size.max(pool.size).hypot(b.size.max(pool.size)),
                degrees_of_freedom: pool.degrees_of_freedom,
            });
        Estimate {
            log: self.log - other.log,
            error,
            trials: self.trials.min(other.trials),
        }
    }

    pub fn value(self) -> f64 {
        self.log.exp()
    }

    /// Returns the confidence interval that misses the true value with a chance of `risk`. If several
    /// intervals divide [`RISK`] among them, all are right together 95% of the time (Bonferroni's rule).
    pub fn interval(self, risk: f64) -> Option<(f64, f64)> {
        let half_width = self.error?.half_width(risk);
        let (low, high) = ((self.log - half_width).exp(), (self.log + half_width).exp());
        // The bounds overflow when two trials disagree wildly and the risk is tiny.
        (low > 0.0 && high.is_finite()).then_some((low, high))
    }

    /// Judges a ratio by its interval. If all of the interval is within `tolerance` of 1, the sides count
    /// as the same, even if it excludes 1.
    pub fn verdict(self, risk: f64, tolerance: f64, higher_is_better: bool) -> Verdict {
        match self.interval(risk) {
            Some((low, high)) if high.max(1.0 / low) <= 1.0 + tolerance => Verdict::Same,
            Some((low, high)) if low > 1.0 || high < 1.0 => {
                if (low > 1.0) == higher_is_better {
                    Verdict::Better
                } else {
                    Verdict::Worse
                }
            }
            _ => Verdict::Inconclusive,
        }
    }

    /// Estimates the total number of trials that would give a verdict, if the ratio and the noise stayed as
    /// they are.
    pub fn trials_needed(self, risk: f64, tolerance: f64) -> Option<u32> {
        let error = self.error?;
        // A verdict needs an interval that either excludes 1 or lies within the tolerance.
        let allowed = self.log.abs().max(tolerance.ln_1p() - self.log.abs());
        let is_enough = |trials: u32| {
            let then = f64::from(trials);
            let now = f64::from(self.trials);
            let size = error.size * (now / then).sqrt();
            StandardError {
                size,
                degrees_of_freedom: error.degrees_of_freedom + then - now,
            }
            .half_width(risk)
                < allowed
        };
        // Steps of about 5% are precise enough for an estimate.
        let counts = std::iter::successors(Some(self.trials + 1), |trials| {
            Some(trials + 1 + trials / 20)
        });
        let counts: Vec<_> = counts.take_while(|&trials| trials <= MAX_TRIALS).collect();
        counts
            .get(counts.partition_point(|&trials| !is_enough(trials)))
            .copied()
    }
}

impl StandardError {
    pub fn new(size: f64, degrees_of_freedom: f64) -> StandardError {
        StandardError {
            size,
            degrees_of_freedom,
        }
    }

    /// The standard error of the arithmetic mean of these values, if there are at least two.
    pub fn of_mean(values: &[f64]) -> Option<StandardError> {
        let count = values.len() as f64;
        let mean = values.iter().sum::<f64>() / count;
        let squares: f64 = values.iter().map(|value| (value - mean).powi(2)).sum();
        (values.len() > 1).then(|| StandardError {
            size: (squares / (count - 1.0) / count).sqrt(),
            degrees_of_freedom: count - 1.0,
        })
    }

    /// The standard error of the sum or the difference of two unrelated means, by Welch's method.
    pub fn plus(self, other: StandardError) -> StandardError {
        let (a, b) = (self, other);
        let size = a.size.hypot(b.size);
        let degrees_of_freedom = size.powi(4)
            / (a.size.powi(4) / a.degrees_of_freedom + b.size.powi(4) / b.degrees_of_freedom);
        // With no spread at all, `degrees_of_freedom` is NaN (0/0), which `max` ignores.
        StandardError {
            size,
            degrees_of_freedom: degrees_of_freedom
                .max(a.degrees_of_freedom.min(b.degrees_of_freedom)),
        }
    }

    /// Raises the standard error to one that is known from theory, since a few trials can agree by luck.
    pub fn no_less_than(self, size: f64) -> StandardError {
        StandardError {
            size: self.size.max(size),
            ..self
        }
    }

    /// Returns half the width of a confidence interval.
    pub fn margin(self, risk: f64) -> f64 {
        let t = StudentsT::new(0.0, 1.0, self.degrees_of_freedom)
            .expect("two trials give a degree of freedom");
        t.inverse_cdf(1.0 - risk / 2.0) * self.size
    }

    /// Returns the margin of a logarithm, which is no finer than the histograms.
    fn half_width(self, risk: f64) -> f64 {
        self.margin(risk).max(RESOLUTION)
    }
}

pub fn median(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let mut sorted: Vec<_> = values.into_iter().collect();
    sorted.sort_by(f64::total_cmp);
    let upper = *sorted.get(sorted.len() / 2)?;
    Some(upper.midpoint(sorted[(sorted.len() - 1) / 2]))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of_logs(logs: &[f64]) -> Vec<f64> {
        logs.iter().map(|log| log.exp()).collect()
    }

    fn half_width(estimate: Estimate, risk: f64) -> f64 {
        (estimate.interval(risk).unwrap().1 / estimate.value()).ln()
    }

    #[test]
    fn intervals_agree_with_the_table_of_t() {
        // A standard error of exactly 1, with 4 degrees of freedom.
        let spread = 5f64.sqrt();
        let estimate = Estimate::mean(&of_logs(&[-spread, -spread, 0.0, spread, spread])).unwrap();
        assert!((half_width(estimate, RISK) - 2.776).abs() < 1e-3);
        assert!((half_width(estimate, RISK / 5.0) - 4.604).abs() < 1e-3);
        // Standard errors of 1 each, with 2 degrees of freedom together.
        let welch =
            Estimate::unpaired_ratio(&of_logs(&[-1.0, 1.0]), &of_logs(&[2.0, 4.0])).unwrap();
        assert!((welch.value().ln() - 3.0).abs() < 1e-9);
        assert!((half_width(welch, RISK) - 4.303 * 2f64.sqrt()).abs() < 1e-3);
    }

    #[test]
    fn each_verdict_follows_from_the_interval() {
        let verdict =
            |ratios: &[f64], higher| Estimate::mean(ratios).unwrap().verdict(RISK, 0.03, higher);
        assert_eq!(verdict(&[1.10, 1.11, 1.12], true), Verdict::Better);
        assert_eq!(verdict(&[1.10, 1.11, 1.12], false), Verdict::Worse);
        assert_eq!(verdict(&[0.90, 0.91, 0.92], false), Verdict::Better);
        assert_eq!(verdict(&[0.995, 1.0, 1.005], true), Verdict::Same);
        assert_eq!(
            verdict(&[0.989, 0.99, 0.991], true),
            Verdict::Same,
            "it is sure, and within the tolerance"
        );
        assert_eq!(
            Estimate::mean(&[0.90, 0.91, 0.92])
                .unwrap()
                .verdict(RISK, 0.5, true),
            Verdict::Same
        );
        assert_eq!(verdict(&[0.9, 1.0, 1.3], true), Verdict::Inconclusive);
        assert_eq!(verdict(&[5.0], true), Verdict::Inconclusive);
        assert_eq!(
            verdict(&[1.0005; 6], false),
            Verdict::Same,
            "one bucket of a histogram is no difference"
        );
    }

    #[test]
    fn the_trials_said_to_be_needed_are_enough_and_half_as_many_are_not() {
        let ratios = |count: u32| {
            [0.95, 1.15]
                .into_iter()
                .cycle()
                .take(count as usize)
                .collect::<Vec<_>>()
        };
        let verdict = |count| {
            Estimate::mean(&ratios(count))
                .unwrap()
                .verdict(RISK / 3.0, 0.03, true)
        };
        let needed = Estimate::mean(&ratios(6))
            .unwrap()
            .trials_needed(RISK / 3.0, 0.03)
            .unwrap();
        assert_eq!(
            [6, needed / 2, needed].map(verdict),
            [
                Verdict::Inconclusive,
                Verdict::Inconclusive,
                Verdict::Better
            ]
        );
    }

    #[test]
    fn the_cost_of_going_second_is_taken_out() {
        let gaps = [1.0, -1.0, -1.0, 1.0, 1.0, -1.0, -1.0];
        let candidate = gaps.map(|gap| 2.0 * 0.9f64.powf(gap));
        let ratio = Estimate::crossover_ratio(&[1.0; 7], &candidate, &gaps).unwrap();
        assert!((ratio.value() - 2.0).abs() < 1e-9 && half_width(ratio, RISK) < 2.0 * RESOLUTION);
    }

    #[test]
    fn odd_samples_give_no_invented_figures() {
        assert_eq!(Estimate::mean(&[]), None);
        assert_eq!(Estimate::paired_ratio(&[0.0, 1.0], &[1.0, 1.0]), None);
        let constant = Estimate::unpaired_ratio(&[2.0, 2.0], &[4.0, 4.0]).unwrap();
        assert_eq!(constant.verdict(RISK / 3.0, 0.03, true), Verdict::Better);
        assert_eq!(
            Estimate::mean(&[1.0, 1e9]).unwrap().interval(RISK / 1000.0),
            None
        );
    }
}
