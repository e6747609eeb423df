//! How a group's connections and streams are divided among its workers.

use std::ops::Range;

use super::GroupContext;
use crate::plan::{Part, Streams};

/// One worker's share.
#[derive(Debug, Clone)]
pub struct Assignment {
    pub thread: Part,
    /// Each node that it connects to from the start, with the number of connections.
    pub connections: Vec<(usize, u64)>,
    /// Its streams, when each connection has one.
    pub streams: Range<u64>,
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
}

/// Deals the connections out evenly. To send, every thread needs at least one to every node.
pub fn assignments(context: &GroupContext, threads: usize) -> Vec<Assignment> {
    let (load, nodes) = (&context.group.load, context.nodes());
    let asked = load.own_part().share(load.connections.into());
    let sends = context.group.source.sends();
    // A stream or a subscriber belongs to one thread, so a thread without any would have nothing to do.
    let shares_work = sends && context.plan.workload.streams == Streams::Shared;
    let threads = if shares_work {
        threads
    } else {
        threads.min(asked as usize)
    };
    let total = if sends {
        asked.max((threads * nodes.len()) as u64)
    } else {
        asked
    };

    let mut assignments: Vec<_> = (0..threads)
        .map(|index| Part::nth(index, threads))
        .map(|thread| Assignment {
            thread,
            connections: Vec::new(),
            streams: thread.range(asked),
        })
        .collect();
    let mut dealt = 0;
    for (place, &node) in nodes.iter().enumerate() {
        let for_node = Part::nth(place, nodes.len()).share(total);
        for offset in 0..threads {
            let count = Part::nth(offset, threads).share(for_node);
            assignments[(dealt + offset) % threads]
                .connections
                .push((node, count));
        }
        dealt += for_node as usize;
    }
    assignments
}
