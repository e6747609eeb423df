//! The one worker loop. It does no I/O and reads no clock: a driver gives it bytes and the time.
//!
//! Each sibling file holds a type that owns one part of the state. [`Worker`] passes events among
//! them, and makes the decisions that need several.

mod connection;
mod connections;
mod deliveries;
mod greeting;
mod health;
mod intake;
mod job;
mod lines;
mod linger;
mod meter;
mod playback;
mod pools;
mod reader;
mod retries;
mod roster;
mod router;
mod scheduler;
mod stage;
#[cfg(test)]
mod tests;
mod timers;
mod turn;
mod unsendable;
mod watchdog;
mod window;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use crate::generator::load_threads::Turn;
use connection::{Awaited, Connection, State, TlsSession};
use connections::Connections;
use deliveries::{Deliveries, News};
use health::Symptom;
use intake::Intake;
use job::Batch;
use job::{Job, Next, StepError};
use lines::Recorded;
use linger::Linger;
use meter::Meter;
use playback::Playback;
use pools::{Drawn, MIN_QUEUE, Pools};
use reader::{Decode, Received, Successes};
use retries::{Retries, Retry};
use roster::Roster;
use router::Router;
use scheduler::{Scheduler, Tickets};
use stage::{PassState, Stage};
use timers::Timers;
use turn::TurnState;
use watchdog::Watchdog;
use window::{Released, Window};

use crate::generator::{Assignment, ConnectionFailure, Ending, GroupContext, Outcome, Pass, Slice};
use crate::plan::{Layout, OnError, Replies, Schedule, Span};
use crate::protocol::{Fault, Kind, preview};
use crate::results::ErrorKind;
use crate::results::dataset::Neighbours;
use crate::system::clock::Instant;
use crate::target::handshake::Refusal;
use crate::target::tls;
use crate::target::topology::Endpoint;
use crate::traffic::feed::Encoded;

use crate::workload::timestamp::Timestamp;
use crate::workload::verify::Verifier;
use crate::workload::{Outbox, Ticket};

/// One fill stops near this size, so that a deep pipeline is timed and held a piece at a time.
const FILL_BYTES: usize = 256 << 10;

const FIRST_BACKOFF: Span = Span::millis(5);
/// Short, since the wait adds to the length reported for an outage.
const LONGEST_BACKOFF: Span = Span::millis(100);
/// With the waits between them, these attempts outlast the moment in which a server that is going down still answers.
const MOST_REFUSALS: u32 = 5;
/// A silence is a stall, not a slow command, once it is this many times the latest service time.
const STALL_FACTOR: u64 = 10;

/// What the driver must do for the connection with this number.
#[derive(Debug, Clone, PartialEq)]
pub enum Action {
    Connect(usize, Endpoint),
    /// Call [`Worker::fill`] as soon as the socket can take more.
    Write(usize),
    Close(usize),
}

/// One thread's share of a group.
///
/// A driver repeats: carry out each [`poll_action`](Self::poll_action); wait for its sockets, but not
/// past [`deadline`](Self::deadline); report what happened through the `handle_*` methods; and call
/// [`handle_time`](Self::handle_time). The worker first connects, and finishes. Each
/// [`begin`](Self::begin) then starts a pass over the same connections, after which it finishes again.
pub struct Worker {
    context: Arc<GroupContext>,
    assignment: Assignment,
    state: PassState,
    turn: TurnState,
    scheduler: Scheduler,
    linger: Linger,
    router: Router,
    pools: Pools,
    connections: Connections,
    retries: Retries,
    timers: Timers,
    watchdog: Watchdog,
    meter: Meter,
    verifier: Verifier,
    deliveries: Deliveries,
    intake: Intake,
    roster: Roster,
    /// Set while it has a pass of a recording.
    playback: Option<Box<Playback>>,
    /// The database that its connections begin in.
    database: u32,
    /// Space to decrypt into.
    plaintext: Vec<u8>,
}

impl Worker {
    pub fn new(context: Arc<GroupContext>, assignment: Assignment, now: Instant) -> Worker {
        let (load, program) = (&context.group.load, &context.program);
        let planned_silence = program.longest_block() + program.longest_pause;
        let mut worker = Worker {
            intake: Intake::default(),
            roster: Roster::new(load),
            playback: None,
            database: context.plan.target.database(),
            state: PassState::default(),
            turn: TurnState::default(),
            scheduler: Scheduler::default(),
            linger: Linger::new(load.linger),
            router: Router::new(&context),
            pools: Pools::new(
                load.pipeline as usize,
                context.group.schedule.is_paced(),
                planned_silence,
            ),
            connections: Connections::new(context.plan.target.protocol),
            retries: Retries::default(),
            timers: Timers::new(load.timeout, now),
            watchdog: Watchdog::new(load.timeout),
            meter: Meter::new(&context),
            verifier: Verifier::default(),
            deliveries: Deliveries::default(),
            plaintext: Vec::new(),
            context,
            assignment,
        };
        worker.open_pools();
        for (node, _) in worker.assignment.connections.clone() {
            worker.connect_pool(node);
        }
        worker.pools.count_concurrency(now);
        worker
    }

    pub fn connection_count(&self) -> usize {
        self.connections.ids().len()
    }

    // Passes and turns.

    pub fn begin(&mut self, pass: Pass) {
        self.state.begin(pass);
        self.turn = TurnState::default();
        self.scheduler = Scheduler::new(&self.context, &self.assignment, pass);
        self.pools.begin_pass(pass.requests.is_some());
        self.timers.begin_pass(pass.start);
        self.meter.begin_pass(pass.start);
        self.deliveries = Deliveries::default();
        self.intake = Intake::default();
        self.roster.begin_pass(&pass);
        self.playback = self.context.player.as_ref().map(|player| {
            let worker = self.assignment.thread.index() as usize;
            Box::new(Playback::new(
                player,
                worker,
                pass,
                self.scheduler.is_paced(),
            ))
        });
        if self.context.is_stopped() {
            self.cut_short(pass.start);
        }
        for id in self.connections.ids() {
            if self.connections[id].state == State::Ready && !self.connections[id].is_idle {
                self.connections.want_write(id);
            }
        }
    }

    /// Goes on with the pass, and starts nothing once the turn is over.
    pub fn begin_turn(&mut self, now: Instant, turn: Turn) {
        let began = now.max(self.state.pass.start);
        self.turn = TurnState::new(began, turn);
        self.timers.skip_to(began);
        if turn.ends_pass && self.state.stage == Stage::Sending {
            self.state.stage = self.stop_sending(now + self.drain_time(), now);
        }
    }

    fn review_turn(&mut self, now: Instant) {
        let sent = self
            .connections
            .ids()
            .filter(|&id| !self.connections[id].waits_for_job())
            .filter_map(|id| self.connections[id].waiting_since());
        let latency = match self.meter.latest_service_time() {
            None if self.context.has_had_reply() => Some(Span::ZERO),
            latency => latency,
        };
        self.turn.review(now, latency, sent.min());
    }

    /// Whether its turn is over and all its replies are in.
    pub fn is_resting(&self) -> bool {
        // Or the next connection would be opened outside the measured time.
        let is_reconnecting = || {
            self.context.group.load.reconnect_every.is_some() && self.connections.are_any_opening()
        };
        self.turn.is_over()
            && self.meter.in_hand() == 0
            && !is_reconnecting()
            && matches!(self.state.stage, Stage::Sending | Stage::Listening)
    }

    pub fn is_busy(&self) -> bool {
        self.state.is_busy()
    }

    pub fn is_finished(&self) -> bool {
        self.state.stage == Stage::Finished
    }

    #[inline]
    pub fn poll_slice(&mut self) -> Option<Slice> {
        self.meter.poll_slice()
    }

    pub fn take_outcome(&mut self) -> Outcome {
        Outcome {
            ending: self.state.ending.clone(),
            downtimes: self
                .pools
                .iter_mut()
                .flat_map(|pool| pool.health.take_downtimes())
                .collect(),
            served_at: self
                .pools
                .iter()
                .map(|pool| pool.health.served_at())
                .collect(),
            verifier: std::mem::take(&mut self.verifier),
            jobs: self
                .meter
                .jobs
                .as_mut()
                .map(std::mem::take)
                .unwrap_or_default(),
            replay: self
                .playback
                .take()
                .zip(self.context.player.as_ref())
                .map(|(playback, player)| playback.result(player)),
            ended_at: self.state.ended_at.min(self.state.pass.expires_at()),
            stopped_at: self.state.ended_at,
            longest_pause: self.timers.pauses().longest(),
            reply_waits: std::mem::take(&mut self.timers.tick_waits),
        }
    }

    // What the driver calls.

    #[inline]
    pub fn poll_action(&mut self, now: Instant) -> Option<Action> {
        if let Some(id) = self.connections.next_to_close() {
            return Some(Action::Close(id));
        }
        if let Some(id) = self.connections.next_to_open(now) {
            self.timers.set_alarm(now + self.timeout());
            return Some(Action::Connect(
                id,
                self.router.node(self.connections[id].node).endpoint.clone(),
            ));
        }
        if !self.connections.have_writes() {
            self.notice_pause(now);
            self.wake_idle_connections(now);
            if self.playback.is_some() {
                self.deal_recorded(now);
            }
        }
        self.connections.next_to_write().map(Action::Write)
    }

    /// When to call `handle_time` even if nothing else happens.
    #[inline]
    pub fn deadline(&self) -> Instant {
        let timers = self.timers.next().min(self.meter.next_slice());
        timers
            .min(self.stage_deadline())
            .min(self.turn.deadline())
            .min(self.roster.next_review())
            .min(self.linger.send_time(self.next_arrival()))
    }

    /// Whether an operation falls due at just this time. One that lingers has traded exactness for CPU.
    #[inline]
    pub fn sends_at(&self, time: Instant) -> bool {
        self.scheduler.is_paced() && self.next_arrival() == time
    }

    /// When the next operation that could be sent falls due.
    #[inline]
    fn next_arrival(&self) -> Instant {
        let can_start =
            self.pools.could_take_more() && !self.retries.is_full() && self.vacancies() > 0;
        match &self.playback {
            Some(playback) if self.can_deal() && !playback.is_full(self.pools.concurrency()) => {
                playback.next_due()
            }
            None if can_start => self.scheduler.next_due(),
            _ => Instant::NEVER,
        }
    }

    /// Whether the driver should poll rather than sleep.
    pub fn spins(&self) -> bool {
        self.context.group.load.spin && self.state.stage != Stage::Connecting
    }

    #[inline]
    pub fn handle_time(&mut self, now: Instant) {
        self.notice_pause(now);
        self.meter.cut_slice_if_due(now);
        if now >= self.turn.deadline() {
            self.review_turn(now);
        }
        while let Some(id) = self.timers.take_resumption(now) {
            if let Some(job) = self.connections[id].resume(now) {
                self.advance_job(id, job, now);
            }
        }
        if now >= self.roster.next_review() {
            self.follow_roster(now);
        }
        if self.timers.take_tick(now) {
            self.tick(now);
        }
        if self.timers.take_alarm(now) {
            self.handle_due_timers(now);
        }
        if self.state.stage != Stage::Sending || now >= self.stage_deadline() {
            self.advance_stage(now);
        }
    }

    pub fn handle_connected(&mut self, id: usize, now: Instant) {
        let connection = &mut self.connections[id];
        if connection.state != State::Connecting {
            return;
        }
        if let Some(tls) = &self.context.servers.tls {
            match tls.session(&self.router.node(connection.node).address) {
                Ok(session) => {
                    connection.tls = Some(Box::new(TlsSession {
                        connection: session,
                        unencrypted: Outbox::default(),
                    }));
                }
                Err(cause) => return self.end(Ending::Tls(cause), now),
            }
        }
        connection.state = State::Greeting;
        connection.must_greet = true;
        self.connections.want_write(id);
    }

    /// The socket failed to connect, or closed.
    pub fn handle_closed(&mut self, id: usize, cause: String, now: Instant) {
        let connection = &self.connections[id];
        if connection.is_open() {
            let address = self.router.node(connection.node).address.clone();
            let failure = match connection.state {
                State::Ready => ConnectionFailure::Lost { address, cause },
                _ => ConnectionFailure::Refused { address, cause },
            };
            self.fail_connection(id, failure, now);
        }
    }

    /// The socket that could not act on an [`Action::Write`] now can.
    pub fn handle_writable(&mut self, id: usize) {
        self.connections.mark_filled(id);
        self.connections.want_write(id);
    }

    #[inline]
    pub fn handle_written(&mut self, bytes: usize) {
        self.meter.recorder.bytes_sent += bytes as u64;
    }

    /// Appends to `out`, which is empty, what this connection has to send. It may be nothing.
    #[inline]
    pub fn fill(&mut self, id: usize, now: Instant, out: &mut Outbox) {
        self.connections.mark_filled(id);
        match self.connections[id].tls.take() {
            None => self.send(id, now, out),
            Some(session) => self.send_encrypted(id, session, now, out),
        }
        self.become_ready_if_greeted(id, now);
    }

    /// Whether the kernel should drop this connection's values. Only Linux's TCP can.
    #[inline]
    pub fn discards_values(&self, id: usize) -> bool {
        let connection = &self.connections[id];
        cfg!(target_os = "linux")
            && connection.reader.expects_long_values()
            && connection.tls.is_none()
            && matches!(self.router.node(connection.node).endpoint, Endpoint::Tcp(_))
    }

    /// How many of the next bytes for [`handle_input`](Self::handle_input) will only be counted.
    pub fn unread_body(&self, id: usize) -> u64 {
        self.connections[id].reader.unread_body()
    }

    #[inline]
    pub fn handle_input(&mut self, id: usize, bytes: &[u8], now: Instant) {
        self.notice_pause(now);
        self.meter.cut_slice_if_due(now);
        // The driver may have read on before it heard that we closed the connection.
        if !self.connections[id].expects_input() {
            return;
        }
        self.meter.recorder.bytes_received += bytes.len() as u64;
        let received = match self.connections[id].tls {
            None => self.receive(id, bytes, now),
            Some(_) => self.receive_encrypted(id, bytes, now),
        };
        match received {
            Ok(()) => self.become_ready_if_greeted(id, now),
            Err(Fault(cause)) => {
                let address = self.router.node(self.connections[id].node).address.clone();
                self.fail_connection(id, ConnectionFailure::Protocol { address, cause }, now);
            }
        }
    }

    // Sending. Commands are encoded only when the socket can take them, so that their time is true.

    /// How many new operations may start. In a closed loop, one that awaits a retry keeps its place.
    #[inline]
    fn vacancies(&self) -> u64 {
        match self.scheduler.is_paced() {
            _ if self.turn.is_over() => 0,
            true => u64::MAX,
            false => self
                .pools
                .concurrency()
                .saturating_sub(self.meter.unfinished()),
        }
    }

    #[inline]
    fn room_for_new(&self, id: usize) -> u64 {
        self.connections[id].window.room().min(self.vacancies())
    }

    /// Wakes one idle connection for each node that has something to send.
    #[inline]
    fn wake_idle_connections(&mut self, now: Instant) {
        let next_due = self.scheduler.next_due();
        let lingers = self.linger.holds(next_due, now);
        for node in self.pools.nodes() {
            let Some(&id) = self.pools[node].idle.front() else {
                continue;
            };
            if lingers && !self.pools[node].has_work() {
                continue;
            }
            let is_due = self.router.only_node() == Some(node) && next_due <= now;
            let room = self.room_for_new(id);
            if !self.pools[node].retries.is_empty()
                || (room > 0 && (is_due || self.fill_queue(node, room, now)))
            {
                self.pools[node].idle.pop_front();
                self.connections[id].is_idle = false;
                self.connections.want_write(id);
            }
        }
    }

    fn send_encrypted(
        &mut self,
        id: usize,
        mut session: Box<TlsSession>,
        now: Instant,
        out: &mut Outbox,
    ) {
        let TlsSession {
            connection,
            unencrypted,
        } = &mut *session;
        let had_leftovers = !unencrypted.is_empty();
        if !had_leftovers && !connection.is_handshaking() {
            self.send(id, now, unencrypted);
        }
        if let Err(cause) = tls::encrypt(connection, unencrypted, FILL_BYTES, out) {
            self.end(Ending::Tls(tls::explain_io(&cause)), now);
        }
        if had_leftovers || !unencrypted.is_empty() {
            self.connections.want_write(id);
        }
        self.connections[id].tls = Some(session);
    }

    #[inline]
    fn send(&mut self, id: usize, now: Instant, out: &mut Outbox) {
        let connection = &mut self.connections[id];
        if connection.must_greet {
            return greeting::greet(
                connection,
                Ticket::new(self.assignment.thread.index(), id as u64, false),
                &self.context,
                self.state.stage == Stage::Connecting,
                now,
                out,
            );
        }
        if connection.state != State::Ready {
            return;
        }
        let (node, ordinal) = (connection.node, connection.ordinal);
        while let Some(job) = self.connections[id].continuing.pop_front() {
            self.send_steps(id, job, now, out);
        }
        while let Some(job) = self.pools[node]
            .retries
            .pop_front_if(|_| self.connections[id].window.room() > 0)
        {
            self.meter.recorder.retries += 1;
            self.occupy(id, 1, now);
            self.send_steps(id, job, now, out);
        }
        if self.context.player.is_some() {
            return self.send_recorded(id, now, out);
        }
        let is_only_node = self.router.only_node() == Some(node);
        if !is_only_node || !self.pools[node].queue.is_empty() {
            self.send_queued(id, now, out);
        }
        while is_only_node && self.room_for_new(id) > 0 && out.len() < FILL_BYTES {
            let most = self
                .room_for_new(id)
                .min(self.context.program.operations_within(FILL_BYTES));
            let Some(tickets) = self.scheduler.take(Some(ordinal), most, now) else {
                break;
            };
            self.send_tickets(id, tickets, now, out);
        }
        if !out.is_empty() {
            self.timers.set_alarm(now + self.timeout());
        }

        let (connection, pool) = (&mut self.connections[id], &mut self.pools[node]);
        if connection.window.room() == 0 {
            if std::mem::take(&mut connection.is_idle) {
                pool.remove_idle(id);
            }
        } else if out.len() >= FILL_BYTES {
            self.connections.want_write(id);
        } else if !(connection.is_idle || is_only_node && self.scheduler.is_spent_only_for(ordinal))
        {
            connection.is_idle = true;
            pool.idle.push_back(id);
        }
    }

    fn send_queued(&mut self, id: usize, now: Instant, out: &mut Outbox) {
        let (node, room) = (self.connections[id].node, self.room_for_new(id));
        if room == 0 || !self.fill_queue(node, room, now) {
            return;
        }
        while self.room_for_new(id) > 0
            && out.len() < FILL_BYTES
            && let Some(Drawn {
                ticket,
                operation,
                due,
            }) = self.pools[node].queue.pop_front()
        {
            self.start(
                id,
                operation,
                Tickets {
                    first: ticket,
                    count: 1,
                    due,
                },
                now,
                out,
            );
        }
    }

    /// Draws until the node has `room` operations queued, and says whether they should be sent now. A closed
    /// loop waits for a full batch while one can still come.
    fn fill_queue(&mut self, node: usize, room: u64, now: Instant) -> bool {
        let is_routed = self.router.only_node().is_none();
        while is_routed
            && self.pools[node].is_loaded
            && (self.pools[node].queue.len() as u64) < room
            && !self.pools.is_blocked(now)
            && !self.retries.is_full()
            && let Some(Tickets {
                first: ticket, due, ..
            }) = self.scheduler.take(None, 1, now)
        {
            let drawn = Drawn {
                ticket,
                operation: self.context.program.choose(ticket),
                due,
            };
            let to = self.route(drawn.operation, ticket);
            if self.pools.enqueue(to, drawn, now) {
                self.connect_pool(to);
            } else {
                self.meter.unsent(due.unwrap_or(now), true);
            }
        }
        let pool = &self.pools[node];
        let is_last = self.scheduler.is_spent() || !is_routed;
        let sends_any = self.scheduler.is_paced() || is_last || pool.health.outage().is_some();
        pool.queue.len() as u64 >= if sends_any { 1 } else { room }
    }

    #[inline]
    fn route(&mut self, operation: usize, ticket: Ticket) -> usize {
        self.router
            .route(&self.context.program, operation, ticket, |node| {
                self.pools[node].is_routable()
            })
    }

    /// Sends each stretch of tickets that chose the same operation in one go.
    #[inline]
    fn send_tickets(&mut self, id: usize, mut tickets: Tickets, now: Instant, out: &mut Outbox) {
        while tickets.count > 0 {
            let (operation, count) = self
                .context
                .program
                .choose_stretch(tickets.first, tickets.count);
            self.start(id, operation, Tickets { count, ..tickets }, now, out);
            tickets.first = tickets.first.plus(count);
            tickets.count -= count;
        }
    }

    /// Counts operations that are about to be written.
    #[inline]
    fn admit(&mut self, id: usize, operation: usize, tickets: Tickets, now: Instant) -> Batch {
        let Tickets { first, count, due } = tickets;
        self.occupy(id, count, now);
        match self.context.program.waits_for_jobs {
            true => self.meter.started_waiting(count),
            false => self.meter.started(count, due.unwrap_or(now), now),
        }
        if let Some(due) = due {
            let lag = now - due.max(self.connections[id].window.has_room_since());
            self.meter.recorder.send_lags.record(lag, count);
        }
        Batch {
            operation,
            ticket: first,
            count,
            start: due.unwrap_or(now),
        }
    }

    #[inline]
    fn start(
        &mut self,
        id: usize,
        operation: usize,
        tickets: Tickets,
        now: Instant,
        out: &mut Outbox,
    ) {
        let batch @ Batch {
            ticket: first,
            count,
            ..
        } = self.admit(id, operation, tickets, now);
        if self.context.program.operations[operation].is_plain {
            let before = out.len();
            self.connections[id].send_batch(&self.context.program, batch, now, out);
            self.meter.sent(operation, first, out.len() - before);
        } else {
            for ticket in (0..count).map(|step| first.plus(step)) {
                let job = self.connections[id].new_job(
                    &self.context.program,
                    Batch { ticket, ..batch },
                    now,
                );
                self.send_steps(id, job, now, out);
            }
        }
    }

    #[inline]
    fn occupy(&mut self, id: usize, count: u64, now: Instant) {
        let connection = &mut self.connections[id];
        connection.window.occupy(count);
        self.pools[connection.node].health.sent(count, now);
    }

    fn send_steps(&mut self, id: usize, job: Job, now: Instant, out: &mut Outbox) {
        let (operation, ticket, before) = (job.operation, job.ticket, out.len());
        let (program, connection) = (&self.context.program, &mut self.connections[id]);
        match &job.recorded {
            Some(recorded) => {
                connection.select(recorded.commands[0].database, self.database, now, out);
                connection.send_recorded(program, job, now, out)
            }
            None => connection.send_steps(program, job, now, out),
        }
        self.meter.sent(operation, ticket, out.len() - before);
    }

    // Replaying. Operations come encoded, and each waits for its client's connection.

    #[inline]
    fn can_deal(&self) -> bool {
        self.state.stage == Stage::Sending && !self.turn.is_over() && !self.retries.is_full()
    }

    fn deal_recorded(&mut self, now: Instant) {
        let can_deal = self.can_deal();
        let Some(mut playback) = self
            .playback
            .take_if(|playback| can_deal && !self.linger.holds(playback.next_due(), now))
        else {
            return;
        };
        let failures = playback.deal(now, self.pools.concurrency(), |first, bytes| {
            self.place_recorded(first, bytes)
        });
        for id in playback.release() {
            if self.connections[id].window.room() > 0 {
                self.connections.want_write(id);
            }
        }
        let failure = playback.failure.take();
        self.playback = Some(playback);
        let first_error = self
            .meter
            .could_not_send(&failures, &self.context.program, now);
        let stopping_error =
            first_error.filter(|_| self.context.group.load.on_error == OnError::Stop);
        if let Some(cause) = failure.or(stopping_error) {
            self.end(Ending::Recording(cause), now);
        }
    }

    /// The connection that an operation is to wait for, which is woken if it has room.
    #[inline(always)]
    fn place_recorded(&mut self, first: &Encoded, bytes: &[u8]) -> usize {
        let node = self
            .router
            .only_node()
            .unwrap_or_else(|| self.route_recorded(first, bytes));
        let id = self.connection_of(first.client, node);
        if self.connections[id].window.room() > 0 {
            self.connections.want_write(id);
        }
        id
    }

    fn route_recorded(&self, first: &Encoded, bytes: &[u8]) -> usize {
        let program = &self.context.program;
        let only_reads = program.operations[usize::from(first.operation)].read_only;
        self.router.route_key(
            program,
            first.key(bytes),
            only_reads,
            first.client.into(),
            |node| self.pools[node].is_routable(),
        )
    }

    #[inline(always)]
    fn connection_of(&mut self, client: u32, node: usize) -> usize {
        self.connect_pool(node);
        self.pools[node].first + (client % self.pools[node].size as u32) as usize
    }

    fn send_recorded(&mut self, id: usize, now: Instant, out: &mut Outbox) {
        let room = self.connections[id].window.room();
        let Some(mut playback) = self.playback.take_if(|playback| !playback.holds(id, room)) else {
            return;
        };
        // Only a job keeps its bytes, which a redirect needs.
        let may_be_redirected = self.context.plan.target.layout == Layout::Cluster;
        while let room @ 1.. = self.connections[id].window.room()
            && !self.turn.is_over()
            && let Some(first) = playback.lines.first(id)
        {
            if out.len() >= FILL_BYTES {
                self.connections.want_write(id);
                break;
            }
            let operation = first.operation.into();
            let mut tickets = Tickets {
                first: Ticket::new(first.pattern.into(), 0, false),
                count: 1,
                due: self
                    .scheduler
                    .is_paced()
                    .then(|| self.state.pass.start + first.due),
            };
            if first.steps > 1 || first.asked > 0 || may_be_redirected {
                let batch = self.admit(id, operation, tickets, now);
                let mut job = Job::new(&self.context.program, batch, now);
                job.recorded = playback.lines.take_whole(id).map(Box::new);
                self.send_steps(id, job, now, out);
            } else {
                self.connections[id].select(first.database, self.database, now, out);
                let before = out.len();
                tickets.count = playback
                    .lines
                    .take_alike(id, room, FILL_BYTES, &mut out.bytes);
                let batch = self.admit(id, operation, tickets, now);
                self.connections[id].send(&[], Awaited::Batch(batch), now, out);
                self.meter.tally(operation).bytes_sent += (out.len() - before) as u64;
            }
        }
        self.playback = Some(playback);
        if !out.is_empty() {
            self.timers.set_alarm(now + self.timeout());
        }
    }

    /// Whether nothing new will ever start.
    #[inline]
    fn is_spent(&self) -> bool {
        self.scheduler.is_spent()
            && self
                .playback
                .as_ref()
                .is_none_or(|playback| playback.is_spent())
    }

    // Receiving. Each operation is recorded as its last byte arrives.

    fn receive_encrypted(&mut self, id: usize, bytes: &[u8], now: Instant) -> Result<(), Fault> {
        let connection = &mut self.connections[id];
        let Some(session) = &mut connection.tls else {
            return Ok(());
        };
        let mut plaintext = std::mem::take(&mut self.plaintext);
        plaintext.clear();
        let decrypted = tls::decrypt(&mut session.connection, bytes, &mut plaintext);
        if session.connection.wants_write() || connection.must_greet {
            self.connections.want_write(id);
        }
        let received = self.receive(id, &plaintext, now);
        self.plaintext = plaintext;
        received.and(decrypted.map_err(|cause| Fault(tls::explain_io(&cause))))
    }

    #[inline]
    fn receive(&mut self, id: usize, mut bytes: &[u8], now: Instant) -> Result<(), Fault> {
        let decodes_all = self.context.group.load.replies == Replies::Full;
        while !bytes.is_empty() {
            let (program, connection) = (&self.context.program, &mut self.connections[id]);
            if let Some(Awaited::Batch(batch)) = connection.awaited() {
                let steps = program.steps(&program.operations[batch.operation]);
                let limit = if decodes_all { 0 } else { batch.count };
                let successes = connection.reader.successes(bytes, steps, limit);
                if successes.count > 0 {
                    connection
                        .reader
                        .note_sizes(successes.count, successes.bytes);
                    self.take_successes(id, successes, now);
                    bytes = &bytes[successes.bytes as usize..];
                    continue;
                } else if steps.len() > 1 {
                    connection.unbatch(program);
                }
            }
            bytes = &bytes[self.receive_one(id, bytes, now)?..];
            // After a failure or a planned reconnection, the rest belongs to a closed connection.
            if !self.connections[id].expects_input() {
                break;
            }
        }
        Ok(())
    }

    /// Handles the next reply, or as much as there is of it. Returns how many bytes that was.
    fn receive_one(&mut self, id: usize, bytes: &[u8], now: Instant) -> Result<usize, Fault> {
        let (program, connection) = (&self.context.program, &mut self.connections[id]);
        let is_subscriber = self.context.group.source.subscribes();
        let awaited = connection.awaited();
        let decode = match awaited {
            Some(Awaited::Step { command, .. }) if program.commands[command].needs_value() => {
                Decode::AsResp2
            }
            _ if is_subscriber || self.context.group.load.replies == Replies::Full => {
                Decode::AsSent
            }
            _ => Decode::No,
        };
        let (used, received) = connection.reader.read(bytes, decode)?;
        let Some(mut received) = received else {
            return Ok(used);
        };
        if self.playback.is_some() {
            connection.reader.allow_unmet_condition(&mut received.reply);
        }
        let error = (received.reply.kind == Kind::Error).then(|| connection.reader.error());
        let refusal = error.and_then(|error| match awaited {
            // A sharded channel has moved since the topology was read.
            Some(Awaited::Greeting) if error.starts_with(b"MOVED ") && is_subscriber => {
                Some(Refusal::NotReady)
            }
            Some(Awaited::Greeting) => Some(Refusal::of_handshake(error, Refusal::Greeting)),
            None | Some(Awaited::Ignored) => Refusal::of(error),
            _ => None,
        });
        let error_kind = error.map(ErrorKind::of_reply);
        let serves = !error_kind.as_ref().is_some_and(ErrorKind::is_transient);
        if error_kind == Some(ErrorKind::Loading) {
            self.pools[connection.node].health.note_loading();
        }

        if let Some(news) = News::of(&received.value).filter(|_| is_subscriber) {
            if matches!(news, News::Moved) {
                self.context.servers.doubt_topology(None);
            }
            let (is_warmup, recorder) = (self.state.pass.is_warmup, &mut self.meter.recorder);
            self.deliveries
                .take(&news, program.mark, is_warmup, now, recorder);
            return Ok(used);
        }
        let is_empty = !received.reply.holds_value() && !received.reply.holds_error;
        match awaited {
            _ if received.reply.kind == Kind::Push => {}
            _ if let Some(refusal) = refusal => self.take_refusal(id, refusal, now),
            None => {
                return Err(Fault(format!(
                    "the reply \"{}\" answers no request, so replies can no longer be matched to requests",
                    preview(&bytes[..used])
                )));
            }
            Some(Awaited::Greeting | Awaited::Ignored) => connection.pop_flight(),
            Some(Awaited::Batch(batch)) if !received.reply.holds_error => {
                let command = &program.commands[program.operations[batch.operation].steps.start];
                let found = command.traits.lookup.hits_and_misses(&received.reply);
                self.take_successes(
                    id,
                    Successes {
                        count: 1,
                        bytes: received.length,
                        found,
                    },
                    now,
                );
            }
            Some(Awaited::Batch(_)) => {
                // From here on it is a job, since it may be sent again.
                let (batch, sent) = connection.pop_batch(1);
                let step = program.operations[batch.operation].steps.start;
                let mut job = connection.new_job(program, batch, sent);
                job.take_reply(program, step, &received, connection.reader.error());
                self.meter
                    .received(batch.operation, batch.ticket, received.length);
                self.note_replies(id, step, 1, serves, now);
                self.advance_job(id, job, now);
            }
            Some(Awaited::Step { .. }) if is_empty && connection.waits_for_job() => {
                self.wait_again(id, now)
            }
            Some(Awaited::Step { command, is_last }) => {
                connection.pop_flight();
                self.note_replies(id, command, 1, serves, now);
                self.take_step(id, command, &received, now);
                if is_last && let Some(job) = self.connections[id].pop_job() {
                    self.advance_job(id, job, now);
                }
            }
        }
        Ok(used)
    }

    fn take_refusal(&mut self, id: usize, refusal: Refusal, now: Instant) {
        let connection = &self.connections[id];
        let address = self.router.node(connection.node).address.clone();
        let reply = String::from_utf8_lossy(connection.reader.error()).into();
        let ending = Ending::GreetingRejected {
            address,
            reply,
            refusal,
        };
        match refusal {
            Refusal::NotReady => self.handle_closed(id, ending.to_string(), now),
            _ => self.end(ending, now),
        }
    }

    /// Takes in replies to the oldest batch.
    #[inline]
    fn take_successes(&mut self, id: usize, successes: Successes, now: Instant) {
        let Successes {
            count,
            bytes,
            found,
        } = successes;
        let connection = &mut self.connections[id];
        let (node, (batch, sent)) = (connection.node, connection.pop_batch(count));
        for step in self.context.program.operations[batch.operation]
            .steps
            .clone()
        {
            if self.context.program.commands[step].hands_over {
                self.meter.handed_over(batch.ticket, count);
            }
            self.note_replies(id, step, count, true, now);
        }
        self.meter.received(batch.operation, batch.ticket, bytes);
        self.meter.succeeded(node, batch, found, sent, now);
        self.release(id, count, now);
    }

    /// Takes in the reply to one step of the connection's oldest job.
    fn take_step(&mut self, id: usize, step: usize, received: &Received, now: Instant) {
        let (program, connection) = (&self.context.program, &mut self.connections[id]);
        let (command, Some((job, reader))) = (&program.commands[step], connection.oldest_job())
        else {
            return;
        };
        self.meter
            .received(job.operation, job.ticket, received.length);
        if command.hands_over && !received.reply.holds_error {
            self.meter.handed_over(job.ticket, 1);
        }
        if !job.take_reply(program, step, received, reader.error()) {
            if job.is_waiting {
                job.begin_at(now);
            }
            return;
        }
        if command.times_delivery {
            let (pass, was_waiting) = (&self.state.pass, std::mem::take(&mut job.is_waiting));
            Timestamp::find_all(&received.value, program.mark, &mut |stamp| {
                if was_waiting {
                    job.begin_at(stamp.due);
                }
                if stamp.ticket.is_warmup() == pass.is_warmup {
                    self.meter.delivered(stamp, now);
                    self.context
                        .handover(pass)
                        .taken
                        .fetch_add(was_waiting.into(), Relaxed);
                }
            });
            if was_waiting {
                self.meter.count_as_operation(job);
            }
        }
        if command.check.is_some() && received.reply.holds_value() {
            self.meter.recorder.verified += 1;
            if let Err(text) = self.verifier.check(
                program,
                command,
                &job.draw(),
                &received.value,
                job.sent,
                now,
            ) {
                job.fail(ErrorKind::Verify, text, step);
            }
        }
        if let Some(scorer) = &command.scorer {
            self.meter.recorder.neighbours.add(Neighbours {
                wanted: scorer.truth.top as u64,
                found: scorer.found(job.ticket, &received.value),
            });
        }
        if let Some(save) = &command.save {
            job.save(save, &command.traits, step, &received.value);
        }
        job.pause = command
            .pause
            .filter(|&(_, condition)| job.meets(condition))
            .map(|(time, _)| time);
        if let Some(save) = command.save.as_ref().filter(|save| save.carry_limit > 0) {
            connection.carry_over(program, save);
        }
    }

    /// A consumer's wait has run out on an empty queue, which is no operation.
    fn wait_again(&mut self, id: usize, now: Instant) {
        let connection = &mut self.connections[id];
        connection.pop_flight();
        let Some(job) = connection.pop_job() else {
            return;
        };
        if self.state.stage == Stage::Sending && !connection.window.is_shut() {
            let batch = Batch {
                start: now,
                ..job.as_batch()
            };
            let again = connection.new_job(&self.context.program, batch, now);
            connection.continuing.push_back(again);
            self.connections.want_write(id);
        } else {
            self.meter.stopped_waiting();
            self.release(id, 1, now);
        }
        self.note_life(id, true, now);
    }

    /// `serves` is false for an error that says that the node is not ready.
    #[inline]
    fn note_replies(&mut self, id: usize, step: usize, count: u64, serves: bool, now: Instant) {
        self.meter.recorder.step_replies[step] += count;
        self.meter.recorder.last_reply = Some(now);
        self.note_life(id, serves, now);
    }

    #[inline]
    fn note_life(&mut self, id: usize, serves: bool, now: Instant) {
        let node = self.connections[id].node;
        self.connections[id].failures = 0;
        self.watchdog.replied();
        self.context.note_reply();
        if self.pools[node].health.is_silent(now) {
            self.note_stall(node, now);
        }
        self.pools[node].health.replied(serves, now);
    }

    fn advance_job(&mut self, id: usize, mut job: Job, now: Instant) {
        let (program, connection) = (&self.context.program, &mut self.connections[id]);
        if let Some(time) = job.pause.take().filter(|_| job.error.is_none()) {
            connection.pause(job, time, now);
            return self.timers.resume_at(now + time, id);
        }
        let (node, was_aborted) = (connection.node, job.was_aborted);
        match job.next(program) {
            Next::Continue => {
                connection.continuing.push_back(job);
                return self.connections.want_write(id);
            }
            Next::Succeed => {
                let (found, end) = ((job.hits, job.misses), now - job.paused);
                self.meter
                    .succeeded(node, job.as_batch(), found, job.sent, end)
            }
            Next::StartOver => {
                let mut again = connection.new_job(program, job.as_batch(), job.sent);
                (again.paused, again.is_waiting) = (job.paused, false);
                again.retried_for =
                    b"ABORTED the transaction was still being aborted when the run ended".into();
                self.retry(again, Some(node));
            }
            Next::Fail(error) => self.retry_or_fail(node, job, error, now),
        }
        self.meter.recorder.aborted += u64::from(was_aborted);
        self.release(id, 1, now);
    }

    /// Frees the places of operations that have left a connection.
    #[inline]
    fn release(&mut self, id: usize, count: u64, now: Instant) {
        let connection = &mut self.connections[id];
        if connection.state != State::Ready {
            return;
        }
        self.pools[connection.node].health.no_longer_owes(count);
        // At a fixed rate an operation goes when it is due, which leaves nothing to batch.
        let slides = self.context.group.load.window || self.scheduler.is_paced();
        match connection.window.release(count, slides, now) {
            Released::HasRoom if !connection.is_idle => self.connections.want_write(id),
            Released::QuotaSpent => drop(self.close(id, now)),
            _ => {}
        }
    }

    // Retrying.

    fn retry_or_fail(&mut self, node: usize, job: Job, error: StepError, now: Instant) {
        if let Some(to) = retries::destination(&job, &error, node, &mut self.router, &self.context)
        {
            self.meter.redirected(job.operation, &error.kind);
            return match self
                .retries
                .add(job, error, to, &self.router, &self.context, now)
            {
                Some((job, node)) => self.retry(job, Some(node)),
                None => self.timers.set_alarm(self.retries.latest_due()),
            };
        }
        self.meter
            .failed(Some(node), &job, &error.kind, &error.text);
        let from = &self.router.node(node).address;
        if self.meter.latest_service_time().is_some() {
            self.context.note_success();
        }
        match Ending::after_error(&self.context, from, &error.kind, &error.text) {
            Some(ending) => self.end(ending, now),
            None if matches!(error.kind, ErrorKind::ClusterDown | ErrorKind::ReadOnly) => {
                self.context.servers.doubt_topology(None);
            }
            None => {}
        }
    }

    /// Queues a job to be sent again, to this node or to wherever its key now leads.
    fn retry(&mut self, job: Job, node: Option<usize>) {
        let node = node.unwrap_or_else(|| match &job.recorded {
            Some(recorded) => self.route_recorded(&recorded.commands[0], &recorded.bytes),
            None => self.route(job.operation, job.ticket),
        });
        if let Some(client) = job
            .recorded
            .as_ref()
            .map(|recorded| recorded.commands[0].client)
        {
            let id = self.connection_of(client, node);
            if self.connections[id].state == State::Ready {
                self.connections.want_write(id);
            }
        }
        self.pools[node].retries.push_back(job);
        self.connect_pool(node);
        if self.pools[node].ready == 0 {
            self.timers.set_alarm(Instant::ZERO);
        }
    }

    // Opening and closing connections.

    fn open_pools(&mut self) {
        self.pools
            .set_loaded(self.router.topology().nodes.len(), self.router.loaded());
        for node in self.router.loaded().to_vec() {
            self.connect_pool(node);
        }
    }

    #[inline(always)]
    fn connect_pool(&mut self, node: usize) {
        if self.pools[node].size == 0 {
            self.add_connections(node);
        }
    }

    #[cold]
    fn add_connections(&mut self, node: usize) {
        self.pools[node].size = self.assignment.connections_to(node);
        self.pools[node].first = self.connection_count();
        self.connections.add(
            node,
            self.pools[node].size,
            self.roster.wanted_at(node, &self.assignment),
        );
    }

    /// Opens and closes connections as the stage asks.
    fn follow_roster(&mut self, now: Instant) {
        if !self
            .roster
            .review(&self.context.group.load, &self.state.pass, now)
        {
            return;
        }
        for id in self.connections.ids() {
            let is_retired = self.connections[id].ordinal
                >= self
                    .roster
                    .wanted_at(self.connections[id].node, &self.assignment);
            self.connections[id].is_retired = is_retired;
            if is_retired && self.connections[id].state == State::Ready {
                self.close_when_answered(id, now);
            }
        }
        self.timers.set_alarm(now);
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

    #[inline]
    fn become_ready_if_greeted(&mut self, id: usize, now: Instant) {
        if !self.connections[id].has_been_greeted() {
            return;
        }
        if self.connections[id].is_retired {
            return drop(self.close(id, now));
        }
        let (group, pool) = (
            &self.context.group,
            &mut self.pools[self.connections[id].node],
        );
        self.connections.mark_ready(
            id,
            Window::open(group.load.pipeline.into(), group.load.reconnect_every, now),
        );
        self.connections.want_write(id);
        self.watchdog.connected();
        pool.ready += 1;
        self.connections[id].refusals = 0;
        self.context.count_opened();
        // Idle connections and consumers may get no replies, so connecting ends the outage.
        match group.schedule == Schedule::Idle || self.context.program.waits_for_jobs {
            true => pool.health.end_outage(now),
            false => pool.health.observe(Symptom::Reconnected(now)),
        }
    }

    /// Returns the connection as it was.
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
        self.timers.set_alarm(reopen_at);
        old
    }

    /// Whether a closed connection is worth opening again.
    fn is_needed(&self, connection: &Connection) -> bool {
        let (group, pool) = (&self.context.group, &self.pools[connection.node]);
        // Between two arrivals nothing is sent, so only connecting shows whether the node is there.
        let is_waiting =
            self.state.stage == Stage::Sending && group.schedule != Schedule::ClosedLoop;
        let takes_load =
            (pool.is_loaded || self.playback.is_some()) && (!self.is_spent() || is_waiting);
        let may_be_back = pool.health.has(Symptom::Disconnected)
            || (pool.health.has(Symptom::RefusesConnections) && self.is_busy());
        self.state.ending.is_none()
            && !connection.is_retired
            && (takes_load || pool.has_work() || may_be_back || group.source.subscribes())
    }

    fn follow_topology(&mut self, now: Instant) {
        let earlier = std::mem::replace(&mut self.router, Router::new(&self.context));
        for id in self.connections.ids() {
            let node = self.connections[id].node;
            // The node's name resolves to a new address, or it has other channels now.
            let has_changed = earlier.node(node).endpoint != self.router.node(node).endpoint
                || self.context.listens_everywhere()
                    && self.context.channels_at(node, earlier.topology())
                        != self.context.channels_at(node, self.router.topology());
            if has_changed && self.connections[id].is_open() {
                self.close_when_answered(id, now);
            }
        }
        if self.context.listens_everywhere() {
            self.context
                .nodes()
                .into_iter()
                .for_each(|node| self.connect_pool(node));
        }
        for node in self.pools.nodes() {
            if self.pools[node].health.is_silent(now) && !self.router.loaded().contains(&node) {
                self.note_stall(node, now);
            }
        }
        self.open_pools();
        self.timers.set_alarm(now);
        for node in self.pools.nodes() {
            if !self.pools[node].is_loaded {
                self.hand_over_work(node, now);
            }
        }
    }

    /// For a node whose keys are served elsewhere now, which also ends its outage.
    fn hand_over_work(&mut self, node: usize, now: Instant) {
        self.pools[node].health.end_outage(now);
        for drawn in std::mem::take(&mut self.pools[node].queue) {
            let to = self.route(drawn.operation, drawn.ticket);
            self.pools[to].queue.push_back(drawn);
        }
        if let Some(mut playback) = self.playback.take() {
            for id in self.pools[node].connections() {
                for Recorded { commands, bytes } in playback.lines.take_all(id) {
                    let to = self.place_recorded(&commands[0], &bytes);
                    playback.lines.push(to, &commands, &bytes);
                }
            }
            self.playback = Some(playback);
        }
        if self.pools[node].ready == 0 {
            for job in std::mem::take(&mut self.pools[node].retries) {
                self.retry(job, None);
            }
        }
    }

    // Failures and time.

    #[inline]
    fn timeout(&self) -> Span {
        self.context.group.load.timeout
    }

    /// How long the operations in flight may take to end.
    fn drain_time(&self) -> Span {
        self.timeout() + self.context.program.longest_pause
    }

    fn fail_connection(&mut self, id: usize, failure: ConnectionFailure, now: Instant) {
        self.notice_pause(now);
        let node = self.connections[id].node;
        if self.connections[id].window.in_flight() > 0 && !failure.is_timeout() {
            if self.pools[node].health.is_silent(now) {
                self.note_stall(node, now);
            }
            self.pools[node].health.loses_operations(now);
        }
        let backoff = FIRST_BACKOFF * (1 << self.connections[id].failures.min(8));
        self.connections[id].failures += 1;
        let old = self.close(id, now + backoff.min(LONGEST_BACKOFF));
        let cause = failure.to_string();
        let lost = self.meter.lost(&old, &failure.kind(), &cause);
        // A server may close a connection that has nothing in flight without anything being wrong.
        let is_harmful = lost > 0 || old.state != State::Ready;
        if failure.kind() == ErrorKind::Protocol
            || self.state.stage == Stage::Connecting
            || (is_harmful && self.context.group.load.on_error == OnError::Stop)
        {
            return self.end(Ending::Connection(failure), now);
        }
        if old.state != State::Ready && self.is_turned_away(id, now) {
            let open = self.context.open_connections.load(Relaxed);
            return self.end(Ending::TurnedAway { open, failure }, now);
        }
        if !is_harmful || self.context.group.source.subscribes() {
            return;
        }

        self.context.servers.doubt_topology(None);
        let timeout = self.timeout();
        let pool = &mut self.pools[old.node];
        if let Some(symptom) = pool.diagnose(&old, failure.is_timeout().then_some(timeout), now) {
            pool.open_outage(symptom, &cause, now);
        }
        if self.pools.iter().all(|pool| pool.ready == 0) {
            self.watchdog.lost_last_connection(failure.clone(), now);
            self.timers.set_alarm(now + timeout);
        }
        let (has_heard, connections) = (self.context.has_had_reply(), self.connection_count());
        if lost > 0
            && let Some(ending) =
                self.watchdog
                    .lost_operations(failure, has_heard, connections, now)
        {
            self.end(ending, now);
        }
    }

    /// Counts a connection's failure to open. Returns whether the node keeps refusing it while it serves others.
    fn is_turned_away(&mut self, id: usize, now: Instant) -> bool {
        let connection = &mut self.connections[id];
        let pool = &self.pools[connection.node];
        let serves_others = pool.ready > 0 && pool.health.outage().is_none();
        connection.refusals = if serves_others {
            connection.refusals + 1
        } else {
            0
        };
        // A connection that is open and idle may only not have noticed yet that the node is gone.
        let has_served_meanwhile = pool.health.served_at() > connection.refused_at
            || self.context.group.schedule == Schedule::Idle;
        connection.refused_at = now;
        connection.refusals >= MOST_REFUSALS && has_served_meanwhile
    }

    /// Takes a node's silence for an outage, unless the workload's commands usually take that long.
    fn note_stall(&mut self, node: usize, now: Instant) {
        let silence = self.pools[node].health.silence(now);
        let is_unusual = self
            .meter
            .latest_service_time()
            .is_some_and(|usual| silence > usual * STALL_FACTOR);
        if is_unusual {
            self.pools[node].open_outage(Symptom::IgnoresRequests, "it fell silent", now);
        }
    }

    #[inline]
    fn notice_pause(&mut self, now: Instant) {
        if let Some(pause) = self.timers.notice_pause(now) {
            self.pools
                .iter_mut()
                .for_each(|pool| pool.health.excuse(pause, now));
        }
    }

    /// Looks at what other threads may have changed, and at nodes that are down.
    fn tick(&mut self, now: Instant) {
        if self.context.is_stopped() {
            self.cut_short(now);
            for id in self.connections.ids() {
                for job in self.connections[id].cut_pauses(now) {
                    self.advance_job(id, job, now);
                }
            }
        }
        self.intake.review(&self.context, &self.state.pass, now);
        if self.router.is_stale(&self.context) {
            self.follow_topology(now);
        }
        self.pools.count_concurrency(now);
        if now >= self.timers.pauses().excuse(now) {
            for node in self.pools.nodes() {
                self.abandon_if_dead(node, now);
            }
        }
    }

    /// Stops holding operations for a node that has been down for the whole timeout.
    fn abandon_if_dead(&mut self, node: usize, now: Instant) {
        let timeout = self.timeout();
        // A redirect may lead to a node that owns no keys, and so has no outage.
        let most = MIN_QUEUE + self.connection_count() * self.context.group.load.pipeline as usize;
        while let Some(job) = self.pools[node].pop_stuck_retry(most, timeout, now) {
            self.meter.abandoned(&job);
        }
        // What waits for a node that is out must not hold up the others' share of a recording.
        let holds_up_others = self
            .pools
            .iter()
            .any(|pool| pool.is_loaded && pool.health.outage().is_none())
            && self
                .playback
                .as_ref()
                .is_some_and(|playback| playback.is_full(self.pools.concurrency()));
        if self.pools[node]
            .health
            .outage()
            .is_some_and(|outage| holds_up_others || now >= outage.start + timeout)
            && let Some(playback) = &mut self.playback
        {
            playback.drop_lines(self.pools[node].connections(), true, &mut self.meter);
        }
        let outage = self.pools[node].health.outage();
        let Some(outage) = outage.filter(|outage| now >= outage.start + timeout) else {
            return;
        };
        if self.pools.stuck_on() == Some(node) {
            self.end(
                Ending::Unconnected {
                    timeout,
                    cause: outage.cause.clone(),
                },
                now,
            );
        } else if self.scheduler.is_spent() {
            for drawn in self.pools[node].queue.drain(..) {
                self.meter.unsent(drawn.due.unwrap_or(now), true);
            }
        }
        self.pools[node]
            .retries
            .drain(..)
            .for_each(|job| self.meter.abandoned(&job));
    }

    /// Acts on every retry, timeout and reconnection that is due, and sets the alarm for the next.
    fn handle_due_timers(&mut self, now: Instant) {
        for retry in self.retries.wake(&self.router, &self.context, now) {
            match retry {
                Retry::Send(job, node) => self.retry(job, node),
                Retry::GiveUp(job) => self.meter.abandoned(&job),
            }
        }
        self.timers.set_alarm(self.retries.next_due());
        let timeout = self.timeout();
        for id in self.connections.ids() {
            let connection = &self.connections[id];
            let at = match (connection.state, connection.waiting_since()) {
                (State::ClosedUntil(at), _) if self.is_needed(connection) => at,
                (_, Some(since)) if connection.waits_for_job() => {
                    let wait = self.context.program.longest_wait;
                    self.timers.pauses().excuse(since + wait + timeout)
                }
                (_, Some(since)) => self.timers.pauses().excuse(since + timeout),
                _ => continue,
            };
            if at > now {
                self.timers.set_alarm(at);
            } else if connection.is_open() {
                let address = self.router.node(connection.node).address.clone();
                let failure = match connection.state {
                    State::Ready => ConnectionFailure::NoReply { address, timeout },
                    _ => ConnectionFailure::NoConnection { address, timeout },
                };
                self.fail_connection(id, failure, now);
            } else {
                self.context.servers.has_reconnected.store(true, Relaxed);
                self.connections.reopen(id);
            }
        }
        match self.watchdog.unconnected_deadline(self.timers.pauses()) {
            Some((at, _)) if self.state.stage == Stage::Sending && at > now => {
                self.timers.set_alarm(at)
            }
            Some((_, ending)) if self.state.stage == Stage::Sending => self.end(ending, now),
            _ => {}
        }
    }

    // Ending a pass.

    #[inline]
    fn stage_deadline(&self) -> Instant {
        let has_nothing_left = || {
            self.is_spent()
                && self.meter.unfinished() == 0
                && self.pools.iter().all(|pool| pool.queue.is_empty())
        };
        match self.state.stage {
            Stage::Connecting if !self.connections.are_any_opening() => Instant::ZERO,
            Stage::Sending if has_nothing_left() => self.scheduler.ends_at(),
            Stage::Sending => {
                let closes_at = self.state.pass.closes_at(self.scheduler.is_paced());
                closes_at.min(self.intake.closes_at())
            }
            Stage::Draining(until) => self.timers.pauses().excuse(until),
            Stage::Settling(until) => until,
            _ => Instant::NEVER,
        }
    }

    /// Moves through as many stages as are over.
    fn advance_stage(&mut self, now: Instant) {
        loop {
            let is_due = now >= self.stage_deadline();
            self.state.stage = match self.state.stage {
                Stage::Connecting if is_due => Stage::Finished,
                Stage::Sending if is_due => self.stop_sending(now + self.drain_time(), now),
                Stage::Draining(_) if is_due || self.is_drained(now) => {
                    self.abandon_unfinished(now);
                    if let Some(playback) = &mut self.playback {
                        playback.close(
                            self.state.stopped_sending_at,
                            &self.context,
                            &mut self.meter,
                        );
                    }
                    self.state.ended_at = now;
                    self.deliveries.keep_waiting(now);
                    self.timers.set_alarm(now);
                    Stage::Reconnecting
                }
                // An outage in the warm-up goes on into the measured pass.
                Stage::Reconnecting if self.state.pass.is_warmup => Stage::Listening,
                Stage::Reconnecting if !self.awaits_reconnection() => {
                    self.pools
                        .iter_mut()
                        .for_each(|pool| pool.health.cut_off_outage(now));
                    Stage::Listening
                }
                Stage::Listening => match self.awaits_deliveries(now) {
                    true => return,
                    false => Stage::Settling(now + self.settling_time()),
                },
                // A consumer got a job after all.
                Stage::Settling(_) if self.meter.in_hand() > 0 => {
                    Stage::Draining(now + self.drain_time())
                }
                Stage::Settling(_) if is_due => {
                    self.meter.end_pass(now);
                    Stage::Finished
                }
                _ => return,
            };
        }
    }

    fn stop_sending(&mut self, drain_until: Instant, now: Instant) -> Stage {
        let queued = self.pools.iter_mut().flat_map(|pool| pool.queue.drain(..));
        // In a closed loop nothing is due until it is sent.
        for due in queued.filter_map(|drawn| drawn.due) {
            self.meter.unsent(due, false);
        }
        if let Some(playback) = &mut self.playback {
            playback.drop_lines(self.connections.ids(), false, &mut self.meter);
        }
        self.state.stopped_sending_at = now;
        self.scheduler
            .close(now, &self.context.run.grid, &mut self.meter.recorder);
        self.intake
            .close(self.meter.latest_service_time().unwrap_or_default(), now);
        Stage::Draining(drain_until)
    }

    #[inline]
    fn is_drained(&self, now: Instant) -> bool {
        self.meter.unfinished() == 0 || (self.meter.in_hand() == 0 && self.intake.is_quiet(now))
    }

    fn abandon_unfinished(&mut self, now: Instant) {
        for id in self.connections.ids() {
            let node = self.connections[id].node;
            if self.connections[id].window.in_flight() == 0 || self.connections[id].waits_for_job()
            {
                continue;
            }
            let cause = format!(
                "{} had not answered when the run ended",
                self.router.node(node).address
            );
            if self.pools[node].health.is_silent(now) {
                self.pools[node].open_outage(Symptom::IgnoresRequests, &cause, now);
            }
            let old = self.close(id, now);
            self.meter.lost(&old, &ErrorKind::Timeout, &cause);
        }
        let queued = self
            .pools
            .iter_mut()
            .flat_map(|pool| pool.retries.drain(..));
        queued
            .chain(self.retries.drain())
            .for_each(|job| self.meter.abandoned(&job));
    }

    /// Whether a node closed its connections, and has not yet taken or refused a new one.
    fn awaits_reconnection(&self) -> bool {
        !self.context.is_stopped()
            && self
                .pools
                .iter()
                .any(|pool| pool.health.has(Symptom::Disconnected))
    }

    fn awaits_deliveries(&mut self, now: Instant) -> bool {
        if !self.context.group.source.subscribes() {
            return false;
        }
        let published = self.context.handover(&self.state.pass).sent.get();
        if published.is_none() && !self.context.is_stopped() {
            self.deliveries.keep_waiting(now);
        }
        let subscribers = match self.context.listens_everywhere() {
            true => self.assignment.streams.end - self.assignment.streams.start,
            false => self.connection_count() as u64,
        };
        let expected = published.map(|messages| messages * subscribers);
        !self
            .deliveries
            .are_over(expected, self.timers.pauses(), now)
    }

    fn settling_time(&self) -> Span {
        let usual = self.meter.latest_service_time().unwrap_or_default();
        let wait = (usual * 2 + Span::millis(2)).min(Span::millis(100));
        if self.state.pass.is_warmup {
            Span::ZERO
        } else {
            wait
        }
    }

    /// Stops early, after a signal or a failure.
    fn cut_short(&mut self, now: Instant) {
        if let Some(drain_until) = self.state.cut_short(self.timeout(), now) {
            self.state.stage = self.stop_sending(drain_until, now);
        }
    }

    /// Ends the run for every generator or, where only its commands go unanswered, for this group.
    /// The first cause is the one reported.
    fn end(&mut self, ending: Ending, now: Instant) {
        match ending {
            Ending::Unanswered(_) => self.context.give_up(),
            _ => self.context.run.stop(),
        }
        self.state.ending.get_or_insert(ending);
        self.cut_short(now);
    }
}
