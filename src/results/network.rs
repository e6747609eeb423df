//! How a simulated network was used, and how well it kept its times.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Summary;

/// How a simulated network was used during the measured time, and how well it kept its times.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct NetworkUse {
    /// How long after they were due the simulation passed bytes on.
    pub lateness_us: Summary,
    /// The share of a core that the busiest relay thread used. Null if no relay was needed.
    pub relay_cpu_percent: Option<f64>,
    /// The share of the bandwidth that all groups used towards the servers. Null if the bandwidth was not limited.
    pub sending_percent: Option<f64>,
    /// The share of the bandwidth that all groups used from the servers.
    pub receiving_percent: Option<f64>,
}
