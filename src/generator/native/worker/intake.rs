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
    /// Looks how far the producers and all consumers are.
    pub fn review(&mut self, context: &GroupContext, pass: &Pass, now: Instant) {
        let handover = context.handover(pass);
        if let Some(&sent) = handover
            .sent
            .get()
            .filter(|_| context.program.waits_for_jobs)
        {
            self.is_all_taken = handover.taken.load(Relaxed) >= sent;
            let overtime = OVERTIME + context.program.longest_pause;
            self.closes_at = self.closes_at.min(if self.is_all_taken {
                now
            } else {
                now + overtime
            });
        }
    }

    #[inline]
    pub fn closes_at(&self) -> Instant {
        self.closes_at
    }

    /// `usual` is the latest service time.
    pub fn close(&mut self, usual: Span, now: Instant) {
        self.quiet_at = if self.is_all_taken {
            now
        } else {
            now + QUIET + usual * 2
        };
    }

    /// Whether the consumers that still wait can be left to it.
    pub fn is_quiet(&self, now: Instant) -> bool {
        now >= self.quiet_at
    }
}
