//! Follows the main thread of each server on this machine through a pass, to tell afterwards what it did in a stall,
//! and how much memory the server held.

use std::collections::BTreeMap;

use super::sample::Snapshot;
use crate::plan::Span;
use crate::system::clock::{Clock, Instant};
use crate::system::scheduler::{self, Thread, ThreadTimes};

/// The least time between two readings of up to `THREADS_IN_A_PERIOD` threads. More threads are read less often.
const PERIOD: Span = Span::millis(40);
const THREADS_IN_A_PERIOD: usize = 8;

/// How often the time that a hypervisor took from each core is read, on a machine of up to `CORES_IN_A_PERIOD` cores.
/// That reading costs more than a thread's and grows with the cores, so a larger machine is read less often.
const THEFT_PERIOD: Span = Span::millis(200);
const CORES_IN_A_PERIOD: usize = 32;

/// What the kernel said of a thread at one moment.
#[derive(Debug, Clone, Copy)]
pub struct ThreadReading {
    pub at: Instant,
    pub times: ThreadTimes,
    /// See [`Stat::state`](crate::system::scheduler::Stat::state).
    pub state: char,
    /// The time that a hypervisor took from the thread's core since the last reading that has this figure.
    pub stolen: Option<Span>,
}

#[derive(Debug, Default)]
pub struct ThreadLog {
    threads: Vec<(usize, Thread)>,
    /// The readings of each node's main thread, by the node's index.
    pub readings: BTreeMap<usize, Vec<ThreadReading>>,
    /// When each turn began, by the run's clock and in seconds since the Unix epoch.
    turn_starts: Vec<(Instant, f64)>,
    /// The most resident memory that any reading found, by the node's index.
    most_resident: BTreeMap<usize, u64>,
    next_reading: Instant,
    next_theft_reading: Instant,
    /// The stolen time of each core at the latest reading of it.
    stolen_totals: BTreeMap<u32, Span>,
}

impl ThreadLog {
    /// `processes` gives the index and the process of each node that is on this machine.
    pub fn of(processes: impl Iterator<Item = (usize, u32)>) -> ThreadLog {
        let main_thread = |(node, process)| (node, Thread::main_of(process));
        ThreadLog {
            threads: processes.map(main_thread).collect(),
            stolen_totals: scheduler::stolen_times(),
            ..ThreadLog::default()
        }
    }

    /// Takes a reading at once, so that none of the servers' work in the rest before the turn is put down to a stall.
    pub fn begin_turn(&mut self, now: Instant) {
        self.turn_starts
            .push((now, Clock::SYSTEM.unix_seconds(Clock::SYSTEM.now())));
        self.read_all(now);
    }

    pub fn read_if_due(&mut self, now: Instant) {
        if now >= self.next_reading {
            self.read(now);
        }
    }

    /// Takes a reading with every figure, whether or not one is due.
    pub fn read_all(&mut self, now: Instant) {
        self.next_theft_reading = now;
        self.read(now);
    }

    fn read(&mut self, now: Instant) {
        self.next_reading = now + PERIOD * self.threads.len().div_ceil(THREADS_IN_A_PERIOD) as u64;
        let mut earlier_totals = BTreeMap::new();
        if now >= self.next_theft_reading && !self.threads.is_empty() {
            earlier_totals = std::mem::replace(&mut self.stolen_totals, scheduler::stolen_times());
            self.next_theft_reading =
                now + THEFT_PERIOD * self.stolen_totals.len().div_ceil(CORES_IN_A_PERIOD) as u64;
        }
        for &(node, thread) in &self.threads {
            if let Some((stat, times)) = thread.stat().zip(thread.times()) {
                let most = self.most_resident.entry(node).or_default();
                *most = (stat.resident_pages * rustix::param::page_size() as u64).max(*most);
                let totals = self
                    .stolen_totals
                    .get(&stat.core)
                    .zip(earlier_totals.get(&stat.core));
                self.readings.entry(node).or_default().push(ThreadReading {
                    at: now,
                    times,
                    state: stat.state,
                    stolen: totals.map(|(&now, &then)| now - then),
                });
            }
        }
    }

    /// Tells the last snapshot of a pass of the peaks of resident memory that lay between its samples.
    pub fn add_peaks(&self, last: &mut Snapshot) {
        for (&node, &bytes) in &self.most_resident {
            if let Some(Some(sample)) = last.get_mut(node) {
                sample.residence.seen_peak = Some(bytes);
            }
        }
    }

    /// Converts a reading of the run's clock, which stands still between turns, to seconds since the Unix epoch.
    pub fn unix_seconds(&self, at: Instant) -> f64 {
        let turn = self.turn_starts.partition_point(|&(start, _)| start <= at);
        let (start, unix_start) = self
            .turn_starts
            .get(turn.saturating_sub(1))
            .copied()
            .unwrap_or_default();
        unix_start + at.seconds_since(start)
    }
}
