//! What became of the audit's writes, and how the load came through a fault.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Summary;

/// What became of the writes that the audit made beside the load. `acknowledged` is `survived + lost + unchecked`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct AuditResult {
    pub acknowledged: u64,
    pub survived: u64,
    pub lost: u64,
    /// Acknowledged writes that could not be read back, or were evicted.
    pub unchecked: u64,
    pub evicted: u64,
    /// Why a shard could not be read back.
    pub unread_because: Option<String>,
    /// Writes that had no answer, and so may have happened or not.
    pub unanswered: u64,
    /// Writes that were applied, and that WAIT or WAITAOF did not confirm.
    pub unconfirmed: u64,
    /// When the lost writes were acknowledged, by shard.
    pub losses: Vec<Loss>,
    pub interruptions: Vec<Interruption>,
    /// How often a write was looked for on a replica, once it was acknowledged.
    pub replica_reads: u64,
    /// How many reads from a replica lacked the acknowledged write. Null without a replica.
    pub stale_reads: Option<u64>,
    /// The time from a write's send until a replica showed it.
    pub visibility_us: Summary,
    pub visibility_histogram: String,
    /// How often a replica never showed a write, which is then in no percentile.
    pub never_visible: u64,
}

/// A period whose acknowledged writes were lost.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Loss {
    pub start_seconds: f64,
    pub seconds: f64,
    pub writes: u64,
    /// The server that acknowledged the lost writes.
    pub address: String,
}

/// A time in which a shard acknowledged no write.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Interruption {
    pub start_seconds: f64,
    pub seconds: f64,
    /// The first failure. Null if a write only stalled, for 100 ms or more.
    pub cause: Option<String>,
    /// False if the interruption outlasted the run.
    pub recovered: bool,
    /// Whether the server took writes by the end of the interruption, and only WAIT or WAITAOF still failed.
    pub unconfirmed: bool,
}

/// The fault or change of primary that the load took longest to recover from.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Recovery {
    pub start_seconds: f64,
    /// The time until p99 was back to normal. 0 if it stayed normal, and null if the run ended first.
    pub seconds: Option<f64>,
}

impl AuditResult {
    /// Moves every start time later by `seconds`, onto the timeline of a merged run.
    pub fn shifted(mut self, seconds: f64) -> AuditResult {
        let losses = self.losses.iter_mut().map(|loss| &mut loss.start_seconds);
        let interruptions = self
            .interruptions
            .iter_mut()
            .map(|it| &mut it.start_seconds);
        losses
            .chain(interruptions)
            .for_each(|start| *start += seconds);
        self
    }
}
