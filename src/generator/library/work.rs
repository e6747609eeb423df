//! The one counter of work that all tasks share, and its schedule at a fixed rate.

use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use tokio::sync::Semaphore;

use super::turn::{ActiveTask, TurnBarrier};
use crate::generator::catch_up::CatchUp;
use crate::generator::{GroupContext, Pass, count_backlog};
use crate::plan::Span;
use crate::results::course::TimeGrid;
use crate::results::recorder::Recorder;
use crate::system::clock::Instant;
use crate::system::lock;
use crate::workload::pacer::{Pacer, ThreadShare};

/// At most this many operations are released and not yet taken, which is enough to keep every task busy.
const MAX_RELEASED: usize = 1 << 20;

/// One operation's number, and at a fixed rate the time that it fell due.
pub struct WorkItem {
    pub index: u64,
    pub due: Option<Instant>,
}

pub struct Work {
    pub barrier: TurnBarrier,
    /// The pass as it began.
    pass: Pass,
    /// How many nanoseconds longer the pass has become since.
    added_nanos: AtomicU64,
    next: AtomicU64,
    /// Nothing is handed out from this time on, which is in nanoseconds of the run's clock.
    closes_at: AtomicU64,
    count_ends_at: Instant,
    arrivals: Option<PacedArrivals>,
}

/// Tokio's timers round up to a millisecond, which would show as latency. So a thread outside the
/// runtime releases a permit as each operation falls due, and a task that gets one takes the oldest.
struct PacedArrivals {
    permits: Semaphore,
    released: Mutex<Released>,
    /// The pacer that stands at the next arrival for a task to take.
    taken: Mutex<Pacer>,
}

struct Released {
    /// The pacer that stands at the next arrival to release.
    pacer: Pacer,
    count: u64,
    catch_up: CatchUp,
}

impl Work {
    pub fn new(context: &GroupContext, pass: Pass) -> Work {
        let arrivals = context
            .pacer(&pass, ThreadShare::ALL)
            .map(|pacer| PacedArrivals {
                permits: Semaphore::new(0),
                released: Mutex::new(Released {
                    pacer: pacer.clone(),
                    count: 0,
                    catch_up: CatchUp::during(pass.start..pass.schedule_ends_at(&context.plan())),
                }),
                taken: Mutex::new(pacer),
            });
        Work {
            barrier: TurnBarrier::default(),
            pass,
            added_nanos: AtomicU64::new(0),
            next: AtomicU64::new(0),
            closes_at: AtomicU64::new(pass.closes_at(arrivals.is_some()).since_zero().as_nanos()),
            count_ends_at: pass.count_ends_at(&context.plan()),
            arrivals,
        }
    }

    pub fn pass(&self) -> Pass {
        let mut pass = self.pass;
        pass.lengthen(Span(self.added_nanos.load(Relaxed)));
        pass
    }

    /// Lets operations fall due for this much longer, unless the tasks have been told that none will.
    pub fn lengthen_pass(&self, by: Span) {
        if let Some(arrivals) = &self.arrivals {
            if arrivals.permits.is_closed() {
                return;
            }
            lock(&arrivals.released).catch_up.put_off_deadline(by);
        }
        self.added_nanos.fetch_add(by.as_nanos(), Relaxed);
        self.closes_at.fetch_add(by.as_nanos(), Relaxed);
    }

    /// How many operations the tasks have taken. It is counted apart from their outcomes, so that the
    /// ledger's balance is a real check.
    pub fn taken(&self) -> u64 {
        self.next.load(Relaxed).min(self.total())
    }

    /// The earliest end of the pass, even if its tasks finish sooner.
    pub fn ends_at(&self) -> Instant {
        let planned = if self.taken() == self.total() {
            self.count_ends_at
        } else {
            self.pass().expires_at()
        };
        planned.min(self.closes_at())
    }

    fn total(&self) -> u64 {
        self.pass.requests.unwrap_or(u64::MAX)
    }

    fn is_scheduled(&self, pacer: &Pacer, index: u64) -> bool {
        index < self.total() && pacer.due() < self.pass().time_limit()
    }

    pub fn closes_at(&self) -> Instant {
        Instant::after_zero(Span(self.closes_at.load(Relaxed)))
    }

    /// The next operation for a task that has been free since `now`, or `None` when there is no more.
    /// Whenever an operation is returned, `active` holds the task's guard.
    #[inline]
    pub async fn take<'a>(
        &'a self,
        now: Instant,
        active: &mut Option<ActiveTask<'a>>,
    ) -> Option<WorkItem> {
        if now >= self.closes_at() {
            return None;
        }
        let Some(arrivals) = &self.arrivals else {
            if active.is_none() || !self.barrier.is_open() {
                *active = None;
                *active = Some(self.barrier.enter().await);
                if self.barrier.now() >= self.closes_at() {
                    return None;
                }
            }
            let index = self.next.fetch_add(1, Relaxed);
            return (index < self.total()).then_some(WorkItem { index, due: None });
        };
        *active = None;
        arrivals.permits.acquire().await.ok()?.forget();
        *active = Some(self.barrier.enter().await);
        let mut pacer = lock(&arrivals.taken);
        let index = self.next.fetch_add(1, Relaxed);
        let due = self.pass.start + pacer.due();
        pacer.advance();
        if !self.is_scheduled(&pacer, index + 1) {
            arrivals.permits.close();
        }
        Some(WorkItem {
            index,
            due: Some(due),
        })
    }

    /// How long the oldest operation that no task has taken has been due. It is zero in a closed loop.
    pub fn behind(&self, now: Instant) -> Span {
        match &self.arrivals {
            Some(arrivals) if !arrivals.permits.is_closed() => {
                now - (self.pass.start + lock(&arrivals.taken).due())
            }
            _ => Span::ZERO,
        }
    }

    /// Releases the operations that have fallen due to the tasks. Returns when to call again.
    pub fn release(&self, now: Instant) -> Instant {
        if now < self.pass.start {
            return self.pass.start;
        }
        self.barrier.open();
        let arrivals = match &self.arrivals {
            Some(arrivals) if !arrivals.permits.is_closed() => arrivals,
            _ => return Instant::NEVER,
        };
        let Released {
            pacer,
            count: released,
            catch_up,
        } = &mut *lock(&arrivals.released);
        catch_up.notice(now, || self.pass.start + pacer.due());
        let room = MAX_RELEASED.saturating_sub(arrivals.permits.available_permits());
        let mut count = 0;
        while count < room
            && self.is_scheduled(pacer, *released)
            && self.pass.start + pacer.due() <= catch_up.reach(now)
        {
            pacer.advance();
            *released += 1;
            count += 1;
        }
        arrivals.permits.add_permits(count);
        if !self.is_scheduled(pacer, *released) {
            Instant::NEVER
        } else if count == room {
            now + Span::MILLISECOND
        } else {
            catch_up.send_time(self.pass.start + pacer.due())
        }
    }

    pub fn close(&self, now: Instant) {
        self.closes_at
            .fetch_min(now.since_zero().as_nanos(), Relaxed);
        self.barrier.open();
        if let Some(arrivals) = &self.arrivals {
            arrivals.permits.close();
        }
    }

    /// Counts the operations that fell due before the close and were never taken. In a closed loop nothing is due until it is sent.
    pub fn count_unsent(&self, grid: &TimeGrid, recorder: &mut Recorder) {
        let until = (self.closes_at() - self.pass.start).min(self.pass().time_limit());
        if let Some(arrivals) = &self.arrivals {
            let left = self.total() - self.taken();
            count_backlog(&mut lock(&arrivals.taken), until, left, grid, recorder);
        }
    }
}
