//! Divides a request's time at each concurrency into parts that add up, and writes the findings.

use super::{Against, Concurrency, has_round_trips};
use crate::experiment::stats::median;
use crate::experiment::words::{rate, time};
use crate::plan::setting::TRIALS;
use crate::plan::{Plan, line};
use crate::results::answers::{Level, Share};
use crate::results::{Explanation, Measured, Run};

const PARTS: [&str; 5] = [
    "client and socket",
    "network and server I/O",
    "command's work",
    "waiting for I/O",
    "waiting for the command",
];
/// A command whose cost grows by this factor with concurrency is taken to be waiting for other commands.
const CONTENTION_GROWTH: f64 = 2.0;
/// A command that takes less of the total than this is not what holds requests up.
const NOTABLE_SHARE: f64 = 0.2;
/// The null server's replies count as the right size if the target's bytes are at least this share of them.
const ALIKE_BYTES: f64 = 0.8;

/// The median and the extremes of one figure over the trials. The median keeps one disturbed trial from
/// deciding the result.
#[derive(Clone, Copy)]
struct TrialRange {
    median: f64,
    least: f64,
    most: f64,
}

impl TrialRange {
    /// Returns the difference of the medians, if every trial of this figure is above every trial of
    /// `other`.
    fn clear_excess(self, other: TrialRange) -> Option<f64> {
        (self.least > other.most).then_some(self.median - other.median)
    }
}

/// The runs at one concurrency.
#[derive(Clone, Copy)]
struct Timings<'a> {
    concurrency: &'a Concurrency,
    runs: &'a [Run],
}

impl Timings<'_> {
    fn figure(
        self,
        against: Against,
        read: impl Fn(Measured) -> Option<f64>,
    ) -> Option<TrialRange> {
        let values = || {
            self.concurrency.runs[against as usize]
                .iter()
                .filter_map(|&index| read(self.runs[index].group(0)))
        };
        Some(TrialRange {
            median: median(values())?,
            least: values().reduce(f64::min)?,
            most: values().reduce(f64::max)?,
        })
    }

    fn latency(self, against: Against) -> Option<TrialRange> {
        self.figure(against, |measured| measured.latency_us.mean)
    }

    fn throughput(self, against: Against) -> Option<f64> {
        self.figure(against, |measured| measured.judged_throughput())
            .map(|figure| figure.median)
    }

    /// The target's bytes per operation as a share of the null server's, which can only guess a
    /// reply's size. A share near or above 1 counts as 1.
    fn byte_share(self) -> f64 {
        let bytes = |measured: Measured| {
            Some(
                (measured.bytes_sent? + measured.bytes_received?) as f64
                    / measured.ledger.ok as f64,
            )
        };
        let both = self
            .figure(Against::Real, bytes)
            .zip(self.figure(Against::Null, bytes));
        both.map(|(real, null)| real.median / null.median)
            .filter(|&share| share < ALIKE_BYTES)
            .unwrap_or(1.0)
    }

    /// Returns the time that the real command's larger request and reply add on the null server.
    fn bytes_cost(self, read: fn(Measured) -> Option<f64>) -> f64 {
        let both = self
            .figure(Against::Null, read)
            .zip(self.figure(Against::NullNoop, read));
        both.and_then(|(real, noop)| real.clear_excess(noop))
            .unwrap_or(0.0)
            * self.byte_share()
    }

    /// A request's time in the client and the socket.
    fn client_time(self) -> Option<f64> {
        match self.byte_share() {
            1.0 => Some(self.latency(Against::Null)?.median),
            _ => Some(
                self.latency(Against::NullNoop)?.median
                    + self.bytes_cost(|measured| measured.latency_us.mean),
            ),
        }
    }

    /// Estimates a time as it would be if the server's work on the command were free. That is the time of
    /// doing nothing on the target, plus what the real command's larger request and reply cost the client.
    fn without_command(self, read: fn(Measured) -> Option<f64>) -> Option<TrialRange> {
        let bytes = self.bytes_cost(read);
        let noop = self.figure(Against::Noop, read)?;
        Some(TrialRange {
            median: noop.median + bytes,
            least: noop.least + bytes,
            most: noop.most + bytes,
        })
    }

    fn latency_without_command(self) -> Option<TrialRange> {
        self.without_command(|measured| measured.latency_us.mean)
    }

    /// The microseconds from one operation to the next, and the command's part of them.
    fn spacing(self) -> Option<(f64, f64)> {
        let read = |measured: Measured| {
            measured
                .judged_throughput()
                .map(|throughput| 1e6 / throughput)
        };
        let total = self.figure(Against::Real, read)?.median;
        Some((total, (total - self.without_command(read)?.median).max(0.0)))
    }

    /// Returns the time that the real command adds to a request, if that stands out from the noise.
    fn command_cost(self) -> Option<f64> {
        self.latency(Against::Real)?
            .clear_excess(self.latency_without_command()?)
    }
}

/// The parts of a request's time when nothing queues, in microseconds.
struct LoneRequest {
    /// The time in the client and the socket, if the null server could run the workload.
    client: Option<f64>,
    /// Whether the null server's replies were too large, so that the client's part is scaled down.
    is_scaled: bool,
    /// The time that the request would take if the command were free.
    noop: f64,
    total: f64,
    /// The time that the server spends on the command.
    work: f64,
    /// Whether `work` was too small to measure without pipelining, and comes from pipelined runs.
    is_work_from_pipeline: bool,
}

impl LoneRequest {
    fn of(single: Timings, pipelined: Option<Timings>) -> Option<LoneRequest> {
        let noop = single.latency_without_command()?.median;
        let total = single.latency(Against::Real)?.median;
        let per_operation = pipelined.and_then(Timings::spacing).map(|(_, work)| work);
        let work = single
            .command_cost()
            .or(per_operation)
            .unwrap_or(total - noop)
            .clamp(0.0, total);
        Some(LoneRequest {
            client: single.client_time(),
            is_scaled: single.byte_share() < 1.0,
            noop,
            total,
            work,
            is_work_from_pipeline: single.command_cost().is_none(),
        })
    }

    /// Splits `total` into [`PARTS`] at the measured boundaries. Each boundary is capped at the
    /// next, so that noise cannot make a part negative and the parts add up to the total.
    fn split(&self, noop: f64, total: f64) -> Vec<Share> {
        let queued = (noop - self.noop).max(0.0);
        let mut ends = [
            self.client.unwrap_or(0.0),
            self.total - self.work,
            self.total,
            self.total + queued,
            total,
        ];
        for index in (0..ends.len() - 1).rev() {
            ends[index] = ends[index].min(ends[index + 1]);
        }
        let share = |(index, name): (usize, &&str)| Share {
            name: (*name).into(),
            us: match index {
                0 if self.client.is_none() => None,
                0 => Some(ends[0]),
                _ => Some(ends[index] - ends[index - 1]),
            },
            measured: index == 0 && !self.is_scaled && self.client == Some(ends[0]),
        };
        PARTS.iter().enumerate().map(share).collect()
    }
}

pub(super) fn explain(
    real: &Plan,
    noop: &str,
    concurrencies: &[Concurrency],
    runs: &[Run],
) -> Explanation {
    let mut explanation = Explanation {
        name: real.name.clone(),
        ..Explanation::default()
    };
    let all: Vec<_> = concurrencies
        .iter()
        .map(|concurrency| Timings { concurrency, runs })
        .collect();
    let pipelined = all
        .iter()
        .copied()
        .find(|timings| timings.concurrency.pipeline > 1);
    let Some(lone) = LoneRequest::of(all[0], pipelined) else {
        return explanation;
    };
    let level = |timings: &Timings| {
        let total = timings.latency(Against::Real)?.median;
        Some(Level {
            connections: timings.concurrency.connections,
            pipeline: timings.concurrency.pipeline,
            ops_per_second: timings.throughput(Against::Real),
            total_us: Some(total),
            parts: lone.split(timings.latency_without_command()?.median, total),
            server_reported_us: timings
                .figure(Against::Real, server_time)
                .map(|figure| figure.median),
        })
    };
    explanation.levels = all.iter().filter_map(level).collect();
    let busiest = all
        .iter()
        .copied()
        .rfind(|timings| timings.concurrency.pipeline == 1 && timings.concurrency.connections > 1);
    let (contended, contention) = busiest
        .and_then(|busiest| contention(&lone, busiest))
        .unzip();
    explanation.contended = contended.flatten();
    let findings = [
        Some(lone_request_finding(&lone, &explanation.levels[0])),
        pipelined.and_then(pipelining_finding),
        contention,
        peak_finding(&all),
        (concurrencies[0].runs[Against::Real as usize].len() == 1)
            .then(|| format!("One trial cannot tell a difference from noise; raise {TRIALS}.")),
        Some(method_finding(real, &line::command_name(noop), &lone)),
    ];
    explanation.findings = findings.into_iter().flatten().collect();
    explanation
}

/// The server's own time for one operation. Commands that a script calls, and those that EXEC runs,
/// are counted by the server twice, so only one of each is taken.
fn server_time(measured: Measured) -> Option<f64> {
    let names: Vec<_> = measured
        .group?
        .steps()
        .map(|step| line::command_name(&step.send))
        .collect();
    let is_in_workload = |name: &str| {
        let name = name.split('|').next().unwrap_or(name).to_uppercase();
        name != "EXEC" && names.contains(&name)
    };
    let commands = measured
        .server()?
        .commands
        .iter()
        .filter(|command| is_in_workload(&command.name));
    let total = commands
        .filter_map(|command| Some(command.us_per_call? * command.calls as f64))
        .reduce(|a, b| a + b)?;
    Some(total / (measured.ledger.ok + measured.ledger.errors) as f64)
}

fn lone_request_finding(lone: &LoneRequest, level: &Level) -> String {
    let parts = level.parts[..3]
        .iter()
        .filter_map(|part| Some(format!("{} {}", part.name, time(part.us?))));
    let mut text = format!(
        "Alone, a request takes {}: {}.",
        time(lone.total),
        parts.collect::<Vec<_>>().join(", ")
    );
    if let Some(reported) = level.server_reported_us {
        text += &format!(
            " The server itself counts {} for the command.",
            time(reported)
        );
    }
    text
}

fn pipelining_finding(deep: Timings) -> Option<String> {
    let (total, work) = deep.spacing()?;
    Some(format!(
        "Pipelined {} deep on one connection, the round trip is shared: a reply comes every {}, and the command takes {} of that.",
        deep.concurrency.pipeline,
        time(total),
        time(work)
    ))
}

/// Returns whether the command's cost grows with concurrency (`None` if the noise hides that), and a
/// sentence that says so.
fn contention(lone: &LoneRequest, busiest: Timings) -> Option<(Option<bool>, String)> {
    let connections = busiest.concurrency.connections;
    let total = busiest.latency(Against::Real)?.median;
    let cost = (total - busiest.latency_without_command()?.median).max(0.0);
    let has_grown = cost > lone.work * CONTENTION_GROWTH.min(f64::from(connections).midpoint(1.0));
    let is_notable = busiest.command_cost().is_some() && cost > NOTABLE_SHARE * total;
    let change = format!(
        "{} alone and {} at {connections} connections",
        time(lone.work),
        time(cost)
    );
    Some(match (has_grown, is_notable) {
        (true, true) => (
            Some(true),
            format!(
                "The command's share grows with concurrency: {change}. Commands wait for each other, \
                 which points to a lock, or to a single thread or core that runs them all."
            ),
        ),
        (false, _) if !lone.is_work_from_pipeline => (
            Some(false),
            format!(
                "The command's share does not grow with concurrency: {change}. There is no sign of a lock."
            ),
        ),
        _ => (
            None,
            format!(
                "At {connections} connections the command is too small a part of the {}, or too noisy, \
                 to tell whether it waits for a lock.",
                time(total)
            ),
        ),
    })
}

fn peak_finding(all: &[Timings]) -> Option<String> {
    let measured = all
        .iter()
        .filter_map(|timings| Some((timings.throughput(Against::Real)?, timings)));
    let (most, timings) = measured.max_by(|a, b| a.0.total_cmp(&b.0))?;
    let Concurrency {
        connections,
        pipeline,
        ..
    } = timings.concurrency;
    let mut text = format!(
        "Throughput peaks at {}, with connections={connections}, pipeline={pipeline}.",
        rate(most)
    );
    if let (Some(noop), Some(null)) = (
        timings.throughput(Against::Noop),
        timings.throughput(Against::Null),
    ) {
        text += &format!(
            " There, doing nothing reaches {} and the null server {}.",
            rate(noop),
            rate(null)
        );
    }
    Some(text)
}

fn method_finding(real: &Plan, noop: &str, lone: &LoneRequest) -> String {
    let mut text = match lone.client {
        Some(client) if client > lone.total - lone.work => format!(
            "The null server took {}, longer than the target, so the client and the server's I/O cannot be told apart.",
            time(client)
        ),
        Some(_) if lone.is_scaled => {
            "The totals are measured. The null server's replies were larger than the \
                                       target's, so the client's part is scaled down by their bytes."
                .into()
        }
        Some(_) => "The totals, and a lone request to the null server, are measured.".into(),
        None => {
            "The null server could not run this workload, so the server's I/O includes the client.".into()
        }
    };
    text += &format!(
        " The other parts are differences between runs, with {noop} as the command that does nothing. \
         The first three are those of a lone request, and all that concurrency adds counts as waiting."
    );
    if lone.is_work_from_pipeline {
        text += " One at a time the command's work is lost in the noise, so it is taken from the pipelined runs.";
    }
    if has_round_trips(real) {
        text += " The operation's further round trips count as its work.";
    }
    text
}
