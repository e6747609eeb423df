//! The figures of one operation of a mix, or of one key pattern.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Summary;

/// One operation of the mix.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct CommandResult {
    pub name: String,
    pub ok: u64,
    pub errors: u64,
    pub lost: u64,
    pub hits: Option<u64>,
    pub misses: Option<u64>,
    pub ops_per_second: Option<f64>,
    /// The bytes sent, counted before TLS, unlike the run's totals.
    pub bytes_sent: Option<u64>,
    pub bytes_received: Option<u64>,
    pub latency_us: Summary,
    pub histogram: String,
    /// On a cluster, the MOVED replies that were followed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub moved: Option<u64>,
    /// On a cluster, the ASK replies that were followed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub asked: Option<u64>,
    /// The time of one call by the server's own account. Absent unless this row alone made the calls of its command.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub server_us_per_call: Option<f64>,
}
