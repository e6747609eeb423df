//! What a run's servers were given of a snapshot.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::plan::units::plural;

/// The data that a run began with.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct SnapshotResult {
    /// The keys that the servers held once the snapshot was loaded, before a spawned server's memory limit applied.
    pub keys: u64,
    pub left_out: Vec<LeftOut>,
    /// The keys by their pattern, the largest first.
    pub patterns: Vec<PatternSize>,
    /// The libraries of functions that the file holds.
    pub libraries: u64,
    /// The server and version that wrote the file.
    pub written_by: Option<String>,
    /// When the snapshot was taken, in seconds since the Unix epoch.
    pub taken_at: Option<f64>,
    /// Whether this server can start from the file itself. Null if that is not known.
    pub loads_file: Option<bool>,
    /// Why the server cannot start from the file.
    pub cannot_load_because: Option<String>,
    /// The servers' memory in use at the time of `keys`.
    pub memory_bytes: Option<u64>,
    /// The keys that the servers evicted before the load began.
    pub evicted: u64,
    /// Whether the servers started from a copy of their own files, and were not sent the data as commands.
    pub from_copy: bool,
    /// How long it took to give the servers the data, without the time of reading the file.
    pub seconds: f64,
}

/// Data of a snapshot that did not arrive, or not whole, for one reason.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct LeftOut {
    /// Why the data did not arrive, in words.
    pub reason: String,
    /// The number of keys or, if the command is FUNCTION LOAD, of libraries.
    pub count: u64,
    /// The command that the server refused.
    pub command: Option<String>,
    pub pattern: Option<String>,
    /// The database, if all of it was left out.
    pub database: Option<u32>,
}

impl LeftOut {
    /// Says what was left out and why, as in `3 keys of vectors:*, as the server refused RESTORE`.
    pub fn describe(&self) -> String {
        let what = match (&self.pattern, self.database) {
            (Some(pattern), _) => format!("{} of {pattern}", plural(self.count, "key")),
            (None, Some(database)) => {
                format!("the {} of database {database}", plural(self.count, "key"))
            }
            (None, None) if self.count == 1 => "a library of functions".into(),
            (None, None) => format!("{} libraries of functions", self.count),
        };
        format!("{what}, as {}", self.reason)
    }
}

/// The keys of one pattern.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct PatternSize {
    pub name: String,
    pub keys: u64,
    /// The sum of MEMORY USAGE over the keys. Null if the server does not keep its data in memory, or does not tell.
    pub bytes: Option<u64>,
}
