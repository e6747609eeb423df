//! Makes keys expire at the same point of a run in short turns as they would in a whole run.
//!
//! A server's clock runs on while its side rests. So every time to live is sent some number of times as long, and the
//! rounds are spaced so that the server's clock runs just that many times as fast as the run's.

use super::footprint::Footprint;
use crate::plan::Span;
use crate::results::Run;
use crate::system::Interrupt;
use crate::system::clock::{Clock, Instant};

/// The end of a key's life is uncertain by about one turn, so it must live for several.
const SHORTEST_LIFETIME: Span = Span::millis(50);
/// A time to live of this many times the runs' total length cannot run out during the trial.
const LONG_LIVED: u64 = 4;
/// Preparing all the runs may take as long as the shortest time to live divided by this number.
const PREPARING_PARTS: u64 = 10;
/// Keys expire too early if the rounds of turns take longer than planned. Short turns are given up once the delay is
/// more than the planned time divided by this number, plus `TOLERATED_LAG`.
const TOLERATED_PARTS: u64 = 10;
const TOLERATED_LAG: Span = Span::millis(250);

fn shortest_lifetime(footprints: &[&Footprint]) -> Option<Span> {
    footprints
        .iter()
        .filter_map(|it| it.lifetimes.shortest)
        .min()
}

pub fn are_lifetimes_too_short(footprints: &[&Footprint]) -> bool {
    shortest_lifetime(footprints).is_some_and(|shortest| shortest < SHORTEST_LIFETIME)
}

/// How much longer times to live are made, and the spacing of the rounds that goes with it.
#[derive(Debug)]
pub struct Stretch {
    /// The factor is 1 if no key can expire in the trial.
    pub factor: u64,
    /// When the next round is to begin, on the system's clock.
    next_round: Option<Instant>,
    /// The time of all the rounds so far, on the system's clock.
    planned: Span,
}

impl Stretch {
    pub fn for_runs(footprints: &[&Footprint]) -> Stretch {
        let lengths = footprints
            .iter()
            .try_fold(Span::ZERO, |sum, it| Some(sum + it.length?));
        let can_expire = |shortest| lengths.is_none_or(|lengths| shortest < lengths * LONG_LIVED);
        // A round takes a turn of each side, and up to a quarter as much for changing sides.
        let round = (footprints.len() as u64 * 5).div_ceil(4);
        Stretch {
            factor: if shortest_lifetime(footprints).is_some_and(can_expire) {
                round
            } else {
                1
            },
            next_round: None,
            planned: Span::ZERO,
        }
    }

    /// Whether preparing all the runs took so long that prefilled keys have used up too much of their time to live.
    pub fn has_aged_keys(&self, footprints: &[&Footprint], preparing: Span) -> bool {
        self.factor > 1
            && shortest_lifetime(footprints)
                .is_some_and(|shortest| preparing > shortest / PREPARING_PARTS)
    }

    pub fn await_round(&mut self, interrupt: &Interrupt) {
        if self.factor > 1 {
            let now = Clock::SYSTEM.now();
            interrupt.sleep(*self.next_round.get_or_insert(now) - now);
        }
    }

    /// Notes that a round has moved the runs' clocks on by this much.
    pub fn advance(&mut self, time: Span) {
        self.planned = self.planned + time * self.factor;
        self.next_round = self.next_round.map(|at| at + time * self.factor);
    }

    /// Whether the rounds have taken so much longer than planned that keys die early.
    pub fn has_fallen_behind(&self) -> bool {
        let tolerated = self.planned / TOLERATED_PARTS + TOLERATED_LAG;
        self.next_round
            .is_some_and(|at| Clock::SYSTEM.now() - at > tolerated)
    }

    /// Whether this run may have lost keys to a time to live that was not made longer, such as one that a script sets.
    /// Those keys expired sooner than they would have in a whole run.
    pub fn missed_expiry(&self, run: &Run, footprint: &Footprint) -> bool {
        let has_fixed = footprint.lifetimes.has_fixed;
        match run.server.as_ref().and_then(|server| server.expirations) {
            Some(expired) => expired > 0 && (has_fixed || self.factor == 1),
            None => has_fixed,
        }
    }

    pub fn note(&self) -> Option<String> {
        (self.factor > 1).then(|| {
            format!(
                "Times to live were sent {} times as long, to make up for the rests between turns.",
                self.factor
            )
        })
    }
}
