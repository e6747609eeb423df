//! What a check knows of each key that the recording has used.

use std::cmp::Reverse;
use std::time::Instant;

use foldhash::{HashMap, HashSet};

use crate::results::check::HotKey;
use crate::traffic::{Envelope, RecordedCommand};

/// This many of the hottest keys are named, and as many of the biggest.
pub const NAMED_KEYS: usize = 10;
/// A key's name is cut to this many bytes.
const LONGEST_NAME: usize = 100;

/// A key's name as a report shows it.
pub fn shown_key(key: &[u8]) -> String {
    let cut = if key.len() > LONGEST_NAME { "…" } else { "" };
    format!("{}{cut}", key[..key.len().min(LONGEST_NAME)].escape_ascii())
}

/// A recorded command: the id of its kind, the index of its file, and its line there.
#[derive(Clone, Copy)]
pub struct Origin {
    pub kind: u16,
    pub file_line: (usize, u64),
}

impl Origin {
    pub fn of(envelope: &Envelope, command: RecordedCommand) -> Origin {
        Origin {
            kind: command.kind.id,
            file_line: envelope.file_line,
        }
    }
}

#[derive(Clone, Copy, Default)]
pub struct KeyState {
    uses: u64,
    /// The earliest moment at which the key, or one of its fields, may expire on some side.
    expires_from: Option<Instant>,
    /// Whether the key may differ between any two servers, since chance or the clock had a part in it.
    pub is_unsure: bool,
    /// Whether a script has trimmed the stream with `~`, so that each server keeps as many old entries as suits it. That
    /// casts no doubt on the script's other keys.
    pub is_trimmed_roughly: bool,
    /// A bit for each side on which a finding has left the key different.
    differs: u32,
    pub last_write: Option<Origin>,
}

impl KeyState {
    /// Whether a difference in this key means nothing.
    pub fn is_excused(&self, now: Instant) -> bool {
        self.is_unsure || self.expires_from.is_some_and(|moment| moment <= now)
    }

    pub fn differs_on(&self, side: usize) -> bool {
        self.differs & 1 << side != 0
    }

    pub fn make_different(&mut self, side: usize) {
        self.differs |= 1 << side;
    }

    /// Takes on the doubts and the differences of a key that this one depends on.
    fn absorb(&mut self, other: &KeyState) {
        self.expires_from = self
            .expires_from
            .into_iter()
            .chain(other.expires_from)
            .min();
        self.is_unsure |= other.is_unsure;
        self.is_trimmed_roughly |= other.is_trimmed_roughly;
        self.differs |= other.differs;
    }
}

#[derive(Default)]
pub struct KeyHistory {
    /// The keys by their ids.
    states: HashMap<u64, KeyState>,
    /// The doubts and the differences of all keys together.
    overall: KeyState,
    /// The doubts and the differences of all scripts. A script may write other keys than it did when it was recorded.
    pub of_scripts: KeyState,
    /// The most used keys with their ids, the most used first.
    hottest: Vec<(u64, HotKey)>,
}

impl KeyHistory {
    /// Notes the keys of a snapshot that a side did not get whole. If the baseline did not, nothing is known of them.
    pub fn add_incomplete(&mut self, side: usize, ids: &HashSet<u64>) {
        for &id in ids {
            match side {
                0 => self.make_unsure(id),
                _ => self.make_different(id, side),
            }
        }
    }

    pub fn get(&self, id: u64) -> KeyState {
        self.states.get(&id).copied().unwrap_or_default()
    }

    /// The doubts and the differences of these keys together. With no key, they are those of all keys, as for DBSIZE.
    pub fn combined(&self, ids: &[u64]) -> KeyState {
        if ids.is_empty() {
            return self.overall;
        }
        let mut combined = KeyState::default();
        ids.iter().for_each(|&id| combined.absorb(&self.get(id)));
        combined
    }

    fn change(&mut self, id: u64, change: KeyState) {
        self.states.entry(id).or_default().absorb(&change);
        self.overall.absorb(&change);
    }

    pub fn make_unsure(&mut self, id: u64) {
        self.change(
            id,
            KeyState {
                is_unsure: true,
                ..KeyState::default()
            },
        );
    }

    pub fn make_different(&mut self, id: u64, side: usize) {
        self.change(
            id,
            KeyState {
                differs: 1 << side,
                ..KeyState::default()
            },
        );
    }

    pub fn may_expire_from(&mut self, id: u64, moment: Instant) {
        self.change(
            id,
            KeyState {
                expires_from: Some(moment),
                ..KeyState::default()
            },
        );
    }

    pub fn note_rough_trim(&mut self, id: u64) {
        self.states.entry(id).or_default().is_trimmed_roughly = true;
    }

    /// Forgets the doubts and the differences of a key that every side has deleted or replaced.
    pub fn start_afresh(&mut self, id: u64) {
        if let Some(state) = self.states.get_mut(&id) {
            *state = KeyState {
                uses: state.uses,
                last_write: state.last_write,
                ..KeyState::default()
            };
        }
    }

    pub fn note_write(&mut self, id: u64, origin: Origin) {
        self.states.entry(id).or_default().last_write = Some(origin);
    }

    pub fn count_use(&mut self, id: u64, database: u32, key: &[u8]) {
        let state = self.states.entry(id).or_default();
        state.uses += 1;
        let operations = state.uses;
        if self
            .hottest
            .get(NAMED_KEYS - 1)
            .is_some_and(|(_, least)| operations <= least.operations)
        {
            return;
        }
        match self.hottest.iter_mut().find(|(hot_id, _)| *hot_id == id) {
            Some((_, hot)) => hot.operations = operations,
            None => self.hottest.push((
                id,
                HotKey {
                    key: shown_key(key),
                    database,
                    operations,
                },
            )),
        }
        self.hottest.sort_by_key(|(_, hot)| Reverse(hot.operations));
        self.hottest.truncate(NAMED_KEYS);
    }

    pub fn hottest(&self) -> Vec<HotKey> {
        self.hottest.iter().map(|(_, hot)| hot.clone()).collect()
    }
}
