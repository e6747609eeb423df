//! Regroups the figures of runs into memtier_benchmark's sections and rows, from which every output is written.

use super::options::MemtierOptions;
use super::translate::{GET, SET, WAIT};
use crate::error::{Result, failed};
use crate::plan::{Span, line};
use crate::report::describe::distinct;
use crate::results::figures::CommandResult;
use crate::results::{Latencies, Run, Status};

/// Rates per second. A rate is `None` if it could not be measured.
#[derive(Debug, Clone, Copy, Default)]
pub struct Rates {
    pub operations: Option<f64>,
    pub hits: Option<f64>,
    pub misses: Option<f64>,
    pub moved: Option<f64>,
    pub asked: Option<f64>,
    pub lost: Option<f64>,
    pub kb_received: Option<f64>,
    pub kb_sent: Option<f64>,
}

impl Rates {
    pub fn kb(&self) -> Option<f64> {
        Some(self.kb_received? + self.kb_sent?)
    }
}

#[derive(Debug)]
pub struct StatsRow {
    /// The command that the row counts, or `None` for the row of totals.
    pub command: Option<String>,
    pub errors: u64,
    pub lost: u64,
    pub rates: Rates,
    /// The latencies of successful requests. Each command of a transaction is given the time of the entire transaction.
    pub latencies: Latencies,
}

impl StatsRow {
    /// Averages the rates and merges the latencies of these runs, for one command or, given `None`, for all.
    fn new(runs: &[&Run], command: Option<&str>) -> Result<StatsRow> {
        let rate = |count: fn(&CommandResult, RowShare) -> Option<f64>| {
            let of_run = |run: &Run| {
                let total = parts_of(run, command)
                    .try_fold(0.0, |sum, (part, share)| Some(sum + count(part, share)?))?;
                Some(total / run.total.seconds.filter(|&seconds| seconds > 0.0)?)
            };
            Some(runs.iter().copied().map(of_run).sum::<Option<f64>>()? / runs.len() as f64)
        };
        let rates = Rates {
            operations: rate(|part, share| Some((part.ok * share.commands) as f64)),
            hits: rate(|part, share| Some(share.of(part.hits.or(Some(0)))? as f64)),
            misses: rate(|part, share| Some(share.of(part.misses.or(Some(0)))? as f64)),
            moved: rate(|part, share| Some((part.moved? * share.commands) as f64)),
            asked: rate(|part, share| Some((part.asked? * share.commands) as f64)),
            lost: rate(|part, share| Some((part.lost * share.commands) as f64)),
            kb_received: rate(|part, share| Some(share.of(part.bytes_received)? as f64 / 1024.0)),
            kb_sent: rate(|part, share| Some(share.of(part.bytes_sent)? as f64 / 1024.0)),
        };
        let mut row = StatsRow {
            command: command.map(Into::into),
            errors: 0,
            lost: 0,
            rates,
            latencies: Latencies::default(),
        };
        for (part, share) in runs.iter().flat_map(|run| parts_of(run, command)) {
            row.errors += part.errors * share.commands;
            row.lost += part.lost * share.commands;
            let latencies = StatsRow::of_latencies(part)?.latencies;
            for _ in 0..share.commands {
                row.latencies.add(&latencies);
            }
        }
        Ok(row)
    }

    pub fn of_latencies(part: &CommandResult) -> Result<StatsRow> {
        let latencies = Latencies::decode(&part.histogram, &part.latency_us)
            .map_err(|cause| failed!("{cause}"))?;
        Ok(StatsRow {
            command: None,
            errors: 0,
            lost: 0,
            rates: Rates::default(),
            latencies,
        })
    }

    /// Returns the row's label, such as `Hgetalls` for HGETALL, or `Gets#2` for a second `--command` with GET.
    pub fn label(&self) -> String {
        let Some(command) = &self.command else {
            return "Totals".into();
        };
        let (name, line) = command.split_at(command.rfind('#').unwrap_or(command.len()));
        let mut letters = name.chars();
        let first: String = letters.next().into_iter().collect();
        format!("{first}{}s{line}", letters.as_str().to_lowercase())
    }

    pub fn mean_millis(&self) -> Option<f64> {
        self.latencies.mean().map(|nanos| nanos / 1e6)
    }

    pub fn millis_at(&self, percentile: f64) -> Option<f64> {
        self.latencies.percentile(percentile).map(Span::as_millis)
    }

    /// Returns pairs of a percentile and its latency in milliseconds: ten steps for each halving of the tail, then the
    /// maximum.
    pub fn distribution(&self) -> Vec<(f64, f64)> {
        let Some(max) = self.millis_at(100.0) else {
            return Vec::new();
        };
        let percentile = |step: i32| {
            100.0 - 100.0 * 0.5f64.powi(step / 10) * (1.0 - f64::from(step % 10) / 20.0)
        };
        let mut points = Vec::new();
        for percentile in (0..400).map(percentile) {
            let millis = self.millis_at(percentile).unwrap_or(max);
            points.push((percentile, millis));
            if millis >= max {
                break;
            }
        }
        points.push((100.0, max));
        points
    }

    /// Encodes the row's latency histogram in microseconds, which is memtier_benchmark's unit.
    pub fn encoded_micros(&self) -> String {
        let mut micros = Latencies::default();
        for bucket in self.latencies.histogram().iter_recorded() {
            micros.record(
                Span((bucket.value_iterated_to() + 500) / 1000),
                bucket.count_at_value(),
            );
        }
        micros.encode()
    }
}

/// How many of an operation's commands count in one row. A transaction's commands are spread over several rows.
#[derive(Debug, Clone, Copy)]
pub struct RowShare {
    pub commands: u64,
    covers_operation: bool,
}

impl RowShare {
    /// Returns `count` only if the row covers the entire operation, since bytes and hits are not recorded for each
    /// command.
    pub fn of(self, count: Option<u64>) -> Option<u64> {
        if self.covers_operation { count } else { None }
    }

    /// Returns the part of `operation` that counts in the row of `command`, or `None` if no part does.
    pub fn find(run: &Run, operation: &str, command: Option<&str>) -> Option<RowShare> {
        let names = row_names(run, operation);
        let commands = names
            .iter()
            .filter(|name| command.is_none_or(|wanted| wanted == *name))
            .count();
        (commands > 0).then_some(RowShare {
            commands: commands as u64,
            covers_operation: commands == names.len(),
        })
    }
}

/// Returns the names of the rows that an operation counts in: its name, or for a transaction the name of each command.
fn row_names(run: &Run, operation: &str) -> Vec<String> {
    let mut operations = run.plan.groups[0].operations().iter();
    // A MONITOR log can make very many operations, so search them only if this one could be a transaction.
    if !run.plan.target.layout.is_partitioned() && !operation.contains('+') {
        return vec![operation.into()];
    }
    match operations.find(|candidate| candidate.steps.len() > 1 && candidate.name == operation) {
        Some(transaction) => transaction
            .steps
            .iter()
            .map(|step| line::command_name(&step.send))
            .collect(),
        None => vec![operation.into()],
    }
}

fn parts_of<'a>(
    run: &'a Run,
    command: Option<&'a str>,
) -> impl Iterator<Item = (&'a CommandResult, RowShare)> {
    run.total
        .commands
        .iter()
        .filter_map(move |part| Some((part, RowShare::find(run, &part.name, command)?)))
}

#[derive(Debug)]
pub struct StatsSection<'a> {
    pub title: String,
    pub runs: Vec<&'a Run>,
    /// One row for each command, then the row of totals.
    pub rows: Vec<StatsRow>,
}

impl<'a> StatsSection<'a> {
    pub fn new(
        options: &MemtierOptions,
        title: String,
        runs: Vec<&'a Run>,
    ) -> Result<StatsSection<'a>> {
        let always_shown: &[&str] = if options.commands.is_empty() {
            &[SET, GET, WAIT]
        } else {
            &[]
        };
        let sent = runs.iter().flat_map(|run| {
            run.total
                .commands
                .iter()
                .flat_map(|part| row_names(run, &part.name))
        });
        let names = distinct(always_shown.iter().map(ToString::to_string).chain(sent));
        let rows = names
            .iter()
            .map(|name| Some(name.as_str()))
            .chain([None])
            .map(|name| StatsRow::new(&runs, name));
        Ok(StatsSection {
            title,
            rows: rows.collect::<Result<_>>()?,
            runs,
        })
    }

    /// Returns the start and end of the measured time, in seconds since the Unix epoch.
    pub fn period(&self) -> Option<(f64, f64)> {
        let (first, last) = (self.runs.first()?, self.runs.last()?);
        Some((
            first.total.started_at? + first.total.measured_span()?.start,
            last.total.started_at? + last.total.measured_span()?.end,
        ))
    }

    pub fn was_interrupted(&self) -> bool {
        self.runs
            .iter()
            .any(|run| run.total.status == Status::Interrupted)
    }
}

/// Returns one section for a single run. Several runs get sections for the best, the worst and their average.
pub fn sections<'a>(options: &MemtierOptions, runs: &'a [Run]) -> Result<Vec<StatsSection<'a>>> {
    let mut ranked: Vec<_> = runs.iter().collect();
    let rate = |run: &Run| run.total.ops_per_second.unwrap_or(0.0);
    ranked.sort_by(|a, b| rate(a).total_cmp(&rate(b)));
    let (Some(&worst), Some(&best)) = (ranked.first(), ranked.last()) else {
        return Ok(Vec::new());
    };
    let mut titled_runs = Vec::new();
    if options.run_count == 1 {
        titled_runs.push(("ALL STATS".into(), vec![best]));
    } else {
        if options.all_runs {
            for (run, number) in runs.iter().zip(1..) {
                titled_runs.push((format!("RUN #{number} RESULTS"), vec![run]));
            }
        }
        titled_runs.push(("BEST RUN RESULTS".into(), vec![best]));
        titled_runs.push(("WORST RUN RESULTS".into(), vec![worst]));
        titled_runs.push((
            format!("AGGREGATED AVERAGE RESULTS ({} runs)", runs.len()),
            runs.iter().collect(),
        ));
    }
    titled_runs
        .into_iter()
        .map(|(title, runs)| StatsSection::new(options, title, runs))
        .collect()
}
