//! Keeps what was read last, since a plan is compiled several times and an experiment has many.

use std::sync::{Arc, Mutex};

use crate::system::lock;

const KEPT: usize = 8;

pub struct Cache<K, V>(Mutex<Vec<(K, Arc<V>)>>);

impl<K: PartialEq, V> Cache<K, V> {
    pub const fn new() -> Self {
        Cache(Mutex::new(Vec::new()))
    }

    pub fn get(&self, key: K, make: impl FnOnce() -> Result<V, String>) -> Result<Arc<V>, String> {
        let mut entries = lock(&self.0);
        let value = match entries.iter().position(|(known, _)| *known == key) {
            Some(at) => entries.remove(at).1,
            None => Arc::new(make()?),
        };
        entries.insert(0, (key, value.clone()));
        entries.truncate(KEPT);
        Ok(value)
    }
}
