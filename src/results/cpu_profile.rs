//! Where a server spent its CPU time.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::choices;

/// How the note begins that says why a run which was sampled has no profile.
pub const NO_PROFILE: &str = "There is no profile";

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

impl FunctionCost {
    /// Whether most of the function's time was the kernel's.
    pub fn is_mostly_kernel(&self) -> bool {
        2.0 * self.kernel_ns_per_op > self.ns_per_op
    }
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

    /// The share of the whole time that `ns_per_op` is, unless the profile has no time at all.
    pub fn share_of(&self, ns_per_op: f64) -> Option<f64> {
        (self.ns_per_op > 0.0).then(|| (ns_per_op / self.ns_per_op).min(1.0))
    }

    pub fn time_on(&self, activity: Activity) -> f64 {
        let cost = self.activities.iter().find(|it| it.name == activity);
        cost.map_or(0.0, |cost| cost.ns_per_op)
    }
}
