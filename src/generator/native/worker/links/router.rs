//! Which node an operation goes to.

use std::sync::Arc;

use crate::generator::GroupContext;
use crate::plan::{Layout, ReadFrom, Streams};
use crate::target::topology::{Node, Placement, Topology};
use crate::workload::random::{below, mix};
use crate::workload::{Program, Ticket, TicketSeries};

pub struct Router {
    topology: Arc<Topology>,
    version: u64,
    /// This copy of the topology's placement learns from each MOVED at once.
    placement: Placement,
    primaries: Vec<usize>,
    /// For each primary, the nodes that serve reads of its keys.
    readers: Vec<Vec<usize>>,
    loaded: Vec<usize>,
    only_node: Option<usize>,
    /// Space to write routing keys in.
    keys: Vec<u8>,
}

impl Router {
    pub fn new(context: &GroupContext) -> Router {
        let version = context.run.servers.topology_version();
        let topology = context.topology();
        let target = &context.target;
        let loaded = topology.loaded(&context.program, target.read_from);
        // With a stream per connection, replica reads are always routed: if replicas fail, the last
        // reader has too few connections for one per stream.
        let may_skip_routing = target.layout != Layout::Cluster
            && (target.read_from == ReadFrom::Primary
                || context.group.data.streams == Streams::Shared);
        Router {
            version,
            placement: topology.placement.clone(),
            primaries: topology.primaries(),
            readers: (0..topology.nodes.len())
                .map(|node| topology.readers(node, target.read_from))
                .collect(),
            only_node: match loaded[..] {
                [node] if may_skip_routing => Some(node),
                _ => None,
            },
            loaded,
            topology,
            keys: Vec::new(),
        }
    }

    pub fn is_stale(&self, context: &GroupContext) -> bool {
        self.version != context.run.servers.topology_version()
    }

    pub fn topology(&self) -> &Topology {
        &self.topology
    }

    pub fn node(&self, index: usize) -> &Node {
        &self.topology.nodes[index]
    }

    pub fn loaded(&self) -> &[usize] {
        &self.loaded
    }

    /// The node that takes everything, when there is no choice to make.
    #[inline]
    pub fn only_node(&self) -> Option<usize> {
        self.only_node
    }

    pub fn learn(&mut self, slot: usize, node: usize) {
        if let Placement::Slots(owners) = &mut self.placement
            && let Some(owner) = owners.get_mut(slot)
        {
            *owner = node as u16;
        }
    }

    /// Draws the operation's key for each ticket in turn, and calls `found` with the primary node that holds that key.
    #[inline]
    pub fn find_primaries(
        &mut self,
        program: &Program,
        operation: usize,
        tickets: TicketSeries,
        mut found: impl FnMut(usize),
    ) {
        match (&self.placement, &program.operations[operation].key) {
            (Placement::One(_), _) | (_, None) => tickets
                .iter()
                .for_each(|ticket| found(self.primary_of(program, None, ticket.0))),
            (placement, Some(key)) => key.for_each(tickets, &mut self.keys, |key| {
                found(placement.primary_of(key, program.needs_tags))
            }),
        }
    }

    /// The node for a generated operation.
    pub fn route(
        &mut self,
        program: &Program,
        operation: usize,
        ticket: Ticket,
        is_usable: impl Fn(usize) -> bool,
    ) -> usize {
        let mut primary = 0;
        self.find_primaries(program, operation, ticket.consecutive(1), |found| {
            primary = found
        });
        let only_reads = program.operations[operation].read_only;
        self.node_for(primary, only_reads, ticket.0, is_usable)
    }

    /// The primary that holds a key. Without a key, a hash of `bits` picks one.
    #[inline]
    pub fn primary_of(&self, program: &Program, key: Option<&[u8]>, bits: u64) -> usize {
        match (&self.placement, key) {
            (Placement::One(node), _) => *node,
            (placement, Some(key)) => placement.primary_of(key, program.needs_tags),
            (_, None) => self.primaries[any_index(&self.primaries, bits)],
        }
    }

    /// The node that serves an operation on this primary's keys. Where several could serve a read, a hash of `bits`
    /// picks one, and one that `is_usable` is preferred.
    #[inline]
    pub fn node_for(
        &self,
        primary: usize,
        only_reads: bool,
        bits: u64,
        is_usable: impl Fn(usize) -> bool,
    ) -> usize {
        match &self.readers[primary][..] {
            _ if !only_reads => primary,
            [only] => *only,
            readers => {
                let first = any_index(readers, !bits);
                let mut candidates = readers[first..].iter().chain(&readers[..first]);
                *candidates
                    .find(|&&node| is_usable(node))
                    .unwrap_or(&readers[first])
            }
        }
    }
}

fn any_index(nodes: &[usize], bits: u64) -> usize {
    below(mix(bits), nodes.len() as u64) as usize
}

#[cfg(test)]
mod tests {
    use super::super::super::tests::{cluster_plan, context, topology};
    use super::*;
    use crate::workload::placement::slot;

    #[test]
    fn a_key_follows_a_move_before_the_topology_does() {
        let context = context(&cluster_plan("INCR a"));
        let (mut router, slot) = (Router::new(&context), slot(b"a"));
        assert_eq!(
            router.route(&context.program, 0, Ticket(0), |_| true),
            slot % 3
        );
        router.learn(slot, (slot + 1) % 3);
        assert_eq!(
            router.route(&context.program, 0, Ticket(0), |_| true),
            (slot + 1) % 3
        );
    }

    #[test]
    fn reads_avoid_a_replica_that_is_down() {
        let mut plan = cluster_plan("GET __key__");
        plan.target.read_from = ReadFrom::Replica;
        let mut topology = Topology {
            placement: Placement::One(0),
            ..topology(&plan)
        };
        topology.nodes[1..]
            .iter_mut()
            .for_each(|node| node.primary = Some(0));
        let context = context(&plan);
        context.run.servers.publish_topology(topology);
        let mut router = Router::new(&context);
        let mut readers = |is_usable: fn(usize) -> bool| {
            let route = |number| router.route(&context.program, 0, Ticket(number), is_usable);
            Vec::from_iter(
                (0..50)
                    .map(route)
                    .collect::<std::collections::BTreeSet<_>>(),
            )
        };
        assert_eq!(readers(|_| true), [1, 2]);
        assert_eq!(readers(|node| node != 1), [2]);
    }
}
