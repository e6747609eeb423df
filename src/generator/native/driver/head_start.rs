//! When a driver wakes. A core that slept takes tens of microseconds to run again, which would count as
//! latency. So the timer for a send is set early by about that much, and the rest of the wait is polled.

use crate::generator::native::worker::{Supply, Worker};
use crate::plan::Span;
use crate::system::clock::Instant;

const STEP: Span = Span::micros(1);
const LONGEST_LEAD: Span = Span::micros(100);
/// At most one part in so many of a wait is polled, so that an idle generator still sleeps.
const PARTS: u64 = 4;

#[derive(Debug, Default)]
pub struct HeadStart {
    /// How long before a send the driver wakes. It settles where two wakings in three are in time.
    lead: Span,
    /// The time of the next send.
    send: Instant,
    /// When the driver is to wake for that send.
    wake: Instant,
    was_in_time: bool,
}

impl HeadStart {
    /// Until when the driver may sleep. Returns `None` if it should only poll.
    #[inline]
    pub fn wake_time(&mut self, worker: &Worker<impl Supply>, now: Instant) -> Option<Instant> {
        match worker.deadline() {
            deadline if deadline <= now || worker.spins() => None,
            deadline if worker.sends_at(deadline) => self.before(deadline, now),
            deadline => Some(deadline),
        }
    }

    fn before(&mut self, send: Instant, now: Instant) -> Option<Instant> {
        if send != self.send {
            if std::mem::take(&mut self.was_in_time) {
                self.lead = self.lead - STEP;
            } else if self.send - self.wake == self.lead {
                // The lead must grow only if it was used in full and was still too short.
                self.lead = (self.lead + STEP * 2).min(LONGEST_LEAD);
            }
            self.send = send;
            self.wake = send - self.lead.min((send - now) / PARTS);
        }
        self.was_in_time |= now >= self.wake;
        (now < self.wake).then_some(self.wake)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Lets the lead settle on a machine that takes `waking` microseconds to wake. Returns the worst
    /// lateness of a send and the longest polling after that.
    fn settle(head_start: &mut HeadStart, gap: u64, waking: u64) -> (Span, Span) {
        let (mut now, mut latest, mut polled) = (head_start.send, Span::ZERO, Span::ZERO);
        for number in 0..300 {
            let send = now + Span::micros(gap);
            now = head_start.before(send, now).unwrap() + Span::micros(waking);
            if now < send {
                assert_eq!(head_start.before(send, now), None);
            }
            if number >= 200 {
                (latest, polled) = (latest.max(now - send), polled.max(send - now));
            }
            now = now.max(send);
        }
        (latest, polled)
    }

    #[test]
    fn the_lead_follows_the_time_that_waking_takes() {
        let mut head_start = HeadStart::default();
        for waking in [40, 7, 90] {
            assert_eq!(
                settle(&mut head_start, 1000, waking),
                (Span::ZERO, STEP * 2)
            );
        }
    }

    #[test]
    fn the_lead_is_bounded_and_short_waits_do_not_lengthen_it() {
        let late = |micros| (Span::micros(micros), Span::ZERO);
        assert_eq!(settle(&mut HeadStart::default(), 1000, 150), late(50));
        let mut head_start = HeadStart::default();
        assert_eq!(settle(&mut head_start, 40, 30), late(20));
        assert_eq!(head_start.lead, Span::micros(12));
    }
}
