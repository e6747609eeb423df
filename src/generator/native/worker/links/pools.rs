//! A pool for each node: its connections, its health, and the retries that wait for it.

use std::collections::VecDeque;
use std::ops::{Index, IndexMut, Range};

use super::super::execution::Execution;
use super::connection::{Connection, State};
use super::health::{NodeHealth, Symptom};
use crate::generator::Downtime;
use crate::plan::Span;
use crate::system::clock::Instant;

#[derive(Default)]
pub struct NodePool {
    pub retries: VecDeque<Execution>,
    /// Connections with room and nothing to send.
    pub idle: VecDeque<usize>,
    /// How many connections the pool has.
    pub size: usize,
    /// How many of the connections can take load.
    pub ready: usize,
    /// The id of the first connection. The ids of the others follow it.
    pub first: usize,
    /// Whether the topology sends load here.
    pub is_loaded: bool,
    pub health: NodeHealth,
}

impl NodePool {
    /// Whether to route to this node. It takes a reply to end an outage, so during one the node still
    /// gets an operation if it is connected and has none in flight or queued.
    pub fn is_routable(&self, has_queued: impl FnOnce() -> bool) -> bool {
        self.health.outage().is_none()
            || (self.ready > 0 && self.health.unanswered() == 0 && !has_queued())
    }

    pub fn connections(&self) -> Range<usize> {
        self.first..self.first + self.size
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

    /// What the failure of a connection says about its node. It says nothing while the node answers on others.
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
            .is_some_and(|outage| failed.opening.began_at > outage.start);
        match self.ready {
            _ if was_ready && (is_silent || fails_again) => Some(Symptom::IgnoresRequests),
            0 if was_ready => Some(Symptom::Disconnected),
            0 => Some(Symptom::RefusesConnections),
            _ => None,
        }
    }

    /// Takes the oldest retry if the node is down, and that retry has timed out or more than `most` are waiting.
    pub fn pop_stuck_retry(
        &mut self,
        most: usize,
        timeout: Span,
        now: Instant,
    ) -> Option<Execution> {
        let is_down = self.ready == 0 || self.health.is_silent(now);
        let is_crowded = self.retries.len() > most;
        self.retries
            .pop_front_if(|execution| is_down && (is_crowded || now >= execution.sent + timeout))
    }
}

pub struct Pools {
    all: Vec<NodePool>,
    pipeline: usize,
    planned_silence: Span,
    concurrency: u64,
}

impl Pools {
    /// `planned_silence` is how long the workload itself may leave an operation without a reply.
    pub fn new(pipeline: usize, planned_silence: Span) -> Pools {
        Pools {
            all: Vec::new(),
            pipeline,
            planned_silence,
            concurrency: 0,
        }
    }

    /// Takes in a topology of this many nodes.
    pub fn set_loaded(&mut self, nodes: usize, loaded: &[usize]) {
        let new_pool = |node| NodePool {
            health: NodeHealth::new(node, self.planned_silence),
            ..NodePool::default()
        };
        self.all.extend((self.all.len()..nodes).map(new_pool));
        for (node, pool) in self.all.iter_mut().enumerate() {
            pool.is_loaded = loaded.contains(&node);
        }
    }

    #[inline]
    pub fn nodes(&self) -> Range<usize> {
        0..self.all.len()
    }

    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = &NodePool> {
        self.all.iter()
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut NodePool> {
        self.all.iter_mut()
    }

    /// The most operations that a closed loop leaves unfinished: a pipeline for each connection that takes load.
    #[inline]
    pub fn concurrency(&self) -> u64 {
        self.concurrency
    }

    /// Recomputes the concurrency. Operations stuck on a silent node that has lost its keys are
    /// added on top, so that they do not reduce the load on the node that took over.
    pub fn count_concurrency(&mut self, now: Instant) {
        let concurrency = |pool: &NodePool| {
            if pool.is_loaded {
                (pool.size * self.pipeline) as u64
            } else if pool.health.is_silent(now) {
                pool.health.unanswered()
            } else {
                0
            }
        };
        self.concurrency = self.all.iter().map(concurrency).sum();
    }

    /// Whether some node that takes load has a connection with room and nothing to send.
    #[inline]
    pub fn have_idle_connection(&self) -> bool {
        self.all
            .iter()
            .any(|pool| pool.is_loaded && !pool.idle.is_empty())
    }

    /// Keeps a time in which the generator did not run from counting as any node's silence.
    pub fn excuse(&mut self, pause: Span, now: Instant) {
        for pool in &mut self.all {
            pool.health.excuse(pause, now);
        }
    }

    pub fn cut_off_outages(&mut self, now: Instant) {
        for pool in &mut self.all {
            pool.health.cut_off_outage(now);
        }
    }

    pub fn take_downtimes(&mut self) -> Vec<Downtime> {
        self.iter_mut()
            .flat_map(|pool| pool.health.take_downtimes())
            .collect()
    }

    pub fn take_silences(&mut self) -> Vec<(usize, Range<Instant>)> {
        self.iter_mut()
            .flat_map(|pool| pool.health.take_silences())
            .collect()
    }

    /// When each node last served this worker.
    pub fn served_at(&self) -> Vec<Instant> {
        self.iter().map(|pool| pool.health.served_at()).collect()
    }
}

impl Index<usize> for Pools {
    type Output = NodePool;

    #[inline]
    fn index(&self, node: usize) -> &NodePool {
        &self.all[node]
    }
}

impl IndexMut<usize> for Pools {
    #[inline]
    fn index_mut(&mut self, node: usize) -> &mut NodePool {
        &mut self.all[node]
    }
}
