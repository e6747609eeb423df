//! A run's stages, and what its spikes and ramps showed.

use super::{LatencyColumns, failures};
use crate::plan::units::grouped;
use crate::report::document::{Facts, Role, Table, Text, Tone};
use crate::report::figures;
use crate::results::Measured;
use crate::results::stage::Stage;

/// A profile may have a thousand stages; the saved result has them all.
const MOST_LISTED: usize = 50;

/// A time into the run, without digits that say nothing.
fn moment(seconds: f64) -> String {
    format!("{}s", (seconds * 1e3).round() / 1e3)
}

fn span(stage: &Stage) -> String {
    let start = moment(stage.start_seconds);
    format!(
        "{}–{}",
        start.trim_end_matches('s'),
        moment(stage.start_seconds + stage.seconds)
    )
}

fn range(from: String, to: String) -> String {
    if from == to {
        from
    } else {
        format!("{from}..{to}")
    }
}

/// `key` titles the first column.
pub fn table(measured: Measured, key: &str) -> Table {
    let stages = &measured.stages;
    let has_rate = stages.iter().any(|stage| stage.rate.is_some());
    let first = stages
        .first()
        .map(|stage| (stage.connections.0, stage.connections.0));
    let has_connections = stages.iter().any(|stage| Some(stage.connections) != first);
    let has_backlog = stages.iter().any(|stage| stage.backlog.is_some());
    let has_failures = stages.iter().any(|stage| stage.ok < stage.due);
    let titles = [
        ("offered", has_rate),
        ("connections", has_connections),
        ("ops/s", true),
        ("backlog", has_backlog),
        ("not ok", has_failures),
    ];
    let shown = titles.iter().filter(|(_, is_shown)| *is_shown);
    let mut table = Table::new(
        [Role::Key.column(key)]
            .into_iter()
            .chain(shown.map(|(title, _)| Role::Figure.column(title)))
            .chain(LatencyColumns::BRIEF.columns()),
    );
    for stage in stages.iter().take(MOST_LISTED) {
        let rate = |rate| figures::rate(Some(rate));
        let offered = stage
            .rate
            .map_or(String::new(), |(from, to)| range(rate(from), rate(to)));
        let connections = range(
            grouped(stage.connections.0.into()),
            grouped(stage.connections.1.into()),
        );
        let cells: [Text; 5] = [
            offered.into(),
            connections.into(),
            figures::rate(stage.ops_per_second).into(),
            figures::count(stage.backlog).into(),
            failures(stage.due.saturating_sub(stage.ok)),
        ];
        let cells = cells
            .into_iter()
            .zip(titles)
            .filter(|(_, (_, is_shown))| *is_shown);
        let latencies = LatencyColumns::BRIEF.cells(&stage.latency_us).into_iter();
        table.row(
            [span(stage).into()]
                .into_iter()
                .chain(cells.map(|(cell, _)| cell))
                .chain(latencies.map(|cell| {
                    if stage.due == 0 {
                        Tone::Faint.of("-")
                    } else {
                        cell
                    }
                })),
        );
    }
    table
}

/// `whose` begins each line.
pub fn add_findings(facts: &mut Facts, measured: Measured, whose: &str) {
    if measured.stages.len() > MOST_LISTED {
        let count = grouped(measured.stages.len() as u64);
        facts.add(
            "stages",
            format!("{whose}the first {MOST_LISTED} of {count} are shown"),
        );
    }
    let own_ramps = measured
        .group
        .is_some_and(|group| group.schedule.profile().is_some());
    for stage in measured.stages.iter().take(MOST_LISTED) {
        let (end, backlog) = (
            moment(stage.start_seconds + stage.seconds),
            figures::count(stage.backlog),
        );
        match (stage.recovered, stage.recovery_seconds) {
            (Some(true), Some(0.0)) => facts.add(
                "recovery",
                format!("{whose}no backlog was left when the load fell at {end}"),
            ),
            (Some(true), Some(seconds)) => facts.add(
                "recovery",
                format!(
                    "{whose}{} after the load fell at {end}, from a backlog of {backlog}",
                    figures::seconds(seconds)
                ),
            ),
            (Some(_), _) => facts.add(
                "recovery",
                Tone::Caution.of(format!(
                    "{whose}none: the backlog from before {end} outlasted the calm after it"
                )),
            ),
            (None, _) => {}
        }
        match (stage.breakaway_rate, stage.rate) {
            (Some(rate), _) => facts.add(
                "breakaway",
                format!(
                    "{whose}latency broke away at {} on the ramp of {}",
                    figures::throughput(Some(rate)),
                    span(stage)
                ),
            ),
            (None, Some((from, to))) if own_ramps && to > from => facts.add(
                "breakaway",
                format!("{whose}none seen on the ramp of {}", span(stage)),
            ),
            _ => {}
        }
    }
}
