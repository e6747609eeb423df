//! A pool for each node: its connections, and the operations that wait for them.
//!
//! An operation is drawn first and then queued for its node, so that keys keep their distribution.

use std::collections::VecDeque;
use std::ops::{Index, IndexMut, Range};

use super::connection::{Connection, State};
use super::health::{NodeHealth, Symptom};
use super::job::Job;
use crate::plan::Span;
use crate::system::clock::Instant;
use crate::workload::Ticket;

pub const MIN_QUEUE: usize = 1024;
/// The queue limit at a fixed rate: large, so that a stalled node does not hold up the others.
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
pub struct Pool {
    pub queue: VecDeque<Drawn>,
    pub retries: VecDeque<Job>,
    /// Connections with room and nothing to send.
    pub idle: VecDeque<usize>,
    /// How many connections it has, and how many of them are ready.
    pub size: usize,
    pub ready: usize,
    /// The number of its first connection. The others follow it.
    pub first: usize,
    /// Whether the topology sends load here.
    pub is_loaded: bool,
    pub health: NodeHealth,
}

impl Pool {
    /// Whether to route to this node. During an outage, only when it is connected and has nothing
    /// pending, since it takes a reply to end the outage.
    pub fn is_routable(&self) -> bool {
        self.health.outage().is_none()
            || (self.ready > 0 && self.health.unanswered() == 0 && self.queue.is_empty())
    }

    pub fn connections(&self) -> Range<usize> {
        self.first..self.first + self.size
    }

    pub fn has_work(&self) -> bool {
        !self.queue.is_empty() || !self.retries.is_empty()
    }

    pub fn remove_idle(&mut self, id: usize) {
        self.idle.retain(|&other| other != id);
    }

    /// A node that takes no load has no outages.
    pub fn open_outage(&mut self, symptom: Symptom, cause: &str, now: Instant) {
        if self.is_loaded {
            self.health.open_outage(symptom, cause, now);
        }
    }

    /// What the failure of a connection says of its node: nothing, while the node answers on others.
    pub fn diagnose(
        &self,
        failed: &Connection,
        timed_out_after: Option<Span>,
        now: Instant,
    ) -> Option<Symptom> {
        let was_ready = failed.state == State::Ready;
        let is_silent =
            timed_out_after.is_some_and(|timeout| self.health.silence(now) >= timeout / 2);
        let fails_again = self
            .health
            .outage()
            .is_some_and(|outage| failed.opened_at > outage.start);
        match self.ready {
            _ if was_ready && (is_silent || fails_again) => Some(Symptom::IgnoresRequests),
            0 if was_ready => Some(Symptom::Disconnected),
            0 => Some(Symptom::RefusesConnections),
            _ => None,
        }
    }

    /// The oldest retry, if it is stuck: it has timed out, or more than `most` wait for a node that is down.
    pub fn pop_stuck_retry(&mut self, most: usize, timeout: Span, now: Instant) -> Option<Job> {
        let is_down = self.ready == 0 || self.health.is_silent(now);
        let is_crowded = self.retries.len() > most;
        self.retries
            .pop_front_if(|job| is_down && (is_crowded || now >= job.sent + timeout))
    }
}

pub struct Pools {
    all: Vec<Pool>,
    pipeline: usize,
    least_queue: usize,
    planned_silence: Span,
    /// Set when there is a request count to reach. A silent node is then waited for until the
    /// timeout, since it may only be slow.
    waits_for_silent_nodes: bool,
    /// The node whose full queue holds up drawing.
    blocked_on: Option<usize>,
    skips: u32,
    concurrency: u64,
}

impl Pools {
    pub fn new(pipeline: usize, is_paced: bool, planned_silence: Span) -> Pools {
        Pools {
            planned_silence,
            all: Vec::new(),
            pipeline,
            least_queue: if is_paced { MIN_PACED_QUEUE } else { MIN_QUEUE },
            waits_for_silent_nodes: false,
            blocked_on: None,
            skips: 0,
            concurrency: 0,
        }
    }

    pub fn begin_pass(&mut self, has_count: bool) {
        self.waits_for_silent_nodes = has_count;
    }

    /// Takes in a topology of this many nodes.
    pub fn set_loaded(&mut self, nodes: usize, loaded: &[usize]) {
        let new_pool = |node| Pool {
            health: NodeHealth::new(node).allowing(self.planned_silence),
            ..Pool::default()
        };
        self.all.extend((self.all.len()..nodes).map(new_pool));
        for (node, pool) in self.all.iter_mut().enumerate() {
            pool.is_loaded = loaded.contains(&node);
        }
        self.blocked_on = None;
        self.skips = 0;
    }

    #[inline]
    pub fn nodes(&self) -> Range<usize> {
        0..self.all.len()
    }

    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = &Pool> {
        self.all.iter()
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Pool> {
        self.all.iter_mut()
    }

    /// The most that a closed loop leaves unfinished: a pipeline for each connection that takes load.
    #[inline]
    pub fn concurrency(&self) -> u64 {
        self.concurrency
    }

    /// Recomputes the concurrency. Operations stuck on a silent node that has lost its keys are
    /// added on top, so that they do not reduce the load on the node that took over.
    pub fn count_concurrency(&mut self, now: Instant) {
        let places = |pool: &Pool| match pool.is_loaded {
            true => (pool.size * self.pipeline) as u64,
            false if pool.health.is_silent(now) => pool.health.unanswered(),
            false => 0,
        };
        self.concurrency = self.all.iter().map(places).sum();
    }

    /// False if the operation is skipped, since its node is down and has a full queue.
    pub fn enqueue(&mut self, node: usize, drawn: Drawn, now: Instant) -> bool {
        let is_skipped = self.is_full(node) && self.is_given_up(node, now);
        let pool = &mut self.all[node];
        if is_skipped {
            self.skips += 1;
            if pool.health.outage().is_none() {
                let cause = "it fell silent, so its share of the load was left unsent";
                pool.open_outage(Symptom::IgnoresRequests, cause, now);
            }
        } else {
            self.skips = 0;
            pool.queue.push_back(drawn);
        }
        self.blocked_on = self.is_full(node).then_some(node);
        !is_skipped
    }

    /// Whether drawing must wait for a full queue.
    pub fn is_blocked(&self, now: Instant) -> bool {
        let is_skippable = |node| self.is_given_up(node, now) && self.skips < MAX_SKIPS;
        self.blocked_on
            .is_some_and(|node| self.is_full(node) && !is_skippable(node))
    }

    /// Whether an operation that fell due now could be drawn, and might be sent.
    #[inline]
    pub fn could_take_more(&self) -> bool {
        let is_skipping = !self.skips.is_multiple_of(MAX_SKIPS);
        self.all
            .iter()
            .any(|pool| pool.is_loaded && !pool.idle.is_empty())
            && self
                .blocked_on
                .is_none_or(|node| !self.is_full(node) || is_skipping)
    }

    /// The node that all recent draws were for, if it is down.
    pub fn stuck_on(&self) -> Option<usize> {
        self.blocked_on.filter(|_| self.skips >= MAX_SKIPS)
    }

    fn is_full(&self, node: usize) -> bool {
        let pool = &self.all[node];
        pool.queue.len() >= self.least_queue.max(2 * pool.size * self.pipeline)
    }

    /// Whether to stop waiting for a node, so that the others stay loaded.
    fn is_given_up(&self, node: usize, now: Instant) -> bool {
        let health = &self.all[node].health;
        health.outage().is_some() || (health.is_silent(now) && !self.waits_for_silent_nodes)
    }
}

impl Index<usize> for Pools {
    type Output = Pool;

    #[inline]
    fn index(&self, node: usize) -> &Pool {
        &self.all[node]
    }
}

impl IndexMut<usize> for Pools {
    #[inline]
    fn index_mut(&mut self, node: usize) -> &mut Pool {
        &mut self.all[node]
    }
}

#[cfg(test)]
mod tests {
    use super::super::tests::at;
    use super::*;

    const DRAWN: Drawn = Drawn {
        ticket: Ticket(0),
        operation: 0,
        due: None,
    };

    /// Two nodes, of which the first owes a reply since time 0 and has a full queue.
    fn with_full_queue(has_count: bool) -> Pools {
        let mut pools = Pools::new(1, false, Span::ZERO);
        pools.set_loaded(2, &[0, 1]);
        pools.begin_pass(has_count);
        pools[0].health.sent(1, at(0));
        assert!((0..MIN_QUEUE).all(|_| pools.enqueue(0, DRAWN, at(0))));
        pools
    }

    #[test]
    fn a_slow_node_holds_up_drawing_and_a_silent_one_is_skipped() {
        let mut pools = with_full_queue(false);
        assert!(pools.is_blocked(at(500)) && !pools.is_blocked(at(1500)));
        assert!(!pools.enqueue(0, DRAWN, at(1500)) && pools.enqueue(1, DRAWN, at(1500)));
        assert!(pools[0].health.has(Symptom::IgnoresRequests));
    }

    #[test]
    fn with_a_count_to_reach_silence_is_waited_out() {
        assert!(with_full_queue(true).is_blocked(at(1500)));
    }

    #[test]
    fn drawing_stops_when_every_draw_is_for_a_node_that_is_down() {
        let mut pools = with_full_queue(false);
        while !pools.is_blocked(at(1500)) {
            pools.enqueue(0, DRAWN, at(1500));
        }
        assert_eq!(
            (pools.stuck_on(), pools[0].queue.len()),
            (Some(0), MIN_QUEUE)
        );
    }
}
