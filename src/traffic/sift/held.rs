//! What the sifter gives out, and the commands that it keeps until their operation is whole.

use crate::plan::Span;
use crate::results::replay::SkipReason;
use crate::traffic::kinds::{CommandKinds, RecordedCommand};
use crate::traffic::read::{OwnedWords, RecordedWords};

/// How an operation differs from what was recorded.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Form {
    #[default]
    AsRecorded,
    /// A blocking command became one that does not wait.
    Unblocked,
    /// A script became a transaction of the calls that it made.
    ScriptCalls,
}

/// Who sent a command or an operation and when, and what the sifter made of it.
#[derive(Debug, Clone, Copy, Default)]
pub struct Envelope {
    /// The time from the recording's start.
    pub time: Span,
    pub client: u64,
    pub database: Option<u32>,
    /// The index of the command's file, and its line there.
    pub file_line: (usize, u64),
    /// For a read in a trace, the size of the value that it found; 0 for a miss.
    pub found: Option<u64>,
    pub form: Form,
    /// If a blocking command was made one that does not wait, the id of the kind that was recorded.
    pub blocking_kind: u16,
    /// How many scripts in the operation were replaced by their calls.
    pub replaced_scripts: u16,
    /// Why the operation cannot be sent, if it cannot. A replay counts such an operation as an error.
    pub obstacle: Option<SkipReason>,
}

/// Receives a recording's operations, skipped commands and notes, in order.
pub trait Visitor {
    /// Receives one command, or all the commands of a transaction.
    fn operation(&mut self, envelope: &Envelope, commands: &[RecordedCommand]);

    fn skipped(&mut self, _sending: &Envelope, _command: RecordedCommand, _reason: SkipReason) {}

    fn note(&mut self, _words: RecordedWords) {}

    fn has_enough(&self) -> bool;
}

#[derive(Debug, Clone)]
pub struct HeldCommand {
    pub envelope: Envelope,
    pub kind: u16,
    pub words: OwnedWords,
}

impl HeldCommand {
    pub fn new(
        envelope: Envelope,
        RecordedCommand { kind, words }: RecordedCommand,
    ) -> HeldCommand {
        HeldCommand {
            envelope,
            kind: kind.id,
            words: words.iter().collect(),
        }
    }

    /// Estimates the bytes of memory that the command takes. The list that holds it may have as much room again to
    /// grow in.
    pub fn size(&self) -> usize {
        2 * size_of::<HeldCommand>()
            + self.words.bytes.capacity()
            + size_of_val(&self.words.spans[..])
            + 64
    }

    pub fn command<'a>(&'a self, kinds: &'a CommandKinds) -> RecordedCommand<'a> {
        RecordedCommand {
            kind: &kinds[self.kind],
            words: self.words.words(),
        }
    }
}
