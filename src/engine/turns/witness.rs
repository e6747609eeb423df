//! Finds out whether other work on the machine took a run's cores during its turn. The evidence is the account that the
//! kernel's scheduler keeps of how long each thread has run and has waited for a core.
//!
//! Time that a server spends running or asleep is its own, and so is a wait for a core that its own threads or children
//! hold. Only the rest of a wait is put down to the machine, and so is time that a hypervisor stole from the run's cores.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use crate::plan::Span;
use crate::system::scheduler::{self, Thread, ThreadTimes};

/// What the scheduler's account says of one turn.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Testimony {
    /// The longest that one thread of the generator or the servers waited for a core that something else held.
    pub lost: Span,
    /// Whether a process of the servers started, ended or was throttled by its own CPU quota. The scheduler's account
    /// then cannot show who caused a wait.
    pub has_own_event: bool,
    /// The longest that one of the servers' threads may have waited for the others.
    pub contended: Span,
    /// The CPU time of the servers and their children.
    pub server_time: Span,
}

/// The times of some threads, and of the processes that they belong to.
#[derive(Debug, Clone, Default)]
struct Party {
    threads: BTreeMap<Thread, ThreadTimes>,
    /// The processes' CPU time, which includes that of any threads that are not listed.
    cpu_time: Span,
}

impl Party {
    fn read(processes: impl Iterator<Item = u32>, threads: impl Iterator<Item = Thread>) -> Party {
        Party {
            threads: threads.filter_map(|it| Some((it, it.times()?))).collect(),
            cpu_time: processes
                .filter_map(scheduler::cpu_time_of)
                .fold(Span::ZERO, |sum, time| sum + time),
        }
    }

    fn since(mut self, earlier: &Party) -> Party {
        for (thread, times) in &mut self.threads {
            let before = earlier.threads.get(thread).copied().unwrap_or_default();
            times.running = times.running - before.running;
            times.waiting = times.waiting - before.waiting;
        }
        self.cpu_time = self.cpu_time - earlier.cpu_time;
        self
    }

    fn running(&self, is_wanted: impl Fn(Thread) -> bool) -> Span {
        let wanted = self
            .threads
            .iter()
            .filter(|&(&thread, _)| is_wanted(thread));
        wanted.fold(Span::ZERO, |sum, (_, times)| sum + times.running)
    }
}

/// The longest time that a thread waited for a core, less the time that the run's other threads ran on it. So a
/// generator and a server that share a core do not disturb each other. `stolen` gives the time that a hypervisor took
/// from a core.
fn longest_loss(
    generator: &Party,
    servers: &Party,
    core_of: impl Fn(Thread) -> Option<u32>,
    stolen: impl Fn(u32) -> Span,
) -> Span {
    let running = (generator.threads.iter().chain(&servers.threads))
        .filter(|(_, times)| !times.running.is_zero());
    let cores: BTreeMap<_, _> = running
        .map(|(&thread, _)| (thread, core_of(thread)))
        .collect();
    let beside = |party: &Party, thread: Thread| {
        party.running(|other| other != thread && cores.get(&other) == cores.get(&thread))
    };
    let of_servers = servers.threads.iter().map(|(&thread, times)| {
        times.waiting - (servers.cpu_time - times.running) - beside(generator, thread)
    });
    // The generator's helpers, such as the thread that reads a recording, are not listed, and may run on any core.
    let of_helpers = generator.cpu_time - generator.running(|_| true);
    let of_generator = generator.threads.iter().map(|(&thread, times)| {
        times.waiting - of_helpers - beside(generator, thread) - beside(servers, thread)
    });
    let of_cores = cores.values().flatten().map(|&core| stolen(core));
    of_servers
        .chain(of_generator)
        .chain(of_cores)
        .max()
        .unwrap_or_default()
}

/// The account at the start or the end of a turn.
pub struct Reading {
    generator: Party,
    servers: Party,
    /// Each of the servers' processes, with a number that changes when one of its children may have ended.
    processes: BTreeMap<u32, u64>,
    stolen: BTreeMap<u32, Span>,
    times_throttled: u64,
}

/// Watches the threads of one run.
#[derive(Default)]
pub struct Witness {
    load_threads: Vec<Thread>,
    /// The process group of the run's spawned servers.
    group: Option<u32>,
    /// The servers' processes, and their descendants.
    family: BTreeSet<u32>,
    /// Every process on the machine that has been looked at.
    known: BTreeSet<u32>,
    /// The newest process or thread id when `known` was brought up to date. While it is unchanged, no process has
    /// started.
    newest_id: Option<u32>,
    quota_files: BTreeSet<PathBuf>,
}

impl Witness {
    pub fn new(load_threads: impl Iterator<Item = u32>, group: Option<u32>) -> Witness {
        let process = std::process::id();
        Witness {
            load_threads: load_threads.map(|id| Thread { process, id }).collect(),
            group,
            ..Witness::default()
        }
    }

    /// Also watches these servers, which respbench need not have started.
    pub fn add_servers(&mut self, processes: impl Iterator<Item = u32>) {
        for process in processes {
            if self.family.insert(process) {
                self.quota_files.extend(scheduler::quota_files_of(process));
                self.known.clear();
                self.newest_id = None;
            }
        }
    }

    fn find_new_processes(&mut self) {
        let newest_id = scheduler::newest_id();
        let has_servers = self.group.is_some() || !self.family.is_empty();
        if !has_servers || std::mem::replace(&mut self.newest_id, newest_id) == newest_id {
            return;
        }
        let all: BTreeSet<_> = scheduler::processes().collect();
        let newcomers = all.difference(&self.known);
        let mut newcomers: Vec<_> = newcomers
            .filter_map(|&id| Some((id, scheduler::stat_of(id)?)))
            .collect();
        while let Some(index) = newcomers.iter().position(|(_, stat)| {
            Some(stat.group) == self.group || self.family.contains(&stat.parent)
        }) {
            self.family.insert(newcomers.swap_remove(index).0);
        }
        self.family.retain(|id| all.contains(id));
        self.known = all;
    }

    pub fn read(&mut self) -> Reading {
        self.find_new_processes();
        let family = || self.family.iter().copied();
        let with_endings = |process| {
            let stat = scheduler::stat_of(process)?;
            let endings = match stat.ignores_children {
                true => self.newest_id?.into(),
                false => stat.faults_of_children,
            };
            Some((process, endings))
        };
        Reading {
            stolen: scheduler::stolen_times(),
            times_throttled: self
                .quota_files
                .iter()
                .filter_map(|file| scheduler::times_throttled(file))
                .sum(),
            processes: family().filter_map(with_endings).collect(),
            servers: Party::read(family(), family().flat_map(scheduler::threads_of)),
            generator: Party::read(
                [std::process::id()].into_iter(),
                self.load_threads.iter().copied(),
            ),
        }
    }

    /// What happened since the reading at the start of the turn.
    pub fn testify(&mut self, before: &Reading) -> Testimony {
        let after = self.read();
        let generator = after.generator.since(&before.generator);
        let servers = after.servers.since(&before.servers);
        let stolen = |core| {
            let times = after.stolen.get(&core).zip(before.stolen.get(&core));
            times.map_or(Span::ZERO, |(&after, &before)| after - before)
        };
        Testimony {
            lost: longest_loss(
                &generator,
                &servers,
                |thread| Some(thread.stat()?.core),
                stolen,
            ),
            has_own_event: after.processes != before.processes
                || after.times_throttled > before.times_throttled,
            contended: (servers.threads.values())
                .map(|times| times.waiting.min(servers.cpu_time - times.running))
                .max()
                .unwrap_or_default(),
            server_time: servers.cpu_time,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const STOLEN_CORE: u32 = 7;

    /// The milliseconds lost by threads that are given as their core, and the milliseconds that they ran and waited.
    fn lost(
        generator: &[(u32, u64, u64)],
        servers: &[(u32, u64, u64)],
        of_ended_threads: u64,
    ) -> f64 {
        let party = |first_id: u32, threads: &[(u32, u64, u64)], unlisted: u64| {
            let thread = |(id, &(core, running, waiting)): (u32, &(u32, u64, u64))| {
                let times = ThreadTimes {
                    running: Span::millis(running),
                    waiting: Span::millis(waiting),
                };
                (Thread { process: core, id }, times)
            };
            Party {
                threads: (first_id..).zip(threads).map(thread).collect(),
                cpu_time: Span::millis(
                    unlisted + threads.iter().map(|thread| thread.1).sum::<u64>(),
                ),
            }
        };
        let (generator, servers) = (
            party(0, generator, 0),
            party(100, servers, of_ended_threads),
        );
        let stolen = |core| Span::millis(if core == STOLEN_CORE { 10 } else { 0 });
        longest_loss(&generator, &servers, |thread| Some(thread.process), stolen).as_millis()
    }

    #[test]
    fn a_wait_that_none_of_the_runs_threads_explains_is_lost() {
        assert_eq!(lost(&[(0, 4, 0)], &[(1, 3, 2)], 0), 2.0);
        assert_eq!(lost(&[(0, 4, 3), (2, 4, 0)], &[(1, 3, 0)], 0), 3.0);
        assert_eq!(lost(&[(0, 4, 0)], &[(1, 3, 4), (1, 5, 5)], 0), 2.0);
    }

    #[test]
    fn time_stolen_from_a_core_is_lost_if_the_run_used_that_core() {
        assert_eq!(lost(&[(0, 4, 0)], &[(STOLEN_CORE, 3, 0)], 0), 10.0);
        assert_eq!(
            lost(&[(0, 4, 0)], &[(1, 3, 0), (STOLEN_CORE, 0, 0)], 0),
            0.0
        );
    }

    #[test]
    fn a_wait_for_the_servers_own_child_or_thread_is_not_lost() {
        assert_eq!(lost(&[(0, 4, 0)], &[(1, 3, 4), (1, 7, 3)], 0), 0.0);
        assert_eq!(lost(&[(0, 4, 0)], &[(1, 3, 4)], 5), 0.0);
        assert_eq!(lost(&[(0, 4, 5)], &[(1, 3, 0), (0, 6, 4)], 0), 0.0);
    }

    #[test]
    fn a_generator_and_a_server_on_one_core_do_not_disturb_each_other() {
        assert_eq!(lost(&[(0, 4, 3)], &[(0, 3, 4)], 0), 0.0);
        assert_eq!(lost(&[(0, 4, 3), (0, 3, 4)], &[(1, 9, 0)], 0), 0.0);
    }
}
