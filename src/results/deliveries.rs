//! What receivers got: subscribers their messages, consumers their jobs, and other steps the timestamps that they read.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Summary;

/// The account of one kind of delivery. Each is timed from when the operation that sent it was due.
#[derive(Debug, Clone, PartialEq)]
pub enum Deliveries {
    Messages(PubSub),
    Jobs(QueueResult),
    Timestamps(Delivery),
}

impl Deliveries {
    /// The encoded histogram of the deliveries' latencies, and its summary.
    pub fn latencies(&self) -> (&str, &Summary) {
        match self {
            Deliveries::Messages(messages) => (&messages.histogram, &messages.latency_us),
            Deliveries::Jobs(jobs) => (&jobs.histogram, &jobs.latency_us),
            Deliveries::Timestamps(timestamps) => (&timestamps.histogram, &timestamps.latency_us),
        }
    }

    /// How many deliveries there were, with any repeats.
    pub fn delivered(&self) -> u64 {
        match self {
            Deliveries::Messages(messages) => messages.delivered,
            Deliveries::Jobs(jobs) => jobs.consumed.saturating_add(jobs.duplicates),
            Deliveries::Timestamps(timestamps) => timestamps.delivered,
        }
    }

    /// The number of deliveries that count as errors.
    pub fn faults(&self) -> u64 {
        match self {
            Deliveries::Messages(messages) => messages.missing,
            Deliveries::Jobs(jobs) => jobs.faults(),
            // A timestamp that nobody read is still waiting, as a backlog.
            Deliveries::Timestamps(_) => 0,
        }
    }
}

/// The messages that subscribers were to receive, and did.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct PubSub {
    pub subscribers: u32,
    /// The messages that the server took, times the subscribers.
    pub expected: u64,
    pub delivered: u64,
    pub missing: u64,
    /// The time from publishing a message to its delivery.
    pub latency_us: Summary,
    pub histogram: String,
    /// Messages or invalidations that came from other groups or clients. They are not timed.
    pub others: Option<u64>,
}

/// What became of a queue's jobs. `enqueued = consumed + left + missing`. A count that only the server can give is null
/// if it could not be asked.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct QueueResult {
    pub consumers: u32,
    /// Jobs that the server acknowledged, and any others that turned up.
    pub enqueued: u64,
    /// Jobs that a consumer got, each counted once.
    pub consumed: u64,
    /// Jobs that no consumer got, and that the server still held at the end.
    pub left: Option<u64>,
    /// Jobs that the server acknowledged, and neither delivered nor held.
    pub missing: Option<u64>,
    /// Deliveries of a job after its first.
    pub duplicates: u64,
    /// The time from when a job was due until a consumer had it.
    pub latency_us: Summary,
    pub histogram: String,
    /// The jobs among `left` that the server gave to a consumer whose connection then broke.
    pub stranded: Option<u64>,
    /// The jobs among `consumed` that the server still held.
    pub unacknowledged: Option<u64>,
    /// How often a consumer met an error or lost its connection.
    pub consumer_failures: u64,
    /// The cause of one such failure.
    pub consumer_failure: Option<String>,
}

impl QueueResult {
    /// Jobs that went astray or came twice, and consumers' failures.
    pub fn faults(&self) -> u64 {
        let lost = self.missing.unwrap_or(self.unconsumed());
        lost.saturating_add(self.duplicates)
            .saturating_add(self.consumer_failures)
    }

    pub fn unconsumed(&self) -> u64 {
        self.enqueued.saturating_sub(self.consumed)
    }
}

/// The queues in one second.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct QueueInterval {
    pub enqueued: u64,
    pub consumed: u64,
    /// Jobs that had been enqueued and not consumed by the end of the second.
    pub depth: u64,
    pub latency_us: Summary,
    /// The histogram of the jobs' waits, to two significant digits.
    pub histogram: String,
}

/// The timestamps that steps with `delivery` read.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Delivery {
    pub delivered: u64,
    /// For steps that block, the run's timestamps that no such step read.
    pub undelivered: u64,
    /// The time from when the operation that wrote a timestamp was due until the timestamp was read.
    pub latency_us: Summary,
    pub histogram: String,
}
