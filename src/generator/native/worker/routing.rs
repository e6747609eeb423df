//! Draws each operation first and then queues it for its node, so that keys keep their distribution.

use std::collections::VecDeque;
use std::sync::Arc;

use super::Worker;
use super::connection::State;
use super::job::Job;
use super::outage::{OpenOutage, Symptom};
use crate::generator::RunContext;
use crate::plan::units::SECOND;
use crate::plan::{Address, Layout, ReadFrom, Streams};
use crate::target::topology::{Placement, Topology};

use crate::workload::random::{below, mix};
use crate::workload::{Op, Ticket};

pub const MIN_QUEUE: usize = 1024;
/// At a fixed rate, a stalled node must not hold up what falls due for the others.
const MIN_PACED_QUEUE: usize = 1 << 18;
const MAX_PARKED: usize = 10_000;
/// Draws in a row that may be given up for nodes that are down. Past it no healthy node is being
/// starved, so drawing waits.
const MAX_SKIPS: u32 = 4096;

/// An operation that is drawn and not yet sent.
#[derive(Debug, Clone, Copy)]
pub struct Drawn {
    pub ticket: Ticket,
    pub operation: usize,
    pub due: Option<u64>,
}

/// A worker's traffic to one node.
#[derive(Default)]
pub struct Pool {
    pub queue: VecDeque<Drawn>,
    pub retries: VecDeque<Job>,
    /// Connections with room and nothing to send.
    pub idle: VecDeque<usize>,
    pub connections: usize,
    pub ready: usize,
    /// Whether the topology sends load here.
    pub is_loaded: bool,
    pub unanswered: u64,
    /// The latest reply, or the send that ended a pause.
    pub heard_at: u64,
    /// The latest reply that was not LOADING or its kind.
    pub served_at: u64,
    pub outage: Option<OpenOutage>,
}

impl Pool {
    pub fn is_silent(&self, now: u64) -> bool {
        self.unanswered > 0 && now > self.heard_at + SECOND
    }

    /// Whether it closed its connections, and has not yet taken or refused a new one.
    pub fn awaits_reconnection(&self) -> bool {
        self.outage.as_ref().is_some_and(|outage| outage.symptom == Symptom::Disconnected)
    }

    /// Only trying again shows when it is back, even with nothing left to send it.
    pub fn refuses_connections(&self) -> bool {
        self.outage.as_ref().is_some_and(|outage| outage.symptom == Symptom::RefusesConnections)
    }

    /// After an outage it is tried again as soon as it has a connection, since only a reply ends that.
    fn is_worth_asking(&self) -> bool {
        self.outage.is_none() || (self.ready > 0 && self.unanswered == 0 && self.queue.is_empty())
    }
}

pub struct Parked {
    pub job: Job,
    pub until: u64,
    pub to: Option<Address>,
}

pub struct Routes {
    pub topology: Arc<Topology>,
    version: u64,
    /// Starts as the topology's, and learns from each MOVED at once.
    placement: Placement,
    primaries: Vec<usize>,
    readers: Vec<Vec<usize>>,
    loaded: Vec<usize>,
    /// The node that takes everything, when there is no choice to make.
    pub direct: Option<usize>,
    /// False when there can only ever be one node, whose figures are the run's.
    pub tallies_nodes: bool,
    /// The node whose full queue holds up drawing.
    blocked_on: Option<usize>,
    skips: u32,
}

impl Routes {
    pub fn new(context: &RunContext) -> Routes {
        let version = context.servers.topology_version();
        let (topology, target) = (context.topology(), &context.plan.target);
        let loaded = topology.loaded(&context.program, target.read_from);
        // The last of several readers has too few connections for each to keep to a stream of its own.
        let may_be_direct = target.layout != Layout::Cluster
            && (target.read_from == ReadFrom::Primary || context.plan.workload.streams == Streams::Shared);
        Routes {
            version,
            placement: topology.placement.clone(),
            primaries: topology.primaries(),
            readers: (0..topology.nodes.len()).map(|node| topology.readers(node, target.read_from)).collect(),
            direct: loaded.first().copied().filter(|_| loaded.len() == 1 && may_be_direct),
            loaded,
            tallies_nodes: target.layout != Layout::Single || target.read_from != ReadFrom::Primary,
            blocked_on: None,
            skips: 0,
            topology,
        }
    }

    pub fn learn(&mut self, slot: usize, node: usize) {
        if let Placement::Slots(owners) = &mut self.placement
            && let Some(owner) = owners.get_mut(slot)
        {
            *owner = node as u16;
        }
    }
}

impl Worker {
    /// Gives every loaded node its connections.
    pub(super) fn open_pools(&mut self) {
        self.pools.resize_with(self.routes.topology.nodes.len(), Pool::default);
        for node in 0..self.pools.len() {
            self.pools[node].is_loaded = self.routes.loaded.contains(&node);
            if self.pools[node].is_loaded {
                self.connect_pool(node);
            }
        }
    }

    /// What a frozen node still holds after it has lost its keys takes no place from its successor.
    pub(super) fn count_concurrency(&mut self, now: u64) {
        let places = |pool: &Pool| match pool.is_loaded {
            true => pool.connections as u64 * u64::from(self.context.plan.load.pipeline),
            false if pool.is_silent(now) => pool.unanswered,
            false => 0,
        };
        self.concurrency = self.pools.iter().map(places).sum();
    }

    /// How many new operations may start. In a closed loop, one that awaits a retry keeps its place.
    #[inline]
    pub(super) fn vacancies(&self) -> u64 {
        if self.source.is_paced() { u64::MAX } else { self.concurrency.saturating_sub(self.unfinished) }
    }

    /// How many new operations may start on this connection.
    #[inline]
    pub(super) fn room_for_new(&self, id: usize) -> u64 {
        self.connections[id].room.min(self.vacancies())
    }

    /// A node that joins later gets as many connections as the first had.
    fn connect_pool(&mut self, node: usize) {
        if self.pools[node].connections > 0 {
            return;
        }
        let assigned = &self.assignment.connections;
        let count = assigned
            .iter()
            .find(|(assigned, _)| *assigned == node)
            .or(assigned.first())
            .map_or(1, |&(_, count)| count as usize);
        self.pools[node].connections = count;
        (0..count).for_each(|ordinal| self.add_connection(node, ordinal, false));
    }

    pub(super) fn follow_topology(&mut self, now: u64) {
        if self.routes.version == self.context.servers.topology_version() {
            return;
        }
        let earlier = std::mem::replace(&mut self.routes, Routes::new(&self.context)).topology;
        for id in 0..self.connections.len() {
            let node = self.connections[id].node;
            if earlier.nodes[node].endpoint != self.routes.topology.nodes[node].endpoint {
                self.retire(id, now);
            }
        }
        for node in 0..self.pools.len() {
            if self.pools[node].is_silent(now) && !self.routes.loaded.contains(&node) {
                self.note_stall(node, now);
            }
        }
        self.open_pools();
        self.set_alarm(now);
        for node in 0..self.pools.len() {
            if self.pools[node].is_loaded {
                continue;
            }
            // Its keys are served elsewhere now, so its outage is over.
            self.end_outage(node, now);
            for drawn in std::mem::take(&mut self.pools[node].queue) {
                let to = self.route(drawn.ticket, drawn.operation);
                self.pools[to].queue.push_back(drawn);
            }
            if self.pools[node].ready == 0 {
                std::mem::take(&mut self.pools[node].retries)
                    .into_iter()
                    .for_each(|job| self.retry_at(None, job));
            }
        }
    }

    #[inline]
    fn route(&mut self, ticket: Ticket, operation: usize) -> usize {
        let (routes, program) = (&self.routes, &self.context.program);
        let operation: &Op = &program.operations[operation];
        let any = |nodes: &[usize], bits: u64| below(mix(bits), nodes.len() as u64) as usize;
        let primary = match &routes.placement {
            Placement::One(node) => *node,
            placement => match operation.write_key(ticket, &mut self.key) {
                Some(key) => placement.primary_of(key, program.needs_tags),
                None => routes.primaries[any(&routes.primaries, ticket.0)],
            },
        };
        match &routes.readers[primary][..] {
            _ if !operation.read_only => primary,
            [only] => *only,
            readers => {
                let first = any(readers, !ticket.0);
                let mut in_turn = readers[first..].iter().chain(&readers[..first]);
                *in_turn.find(|&&node| self.pools[node].is_worth_asking()).unwrap_or(&readers[first])
            }
        }
    }

    /// Queues a job to be sent again, to this node or to wherever its key now leads.
    pub(super) fn retry_at(&mut self, node: Option<usize>, job: Job) {
        let node = node.unwrap_or_else(|| self.route(job.ticket, job.operation));
        self.pools[node].retries.push_back(job);
        self.connect_pool(node);
        if self.pools[node].ready == 0 {
            self.set_alarm(0);
        }
    }

    fn is_full(&self, node: usize) -> bool {
        let pool = &self.pools[node];
        let least = if self.source.is_paced() { MIN_PACED_QUEUE } else { MIN_QUEUE };
        pool.queue.len() >= least.max(2 * pool.connections * self.context.plan.load.pipeline as usize)
    }

    /// Whether to stop waiting for a node, so that the others stay loaded. With a count to reach,
    /// only a timeout tells a frozen node from a slow one.
    fn is_given_up(&self, node: usize, now: u64) -> bool {
        let pool = &self.pools[node];
        pool.outage.is_some() || (pool.is_silent(now) && self.pass.requests.is_none())
    }

    fn is_blocked(&self, now: u64) -> bool {
        let blocks =
            |node| self.is_full(node) && !(self.is_given_up(node, now) && self.routes.skips < MAX_SKIPS);
        self.routes.blocked_on.is_some_and(blocks) || self.parked.len() >= MAX_PARKED
    }

    /// The node that all recent draws were for, if it is down.
    pub(super) fn stuck_on(&self) -> Option<usize> {
        self.routes.blocked_on.filter(|_| self.routes.skips >= MAX_SKIPS)
    }

    /// Draws until the node has `wanted` operations queued, or no more can be drawn.
    pub(super) fn draw_for(&mut self, node: usize, wanted: usize, now: u64) {
        while self.pools[node].queue.len() < wanted && !self.is_blocked(now) {
            let Some(tickets) = self.source.take(None, 1, now, &self.context, &self.assignment) else {
                return;
            };
            let drawn = Drawn {
                ticket: tickets.first,
                operation: self.context.program.choose(tickets.first),
                due: tickets.due,
            };
            let to = self.route(drawn.ticket, drawn.operation);
            if self.is_full(to) && self.is_given_up(to, now) {
                self.count_unsent(1);
                self.routes.skips += 1;
                if self.pools[to].outage.is_none() {
                    let cause = "it fell silent, so its share of the load was left unsent";
                    self.open_outage(to, Symptom::IgnoresRequests, cause, now);
                }
            } else {
                self.pools[to].queue.push_back(drawn);
                self.routes.skips = 0;
                if self.pools[to].connections == 0 {
                    self.connect_pool(to);
                }
            }
            self.routes.blocked_on = self.is_full(to).then_some(to);
        }
    }

    /// Whether a connection with this much room should take from its node's queue now. In a closed
    /// loop it waits for a full batch while one can still come.
    pub(super) fn can_take_queued(&mut self, node: usize, room: u64, now: u64) -> bool {
        if self.routes.direct.is_none() && self.pools[node].is_loaded {
            self.draw_for(node, room as usize, now);
        }
        let queued = self.pools[node].queue.len() as u64;
        let is_last = self.source.is_spent() || self.routes.direct.is_some();
        let is_trial = self.pools[node].outage.is_some();
        queued >= room || (queued > 0 && (self.source.is_paced() || is_last || is_trial))
    }

    /// Wakes an idle connection to each node that has something to send.
    #[inline]
    pub(super) fn dispatch(&mut self, now: u64) {
        for node in 0..self.pools.len() {
            let Some(&id) = self.pools[node].idle.front() else { continue };
            let is_due = self.routes.direct == Some(node) && self.source.next_due() <= now;
            let room = self.room_for_new(id);
            if !self.pools[node].retries.is_empty()
                || (room > 0 && (is_due || self.can_take_queued(node, room, now)))
            {
                self.pools[node].idle.pop_front();
                self.connections[id].is_idle = false;
                debug_assert_eq!(self.connections[id].state, State::Ready);
                self.want_write(id);
            }
        }
    }

    /// When the next operation falls due, if anything could be done about it then.
    #[inline]
    pub(super) fn next_arrival(&self) -> u64 {
        let has_taker = self.pools.iter().any(|pool| pool.is_loaded && !pool.idle.is_empty());
        let is_held_up = self
            .routes
            .blocked_on
            .is_some_and(|node| self.is_full(node) && self.routes.skips.is_multiple_of(MAX_SKIPS));
        if has_taker && !is_held_up && self.parked.len() < MAX_PARKED && self.vacancies() > 0 {
            self.source.next_due()
        } else {
            u64::MAX
        }
    }
}
