//! What is marked on every chart over time: stages, routine work, outages, stalls and events.

use super::chart::Chart;
use crate::report::describe::{maintenance, stalls};
use crate::report::text::shorten;
use crate::report::{escape_controls, figures};
use crate::results::Measured;
use crate::results::figures::Interval;
use crate::results::maintenance::Maintenance;

/// With more bands than this, each is too narrow to point at.
pub(super) const MAX_TOOLTIPS: usize = 150;
const MAX_EVENT_LABELS: usize = 4;
const MAX_STAGE_LINES: usize = 50;

pub(super) fn time_range(interval: &Interval) -> (f64, f64) {
    (
        interval.start_seconds,
        interval.start_seconds + interval.seconds,
    )
}

/// Marks the longest stalls, and writes the cause in each that has room. They lie on top, so that their tooltips show.
pub(super) fn mark_stalls(chart: &mut Chart, measured: Measured) {
    let mut longest = Vec::from_iter(measured.run.iter().flat_map(|run| run.stalls()));
    longest.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
    for stall in longest.into_iter().take(MAX_TOOLTIPS) {
        let tip = format!(
            "stalled for {} ({}): {}",
            figures::seconds(stall.seconds),
            stall.cause,
            stall.detail
        );
        chart.band(
            "stall",
            (stall.start_seconds, stall.start_seconds + stall.seconds),
            &tip,
        );
        chart.add_to_legend("stall", "stall");
        chart.label_band(
            stall.start_seconds + stall.seconds / 2.0,
            stalls::label(stall),
        );
    }
}

/// Marks the servers' routine work, and the stages, outages, lost writes, recoveries, breakaways and events on a chart over time.
pub(super) fn annotate(chart: &mut Chart, measured: Measured) {
    match measured.run.and_then(|run| run.maintenance.as_ref()) {
        Some(works) => mark_maintenance(chart, works),
        None => mark_saves(chart, measured),
    }
    mark_stages(chart, measured);
    for outage in &measured.outages {
        let tip = format!("{}: {}", outage.address, outage.cause);
        let end = outage.start_seconds + outage.seconds;
        chart.band("outage", (outage.start_seconds, end), &tip);
        chart.add_to_legend("outage", "outage");
    }
    for loss in measured.audit().iter().flat_map(|audit| &audit.losses) {
        let writes = figures::plural(loss.writes, "write");
        let tip = format!("{writes} acknowledged here are gone");
        let end = loss.start_seconds + loss.seconds;
        chart.band("gone", (loss.start_seconds, end), &tip);
        chart.add_to_legend("gone", "writes that are gone");
    }
    for stage in &measured.stages {
        let end = stage.start_seconds + stage.seconds;
        if let Some(seconds) = stage.recovery_seconds.filter(|&seconds| seconds > 0.0) {
            let tip = format!("recovery in {}", figures::seconds(seconds));
            chart.band("tolerance", (end, end + seconds), &tip);
            chart.add_to_legend("tolerance", "recovering");
        }
        if let Some((rate, (from, to))) = stage.breakaway_rate.zip(stage.rate) {
            let at = stage.start_seconds + stage.seconds * (rate - from) / (to - from);
            chart.vertical_rule(at, &format!("breakaway at {}", figures::compact(rate)));
        }
    }
    for event in measured.events() {
        let label = match measured.events().len() {
            ..=MAX_EVENT_LABELS => shorten(&escape_controls(&event.command), 16),
            _ => String::new(),
        };
        chart.vertical_rule(event.start_seconds, &label);
    }
}

fn mark_maintenance(chart: &mut Chart, works: &[Maintenance]) {
    for work in works.iter().take(MAX_TOOLTIPS) {
        let tip = format!(
            "{} on {}: {}",
            work.kind.noun(),
            work.address,
            maintenance::length(work)
        );
        chart.band(
            "saving",
            (work.start_seconds, work.start_seconds + work.seconds),
            &tip,
        );
        chart.add_to_legend("saving", "maintenance");
        chart.label_band(work.start_seconds + work.seconds / 2.0, work.kind.name());
    }
}

/// Marks the seconds in which a server was saving, for a run whose routine work was not timed.
fn mark_saves(chart: &mut Chart, measured: Measured) {
    let is_saving = |interval: &Interval| {
        interval
            .server
            .as_ref()
            .is_some_and(|server| server.saving == Some(true))
    };
    for stretch in measured
        .timeline
        .chunk_by(|a, b| is_saving(a) == is_saving(b))
    {
        if is_saving(&stretch[0]) {
            let (_, end) = time_range(&stretch[stretch.len() - 1]);
            chart.band("saving", (stretch[0].start_seconds, end), "saving");
            chart.add_to_legend("saving", "server saving");
        }
    }
}

/// Draws a line where each stage after the first begins, unless they are too many to tell apart.
fn mark_stages(chart: &mut Chart, measured: Measured) {
    if !(2..=MAX_STAGE_LINES).contains(&measured.stages.len()) {
        return;
    }
    for stage in &measured.stages[1..] {
        chart.vertical_line("stage", stage.start_seconds);
    }
    chart.add_to_legend("stage", "next stage");
}
