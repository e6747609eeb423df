//! Puts results into words and tables.

pub mod answers;
mod dataset;
pub mod drill;
pub mod receivers;
mod replay;
pub mod run;
pub mod setup;
mod stages;

use crate::results::Measured;
use std::collections::BTreeMap;

use super::document::{Column, Role, Table, Text, Tone};
use super::figures::{self, plural};
use crate::plan::units::grouped;
use crate::results::answers::GroupFigures;
use crate::results::labels::SIDE;
use crate::results::{Code, ResultFile, Run, Status, Summary, Warning};

/// A summary's figures by name, in the order that they are shown.
pub fn statistics(summary: &Summary) -> [(&'static str, Option<f64>); 10] {
    let Summary {
        min,
        mean,
        p10,
        p50,
        p90,
        p95,
        p99,
        p99_9,
        p99_99,
        max,
    } = *summary;
    [
        ("min", min),
        ("mean", mean),
        ("p10", p10),
        ("p50", p50),
        ("p90", p90),
        ("p95", p95),
        ("p99", p99),
        ("p99.9", p99_9),
        ("p99.99", p99_99),
        ("max", max),
    ]
}

pub fn statistic(summary: &Summary, name: &str) -> Option<f64> {
    statistics(summary)
        .into_iter()
        .find(|(known, _)| *known == name)?
        .1
}

/// The latency columns of a table: those that every report has, and those for where there is room.
struct LatencyColumns<'a> {
    always: &'a [&'static str],
    details: &'a [&'static str],
}

impl LatencyColumns<'_> {
    const ALL: LatencyColumns<'static> = LatencyColumns {
        always: &[
            "min", "mean", "p50", "p90", "p95", "p99", "p99.9", "p99.99", "max",
        ],
        details: &["p10"],
    };
    const SPAN: LatencyColumns<'static> = LatencyColumns {
        always: &["min", "p50", "p99", "max"],
        details: &["p90", "p99.9"],
    };
    const TAIL: LatencyColumns<'static> = LatencyColumns {
        always: &["p50", "p99", "p99.9", "max"],
        details: &["mean", "p90"],
    };
    const BRIEF: LatencyColumns<'static> = LatencyColumns {
        always: &["p50", "p99", "max"],
        details: &["p99.9"],
    };

    fn pick(&self, summary: &Summary) -> impl Iterator<Item = (&'static str, Option<f64>)> {
        let is_shown = |name: &&str| self.always.contains(name) || self.details.contains(name);
        statistics(summary)
            .into_iter()
            .filter(move |(name, _)| is_shown(name))
    }

    fn columns(&self) -> Vec<Column> {
        let role = |name| {
            if self.always.contains(&name) {
                Role::Latency
            } else {
                Role::Detail
            }
        };
        self.pick(&Summary::default())
            .map(|(name, _)| role(name).column(name))
            .collect()
    }

    fn cells(&self, summary: &Summary) -> Vec<Text> {
        self.pick(summary)
            .map(|(_, micros)| figures::latency(micros).into())
            .collect()
    }
}

/// Each item once, in order of first appearance.
pub fn distinct<T: PartialEq>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut seen = Vec::new();
    for item in items {
        if !seen.contains(&item) {
            seen.push(item);
        }
    }
    seen
}

pub fn pairs(map: &BTreeMap<String, String>) -> String {
    map.iter()
        .map(|(name, value)| format!("{name}={value}"))
        .collect::<Vec<_>>()
        .join(", ")
}

fn failures(count: u64) -> Text {
    Tone::failures(count).of(grouped(count))
}

/// A row for each group of each cell or step, which these keys name.
fn groups_table<'a>(
    keys: &[&str],
    all: impl Iterator<Item = (Vec<String>, &'a [GroupFigures])>,
) -> Table {
    let all: Vec<_> = all.collect();
    let has_queue = all
        .iter()
        .flat_map(|(_, groups)| *groups)
        .any(|group| group.queue_p99_us.is_some());
    let mut table = Table::new(
        (keys
            .iter()
            .chain(&["group"])
            .map(|key| Role::Key.column(key)))
        .chain(["ops/s", "not ok"].map(|title| Role::Figure.column(title)))
        .chain(LatencyColumns::BRIEF.columns())
        .chain(has_queue.then(|| Role::Latency.column("queue p99"))),
    );
    for (keys, groups) in all {
        for group in groups {
            let wait = group
                .queue_p99_us
                .map_or(Tone::Faint.of("-"), |micros| figures::time(micros).into());
            table.row(
                (keys
                    .iter()
                    .chain([&group.name])
                    .map(|key| key.as_str().into()))
                .chain([
                    figures::rate(group.ops_per_second).into(),
                    failures(group.failed),
                ])
                .chain(LatencyColumns::BRIEF.cells(&group.latency_us))
                .chain(has_queue.then_some(wait)),
            );
        }
    }
    table
}

/// A line for the run, and one for each of its groups.
pub fn lines(run: &Run) -> Vec<Text> {
    run.total_and_groups().map(one_line).collect()
}

/// `GET`, or `GET (pipeline=16, trial=2)`.
pub fn run_name(run: &Run) -> String {
    if run.labels.is_empty() {
        run.name.clone()
    } else {
        // A side is named for the value that was varied, unless the user named it.
        let mut labels = run.labels.clone();
        let side = run.labels.get(SIDE);
        labels.retain(|name, value| side != Some(&format!("{name}={value}")));
        format!("{} ({})", run.name, pairs(&labels))
    }
}

/// The name of a named group, or that of a run with its labels.
pub fn title(measured: Measured) -> String {
    measured
        .run
        .map_or_else(|| measured.name().into(), run_name)
}

/// A run or a group in a line, with everything that qualifies its figures.
pub fn one_line(measured: Measured) -> Text {
    let name = title(measured);
    if let Some(reason) = measured
        .failure
        .as_ref()
        .filter(|_| measured.run.is_some_and(Run::is_skipped))
    {
        return Tone::Caution.of(format!("{name}: skipped, as {reason}"));
    } else if measured.is_unsupported() {
        return Tone::Caution.of(format!(
            "{name}: not supported by the target, so not measured"
        ));
    }
    let mut parts = match (measured.ops_per_second, measured.latency_us.p50) {
        (None, None) => vec!["throughput unknown".into(), "latency unknown".into()],
        (rate, p50) => vec![
            figures::rate(rate) + " ops/s",
            format!("p50 {}", figures::latency(p50)),
            format!("p99 {}", figures::latency(measured.latency_us.p99)),
        ],
    };
    let waits = measured
        .waits()
        .filter(|_| measured.named_groups().next().is_none());
    parts.extend(waits.map(|(_, waits)| format!("queue p99 {}", figures::latency(waits.p99))));
    parts.extend(
        measured
            .recall
            .map(|recall| format!("recall {}", figures::recall(recall))),
    );
    let healthy = parts.len();
    let ledger = &measured.ledger;
    parts.extend((ledger.errors > 0).then(|| plural(ledger.errors, "error")));
    let counts = [
        (ledger.lost, "lost"),
        (ledger.unsent, "unsent"),
        (
            measured.audit().map_or(0, |audit| audit.lost),
            "acknowledged and gone",
        ),
        (
            measured.audit().map_or(0, |audit| audit.unchecked),
            "acknowledged and unchecked",
        ),
        (
            measured
                .verification
                .as_ref()
                .map_or(0, |verification| verification.failed),
            "did not verify",
        ),
        (
            measured.messages().map_or(0, |pubsub| pubsub.missing),
            "undelivered",
        ),
        (
            measured
                .jobs()
                .map_or(measured.jobs_left(), |queue| queue.unconsumed()),
            "not consumed",
        ),
        (
            measured.jobs().map_or(0, |queue| queue.duplicates),
            "consumed again",
        ),
    ];
    parts.extend(
        counts
            .iter()
            .filter(|(count, _)| *count > 0)
            .map(|(n, what)| format!("{} {what}", grouped(*n))),
    );
    let missed = measured.requirements.iter().filter(|gate| !gate.met);
    parts.extend(missed.map(|gate| format!("missed {}", gate.title())));
    parts.extend((measured.status != Status::Complete).then(|| measured.status.to_string()));
    let tone = if parts.len() > healthy {
        Tone::Bad
    } else {
        Tone::Plain
    };
    let embedded = if setup::is_embedded(measured) {
        " (embedded server)"
    } else {
        ""
    };
    tone.of(format!("{name}: {}{embedded}", parts.join(", ")))
}

/// A row for each run.
pub fn overview(runs: &[Run]) -> Table {
    let labels = distinct(runs.iter().flat_map(|run| run.labels.keys()));
    let mut columns = vec![Role::Key.column("test")];
    columns.extend(labels.iter().map(|label| Role::Key.column(label)));
    columns.extend(["ops/s", "ok", "not ok"].map(|title| Role::Figure.column(title)));
    columns.extend(LatencyColumns::SPAN.columns());
    columns.extend(["bottleneck", "status"].map(|title| Role::Words.column(title)));
    let mut table = Table::new(columns);
    let with_groups = runs
        .iter()
        .flat_map(|whole| whole.total_and_groups().map(move |run| (whole, run)));
    for (whole, run) in with_groups {
        let mark = if run.run.is_some() { "" } else { "↳ " };
        let mut row = vec![format!("{mark}{}", run.name()).into()];
        row.extend(
            labels
                .iter()
                .map(|&label| whole.labels.get(label).map_or("", String::as_str).into()),
        );
        row.extend([
            figures::rate(run.ops_per_second).into(),
            grouped(run.ledger.ok).into(),
        ]);
        row.push(failures(run.ledger.not_ok()));
        row.extend(LatencyColumns::SPAN.cells(&run.latency_us));
        row.push(run.bottleneck.verdict.name().into());
        row.push(match run.status {
            _ if run.is_unsupported() => Tone::Caution.of("unsupported"),
            Status::Complete => run.status.name().into(),
            status => Tone::Bad.of(status.name()),
        });
        table.row(row);
    }
    table
}

/// The result's own warnings, and then those of its runs that they do not sum up.
pub fn warnings(result: &ResultFile) -> Vec<Warning> {
    let is_summed_up = |warning: &Warning| {
        warning.code == Code::ClientBound
            && result.warnings.iter().any(|own| own.code == warning.code)
    };
    let of_runs = run_warnings(result)
        .into_iter()
        .filter(|warning| !is_summed_up(warning));
    result.warnings.iter().cloned().chain(of_runs).collect()
}

/// Among the runs of an experiment, the first warning of each kind stands for the rest.
pub fn run_warnings(result: &ResultFile) -> Vec<Warning> {
    let runs = answers::subjects(result);
    let by_run = || {
        runs.iter()
            .copied()
            .flat_map(|run| run.total.warnings.iter().map(move |warning| (run, warning)))
    };
    let named = |run: &Run, warning: &Warning| match result.runs.len() {
        1 => warning.message.clone(),
        _ => format!("{}: {}", run_name(run), warning.message),
    };
    if !answers::is_experiment(result) {
        return by_run()
            .map(|(run, warning)| Warning::new(warning.code, named(run, warning)))
            .collect();
    }
    let mut all = Vec::new();
    for code in distinct(by_run().map(|(_, warning)| warning.code)) {
        let Some((run, first)) = by_run().find(|(_, warning)| warning.code == code) else {
            continue;
        };
        let has_it = |run: &&Run| {
            run.total
                .warnings
                .iter()
                .any(|warning| warning.code == code)
        };
        let also = match runs.iter().copied().filter(has_it).count() as u64 - 1 {
            0 => String::new(),
            others => format!(" (also in {})", plural(others, "other run")),
        };
        all.push(Warning::new(code, named(run, first) + &also));
    }
    all
}
