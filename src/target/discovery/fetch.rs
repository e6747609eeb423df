//! Fetches the topology once, in the way that suits the target's layout.

use std::time::Duration;

use super::cluster::{add_unlisted_replicas, cluster_slots};
use super::nodes::find_or_add;
use super::primary::ask_primary;
use super::sentinel::{ask_sentinel, confirm_primary, contact};
use crate::error::Result;
use crate::plan::{Address, Layout, ReadFrom, Target};
use crate::target::client::{Client, reach};
use crate::target::tls;
use crate::target::topology::{Endpoint, Node, Placement, Topology};
use crate::workload::placement::Ring;

/// The topology that consists of just the addresses that the user gave, with an endpoint for each.
pub fn fixed(target: &Target, endpoints: impl Iterator<Item = Endpoint>) -> Topology {
    let node = |(address, endpoint): (&Address, _)| Node::new(address.clone(), endpoint);
    Topology {
        nodes: target.addresses.iter().zip(endpoints).map(node).collect(),
        placement: if target.layout == Layout::Shards {
            Placement::Ring(Ring::new(&target.addresses))
        } else {
            Placement::One(0)
        },
    }
}

pub fn discover(target: &Target, timeout: Duration) -> Result<Topology> {
    if target.layout == Layout::Shards
        || (target.layout == Layout::Single && target.read_from == ReadFrom::Primary)
    {
        let endpoints = target
            .addresses
            .iter()
            .map(|address| reach(address, timeout).map(|(_, endpoint)| endpoint));
        return Ok(fixed(
            target,
            endpoints.collect::<Result<Vec<_>>>()?.into_iter(),
        ));
    }
    let tls = tls::configure(target)?;
    let mut client = contact(target, tls.as_ref(), &target.address(), timeout)?;
    let topology = fetch_topology(target, &mut client, Vec::new())?;
    confirm_primary(target, tls.as_ref(), &topology)?;
    Ok(topology)
}

/// Asks for the present roles. The `nodes` that were found earlier keep their indexes.
pub(super) fn fetch_topology(
    target: &Target,
    client: &mut Client,
    mut nodes: Vec<Node>,
) -> Result<Topology> {
    let earlier = nodes.clone();
    nodes.iter_mut().for_each(|node| node.primary = None);
    let (primary, replicas) = match &target.layout {
        Layout::Cluster => {
            let mut topology = cluster_slots(target, client, nodes)?;
            if target.read_from != ReadFrom::Primary {
                add_unlisted_replicas(target, client, &earlier, &mut topology)?;
            }
            return Ok(topology);
        }
        Layout::Sentinel(name) => ask_sentinel(client, name)?,
        _ => (client.address.clone(), ask_primary(target, client)?),
    };
    let primary = find_or_add(target, &mut nodes, primary)?;
    if target.read_from != ReadFrom::Primary {
        for replica in replicas {
            let replica = find_or_add(target, &mut nodes, replica)?;
            if replica != primary {
                nodes[replica].primary = Some(primary);
            }
        }
    }
    Ok(Topology {
        nodes,
        placement: Placement::One(primary),
    })
}
