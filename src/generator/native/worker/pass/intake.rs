//! When a worker's consumers stop taking jobs. They outlast the producers, so that the last jobs are timed too.

use std::sync::atomic::Ordering::Relaxed;

use crate::generator::{GroupContext, Pass};
use crate::plan::Span;
use crate::system::clock::Instant;

/// How long consumers work on a backlog after the last job was enqueued, besides one job's pauses.
const OVERTIME: Span = Span::SECOND;
/// A consumer that has heard nothing for this long is blocked, and has no job on its way.
const QUIET: Span = Span::millis(100);

#[derive(Debug)]
pub struct Intake {
    closes_at: Instant,
    /// Whether the consumers of all threads have taken every job that was enqueued.
    is_all_taken: bool,
    quiet_at: Instant,
}

impl Default for Intake {
    fn default() -> Intake {
        Intake {
            closes_at: Instant::NEVER,
            is_all_taken: false,
            quiet_at: Instant::ZERO,
        }
    }
}

impl Intake {
    /// Sets the end of the intake once the producers have finished.
    pub fn review(&mut self, context: &GroupContext, pass: &Pass, now: Instant) {
        if !context.program.waits_for_jobs {
            return;
        }
        let handover = context.handover(pass);
        let Some(&sent) = handover.sent.get() else {
            return;
        };
        self.is_all_taken = handover.taken.load(Relaxed) >= sent;
        let overtime = if self.is_all_taken {
            Span::ZERO
        } else {
            OVERTIME + context.program.longest_pause
        };
        self.closes_at = self.closes_at.min(now + overtime);
    }

    #[inline]
    pub fn closes_at(&self) -> Instant {
        self.closes_at
    }

    /// Starts the wait for jobs that may already be on their way.
    pub fn close(&mut self, service_time: Span, now: Instant) {
        self.quiet_at = if self.is_all_taken {
            now
        } else {
            now + QUIET + service_time * 2
        };
    }

    /// Whether no job can be on its way any more to the consumers that still wait.
    pub fn is_quiet(&self, now: Instant) -> bool {
        now >= self.quiet_at
    }
}
