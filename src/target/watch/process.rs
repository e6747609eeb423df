//! What the kernel says of a server on this machine: each thread's time on a core, and waiting for one.

use std::collections::BTreeMap;

use crate::system::scheduler;

/// Running totals, in seconds.
#[derive(Debug, Clone, Copy, Default)]
pub struct ThreadTimes {
    pub running: f64,
    pub waiting: f64,
}

#[derive(Debug, Clone, Default)]
pub struct Process {
    pub id: u32,
    pub name: String,
    /// The CPU time of the whole process, including threads that have ended.
    pub cpu_seconds: f64,
    pub threads: BTreeMap<u32, ThreadTimes>,
    /// How many cores the process's threads may run on, between them.
    pub cores: u32,
}

impl Process {
    /// Replaces each running total with its value in `onto`, plus its growth since `from`.
    pub fn rebase(&mut self, from: &Process, onto: &Process) {
        self.cpu_seconds += onto.cpu_seconds - from.cpu_seconds;
        for (id, times) in &mut self.threads {
            let [from, onto] =
                [from, onto].map(|process| process.threads.get(id).copied().unwrap_or_default());
            times.running += onto.running - from.running;
            times.waiting += onto.waiting - from.waiting;
        }
    }

    /// Reads a process's times from `/proc`. Returns `None` if there is no `/proc`, or it hides the process.
    pub fn read(id: u32) -> Option<Process> {
        let stat = scheduler::stat_of(id)?;
        let in_seconds = |thread: scheduler::Thread| {
            let times = thread.times()?;
            let times = ThreadTimes {
                running: times.running.as_seconds(),
                waiting: times.waiting.as_seconds(),
            };
            Some((thread.id, times))
        };
        let threads: BTreeMap<_, _> = scheduler::threads_of(id).filter_map(in_seconds).collect();
        let cpu_seconds = stat.ticks as f64 / rustix::param::clock_ticks_per_second() as f64;
        let cores = allowed_cores(threads.keys().copied())?;
        Some(Process {
            id,
            name: stat.name,
            cpu_seconds,
            threads,
            cores,
        })
    }
}

#[cfg(target_os = "linux")]
fn allowed_cores(threads: impl Iterator<Item = u32>) -> Option<u32> {
    use rustix::thread::{CpuSet, Pid, sched_getaffinity};

    let sets: Vec<_> = threads
        .filter_map(|id| sched_getaffinity(Pid::from_raw(id as i32)).ok())
        .collect();
    let cores = (0..CpuSet::MAX_CPU)
        .filter(|&core| sets.iter().any(|set| set.is_set(core)))
        .count();
    (cores > 0).then_some(cores as u32)
}

#[cfg(not(target_os = "linux"))]
fn allowed_cores(_threads: impl Iterator<Item = u32>) -> Option<u32> {
    None
}
