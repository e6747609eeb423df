//! A worker's connections to the nodes: opening, closing, timing out, routing and retrying.
//!
//! Where a failure should end the run, a method returns the [`Ending`], and the worker ends it.

mod connection;
mod connections;
mod greeting;
mod health;
mod pools;
mod retries;
mod roster;
mod router;
mod watchdog;
mod window;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

pub use connection::{Awaited, Connection, State, TlsSession};
use connections::Connections;
use greeting::Greeter;
pub use health::Symptom;
pub use pools::Pools;
use retries::{Retries, Retry};
use roster::Roster;
use router::Router;
use watchdog::Watchdog;
use window::{Released, Window};

use super::execution::{Execution, StepError};
use super::pass::PassControl;
use super::settings::Settings;
use super::timers::LinkAlarm;
use crate::generator::meter::Meter;
use crate::generator::outcome::STALL_FACTOR;
use crate::generator::{Assignment, ConnectionFailure, Ending, GroupContext, Pass, Pauses};
use crate::plan::{Address, Span};
use crate::results::ErrorKind;
use crate::system::clock::Instant;
use crate::target::topology::Endpoint;
use crate::traffic::feed::Encoded;
use crate::workload::{Outbox, Ticket};

const FIRST_BACKOFF: Span = Span::millis(5);
/// The backoff stays short, since it adds to the length that is reported for an outage.
const LONGEST_BACKOFF: Span = Span::millis(100);
/// With the waits between them, these attempts outlast the moment in which a server that is going down still answers.
const MAX_REFUSALS: u32 = 5;
/// This many retries may wait for a node that is down, besides a pipeline for each connection.
const SPARE_RETRIES: usize = 1024;

/// What the driver must do for the connection with this number.
#[derive(Debug, Clone, PartialEq)]
pub enum Action {
    Connect(usize, Endpoint),
    /// Call [`Worker::fill`](super::Worker::fill) as soon as the socket can take more.
    Write(usize),
    Close(usize),
}

/// What the supply still has for one node. It decides whether a closed connection is opened again.
#[derive(Debug, Clone, Copy, Default)]
pub struct NodeDemand {
    /// No new operation will ever come.
    pub is_spent: bool,
    /// Operations are already queued for the node.
    pub has_queued: bool,
    /// Operations may come for the node even if the topology sends it no load.
    pub loads_any_node: bool,
}

pub struct Links {
    pub context: Arc<GroupContext>,
    pub settings: Settings,
    pub assignment: Assignment,
    pub connections: Connections,
    pub pools: Pools,
    pub router: Router,
    /// No timeout, reconnection or retry is due before the alarm.
    pub alarm: LinkAlarm,
    retries: Retries,
    roster: Roster,
    watchdog: Watchdog,
    greeter: Box<Greeter>,
}

impl Links {
    pub fn new(context: Arc<GroupContext>, assignment: Assignment, now: Instant) -> Links {
        let settings = Settings::new(&context);
        let planned_silence = context.program.longest_block() + context.program.longest_pause;
        let mut links = Links {
            connections: Connections::new(settings.protocol),
            pools: Pools::new(settings.pipeline, planned_silence),
            router: Router::new(&context),
            alarm: LinkAlarm::default(),
            retries: Retries::new(&settings),
            roster: Roster::new(&context.group.load, context.part()),
            watchdog: Watchdog::new(settings.timeout),
            greeter: Box::new(Greeter::new(&context)),
            context,
            settings,
            assignment,
        };
        links.connect_loaded_pools();
        for (node, _) in links.assignment.connections.clone() {
            links.connect_pool(node);
        }
        links.pools.count_concurrency(now);
        links
    }

    pub fn begin_pass(&mut self, pass: &Pass) {
        self.alarm.set(pass.start);
        self.roster.begin_pass(pass);
        for id in self.connections.ids() {
            if self.connections[id].state == State::Ready && !self.connections[id].is_idle {
                self.connections.want_write(id);
            }
        }
    }

    #[inline]
    pub fn deadline(&self) -> Instant {
        self.alarm.due().min(self.roster.next_review())
    }

    /// The address of the node that this connection leads to.
    pub fn address(&self, id: usize) -> Address {
        self.router.node(self.connections[id].node).address.clone()
    }

    /// Only Linux's TCP can drop values in the kernel.
    #[inline]
    pub fn discards_values(&self, id: usize) -> bool {
        let connection = &self.connections[id];
        cfg!(target_os = "linux")
            && connection.reader.expects_long_values()
            && connection.tls.is_none()
            && matches!(self.router.node(connection.node).endpoint, Endpoint::Tcp(_))
    }

    /// When the longest wait for a reply began. A consumer's wait for a job does not count.
    pub fn oldest_send(&self) -> Option<Instant> {
        self.connections
            .ids()
            .filter(|&id| !self.connections[id].waits_for_job())
            .filter_map(|id| self.connections[id].waiting_since())
            .min()
    }

    /// The latest service time. It is zero if the group has had replies and this worker no success.
    pub fn latest_latency(&self, meter: &Meter) -> Option<Span> {
        match meter.latest_service_time() {
            None if self.context.has_had_reply() => Some(Span::ZERO),
            latency => latency,
        }
    }

    // Opening and closing.

    #[inline]
    pub fn next_close_or_connect(&mut self, now: Instant) -> Option<Action> {
        if let Some(id) = self.connections.next_to_close() {
            return Some(Action::Close(id));
        }
        let id = self.connections.next_to_open(now)?;
        self.alarm.set(now + self.settings.timeout);
        let endpoint = self.router.node(self.connections[id].node).endpoint.clone();
        Some(Action::Connect(id, endpoint))
    }

    /// Whether a connection is being opened under `--reconnect-every`. That must happen within the measured time.
    pub fn is_renewing(&self) -> bool {
        self.settings.reconnect_every.is_some() && self.connections.are_any_opening()
    }

    /// Adds the node's connections, unless it has them.
    #[inline(always)]
    pub fn connect_pool(&mut self, node: usize) {
        if self.pools[node].size == 0 {
            self.add_connections(node);
        }
    }

    #[cold]
    fn add_connections(&mut self, node: usize) {
        let size = self.assignment.connections_to(node);
        self.pools[node].size = size;
        self.pools[node].first = self.connections.ids().len();
        let wanted = self.roster.wanted_at(node, &self.assignment);
        self.connections.add(node, size, wanted);
    }

    fn connect_loaded_pools(&mut self) {
        self.pools
            .set_loaded(self.router.topology().nodes.len(), self.router.loaded());
        for node in self.router.loaded().to_vec() {
            self.connect_pool(node);
        }
    }

    /// Starts the handshakes on a socket that has connected.
    pub fn connected(&mut self, id: usize) -> Option<Ending> {
        let connection = &mut self.connections[id];
        if connection.state != State::Connecting {
            return None;
        }
        if let Some(tls) = &self.context.run.servers.tls {
            match tls.session(&self.router.node(connection.node).address) {
                Ok(session) => {
                    connection.tls = Some(Box::new(TlsSession {
                        connection: session,
                        unencrypted: Outbox::default(),
                    }));
                }
                Err(cause) => return Some(Ending::Tls(cause.to_string())),
            }
        }
        connection.state = State::Greeting;
        connection.must_greet = true;
        self.connections.want_write(id);
        None
    }

    /// `is_first` is false for a connection that is opened again during a pass.
    pub fn greet(&mut self, id: usize, is_first: bool, now: Instant, out: &mut Outbox) {
        let ticket = Ticket::new(self.assignment.thread.index(), id as u64, false);
        self.greeter.greet(
            &mut self.connections[id],
            ticket,
            &self.context,
            is_first,
            now,
            out,
        );
    }

    #[inline]
    pub fn become_ready_if_greeted(&mut self, id: usize, now: Instant) {
        if self.connections[id].has_been_greeted() {
            self.become_ready(id, now);
        }
    }

    fn become_ready(&mut self, id: usize, now: Instant) {
        if self.connections[id].is_retired {
            self.close(id, now);
            return;
        }
        let window = Window::open(
            self.settings.pipeline as u64,
            self.settings.reconnect_every,
            now,
        );
        self.connections.mark_ready(id, window);
        self.connections.want_write(id);
        self.connections[id].refusals = 0;
        self.watchdog.connected();
        self.context.count_opened();
        let pool = &mut self.pools[self.connections[id].node];
        pool.ready += 1;
        // Idle connections and consumers may get no replies, so connecting ends the outage.
        if self.settings.is_idle || self.context.program.waits_for_jobs {
            pool.health.end_outage(now);
        } else {
            pool.health.observe(Symptom::Reconnected(now));
        }
    }

    /// Closes a connection, and returns it as it was.
    fn close(&mut self, id: usize, reopen_at: Instant) -> Connection {
        let old = self.connections.close(id, reopen_at);
        let pool = &mut self.pools[old.node];
        if old.state == State::Ready {
            pool.ready -= 1;
            self.context.open_connections.fetch_sub(1, Relaxed);
        }
        pool.health.no_longer_owes(old.window.in_flight());
        if old.is_idle {
            pool.remove_idle(id);
        }
        self.alarm.set(reopen_at);
        old
    }

    fn close_when_answered(&mut self, id: usize, now: Instant) {
        let connection = &mut self.connections[id];
        if connection.window.in_flight() == 0 {
            self.close(id, now);
        } else {
            connection.window.shut();
            connection.is_idle = false;
            self.pools[connection.node].remove_idle(id);
        }
    }

    /// Opens and closes connections as the profile of connections asks.
    #[inline]
    pub fn follow_roster_if_due(&mut self, pass: &Pass, now: Instant) {
        if now >= self.roster.next_review() && self.roster.review(pass, now) {
            self.follow_roster(now);
        }
    }

    fn follow_roster(&mut self, now: Instant) {
        for id in self.connections.ids() {
            let connection = &mut self.connections[id];
            let wanted = self.roster.wanted_at(connection.node, &self.assignment);
            connection.is_retired = connection.ordinal >= wanted;
            if connection.is_retired && connection.state == State::Ready {
                self.close_when_answered(id, now);
            }
        }
        self.alarm.set(now);
    }

    /// Takes in the latest topology, and opens and closes connections to match it.
    pub fn follow_topology(&mut self, meter: &Meter, now: Instant) {
        let earlier = std::mem::replace(&mut self.router, Router::new(&self.context));
        for id in self.connections.ids() {
            let node = self.connections[id].node;
            let has_moved = earlier.node(node).endpoint != self.router.node(node).endpoint;
            let has_other_channels = self.context.listens_everywhere()
                && self.context.channels_at(node, earlier.topology())
                    != self.context.channels_at(node, self.router.topology());
            if (has_moved || has_other_channels) && self.connections[id].is_open() {
                self.close_when_answered(id, now);
            }
        }
        if self.context.listens_everywhere() {
            for node in self.context.nodes() {
                self.connect_pool(node);
            }
        }
        for node in self.pools.nodes() {
            if self.pools[node].health.is_silent(now) && !self.router.loaded().contains(&node) {
                self.note_stall(node, meter, now);
            }
        }
        self.connect_loaded_pools();
        self.alarm.set(now);
    }

    // Operations in flight.

    /// Takes room in a connection's window for operations that are about to be written.
    #[inline]
    pub fn occupy(&mut self, id: usize, count: u64, now: Instant) {
        let connection = &mut self.connections[id];
        connection.window.occupy(count);
        self.pools[connection.node].health.sent(count, now);
    }

    /// Frees the room of operations that have left a connection.
    #[inline]
    pub fn release(&mut self, id: usize, count: u64, now: Instant) {
        let connection = &mut self.connections[id];
        if connection.state != State::Ready {
            return;
        }
        self.pools[connection.node].health.no_longer_owes(count);
        match connection
            .window
            .release(count, self.settings.window_slides, now)
        {
            Released::HasRoom if !connection.is_idle => self.connections.want_write(id),
            Released::QuotaSpent => drop(self.close(id, now)),
            _ => {}
        }
    }

    /// Notes that a connection got a reply. `serves` is false for an error which says that the node is not ready.
    #[inline]
    pub fn note_reply(&mut self, id: usize, serves: bool, meter: &Meter, now: Instant) {
        let node = self.connections[id].node;
        self.connections[id].failures = 0;
        self.watchdog.replied();
        self.context.note_reply();
        if self.pools[node].health.is_silent(now) {
            self.note_stall(node, meter, now);
        }
        self.pools[node].health.replied(serves, now);
    }

    /// Takes a node's silence for an outage, unless the workload's commands usually take that long.
    fn note_stall(&mut self, node: usize, meter: &Meter, now: Instant) {
        let silence = self.pools[node].health.silence(now);
        let usual = meter.latest_service_time();
        if usual.is_some_and(|usual| silence > usual * STALL_FACTOR) {
            self.pools[node].open_outage(Symptom::IgnoresRequests, "it fell silent", now);
        }
    }

    // Routing and retrying.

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
    pub fn route_recorded(&self, first: &Encoded, bytes: &[u8]) -> usize {
        let program = &self.context.program;
        let only_reads = program.operations[usize::from(first.operation)].read_only;
        let is_usable = |node: usize| self.pools[node].is_routable(|| false);
        self.router.route_key(
            program,
            first.key(bytes),
            only_reads,
            first.client.into(),
            is_usable,
        )
    }

    /// The connection that carries all of a recorded client's commands to this node.
    #[inline(always)]
    pub fn connection_of(&mut self, client: u32, node: usize) -> usize {
        self.connect_pool(node);
        self.pools[node].first + (client % self.pools[node].size as u32) as usize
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
        meter.failed(Some(node), execution.attempt(), &error.kind, &error.text);
        if meter.latest_service_time().is_some() {
            context.note_success();
        }
        let from = &self.router.node(node).address;
        let ending = Ending::after_error(context, from, &error.kind, &error.text);
        if ending.is_none() && matches!(error.kind, ErrorKind::ClusterDown | ErrorKind::ReadOnly) {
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

    // Failures.

    /// Handles an open socket that closed, or that failed to connect.
    pub fn closed(
        &mut self,
        id: usize,
        cause: String,
        pass: &PassControl,
        meter: &mut Meter,
        now: Instant,
    ) -> Option<Ending> {
        let address = self.address(id);
        let failure = match self.connections[id].state {
            State::Ready => ConnectionFailure::Lost { address, cause },
            _ => ConnectionFailure::Refused { address, cause },
        };
        self.fail(id, failure, pass, meter, now)
    }

    /// Closes a connection that failed, counts what was in flight on it, and judges its node.
    pub fn fail(
        &mut self,
        id: usize,
        failure: ConnectionFailure,
        pass: &PassControl,
        meter: &mut Meter,
        now: Instant,
    ) -> Option<Ending> {
        let node = self.connections[id].node;
        if self.connections[id].window.in_flight() > 0 && !failure.is_timeout() {
            if self.pools[node].health.is_silent(now) {
                self.note_stall(node, meter, now);
            }
            self.pools[node].health.loses_operations(now);
        }
        let backoff = FIRST_BACKOFF * (1 << self.connections[id].failures.min(8));
        self.connections[id].failures += 1;
        let old = self.close(id, now + backoff.min(LONGEST_BACKOFF));
        let cause = failure.to_string();
        let lost = meter.lost(node, old.attempts(), &failure.kind(), &cause);
        // A server may close a connection that has nothing in flight without anything being wrong.
        let is_harmful = lost > 0 || old.state != State::Ready;
        if failure.kind() == ErrorKind::Protocol
            || pass.is_connecting()
            || (is_harmful && self.settings.stops_on_error)
        {
            return Some(Ending::Connection(failure));
        }
        if old.state != State::Ready && self.count_refusal(id, now) {
            let open = self.context.open_connections.load(Relaxed);
            return Some(Ending::TurnedAway { open, failure });
        }
        if !is_harmful || self.settings.is_subscriber {
            return None;
        }

        self.context.run.servers.doubt_topology(None);
        let timeout = self.settings.timeout;
        let pool = &mut self.pools[node];
        if let Some(symptom) = pool.diagnose(&old, failure.is_timeout().then_some(timeout), now) {
            pool.open_outage(symptom, &cause, now);
        }
        if let ConnectionFailure::Refused { .. } = failure {
            pool.health.note_refusal(&cause);
        }
        if self.pools.iter().all(|pool| pool.ready == 0) {
            self.watchdog.lost_last_connection(failure.clone(), now);
            self.alarm.set(now + timeout);
        }
        if lost == 0 {
            return None;
        }
        let connections = self.connections.ids().len();
        self.watchdog
            .lost_operations(failure, self.context.has_had_reply(), connections, now)
    }

    /// Counts a connection's failure to open. Returns whether the node keeps refusing it while it serves others.
    fn count_refusal(&mut self, id: usize, now: Instant) -> bool {
        let connection = &mut self.connections[id];
        let pool = &self.pools[connection.node];
        let serves_others = pool.ready > 0 && pool.health.outage().is_none();
        connection.refusals = if serves_others {
            connection.refusals + 1
        } else {
            0
        };
        // A connection that is open and idle may only not have noticed yet that the node is gone.
        let has_served_meanwhile =
            pool.health.served_at() > connection.refused_at || self.settings.is_idle;
        connection.refused_at = now;
        connection.refusals >= MAX_REFUSALS && has_served_meanwhile
    }

    /// Times a connection out or opens it again, if that is due. Otherwise sets the alarm for when it will be.
    #[inline]
    pub fn review(
        &mut self,
        id: usize,
        demand: impl FnOnce(usize) -> NodeDemand,
        pass: &PassControl,
        pauses: &Pauses,
        meter: &mut Meter,
        now: Instant,
    ) -> Option<Ending> {
        let timeout = self.settings.timeout;
        let connection = &self.connections[id];
        let due = if let State::ClosedUntil(reopen_at) = connection.state {
            if !self.is_needed(connection, demand(connection.node), pass) {
                return None;
            }
            reopen_at
        } else {
            let mut due = connection.waiting_since()? + timeout;
            if connection.waits_for_job() {
                due = due + self.context.program.longest_job_wait;
            }
            pauses.excuse(due)
        };
        if due > now {
            self.alarm.set(due);
            return None;
        }
        if !connection.is_open() {
            self.context
                .run
                .servers
                .has_reconnected
                .store(true, Relaxed);
            self.connections.reopen(id);
            return None;
        }
        let address = self.address(id);
        let failure = match connection.state {
            State::Ready => ConnectionFailure::NoReply { address, timeout },
            _ => ConnectionFailure::NoConnection { address, timeout },
        };
        self.fail(id, failure, pass, meter, now)
    }

    /// Whether a closed connection is worth opening again.
    fn is_needed(&self, connection: &Connection, demand: NodeDemand, pass: &PassControl) -> bool {
        if pass.has_ending() || connection.is_retired {
            return false;
        }
        let pool = &self.pools[connection.node];
        // Between two arrivals nothing is sent, so only connecting shows whether the node is there.
        let awaits_arrivals = pass.is_sending() && !self.settings.is_closed_loop;
        let takes_load =
            (pool.is_loaded || demand.loads_any_node) && (!demand.is_spent || awaits_arrivals);
        let has_work = demand.has_queued || !pool.retries.is_empty();
        let may_be_back = pool.health.has(Symptom::Disconnected)
            || (pool.health.has(Symptom::RefusesConnections) && pass.is_busy());
        takes_load || has_work || may_be_back || self.settings.is_subscriber
    }

    /// Returns an ending once the worker has had no connection for the whole timeout.
    pub fn review_watchdog(&mut self, pauses: &Pauses, now: Instant) -> Option<Ending> {
        let (due, ending) = self.watchdog.unconnected_deadline(pauses)?;
        if due > now {
            self.alarm.set(due);
            return None;
        }
        Some(ending)
    }

    // The end of a pass.

    /// Gives up every operation that is in flight or awaits a retry. Consumers may go on waiting for a job.
    pub fn abandon_unfinished(&mut self, meter: &mut Meter, now: Instant) {
        for id in self.connections.ids() {
            let connection = &self.connections[id];
            if connection.window.in_flight() == 0 || connection.waits_for_job() {
                continue;
            }
            let node = connection.node;
            let cause = format!("{} had not answered when the run ended", self.address(id));
            if self.pools[node].health.is_silent(now) {
                self.pools[node].open_outage(Symptom::IgnoresRequests, &cause, now);
            }
            let old = self.close(id, now);
            meter.lost(node, old.attempts(), &ErrorKind::Timeout, &cause);
        }
        let queued = self
            .pools
            .iter_mut()
            .flat_map(|pool| pool.retries.drain(..));
        for execution in queued.chain(self.retries.drain()) {
            execution.abandon(meter);
        }
        self.alarm.set(now);
    }

    /// Whether a node closed its connections, and has not yet taken or refused a new one.
    pub fn awaits_reconnection(&self) -> bool {
        self.pools
            .iter()
            .any(|pool| pool.health.has(Symptom::Disconnected))
            && !self.context.is_stopped()
    }
}

#[cfg(test)]
mod tests {
    use super::super::tests::{Parts, at, counted, plan};
    use super::*;

    #[test]
    fn a_timeout_gives_an_ending_and_leaves_the_run_going() {
        let mut parts = Parts::sending(&plan("PING", counted(1, 1, 9)));
        parts.start(0, 1);
        let Parts {
            links, meter, pass, ..
        } = &mut parts;
        let timeout = links.settings.timeout;
        let pauses = Pauses::new(timeout);
        let mut review =
            |now| links.review(0, |_| NodeDemand::default(), pass, &pauses, meter, now);
        assert_eq!(review(at(1)), None);
        assert!(matches!(
            review(at(0) + timeout),
            Some(Ending::Unanswered(_))
        ));
        assert_eq!(meter.recorder.operations[0].lost, 1);
        assert!(!links.context.is_stopped());
    }

    #[test]
    fn a_closed_connection_is_opened_again_only_if_there_is_demand() {
        for is_spent in [true, false] {
            let mut parts = Parts::sending(&plan("PING", counted(1, 1, 9)));
            let Parts {
                links, meter, pass, ..
            } = &mut parts;
            assert_eq!(links.closed(0, "idle".into(), pass, meter, at(0)), None);
            let demand = NodeDemand {
                is_spent,
                ..NodeDemand::default()
            };
            links.review(
                0,
                |_| demand,
                pass,
                &Pauses::new(Span::SECOND),
                meter,
                at(5),
            );
            assert_eq!(links.connections.are_any_opening(), !is_spent);
        }
    }
}
