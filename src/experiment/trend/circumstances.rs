//! What a result was measured on, and which part of that may explain a change.

use std::collections::BTreeSet;
use std::rc::Rc;

use serde_json::json;

use crate::experiment::setup::{self, Fields};
use crate::plan::revision::short_id;
use crate::results::Run;
use crate::results::trend::ChangeCause;

/// Keeps one copy of each set of fields. Most are the same night after night, and a server's settings are many.
#[derive(Default)]
pub(super) struct SharedFields(BTreeSet<Rc<Fields>>);

impl SharedFields {
    fn share(&mut self, fields: Fields) -> Rc<Fields> {
        self.0.get(&fields).cloned().unwrap_or_else(|| {
            let shared = Rc::new(fields);
            self.0.insert(shared.clone());
            shared
        })
    }
}

/// What one test of one result was measured on.
#[derive(Clone)]
pub(super) struct Circumstances {
    machine: Rc<Fields>,
    /// The kernel's settings, such as the governor.
    tuning: Rc<Fields>,
    pub plan: Rc<Fields>,
    /// Which source the server was built from.
    source: Rc<Fields>,
    /// How the server was built and started.
    server: Rc<Fields>,
    settings: Rc<Fields>,
    /// In a comparison, which server the baseline was. Otherwise it is empty.
    pub baseline: Rc<Fields>,
    pub commit: Option<String>,
}

/// The commit that a run's server was built from: its revision's, or else the one that the server named.
fn commit_of(run: &Run) -> Option<String> {
    let revision = run.plan.target.revision().map(|it| it.commit.clone());
    revision.or_else(|| run.total.environment.server.as_ref()?.commit.clone())
}

/// Which source a run's server was built from. A build id is left out if a version or a commit tells that, since it
/// changes whenever the same source is built again.
fn source(run: &Run) -> Fields {
    let changes = run
        .plan
        .target
        .revision()
        .and_then(|it| it.changes.as_deref());
    let facts = run.total.environment.server.as_ref();
    let commit = commit_of(run);
    setup::fields(json!({
        "commit": commit.as_deref().map(short_id),
        "uncommitted changes": changes.map_or("none", short_id),
        "product": facts.map(|facts| &facts.name),
        "version": facts.map(|facts| &facts.version),
        "build id": facts.filter(|it| commit.is_none() && it.is_development_build()).map(|it| &it.build_id),
    }))
}

/// How a run's server was built and started, or where it was reached.
fn server(run: &Run) -> Fields {
    let target = &run.plan.target;
    let spawn = target.spawn.as_ref();
    setup::fields(json!({
        "target": spawn.map_or_else(|| target.describe(), |spawn| spawn.command.clone()),
        "nodes": spawn.map(|spawn| [spawn.nodes, spawn.replicas]),
        "build": target.revision().map(|it| &it.build),
        "variables": target.revision().map(|it| &it.variables).filter(|it| !it.is_empty()),
    }))
}

/// Describes how two sets of fields differ in what both of them tell.
fn known_differences(before: &Fields, after: &Fields) -> Vec<String> {
    setup::known_differences(before, after, "to")
}

impl Circumstances {
    pub fn of(run: &Run, baseline: Option<&Run>, shared: &mut SharedFields) -> Circumstances {
        let environment = &run.total.environment;
        let mut machine = setup::of_machine(run);
        machine.insert("machine.os".into(), environment.os.clone());
        let mut plan = setup::of_load(run);
        let clock = run.total.seen_latency_us.max.and(run.total.latency_clock);
        plan.extend(setup::fields(json!({
            "respbench": environment.respbench,
            "debug build": environment.unoptimised,
            "latency_clock": clock,
        })));
        Circumstances {
            machine: shared.share(machine),
            tuning: shared.share(setup::of_tuning(run)),
            plan: shared.share(plan),
            source: shared.share(source(run)),
            server: shared.share(server(run)),
            settings: shared.share(setup::server_settings(run).collect()),
            baseline: shared.share(
                baseline
                    .into_iter()
                    .flat_map(|run| [source(run), server(run)])
                    .flatten()
                    .collect(),
            ),
            commit: commit_of(run),
        }
    }

    /// Whether the servers differ in nothing but their source.
    pub fn differs_only_in_source(&self, other: &Circumstances) -> bool {
        !known_differences(&self.source, &other.source).is_empty()
            && (&self.server, &self.settings) == (&other.server, &other.settings)
    }

    /// Names the likeliest cause of a change from these circumstances to the `later` ones, and lists all that differs,
    /// with the cause's part first. A ratio to a baseline cancels the machine, so for one the machine is suspected last.
    pub fn explain(&self, later: &Circumstances, is_ratio: bool) -> (ChangeCause, Vec<String>) {
        let between = |before: &Fields, after: &Fields| setup::differences(before, after, "to");
        let plan = (ChangeCause::Plan, between(&self.plan, &later.plan));
        let of_machine = [
            between(&self.machine, &later.machine),
            known_differences(&self.tuning, &later.tuning),
        ];
        let machine = (ChangeCause::Machine, of_machine.concat());
        let of_server = [
            known_differences(&self.source, &later.source),
            between(&self.server, &later.server),
            between(&self.settings, &later.settings),
        ];
        let server = (ChangeCause::Server, of_server.concat());
        let mut suspects = if is_ratio {
            let of_baseline = known_differences(&self.baseline, &later.baseline).into_iter();
            let of_baseline = of_baseline.map(|difference| format!("the baseline's {difference}"));
            vec![
                plan,
                (ChangeCause::Baseline, of_baseline.collect()),
                server,
                machine,
            ]
        } else {
            // Another machine also changes the plan, as it gives the generator other cores.
            vec![machine, plan, server]
        };
        suspects.retain(|(_, differences)| !differences.is_empty());
        let cause = suspects
            .first()
            .map_or(ChangeCause::Unknown, |(cause, _)| *cause);
        (
            cause,
            suspects
                .into_iter()
                .flat_map(|(_, differences)| differences)
                .collect(),
        )
    }
}
