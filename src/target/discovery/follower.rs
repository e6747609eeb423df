//! Keeps the topology up to date while a run goes on.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::time::{Duration, Instant};

use super::fetch::fetch_topology;
use super::nodes::find_or_add;
use super::sentinel::{confirm_primary, contact, healthy_peers};
use crate::plan::{Address, Layout, ReadFrom};
use crate::target::Servers;
use crate::target::client::{Client, SIDE_TIMEOUT};
use crate::target::resolve::{is_name, resolve_again};
use crate::target::topology::Topology;

/// The least time between two polls of the topology, and so about how late a failover is noticed.
const POLL_PERIOD: Duration = Duration::from_millis(50);
/// The most time between two polls of a cluster. One with spawned replicas is polled more often.
const CLUSTER_POLL_PERIOD: Duration = Duration::from_secs(1);
/// The least time between two questions to the name service.
const RESOLVE_PERIOD: Duration = Duration::from_millis(200);

/// Follows the topology on a separate thread, until the returned sender is dropped. Returns `None` if the target's
/// topology cannot change.
pub fn follow(servers: Arc<Servers>) -> Option<Sender<()>> {
    let target = &servers.target;
    let has_sentinel = matches!(target.layout, Layout::Sentinel(_));
    let has_roles =
        target.layout == Layout::Cluster || has_sentinel || target.read_from != ReadFrom::Primary;
    let may_be_moved = target
        .spawn
        .as_ref()
        .is_some_and(|spawn| target.started_nodes.len() > spawn.nodes as usize);
    if !has_roles && !may_be_moved && !target.addresses.iter().any(is_name) {
        return None;
    }
    let (alive, dropped) = channel();
    std::thread::spawn(move || {
        let mut follower = Follower {
            contacts: vec![servers.target.address()],
            client: None,
            turn: 0,
            next_resolving: Instant::now(),
            has_failed: false,
        };
        let mut polled_at = Instant::now();
        let cluster_period = if may_be_moved {
            2 * POLL_PERIOD
        } else {
            CLUSTER_POLL_PERIOD
        };
        while dropped.recv_timeout(POLL_PERIOD) == Err(RecvTimeoutError::Timeout) {
            if servers.holds_topology() {
                continue;
            }
            let doubts = servers.take_doubts();
            follower.follow_names(&servers, doubts.is_some());
            if let Some(primary) = servers.pending_move() {
                follower.contacts = vec![primary];
                follower.client = None;
                follower.client = follower.refresh(&servers, None);
            }
            if !has_roles {
                continue;
            }
            let current = servers.topology();
            // A cluster is polled because a primary that hangs sends no redirect, and closes no connection.
            let is_due = servers.target.layout == Layout::Cluster
                && servers.target.watch
                && polled_at.elapsed() >= cluster_period;
            if is_due {
                polled_at = Instant::now();
            }
            let awaits_replica = servers.target.read_from != ReadFrom::Primary
                && current.members().len() < current.nodes.len();
            // Always poll a Sentinel, since a failover need not break any connection. Also poll
            // while a replica is missing, since nothing announces its return.
            if doubts.is_some() || has_sentinel || awaits_replica || is_due {
                follower.client = follower.refresh(&servers, doubts);
            }
        }
    });
    Some(alive)
}

struct Follower {
    /// The servers or Sentinels that can be asked for the topology. When one fails, the next is tried.
    contacts: Vec<Address>,
    client: Option<Client>,
    turn: usize,
    next_resolving: Instant,
    /// Whether a worker has met a failure since names were last resolved.
    has_failed: bool,
}

impl Follower {
    /// Resolves host names again after a failure or a reconnection, and publishes any change.
    fn follow_names(&mut self, servers: &Servers, has_failed: bool) {
        self.has_failed |= has_failed;
        if Instant::now() < self.next_resolving
            || !(servers.has_reconnected.swap(false, Relaxed) || self.has_failed)
        {
            return;
        }
        let current = servers.topology();
        let mut topology = (*current).clone();
        resolve_again(&mut topology, std::mem::take(&mut self.has_failed));
        if topology != *current {
            // This connection may still lead to the name's old address.
            self.client = None;
            servers.publish_topology(topology);
        }
        self.next_resolving = Instant::now() + RESOLVE_PERIOD;
    }

    fn connect(&mut self, servers: &Servers, current: &Topology) -> Option<Client> {
        let target = &servers.target;
        if target.layout == Layout::Cluster {
            self.contacts = current
                .nodes
                .iter()
                .map(|node| node.address.clone())
                .collect();
        }
        self.turn += 1;
        let mut client = contact(
            target,
            servers.tls.as_ref(),
            &self.contacts[self.turn % self.contacts.len()],
            SIDE_TIMEOUT,
        )
        .ok()?;
        if let (Layout::Sentinel(name), 1) = (&target.layout, self.contacts.len()) {
            self.contacts
                .extend(healthy_peers(&mut client, "SENTINELS", name).ok()?);
        }
        Some(client)
    }

    /// Fetches the topology and publishes any change. `doubts` is what [`Servers::take_doubts`] gave. Returns the
    /// connection if it worked.
    fn refresh(&mut self, servers: &Servers, doubts: Option<Vec<Address>>) -> Option<Client> {
        let target = &servers.target;
        let current = servers.topology();
        let mut client = self
            .client
            .take()
            .or_else(|| self.connect(servers, &current))?;
        // A node that is cut off from its cluster goes on describing the cluster as it was, so another is asked.
        if target.layout == Layout::Cluster && doubts.is_some() && says_cluster_is_down(&mut client)
        {
            return None;
        }
        let mut topology = fetch_topology(target, &mut client, current.nodes.clone()).ok()?;
        for address in doubts.unwrap_or_default() {
            // An address that does not resolve is left out, and redirects to it end as errors.
            let _ = find_or_add(target, &mut topology.nodes, address);
        }
        if topology != *current && confirm_primary(target, servers.tls.as_ref(), &topology).is_ok()
        {
            servers.publish_topology(topology);
        }
        Some(client)
    }
}

fn says_cluster_is_down(client: &mut Client) -> bool {
    let info = client
        .call(&["CLUSTER", "INFO"])
        .ok()
        .and_then(|reply| reply.text());
    info.is_some_and(|info| info.contains("cluster_state:fail"))
}
