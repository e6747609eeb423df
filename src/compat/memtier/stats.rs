//! Runs regrouped as memtier_benchmark's sections and rows, from which every output is written.

use super::options::Options;
use super::translate::{GET, SET, WAIT};
use crate::error::{Error, Result};
use crate::plan::Span;
use crate::results::run::CommandResult;
use crate::results::{Latencies, Run, Status};

/// Rates per second. Those that are absent could not be measured.
#[derive(Debug, Clone, Copy, Default)]
pub struct Rates {
    pub operations: Option<f64>,
    pub hits: Option<f64>,
    pub misses: Option<f64>,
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
pub struct Row {
    /// The name of the operations behind it, or none for the totals.
    pub command: Option<String>,
    pub errors: u64,
    pub lost: u64,
    pub rates: Rates,
    /// Successes only; nothing else is counted.
    pub latencies: Latencies,
}

impl Row {
    /// The mean rates and the joint latencies, over these runs, of one command or of all.
    fn new(runs: &[&Run], command: Option<&str>) -> Result<Row> {
        let rate = |count: fn(&CommandResult) -> Option<f64>| {
            let of_run = |run: &Run| {
                let total =
                    parts_of(run, command).try_fold(0.0, |sum, part| Some(sum + count(part)?))?;
                Some(total / run.seconds.filter(|&seconds| seconds > 0.0)?)
            };
            Some(runs.iter().copied().map(of_run).sum::<Option<f64>>()? / runs.len() as f64)
        };
        let rates = Rates {
            operations: rate(|part| Some(part.ok as f64)),
            hits: rate(|part| Some(part.hits.unwrap_or(0) as f64)),
            misses: rate(|part| Some(part.misses.unwrap_or(0) as f64)),
            lost: rate(|part| Some(part.lost as f64)),
            kb_received: rate(|part| Some(part.bytes_received? as f64 / 1024.0)),
            kb_sent: rate(|part| Some(part.bytes_sent? as f64 / 1024.0)),
        };
        let mut row = Row {
            command: command.map(Into::into),
            errors: 0,
            lost: 0,
            rates,
            latencies: Latencies::default(),
        };
        for part in runs.iter().flat_map(|run| parts_of(run, command)) {
            row.errors += part.errors;
            row.lost += part.lost;
            row.latencies
                .add(&Latencies::decode(&part.histogram, &part.latency_us).map_err(Error::Failed)?);
        }
        Ok(row)
    }

    /// `Hgetalls` for HGETALL, and `Gets#2` for a second line of GET.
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

    /// Percentiles with their milliseconds: ten steps for each halving of the tail, then the maximum.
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

    /// The same histogram in microseconds, which is memtier_benchmark's unit.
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

fn parts_of<'a>(run: &'a Run, command: Option<&'a str>) -> impl Iterator<Item = &'a CommandResult> {
    run.commands
        .iter()
        .filter(move |part| command.is_none_or(|name| part.name == name))
}

#[derive(Debug)]
pub struct Section<'a> {
    pub title: String,
    pub runs: Vec<&'a Run>,
    /// The totals come last.
    pub rows: Vec<Row>,
}

impl<'a> Section<'a> {
    pub fn new(options: &Options, title: String, runs: Vec<&'a Run>) -> Result<Section<'a>> {
        let mut names = if options.commands.is_empty() {
            vec![SET, GET, WAIT]
        } else {
            Vec::new()
        };
        for operation in runs.iter().flat_map(|run| &run.commands) {
            if !names.contains(&operation.name.as_str()) {
                names.push(&operation.name);
            }
        }
        let rows = names
            .into_iter()
            .map(Some)
            .chain([None])
            .map(|name| Row::new(&runs, name));
        Ok(Section {
            title,
            rows: rows.collect::<Result<_>>()?,
            runs,
        })
    }

    /// The measured time, in seconds since the Unix epoch.
    pub fn period(&self) -> Option<(f64, f64)> {
        let (first, last) = (self.runs.first()?, self.runs.last()?);
        Some((
            first.started_at? + first.measured_span()?.start,
            last.started_at? + last.measured_span()?.end,
        ))
    }

    pub fn was_interrupted(&self) -> bool {
        self.runs
            .iter()
            .any(|run| run.status == Status::Interrupted)
    }
}

/// One section for a single run; for several, the best, the worst and their average.
pub fn sections<'a>(options: &Options, runs: &'a [Run]) -> Result<Vec<Section<'a>>> {
    let mut ranked: Vec<_> = runs.iter().collect();
    ranked.sort_by(|a, b| {
        a.ops_per_second
            .unwrap_or(0.0)
            .total_cmp(&b.ops_per_second.unwrap_or(0.0))
    });
    let (Some(&worst), Some(&best)) = (ranked.first(), ranked.last()) else {
        return Ok(Vec::new());
    };
    let mut groups = Vec::new();
    if options.run_count == 1 {
        groups.push(("ALL STATS".into(), vec![best]));
    } else {
        let each = runs.iter().zip(1..).filter(|_| options.all_runs);
        groups.extend(each.map(|(run, number)| (format!("RUN #{number} RESULTS"), vec![run])));
        groups.push(("BEST RUN RESULTS".into(), vec![best]));
        groups.push(("WORST RUN RESULTS".into(), vec![worst]));
        groups.push((
            format!("AGGREGATED AVERAGE RESULTS ({} runs)", runs.len()),
            runs.iter().collect(),
        ));
    }
    groups
        .into_iter()
        .map(|(title, runs)| Section::new(options, title, runs))
        .collect()
}
