//! What was measured of one group, or of all a run's groups together.

use std::collections::BTreeMap;
use std::ops::Range;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use super::command::CommandResult;
use super::connecting::Connecting;
use super::dataset::{DatasetResult, Index, Neighbours};
use super::deliveries::{Deliveries, Delivery, PubSub, QueueResult};
pub use super::incident::{EventKind, EventResult, Outage, join_outages};
use super::network::NetworkUse;
use super::replay::ReplayResult;
use super::server::{ServerFacts, ServerStats};
use super::stage::Stage;
pub use super::timeline::{Interval, IntervalCommand, add_depths};
pub use super::verdict::{Bottleneck, Gate, Limit};
use super::{Code, ErrorKind, Latencies, Ledger, Summary, Warning};
use crate::choices;
use crate::error::Result;
use crate::plan::LatencyClock;

/// Ends the first line of a failure whose other lines are from a server's log.
pub const LOG_FOLLOWS: &str = "; its log ends:";

choices!(Status { Complete = "complete", Interrupted = "interrupted", Failed = "failed" });

/// The counts and times of a group or of a run's total, and the verdicts on them. `saved::SavedRun` documents each
/// field.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Figures {
    pub status: Status,
    pub failure: Option<String>,
    pub environment: Environment,
    pub started_at: Option<f64>,
    pub first_send_seconds: Option<f64>,
    pub seconds: Option<f64>,
    pub ops_per_second: Option<f64>,
    pub ledger: Ledger,
    pub hit_rate: Option<f64>,
    pub bytes_sent: Option<u64>,
    pub bytes_received: Option<u64>,
    pub latency_us: Summary,
    pub histogram: String,
    pub service_time_us: Summary,
    pub service_time_histogram: String,
    pub send_lag_us: Summary,
    pub send_lag_histogram: String,
    pub commands: Vec<CommandResult>,
    pub nodes: Vec<NodeResult>,
    pub errors: Vec<ErrorGroup>,
    pub timeline: Vec<Interval>,
    pub outages: Vec<Outage>,
    pub verification: Option<Verification>,
    pub bottleneck: Bottleneck,
    pub requirements: Vec<Gate>,
    pub warnings: Vec<Warning>,
    pub notes: Vec<String>,
    pub measured_from_seconds: Option<f64>,
    pub turns: Option<u64>,
    pub warmup_seconds: Option<f64>,
    pub stages: Vec<Stage>,
    /// What the receivers got: at most one entry of each kind, in the order messages, jobs, timestamps.
    /// `waits` and `limited_deliveries` rely on that order.
    pub deliveries: Vec<Deliveries>,
    pub replay: Option<ReplayResult>,
    pub recall: Option<f64>,
    pub neighbours: Option<Neighbours>,
    pub dataset: Option<DatasetResult>,
    pub latency_clock: Option<LatencyClock>,
    pub seen_latency_us: Summary,
    pub seen_latency_histogram: String,
    pub turns_left_out: Option<u64>,
    pub counted_turns: Option<CountedTurns>,
    pub connecting: Option<Connecting>,
    pub network: Option<NetworkUse>,
    /// The `commands` of each connection in turn, for a dialect that asked. They are not saved.
    pub clients: Vec<CommandResult>,
}

impl Figures {
    pub fn messages(&self) -> Option<&PubSub> {
        self.deliveries.iter().find_map(|it| match it {
            Deliveries::Messages(messages) => Some(messages),
            _ => None,
        })
    }

    pub fn jobs(&self) -> Option<&QueueResult> {
        self.deliveries.iter().find_map(|it| match it {
            Deliveries::Jobs(jobs) => Some(jobs),
            _ => None,
        })
    }

    pub fn timestamps(&self) -> Option<&Delivery> {
        self.deliveries.iter().find_map(|it| match it {
            Deliveries::Timestamps(timestamps) => Some(timestamps),
            _ => None,
        })
    }

    /// The deliveries that a limit on latency is about. With a queue that is always its jobs. Any other
    /// kind counts only for a limit that names deliveries.
    pub fn limited_deliveries(&self, names_deliveries: bool) -> Option<&Deliveries> {
        let is_limited = |it: &&Deliveries| names_deliveries || matches!(it, Deliveries::Jobs(_));
        let limited = self.deliveries.iter().filter(is_limited);
        limited.min_by_key(|it| !matches!(it, Deliveries::Jobs(_)))
    }

    /// The histogram and summary of how long jobs waited, in a `--queue` or in one that a scenario built.
    pub fn waits(&self) -> Option<(&str, &Summary)> {
        let mut kinds = self.deliveries.iter();
        let queued = kinds.find(|it| !matches!(it, Deliveries::Messages(_)))?;
        Some(queued.latencies())
    }

    /// The jobs that no consumer got, in a `--queue` or in one that a scenario built.
    pub fn jobs_left(&self) -> u64 {
        let of_queue = self.jobs().and_then(|jobs| jobs.left);
        let of_scenario = self.timestamps().map(|it| it.undelivered);
        of_queue.or(of_scenario).unwrap_or(0)
    }

    /// Messages that never came, and the faults of queues.
    pub fn missing_deliveries(&self) -> u64 {
        let faults = self.deliveries.iter().map(Deliveries::faults);
        faults.fold(0, u64::saturating_add)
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

    pub fn fail(&mut self, cause: impl std::fmt::Display) {
        self.status = Status::Failed;
        self.failure = Some(cause.to_string());
        // That verdict says that the server kept up with all that was asked of it.
        if self.bottleneck.verdict == Limit::Rate {
            self.bottleneck.verdict = Limit::Unknown;
            self.bottleneck.message = "The run failed, so it shows no limit.".into();
        }
    }

    /// Why the load failed, without the lines of a server's log that may follow. Those are shown once, as the run fails.
    pub fn failure_in_brief(&self) -> Option<&str> {
        let first_line = self.failure.as_ref()?.lines().next()?;
        Some(first_line.trim_end_matches(LOG_FOLLOWS))
    }

    pub fn is_client_bound(&self) -> bool {
        let mut codes = self.warnings.iter().map(|warning| warning.code);
        self.bottleneck.verdict == Limit::Client || codes.any(|code| code == Code::ClientBound)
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

    pub fn latencies(&self) -> Result<Latencies> {
        Latencies::decode(&self.histogram, &self.latency_us)
    }

    /// The latency with the generator's own delays. In a closed loop, and in a result that was saved without this
    /// figure, the latency includes them.
    pub fn seen_latency(&self) -> &Summary {
        match self.seen_latency_us.max {
            Some(_) => &self.seen_latency_us,
            None => &self.latency_us,
        }
    }

    /// The histogram behind [`seen_latency`](Self::seen_latency).
    pub fn seen_latencies(&self) -> Result<Latencies> {
        match self.seen_latency_us.max {
            Some(_) => Latencies::decode(&self.seen_latency_histogram, &self.seen_latency_us),
            None => self.latencies(),
        }
    }
}

/// The turns of a run that count in verdicts: all but those that the machine disturbed.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct CountedTurns {
    /// The operations that succeeded in these turns.
    pub ok: u64,
    /// The measured time that these turns took up.
    pub seconds: f64,
    /// How much longer than its duration the run went on, to make up for turns that were left out.
    pub made_up_seconds: f64,
    /// The turns in which something took this run's own cores. Such a turn is left out on every side.
    pub disturbed: u64,
    /// Whether so few turns were undisturbed that the less disturbed half of the others count too.
    pub includes_disturbed: bool,
}

/// The generator's machine and set-up, and the server that it loaded.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Environment {
    /// The version of respbench.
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
    /// The frequency governor of the cores in use. If they differ, each is listed, with commas between.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub governor: Option<String>,
    /// Whether the cores in use may run above their base frequency: `on` or `off`, or `off, on` if they differ.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub turbo: Option<String>,
    /// When the kernel gives transparent huge pages: `always`, `madvise` or `never`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub huge_pages: Option<String>,
    /// How addresses are randomised for respbench and the servers that it starts: `off`, `partial` or `full`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address_randomisation: Option<String>,
}

/// The figures of the operations that went to one server.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct NodeResult {
    pub address: String,
    /// The node's role at the end of the run: `primary` or `replica`.
    pub role: String,
    pub ok: u64,
    pub errors: u64,
    pub lost: u64,
    pub ops_per_second: Option<f64>,
    pub latency_us: Summary,
    pub histogram: String,
    pub server: Option<ServerStats>,
}

/// The failed or lost operations of one kind.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ErrorGroup {
    /// The error's first word, such as `WRONGTYPE`; or `timeout`, `disconnect` or `verify`.
    pub kind: ErrorKind,
    pub count: u64,
    /// The text of one such error.
    pub sample: String,
}

/// How many replies `--verify` checked, and how many of them were wrong.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Verification {
    pub checked: u64,
    pub failed: u64,
}
