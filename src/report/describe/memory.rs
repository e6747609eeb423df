//! The memory that the servers used and really held, and what their forks cost.

use crate::plan::Group;
use crate::plan::setting::{KEYSPACE, PREFILL, WATCH};
use crate::report::document::{Facts, Text, Tone};
use crate::report::figures;
use crate::results::Run;
use crate::results::answers::Figure;

pub fn add_facts(facts: &mut Facts, run: &Run) {
    let known = |figure| {
        run.memory_figure(figure)
            .map(|value| figures::of(figure, Some(value)))
    };
    let amount = |(figure, what)| {
        known(figure).map_or(format!("{what} unknown"), |bytes| format!("{bytes} {what}"))
    };
    let mut phrases = Vec::from([(Figure::Memory, "used"), (Figure::Rss, "resident")].map(amount));
    phrases.extend(known(Figure::PeakRss).map(|peak| format!("{peak} at the peak")));
    phrases.extend(known(Figure::Fragmentation).map(|ratio| format!("fragmentation {ratio}")));
    phrases.extend(
        run.bytes_per_key
            .map(|bytes| format!("{} a key", figures::bytes(bytes))),
    );
    facts.add_phrases("memory", phrases);

    let fork = known(Figure::ForkTime).map(|time| format!("the longest fork took {time}"));
    let copied = match known(Figure::CopyOnWrite) {
        Some(bytes) => Some(format!("copy-on-write {bytes}")),
        None => fork
            .as_ref()
            .map(|_| "copy-on-write unknown, as no child had reported it yet".into()),
    };
    facts.add_phrases("memory", fork.into_iter().chain(copied));
    if let Some(advice) = missing_bytes_per_key([run], false) {
        facts.add("memory", advice);
    }
}

/// Says what would make the bytes for each key known, if one of these runs lacks them. Runs that were given no data
/// are passed over, unless the question `is_about_memory`.
pub fn missing_bytes_per_key<'a>(
    runs: impl IntoIterator<Item = &'a Run>,
    is_about_memory: bool,
) -> Option<Text> {
    let has_data =
        |run: &Run| run.plan.groups.iter().any(Group::prefills) || run.snapshot.is_some();
    let lacks_figure =
        |run: &&Run| run.is_sample() && run.bytes_per_key.is_none() && run.total.index().is_none();
    let runs = Vec::from_iter(runs);
    let scope = if runs.iter().any(|run| run.bytes_per_key.is_some()) {
        " in some runs"
    } else {
        ""
    };
    let run = runs
        .into_iter()
        .filter(lacks_figure)
        .find(|run| is_about_memory || has_data(run))?;
    let advice = match run.server.as_ref().map(|server| server.memory_bytes) {
        _ if run.plan.target.embedded.is_some() => return None,
        None if !run.plan.target.watch => format!("the server was not asked; turn {WATCH} on"),
        None => "the server did not answer INFO, or restarted; allow it that command".into(),
        Some(None) => {
            "this server does not report the memory that it uses; go by resident memory".into()
        }
        Some(_) if !has_data(run) => {
            format!("it takes keys that hold 2 MB in all; add {PREFILL}, or raise {KEYSPACE}")
        }
        Some(_) => format!("it takes keys that hold 2 MB in all; raise {KEYSPACE}"),
    };
    Some(Tone::Faint.of(format!(
        "Bytes for each key are unknown{scope}, as {advice}."
    )))
}
