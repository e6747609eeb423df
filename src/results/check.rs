//! Whether recorded traffic would work on other servers as it does on a baseline.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::replay::Skipped;
use crate::choices;

choices!(FindingKind {
    /// The candidate lacks a database that the recording or the snapshot uses.
    Database = "database",
    /// The keys of one command or transaction lie in different slots, or on different shards.
    CrossSlot = "cross-slot",
    Unsupported = "unsupported",
    Reply = "reply",
    /// Keys held other data at the end, or did not arrive from the snapshot.
    Data = "data",
});

/// The answer of `respbench check`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Check {
    pub baseline: String,
    pub candidates: Vec<Candidate>,
    pub findings: Vec<Finding>,
    /// The operations that were played and compared.
    pub operations: u64,
    /// How many operations failed on the baseline, including those that were therefore not compared.
    pub baseline_errors: u64,
    /// The runs of scripts that were replaced by their recorded calls.
    pub replaced_scripts: u64,
    /// The recorded commands that were not played, apart from the calls that scripts made.
    pub skipped: Vec<Skipped>,
    /// The baseline's keys at the end, which were compared with each candidate's.
    pub keys: u64,
    /// The keys that the most operations used.
    pub hottest_keys: Vec<HotKey>,
    /// The keys that take the most of the baseline's memory at the end.
    pub biggest_keys: Vec<BigKey>,
    /// What each node gets, for every side that has several.
    pub shards: Vec<Shard>,
    /// Things worth knowing that are no finding.
    pub notes: Vec<String>,
    /// How much of the snapshot the baseline did not get, in keys or their parts. That much was not compared.
    pub snapshot_gaps: u64,
}

impl Check {
    /// Whether the baseline got all of the snapshot, and every recorded script, and command that may use data, was played.
    pub fn is_complete(&self) -> bool {
        self.snapshot_gaps == 0
            && self.replaced_scripts == 0
            && self.skipped.iter().all(|skipped| skipped.pattern.is_none())
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Candidate {
    pub side: String,
    /// Whether this side has no finding.
    pub works: bool,
    /// The replies and keys that differed only because of an earlier finding.
    pub consequences: u64,
    /// The replies and keys that differed and may do so on any two servers, since a key had expired, or had been
    /// changed at random or by the clock.
    pub excused: u64,
}

/// One way in which a candidate differs from the baseline.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Finding {
    pub kind: FindingKind,
    pub side: String,
    /// The command. For `data` it is the last that wrote the key, and null if none did.
    pub command: Option<String>,
    /// The pattern of the first key. Null if there is no key.
    pub pattern: Option<String>,
    /// The number of operations. It is that of keys for `data`, and for a database that only the snapshot uses.
    pub count: u64,
    /// The first line of the recording at which this showed. Null if it showed in the snapshot alone.
    pub line: Option<u64>,
    /// The file of that line.
    pub file: Option<String>,
    /// What differs, in words that hold none of the data.
    pub detail: String,
    /// The first case with its values. It is there only with `--show-values`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub example: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct HotKey {
    pub key: String,
    pub database: u32,
    pub operations: u64,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct BigKey {
    pub key: String,
    pub database: u32,
    #[serde(rename = "type")]
    pub data_type: String,
    pub bytes: u64,
}

/// One primary of a cluster, or one shard.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Shard {
    pub side: String,
    pub address: String,
    /// The number of operations whose first key belongs to this shard.
    pub operations: u64,
    /// The baseline's keys that belong to this shard, and the memory that they take on the baseline.
    pub keys: u64,
    pub bytes: Option<u64>,
}
