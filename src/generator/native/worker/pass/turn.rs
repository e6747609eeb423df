//! When a worker's turn is over.

use crate::generator::load_threads::Turn;
use crate::plan::Span;
use crate::system::clock::Instant;

/// An operation that has waited this many times the latest latency is stalled.
const STALL_LATENCIES: u64 = 10;

#[derive(Debug)]
pub struct TurnTimer {
    turn: Turn,
    began: Instant,
    review_at: Instant,
    is_over: bool,
}

impl Default for TurnTimer {
    /// A turn that never ends.
    fn default() -> TurnTimer {
        TurnTimer::new(Instant::ZERO, Turn::until(Instant::NEVER))
    }
}

impl TurnTimer {
    pub fn new(began: Instant, turn: Turn) -> TurnTimer {
        TurnTimer {
            turn,
            began,
            review_at: turn.until,
            is_over: false,
        }
    }

    /// When to call `review`.
    #[inline]
    pub fn deadline(&self) -> Instant {
        self.review_at
    }

    /// No new operation starts while the turn is over.
    #[inline]
    pub fn is_over(&self) -> bool {
        self.is_over
    }

    /// A turn goes on while an operation is stalled. Holding the others back for it would make one
    /// slow operation pass for a stall of them all.
    pub fn review(&mut self, now: Instant, latency: Option<Span>, oldest_send: Option<Instant>) {
        let is_stalled = latency.zip(oldest_send).is_some_and(|(latency, sent)| {
            now - sent > (latency * STALL_LATENCIES).max(Turn::REVIEW_PERIOD)
        });
        let is_too_short = !self.is_over && self.turn.is_too_short(now - self.began, latency);
        self.is_over = !is_stalled && !is_too_short;
        self.review_at = now + Turn::REVIEW_PERIOD;
    }
}

#[cfg(test)]
mod tests {
    use super::super::super::tests::at;
    use super::*;

    #[test]
    fn a_turn_goes_on_while_an_operation_is_stalled() {
        let mut timer = TurnTimer::new(at(0), Turn::until(at(50)));
        timer.review(at(50), Some(Span::MILLISECOND), Some(at(30)));
        assert!(!timer.is_over());
        timer.review(at(51), Some(Span::MILLISECOND), Some(at(50)));
        assert!(timer.is_over());
    }
}
