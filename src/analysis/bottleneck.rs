//! Says in one sentence what set the throughput.

use super::rate;
use crate::plan::setting::{CONNECTIONS, PIPELINE, POOL, SPIN, TASKS, THREADS};
use crate::plan::units::grouped;
use crate::results::Figures;
use crate::results::Measured;
use crate::results::figures::{Bottleneck, Limit};
use crate::results::server::{BusiestThread, ServerStats};

/// Above this share of a core, requests already queue for the thread.
pub const BUSY_PERCENT: f64 = 80.0;
const STARVED_PERCENT: f64 = 25.0;
/// Lower than `STARVED_PERCENT`, since every request waits while the server does.
const SERVER_STARVED_PERCENT: f64 = 15.0;
const LONG_PAUSE_SECONDS: f64 = 0.25;
/// CPU figures over a shorter time are mostly start-up.
const SHORTEST_SECONDS: f64 = 0.1;

pub fn was_paused(measured: &Figures) -> bool {
    measured.environment.longest_pause_seconds >= Some(LONG_PAUSE_SECONDS)
}

pub fn is_starved(starved_percent: Option<f64>) -> bool {
    starved_percent >= Some(STARVED_PERCENT)
}

/// What is known of the generator's threads and the servers', as percentages of the time.
struct Evidence<'a> {
    measured: Measured<'a>,
    /// Of the generator's busiest thread; 0 if spinning hides it.
    client: f64,
    client_starved: Option<f64>,
    /// The CPU of all the generator's threads and the servers, over the machine's cores.
    machine: f64,
    /// The busiest thread among the nodes that reported their CPU.
    server: Option<BusiestThread>,
    /// An upper bound on how busy any node's thread was; `None` unless every node reported.
    server_at_most: Option<f64>,
    /// Both sides' CPU, in words.
    figures: String,
}

fn percent(value: Option<f64>) -> String {
    value.map_or("unknown".into(), |value| format!("{value:.0}%"))
}

impl Evidence<'_> {
    fn gather<'a>(
        measured: Measured<'a>,
        server_stats: &Option<ServerStats>,
        client_cpu: &[f64],
        client_starved: Option<f64>,
    ) -> Evidence<'a> {
        let of_stats = |stats: &Option<ServerStats>| stats.as_ref()?.busiest_thread;
        let threads: Vec<_> = match measured.nodes.is_empty() {
            true => vec![of_stats(server_stats)],
            false => measured
                .nodes
                .iter()
                .map(|node| of_stats(&node.server))
                .collect(),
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
        Evidence {
            measured,
            client: client.filter(|_| !measured.load().spin).unwrap_or(0.0),
            client_starved,
            machine: (client_cpu.iter().sum::<f64>() + server_total.unwrap_or(0.0))
                / f64::from(measured.environment.cores.max(1)),
            server,
            server_at_most: threads.iter().try_fold(0.0, |most: f64, thread| {
                Some(most.max(thread.as_ref()?.busy_percent_at_most))
            }),
            figures: format!("{thread} {} CPU, server {server_cpu}", percent(client)),
        }
    }

    fn shares_cores(&self) -> bool {
        let environment = &self.measured.environment;
        environment.local_server
            && environment.threads as usize + self.measured.nodes.len().max(1)
                > environment.cores as usize
    }

    fn verdict(&self) -> (Limit, String) {
        let (measured, figures) = (self.measured, &self.figures);
        let unknown = |cause: &str| (Limit::Unknown, cause.into());
        match measured.own_rate() {
            _ if measured.ledger.ok == 0 => {
                unknown("Nothing succeeded, so there is no limit to name")
            }
            _ if !measured.outages.is_empty() => {
                unknown("A server was out for a time, so the run shows no limit")
            }
            Some(_) if measured.has_profile() && rate::was_kept(measured) => (
                Limit::Rate,
                format!(
                    "The stages that you set were all served, with no backlog at the end ({figures}){}",
                    spare_in_recovery(measured).unwrap_or_default()
                ),
            ),
            Some(_) if measured.keeps_recorded_times() && rate::was_kept(measured) => (
                Limit::Rate,
                format!("The recorded times set the pace ({figures})"),
            ),
            Some(rate) if rate::was_kept(measured) => (
                Limit::Rate,
                format!(
                    "The rate that you set was the limit: {} a second ({figures})",
                    if rate < 100.0 {
                        ((rate * 1e3).round() / 1e3).to_string()
                    } else {
                        grouped(rate.round() as u64)
                    }
                ),
            ),
            _ if was_paused(&measured) => {
                unknown("The generator was paused for a time, so the run shows no limit")
            }
            _ if measured.seconds < Some(SHORTEST_SECONDS) => {
                unknown("The run was too short to tell what limited it")
            }
            _ => self
                .saturation()
                .or_else(|| self.doubt().map(|cause| (Limit::Unknown, cause)))
                .unwrap_or_else(|| {
                    let flags = match measured.clients() {
                        None => format!("{CONNECTIONS} or {PIPELINE}"),
                        Some(clients) if clients.is_held_by_pool() => format!("{POOL}"),
                        Some(_) => format!("{TASKS}"),
                    };
                    (
                        Limit::RoundTrip,
                        format!("Both sides waited on round trips ({figures}): raise {flags}"),
                    )
                }),
        }
    }

    /// The side that was saturated, if the figures show one.
    fn saturation(&self) -> Option<(Limit, String)> {
        let (client, figures) = (self.client, &self.figures);
        let server = self.server.unwrap_or_default();
        let (server_cpu, server_starved) = (
            server.cpu_percent.unwrap_or(0.0),
            server.starved_percent.unwrap_or(0.0),
        );
        let outweighs_client = |percent: f64| percent >= BUSY_PERCENT && percent + 10.0 >= client;
        let blames_client = client >= BUSY_PERCENT && !outweighs_client(server.busy_percent);
        Some(if outweighs_client(server_cpu) {
            (
                Limit::Server,
                format!("The server was the limit ({figures})"),
            )
        } else if blames_client && self.measured.clients().is_some() {
            (
                Limit::Client,
                format!("The client was the limit ({figures}): add {THREADS}"),
            )
        } else if blames_client {
            (
                Limit::Client,
                format!(
                    "The generator was the limit ({figures}), and it adds delay well before 100%: add {THREADS}"
                ),
            )
        } else if let Some(waited) = self
            .client_starved
            .filter(|&waited| is_starved(Some(waited)))
        {
            // A starved thread that also sleeps much of the time need not be the limit.
            let limit = if client + waited >= BUSY_PERCENT {
                Limit::Client
            } else {
                Limit::Unknown
            };
            (
                limit,
                format!(
                    "This machine was busy, and the generator waited for a core {waited:.0}% of the time ({figures})"
                ),
            )
        } else if server_starved >= SERVER_STARVED_PERCENT {
            let limit = if server.busy_percent >= BUSY_PERCENT {
                Limit::Server
            } else {
                Limit::Unknown
            };
            (
                limit,
                format!(
                    "The server lacked a core, and waited for one {server_starved:.0}% of the time ({figures}): give it one of its own"
                ),
            )
        } else if server.busy_percent >= BUSY_PERCENT {
            let busy = server.busy_percent;
            (
                Limit::Server,
                format!(
                    "The server was the limit: it was busy {busy:.0}% of the time, also with waiting, as for a disk or a core ({figures})"
                ),
            )
        } else {
            return None;
        })
    }

    /// Why it cannot be said that both sides had time to spare.
    fn doubt(&self) -> Option<String> {
        let figures = &self.figures;
        let sees_starvation = self
            .server
            .is_some_and(|server| server.starved_percent.is_some());
        Some(match self.server_at_most {
            _ if self.measured.environment.local_server && self.machine >= BUSY_PERCENT => {
                format!(
                    "This machine's cores were the limit ({figures}): run the generator on another"
                )
            }
            None => {
                format!(
                    "The generator had CPU to spare, and the server did not tell its own ({figures})"
                )
            }
            Some(BUSY_PERCENT..) => format!(
                "The generator had CPU to spare. The server used enough to fill a thread or a core, and did not tell how its threads shared it ({figures})"
            ),
            _ if self.measured.load().spin => {
                format!("The server had CPU to spare, and {SPIN} hides the generator's ({figures})")
            }
            _ if has_queued(self.measured, sees_starvation) => format!(
                "Requests waited for more than their round trips, though neither side used all its CPU ({figures}): \
                 the server may stall, lack a core or wait for a disk"
            ),
            _ => return None,
        })
    }
}

/// Whether the service times show queueing. Without it, the median is near the minimum and the mean
/// near the median. If the kernel shows that the server had its core, only a mean far above the
/// median counts.
fn has_queued(measured: Measured, sees_starvation: bool) -> bool {
    let times = &measured.service_time_us;
    let Some(((min, median), mean)) = times.min.zip(times.p50).zip(times.mean) else {
        return false;
    };
    if sees_starvation {
        mean > 3.0 * median
    } else {
        median > 3.0 * min + 200.0 || mean > 1.5 * median
    }
}

/// Says so if a backlog took a second or more to clear while the server had time to spare.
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

/// `server_stats` are those of the nodes that took the load. `starved_percent` is how much of the time a generator thread waited for a core.
pub fn bottleneck(
    measured: Measured,
    server_stats: &Option<ServerStats>,
    client_cpu_percent: Vec<f64>,
    starved_percent: Option<f64>,
) -> Bottleneck {
    let evidence = Evidence::gather(measured, server_stats, &client_cpu_percent, starved_percent);
    let (verdict, mut message) = evidence.verdict();
    if evidence.shares_cores()
        && measured.ledger.ok > 0
        && measured.seconds >= Some(SHORTEST_SECONDS)
    {
        message += "; generator and server share cores here";
    } else if measured.environment.local_server
        && verdict == Limit::Client
        && evidence.client >= BUSY_PERCENT
    {
        message += ", if the local server leaves cores free";
    }
    Bottleneck {
        verdict,
        message: message + ".",
        client_cpu_percent,
        client_starved_percent: starved_percent,
        server_cpu_percent: evidence.server.and_then(|thread| thread.cpu_percent),
    }
}
