//! Adds the figures that the servers reported, such as their CPU use, to a run.

use std::collections::BTreeSet;

use crate::engine::contexts::Contexts;
use crate::results::server::ServerStats;
use crate::results::totals::{RowTotals, Totals};
use crate::results::{Figures, Run};
use crate::system::clock::Instant;
use crate::target::topology::Topology;
use crate::target::watch::{self, Snapshot};

/// A server's count of a command's calls matches ours if the two differ by no more than 1%.
const MATCHING_PARTS: u64 = 100;

/// Returns the nodes that took load or should have. It gives `totals` a row for each, in the same order, unless it is
/// unknown which node answered, as with a client library.
pub fn loaded_nodes(topology: &Topology, loaded: &[usize], totals: &mut Totals) -> Vec<usize> {
    let name = |node: usize| topology.nodes[node].address.to_string();
    if totals.nodes.is_empty() && topology.nodes.len() == 1 {
        totals.nodes.push(totals.as_row(name(0)));
    }
    let row = |node| {
        totals
            .node(&name(node))
            .cloned()
            .unwrap_or_else(|| RowTotals::empty(name(node), false, false))
    };
    let took_load = |row: &RowTotals| row.ok + row.errors + row.lost > 0;
    let (nodes, rows) = (0..topology.nodes.len())
        .map(|node| (node, row(node)))
        .filter(|(node, row)| loaded.contains(node) || took_load(row))
        .unzip();
    if !totals.nodes.is_empty() || totals.ledger.due == 0 {
        totals.nodes = rows;
    }
    nodes
}

/// Gives the nodes and the timeline their servers' figures, and returns the sum over `nodes`.
pub fn add_server_figures(
    figures: &mut Figures,
    topology: &Topology,
    snapshots: &[Snapshot],
    nodes: &[usize],
    start: Instant,
) -> Option<ServerStats> {
    for (result, &node) in figures.nodes.iter_mut().zip(nodes) {
        let is_replica = topology.nodes[node].primary.is_some();
        result.role = if is_replica { "replica" } else { "primary" }.into();
        result.server = watch::over_run(snapshots, &[node]);
    }

    let time = |snapshot: &Snapshot| {
        let sample = snapshot.iter().flatten().next()?;
        Some(sample.at.seconds_since(start))
    };
    for pair in snapshots.windows(2) {
        // Over a sliver of time, a server's CPU figures are noise.
        if let (Some(from), Some(to)) = (time(&pair[0]), time(&pair[1]))
            && to - from >= 0.1
            && let Some(interval) = figures.timeline.get_mut(from.midpoint(to) as usize)
        {
            interval.server = watch::second(&pair[0], &pair[1], nodes);
        }
    }
    watch::over_run(snapshots, nodes)
}

/// The servers' CPU time for each successful operation, in microseconds. Returns `None` if the servers also worked for
/// other clients, such as the run's other processes. `counted_share` is the share of that time which fell in turns that
/// count, if it is known.
pub fn server_cpu_per_op(
    run: &Run,
    snapshots: &[Snapshot],
    nodes: &[usize],
    counted_share: Option<f64>,
) -> Option<f64> {
    let [first, .., last] = snapshots else {
        return None;
    };
    let served_others = run.plan.local_part().of > 1
        || run
            .reconciliation
            .as_ref()
            .is_some_and(|counts| counts.agrees == Some(false));
    let seconds = watch::cpu_seconds(first, last, nodes)?;
    let (seconds, ok) = match counted_share.zip(run.total.counted_turns) {
        Some((share, counted)) => (seconds * share, counted.ok),
        None => (seconds, run.total.ledger.ok),
    };
    (ok > 0 && !served_others).then(|| seconds * 1e6 / ok as f64)
}

/// Gives each row that is a single command the servers' time for it. The servers keep one figure for each command's
/// name, so a row gets none if other rows, scripts or clients call that command too.
pub fn add_command_times(run: &mut Run, contexts: &Contexts) {
    let Some(server_commands) = run.server.as_ref().map(|server| server.commands.clone()) else {
        return;
    };
    for context in contexts.groups() {
        let program = &context.program;
        let mut names = vec![BTreeSet::new(); program.rows.len()];
        for operation in &program.operations {
            let steps = &program.commands[operation.steps.clone()];
            names[operation.row].extend(steps.iter().map(|step| step.name.as_str()));
        }
        for (row, names) in program.rows.iter().zip(names) {
            let name = context.run.plan.redact(&row.name);
            let mut results = run.group_mut(context.index).commands.iter_mut();
            let of_server = server_commands
                .iter()
                .find(|it| names.iter().eq([&it.name.as_str()]));
            if let Some((result, of_server)) = results.find(|it| it.name == name).zip(of_server)
                && of_server.calls.abs_diff(result.ok + result.errors)
                    <= of_server.calls / MATCHING_PARTS
            {
                result.server_us_per_call = of_server.us_per_call;
            }
        }
    }
}

/// Removes the servers' figures from a named group. They are needed to find its bottleneck, but they cover every group.
pub fn remove_server_figures(figures: &mut Figures) {
    for node in &mut figures.nodes {
        node.server = None;
    }
    for interval in &mut figures.timeline {
        interval.server = None;
    }
}
