//! The figures of each second of a run.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Summary;
use super::command::CommandResult;
use super::connecting::ConnectionInterval;
use super::deliveries::QueueInterval;
use super::server::ServerSample;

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
    /// The histogram of the latencies, to two significant digits.
    pub histogram: String,
    /// The figures of each operation of a mix.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub commands: Vec<IntervalCommand>,
    pub server: Option<ServerSample>,
    /// Operations that fell due in this second, whenever they ended. In a closed loop, those that were sent.
    pub due: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub queue: Option<QueueInterval>,
    pub bytes_sent: Option<u64>,
    pub bytes_received: Option<u64>,
    /// The load's connections. Null if a client library held any of them.
    pub connections: Option<ConnectionInterval>,
    /// The figures of each connection, without histograms, for a dialect that prints them. They are not saved.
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

/// One operation of a mix, during one second.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct IntervalCommand {
    pub name: String,
    pub ok: u64,
    pub latency_us: Summary,
    pub bytes_sent: Option<u64>,
    pub bytes_received: Option<u64>,
}
