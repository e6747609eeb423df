//! The servers' routine work during a run: how long each piece took, and what it cost the load.

use super::{LatencyColumns, failures, listed};
use crate::plan::setting::JSON;
use crate::plan::units::grouped;
use crate::report::document::{Facts, ReportSection, ReportTable, Text, Tone};
use crate::report::figures::{self, plural};
use crate::results::Run;
use crate::results::maintenance::{LoadDuring, Maintenance, Redirects, WorkKind};

const MOST_LISTED: usize = 20;

/// The length of a piece of work, as in `1.20s`, `under 40ms` or `over 3.00s`.
pub fn length(work: &Maintenance) -> String {
    if !work.is_whole() {
        return format!("over {}", figures::seconds(work.seconds));
    }
    match work.is_rough() {
        true => format!(
            "under {}",
            figures::seconds(work.seconds + work.uncertainty_seconds)
        ),
        false => figures::seconds(work.seconds),
    }
}

/// Whether the work is a replica's load of the data that a full sync gave it.
fn is_part_of_sync(work: &Maintenance, run: &Run) -> bool {
    let middle = work.start_seconds + work.seconds / 2.0;
    let is_its_sync = |other: &Maintenance| {
        other.kind == WorkKind::FullSync
            && other.address == work.address
            && other.is_under_way_at(middle)
    };
    work.kind == WorkKind::Load && run.maintenance().iter().any(is_its_sync)
}

/// A sentence on the run's routine work and the latency during it, if there was any.
pub fn verdict(run: &Run) -> Option<Text> {
    let of_kind = |&kind: &WorkKind| {
        let works: Vec<_> = run
            .maintenance()
            .iter()
            .filter(|work| work.kind == kind && !is_part_of_sync(work, run))
            .collect();
        let longest = works
            .iter()
            .max_by(|a, b| a.seconds.total_cmp(&b.seconds))?;
        let noun = kind.noun();
        Some(match (works.len(), longest.finished) {
            (1, true) => format!("the {noun} took {}", length(longest)),
            (1, false) => format!(
                "the {noun} was unfinished after {}",
                figures::seconds(longest.seconds)
            ),
            (count, _) => {
                let mut text = format!(
                    "the longest of {} took {}",
                    plural(count as u64, noun),
                    length(longest)
                );
                if let unfinished @ 1.. = works.iter().filter(|work| !work.finished).count() {
                    text += &format!(" ({} unfinished)", grouped(unfinished as u64));
                }
                text
            }
        })
    };
    let mut text = listed(WorkKind::ALL.iter().filter_map(of_kind).collect())?;
    text.replace_range(..1, "T");
    let load = run.maintenance_load.as_ref()?;
    match [&load.during, &load.outside].map(|load| load.latency_us.p99.map(figures::time)) {
        [Some(during), Some(outside)] => {
            text += &format!("; p99 was {during} meanwhile, against {outside} otherwise")
        }
        [Some(during), None] => {
            text += &format!("; p99 was {during} meanwhile, and no time was free of such work")
        }
        [None, _] => {}
    }
    let is_unfinished = run.maintenance().iter().any(|work| !work.finished);
    let tone = if is_unfinished {
        Tone::Caution
    } else {
        Tone::Strong
    };
    Some(tone.of(text + "."))
}

/// Adds a table with a row for each piece of work and one for the time outside them, and then each piece's details.
pub fn add(section: &mut ReportSection, run: &Run) {
    let Some(load) = &run.maintenance_load else {
        return;
    };
    let works = &run.maintenance()[..run.maintenance().len().min(MOST_LISTED)];
    let has_failures = works.iter().any(|work| work.load.not_ok > Some(0));
    let mut table = ReportTable::default();
    let mut add_row = |name: &str, at: Text, took: Text, load: &LoadDuring| {
        table.start_row();
        table.key("maintenance", name);
        table.figure("at", at);
        table.figure("took", took);
        table.figure("ops/s", figures::rate(load.ops_per_second));
        if has_failures {
            table.figure("not ok", load.not_ok.map_or(Text::dash(), failures));
        }
        LatencyColumns::BRIEF.add_to(&mut table, &load.latency_us);
    };
    let mut facts = Facts::default();
    for work in works {
        add_row(
            work.kind.name(),
            figures::seconds(work.start_seconds).into(),
            length(work).into(),
            &work.load,
        );
        facts.add("maintenance", details(work));
    }
    if load.outside.latency_us.max.is_some() {
        add_row("otherwise", Text::dash(), Text::dash(), &load.outside);
    }
    if run.maintenance().len() > MOST_LISTED {
        let more = grouped((run.maintenance().len() - MOST_LISTED) as u64);
        facts.add(
            "maintenance",
            format!("and {more} more, which {JSON} lists"),
        );
    }
    section.table(table);
    section.facts(facts);
}

fn details(work: &Maintenance) -> String {
    let mut text = format!("{} at {}", work.kind, figures::seconds(work.start_seconds));
    if work.kind != WorkKind::Reshard {
        text += &format!(" on {}", work.address);
    }
    let mut words = Vec::new();
    if !work.finished {
        words.push("it failed, or outlasted the run".into());
    }
    match (work.transfer_seconds, work.replica_watched) {
        (Some(_), Some(false)) => words.push("timed until the primary had sent its data".into()),
        (Some(seconds), _) if !work.is_rough() => words.push(format!(
            "the primary had sent its data after {}",
            figures::seconds(seconds)
        )),
        _ => {}
    }
    let sizes = [
        ("memory", work.peak_memory_bytes),
        ("buffers", work.peak_buffer_bytes.filter(|&bytes| bytes > 0)),
        ("copy-on-write", work.copy_on_write_bytes),
    ];
    let peak = |(name, bytes): (&str, Option<u64>)| {
        Some(format!("{name} {}", figures::bytes(bytes? as f64)))
    };
    words.extend(
        listed(sizes.into_iter().filter_map(peak).collect()).map(|peaks| format!("peak {peaks}")),
    );
    words.extend(work.load.redirects.and_then(redirects));
    match words.is_empty() {
        true => text,
        false => format!("{text}: {}", words.join("; ")),
    }
}

/// Counts redirects by their kind, as in `12 MOVED and 300 ASK`, if there were any.
fn redirects(redirects: Redirects) -> Option<String> {
    let kinds = [
        (redirects.moved, "MOVED"),
        (redirects.asked, "ASK"),
        (redirects.other, "TRYAGAIN or NOSCRIPT"),
    ];
    let seen = kinds.into_iter().filter(|&(count, _)| count > 0);
    listed(
        seen.map(|(count, kind)| format!("{} {kind}", grouped(count)))
            .collect(),
    )
}
