//! Holds the tasks back between turns, and tells them the run's time.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};

use tokio::sync::Notify;

use crate::plan::Span;
use crate::system::clock::{Clock, Instant};

/// Lets tasks take work only during a turn. It is shut until the first one.
#[derive(Default)]
pub struct TurnBarrier {
    is_open: AtomicBool,
    opened: Notify,
    /// How many tasks may have a command in flight. A task counts itself before it looks at `is_open`, and the
    /// runner shuts the barrier before it looks at this count, so neither can miss the other.
    active: AtomicU64,
    /// How far the run's clock is behind the system's, in nanoseconds.
    behind: AtomicU64,
    /// When the latest turn ended, in nanoseconds of the run's clock.
    rested_at: AtomicU64,
}

/// The time at which each task sent the call that it is waiting for. The oldest shows whether the server has stalled, in
/// which case the turn goes on. Tasks note these times only on a schedule.
pub struct SendTimes(Vec<AtomicU64>);

impl SendTimes {
    const NO_CALL: u64 = u64::MAX;

    pub fn new(tasks: u32) -> SendTimes {
        SendTimes((0..tasks).map(|_| AtomicU64::new(Self::NO_CALL)).collect())
    }

    #[inline]
    pub fn set(&self, task: u64, sent: Option<Instant>) {
        let nanos = sent.map_or(Self::NO_CALL, |sent| sent.since_zero().as_nanos());
        self.0[task as usize].store(nanos, Relaxed);
    }

    pub fn oldest(&self) -> Option<Instant> {
        let nanos = self.0.iter().map(|sent| sent.load(Relaxed)).min()?;
        (nanos != Self::NO_CALL).then(|| Instant::after_zero(Span(nanos)))
    }
}

/// Counts a task as active until this guard is dropped.
pub struct ActiveTask<'a>(&'a TurnBarrier);

impl Drop for ActiveTask<'_> {
    fn drop(&mut self) {
        self.0.active.fetch_sub(1, SeqCst);
    }
}

impl TurnBarrier {
    #[inline]
    pub fn now(&self) -> Instant {
        Clock::SYSTEM.now() - Span(self.behind.load(Relaxed))
    }

    pub fn set_clock(&self, clock: Clock) {
        self.behind.store(
            clock.to_system(Instant::ZERO).since_zero().as_nanos(),
            SeqCst,
        );
    }

    pub fn open(&self) {
        if !self.is_open.swap(true, SeqCst) {
            self.opened.notify_waiters();
        }
    }

    pub fn shut(&self) {
        self.is_open.store(false, SeqCst);
    }

    #[inline]
    pub fn is_open(&self) -> bool {
        self.is_open.load(SeqCst)
    }

    /// Notes that the turn ended at this time.
    pub fn rest(&self, at: Instant) {
        self.rested_at.store(at.since_zero().as_nanos(), Relaxed);
    }

    /// When the latest turn ended. What fell due before that has waited for the turn's last replies.
    #[inline]
    pub fn rested_at(&self) -> Instant {
        Instant::after_zero(Span(self.rested_at.load(Relaxed)))
    }

    pub fn has_active_tasks(&self) -> bool {
        self.active.load(SeqCst) > 0
    }

    pub async fn enter(&self) -> ActiveTask<'_> {
        loop {
            let opened = self.opened.notified();
            self.active.fetch_add(1, SeqCst);
            let active = ActiveTask(self);
            if self.is_open() {
                return active;
            }
            drop(active);
            opened.await;
        }
    }
}
