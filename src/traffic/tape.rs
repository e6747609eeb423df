//! A short recording's operations in memory. A replay that loops over it then does not open the file for each round.

use super::kinds::{CommandKinds, RecordedCommand};
use super::sift::{Envelope, HeldCommand, Visitor};
use crate::results::replay::SkipReason;

#[derive(Debug)]
enum TapeEvent {
    Operation(Envelope, Vec<HeldCommand>),
    Skipped(HeldCommand, SkipReason),
}

#[derive(Debug, Default)]
pub struct Tape {
    events: Vec<TapeEvent>,
    /// The kinds that the events' commands have.
    pub kinds: CommandKinds,
}

impl Tape {
    /// Gives the visitor the operations. Returns whether the tape ended before the visitor had enough.
    pub fn play(&self, visitor: &mut impl Visitor) -> bool {
        let mut commands = Vec::new();
        for event in &self.events {
            if visitor.has_enough() {
                return false;
            }
            match event {
                TapeEvent::Operation(envelope, held) => {
                    commands.clear();
                    commands.extend(held.iter().map(|held| held.command(&self.kinds)));
                    visitor.operation(envelope, &commands);
                }
                TapeEvent::Skipped(held, reason) => {
                    visitor.skipped(&held.envelope, held.command(&self.kinds), *reason)
                }
            }
        }
        !visitor.has_enough()
    }
}

impl Visitor for Tape {
    fn operation(&mut self, envelope: &Envelope, commands: &[RecordedCommand]) {
        let held = commands
            .iter()
            .map(|&command| HeldCommand::new(*envelope, command));
        self.events
            .push(TapeEvent::Operation(*envelope, held.collect()));
    }

    fn skipped(&mut self, envelope: &Envelope, command: RecordedCommand, reason: SkipReason) {
        self.events.push(TapeEvent::Skipped(
            HeldCommand::new(*envelope, command),
            reason,
        ));
    }

    fn has_enough(&self) -> bool {
        false
    }
}
