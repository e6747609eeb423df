//! Turns a plan into a run: connect, prefill, warm up, measure, drain, and judge what was measured.

mod assemble;
mod coordinator;
mod describe;
mod events;
mod failure;
mod faults;
mod prefill;
mod prepared;
mod private_server;
mod queue;
mod session;
mod set_up;
mod side_commands;
#[cfg(test)]
mod simulation;
mod specification;
mod timeline;
pub mod turns;
mod vector_set;

pub use coordinator::TurnLength;
pub use prepared::PreparedRun;
pub use session::Session;

use crate::error::{Error, Result};
use crate::generator::machine;
use crate::plan::requirement::Metric;
use crate::plan::setting::{GROUP, QUEUE};
use crate::plan::{Layout, Plan, Requirement};
use crate::target::{spawn, tls};
use crate::traffic;
use crate::workload::commands::runs_script;
use crate::workload::{self, Command, Draw, Hints, Program};

/// Refuses a plan that cannot run. It starts nothing and sends nothing.
pub fn check(plan: &Plan) -> Result<()> {
    if plan.obstacle().is_some() {
        return Ok(());
    }
    plan.validate()?;
    spawn::check(&plan.target)?;
    machine::check_cpus(&plan.load.cpus)?;
    plan.groups
        .iter()
        .try_for_each(|group| machine::check_cpus(&group.load.cpus))?;
    tls::configure(&plan.target)?;
    let programs = plan
        .loads()
        .iter()
        .map(check_load)
        .collect::<Result<Vec<_>>>()?;
    check_timestamps(plan, &programs)?;
    check_consumers(plan, &programs)?;
    workload::prefill::check_apart(plan)
}

/// The same for one named group, apart from what depends on the machine or on other groups.
pub fn check_group(group: &Plan) -> Result<()> {
    group.validate()?;
    match check_load(group)?.unsupported {
        Some(command) => Err(Error::Usage(format!("memcached has no {command}"))),
        None => Ok(()),
    }
}

/// Refuses a limit that this named group could not judge.
pub fn check_limit(group: &Plan, limit: &Requirement) -> Result<()> {
    let mut limited = group.clone();
    limited.requirements.push(limit.clone());
    limited.validate()?;
    if limit.metric == Metric::HitRate && !check_load(group)?.tells_hits() {
        return Err(Error::Usage(format!(
            "no reply of any {GROUP} tells a hit from a miss, so '{limit}' cannot be judged; leave it out"
        )));
    }
    Ok(())
}

fn check_load(plan: &Plan) -> Result<Program> {
    let mut program = Program::compile(plan, &Hints::new())?;
    traffic::compile(plan, &mut program)?;
    workload::prefill::plans(plan).map(|_| program)
}

/// A step can time only the timestamps that this run writes, and not a queue's or its subscribers'.
fn check_timestamps(plan: &Plan, programs: &[Program]) -> Result<()> {
    let loads = || plan.loads().iter().zip(programs);
    let writes = loads().any(|(plan, program)| {
        let has_timestamp = program.commands.iter().any(Command::has_timestamp);
        has_timestamp && !plan.workload.has_receivers() && !program.waits_for_jobs
    });
    match loads().find(|(plan, _)| plan.workload.steps().any(|step| step.delivery)) {
        Some((reader, _)) if !writes => Err(Error::Usage(format!(
            "{} times a delivery, but nothing writes a __timestamp__; add a command or a {GROUP} that does",
            reader.redact(&reader.name)
        ))),
        _ => Ok(()),
    }
}

/// Consumers expect every timestamp of the run, so that those which they never get are known.
fn check_consumers(plan: &Plan, programs: &[Program]) -> Result<()> {
    let loads = || {
        plan.loads()
            .iter()
            .zip(programs)
            .filter(|(plan, _)| !plan.workload.has_receivers())
    };
    let mut consumers = loads().filter(|(_, program)| program.waits_for_jobs);
    let Some((reader, reads)) = consumers.next() else {
        return Ok(());
    };
    let name = |own: &Plan| plan.redact(&own.name);
    if let Some((other, _)) = consumers.next() {
        return Err(Error::Usage(format!(
            "{} and {} both block for deliveries, and it is unclear which should get each; keep one, or use {QUEUE}",
            name(reader),
            name(other)
        )));
    }
    // Ids are drawn at random, so keys are told apart by the rest.
    let keys = |command: &Command| -> Vec<Vec<u8>> {
        let without_id = |key: Vec<u8>| {
            key.into_iter()
                .filter(|byte| !byte.is_ascii_digit())
                .collect()
        };
        command.keys(&Draw::default()).map(without_id).collect()
    };
    let waits = reads
        .commands
        .iter()
        .filter(|command| command.waits_for_job.is_some());
    let awaited: Vec<_> = waits.flat_map(keys).collect();
    let goes_astray = |command: &Command| {
        command.has_timestamp()
            && !runs_script(&command.name)
            && !keys(command).iter().any(|key| awaited.contains(key))
    };
    match loads().find(|(_, program)| program.commands.iter().any(goes_astray)) {
        Some((writer, _)) => Err(Error::Usage(format!(
            "{} waits for every __timestamp__, but {} writes one to a key that it does not read; leave that one out",
            name(reader),
            name(writer)
        ))),
        None => Ok(()),
    }
}

/// If one run needs its shards to place keys by hash tag, every run on those shards does, so that each
/// finds what another wrote.
pub fn place_keys_alike(plans: &mut [Plan]) {
    let mut tagged = Vec::new();
    for plan in plans
        .iter()
        .filter(|plan| plan.target.layout == Layout::Shards)
    {
        let needs_tags =
            |plan| Program::compile(plan, &Hints::new()).is_ok_and(|program| program.needs_tags);
        if !tagged.contains(&plan.target.addresses)
            && (plan.has_replay() || plan.loads().iter().any(needs_tags))
        {
            tagged.push(plan.target.addresses.clone());
        }
    }
    for plan in plans {
        plan.edit_all(|plan| plan.target.places_by_tag = tagged.contains(&plan.target.addresses));
    }
}
