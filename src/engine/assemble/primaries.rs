//! Each change of primary or restart as an event, whoever caused it.

use crate::generator::RunContext;
use crate::plan::drill::Action;
use crate::results::Run;
use crate::results::figures::{EventKind, EventResult};
use crate::system::clock::{Clock, Instant};
use crate::target::watch::Snapshot;

fn event(start_seconds: f64, reply: String) -> EventResult {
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
        ..event(start_seconds, reply)
    }
}

/// Comes after the run has its outages.
pub fn add_changes(run: &mut Run, context: &RunContext, snapshots: &[Snapshot], start: Instant) {
    let rested = Clock::SYSTEM.now() - context.clock.now();
    let seen = context
        .servers
        .takeovers()
        .into_iter()
        .filter(|it| it.at >= start + rested);
    let mut changes: Vec<_> = seen
        .map(|it| event(it.at.seconds_since(start + rested), it.description))
        .collect();
    if changes.is_empty() && context.plan.drill.faults.is_empty() {
        changes = new_processes(run, context, snapshots, start);
    }
    doubt_failovers(run, context, &changes);
    run.events.extend(changes);
    explain_loading(run);
    run.events
        .sort_by(|a, b| a.start_seconds.total_cmp(&b.start_seconds));
}

/// The first sign of an outage is a closed connection or silence, and only later replies tell its cause.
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

/// A Sentinel or a cluster takes the order to fail over, and may then give up.
fn doubt_failovers(run: &mut Run, context: &RunContext, changes: &[EventResult]) {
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

/// A managed service or a proxy keeps its address, so only the process behind it tells.
fn new_processes(
    run: &Run,
    context: &RunContext,
    snapshots: &[Snapshot],
    start: Instant,
) -> Vec<EventResult> {
    let (topology, mut changes) = (context.topology(), Vec::new());
    for node in topology.primaries() {
        let told = snapshots
            .iter()
            .filter_map(|snapshot| snapshot.get(node)?.as_ref());
        let told: Vec<_> = told.filter(|sample| sample.run_id.is_some()).collect();
        for pair in told
            .windows(2)
            .filter(|pair| pair[0].run_id != pair[1].run_id)
        {
            let (from, to) = (
                pair[0].at.seconds_since(start),
                pair[1].at.seconds_since(start),
            );
            let mut ends = run
                .interruptions()
                .map(|(start, seconds, _)| start + seconds);
            let (at, address) = (
                ends.find(|end| (from..to).contains(end)).unwrap_or(to),
                &topology.nodes[node].address,
            );
            // A replica that takes over is older than the failover. A server counts its age in whole seconds.
            let is_new = pair[1]
                .uptime_seconds
                .is_some_and(|age| age as f64 <= to - from + 1.0)
                && pair[0].port == pair[1].port;
            changes.push(if is_new {
                restart(at, format!("{address} was restarted"))
            } else {
                event(
                    at,
                    format!("another process answers at {address}, as after a failover"),
                )
            });
        }
    }
    changes
}
