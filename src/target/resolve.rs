//! Turns host names into addresses, and notices when a name has moved, as in a managed failover.

use std::net::IpAddr;

use super::client::{SIDE_TIMEOUT, dial};
use super::topology::{Endpoint, Topology, resolve};
use crate::error::{Result, failed};
use crate::plan::Address;

/// Whether the host is a name rather than an IP address, so that it may resolve differently later.
pub fn is_name(address: &Address) -> bool {
    address
        .host()
        .is_some_and(|host| host.parse::<IpAddr>().is_err())
}

/// Picks the first endpoint that accepts a connection, or else the first of all. A single endpoint is not tried.
fn choose(mut endpoints: Vec<Endpoint>) -> Option<Endpoint> {
    let answering = endpoints
        .iter()
        .position(|endpoint| endpoints.len() == 1 || dial(endpoint, SIDE_TIMEOUT).is_ok());
    (!endpoints.is_empty()).then(|| endpoints.swap_remove(answering.unwrap_or(0)))
}

pub fn endpoint_of(address: &Address) -> Result<Endpoint> {
    choose(resolve(address)?)
        .ok_or_else(|| failed!("cannot resolve {address}; check its host name"))
}

/// Resolves each name again. A node stays where it is while its name still leads there and, if there was a
/// failure, it still takes connections.
pub fn resolve_again(topology: &mut Topology, has_failed: bool) {
    for node in topology
        .nodes
        .iter_mut()
        .filter(|node| is_name(&node.address))
    {
        let mut endpoints = resolve(&node.address).unwrap_or_default();
        if has_failed || !endpoints.contains(&node.endpoint) {
            endpoints.sort_by_key(|endpoint| *endpoint != node.endpoint);
            node.endpoint = choose(endpoints).unwrap_or_else(|| node.endpoint.clone());
        }
    }
}
