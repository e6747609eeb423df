//! Puts what was measured into a run.

use super::coordinator::Measurement;
use super::timeline::tells_hits;
use crate::analysis;
use crate::analysis::gate;
use crate::generator::Ending;
use crate::generator::RunContext;
use crate::plan::requirement::Metric;
use crate::plan::{ReadFrom, Secret, Span};
use crate::results::recorder::{Recorder, Tally};
use crate::results::run::{
    CommandResult, ErrorGroup, NodeResult, Outage, PubSub, Verification, join_outages,
};
use crate::results::{Code, Run, Warning};
use crate::system::clock;
use crate::system::clock::seconds_between;
use crate::target::watch;
use crate::workload::program::Row;
use crate::workload::verify::Verifier;

/// Returns why the run ended early, if it did.
pub fn fill(run: &mut Run, context: &RunContext, mut measurement: Measurement) -> Option<Ending> {
    let passed = &mut measurement.passed;
    let (start, plan) = (passed.start, &context.plan);
    let total = std::mem::take(&mut passed.timeline.total);
    let overall = total.overall();

    run.started_at = Some(clock::unix_seconds(start));
    run.first_send_seconds = total.first_send.map(|at| seconds_between(start, at));
    let ended_at = passed
        .generators
        .iter()
        .map(|generator| generator.outcome.ended_at)
        .chain(total.last_reply)
        .fold(start, u64::max);
    // Giving up on a server does not shorten the time in which it served nothing.
    let has_gaps = passed.generators.iter().any(|generator| !generator.outcome.downtimes.is_empty());
    let was_given_up = measurement.ending.is_some() && (has_gaps || overall.lost > 0);
    let duration = plan.load.time_limit().filter(|_| was_given_up && plan.load.requests.is_none());
    let ended_at = duration.map_or(ended_at, |duration| ended_at.max(start + duration.0));
    run.measured_from_seconds = Some(0.0);
    run.seconds = Some(seconds_between(start, ended_at)).filter(|_| ended_at > start && total.due > 0);
    run.ledger = total.ledger(tells_hits(context));
    run.ops_per_second = run.seconds.map(|seconds| run.ledger.ok as f64 / seconds);
    run.hit_rate = run.ledger.hit_rate();
    // A client library moves its own bytes.
    let counts_bytes = total.bytes_sent > 0 || total.first_send.is_none();
    (run.bytes_sent, run.bytes_received) =
        (counts_bytes.then_some(total.bytes_sent), counts_bytes.then_some(total.bytes_received));
    (run.latency_us, run.histogram) = (overall.latencies.summary(), overall.latencies.encode());
    run.service_time_us = run.latency_us;
    if plan.load.rate.is_some() {
        (run.service_time_us, run.service_time_histogram) =
            (total.service_times.summary(), total.service_times.encode());
        (run.send_lag_us, run.send_lag_histogram) = (total.send_lags.summary(), total.send_lags.encode());
    }
    run.errors = total
        .errors
        .iter()
        .map(|(kind, (count, sample))| ErrorGroup {
            kind: kind.clone(),
            count: *count,
            sample: sample.clone(),
        })
        .collect();
    run.errors.sort_by_key(|group| std::cmp::Reverse(group.count));
    let published = passed.generators.iter().map(|generator| generator.outcome.published).sum();
    run.pubsub = pubsub(plan.workload.subscribers, published, &total);
    let longest_pause = passed.generators.iter().map(|generator| generator.outcome.longest_pause).max();
    run.environment.longest_pause_seconds = longest_pause.map(|pause| Span(pause).as_seconds());
    run.events = std::mem::take(&mut measurement.events);
    run.environment.late_start_seconds = measurement.late_start_seconds;

    // An operation may be given up after the measured time, and the timeline shows that too.
    let end = if run.ledger.lost + run.ledger.unsent > 0 { passed.end } else { ended_at.min(passed.end) };
    passed.timeline.finish(seconds_between(start, end));
    run.timeline = std::mem::take(&mut passed.timeline.intervals);
    add_outages(run, context, &measurement);
    add_commands(run, context, &total, counts_bytes);
    add_nodes(run, context, &total, &overall, &measurement);
    if plan.workload.verify {
        add_verification(run, context, &total, &mut measurement);
    }

    let evidence = analysis::Evidence {
        before_warmup: &measurement.before_warmup,
        snapshots: &measurement.snapshots,
        warmup_replies: &measurement.warmup_replies,
        had_outage: measurement
            .passed
            .generators
            .iter()
            .any(|generator| !generator.outcome.downtimes.is_empty()),
    };
    run.reconciliation = analysis::reconcile(context, &total, &evidence);
    let client_cpu =
        measurement.passed.generators.iter().flat_map(|generator| generator.cpu_percent.clone()).collect();
    let starved = measurement
        .passed
        .generators
        .iter()
        .filter_map(|generator| generator.starved_percent)
        .reduce(f64::max);
    run.bottleneck = analysis::bottleneck(run, client_cpu, starved);
    // What the prefill found comes first, as it explains what follows.
    let warnings = analysis::warnings(run);
    for warning in warnings {
        match run.warnings.iter_mut().find(|earlier| earlier.code == warning.code) {
            Some(earlier) => earlier.message += " More were evicted during the run.",
            None => run.warnings.push(warning),
        }
    }
    if let Some(primary) =
        context.servers.lone_primary().filter(|_| plan.target.read_from == ReadFrom::Replica)
    {
        let message = format!(
            "For a time {primary} had no replica online, and served its reads itself. See the figures by node."
        );
        run.warnings.push(Warning::new(Code::NoReplica, message));
    }
    for generator in &mut measurement.passed.generators {
        run.warnings.append(&mut generator.warnings);
        run.notes.append(&mut generator.notes);
    }
    // A part has only its share of the throughput, which is judged when the parts are merged.
    let is_judged = |metric| metric != Metric::Ops || plan.load.own_part().of == 1;
    let judged = plan.requirements.iter().filter(|requirement| is_judged(requirement.metric));
    run.requirements = judged.map(|requirement| gate::check(requirement, run, &overall.latencies)).collect();
    let imbalance = (!run.ledger.balances())
        .then(|| Ending::Failed("the ledger does not balance; please report this as a bug".into()));
    measurement.ending.or(imbalance).or_else(|| gate::why_failed(run).map(Ending::Failed))
}

fn pubsub(subscribers: u32, published: u64, total: &Recorder) -> Option<PubSub> {
    let (expected, delivered) = (published * u64::from(subscribers), total.deliveries.len());
    (subscribers > 0).then(|| PubSub {
        subscribers,
        expected,
        delivered,
        missing: expected.saturating_sub(delivered),
        latency_us: total.deliveries.summary(),
        histogram: total.deliveries.encode(),
    })
}

fn add_outages(run: &mut Run, context: &RunContext, measurement: &Measurement) {
    let (topology, start) = (context.topology(), measurement.passed.start);
    let downtimes = measurement.passed.generators.iter().flat_map(|generator| &generator.outcome.downtimes);
    let outages = downtimes.filter(|downtime| downtime.end > start).map(|downtime| Outage {
        start_seconds: seconds_between(start, downtime.start.max(start)),
        seconds: seconds_between(downtime.start.max(start), downtime.end).max(0.0),
        address: topology.nodes[downtime.node].address.to_string(),
        cause: downtime.cause.clone(),
        recovered: downtime.recovered,
    });
    run.outages = join_outages(outages.collect());
}

fn add_commands(run: &mut Run, context: &RunContext, total: &Recorder, counts_bytes: bool) {
    let (seconds, tells_hits) = (run.seconds, tells_hits(context));
    let describe = |(row, tally): (&Row, &Tally)| CommandResult {
        name: context.plan.redact(&row.name),
        ok: tally.latencies.len(),
        errors: tally.errors,
        lost: tally.lost,
        hits: (tells_hits && row.tells_hits).then_some(tally.hits),
        misses: (tells_hits && row.tells_hits).then_some(tally.misses),
        ops_per_second: seconds.map(|seconds| tally.latencies.len() as f64 / seconds),
        bytes_sent: counts_bytes.then_some(tally.bytes_sent),
        bytes_received: counts_bytes.then_some(tally.bytes_received),
        latency_us: tally.latencies.summary(),
        histogram: tally.latencies.encode(),
    };
    run.commands = context.program.rows.iter().zip(&total.operations).map(describe).collect();
}

fn add_nodes(
    run: &mut Run,
    context: &RunContext,
    total: &Recorder,
    overall: &Tally,
    measurement: &Measurement,
) {
    let topology = context.topology();
    let (first, last) = (&measurement.snapshots[0], &measurement.snapshots[measurement.snapshots.len() - 1]);
    let stats =
        |nodes: &[usize]| watch::change(first, last, nodes).filter(|_| measurement.snapshots.len() > 1);
    let mut tallies = total.nodes.clone();
    tallies.resize_with(topology.nodes.len(), Tally::default);
    if total.nodes.is_empty() && topology.nodes.len() == 1 {
        tallies[0] = overall.clone();
    }
    let loaded = topology.loaded(&context.program, context.plan.target.read_from);
    let took_load = |&node: &usize| {
        loaded.contains(&node)
            || tallies[node].latencies.len() + tallies[node].errors + tallies[node].lost > 0
    };
    let nodes: Vec<_> = (0..tallies.len()).filter(took_load).collect();
    run.server = stats(&nodes);
    add_server_seconds(run, measurement, &nodes);
    // A client library does not say which node answered.
    let is_attributed = !total.nodes.is_empty() || topology.nodes.len() == 1 || run.ledger.due == 0;
    for &index in nodes.iter().filter(|_| is_attributed) {
        let (node, tally) = (&topology.nodes[index], &tallies[index]);
        run.nodes.push(NodeResult {
            address: node.address.to_string(),
            role: if node.primary.is_some() { "replica" } else { "primary" }.into(),
            ok: tally.latencies.len(),
            errors: tally.errors,
            lost: tally.lost,
            ops_per_second: run.seconds.map(|seconds| tally.latencies.len() as f64 / seconds),
            latency_us: tally.latencies.summary(),
            histogram: tally.latencies.encode(),
            server: stats(&[index]),
        });
    }
}

fn add_server_seconds(run: &mut Run, measurement: &Measurement, nodes: &[usize]) {
    let time = |snapshot: &watch::Snapshot| {
        snapshot.iter().flatten().map(|sample| seconds_between(measurement.passed.start, sample.at)).next()
    };
    for pair in measurement.snapshots.windows(2) {
        // Over a sliver of time, a server's CPU figures are noise.
        if let (Some(from), Some(to)) = (time(&pair[0]), time(&pair[1]))
            && to - from >= 0.1
            && let Some(interval) = run.timeline.get_mut(((from + to) / 2.0) as usize)
        {
            interval.server = watch::second(&pair[0], &pair[1], nodes);
        }
    }
}

fn add_verification(run: &mut Run, context: &RunContext, total: &Recorder, measurement: &mut Measurement) {
    let verifiers = measurement
        .passed
        .generators
        .iter_mut()
        .map(|generator| std::mem::take(&mut generator.outcome.verifier));
    // A lost operation, or another part, may have moved a counter without our seeing it.
    let saw_every_step = run.ledger.lost == 0 && context.plan.load.own_part().of == 1;
    let faults = if saw_every_step { Verifier::audit(verifiers.collect()) } else { Vec::new() };
    let wrong_replies = total.errors.get("verify").map_or(0, |&(count, _)| count);
    if let Some(sample) = faults.first().filter(|_| wrong_replies == 0) {
        let count = faults.len() as u64;
        let cause =
            format!("{count} of the counters did not move as their replies should have made them; {sample}");
        measurement.ending.get_or_insert(Ending::Failed(cause));
    }
    run.verification =
        Some(Verification { checked: total.verified, failed: wrong_replies.max(faults.len() as u64) });
}

/// Hides passwords wherever a server's words may have carried them in.
pub fn scrub(run: &mut Run, secrets: &[Secret]) {
    let settings = run.environment.server.iter_mut().flat_map(|server| server.settings.values_mut());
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
