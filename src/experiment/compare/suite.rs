//! Compares the sides on each specification of a suite, and gathers the results.

use super::{Question, Side, Trials};
use crate::error::{Result, usage};
use crate::experiment::method::Method;
use crate::experiment::{Executor, SIDE, refused_run};
use crate::plan::setting::{ONLY, SUITE};
use crate::results::answers::{Procedure, Stop};
use crate::results::profile_comparison::sort_by_change;
use crate::results::{Code, ResultFile, Warning};

/// Compares the sides on a suite. Each specification gets separate trials, since they differ in whether
/// they can take turns and in how soon they are decided.
pub(super) fn compare(
    executor: &mut dyn Executor,
    sides: &[Side],
    method: Method,
    question: Question,
) -> Result<ResultFile> {
    let specifications = |side: &'_ Side| {
        side.plans
            .iter()
            .map(|plan| plan.specification.as_ref().map(|_| plan.name.clone()))
            .collect::<Vec<_>>()
    };
    if sides
        .iter()
        .any(|side| specifications(side) != specifications(&sides[0]))
    {
        return Err(usage!(
            "the sides must run the same specifications; give {SUITE} and {ONLY} outside them"
        ));
    }
    let runnable = sides[0]
        .plans
        .iter()
        .filter(|plan| plan.obstacle().is_none())
        .count();
    let mut suite = ResultFile::new(Vec::new());
    for test in 0..sides[0].plans.len() {
        let alone = |side: &Side| Side {
            plans: vec![side.plans[test].clone()],
            name: side.name.clone(),
            labels: side.labels.clone(),
        };
        let mut trials = Trials::new(
            executor,
            sides.iter().map(alone).collect(),
            method,
            question,
        )?;
        trials.earlier = suite;
        trials.other_tests = runnable.saturating_sub(1);
        if let Err(refusal) = trials.run_all() {
            trials
                .file
                .runs
                .push(refused_run(&sides[0].plans[test], refusal));
        }
        suite = trials.into_suite();
        if executor.is_interrupted() || suite.has_failed_twice() {
            suite.warn_of_unreached(&sides[0].plans[test + 1..]);
            break;
        }
    }
    Ok(suite)
}

impl Trials<'_> {
    /// Returns the suite's results so far, with this specification's added.
    fn into_suite(self) -> ResultFile {
        let mut suite = self.earlier;
        let mut latest = self.file;
        // If the baseline skipped the specification, there is nothing to compare. If only a candidate did,
        // the rows stay, so that a gate sees it.
        let baseline = &self.sides[0].name;
        if latest
            .runs
            .iter()
            .any(|run| run.is_skipped() && run.labels.get(SIDE) == Some(baseline))
        {
            latest.comparisons.clear();
            latest.command_comparisons.clear();
            latest.procedure = None;
        }
        suite.runs.extend(latest.runs);
        suite.comparisons.extend(latest.comparisons);
        suite.command_comparisons.extend(latest.command_comparisons);
        suite.profile_pairs.extend(latest.profile_pairs);
        suite.profile_comparisons.extend(latest.profile_comparisons);
        sort_by_change(&mut suite.profile_comparisons);
        let is_repeat = |new: &Warning, old: &Warning| {
            old == new || (old.code, new.code) == (Code::DisturbedTurns, Code::DisturbedTurns)
        };
        latest
            .warnings
            .retain(|new| !suite.warnings.iter().any(|old| is_repeat(new, old)));
        suite.warnings.extend(latest.warnings);
        latest.differences.retain(|new| {
            suite
                .differences
                .iter()
                .all(|listed| listed.setting != new.setting)
        });
        suite.differences.extend(latest.differences);
        suite.procedure = [suite.procedure, latest.procedure]
            .into_iter()
            .flatten()
            .reduce(|a, b| Procedure {
                stopped: if a.stopped == Some(Stop::Budget) {
                    a.stopped
                } else {
                    b.stopped
                },
                whole_runs_because: a.whole_runs_because.or(b.whole_runs_because),
                ..a
            });
        suite
    }
}
