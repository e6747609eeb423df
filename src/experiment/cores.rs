//! Keeps spawned servers and the generator on separate cores. Left to the scheduler, they would
//! share one in some trials and not in others.

use crate::generator::machine::{self, DEFAULT_THREADS};
use crate::plan::units::plural;
use crate::plan::{Group, Plan, Spawn};
use crate::results::Run;
use crate::system::source::Pipes;
use crate::target::spawn;

/// The numbers of the cores that the generator and the servers are each pinned to.
pub struct Cores {
    generator: Vec<usize>,
    servers: Vec<usize>,
}

/// Pins the generator and the servers of every plan to the same two sets of cores, if [`Cores::choose`] can
/// divide them.
pub fn separate<'a>(plans: impl IntoIterator<Item = &'a mut Plan>, pipes: &Pipes) {
    let plans: Vec<_> = plans.into_iter().collect();
    if let Some(cores) = Cores::choose(plans.iter().map(|plan| &**plan), pipes) {
        for plan in plans {
            cores.give_to(plan);
        }
    }
}

/// Whether the group's load is so light that its threads need no core of their own. Such threads mostly sleep, and the
/// latency that they measure leaves out their own wait for a core.
fn is_light(group: &Group) -> bool {
    let is_slow = |rate| rate <= machine::RATE_PER_THREAD / 2.0;
    group.schedule.is_idle()
        || (group.schedule.highest_rate().is_some_and(is_slow) && !group.generator.is_library())
}

/// The threads that all the servers of a deployment were asked to run.
fn server_threads(spawn: &Spawn, pipes: &Pipes) -> usize {
    spawn::threads_asked(&spawn::command_in_build(spawn), pipes)
        .saturating_mul(spawn.nodes as usize * (1 + spawn.replicas as usize))
}

/// How many threads a run's spawned servers ran, and how many cores those had to share.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Crowding {
    threads: usize,
    cores: usize,
}

impl Crowding {
    /// Returns `None` unless respbench started the servers. If they were not pinned, they are taken to have
    /// all cores but one, which is the generator's.
    pub fn of(run: &Run, pipes: &Pipes) -> Option<Crowding> {
        let spawn = run.plan.target.spawn.as_ref()?;
        let cores = match spawn.cpus.len() {
            0 => (run.total.environment.cores as usize)
                .saturating_sub(1)
                .max(1),
            given => given,
        };
        Some(Crowding {
            threads: server_threads(spawn, pipes),
            cores,
        })
    }

    /// Whether these servers run more threads than the rival's and than they have cores. The machine then
    /// limits them, and hides what the extra threads would gain.
    pub fn hides_gain_over(self, rival: Crowding) -> bool {
        self.threads > self.cores && self.threads > rival.threads
    }

    pub fn threads(self) -> usize {
        self.threads
    }

    /// Writes the warning that the machine has too few cores to measure `subject`.
    pub fn describe(self, subject: &str) -> String {
        format!(
            "This machine has too few cores to tell how fast {subject} can be: the servers run up to {} and have {} beside \
             the generator's. Use a machine with at least {} cores.",
            plural(self.threads as u64, "thread"),
            plural(self.cores as u64, "core"),
            self.threads + 1
        )
    }
}

impl Cores {
    /// Divides the machine's cores. Returns `None` if any plan names its cores or uses a server that
    /// respbench does not start, or if there is not a core for each busy thread of the generator and of
    /// the servers.
    pub fn choose<'a>(plans: impl Iterator<Item = &'a Plan>, pipes: &Pipes) -> Option<Cores> {
        Cores::among(plans, &machine::allowed_cpus(), pipes)
    }

    fn among<'a>(
        plans: impl Iterator<Item = &'a Plan>,
        cpus: &[usize],
        pipes: &Pipes,
    ) -> Option<Cores> {
        let mut generator_wants = 0;
        let mut generator_needs = 0;
        let mut for_servers = 1;
        for plan in plans {
            let spawn = plan.target.spawn.as_ref()?;
            if plan.groups.iter().any(|group| !group.load.cpus.is_empty())
                || !spawn.cpus.is_empty()
                || spawn::sets_own_cores(&spawn::command_in_build(spawn), pipes)
            {
                return None;
            }
            let default_threads = if plan
                .unnamed_group()
                .is_some_and(|group| group.generator.clients().is_some())
            {
                cpus.len() / 2
            } else {
                DEFAULT_THREADS.min(cpus.len() / 2)
            };
            let threads = |default_threads: &dyn Fn(&Group) -> usize| -> usize {
                let group_threads = |group: &Group| {
                    let with_companion = 1 + usize::from(group.receivers.is_some());
                    let given = group.load.threads.map(|threads| threads as usize);
                    with_companion * given.unwrap_or(default_threads(group))
                };
                plan.groups.iter().map(group_threads).sum()
            };
            generator_wants = generator_wants.max(threads(&|_| default_threads));
            generator_needs = generator_needs.max(threads(&|group| usize::from(!is_light(group))));
            for_servers = for_servers.max(server_threads(spawn, pipes));
        }
        let for_generator = generator_wants.min(cpus.len().saturating_sub(for_servers));
        (for_generator >= generator_needs.max(1)).then(|| {
            let (generator, servers) = cpus.split_at(for_generator);
            Cores {
                generator: generator.to_vec(),
                servers: servers.to_vec(),
            }
        })
    }

    pub fn give_to(&self, plan: &mut Plan) {
        for load in plan.loads_mut() {
            load.cpus.clone_from(&self.generator);
            load.cpus_are_chosen = true;
        }
        if let Some(spawn) = &mut plan.target.spawn {
            spawn.cpus.clone_from(&self.servers);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Divides `count` cores for two sides, of which `change` alters the second. Returns the cores of the
    /// first side's generator and server.
    fn cores(count: usize, change: fn(&mut Plan)) -> (Vec<usize>, Vec<usize>) {
        let mut first = Plan::default();
        first.target.spawn = Some(Spawn::default());
        let mut second = first.clone();
        change(&mut second);
        let cpus = Vec::from_iter(0..count);
        if let Some(cores) = Cores::among([&first, &second].into_iter(), &cpus, &Pipes::default()) {
            cores.give_to(&mut first);
        }
        (
            first.groups.remove(0).load.cpus,
            first.target.spawn.unwrap().cpus,
        )
    }

    #[test]
    fn the_generator_gets_what_its_busiest_side_needs_and_servers_the_rest() {
        assert_eq!(cores(2, |_| {}), (vec![0], vec![1]));
        assert_eq!(
            cores(12, |_| {}),
            (Vec::from_iter(0..4), Vec::from_iter(4..12))
        );
        assert_eq!(
            cores(4, |plan| plan.groups[0].load.threads = Some(3)),
            (vec![0, 1, 2], vec![3])
        );
    }

    #[test]
    fn each_node_and_each_of_its_threads_has_a_core_or_nothing_is_pinned() {
        let nodes = |plan: &mut Plan| plan.target.spawn.as_mut().unwrap().nodes = 3;
        let threads = |plan: &mut Plan| {
            plan.target.spawn.as_mut().unwrap().command = "redis-server --io-threads 3".into()
        };
        for change in [nodes, threads] {
            assert_eq!(cores(4, change), (vec![0], vec![1, 2, 3]));
            assert_eq!(cores(3, change), (Vec::new(), Vec::new()));
        }
    }

    #[test]
    fn no_side_is_pinned_unless_all_can_be() {
        let unpinned = (Vec::new(), Vec::new());
        assert_eq!(cores(1, |_| {}), unpinned);
        assert_eq!(
            cores(2, |plan| plan.groups[0].load.threads = Some(2)),
            unpinned
        );
        assert_eq!(
            cores(4, |plan| plan.groups[0].load.cpus = vec![1]),
            unpinned
        );
        assert_eq!(cores(4, |plan| plan.target.spawn = None), unpinned);
    }
}
