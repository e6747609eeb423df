//! What a generator is asked to do, and what it hands back.

use super::Ending;
use crate::plan::units::{MILLISECOND, SECOND};
use crate::plan::{Arrivals, Load};
use crate::results::recorder::Recorder;
use crate::workload::verify::Verifier;

/// How often a worker hands over its recorder.
pub const SLICE: u64 = 250 * MILLISECOND;
/// How often it looks at what other threads may have changed.
pub const TICK: u64 = 25 * MILLISECOND;
/// How long replies are awaited after a signal or a failure.
pub const BRIEF_DRAIN: u64 = SECOND;

/// The warm-up, or the measured part of a run.
#[derive(Debug, Clone, Copy, Default)]
pub struct Pass {
    pub start: u64,
    /// For all workers together.
    pub requests: Option<u64>,
    pub duration: Option<u64>,
    pub is_warmup: bool,
}

impl Pass {
    /// When sending stops. At a fixed rate, what fell due in time has a moment more to get out.
    #[inline]
    pub fn closes_at(&self, is_paced: bool) -> u64 {
        let Some(duration) = self.duration else { return u64::MAX };
        let grace = if is_paced { (duration / 20).clamp(20 * MILLISECOND, 250 * MILLISECOND) } else { 0 };
        self.start + duration + grace
    }

    /// When its duration is over, if it has one.
    pub fn expires_at(&self) -> u64 {
        self.duration.map_or(u64::MAX, |duration| self.start + duration)
    }

    /// When it may end if all its requests are answered. At a constant rate, N of them take N intervals.
    pub fn count_ends_at(&self, load: &Load) -> u64 {
        let rate = load.own_rate().filter(|_| load.arrivals == Arrivals::Constant);
        let length = self.requests.zip(rate).map_or(0.0, |(count, rate)| count as f64 * SECOND as f64 / rate);
        self.start.saturating_add(length.ceil() as u64).min(self.expires_at())
    }
}

/// What ended in the `index`th [`SLICE`] of a pass.
#[derive(Debug)]
pub struct Slice {
    pub index: u64,
    pub recorder: Recorder,
}

/// What a worker has to say once it has finished.
#[derive(Debug, Default)]
pub struct Outcome {
    pub ending: Option<Ending>,
    pub downtimes: Vec<Downtime>,
    pub verifier: Verifier,
    /// Where its measured time ends, unless a reply came later.
    pub ended_at: u64,
    /// The longest time in which it did not run.
    pub longest_pause: u64,
    /// Messages that the server took for subscribers.
    pub published: u64,
}

/// An outage that has ended, or that the run's end cut off.
#[derive(Debug, Clone, PartialEq)]
pub struct Downtime {
    pub node: usize,
    pub start: u64,
    pub end: u64,
    pub cause: String,
    pub recovered: bool,
}
