//! Says in one sentence what set the throughput.

use super::{BUSY_PERCENT, network, rate};
use crate::plan::setting::{CONNECTIONS, PIPELINE, POOL, SPIN, TASKS, THREADS};
use crate::plan::units::grouped;
use crate::results::figures::{Bottleneck, Limit};
use crate::results::server::{BusiestThread, ServerStats};
use crate::results::{Figures, Measured};

/// A generator thread that waits for a core this share of the time is starved.
const STARVED_PERCENT: f64 = 25.0;
/// A server that waits for a core this share of the time is starved. The limit is lower than the generator's, since
/// every request waits while the server does.
const SERVER_STARVED_PERCENT: f64 = 15.0;
const LONG_PAUSE_SECONDS: f64 = 0.25;
/// CPU figures over a shorter time are mostly start-up.
const SHORTEST_SECONDS: f64 = 0.1;

pub fn was_paused(figures: &Figures) -> bool {
    figures.environment.longest_pause_seconds >= Some(LONG_PAUSE_SECONDS)
}

pub fn is_starved(starved_percent: Option<f64>) -> bool {
    starved_percent >= Some(STARVED_PERCENT)
}

/// How busy the generator's threads and the servers' were, as percentages of the time.
struct Utilisation<'a> {
    measured: Measured<'a>,
    /// The CPU use of the generator's busiest thread. It is 0 with `--spin`, which keeps a core busy at any load.
    client: f64,
    /// How long a generator thread waited for a core.
    client_starved: Option<f64>,
    /// The CPU of all the generator's threads and the servers, over the machine's cores.
    machine: f64,
    /// The busiest thread among the nodes that reported their CPU.
    server: Option<BusiestThread>,
    /// An upper bound on how busy any node's thread was; `None` unless every node reported.
    server_at_most: Option<f64>,
    /// Both sides' CPU, in words.
    cpu_summary: String,
}

fn percent(value: Option<f64>) -> String {
    value.map_or("unknown".into(), |value| format!("{value:.0}%"))
}

impl Utilisation<'_> {
    fn gather<'a>(
        measured: Measured<'a>,
        server_stats: &Option<ServerStats>,
        client_cpu: &[f64],
        client_starved: Option<f64>,
    ) -> Utilisation<'a> {
        let of_stats = |stats: &Option<ServerStats>| stats.as_ref()?.busiest_thread;
        let threads: Vec<_> = if measured.nodes.is_empty() {
            vec![of_stats(server_stats)]
        } else {
            measured
                .nodes
                .iter()
                .map(|node| of_stats(&node.server))
                .collect()
        };
        let server = threads
            .iter()
            .flatten()
            .copied()
            .max_by(|a, b| a.busy_percent.total_cmp(&b.busy_percent));
        let client = client_cpu.iter().copied().reduce(f64::max);
        let server_total = server_stats.as_ref().and_then(|stats| stats.cpu_percent);
        let thread = if client_cpu.len() > 1 {
            "busiest generator thread"
        } else {
            "generator"
        };
        let server_cpu = percent(server.and_then(|thread| thread.cpu_percent));
        Utilisation {
            measured,
            client: if measured.load().spin {
                0.0
            } else {
                client.unwrap_or(0.0)
            },
            client_starved,
            machine: (client_cpu.iter().sum::<f64>() + server_total.unwrap_or(0.0))
                / f64::from(measured.environment.cores.max(1)),
            server,
            server_at_most: threads.iter().try_fold(0.0, |most: f64, thread| {
                Some(most.max(thread.as_ref()?.busy_percent_at_most))
            }),
            cpu_summary: format!("{thread} {} CPU, server {server_cpu}", percent(client)),
        }
    }

    fn shares_cores(&self) -> bool {
        let environment = &self.measured.environment;
        environment.local_server
            && environment.threads as usize + self.measured.nodes.len().max(1)
                > environment.cores as usize
    }

    fn verdict(&self) -> (Limit, String) {
        let measured = self.measured;
        let unknown = |cause: &str| (Limit::Unknown, cause.into());
        if measured.ledger.ok == 0 {
            return unknown("Nothing succeeded, so there is no limit to name");
        }
        if !measured.outages.is_empty() {
            return unknown("A server was out for a time, so the run shows no limit");
        }
        if let Some(rate) = measured.local_rate()
            && rate::was_kept(measured)
        {
            return (Limit::Rate, self.describe_kept_rate(rate));
        }
        if was_paused(&measured) {
            return unknown("The generator was paused for a time, so the run shows no limit");
        }
        if measured.seconds < Some(SHORTEST_SECONDS) {
            return unknown("The run was too short to tell what limited it");
        }
        if let Some(message) = network::full_link(measured) {
            return (
                Limit::Bandwidth,
                format!("{message} ({})", self.cpu_summary),
            );
        }
        if let Some(percent) = network::busy_relay(measured.network.as_ref()) {
            return unknown(&format!(
                "The simulated network was the limit, as its thread used {percent:.0}% of a core"
            ));
        }
        if let Some(verdict) = self.saturation() {
            return verdict;
        }
        if let Some(cause) = self.reason_for_doubt() {
            return (Limit::Unknown, cause);
        }
        let flags = match measured.clients() {
            None => format!("{CONNECTIONS} or {PIPELINE}"),
            Some(clients) if clients.is_held_by_pool() => format!("{POOL}"),
            Some(_) => format!("{TASKS}"),
        };
        let cpu = &self.cpu_summary;
        let message = format!("Both sides waited on round trips ({cpu}): raise {flags}");
        (Limit::RoundTrip, message)
    }

    fn describe_kept_rate(&self, rate: f64) -> String {
        let cpu = &self.cpu_summary;
        if self.measured.refused_connections() > 0 {
            return format!(
                "The rate that you set was served, but the server refused some connections ({cpu})"
            );
        }
        if self.measured.has_profile() {
            let remark = spare_in_recovery(self.measured).unwrap_or_default();
            return format!(
                "The stages that you set were all served, with no backlog at the end ({cpu}){remark}"
            );
        }
        if self.measured.keeps_recorded_times() {
            return format!("The recorded times set the pace ({cpu})");
        }
        let rate = if rate < 100.0 {
            ((rate * 1e3).round() / 1e3).to_string()
        } else {
            grouped(rate.round() as u64)
        };
        format!("The rate that you set was the limit: {rate} a second ({cpu})")
    }

    /// The side that was saturated, if the figures show one.
    fn saturation(&self) -> Option<(Limit, String)> {
        let client = self.client;
        let cpu = &self.cpu_summary;
        let server = self.server.unwrap_or_default();
        let outweighs_client = |percent: f64| percent >= BUSY_PERCENT && percent + 10.0 >= client;
        if outweighs_client(server.cpu_percent.unwrap_or(0.0)) {
            return Some((Limit::Server, format!("The server was the limit ({cpu})")));
        }
        if client >= BUSY_PERCENT && !outweighs_client(server.busy_percent) {
            let message = match self.measured.clients() {
                Some(_) => format!("The client was the limit ({cpu}): add {THREADS}"),
                None => format!(
                    "The generator was the limit ({cpu}), and it adds delay well before 100%: add {THREADS}"
                ),
            };
            return Some((Limit::Client, message));
        }
        // A starved thread that also sleeps much of the time need not be the limit.
        let limit_if_busy = |limit, busy: f64| {
            if busy >= BUSY_PERCENT {
                limit
            } else {
                Limit::Unknown
            }
        };
        if let Some(waited @ STARVED_PERCENT..) = self.client_starved {
            let message = format!(
                "This machine was busy, and the generator waited for a core {waited:.0}% of the time ({cpu})"
            );
            return Some((limit_if_busy(Limit::Client, client + waited), message));
        }
        let busy = server.busy_percent;
        if let Some(waited @ SERVER_STARVED_PERCENT..) = server.starved_percent {
            let message = format!(
                "The server lacked a core, and waited for one {waited:.0}% of the time ({cpu}): give it one of its own"
            );
            return Some((limit_if_busy(Limit::Server, busy), message));
        }
        let message = format!(
            "The server was the limit: it was busy {busy:.0}% of the time, also with waiting, as for a disk or a core ({cpu})"
        );
        (busy >= BUSY_PERCENT).then_some((Limit::Server, message))
    }

    /// Explains why round trips cannot be named as the limit, although neither side is seen to be saturated.
    fn reason_for_doubt(&self) -> Option<String> {
        let cpu = &self.cpu_summary;
        let sees_starvation = self
            .server
            .is_some_and(|server| server.starved_percent.is_some());
        Some(match self.server_at_most {
            _ if self.measured.environment.local_server && self.machine >= BUSY_PERCENT => {
                format!("This machine's cores were the limit ({cpu}): run the generator on another")
            }
            None => {
                format!(
                    "The generator had CPU to spare, and the server did not tell its own ({cpu})"
                )
            }
            Some(BUSY_PERCENT..) => format!(
                "The generator had CPU to spare. The server used enough to fill a thread or a core, and did not tell how its threads shared it ({cpu})"
            ),
            _ if self.measured.load().spin => {
                format!("The server had CPU to spare, and {SPIN} hides the generator's ({cpu})")
            }
            _ if has_queued(self.measured, sees_starvation) => format!(
                "Requests waited for more than their round trips, though neither side used all its CPU ({cpu}): \
                 the server may stall, lack a core or wait for a disk"
            ),
            _ => return None,
        })
    }
}

/// Whether the service times show queueing. Without queueing, the median is near the minimum and the mean near the
/// median. If the kernel shows that the server had its core, only a mean far above the median counts.
fn has_queued(measured: Measured, sees_starvation: bool) -> bool {
    let times = &measured.service_time_us;
    let jitter = measured.plan.target.network.jitter.as_micros();
    let (Some(min), Some(median), Some(mean)) = (times.min, times.p50, times.mean) else {
        return false;
    };
    if sees_starvation {
        mean > 3.0 * median
    } else {
        median > 3.0 * (min + jitter) + 200.0 || mean > 1.5 * median
    }
}

/// A sentence to append if a backlog took a second or more to clear while the server had time to spare.
fn spare_in_recovery(measured: Measured) -> Option<String> {
    let stage = measured
        .stages
        .iter()
        .find(|stage| stage.recovery_seconds >= Some(1.0))?;
    let fell_at = stage.start_seconds + stage.seconds;
    let recovering = fell_at - 1.0..fell_at + stage.recovery_seconds?;
    let seconds = measured
        .timeline
        .iter()
        .filter(|second| recovering.contains(&second.start_seconds));
    let busiest = seconds
        .filter_map(|second| second.server.as_ref()?.main_thread_cpu_percent)
        .reduce(f64::max)?;
    (busiest < BUSY_PERCENT && measured.jobs().is_none()).then(|| {
        format!(". While the backlog lasted, the server's main thread used at most {busiest:.0}% of a core, so the generator, the connections or a wait set the pace")
    })
}

/// Names what limited the throughput. `server_stats` covers the nodes that took the load, and `starved_percent` is how
/// much of the time a generator thread waited for a core.
pub fn bottleneck(
    measured: Measured,
    server_stats: &Option<ServerStats>,
    client_cpu_percent: Vec<f64>,
    starved_percent: Option<f64>,
) -> Bottleneck {
    let cpu = Utilisation::gather(measured, server_stats, &client_cpu_percent, starved_percent);
    let (verdict, mut message) = cpu.verdict();
    if cpu.shares_cores() && measured.ledger.ok > 0 && measured.seconds >= Some(SHORTEST_SECONDS) {
        message += "; generator and server share cores here";
    } else if measured.environment.local_server
        && verdict == Limit::Client
        && cpu.client >= BUSY_PERCENT
    {
        message += ", if the local server leaves cores free";
    }
    Bottleneck {
        verdict,
        message: message + ".",
        client_cpu_percent,
        client_starved_percent: starved_percent,
        server_cpu_percent: cpu.server.and_then(|thread| thread.cpu_percent),
    }
}
