//! Totals as a result file holds them, and back.

use std::cmp::Reverse;

use super::{DeliveryTotals, RowTotals, Totals};
use crate::error::{Result, usage};
use crate::results::deliveries::Deliveries;
use crate::results::figures::{CommandResult, ErrorGroup, Interval, IntervalCommand, NodeResult};
use crate::results::{Figures, Latencies, Ledger};

/// The last few replies of a run say nothing about its rate.
const SHORTEST_RATED_SECONDS: f64 = 0.1;

fn per_second(count: u64, seconds: Option<f64>) -> Option<f64> {
    seconds
        .filter(|&seconds| seconds > 0.0)
        .map(|seconds| count as f64 / seconds)
}

impl Totals {
    /// Fills in every count and latency of `figures`, whose `seconds` must be set. Nodes are left without
    /// their roles and the servers' own figures.
    pub fn save_in(&self, figures: &mut Figures) {
        figures.ledger = self.ledger;
        figures.ops_per_second = per_second(self.ledger.ok, figures.seconds);
        figures.hit_rate = self.ledger.hit_rate();
        figures.bytes_sent = self.bytes_sent;
        figures.bytes_received = self.bytes_received;
        figures.latency_us = self.latencies.summary();
        figures.histogram = self.latencies.encode();
        figures.service_time_us = self.service_times.summary();
        if self.is_paced {
            figures.service_time_histogram = self.service_times.encode();
            figures.seen_latency_us = self.seen_latencies.summary();
            figures.seen_latency_histogram = self.seen_latencies.encode();
            figures.send_lag_us = self.send_lags.summary();
            figures.send_lag_histogram = self.send_lags.encode();
        }
        let seconds = figures.seconds;
        let as_command = |row: &RowTotals| row.as_command(seconds);
        figures.commands = self.commands.iter().map(as_command).collect();
        figures.clients = self.clients().map(as_command).collect();
        figures.replay = self.replay.clone();
        if let Some(replay) = &mut figures.replay {
            replay.patterns = self.patterns.iter().map(as_command).collect();
            for rows in [&mut replay.patterns, &mut figures.commands] {
                rows.retain(|row| row.ok + row.errors + row.lost > 0);
                rows.sort_by_key(|row| Reverse(row.ok));
            }
        }
        figures.nodes = self.nodes.iter().map(|row| row.as_node(seconds)).collect();

        let group = |(kind, count, sample): (_, _, &str)| ErrorGroup {
            kind: Clone::clone(kind),
            count,
            sample: sample.into(),
        };
        figures.errors = self.errors.iter().map(group).collect();
        figures.errors.sort_by(|a, b| {
            (Reverse(a.count), a.kind.name()).cmp(&(Reverse(b.count), b.kind.name()))
        });

        figures.deliveries = self
            .deliveries
            .iter()
            .map(DeliveryTotals::as_result)
            .collect();
        figures.deliveries.sort_by_key(|kind| match kind {
            Deliveries::Messages(_) => 0,
            Deliveries::Jobs(_) => 1,
            Deliveries::Timestamps(_) => 2,
        });
        figures.verification.clone_from(&self.verification);
        figures.recall = self.neighbours.recall();
        figures.neighbours = figures.recall.and(Some(self.neighbours));
    }

    pub fn of_figures(figures: &Figures) -> Result<Totals> {
        let latencies = figures.latencies()?;
        if latencies.len() != figures.ledger.ok && figures.counted_turns.is_none() {
            return Err(usage!(
                "the histograms do not hold one latency for each success; a result is damaged"
            ));
        }
        let is_paced = !figures.service_time_histogram.is_empty();
        let mut totals = Totals {
            ledger: figures.ledger,
            is_paced,
            service_times: if is_paced {
                Latencies::decode(&figures.service_time_histogram, &figures.service_time_us)?
            } else {
                latencies.clone()
            },
            latencies,
            seen_latencies: figures.seen_latencies()?,
            send_lags: Latencies::decode(&figures.send_lag_histogram, &figures.send_lag_us)?,
            commands: figures
                .commands
                .iter()
                .map(RowTotals::of_command)
                .collect::<Result<_, _>>()?,
            nodes: figures
                .nodes
                .iter()
                .map(RowTotals::of_node)
                .collect::<Result<_, _>>()?,
            patterns: figures
                .replay
                .iter()
                .flat_map(|replay| &replay.patterns)
                .map(RowTotals::of_command)
                .collect::<Result<_, _>>()?,
            replay: figures.replay.clone(),
            deliveries: figures
                .deliveries
                .iter()
                .map(DeliveryTotals::of_result)
                .collect::<Result<_, _>>()?,
            verification: figures.verification.clone(),
            neighbours: figures.neighbours.unwrap_or_default(),
            ..Totals::default()
        };
        // A run that never began knows no byte counts, and has none to add.
        if figures.ledger.due > 0 {
            totals.bytes_sent = figures.bytes_sent;
            totals.bytes_received = figures.bytes_received;
        }
        for group in &figures.errors {
            totals
                .errors
                .note(&group.kind, group.sample.as_bytes(), group.count);
        }

        Ok(totals)
    }

    /// The rows of `patterns` that stand for connections. Those count bytes, and a recording's key patterns do not.
    fn clients(&self) -> impl Iterator<Item = &RowTotals> {
        self.patterns.iter().filter(|row| row.bytes_sent.is_some())
    }

    pub fn as_interval(&self, start_seconds: f64, seconds: f64) -> Interval {
        let ledger = &self.ledger;
        let is_mix = self.commands.len() > 1;
        let has_rate = seconds >= SHORTEST_RATED_SECONDS || start_seconds == 0.0;
        let command = |row: &RowTotals| IntervalCommand {
            name: row.name.clone(),
            ok: row.ok,
            latency_us: row.latencies.summary(),
            bytes_sent: row.bytes_sent,
            bytes_received: row.bytes_received,
        };
        Interval {
            start_seconds,
            seconds,
            ok: ledger.ok,
            errors: ledger.errors,
            lost: ledger.lost,
            unsent: ledger.unsent,
            hits: ledger.hits,
            misses: ledger.misses,
            ops_per_second: per_second(ledger.ok, has_rate.then_some(seconds)),
            latency_us: self.latencies.summary(),
            histogram: self.latencies.encode_coarse(),
            commands: if is_mix {
                self.commands.iter().map(command).collect()
            } else {
                Vec::new()
            },
            server: None,
            connections: None,
            due: Some(self.ledger.due),
            queue: self.deliveries.iter().find_map(DeliveryTotals::as_interval),
            bytes_sent: self.bytes_sent,
            bytes_received: self.bytes_received,
            clients: self
                .clients()
                .map(|row| CommandResult {
                    histogram: String::new(),
                    ..row.as_command(None)
                })
                .collect(),
        }
    }

    /// Rebuilds totals from a saved interval. Each command's are left out, since an interval saves no histograms for them.
    pub fn of_interval(interval: &Interval) -> Result<Totals> {
        Ok(Totals {
            deliveries: interval
                .queue
                .iter()
                .map(DeliveryTotals::of_interval)
                .collect::<Result<_, _>>()?,
            ledger: Ledger {
                due: interval.due.unwrap_or(0),
                ok: interval.ok,
                errors: interval.errors,
                lost: interval.lost,
                unsent: interval.unsent,
                hits: interval.hits,
                misses: interval.misses,
                ..Ledger::default()
            },
            latencies: Latencies::decode(&interval.histogram, &interval.latency_us)?,
            bytes_sent: interval.bytes_sent,
            bytes_received: interval.bytes_received,
            ..Totals::default()
        })
    }
}

impl RowTotals {
    fn as_command(&self, seconds: Option<f64>) -> CommandResult {
        CommandResult {
            name: self.name.clone(),
            ok: self.ok,
            errors: self.errors,
            lost: self.lost,
            hits: self.hits,
            misses: self.misses,
            ops_per_second: per_second(self.ok, seconds),
            bytes_sent: self.bytes_sent,
            bytes_received: self.bytes_received,
            latency_us: self.latencies.summary(),
            histogram: self.latencies.encode(),
            moved: self.moved,
            asked: self.asked,
            server_us_per_call: None,
        }
    }

    fn of_command(command: &CommandResult) -> Result<RowTotals> {
        Ok(RowTotals {
            name: command.name.clone(),
            ok: command.ok,
            latencies: Latencies::decode(&command.histogram, &command.latency_us)?,
            errors: command.errors,
            lost: command.lost,
            hits: command.hits,
            misses: command.misses,
            bytes_sent: command.bytes_sent,
            bytes_received: command.bytes_received,
            moved: command.moved,
            asked: command.asked,
        })
    }

    fn as_node(&self, seconds: Option<f64>) -> NodeResult {
        NodeResult {
            address: self.name.clone(),
            ok: self.ok,
            errors: self.errors,
            lost: self.lost,
            ops_per_second: per_second(self.ok, seconds),
            latency_us: self.latencies.summary(),
            histogram: self.latencies.encode(),
            ..NodeResult::default()
        }
    }

    fn of_node(node: &NodeResult) -> Result<RowTotals> {
        Ok(RowTotals {
            name: node.address.clone(),
            ok: node.ok,
            latencies: Latencies::decode(&node.histogram, &node.latency_us)?,
            errors: node.errors,
            lost: node.lost,
            ..RowTotals::default()
        })
    }
}
