//! Divides a sweep's cells by their simulated network. A network is a condition rather than a setting to tune, so cells are
//! ranked only against those on the same one.

use super::cell::CellRuns;
use crate::plan::setting::{BANDWIDTH, JITTER, REPLICA_RTT, RTT};
use crate::results::answers::Axis;

/// The cells that ran on one network.
pub struct SameNetwork<'a> {
    label: String,
    pub cells: Vec<&'a CellRuns>,
}

/// Returns the values of a cell's varied network options, as in `rtt=1ms`. The text is empty if the sweep varies none.
pub fn label(axes: &[Axis], cell: &CellRuns) -> String {
    let is_of_network = |axis: &&Axis| {
        [RTT, JITTER, BANDWIDTH, REPLICA_RTT]
            .iter()
            .any(|option| option.name() == axis.name)
    };
    let value = |axis: &Axis| {
        Some(format!(
            "{}={}",
            axis.name,
            cell.summary.labels.get(&axis.name)?
        ))
    };
    let values: Vec<_> = axes
        .iter()
        .filter(is_of_network)
        .filter_map(value)
        .collect();
    values.join(", ")
}

/// Returns the cells of each network, in the sweep's order.
pub fn divide<'a>(axes: &[Axis], cells: &[&'a CellRuns]) -> Vec<SameNetwork<'a>> {
    let mut networks: Vec<SameNetwork> = Vec::new();
    for &cell in cells {
        let label = label(axes, cell);
        match networks.iter_mut().find(|network| network.label == label) {
            Some(network) => network.cells.push(cell),
            None => networks.push(SameNetwork {
                label,
                cells: vec![cell],
            }),
        }
    }
    networks
}

/// Sets the first network's cell against the last one's, where each network has a single cell and so nothing is ranked.
pub fn span_finding(networks: &[SameNetwork]) -> Option<String> {
    let [first, .., last] = networks else {
        return None;
    };
    let ([from], [to]) = (&first.cells[..], &last.cells[..]) else {
        return None;
    };
    Some(format!(
        "{} gives {} at {}, and {} at {}.",
        from.summary.name,
        from.figures(),
        first.label,
        to.figures(),
        last.label
    ))
}
