//! The state of a simulated network that its threads share: its two directions, and the nodes that are cut off.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, Mutex};

use super::link::Link;
use crate::plan::{Network, Span};
use crate::system::lock;
use crate::target::topology::Endpoint;

#[derive(Debug)]
pub struct Simulation {
    /// The direction from the side that opens a connection to the side that accepts it.
    pub outward: Arc<Link>,
    pub back: Arc<Link>,
    cut_off: Mutex<Vec<Endpoint>>,
    /// How often `cut_off` has changed.
    cut_version: AtomicU64,
}

impl Simulation {
    /// The network between the load and its target. The whole round trip is spent on the way back. A client cannot tell
    /// that from half of it in each direction, and it takes one wake-up of a timer in place of two.
    pub fn before_target(network: Network) -> Simulation {
        Simulation::new(
            Link::new(Span::ZERO, Span::ZERO, network.bandwidth),
            Link::new(network.rtt, network.jitter, network.bandwidth),
        )
    }

    /// The network between spawned nodes. Each direction takes half the round trip, since a replica's lag is that of one
    /// direction.
    pub fn between_nodes(rtt: Span) -> Simulation {
        let link = || Link::new(rtt / 2, Span::ZERO, None);
        Simulation::new(link(), link())
    }

    fn new(outward: Link, back: Link) -> Simulation {
        Simulation {
            outward: Arc::new(outward),
            back: Arc::new(back),
            cut_off: Mutex::default(),
            cut_version: AtomicU64::new(0),
        }
    }

    pub(super) fn round_trip(&self) -> Span {
        self.outward.delay + self.back.delay
    }

    /// Makes these the nodes that nothing reaches or leaves. Any others are healed.
    pub fn set_cut_off(&self, nodes: Vec<Endpoint>) {
        *lock(&self.cut_off) = nodes;
        self.cut_version.fetch_add(1, Release);
    }
}

/// One thread's copy of the nodes that are cut off.
#[derive(Debug, Default)]
pub struct CutWatch {
    cut_off: Vec<Endpoint>,
    version: u64,
}

impl CutWatch {
    /// Nothing wakes a thread when a cut is healed, so it looks this often while there is one.
    const HEAL_POLL_PERIOD: Span = Span::millis(2);

    /// Brings the copy up to date, and returns whether it has changed.
    #[inline]
    pub fn update(&mut self, simulation: &Simulation) -> bool {
        let version = simulation.cut_version.load(Acquire);
        if version == self.version {
            return false;
        }
        self.version = version;
        self.cut_off.clone_from(&lock(&simulation.cut_off));
        true
    }

    pub fn is_cut_off(&self, node: &Endpoint) -> bool {
        self.cut_off.contains(node)
    }

    /// The longest that the thread may sleep.
    #[inline]
    pub fn longest_sleep(&self) -> Span {
        if self.cut_off.is_empty() {
            Span::FOREVER
        } else {
            CutWatch::HEAL_POLL_PERIOD
        }
    }
}
