//! Where a server spent its CPU time, and how that differs between the sides of a comparison.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::answers::Verdict;
use crate::choices;

choices!(Activity {
    Other = "other",
    Commands = "commands",
    Protocol = "protocol",
    Allocator = "allocator",
    Kernel = "kernel",
    Locks = "locks",
});

/// The CPU time of the servers, with their threads and children, divided by the operations that succeeded.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct CpuProfile {
    pub samples: u64,
    pub ns_per_op: f64,
    /// Null where the machine has no hardware counters.
    pub instructions_per_op: Option<f64>,
    pub cache_misses_per_op: Option<f64>,
    /// How the time divides among kinds of work, the costliest first.
    pub activities: Vec<ActivityCost>,
    /// Every function that was sampled, the costliest first.
    pub functions: Vec<FunctionCost>,
    /// The call tree, with each caller ahead of the functions that it called. Very small branches count with their
    /// callers.
    pub calls: Vec<Call>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ActivityCost {
    pub name: Activity,
    pub ns_per_op: f64,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct FunctionCost {
    pub name: String,
    /// The file name of the program or library that holds the function.
    pub module: String,
    /// The function's own time, without that of the functions that it calls. A function of the C library includes
    /// all that the library and the kernel did for it.
    pub ns_per_op: f64,
    /// The part of that time which was spent in the kernel.
    pub kernel_ns_per_op: f64,
}

/// One function at one place in the call tree.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Call {
    /// How many callers lie above the function.
    pub depth: u8,
    pub name: String,
    /// The time in the function and in all that it called.
    pub ns_per_op: f64,
}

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

/// The time under each path of a call tree. A path lists function names from the outermost caller on, so the map's
/// order puts each caller ahead of the functions that it called.
pub type CallPaths<'a> = BTreeMap<Vec<&'a str>, f64>;

impl CpuProfile {
    /// Adds profiles up, each multiplied by its weight. The weights leave the number of samples alone.
    pub fn weighted_sum<'a>(
        terms: impl Iterator<Item = (&'a CpuProfile, f64)> + Clone,
    ) -> CpuProfile {
        let mut activities = BTreeMap::<Activity, f64>::new();
        let mut functions = BTreeMap::<&str, FunctionCost>::new();
        let mut paths = CallPaths::new();
        for (profile, weight) in terms.clone() {
            for activity in &profile.activities {
                *activities.entry(activity.name).or_default() += activity.ns_per_op * weight;
            }
            for function in &profile.functions {
                let sum = functions
                    .entry(&function.name)
                    .or_insert_with(|| FunctionCost {
                        ns_per_op: 0.0,
                        kernel_ns_per_op: 0.0,
                        ..function.clone()
                    });
                sum.ns_per_op += function.ns_per_op * weight;
                sum.kernel_ns_per_op += function.kernel_ns_per_op * weight;
            }
            for (path, time) in profile.call_paths() {
                *paths.entry(path).or_default() += time * weight;
            }
        }
        let sum = |read: fn(&CpuProfile) -> Option<f64>| -> Option<f64> {
            terms
                .clone()
                .map(|(profile, weight)| Some(read(profile)? * weight))
                .sum()
        };
        CpuProfile {
            samples: terms
                .clone()
                .map(|(profile, _)| profile.samples)
                .fold(0, u64::saturating_add),
            instructions_per_op: sum(|profile| profile.instructions_per_op),
            cache_misses_per_op: sum(|profile| profile.cache_misses_per_op),
            ..CpuProfile::of_costs(activities, functions.into_values().collect(), &paths)
        }
    }

    /// A profile of these costs, in the order in which it is saved.
    pub fn of_costs(
        activities: BTreeMap<Activity, f64>,
        mut functions: Vec<FunctionCost>,
        paths: &CallPaths,
    ) -> CpuProfile {
        let cost = |(name, ns_per_op)| ActivityCost { name, ns_per_op };
        let mut activities: Vec<_> = activities.into_iter().map(cost).collect();
        activities.sort_by(|a, b| b.ns_per_op.total_cmp(&a.ns_per_op));
        functions.sort_by(|a, b| b.ns_per_op.total_cmp(&a.ns_per_op));
        let call = |(path, &ns_per_op): (&Vec<&str>, &f64)| {
            let (name, callers) = path.split_last()?;
            Some(Call {
                depth: callers.len().try_into().ok()?,
                name: (*name).into(),
                ns_per_op,
            })
        };
        CpuProfile {
            ns_per_op: functions.iter().map(|function| function.ns_per_op).sum(),
            activities,
            functions,
            calls: paths.iter().filter_map(call).collect(),
            ..CpuProfile::default()
        }
    }

    pub fn call_paths(&self) -> CallPaths<'_> {
        let mut paths = CallPaths::new();
        let mut path = Vec::new();
        for call in &self.calls {
            path.truncate(call.depth.into());
            path.push(call.name.as_str());
            *paths.entry(path.clone()).or_default() += call.ns_per_op;
        }
        paths
    }

    pub fn function(&self, name: &str) -> Option<&FunctionCost> {
        self.functions.iter().find(|function| function.name == name)
    }

    pub fn time_on(&self, activity: Activity) -> f64 {
        let cost = self.activities.iter().find(|it| it.name == activity);
        cost.map_or(0.0, |cost| cost.ns_per_op)
    }
}
