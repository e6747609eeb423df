//! The generated operations that wait for each node.
//!
//! An operation is drawn first and then queued for its node, so that keys keep their distribution.

use std::collections::VecDeque;
use std::ops::{Index, IndexMut};

use super::super::links::{Pools, Symptom};
use crate::system::clock::Instant;
use crate::workload::Ticket;

const MIN_QUEUE: usize = 1024;
/// At a fixed rate a queue may grow large, so that a stalled node does not hold up the others.
const MIN_PACED_QUEUE: usize = 1 << 18;
/// How many draws in a row may be skipped because their node is down. After that, drawing waits,
/// since evidently no draws are going to healthy nodes.
const MAX_SKIPS: u32 = 4096;

/// An operation that is drawn and not yet sent.
#[derive(Debug, Clone, Copy)]
pub struct Drawn {
    pub ticket: Ticket,
    pub operation: usize,
    pub due: Option<Instant>,
}

#[derive(Default)]
pub struct NodeQueues {
    queues: Vec<VecDeque<Drawn>>,
    pipeline: usize,
    /// A queue is full at this length, or at two pipelines for each connection if that is more.
    least_limit: usize,
    /// With a request count to reach, a silent node is waited for until the timeout, since it may only be slow.
    waits_for_silent_nodes: bool,
    /// The node whose full queue holds up drawing.
    blocked_on: Option<usize>,
    /// How many draws in a row were skipped.
    skips: u32,
}

impl NodeQueues {
    pub fn new(pipeline: usize, is_paced: bool) -> NodeQueues {
        NodeQueues {
            pipeline,
            least_limit: if is_paced { MIN_PACED_QUEUE } else { MIN_QUEUE },
            ..NodeQueues::default()
        }
    }

    pub fn begin_pass(&mut self, has_count: bool) {
        self.waits_for_silent_nodes = has_count;
    }

    /// Takes in a new topology, which has this many nodes and may unblock drawing.
    pub fn resize(&mut self, nodes: usize) {
        self.queues.resize_with(nodes, VecDeque::new);
        self.blocked_on = None;
        self.skips = 0;
    }

    #[inline]
    pub fn are_empty(&self) -> bool {
        self.queues.iter().all(VecDeque::is_empty)
    }

    pub fn oldest_due(&self) -> Instant {
        let due = self.queues.iter().filter_map(|queue| queue.front()?.due);
        due.min().unwrap_or(Instant::NEVER)
    }

    pub fn drain(&mut self) -> impl Iterator<Item = Drawn> {
        self.queues.iter_mut().flat_map(|queue| queue.drain(..))
    }

    /// Returns false if the operation is skipped, since its node is down and has a full queue.
    #[inline]
    pub fn enqueue(&mut self, node: usize, drawn: Drawn, pools: &mut Pools, now: Instant) -> bool {
        // Operations are drawn in blocks, so more may arrive after one has filled a queue. Drawing must then stay blocked
        // on that queue, whichever nodes the later operations are for.
        let was_blocked = self.is_blocked(pools, now);
        let is_skipped = self.is_full(node, pools) && self.is_given_up(node, pools, now);
        if !is_skipped {
            self.queues[node].push_back(drawn);
        } else if pools[node].health.outage().is_none() {
            let cause = "it fell silent, so its share of the load was left unsent";
            pools[node].open_outage(Symptom::IgnoresRequests, cause, now);
        }
        if !was_blocked {
            self.skips = if is_skipped { self.skips + 1 } else { 0 };
            self.blocked_on = self.is_full(node, pools).then_some(node);
        }
        !is_skipped
    }

    /// Whether drawing must wait for a full queue.
    #[inline]
    pub fn is_blocked(&self, pools: &Pools, now: Instant) -> bool {
        let is_skippable = |node| self.is_given_up(node, pools, now) && self.skips < MAX_SKIPS;
        self.blocked_on
            .is_some_and(|node| self.is_full(node, pools) && !is_skippable(node))
    }

    /// Whether an operation that fell due now could be drawn.
    #[inline]
    pub fn can_take_more(&self, pools: &Pools) -> bool {
        let is_skipping = (1..MAX_SKIPS).contains(&self.skips);
        self.blocked_on
            .is_none_or(|node| !self.is_full(node, pools) || is_skipping)
    }

    /// Whether all recent draws were for this node, and were skipped because it is down.
    pub fn is_stuck_on(&self, node: usize) -> bool {
        self.blocked_on == Some(node) && self.skips >= MAX_SKIPS
    }

    #[inline]
    fn is_full(&self, node: usize, pools: &Pools) -> bool {
        let length = self.queues[node].len();
        length >= self.least_limit && length >= 2 * pools[node].size * self.pipeline
    }

    /// Whether to stop waiting for a node, so that the others stay loaded.
    fn is_given_up(&self, node: usize, pools: &Pools, now: Instant) -> bool {
        let health = &pools[node].health;
        health.outage().is_some() || (health.is_silent(now) && !self.waits_for_silent_nodes)
    }
}

impl Index<usize> for NodeQueues {
    type Output = VecDeque<Drawn>;

    #[inline]
    fn index(&self, node: usize) -> &VecDeque<Drawn> {
        &self.queues[node]
    }
}

impl IndexMut<usize> for NodeQueues {
    #[inline]
    fn index_mut(&mut self, node: usize) -> &mut VecDeque<Drawn> {
        &mut self.queues[node]
    }
}

#[cfg(test)]
mod tests {
    use super::super::super::tests::at;
    use super::*;
    use crate::plan::Span;

    const DRAWN: Drawn = Drawn {
        ticket: Ticket(0),
        operation: 0,
        due: None,
    };

    /// Two nodes, of which the first owes a reply since time 0 and has a full queue.
    fn with_full_queue(has_count: bool) -> (NodeQueues, Pools) {
        let mut pools = Pools::new(1, Span::ZERO);
        pools.set_loaded(2, &[0, 1]);
        pools[0].health.sent(1, at(0));
        let mut queues = NodeQueues::new(1, false);
        queues.resize(2);
        queues.begin_pass(has_count);
        assert!((0..MIN_QUEUE).all(|_| queues.enqueue(0, DRAWN, &mut pools, at(0))));
        (queues, pools)
    }

    #[test]
    fn a_slow_node_holds_up_drawing_and_a_silent_one_is_skipped() {
        let (mut queues, mut pools) = with_full_queue(false);
        assert!(queues.is_blocked(&pools, at(500)) && !queues.is_blocked(&pools, at(1500)));
        assert!(!queues.enqueue(0, DRAWN, &mut pools, at(1500)));
        assert!(queues.enqueue(1, DRAWN, &mut pools, at(1500)));
        assert!(pools[0].health.has(Symptom::IgnoresRequests));
    }

    #[test]
    fn a_full_queue_holds_up_drawing_although_later_draws_were_for_other_nodes() {
        let (mut queues, mut pools) = with_full_queue(false);
        pools[1].open_outage(Symptom::IgnoresRequests, "it is down", at(0));
        while queues.enqueue(1, DRAWN, &mut pools, at(0)) {}
        assert!(queues.is_blocked(&pools, at(500)) && !queues.can_take_more(&pools));
    }

    #[test]
    fn with_a_count_to_reach_silence_is_waited_out() {
        let (queues, pools) = with_full_queue(true);
        assert!(queues.is_blocked(&pools, at(1500)));
    }

    #[test]
    fn drawing_stops_when_every_draw_is_for_a_node_that_is_down() {
        let (mut queues, mut pools) = with_full_queue(false);
        while !queues.is_blocked(&pools, at(1500)) {
            queues.enqueue(0, DRAWN, &mut pools, at(1500));
        }
        assert!(queues.is_stuck_on(0));
        assert_eq!(queues[0].len(), MIN_QUEUE);
    }
}
