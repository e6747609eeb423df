//! Joins fresh nodes into a cluster of primaries with equal shares of the slots.

use std::time::Instant;

use super::Patience;
use crate::plan::{Address, Part, Target};
use crate::target::client::Client;

const SLOTS: u64 = 16384;

pub(super) fn form(
    target: &Target,
    addresses: &[Address],
    patience: &Patience,
) -> Result<(), String> {
    let mut nodes = Vec::new();
    for (index, address) in addresses.iter().enumerate() {
        let mut node =
            Client::connect(target, address, patience.limit).map_err(|cause| cause.to_string())?;
        let slots = Part::nth(index, addresses.len())
            .range(SLOTS)
            .map(|slot| slot.to_string());
        cluster(&mut node, "ADDSLOTS", slots)?;
        cluster(&mut node, "SET-CONFIG-EPOCH", [(index + 1).to_string()])?;
        // Meeting every node directly is quicker than waiting for gossip.
        for port in addresses[..index].iter().filter_map(Address::port) {
            cluster(&mut node, "MEET", ["127.0.0.1".into(), port.to_string()])?;
        }
        nodes.push(node);
    }
    let since = Instant::now();
    for node in &mut nodes {
        while !cluster(node, "INFO", [])?.contains("cluster_state:ok") {
            patience.pause(since)?;
        }
    }
    Ok(())
}

fn cluster(
    node: &mut Client,
    subcommand: &str,
    arguments: impl IntoIterator<Item = String>,
) -> Result<String, String> {
    let words: Vec<String> = ["CLUSTER".into(), subcommand.into()]
        .into_iter()
        .chain(arguments)
        .collect();
    node.demand(&words)
        .map(|reply| reply.text().unwrap_or_default())
        .map_err(|cause| cause.to_string())
}
