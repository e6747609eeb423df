//! A driver with no sockets and a virtual clock, for exact tests and for timing the worker alone.

use std::collections::BTreeMap;

use crate::generator::native::worker::{Action, Supply, Worker};
use crate::plan::Span;
use crate::system::clock::Instant;
use crate::target::topology::Endpoint;
use crate::workload::Outbox;

/// The servers at the other end.
pub trait Peer {
    /// Whether the connection is accepted.
    fn accept(&mut self, _connection: usize, _endpoint: &Endpoint, _wire: &mut Wire) -> bool {
        true
    }

    fn close(&mut self, _connection: usize, _now: Instant) {}

    fn receive(&mut self, connection: usize, bytes: &[u8], wire: &mut Wire);

    /// Sends what requests from other workers have brought about.
    fn deliver(&mut self, _wire: &mut Wire) {}
}

#[derive(Debug)]
enum Arrival {
    Connected,
    Bytes(Vec<u8>),
    Closed,
}

/// What is on its way to the worker.
#[derive(Debug, Default)]
pub struct Wire {
    pub now: Instant,
    /// Arrivals are ordered by their time, and then by when they were sent.
    arrivals: BTreeMap<(Instant, u64), (usize, Arrival)>,
    sent: u64,
}

impl Wire {
    fn schedule(&mut self, connection: usize, at: Instant, arrival: Arrival) {
        self.sent += 1;
        self.arrivals
            .insert((at.max(self.now), self.sent), (connection, arrival));
    }

    pub fn send(&mut self, connection: usize, at: Instant, bytes: impl Into<Vec<u8>>) {
        self.schedule(connection, at, Arrival::Bytes(bytes.into()));
    }

    pub fn hang_up(&mut self, connection: usize, at: Instant) {
        self.schedule(connection, at, Arrival::Closed);
    }
}

pub struct MemoryDriver<P> {
    pub peer: P,
    pub wire: Wire,
    output: Outbox,
}

impl<P: Peer> MemoryDriver<P> {
    pub fn new(peer: P) -> MemoryDriver<P> {
        MemoryDriver {
            peer,
            wire: Wire::default(),
            output: Outbox::default(),
        }
    }

    /// Drives the worker until it has connected, or finished its pass.
    pub fn run_to_end(&mut self, worker: &mut Worker<impl Supply + ?Sized>) {
        while !worker.is_finished() {
            self.advance(worker);
        }
    }

    /// Carries out the worker's actions, without moving the clock.
    pub fn flush(&mut self, worker: &mut Worker<impl Supply + ?Sized>) {
        let now = self.wire.now;
        let wire = &mut self.wire;
        while let Some(action) = worker.poll_action(now) {
            match action {
                Action::Connect(id, endpoint) => {
                    let arrival = if self.peer.accept(id, &endpoint, wire) {
                        Arrival::Connected
                    } else {
                        Arrival::Closed
                    };
                    wire.schedule(id, now, arrival);
                }
                Action::Close(id) => {
                    wire.arrivals.retain(|_, (connection, _)| *connection != id);
                    self.peer.close(id, now);
                }
                Action::Write(id) => {
                    worker.fill(id, now, &mut self.output);
                    while let bytes @ [_, ..] = self.output.front() {
                        self.peer.receive(id, bytes, wire);
                        worker.handle_written(bytes.len());
                        self.output.advance(bytes.len());
                    }
                }
            }
        }
    }

    /// The time to which `advance` would move the clock, after a `flush`.
    pub fn next_time(&mut self, worker: &Worker<impl Supply + ?Sized>) -> Instant {
        self.peer.deliver(&mut self.wire);
        let arrival = self
            .wire
            .arrivals
            .first_key_value()
            .map_or(Instant::NEVER, |(&(at, _), _)| at);
        arrival.min(worker.deadline()).max(self.wire.now)
    }

    /// Moves the clock to the next arrival or the worker's deadline, and tells the worker.
    pub fn advance(&mut self, worker: &mut Worker<impl Supply + ?Sized>) {
        self.flush(worker);
        let now = self.wire.now;
        let wire = &mut self.wire;
        let deadline = worker.deadline().max(now);
        wire.now = deadline;
        if let Some(next) = wire
            .arrivals
            .first_entry()
            .filter(|next| next.key().0 <= deadline)
        {
            let arrived = next.key().0;
            wire.now = arrived.max(now);
            let unread = if worker.reads_timestamps() {
                wire.now - arrived
            } else {
                Span::ZERO
            };
            match next.remove() {
                (id, Arrival::Connected) => worker.handle_connected(id, wire.now),
                (id, Arrival::Bytes(bytes)) => worker.handle_input(id, &bytes, unread, wire.now),
                (id, Arrival::Closed) => {
                    worker.handle_closed(id, "the peer hung up".into(), wire.now)
                }
            }
        }
        worker.handle_time(wire.now);
    }
}
