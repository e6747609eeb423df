//! The data files and vectors that a run used, and the results of its vector searches.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct DatasetResult {
    /// The number of rows in the data file.
    pub rows: Option<u64>,
    /// The number of vectors, without those that are held out as queries.
    pub vectors: Option<u64>,
    pub dimensions: Option<u64>,
    pub queries: Option<u64>,
    pub index: Option<Index>,
    /// For a part of a run, a hash of the rows and vectors, which tells whether two parts had the same.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub digest: Option<String>,
}

/// The vector set that a run built or searched.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Index {
    pub key: String,
    /// How long the set took to build. Null unless this process added all the vectors, as fast as it could.
    pub build_seconds: Option<f64>,
    /// The set's size, as the server reports it. Null unless the set holds all the vectors.
    pub memory_bytes: Option<u64>,
}

/// How many true nearest neighbours the answered searches should have returned, and how many they did.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Neighbours {
    pub wanted: u64,
    pub found: u64,
}

impl Neighbours {
    pub fn add(&mut self, other: Neighbours) {
        self.wanted = self.wanted.saturating_add(other.wanted);
        self.found = self.found.saturating_add(other.found);
    }

    pub fn recall(self) -> Option<f64> {
        (self.wanted > 0).then(|| self.found as f64 / self.wanted as f64)
    }
}
