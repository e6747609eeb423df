//! A recorder for each of Tokio's threads, and the slices that they add up to.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard};

use crate::generator::{SLICE, Slice};
use crate::plan::Span;
use crate::results::recorder::Recorder;
use crate::system::clock::{self, Instant};
use crate::system::lock;
use crate::workload::Program;

/// A thread's CPU time costs a system call, so it is read only this often.
const CPU_SAMPLE_PERIOD: Span = Span::millis(5);
/// Its time waiting for a core is read from a file, which costs more.
const WAIT_SAMPLE_PERIOD: Span = Span::millis(100);

thread_local! {
    static THREAD_NUMBER: Cell<Option<usize>> = const { Cell::new(None) };
}

/// Gives the calling thread the recorder with this number.
pub fn register_thread(number: usize) {
    THREAD_NUMBER.set(Some(number));
}

/// The first and the latest reading of a running total of time, each with when it was made.
#[derive(Clone, Copy, Default)]
struct Readings(Option<[(Instant, Span); 2]>);

impl Readings {
    #[inline]
    fn sample(&mut self, now: Instant, period: Span, read: fn() -> Span) {
        if self.0.is_none_or(|[_, (at, _)]| now >= at + period) {
            let latest = (now, read());
            self.0 = Some([self.0.map_or(latest, |[first, _]| first), latest]);
        }
    }

    fn percent(self) -> Option<f64> {
        let [(from, before), (to, after)] = self.0.filter(|[first, latest]| latest.0 > first.0)?;
        Some((100.0 * (after - before).as_seconds() / (to - from).as_seconds()).min(100.0))
    }
}

pub struct ThreadRecorder {
    pub recorder: Recorder,
    /// When the server last answered on this thread.
    pub heard_at: Instant,
    /// How long that answer took.
    pub latency: Span,
    slice: u64,
    finished: Vec<Slice>,
    cpu: Readings,
    wait: Readings,
}

impl ThreadRecorder {
    #[inline]
    fn advance_to(&mut self, slice: u64) {
        if slice > self.slice {
            let index = std::mem::replace(&mut self.slice, slice);
            self.finished.push(Slice {
                index,
                recorders: vec![self.recorder.take()],
            });
        }
    }
}

/// Keeps two threads' recorders out of one cache line.
#[repr(align(128))]
struct Padded(Mutex<ThreadRecorder>);

/// Each recorder is locked by its own thread, and by another only once a slice, so there is next to
/// no contention.
pub struct ThreadRecorders {
    start: Instant,
    /// The last is for threads that are not Tokio's workers.
    recorders: Vec<Padded>,
}

impl ThreadRecorders {
    pub fn new(program: &Program, threads: usize, start: Instant) -> ThreadRecorders {
        let local = |_| {
            let recorder = Recorder::new(program.rows.len(), program.commands.len());
            Padded(Mutex::new(ThreadRecorder {
                recorder,
                heard_at: Instant::ZERO,
                latency: Span::ZERO,
                slice: 0,
                finished: Vec::new(),
                cpu: Readings::default(),
                wait: Readings::default(),
            }))
        };
        ThreadRecorders {
            start,
            recorders: (0..=threads).map(local).collect(),
        }
    }

    #[inline]
    pub fn slice_at(&self, now: Instant) -> u64 {
        (now - self.start).whole(SLICE)
    }

    /// The calling thread's recorder, open at this time.
    #[inline]
    pub fn own(&self, now: Instant) -> MutexGuard<'_, ThreadRecorder> {
        let spare = self.recorders.len() - 1;
        let number = THREAD_NUMBER.get().filter(|&number| number < spare);
        let mut local = lock(&self.recorders[number.unwrap_or(spare)].0);
        local.advance_to(self.slice_at(now));
        if number.is_some() {
            local.cpu.sample(now, CPU_SAMPLE_PERIOD, clock::thread_cpu);
            local.wait.sample(now, WAIT_SAMPLE_PERIOD, || {
                clock::thread_starvation().unwrap_or_default()
            });
        }
        local
    }

    /// How long the latest answer took, if there was one.
    pub fn latest_latency(&self) -> Option<Span> {
        let answers = self.recorders.iter().map(|local| {
            let local = lock(&local.0);
            (local.heard_at, local.latency)
        });
        answers
            .max()
            .filter(|&(at, _)| at > Instant::ZERO)
            .map(|(_, latency)| latency)
    }

    pub fn heard_at(&self) -> Instant {
        self.recorders
            .iter()
            .map(|local| lock(&local.0).heard_at)
            .max()
            .unwrap_or_default()
    }

    /// Closes the slices before this one, and returns those not yet collected, in order.
    pub fn collect(&self, open: u64) -> impl Iterator<Item = Slice> {
        let mut slices = BTreeMap::<u64, Vec<Recorder>>::new();
        for local in &self.recorders {
            let mut local = lock(&local.0);
            local.advance_to(open);
            for slice in local.finished.extract_if(.., |slice| slice.index < open) {
                slices
                    .entry(slice.index)
                    .or_default()
                    .extend(slice.recorders);
            }
        }
        slices
            .into_iter()
            .map(|(index, recorders)| Slice { index, recorders })
    }

    /// For each worker that was seen long enough, the percentage of a core that it used.
    pub fn cpu_percent(&self) -> Vec<f64> {
        self.recorders
            .iter()
            .filter_map(|local| lock(&local.0).cpu.percent())
            .collect()
    }

    /// The most that a worker waited for a core, where the kernel tells.
    pub fn starved_percent(&self) -> Option<f64> {
        clock::thread_starvation()?;
        self.recorders
            .iter()
            .filter_map(|local| lock(&local.0).wait.percent())
            .reduce(f64::max)
    }
}
