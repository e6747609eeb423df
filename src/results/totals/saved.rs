//! Totals as a result file holds them, and back.

use std::cmp::Reverse;

use super::{Deliveries, Jobs, Row, Totals};
use crate::results::queue::Delivery;
use crate::results::run::{
    CommandResult, ErrorGroup, Interval, IntervalCommand, NodeResult, PubSub,
};
use crate::results::{Latencies, Ledger, Run};

/// The last few replies of a run say nothing about its rate.
const SHORTEST_RATED_SECONDS: f64 = 0.1;

fn per_second(count: u64, seconds: Option<f64>) -> Option<f64> {
    seconds
        .filter(|&seconds| seconds > 0.0)
        .map(|seconds| count as f64 / seconds)
}

impl Totals {
    /// Fills in every count and latency of `run`, whose `seconds` must be set. Nodes are left without
    /// their roles and the servers' own figures.
    pub fn save_in(&self, run: &mut Run) {
        run.ledger = self.ledger;
        run.ops_per_second = per_second(self.ledger.ok, run.seconds);
        run.hit_rate = self.ledger.hit_rate();
        run.bytes_sent = self.bytes_sent;
        run.bytes_received = self.bytes_received;
        run.latency_us = self.latencies.summary();
        run.histogram = self.latencies.encode();
        run.service_time_us = self.service_times.summary();
        if self.is_paced {
            run.service_time_histogram = self.service_times.encode();
            run.send_lag_us = self.send_lags.summary();
            run.send_lag_histogram = self.send_lags.encode();
        }
        run.commands = self
            .commands
            .iter()
            .map(|row| row.as_command(run.seconds))
            .collect();
        run.clients = self
            .clients()
            .map(|row| row.as_command(run.seconds))
            .collect();
        run.replay = self.replay.clone();
        if let Some(replay) = &mut run.replay {
            replay.patterns = self
                .patterns
                .iter()
                .map(|row| row.as_command(run.seconds))
                .collect();
            for rows in [&mut replay.patterns, &mut run.commands] {
                rows.retain(|row| row.ok + row.errors + row.lost > 0);
                rows.sort_by_key(|row| Reverse(row.ok));
            }
        }
        run.nodes = self
            .nodes
            .iter()
            .map(|row| row.as_node(run.seconds))
            .collect();

        let group = |(kind, count, sample): (_, _, &str)| ErrorGroup {
            kind: Clone::clone(kind),
            count,
            sample: sample.into(),
        };
        run.errors = self.errors.iter().map(group).collect();
        run.errors.sort_by(|a, b| {
            (Reverse(a.count), a.kind.name()).cmp(&(Reverse(b.count), b.kind.name()))
        });

        let Deliveries {
            subscribers,
            expected,
            others,
            ref latencies,
        } = self.deliveries;
        run.pubsub = (subscribers > 0).then(|| PubSub {
            subscribers,
            expected,
            others: Some(others),
            delivered: latencies.len(),
            missing: expected.saturating_sub(latencies.len()),
            latency_us: latencies.summary(),
            histogram: latencies.encode(),
        });
        run.queue = self.jobs.as_ref().map(Jobs::as_result);
        run.delivery = self.timed.as_ref().map(|timed| Delivery {
            delivered: timed.latencies.len(),
            undelivered: timed.undelivered,
            latency_us: timed.latencies.summary(),
            histogram: timed.latencies.encode(),
        });
        run.verification.clone_from(&self.verification);
        run.recall = self.neighbours.recall();
        run.neighbours = run.recall.and(Some(self.neighbours));
    }

    pub fn of_run(run: &Run) -> Result<Totals, String> {
        let latencies = run.latencies()?;
        if latencies.len() != run.ledger.ok {
            return Err(
                "the histograms do not hold one latency for each success; a result is damaged"
                    .into(),
            );
        }
        let is_paced = !run.service_time_histogram.is_empty();
        let mut totals = Totals {
            ledger: run.ledger,
            is_paced,
            service_times: match is_paced {
                true => Latencies::decode(&run.service_time_histogram, &run.service_time_us)?,
                false => latencies.clone(),
            },
            latencies,
            send_lags: Latencies::decode(&run.send_lag_histogram, &run.send_lag_us)?,
            commands: run
                .commands
                .iter()
                .map(Row::of_command)
                .collect::<Result<_, _>>()?,
            nodes: run
                .nodes
                .iter()
                .map(Row::of_node)
                .collect::<Result<_, _>>()?,
            patterns: run
                .replay
                .iter()
                .flat_map(|replay| &replay.patterns)
                .map(Row::of_command)
                .collect::<Result<_, _>>()?,
            replay: run.replay.clone(),
            jobs: run.queue.as_ref().map(Jobs::of_result).transpose()?,
            verification: run.verification.clone(),
            neighbours: run.neighbours.unwrap_or_default(),
            ..Totals::default()
        };
        // A run that never began knows no byte counts, and has none to add.
        if run.ledger.due > 0 {
            totals.bytes_sent = run.bytes_sent;
            totals.bytes_received = run.bytes_received;
        }
        for group in &run.errors {
            totals
                .errors
                .note(&group.kind, group.sample.as_bytes(), group.count);
        }
        if let Some(pubsub) = &run.pubsub {
            let latencies = Latencies::decode(&pubsub.histogram, &pubsub.latency_us)?;
            totals.deliveries = Deliveries {
                subscribers: pubsub.subscribers,
                expected: pubsub.expected,
                others: pubsub.others.unwrap_or(0),
                latencies,
            };
        }
        Ok(totals)
    }

    /// A recording's key patterns count no bytes, and connections do.
    fn clients(&self) -> impl Iterator<Item = &Row> {
        self.patterns.iter().filter(|row| row.bytes_sent.is_some())
    }

    pub fn as_interval(&self, start_seconds: f64, seconds: f64) -> Interval {
        let Ledger {
            ok,
            errors,
            lost,
            unsent,
            hits,
            misses,
            ..
        } = self.ledger;
        let is_rated = seconds >= SHORTEST_RATED_SECONDS || start_seconds == 0.0;
        let command = |row: &Row| IntervalCommand {
            name: row.name.clone(),
            ok: row.latencies.len(),
            latency_us: row.latencies.summary(),
            bytes_sent: row.bytes_sent,
            bytes_received: row.bytes_received,
        };
        Interval {
            start_seconds,
            seconds,
            ok,
            errors,
            lost,
            unsent,
            hits,
            misses,
            ops_per_second: per_second(ok, is_rated.then_some(seconds)),
            latency_us: self.latencies.summary(),
            histogram: self.latencies.encode_coarse(),
            commands: self
                .commands
                .iter()
                .filter(|_| self.commands.len() > 1)
                .map(command)
                .collect(),
            server: None,
            due: Some(self.ledger.due),
            queue: self.jobs.as_ref().map(Jobs::as_interval),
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

    /// Without its commands, for which an interval keeps no histograms.
    pub fn of_interval(interval: &Interval) -> Result<Totals, String> {
        let &Interval {
            ok,
            errors,
            lost,
            unsent,
            hits,
            misses,
            ..
        } = interval;
        Ok(Totals {
            jobs: interval.queue.as_ref().map(Jobs::of_interval).transpose()?,
            ledger: Ledger {
                due: interval.due.unwrap_or(0),
                ok,
                errors,
                lost,
                unsent,
                hits,
                misses,
                ..Ledger::default()
            },
            latencies: Latencies::decode(&interval.histogram, &interval.latency_us)?,
            bytes_sent: interval.bytes_sent,
            bytes_received: interval.bytes_received,
            ..Totals::default()
        })
    }
}

impl Row {
    fn as_command(&self, seconds: Option<f64>) -> CommandResult {
        CommandResult {
            name: self.name.clone(),
            ok: self.latencies.len(),
            errors: self.errors,
            lost: self.lost,
            hits: self.hits,
            misses: self.misses,
            ops_per_second: per_second(self.latencies.len(), seconds),
            bytes_sent: self.bytes_sent,
            bytes_received: self.bytes_received,
            latency_us: self.latencies.summary(),
            histogram: self.latencies.encode(),
            moved: self.moved,
            asked: self.asked,
        }
    }

    fn of_command(command: &CommandResult) -> Result<Row, String> {
        Ok(Row {
            name: command.name.clone(),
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
        let CommandResult {
            name,
            ok,
            errors,
            lost,
            ops_per_second,
            latency_us,
            histogram,
            ..
        } = self.as_command(seconds);
        NodeResult {
            address: name,
            ok,
            errors,
            lost,
            ops_per_second,
            latency_us,
            histogram,
            ..NodeResult::default()
        }
    }

    fn of_node(node: &NodeResult) -> Result<Row, String> {
        Ok(Row {
            name: node.address.clone(),
            latencies: Latencies::decode(&node.histogram, &node.latency_us)?,
            errors: node.errors,
            lost: node.lost,
            ..Row::default()
        })
    }
}
