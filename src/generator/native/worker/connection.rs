//! One connection: what is in flight on it, and how it opens and closes.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::Ordering::Relaxed;

use rustls::ClientConnection;

use super::job::Job;
use super::outage::Symptom;
use super::pass::Stage;
use super::{Action, Worker};
use crate::plan::Protocol;
use crate::protocol::{Scanner, encode};
use crate::target::handshake::handshake;
use crate::workload::template::Saved;
use crate::workload::{Outbox, Ticket};

/// More connections than this can overflow a server's listen queue. They look open all the same, and the
/// seconds until the server has them would count as latency, so each first waits for a reply.
const CROWD: u32 = 256;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum State {
    /// Closed until this time.
    Closed(u64),
    /// In line to be opened.
    Queued,
    Connecting,
    Greeting,
    Ready,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Awaited {
    /// Replies to this many operations of one kind, with consecutive tickets and the same times.
    Plain {
        operation: usize,
        ticket: Ticket,
        count: u64,
        start: u64,
    },
    /// A reply for the oldest job. After the last of those sent together, the job moves on.
    Step {
        command: usize,
        is_last: bool,
    },
    /// A reply that does not matter, as to ASKING.
    Aside,
    Greeting,
}

#[derive(Debug, Clone, Copy)]
pub struct Flight {
    pub awaited: Awaited,
    pub sent: u64,
}

pub struct Connection {
    pub node: usize,
    /// Its place among this worker's connections to the node.
    pub ordinal: usize,
    pub is_subscriber: bool,
    pub state: State,
    pub opened_at: u64,
    /// Failures since it last answered, which set the backoff.
    pub failures: u32,
    pub must_greet: bool,
    pub awaits_fill: bool,
    pub is_idle: bool,

    pub flights: VecDeque<Flight>,
    pub jobs: VecDeque<Job>,
    /// Jobs whose next steps can now be sent.
    pub continuing: VecDeque<Job>,
    pub in_flight: u64,
    /// Operations that it may start now.
    pub room: u64,
    /// Since when it has had room, to tell the generator's lateness from the server's.
    pub has_room_since: u64,
    /// Operations that it may start before it reconnects.
    pub life: u64,
    /// Replies kept from one operation for the next, by operation and slot.
    pub carried: BTreeMap<(usize, usize), Saved>,

    pub scanner: Scanner,
    /// Whether the reply that has begun to arrive is being kept, and what has come of it.
    pub keeps_reply: Option<bool>,
    pub partial_reply: Vec<u8>,
    pub partial_length: u64,
    /// With the plaintext that awaits encrypting.
    pub tls: Option<Box<(ClientConnection, Outbox)>>,
}

impl Connection {
    pub fn new(node: usize, ordinal: usize, is_subscriber: bool, protocol: Protocol) -> Connection {
        Connection {
            node,
            ordinal,
            is_subscriber,
            state: State::Queued,
            opened_at: 0,
            failures: 0,
            must_greet: false,
            awaits_fill: false,
            is_idle: false,
            flights: VecDeque::new(),
            jobs: VecDeque::new(),
            continuing: VecDeque::new(),
            in_flight: 0,
            room: 0,
            has_room_since: 0,
            life: 0,
            carried: BTreeMap::new(),
            scanner: Scanner::new(protocol),
            keeps_reply: None,
            partial_reply: Vec::new(),
            partial_length: 0,
            tls: None,
        }
    }
}

impl Worker {
    pub(super) fn add_connection(&mut self, node: usize, ordinal: usize, is_subscriber: bool) {
        self.to_open.push_back(self.connections.len());
        self.connections.push(Connection::new(
            node,
            ordinal,
            is_subscriber,
            self.context.plan.target.protocol,
        ));
    }

    pub(super) fn open(&mut self, id: usize, now: u64) -> Action {
        self.opening += 1;
        self.set_alarm(now + self.context.plan.load.timeout.0);
        let connection = &mut self.connections[id];
        (connection.state, connection.opened_at) = (State::Connecting, now);
        Action::Connect(id, self.routes.topology.nodes[connection.node].endpoint.clone())
    }

    pub(super) fn greet(&mut self, id: usize, now: u64, out: &mut Outbox) {
        let (plan, connection) = (&self.context.plan, &mut self.connections[id]);
        let mut commands = if plan.load.idle { Vec::new() } else { handshake(&plan.target, true) };
        if connection.is_subscriber {
            // Without HELLO, since in RESP3 the answer to SUBSCRIBE is a push like any other.
            commands.retain(|words| words[0] != b"HELLO");
            commands.extend(
                self.context
                    .program
                    .channels
                    .iter()
                    .map(|channel| vec![b"SUBSCRIBE".to_vec(), channel.clone()]),
            );
        }
        for words in commands {
            out.bytes.extend(encode(plan.target.protocol, &words));
            connection.flights.push_back(Flight { awaited: Awaited::Greeting, sent: now });
        }
        let is_crowd = plan.load.connections > CROWD && self.stage == Stage::Connecting && !plan.load.idle;
        if is_crowd && self.context.answers_ping && connection.flights.is_empty() && connection.tls.is_none()
        {
            out.bytes.extend(encode(plan.target.protocol, &[plan.target.protocol.ping()]));
            connection.flights.push_back(Flight { awaited: Awaited::Aside, sent: now });
        }
        connection.must_greet = false;
    }

    pub(super) fn become_ready_if_greeted(&mut self, id: usize, now: u64) {
        let connection = &mut self.connections[id];
        let is_shaking_hands = connection.tls.as_ref().is_some_and(|tls| tls.0.is_handshaking());
        if connection.state != State::Greeting
            || connection.must_greet
            || is_shaking_hands
            || !connection.flights.is_empty()
        {
            return;
        }
        let load = &self.context.plan.load;
        connection.state = State::Ready;
        connection.life = load.reconnect_every.unwrap_or(u64::MAX);
        connection.room = u64::from(load.pipeline).min(connection.life);
        connection.has_room_since = now;
        self.opening -= 1;
        if !connection.is_subscriber {
            let node = connection.node;
            self.pools[node].ready += 1;
            self.health.unconnected_since = None;
            match &mut self.pools[node].outage {
                // No reply will come to end it.
                Some(_) if load.idle => self.end_outage(node, now),
                Some(outage) => outage.observe(Symptom::Reconnected(now)),
                None => {}
            }
            self.want_write(id);
        }
    }

    /// Closes the connection until `reopen_at`, and returns it as it was.
    pub(super) fn close(&mut self, id: usize, reopen_at: u64) -> Connection {
        let Connection { node, ordinal, is_subscriber, failures, is_idle, .. } = self.connections[id];
        let fresh = Connection::new(node, ordinal, is_subscriber, self.context.plan.target.protocol);
        let closed = Connection { state: State::Closed(reopen_at), failures, ..fresh };
        let mut old = std::mem::replace(&mut self.connections[id], closed);
        self.connections[id].carried = std::mem::take(&mut old.carried);
        match old.state {
            State::Connecting | State::Greeting => self.opening -= 1,
            State::Ready if !is_subscriber => self.pools[node].ready -= 1,
            _ => {}
        }
        if is_idle {
            self.pools[node].idle.retain(|&other| other != id);
        }
        self.to_write.retain(|&other| other != id);
        self.to_close.push_back(id);
        self.set_alarm(reopen_at);
        old
    }

    /// Opens the connection anew, as soon as what it has in flight is answered.
    pub(super) fn retire(&mut self, id: usize, now: u64) {
        let connection = &mut self.connections[id];
        match connection.state {
            State::Closed(_) | State::Queued => {}
            _ if connection.in_flight == 0 => drop(self.close(id, now)),
            _ => {
                (connection.life, connection.room, connection.is_idle) = (0, 0, false);
                self.pools[connection.node].idle.retain(|&other| other != id);
            }
        }
    }

    pub(super) fn reopen(&mut self, id: usize) {
        self.context.servers.has_reconnected.store(true, Relaxed);
        self.connections[id].state = State::Queued;
        self.to_open.push_back(id);
    }
}
