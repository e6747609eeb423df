//! Times in which the generator itself did not run, as under SIGSTOP or in a suspended machine.

use crate::plan::Span;
use crate::system::clock::Instant;

/// Lateness up to this is ordinary scheduling delay, not a pause.
const USUAL_LATENESS: Span = Span::millis(5);

#[derive(Debug)]
pub struct Pauses {
    timeout: Span,
    longest: Span,
    excused_until: Instant,
}

impl Pauses {
    pub fn new(timeout: Span) -> Pauses {
        Pauses {
            timeout,
            longest: Span::ZERO,
            excused_until: Instant::ZERO,
        }
    }

    /// Returns the length of the pause, if a wake-up planned for `expected` came only `now`.
    #[inline]
    pub fn notice(&mut self, expected: Instant, now: Instant) -> Option<Span> {
        let length = now - expected;
        if length <= USUAL_LATENESS {
            return None;
        }
        self.longest = self.longest.max(length);
        self.excused_until = self.excused_until.max(now + length.min(self.timeout));
        Some(length)
    }

    /// Puts a deadline off, since replies that came during a pause are still to be read.
    #[inline]
    pub fn excuse(&self, deadline: Instant) -> Instant {
        deadline.max(self.excused_until)
    }

    pub fn longest(&self) -> Span {
        self.longest
    }

    pub fn forget_longest(&mut self) {
        self.longest = Span::ZERO;
    }
}
