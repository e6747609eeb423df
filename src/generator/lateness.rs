//! Divides the wait of a scheduled operation between the server and the generator.
//!
//! An operation may be sent after it was due because no connection had room, which is the server's doing, or because
//! the generator was slow. After a stall of the generator the two mix: the operations that were sent late keep their
//! connections busy late. So each place on a connection remembers how much earlier it would have been free.

use crate::plan::Span;
use crate::system::clock::Instant;

/// A generator that is later than this has stalled. A shorter delay is the ordinary cost of waking and sending.
pub const STALL: Span = Span::micros(250);

/// A place that is free. A place is room for one operation: a slot in a connection's pipeline, or a client library's
/// task.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Vacancy {
    /// When the reply arrived that freed the place.
    pub since: Instant,
    /// How much earlier that reply would have arrived if the generator had not been late.
    pub lateness: Span,
}

/// How late the generator sent an operation.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Lateness {
    /// The part of the operation's wait that is the generator's doing.
    pub total: Span,
    /// The part of `total` that the next operation in the same place inherits.
    pub handed_on: Span,
}

impl Vacancy {
    pub fn since(since: Instant) -> Vacancy {
        Vacancy {
            since,
            lateness: Span::ZERO,
        }
    }

    /// When the place would have been free if the generator had not been late.
    #[inline]
    pub fn prompt_since(self) -> Instant {
        self.since - self.lateness
    }

    /// The same place, for an operation that the server kept from being sent until `time`.
    #[inline]
    pub fn not_before(self, time: Instant) -> Vacancy {
        let since = self.since.max(time);
        Vacancy {
            since,
            lateness: since - self.prompt_since().max(time),
        }
    }

    /// The lateness of an operation that was due at `due`, and is sent in this place `now`.
    #[inline]
    pub fn fill(self, due: Instant, now: Instant) -> Lateness {
        let total = now - due.max(self.prompt_since());
        let own = now - due.max(self.since);
        // If the operation was already queued, a short delay in sending it is not passed on to the next one. Such
        // delays would add up, and an overloaded server's backlog would be blamed on the generator.
        let is_queueing = self.since > due && own <= STALL;
        Lateness {
            total,
            handed_on: if is_queueing { total - own } else { total },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Sends an operation every `gap` microseconds in one place, and returns how long the last one waited for the
    /// server. The generator loses `delay(number)` before each send.
    fn last_wait(gap: u64, service: u64, delay: impl Fn(u64) -> u64) -> Span {
        let (mut vacancy, mut wait) = (Vacancy::default(), Span::ZERO);
        for number in 0..=100 {
            let due = Instant::ZERO + Span::micros(gap * number);
            let sent = due.max(vacancy.since) + Span::micros(delay(number));
            let lateness = vacancy.fill(due, sent);
            wait = sent - due - lateness.total;
            vacancy = Vacancy {
                since: sent + Span::micros(service),
                lateness: lateness.handed_on,
            };
        }
        wait
    }

    #[test]
    fn the_backlog_of_a_stalled_generator_is_its_own() {
        let stall = |number| if number == 90 { 50_000 } else { 10 };
        assert_eq!(last_wait(100, 50, stall), Span::ZERO);
    }

    #[test]
    fn ordinary_delays_do_not_explain_away_an_overload() {
        // Each round takes 110 microseconds, so the backlog grows by 10 with each operation.
        assert_eq!(last_wait(100, 100, |_| 10), Span::micros(990));
    }

    #[test]
    fn a_place_that_the_server_held_back_is_not_free_earlier() {
        let at = |micros| Instant::ZERO + Span::micros(micros);
        let vacancy = Vacancy {
            since: at(50),
            lateness: Span::micros(40),
        };
        assert_eq!(vacancy.not_before(at(5)), vacancy);
        assert_eq!(vacancy.not_before(at(30)).prompt_since(), at(30));
        assert_eq!(vacancy.not_before(at(70)), Vacancy::since(at(70)));
    }
}
