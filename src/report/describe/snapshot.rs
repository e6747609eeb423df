//! What each side was given of a snapshot, whether it can load the file itself, and its memory by key pattern.

use std::time::{Duration, UNIX_EPOCH};

use super::distinct;
use crate::plan::Layout;
use crate::plan::units::grouped;
use crate::report::document::{Facts, ReportSection, ReportTable, Text, Tone};
use crate::report::figures::{self, or_unknown, plural};
use crate::results::Run;
use crate::results::labels::SIDE;
use crate::results::snapshot::SnapshotResult;

/// The most patterns that the table lists.
const MAX_PATTERNS: usize = 12;

struct Side<'a> {
    /// The side's name. It is empty if there is only one side.
    name: String,
    run: &'a Run,
    snapshot: &'a SnapshotResult,
}

/// The first run of each side that began with a snapshot. Without named sides, each kind of server counts as one.
fn sides<'a>(
    runs: impl IntoIterator<Item = &'a Run>,
    shorten: &dyn Fn(&str) -> String,
) -> Vec<Side<'a>> {
    let mut sides: Vec<Side> = Vec::new();
    for run in runs {
        let name = run
            .labels
            .get(SIDE)
            .map_or_else(|| server_name(run), |side| shorten(side));
        if let Some(snapshot) = &run.snapshot
            && sides.iter().all(|side| side.name != name)
        {
            sides.push(Side {
                name,
                run,
                snapshot,
            });
        }
    }
    if let [only] = &mut sides[..] {
        only.name.clear();
    }
    sides
}

/// What a sentence calls a run's server: its product and version or, if those are unknown, the run's target.
pub fn server_name(run: &Run) -> String {
    match &run.total.environment.server {
        Some(server) => server.title(),
        None => run.plan.target.describe(),
    }
}

/// A sentence for each kind of server that cannot load the snapshot's file.
pub fn refusals<'a>(runs: impl IntoIterator<Item = &'a Run>) -> Vec<Text> {
    let sentence = |run: &Run| {
        let snapshot = run.snapshot.as_ref()?;
        let writer = snapshot
            .written_by
            .as_ref()
            .map_or(String::new(), |writer| format!(" that {writer} wrote"));
        let cluster = match run.plan.target.layout {
            Layout::Cluster => "A cluster of ",
            _ => "",
        };
        Some(Tone::Caution.of(format!(
            "{cluster}{} cannot load the snapshot{writer}, as {}. The data must be moved to it key by key, as it was here.",
            server_name(run),
            snapshot.cannot_load_because.as_ref()?
        )))
    };
    distinct(runs.into_iter().filter_map(sentence))
}

/// Adds the facts of the runs' snapshot, and a table of memory by key pattern. `shorten` gives the short name of a side.
pub fn add<'a>(
    section: &mut ReportSection,
    runs: impl IntoIterator<Item = &'a Run>,
    shorten: &dyn Fn(&str) -> String,
) {
    let sides = sides(runs, shorten);
    if !sides.is_empty() {
        section.heading("The snapshot");
    }
    let mut facts = Facts::default();
    for file in distinct(sides.iter().map(file)) {
        facts.add("snapshot", file);
    }
    let prefix = |side: &Side| {
        if side.name.is_empty() {
            String::new()
        } else {
            format!("{}: ", side.name)
        }
    };
    for side in &sides {
        facts.add("loaded", prefix(side) + &loaded(side.snapshot));
    }
    for side in &sides {
        for left_out in &side.snapshot.left_out {
            facts.add(
                "left out",
                Tone::Caution.of(prefix(side) + &left_out.describe()),
            );
        }
    }
    section.facts(facts);
    section.table(patterns(&sides));
}

fn file(side: &Side) -> String {
    let path = side
        .run
        .plan
        .snapshot()
        .map(|file| file.path.display().to_string());
    let mut words = vec![path.unwrap_or_default()];
    words.extend(
        side.snapshot
            .written_by
            .as_ref()
            .map(|writer| format!("written by {writer}")),
    );
    // Past the year 9999 there is no RFC 3339 form.
    if let Some(seconds @ 0.0..2.5e11) = side.snapshot.taken_at {
        let time = humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_secs_f64(seconds));
        words.push(format!("taken at {time}"));
    }
    words.join(", ")
}

fn loaded(snapshot: &SnapshotResult) -> String {
    let mut text = plural(snapshot.keys, "key");
    if let Some(bytes) = snapshot.memory_bytes {
        text += &format!(" in {}", figures::bytes(bytes as f64));
    }
    if snapshot.evicted > 0 {
        text += &format!(
            ", of which its limit then evicted {}",
            grouped(snapshot.evicted)
        );
    }
    text + match snapshot.loads_file {
        Some(true) => "; it can load the file itself",
        Some(false) => "; it cannot load the file itself",
        None => "; it is not known to load such a file itself",
    }
}

fn patterns(sides: &[Side]) -> ReportTable {
    let mut table = ReportTable::default();
    let all = sides.iter().flat_map(|side| &side.snapshot.patterns);
    for name in distinct(all.clone().map(|pattern| &pattern.name))
        .into_iter()
        .take(MAX_PATTERNS)
    {
        let keys = all
            .clone()
            .filter(|pattern| pattern.name == *name)
            .map(|pattern| pattern.keys)
            .max();
        table.start_row();
        table.key("pattern", name.as_str());
        table.figure("keys", figures::count(keys));
        for side in sides {
            let bytes = match side
                .snapshot
                .patterns
                .iter()
                .find(|pattern| pattern.name == *name)
            {
                Some(pattern) => {
                    or_unknown(pattern.bytes.map(|bytes| bytes as f64), figures::bytes).into()
                }
                None => Text::dash(),
            };
            table.figure(
                if side.name.is_empty() {
                    "memory"
                } else {
                    &side.name
                },
                bytes,
            );
        }
    }
    table
}
