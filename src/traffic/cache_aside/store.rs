//! One command that stores a string under a key, which can be sent for any other key too.

use crate::plan::Span;
use crate::traffic::kinds::RecordedCommand;
use crate::traffic::read::OwnedWords;
use crate::workload::commands::{self, Property, Ttl};

/// The commands that a refill may be. Each has its key first.
pub const STORE_COMMANDS: [&str; 4] = ["set", "setex", "psetex", "setnx"];

#[derive(Debug, Clone)]
pub struct Store {
    /// The index of the command's name in [`STORE_COMMANDS`].
    pub command: usize,
    words: OwnedWords,
    value_bytes: usize,
}

impl Store {
    /// The store of one key by an operation. An MSET becomes a SET, which takes in any EXPIRE of the same transaction.
    pub fn of(key: &[u8], operation: &[RecordedCommand]) -> Store {
        let mut store = Store::of_value(key, b"");
        for command in operation {
            let words = command.words;
            let position = STORE_COMMANDS
                .iter()
                .position(|&name| name == command.kind.name);
            if let (Some(position), true) = (position, words.get(1) == key) {
                let value_bytes = command.stored_string().map_or(0, <[u8]>::len);
                store = Store {
                    command: position,
                    words: words.iter().collect(),
                    value_bytes,
                };
            } else if position.is_none() && command.kind.has(Property::StoresString) {
                if let Some(at) = (1..words.count())
                    .step_by(2)
                    .find(|&at| words.get(at) == key)
                {
                    store = Store::of_value(key, words.get(at + 1));
                }
            } else if let (Some(ttl), true) = (command.lifetimes().shortest, words.get(1) == key) {
                store.add_ttl(ttl);
            }
        }
        store
    }

    fn of_value(key: &[u8], value: &[u8]) -> Store {
        Store {
            command: 0,
            words: [b"SET", key, value].into_iter().collect(),
            value_bytes: value.len(),
        }
    }

    pub fn key(&self) -> &[u8] {
        self.words.words().get(1)
    }

    pub fn value_bytes(&self) -> usize {
        self.value_bytes
    }

    /// Gives a plain SET a time to live. Any other command stays as it is.
    pub fn add_ttl(&mut self, ttl: Span) {
        if self.command == 0 && self.words.spans.len() == 3 {
            self.words.push(b"PX");
            self.words
                .push(ttl.div_floor(Span::MILLISECOND).to_string().as_bytes());
        }
    }

    /// The command's words for this key, with a time to live that is `ttl_factor` times as long.
    pub fn words_for(&self, key: &[u8], ttl_factor: u64) -> OwnedWords {
        let literals: Vec<_> = self.words.words().iter().map(Some).collect();
        let ttl = (ttl_factor > 1).then(|| {
            Ttl::find(
                commands::find(STORE_COMMANDS[self.command], &literals),
                &literals,
            )
        });
        let stretched = ttl.flatten().map(|ttl| (ttl.at, ttl.stretched(ttl_factor)));
        let word = |(at, word)| match &stretched {
            _ if at == 1 => key,
            Some((ttl_at, ttl)) if *ttl_at == at => ttl.as_bytes(),
            _ => word,
        };
        self.words.words().iter().enumerate().map(word).collect()
    }
}
