//! Recorded traffic as a workload.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Span;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Replay {
    pub files: Vec<PathBuf>,
    /// Set when it keeps the recorded times, this many times as fast. The load's rate is then its mean.
    pub speed: Option<f64>,
    /// How often to go through it. Null for as often as the run lasts.
    pub passes: Option<u64>,
    /// Whether it also sends what destroys or reconfigures.
    pub sends_all: bool,
    /// Whether the target's database was given, and so stands for the recorded one.
    pub has_database: bool,
    /// Whether the size of values was given, and so stands for the sizes that the recording suggests.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_value_size: bool,
    /// Set for its prefill, which looks at this many operations and this much of the recording's time.
    #[serde(skip)]
    pub prefills_until: Option<(u64, Span)>,
}
