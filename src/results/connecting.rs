//! The load's connections as a measurement: how many opened, and how long that took.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Summary;

/// Every attempt to open a connection for the load, from the run's first on. Each is `opened`, `refused` or `failed`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Connecting {
    /// The connections that became ready to take load.
    pub opened: u64,
    /// The connections that a server accepted and then turned away, as it does at `maxclients`.
    pub refused: u64,
    /// The attempts that reached no server, timed out, or found the server not ready.
    pub failed: u64,
    /// How many of `opened` were opened before the measured time.
    pub opened_before: u64,
    /// The time from the start of a connect until the connection could take load.
    pub latency_us: Summary,
    pub histogram: String,
    /// The part of that time until TCP had connected.
    pub tcp_us: Summary,
    pub tcp_histogram: String,
    /// The part of that time which the TLS handshake took.
    pub tls_us: Summary,
    pub tls_histogram: String,
    /// The part of that time until the first commands were answered, such as AUTH, SELECT and HELLO.
    pub login_us: Summary,
    pub login_histogram: String,
    /// The share of a core that the busiest generator thread used while stages had it open connections. Null if that took
    /// too little time to tell.
    pub generator_cpu_percent: Option<f64>,
}

impl Connecting {
    pub fn attempts(&self) -> u64 {
        self.opened
            .saturating_add(self.refused)
            .saturating_add(self.failed)
    }
}

/// The load's connections during one second.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ConnectionInterval {
    /// The connections that could take load at the end of the second.
    pub open: u64,
    pub opened: u64,
    pub refused: u64,
}

impl std::iter::Sum for ConnectionInterval {
    fn sum<I: Iterator<Item = ConnectionInterval>>(terms: I) -> ConnectionInterval {
        terms.fold(ConnectionInterval::default(), |sum, term| {
            ConnectionInterval {
                open: sum.open.saturating_add(term.open),
                opened: sum.opened.saturating_add(term.opened),
                refused: sum.refused.saturating_add(term.refused),
            }
        })
    }
}
