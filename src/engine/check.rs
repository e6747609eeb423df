//! Refuses a plan that cannot run, before anything is started or sent.

use super::consumers;
use super::inputs::Inputs;
use crate::error::{Result, usage};
use crate::generator::machine;
use crate::plan::requirement::Metric;
use crate::plan::setting::GROUP;
use crate::plan::{GroupPlan, Layout, Plan, Requirement};
use crate::target::{spawn, tls};
use crate::traffic;
use crate::workload::{self, CompiledStep, Hints, Program};

pub fn check(plan: &Plan, inputs: &Inputs) -> Result<()> {
    if plan.obstacle().is_some() {
        return Ok(());
    }
    plan.validate()?;
    // The files of a revision do not exist until it is built, so `build` checks its command.
    if plan.target.revision().is_none() {
        spawn::check(&plan.target_to_start(), &inputs.pipes)?;
    }
    inputs.snapshots.expect(plan)?;
    machine::check_cpus(&plan.total_load().cpus)?;
    for group in &plan.groups {
        machine::check_cpus(&group.load.cpus)?;
    }
    tls::configure(&plan.target)?;
    let programs = plan
        .group_plans()
        .map(|group| compile_with_prefill(&group, inputs));
    let programs = programs.collect::<Result<Vec<_>>>()?;
    check_timestamps(plan, &programs)?;
    consumers::teams(plan, &programs)?;
    workload::prefill::check_apart(plan, &inputs.datasets)
}

/// Checks one named group, apart from what depends on the machine or on other groups.
pub fn check_group(group: &GroupPlan, inputs: &Inputs) -> Result<()> {
    group.plan.validate()?;
    match compile_with_prefill(group, inputs)?.unsupported {
        Some(command) => Err(usage!("memcached has no {command}")),
        None => Ok(()),
    }
}

/// Refuses a limit that this named group could not judge.
pub fn check_limit(group: &GroupPlan, limit: &Requirement, inputs: &Inputs) -> Result<()> {
    let mut limited = group.plan.clone();
    limited.groups = vec![group.group.clone()];
    limited.groups[0].requirements.push(limit.clone());
    limited.validate()?;
    if group.schedule.is_idle() && !limit.metric.is_of_whole_run() {
        return Err(usage!(
            "an idle group sends nothing, so '{limit}' cannot be judged; leave it out"
        ));
    }
    if limit.metric == Metric::HitRate && !compile_with_prefill(group, inputs)?.tells_hits() {
        return Err(usage!(
            "no reply of any {GROUP} tells a hit from a miss, so '{limit}' cannot be judged; leave it out"
        ));
    }
    Ok(())
}

/// Compiles a group's commands, its recording and its prefill, any of which may be refused.
fn compile_with_prefill(group: &GroupPlan, inputs: &Inputs) -> Result<Program> {
    let mut program = Program::compile(group, &Hints::new(), &inputs.datasets)?;
    traffic::compile(group, &mut program, &inputs.recordings)?;
    workload::prefill::plans(group, &inputs.datasets)?;
    Ok(program)
}

/// Refuses a step that times deliveries when no group writes a timestamp for it. The timestamps that are meant for a
/// queue or for subscribers do not count.
fn check_timestamps(plan: &Plan, programs: &[Program]) -> Result<()> {
    let is_written = plan.groups.iter().zip(programs).any(|(group, program)| {
        let has_timestamp = program.commands.iter().any(CompiledStep::has_timestamp);
        has_timestamp && group.receivers.is_none() && !program.waits_for_jobs
    });
    let mut groups = plan.group_plans();
    match groups.find(|group| group.steps().any(|step| step.delivery)) {
        Some(reader) if !is_written => Err(usage!(
            "{} times a delivery, but nothing writes a __timestamp__; add a command or a {GROUP} that does",
            reader.shown_name()
        )),
        _ => Ok(()),
    }
}

/// Makes all the plans on the same shards place keys by hash tag if any of them needs that, so that each run finds what
/// another wrote.
pub fn place_keys_alike(plans: &mut [Plan], inputs: &Inputs) {
    let needs_tags = |group: GroupPlan| {
        group.replay().is_some()
            || Program::compile(&group, &Hints::new(), &inputs.datasets)
                .is_ok_and(|program| program.needs_tags)
    };
    let mut tagged = Vec::new();
    for plan in plans.iter() {
        let is_untagged =
            plan.target.layout == Layout::Shards && !tagged.contains(&plan.target.addresses);
        if is_untagged && plan.group_plans().any(needs_tags) {
            tagged.push(plan.target.addresses.clone());
        }
    }
    for plan in plans {
        plan.target.places_by_tag = tagged.contains(&plan.target.addresses);
    }
}
