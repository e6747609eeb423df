//! Which spawned nodes belong to each shard, and which role each of them has now.

use std::sync::Arc;

use super::deployment::Spawned;
use super::fault_error::FaultError;
use crate::plan::Address;
use crate::plan::drill::{Role, Victim};
use crate::target::Servers;

/// Nodes are named by their index among the spawned ones. The roles are those of the load's topology.
pub(super) struct Roles {
    spawned: Arc<Spawned>,
    servers: Arc<Servers>,
    /// The nodes of each shard. The first of them began as its primary.
    pub shards: Vec<Vec<usize>>,
}

impl Roles {
    pub fn new(spawned: Arc<Spawned>, servers: Arc<Servers>) -> Roles {
        let shards = (0..spawned.shards).map(|shard| spawned.members(shard).collect());
        Roles {
            shards: shards.collect(),
            spawned,
            servers,
        }
    }

    pub fn address(&self, node: usize) -> Address {
        self.spawned.nodes[node].address.clone()
    }

    /// The nodes of all the shards.
    pub fn members(&self) -> impl Iterator<Item = usize> {
        self.shards.iter().flatten().copied()
    }

    /// The first of the spare nodes that has not been added to a shard.
    pub fn next_spare(&self) -> usize {
        self.members().count()
    }

    pub fn shard_of(&self, node: usize) -> usize {
        let shard = self.shards.iter().position(|nodes| nodes.contains(&node));
        shard.unwrap_or_default()
    }

    pub fn primary_of(&self, shard: usize) -> usize {
        let topology = self.servers.topology();
        let is_primary = |&node: &usize| {
            topology
                .find(&self.address(node))
                .is_some_and(|at| topology.primaries().contains(&at))
        };
        let nodes = &self.shards[shard];
        nodes.iter().copied().find(is_primary).unwrap_or(nodes[0])
    }

    pub fn replicas_of(&self, shard: usize) -> Vec<usize> {
        let primary = self.primary_of(shard);
        let nodes = self.shards[shard].iter().copied();
        nodes.filter(|&node| node != primary).collect()
    }

    /// The node that has this role and number now.
    pub fn find(&self, victim: Victim) -> Result<usize, FaultError> {
        let shards = 0..self.shards.len();
        let all: Vec<_> = match victim.role {
            Role::Primary => shards.map(|shard| self.primary_of(shard)).collect(),
            Role::Replica => shards.flat_map(|shard| self.replicas_of(shard)).collect(),
        };
        let node = all.get(victim.number - 1);
        node.copied().ok_or(FaultError::NoSuchServer(victim))
    }
}
