//! Records what a run is made on and against, and where that differs from what was asked.

use super::coordinator::Coordinator;
use crate::generator::GroupContext;
use crate::generator::load_threads::Connected;
use crate::plan::setting::{DB, DURATION, ON_CONNECT};
use crate::results::Run;
use crate::target::watch::Watch;

pub fn describe(run: &mut Run, coordinator: &Coordinator, watch: &mut Watch) {
    let whole = coordinator.whole();
    let (load, environment) = (&whole.group.load, &mut run.environment);
    environment.local_server = whole.topology().is_local();
    let server = watch.facts();
    if load.part.is_some() || load.start_at.is_some() {
        environment.clock_offset_seconds = watch.clock_offset();
    }
    let all: Vec<_> = coordinator.connected().collect();
    for main in coordinator.main_groups() {
        let own: Vec<_> = all
            .iter()
            .copied()
            .filter(|(group, _)| group.place == main.place)
            .collect();
        let Some(plan) = run.plan.groups.get(main.place) else {
            run.notes.extend(changes(main, &own));
            continue;
        };
        let mut group = Run {
            environment: run.environment.clone(),
            notes: changes(main, &own),
            ..Run::of(plan)
        };
        add_generators(&mut group, &own);
        run.notes.extend(
            group
                .notes
                .iter()
                .map(|note| format!("In {}: {note}", group.name)),
        );
        run.groups.push(group);
    }
    add_generators(run, &all);
    run.environment.server = server;
}

/// Each thread's group, and what it opened.
type Threads<'a> = [(&'a GroupContext, &'a Connected)];

/// A sum over the threads that send, which leaves out those of subscribers and consumers.
fn sum(threads: &Threads, count: fn(&Connected) -> u32) -> u32 {
    let sending = threads
        .iter()
        .filter(|(context, _)| context.group.source.sends());
    sending.map(|(_, connected)| count(connected)).sum()
}

fn add_generators(run: &mut Run, threads: &Threads) {
    let all = || threads.iter().map(|(_, connected)| connected);
    let environment = &mut run.environment;
    let mut drivers: Vec<_> = all().map(|connected| connected.io.as_str()).collect();
    drivers.sort_unstable();
    drivers.dedup();
    environment.io = drivers.join("+");
    environment.threads = all().map(|connected| connected.threads).sum();
    environment.connections = sum(threads, |connected| connected.connections);
    if let Some(clients) = &run.plan.clients {
        environment.library.extend(clients.describe());
        environment
            .library
            .extend(all().flat_map(|connected| connected.library.clone()));
    }
}

/// Where a load differs from what was asked.
fn changes(main: &GroupContext, threads: &Threads) -> Vec<String> {
    let (plan, load) = (&main.plan, &main.group.load);
    let mut notes = Vec::from_iter(
        main.player
            .iter()
            .flat_map(|player| player.survey().notes.clone()),
    );
    let (asked, opened) = (
        load.own_part().share(load.connections.into()),
        sum(threads, |connected| connected.connections),
    );
    if u64::from(opened) > asked && plan.clients.is_none() {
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
    if load.duration.is_some_and(|duration| {
        load.profiles()
            .any(|profile| profile.length() > Some(duration))
    }) {
        notes.push(format!(
            "{DURATION} ends the run before its last stage is over."
        ));
    }
    let target = &plan.target;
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
