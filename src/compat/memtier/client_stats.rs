//! The files of `--client-stats`: one CSV for each client of each run.

use std::path::PathBuf;

use super::options::MemtierOptions;
use super::stats::StatsRow;
use super::translate::{GET, SET, WAIT};
use crate::error::Result;
use crate::report::csv::safe_cell;
use crate::results::Run;
use crate::results::figures::{CommandResult, Interval};

pub fn path(prefix: &str, run: u64, thread: u32, client: u32) -> PathBuf {
    format!("{prefix}-{run}-{thread}-{client}.csv").into()
}

/// Finds one client's figures for one command in `all`, which lists every command of the first client, then of the
/// second, and so on.
fn client_figures<'a>(
    run: &Run,
    all: &'a [CommandResult],
    client: usize,
    name: &str,
) -> Option<&'a CommandResult> {
    let row = run
        .total
        .commands
        .iter()
        .position(|command| command.name == name)?;
    all.get(client * run.total.commands.len() + row)
}

/// Returns the heading and text of each column for one command. The latency is in seconds, and empty if there was no
/// request.
fn cells(name: &str, figures: Option<&CommandResult>, is_set_get: bool) -> Vec<(String, String)> {
    let count = |field: fn(&CommandResult) -> Option<u64>| figures.and_then(field).unwrap_or(0);
    let (sent, received) = (count(|it| it.bytes_sent), count(|it| it.bytes_received));
    let mean = figures
        .and_then(|it| it.latency_us.mean)
        .map(|micros| format!("{:.6}", micros / 1e6));
    let all = [
        ("Requests", count(|it| Some(it.ok)).to_string()),
        ("Average Latency", mean.unwrap_or_default()),
        ("Total Bytes", (sent + received).to_string()),
        ("Total Bytes TX", sent.to_string()),
        ("Total Bytes RX", received.to_string()),
        ("Misses", count(|it| it.misses).to_string()),
        ("Hits", count(|it| it.hits).to_string()),
    ];
    let shown = match name {
        GET if is_set_get => 7,
        WAIT if is_set_get => 2,
        _ => 5,
    };
    all.into_iter()
        .take(shown)
        .map(|(title, text)| (format!("{} {title}", safe_cell(name)), text))
        .collect()
}

fn file(run: &Run, client: usize, is_set_get: bool) -> Result<Vec<u8>> {
    let (title, mut names) = if is_set_get {
        ("Per-Second Benchmark Data", vec![SET, GET, WAIT])
    } else {
        let names = run.total.commands.iter().map(|it| it.name.as_str());
        (
            "Per-Second Benchmark Arbitrary Commands Data",
            names.collect(),
        )
    };
    let interval_cells = |interval: &Interval| -> Vec<_> {
        names
            .iter()
            .flat_map(|name| {
                cells(
                    name,
                    client_figures(run, &interval.clients, client, name),
                    is_set_get,
                )
            })
            .collect()
    };
    let headings = interval_cells(&Interval::default())
        .into_iter()
        .map(|(heading, _)| heading);
    let mut rows = vec![
        vec![title.to_owned()],
        ["Second".into()].into_iter().chain(headings).collect(),
    ];
    for (number, interval) in run.total.timeline.iter().enumerate() {
        rows.push(
            [number.to_string()]
                .into_iter()
                .chain(interval_cells(interval).into_iter().map(|(_, text)| text))
                .collect(),
        );
    }
    let mut text = table(&rows);
    if is_set_get {
        // memtier_benchmark lists GET's distribution before SET's.
        names.swap(0, 1);
    }
    for name in names {
        let mut rows = vec![
            vec![format!("Full-Test {name} Latency")],
            vec!["Latency (<= msec)".into(), "Percent".into()],
        ];
        let row = client_figures(run, &run.total.clients, client, name)
            .map(StatsRow::of_latencies)
            .transpose()?;
        let points = row.iter().flat_map(StatsRow::distribution);
        rows.extend(
            points.map(|(percent, millis)| vec![format!("{millis:8.3}"), format!("{percent:.3}")]),
        );
        text.push(b'\n');
        text.extend(table(&rows));
    }
    Ok(text)
}

fn table(rows: &[Vec<String>]) -> Vec<u8> {
    let mut writer = csv::WriterBuilder::new()
        .flexible(true)
        .from_writer(Vec::new());
    for row in rows {
        writer.write_record(row).expect("memory takes every write");
    }
    writer.into_inner().expect("memory takes every write")
}

pub fn files(options: &MemtierOptions, runs: &[Run]) -> Result<Vec<(PathBuf, Vec<u8>)>> {
    let mut files = Vec::new();
    let Some(prefix) = &options.client_stats else {
        return Ok(files);
    };
    for (run, number) in runs.iter().zip(1..) {
        for client in 0..options.threads * options.clients {
            let path = path(
                prefix,
                number,
                client / options.clients,
                client % options.clients,
            );
            files.push((
                path,
                file(run, client as usize, options.commands.is_empty())?,
            ));
        }
    }
    Ok(files)
}
