//! Finds differences in how two runs were set up.

use std::collections::{BTreeMap, BTreeSet};

use crate::analysis::merge::flatten;
use crate::results::Run;
use crate::results::saved::SavedPlan;

/// Describes each difference between the plans and machines of two runs, apart from which server they were
/// aimed at.
pub(super) fn setup_changes(ours: &Run, theirs: &Run) -> Vec<String> {
    let [ours, theirs] = [ours, theirs].map(|run| {
        let mut plan = run.plan.clone();
        let machine = &run.total.environment;
        plan.start_at = None;
        plan.seeds_mut().for_each(|seed| *seed = 0);
        for group in &mut plan.groups {
            if group.generator.clients().is_some_and(|clients| clients.own_keys) {
                // The key prefix is random for each run, like the seed.
                group.data.keys.prefix.clear();
            }
        }
        let plan = SavedPlan::from(&plan);
        let groups = plan.groups.iter();
        let groups: BTreeMap<_, _> = groups.map(|group| (&group.name, (&group.load, &group.workload, &group.clients))).collect();
        let setup = serde_json::json!({
            "load": plan.load, "workload": plan.workload, "clients": plan.clients,
            "groups": groups, "drill": plan.drill,
            "short_turns": run.total.turns.is_some(),
            "target": {"protocol": plan.target.protocol, "layout": plan.target.layout,
                       "read_from": plan.target.read_from, "tls": plan.target.tls.is_some()},
            "machine": {"cpu": machine.cpu, "cores": machine.cores, "io": machine.io, "threads": machine.threads},
        });
        let mut fields = BTreeMap::new();
        flatten("", setup, &mut fields);
        fields
    });
    let paths: BTreeSet<_> = ours.keys().chain(theirs.keys()).collect();
    let describe = |path: &String| {
        let [a, b] =
            [&ours, &theirs].map(|side| side.get(path).map_or("unset".into(), ToString::to_string));
        if a.len() + b.len() < 80 {
            format!("{path} {a} against {b}")
        } else {
            path.clone()
        }
    };
    paths
        .into_iter()
        .filter(|path| ours.get(*path) != theirs.get(*path))
        .map(describe)
        .collect()
}
