//! The nodes that have failed a command and not answered since. A library does not say which node had a
//! command, so that is taken to be the primary of its key.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use crate::generator::Downtime;
use crate::system::clock::Instant;
use crate::system::lock;

#[derive(Default)]
pub struct Outages {
    /// Lets a success skip the lock while there is no outage.
    is_any_open: AtomicBool,
    /// By node.
    open: Mutex<BTreeMap<usize, Downtime>>,
    ended: Mutex<Vec<Downtime>>,
}

impl Outages {
    #[inline]
    pub fn is_any_open(&self) -> bool {
        self.is_any_open.load(Relaxed)
    }

    pub fn open(&self, node: usize, start: Instant, cause: &str) {
        let mut open = lock(&self.open);
        open.entry(node).or_insert_with(|| Downtime {
            node,
            start,
            end: start,
            cause: cause.into(),
            recovered: false,
            was_loading: false,
        });
        self.is_any_open.store(true, Relaxed);
    }

    pub fn end(&self, node: usize, now: Instant) {
        let mut open = lock(&self.open);
        lock(&self.ended).extend(open.remove(&node).map(|downtime| Downtime {
            end: now,
            recovered: true,
            ..downtime
        }));
        self.is_any_open.store(!open.is_empty(), Relaxed);
    }

    pub fn finish(&self, now: Instant) -> Vec<Downtime> {
        let open = std::mem::take(&mut *lock(&self.open)).into_values();
        lock(&self.ended)
            .drain(..)
            .chain(open.map(|downtime| Downtime {
                end: now,
                ..downtime
            }))
            .collect()
    }
}
