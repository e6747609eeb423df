//! What the workers of one run have in common, and how the run is divided among them.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::*};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use super::tls::Tls;
use super::topology::Topology;
use crate::plan::{Address, Part, Plan, Streams};
use crate::workload::Program;

/// None of it is touched for each request.
pub struct Shared {
    pub plan: Plan,
    pub program: Program,
    pub tls: Option<Tls>,
    /// Whether the target answered the probe.
    pub answers_ping: bool,
    /// The next ticket to claim in the warm-up, and in the measured pass.
    pub(super) tickets: [AtomicU64; 2],
    /// For each pass: workers that have finished publishing, and what they published.
    pub(super) published: Mutex<[(u32, u64); 2]>,
    /// Whether any worker has had a reply to the load.
    pub(super) has_heard: AtomicBool,
    /// Whether a connection was opened anew since host names were last resolved.
    pub has_reconnected: AtomicBool,
    stop: AtomicBool,
    topology: Mutex<Arc<Topology>>,
    topology_version: AtomicU64,
    lone_primary: OnceLock<Address>,
    /// Set when the topology seems stale, with any addresses that it lacks.
    doubts: Mutex<Option<Vec<Address>>>,
}

/// What is behind these locks is whole after every write, so a panic elsewhere does not spoil it.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Shared {
    pub fn new(plan: Plan, program: Program, tls: Option<Tls>, topology: Topology) -> Shared {
        Shared {
            plan,
            program,
            tls,
            answers_ping: false,
            tickets: Default::default(),
            published: Default::default(),
            has_heard: AtomicBool::new(false),
            has_reconnected: AtomicBool::new(false),
            stop: AtomicBool::new(false),
            topology: Mutex::new(Arc::new(topology)),
            topology_version: AtomicU64::new(0),
            lone_primary: OnceLock::new(),
            doubts: Mutex::new(None),
        }
    }

    /// Asks every worker to drain briefly and settle.
    pub fn stop(&self) {
        self.stop.store(true, Relaxed);
    }

    pub fn is_stopped(&self) -> bool {
        self.stop.load(Relaxed)
    }

    pub fn topology(&self) -> Arc<Topology> {
        lock(&self.topology).clone()
    }

    /// How often the topology has changed.
    pub fn topology_version(&self) -> u64 {
        self.topology_version.load(Acquire)
    }

    /// A primary that at some time had no replica left.
    pub fn lone_primary(&self) -> Option<&Address> {
        self.lone_primary.get()
    }

    pub fn publish_topology(&self, topology: Topology) {
        if let Some(address) = topology.lone_primary() {
            self.lone_primary.get_or_init(|| address.clone());
        }
        *lock(&self.topology) = Arc::new(topology);
        self.topology_version.fetch_add(1, Release);
    }

    pub(super) fn doubt_topology(&self, missing: Option<&Address>) {
        let mut doubts = lock(&self.doubts);
        let known = doubts.get_or_insert_default();
        if let Some(address) = missing.filter(|address| !known.contains(address)) {
            known.push(address.clone());
        }
    }

    pub fn take_doubts(&self) -> Option<Vec<Address>> {
        lock(&self.doubts).take()
    }
}

/// One worker's share of the connections.
#[derive(Debug, Clone)]
pub struct Seat {
    pub thread: Part,
    /// How many connections to open to each node that takes load from the start.
    pub connections: Vec<(usize, u64)>,
    /// Its streams, when each connection has one.
    pub streams: Range<u64>,
    pub subscribers: Range<u64>,
}

/// Deals the connections out evenly, with at least one from every thread to every node.
pub fn seats(plan: &Plan, threads: usize, nodes: &[usize]) -> Vec<Seat> {
    let part = plan.load.own_part();
    let asked = part.share(plan.load.connections.into());
    // A stream belongs to one thread, so a thread without a stream would have nothing to send.
    let threads =
        if plan.workload.streams == Streams::Shared { threads } else { threads.min(asked as usize) };
    let total = asked.max((threads * nodes.len()) as u64);
    let mut seats: Vec<_> = (0..threads)
        .map(|index| Part::nth(index, threads))
        .map(|thread| Seat {
            thread,
            connections: Vec::new(),
            streams: thread.range(asked),
            subscribers: thread.range(plan.workload.subscribers.into()),
        })
        .collect();
    let mut dealt = 0;
    for (place, &node) in nodes.iter().enumerate() {
        let for_node = Part::nth(place, nodes.len()).share(total);
        for turn in 0..threads {
            seats[(dealt + turn) % threads]
                .connections
                .push((node, Part::nth(turn, threads).share(for_node)));
        }
        dealt += for_node as usize;
    }
    seats
}
