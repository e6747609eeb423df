//! The one worker loop. It does no I/O and reads no clock: a driver gives it bytes and the time.

mod connection;
mod faults;
mod job;
mod outage;
mod pass;
mod pubsub;
mod receive;
mod routing;
mod send;
mod source;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::sync::Arc;

use crate::generator::pause::Pauses;
use crate::generator::{Assignment, RunContext};
use crate::generator::{Ending, Pass, Slice};

use crate::results::recorder::Recorder;
use crate::target::topology::Endpoint;
use crate::workload::Outbox;
use crate::workload::verify::Verifier;
use connection::{Connection, State};
use pass::Stage;
use routing::{Parked, Pool, Routes};
use source::Source;

/// Connections that may be opening at once; more would overflow a server's listen queue.
const MAX_OPENING: usize = 64;

/// What the driver must do for the connection with this number.
#[derive(Debug, Clone, PartialEq)]
pub enum Action {
    Connect(usize, Endpoint),
    /// Call [`Worker::fill`] as soon as the socket can take more.
    Write(usize),
    Close(usize),
}

/// One thread's share of a run. Times are nanoseconds on the driver's clock.
///
/// A driver repeats: carry out each [`poll_action`](Self::poll_action); wait for its sockets, but not
/// past [`deadline`](Self::deadline); report what happened through the `handle_*` methods; and call
/// [`handle_time`](Self::handle_time). The worker first connects and finishes. Each
/// [`begin`](Self::begin) then starts a pass over the same connections, after which it finishes again.
pub struct Worker {
    context: Arc<RunContext>,
    assignment: Assignment,
    stage: Stage,
    pass: Pass,
    source: Source,
    connections: Vec<Connection>,
    routes: Routes,
    pools: Vec<Pool>,
    /// Retries that wait for a time, or for a node to become known.
    parked: Vec<Parked>,
    /// Operations sent and not yet ended, wherever they are.
    unfinished: u64,
    /// The most that a closed loop leaves unfinished: a pipeline for each connection that takes load.
    concurrency: u64,
    /// When the last operation of the pass was answered or given up.
    ended_at: u64,
    pauses: Pauses,

    to_open: VecDeque<usize>,
    opening: usize,
    to_close: VecDeque<usize>,
    to_write: VecDeque<usize>,
    next_tick: u64,
    /// No timeout, reconnection or parked retry is due before this.
    next_alarm: u64,

    recorder: Recorder,
    next_slice: u64,
    slices: VecDeque<Slice>,
    verifier: Verifier,
    health: faults::Health,
    listening: pubsub::Listening,
    /// Space for a routing key, and for plaintext.
    key: Vec<u8>,
    plaintext: Vec<u8>,
}

impl Worker {
    pub fn new(context: Arc<RunContext>, assignment: Assignment, now: u64) -> Worker {
        let mut worker = Worker {
            stage: Stage::Connecting,
            pass: Pass::default(),
            source: Source::default(),
            connections: Vec::new(),
            routes: Routes::new(&context),
            pools: Vec::new(),
            parked: Vec::new(),
            unfinished: 0,
            concurrency: 0,
            ended_at: now,
            pauses: Pauses::default(),
            to_open: VecDeque::new(),
            opening: 0,
            to_close: VecDeque::new(),
            to_write: VecDeque::new(),
            next_tick: now,
            next_alarm: u64::MAX,
            recorder: Recorder::new(context.program.rows.len(), context.program.commands.len()),
            next_slice: u64::MAX,
            slices: VecDeque::new(),
            verifier: Verifier::default(),
            health: Default::default(),
            listening: Default::default(),
            key: Vec::new(),
            plaintext: Vec::new(),
            context,
            assignment,
        };
        worker.open_pools();
        worker.count_concurrency(now);
        worker.add_subscribers();
        worker
    }

    /// How many connections it starts with.
    pub fn connection_count(&self) -> usize {
        self.connections.len()
    }

    pub fn spins(&self) -> bool {
        self.context.plan.load.spin && self.stage != Stage::Connecting
    }

    #[inline]
    pub fn poll_action(&mut self, now: u64) -> Option<Action> {
        if let Some(id) = self.to_close.pop_front() {
            return Some(Action::Close(id));
        }
        if self.opening < MAX_OPENING
            && let Some(id) = self.to_open.pop_front()
        {
            return Some(self.open(id, now));
        }
        if self.to_write.is_empty() {
            self.notice_pause(now);
            self.dispatch(now);
        }
        self.to_write.pop_front().map(Action::Write)
    }

    /// When to call `handle_time` even if nothing else happens.
    #[inline]
    pub fn deadline(&self) -> u64 {
        let timers = self.next_tick.min(self.next_alarm).min(self.next_slice);
        timers.min(self.stage_deadline()).min(self.next_arrival())
    }

    pub fn handle_connected(&mut self, id: usize, now: u64) {
        if self.connections[id].state != State::Connecting {
            return;
        }
        let node = &self.routes.topology.nodes[self.connections[id].node];
        let session = self.context.servers.tls.as_ref().map(|tls| tls.session(&node.address)).transpose();
        match session {
            Ok(session) => {
                let connection = &mut self.connections[id];
                connection.tls = session.map(|session| Box::new((session, Outbox::default())));
                connection.state = State::Greeting;
                connection.must_greet = true;
                self.want_write(id);
            }
            Err(cause) => self.end(Ending::Failed(cause), now),
        }
    }

    #[inline]
    pub fn handle_written(&mut self, bytes: usize) {
        self.recorder.bytes_sent += bytes as u64;
    }

    /// The socket that could not act on a [`Action::Write`] now can.
    pub fn handle_writable(&mut self, id: usize) {
        self.connections[id].awaits_fill = false;
        self.want_write(id);
    }

    /// Asks the driver to fill this connection, unless that is already asked.
    #[inline]
    fn want_write(&mut self, id: usize) {
        if !std::mem::replace(&mut self.connections[id].awaits_fill, true) {
            self.to_write.push_back(id);
        }
    }

    #[inline]
    fn set_alarm(&mut self, at: u64) {
        self.next_alarm = self.next_alarm.min(at);
    }
}
