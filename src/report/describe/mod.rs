//! Puts results into words and tables.

pub mod answers;
mod connecting;
pub mod cpu_profile;
mod dataset;
pub mod drill;
mod incidents;
pub mod maintenance;
mod memory;
pub mod network;
pub mod receivers;
mod replay;
pub mod run;
mod server;
pub mod setup;
mod shared_setup;
mod snapshot;
mod stages;
pub mod stalls;
pub mod surges;
mod tables;

use std::collections::BTreeMap;

use super::document::{ColumnKind, ReportTable, Text, Tone};
use super::figures::{self, plural};
use crate::plan::units::grouped;
use crate::results::labels::SIDE;
use crate::results::{Code, Measured, ResultFile, Run, Status, Summary, Warning};

/// The name and value of each statistic in a latency summary, in the order that reports show them.
pub fn statistics(summary: &Summary) -> [(&'static str, Option<f64>); 10] {
    [
        ("min", summary.min),
        ("mean", summary.mean),
        ("p10", summary.p10),
        ("p50", summary.p50),
        ("p90", summary.p90),
        ("p95", summary.p95),
        ("p99", summary.p99),
        ("p99.9", summary.p99_9),
        ("p99.99", summary.p99_99),
        ("max", summary.max),
    ]
}

pub fn statistic(summary: &Summary, name: &str) -> Option<f64> {
    statistics(summary)
        .into_iter()
        .find(|(other, _)| *other == name)?
        .1
}

/// The latency statistics that a table shows. Every format has those in `always`, and a terminal leaves out `details`.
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
    const MIN_TO_MAX: LatencyColumns<'static> = LatencyColumns {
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

    /// Adds these columns of `summary` to the table's current row.
    fn add_to(&self, table: &mut ReportTable, summary: &Summary) {
        self.add_formatted(table, summary, |micros| figures::latency(micros).into());
    }

    fn add_formatted(
        &self,
        table: &mut ReportTable,
        summary: &Summary,
        format: impl Fn(Option<f64>) -> Text,
    ) {
        for (name, micros) in statistics(summary) {
            if self.always.contains(&name) {
                table.cell(ColumnKind::Latency, name, format(micros));
            } else if self.details.contains(&name) {
                table.cell(ColumnKind::Detail, name, format(micros));
            }
        }
    }
}

/// Removes repeated items, and keeps the order in which they first appear.
pub fn distinct<T: PartialEq>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut seen = Vec::new();
    for item in items {
        if !seen.contains(&item) {
            seen.push(item);
        }
    }
    seen
}

/// Joins phrases as in `a, b and c`, or returns `None` if there are none.
pub fn listed(mut phrases: Vec<String>) -> Option<String> {
    let last = phrases.pop()?;
    Some(if phrases.is_empty() {
        last
    } else {
        format!("{} and {last}", phrases.join(", "))
    })
}

/// Formats labels or settings as `name=value, name=value`.
pub fn pairs(map: &BTreeMap<String, String>) -> String {
    map.iter()
        .map(|(name, value)| format!("{name}={value}"))
        .collect::<Vec<_>>()
        .join(", ")
}

pub fn failures(count: u64) -> Text {
    Tone::failures(count).of(grouped(count))
}

/// Adds up counts from a saved result, which may be large enough to overflow.
fn sum(counts: impl Iterator<Item = u64>) -> u64 {
    counts.fold(0, u64::saturating_add)
}

fn has_named_groups(measured: Measured) -> bool {
    measured.named_groups().count() > 0
}

/// Each group that `measured` covers, with the prefix for lines about it: `web: `, or nothing for an unnamed group.
fn prefixed_groups(measured: Measured<'_>) -> Vec<(Measured<'_>, String)> {
    if !has_named_groups(measured) {
        return vec![(measured, String::new())];
    }
    let groups = measured.named_groups();
    groups
        .map(|group| (group, format!("{}: ", group.name())))
        .collect()
}

/// Appends the cause of the failure to `opening`, if a cause was recorded.
fn with_cause(opening: &str, measured: Measured) -> String {
    match measured.failure_in_brief() {
        Some(cause) => format!("{opening}: {cause}"),
        None => opening.into(),
    }
}

/// A one-line summary of the run, followed by one for each of its named groups.
pub fn lines(run: &Run) -> Vec<Text> {
    run.total_and_groups().map(one_line).collect()
}

/// The run's name with its labels, as in `GET` or `GET (pipeline=16, trial=2)`.
pub fn run_name(run: &Run) -> String {
    if run.labels.is_empty() {
        return run.name.clone();
    }
    // A comparison's side is by default named `option=value`, which would repeat that option's label.
    let mut labels = run.labels.clone();
    let side = run.labels.get(SIDE);
    labels.retain(|name, value| side != Some(&format!("{name}={value}")));
    format!("{} ({})", run.name, pairs(&labels))
}

/// The name of a named group, or that of a run with its labels.
fn title(measured: Measured) -> String {
    measured
        .run
        .map_or_else(|| measured.name().into(), run_name)
}

/// Sums up a run or a group in one line, which includes every problem that casts doubt on its figures.
pub fn one_line(measured: Measured) -> Text {
    let name = title(measured);
    if measured.run.is_some_and(Run::is_skipped)
        && let Some(reason) = &measured.failure
    {
        return Tone::Caution.of(format!("{name}: skipped, as {reason}"));
    }
    if measured.is_unsupported() {
        return Tone::Caution.of(format!(
            "{name}: not supported by the target, so not measured"
        ));
    }
    let mut parts = match (measured.ops_per_second, measured.latency_us.p50) {
        _ if measured.is_idle() && measured.run.is_none() => vec!["idle".into()],
        (None, None) => vec!["throughput unknown".into(), "latency unknown".into()],
        (rate, p50) => vec![
            figures::rate(rate) + " ops/s",
            format!("p50 {}", figures::latency(p50)),
            format!("p99 {}", figures::latency(measured.latency_us.p99)),
        ],
    };
    if !has_named_groups(measured)
        && let Some((_, waits)) = measured.waits()
    {
        parts.push(format!("queue p99 {}", figures::latency(waits.p99)));
    }
    if let Some(recall) = measured.recall {
        parts.push(format!("recall {}", figures::recall(recall)));
    }
    let problems = problems(measured);
    let tone = Tone::failures(problems.len() as u64);
    parts.extend(problems);
    let mut line = format!("{name}: {}", parts.join(", "));
    if setup::is_embedded(measured) {
        line += " (embedded server)";
    }
    if !measured.plan.target.network.is_perfect() {
        line += " (simulated network)";
    }
    tone.of(line)
}

/// A short phrase for each thing that went wrong, such as `3 errors` or `missed p99<1ms`.
fn problems(measured: Measured) -> Vec<String> {
    let ledger = &measured.ledger;
    let mut problems = Vec::new();
    if ledger.errors > 0 {
        problems.push(plural(ledger.errors, "error"));
    }
    let mut add_count = |count: u64, what: &str| {
        if count > 0 {
            problems.push(format!("{} {what}", grouped(count)));
        }
    };
    add_count(ledger.lost, "lost");
    add_count(ledger.unsent, "unsent");
    if let Some(audit) = measured.audit() {
        add_count(audit.lost, "acknowledged and gone");
        add_count(audit.unchecked, "acknowledged and unchecked");
    }
    if let Some(verification) = &measured.verification {
        add_count(verification.failed, "did not verify");
    }
    if let Some(pubsub) = measured.messages() {
        add_count(pubsub.missing, "undelivered");
    }
    if let Some(queue) = measured.jobs() {
        add_count(queue.unconsumed(), "not consumed");
        add_count(queue.duplicates, "consumed again");
    } else {
        add_count(measured.jobs_left(), "not consumed");
    }
    let missed = measured.requirements.iter().filter(|gate| !gate.met);
    problems.extend(missed.map(|gate| format!("missed {}", gate.title())));
    if measured.status != Status::Complete {
        problems.push(measured.status.to_string());
    }
    problems
}

/// A table with a row for each run, and an indented row for each of its named groups.
pub fn overview(runs: &[Run]) -> ReportTable {
    if runs.is_empty() {
        // An experiment that made no runs still shows the column titles.
        let mut table = overview(&[Run::default()]);
        table.rows.clear();
        return table;
    }
    let labels = distinct(runs.iter().flat_map(|run| run.labels.keys()));
    let mut table = ReportTable::default();
    for run in runs {
        for measured in run.total_and_groups() {
            let indent = if measured.run.is_some() { "" } else { "↳ " };
            let status = match measured.status {
                _ if measured.is_unsupported() => Tone::Caution.of("unsupported"),
                Status::Complete => measured.status.name().into(),
                status => Tone::Bad.of(status.name()),
            };
            table.start_row();
            table.key("test", format!("{indent}{}", measured.name()));
            for &label in &labels {
                table.key(label, run.labels.get(label).map_or("", String::as_str));
            }
            table.figure("ops/s", figures::rate(measured.ops_per_second));
            table.figure("ok", grouped(measured.ledger.ok));
            table.figure("not ok", failures(measured.ledger.not_ok()));
            LatencyColumns::MIN_TO_MAX.add_to(&mut table, &measured.latency_us);
            table.words("bottleneck", measured.bottleneck.verdict.name());
            table.words("status", status);
        }
    }
    table
}

/// The warnings about the result as a whole, followed by those about its runs.
pub fn warnings(result: &ResultFile) -> Vec<Warning> {
    let is_client_bound = |warning: &Warning| warning.code == Code::ClientBound;
    let mut of_runs = run_warnings(result);
    // The result's warning that the generator was the bottleneck sums up those of its runs.
    if result.warnings.iter().any(is_client_bound) {
        of_runs.retain(|warning| !is_client_bound(warning));
    }
    [result.warnings.clone(), of_runs].concat()
}

/// The warnings about the result's runs. An experiment repeats its runs, so it keeps only the first
/// warning with each code, and says how many other runs had one.
pub fn run_warnings(result: &ResultFile) -> Vec<Warning> {
    let runs = answers::relevant_runs(result);
    let mut warnings: Vec<Warning> = Vec::new();
    for run in &runs {
        for Warning { code, message } in &run.total.warnings {
            let mut message = match result.runs.len() {
                1 => message.clone(),
                _ => format!("{}: {message}", run_name(run)),
            };
            if answers::is_experiment(result) {
                let has_code = |list: &[Warning]| list.iter().any(|other| other.code == *code);
                if has_code(&warnings) {
                    continue;
                }
                let affected = runs.iter().filter(|run| has_code(&run.total.warnings));
                let others = affected.count() as u64 - 1;
                if others > 0 {
                    message += &format!(" (also in {})", plural(others, "other run"));
                }
            }
            warnings.push(Warning::new(*code, message));
        }
    }
    warnings
}
