//! Adds the figures that the servers reported, such as their CPU use, to a run.

use crate::results::server::ServerStats;
use crate::results::totals::{RowTotals, Totals};
use crate::results::{Figures, Run};
use crate::system::clock::Instant;
use crate::target::topology::Topology;
use crate::target::watch::{self, Snapshot};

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
    let took_load = |row: &RowTotals| row.latencies.len() + row.errors + row.lost > 0;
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
    let change = |nodes: &[usize]| match snapshots {
        [first, .., last] => watch::change(first, last, nodes),
        _ => None,
    };

    for (result, &node) in figures.nodes.iter_mut().zip(nodes) {
        let is_replica = topology.nodes[node].primary.is_some();
        result.role = if is_replica { "replica" } else { "primary" }.into();
        result.server = change(&[node]);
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
    change(nodes)
}

/// The servers' CPU time for each successful operation, in microseconds. Returns `None` if the servers also worked for
/// other clients, such as the run's other processes.
pub fn server_cpu_per_op(run: &Run, snapshots: &[Snapshot], nodes: &[usize]) -> Option<f64> {
    let [first, .., last] = snapshots else {
        return None;
    };
    let served_others = run.plan.local_part().of > 1
        || run
            .reconciliation
            .as_ref()
            .is_some_and(|counts| counts.agrees == Some(false));
    let seconds = watch::cpu_seconds(first, last, nodes)?;
    (run.total.ledger.ok > 0 && !served_others).then(|| seconds * 1e6 / run.total.ledger.ok as f64)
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
