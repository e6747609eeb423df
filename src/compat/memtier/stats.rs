//! Runs regrouped as memtier_benchmark's sections and rows, from which every output is written.

use super::options::Options;
use super::translate::{GET, SET, WAIT};
use crate::error::{Result, failed};
use crate::plan::{Span, line};
use crate::report::describe::distinct;
use crate::results::figures::CommandResult;
use crate::results::{Latencies, Run, Status};

/// Rates per second. Those that are absent could not be measured.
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
pub struct Row {
    /// The name of the operations behind it, or none for the totals.
    pub command: Option<String>,
    pub errors: u64,
    pub lost: u64,
    pub rates: Rates,
    /// Successes only; nothing else is counted. A command of a transaction has the time of the whole.
    pub latencies: Latencies,
}

impl Row {
    /// The mean rates and the joint latencies, over these runs, of one command or of all.
    fn new(runs: &[&Run], command: Option<&str>) -> Result<Row> {
        let rate = |count: fn(&CommandResult, Share) -> Option<f64>| {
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
        let mut row = Row {
            command: command.map(Into::into),
            errors: 0,
            lost: 0,
            rates,
            latencies: Latencies::default(),
        };
        for (part, share) in runs.iter().flat_map(|run| parts_of(run, command)) {
            row.errors += part.errors * share.commands;
            row.lost += part.lost * share.commands;
            let latencies = Row::of_latencies(part)?.latencies;
            (0..share.commands).for_each(|_| row.latencies.add(&latencies));
        }
        Ok(row)
    }

    pub fn of_latencies(part: &CommandResult) -> Result<Row> {
        let latencies = Latencies::decode(&part.histogram, &part.latency_us)
            .map_err(|cause| failed!("{cause}"))?;
        Ok(Row {
            command: None,
            errors: 0,
            lost: 0,
            rates: Rates::default(),
            latencies,
        })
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

/// How much of an operation belongs in a row.
#[derive(Debug, Clone, Copy)]
pub struct Share {
    pub commands: u64,
    is_whole: bool,
}

impl Share {
    /// A count that is known for whole operations only.
    pub fn of(self, count: Option<u64>) -> Option<u64> {
        count.filter(|_| self.is_whole)
    }

    /// `None` if the operations of this name have nothing for the row of this command.
    pub fn find(run: &Run, operation: &str, command: Option<&str>) -> Option<Share> {
        let names = names_in(run, operation);
        let commands = names
            .iter()
            .filter(|name| command.is_none_or(|own| own == *name))
            .count();
        (commands > 0).then_some(Share {
            commands: commands as u64,
            is_whole: commands == names.len(),
        })
    }
}

/// The rows that an operation counts in: its own, or for a transaction one for each of its commands.
fn names_in(run: &Run, operation: &str) -> Vec<String> {
    let operations = run.plan.groups[0].operations().iter();
    // A log's lines can be too many to search for nothing.
    let may_be_one = run.plan.target.layout.is_partitioned() || operation.contains('+');
    match operations
        .take_while(|_| may_be_one)
        .filter(|own| own.steps.len() > 1)
        .find(|own| own.name == operation)
    {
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
) -> impl Iterator<Item = (&'a CommandResult, Share)> {
    run.total
        .commands
        .iter()
        .filter_map(move |part| Some((part, Share::find(run, &part.name, command)?)))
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
        let usual = [SET, GET, WAIT]
            .into_iter()
            .filter(|_| options.commands.is_empty())
            .map(String::from);
        let sent = runs.iter().flat_map(|run| {
            run.total
                .commands
                .iter()
                .flat_map(|part| names_in(run, &part.name))
        });
        let names = distinct(usual.chain(sent));
        let rows = names
            .iter()
            .map(|name| Some(name.as_str()))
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

/// One section for a single run; for several, the best, the worst and their average.
pub fn sections<'a>(options: &Options, runs: &'a [Run]) -> Result<Vec<Section<'a>>> {
    let mut ranked: Vec<_> = runs.iter().collect();
    ranked.sort_by(|a, b| {
        a.total
            .ops_per_second
            .unwrap_or(0.0)
            .total_cmp(&b.total.ops_per_second.unwrap_or(0.0))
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
