//! Keeps the load of a spawned run on the servers that respbench started.

use std::net::Ipv4Addr;

use super::topology::{Endpoint, resolve};
use crate::error::{Result, failed};
use crate::plan::{Address, Target};

/// The loopback address at which spawned nodes reach each other, if a simulated network lies between them. Each node's
/// port is the same there as at 127.0.0.1, where clients reach the node directly.
pub const MESH_HOST: Ipv4Addr = Ipv4Addr::new(127, 82, 66, 1);

/// Refuses an address that is not one of the servers that respbench started, if the target is such a deployment.
/// A Sentinel, a cluster or a redirect can name any server at all.
pub fn check_is_ours(target: &Target, address: &Address) -> Result<()> {
    let started = &target.started_nodes;
    if started.is_empty() || started.contains(address) {
        return Ok(());
    }
    // A node may announce itself by a name, such as localhost, for the sake of its certificate.
    let is_ours = |endpoint: &Endpoint| match endpoint {
        Endpoint::Tcp(socket) => {
            let ip = socket.ip();
            (ip == Ipv4Addr::LOCALHOST || ip == std::net::Ipv6Addr::LOCALHOST)
                && started
                    .iter()
                    .any(|node| node.port() == Some(socket.port()))
        }
        Endpoint::Unix(_) => false,
    };
    if resolve(address).is_ok_and(|endpoints| endpoints.iter().all(is_ours)) {
        return Ok(());
    }
    Err(failed!(
        "the spawned servers announce {address}, which respbench did not start, so nothing is sent there"
    ))
}
