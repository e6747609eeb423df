//! Points in time, and the clocks that give them.

use std::ops::{Add, Sub};
use std::sync::{LazyLock, Mutex};
use std::time::{Duration, SystemTime};

use rustix::time::{ClockId, clock_gettime};

use super::lock;
use crate::plan::Span;

static EPOCH: LazyLock<std::time::Instant> = LazyLock::new(std::time::Instant::now);

/// A reading of a [`Clock`], or of a test's virtual one.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Instant(Span);

impl Instant {
    pub const ZERO: Instant = Instant(Span::ZERO);
    pub const NEVER: Instant = Instant(Span::FOREVER);

    pub const fn after_zero(span: Span) -> Instant {
        Instant(span)
    }

    pub const fn since_zero(self) -> Span {
        self.0
    }

    /// The seconds from `earlier` to this instant. They are negative if `earlier` is in fact later.
    pub fn seconds_since(self, earlier: Instant) -> f64 {
        (self - earlier).as_seconds() - (earlier - self).as_seconds()
    }
}

impl Add<Span> for Instant {
    type Output = Instant;

    #[inline]
    fn add(self, span: Span) -> Instant {
        Instant(self.0 + span)
    }
}

impl Sub<Span> for Instant {
    type Output = Instant;

    #[inline]
    fn sub(self, span: Span) -> Instant {
        Instant(self.0 - span)
    }
}

/// The difference is zero if `earlier` is in fact later.
impl Sub for Instant {
    type Output = Span;

    #[inline]
    fn sub(self, earlier: Instant) -> Span {
        self.0 - earlier.0
    }
}

/// The system's monotonic clock, less the time that a run has rested between turns.
#[derive(Debug, Clone, Copy, Default)]
pub struct Clock {
    rested: Span,
    /// What this clock read during its latest rest.
    resumed_at: Instant,
}

impl Clock {
    pub const SYSTEM: Clock = Clock {
        rested: Span::ZERO,
        resumed_at: Instant::ZERO,
    };

    #[inline]
    pub fn resumed_at(self) -> Instant {
        self.resumed_at
    }

    #[inline]
    pub fn now(self) -> Instant {
        Instant(EPOCH.elapsed().into()) - self.rested
    }

    pub fn until(self, at: Instant) -> Duration {
        (at - self.now()).as_duration()
    }

    /// What the system's clock reads when this one reads `at`.
    #[inline]
    pub fn to_system(self, at: Instant) -> Instant {
        at + self.rested
    }

    pub fn unix_seconds(self, at: Instant) -> f64 {
        let wall = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        wall.as_secs_f64() + at.seconds_since(self.now())
    }
}

/// The clock of one run, which stands still while the run rests between turns.
#[derive(Debug, Default)]
pub struct RunClock(Mutex<RunTime>);

#[derive(Debug, Default)]
struct RunTime {
    clock: Clock,
    stopped_at: Option<Instant>,
}

impl RunClock {
    pub fn now(&self) -> Instant {
        let time = lock(&self.0);
        time.stopped_at.unwrap_or_else(|| time.clock.now())
    }

    pub fn stop_at(&self, at: Instant) {
        lock(&self.0).stopped_at = Some(at);
    }

    /// Resumes the clock if it was stopped. The returned copy is valid until the next stop.
    pub fn start(&self) -> Clock {
        let mut time = lock(&self.0);
        if let Some(at) = time.stopped_at.take() {
            time.clock = Clock {
                rested: Clock::SYSTEM.now() - at,
                resumed_at: at,
            };
        }
        time.clock
    }

    pub fn is_stopped(&self) -> bool {
        lock(&self.0).stopped_at.is_some()
    }
}

/// The CPU time that the calling thread has used.
pub fn thread_cpu() -> Span {
    let time = clock_gettime(ClockId::ThreadCPUTime);
    Span::seconds(time.tv_sec as u64) + Span(time.tv_nsec as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_clock_leaves_out_the_time_that_it_stood() {
        let clock = RunClock::default();
        let stopped_at = clock.now();
        clock.stop_at(stopped_at);
        std::thread::sleep(Duration::from_millis(20));
        assert_eq!(clock.now(), stopped_at);

        let running = clock.start();
        assert!(running.now() >= stopped_at);
        assert!(running.to_system(stopped_at) - stopped_at >= Span::millis(20));
    }

    #[test]
    fn never_stays_never() {
        assert_eq!(Instant::NEVER + Span::SECOND, Instant::NEVER);
        assert_eq!(Instant::ZERO + Span::FOREVER, Instant::NEVER);
        assert_eq!(Instant::ZERO - Instant::NEVER, Span::ZERO);
    }
}
