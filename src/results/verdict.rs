//! The verdicts on a run: what limited its throughput, and whether it met each requirement.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::choices;

choices!(Limit { Unknown = "unknown", Client = "client", Server = "server", RoundTrip = "round-trip", Rate = "rate", Bandwidth = "bandwidth" });

/// What limited the throughput. CPU figures are percentages of one core.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Bottleneck {
    pub verdict: Limit,
    pub message: String,
    /// The CPU use of each generator thread.
    pub client_cpu_percent: Vec<f64>,
    /// The most that any generator thread was ready to run and had no core, as a percentage of the time.
    pub client_starved_percent: Option<f64>,
    /// The CPU use of the busiest thread of any node.
    pub server_cpu_percent: Option<f64>,
}

/// How a run did against one requirement.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Gate {
    pub requirement: String,
    pub met: bool,
    /// The measured value, in microseconds, operations a second, a count or a share. Null if infinite or unknown.
    pub value: Option<f64>,
    /// The value in words.
    pub measured: String,
    /// In a run of several groups, the group that the requirement is about.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
}

impl Gate {
    /// Names the requirement for a report: `p99<1ms`, or `p99<1ms in web`.
    pub fn title(&self) -> String {
        match &self.group {
            Some(group) => format!("{} in {group}", self.requirement),
            None => self.requirement.clone(),
        }
    }
}
