//! A row for each run, and then for each of its named groups. What was not measured is an empty cell.

use crate::error::{Result, failed};
use crate::results::Measured;
use std::collections::BTreeSet;

use super::describe::{setup, statistics};
use super::plain;
use crate::results::{ResultFile, Run};

pub fn render(result: &ResultFile) -> Result<Vec<u8>> {
    let labels: BTreeSet<&String> = result
        .runs
        .iter()
        .flat_map(|run| run.labels.keys())
        .collect();
    let mut writer = csv::Writer::from_writer(Vec::new());
    let blank = Run::default();
    let titles = cells(&blank, blank.whole(), &labels)
        .into_iter()
        .map(|(title, _)| title);
    writer
        .write_record(titles)
        .map_err(|cause| failed!("{cause}"))?;
    let rows = result
        .runs
        .iter()
        .flat_map(|run| run.total_and_groups().map(move |group| (run, group)));
    for (run, group) in rows {
        let values = cells(run, group, &labels)
            .into_iter()
            .map(|(_, value)| value);
        writer
            .write_record(values)
            .map_err(|cause| failed!("{cause}"))?;
    }
    writer.into_inner().map_err(|cause| failed!("{cause}"))
}

fn cells(whole: &Run, measured: Measured, labels: &BTreeSet<&String>) -> Vec<(String, String)> {
    let (queue, audit) = (measured.jobs(), measured.audit());
    let (ledger, load, environment) = (&measured.ledger, &measured.load(), &measured.environment);
    let count = |count: Option<u64>| count.map(|count| count.to_string()).unwrap_or_default();
    let known = |value: u32| count((value > 0).then_some(value.into()));
    let all_met = measured
        .requirements
        .iter()
        .map(|gate| gate.met)
        .reduce(|a, b| a && b);
    let codes: Vec<_> = measured
        .warnings
        .iter()
        .map(|warning| warning.code.name())
        .collect();
    let fixed = [
        ("name", inert(&whole.name)),
        (
            "status",
            if measured.is_unsupported() {
                "unsupported"
            } else {
                measured.status.name()
            }
            .into(),
        ),
        ("target", inert(&setup::target(whole.whole()))),
        ("connections", known(environment.connections)),
        ("pipeline", load.pipeline.to_string()),
        ("threads", known(environment.threads)),
        ("rate", number(measured.own_rate())),
        ("seconds", number(measured.seconds)),
        ("ops_per_second", number(measured.ops_per_second)),
        ("due", ledger.due.to_string()),
        ("ok", ledger.ok.to_string()),
        ("errors", ledger.errors.to_string()),
        ("lost", ledger.lost.to_string()),
        ("unsent", ledger.unsent.to_string()),
        ("retries", ledger.retries.to_string()),
        ("hits", count(ledger.hits)),
        ("misses", count(ledger.misses)),
        ("hit_rate", number(ledger.hit_rate())),
        ("bytes_sent", count(measured.bytes_sent)),
        ("bytes_received", count(measured.bytes_received)),
    ];
    let conclusions = [
        ("service_p50_us", number(measured.service_time_us.p50)),
        ("service_p99_us", number(measured.service_time_us.p99)),
        ("bottleneck", measured.bottleneck.verdict.to_string()),
        (
            "requirements_met",
            all_met.map(|met| met.to_string()).unwrap_or_default(),
        ),
        ("warnings", codes.join(" ")),
        (
            "failure",
            inert(measured.failure.as_deref().unwrap_or_default()),
        ),
    ];
    let owned = |(title, value): (&str, String)| (title.to_string(), value);
    let mut cells = Vec::from(fixed.map(owned));
    cells.extend(
        statistics(&measured.latency_us)
            .map(|(name, micros)| (format!("{name}_us"), number(micros))),
    );
    cells.extend(conclusions.map(owned));
    for &label in labels {
        cells.push((
            format!("label_{}", plain(label)),
            inert(whole.labels.get(label).map_or("", String::as_str)),
        ));
    }
    // After the labels, so that no column of an earlier version moves.
    let later = [
        (
            "memory_bytes",
            count(measured.run.and_then(Run::memory_bytes)),
        ),
        (
            "bytes_per_key",
            number(measured.run.and_then(|run| run.bytes_per_key)),
        ),
        (
            "server_cpu_us_per_op",
            number(measured.run.and_then(|run| run.server_cpu_us_per_op)),
        ),
        (
            "group",
            inert(if measured.run.is_some() {
                ""
            } else {
                measured.name()
            }),
        ),
        ("enqueued", count(queue.map(|queue| queue.enqueued))),
        ("consumed", count(queue.map(|queue| queue.consumed))),
        ("left", count(queue.and_then(|queue| queue.left))),
        ("missing", count(queue.and_then(|queue| queue.missing))),
        ("duplicates", count(queue.map(|queue| queue.duplicates))),
        (
            "queue_p50_us",
            number(measured.waits().and_then(|(_, waits)| waits.p50)),
        ),
        (
            "queue_p99_us",
            number(measured.waits().and_then(|(_, waits)| waits.p99)),
        ),
        (
            "outage_seconds",
            number(measured.run.and_then(Run::outage_seconds)),
        ),
        (
            "recovery_seconds",
            number(measured.run.and_then(|run| run.recovery.as_ref()?.seconds)),
        ),
        (
            "acknowledged_writes",
            count(audit.map(|audit| audit.acknowledged)),
        ),
        ("lost_writes", count(audit.map(|audit| audit.lost))),
        (
            "unchecked_writes",
            count(audit.map(|audit| audit.unchecked)),
        ),
        (
            "stale_reads",
            count(audit.and_then(|audit| audit.stale_reads)),
        ),
        (
            "visibility_p99_us",
            number(audit.and_then(|audit| audit.visibility_us.p99)),
        ),
        ("recall", number(measured.recall)),
        (
            "index_build_seconds",
            number(measured.index_build_seconds()),
        ),
        ("index_bytes", number(measured.index_bytes())),
    ];
    cells.extend(later.map(owned));
    cells
}

fn number(value: Option<f64>) -> String {
    value
        .filter(|value| value.is_finite())
        .map(|value| value.to_string())
        .unwrap_or_default()
}

/// A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first.
pub fn inert(text: &str) -> String {
    let is_number = text.parse::<f64>().is_ok_and(f64::is_finite);
    let is_formula = text.trim_start().starts_with(['=', '+', '-', '@']) && !is_number;
    format!("{}{}", if is_formula { "'" } else { "" }, plain(text))
}
