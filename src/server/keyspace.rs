//! One database of the `store` server: values by key, with expiry.

use std::collections::HashMap;
use std::sync::Arc;

use super::reply::SharedBytes;

/// The keys are spread over this many small tables, so that neither growing one nor sweeping one holds up requests for
/// long.
const TABLES: usize = 256;
/// Roughly the bytes that the table and the allocator spend on each key.
const BYTES_PER_KEY: usize = 96;

/// Milliseconds since the Unix epoch.
pub type Millis = i64;
pub const NEVER: Millis = Millis::MAX;

pub struct StoredValue {
    pub value: SharedBytes,
    pub expires: Millis,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct KeyCounts {
    pub keys: usize,
    /// Keys that have an expiry.
    pub expiring: usize,
    pub bytes: usize,
}

impl KeyCounts {
    fn add(&mut self, key: &[u8], entry: &StoredValue) {
        self.keys += 1;
        self.expiring += usize::from(entry.expires != NEVER);
        self.bytes += key.len() + entry.value.len() + BYTES_PER_KEY;
    }

    fn subtract(&mut self, key: &[u8], entry: &StoredValue) {
        self.keys -= 1;
        self.expiring -= usize::from(entry.expires != NEVER);
        self.bytes -= key.len() + entry.value.len() + BYTES_PER_KEY;
    }
}

pub struct Keyspace {
    tables: Vec<HashMap<Box<[u8]>, StoredValue>>,
    next_to_sweep: usize,
    pub totals: KeyCounts,
    pub expired: u64,
}

impl Default for Keyspace {
    fn default() -> Keyspace {
        let tables = std::iter::repeat_with(HashMap::new).take(TABLES).collect();
        Keyspace {
            tables,
            next_to_sweep: 0,
            totals: KeyCounts::default(),
            expired: 0,
        }
    }
}

/// Picks a key's table by a cheap hash of its end. Each table hashes all of the key itself.
fn table_of(key: &[u8]) -> usize {
    let ending = &key[key.len().saturating_sub(16)..];
    ending.iter().fold(0usize, |sum, &byte| {
        sum.wrapping_mul(31).wrapping_add(byte.into())
    }) % TABLES
}

impl Keyspace {
    /// Finds a key that has not expired. An expired key still counts in the totals until it is swept.
    pub fn get(&self, key: &[u8], now: Millis) -> Option<&StoredValue> {
        self.tables[table_of(key)]
            .get(key)
            .filter(|entry| entry.expires > now)
    }

    pub fn put(&mut self, key: &[u8], value: &[u8], expires: Millis, now: Millis) {
        let table = &mut self.tables[table_of(key)];
        let Some(entry) = table.get_mut(key) else {
            let entry = StoredValue {
                value: value.into(),
                expires,
            };
            self.totals.add(key, &entry);
            table.insert(key.into(), entry);
            return;
        };
        self.totals.subtract(key, entry);
        self.expired += u64::from(entry.expires <= now);
        // A value that a reply still points to is replaced, not changed.
        match Arc::get_mut(&mut entry.value) {
            Some(old) if old.len() == value.len() => old.copy_from_slice(value),
            _ => entry.value = value.into(),
        }
        entry.expires = expires;
        self.totals.add(key, entry);
    }

    /// Sets when a key expires. Returns its earlier expiry, or `None` if the key does not exist.
    pub fn expire(&mut self, key: &[u8], expires: Millis, now: Millis) -> Option<Millis> {
        let entry = self.tables[table_of(key)]
            .get_mut(key)
            .filter(|entry| entry.expires > now)?;
        self.totals.subtract(key, entry);
        let earlier = std::mem::replace(&mut entry.expires, expires);
        self.totals.add(key, entry);
        if expires <= now {
            self.remove(key, now);
        }
        Some(earlier)
    }

    pub fn remove(&mut self, key: &[u8], now: Millis) -> Option<SharedBytes> {
        let entry = self.tables[table_of(key)].remove(key)?;
        self.totals.subtract(key, &entry);
        self.expired += u64::from(entry.expires <= now);
        (entry.expires > now).then_some(entry.value)
    }

    pub fn clear(&mut self) {
        *self = Keyspace {
            expired: self.expired,
            ..Keyspace::default()
        };
    }

    /// Frees expired keys in the next few tables, looking at a few thousand keys at most
    /// unless one table holds more.
    pub fn sweep(&mut self, now: Millis) {
        let mut seen = 0;
        for _ in 0..TABLES / 16 {
            if self.totals.expiring == 0 || seen > 2000 {
                break;
            }
            self.next_to_sweep = (self.next_to_sweep + 1) % TABLES;
            let table = &mut self.tables[self.next_to_sweep];
            seen += table.len();
            for (key, entry) in table.extract_if(|_, entry| entry.expires <= now) {
                self.totals.subtract(&key, &entry);
                self.expired += 1;
            }
        }
    }
}
