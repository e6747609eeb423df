//! Turns the addresses that servers announce into nodes of a topology.

use crate::error::Result;
use crate::plan::{Address, Target};
use crate::target::own_address::check_is_ours;
use crate::target::resolve::endpoint_of;
use crate::target::topology::Node;

/// The index of a node, which is added if it is new.
pub(super) fn find_or_add(
    target: &Target,
    nodes: &mut Vec<Node>,
    address: Address,
) -> Result<usize> {
    if let Some(index) = nodes.iter().position(|node| node.address == address) {
        return Ok(index);
    }
    check_is_ours(target, &address)?;
    let endpoint = endpoint_of(&address)?;
    nodes.push(Node::new(address, endpoint));
    Ok(nodes.len() - 1)
}

pub(super) fn address_of(host: &str, port: &str) -> Option<Address> {
    Some(Address::tcp(host, port.parse().ok()?))
}
