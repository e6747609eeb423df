//! The one counter of work that all tasks share, and its schedule at a fixed rate.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use tokio::sync::Semaphore;

use crate::generator::Pass;
use crate::plan::units::MILLISECOND;
use crate::plan::{Part, Plan};
use crate::system::lock;
use crate::workload::pacer::{Pacer, Places};

/// Enough released work to keep every task busy; a longer backlog is only a cursor that stays behind.
const MAX_RELEASED: usize = 1 << 20;

/// One operation's number, and at a fixed rate the time that it fell due.
pub struct Item {
    pub index: u64,
    pub due: Option<u64>,
}

pub struct Work {
    pass: Pass,
    next: AtomicU64,
    /// Nothing is handed out from this time on.
    closes_at: AtomicU64,
    count_ends_at: u64,
    /// Has no permits, and is closed when the pass starts.
    start: Semaphore,
    schedule: Option<Schedule>,
}

/// Tokio's timers round up to a millisecond, which would show as latency. So a thread outside the
/// runtime releases a permit as each operation falls due, and a task that gets one takes the oldest.
struct Schedule {
    permits: Semaphore,
    /// The same arrivals twice: how far they are released, with their count, and how far taken.
    released: Mutex<(Pacer, u64)>,
    taken: Mutex<Pacer>,
}

impl Work {
    pub fn new(plan: &Plan, pass: Pass) -> Work {
        let schedule = plan.load.rate.map(|rate| {
            let pacer = Pacer::new(rate, plan.load.arrivals, Part::WHOLE, Places::ALL, plan.workload.seed);
            Schedule {
                permits: Semaphore::new(0),
                released: Mutex::new((pacer.clone(), 0)),
                taken: Mutex::new(pacer),
            }
        });
        let closes_at = pass.closes_at(schedule.is_some());
        Work {
            pass,
            next: AtomicU64::new(0),
            closes_at: AtomicU64::new(closes_at),
            count_ends_at: pass.count_ends_at(&plan.load),
            start: Semaphore::new(0),
            schedule,
        }
    }

    pub async fn started(&self) {
        let _ = self.start.acquire().await;
    }

    /// How many operations the tasks have taken. It is counted apart from their outcomes, so that the
    /// ledger's balance is a real check.
    pub fn taken(&self) -> u64 {
        self.next.load(Relaxed).min(self.total())
    }

    /// Until when the pass lasts, though its tasks have ended.
    pub fn ends_at(&self) -> u64 {
        let planned = if self.taken() == self.total() { self.count_ends_at } else { self.pass.expires_at() };
        planned.min(self.closes_at())
    }

    fn total(&self) -> u64 {
        self.pass.requests.unwrap_or(u64::MAX)
    }

    fn is_scheduled(&self, pacer: &Pacer, index: u64) -> bool {
        index < self.total() && pacer.due() < self.pass.duration.unwrap_or(u64::MAX)
    }

    pub fn closes_at(&self) -> u64 {
        self.closes_at.load(Relaxed)
    }

    /// The next operation for a task that has been free since `now`, or `None` when there is no more.
    #[inline]
    pub async fn take(&self, now: u64) -> Option<Item> {
        if now >= self.closes_at() {
            return None;
        }
        let Some(schedule) = &self.schedule else {
            let index = self.next.fetch_add(1, Relaxed);
            return (index < self.total()).then_some(Item { index, due: None });
        };
        schedule.permits.acquire().await.ok()?.forget();
        let mut pacer = lock(&schedule.taken);
        let (index, due) = (self.next.fetch_add(1, Relaxed), self.pass.start + pacer.due());
        pacer.advance();
        if !self.is_scheduled(&pacer, index + 1) {
            schedule.permits.close();
        }
        Some(Item { index, due: Some(due) })
    }

    /// Releases what has fallen due, and says when to call again.
    pub fn release(&self, now: u64) -> u64 {
        if now < self.pass.start {
            return self.pass.start;
        }
        self.start.close();
        let Some(schedule) = self.schedule.as_ref().filter(|schedule| !schedule.permits.is_closed()) else {
            return u64::MAX;
        };
        let (pacer, released) = &mut *lock(&schedule.released);
        let (room, mut count) = (MAX_RELEASED.saturating_sub(schedule.permits.available_permits()), 0);
        while count < room && self.is_scheduled(pacer, *released) && self.pass.start + pacer.due() <= now {
            pacer.advance();
            (*released, count) = (*released + 1, count + 1);
        }
        schedule.permits.add_permits(count);
        match self.is_scheduled(pacer, *released) {
            true if count == room => now + MILLISECOND,
            true => self.pass.start + pacer.due(),
            false => u64::MAX,
        }
    }

    pub fn close(&self, now: u64) {
        self.closes_at.fetch_min(now, Relaxed);
        self.start.close();
        self.schedule.iter().for_each(|schedule| schedule.permits.close());
    }

    /// What fell due before the close and was never taken. In a closed loop nothing is due until it is sent.
    pub fn unsent(&self) -> u64 {
        let until =
            self.closes_at().saturating_sub(self.pass.start).min(self.pass.duration.unwrap_or(u64::MAX));
        let left = self.total() - self.taken();
        self.schedule.as_ref().map_or(0, |schedule| lock(&schedule.taken).backlog(until).min(left))
    }
}
