//! How a group's connections and streams are divided among its workers.

use std::cmp::Reverse;
use std::ops::Range;

use super::GroupContext;
use crate::plan::{Part, Streams};

/// One worker's share.
#[derive(Debug, Clone)]
pub struct Assignment {
    pub thread: Part,
    /// Each node that the worker connects to from the start, with the number of connections.
    pub connections: Vec<(usize, u64)>,
    /// The numbers of the worker's streams of tickets, when each connection has a stream of its own.
    pub streams: Range<u64>,
    /// For each entry of `connections`, the rank of that pool among the pools of all threads, largest first.
    ranks: Vec<u64>,
}

impl Assignment {
    /// A node that joins later gets as many connections as the first node.
    pub fn connections_to(&self, node: usize) -> usize {
        let assigned = self
            .connections
            .iter()
            .find(|&&(assigned, _)| assigned == node);
        assigned
            .or(self.connections.first())
            .map_or(1, |&(_, count)| count as usize)
    }

    /// How many of the worker's connections to the node are open when the group has `level` in all. No
    /// pool is left without a connection, or its share of the operations would wait.
    pub fn open_to(&self, node: usize, level: u64) -> usize {
        let position = self
            .connections
            .iter()
            .position(|&(assigned, _)| assigned == node);
        let pools = self.ranks.len() * self.thread.of as usize;
        let pool = Part::nth(self.ranks[position.unwrap_or(0)] as usize, pools);
        pool.share(level).max(level.min(1)) as usize
    }
}

/// Deals the connections out evenly. To send, every thread needs at least one to every node.
pub fn assignments(context: &GroupContext, threads: usize) -> Vec<Assignment> {
    let nodes = context.nodes();
    let asked = context.plan().local_connections();
    let sends = context.is_in_ledger();
    // A stream or a subscriber belongs to one thread, so a thread without any would have nothing to do.
    let shares_work = sends && context.group.data.streams == Streams::Shared;
    let threads = if shares_work {
        threads
    } else {
        threads.min(asked as usize)
    };
    let total = if sends {
        asked.max((threads * nodes.len()) as u64)
    } else if context.listens_everywhere() {
        asked * nodes.len() as u64
    } else {
        asked
    };

    let mut assignments: Vec<_> = (0..threads)
        .map(|index| Part::nth(index, threads))
        .map(|thread| Assignment {
            thread,
            connections: Vec::new(),
            streams: thread.range(asked),
            ranks: vec![0; nodes.len()],
        })
        .collect();
    let mut dealt = 0;
    for (position, &node) in nodes.iter().enumerate() {
        let for_node = Part::nth(position, nodes.len()).share(total);
        for offset in 0..threads {
            let count = Part::nth(offset, threads).share(for_node);
            assignments[(dealt + offset) % threads]
                .connections
                .push((node, count));
        }
        // A subscriber's connections to all the nodes are on one thread.
        if !context.listens_everywhere() {
            dealt += for_node as usize;
        }
    }
    let mut pools: Vec<_> = (0..nodes.len())
        .flat_map(|position| (0..threads).map(move |thread| (thread, position)))
        .collect();
    pools.sort_by_key(|&(thread, position)| Reverse(assignments[thread].connections[position].1));
    for (rank, (thread, position)) in (0..).zip(pools) {
        assignments[thread].ranks[position] = rank;
    }
    assignments
}
