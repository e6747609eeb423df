//! Choosing the node for an operation, and sending the operation again after a redirect or a passing error.

use super::super::execution::{Execution, StepError};
use super::Links;
use super::connection::State;
use super::retries::Retry;
use crate::generator::Ending;
use crate::generator::meter::{Attempt, Meter};
use crate::results::ErrorKind;
use crate::system::clock::Instant;
use crate::traffic::feed::Encoded;
use crate::workload::Ticket;

/// This many retries may wait for a node that is down, besides a pipeline for each connection.
const SPARE_RETRIES: usize = 1024;

impl Links {
    /// The node for a generated operation. `has_queued` says whether operations already wait for a node.
    #[inline]
    pub fn route(
        &mut self,
        operation: usize,
        ticket: Ticket,
        has_queued: impl Fn(usize) -> bool,
    ) -> usize {
        self.router
            .route(&self.context.program, operation, ticket, |node| {
                self.pools[node].is_routable(|| has_queued(node))
            })
    }

    /// The node for a recorded operation, given its first command and its bytes.
    #[inline]
    pub fn route_recorded(&self, first: &Encoded, bytes: &[u8]) -> usize {
        let program = &self.context.program;
        let only_reads = program.operations[usize::from(first.operation)].read_only;
        let is_usable = |node: usize| self.pools[node].is_routable(|| false);
        let bits = first.client.into();
        let primary = self.router.primary_of(program, first.key(bytes), bits);
        self.router.node_for(primary, only_reads, bits, is_usable)
    }

    /// The connection that carries all of a recorded client's commands to this node.
    #[inline(always)]
    pub fn connection_of(&mut self, client: u32, node: usize) -> usize {
        self.connect_pool(node);
        let pool = &self.pools[node];
        // Most clients have a connection of their own, and then no division is needed.
        let size = pool.size as u32;
        let ordinal = if client < size { client } else { client % size };
        pool.first + ordinal as usize
    }

    /// Whether so many retries wait that no new operation should start.
    #[inline]
    pub fn has_too_many_retries(&self) -> bool {
        self.retries.is_full()
    }

    /// Sends an operation again if the error with which `node` answered it allows that. Otherwise counts it as failed.
    pub fn retry_or_fail(
        &mut self,
        node: usize,
        execution: Execution,
        error: StepError,
        meter: &mut Meter,
        now: Instant,
    ) -> Option<Ending> {
        let context = &self.context;
        if let Some(to) =
            self.retries
                .destination(&execution, &error, node, &mut self.router, context)
        {
            meter.redirected(execution.operation, &error.kind);
            match self
                .retries
                .add(execution, error, to, &self.router, context, now)
            {
                Some((execution, node)) => self.retry(execution, node),
                None => self.alarm.set(self.retries.latest_due()),
            }
            return None;
        }
        self.fail_operations(node, execution.attempt(), &error.kind, &error.text, meter)
    }

    /// Whether an error in this step may lead to a retry.
    pub fn may_retry(&self, step: usize, kind: &ErrorKind, text: &[u8]) -> bool {
        self.retries
            .remedy(&self.context.program.commands[step], kind, text)
            .is_some()
    }

    /// Counts operations that `node` answered with an error, and that are not sent again.
    pub fn fail_operations(
        &self,
        node: usize,
        attempt: Attempt,
        kind: &ErrorKind,
        text: &[u8],
        meter: &mut Meter,
    ) -> Option<Ending> {
        let context = &self.context;
        meter.failed(Some(node), attempt, kind, text);
        if meter.latest_service_time().is_some() {
            context.note_success();
        }
        let from = &self.router.node(node).address;
        let ending = Ending::after_error(context, from, kind, text);
        if ending.is_none() && matches!(kind, ErrorKind::ClusterDown | ErrorKind::ReadOnly) {
            context.run.servers.doubt_topology(None);
        }
        ending
    }

    /// Queues an operation to be sent again to this node.
    pub fn retry(&mut self, execution: Execution, node: usize) {
        if let Some(recorded) = &execution.recorded {
            let id = self.connection_of(recorded.commands[0].client, node);
            if self.connections[id].state == State::Ready {
                self.connections.want_write(id);
            }
        }
        self.pools[node].retries.push_back(execution);
        self.connect_pool(node);
        if self.pools[node].ready == 0 {
            self.alarm.set(Instant::ZERO);
        }
    }

    /// Returns the retries whose wait is over, each with its node if a redirect named one. Gives up those that timed out.
    pub fn take_due_retries(
        &mut self,
        meter: &mut Meter,
        now: Instant,
    ) -> Vec<(Execution, Option<usize>)> {
        let mut due = Vec::new();
        for retry in self.retries.wake(&self.router, &self.context, now) {
            match retry {
                Retry::Send(execution, node) => due.push((execution, node)),
                Retry::GiveUp(execution) => execution.abandon(meter),
            }
        }
        self.alarm.set(self.retries.next_due());
        due
    }

    /// Gives up the retries that have waited too long for a node that is down.
    pub fn abandon_stuck_retries(&mut self, node: usize, meter: &mut Meter, now: Instant) {
        let timeout = self.settings.timeout;
        let most = SPARE_RETRIES + self.connections.ids().len() * self.settings.pipeline;
        let pool = &mut self.pools[node];
        // A redirect may lead to a node that owns no keys, and so has no outage.
        while let Some(execution) = pool.pop_stuck_retry(most, timeout, now) {
            execution.abandon(meter);
        }
        if pool.health.outage_of_at_least(timeout, now).is_some() {
            for execution in pool.retries.drain(..) {
                execution.abandon(meter);
            }
        }
    }
}
