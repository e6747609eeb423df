//! Puts a simulated network between spawned nodes and Sentinels, without root and without changing the host's network.
//!
//! Linux answers on all of 127.0.0.0/8. Each node listens on 127.0.0.1 as always, and tells its peers that it is at
//! [`MESH_HOST`], where a relay listens on the same port. Each node also opens its connections from a loopback address of
//! its own, by which the relay knows whose they are. Clients go on using 127.0.0.1.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use super::error::SpawnError;
use super::port::CLUSTER_BUS_OFFSET;
use super::program::LOOPBACK;
use crate::plan::{Layout, Network, Spawn, Target};
use crate::target::network::{Relay, Route, Simulation};
use crate::target::own_address::MESH_HOST;
use crate::target::topology::Endpoint;

/// In a node's command line, this stands for the address from which it opens connections.
pub(super) const SOURCE_PLACEHOLDER: &str = "{source-address}";

/// The address from which the node on this port opens its connections.
pub(super) fn source_address(port: u16) -> Ipv4Addr {
    let [high, low] = port.to_be_bytes();
    Ipv4Addr::new(127, 83, high, low)
}

/// The host at which the target's nodes reach each other.
pub(super) fn peer_host(target: &Target) -> String {
    match target.spawn.as_ref().is_some_and(Spawn::is_meshed) {
        true => MESH_HOST.to_string(),
        false => LOOPBACK.into(),
    }
}

/// The options that make a server reach its peers, and be reached by them, through the relay.
pub(super) fn options(target: &Target) -> Vec<String> {
    let host = peer_host(target);
    let mut options = vec![
        "--bind-source-addr",
        SOURCE_PLACEHOLDER,
        "--replica-announce-ip",
        &host,
    ];
    if target.layout == Layout::Cluster {
        // Nodes use each other's announced IP address, and send clients to the announced host name.
        options.extend([
            "--cluster-announce-ip",
            &host,
            "--cluster-announce-hostname",
            LOOPBACK,
        ]);
        options.extend(["--cluster-preferred-endpoint-type", "hostname"]);
    }
    options.into_iter().map(String::from).collect()
}

pub(super) fn start(spawn: &Spawn) -> Result<Relay, SpawnError> {
    let simulation = Arc::new(Simulation::new(Network {
        rtt: spawn.replica_rtt,
        ..Network::default()
    }));
    // Spinning would take a core from the nodes, for a precision that their links do not need.
    Relay::start(simulation, false, || {}).map_err(SpawnError::NoMesh)
}

/// Makes the relay carry the connections to the node on this port, and to its cluster bus.
pub(super) fn add_node(relay: &Relay, port: u16) -> Result<(), SpawnError> {
    let on_loopback = |port| Endpoint::Tcp((Ipv4Addr::LOCALHOST, port).into());
    for listened in [port, port + CLUSTER_BUS_OFFSET] {
        let route = Route {
            destination: on_loopback(listened),
            node: on_loopback(port),
            node_source: Some(source_address(port).into()),
        };
        relay
            .listen(SocketAddr::from((MESH_HOST, listened)), route)
            .map_err(SpawnError::NoMesh)?;
    }
    Ok(())
}
