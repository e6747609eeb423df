//! Writes a result as CSV, with a row for each run, for each of its named groups, and for each function of a profile.
//! A figure that was not measured is an empty cell. A check has a row for each finding instead, and a trend
//! one for each point.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZero;

use super::describe::{setup, statistics};
use super::escape_controls;
use crate::error::{Result, failed};
use crate::results::answers::Figure;
use crate::results::check::Finding;
use crate::results::labels::SIDE;
use crate::results::profile_comparison::FunctionComparison;
use crate::results::trend::{Change, Point, Series, Trend};
use crate::results::{Measured, ResultFile, Run};

pub fn render(result: &ResultFile) -> Result<Vec<u8>> {
    let written = match (&result.check, &result.trend) {
        (Some(check), _) => write_findings(&check.findings),
        (_, Some(trend)) => write_points(trend),
        _ => write(result),
    };
    written.map_err(|cause| failed!("{cause}"))
}

fn write_findings(findings: &[Finding]) -> Result<Vec<u8>, Box<dyn std::error::Error>> {
    let row = |finding: &Finding| {
        let mut row = CsvRecord::default();
        row.text("side", &finding.side);
        row.text("kind", finding.kind.name());
        row.optional("command", finding.command.as_ref());
        row.optional("pattern", finding.pattern.as_ref());
        row.count("count", finding.count);
        row.optional("line", finding.line);
        row.optional("file", finding.file.as_ref());
        row.text("detail", &finding.detail);
        row.optional("example", finding.example.as_ref());
        row
    };
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record(row(&Finding::default()).titles)?;
    for finding in findings {
        writer.write_record(row(finding).values)?;
    }
    Ok(writer.into_inner()?)
}

fn write_points(trend: &Trend) -> Result<Vec<u8>, Box<dyn std::error::Error>> {
    let row = |series: &Series, point: &Point, change: Option<&Change>| {
        let mut row = CsvRecord::default();
        row.text("name", &series.name);
        row.text("metric", &series.metric);
        row.optional("baseline", series.baseline.as_ref());
        row.text("file", &point.file);
        row.number("started_at", Some(point.started_at));
        row.optional("commit", point.commit.as_ref());
        row.number("value", Some(point.value));
        row.number("level", Some(point.level));
        row.number("change_ratio", change.map(|change| change.ratio));
        row.optional("change_cause", change.map(|change| change.cause));
        row
    };
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record(row(&Series::default(), &Point::default(), None).titles)?;
    for (index, series) in trend.series.iter().enumerate() {
        for point in &series.points {
            let change = trend
                .changes_of(index)
                .find(|change| change.file == point.file);
            writer.write_record(row(series, point, change).values)?;
        }
    }
    Ok(writer.into_inner()?)
}

fn write(result: &ResultFile) -> Result<Vec<u8>, Box<dyn std::error::Error>> {
    let runs = &result.runs;
    let labels = runs.iter().flat_map(|run| run.labels.keys()).collect();
    let mut writer = csv::Writer::from_writer(Vec::new());
    let blank = Run::default();
    let run_titles = row(&blank, blank.measured_total(), &labels).titles;
    let no_function = function_cells(None, None);
    let no_last_cells = last_cells(blank.measured_total());
    writer.write_record(
        run_titles
            .iter()
            .chain(&no_function.titles)
            .chain(&no_last_cells.titles),
    )?;
    for run in runs {
        for measured in run.total_and_groups() {
            writer.write_record(
                row(run, measured, &labels)
                    .values
                    .iter()
                    .chain(&no_function.values)
                    .chain(&last_cells(measured).values),
            )?;
        }
    }

    // A function's row has only the cells that say which test and side it is about.
    let mut write_function = |test: &str, labels: &BTreeMap<String, String>, cells: CsvRecord| {
        let key = |title: &String| match title.strip_prefix("label_") {
            Some(label) => labels
                .get(label)
                .map_or(String::new(), |value| safe_cell(value)),
            None if title == "name" => safe_cell(test),
            None => String::new(),
        };
        writer.write_record(
            run_titles
                .iter()
                .map(key)
                .chain(cells.values)
                .chain(no_last_cells.values.clone()),
        )
    };
    for row in &result.profile_comparisons {
        let side = BTreeMap::from([(SIDE.into(), row.candidate.clone())]);
        write_function(
            &row.test,
            &side,
            function_cells(
                Some((&row.name, &row.module, row.candidate_ns_per_op)),
                Some(row),
            ),
        )?;
    }
    for run in runs
        .iter()
        .filter(|_| result.profile_comparisons.is_empty())
    {
        for cost in run
            .cpu_profile
            .iter()
            .flat_map(|profile| &profile.functions)
        {
            write_function(
                &run.name,
                &run.labels,
                function_cells(Some((&cost.name, &cost.module, cost.ns_per_op)), None),
            )?;
        }
    }
    Ok(writer.into_inner()?)
}

/// The cells about a function, which is given by its name, its module and its time. They are empty in the row of a run.
fn function_cells(
    function: Option<(&str, &str, f64)>,
    compared: Option<&FunctionComparison>,
) -> CsvRecord {
    let mut row = CsvRecord::default();
    row.optional("function", function.map(|it| it.0));
    row.optional("module", function.map(|it| it.1));
    row.number("ns_per_op", function.map(|it| it.2));
    row.number(
        "baseline_ns_per_op",
        compared.map(|it| it.baseline_ns_per_op),
    );
    row.number("change_low_ns", compared.and_then(|it| it.low));
    row.number("change_high_ns", compared.and_then(|it| it.high));
    row.optional("function_verdict", compared.map(|it| it.verdict));
    row
}

/// The cells that follow those about a function. New columns go at the end of these, so that no released one moves.
fn last_cells(measured: Measured) -> CsvRecord {
    let mut row = CsvRecord::default();
    let connecting = measured.connecting.as_ref();
    row.optional("connections_opened", connecting.map(|it| it.opened));
    row.optional("connections_refused", connecting.map(|it| it.refused));
    row.number(
        "connect_p50_us",
        connecting.and_then(|it| it.latency_us.p50),
    );
    row.number(
        "connect_p99_us",
        connecting.and_then(|it| it.latency_us.p99),
    );
    for &figure in Figure::ALL
        .iter()
        .filter(|figure| figure.timed_work().is_some())
    {
        row.number(figure.name(), measured.figure(figure));
    }
    row.number(
        "maintenance_p99_us",
        measured.figure(Figure::MaintenanceP99),
    );
    row.number("peak_buffer_bytes", measured.figure(Figure::PeakBuffers));
    row
}

/// The cells of one row, with the titles of their columns.
#[derive(Default)]
struct CsvRecord {
    titles: Vec<String>,
    values: Vec<String>,
}

impl CsvRecord {
    fn text(&mut self, title: &str, text: &str) {
        self.titles.push(title.into());
        self.values.push(safe_cell(text));
    }

    fn optional(&mut self, title: &str, value: Option<impl ToString>) {
        self.text(title, &value.map(|it| it.to_string()).unwrap_or_default());
    }

    fn count(&mut self, title: &str, count: u64) {
        self.text(title, &count.to_string());
    }

    fn number(&mut self, title: &str, value: Option<f64>) {
        self.optional(title, value.filter(|value| value.is_finite()));
    }
}

/// The row for `measured`, which is the total of `run` or one of its named groups.
fn row(run: &Run, measured: Measured, labels: &BTreeSet<&String>) -> CsvRecord {
    let ledger = &measured.ledger;
    let environment = &measured.environment;
    let mut row = CsvRecord::default();
    row.text("name", &run.name);
    if measured.is_unsupported() {
        row.text("status", "unsupported");
    } else {
        row.text("status", measured.status.name());
    }
    row.text("target", &setup::target(run.measured_total()));
    row.optional("connections", NonZero::new(environment.connections));
    row.count("pipeline", measured.load().pipeline.into());
    row.optional("threads", NonZero::new(environment.threads));
    row.number("rate", measured.local_rate());
    row.number("seconds", measured.seconds);
    row.number("ops_per_second", measured.ops_per_second);
    row.count("due", ledger.due);
    row.count("ok", ledger.ok);
    row.count("errors", ledger.errors);
    row.count("lost", ledger.lost);
    row.count("unsent", ledger.unsent);
    row.count("retries", ledger.retries);
    row.optional("hits", ledger.hits);
    row.optional("misses", ledger.misses);
    row.number("hit_rate", ledger.hit_rate());
    row.optional("bytes_sent", measured.bytes_sent);
    row.optional("bytes_received", measured.bytes_received);
    for (name, micros) in statistics(&measured.latency_us) {
        row.number(&format!("{name}_us"), micros);
    }
    row.number("service_p50_us", measured.service_time_us.p50);
    row.number("service_p99_us", measured.service_time_us.p99);
    row.text("bottleneck", measured.bottleneck.verdict.name());
    let met = measured.requirements.iter().map(|gate| gate.met);
    row.optional("requirements_met", met.reduce(|a, b| a && b));
    let codes: Vec<_> = measured.warnings.iter().map(|it| it.code.name()).collect();
    row.text("warnings", &codes.join(" "));
    row.optional("failure", measured.failure.as_ref());
    for &label in labels {
        row.optional(
            &format!("label_{}", escape_controls(label)),
            run.labels.get(label),
        );
    }
    add_newer_columns(&mut row, measured);
    row
}

/// Adds the columns that came in later versions. They follow the labels, so that no older column moves.
fn add_newer_columns(row: &mut CsvRecord, measured: Measured) {
    // This is `None` in the row of a named group, which has no figures of the server.
    let run = measured.run;
    row.optional("memory_bytes", run.and_then(Run::memory_bytes));
    row.number("bytes_per_key", run.and_then(|run| run.bytes_per_key));
    let server_cpu = run.and_then(|run| run.server_cpu_us_per_op);
    row.number("server_cpu_us_per_op", server_cpu);
    row.text("group", if run.is_some() { "" } else { measured.name() });

    let queue = measured.jobs();
    row.optional("enqueued", queue.map(|queue| queue.enqueued));
    row.optional("consumed", queue.map(|queue| queue.consumed));
    row.optional("left", queue.and_then(|queue| queue.left));
    row.optional("missing", queue.and_then(|queue| queue.missing));
    row.optional("duplicates", queue.map(|queue| queue.duplicates));
    let waits = measured.waits().map(|(_, summary)| summary);
    row.number("queue_p50_us", waits.and_then(|waits| waits.p50));
    row.number("queue_p99_us", waits.and_then(|waits| waits.p99));

    row.number("outage_seconds", run.and_then(Run::outage_seconds));
    let recovery = run.and_then(|run| run.recovery.as_ref());
    row.number("recovery_seconds", recovery.and_then(|it| it.seconds));
    let audit = measured.audit();
    row.optional("acknowledged_writes", audit.map(|audit| audit.acknowledged));
    row.optional("lost_writes", audit.map(|audit| audit.lost));
    row.optional("unchecked_writes", audit.map(|audit| audit.unchecked));
    row.optional("stale_reads", audit.and_then(|audit| audit.stale_reads));
    let visibility = audit.and_then(|audit| audit.visibility_us.p99);
    row.number("visibility_p99_us", visibility);

    row.number("recall", measured.recall);
    row.number("index_build_seconds", measured.index_build_seconds());
    row.number("index_bytes", measured.index_bytes());

    row.optional("latency_clock", measured.latency_clock);
    row.number("seen_p50_us", measured.seen_latency_us.p50);
    row.number("seen_p99_us", measured.seen_latency_us.p99);
    row.optional("turns_left_out", measured.turns_left_out);
    for figure in [
        Figure::Rss,
        Figure::PeakRss,
        Figure::Fragmentation,
        Figure::CopyOnWrite,
        Figure::ForkTime,
    ] {
        row.number(figure.name(), run.and_then(|run| run.memory_figure(figure)));
    }
    let stalls = run.and_then(|run| run.stalls.as_ref());
    row.optional("stalls", stalls.map(Vec::len));
    row.number(
        "stalls_total_seconds",
        stalls.map(|stalls| stalls.iter().fold(0.0, |sum, stall| sum + stall.seconds)),
    );
}

/// Makes untrusted text safe for a cell. A spreadsheet runs a cell that starts like a formula,
/// unless an apostrophe comes first.
pub fn safe_cell(text: &str) -> String {
    let is_number = text.parse::<f64>().is_ok_and(f64::is_finite);
    let is_formula = text.trim_start().starts_with(['=', '+', '-', '@']) && !is_number;
    format!(
        "{}{}",
        if is_formula { "'" } else { "" },
        escape_controls(text)
    )
}
