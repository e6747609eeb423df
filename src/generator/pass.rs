//! What a generator is asked to do, and what it hands back.

use crate::plan::{Arrivals, GroupPlan, Span};
use crate::results::recorder::Recorder;
use crate::system::clock::Instant;

/// How often a generator hands over what it recorded.
pub const SLICE: Span = Span::millis(250);
/// How often a generator looks at what other threads may have changed.
pub const TICK: Span = Span::millis(25);
/// How long replies are awaited after a signal or a failure.
pub const BRIEF_DRAIN: Span = Span::SECOND;

/// The warm-up, or the measured part of a run.
#[derive(Debug, Clone, Copy, Default)]
pub struct Pass {
    pub start: Instant,
    /// How many operations all of a group's threads send together.
    pub requests: Option<u64>,
    pub duration: Option<Span>,
    pub is_warmup: bool,
}

impl Pass {
    pub fn warmup(time: Span, start: Instant) -> Pass {
        Pass {
            start,
            requests: None,
            duration: Some(time),
            is_warmup: true,
        }
    }

    pub fn measured(group: &GroupPlan, start: Instant) -> Pass {
        Pass {
            start,
            requests: group.local_requests(),
            duration: group.time_limit(),
            is_warmup: false,
        }
    }

    #[inline]
    pub fn time_limit(&self) -> Span {
        self.duration.unwrap_or(Span::FOREVER)
    }

    pub fn lengthen(&mut self, by: Span) {
        self.duration = self.duration.map(|duration| duration + by);
    }

    #[inline]
    pub fn expires_at(&self) -> Instant {
        self.start + self.time_limit()
    }

    /// When sending stops. At a fixed rate, a short grace period lets operations already due go
    /// out.
    #[inline]
    pub fn closes_at(&self, is_paced: bool) -> Instant {
        let grace = || (self.time_limit() / 20).clamp(Span::millis(20), Span::millis(250));
        self.expires_at() + if is_paced { grace() } else { Span::ZERO }
    }

    /// When the pass's schedule ends, as far as that is known.
    pub fn schedule_ends_at(&self, group: &GroupPlan) -> Instant {
        match self.count_ends_at(group) {
            end if end > self.start => end,
            _ => self.expires_at(),
        }
    }

    /// The earliest end of a pass with a request count. At a constant rate, N requests take N
    /// intervals.
    pub fn count_ends_at(&self, group: &GroupPlan) -> Instant {
        let is_even = group.schedule.arrivals() == Arrivals::Constant;
        let (Some(count), Some(per_second), true) =
            (self.requests, group.schedule.mean_rate(), is_even)
        else {
            return self.start;
        };
        let parts = f64::from(group.plan.local_part().of);
        let length = Span((count as f64 * 1e9 / (per_second / parts)).ceil() as u64);
        (self.start + length).min(self.expires_at())
    }
}

/// The operations that ended in the `index`th [`SLICE`] of a pass, on each of a generator's threads.
#[derive(Debug, Default)]
pub struct Slice {
    pub index: u64,
    pub recorders: Vec<Recorder>,
    /// The operations that ended in a turn's lead-in, which are not in `recorders`.
    pub lead_in: Vec<Recorder>,
    /// Whether a turn ended within the slice, so that more of it will follow.
    pub is_partial: bool,
}
