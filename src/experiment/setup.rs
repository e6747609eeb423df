//! Finds differences in how two runs were set up: in their plans, their machines or their servers.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use crate::analysis::merge::flatten;
use crate::plan::Plan;
use crate::results::Run;
use crate::results::saved::SavedPlan;

/// Settings that say where a server lives, not how it behaves.
const LOCATION_SETTINGS: [&str; 10] = [
    "bind-source-addr",
    "port",
    "tls-port",
    "dir",
    "pidfile",
    "logfile",
    "unixsocket",
    "tcpport",
    "udpport",
    "domain_socket",
];

/// The values that make up a setup, by their paths, such as `load.pipeline`.
pub type Fields = BTreeMap<String, String>;

pub(super) fn fields(setup: Value) -> Fields {
    let mut flat = BTreeMap::new();
    flatten("", setup, &mut flat);
    let known = flat.into_iter().filter(|(_, value)| !value.is_null());
    let as_text = |value: Value| match value.as_str() {
        Some(word) if !word.is_empty() && !word.contains(' ') => word.into(),
        _ => value.to_string(),
    };
    known.map(|(path, value)| (path, as_text(value))).collect()
}

/// The load that a plan asks for, apart from its seeds and from which server it is aimed at.
pub fn of_plan(plan: &Plan) -> Fields {
    let mut plan = plan.clone();
    plan.start_at = None;
    plan.seeds_mut().for_each(|seed| *seed = 0);
    for group in &mut plan.groups {
        if group
            .generator
            .clients()
            .is_some_and(|clients| clients.own_keys)
        {
            // The key prefix is random for each run, like the seed.
            group.data.keys.prefix.clear();
        }
    }
    let plan = SavedPlan::from(&plan);
    let groups = plan.groups.iter();
    let groups: BTreeMap<_, _> = groups
        .map(|group| (&group.name, (&group.load, &group.workload, &group.clients)))
        .collect();
    fields(json!({
        "load": plan.load, "workload": plan.workload, "clients": plan.clients,
        "groups": groups, "drill": plan.drill,
        "target": {"protocol": plan.target.protocol, "layout": plan.target.layout,
                   "read_from": plan.target.read_from, "tls": plan.target.tls.is_some()},
    }))
}

/// A run's plan, and whether it took short turns.
pub(super) fn of_load(run: &Run) -> Fields {
    let mut setup = of_plan(&run.plan);
    setup.insert("short_turns".into(), run.total.turns.is_some().to_string());
    setup
}

pub(super) fn of_machine(run: &Run) -> Fields {
    let machine = &run.total.environment;
    fields(json!({
        "machine": {"cpu": machine.cpu, "cores": machine.cores, "io": machine.io, "threads": machine.threads},
    }))
}

/// The kernel's settings on a run's machine. An older result lacks them, so they are compared by [`known_differences`].
pub(super) fn of_tuning(run: &Run) -> Fields {
    let machine = &run.total.environment;
    fields(json!({
        "machine": {"governor": machine.governor, "turbo": machine.turbo, "huge_pages": machine.huge_pages,
                    "address_randomisation": machine.address_randomisation},
    }))
}

/// The settings that a run's server reported, without those that say where it lives.
pub(super) fn server_settings(run: &Run) -> impl Iterator<Item = (String, String)> {
    let settings = run
        .total
        .environment
        .server
        .iter()
        .flat_map(|facts| &facts.settings);
    let of_behaviour = settings.filter(|(name, _)| !LOCATION_SETTINGS.contains(&name.as_str()));
    of_behaviour.map(|(name, value)| (name.clone(), value.clone()))
}

/// Describes each field that differs, with `link` between its two values.
pub(super) fn differences(ours: &Fields, theirs: &Fields, link: &str) -> Vec<String> {
    let paths: BTreeSet<_> = ours.keys().chain(theirs.keys()).collect();
    let describe = |path: &String| {
        let [a, b] = [ours, theirs].map(|side| side.get(path).map_or("unset", String::as_str));
        if a.len() + b.len() < 80 {
            format!("{path} {a} {link} {b}")
        } else {
            path.clone()
        }
    };
    let differing = paths
        .into_iter()
        .filter(|path| ours.get(*path) != theirs.get(*path));
    differing.map(describe).collect()
}

/// Describes the fields that both sides have and that differ. An older release recorded less, which is no difference.
pub(super) fn known_differences(ours: &Fields, theirs: &Fields, link: &str) -> Vec<String> {
    let known_to = |other: &Fields, own: &Fields| {
        let mut fields = own.clone();
        fields.retain(|name, _| other.contains_key(name));
        fields
    };
    differences(&known_to(theirs, ours), &known_to(ours, theirs), link)
}

/// Describes each difference between the plans and machines of two runs, apart from which server they were
/// aimed at.
pub(super) fn setup_changes(ours: &Run, theirs: &Run) -> Vec<String> {
    let of_kernel = known_differences(&of_tuning(ours), &of_tuning(theirs), "against");
    let [ours, theirs] =
        [ours, theirs].map(|run| of_load(run).into_iter().chain(of_machine(run)).collect());
    [differences(&ours, &theirs, "against"), of_kernel].concat()
}
