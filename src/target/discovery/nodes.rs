//! Turns the addresses that servers announce into nodes of a topology.

use crate::error::Result;
use crate::plan::{Address, Target};
use crate::target::own_address::{MESH_HOST, check_is_ours};
use crate::target::resolve::endpoint_of;
use crate::target::topology::Node;

/// The index of a node, which is added if it is new.
pub fn find_or_add(target: &Target, nodes: &mut Vec<Node>, address: Address) -> Result<usize> {
    if let Some(index) = nodes.iter().position(|node| node.address == address) {
        return Ok(index);
    }
    check_is_ours(target, &address)?;
    let endpoint = endpoint_of(&address)?;
    nodes.push(Node::new(address, endpoint));
    Ok(nodes.len() - 1)
}

/// The address at which a client reaches a node that a server lists. A client stays out of the simulated network between
/// spawned nodes.
pub(super) fn address_of(host: &str, port: &str) -> Option<Address> {
    let host = if host.parse() == Ok(MESH_HOST) {
        "127.0.0.1"
    } else {
        host
    };
    Some(Address::tcp(host, port.parse().ok()?))
}
