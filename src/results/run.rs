//! The result of one run.

use std::collections::BTreeMap;
use std::ops::Range;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::audit::{AuditResult, Recovery};
pub use super::command::CommandResult;
use super::dataset::{DatasetResult, Index, Neighbours};
use super::queue::{Delivery, QueueInterval, QueueResult};
use super::replay::ReplayResult;
use super::server::{Reconciliation, ServerFacts, ServerSample, ServerStats};
use super::stage::Stage;
use super::{Code, ErrorKind, Latencies, Ledger, Summary, Warning};
use crate::choices;
use crate::plan::Plan;

/// Ends the first line of a failure whose other lines are from a server's log.
pub const LOG_FOLLOWS: &str = "; its log ends:";

choices!(Status { Complete = "complete", Interrupted = "interrupted", Failed = "failed" });

/// Histograms are base64 of compressed HdrHistogram V2, in nanoseconds, of successes only.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Run {
    pub name: String,
    pub labels: BTreeMap<String, String>,
    pub status: Status,
    /// Why the run failed.
    pub failure: Option<String>,
    /// True when the target lacks this built-in test's command, so that nothing was measured.
    pub unsupported: bool,
    pub plan: Plan,
    pub environment: Environment,
    /// When the timeline starts, in seconds since the Unix epoch.
    pub started_at: Option<f64>,
    /// When the first operation was sent, in seconds from the timeline's start.
    pub first_send_seconds: Option<f64>,
    /// The measured time: the duration, or until the last operation ended if that is later or there is none.
    pub seconds: Option<f64>,
    pub ops_per_second: Option<f64>,
    pub ledger: Ledger,
    pub hit_rate: Option<f64>,
    pub bytes_sent: Option<u64>,
    pub bytes_received: Option<u64>,
    /// At a fixed rate, from when each operation was due; otherwise from its send.
    pub latency_us: Summary,
    pub histogram: String,
    /// From the real send.
    pub service_time_us: Summary,
    /// Empty unless the rate was fixed.
    pub service_time_histogram: String,
    /// At a fixed rate, how late the generator sent what it had a free connection for.
    pub send_lag_us: Summary,
    pub send_lag_histogram: String,
    pub commands: Vec<CommandResult>,
    pub nodes: Vec<NodeResult>,
    pub errors: Vec<ErrorGroup>,
    pub timeline: Vec<Interval>,
    pub outages: Vec<Outage>,
    pub events: Vec<EventResult>,
    pub pubsub: Option<PubSub>,
    pub verification: Option<Verification>,
    /// What the servers said of themselves over the run, summed.
    pub server: Option<ServerStats>,
    pub reconciliation: Option<Reconciliation>,
    pub bottleneck: Bottleneck,
    pub requirements: Vec<Gate>,
    pub warnings: Vec<Warning>,
    /// Things worth knowing that are no reason for distrust.
    pub notes: Vec<String>,
    /// Where `seconds` begin on the timeline. In a result that lacks it, they begin at the first send.
    pub measured_from_seconds: Option<f64>,
    /// How many turns the measured time was cut into. Null if the run had the machine to itself.
    pub turns: Option<u64>,
    /// How long the warm-up lasted.
    pub warmup_seconds: Option<f64>,
    /// The servers' memory for data, over the keys that they hold at the end.
    pub bytes_per_key: Option<f64>,
    /// The servers' CPU time, with their children's, over the operations that succeeded.
    pub server_cpu_us_per_op: Option<f64>,
    /// Each named group as a run, without what concerns the servers. This run's figures are then their total.
    pub groups: Vec<Run>,
    /// Empty unless a rate or connections change.
    pub stages: Vec<Stage>,
    pub queue: Option<QueueResult>,
    pub delivery: Option<Delivery>,
    pub replay: Option<ReplayResult>,
    pub audit: Option<AuditResult>,
    /// Null without a fault or a change of primary.
    pub recovery: Option<Recovery>,
    /// The slowest reply, if it took 100 ms or more. One that blocks counts if it took that much longer than it may block.
    pub stall_seconds: Option<f64>,
    /// The share, from 0 to 1, of the true nearest that its searches returned.
    pub recall: Option<f64>,
    pub neighbours: Option<Neighbours>,
    pub dataset: Option<DatasetResult>,
    /// The longest outage that could have gone unseen, as nothing was sent for that long or every command may block.
    /// Null if none of 100 ms could, or none longer than an outage that was seen.
    pub unseen_outage_seconds: Option<f64>,
    /// The `commands` of each connection in turn, for a dialect that asked.
    #[serde(skip)]
    pub clients: Vec<CommandResult>,
}

impl Run {
    /// A run of this plan that has measured nothing yet.
    pub fn of(plan: &Plan) -> Run {
        let plan = plan.redacted();
        Run {
            name: plan.name.clone(),
            plan,
            ..Run::default()
        }
    }

    /// Each named group, or else this run.
    pub fn loads(&self) -> &[Run] {
        match self.groups.is_empty() {
            true => std::slice::from_ref(self),
            false => &self.groups,
        }
    }

    pub fn loads_mut(&mut self) -> &mut [Run] {
        if self.groups.is_empty() {
            return std::slice::from_mut(self);
        }
        &mut self.groups
    }

    /// The histogram and summary of how long jobs waited, in a `--queue` or in one that a scenario built.
    pub fn waits(&self) -> Option<(&str, &Summary)> {
        let of_queue = self
            .queue
            .as_ref()
            .map(|queue| (&*queue.histogram, &queue.latency_us));
        of_queue.or(self
            .delivery
            .as_ref()
            .map(|timed| (&*timed.histogram, &timed.latency_us)))
    }

    /// The jobs of either kind that no consumer got.
    pub fn jobs_left(&self) -> u64 {
        let of_queue = self.queue.as_ref().and_then(|queue| queue.left);
        of_queue
            .or(self.delivery.as_ref().map(|timed| timed.undelivered))
            .unwrap_or(0)
    }

    /// What its limits on latency are about: a queue's jobs, the deliveries if they say so, or its operations.
    pub fn limited_latency(&self) -> &Summary {
        let is_of_deliveries = self
            .plan
            .requirements
            .iter()
            .any(|limit| limit.is_of_deliveries);
        match (&self.queue, &self.pubsub, &self.delivery) {
            (Some(queue), ..) => &queue.latency_us,
            (_, Some(pubsub), _) if is_of_deliveries => &pubsub.latency_us,
            (.., Some(timed)) if is_of_deliveries => &timed.latency_us,
            _ => &self.latency_us,
        }
    }

    /// Gives it its groups' verdicts on their requirements.
    pub fn gather_requirements(&mut self) {
        for group in &self.groups {
            self.requirements
                .extend(group.requirements.iter().map(|gate| Gate {
                    group: Some(group.name.clone()),
                    ..gate.clone()
                }));
        }
    }

    pub fn index(&self) -> Option<&Index> {
        self.dataset.as_ref()?.index.as_ref()
    }

    pub fn index_build_seconds(&self) -> Option<f64> {
        self.index()?.build_seconds
    }

    pub fn index_bytes(&self) -> Option<f64> {
        Some(self.index()?.memory_bytes? as f64)
    }

    pub fn memory_bytes(&self) -> Option<u64> {
        self.server.as_ref()?.memory_bytes
    }

    /// Turns the warnings that its plan expects into notes.
    pub fn note_expected_warnings(&mut self) {
        for group in &mut self.groups {
            group.plan.expected.clone_from(&self.plan.expected);
            group.note_expected_warnings();
        }
        let is_expected = |warning: &mut Warning| warning.is_expected_by(&self.plan);
        let expected = self.warnings.extract_if(.., is_expected);
        self.notes.extend(
            expected.map(|warning| format!("As expected ({}): {}", warning.code, warning.message)),
        );
    }

    pub fn fail(&mut self, cause: impl std::fmt::Display) {
        self.status = Status::Failed;
        self.failure = Some(cause.to_string());
        // That verdict says that the server kept up with all that was asked of it.
        if self.bottleneck.verdict == Limit::Rate {
            self.bottleneck.verdict = Limit::Unknown;
            self.bottleneck.message = "The run failed, so it shows no limit.".into();
        }
    }

    /// Why it failed, without the lines of a server's log that may follow. Those are shown once, as the run fails.
    pub fn failure_in_brief(&self) -> Option<&str> {
        let first_line = self.failure.as_ref()?.lines().next()?;
        Some(first_line.trim_end_matches(LOG_FOLLOWS))
    }

    /// Whether the run failed. A test that the target does not support does not count.
    pub fn has_failed(&self) -> bool {
        self.status == Status::Failed && !self.unsupported
    }

    pub fn is_client_bound(&self) -> bool {
        self.bottleneck.verdict == Limit::Client
            || self
                .warnings
                .iter()
                .any(|warning| warning.code == Code::ClientBound)
    }

    /// Whether it is a specification that cannot run here.
    pub fn is_skipped(&self) -> bool {
        self.unsupported && self.plan.specification.is_some()
    }

    pub fn skip(&mut self, reason: String) {
        (self.status, self.failure, self.unsupported) = (Status::Failed, Some(reason), true);
        self.groups.clear();
    }

    /// The measured time, in seconds from the timeline's start.
    pub fn measured_span(&self) -> Option<Range<f64>> {
        let start = self
            .measured_from_seconds
            .or(self.first_send_seconds)
            .unwrap_or(0.0);
        Some(start..start + self.seconds?)
    }

    /// Operations that failed, were lost or were unsent, and deliveries that are missing.
    pub fn shortfall(&self) -> u64 {
        self.ledger
            .not_ok()
            .saturating_add(self.missing_deliveries())
    }

    /// Messages that never came, and the faults of its queues.
    pub fn missing_deliveries(&self) -> u64 {
        let messages = self.pubsub.as_ref().map_or(0, |pubsub| pubsub.missing);
        messages.saturating_add(self.queue.as_ref().map_or(0, QueueResult::faults))
    }
    /// Whether the run is complete. One that was cut short is saved, but not used in conclusions.
    pub fn is_sample(&self) -> bool {
        self.status == Status::Complete && !self.unsupported
    }

    pub fn latencies(&self) -> Result<Latencies, String> {
        Latencies::decode(&self.histogram, &self.latency_us)
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Environment {
    pub respbench: String,
    pub hostname: String,
    pub os: String,
    pub cpu: Option<String>,
    pub cores: u32,
    /// The driver that ran: `uring` or `poll`, or a client library's runtime.
    pub io: String,
    pub threads: u32,
    pub connections: u32,
    /// Whether the server is on the generator's machine.
    pub local_server: bool,
    pub server: Option<ServerFacts>,
    /// The server's clock less this machine's.
    pub clock_offset_seconds: Option<f64>,
    /// How long after `--start-at` the run began.
    pub late_start_seconds: Option<f64>,
    /// The client library's name, version and settings.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub library: BTreeMap<String, String>,
    /// The longest time in which a generator thread did not run, though it had to.
    pub longest_pause_seconds: Option<f64>,
    /// About how long the median reply waited for the generator to see it. Null if the run or its turns were too short.
    pub reply_wait_us: Option<f64>,
    /// Whether respbench was built without optimisation, as by a plain `cargo run`.
    pub unoptimised: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct NodeResult {
    pub address: String,
    /// `primary` or `replica`, at the end of the run.
    pub role: String,
    pub ok: u64,
    pub errors: u64,
    pub lost: u64,
    pub ops_per_second: Option<f64>,
    pub latency_us: Summary,
    pub histogram: String,
    pub server: Option<ServerStats>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ErrorGroup {
    /// The error's first word, such as `WRONGTYPE`; or `timeout`, `disconnect` or `verify`.
    pub kind: ErrorKind,
    pub count: u64,
    pub sample: String,
}

/// One second of the run, by when operations ended. The last may be shorter.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Interval {
    pub start_seconds: f64,
    pub seconds: f64,
    pub ok: u64,
    pub errors: u64,
    pub lost: u64,
    pub unsent: u64,
    pub hits: Option<u64>,
    pub misses: Option<u64>,
    pub ops_per_second: Option<f64>,
    pub latency_us: Summary,
    /// To two significant digits.
    pub histogram: String,
    /// Each operation's share, in a mix.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub commands: Vec<IntervalCommand>,
    pub server: Option<ServerSample>,
    /// Operations that fell due in it, whenever they ended. In a closed loop, those that were sent.
    pub due: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub queue: Option<QueueInterval>,
    pub bytes_sent: Option<u64>,
    pub bytes_received: Option<u64>,
    /// As the run's, without histograms.
    #[serde(skip)]
    pub clients: Vec<CommandResult>,
}

/// Works out the queues' depth at the end of each interval.
pub fn add_depths(timeline: &mut [Interval]) {
    let (mut enqueued, mut consumed) = (0u64, 0u64);
    for queue in timeline.iter_mut().flat_map(|interval| &mut interval.queue) {
        enqueued = enqueued.saturating_add(queue.enqueued);
        consumed = consumed.saturating_add(queue.consumed);
        queue.depth = enqueued.saturating_sub(consumed);
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct IntervalCommand {
    pub name: String,
    pub ok: u64,
    pub latency_us: Summary,
    pub bytes_sent: Option<u64>,
    pub bytes_received: Option<u64>,
}

/// A time in which a node served nothing.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Outage {
    pub start_seconds: f64,
    pub seconds: f64,
    pub address: String,
    pub cause: String,
    /// False if it outlasted the run.
    pub recovered: bool,
    /// The server answered with errors such as READONLY. Only a drill without an audit has these, in whole quarters of a second.
    pub refused: bool,
    /// The server answered that it was loading its data, as it does after a restart.
    pub loading: bool,
}

/// Joins outages of one node that overlap, as each thread or part sees its own.
pub fn join_outages(mut outages: Vec<Outage>) -> Vec<Outage> {
    outages.sort_by(|a, b| {
        a.start_seconds
            .total_cmp(&b.start_seconds)
            .then_with(|| a.address.cmp(&b.address))
    });
    let mut joined: Vec<Outage> = Vec::new();
    for outage in outages {
        let end = |outage: &Outage| outage.start_seconds + outage.seconds;
        let overlaps = |earlier: &&mut Outage| {
            earlier.address == outage.address && end(earlier) >= outage.start_seconds
        };
        let Some(earlier) = joined.iter_mut().rev().find(overlaps) else {
            joined.push(outage);
            continue;
        };
        earlier.loading |= outage.loading;
        if end(&outage) > end(earlier) {
            earlier.seconds = end(&outage) - earlier.start_seconds;
            earlier.recovered = outage.recovered;
        }
    }
    joined
}

choices!(EventKind { Command = "command", Fault = "fault", NewPrimary = "new-primary", Restart = "restart" });

impl EventKind {
    /// Whether the event was seen to happen to a server, and was not sent or carried out.
    pub fn is_observed(self) -> bool {
        matches!(self, EventKind::NewPrimary | EventKind::Restart)
    }
}

/// A command that `--at` sent, a fault, a change of primary, or a restart that respbench did not cause.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct EventResult {
    pub start_seconds: f64,
    pub command: String,
    pub ok: bool,
    pub reply: String,
    pub kind: EventKind,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct PubSub {
    pub subscribers: u32,
    /// The messages that the server took, times the subscribers.
    pub expected: u64,
    pub delivered: u64,
    pub missing: u64,
    /// From publish to delivery.
    pub latency_us: Summary,
    pub histogram: String,
    /// Messages or invalidations that came from other groups or clients. They are not timed.
    pub others: Option<u64>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Verification {
    pub checked: u64,
    pub failed: u64,
}

choices!(Limit { Unknown = "unknown", Client = "client", Server = "server", RoundTrip = "round-trip", Rate = "rate" });

/// CPU figures are percentages of one core.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Bottleneck {
    pub verdict: Limit,
    pub message: String,
    /// Of each generator thread.
    pub client_cpu_percent: Vec<f64>,
    /// The most that any of them was ready to run and had no core, as a percentage of the time.
    pub client_starved_percent: Option<f64>,
    /// Of the busiest thread of any node.
    pub server_cpu_percent: Option<f64>,
}

/// How a run did against one requirement.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Gate {
    pub requirement: String,
    pub met: bool,
    /// In microseconds, operations a second, a count or a share. Null if infinite or unknown.
    pub value: Option<f64>,
    /// The value in words.
    pub measured: String,
    /// In a run of several groups, the one that it concerns.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
}

impl Gate {
    /// `p99<1ms`, or `p99<1ms in web`.
    pub fn title(&self) -> String {
        match &self.group {
            Some(group) => format!("{} in {group}", self.requirement),
            None => self.requirement.clone(),
        }
    }
}
