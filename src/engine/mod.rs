//! Turns a plan into a run: connect, prefill, warm up, measure, drain, and judge what was measured.

mod assemble;
mod coordinator;
mod describe;
mod events;
mod failure;
mod prefill;
mod prepared;
mod private_server;
mod session;
mod set_up;
mod side_commands;
#[cfg(test)]
mod simulation;
mod timeline;
pub mod turns;

pub use coordinator::TurnLength;
pub use prepared::PreparedRun;
pub use session::Session;

use crate::error::Result;
use crate::generator::machine;
use crate::plan::{Layout, Plan};
use crate::target::{spawn, tls};
use crate::workload::{self, Hints, Program};

/// Refuses a plan that cannot run. It starts nothing and sends nothing.
pub fn check(plan: &Plan) -> Result<()> {
    plan.validate()?;
    spawn::check(&plan.target)?;
    machine::check_cpus(&plan.load.cpus)?;
    tls::configure(&plan.target)?;
    Program::compile(plan, &Hints::new())?;
    workload::prefill::plans(plan).map(drop)
}

/// If one run needs its shards to place keys by hash tag, every run on those shards does, so that each
/// finds what another wrote.
pub fn place_keys_alike(plans: &mut [Plan]) {
    let mut tagged = Vec::new();
    for plan in plans
        .iter()
        .filter(|plan| plan.target.layout == Layout::Shards)
    {
        if !tagged.contains(&plan.target.addresses)
            && Program::compile(plan, &Hints::new()).is_ok_and(|program| program.needs_tags)
        {
            tagged.push(plan.target.addresses.clone());
        }
    }
    plans
        .iter_mut()
        .for_each(|plan| plan.target.places_by_tag = tagged.contains(&plan.target.addresses));
}
