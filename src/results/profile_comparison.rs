//! How the CPU profiles of a comparison's sides differ.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::answers::Verdict;
use super::cpu_profile::CpuProfile;

/// How one function's time differs between the baseline and a candidate.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct FunctionComparison {
    /// The name of the function.
    pub name: String,
    pub module: String,
    pub baseline: String,
    pub candidate: String,
    pub test: String,
    pub baseline_ns_per_op: f64,
    pub candidate_ns_per_op: f64,
    /// The lower end of the interval of the candidate's time less the baseline's, in nanoseconds for each operation.
    /// The intervals of all functions hold together with 95% confidence.
    pub low: Option<f64>,
    pub high: Option<f64>,
    /// A function is `same` if its interval lies within 1% of the baseline's whole time.
    pub verdict: Verdict,
    /// The caller under which the function's time changed most.
    pub caller: Option<String>,
}

/// The mean profiles of one test, on the baseline and on a candidate.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ProfilePair {
    pub baseline: String,
    pub candidate: String,
    pub test: String,
    pub trials: u32,
    pub baseline_profile: CpuProfile,
    pub candidate_profile: CpuProfile,
    /// The lower end of the 95% interval of the candidate's whole time less the baseline's.
    pub low: Option<f64>,
    pub high: Option<f64>,
}

impl FunctionComparison {
    /// The candidate's time less the baseline's.
    pub fn difference(&self) -> f64 {
        self.candidate_ns_per_op - self.baseline_ns_per_op
    }

    pub fn is_sure_change(&self) -> bool {
        matches!(self.verdict, Verdict::Better | Verdict::Worse)
    }

    pub fn is_of(&self, pair: &ProfilePair) -> bool {
        (&self.candidate, &self.test) == (&pair.candidate, &pair.test)
    }
}

/// Puts the sure changes first, and the largest first among those and among the others.
pub fn sort_by_change(rows: &mut [FunctionComparison]) {
    rows.sort_by(|a, b| {
        let by_size = b.difference().abs().total_cmp(&a.difference().abs());
        b.is_sure_change().cmp(&a.is_sure_change()).then(by_size)
    });
}
