//! The gate for CI: whether a comparison shows the candidate to be worse than a limit allows.

use std::collections::BTreeSet;

use super::gated::Gated;
use super::words;
use crate::analysis::own_delay;
use crate::plan::setting::{BUDGET, LAYOUT_ALLOWANCE};
use crate::plan::units;
use crate::report::figures;
use crate::results::answers::{Figure, Verdict};
use crate::results::readings::FAILURE_GAP;
use crate::results::{Code, Comparison, ResultFile, Run, Warning};

/// A hit rate may fall by this much through luck in which keys the cache evicts.
const LUCK_IN_HITS: f64 = 0.02;

#[derive(Debug, Clone, Copy)]
pub struct Limit {
    /// How much worse a figure may be, as a share.
    pub worse: f64,
    /// Whether the gate also fails when a figure's interval only reaches past the limit.
    pub fails_if_unsure: bool,
    pub figures: Gated,
}

impl Limit {
    /// A limit on the default figures, which fails only what is surely worse.
    pub fn of(worse: f64) -> Limit {
        Limit {
            worse,
            fails_if_unsure: false,
            figures: Gated::default(),
        }
    }

    /// Whether a sure gain in throughput excuses a loss in this figure. Unless the user names the figures, a server may
    /// spend more CPU time to serve more.
    pub(super) fn lets_throughput_excuse(self, figure: Figure) -> bool {
        figure == Figure::ServerCpu && self.figures == Gated::default()
    }

    /// Settles the findings that may be losses, but are not proven. They join `regressions` if the gate fails when it is
    /// unsure. Otherwise this returns the text of a warning about them, unless the gate has failed anyway.
    pub(super) fn settle_doubts(
        self,
        doubts: Vec<String>,
        regressions: &mut Vec<String>,
    ) -> Option<String> {
        if self.fails_if_unsure {
            regressions.extend(doubts);
            return None;
        }
        (regressions.is_empty() && !doubts.is_empty()).then(|| {
            format!(
                "no regression is proven, but {}",
                words::some_of(&doubts, "; ")
            )
        })
    }

    /// Whether the gate holds this row, which is among `all`, to the limit. The hit rate and the recall have checks of
    /// their own, so the limit applies to them only if the user names them.
    pub fn judges(self, row: &Comparison, all: &[Comparison]) -> bool {
        match row.figure() {
            figure if figure.ratio_offset().is_some() => false,
            // A baseline that found nothing gives no ratio, and no candidate can be worse than it.
            figure if figure.is_share_found() => {
                self.figures.names(figure) && row.baseline_value != Some(0.0)
            }
            figure if self.lets_throughput_excuse(figure) => {
                row.ratio.is_some()
                    && throughput(row, all).is_none_or(|it| it.verdict != Verdict::Better)
            }
            figure => self.figures.includes(figure),
        }
    }

    /// Whether this row fails the gate by so much that more trials would not change that.
    pub fn is_surely_failed_by(self, row: &Comparison, all: &[Comparison]) -> bool {
        let may_be_excused = self.lets_throughput_excuse(row.figure())
            && throughput(row, all).is_some_and(|it| it.verdict == Verdict::Inconclusive);
        let is_past =
            |end: Option<f64>| end.is_some_and(|ratio| row.figure().worsening(ratio) > self.worse);
        let is_excused = may_be_excused || row.is_within_layout();
        self.judges(row, all) && !is_excused && is_past(row.low) && is_past(row.high)
    }
}

/// Finds, among `all`, the throughput row that has the same test and candidate as `row`.
fn throughput<'a>(row: &Comparison, all: &'a [Comparison]) -> Option<&'a Comparison> {
    all.iter().find(|other| {
        other.figure() == Figure::Throughput
            && (&other.name, &other.candidate) == (&row.name, &row.candidate)
    })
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
    /// A message for each figure that is past the limit, but passes since the layout of the builds could explain it.
    layout_doubts: Vec<String>,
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
    let (Some(ratio), Some(low), Some(high), None) =
        (row.ratio, row.low, row.high, row.withheld_because)
    else {
        return Standing::Unjudged;
    };
    let worsening = |ratio| row.figure().worsening(ratio);
    let at_most = worsening(low).max(worsening(high));
    // The interval is used and not the verdict, which is withheld when the sides did unequal work.
    let is_surely_worse = worsening(low).min(worsening(high)) > 0.0 && !row.is_within_layout();
    if is_surely_worse && worsening(ratio) > limit {
        Standing::Past(worsening(ratio))
    } else if at_most > limit {
        Standing::Doubtful(at_most)
    } else {
        Standing::Cleared
    }
}

pub fn gate(comparisons: &[Comparison], limit: Limit) -> GateFindings {
    let mut gate = GateFindings::default();
    let gated = comparisons
        .iter()
        .filter(|row| limit.figures.includes(row.figure()));
    gate.regressions
        .extend(gated.filter_map(|row| worse_drill(row, limit.worse)));
    gate.regressions
        .extend(missing_rows(comparisons, limit.figures));
    for row in comparisons {
        // A side that did less work fails whichever figures are judged, since that flatters all of them.
        gate.regressions.extend(added_failures(row));
        if let Some(loss) = lost_hits(row).or(lost_recall(row)) {
            gate.regressions.push(loss);
            continue;
        }
        if !limit.judges(row, comparisons) {
            continue;
        }
        let subject = subject(row);
        match standing(row, limit.worse) {
            Standing::Cleared => {}
            Standing::Unjudged => gate.regressions.push(unjudged(row)),
            Standing::Past(worse) => gate.regressions.push(format!(
                "{subject} is {:.1}% worse, past the limit of {}",
                worse * 100.0,
                units::percent(limit.worse)
            )),
            Standing::Doubtful(worse) if row.stays_within_layout() => {
                gate.layout_doubts.push(format!(
                    "{subject} is up to {:.1}% worse, which the layout of the builds could explain",
                    worse * 100.0
                ))
            }
            Standing::Doubtful(0.99..) => gate.doubts.push(format!("{subject} may be far worse")),
            Standing::Doubtful(worse) => gate.doubts.push(format!(
                "{subject} may be up to {:.1}% worse",
                worse * 100.0
            )),
        }
    }
    gate
}

/// Reports each named figure that a test has no row for. With named groups, a row of any group or of their total will do.
fn missing_rows(all: &[Comparison], figures: Gated) -> Vec<String> {
    let mut messages = Vec::new();
    let tests = all.iter().filter(|row| row.figure() == Figure::Throughput);
    for (test, figure) in tests.flat_map(|test| figures.named().map(move |figure| (test, figure))) {
        let is_for_test = |row: &Comparison| {
            row.candidate == test.candidate
                && (row.name == test.name || row.group.is_some() || test.group.is_some())
        };
        if !all
            .iter()
            .any(|row| row.figure() == figure && is_for_test(row))
        {
            messages.push(format!(
                "{} of {} was not measured on both {} and {}, so it does not pass",
                figure.title(),
                test.name,
                test.baseline,
                test.candidate
            ));
        }
    }
    messages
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

/// Reports a fall in the hit rate, even one within the gate's limit. A small fall counts only if the trials agree on it.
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

/// Reports a generator that was too slow for its schedule in most runs of some test. The sides may then look alike only
/// because it limited both.
fn overrun_generator(runs: &[Run]) -> Option<String> {
    let is_overrun = |run: &Run| {
        run.groups().any(|group| {
            own_delay::fell_behind(group)
                && (group.is_client_bound() || own_delay::sends_were_late(group))
        })
    };
    let mostly_overrun = |name: &&String| {
        let of_test = || {
            runs.iter()
                .filter(|run| run.name == **name && run.is_sample())
        };
        2 * of_test().filter(|run| is_overrun(run)).count() > of_test().count()
    };
    let mut seen = BTreeSet::new();
    let names = runs.iter().map(|run| &run.name);
    let name = names
        .filter(|&name| seen.insert(name))
        .find(mostly_overrun)?;
    Some(format!(
        "the generator fell behind the schedule of {name}, so the servers did not get the load that is to be judged; \
         lower the rate, or give the generator more cores"
    ))
}

/// Returns the reasons why the comparison fails the gate, and notes them in the file. If the comparison passes only
/// because there were too few trials to tell, a warning is added to the file.
pub fn apply(file: &mut ResultFile, limit: Limit) -> Vec<String> {
    let mut gate = gate(&file.comparisons, limit);
    gate.regressions
        .extend(overrun_generator(&file.judged_runs()));
    if limit.fails_if_unsure {
        let advice = format!(", so it is not cleared; a longer {BUDGET} or more trials would tell");
        gate.doubts.iter_mut().for_each(|doubt| *doubt += &advice);
    }
    if let Some(doubts) = limit.settle_doubts(gate.doubts, &mut gate.regressions) {
        let message = format!("{doubts}; more or longer trials would tell");
        file.warnings.push(Warning::new(Code::FewTrials, message));
    }
    if let Some(doubts) = limit.settle_doubts(gate.layout_doubts, &mut gate.regressions) {
        let message = format!("{doubts}; {LAYOUT_ALLOWANCE} 0% judges the builds as they are");
        file.warnings
            .push(Warning::new(Code::WithinLayout, message));
    }
    file.regressions = Some(gate.regressions.clone());
    gate.regressions
}
