//! Reasons to distrust a run, each with advice that fits its plan. A healthy run has none.

use super::BUSY_PERCENT;
use super::bottleneck::{is_starved, was_paused};
use super::failed_operations::{error_replies, lost_operations};
use super::{connecting, drill, network, own_delay, queue, rate};
use crate::plan::requirement::Metric;
use crate::plan::setting::{
    AT, AUDIT, BANDWIDTH, CLUSTER, CONNECTIONS, CPUS, DURATION, FAULT, KEY_PREFIX, KEYS, KEYSPACE,
    LOOP, PIPELINE, PREFILL, RATE, RECALL_PREFIX, REPLAY_ALL, REQUESTS, SETUP, SNAPSHOT, SPEED,
    SPIN, START_AT, THREADS, VALUE_SIZE, VECTORS, VERIFY, WARMUP,
};
use crate::plan::units::grouped;
use crate::plan::{Distribution, Group, LatencyClock, Layout, Span, Streams};
use crate::results::figures::{EventKind, Limit};
use crate::results::replay::SkipReason;
use crate::results::{Code, Measured, Run, Warning};

const HIGH_MISS_SHARE: f64 = 0.2;
const SHORT_SECONDS: f64 = 0.5;
/// Nodes are uneven if the busiest took this many times the mean of the nodes with its role.
const UNEVEN_RATIO: f64 = 1.5;
/// The share of the longest group's time that the shortest should last.
const TOGETHER_SHARE: f64 = 0.75;
const LATE_SECONDS: f64 = 0.1;

/// How many standard deviations two seconds' counts must lie apart for chance not to explain it.
const CHANCE_DEVIATIONS: f64 = 4.0;

pub const NOTHING_PREFILLED: &str =
    "The prefill wrote nothing, as no key is named by one id or one row.";

/// A function that returns the message of a warning, if there is reason for one.
#[derive(Clone, Copy)]
enum Detector {
    OfRun(fn(&Run) -> Option<String>),
    OfGroup(fn(Measured) -> Option<String>),
}

use Detector::{OfGroup, OfRun};

const DETECTORS: &[(Code, Detector)] = &[
    (Code::GeneratorPaused, OfRun(generator_paused)),
    (Code::LostWrites, OfRun(drill::lost_writes)),
    (Code::UncheckedWrites, OfRun(drill::unchecked_writes)),
    (Code::NothingVerified, OfGroup(nothing_verified)),
    (Code::ErrorReplies, OfGroup(error_replies)),
    (Code::LostOperations, OfGroup(lost_operations)),
    (Code::Outage, OfRun(outage)),
    (Code::RateNotMet, OfGroup(rate_not_met)),
    (Code::LateSends, OfGroup(late_sends)),
    (Code::ClientBound, OfRun(client_bound)),
    (Code::SlowSimulation, OfGroup(network::slow_simulation)),
    (
        Code::SlowSimulation,
        OfRun(network::slow_simulation_between_nodes),
    ),
    (Code::SlowConnecting, OfGroup(connecting::slow_generator)),
    (Code::BusyMachine, OfRun(busy_machine)),
    (Code::CountMismatch, OfRun(count_mismatch)),
    (Code::HighMissRate, OfGroup(high_miss_rate)),
    (Code::SkippedCommands, OfGroup(skipped_commands)),
    (Code::NoNeighbours, OfGroup(no_neighbours)),
    (Code::FewQueries, OfGroup(few_queries)),
    (Code::ShortList, OfGroup(short_list)),
    (Code::Evictions, OfRun(evictions)),
    (Code::SmallData, OfRun(small_data)),
    (Code::NoRefills, OfGroup(no_refills)),
    (Code::BackgroundSave, OfRun(background_save)),
    (Code::UnevenNodes, OfGroup(uneven_nodes)),
    (Code::ClusterNode, OfRun(cluster_node)),
    (Code::MissingDeliveries, OfGroup(missing_deliveries)),
    (Code::QueueFaults, OfGroup(queue::faults)),
    (Code::QueueBacklog, OfGroup(queue::backlog)),
    (Code::EventFailed, OfRun(event_failed)),
    (Code::Unsteady, OfGroup(unsteady)),
    (Code::UnevenGroups, OfRun(uneven_groups)),
    (Code::ShortRun, OfRun(short_run)),
    (Code::LateStart, OfRun(late_start)),
];

/// The warnings on a group, on a whole run, or on both where the run has one unnamed group.
pub fn warnings(measured: Measured) -> Vec<Warning> {
    let warning = |&(code, detect): &(Code, Detector)| {
        let message = match detect {
            OfRun(detect) => measured.run.and_then(detect),
            OfGroup(detect) => measured.group.and_then(|_| detect(measured)),
        };
        Some(Warning::new(code, message?))
    };
    DETECTORS.iter().filter_map(warning).collect()
}

/// Warns if a group that ran for a number of requests ended far apart from another. Groups that were given different
/// durations are meant to end apart.
fn uneven_groups(run: &Run) -> Option<String> {
    let timed = || {
        run.named_groups()
            .filter_map(|group| Some((group.seconds?, group)))
    };
    let (shortest, first) = timed().min_by(|a, b| a.0.total_cmp(&b.0))?;
    let (longest, last) = timed().max_by(|a, b| a.0.total_cmp(&b.0))?;
    let by_count = [first, last]
        .iter()
        .any(|group| group.load().requests.is_some());
    (by_count && shortest < TOGETHER_SHARE * longest && longest >= SHORT_SECONDS).then(|| {
        format!(
            "{} ended after {shortest:.2} s and {} after {longest:.2} s, so for the rest it ran without that load. \
             Give them one {DURATION} in place of {REQUESTS}.",
            first.name(), last.name()
        )
    })
}

fn skipped_commands(measured: Measured) -> Option<String> {
    let replay = measured.replay.as_ref()?;
    let missing = || {
        replay
            .reasons
            .iter()
            .filter(|skipped| skipped.reason.lightens_load())
    };
    let most = missing().max_by_key(|skipped| skipped.count)?;
    let advice = match most.reason {
        SkipReason::ScriptMissing => "The log shows no call that they made. Record with respbench record, and keep the lines of [0 lua].".into(),
        SkipReason::UnknownCommand => format!("{REPLAY_ALL} sends them, and also those that destroy data."),
        _ => "Replay it on one RESP server for all of it.".into(),
    };
    Some(format!(
        "{} of {} commands were skipped, most as they {}, so the load is lighter than the recorded one. {advice}",
        grouped(
            missing()
                .map(|skipped| skipped.count)
                .fold(0, u64::saturating_add)
        ),
        grouped(replay.commands),
        most.reason.in_words()
    ))
}

fn nothing_verified(measured: Measured) -> Option<String> {
    if measured.verification.as_ref()?.checked > 0 || measured.ledger.ok == 0 {
        return None;
    }
    Some(format!(
        "{VERIFY} checked nothing: it checks counters and the values that are read, and no reply held one. Read what {PREFILL} wrote, or use {AUDIT} to check writes."
    ))
}

fn no_neighbours(measured: Measured) -> Option<String> {
    let prefix = measured.group?.data.dataset.recall_prefix.as_ref()?;
    (measured.recall == Some(0.0)).then(|| {
        format!("No reply named a true neighbour. Check that all the vectors are indexed, and that {RECALL_PREFIX} '{prefix}' and a row make their names.")
    })
}

fn few_queries(measured: Measured) -> Option<String> {
    let searches = measured
        .neighbours?
        .wanted
        .checked_div(measured.group?.data.dataset.top().into())?;
    let queries = measured
        .plan
        .local_part()
        .share(measured.dataset.as_ref()?.queries?);
    (1..queries).contains(&searches).then(|| {
        format!(
            "The recall is that of only {} of the {} queries. Run longer, or with fewer queries.",
            grouped(searches),
            grouped(queries)
        )
    })
}

fn generator_paused(run: &Run) -> Option<String> {
    if !was_paused(&run.total) {
        return None;
    }
    let pause = run.total.environment.longest_pause_seconds?;
    let effect = match run.measured_total().rate() {
        Some(_) => "in which the server had no load, and which counts in the seen latency",
        None => "which counts in latency and throughput through no fault of the server",
    };
    Some(format!(
        "The generator was paused for {pause:.2} s, {effect}. \
         Run again where nothing stops, suspends or throttles it."
    ))
}

fn outage(run: &Run) -> Option<String> {
    let longest = run
        .total
        .outages
        .iter()
        .max_by(|a, b| a.seconds.total_cmp(&b.seconds))?;
    let fault = if longest.loading {
        "was down or loading its data"
    } else if longest.refused {
        "refused operations"
    } else {
        "answered nothing"
    };
    Some(format!(
        "{} {fault} for {:.2} s, from {:.2} s into the run. The timeline shows the seconds around it apart.",
        longest.address, longest.seconds, longest.start_seconds
    ))
}

fn rate_not_met(measured: Measured) -> Option<String> {
    let rate = measured.local_rate()?;
    if rate::was_kept(measured) {
        return None;
    }
    let pace = if measured.keeps_recorded_times() {
        SPEED
    } else {
        RATE
    };
    let advice = match measured.bottleneck.verdict {
        _ if was_paused(&measured) => "run again without the pause".into(),
        _ if !measured.outages.is_empty() => "see the outage".into(),
        _ if is_starved(measured.bottleneck.client_starved_percent) => {
            "give the generator cores of its own".into()
        }
        Limit::Client => format!("add {THREADS}"),
        Limit::Bandwidth => format!("lower {pace}, or raise {BANDWIDTH}"),
        Limit::Server => format!("lower {pace}, or find the highest with respbench search"),
        _ => format!("lower {pace}, or allow more in flight with {CONNECTIONS} or {PIPELINE}"),
    };
    let mean = if measured.has_profile() || pace == SPEED {
        "a mean of "
    } else {
        ""
    };
    let latency = if own_delay::is_notable(measured) {
        "The seen latency"
    } else {
        "Latency"
    };
    Some(format!(
        "Asked for {mean}{} a second and got {}, with {} never sent. {latency} includes the growing backlog; {advice}.",
        grouped(rate.round() as u64),
        grouped(measured.ops_per_second.unwrap_or(0.0).round() as u64),
        grouped(measured.ledger.unsent)
    ))
}

fn late_sends(measured: Measured) -> Option<String> {
    let lag = measured.send_lag_us.p90?;
    let advice = if measured.load().spin {
        format!("add {THREADS}, or give it cores of its own with {CPUS}")
    } else {
        format!("try {SPIN}, or add {THREADS}")
    };
    (own_delay::sends_were_late(measured) && rate::was_kept(measured)).then(|| {
        format!(
            "The generator sent one in ten operations over {:.1} ms late, so the server did not get the load as it was \
             scheduled. Limits are judged on the seen latency; {advice}.",
            lag / 1e3
        )
    })
}

fn client_bound(run: &Run) -> Option<String> {
    let environment = &run.total.environment;
    let was_starved = run
        .total
        .bottleneck
        .client_cpu_percent
        .iter()
        .all(|&percent| percent < BUSY_PERCENT);
    let server_percent = run.server.as_ref().and_then(|server| server.cpu_percent);
    let for_servers = match environment.local_server {
        true => ((server_percent.unwrap_or(0.0) / 100.0).round() as u32).max(1),
        false => 0,
    };
    let for_generator = environment.cores.saturating_sub(for_servers);
    let advice = if was_starved {
        format!(
            "It had to wait for a core: stop other work on this machine, or keep it apart with {CPUS}."
        )
    } else if environment.threads < for_generator {
        let threads = (2 * environment.threads).min(for_generator);
        format!("Add threads, as with {THREADS} {threads}.")
    } else {
        format!(
            "No core is left for another thread: raise {PIPELINE}, or generate the load from more machines."
        )
    };
    // With the embedded server or a client library, the client's limit is what is being measured.
    let is_subject = run.plan.target.embedded.is_some() || run.measured_total().clients().is_some();
    (run.total.bottleneck.verdict == Limit::Client && !is_subject).then(|| {
        format!("The generator was the limit, so the server can do more than this. {advice}")
    })
}

/// Warns that the generator waited for a core, unless the `client-bound` warning covers it.
fn busy_machine(run: &Run) -> Option<String> {
    let waited = run.total.bottleneck.client_starved_percent?;
    if !is_starved(Some(waited)) {
        return None;
    }
    let is_covered = client_bound(run).is_some() || run.plan.target.embedded.is_some();
    let effect = match run.total.latency_clock {
        Some(LatencyClock::Kernel) => "which makes its load uneven",
        _ => "which counts in its latencies",
    };
    (!is_covered && run.total.seconds >= Some(SHORT_SECONDS)).then(|| {
        format!(
            "The generator waited for a core {waited:.0}% of the time, {effect}. \
             Stop other work on this machine, or keep it apart with {CPUS}."
        )
    })
}

fn count_mismatch(run: &Run) -> Option<String> {
    let reconciliation = run.reconciliation.as_ref()?;
    if reconciliation.agrees != Some(false) {
        return None;
    }
    let count = reconciliation.counts.iter().find(|count| !count.agrees())?;
    let cause = if count.server > count.ours {
        "Another client may be using it: measure on a server of its own."
    } else {
        "Something else may have answered, such as a proxy or a cache, or its statistics were reset."
    };
    Some(format!(
        "We counted {} {} and the server {}. {cause}",
        grouped(count.ours),
        count.name,
        grouped(count.server)
    ))
}

fn high_miss_rate(measured: Measured) -> Option<String> {
    let group = measured.group?;
    let missed = 1.0 - measured.hit_rate?;
    let intended = group
        .data
        .all_keyspaces()
        .filter_map(|space| space.hit_rate)
        .map(|rate| 1.0 - rate)
        .fold(0.0, f64::max);
    let is_expected = group
        .steps()
        .any(|step| step.if_miss.is_some() || step.if_hit.is_some() || step.adds_to_reply());
    let key_placeholders = [
        "key__",
        "__key",
        "__id",
        "__rand_int",
        "__field:",
        "__row__",
    ];
    let is_keyed = group
        .steps()
        .any(|step| key_placeholders.iter().any(|it| step.send.contains(it)));
    let was_disrupted = measured
        .run
        .is_some_and(|run| run.disruptions().next().is_some());
    let prefilled_nothing = measured.notes.iter().any(|note| note == NOTHING_PREFILLED);
    let has_snapshot = measured.plan.snapshot().is_some();
    let advice = if group.replay().is_some() {
        if group.prefills() || has_snapshot {
            return None;
        }
        format!(
            "{SNAPSHOT} gives the replay your own data, and {PREFILL} creates what it reads before it writes."
        )
    } else if has_snapshot && !group.prefills() {
        format!(
            "Name keys that the snapshot has, as with {KEY_PREFIX}, or add the missing ones with {PREFILL}."
        )
    } else if !is_keyed || prefilled_nothing {
        format!("Fill the key first, with a write test before this one or with {SETUP}.")
    } else if !group.prefills() && group.data.streams == Streams::Shared {
        format!("Add {PREFILL} to write every key first.")
    } else if !group.prefills() {
        format!("Write every key first, as {PREFILL} does.")
    } else if was_disrupted {
        "The keys were prefilled, so the fault may have taken them.".into()
    } else {
        "The keys were prefilled, so they expired, were evicted or were used up, or the field asked for is not there.".into()
    };
    (missed > intended + HIGH_MISS_SHARE && !is_expected).then(|| {
        format!(
            "{:.0}% of reads found nothing, which is cheaper than a hit. {advice}",
            missed * 100.0
        )
    })
}

/// A built-in LRANGE test is named for a number of elements, which the list may not have.
fn short_list(measured: Measured) -> Option<String> {
    let group = measured.group.filter(|group| group.is_builtin_test())?;
    let range = group.steps().next()?.send.strip_prefix("LRANGE ")?;
    let elements = range.rsplit(' ').next()?.parse::<u64>().ok()? + 1;
    let received = measured
        .commands
        .first()?
        .bytes_received?
        .checked_div(measured.ledger.ok)?;
    // The least that frames an element is "$3\r\n" and "\r\n".
    (received < elements * (group.data.sizes.bounds().0 + 6) && measured.ledger.errors == 0).then(|| {
        format!("Replies were too short to hold {elements} values. Let the LPUSH before this test send at least {elements}.")
    })
}

fn evictions(run: &Run) -> Option<String> {
    // A limit on real data is the test.
    if run.snapshot.is_some() && run.plan.target.is_private() {
        return None;
    }
    let evicted = run.server.as_ref()?.evictions.filter(|&count| count > 0)?;
    Some(format!(
        "The server evicted {} keys. Unless that is the test, lower {KEYSPACE} or {VALUE_SIZE}, or give it more memory.",
        grouped(evicted)
    ))
}

/// Warns of data far smaller than the recorded server's, where the run is about the size of a cache.
fn small_data(run: &Run) -> Option<String> {
    let is_about_size = run.memory_limit().is_some()
        || run
            .plan
            .limits(|metric| metric == Metric::HitRate || metric.is_of_memory());
    let shortage = run.data_shortage().filter(|_| is_about_size)?;
    Some(format!(
        "The hit rate and the memory say nothing of the real cache, as {shortage}. Begin with its data, through {SNAPSHOT}."
    ))
}

/// Warns of a replay on a full cache in which nothing brought back a key that had missed.
fn no_refills(measured: Measured) -> Option<String> {
    let is_wanted = measured.group?.replay()?.refills;
    let has_missed = measured.hit_rate? < 1.0;
    let is_full = measured.run?.has_reached_limit();
    (is_wanted && has_missed && is_full && measured.replay.as_ref()?.refills == 0).then(|| {
        "The recording shows no GET or MGET that the application follows with a store, so no evicted key came back. If the \
         application does store what it misses, the real hit rate is higher. A longer recording may show that."
            .into()
    })
}

fn background_save(run: &Run) -> Option<String> {
    let forks = run.server.as_ref()?.forks?;
    if forks == 0 || !run.plan.events.is_empty() || !run.events.is_empty() {
        return None;
    }
    let settings = run
        .total
        .environment
        .server
        .as_ref()
        .map(|server| &server.settings);
    let setting = |name| Some(settings?.get(name)?.as_str());
    let cure = match (setting("appendonly"), setting("save")) {
        (Some("yes"), Some("")) => "--auto-aof-rewrite-percentage 0",
        (Some("yes"), _) => "--save '' --auto-aof-rewrite-percentage 0",
        _ => "--save ''",
    };
    Some(format!(
        "The server forked {forks} time(s) to save, which pauses it. To measure without that, start it with {cure}."
    ))
}

fn uneven_nodes(measured: Measured) -> Option<String> {
    let target = &measured.plan.target;
    if !target.layout.is_partitioned()
        || !measured.outages.is_empty()
        || measured.ledger.retries > 0
    {
        return None;
    }
    let busiest = measured.nodes.iter().max_by_key(|node| node.ok)?;
    let peers: Vec<_> = measured
        .nodes
        .iter()
        .filter(|node| node.role == busiest.role)
        .map(|node| node.ok as f64)
        .collect();
    let mean = peers.iter().sum::<f64>() / peers.len() as f64;
    let advice = match measured.group?.data.keys.distribution {
        Distribution::Uniform | Distribution::Sequential => {
            "Use more keys or no fixed hash tag, or rebalance the nodes.".into()
        }
        _ => format!("Hot keys do that; {KEYS} uniform spreads the load."),
    };
    (mean >= 100.0 && busiest.ok as f64 > mean * UNEVEN_RATIO).then(|| {
        format!(
            "{} took {:.1} times an even share, so it sets the limit. {advice}",
            busiest.address,
            busiest.ok as f64 / mean
        )
    })
}

fn cluster_node(run: &Run) -> Option<String> {
    let is_node = run.total.environment.server.as_ref()?.mode.as_deref() == Some("cluster");
    (is_node && run.plan.target.layout != Layout::Cluster)
        .then(|| format!("This server is one node of a cluster. Add {CLUSTER} to load them all."))
}

fn missing_deliveries(measured: Measured) -> Option<String> {
    let pubsub = measured.messages().filter(|pubsub| pubsub.missing > 0)?;
    Some(format!(
        "{} of {} messages never reached a subscriber. A server drops one that falls behind: lower {RATE}, or raise its client-output-buffer-limit.",
        grouped(pubsub.missing),
        grouped(pubsub.expected)
    ))
}

fn event_failed(run: &Run) -> Option<String> {
    let event = run.events.iter().find(|event| !event.ok)?;
    Some(format!(
        "{} '{}' at {:.1} s: {}. The run may not show its effect.",
        if event.kind == EventKind::Fault {
            FAULT
        } else {
            AT
        },
        event.command,
        event.start_seconds,
        event.reply
    ))
}

fn unsteady(measured: Measured) -> Option<String> {
    let mut rates: Vec<_> = measured
        .timeline
        .iter()
        // The timeline goes on while subscribers wait for what is missing.
        .filter(|interval| {
            interval.seconds >= 0.9 && Some(interval.start_seconds + 0.9) <= measured.seconds
        })
        .filter_map(|interval| interval.ops_per_second)
        .collect();
    rates.sort_by(f64::total_cmp);
    let (&lowest, &median, &highest) = (rates.first()?, rates.get(rates.len() / 2)?, rates.last()?);
    let is_far_below =
        |low: f64, high: f64| low < 0.6 * high && high - low > CHANCE_DEVIATIONS * high.sqrt();
    // An event explains a dip, but a whole second without a success is always worth a word.
    let has_stalled = lowest == 0.0 && is_far_below(lowest, highest);
    let has_swung = rates.len() >= 3
        && measured.events().is_empty()
        && (is_far_below(lowest, median) || is_far_below(median, highest));
    let advice = match measured.plan.warmup.time {
        _ if has_stalled => "find out what held the server up".into(),
        Span::ZERO => format!("add a {WARMUP} or run longer"),
        _ => "run longer".into(),
    };
    let is_explained = !measured.outages.is_empty()
        || !measured.stages.is_empty()
        || measured.keeps_recorded_times()
        || was_paused(&measured);
    if is_explained || !(has_stalled || has_swung) {
        return None;
    }
    Some(format!(
        "Throughput ran from {} to {} a second, so its mean says little; see the timeline, and {advice}.",
        grouped(lowest as u64),
        grouped(highest as u64)
    ))
}

fn short_run(run: &Run) -> Option<String> {
    let seconds = run
        .total
        .seconds
        .filter(|&seconds| seconds < 0.98 * SHORT_SECONDS && run.total.ledger.ok > 0)?;
    let load = run.plan.total_load();
    let flag = if load.duration.is_none() && load.requests.is_none() && run.plan.has_replay() {
        format!("{LOOP}")
    } else if run
        .plan
        .unnamed_group()
        .is_some_and(Group::builds_vector_set)
    {
        format!("the number of {VECTORS}")
    } else if load.requests.is_some() {
        format!("{REQUESTS}")
    } else {
        format!("{DURATION}")
    };
    Some(format!(
        "The run took only {:.0} ms, so start-up and chance weigh heavily. Raise {flag} to run for a few seconds.",
        seconds * 1e3
    ))
}

fn late_start(run: &Run) -> Option<String> {
    let late = run
        .total
        .environment
        .late_start_seconds
        .filter(|&late| late > LATE_SECONDS)?;
    Some(format!(
        "This run began {late:.2} s after {START_AT}. Leave more time for connecting and prefilling."
    ))
}
