//! Makes all that plans need before the first of them runs.

use clap::ArgMatches;

use super::output::outputs_of_run;
use crate::engine::{self, Inputs};
use crate::error::Result;
use crate::experiment::Runner;
use crate::plan::Plan;
use crate::report::output::Outputs;
use crate::report::streams;
use crate::revisions::BuildError;
use crate::system::Interrupt;

/// Builds the revisions that these plans spawn their servers from, and says so on stderr.
pub fn build<'a>(
    plans: impl IntoIterator<Item = &'a Plan>,
    inputs: &Inputs,
    interrupt: &Interrupt,
) -> Result<(), BuildError> {
    engine::build(plans, inputs, interrupt, &streams::progress)
}

/// Checks the outputs that the flags name, and then builds the plans' revisions.
pub fn runner<'a>(
    matches: &ArgMatches,
    inputs: &Inputs,
    plans: impl IntoIterator<Item = &'a Plan>,
) -> Result<Runner> {
    let plans = Vec::from_iter(plans);
    runner_for(
        outputs_of_run(matches, plans.iter().copied())?,
        inputs,
        plans,
    )
}

/// Builds the plans' revisions, and returns a runner that writes to `outputs`.
pub fn runner_for<'a>(
    outputs: Outputs,
    inputs: &Inputs,
    plans: impl IntoIterator<Item = &'a Plan>,
) -> Result<Runner> {
    let runner = Runner::new(outputs, inputs)?;
    build(plans, inputs, runner.interrupt())?;
    Ok(runner)
}
