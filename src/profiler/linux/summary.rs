//! Divides a server's CPU time among its functions, and among kinds of work.

use std::collections::BTreeMap;

use super::names::{Function, Owner};
use super::stacks::{KERNEL, Stacks};
use crate::results::cpu_profile::{Activity, CallPaths, CpuProfile, FunctionCost};

/// A branch of the call tree is saved only if it holds this share of the samples.
const LEAST_SAVED_SHARE: f64 = 0.001;

/// The profile of these stacks, whose samples together stand for `ns_per_op`.
pub fn of(stacks: &Stacks, ns_per_op: f64) -> CpuProfile {
    let samples = stacks.samples();
    let mut activities = BTreeMap::<Activity, f64>::new();
    let mut functions = BTreeMap::<&str, FunctionCost>::new();
    let mut paths = CallPaths::new();
    for (stack, count) in stacks.iter() {
        let time = ns_per_op * count as f64 / samples as f64;
        let (kernel, outside) =
            stack.split_at(stack.partition_point(|it| it.owner == Owner::Kernel));
        *activities.entry(activity(kernel, outside)).or_default() += time;

        let (name, module) = payer(kernel, outside);
        let cost = functions.entry(name).or_insert_with(|| FunctionCost {
            name: name.into(),
            module: module.into(),
            ..FunctionCost::default()
        });
        cost.ns_per_op += time;
        if !kernel.is_empty() {
            cost.kernel_ns_per_op += time;
        }

        let mut path: Vec<_> = stack
            .iter()
            .rev()
            .map(|function| function.name.as_str())
            .collect();
        if name == PAGE_FAULTS {
            path.insert(outside.len(), PAGE_FAULTS);
        }
        for depth in 1..=path.len() {
            *paths.entry(path[..depth].to_vec()).or_default() += time;
        }
    }
    paths.retain(|_, time| *time >= ns_per_op * LEAST_SAVED_SHARE);
    CpuProfile {
        samples,
        ..CpuProfile::of_costs(activities, functions.into_values().collect(), &paths)
    }
}

const PAGE_FAULTS: &str = "[page faults]";

/// The name and the module of the function that a sample is charged to.
///
/// One system call runs through dozens of the kernel's functions, none of which a server's author can change. So the time
/// in the kernel and in the C library goes to the function by which the server entered them, such as `write`.
fn payer<'a>(kernel: &[&'a Function], outside: &[&'a Function]) -> (&'a str, &'a str) {
    let entry = kernel
        .iter()
        .rev()
        .take(4)
        .map(|function| function.name.as_str());
    if entry
        .clone()
        .any(|name| name.ends_with("page_fault") || name == "el0_da")
        && !entry.clone().any(|name| name.contains("syscall"))
    {
        return (PAGE_FAULTS, KERNEL);
    }
    let of_c_library = outside
        .iter()
        .take_while(|function| function.owner == Owner::CLibrary);
    match of_c_library.last().or(outside.first()) {
        Some(function) => (&function.name, &function.module),
        None => ("[kernel]", KERNEL),
    }
}

/// The kind of work that a sample shows: that of the innermost function whose kind is known.
fn activity(kernel: &[&Function], outside: &[&Function]) -> Activity {
    match outside.iter().find_map(|function| function.activity) {
        Some(Activity::Locks) => Activity::Locks,
        _ if !kernel.is_empty() => Activity::Kernel,
        known => known.unwrap_or(Activity::Other),
    }
}
