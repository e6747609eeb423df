//! Runs plans one after another, and shows each run as it ends.

use super::{Executor, Runner};
use crate::analysis::gate;
use crate::error::{Exit, Result};
use crate::plan::Plan;
use crate::results::{Observer, ResultFile};

/// Runs the plans and saves the results. It stops early at a signal or, outside a suite, at a failed run.
pub fn run(mut runner: Runner, plans: &[Plan], observer: &mut dyn Observer) -> Result<Exit> {
    let mut file = ResultFile::new(Vec::new());
    for (index, plan) in plans.iter().enumerate() {
        let run = match runner.run_observed(plan, observer) {
            Ok(run) => run,
            Err(refusal) => return runner.finish(&file, Err(refusal)),
        };
        runner.outputs().show_run(&run);
        let has_failed = run.has_failed() && plan.specification.is_none();
        file.runs.push(run);
        let has_failed = has_failed || file.has_failed_twice();

        let rest = &plans[index + 1..];
        let is_rest_needed =
            runner.outputs().has_reader() || rest.iter().any(Plan::has_requirements);
        if has_failed || runner.is_interrupted() || rest.is_empty() || !is_rest_needed {
            file.warn_of_unreached(rest);
            break;
        }
        runner.save_progress(&file);
    }
    runner.finish(&file, Ok(gate::exit_for(&file.runs)))
}
