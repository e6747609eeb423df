//! Turns the timings at each concurrency into parts that add up, and into sentences.

use super::{Against, Rung, has_round_trips};
use crate::experiment::stats::median;
use crate::experiment::words::{rate, time};
use crate::plan::setting::TRIALS;
use crate::plan::{Plan, line};
use crate::results::Measured;
use crate::results::answers::{Level, Share};
use crate::results::{Explanation, Run};

const PARTS: [&str; 5] = [
    "client and socket",
    "network and server I/O",
    "command's work",
    "waiting for I/O",
    "waiting for the command",
];
/// The growth in the command's cost that counts as contention.
const GROWTH: f64 = 2.0;
/// A command that takes less of the total than this is not what holds requests up.
const NOTABLE_SHARE: f64 = 0.2;
const ALIKE_BYTES: f64 = 0.8;

/// One figure over the trials. The median keeps one disturbed trial from deciding it.
#[derive(Clone, Copy)]
struct Figure {
    typical: f64,
    least: f64,
    most: f64,
}

impl Figure {
    /// By how much this exceeds `other`, if it does so in every trial.
    fn clear_excess(self, other: Figure) -> Option<f64> {
        (self.least > other.most).then_some(self.typical - other.typical)
    }
}

/// The runs at one concurrency.
#[derive(Clone, Copy)]
struct Timings<'a> {
    rung: &'a Rung,
    runs: &'a [Run],
}

impl Timings<'_> {
    fn figure(self, against: Against, read: impl Fn(Measured) -> Option<f64>) -> Option<Figure> {
        let values = || {
            self.rung.runs[against as usize]
                .iter()
                .filter_map(|&at| read(self.runs[at].group(0)))
        };
        Some(Figure {
            typical: median(values())?,
            least: values().reduce(f64::min)?,
            most: values().reduce(f64::max)?,
        })
    }

    fn latency(self, against: Against) -> Option<Figure> {
        self.figure(against, |run| run.latency_us.mean)
    }

    fn throughput(self, against: Against) -> Option<f64> {
        self.figure(against, |run| run.ops_per_second)
            .map(|figure| figure.typical)
    }

    /// The target's bytes per operation as a share of the null server's, which can only guess a
    /// reply's size. A share near or above 1 counts as 1.
    fn byte_share(self) -> f64 {
        let bytes = |run: Measured| {
            Some((run.bytes_sent? + run.bytes_received?) as f64 / run.ledger.ok as f64)
        };
        let both = self
            .figure(Against::Real, bytes)
            .zip(self.figure(Against::Null, bytes));
        both.map(|(real, null)| real.typical / null.typical)
            .filter(|&share| share < ALIKE_BYTES)
            .unwrap_or(1.0)
    }

    /// What the real command's larger request and reply add to a time on the null server.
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
            1.0 => Some(self.latency(Against::Null)?.typical),
            _ => Some(
                self.latency(Against::NullNoop)?.typical
                    + self.bytes_cost(|run| run.latency_us.mean),
            ),
        }
    }

    /// A time as it would be if the command were free: doing nothing on the target, plus what the real
    /// command's larger request and reply cost the client.
    fn without_command(self, read: fn(Measured) -> Option<f64>) -> Option<Figure> {
        let bytes = self.bytes_cost(read);
        let Figure {
            typical,
            least,
            most,
        } = self.figure(Against::Noop, read)?;
        Some(Figure {
            typical: typical + bytes,
            least: least + bytes,
            most: most + bytes,
        })
    }

    fn free_latency(self) -> Option<Figure> {
        self.without_command(|run| run.latency_us.mean)
    }

    /// The microseconds from one operation to the next, and the command's part of them.
    fn spacing(self) -> Option<(f64, f64)> {
        let read = |run: Measured| run.ops_per_second.map(|throughput| 1e6 / throughput);
        let total = self.figure(Against::Real, read)?.typical;
        Some((
            total,
            (total - self.without_command(read)?.typical).max(0.0),
        ))
    }

    /// What the real command adds to a request, if that stands out from the noise.
    fn command_cost(self) -> Option<f64> {
        self.latency(Against::Real)?
            .clear_excess(self.free_latency()?)
    }
}

/// The parts of a request's time when nothing queues, in microseconds.
struct Alone {
    client: Option<f64>,
    /// Whether the null server's replies were too large, so that the client's part is scaled down.
    is_scaled: bool,
    noop: f64,
    total: f64,
    work: f64,
    /// Whether `work` was too small to measure without pipelining, and comes from pipelined runs.
    is_faint: bool,
}

impl Alone {
    fn of(single: Timings, pipelined: Option<Timings>) -> Option<Alone> {
        let (noop, total) = (
            single.free_latency()?.typical,
            single.latency(Against::Real)?.typical,
        );
        let per_operation = pipelined.and_then(Timings::spacing).map(|(_, work)| work);
        let work = single
            .command_cost()
            .or(per_operation)
            .unwrap_or(total - noop)
            .clamp(0.0, total);
        let (client, is_scaled) = (single.client_time(), single.byte_share() < 1.0);
        Some(Alone {
            client,
            is_scaled,
            noop,
            total,
            work,
            is_faint: single.command_cost().is_none(),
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
        (0..ends.len() - 1)
            .rev()
            .for_each(|at| ends[at] = ends[at].min(ends[at + 1]));
        let share = |(at, name): (usize, &&str)| Share {
            name: (*name).into(),
            us: Some(ends[at] - if at == 0 { 0.0 } else { ends[at - 1] })
                .filter(|_| at > 0 || self.client.is_some()),
            measured: at == 0 && !self.is_scaled && self.client == Some(ends[0]),
        };
        PARTS.iter().enumerate().map(share).collect()
    }
}

pub(super) fn explain(real: &Plan, noop: &str, ladder: &[Rung], runs: &[Run]) -> Explanation {
    let mut explanation = Explanation {
        name: real.name.clone(),
        ..Explanation::default()
    };
    let all: Vec<_> = ladder.iter().map(|rung| Timings { rung, runs }).collect();
    let pipelined = all
        .iter()
        .copied()
        .find(|timings| timings.rung.pipeline > 1);
    let Some(alone) = Alone::of(all[0], pipelined) else {
        return explanation;
    };
    let level = |timings: &Timings| {
        let total = timings.latency(Against::Real)?.typical;
        Some(Level {
            connections: timings.rung.connections,
            pipeline: timings.rung.pipeline,
            ops_per_second: timings.throughput(Against::Real),
            total_us: Some(total),
            parts: alone.split(timings.free_latency()?.typical, total),
            server_reported_us: timings
                .figure(Against::Real, server_time)
                .map(|figure| figure.typical),
        })
    };
    explanation.levels = all.iter().filter_map(level).collect();
    let busiest = all
        .iter()
        .copied()
        .rfind(|timings| timings.rung.pipeline == 1 && timings.rung.connections > 1);
    let (contended, contention) = busiest
        .and_then(|busiest| contention(&alone, busiest))
        .unzip();
    explanation.contended = contended.flatten();
    let findings = [
        Some(one_at_a_time(&alone, &explanation.levels[0])),
        pipelined.and_then(amortised),
        contention,
        peak(&all),
        (ladder[0].runs[Against::Real as usize].len() == 1)
            .then(|| format!("One trial cannot tell a difference from noise; raise {TRIALS}.")),
        Some(method(real, &line::command_name(noop), &alone)),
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
    let is_ours = |name: &str| {
        let name = name.split('|').next().unwrap_or(name).to_uppercase();
        name != "EXEC" && names.contains(&name)
    };
    let ours = measured
        .server()?
        .commands
        .iter()
        .filter(|command| is_ours(&command.name));
    let total = ours
        .filter_map(|command| Some(command.us_per_call? * command.calls as f64))
        .reduce(|a, b| a + b)?;
    Some(total / (measured.ledger.ok + measured.ledger.errors) as f64)
}

fn one_at_a_time(alone: &Alone, level: &Level) -> String {
    let known = level.parts[..3]
        .iter()
        .filter_map(|part| Some(format!("{} {}", part.name, time(part.us?))));
    let mut text = format!(
        "Alone, a request takes {}: {}.",
        time(alone.total),
        known.collect::<Vec<_>>().join(", ")
    );
    if let Some(own) = level.server_reported_us {
        text += &format!(" The server itself counts {} for the command.", time(own));
    }
    text
}

fn amortised(deep: Timings) -> Option<String> {
    let (total, work) = deep.spacing()?;
    Some(format!(
        "Pipelined {} deep on one connection, the round trip is shared: a reply comes every {}, and the command takes {} of that.",
        deep.rung.pipeline,
        time(total),
        time(work)
    ))
}

/// Whether the command's cost grows with concurrency, if that can be told, and the sentence that says so.
fn contention(alone: &Alone, busiest: Timings) -> Option<(Option<bool>, String)> {
    let (connections, total) = (
        busiest.rung.connections,
        busiest.latency(Against::Real)?.typical,
    );
    let cost = (total - busiest.free_latency()?.typical).max(0.0);
    let has_grown = cost > alone.work * GROWTH.min(f64::from(connections).midpoint(1.0));
    let is_notable = busiest.command_cost().is_some() && cost > NOTABLE_SHARE * total;
    let change = format!(
        "{} alone and {} at {connections} connections",
        time(alone.work),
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
        (false, _) if !alone.is_faint => (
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

fn peak(all: &[Timings]) -> Option<String> {
    let measured = all
        .iter()
        .filter_map(|timings| Some((timings.throughput(Against::Real)?, timings)));
    let (most, timings) = measured.max_by(|a, b| a.0.total_cmp(&b.0))?;
    let Rung {
        connections,
        pipeline,
        ..
    } = timings.rung;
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

fn method(real: &Plan, noop: &str, alone: &Alone) -> String {
    let mut text = match alone.client {
        Some(client) if client > alone.total - alone.work => format!(
            "The null server took {}, longer than the target, so the client and the server's I/O cannot be told apart.",
            time(client)
        ),
        Some(_) if alone.is_scaled => {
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
    if alone.is_faint {
        text += " One at a time the command's work is lost in the noise, so it is taken from the pipelined runs.";
    }
    if has_round_trips(real) {
        text += " The operation's further round trips count as its work.";
    }
    text
}
