//! The gate for CI: whether a comparison shows the candidate to be worse than a limit allows.

use super::pair::FAILURE_GAP;
use super::words;
use crate::plan::setting::BUDGET;
use crate::plan::units;
use crate::report::figures;
use crate::results::answers::{Figure, Verdict};
use crate::results::{Code, Comparison, ResultFile, Warning};

/// The most of its hit rate that a cache is taken to lose by luck in what it evicts.
const LUCK_IN_HITS: f64 = 0.02;

#[derive(Debug, Clone, Copy)]
pub struct Limit {
    /// How much worse a figure may be, as a share.
    pub worse: f64,
    /// Whether a row that cannot be cleared fails too.
    pub fails_if_unsure: bool,
}

/// What the gate found.
#[derive(Debug, Default, PartialEq)]
pub struct Gate {
    /// Rows that are surely worse, and by more than the limit at their best estimate; and those
    /// without an interval, since a gate must not pass what it did not see. So are tests that
    /// failed more or hit less on the candidate, as it did less work.
    pub regressions: Vec<String>,
    /// Rows that pass, though their interval reaches past the limit.
    pub doubts: Vec<String>,
}

/// How one row stands against the limit.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Standing {
    Cleared,
    /// It may be this much worse.
    Doubtful(f64),
    /// It is about this much worse.
    Past(f64),
    Unjudged,
}

pub fn standing(row: &Comparison, limit: f64) -> Standing {
    let (Some(ratio), Some(low), Some(high)) = (row.ratio, row.low, row.high) else {
        return Standing::Unjudged;
    };
    let worsening = |ratio: f64| {
        if row.figure().higher_is_better() {
            1.0 - ratio
        } else {
            ratio - 1.0
        }
    };
    let at_most = worsening(low).max(worsening(high));
    // By the interval, since the verdict is withheld when the sides did unequal work.
    let is_surely_worse = worsening(low).min(worsening(high)) > 0.0;
    if is_surely_worse && worsening(ratio) > limit {
        Standing::Past(worsening(ratio))
    } else if at_most > limit {
        Standing::Doubtful(at_most)
    } else {
        Standing::Cleared
    }
}

pub fn gate(comparisons: &[Comparison], limit: f64) -> Gate {
    let mut gate = Gate::default();
    gate.regressions
        .extend(comparisons.iter().filter_map(|row| worse_drill(row, limit)));
    for row in comparisons.iter().filter(|row| row.figure().is_gated()) {
        if row.figure().is_share_found() {
            gate.regressions.extend(lost_hits(row).or(lost_recall(row)));
            continue;
        }
        gate.regressions.extend(added_failures(row));
        let subject = format!(
            "{} of {} on {}",
            row.figure().title(),
            row.name,
            row.candidate
        );
        match standing(row, limit) {
            Standing::Cleared => {}
            Standing::Unjudged => gate.regressions.push(format!(
                "{subject} could not be judged, so it does not pass"
            )),
            Standing::Past(worse) => gate.regressions.push(format!(
                "{subject} is {:.1}% worse, past the limit of {}",
                worse * 100.0,
                units::percent(limit)
            )),
            Standing::Doubtful(0.99..) => gate.doubts.push(format!("{subject} may be far worse")),
            Standing::Doubtful(worse) => gate.doubts.push(format!(
                "{subject} may be up to {:.1}% worse",
                worse * 100.0
            )),
        }
    }
    gate
}

fn worse_drill(row: &Comparison, limit: f64) -> Option<String> {
    let subject = format!(
        "{} of {} on {}",
        row.figure().title(),
        row.name,
        row.candidate
    );
    match row
        .figure()
        .least()
        .map(|_| row.baseline_value.zip(row.candidate_value))?
    {
        None => Some(format!(
            "{subject} could not be judged, so it does not pass"
        )),
        Some((ours, theirs)) => (row.verdict == Verdict::Worse && theirs > ours * (1.0 + limit))
            .then(|| {
                let [ours, theirs] =
                    [ours, theirs].map(|value| figures::of(row.figure(), Some(value)));
                format!("{subject} is {theirs}, against {ours} on {}", row.baseline)
            }),
    }
}

fn added_failures(row: &Comparison) -> Option<String> {
    let (baseline, candidate) = row.baseline_failed.zip(row.candidate_failed)?;
    (row.figure() == Figure::Throughput && candidate - baseline > FAILURE_GAP).then(|| {
        format!(
            "{:.1}% of {} did not succeed on {}, against {:.1}% on {}",
            candidate * 100.0,
            row.name,
            row.candidate,
            baseline * 100.0,
            row.baseline
        )
    })
}

/// Whatever the limit, since that is one on speed. A small loss must also show from trial to trial.
fn lost_hits(row: &Comparison) -> Option<String> {
    let values = row.baseline_value.zip(row.candidate_value);
    let (baseline, candidate) = values.filter(|_| row.figure() == Figure::HitRate)?;
    let is_sure = row.verdict == Verdict::Worse || baseline - candidate > LUCK_IN_HITS;
    (row.candidate_hits_less && is_sure).then(|| {
        format!(
            "{} hits {:.1}% of its reads on {}, against {:.1}% on {}",
            row.name,
            candidate * 100.0,
            row.candidate,
            baseline * 100.0,
            row.baseline
        )
    })
}

fn lost_recall(row: &Comparison) -> Option<String> {
    let values = row.baseline_value.zip(row.candidate_value);
    let (baseline, candidate) = values.filter(|_| row.figure() == Figure::Recall)?;
    (row.verdict == Verdict::Worse || row.candidate_hits_less).then(|| {
        let [ours, theirs] = [baseline, candidate].map(figures::recall);
        format!(
            "the recall of {} is {theirs} on {}, against {ours} on {}",
            row.name, row.candidate, row.baseline
        )
    })
}

/// Why the comparison fails. What passes only for want of trials becomes a warning.
pub fn apply(file: &mut ResultFile, limit: Limit) -> Vec<String> {
    let mut gate = gate(&file.comparisons, limit.worse);
    if limit.fails_if_unsure {
        let advice = format!(", so it is not cleared; a longer {BUDGET} or more trials would tell");
        gate.regressions
            .extend(gate.doubts.into_iter().map(|doubt| doubt + &advice));
    } else if !gate.doubts.is_empty() && gate.regressions.is_empty() {
        let message = format!(
            "no regression is proven, but {}; more or longer trials would tell",
            words::some_of(&gate.doubts, ", ")
        );
        file.warnings.push(Warning::new(Code::FewTrials, message));
    }
    gate.regressions
}
