//! Watches the machine's free memory, to see whether all the private servers will fit in it.

use super::obstacle::{self, Obstacle};
use crate::plan::{Plan, Span};
use crate::system::clock::{Clock, Instant};
use crate::system::memory;

const MEMORY_CHECK_PERIOD: Span = Span::millis(100);

pub struct MemoryGuard {
    at_start: Option<u64>,
    entrants: usize,
    has_several_private_servers: bool,
    next_check: Instant,
    /// The most entrants that have held their data so far.
    most_started: usize,
}

impl MemoryGuard {
    pub fn new(plans: &[&Plan]) -> MemoryGuard {
        MemoryGuard {
            at_start: memory::free(),
            entrants: plans.len(),
            has_several_private_servers: plans
                .iter()
                .filter(|plan| plan.target.is_private())
                .count()
                > 1,
            next_check: Instant::ZERO,
            most_started: 0,
        }
    }

    pub fn check(&mut self, started: usize) -> Result<(), Obstacle> {
        self.most_started = self.most_started.max(started);
        let started = self.most_started;
        let now = Clock::SYSTEM.now();
        if !self.has_several_private_servers
            || started == 0
            || (started == self.entrants && now < self.next_check)
        {
            return Ok(());
        }
        self.next_check = now + MEMORY_CHECK_PERIOD;
        match self.at_start.zip(memory::free()) {
            Some((before, free)) if !obstacle::will_fit(before, free, started, self.entrants) => {
                Err(Obstacle::Memory)
            }
            _ => Ok(()),
        }
    }
}
