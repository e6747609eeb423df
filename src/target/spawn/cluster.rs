//! Joins fresh nodes into a cluster whose primaries have equal shares of the slots.

use std::time::Instant;

use super::error::SpawnError;
use super::mesh::peer_host;
use super::replication::port_of;
use super::waiting::WaitLimit;
use crate::plan::slots::initial_slots;
use crate::plan::{Address, Span, Target};
use crate::protocol::Value;
use crate::target::client::Client;
use crate::target::watch::setting;

const NODE_TIMEOUT: &str = "cluster-node-timeout";
/// However short its node timeout is, a primary that has joined a cluster waits this long before it takes keys.
const SHORTEST_REJOIN_DELAY: Span = Span::millis(500);

/// Forms the cluster, and waits until every node sees all of it. Replicas are dealt out to the primaries in turn.
pub(super) fn form(
    target: &Target,
    primaries: &[Address],
    replicas: &[Address],
    limit: &WaitLimit,
) -> Result<(), SpawnError> {
    let addresses = [primaries, replicas].concat();
    let mut nodes = Vec::new();
    for (index, address) in addresses.iter().enumerate() {
        let mut node = Client::connect(target, address, limit.timeout)?;
        if index < primaries.len() {
            let slots = initial_slots(index, primaries.len()).map(|slot| slot.to_string());
            cluster(&mut node, "ADDSLOTS", slots)?;
        }
        cluster(&mut node, "SET-CONFIG-EPOCH", [(index + 1).to_string()])?;
        // Meeting every node directly is quicker than waiting for gossip.
        for port in addresses[..index].iter().filter_map(Address::port) {
            cluster(&mut node, "MEET", [peer_host(target), port.to_string()])?;
        }
        nodes.push(node);
    }
    let since = Instant::now();
    for index in primaries.len()..nodes.len() {
        let id = cluster(&mut nodes[index % primaries.len()], "MYID", [])?;
        while !cluster(&mut nodes[index], "NODES", [])?.contains(&id) {
            limit.pause(since)?;
        }
        cluster(&mut nodes[index], "REPLICATE", [id])?;
    }
    // A primary votes only for a replica that it knows as one.
    for node in &mut nodes {
        while !is_ok(node)?
            || known_replicas(&cluster(node, "NODES", [])?) < replicas.len()
            || !knows_all_hosts(node)?
        {
            limit.pause(since)?;
        }
    }
    Ok(())
}

/// Joins a fresh node to a running cluster, as a replica of `primary` if one is given. Waits until it and these
/// `members` know each other.
pub(super) fn join(
    target: &Target,
    address: &Address,
    members: &[Address],
    primary: Option<&Address>,
    limit: &WaitLimit,
) -> Result<(), SpawnError> {
    let connect = |address| Client::connect(target, address, limit.timeout);
    let mut node = connect(address)?;
    let id = cluster(&mut node, "MYID", [])?;
    for member in members {
        cluster(&mut node, "MEET", [peer_host(target), port_of(member)])?;
    }
    let since = Instant::now();
    let mut primary_id = None;
    for member in members {
        let mut client = connect(member)?;
        let member_id = cluster(&mut client, "MYID", [])?;
        while !cluster(&mut client, "NODES", [])?.contains(&id)
            || !cluster(&mut node, "NODES", [])?.contains(&member_id)
        {
            limit.pause(since)?;
        }
        if Some(member) == primary {
            primary_id = Some(member_id);
        }
    }
    if primary_id.is_some() {
        return cluster(&mut node, "REPLICATE", primary_id).map(drop);
    }
    // A new primary refuses keys for its node timeout, or five seconds at most. That would only delay a reshard, so the
    // timeout is short until then. A server that may not be configured just takes longer.
    let usual_timeout = setting(&mut node, NODE_TIMEOUT)?;
    let far = target
        .spawn
        .as_ref()
        .map_or(Span::ZERO, |spawn| spawn.replica_rtt * 4);
    let short_timeout = SHORTEST_REJOIN_DELAY.max(far).div_floor(Span::MILLISECOND);
    if usual_timeout.is_some() {
        node.call(&["CONFIG", "SET", NODE_TIMEOUT, &short_timeout.to_string()])?;
    }
    while !is_ok(&mut node)? {
        limit.pause(since)?;
    }
    if let Some(millis) = usual_timeout {
        node.call(&["CONFIG", "SET", NODE_TIMEOUT, &millis])?;
    }
    Ok(())
}

/// Whether a node can tell clients where each other node is. Host names spread later than the nodes themselves, and
/// until then CLUSTER SLOTS has a question mark for them.
fn knows_all_hosts(node: &mut Client) -> Result<bool, SpawnError> {
    let ranges = node.demand(&["CLUSTER", "SLOTS"])?;
    let mut members = ranges.items().iter().flat_map(|range| range.items());
    let is_unknown = |member: &Value| member.items().first().and_then(Value::bytes) == Some(b"?");
    Ok(!members.any(is_unknown))
}

/// Whether a node holds the cluster to be ready for commands.
pub(super) fn is_ok(node: &mut Client) -> Result<bool, SpawnError> {
    Ok(cluster(node, "INFO", [])?.contains("cluster_state:ok"))
}

/// How many replicas a reply to CLUSTER NODES lists with their primary. Gossip tells that a node is a replica before it
/// tells whose, and until then its primary ignores its request to take over.
fn known_replicas(listed: &str) -> usize {
    let has_primary = |line: &&str| line.split(' ').nth(3).is_some_and(|primary| primary != "-");
    listed.lines().filter(has_primary).count()
}

/// Sends a CLUSTER subcommand, and returns the text of its reply.
pub(super) fn cluster(
    node: &mut Client,
    subcommand: &str,
    arguments: impl IntoIterator<Item = String>,
) -> Result<String, SpawnError> {
    let words: Vec<String> = ["CLUSTER".into(), subcommand.into()]
        .into_iter()
        .chain(arguments)
        .collect();
    Ok(node.demand(&words)?.text().unwrap_or_default())
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_replica_is_known_once_its_primary_is() {
        let listed = "a1 127.0.0.1:1@2 myself,master - 0 0 1 connected 0-16383\n\
                      b2 127.0.0.1:3@4 slave - 0 0 0 connected\n\
                      c3 127.0.0.1:5@6 slave a1 0 0 1 connected\n";
        assert_eq!(super::known_replicas(listed), 1);
    }
}
