//! Finds out whether a run's spawned servers had more threads than cores.

use super::demand::server_threads;
use crate::plan::units::plural;
use crate::results::Run;
use crate::system::source::Pipes;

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
