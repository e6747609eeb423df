//! The gate for CI: whether a comparison shows the candidate to be worse than a limit allows.

use super::sides::{FAILURE_GAP, THROUGHPUT};
use super::words;
use crate::plan::units;
use crate::results::{Code, Comparison, ResultFile, Warning};

/// What `--fail-if-worse` found.
#[derive(Debug, Default, PartialEq)]
pub struct Gate {
    /// Rows that are surely worse, and by more than the limit at their best estimate. Also rows
    /// without an interval, since a gate must not pass what it could not judge, and tests that
    /// failed more often on the candidate, since latency leaves failed operations out.
    pub regressions: Vec<String>,
    /// Rows that pass, though their interval reaches past the limit.
    pub doubts: Vec<String>,
}

pub fn gate(comparisons: &[Comparison], limit: f64) -> Gate {
    let mut gate = Gate::default();
    for row in comparisons {
        let metric = row.metric.replace(THROUGHPUT, "throughput");
        let subject = format!("{metric} of {} on {}", row.name, row.candidate);
        let failed = row
            .baseline_failed
            .zip(row.candidate_failed)
            .filter(|_| row.metric == THROUGHPUT);
        if let Some((baseline, candidate)) =
            failed.filter(|(baseline, candidate)| candidate - baseline > FAILURE_GAP)
        {
            gate.regressions.push(format!(
                "{:.1}% of {} did not succeed on {}, against {:.1}% on {}",
                candidate * 100.0,
                row.name,
                row.candidate,
                baseline * 100.0,
                row.baseline
            ));
        }
        let (Some(ratio), Some(low), Some(high)) = (row.ratio, row.low, row.high) else {
            gate.regressions.push(format!(
                "{subject} could not be judged, so it does not pass"
            ));
            continue;
        };
        let (likely, at_most) = (
            worsening(row, ratio),
            worsening(row, low).max(worsening(row, high)),
        );
        // Use the interval, since there is no verdict when the sides' failure rates differ.
        let is_surely_worse = worsening(row, low).min(worsening(row, high)) > 0.0;
        if is_surely_worse && likely > limit {
            let limit = units::percent(limit);
            gate.regressions.push(format!(
                "{subject} is {:.1}% worse, past the limit of {limit}",
                likely * 100.0
            ));
        } else if at_most > limit.max(0.99) {
            gate.doubts.push(format!("{subject} may be far worse"));
        } else if at_most > limit {
            gate.doubts.push(format!(
                "{subject} may be up to {:.1}% worse",
                at_most * 100.0
            ));
        }
    }
    gate
}

/// Returns the regressions. If there are none, rows that passed only for lack of trials get a
/// warning.
pub fn apply(file: &mut ResultFile, limit: f64) -> Vec<String> {
    let gate = gate(&file.comparisons, limit);
    if !gate.doubts.is_empty() && gate.regressions.is_empty() {
        let message = format!(
            "no regression is proven, but {}; more or longer trials would tell",
            words::some_of(&gate.doubts, ", ")
        );
        file.warnings.push(Warning::new(Code::FewTrials, message));
    }
    gate.regressions
}

/// How much worse a ratio is: the share of throughput lost, or of latency added.
fn worsening(comparison: &Comparison, ratio: f64) -> f64 {
    if comparison.metric == THROUGHPUT {
        1.0 - ratio
    } else {
        ratio - 1.0
    }
}
