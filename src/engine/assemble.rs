//! Puts what was measured into a run.

use std::sync::Arc;

use super::coordinator::PassRecord;
use super::failure::Failure;
use crate::analysis::warming::{self, Unsettled};
use crate::analysis::{self, gate};
use crate::generator::load_threads::Finished;
use crate::generator::{GroupContext, Outcome};
use crate::plan::requirement::Metric;
use crate::plan::{ReadFrom, Secret};
use crate::results::run::{EventResult, Outage, join_outages};
use crate::results::totals::{Row, Totals};
use crate::results::{Code, ErrorKind, Run, Warning};
use crate::system::clock::Instant;
use crate::target::watch::{self, Snapshot};
use crate::workload::verify::Verifier;

/// What is collected besides the measured pass: start times, warm-up, server samples and events.
#[derive(Default)]
pub struct Measurement {
    /// In seconds since the Unix epoch.
    pub started_at: Option<f64>,
    pub late_start_seconds: Option<f64>,
    pub warmup_failure: Option<Failure>,
    /// Replies to each command during the warm-up.
    pub warmup_replies: Vec<u64>,
    pub before_warmup: Snapshot,
    /// At the start, once a second, and at the end.
    pub snapshots: Vec<Snapshot>,
    pub events: Vec<EventResult>,
    pub takes_turns: bool,
    pub warmup_seconds: Option<f64>,
    /// What was still changing when a warm-up gave up waiting.
    pub unsettled: Option<Unsettled>,
}

/// Returns why the run failed, if it did.
pub fn fill(
    run: &mut Run,
    groups: &[Arc<GroupContext>],
    mut record: PassRecord,
    measurement: Measurement,
) -> Option<Failure> {
    let main = &*groups[0];
    let Measurement {
        warmup_failure,
        warmup_replies,
        before_warmup,
        snapshots,
        ..
    } = measurement;
    let failure = warmup_failure.or(record.ending().map(Failure::Ended));
    let had_outage = outcomes(&record).any(|outcome| !outcome.downtimes.is_empty());
    run.started_at = measurement.started_at;
    run.events = measurement.events;
    run.turns = measurement.takes_turns.then_some(record.turns);
    run.warmup_seconds = measurement.warmup_seconds;
    run.environment.late_start_seconds = measurement.late_start_seconds;
    run.environment.longest_pause_seconds = outcomes(&record)
        .map(|outcome| outcome.longest_pause)
        .max()
        .map(f64::from);

    expect_deliveries(groups, &mut record);
    let mut totals = record.timeline.total();
    let wrong_counters = main
        .plan
        .workload
        .verify
        .then(|| verify(main, &mut totals, &mut record))
        .flatten();
    let nodes = loaded_nodes(main, &mut totals);

    // Giving up on a server does not shorten the time in which it served nothing.
    let was_given_up = failure.is_some() && (had_outage || totals.ledger.lost > 0);
    let (start, end) = (
        record.start,
        measured_end(groups, &record, &totals, was_given_up),
    );
    run.measured_from_seconds = Some(0.0);
    run.first_send_seconds = totals.first_send.map(|at| at.seconds_since(start));
    run.seconds = (end > start && totals.ledger.due > 0).then(|| end.seconds_since(start));
    totals.save_in(run);

    // An operation may be given up after the measured time, and the timeline shows that too.
    let shown_end = if run.ledger.lost + run.ledger.unsent > 0 {
        record.end
    } else {
        end.min(record.end)
    };
    record.timeline.finish(shown_end.seconds_since(start));
    run.timeline = std::mem::take(&mut record.timeline.intervals);
    run.outages = outages(main, &record);
    add_server_figures(run, main, &snapshots, &nodes, start);

    let evidence = analysis::Evidence {
        before_warmup: &before_warmup,
        snapshots: &snapshots,
        warmup_replies: &warmup_replies,
        had_outage,
    };
    run.reconciliation = analysis::reconcile(main, &record.timeline.groups[0], &evidence);
    run.server_cpu_us_per_op = server_cpu_per_op(run, &snapshots, &nodes);
    // Only the threads that send can limit the throughput.
    let senders = || sending_threads(groups, &record);
    let client_cpu = senders()
        .flat_map(|thread| thread.cpu_percent.clone())
        .collect();
    let starved = senders()
        .filter_map(|thread| thread.starved_percent)
        .reduce(f64::max);
    run.bottleneck = analysis::bottleneck(run, client_cpu, starved);
    let still_warming = warming::warning(
        &record.timeline.slices,
        measurement.unsettled,
        &main.group.load,
    );
    add_remarks(run, main, record);
    run.warnings.extend(still_warming);

    // A part has only its share of the throughput, which is judged when the parts are merged.
    let is_judged = |metric| metric != Metric::Ops || main.group.load.own_part().of == 1;
    let judged = main
        .plan
        .requirements
        .iter()
        .filter(|requirement| is_judged(requirement.metric));
    run.requirements = judged
        .map(|requirement| gate::check(requirement, run, &totals.latencies))
        .collect();

    let imbalance = (!run.ledger.balances()).then_some(Failure::Imbalance);
    failure
        .or(wrong_counters)
        .or(imbalance)
        .or_else(|| gate::why_incomplete(run).map(Failure::Incomplete))
}

fn outcomes(record: &PassRecord) -> impl Iterator<Item = &Outcome> {
    record.threads.iter().map(|thread| &thread.outcome)
}

fn sending_threads<'a>(
    groups: &'a [Arc<GroupContext>],
    record: &'a PassRecord,
) -> impl Iterator<Item = &'a Finished> {
    let threads = record.timeline.owners().iter().zip(&record.threads);
    threads.filter_map(|(&group, thread)| groups[group].group.source.sends().then_some(thread))
}

/// Every subscriber should get every message that a server took.
fn expect_deliveries(groups: &[Arc<GroupContext>], record: &mut PassRecord) {
    let published = record.timeline.accepted();
    for (context, totals) in groups.iter().zip(&mut record.timeline.groups) {
        if context.group.source.subscribes() {
            totals.deliveries.subscribers = context.group.load.connections;
            totals.deliveries.expected = published * u64::from(context.group.load.connections);
        }
    }
}

fn verify(main: &GroupContext, totals: &mut Totals, record: &mut PassRecord) -> Option<Failure> {
    let verifiers = record
        .threads
        .iter_mut()
        .map(|thread| std::mem::take(&mut thread.outcome.verifier));
    // A lost operation, or another part, may have moved a counter without our seeing it.
    let saw_every_step = totals.ledger.lost == 0 && main.group.load.own_part().of == 1;
    let faults = if saw_every_step {
        Verifier::audit(verifiers.collect())
    } else {
        Vec::new()
    };
    let wrong_replies = totals
        .errors
        .get(&ErrorKind::Verify)
        .map_or(0, |(count, _)| count);
    totals.verification.get_or_insert_default().failed = wrong_replies.max(faults.len() as u64);
    let sample = faults.first().filter(|_| wrong_replies == 0)?;
    Some(Failure::WrongCounters {
        count: faults.len(),
        sample: sample.clone(),
    })
}

/// The nodes that took load or should have. The totals are left with a row for each, in the same order,
/// unless it is unknown which node answered, as it is with a client library.
fn loaded_nodes(main: &GroupContext, totals: &mut Totals) -> Vec<usize> {
    let (topology, loaded) = (main.topology(), main.nodes());
    let name = |node: usize| topology.nodes[node].address.to_string();
    if totals.nodes.is_empty() && topology.nodes.len() == 1 {
        totals.nodes.push(totals.as_row(name(0)));
    }
    let row = |node| {
        totals
            .node(&name(node))
            .cloned()
            .unwrap_or_else(|| Row::empty(name(node), false, false))
    };
    let took_load = |row: &Row| row.latencies.len() + row.errors + row.lost > 0;
    let (nodes, rows) = (0..topology.nodes.len())
        .map(|node| (node, row(node)))
        .filter(|(node, row)| loaded.contains(node) || took_load(row))
        .unzip();
    if !totals.nodes.is_empty() || totals.ledger.due == 0 {
        totals.nodes = rows;
    }
    nodes
}

fn measured_end(
    groups: &[Arc<GroupContext>],
    record: &PassRecord,
    totals: &Totals,
    was_given_up: bool,
) -> Instant {
    let load = &groups[0].group.load;
    let ends = sending_threads(groups, record).map(|thread| thread.outcome.ended_at);
    let planned = load
        .time_limit()
        .filter(|_| was_given_up && load.requests.is_none());
    ends.chain(totals.last_reply)
        .chain(planned.map(|duration| record.start + duration))
        .fold(record.start, Instant::max)
}

fn outages(main: &GroupContext, record: &PassRecord) -> Vec<Outage> {
    let (topology, start) = (main.topology(), record.start);
    // A thread that finished during an outage did not see its end, which another may have.
    let served_after = |node: usize, time: Instant| {
        outcomes(record).any(|outcome| {
            outcome
                .served_at
                .get(node)
                .is_some_and(|&served| served > time)
        })
    };
    let downtimes = outcomes(record).flat_map(|outcome| &outcome.downtimes);
    let outages = downtimes
        .filter(|downtime| downtime.end > start)
        .map(|downtime| Outage {
            start_seconds: (downtime.start - start).as_seconds(),
            seconds: (downtime.end - downtime.start.max(start)).as_seconds(),
            address: topology.nodes[downtime.node].address.to_string(),
            cause: downtime.cause.clone(),
            recovered: downtime.recovered || served_after(downtime.node, downtime.end),
        });
    join_outages(outages.collect())
}

fn add_server_figures(
    run: &mut Run,
    main: &GroupContext,
    snapshots: &[Snapshot],
    nodes: &[usize],
    start: Instant,
) {
    let topology = main.topology();
    let change = |nodes: &[usize]| match snapshots {
        [first, .., last] => watch::change(first, last, nodes),
        _ => None,
    };
    run.server = change(nodes);
    for (result, &node) in run.nodes.iter_mut().zip(nodes) {
        result.role = if topology.nodes[node].primary.is_some() {
            "replica"
        } else {
            "primary"
        }
        .into();
        result.server = change(&[node]);
    }

    let time = |snapshot: &Snapshot| {
        snapshot
            .iter()
            .flatten()
            .next()
            .map(|sample| sample.at.seconds_since(start))
    };
    for pair in snapshots.windows(2) {
        // Over a sliver of time, a server's CPU figures are noise.
        if let (Some(from), Some(to)) = (time(&pair[0]), time(&pair[1]))
            && to - from >= 0.1
            && let Some(interval) = run.timeline.get_mut(from.midpoint(to) as usize)
        {
            interval.server = watch::second(&pair[0], &pair[1], nodes);
        }
    }
}

/// Unknown if the servers also worked for others, as they do for a run's other parts.
fn server_cpu_per_op(run: &Run, snapshots: &[Snapshot], nodes: &[usize]) -> Option<f64> {
    let [first, .., last] = snapshots else {
        return None;
    };
    let served_others = run.plan.load.own_part().of > 1
        || run
            .reconciliation
            .as_ref()
            .is_some_and(|counts| counts.agrees == Some(false));
    let seconds = watch::cpu_seconds(first, last, nodes)?;
    (run.ledger.ok > 0 && !served_others).then(|| seconds * 1e6 / run.ledger.ok as f64)
}

fn add_remarks(run: &mut Run, main: &GroupContext, record: PassRecord) {
    // What the prefill found comes first, as it explains what follows.
    for warning in analysis::warnings(run) {
        match run
            .warnings
            .iter_mut()
            .find(|earlier| earlier.code == warning.code)
        {
            Some(earlier) if earlier.code == Code::Evictions => {
                earlier.message += " More were evicted during the run."
            }
            _ => run.warnings.push(warning),
        }
    }
    if let Some(primary) = main
        .servers
        .lone_primary()
        .filter(|_| main.plan.target.read_from == ReadFrom::Replica)
    {
        let message = format!(
            "For a time {primary} had no replica online, and served its reads itself. See the figures by node."
        );
        run.warnings.push(Warning::new(Code::NoReplica, message));
    }
    for thread in record.threads {
        run.warnings.extend(thread.warnings);
        run.notes.extend(thread.notes);
    }
}

/// Hides passwords wherever a server's words may have carried them in.
pub fn scrub(run: &mut Run, secrets: &[Secret]) {
    let settings = run
        .environment
        .server
        .iter_mut()
        .flat_map(|server| server.settings.values_mut());
    let texts = (run.failure.iter_mut())
        .chain(run.errors.iter_mut().map(|group| &mut group.sample))
        .chain(run.outages.iter_mut().map(|outage| &mut outage.cause))
        .chain(run.events.iter_mut().map(|event| &mut event.reply))
        .chain(run.warnings.iter_mut().map(|warning| &mut warning.message))
        .chain(&mut run.notes)
        .chain(settings);
    for text in texts {
        secrets.iter().for_each(|secret| *text = secret.scrub(text));
    }
}
