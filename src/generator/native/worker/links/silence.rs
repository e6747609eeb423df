//! Finds the times in which a node owed replies and sent none.
//!
//! A long gap between two replies proves nothing, as the generator may have been the one that did not run. So a silence
//! counts only for as long as the worker woke on time and still found no reply.

use std::ops::Range;

use crate::generator::SHORTEST_STALL;
use crate::plan::Span;
use crate::system::clock::Instant;

/// How often a worker checks its nodes. The shortest stall holds two checks.
pub const CHECK_PERIOD: Span = Span::millis(8);
/// A check that is later than this shows that the worker did not run, so replies may be lying unread.
const MOST_LATENESS: Span = Span::millis(2);

/// When the next check is due.
#[derive(Debug, Default)]
pub struct SilenceTimer(Instant);

impl SilenceTimer {
    #[inline]
    pub fn due(&self) -> Instant {
        self.0
    }

    /// Whether a check is due and on time.
    #[inline]
    pub fn take(&mut self, now: Instant) -> bool {
        now >= self.0 && now - std::mem::replace(&mut self.0, now + CHECK_PERIOD) <= MOST_LATENESS
    }
}

/// The silences of one node.
#[derive(Debug, Default)]
pub struct Silences {
    /// The silence that is going on, until the latest check that saw it.
    open: Option<Range<Instant>>,
    ended: Vec<Range<Instant>>,
}

impl Silences {
    /// Notes what a check found. `owed_since` is since when the node has owed a reply, if it owes one.
    pub fn check(&mut self, owed_since: Option<Instant>, now: Instant) {
        match owed_since {
            Some(since) if now - since > CHECK_PERIOD => {
                self.open.get_or_insert(since..now).end = now
            }
            Some(_) => {}
            None => self.end(now),
        }
    }

    #[inline]
    pub fn end(&mut self, now: Instant) {
        if let Some(seen) = self.open.take() {
            let end = now.min(seen.end + CHECK_PERIOD + MOST_LATENESS);
            if end - seen.start >= SHORTEST_STALL {
                self.ended.push(seen.start..end);
            }
        }
    }

    pub fn take(&mut self) -> Vec<Range<Instant>> {
        self.end(self.open.as_ref().map_or(Instant::ZERO, |seen| seen.end));
        std::mem::take(&mut self.ended)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The silences of a node that owes a reply from the start, and whose reply is read at `read` milliseconds. The
    /// worker does not run during `absent`.
    fn found(read: u64, absent: Range<u64>) -> Vec<u64> {
        let at = |millis| Instant::after_zero(Span::millis(millis));
        let (mut timer, mut silences) = (SilenceTimer::default(), Silences::default());
        for millis in (0..=read).filter(|millis| !absent.contains(millis)) {
            if timer.take(at(millis)) {
                silences.check(Some(at(0)), at(millis));
            }
        }
        silences.end(at(read));
        silences
            .take()
            .into_iter()
            .map(|it| (it.end - it.start).div_floor(Span::MILLISECOND))
            .collect()
    }

    #[test]
    fn a_silence_counts_only_while_the_worker_saw_it() {
        assert_eq!(found(19, 0..0), [0; 0]);
        assert_eq!(found(20, 0..0), [20]);
        assert_eq!(found(300, 1..300), [0; 0]);
        assert_eq!(found(300, 50..300), [58]);
        assert_eq!(found(300, 50..200), [300]);
    }
}
