//! The files of `--client-stats`: one CSV for each client of each run.

use std::path::PathBuf;

use super::options::Options;
use super::stats::Row;
use super::translate::{GET, SET, WAIT};
use crate::error::Result;
use crate::report::csv::inert;
use crate::results::Run;
use crate::results::figures::{CommandResult, Interval};

pub fn path(prefix: &str, run: u64, thread: u32, client: u32) -> PathBuf {
    format!("{prefix}-{run}-{thread}-{client}.csv").into()
}

/// A client's figures for one command, among those of each client's commands in turn.
fn own<'a>(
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

/// Each column's heading and text. The latency is in seconds, and empty without a request.
fn cells(name: &str, figures: Option<&CommandResult>, is_standard: bool) -> Vec<(String, String)> {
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
        GET if is_standard => 7,
        WAIT if is_standard => 2,
        _ => 5,
    };
    all.into_iter()
        .take(shown)
        .map(|(title, text)| (format!("{} {title}", inert(name)), text))
        .collect()
}

fn file(run: &Run, client: usize, is_standard: bool) -> Result<Vec<u8>> {
    let (title, mut names) = match is_standard {
        true => ("Per-Second Benchmark Data", vec![SET, GET, WAIT]),
        false => (
            "Per-Second Benchmark Arbitrary Commands Data",
            run.total
                .commands
                .iter()
                .map(|it| it.name.as_str())
                .collect(),
        ),
    };
    let second = |interval: &Interval| -> Vec<_> {
        names
            .iter()
            .flat_map(|name| cells(name, own(run, &interval.clients, client, name), is_standard))
            .collect()
    };
    let headings = second(&Interval::default())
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
                .chain(second(interval).into_iter().map(|(_, text)| text))
                .collect(),
        );
    }
    let mut text = table(&rows);
    if is_standard {
        names.swap(0, 1);
    }
    for name in names {
        let mut rows = vec![
            vec![format!("Full-Test {name} Latency")],
            vec!["Latency (<= msec)".into(), "Percent".into()],
        ];
        let row = own(run, &run.total.clients, client, name)
            .map(Row::of_latencies)
            .transpose()?;
        let points = row.iter().flat_map(Row::distribution);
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
    rows.iter()
        .for_each(|row| writer.write_record(row).expect("memory takes every write"));
    writer.into_inner().expect("memory takes every write")
}

pub fn files(options: &Options, runs: &[Run]) -> Result<Vec<(PathBuf, Vec<u8>)>> {
    let mut files = Vec::new();
    for (prefix, (run, number)) in options
        .client_stats
        .iter()
        .cycle()
        .zip(runs.iter().zip(1..))
    {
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
