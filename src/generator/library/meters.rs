//! A meter for each of Tokio's threads, and the slices that they add up to.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard};

use roaring::RoaringTreemap;

use crate::generator::meter::Meter;
use crate::generator::{GroupContext, SLICE, Slice};
use crate::plan::Span;
use crate::system::clock::{self, Instant};
use crate::system::{lock, scheduler};

/// A thread's CPU time costs a system call, so it is read only this often.
const CPU_SAMPLE_PERIOD: Span = Span::millis(5);
/// The time that a thread waited for a core is read from a file, which costs more.
const WAIT_SAMPLE_PERIOD: Span = Span::millis(100);

thread_local! {
    static THREAD_NUMBER: Cell<Option<usize>> = const { Cell::new(None) };
}

/// Gives the calling thread the meter with this number.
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

    /// How much the total grew between the readings, as a percentage of the time between them.
    fn percent(self) -> Option<f64> {
        let [(from, before), (to, after)] = self.0?;
        let share = (after - before).as_seconds() / (to - from).as_seconds();
        (to > from).then(|| (100.0 * share).min(100.0))
    }
}

pub struct ThreadMeter {
    pub meter: Meter,
    /// When a task on this thread last got a reply, and how long that reply took.
    pub latest_reply: Option<(Instant, Span)>,
    cpu: Readings,
    wait: Readings,
}

/// Keeps two threads' meters out of one cache line.
#[repr(align(128))]
struct Padded(Mutex<ThreadMeter>);

/// Each meter is locked by its own thread, and by another only once a slice, so there is next to
/// no contention.
pub struct ThreadMeters {
    start: Instant,
    /// The last meter is for threads that are not Tokio's workers.
    meters: Vec<Padded>,
}

impl ThreadMeters {
    pub fn new(context: &GroupContext, threads: usize, start: Instant) -> ThreadMeters {
        let new_meter = |_| {
            let mut meter = Meter::new(context);
            meter.begin_pass(start);
            Padded(Mutex::new(ThreadMeter {
                meter,
                latest_reply: None,
                cpu: Readings::default(),
                wait: Readings::default(),
            }))
        };
        ThreadMeters {
            start,
            meters: (0..=threads).map(new_meter).collect(),
        }
    }

    pub fn slice_at(&self, now: Instant) -> u64 {
        (now - self.start).div_floor(SLICE)
    }

    /// Locks the calling thread's meter, and moves it on to the slice that `now` lies in.
    #[inline]
    pub fn of_this_thread(&self, now: Instant) -> MutexGuard<'_, ThreadMeter> {
        let spare = self.meters.len() - 1;
        let number = THREAD_NUMBER.get().unwrap_or(spare).min(spare);
        let mut thread = lock(&self.meters[number].0);
        thread.meter.cut_slice_if_due(now);
        if number != spare {
            thread.cpu.sample(now, CPU_SAMPLE_PERIOD, clock::thread_cpu);
            thread.wait.sample(now, WAIT_SAMPLE_PERIOD, || {
                scheduler::thread_starvation().unwrap_or_default()
            });
        }
        thread
    }

    fn lock_each(&self) -> impl Iterator<Item = MutexGuard<'_, ThreadMeter>> {
        self.meters.iter().map(|padded| lock(&padded.0))
    }

    fn latest_reply(&self) -> Option<(Instant, Span)> {
        self.lock_each()
            .filter_map(|thread| thread.latest_reply)
            .max()
    }

    /// How long the latest reply took, if there was one.
    pub fn latest_latency(&self) -> Option<Span> {
        self.latest_reply().map(|(_, latency)| latency)
    }

    /// When the latest reply came, or time zero if none has.
    pub fn heard_at(&self) -> Instant {
        self.latest_reply().map_or(Instant::ZERO, |(at, _)| at)
    }

    pub fn begin_lead_in(&self, until: Instant) {
        for mut thread in self.lock_each() {
            thread.meter.begin_lead_in(until);
        }
    }

    /// Closes the slices before the one with the index `open`, and returns those not yet collected, in order. At the
    /// end of a turn, they include what there is of the open one.
    pub fn collect(&self, open: u64, ends_turn: bool) -> impl Iterator<Item = Slice> {
        let mut slices = BTreeMap::<u64, Slice>::new();
        for mut thread in self.lock_each() {
            thread.meter.cut_slice_if_due(self.start + SLICE * open);
            if ends_turn {
                thread.meter.end_turn();
            }
            while let Some(slice) = thread.meter.poll_slice_before(open + u64::from(ends_turn)) {
                let all = slices.entry(slice.index).or_default();
                all.index = slice.index;
                all.is_partial = slice.index == open;
                all.recorders.extend(slice.recorders);
                all.lead_in.extend(slice.lead_in);
            }
        }
        slices.into_values()
    }

    /// The tickets of the jobs that the tasks enqueued.
    pub fn take_jobs(&self) -> RoaringTreemap {
        self.lock_each()
            .fold(RoaringTreemap::new(), |all, mut thread| {
                all | thread.meter.take_jobs()
            })
    }

    /// For each worker that was seen long enough, the percentage of a core that it used.
    pub fn cpu_percent(&self) -> Vec<f64> {
        self.lock_each()
            .filter_map(|thread| thread.cpu.percent())
            .collect()
    }

    /// The largest percentage of its time that a worker waited for a core, if the kernel reports that.
    pub fn starved_percent(&self) -> Option<f64> {
        scheduler::thread_starvation()?;
        self.lock_each()
            .filter_map(|thread| thread.wait.percent())
            .reduce(f64::max)
    }
}
