//! The driver that puts a simulated network between a worker and its sockets. It needs no thread or socket of its own,
//! and a reply's delay counts from the kernel's receive timestamp. So the network adds little besides the delay.

use std::io;
use std::sync::Arc;

use mio::Token;

use super::Driver;
use crate::generator::native::worker::{Action, Supply, Worker};
use crate::plan::Span;
use crate::results::Latencies;
use crate::system::clock::{Clock, Instant};
use crate::target::network::{Arrival, CutWatch, Poller, Port, Simulation, Stream};
use crate::target::topology::Endpoint;
use crate::workload::Outbox;

/// Its times are on the system's clock, which all the threads that share the network have in common.
struct Connection {
    endpoint: Endpoint,
    /// The socket to the server. It is not opened while the connection is cut.
    port: Option<Port>,
    is_cut: bool,
    /// What the worker has written, and `requests` has not yet had room for.
    unsent: Outbox,
    written_at: Instant,
    /// Whether the worker has had to wait for `unsent` to empty.
    was_held_up: bool,
    requests: Stream,
    replies: Stream,
}

impl Connection {
    fn follow_cuts(&mut self, cuts: &CutWatch, now: Instant) {
        self.is_cut = cuts.is_cut_off(&self.endpoint);
        self.requests.set_cut(self.is_cut, now);
        self.replies.set_cut(self.is_cut, now);
    }

    /// When the connection next has something to do, unless its socket changes first.
    fn next_work(&self) -> Instant {
        let mut next = self.replies.next_due();
        if !self.unsent.is_empty() {
            next = next.min(self.requests.has_room_at());
        }
        self.port.as_ref().map_or(next, |port| {
            next.min(port.next_receive(&self.replies))
                .min(port.next_delivery(&self.requests))
        })
    }
}

pub struct Simulated {
    simulation: Arc<Simulation>,
    cuts: CutWatch,
    poller: Poller,
    clock: Clock,
    connections: Vec<Option<Connection>>,
    /// The connections whose sockets had an event in the latest wait.
    ready: Vec<usize>,
    lateness: Latencies,
}

impl Simulated {
    /// A worker that `reads_timestamps` is told when each reply was due, so its replies need not be handed over on time.
    pub fn new(simulation: Arc<Simulation>, reads_timestamps: bool) -> io::Result<Simulated> {
        Ok(Simulated {
            simulation,
            cuts: CutWatch::default(),
            poller: Poller::new(!reads_timestamps)?,
            clock: Clock::SYSTEM,
            connections: Vec::new(),
            ready: Vec::new(),
            lateness: Latencies::default(),
        })
    }

    #[inline]
    fn act(&mut self, worker: &mut Worker<impl Supply>, now: Instant) {
        // `now` is not refreshed, or at a high rate more would always be due and nothing be read.
        while let Some(action) = worker.poll_action(now) {
            match action {
                Action::Write(id) => self.write(id, worker),
                Action::Close(id) => self.connections[id] = None,
                Action::Connect(id, endpoint) => self.connect(id, endpoint, worker),
            }
        }
    }

    fn connect(&mut self, id: usize, endpoint: Endpoint, worker: &mut Worker<impl Supply>) {
        let now = Clock::SYSTEM.now();
        let (requests, replies) = self.simulation.streams_for_client();
        let mut connection = Connection {
            endpoint,
            port: None,
            is_cut: false,
            unsent: Outbox::default(),
            written_at: now,
            was_held_up: false,
            requests,
            replies,
        };
        connection.follow_cuts(&self.cuts, now);
        self.connections
            .resize_with(self.connections.len().max(id + 1), || None);
        self.connections[id] = Some(connection);
        self.exchange(id, worker, now);
    }

    #[inline]
    fn write(&mut self, id: usize, worker: &mut Worker<impl Supply>) {
        let Some(connection) = &mut self.connections[id] else {
            return;
        };
        if !connection.unsent.is_empty() {
            connection.was_held_up = true;
            return;
        }
        let now = self.clock.now();
        worker.fill(id, now, &mut connection.unsent);
        connection.written_at = self.clock.to_system(now);
        self.exchange(id, worker, self.clock.to_system(now));
    }

    /// Moves bytes between a connection's streams and its socket, and plans its next wake-up.
    #[inline]
    fn exchange(&mut self, id: usize, worker: &mut Worker<impl Supply>, now: Instant) {
        let Some(connection) = &mut self.connections[id] else {
            return;
        };
        let Connection {
            port,
            unsent,
            requests,
            replies,
            ..
        } = connection;
        if port.is_none() && !connection.is_cut {
            *port = Port::connect(&connection.endpoint, replies, &self.poller, Token(id), now);
        }
        let count = unsent.front().len().min(requests.room(now));
        if count > 0 {
            requests.send(&unsent.front()[..count], connection.written_at);
            unsent.advance(count);
            worker.handle_written(count);
        }
        if let Some(port) = port {
            port.deliver(requests, now, |_| {});
            port.receive(replies, &mut self.poller, now);
        }
        if unsent.is_empty() && std::mem::take(&mut connection.was_held_up) {
            worker.handle_drained(self.clock.now());
            worker.handle_writable(id);
        }
        self.poller
            .wake_at(id, connection.next_work().max(now + Span(1)));
    }

    /// Gives the worker the oldest of a connection's replies if that is due, and lets the worker answer.
    #[inline]
    fn serve(&mut self, id: usize, worker: &mut Worker<impl Supply>) {
        let now = self.clock.now();
        let system_now = self.clock.to_system(now);
        if let Some(Connection { replies, .. }) = &mut self.connections[id]
            && let Some((arrival, lateness)) = replies.arrival(system_now)
        {
            // What fell due while the run rested is late only from the start of this turn.
            let lateness = lateness.min(now - self.clock.resumed_at());
            let mut count = 0;
            match arrival {
                Arrival::Accepted => worker.handle_connected(id, now),
                Arrival::Closed(cause) => worker.handle_closed(id, cause.into(), now),
                Arrival::Bytes(bytes) => {
                    self.lateness.record(lateness, 1);
                    let unread = if worker.reads_timestamps() {
                        lateness
                    } else {
                        Span::ZERO
                    };
                    worker.handle_input(id, bytes, unread, now);
                    count = bytes.len();
                }
            }
            replies.consume(count, system_now);
            self.act(worker, now);
        }
        self.exchange(id, worker, system_now);
    }

    fn follow_cuts(&mut self) {
        if !self.cuts.update(&self.simulation) {
            return;
        }
        let now = Clock::SYSTEM.now();
        for (id, connection) in self.connections.iter_mut().enumerate() {
            if let Some(connection) = connection {
                connection.follow_cuts(&self.cuts, now);
                self.poller.wake_at(id, now);
            }
        }
    }

    fn serve_due(&mut self, worker: &mut Worker<impl Supply>) {
        let now = Clock::SYSTEM.now();
        while let Some(id) = self.poller.take_wakeup(now) {
            self.serve(id, worker);
        }
    }
}

impl<S: Supply> Driver<S> for Simulated {
    fn run_once(&mut self, worker: &mut Worker<S>, clock: Clock) -> io::Result<()> {
        self.clock = clock;
        let now = clock.now();
        self.act(worker, now);
        let wake = worker.wake_time(now).unwrap_or(now);
        self.poller
            .wait(clock.to_system(wake.min(now + self.cuts.longest_sleep())))?;
        self.follow_cuts();
        for event in self.poller.events() {
            let Token(id) = event.token();
            if let Some(Connection {
                port: Some(port), ..
            }) = &mut self.connections[id]
            {
                port.note(event);
                self.ready.push(id);
            }
        }
        // Replies that are due come first. Those that are still in their sockets have timestamps, and lose nothing by
        // waiting.
        self.serve_due(worker);
        while let Some(id) = self.ready.pop() {
            self.exchange(id, worker, Clock::SYSTEM.now());
        }
        self.serve_due(worker);
        worker.handle_time(clock.now());
        Ok(())
    }

    fn lacks_timestamps(&self) -> bool {
        self.poller.arrivals.lack_timestamps()
    }

    fn working_time(&self) -> Span {
        self.poller.working_time()
    }

    fn take_network_lateness(&mut self) -> Latencies {
        std::mem::take(&mut self.lateness)
    }
}
