//! The state of a simulated network that its threads share: its two directions, and the nodes that are cut off.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, Mutex};

use super::link::Link;
use super::stream::Stream;
use crate::plan::{Network, Span};
use crate::system::clock::Clock;
use crate::system::lock;
use crate::target::topology::Endpoint;

#[derive(Debug)]
pub struct Simulation {
    network: Network,
    /// The direction from the side that opens a connection to the side that accepts it.
    pub outward: Arc<Link>,
    pub back: Arc<Link>,
    cut_off: Mutex<Vec<Endpoint>>,
    /// How often `cut_off` has changed.
    cut_version: AtomicU64,
}

impl Simulation {
    pub fn new(network: Network) -> Simulation {
        Simulation {
            network,
            outward: Arc::new(Link::new(network.bandwidth)),
            back: Arc::new(Link::new(network.bandwidth)),
            cut_off: Mutex::default(),
            cut_version: AtomicU64::new(0),
        }
    }

    /// The outward and the back stream of a connection that spends its whole round trip on the way back. A client cannot
    /// tell that from half of it in each direction, and it takes one wake-up in place of two.
    pub fn streams_for_client(&self) -> (Stream, Stream) {
        self.streams(Span::ZERO)
    }

    /// The outward and the back stream of a connection through a relay, which delays both. The relay's own time to wake
    /// up then lies within the delay, and a replica lags by one direction's delay, as it does on a real network.
    pub(super) fn streams_for_relay(&self) -> (Stream, Stream) {
        let (mut outward, back) = self.streams((self.network.rtt - self.network.jitter) / 2);
        // The kernel completes TCP's handshake with the relay at once, so the first bytes make up for its round trip.
        outward.hold_until(Clock::SYSTEM.now() + self.network.rtt + self.network.rtt / 2);
        (outward, back)
    }

    fn streams(&self, outward_delay: Span) -> (Stream, Stream) {
        let Network { rtt, jitter, .. } = self.network;
        (
            Stream::new(self.outward.clone(), outward_delay, Span::ZERO),
            Stream::new(self.back.clone(), rtt - outward_delay, jitter),
        )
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
