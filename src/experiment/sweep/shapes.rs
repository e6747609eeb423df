//! What a sweep over the shapes of data shows of their memory.

use super::cell::CellRuns;
use crate::plan::setting::*;
use crate::plan::{SERVER_PREFIX, units};
use crate::report::figures;
use crate::results::answers::Axis;

/// These options decide how the data is laid out.
const SHAPES: [SettingId; 7] = [
    PREFILL_TYPE,
    ELEMENTS,
    MEMBER_SIZE,
    VALUE_SIZE,
    VALUES,
    KEY_PREFIX,
    KEY_PADDING,
];
/// These may be varied beside the shapes without changing the question.
const NEUTRAL: [SettingId; 7] = [SPAWN, URI, PORT, HOST, COMMAND, TESTS, KEYSPACE];
/// A server's setting chooses an encoding if its name has one of these parts.
const ENCODING_WORDS: [&str; 5] = [
    "listpack",
    "ziplist",
    "intset",
    "compress-depth",
    "-max-bytes",
];
/// Sizes that are within this factor count as the same.
const SAME_SIZE: f64 = 1.02;
/// Memory has jumped if it grew this many times more than the option that was raised.
const JUMP: f64 = 1.25;

fn is_among(axis: &Axis, ids: &[SettingId]) -> bool {
    let option = axis.name.rsplit('.').next();
    !axis.name.starts_with(SERVER_PREFIX) && ids.iter().any(|id| option == Some(id.name()))
}

/// Whether the sweep varies the shape of the data, and nothing that is only about speed.
pub fn are_varied(axes: &[Axis]) -> bool {
    let is_shape = |axis: &Axis| match axis.name.strip_prefix(SERVER_PREFIX) {
        Some(setting) => ENCODING_WORDS.iter().any(|word| setting.contains(word)),
        None => is_among(axis, &SHAPES),
    };
    axes.iter().any(is_shape)
        && axes
            .iter()
            .all(|axis| is_shape(axis) || is_among(axis, &NEUTRAL))
}

/// Sentences on the cells of one test that take the least and the most memory, and on where it jumps.
pub fn findings(axes: &[Axis], cells: &[&CellRuns]) -> Vec<String> {
    let cells: Vec<_> = cells
        .iter()
        .copied()
        .filter(|cell| !cell.has_errors)
        .collect();
    if let Some(cell) = cells.iter().find(|cell| !cell.has_own_data) {
        return vec![format!(
            "The cells of {} leave their data on one server, so their memory is not compared; add {FLUSH}, or use {SPAWN}.",
            cell.summary.name
        )];
    }
    // Each kind of size is used only if every cell has it. memcached counts only its items, and Redis its whole heap.
    let sizes = |read: &dyn Fn(&CellRuns) -> Option<f64>| {
        cells
            .iter()
            .map(|&cell| Some((read(cell)?, cell)))
            .collect::<Option<Vec<_>>>()
    };
    let sized = sizes(&|cell| cell.summary.bytes_per_key)
        .or_else(|| {
            sizes(&|cell| {
                cell.summary
                    .memory_bytes
                    .filter(|_| cell.is_of_memcached == cells[0].is_of_memcached)
            })
        })
        .or_else(|| sizes(&own_rss))
        .unwrap_or_default();
    let mut ranked = sized.clone();
    ranked.sort_by(|a, b| a.0.total_cmp(&b.0));
    let [(least, smallest), .., (most, largest)] = ranked[..] else {
        return Vec::new();
    };
    let name = &smallest.summary.name;
    if most / least < SAME_SIZE {
        return vec![format!(
            "{name} takes the same memory everywhere: {}.",
            memory_text(smallest)
        )];
    }
    let range = format!(
        "{name} takes least memory at {} ({}), and {} times as much at {} ({}).",
        smallest.label_text(),
        memory_text(smallest),
        figures::digits(most / least),
        largest.label_text(),
        memory_text(largest)
    );
    let amounts = axes
        .iter()
        .filter(|axis| is_among(axis, &[ELEMENTS, MEMBER_SIZE, VALUE_SIZE]));
    std::iter::once(range)
        .chain(amounts.filter_map(|axis| jump(axis, &sized)))
        .collect()
}

fn own_rss(cell: &CellRuns) -> Option<f64> {
    cell.summary.rss_bytes.filter(|_| cell.has_own_servers)
}

fn memory_text(cell: &CellRuns) -> String {
    let sizes = [
        (cell.summary.bytes_per_key, "a key"),
        (cell.summary.memory_bytes, "used"),
        (own_rss(cell), "resident"),
    ];
    let phrases = sizes
        .into_iter()
        .filter_map(|(bytes, what)| Some(format!("{} {what}", figures::bytes(bytes?))));
    phrases.collect::<Vec<_>>().join(", ")
}

/// Names the step along a count or a size of the data at which memory grew most out of proportion.
fn jump(axis: &Axis, sized: &[(f64, &CellRuns)]) -> Option<String> {
    let mut steps = Vec::new();
    for pair in axis.values.windows(2) {
        let amount = |text: &str| units::count(text).or_else(|_| units::size(text)).ok();
        let growth = amount(&pair[1])? as f64 / amount(&pair[0])? as f64;
        for &(before, from) in sized.iter().filter(|(_, cell)| {
            growth > 1.0 && cell.summary.labels.get(&axis.name) == Some(&pair[0])
        }) {
            let mut labels = from.summary.labels.clone();
            labels.insert(axis.name.clone(), pair[1].clone());
            let next = sized.iter().find(|(_, cell)| cell.summary.labels == labels);
            steps.extend(
                next.map(|&(after, _)| (after / before / growth, after / before, from, &pair[1])),
            );
        }
    }
    let (excess, factor, from, to) = steps.into_iter().max_by(|a, b| a.0.total_cmp(&b.0))?;
    (excess >= JUMP).then(|| {
        format!(
            "From {} to {}={to}, memory jumps {} times, as it does where a server changes its encoding.",
            from.label_text(),
            axis.name,
            figures::digits(factor)
        )
    })
}
