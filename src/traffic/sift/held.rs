//! What the sifter gives out, and the commands that it keeps until their operation is whole.

use crate::plan::Span;
use crate::results::replay::SkipReason;
use crate::traffic::kinds::{Command, Kinds};
use crate::traffic::read::{OwnedWords, Words};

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

/// Who sent something and when, and what the sifter made of it.
#[derive(Debug, Clone, Copy, Default)]
pub struct Sending {
    /// From the recording's start.
    pub time: Span,
    pub client: u64,
    pub database: Option<u32>,
    /// Its file and line.
    pub place: (usize, u64),
    /// For a read in a trace, the size of the value that it found; 0 for a miss.
    pub found: Option<u64>,
    pub form: Form,
    /// How many scripts in it were replaced by their calls.
    pub replaced_scripts: u16,
    /// Set if it is work that cannot be sent. A replay counts it as an error.
    pub obstacle: Option<SkipReason>,
}

pub trait Visitor {
    /// One command, or a whole transaction.
    fn operation(&mut self, sending: &Sending, commands: &[Command]);

    fn skipped(&mut self, _sending: &Sending, _command: Command, _reason: SkipReason) {}

    fn note(&mut self, _words: Words) {}

    fn has_enough(&self) -> bool;
}

#[derive(Debug, Clone)]
pub struct Held {
    pub sending: Sending,
    pub kind: u16,
    pub words: OwnedWords,
}

impl Held {
    pub fn new(sending: Sending, Command { kind, words }: Command) -> Held {
        Held {
            sending,
            kind: kind.id,
            words: words.iter().collect(),
        }
    }

    /// About the memory that it takes. The list that holds it may have as much room again to grow in.
    pub fn size(&self) -> usize {
        2 * size_of::<Held>()
            + self.words.bytes.capacity()
            + size_of_val(&self.words.places[..])
            + 64
    }

    pub fn command<'a>(&'a self, kinds: &'a Kinds) -> Command<'a> {
        Command {
            kind: &kinds[self.kind],
            words: self.words.words(),
        }
    }
}
