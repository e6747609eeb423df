//! Judges one step of a bisect: which end a commit is like.

use crate::results::Comparison;
use crate::results::Ratio;
use crate::results::answers::Figure;
use crate::results::bisect::{BisectStep, StepVerdict};
use crate::results::readings::FAILURE_GAP;

/// A commit has a part of the loss if it is surely further than this share of the loss from each end.
pub(super) const NEAR_AN_END: f64 = 0.25;

/// The names of the ends in a step's comparison. Its baseline is the commit, so that each end has a row against that.
pub(super) const END_NAMES: [&str; 2] = ["good", "bad"];

/// The rows for the test and figure of `loss`, among `rows`.
pub(super) fn followed<'a>(
    rows: &'a [Comparison],
    loss: &Comparison,
) -> impl Iterator<Item = &'a Comparison> {
    rows.iter()
        .filter(|row| (&row.name, &row.metric) == (&loss.name, &loss.metric))
}

/// Reads a step from the rows of its comparison.
pub(super) fn judge(commit: &str, rows: &[Comparison], loss: &Comparison) -> BisectStep {
    let ends = END_NAMES.map(|end| followed(rows, loss).find(|row| row.candidate == end));
    let [to_good, to_bad] = ends.map(|row| Some(Ratio::of(row?)?.inverse()));
    // If the bad end does less work, as by missing a rate, that is a part of the loss, and a commit may share it.
    let added_failures = loss.candidate_failed.unwrap_or(0.0) - loss.baseline_failed.unwrap_or(0.0);
    let does_bad_end_do_less = added_failures > FAILURE_GAP || loss.candidate_hits_less;
    let [differs_from_good, differs_from_bad] = ends.map(|row| row.is_some_and(|row| row.withheld));
    let is_unequal = differs_from_good || (differs_from_bad && !does_bad_end_do_less);
    BisectStep {
        commit: commit.into(),
        verdict: match to_good.zip(to_bad) {
            Some((to_good, to_bad)) if !is_unequal => verdict(loss.figure(), to_good, to_bad),
            _ => StepVerdict::Undecided,
        },
        to_good,
        to_bad,
        trials: ends[0].map_or(0, |row| row.trials),
        failure: is_unequal.then(|| "it did not do the same work as the ends".into()),
    }
}

/// A commit is like an end if it is surely nearer to that end than to the other.
fn verdict(figure: Figure, to_good: Ratio, to_bad: Ratio) -> StepVerdict {
    // Both ratios are turned so that they grow with the distance from that end towards the other.
    let (past_good, short_of_bad) = match figure.higher_is_better() {
        true => (to_good.inverse(), to_bad),
        false => (to_good, to_bad.inverse()),
    };
    let loss = (past_good.ratio * short_of_bad.ratio).ln();
    if loss <= 0.0 {
        StepVerdict::Undecided
    } else if past_good.low.min(short_of_bad.low).ln() > NEAR_AN_END * loss {
        StepVerdict::Between
    } else if past_good.high < short_of_bad.low {
        StepVerdict::Good
    } else if short_of_bad.high < past_good.low {
        StepVerdict::Bad
    } else {
        StepVerdict::Undecided
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_commit_is_like_an_end_only_if_the_intervals_say_so() {
        let judged = |figure, [commit, bad]: [f64; 2], margin: f64| {
            let around = |ratio: f64| Ratio {
                ratio,
                low: ratio / margin,
                high: ratio * margin,
            };
            verdict(figure, around(commit), around(commit / bad))
        };
        assert_eq!(
            judged(Figure::Throughput, [1.0, 0.9], 1.02),
            StepVerdict::Good
        );
        assert_eq!(
            judged(Figure::Throughput, [0.9, 0.9], 1.02),
            StepVerdict::Bad
        );
        assert_eq!(
            judged(Figure::Throughput, [0.95, 0.9], 1.02),
            StepVerdict::Between
        );
        assert_eq!(
            judged(Figure::Throughput, [1.0, 0.9], 1.06),
            StepVerdict::Undecided
        );
        assert_eq!(
            judged(Figure::Throughput, [1.0, 1.1], 1.01),
            StepVerdict::Undecided
        );
        assert_eq!(judged(Figure::P99, [1.0, 1.1], 1.02), StepVerdict::Good);
        assert_eq!(judged(Figure::P99, [1.1, 1.1], 1.02), StepVerdict::Bad);
    }
}
