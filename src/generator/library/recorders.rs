//! A recorder for each of Tokio's threads, and the slices that they add up to.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard};

use crate::generator::{SLICE, Slice};
use crate::plan::units::MILLISECOND;
use crate::results::recorder::Recorder;
use crate::system::clock;
use crate::system::lock;
use crate::workload::Program;

/// A thread's CPU time costs a system call, so it is read only this often.
const CPU_SAMPLE_PERIOD: u64 = 5 * MILLISECOND;
/// Its wait for a core costs the reading of a file.
const WAIT_SAMPLE_PERIOD: u64 = 100 * MILLISECOND;

thread_local! {
    static THREAD_NUMBER: Cell<Option<usize>> = const { Cell::new(None) };
}

/// Gives the calling thread the recorder with this number.
pub fn register_thread(number: usize) {
    THREAD_NUMBER.set(Some(number));
}

/// The first and the latest reading of a running total of time, each with when it was made.
#[derive(Clone, Copy, Default)]
struct Meter(Option<[(u64, u64); 2]>);

impl Meter {
    #[inline]
    fn sample(&mut self, now: u64, period: u64, read: fn() -> u64) {
        if self.0.is_none_or(|[_, (at, _)]| now >= at + period) {
            let latest = (now, read());
            self.0 = Some([self.0.map_or(latest, |[first, _]| first), latest]);
        }
    }

    fn percent(self) -> Option<f64> {
        let [(from, before), (to, after)] = self.0.filter(|[first, latest]| latest.0 > first.0)?;
        Some((100.0 * after.saturating_sub(before) as f64 / (to - from) as f64).min(100.0))
    }
}

pub struct ThreadRecorder {
    pub recorder: Recorder,
    /// When the server last answered on this thread.
    pub heard_at: u64,
    slice: u64,
    finished: Vec<Slice>,
    cpu: Meter,
    wait: Meter,
}

impl ThreadRecorder {
    #[inline]
    fn turn_to(&mut self, slice: u64) {
        if slice > self.slice {
            let index = std::mem::replace(&mut self.slice, slice);
            self.finished.push(Slice { index, recorder: self.recorder.take() });
        }
    }
}

/// Keeps two threads' recorders out of one cache line.
#[repr(align(128))]
struct Padded(Mutex<ThreadRecorder>);

/// Only its own thread takes a recorder's lock, apart from a glance each slice, so it is never contended.
pub struct ThreadRecorders {
    start: u64,
    /// The last is for threads that are not Tokio's workers.
    recorders: Vec<Padded>,
}

impl ThreadRecorders {
    pub fn new(program: &Program, threads: usize, start: u64) -> ThreadRecorders {
        let local = |_| {
            let recorder = Recorder::new(program.rows.len(), program.commands.len());
            Padded(Mutex::new(ThreadRecorder {
                recorder,
                heard_at: 0,
                slice: 0,
                finished: Vec::new(),
                cpu: Meter::default(),
                wait: Meter::default(),
            }))
        };
        ThreadRecorders { start, recorders: (0..=threads).map(local).collect() }
    }

    #[inline]
    pub fn slice_at(&self, now: u64) -> u64 {
        now.saturating_sub(self.start) / SLICE
    }

    /// The calling thread's recorder, open at this time.
    #[inline]
    pub fn own(&self, now: u64) -> MutexGuard<'_, ThreadRecorder> {
        let spare = self.recorders.len() - 1;
        let number = THREAD_NUMBER.get().filter(|&number| number < spare);
        let mut local = lock(&self.recorders[number.unwrap_or(spare)].0);
        local.turn_to(self.slice_at(now));
        if number.is_some() {
            local.cpu.sample(now, CPU_SAMPLE_PERIOD, clock::thread_cpu);
            local.wait.sample(now, WAIT_SAMPLE_PERIOD, || clock::thread_starvation().unwrap_or(0));
        }
        local
    }

    pub fn heard_at(&self) -> u64 {
        self.recorders.iter().map(|local| lock(&local.0).heard_at).max().unwrap_or(0)
    }

    /// Closes the slices before this one, and returns those not yet collected, in order.
    pub fn collect(&self, open: u64) -> impl Iterator<Item = Slice> {
        let mut slices = BTreeMap::<u64, Recorder>::new();
        for local in &self.recorders {
            let mut local = lock(&local.0);
            local.turn_to(open);
            let closed: Vec<_> = local.finished.extract_if(.., |slice| slice.index < open).collect();
            drop(local);
            closed.iter().for_each(|slice| slices.entry(slice.index).or_default().add(&slice.recorder));
        }
        slices.into_iter().map(|(index, recorder)| Slice { index, recorder })
    }

    /// For each worker that was seen long enough, the percentage of a core that it used.
    pub fn cpu_percent(&self) -> Vec<f64> {
        self.recorders.iter().filter_map(|local| lock(&local.0).cpu.percent()).collect()
    }

    /// The most that a worker waited for a core, where the kernel tells.
    pub fn starved_percent(&self) -> Option<f64> {
        clock::thread_starvation()?;
        self.recorders.iter().filter_map(|local| lock(&local.0).wait.percent()).reduce(f64::max)
    }
}
