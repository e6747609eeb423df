//! The stages of a run whose load changes over time, and what its spikes and ramps showed.

use super::{LatencyColumns, failures};
use crate::plan::units::grouped;
use crate::report::document::{Facts, ReportTable, Text, Tone};
use crate::report::figures;
use crate::results::Measured;
use crate::results::stage::Stage;

/// The most stages to list. A profile may have a thousand, and the saved result has them all.
const MAX_LISTED: usize = 50;

fn round_to_millis(seconds: f64) -> f64 {
    (seconds * 1e3).round() / 1e3
}

fn time_range(stage: &Stage) -> String {
    let start = round_to_millis(stage.start_seconds);
    let end = round_to_millis(stage.start_seconds + stage.seconds);
    format!("{start}–{end}s")
}

fn range<T>((from, to): (T, T), format: fn(T) -> String) -> String {
    let [from, to] = [from, to].map(format);
    if from == to {
        from
    } else {
        format!("{from}..{to}")
    }
}

/// A table with a row for each stage. `prefix` names the group in the title of the first column.
pub fn table(group: Measured, prefix: &str) -> ReportTable {
    let stages = &group.stages;
    let title = match group.jobs() {
        Some(_) => format!("{prefix}jobs' stage"),
        None => format!("{prefix}stage"),
    };
    let mut table = ReportTable::default();
    let Some(first) = stages.first() else {
        return table;
    };
    let steady_connections = (first.connections.0, first.connections.0);
    let has_connections = stages
        .iter()
        .any(|stage| stage.connections != steady_connections);
    let has_rate = stages.iter().any(|stage| stage.rate.is_some());
    let has_backlog = stages.iter().any(|stage| stage.backlog.is_some());
    let has_failures = stages.iter().any(|stage| stage.ok < stage.due);
    for stage in stages.iter().take(MAX_LISTED) {
        table.start_row();
        table.key(&title, time_range(stage));
        if has_rate {
            let offered = stage
                .rate
                .map(|ends| range(ends, |rate| figures::rate(Some(rate))));
            table.figure("offered", offered.unwrap_or_default());
        }
        if has_connections {
            let connections = range(stage.connections, |count| grouped(count.into()));
            table.figure("connections", connections);
        }
        table.figure("ops/s", figures::rate(stage.ops_per_second));
        if has_backlog {
            table.figure("backlog", figures::count(stage.backlog));
        }
        if has_failures {
            table.figure("not ok", failures(stage.due.saturating_sub(stage.ok)));
        }
        if stage.due == 0 {
            LatencyColumns::BRIEF.add_formatted(&mut table, &stage.latency_us, |_| Text::dash());
        } else {
            LatencyColumns::BRIEF.add_to(&mut table, &stage.latency_us);
        }
    }
    table
}

/// Adds how the server recovered after each spike, and where latency began to climb on each ramp.
/// `prefix` names the group at the start of each line.
pub fn add_findings(facts: &mut Facts, measured: Measured, prefix: &str) {
    let mut add = |label, tone: Tone, text| facts.add(label, tone.of(format!("{prefix}{text}")));
    if measured.stages.len() > MAX_LISTED {
        let count = grouped(measured.stages.len() as u64);
        let text = format!("the first {MAX_LISTED} of {count} are shown");
        add("stages", Tone::Plain, text);
    }
    let has_rate_profile = measured
        .group
        .is_some_and(|group| group.schedule.profile().is_some());
    for stage in measured.stages.iter().take(MAX_LISTED) {
        let end = round_to_millis(stage.start_seconds + stage.seconds);
        match (stage.recovered, stage.recovery_seconds) {
            (Some(true), Some(0.0)) => {
                let text = format!("no backlog was left when the load fell at {end}s");
                add("recovery", Tone::Plain, text);
            }
            (Some(true), Some(seconds)) => {
                let time = figures::seconds(seconds);
                let backlog = figures::count(stage.backlog);
                let text =
                    format!("{time} after the load fell at {end}s, from a backlog of {backlog}");
                add("recovery", Tone::Plain, text);
            }
            (Some(_), _) => {
                let text =
                    format!("none: the backlog from before {end}s outlasted the calm after it");
                add("recovery", Tone::Caution, text);
            }
            (None, _) => {}
        }
        let ramp = format!("on the ramp of {}", time_range(stage));
        if let Some(rate) = stage.breakaway_rate {
            let text = format!(
                "latency broke away at {} {ramp}",
                figures::throughput(Some(rate))
            );
            add("breakaway", Tone::Plain, text);
        } else if has_rate_profile && stage.rate.is_some_and(|(from, to)| to > from) {
            add("breakaway", Tone::Plain, format!("none seen {ramp}"));
        }
    }
}
