//! Holds due operations back for a moment, so that several share a send.

use crate::plan::Span;
use crate::system::clock::Instant;

#[derive(Debug)]
pub struct Linger {
    time: Span,
    /// When an operation last finished lingering. Every operation that was due by then goes with it.
    released_at: Option<Instant>,
}

impl Linger {
    pub fn new(time: Span) -> Linger {
        Linger {
            time,
            released_at: None,
        }
    }

    /// When to send the oldest waiting operation, which falls due at `due`.
    #[inline]
    pub fn send_time(&self, due: Instant) -> Instant {
        if Some(due) <= self.released_at {
            due
        } else {
            due + self.time
        }
    }

    /// Whether the oldest operation is due, and must still wait for others to share its send.
    #[inline]
    pub fn holds(&mut self, due: Instant, now: Instant) -> bool {
        if due + self.time <= now {
            self.released_at = Some(now);
        }
        self.released_at < Some(due) && due <= now
    }
}
