//! Records a run's environment (its servers, threads and connections), and notes where that differs from the plan.

use super::coordinator::Coordinator;
use crate::generator::GroupContext;
use crate::generator::load_threads::Connected;
use crate::plan::setting::{DB, DURATION, ON_CONNECT};
use crate::plan::{Generator, Group};
use crate::results::figures::Environment;
use crate::results::{Figures, Run};
use crate::target::watch::Watch;

pub fn describe(run: &mut Run, coordinator: &Coordinator, watch: &mut Watch) {
    let plan = &coordinator.contexts.run.plan;
    let environment = &mut run.total.environment;
    environment.local_server = coordinator.contexts.run.topology().is_local();
    let server = watch.facts();
    if plan.part.is_some() || plan.start_at.is_some() {
        environment.clock_offset_seconds = watch.clock_offset();
    }
    let all: Vec<_> = coordinator.connected().collect();
    for group in coordinator.contexts.groups() {
        let threads = all
            .iter()
            .filter(|(context, _)| context.index == group.index);
        let threads: Vec<_> = threads.copied().collect();
        let notes = changes(group, &threads);
        if !plan.has_named_groups() {
            run.total.notes.extend(notes);
            continue;
        }
        let name = &run.plan.groups[group.index].name;
        run.total
            .notes
            .extend(notes.iter().map(|note| format!("In {name}: {note}")));
        let mut environment = run.total.environment.clone();
        add_generators(&mut environment, Some(&group.group), &threads);
        run.by_group.push(Figures {
            environment,
            notes,
            ..Figures::default()
        });
    }
    add_generators(&mut run.total.environment, plan.unnamed_group(), &all);
    run.total.environment.server = server;
}

/// Each thread's group, with the connections that the thread opened.
type Threads<'a> = [(&'a GroupContext, &'a Connected)];

/// A sum over the threads that send, which leaves out those of subscribers and consumers.
fn sum(threads: &Threads, count: fn(&Connected) -> u32) -> u32 {
    let sending = threads.iter().filter(|(context, _)| context.is_in_ledger());
    sending.map(|(_, connected)| count(connected)).sum()
}

/// Records the threads' I/O drivers, counts and client libraries. `group` is `None` for the total of named groups.
fn add_generators(environment: &mut Environment, group: Option<&Group>, threads: &Threads) {
    let all = || threads.iter().map(|(_, connected)| connected);

    let mut drivers: Vec<_> = all().map(|connected| connected.io.as_str()).collect();
    drivers.sort_unstable();
    drivers.dedup();
    environment.io = drivers.join("+");
    environment.threads = all().map(|connected| connected.threads).sum();
    environment.connections = sum(threads, |connected| connected.connections);
    if let Some(clients) = group.and_then(|group| group.generator.clients()) {
        environment.library.extend(clients.describe());
        environment
            .library
            .extend(all().flat_map(|connected| connected.library.clone()));
    }
}

/// Notes on where a group differs from what was asked.
fn changes(context: &GroupContext, threads: &Threads) -> Vec<String> {
    let group = context.plan();
    let load = &group.load;
    let mut notes = Vec::new();
    if let Some(player) = &context.player {
        notes.extend_from_slice(&player.survey().notes);
    }
    let asked = group.local_connections();
    let opened = sum(threads, |connected| connected.connections);
    if u64::from(opened) > asked && group.generator == Generator::Native {
        notes.push(format!(
            "Connections were raised from {asked} to {opened}, so that each thread has one to each node."
        ));
    }
    let started = sum(threads, |connected| connected.threads);
    if let Some(asked) = load.threads.filter(|&asked| asked > started) {
        let each_has = match load.connections_profile {
            Some(_) => "a connection in every stage",
            None => "a stream of keys",
        };
        notes.push(format!(
            "Threads were lowered from {asked} to {started}, so that each has {each_has}."
        ));
    }
    if let Some(duration) = load.duration
        && group.profiles().any(|it| it.length() > Some(duration))
    {
        notes.push(format!(
            "{DURATION} ends the run before its last stage is over."
        ));
    }
    let target = &group.target;
    if target
        .selected_on_connect()
        .is_some_and(|selected| selected != target.database())
    {
        notes.push(format!(
            "{DB} comes after {ON_CONNECT}, so the load used database {}.",
            target.db
        ));
    }
    notes
}
