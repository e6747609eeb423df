//! Asks a node of a cluster for its slots and replicas.

use super::nodes::{address_of, find_or_add};
use crate::error::{Result, failed};
use crate::plan::Target;
use crate::plan::setting::CLUSTER;
use crate::plan::slots::SLOTS;
use crate::protocol::Value;
use crate::target::client::Client;
use crate::target::topology::{Node, Placement, Topology};
use crate::target::watch::info_fields;

/// Reads the topology from CLUSTER SLOTS alone, as client libraries do. The given `nodes` keep their indexes.
pub fn cluster_slots(
    target: &Target,
    client: &mut Client,
    mut nodes: Vec<Node>,
) -> Result<Topology> {
    let asked = client.address.clone();
    let reply = client.call(&["CLUSTER", "SLOTS"])?;
    if let Some(error) = reply.error() {
        return Err(failed!(
            "{asked} does not describe a cluster ({error}); leave out {CLUSTER}"
        ));
    }
    let malformed = || {
        failed!(
            "the answer of {asked} to CLUSTER SLOTS is malformed; leave out {CLUSTER} if it is none"
        )
    };
    let mut owners = vec![None; SLOTS];
    for range in reply.items() {
        let [first, last, members @ ..] = range.items() else {
            return Err(malformed());
        };
        let mut primary = None;
        for member in members {
            let [host, port, rest @ ..] = member.items() else {
                return Err(malformed());
            };
            let host = match host.text().unwrap_or_default().as_str() {
                // A node that does not know its address is at the host that we asked.
                "" => asked.host().map(Into::into),
                // A node that lacks the host name it should announce still has an IP address.
                "?" => rest
                    .get(1)
                    .and_then(|metadata| info_fields(metadata).remove("ip")),
                named => Some(named.to_owned()),
            };
            let address = host
                .zip(port.text())
                .and_then(|(host, port)| address_of(&host, &port))
                .ok_or_else(malformed)?;
            let index = find_or_add(target, &mut nodes, address)?;
            nodes[index].id = rest.first().and_then(Value::text).unwrap_or_default();
            nodes[index].primary = primary;
            primary.get_or_insert(index);
        }
        let slots = first
            .integer()
            .zip(last.integer())
            .and_then(|(first, last)| owners.get_mut(first as usize..=last as usize));
        slots
            .ok_or_else(malformed)?
            .fill(primary.map(|index| index as u16));
    }
    // A slot without an owner goes to any node, whose error then says so.
    let Some(&any) = owners.iter().flatten().next() else {
        return Err(failed!(
            "the cluster at {asked} has no slots assigned; create it with redis-cli --cluster create"
        ));
    };
    Ok(Topology {
        nodes,
        placement: Placement::Slots(
            owners
                .into_iter()
                .map(|owner| owner.unwrap_or(any))
                .collect(),
        ),
    })
}

/// Adds the replicas that only CLUSTER SHARDS lists: CLUSTER SLOTS omits one until it has copied
/// something. They may still be loading, so new ones are added only before a run, which waits for
/// them. During a run, only those already in use are kept.
pub(super) fn add_unlisted_replicas(
    target: &Target,
    client: &mut Client,
    earlier: &[Node],
    topology: &mut Topology,
) -> Result<()> {
    for shard in client.call(&["CLUSTER", "SHARDS"])?.items() {
        let listed = shard
            .pairs()
            .into_iter()
            .find(|(name, _)| name.bytes() == Some(b"nodes"));
        let members: Vec<_> = listed
            .iter()
            .flat_map(|(_, nodes)| nodes.items())
            .map(info_fields)
            .collect();
        let is_member = |&node: &usize| {
            members
                .iter()
                .any(|member| member.get("id") == Some(&topology.nodes[node].id))
        };
        let Some(primary) = topology.primaries().into_iter().find(is_member) else {
            continue;
        };
        for member in &members {
            let field = |name: &str| {
                member
                    .get(name)
                    .map(String::as_str)
                    .filter(|text| !["", "?"].contains(text))
            };
            let port = match target.tls {
                Some(_) => field("tls-port").or(field("port")),
                None => field("port"),
            };
            let host = field("endpoint").or(field("ip")).or(client.address.host());
            let Some(address) = host
                .zip(port)
                .and_then(|(host, port)| address_of(host, port))
            else {
                continue;
            };
            let is_up = field("role") == Some("replica")
                && matches!(field("health"), Some("online" | "loading"));
            let was_reading =
                |node: &Node| node.address == address && node.primary == Some(primary);
            if is_up && (earlier.is_empty() || earlier.iter().any(was_reading)) {
                let replica = find_or_add(target, &mut topology.nodes, address)?;
                topology.nodes[replica].id = field("id").unwrap_or_default().into();
                topology.nodes[replica].primary = Some(primary);
            }
        }
    }
    Ok(())
}
