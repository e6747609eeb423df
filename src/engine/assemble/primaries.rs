//! Records each change of primary and each restart as an event of the run, whoever caused it.

use crate::generator::RunContext;
use crate::plan::drill::Action;
use crate::results::Run;
use crate::results::figures::{EventKind, EventResult};
use crate::system::clock::{Clock, Instant};
use crate::target::watch::Snapshot;

fn new_primary(start_seconds: f64, reply: String) -> EventResult {
    EventResult {
        start_seconds,
        command: "new primary".into(),
        ok: true,
        reply,
        kind: EventKind::NewPrimary,
    }
}

fn restart(start_seconds: f64, reply: String) -> EventResult {
    EventResult {
        command: "restart".into(),
        kind: EventKind::Restart,
        ..new_primary(start_seconds, reply)
    }
}

/// Adds the changes of primary and the restarts to the run's events. The run's outages must already be filled in.
pub fn add_changes(run: &mut Run, context: &RunContext, snapshots: &[Snapshot], start: Instant) {
    let clock_lag = Clock::SYSTEM.now() - context.clock.now();
    let seen = context
        .servers
        .takeovers()
        .into_iter()
        .filter(|it| it.at >= start + clock_lag);
    let mut changes: Vec<_> = seen
        .map(|it| new_primary(it.at.seconds_since(start + clock_lag), it.description))
        .collect();
    if changes.is_empty() && context.plan.drill.faults.is_empty() {
        changes = new_processes(run, context, snapshots, start);
    }
    flag_unfinished_failovers(run, context, &changes);
    run.events.extend(changes);
    explain_loading(run);
    run.events
        .sort_by(|a, b| a.start_seconds.total_cmp(&b.start_seconds));
}

/// Rewrites the cause of each outage in which the server was loading its data. The first sign was only a closed
/// connection or silence.
fn explain_loading(run: &mut Run) {
    let is_restart = |event: &EventResult| {
        event.kind == EventKind::Restart
            || (event.kind == EventKind::Fault && event.command.starts_with(Action::Restart.name()))
    };
    let restarts: Vec<_> = run
        .disruptions()
        .filter(|event| is_restart(event))
        .map(|event| event.start_seconds)
        .collect();
    for outage in run.total.outages.iter_mut().filter(|outage| outage.loading) {
        // The servers are sampled once a second, so a restart may be noticed that much later.
        let during = outage.start_seconds..=outage.start_seconds + outage.seconds + 1.0;
        outage.cause = if restarts.iter().any(|at| during.contains(at)) {
            "it was restarted, and was loading its data".into()
        } else {
            "it was loading its data".into()
        };
    }
}

/// Marks a failover as failed if no new primary followed it. A Sentinel or a cluster may accept the order and then give
/// up.
fn flag_unfinished_failovers(run: &mut Run, context: &RunContext, changes: &[EventResult]) {
    let faults = context.plan.drill.faults.iter();
    let titles: Vec<_> = faults
        .filter(|fault| fault.action == Action::Failover)
        .map(|fault| fault.title())
        .collect();
    let mut unexplained = changes.iter();
    for order in run.events.iter_mut().filter(|event| {
        event.ok && event.kind == EventKind::Fault && titles.contains(&event.command)
    }) {
        if !unexplained.any(|change| change.start_seconds >= order.start_seconds) {
            order.ok = false;
            order.reply += ", but none had taken over by the end";
        }
    }
}

/// Finds restarts and failovers by a change in a node's run id, since a managed service or a proxy keeps its address.
fn new_processes(
    run: &Run,
    context: &RunContext,
    snapshots: &[Snapshot],
    start: Instant,
) -> Vec<EventResult> {
    let topology = context.topology();
    let mut changes = Vec::new();
    for node in topology.primaries() {
        let samples = snapshots
            .iter()
            .filter_map(|snapshot| snapshot.get(node)?.as_ref());
        let samples: Vec<_> = samples.filter(|sample| sample.run_id.is_some()).collect();
        for pair in samples
            .windows(2)
            .filter(|pair| pair[0].run_id != pair[1].run_id)
        {
            let from = pair[0].at.seconds_since(start);
            let to = pair[1].at.seconds_since(start);
            let mut ends = run
                .interruptions()
                .map(|(start, seconds, _)| start + seconds);
            let at = ends.find(|end| (from..to).contains(end)).unwrap_or(to);
            let address = &topology.nodes[node].address;
            // A replica that takes over is older than the failover. A server counts its age in whole seconds.
            let is_new = pair[1]
                .uptime_seconds
                .is_some_and(|age| age as f64 <= to - from + 1.0)
                && pair[0].port == pair[1].port;
            changes.push(if is_new {
                restart(at, format!("{address} was restarted"))
            } else {
                new_primary(
                    at,
                    format!("another process answers at {address}, as after a failover"),
                )
            });
        }
    }
    changes
}
