//! Why a run failed, and whether that only shows that the target lacks a built-in test's command.

use super::side_commands::SideCommands;
use crate::analysis::gate;
use crate::generator::{Ending, GroupContext};
use crate::plan::Address;
use crate::plan::setting::{SENTINEL, TESTS};
use crate::plan::units::grouped;
use crate::results::{Code, Figures, Latencies, Run, Status, Warning};
use crate::target::client::SIDE_TIMEOUT;
use crate::target::probe::survey;
use crate::workload::CompiledStep;

/// Requests up to this size are within every server's limit, so size does not explain a hang-up.
const SAFE_REQUEST_BYTES: usize = 16 << 10;

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error(transparent)]
    Ended(Ending),
    #[error("in the warm-up, {0}")]
    EndedInWarmup(Ending),
    #[error("in the warm-up, {} of the replies did not verify: {sample}", grouped(*.count))]
    WrongInWarmup { count: u64, sample: String },
    #[error(
        "{count} of the counters did not move as their replies should have made them, as after a failover or with another client; {sample}"
    )]
    WrongCounters { count: usize, sample: String },
    #[error("the ledger does not balance; please report this as a bug")]
    Imbalance,
    #[error(transparent)]
    Incomplete(gate::Incomplete),
    #[error("{0} is a Sentinel; add {SENTINEL} NAME to load the primary that it watches")]
    Sentinel(Address),
    #[error(
        "{0}; a server does that with a request past its size limit, and a proxy with a command that it lacks"
    )]
    HungUp(Ending),
    #[error("in {0}, {1}")]
    InGroup(String, Box<Failure>),
}

/// Marks the run as failed, or as a test that the target does not support. `context` is the run's first group.
pub fn record(run: &mut Run, failure: Failure, context: &GroupContext) {
    let server = run.total.environment.server.as_ref();
    let is_sentinel = server.is_some_and(|server| server.mode.as_deref() == Some("sentinel"));
    if context.run.is_stopped() {
        for group in &mut run.by_group {
            if group.failure.is_none() {
                group.fail("the run ended early");
            }
        }
    }
    let failure = match failure {
        _ if run.plan.has_named_groups() => failure,
        Failure::Ended(ending)
        | Failure::EndedInWarmup(ending @ (Ending::Unsupported { .. } | Ending::HungUp(_))) => {
            match ending {
                Ending::Unsupported { .. } if is_sentinel => {
                    Failure::Sentinel(context.target.address())
                }
                Ending::Unsupported { .. } => return mark_unsupported(run, &ending.to_string()),
                Ending::HungUp(_) if lacks_builtin(context) => {
                    return mark_unsupported(run, &ending.to_string());
                }
                Ending::HungUp(_) => Failure::HungUp(ending),
                _ => Failure::Ended(ending),
            }
        }
        other => other,
    };
    run.total.fail(failure);
}

/// Marks the run as a test that the target does not support, and drops its figures, which only measured refusals.
pub fn mark_unsupported(run: &mut Run, cause: &str) {
    let message = format!("the target does not support the test {}: {cause}", run.name);
    let advice = format!("{message}; leave it out of {TESTS}, or use a server that has it");
    *run = Run {
        name: std::mem::take(&mut run.name),
        plan: std::mem::take(&mut run.plan),
        unsupported: true,
        total: Figures {
            environment: std::mem::take(&mut run.total.environment),
            status: Status::Failed,
            failure: Some(message),
            warnings: vec![Warning::new(Code::Unsupported, advice)],
            ..Figures::default()
        },
        ..Run::default()
    };
    let unmeasured =
        |requirement| gate::check(requirement, run.measured_total(), &Latencies::default());
    run.total.requirements = run.plan.groups[0]
        .requirements
        .iter()
        .map(unmeasured)
        .collect();
}

/// Whether a target that hung up on a built-in test did so for lack of its command, as proxies do.
fn lacks_builtin(context: &GroupContext) -> bool {
    let commands = &context.program.commands;
    let is_small = commands
        .iter()
        .all(|command| command.template.typical_length() <= SAFE_REQUEST_BYTES);
    let is_listed = |command: &CompiledStep| {
        let mut client = SideCommands::of_group(context)
            .connect(context.topology().primaries()[0], SIDE_TIMEOUT)
            .ok()?;
        let listed = client.call(&["COMMAND", "INFO", &command.name]).ok()?;
        Some(!listed.items().first()?.items().is_empty())
    };
    context.run.answers_ping
        && context.group.is_builtin_test()
        && is_small
        && survey(&context.run.plan).is_ok()
        && !commands
            .iter()
            .all(|command| is_listed(command) == Some(true))
}
