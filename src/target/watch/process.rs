//! What the kernel says of a server on this machine: each thread's time on a core, and waiting for one.

use std::collections::BTreeMap;
use std::fs;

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
        let stat = fs::read_to_string(format!("/proc/{id}/stat")).ok()?;
        let (name, rest) = stat.split_once('(')?.1.rsplit_once(')')?;
        // Fields 14 and 15 of proc_pid_stat(5): user and system time.
        let ticks: Option<u64> = rest
            .split_whitespace()
            .skip(11)
            .take(2)
            .map(|field| field.parse::<u64>().ok())
            .sum();
        let thread = |entry: fs::DirEntry| {
            let text = fs::read_to_string(entry.path().join("schedstat")).ok()?;
            let mut seconds = text
                .split(' ')
                .map(|field| Some(field.parse::<f64>().ok()? / 1e9));
            let times = ThreadTimes {
                running: seconds.next()??,
                waiting: seconds.next()??,
            };
            Some((entry.file_name().to_str()?.parse().ok()?, times))
        };
        let threads: BTreeMap<_, _> = fs::read_dir(format!("/proc/{id}/task"))
            .ok()?
            .flatten()
            .filter_map(thread)
            .collect();
        let cpu_seconds = ticks? as f64 / rustix::param::clock_ticks_per_second() as f64;
        let cores = allowed_cores(threads.keys().copied())?;
        Some(Process {
            id,
            name: name.into(),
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
