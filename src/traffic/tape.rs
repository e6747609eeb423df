//! A short recording's operations in memory. A replay that loops over it then does not open the file for each round.

use super::kinds::{Command, Kinds};
use super::sift::{Held, Sending, Visitor};
use crate::results::replay::SkipReason;

#[derive(Debug)]
enum Event {
    Operation(Sending, Vec<Held>),
    Skipped(Held, SkipReason),
}

#[derive(Debug, Default)]
pub struct Tape {
    events: Vec<Event>,
    /// The kinds that the events' commands have.
    pub kinds: Kinds,
}

impl Tape {
    /// Returns whether it came to the end before the visitor had enough.
    pub fn play(&self, visitor: &mut impl Visitor) -> bool {
        let mut commands = Vec::new();
        for event in &self.events {
            if visitor.has_enough() {
                return false;
            }
            match event {
                Event::Operation(sending, held) => {
                    commands.clear();
                    commands.extend(held.iter().map(|held| held.command(&self.kinds)));
                    visitor.operation(sending, &commands);
                }
                Event::Skipped(held, reason) => {
                    visitor.skipped(&held.sending, held.command(&self.kinds), *reason)
                }
            }
        }
        !visitor.has_enough()
    }
}

impl Visitor for Tape {
    fn operation(&mut self, sending: &Sending, commands: &[Command]) {
        let held = commands.iter().map(|&command| Held::new(*sending, command));
        self.events.push(Event::Operation(*sending, held.collect()));
    }

    fn skipped(&mut self, sending: &Sending, command: Command, reason: SkipReason) {
        self.events
            .push(Event::Skipped(Held::new(*sending, command), reason));
    }

    fn has_enough(&self) -> bool {
        false
    }
}
