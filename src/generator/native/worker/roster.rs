//! How many connections a group has open, where that changes during the run.

use crate::generator::{Assignment, Pass, TICK};
use crate::plan::{Load, Span};
use crate::system::clock::Instant;

#[derive(Debug)]
pub struct Roster {
    /// Over this part's threads. `None` if all are always open.
    level: Option<u64>,
    next_review: Instant,
}

fn level_at(load: &Load, time: Span) -> Option<u64> {
    let level = load.connections_profile.as_ref()?.level_at(time).round() as u64;
    Some(load.own_part().share(level).max(level.min(1)))
}

impl Roster {
    pub fn new(load: &Load) -> Roster {
        Roster {
            level: level_at(load, Span::ZERO),
            next_review: Instant::NEVER,
        }
    }

    /// How many of the worker's connections to this node are to be open.
    pub fn wanted_at(&self, node: usize, assignment: &Assignment) -> usize {
        self.level
            .map_or(usize::MAX, |level| assignment.open_to(node, level))
    }

    /// A warm-up holds the first level.
    pub fn begin_pass(&mut self, pass: &Pass) {
        if self.level.is_some() && !pass.is_warmup {
            self.next_review = pass.start;
        }
    }

    #[inline]
    pub fn next_review(&self) -> Instant {
        self.next_review
    }

    /// Returns whether the level has changed.
    pub fn review(&mut self, load: &Load, pass: &Pass, now: Instant) -> bool {
        let time = now - pass.start;
        let Some(profile) = load
            .connections_profile
            .as_ref()
            .filter(|_| time < pass.time_limit())
        else {
            self.next_review = Instant::NEVER;
            return false;
        };
        let stage = profile.stage_at(time);
        self.next_review = match pass.start + stage.end() {
            end if end <= now => Instant::NEVER,
            end if stage.from == stage.to => end,
            end => end.min(now + TICK),
        };
        let level = level_at(load, time);
        std::mem::replace(&mut self.level, level) != level
    }
}
