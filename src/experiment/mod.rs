//! Loops around the engine that answer a question: sweep, compare, bisect, search and explain. `trend` answers one from saved results.
//!
//! Each reaches servers only through an [`Executor`], so that its logic also runs against a model.

pub mod bisect;
pub mod compare;
mod cores;
mod disturbances;
pub mod explain;
pub mod gated;
mod hits;
mod layout;
mod looks;
pub mod method;
pub mod pair;
mod recall;
pub mod regression;
mod runner;
pub mod saved;
pub mod search;
pub mod series;
mod setup;
pub mod sides;
pub mod stats;
pub mod sweep;
mod tails;
pub mod trend;
mod words;

use std::collections::BTreeMap;
use std::time::Duration;

pub use runner::Runner;

use crate::engine::Inputs;
use crate::engine::turns::{Entrant, Halt, TurnRules};
use crate::error::{Error, Result};
use crate::plan::Plan;
pub use crate::results::labels::{SIDE, TRIAL};
use crate::results::{ResultFile, Run};
use crate::system::clock::{Clock, Instant};

/// Each run's seeds are this far from the last run's. It is more than the step between the seeds of one
/// side's tests.
const SEED_STEP: u64 = 1000;

pub type Labels = BTreeMap<String, String>;

/// Where an experiment's plans are run.
pub trait Executor {
    /// Returns what the command has read from the user's files. A restart keeps it.
    fn inputs(&self) -> &Inputs;

    /// Runs one plan. An error means a mistake in the plan; trouble with the server gives a failed run.
    fn run(&mut self, plan: &Plan) -> Result<Run>;

    /// Runs the entrants in short turns, and returns each run with its entrant's index. `labels` names each
    /// entrant in the live view.
    fn run_in_turns(
        &mut self,
        entrants: &[Entrant],
        labels: &[Labels],
        rules: TurnRules,
    ) -> Result<Vec<(usize, Run)>, Halt>;

    /// Names the next run in the live view.
    fn show_labels(&mut self, _labels: &Labels) {}

    /// Shows the comparison so far in the live view.
    fn show_standing(&mut self, _so_far: &ResultFile) {}

    fn now(&self) -> Instant {
        Clock::SYSTEM.now()
    }

    /// Stops the servers that runs have started, and forgets what was prefilled.
    fn restart(&mut self);

    /// Called after each run that is kept, which is the last in `so_far`. `planned` is the total
    /// number of runs, if known.
    fn record(&mut self, so_far: &ResultFile, planned: Option<usize>);

    /// Whether the next call of `record` will save the file. Conclusions need only be brought up to date
    /// when it will.
    fn saves_next(&mut self) -> bool {
        true
    }

    fn is_interrupted(&self) -> bool;

    fn pause(&mut self, time: Duration) {
        std::thread::sleep(time);
    }
}

/// Returns the order in which `count` sides run in this round. Every second round mirrors the one before,
/// which cancels steady drift. Each pair of rounds rotates the order by one, so that no side is always
/// first.
pub fn balanced_order(count: usize, round: u32) -> Vec<usize> {
    let mut order: Vec<_> = (0..count).collect();
    order.rotate_left(round as usize / 2 % count.max(1));
    if round % 2 == 1 {
        order.reverse();
    }
    order
}

/// Runs a plan and labels the run. Once something has been measured, even a mistake in the plan
/// becomes a failed run, so that the rest is not lost.
fn run_labelled(
    executor: &mut dyn Executor,
    plan: &Plan,
    labels: Labels,
    so_far: &ResultFile,
) -> Result<Run> {
    let plan = seeded(plan, so_far.runs.len());
    executor.show_labels(&labels);
    let mut run = match executor.run(&plan) {
        Err(error) if !so_far.runs.is_empty() => refused_run(&plan, error),
        outcome => outcome?,
    };
    run.labels.extend(labels);
    Ok(run)
}

/// Gives a copy of the plan new seeds. Otherwise, on a server that keeps its data, a run would find the
/// very keys that the last run wrote.
fn seeded(plan: &Plan, runs_before: usize) -> Plan {
    let mut plan = plan.clone();
    plan.shift_seeds(SEED_STEP * runs_before as u64);
    plan
}

/// Makes a failed run that stands for a plan which could not be run.
fn refused_run(plan: &Plan, error: Error) -> Run {
    let mut run = Run::of(plan);
    run.total.fail(error);
    run
}

fn with_trial(mut labels: Labels, round: u32) -> Labels {
    labels.insert(TRIAL.into(), (round + 1).to_string());
    labels
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_sides_take_turns_as_abba_baab() {
        let order: Vec<_> = (0..4).flat_map(|round| balanced_order(2, round)).collect();
        assert_eq!(order, [0, 1, 1, 0, 1, 0, 0, 1]);
    }

    #[test]
    fn every_side_takes_every_position_equally_often() {
        for count in 2..6 {
            let mut visits = vec![vec![0; count]; count];
            for round in 0..2 * count as u32 {
                for (position, side) in balanced_order(count, round).into_iter().enumerate() {
                    visits[side][position] += 1;
                }
            }
            assert_eq!(visits, vec![vec![2; count]; count]);
        }
    }
}
