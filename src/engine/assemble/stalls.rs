//! Turns the silences that the threads saw into a run's stalls.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use crate::analysis::stalls::{self, Evidence};
use crate::engine::contexts::Contexts;
use crate::engine::coordinator::PassRecord;
use crate::generator::STALL_FACTOR;
use crate::plan::line;
use crate::plan::units::grouped;
use crate::results::Run;
use crate::results::stall::Stall;
use crate::system::clock::Instant;
use crate::target::watch::{SlowEvents, Snapshot};

const MOST_STALLS: usize = 1000;

/// Gives the run its stalls. `slow_events` reads a node's logs, and is called only for a node that stalled.
pub fn add_stalls(
    run: &mut Run,
    contexts: &Contexts,
    record: &PassRecord,
    snapshots: &[Snapshot],
    mut slow_events: impl FnMut(usize) -> SlowEvents,
) {
    let mut silences = joined_silences(record);
    if silences.len() > MOST_STALLS {
        run.total.notes.push(format!(
            "The servers stalled {} times. Only the longest {} stalls are counted and listed.",
            grouped(silences.len() as u64),
            grouped(MOST_STALLS as u64)
        ));
        silences.sort_by_key(|(_, silence)| std::cmp::Reverse(silence.end - silence.start));
        silences.truncate(MOST_STALLS);
        silences.sort_by_key(|(_, silence)| silence.start);
    }
    let mut by_node = BTreeMap::<usize, Vec<Range<Instant>>>::new();
    for (node, silence) in silences {
        by_node.entry(node).or_default().push(silence);
    }
    let own_commands = own_commands(contexts);
    for (node, silences) in by_node {
        let evidence = Evidence {
            samples: snapshots
                .iter()
                .filter_map(|snapshot| snapshot.get(node)?.as_ref())
                .collect(),
            slow_events: slow_events(node),
            readings: record
                .thread_log
                .readings
                .get(&node)
                .map_or(&[], Vec::as_slice),
            unix_seconds: &|at| record.thread_log.unix_seconds(at),
            own_commands: &own_commands,
        };
        for (silence, stall) in silences.iter().zip(stalls::explain(&silences, &evidence)) {
            run.stalls.push(Stall {
                start_seconds: silence.start.seconds_since(record.start),
                seconds: silence.end.seconds_since(silence.start),
                address: contexts.run.topology().nodes[node].address.to_string(),
                ..stall
            });
        }
    }
    run.stalls
        .sort_by(|a, b| a.start_seconds.total_cmp(&b.start_seconds));
}

/// The silences that are far longer than their group's usual service time. Those that several threads saw are joined.
fn joined_silences(record: &PassRecord) -> Vec<(usize, Range<Instant>)> {
    let mut silences = Vec::new();
    for (&context, thread) in record
        .timeline
        .thread_contexts()
        .iter()
        .zip(&record.threads)
    {
        let Some(usual) = record.timeline.groups[context]
            .service_times
            .percentile(50.0)
        else {
            continue;
        };
        let unusual = thread
            .outcome
            .silences
            .iter()
            .filter(|(_, it)| it.end - it.start >= usual * STALL_FACTOR);
        silences.extend(unusual.cloned());
    }
    silences.sort_by_key(|(node, silence)| (*node, silence.start));
    silences.dedup_by(|(node, later), (earlier_node, earlier)| {
        let overlaps = node == earlier_node && later.start < earlier.end;
        if overlaps {
            earlier.end = earlier.end.max(later.end);
        }
        overlaps
    });
    silences
}

/// The names, in lower case, of the commands that this run sends.
fn own_commands(contexts: &Contexts) -> BTreeSet<String> {
    let steps = contexts
        .all
        .iter()
        .flat_map(|context| &context.program.commands);
    let events = contexts.run.plan.events.iter();
    let names = steps.map(|step| step.name.to_lowercase());
    names
        .chain(events.map(|event| line::command_name(&event.command).to_lowercase()))
        .collect()
}
