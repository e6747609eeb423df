//! Records what a run is made on and against, and where that differs from what was asked.

use super::coordinator::Coordinator;
use crate::plan::setting::{DB, ON_CONNECT};
use crate::results::Run;
use crate::target::watch::Watch;

pub fn describe(run: &mut Run, coordinator: &Coordinator, watch: &mut Watch) {
    let main = coordinator.main_group();
    let (plan, load) = (&main.plan, &main.group.load);
    let all = || coordinator.connected().map(|(_, connected)| connected);
    let of_main = || {
        coordinator
            .connected()
            .filter(|&(group, _)| group == 0)
            .map(|(_, connected)| connected)
    };

    let environment = &mut run.environment;
    let mut drivers: Vec<_> = all().map(|connected| connected.io.as_str()).collect();
    drivers.sort_unstable();
    drivers.dedup();
    environment.io = drivers.join("+");
    environment.threads = all().map(|connected| connected.threads).sum();
    environment.connections = of_main().map(|connected| connected.connections).sum();
    environment
        .library
        .extend(plan.clients.iter().flat_map(|clients| clients.describe()));
    environment
        .library
        .extend(all().flat_map(|connected| connected.library.clone()));
    environment.local_server = main.topology().is_local();
    environment.server = watch.facts();
    if load.part.is_some() || load.start_at.is_some() {
        environment.clock_offset_seconds = watch.clock_offset();
    }

    let (asked, opened) = (
        load.own_part().share(load.connections.into()),
        environment.connections,
    );
    if u64::from(opened) > asked && plan.clients.is_none() {
        run.notes.push(format!(
            "Connections were raised from {asked} to {opened}, so that each thread has one to each node."
        ));
    }
    let started: u32 = of_main().map(|connected| connected.threads).sum();
    if let Some(asked) = load.threads.filter(|&asked| asked > started) {
        run.notes.push(format!(
            "Threads were lowered from {asked} to {started}, so that each has a stream of keys."
        ));
    }
    let target = &plan.target;
    if target
        .selected_on_connect()
        .is_some_and(|selected| selected != target.database())
    {
        run.notes.push(format!(
            "{DB} comes after {ON_CONNECT}, so the load used database {}.",
            target.db
        ));
    }
}
