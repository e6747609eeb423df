//! Holds due operations back for a moment, so that several share a send.

use crate::plan::Span;
use crate::system::clock::Instant;

#[derive(Debug)]
pub struct Linger {
    time: Span,
    /// What was due by then goes with the operation that had waited longest.
    released_at: Option<Instant>,
}

impl Linger {
    pub fn new(time: Span) -> Linger {
        Linger {
            time,
            released_at: None,
        }
    }

    /// When the oldest operation that waits is to go.
    #[inline]
    pub fn send_time(&self, due: Instant) -> Instant {
        if Some(due) <= self.released_at {
            due
        } else {
            due + self.time
        }
    }

    /// Whether the oldest operation is due, and is still to wait for company.
    #[inline]
    pub fn holds(&mut self, due: Instant, now: Instant) -> bool {
        if due + self.time <= now {
            self.released_at = Some(now);
        }
        self.released_at < Some(due) && due <= now
    }
}
