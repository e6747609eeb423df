//! Turns the silences that the threads saw into a run's stalls.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use crate::analysis::stalls::{self, Evidence};
use crate::engine::contexts::Contexts;
use crate::engine::coordinator::PassRecord;
use crate::generator::STALL_FACTOR;
use crate::plan::units::grouped;
use crate::plan::{Span, line};
use crate::results::Run;
use crate::results::stall::{Stall, StallCause};
use crate::system::clock::Instant;
use crate::target::watch::{SlowEvents, Snapshot, ThreadLog};

const MOST_STALLS: usize = 1000;
/// How long a byte takes on a gigabit network, with its overhead.
const TIME_PER_BYTE: Span = Span(10);

/// The silences of a pass, with the evidence that was gathered during it.
pub struct Silences {
    /// Each node's silences, in order of time.
    by_node: BTreeMap<usize, Vec<Range<Instant>>>,
    /// How many there were, of which only the longest are kept.
    count: usize,
    start: Instant,
    thread_log: ThreadLog,
    snapshots: Vec<Snapshot>,
}

impl Silences {
    pub fn take_from(record: &mut PassRecord, snapshots: &[Snapshot]) -> Silences {
        let mut silences = joined_silences(record);
        let count = silences.len();
        silences.sort_by_key(|(_, silence)| std::cmp::Reverse(silence.end - silence.start));
        silences.truncate(MOST_STALLS);
        silences.sort_by_key(|(_, silence)| silence.start);
        let mut by_node = BTreeMap::<usize, Vec<_>>::new();
        for (node, silence) in silences {
            by_node.entry(node).or_default().push(silence);
        }
        Silences {
            by_node,
            count,
            start: record.start,
            thread_log: std::mem::take(&mut record.thread_log),
            snapshots: if count > 0 {
                snapshots.to_vec()
            } else {
                Vec::new()
            },
        }
    }

    /// Gives the run its stalls. `slow_events` reads a node's logs, and is called only for a node that stalled.
    pub fn explain_in(
        self,
        run: &mut Run,
        contexts: &Contexts,
        mut slow_events: impl FnMut(usize) -> SlowEvents,
    ) {
        if self.count > MOST_STALLS {
            run.total.notes.push(format!(
                "The servers stalled {} times. Only the longest {} stalls are counted and listed.",
                grouped(self.count as u64),
                grouped(MOST_STALLS as u64)
            ));
        }
        let own_commands = own_commands(contexts);
        let time_to_transfer = time_to_transfer(contexts);
        let mut all = Vec::new();
        for (&node, silences) in &self.by_node {
            let evidence = Evidence {
                samples: self
                    .snapshots
                    .iter()
                    .filter_map(|snapshot| snapshot.get(node)?.as_ref())
                    .collect(),
                slow_events: slow_events(node),
                readings: self
                    .thread_log
                    .readings
                    .get(&node)
                    .map_or(&[], Vec::as_slice),
                unix_seconds: &|at| self.thread_log.unix_seconds(at),
                began: self.thread_log.unix_seconds(self.start),
                own_commands: &own_commands,
            };
            for (silence, stall) in silences.iter().zip(stalls::explain(silences, &evidence)) {
                if stall.cause == StallCause::Unknown
                    && silence.end - silence.start < time_to_transfer
                {
                    continue;
                }
                all.push(Stall {
                    start_seconds: silence.start.seconds_since(self.start),
                    seconds: silence.end.seconds_since(silence.start),
                    address: contexts.run.topology().nodes[node].address.to_string(),
                    ..stall
                });
            }
        }
        all.sort_by(|a, b| a.start_seconds.total_cmp(&b.start_seconds));
        run.stalls = Some(all);
        stalls::circumstances::add(run);
    }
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

/// How long the run's largest value may be on its way. No reply is complete in that time, although the server is at work.
fn time_to_transfer(contexts: &Contexts) -> Span {
    let mut largest = 0;
    for data in contexts.all.iter().map(|context| &context.group.data) {
        let sizes = data
            .all_keyspaces()
            .filter_map(|space| space.sizes.as_ref())
            .chain([&data.sizes]);
        largest = sizes.map(|sizes| sizes.bounds().1).fold(largest, u64::max);
    }
    let simulated = contexts.run.plan.target.network.bandwidth;
    (TIME_PER_BYTE * largest)
        .max(simulated.map_or(Span::ZERO, |bandwidth| bandwidth.time_for(largest)))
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
