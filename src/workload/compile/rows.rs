//! Decides which operations are counted apart. Each row costs a histogram on every thread.

use std::cmp::Reverse;
use std::collections::HashMap;

use crate::plan::units::grouped;
use crate::workload::program::{Program, ReportRow, tells_hits};

/// Up to this many operations each have a row.
const MAX_ROWS: usize = 100;
/// In a larger mix, only this many of the heaviest operations get their own row.
const HEAVIEST: usize = 20;

/// Gives each operation its row of the report. Operations of one name share a row.
pub fn assign(program: &mut Program, weights: &[u64]) {
    let names: Vec<_> = program
        .operations
        .iter()
        .map(|operation| operation.name.clone())
        .collect();
    let mut groups = by_name(names);
    if groups.len() > MAX_ROWS {
        groups.sort_by_cached_key(|(_, members)| {
            Reverse(members.iter().map(|&at| weights[at]).sum::<u64>())
        });
        let others = groups.split_off(HEAVIEST);
        let name = format!("the other {} commands", grouped(others.len() as u64));
        groups.push((
            name,
            others
                .into_iter()
                .flat_map(|(_, members)| members)
                .collect(),
        ));
    }
    for (row, (name, members)) in groups.into_iter().enumerate() {
        let tells_hits = tells_hits(
            members
                .iter()
                .flat_map(|&at| program.steps(&program.operations[at])),
        );
        for &at in &members {
            program.operations[at].row = row;
        }
        program.rows.push(ReportRow { name, tells_hits });
    }
}

/// Returns each name with the indexes at which it occurs, in order of first appearance.
fn by_name(names: Vec<String>) -> Vec<(String, Vec<usize>)> {
    let mut groups: Vec<(String, Vec<usize>)> = Vec::new();
    let mut group_of_name = HashMap::new();
    for (at, name) in names.into_iter().enumerate() {
        let group = *group_of_name.entry(name.clone()).or_insert(groups.len());
        if group == groups.len() {
            groups.push((name, Vec::new()));
        }
        groups[group].1.push(at);
    }
    groups
}
