//! Decides when a load thread's turn is over. The native worker and the client libraries share it.

use crate::generator::load_threads::Turn;
use crate::plan::Span;
use crate::system::clock::Instant;

/// An operation that has waited this many times the latest latency is stalled.
const STALL_LATENCIES: u64 = 10;
/// Each millisecond by which a backlog shrinks lets the turn go on for this many more. After a server's stall, the turn
/// also waits for the stall's length divided by this number, so that the server can begin to work the backlog off.
const DRAIN_PATIENCE: u64 = 10;
/// At most this many stalls of the generator lengthen a turn, so that a generator that is always late still ends it.
const MAX_OWN_STALLS: u32 = 8;

#[derive(Debug)]
pub struct TurnTimer {
    turn: Turn,
    began: Instant,
    review_at: Instant,
    is_over: bool,
    /// When the turn's time ran out or its latest stall was seen, and how far behind the schedule the thread was then.
    backlog: Option<(Instant, Span)>,
    /// Until this time a backlog keeps the turn going even if it does not shrink.
    grace_until: Instant,
    /// How often the generator's stalls have lengthened the turn.
    own_stalls: u32,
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
            backlog: None,
            grace_until: Instant::ZERO,
            own_stalls: 0,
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
    ///
    /// It also goes on while a backlog shrinks, so that all the harm of a stall lies in one turn. `behind` is how long
    /// the oldest unsent operation has been due.
    ///
    /// A review that comes late shows a stall of the generator. That opens the turn again even if it was over, since the
    /// next turn would take the backlog for the server's. Returns whether it opened the turn again for that reason.
    pub fn review(
        &mut self,
        now: Instant,
        latency: Option<Span>,
        oldest_send: Option<Instant>,
        behind: Span,
    ) -> bool {
        let waited = oldest_send.map_or(Span::ZERO, |sent| now - sent);
        let is_stalled = latency
            .is_some_and(|latency| waited > (latency * STALL_LATENCIES).max(Turn::REVIEW_PERIOD));
        let absence = behind.min(now - self.review_at);
        let has_own_stall = absence > Turn::REVIEW_PERIOD && self.own_stalls < MAX_OWN_STALLS;
        self.own_stalls += u32::from(has_own_stall && !is_stalled);
        let reopens = has_own_stall && self.is_over;
        if is_stalled || has_own_stall {
            // After its own stall the generator sends at twice the rate, so catching up takes as long as it was absent.
            // At a slow rate the backlog shrinks in steps, and the turn must not end between two of them.
            let grace = if is_stalled {
                waited / DRAIN_PATIENCE
            } else {
                absence
            };
            self.grace_until = self.grace_until.max(now + grace);
            self.backlog = None;
            self.is_over = false;
        }
        let (since, was_behind) = *self.backlog.get_or_insert((now, behind));
        let patience = Turn::REVIEW_PERIOD * 2 + (was_behind - behind) * DRAIN_PATIENCE;
        let is_draining =
            behind > Turn::REVIEW_PERIOD && now <= (since + patience).max(self.grace_until);
        let is_too_short = self.turn.is_too_short(now - self.began, latency);
        self.is_over = !is_stalled && (self.is_over || !(is_draining || is_too_short));
        self.put_off_review(now);
        reopens
    }

    /// Leaves the turn as it is until the next review.
    pub fn put_off_review(&mut self, now: Instant) {
        self.review_at = now + Turn::REVIEW_PERIOD;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::generator::native::worker::tests::at;

    #[test]
    fn a_turn_goes_on_while_an_operation_is_stalled() {
        let mut timer = TurnTimer::new(at(0), Turn::until(at(50)));
        timer.review(at(50), Some(Span::MILLISECOND), Some(at(30)), Span::ZERO);
        assert!(!timer.is_over());
        timer.review(at(51), Some(Span::MILLISECOND), Some(at(50)), Span::ZERO);
        assert!(timer.is_over());
    }

    #[test]
    fn a_turn_goes_on_while_its_backlog_shrinks_and_not_while_it_grows() {
        let ends_at = |behind: fn(u64) -> u64| {
            let mut timer = TurnTimer::new(at(0), Turn::until(at(50)));
            (50..1000).find(|&millis| {
                timer.review(at(millis), None, None, Span::millis(behind(millis)));
                timer.is_over()
            })
        };
        assert_eq!(ends_at(|millis| 150 - millis), Some(149));
        assert_eq!(ends_at(|millis| millis), Some(53));
    }

    /// A timer whose turn has waited two seconds for one reply, with a review every `step` milliseconds.
    fn after_long_stall(step: usize) -> TurnTimer {
        let mut timer = TurnTimer::new(at(0), Turn::until(at(50)));
        for millis in (50..=2050).step_by(step) {
            let behind = Span::millis(millis - 50);
            timer.review(at(millis), Some(Span::MILLISECOND), Some(at(30)), behind);
        }
        timer
    }

    #[test]
    fn late_reviews_during_a_servers_stall_do_not_cut_its_backlog_off() {
        let mut timer = after_long_stall(5);
        timer.review(at(2550), Some(Span::seconds(2)), None, Span::millis(2500));
        assert!(!timer.is_over());
    }

    #[test]
    fn a_server_has_a_tenth_of_its_stall_to_begin_on_the_backlog() {
        let mut timer = after_long_stall(1);
        let ends_at = (2051..9000).find(|&millis| {
            let behind = Span::millis(millis - 50);
            timer.review(at(millis), Some(Span::seconds(2)), Some(at(2051)), behind);
            timer.is_over()
        });
        assert_eq!(ends_at, Some(2253));
    }

    #[test]
    fn a_turn_goes_on_while_the_generator_catches_up_at_a_slow_rate() {
        // An operation is due every 10 ms. After a stall from 50 ms to 110 ms, one is sent every 5 ms.
        let mut timer = TurnTimer::new(at(0), Turn::until(at(50)));
        let ends_at = (110..1000).find(|&millis| {
            let oldest_due = at(60 + (millis - 110) / 5 * 10);
            timer.review(at(millis), None, None, at(millis) - oldest_due);
            timer.is_over()
        });
        assert_eq!(ends_at, Some(160));
    }

    #[test]
    fn a_stall_of_the_generator_opens_a_turn_again_but_not_for_ever() {
        let mut timer = TurnTimer::new(at(0), Turn::until(at(50)));
        timer.review(at(50), None, None, Span::ZERO);
        assert!(timer.is_over());
        let ends_at = (60..1000).step_by(10).find(|&millis| {
            timer.review(at(millis), None, None, Span::millis(millis - 50));
            timer.is_over()
        });
        assert_eq!(ends_at, Some(60 + 10 * u64::from(MAX_OWN_STALLS)));
    }
}
