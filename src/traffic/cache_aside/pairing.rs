//! Pairs each store of a string with the read of the same key that came just before it.

use foldhash::HashMap;

use crate::plan::Span;
use crate::traffic::kinds::{CommandKind, RecordedCommand};
use crate::traffic::note::key_id;
use crate::traffic::sift::{Envelope, Form};
use crate::workload::commands::{Handling, Lookup, Property};

/// A refill comes within this time of its miss.
const LONGEST_MISS: Span = Span::SECOND;
/// The keys are remembered in a table of this size, in which a new key takes the place of an old one.
const SLOTS: usize = 1 << 17;
/// A key that was not used during this many reads may have been evicted.
const RECENT_READS: u64 = 20_000;
const MAX_CLIENTS: usize = 100_000;

/// Whether a command of this kind reads strings, and shows in its reply which of them it missed.
pub fn is_lookup(kind: &CommandKind) -> bool {
    kind.has(Property::LooksUpStrings)
}

/// What an operation did with one key.
#[derive(Clone, Copy)]
pub enum Sighting {
    /// `was_present` says that the key is known to have existed.
    Read { was_present: bool },
    /// The key was stored, perhaps after a read.
    Stored(Option<EarlierRead>),
    /// A command of its own gave the key this time to live.
    GivenTtl(Span),
}

#[derive(Clone, Copy)]
pub struct EarlierRead {
    pub was_present: bool,
    /// Whether the read was the latest of the client that stores the key.
    pub is_own: bool,
    /// Whether the recording showed nothing of the key before.
    pub was_first: bool,
}

#[derive(Clone, Copy, Default)]
struct Slot {
    id: u64,
    /// The number of reads in the recording when the key was last used.
    used_at: u64,
    /// The key is known to exist from the first of these times until the second.
    present: (Span, Span),
    /// The time, the client and the number of the key's latest read.
    read_at: Span,
    reader: u64,
    read_number: u64,
    /// How many of the key's latest reads could still be followed by a store.
    open_reads: u32,
    was_present: bool,
    was_first: bool,
}

#[derive(Default)]
pub struct Pairing {
    /// The table is made when the first key comes.
    slots: Vec<Slot>,
    reads: u64,
    /// The number of each client's latest read.
    latest_reads: HashMap<u64, u64>,
}

/// Whether a command only stores strings, or gives one a time to live, or frames a transaction.
fn is_part_of_store(command: &RecordedCommand) -> bool {
    let kind = command.kind;
    (kind.has(Property::StoresString) && kind.traits.lookup == Lookup::None)
        || kind.has(Property::GivesTtl)
        || matches!(kind.handling, Handling::Multi | Handling::Exec)
}

impl Pairing {
    /// Takes in an operation, and tells `see` of each key that it reads or stores, with the key's id. Returns whether
    /// the operation does nothing but store keys that were just read and not known to exist.
    pub fn follow<'c>(
        &mut self,
        envelope: &Envelope,
        commands: &[RecordedCommand<'c>],
        mut see: impl FnMut(&'c [u8], u64, Sighting),
    ) -> bool {
        let id_of = |key| key_id(envelope.database.unwrap_or(0), key);
        if let [command] = commands
            && is_lookup(command.kind)
        {
            self.reads += 1;
            if self.latest_reads.len() == MAX_CLIENTS {
                self.latest_reads.clear();
            }
            self.latest_reads.insert(envelope.client, self.reads);
            for key in command.keys() {
                let id = id_of(key);
                see(
                    key,
                    id,
                    Sighting::Read {
                        was_present: self.read(envelope, id),
                    },
                );
            }
            return false;
        }

        let only_stores =
            envelope.form == Form::AsRecorded && commands.iter().all(is_part_of_store);
        let (mut stores, mut refills) = (0, 0);
        for command in commands {
            let kind = command.kind;
            let stores_string = kind.has(Property::StoresString);
            if !(stores_string || kind.has(Property::Deletes) || kind.has(Property::GivesTtl)) {
                continue;
            }
            let ttl = command.lifetimes().shortest;
            let expires_at = ttl.map_or(Span::FOREVER, |ttl| envelope.time + ttl);
            for key in command.keys() {
                let id = id_of(key);
                if stores_string {
                    let read = self.store(envelope, id, expires_at).filter(|_| only_stores);
                    stores += 1;
                    refills += usize::from(read.is_some_and(|read| !read.was_present));
                    see(key, id, Sighting::Stored(read));
                } else if let Some(ttl) = ttl.filter(|_| kind.has(Property::GivesTtl)) {
                    self.slot(id).present.1 = expires_at;
                    see(key, id, Sighting::GivenTtl(ttl));
                } else {
                    self.slot(id).present = (Span::FOREVER, Span::FOREVER);
                }
            }
        }
        stores > 0 && refills == stores
    }

    fn slot(&mut self, id: u64) -> &mut Slot {
        self.slots.resize(SLOTS, Slot::default());
        let slot = &mut self.slots[id as usize % SLOTS];
        if slot.id != id {
            *slot = Slot {
                id,
                present: (Span::FOREVER, Span::FOREVER),
                ..Slot::default()
            };
        }
        slot
    }

    /// Takes in a read, and returns whether the key is known to have existed.
    fn read(&mut self, envelope: &Envelope, id: u64) -> bool {
        let (number, time) = (self.reads, envelope.time);
        let is_new = self
            .slots
            .get(id as usize % SLOTS)
            .is_none_or(|slot| slot.id != id);
        let slot = self.slot(id);
        let (from, until) = slot.present;
        // A client that reads a key again without having stored it did not miss it the first time.
        let is_read_again =
            slot.open_reads > 0 && slot.reader == envelope.client && from != Span::FOREVER;
        let is_recent = number - slot.used_at < RECENT_READS;
        let was_present = match envelope.found {
            Some(bytes) => bytes > 0,
            None => is_recent && time < until && (from <= time || is_read_again),
        };
        let joins_miss = !was_present && !slot.was_present && time - slot.read_at <= LONGEST_MISS;
        slot.open_reads = if joins_miss {
            slot.open_reads.saturating_add(1)
        } else {
            1
        };
        if was_present {
            slot.present.0 = from.min(time);
        } else if slot.open_reads == 1 {
            // If no store follows in time, this read was a hit.
            slot.present = (time + LONGEST_MISS, Span::FOREVER);
            slot.was_first = is_new;
        }
        slot.was_present = was_present;
        (slot.read_at, slot.reader, slot.read_number, slot.used_at) =
            (time, envelope.client, number, number);
        was_present
    }

    /// Takes in a store, and returns the read that it follows.
    fn store(&mut self, envelope: &Envelope, id: u64, expires_at: Span) -> Option<EarlierRead> {
        let (reads, latest_read) = (self.reads, self.latest_reads.get(&envelope.client).copied());
        let slot = self.slot(id);
        slot.present = (envelope.time, expires_at);
        slot.used_at = reads;
        let is_own = latest_read == Some(slot.read_number);
        // A client may take longer over a miss if it reads nothing else meanwhile.
        if slot.open_reads == 0 || !(is_own || envelope.time - slot.read_at <= LONGEST_MISS) {
            return None;
        }
        slot.open_reads -= 1;
        Some(EarlierRead {
            was_present: slot.was_present,
            is_own,
            was_first: slot.was_first && !slot.was_present,
        })
    }
}
