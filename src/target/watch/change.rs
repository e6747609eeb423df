//! What changed on the servers between snapshots, as a run's and a timeline's figures.

use std::collections::BTreeMap;

use super::sample::{Calls, Sample, Snapshot};
use crate::results::server::{ServerCommand, ServerSample, ServerStats};

/// A node's samples in two snapshots, if it gave both and was not restarted or reset between them.
fn continuous_pair<'a>(
    before: &'a Snapshot,
    after: &'a Snapshot,
    node: usize,
) -> Option<(&'a Sample, &'a Sample)> {
    let old = before.get(node)?.as_ref()?;
    let new = after.get(node)?.as_ref()?;
    new.continues(old).then_some((old, new))
}

/// What changed on these nodes, summed. `None` unless every node has both samples, since a partial
/// sum would pass for the total.
pub fn change(before: &Snapshot, after: &Snapshot, nodes: &[usize]) -> Option<ServerStats> {
    let pair = |&node: &usize| continuous_pair(before, after, node);
    let pairs: Vec<_> = nodes.iter().map(pair).collect::<Option<_>>()?;
    let grown = |field: fn(&Sample) -> Option<u64>| {
        pairs
            .iter()
            .map(|(old, new)| field(new)?.checked_sub(field(old)?))
            .sum()
    };
    let cpu: Vec<_> = pairs
        .iter()
        .map(|(old, new)| new.cpu.since(&old.cpu, new.at.seconds_since(old.at)))
        .collect();
    let main_threads: Option<Vec<_>> = cpu.iter().map(|used| used.main_thread).collect();
    let busiest_threads: Option<Vec<_>> = cpu.iter().map(|used| used.busiest_thread).collect();
    let mut commands = BTreeMap::<&String, Calls>::new();
    for (old, new) in pairs
        .iter()
        .filter_map(|(old, new)| Some((old.commands.as_ref()?, new.commands.as_ref()?)))
    {
        for (name, now) in new {
            let then = old.get(name).copied().unwrap_or_default();
            let total = commands.entry(name).or_default();
            total.calls += now.calls.saturating_sub(then.calls);
            total.micros = now.micros.map(|micros| {
                micros.saturating_sub(then.micros.unwrap_or(0)) + total.micros.unwrap_or(0)
            });
        }
    }
    // INFO and CLUSTER are left out, since respbench's monitoring sends them.
    commands.retain(|name, total| total.calls > 0 && !matches!(name.as_str(), "info" | "cluster"));
    let describe = |(name, total): (&String, Calls)| ServerCommand {
        name: name.clone(),
        calls: total.calls,
        us_per_call: total
            .micros
            .map(|micros| micros as f64 / total.calls as f64),
    };
    let memory_bytes: Option<u64> = pairs.iter().map(|(_, new)| new.memory).sum();
    let rss_bytes: Option<u64> = pairs.iter().map(|(_, new)| new.residence.rss).sum();
    let copied = pairs.iter().filter_map(|(old, new)| {
        let has_child_ended =
            new.saving == Some(false) && (old.saving == Some(true) || new.forks > old.forks);
        new.residence
            .copy_on_write_since(&old.residence, has_child_ended)
    });
    Some(ServerStats {
        rss_bytes,
        peak_rss_bytes: pairs
            .iter()
            .map(|(old, new)| new.residence.peak_since(&old.residence))
            .sum(),
        fragmentation: rss_bytes
            .zip(memory_bytes)
            .map(|(resident, used)| resident as f64 / used as f64)
            .filter(|ratio| ratio.is_finite()),
        copy_on_write_bytes: copied.reduce(u64::saturating_add),
        longest_fork_us: pairs
            .iter()
            .filter_map(|(old, new)| new.fork_micros_since(old))
            .max(),
        threads: pairs.first()?.1.threads,
        main_thread_cpu_percent: main_threads.and_then(|all| all.into_iter().reduce(f64::max)),
        cpu_percent: cpu.iter().map(|used| used.total).sum(),
        busiest_thread: busiest_threads.and_then(|all| {
            all.into_iter()
                .max_by(|a, b| a.busy_percent.total_cmp(&b.busy_percent))
        }),
        memory_bytes,
        memory_growth_bytes: pairs
            .iter()
            .map(|(old, new)| new.memory?.checked_signed_diff(old.memory?))
            .sum(),
        evictions: grown(|sample| sample.evictions),
        expirations: grown(|sample| sample.expirations),
        hits: grown(|sample| sample.hits),
        misses: grown(|sample| sample.misses),
        forks: grown(|sample| sample.forks),
        connections_received: grown(|sample| sample.connections_received),
        connections_rejected: grown(|sample| sample.connections_rejected),
        saves: grown(|sample| sample.saves),
        commands: commands.into_iter().map(describe).collect(),
    })
}

/// What changed on these nodes from the first of a run's snapshots to the last, with the peaks in between.
pub fn over_run(snapshots: &[Snapshot], nodes: &[usize]) -> Option<ServerStats> {
    let [first, .., last] = snapshots else {
        return None;
    };
    let whole = change(first, last, nodes)?;
    let most = |node: &usize, read: fn(ServerStats) -> Option<u64>| {
        let steps = snapshots.windows(2).map(|pair| (&pair[0], &pair[1]));
        let spans = steps.chain([(first, last)]);
        spans
            .filter_map(|(before, after)| read(change(before, after, &[*node])?))
            .max()
    };
    let each = |read| nodes.iter().map(move |node| most(node, read));
    Some(ServerStats {
        peak_rss_bytes: each(|stats| stats.peak_rss_bytes).sum(),
        copy_on_write_bytes: each(|stats| stats.copy_on_write_bytes)
            .flatten()
            .reduce(u64::saturating_add),
        longest_fork_us: each(|stats| stats.longest_fork_us).flatten().max(),
        ..whole
    })
}

/// The CPU time that these nodes and their children used between two snapshots, without that of answering INFO.
pub fn cpu_seconds(before: &Snapshot, after: &Snapshot, nodes: &[usize]) -> Option<f64> {
    let used = |&node: &usize| {
        let (old, new) = continuous_pair(before, after, node)?;
        let seconds = new.at.seconds_since(old.at);
        Some(new.work_since(old, seconds)? + new.cpu.children_since(&old.cpu))
    };
    nodes.iter().map(used).sum()
}

/// The timeline's figures for these nodes, between two consecutive snapshots.
pub fn second(before: &Snapshot, after: &Snapshot, nodes: &[usize]) -> Option<ServerSample> {
    let stats = change(before, after, nodes)?;
    let saving = before
        .iter()
        .chain(after)
        .flatten()
        .filter_map(|sample| sample.saving)
        .reduce(|a, b| a || b);
    Some(ServerSample {
        main_thread_cpu_percent: stats.main_thread_cpu_percent,
        cpu_percent: stats.cpu_percent,
        memory_bytes: stats.memory_bytes,
        evictions: stats.evictions,
        forks: stats.forks,
        rss_bytes: stats.rss_bytes,
        copy_on_write_bytes: stats.copy_on_write_bytes,
        longest_fork_us: stats.longest_fork_us,
        saving: saving.map(|saving| saving || stats.saves > Some(0)),
    })
}
