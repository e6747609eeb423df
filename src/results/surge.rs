//! What a rise in one group's load did to the other groups.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A rise in one group's connections or rate, such as a storm of connections.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Surge {
    /// The group whose load rose.
    pub group: String,
    pub start_seconds: f64,
    /// The group's connections before and after the rise. Null if they did not rise.
    pub connections: Option<(u32, u32)>,
    /// The group's rate before and after the rise. Null if it did not rise.
    pub rate: Option<(f64, f64)>,
    pub effects: Vec<SurgeEffect>,
}

/// How one of the other groups came through a surge. Its p99 is read for each quarter of a second.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct SurgeEffect {
    pub group: String,
    /// The group's median p99 before the first surge.
    pub usual_p99_us: f64,
    /// The group's highest p99 from the start of the surge until it had recovered. Null if nothing succeeded.
    pub peak_p99_us: Option<f64>,
    /// The group's operations that failed, were lost or were unsent in that time. Null in a merged run.
    pub not_ok: Option<u64>,
    /// The time from the start of the surge until p99 was back to normal. 0 if it stayed normal, and null if the next
    /// surge or the end of the run came first.
    pub recovery_seconds: Option<f64>,
}

impl SurgeEffect {
    pub fn did_harm(&self) -> bool {
        self.recovery_seconds != Some(0.0)
    }

    /// How many times its usual level the p99 reached. It is infinite if nothing succeeded.
    pub fn factor(&self) -> f64 {
        self.peak_p99_us
            .map_or(f64::INFINITY, |peak| peak / self.usual_p99_us)
    }
}
