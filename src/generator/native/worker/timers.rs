//! When a worker must wake even if nothing arrives.

use std::cmp::Reverse;
use std::collections::binary_heap::{BinaryHeap, PeekMut};

use crate::generator::{Pauses, TICK};
use crate::plan::Span;
use crate::results::Latencies;
use crate::system::clock::Instant;

pub struct Timers {
    next_tick: Instant,

    pauses: Pauses,
    /// How late each tick was seen. Like a reply, a tick comes at no special time, so it waits as long as a reply does.
    tick_waits: Latencies,
    /// Whether the next tick begins a turn, and so is no fair sample.
    begins_turn: bool,
    /// When each paused operation goes on, with its connection.
    resumptions: BinaryHeap<Reverse<(Instant, usize)>>,
}

impl Timers {
    pub fn new(timeout: Span, now: Instant) -> Timers {
        Timers {
            next_tick: now,

            pauses: Pauses::new(timeout),
            tick_waits: Latencies::default(),
            begins_turn: false,
            resumptions: BinaryHeap::new(),
        }
    }

    pub fn begin_pass(&mut self, start: Instant) {
        self.pauses.forget_longest();
        self.tick_waits = Latencies::default();
        self.skip_to(start);
    }

    /// Moves the next tick to `now`, so that a planned wait is not taken for a pause.
    pub fn skip_to(&mut self, now: Instant) {
        self.begins_turn = true;
        self.next_tick = now;
    }

    #[inline]
    pub fn next(&self) -> Instant {
        let resumption = self
            .resumptions
            .peek()
            .map_or(Instant::NEVER, |first| first.0.0);
        self.next_tick.min(resumption)
    }

    pub fn resume_at(&mut self, at: Instant, connection: usize) {
        self.resumptions.push(Reverse((at, connection)));
    }

    /// A connection on which an operation's pause is over. It may have been closed since.
    #[inline]
    pub fn take_resumption(&mut self, now: Instant) -> Option<usize> {
        let first = self
            .resumptions
            .peek_mut()
            .filter(|first| first.0.0 <= now)?;
        Some(PeekMut::pop(first).0.1)
    }

    pub fn take_tick_waits(&mut self) -> Latencies {
        std::mem::take(&mut self.tick_waits)
    }

    #[inline]
    pub fn take_tick(&mut self, now: Instant) -> bool {
        let is_due = now >= self.next_tick;
        if is_due {
            if !std::mem::take(&mut self.begins_turn) {
                self.tick_waits.record(now - self.next_tick, 1);
            }
            self.next_tick = now + TICK;
        }
        is_due
    }

    /// A worker wakes at least once a tick, so a tick that is long overdue shows a pause.
    #[inline]
    pub fn notice_pause(&mut self, now: Instant) -> Option<Span> {
        let length = self.pauses.notice(self.next_tick, now)?;
        self.next_tick = now;
        Some(length)
    }

    #[inline]
    pub fn pauses(&self) -> &Pauses {
        &self.pauses
    }
}

/// The earliest time at which a timeout, a reconnection or a retry may be due.
pub struct LinkAlarm(Instant);

impl Default for LinkAlarm {
    fn default() -> LinkAlarm {
        LinkAlarm(Instant::NEVER)
    }
}

impl LinkAlarm {
    #[inline]
    pub fn due(&self) -> Instant {
        self.0
    }

    /// Makes the alarm sound at this time, unless it is set for an earlier one.
    #[inline]
    pub fn set(&mut self, at: Instant) {
        self.0 = self.0.min(at);
    }

    /// Whether the alarm is due. If so it is cleared, and the caller must set the next one.
    #[inline]
    pub fn take(&mut self, now: Instant) -> bool {
        let is_due = now >= self.0;
        if is_due {
            self.0 = Instant::NEVER;
        }
        is_due
    }
}

#[cfg(test)]
mod tests {
    use super::super::tests::at;
    use super::*;

    #[test]
    fn the_earliest_alarm_sounds_once() {
        let mut alarm = LinkAlarm::default();
        alarm.set(at(9));
        alarm.set(at(20));
        assert_eq!(
            [8, 9, 10].map(|millis| alarm.take(at(millis))),
            [false, true, false]
        );
    }

    #[test]
    fn each_tick_tells_how_long_it_waited() {
        let mut timers = Timers::new(Span::SECOND, at(0));
        assert_eq!(
            [0, 24, 28].map(|millis| timers.take_tick(at(millis))),
            [true, false, true]
        );
        timers.skip_to(at(100));
        assert!(timers.take_tick(at(109)));
        assert_eq!(
            (timers.tick_waits.len(), timers.tick_waits.mean()),
            (2, Some(1.5e6))
        );
    }

    #[test]
    fn a_late_tick_is_one_pause_and_a_rest_is_none() {
        let mut timers = Timers::new(Span::SECOND, at(0));
        assert_eq!(
            [300, 300].map(|millis| timers.notice_pause(at(millis))),
            [Some(Span::millis(300)), None]
        );
        timers.skip_to(at(900));
        assert_eq!(timers.notice_pause(at(900)), None);
    }
}
