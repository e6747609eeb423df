//! Counts the threads that the generator and the spawned servers of an experiment need cores for.

use crate::generator::machine::{self, DEFAULT_THREADS};
use crate::plan::{Group, Plan, Spawn};
use crate::system::cpu_layout::CpuLayout;
use crate::system::source::Pipes;
use crate::target::spawn;

/// The most that any of the plans asks of the machine.
#[derive(Debug, Clone, Copy)]
pub(super) struct Demand {
    /// The fewest threads that the generator can keep busy.
    pub generator_needs: usize,
    /// The threads with which the generator is not the limit. They are no fewer than it needs.
    pub generator_wants: usize,
    /// The busy threads that the servers are known to run.
    pub server_threads: usize,
    /// The cores that the servers can use beside those of their busy threads, for forks and background threads.
    pub server_spares: usize,
    /// Whether a server may run more busy threads than are known.
    pub has_unknown_threads: bool,
}

impl Demand {
    /// Returns `None` if any plan names its cores or uses a server that respbench does not start.
    pub fn of<'a>(
        plans: impl Iterator<Item = &'a Plan>,
        layout: &CpuLayout,
        pipes: &Pipes,
    ) -> Option<Demand> {
        let mut demand = Demand {
            generator_needs: 1,
            generator_wants: 1,
            server_threads: 1,
            server_spares: 0,
            has_unknown_threads: false,
        };
        for plan in plans {
            let spawn = plan.target.spawn.as_ref()?;
            let command = spawn::command_in_build(spawn);
            if plan.groups.iter().any(|group| !group.load.cpus.is_empty())
                || !spawn.cpus.is_empty()
                || spawn::sets_own_cores(&command, pipes)
            {
                return None;
            }
            let known = server_threads(spawn, pipes);
            let is_unknown = !spawn::runs_only_threads_asked(&command, pipes);
            // A server whose threads are unknown may fill all the cores that it gets, so each side gets half.
            let busy = match is_unknown {
                true => known.max(layout.cores.len() / 2),
                false => known,
            };
            let needs = generator_threads(plan, |group| usize::from(!is_light(group)));
            let wants = generator_threads(plan, |group| wanted(group, plan, busy, layout));
            // Each process may fork, and one more core takes the background threads of all.
            let spares = (processes(spawn) + 1).max(busy - known);
            demand = Demand {
                generator_needs: demand.generator_needs.max(needs),
                generator_wants: demand.generator_wants.max(wants),
                server_threads: demand.server_threads.max(known),
                server_spares: demand.server_spares.max(spares),
                has_unknown_threads: demand.has_unknown_threads || is_unknown,
            };
        }
        Some(demand)
    }

    /// How many CPUs the servers can use.
    pub fn server_wants(&self) -> usize {
        self.server_threads.saturating_add(self.server_spares)
    }

    /// How many of `count` cores go to the generator. The servers keep one for each busy thread, and their spare cores
    /// unless that leaves the generator less than half. Returns `None` if there is not a core for each busy thread.
    pub fn generators_share(&self, count: usize) -> Option<usize> {
        let most = count.checked_sub(self.server_threads)?;
        let fair = count.saturating_sub(self.server_wants()).max(count / 2);
        let share = fair.min(self.generator_wants).min(most);
        (most >= self.generator_needs).then_some(share.max(self.generator_needs))
    }
}

/// The threads of all a plan's groups and their companions. `by_default` counts those of a group that gives no number.
fn generator_threads(plan: &Plan, by_default: impl Fn(&Group) -> usize) -> usize {
    let of_group = |group: &Group| {
        let with_companion = 1 + usize::from(group.receivers.is_some());
        let given = group.load.threads.map(|threads| threads as usize);
        given
            .unwrap_or(by_default(group))
            .saturating_mul(with_companion)
    };
    let threads = plan.groups.iter().map(of_group);
    threads.fold(0, usize::saturating_add)
}

/// The threads with which a group keeps `server_threads` busy. Without pipelining, a request costs the generator about
/// as much as it costs a server, so it takes one thread for each. The group's rate and connections set no limit here,
/// since a search raises them after the cores are chosen.
fn wanted(group: &Group, plan: &Plan, server_threads: usize, layout: &CpuLayout) -> usize {
    let one_for_each = server_threads.max(DEFAULT_THREADS);
    if group.generator.is_library() {
        // A client library is itself what is measured, and takes several times as long for a request.
        let numa_node = layout.numa_nodes().map(<[_]>::len).max().unwrap_or(0);
        one_for_each.max(numa_node / 2)
    } else if is_light(group) && !plan.groups.iter().all(is_light) {
        DEFAULT_THREADS
    } else {
        one_for_each
    }
}

/// Whether the group's load is so light that its threads need no core of their own. Such threads mostly sleep, and the
/// latency that they measure leaves out their own wait for a core.
fn is_light(group: &Group) -> bool {
    let is_slow = |rate| rate <= machine::RATE_PER_THREAD / 2.0;
    group.schedule.is_idle()
        || (group.schedule.highest_rate().is_some_and(is_slow) && !group.generator.is_library())
}

fn processes(spawn: &Spawn) -> usize {
    spawn.nodes as usize * (1 + spawn.replicas as usize)
}

/// The threads that all the servers of a deployment were asked to run.
pub(super) fn server_threads(spawn: &Spawn, pipes: &Pipes) -> usize {
    spawn::threads_asked(&spawn::command_in_build(spawn), pipes).saturating_mul(processes(spawn))
}
