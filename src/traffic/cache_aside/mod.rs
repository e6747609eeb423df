//! Finds the keys that an application stores after it has missed them, so that a replay can do the same.
//!
//! A log shows no replies, so a GET and then a SET may be a refill or an update. The two differ over many keys: an update
//! is as likely for a key that was just seen to exist as for any other, and a refill hardly ever follows such a read.

mod pairing;
mod store;

use foldhash::{HashMap, HashSet};
pub use pairing::{Pairing, Sighting, is_lookup};
use statrs::distribution::{Binomial, DiscreteCDF};
pub use store::{STORE_COMMANDS, Store};

use super::horizon::{Horizon, Reach};
use super::kinds::{CommandKinds, RecordedCommand};
use super::note::KeyContents;
use super::patterns::Patterns;
use super::read::hash;
use super::sift::{Envelope, Visitor};
use crate::workload::commands::Property;
use crate::workload::random::{below, mix};

/// A study ends here unless some pattern refills by then.
const OPERATIONS_TO_JUDGE: u64 = 1_000_000;
/// A pattern refills only if chance alone would give its counts less often than this.
const CHANCE: f64 = 0.001;
/// This many of a pattern's refills, and this many bytes of them, are kept as examples.
const MAX_EXAMPLES: usize = 1000;
const MAX_EXAMPLE_BYTES: usize = 4 << 20;
const MAX_MISSED_KEYS: usize = 400_000;

/// What a study of a recording found.
#[derive(Debug, Default)]
pub struct CacheAside {
    /// For each key pattern, some of its recorded refills by rising size. A pattern without any does not refill.
    examples: Vec<Vec<Store>>,
    /// The number of recorded operations that were refills.
    pub recorded_refills: u64,
    /// The hashes of the keys that were read, did not exist, and were still not stored.
    never_stored: HashSet<u64>,
    /// The ids of keys whose first read was followed by a refill, and so missed.
    pub missed_at_first: HashSet<u64>,
}

impl CacheAside {
    pub fn is_found(&self) -> bool {
        self.recorded_refills > 0
    }

    #[inline]
    pub fn refills(&self, pattern: u16) -> bool {
        self.examples
            .get(usize::from(pattern))
            .is_some_and(|examples| !examples.is_empty())
    }

    /// A refill that suits this key, which is of about `bytes` if that is known. Returns `None` if the application would
    /// not store the key.
    pub fn example_for(&self, key: &[u8], pattern: u16, bytes: Option<u64>) -> Option<&Store> {
        let examples = self.examples.get(usize::from(pattern))?;
        let last = examples.len().checked_sub(1)?;
        let index = match bytes {
            Some(bytes) => examples
                .partition_point(|store| (store.value_bytes() as u64) < bytes)
                .min(last),
            None => below(mix(hash(key)), examples.len() as u64) as usize,
        };
        (!self.never_stored.contains(&hash(key))).then(|| &examples[index])
    }
}

/// Counts for keys that were not known to exist when they were read, and for keys that were.
#[derive(Clone, Copy, Default)]
struct ByPresence {
    unknown: u64,
    present: u64,
}

impl ByPresence {
    fn count(&mut self, was_present: bool) {
        *(if was_present {
            &mut self.present
        } else {
            &mut self.unknown
        }) += 1;
    }
}

#[derive(Default)]
struct PatternTally {
    reads: ByPresence,
    /// The stores that followed a read of their key, and those of them that followed their own client's latest read.
    stores: ByPresence,
    own_stores: ByPresence,
    /// The operations that would be refills, by the pattern of their first key.
    refill_operations: u64,
    examples: Vec<Store>,
    example_bytes: usize,
    /// The index of the example that was kept last.
    latest_example: usize,
    missed_at_first: Vec<u64>,
}

impl PatternTally {
    fn refills(&self) -> bool {
        // An application that takes its connections from a pool may store on another one than it read on.
        let is_own = 2 * self.own_stores.unknown >= self.stores.unknown;
        let stores = if is_own { self.own_stores } else { self.stores };
        let updates_if_alike =
            self.reads.present as f64 * stores.unknown as f64 / self.reads.unknown.max(1) as f64;
        if stores.unknown == 0 || stores.present as f64 > updates_if_alike / 2.0 {
            return false;
        }
        let present_share =
            self.reads.present as f64 / (self.reads.present + self.reads.unknown) as f64;
        let by_chance = Binomial::new(present_share, stores.unknown + stores.present);
        // A short recording is taken at its word if it shows no update at all, although updates would have shown several
        // times, or although most of its first reads are followed by a store.
        let is_mostly_stored = 2 * stores.unknown >= self.reads.unknown;
        let least_updates = if is_mostly_stored { 0.5 } else { 3.0 };
        (is_own && stores.present == 0 && updates_if_alike >= least_updates)
            || by_chance.is_ok_and(|updates| updates.cdf(stores.present) < CHANCE)
    }

    /// Keeps an even sample of the refills.
    fn offer(&mut self, store: impl FnOnce() -> Store) {
        if self.examples.len() < MAX_EXAMPLES && self.example_bytes < MAX_EXAMPLE_BYTES {
            let store = store();
            self.example_bytes += store.value_bytes();
            self.latest_example = self.examples.len();
            self.examples.push(store);
            return;
        }
        let index = below(mix(self.stores.unknown), self.stores.unknown) as usize;
        if let Some(kept) = self.examples.get_mut(index) {
            *kept = store();
            self.latest_example = index;
        }
    }
}

/// Goes through a recording, and tells for each key pattern whether the application refills its keys.
pub struct CacheAsideStudy<'a> {
    patterns: &'a Patterns,
    noted: &'a HashMap<u64, Option<KeyContents>>,
    reach: Reach,
    pairing: Pairing,
    tallies: Vec<PatternTally>,
    operations: u64,
    is_hopeless: bool,
    /// For the hash of each key that is noted as absent, whether the recording stores that key.
    absent: HashMap<u64, bool>,
}

impl<'a> CacheAsideStudy<'a> {
    pub fn is_needed_for(kinds: &CommandKinds) -> bool {
        kinds.all.iter().any(is_lookup)
            && kinds
                .all
                .iter()
                .any(|kind| kind.has(Property::StoresString))
    }

    pub fn new(
        patterns: &'a Patterns,
        noted: &'a HashMap<u64, Option<KeyContents>>,
        horizon: Horizon,
    ) -> Self {
        CacheAsideStudy {
            patterns,
            noted,
            reach: Reach::new(horizon),
            pairing: Pairing::default(),
            tallies: patterns
                .all
                .iter()
                .map(|_| PatternTally::default())
                .collect(),
            operations: 0,
            is_hopeless: false,
            absent: HashMap::default(),
        }
    }

    pub fn finish(self) -> CacheAside {
        let mut found = CacheAside::default();
        for mut tally in self.tallies {
            if !tally.refills() {
                tally = PatternTally::default();
            }
            tally.examples.sort_by_key(Store::value_bytes);
            found.examples.push(tally.examples);
            found.recorded_refills += tally.refill_operations;
            found.missed_at_first.extend(tally.missed_at_first);
        }
        found.never_stored = self
            .absent
            .into_iter()
            .filter(|&(_, is_stored)| !is_stored)
            .map(|(key, _)| key)
            .collect();
        found
    }
}

impl Visitor for CacheAsideStudy<'_> {
    fn operation(&mut self, envelope: &Envelope, commands: &[RecordedCommand]) {
        self.reach.advance(envelope);
        let mut first_stored = None;
        let are_refills = self
            .pairing
            .follow(envelope, commands, |key, id, sighting| {
                let pattern = usize::from(self.patterns.find(key));
                let tally = &mut self.tallies[pattern];
                if self.noted.get(&id) == Some(&None) {
                    *self.absent.entry(hash(key)).or_default() |=
                        matches!(sighting, Sighting::Stored(_));
                }
                match sighting {
                    Sighting::Read { was_present } => tally.reads.count(was_present),
                    Sighting::Stored(None) => {}
                    Sighting::Stored(Some(read)) => {
                        first_stored.get_or_insert(pattern);
                        tally.stores.count(read.was_present);
                        if read.is_own {
                            tally.own_stores.count(read.was_present);
                        }
                        if !read.was_present {
                            tally.offer(|| Store::of(key, commands));
                        }
                        if read.was_first && tally.missed_at_first.len() < MAX_MISSED_KEYS {
                            tally.missed_at_first.push(id);
                        }
                    }
                    // An application may give a refilled key its time to live in a command of its own.
                    Sighting::GivenTtl(ttl) => {
                        if let Some(latest) = tally
                            .examples
                            .get_mut(tally.latest_example)
                            .filter(|it| it.key() == key)
                        {
                            latest.add_ttl(ttl);
                        }
                    }
                }
            });
        if let Some(pattern) = first_stored.filter(|_| are_refills) {
            self.tallies[pattern].refill_operations += 1;
        }
        self.operations += 1;
        if self.operations == OPERATIONS_TO_JUDGE {
            self.is_hopeless = !self.tallies.iter().any(PatternTally::refills);
        }
    }

    fn has_enough(&self) -> bool {
        self.is_hopeless || self.reach.is_at_horizon()
    }
}
