//! What experiments conclude from several runs.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Summary;
use crate::choices;

choices!(Verdict { Inconclusive = "inconclusive", Better = "better", Worse = "worse", Same = "same" });

/// One metric of one test, on a candidate against the baseline.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Comparison {
    pub baseline: String,
    pub candidate: String,
    pub name: String,
    /// `ops_per_second`, `p50` or `p99`. Latencies are in microseconds.
    pub metric: String,
    pub baseline_value: Option<f64>,
    pub candidate_value: Option<f64>,
    /// The candidate over the baseline.
    pub ratio: Option<f64>,
    /// The ends of the ratio's 95% interval.
    pub low: Option<f64>,
    pub high: Option<f64>,
    pub verdict: Verdict,
    pub trials: u32,
    /// For an inconclusive verdict, about how many trials would settle it.
    pub trials_needed: Option<u32>,
    /// How far from 1 a ratio may be and still count as the same.
    pub tolerance: f64,
    /// The share of each side's operations and deliveries that did not succeed.
    pub baseline_failed: Option<f64>,
    pub candidate_failed: Option<f64>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Difference {
    pub setting: String,
    /// Each side's name with its value, which is null where it has no such setting.
    pub values: Vec<(String, Option<String>)>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Sweep {
    pub axes: Vec<Axis>,
    pub cells: Vec<Cell>,
    /// Sentences that point out the best cell, and where more stops helping.
    pub findings: Vec<String>,
}

impl Sweep {
    /// The cells that are ranked together, with the names of their tests.
    pub fn tests(&self) -> Vec<(String, Vec<&Cell>)> {
        let with_names = |cells: &'_ [Cell]| {
            let mut names: Vec<&str> = Vec::new();
            for cell in cells {
                names.extend((!names.contains(&cell.name.as_str())).then_some(cell.name.as_str()));
            }
            names.join(", ")
        };
        self.cells
            .chunk_by(|a, b| a.test == b.test)
            .map(|cells| (with_names(cells), cells.iter().collect()))
            .collect()
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Axis {
    pub name: String,
    pub values: Vec<String>,
}

/// All trials of one test at one value of each axis.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Cell {
    pub name: String,
    /// The test's place among those of its cell, from 0. Cells with the same place are ranked together.
    pub test: u32,
    pub labels: BTreeMap<String, String>,
    pub trials: u32,
    pub ops_per_second: Option<f64>,
    /// The ends of the throughput's 95% interval.
    pub low: Option<f64>,
    pub high: Option<f64>,
    /// Throughput over that of this test's first cell.
    pub ratio_to_first: Option<f64>,
    pub latency_us: Summary,
    /// Operations that failed, were lost or were unsent, and deliveries that are missing.
    pub failed: u64,
    /// Whether every trial met every requirement; null without any.
    pub meets_requirements: Option<bool>,
    /// Whether it is the fastest cell of its test that had no failures and met the requirements.
    pub best: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Search {
    /// The highest rate that kept every requirement; null if none did.
    pub rate: Option<f64>,
    pub requirements: Vec<String>,
    /// In the order tried.
    pub steps: Vec<SearchStep>,
    /// Whether the generator, not the server, set the limit.
    pub generator_bound: bool,
    pub conclusion: String,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct SearchStep {
    pub rate: f64,
    pub ops_per_second: Option<f64>,
    pub latency_us: Summary,
    pub passed: bool,
    /// Whether it repeats a rate to confirm it.
    pub confirming: bool,
}

/// Where the time of one request goes.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Explanation {
    pub name: String,
    pub levels: Vec<Level>,
    /// Whether the command's own cost grows with concurrency, which points to a lock.
    pub contended: Option<bool>,
    pub findings: Vec<String>,
}

/// A request's mean time at one concurrency, in parts that add up to the total.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Level {
    pub connections: u32,
    pub pipeline: u32,
    pub ops_per_second: Option<f64>,
    pub total_us: Option<f64>,
    pub parts: Vec<Share>,
    /// The command's time by the server's own account.
    pub server_reported_us: Option<f64>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Share {
    pub name: String,
    pub us: Option<f64>,
    /// True if measured directly; false if it is a difference of measurements.
    pub measured: bool,
}
