//! Stores a key again after a replay has missed it, where the recorded application did so.

use std::sync::{Arc, Mutex};

use crate::plan::{GroupPlan, Protocol, Span};
use crate::protocol::{Scanner, Value};
use crate::system::lock;
use crate::traffic::cache_aside::{Pairing, STORE_COMMANDS, Sighting, Store};
use crate::traffic::encode;
use crate::traffic::feed::Encoded;
use crate::traffic::kinds::RecordedCommand;
use crate::traffic::note::key_id;
use crate::traffic::read::hash;
use crate::traffic::sift::Envelope;
use crate::traffic::survey::Survey;

/// The recorded refills are kept in a table of this size, in which a new key takes the place of an old one.
const SLOTS: usize = 1 << 15;
const MAX_BYTES: usize = 32 << 20;

/// The latest refills that were read from the recording. It is read well ahead of the load, so a key that misses where it
/// missed when it was recorded gets the very value that it got then.
#[derive(Default)]
struct RecentStores {
    slots: Vec<Option<Store>>,
    bytes: usize,
}

impl RecentStores {
    fn keep(&mut self, store: Store) {
        if self.bytes > MAX_BYTES {
            *self = RecentStores::default();
        }
        self.slots.resize(SLOTS, None);
        self.bytes += store.value_bytes();
        let replaced = self.slots[hash(store.key()) as usize % SLOTS].replace(store);
        self.bytes -= replaced.map_or(0, |store| store.value_bytes());
    }

    fn give_ttl(&mut self, key: &[u8], ttl: Span) {
        let slot = self
            .slots
            .get_mut(hash(key) as usize % SLOTS)
            .and_then(Option::as_mut);
        if let Some(store) = slot.filter(|store| store.key() == key) {
            store.add_ttl(ttl);
        }
    }

    fn get(&self, key: &[u8]) -> Option<&Store> {
        self.slots
            .get(hash(key) as usize % SLOTS)?
            .as_ref()
            .filter(|store| store.key() == key)
    }
}

/// What a replay needs in order to refill.
pub struct Refills {
    /// For the program's operation of each lookup, the first of the operations that count it together with its refill.
    /// There is one of those for each of [`STORE_COMMANDS`].
    operations: Vec<(u16, u16)>,
    survey: Arc<Survey>,
    protocol: Protocol,
    ttl_factor: u64,
    recent: Mutex<RecentStores>,
}

/// The part that an operation of the recording has in refilling.
#[derive(Clone, Copy, PartialEq)]
pub enum RefillRole {
    None,
    /// The operation reads keys that are stored again if they miss.
    Lookup,
    /// The operation stored keys after they had missed.
    RecordedRefill,
}

impl Refills {
    pub fn new(group: &GroupPlan, survey: Arc<Survey>, operations: Vec<(u16, u16)>) -> Refills {
        Refills {
            operations,
            survey,
            protocol: group.target.protocol,
            ttl_factor: group.data.ttl_factor,
            recent: Mutex::default(),
        }
    }

    /// Takes in the next operation of the recording.
    pub fn role_of(
        &self,
        pairing: &mut Pairing,
        envelope: &Envelope,
        commands: &[RecordedCommand],
    ) -> RefillRole {
        let (cache_aside, patterns) = (self.survey.cache_aside(), &self.survey.patterns);
        let (mut is_lookup, mut do_all_refill) = (false, true);
        let are_refills = pairing.follow(envelope, commands, |key, _, sighting| {
            let does_refill = cache_aside.refills(patterns.find(key));
            match sighting {
                Sighting::Read { .. } => is_lookup |= does_refill,
                Sighting::Stored(Some(_)) if does_refill => {
                    lock(&self.recent).keep(Store::of(key, commands))
                }
                Sighting::Stored(_) => do_all_refill = false,
                Sighting::GivenTtl(ttl) => lock(&self.recent).give_ttl(key, ttl),
            }
        });
        match (is_lookup, are_refills && do_all_refill) {
            (true, _) => RefillRole::Lookup,
            (_, true) => RefillRole::RecordedRefill,
            _ => RefillRole::None,
        }
    }

    /// Encodes the stores that follow a lookup which missed. `request` is the lookup's bytes, and `reply` is needed only if
    /// it asked for several keys. There may be no store at all.
    pub fn encode(
        &self,
        lookup: &Encoded,
        request: &[u8],
        reply: &Value,
    ) -> (Vec<Encoded>, Vec<u8>) {
        let (mut commands, mut bytes) = (Vec::new(), Vec::new());

        let mut operations = self.operations.iter();
        let Some(&(_, first_operation)) =
            operations.find(|(of_lookup, _)| *of_lookup == lookup.operation)
        else {
            return (commands, bytes);
        };

        for key in &missed_keys(lookup, request, reply, self.protocol) {
            let noted = self
                .survey
                .noted
                .get(&key_id(lookup.database, key))
                .copied()
                .flatten();
            let pattern = self.survey.patterns.find(key);
            let example = self.survey.cache_aside().example_for(
                key,
                pattern,
                noted.map(|it| it.element_bytes),
            );
            let Some(example) = example else {
                continue;
            };
            let recent = lock(&self.recent);
            let store = recent.get(key).unwrap_or(example);
            let words = store.words_for(key, self.ttl_factor);
            let start = bytes.len();
            let key_start = match self.protocol {
                Protocol::Memcache => {
                    encode::memcache(STORE_COMMANDS[store.command], words.words(), &mut bytes)
                }
                _ => Some(encode::resp(words.words(), 1, &mut bytes)),
            };
            commands.extend(key_start.map(|key_start| Encoded {
                operation: first_operation + store.command as u16,
                bytes: (bytes.len() - start) as u32,
                key: (key_start as u32, (key_start + key.len()) as u32),
                asked: 0,
                refills: false,
                ..*lookup
            }));
        }
        (commands, bytes)
    }
}

/// The keys of a lookup that it did not find, given that there is at least one.
fn missed_keys(
    lookup: &Encoded,
    request: &[u8],
    reply: &Value,
    protocol: Protocol,
) -> Vec<Vec<u8>> {
    if lookup.asked <= 1 {
        return lookup.key(request).into_iter().map(Vec::from).collect();
    }
    if protocol == Protocol::Memcache {
        let found = reply.pairs();
        let is_missed = |key: &&[u8]| found.iter().all(|(name, _)| name.bytes() != Some(key));
        return request
            .trim_ascii_end()
            .split(|&byte| byte == b' ')
            .skip(1)
            .filter(is_missed)
            .map(Vec::from)
            .collect();
    }
    let words = Scanner::new(protocol).decode(request);
    let answered = words.items().iter().skip(1).zip(reply.items());
    answered
        .filter(|(_, value)| **value == Value::Null)
        .filter_map(|(key, _)| key.bytes().map(Vec::from))
        .collect()
}
