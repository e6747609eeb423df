//! Limits that a run must keep, such as `p99<1ms`.

use std::fmt;
use std::str::FromStr;

use super::drill::STALL;
use super::{Span, names, units};
use crate::error::{Error, Result, usage};

#[derive(Debug, Clone, PartialEq)]
pub struct Requirement {
    pub metric: Metric,
    /// The limit: nanoseconds for a time, and otherwise a rate, a count, bytes, or a share from 0 to 1.
    pub limit: f64,
    inclusive: bool,
    /// Whether a latency is that of deliveries rather than of operations.
    pub is_of_deliveries: bool,
    text: String,
}
crate::stored_as_text!(Requirement);

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Metric {
    /// A percentile of latency, from 0 to 100; `max` is 100.
    Percentile(f64),
    Mean,
    Ops,
    ErrorShare,
    ErrorCount,
    HitRate,
    Recall,
    /// The length of the longest outage.
    Outage,
    LostWrites,
    /// The servers' CPU time for each operation.
    ServerCpu,
    /// The servers' memory at the end of the run.
    Memory,
    /// The peak of the servers' resident memory.
    PeakRss,
    /// The servers' resident memory divided by their memory in use, at the end of the run.
    Fragmentation,
    CopyOnWrite,
    /// The time of the slowest fork.
    ForkTime,
    /// A percentile of the time that it took to open a connection.
    ConnectPercentile(f64),
    /// The number of connections that the servers turned away.
    Refused,
}

impl Metric {
    fn higher_is_better(self) -> bool {
        matches!(self, Metric::Ops | Metric::HitRate | Metric::Recall)
    }

    pub fn is_latency(self) -> bool {
        matches!(self, Metric::Percentile(_) | Metric::Mean)
    }

    /// Whether the metric measures the harm of a server's failure.
    pub fn is_drill_metric(self) -> bool {
        matches!(self, Metric::Outage | Metric::LostWrites)
    }

    /// Whether the metric is read from the servers' statistics.
    pub fn is_of_servers(self) -> bool {
        self == Metric::ServerCpu || self.is_of_memory()
    }

    /// Whether the metric tells how much memory the servers take, or what a fork of it costs.
    pub fn is_of_memory(self) -> bool {
        matches!(
            self,
            Metric::Memory
                | Metric::PeakRss
                | Metric::Fragmentation
                | Metric::CopyOnWrite
                | Metric::ForkTime
        )
    }

    /// Whether the metric measures the opening of connections.
    pub fn is_of_connecting(self) -> bool {
        matches!(self, Metric::ConnectPercentile(_) | Metric::Refused)
    }

    /// Whether the metric is of the whole run, and never of one group.
    pub fn is_of_whole_run(self) -> bool {
        self.is_drill_metric() || self.is_of_servers() || self.is_of_connecting()
    }

    pub fn is_time(self) -> bool {
        self.is_latency()
            || matches!(
                self,
                Metric::Outage
                    | Metric::ServerCpu
                    | Metric::ForkTime
                    | Metric::ConnectPercentile(_)
            )
    }

    pub fn is_errors(self) -> bool {
        matches!(self, Metric::ErrorShare | Metric::ErrorCount)
    }
}

impl Requirement {
    /// How many operations it takes to see the required percentile at all: one in a hundred lies past p99.
    pub fn fewest_samples(&self) -> u64 {
        match self.metric {
            Metric::Percentile(percentile @ ..100.0)
            | Metric::ConnectPercentile(percentile @ ..100.0) => {
                (100.0 / (100.0 - percentile) * (1.0 - 1e-9)).ceil() as u64
            }
            _ => 1,
        }
    }

    /// Whether both requirements limit the same figure, so that one given for a group can replace the other.
    pub fn limits_same_as(&self, other: &Requirement) -> bool {
        let is_same_metric =
            self.metric == other.metric || (self.metric.is_errors() && other.metric.is_errors());
        is_same_metric && self.is_of_deliveries == other.is_of_deliveries
    }

    pub fn is_met_by(&self, value: f64) -> bool {
        let beyond = if self.metric.higher_is_better() {
            value > self.limit
        } else {
            value < self.limit
        };
        beyond || (self.inclusive && value == self.limit)
    }
}

impl FromStr for Requirement {
    type Err = Error;

    fn from_str(text: &str) -> Result<Requirement> {
        let text = text.trim();
        let Some(at) = text.find(['<', '>']) else {
            return Err(usage!(
                "'{text}' has no < or >; write 'p99<1ms', in quotes so that the shell leaves it whole"
            ));
        };
        let (name, rest) = (names::normalize(&text[..at]), &text[at + 1..]);
        let (inclusive, limit) = rest
            .strip_prefix('=')
            .map_or((false, rest), |limit| (true, limit));
        let of_deliveries = ["delivery-", "queue-"]
            .iter()
            .find_map(|start| name.strip_prefix(start));
        let of_connecting = name.strip_prefix("connect-");
        let metric = match of_deliveries.or(of_connecting).unwrap_or(&name) {
            "mean" | "avg" => Metric::Mean,
            "min" => Metric::Percentile(0.0),
            "median" => Metric::Percentile(50.0),
            "max" => Metric::Percentile(100.0),
            "ops" | "throughput" | "rps" => Metric::Ops,
            "errors" if limit.contains('%') => Metric::ErrorShare,
            "errors" => Metric::ErrorCount,
            "hit-rate" | "hits" | "hitrate" => Metric::HitRate,
            "recall" => Metric::Recall,
            "outage" | "outages" => Metric::Outage,
            "lost-writes" => Metric::LostWrites,
            "cpu" => Metric::ServerCpu,
            "memory" => Metric::Memory,
            "rss" | "peak-rss" => Metric::PeakRss,
            "fragmentation" => Metric::Fragmentation,
            "copy-on-write" => Metric::CopyOnWrite,
            "fork" => Metric::ForkTime,
            "refused" => Metric::Refused,
            other => match other
                .strip_prefix('p')
                .and_then(|digits| digits.parse().ok())
            {
                Some(percentile @ 0.0..=100.0) => Metric::Percentile(percentile),
                Some(_) => {
                    return Err(usage!(
                        "'{other}' is no percentile; write it with a point, as in p99.9"
                    ));
                }
                None => {
                    let valid = [
                        "p50",
                        "p99",
                        "p99.9",
                        "mean",
                        "max",
                        "ops",
                        "errors",
                        "hit-rate",
                        "recall",
                        "outage",
                        "lost-writes",
                        "cpu",
                        "memory",
                        "rss",
                        "fragmentation",
                        "copy-on-write",
                        "fork",
                        "connect-p99",
                        "refused",
                    ];
                    return Err(names::unknown("measure", other, &valid));
                }
            },
        };
        let metric = match metric {
            _ if of_connecting.is_none() => metric,
            Metric::Percentile(percentile) => Metric::ConnectPercentile(percentile),
            _ => {
                return Err(usage!(
                    "'{name}' is no percentile; limit connecting as in 'connect-p99<50ms', 'connect-max<1s' or 'refused<1'"
                ));
            }
        };
        if of_deliveries.is_some() && !metric.is_latency() {
            return Err(usage!(
                "'{name}' is no latency; limit deliveries as in 'delivery-p99<5ms'"
            ));
        }
        let sign = if metric.higher_is_better() { '>' } else { '<' };
        if !text[at..].starts_with(sign) {
            return Err(usage!(
                "'{text}' asks for a worse result; write '{name}{sign}{}'",
                limit.trim()
            ));
        }
        let limit = match metric {
            // Without a unit this would be seconds, and a limit that every server keeps.
            Metric::ServerCpu if !limit.trim_end().ends_with('s') => {
                return Err(usage!(
                    "'{text}' limits the server's CPU time for each operation; write it with a unit, as in 'cpu<5us'"
                ));
            }
            Metric::Percentile(_)
            | Metric::Mean
            | Metric::Outage
            | Metric::ServerCpu
            | Metric::ConnectPercentile(_)
            | Metric::ForkTime => limit.parse::<Span>()?.0 as f64,
            Metric::Memory | Metric::PeakRss | Metric::CopyOnWrite => units::size(limit)? as f64,
            Metric::Fragmentation => units::number(limit)?,
            Metric::LostWrites | Metric::Refused => units::count(limit)? as f64,
            Metric::Ops => units::number(limit.trim().trim_end_matches("/s"))?,
            Metric::ErrorShare | Metric::HitRate | Metric::Recall => units::share(limit)?,
            Metric::ErrorCount => {
                units::count(limit).map_err(|cause| usage!("{cause}; a share takes a %"))? as f64
            }
        };
        if metric == Metric::Outage && limit < STALL.0 as f64 {
            return Err(usage!(
                "an outage counts from {STALL} on; for less, limit the slowest reply, as in 'max<50ms'"
            ));
        }
        // A bare time is in seconds, which must show, since users of other tools expect milliseconds.
        let unit = if metric.is_time() && text.ends_with(|c: char| c.is_ascii_digit()) {
            "s"
        } else {
            ""
        };
        Ok(Requirement {
            metric,
            limit,
            inclusive,
            is_of_deliveries: of_deliveries.is_some(),
            text: format!("{text}{unit}"),
        })
    }
}

impl fmt::Display for Requirement {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(&self.text)
    }
}
