//! The gate for CI: whether a comparison shows the candidate to be worse than a limit allows.

use super::pair::FAILURE_GAP;
use super::words;
use crate::plan::setting::BUDGET;
use crate::plan::units;
use crate::report::figures;
use crate::results::answers::{Figure, Verdict};
use crate::results::{Code, Comparison, ResultFile, Warning};

/// A hit rate may fall by this much through luck in which keys the cache evicts.
const LUCK_IN_HITS: f64 = 0.02;

#[derive(Debug, Clone, Copy)]
pub struct Limit {
    /// How much worse a figure may be, as a share.
    pub worse: f64,
    /// Whether the gate also fails when a figure's interval only reaches past the limit.
    pub fails_if_unsure: bool,
}

/// What the gate found.
#[derive(Debug, Default, PartialEq)]
pub struct GateFindings {
    /// A message for each reason to fail: a figure that is surely worse, with a best estimate past the
    /// limit; a figure without an interval, since a gate must not pass what it did not see; or a test that
    /// failed more or hit less on the candidate, which therefore did less work.
    pub regressions: Vec<String>,
    /// A message for each figure that passes although its interval reaches past the limit.
    doubts: Vec<String>,
}

/// How one row of a comparison stands against the limit.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Standing {
    Cleared,
    /// The interval reaches past the limit: the figure may be worse by this share.
    Doubtful(f64),
    /// The figure is surely worse, by about this share, which is past the limit.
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
    // The interval is used and not the verdict, which is withheld when the sides did unequal work.
    let is_surely_worse = worsening(low).min(worsening(high)) > 0.0;
    if is_surely_worse && worsening(ratio) > limit {
        Standing::Past(worsening(ratio))
    } else if at_most > limit {
        Standing::Doubtful(at_most)
    } else {
        Standing::Cleared
    }
}

pub fn gate(comparisons: &[Comparison], limit: f64) -> GateFindings {
    let mut gate = GateFindings::default();
    gate.regressions
        .extend(comparisons.iter().filter_map(|row| worse_drill(row, limit)));
    for row in comparisons.iter().filter(|row| row.figure().is_gated()) {
        if row.figure().is_share_found() {
            gate.regressions.extend(lost_hits(row).or(lost_recall(row)));
            continue;
        }
        gate.regressions.extend(added_failures(row));
        let subject = subject(row);
        match standing(row, limit) {
            Standing::Cleared => {}
            Standing::Unjudged => gate.regressions.push(unjudged(row)),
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

fn subject(row: &Comparison) -> String {
    format!(
        "{} of {} on {}",
        row.figure().title(),
        row.name,
        row.candidate
    )
}

fn unjudged(row: &Comparison) -> String {
    format!("{} could not be judged, so it does not pass", subject(row))
}

/// Reports a longer outage or more lost writes. These may be zero, so the values are compared and not their ratio.
fn worse_drill(row: &Comparison, limit: f64) -> Option<String> {
    // Only a drill's figures have an offset.
    row.figure().ratio_offset()?;
    let Some((baseline, candidate)) = row.baseline_value.zip(row.candidate_value) else {
        return Some(unjudged(row));
    };
    (row.verdict == Verdict::Worse && candidate > baseline * (1.0 + limit)).then(|| {
        let [baseline, candidate] =
            [baseline, candidate].map(|value| figures::of(row.figure(), Some(value)));
        format!(
            "{} is {candidate}, against {baseline} on {}",
            subject(row),
            row.baseline
        )
    })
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

/// Reports a fall in the hit rate. The gate's limit is about speed, and does not apply. A small fall counts
/// only if the trials agree on it.
fn lost_hits(row: &Comparison) -> Option<String> {
    let (baseline, candidate) = row.baseline_value.zip(row.candidate_value)?;
    let is_sure = row.verdict == Verdict::Worse || baseline - candidate > LUCK_IN_HITS;
    (row.figure() == Figure::HitRate && row.candidate_hits_less && is_sure).then(|| {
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
    let (baseline, candidate) = row.baseline_value.zip(row.candidate_value)?;
    let is_lower = row.verdict == Verdict::Worse || row.candidate_hits_less;
    (row.figure() == Figure::Recall && is_lower).then(|| {
        let [baseline, candidate] = [baseline, candidate].map(figures::recall);
        format!(
            "the recall of {} is {candidate} on {}, against {baseline} on {}",
            row.name, row.candidate, row.baseline
        )
    })
}

/// Returns the reasons why the comparison fails the gate. If it passes only because there were too few
/// trials to tell, a warning is added to the file.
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
