//! A target's nodes as they are known now. Generators report when the topology seems stale, and
//! discovery publishes the new one.

use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use super::client::Client;
use super::tls::TlsConnector;
use super::topology::Topology;
use crate::error::Result;
use crate::plan::{Address, Target};
use crate::system::clock::{Clock, Instant};
use crate::system::lock;

/// The most takeovers that are kept. There can be many when a host name leads to several servers in turn.
const MAX_TAKEOVERS: usize = 1000;

/// One primary's replacing another. `at` is when that was noticed, on the system's clock.
#[derive(Debug, Clone)]
pub struct Takeover {
    pub at: Instant,
    pub description: String,
}

pub struct Servers {
    pub target: Target,
    pub tls: Option<TlsConnector>,
    /// Whether a connection was opened anew since host names were last resolved.
    pub has_reconnected: AtomicBool,
    topology: Mutex<Arc<Topology>>,
    topology_version: AtomicU64,
    lone_primary: OnceLock<Address>,
    /// This is `Some` while the topology is suspected to be stale. It holds any addresses that redirects named and the
    /// topology lacks.
    doubts: Mutex<Option<Vec<Address>>>,
    takeovers: Mutex<Vec<Takeover>>,
    /// The replica that a fault has promoted, until discovery has heard of it.
    promoted: Mutex<Option<Address>>,
    /// Whether the load is to hear of no change, as if it were cut off together with a node.
    is_held: AtomicBool,
}

impl Servers {
    pub fn new(target: Target, tls: Option<TlsConnector>, topology: Topology) -> Servers {
        Servers {
            target,
            tls,
            has_reconnected: AtomicBool::new(false),
            topology: Mutex::new(Arc::new(topology)),
            topology_version: AtomicU64::new(0),
            lone_primary: OnceLock::new(),
            doubts: Mutex::new(None),
            takeovers: Mutex::default(),
            promoted: Mutex::default(),
            is_held: AtomicBool::new(false),
        }
    }

    /// A blocking connection to a node, in the load's database.
    pub fn connect(&self, node: usize, timeout: Duration) -> Result<Client> {
        Client::connect_to_node(
            &self.target,
            self.tls.as_ref(),
            &self.topology().nodes[node],
            timeout,
        )
    }

    pub fn topology(&self) -> Arc<Topology> {
        lock(&self.topology).clone()
    }

    /// How often the topology has changed.
    pub fn topology_version(&self) -> u64 {
        self.topology_version.load(Acquire)
    }

    /// The first primary that was seen without a replica in a published topology.
    pub fn lone_primary(&self) -> Option<&Address> {
        self.lone_primary.get()
    }

    pub fn publish_topology(&self, topology: Topology) {
        if let Some(address) = topology.lone_primary() {
            self.lone_primary.get_or_init(|| address.clone());
        }
        let takeover = |description| Takeover {
            at: Clock::SYSTEM.now(),
            description,
        };
        let mut takeovers = lock(&self.takeovers);
        takeovers.extend(
            topology
                .takeovers_since(&self.topology())
                .into_iter()
                .map(takeover),
        );
        takeovers.truncate(MAX_TAKEOVERS);
        *lock(&self.topology) = Arc::new(topology);
        self.topology_version.fetch_add(1, Release);
    }

    pub fn takeovers(&self) -> Vec<Takeover> {
        lock(&self.takeovers).clone()
    }

    /// Tells discovery that a fault has promoted this replica. Without a Sentinel or a cluster, nothing else would.
    pub fn move_to(&self, primary: Address) {
        *lock(&self.promoted) = Some(primary);
    }

    /// The replica that a fault has promoted, unless the topology already shows it as a primary.
    pub fn pending_move(&self) -> Option<Address> {
        let topology = self.topology();
        let is_primary = |address: &mut Address| {
            topology
                .find(address)
                .is_some_and(|node| topology.primaries().contains(&node))
        };
        let mut promoted = lock(&self.promoted);
        promoted.take_if(is_primary);
        promoted.clone()
    }

    /// While the topology is held, discovery leaves it as it is. Releasing it has it fetched again.
    pub fn hold_topology(&self, is_held: bool) {
        if self.is_held.swap(is_held, Release) && !is_held {
            self.doubt_topology(None);
        }
    }

    pub fn holds_topology(&self) -> bool {
        self.is_held.load(Acquire)
    }

    /// Asks discovery to fetch the topology again. `missing` is an address that a redirect named and the topology
    /// lacks.
    pub fn doubt_topology(&self, missing: Option<&Address>) {
        let mut doubts = lock(&self.doubts);
        let all_missing = doubts.get_or_insert_default();
        if let Some(address) = missing
            && !all_missing.contains(address)
        {
            all_missing.push(address.clone());
        }
    }

    pub fn take_doubts(&self) -> Option<Vec<Address>> {
        lock(&self.doubts).take()
    }
}
