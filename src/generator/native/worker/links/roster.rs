//! How many connections a group has open, where that changes during the run.

use crate::generator::{Assignment, Pass, TICK};
use crate::plan::{Load, Part, Profile, Span};
use crate::system::clock::Instant;

#[derive(Debug)]
pub struct Roster {
    profile: Option<Profile>,
    /// The share of the group's connections that this process opens.
    part: Part,
    /// How many connections all threads of this process have open. Without a profile, all are always open.
    level: Option<u64>,
    next_review: Instant,
}

impl Roster {
    pub fn new(load: &Load, part: Part) -> Roster {
        let mut roster = Roster {
            profile: load.connections_profile.clone(),
            part,
            level: None,
            next_review: Instant::NEVER,
        };
        roster.level = roster.level_at(Span::ZERO);
        roster
    }

    fn level_at(&self, time: Span) -> Option<u64> {
        let level = self.profile.as_ref()?.level_at(time).round() as u64;
        Some(self.part.share(level).max(level.min(1)))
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

    /// Moves to the profile's level for this time, and returns whether the level has changed.
    pub fn review(&mut self, pass: &Pass, now: Instant) -> bool {
        let time = now - pass.start;
        let profile = match &self.profile {
            Some(profile) if time < pass.time_limit() => profile,
            _ => {
                self.next_review = Instant::NEVER;
                return false;
            }
        };
        let stage = profile.stage_at(time);
        self.next_review = match pass.start + stage.end() {
            end if end <= now => Instant::NEVER,
            end if stage.from == stage.to => end,
            end => end.min(now + TICK),
        };
        let level = self.level_at(time);
        std::mem::replace(&mut self.level, level) != level
    }
}
