//! The readiness driver, on epoll or kqueue: one send and one receive for each batch.

use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::time::Duration;

use mio::unix::SourceFd;
use mio::{Events, Interest, Token};
use socket2::Socket;

use super::Driver;
use super::input::{Input, Left};
use crate::generator::native::worker::{Action, Supply, Worker};
use crate::system::clock::{Clock, Instant};
use crate::system::describe_error;
use crate::system::timer::{TIMER, Timer};
use crate::target::socket;
use crate::workload::Outbox;

const BOTH: Interest = Interest::READABLE.add(Interest::WRITABLE);

struct PolledSocket {
    socket: Socket,
    /// The token holds this with the connection's number, so that an event for a closed socket is not
    /// taken for one of the socket that replaced it.
    generation: usize,
    is_connecting: bool,
    /// The bytes that a full socket did not take.
    backlog: Option<Outbox>,
    /// Whether the socket is in `unread`, and so needs no read for a new event.
    is_unread: bool,
}

pub struct Poll {
    poll: mio::Poll,
    clock: Clock,
    events: Option<Events>,
    timer: Timer,
    sockets: Vec<Option<PolledSocket>>,
    generation: usize,
    /// Sockets that may hold more input, each with whether its stream is ending. Readiness is reported
    /// only once, so they are remembered.
    unread: Vec<(Token, bool)>,
    input: Input,
    /// All connections share this buffer, so that it stays in the cache.
    output: Outbox,
}

const ID_BITS: u32 = 22;

fn token(id: usize, generation: usize) -> Token {
    Token(generation << ID_BITS | id)
}

#[inline]
fn find_socket(
    sockets: &mut [Option<PolledSocket>],
    found: Token,
) -> Option<(usize, &mut PolledSocket)> {
    let id = found.0 & ((1 << ID_BITS) - 1);
    sockets
        .get_mut(id)?
        .as_mut()
        .filter(|polled| token(id, polled.generation) == found)
        .map(|polled| (id, polled))
}

impl Poll {
    pub fn new() -> io::Result<Poll> {
        let poll = mio::Poll::new()?;
        Ok(Poll {
            timer: Timer::new(poll.registry())?,
            poll,
            clock: Clock::SYSTEM,
            events: Some(Events::with_capacity(256)),
            sockets: Vec::new(),
            generation: 0,
            unread: Vec::new(),
            input: Input::default(),
            output: Outbox::default(),
        })
    }

    #[inline]
    fn act(&mut self, worker: &mut Worker<impl Supply>, now: Instant) {
        // `now` is not refreshed, or at a high rate more would always be due and nothing be read.
        while let Some(action) = worker.poll_action(now) {
            match action {
                Action::Write(id) => self.write(id, worker, self.clock.now()),
                Action::Close(id) => self.sockets[id] = None,
                Action::Connect(id, endpoint) => {
                    self.sockets
                        .resize_with(self.sockets.len().max(id + 1), || None);
                    self.generation = (self.generation + 1) % (usize::MAX >> ID_BITS);
                    let registered = socket::connect(&endpoint, worker.reads_timestamps())
                        .and_then(|socket| {
                            self.poll.registry().register(
                                &mut SourceFd(&socket.as_raw_fd()),
                                token(id, self.generation),
                                BOTH,
                            )?;
                            Ok(PolledSocket {
                                socket,
                                generation: self.generation,
                                is_connecting: true,
                                backlog: None,
                                is_unread: false,
                            })
                        });
                    match registered {
                        Ok(polled) => self.sockets[id] = Some(polled),
                        Err(cause) => worker.handle_closed(id, describe_error(&cause), now),
                    }
                }
            }
        }
    }

    #[inline]
    fn write(&mut self, id: usize, worker: &mut Worker<impl Supply>, now: Instant) {
        let Some(polled) = self.sockets[id]
            .as_mut()
            .filter(|polled| polled.backlog.is_none())
        else {
            return;
        };
        worker.fill(id, now, &mut self.output);
        if !flush(&polled.socket, &mut self.output, worker) {
            polled.backlog = Some(std::mem::take(&mut self.output));
            self.watch(id, BOTH, worker);
        }
    }

    fn watch(&mut self, id: usize, interest: Interest, worker: &mut Worker<impl Supply>) {
        let Some(polled) = &self.sockets[id] else {
            return;
        };
        let source = &mut SourceFd(&polled.socket.as_raw_fd());
        if let Err(cause) =
            self.poll
                .registry()
                .reregister(source, token(id, polled.generation), interest)
        {
            worker.handle_closed(id, describe_error(&cause), self.clock.now());
        }
    }

    fn writable(&mut self, token: Token, worker: &mut Worker<impl Supply>) {
        let now = self.clock.now();
        let Some((id, polled)) = find_socket(&mut self.sockets, token) else {
            return;
        };
        if std::mem::take(&mut polled.is_connecting) {
            match socket::connected(&polled.socket) {
                Ok(()) => worker.handle_connected(id, now),
                Err(cause) => return worker.handle_closed(id, describe_error(&cause), now),
            }
            self.watch(id, Interest::READABLE, worker);
        } else if polled
            .backlog
            .take_if(|backlog| flush(&polled.socket, backlog, worker))
            .is_some()
        {
            self.watch(id, Interest::READABLE, worker);
            worker.handle_drained(now);
            self.write(id, worker, now);
        }
    }

    /// Reads once, and queues another read if the buffer was filled or the end of the stream is
    /// still to be read. Otherwise the socket is empty.
    #[inline]
    fn read(&mut self, token: Token, is_ending: bool, worker: &mut Worker<impl Supply>) {
        let Some((id, polled)) = find_socket(&mut self.sockets, token) else {
            return;
        };
        let (left, now) = self.input.read(&polled.socket, id, worker, self.clock);
        polled.is_unread = left == Left::MaybeMore || (left == Left::Nothing && is_ending);
        if polled.is_unread {
            self.unread.push((token, is_ending));
        }
        self.act(worker, now);
    }
}

/// Sends the outbox, and returns false if the socket is full. A write error is left for the next read to report, since the server
/// may have sent an error reply before it closed.
#[inline]
fn flush(socket: &Socket, outbox: &mut Outbox, worker: &mut Worker<impl Supply>) -> bool {
    while !outbox.is_empty() {
        match socket.send(outbox.front()) {
            Ok(written) => {
                worker.handle_written(written);
                outbox.advance(written);
            }
            Err(cause) if cause.kind() == ErrorKind::WouldBlock => return false,
            Err(cause) if cause.kind() == ErrorKind::Interrupted => {}
            Err(_) => outbox.clear(),
        }
    }
    true
}

impl<S: Supply> Driver<S> for Poll {
    fn run_once(&mut self, worker: &mut Worker<S>, clock: Clock) -> io::Result<()> {
        self.clock = clock;
        let now = clock.now();
        self.act(worker, now);
        let wait = match worker.wake_time(now) {
            Some(wake) if self.unread.is_empty() => self
                .timer
                .wake_at(clock.to_system(wake), clock.to_system(now))?,
            _ => Some(Duration::ZERO),
        };
        let mut events = self
            .events
            .take()
            .unwrap_or_else(|| Events::with_capacity(256));
        match self.poll.poll(&mut events, wait) {
            Err(cause) if cause.kind() != ErrorKind::Interrupted => return Err(cause),
            _ => {}
        }
        if self.unread.is_empty() && events.iter().all(|event| event.token() == TIMER) {
            self.input.arrivals.found_none(now, clock);
        }
        if !self.unread.is_empty() {
            for (token, is_ending) in std::mem::take(&mut self.unread) {
                self.read(token, is_ending, worker);
            }
        }
        for event in &events {
            let is_ending = event.is_read_closed() || event.is_error();
            if event.is_writable() || is_ending {
                self.writable(event.token(), worker);
            }
            let is_new = find_socket(&mut self.sockets, event.token())
                .is_some_and(|(_, polled)| !polled.is_unread);
            if (event.is_readable() && is_new) || is_ending {
                self.read(event.token(), is_ending, worker);
            }
        }
        self.events = Some(events);
        worker.handle_time(self.clock.now());
        Ok(())
    }

    fn lacks_timestamps(&self) -> bool {
        self.input.arrivals.lack_timestamps()
    }
}
