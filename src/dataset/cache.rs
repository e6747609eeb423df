//! Keeps what was read last, since a plan is compiled several times and an experiment has many.

use std::sync::{Arc, Mutex};

use super::error::DatasetError;
use crate::system::lock;

const KEPT: usize = 8;
/// The most bytes that earlier entries may take while another is read.
const KEPT_BYTES: usize = 1 << 30;

pub struct Cache<K, V> {
    entries: Mutex<Vec<(K, Arc<V>)>>,
    bytes: fn(&V) -> usize,
}

impl<K: PartialEq, V> Cache<K, V> {
    pub fn new(bytes: fn(&V) -> usize) -> Self {
        Cache {
            entries: Mutex::new(Vec::new()),
            bytes,
        }
    }

    pub fn get(
        &self,
        key: K,
        make: impl FnOnce() -> Result<V, DatasetError>,
    ) -> Result<Arc<V>, DatasetError> {
        let mut entries = lock(&self.entries);
        let value = match entries.iter().position(|(kept_key, _)| *kept_key == key) {
            Some(at) => entries.remove(at).1,
            None => {
                let mut total = 0;
                entries.retain(|(_, value)| {
                    total += (self.bytes)(value);
                    total <= KEPT_BYTES
                });
                Arc::new(make()?)
            }
        };
        entries.insert(0, (key, value.clone()));
        entries.truncate(KEPT);
        Ok(value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn large_entries_make_way_before_the_next_is_read() {
        let cache = Cache::new(|&bytes: &usize| bytes);
        for (key, bytes) in [("large", 2 << 30), ("small", 1), ("next", 2 << 30)] {
            cache.get(key, || Ok(bytes)).unwrap();
        }
        let is_kept = |key| {
            cache
                .get(key, || Err(DatasetError::TooManyNeighbours))
                .is_ok()
        };
        assert_eq!(["next", "small", "large"].map(is_kept), [true, true, false]);
    }
}
