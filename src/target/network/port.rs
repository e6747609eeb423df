//! A real socket at one end of a simulated connection.

use std::io::{self, ErrorKind};

use mio::Token;
use mio::event::Event;
use socket2::Socket;

use super::poller::Poller;
use super::stream::{Arrival, Stream};
use crate::plan::Span;
use crate::system::clock::Instant;
use crate::system::{describe_error, timestamps};
use crate::target::socket::{self, CLOSED_BY_SERVER};
use crate::target::topology::Endpoint;

#[derive(Debug, Clone, Copy, PartialEq)]
enum State {
    Connecting,
    Open,
    /// The socket has failed or been closed by its peer, and the stream has been told so.
    Ended,
}

/// Readiness is reported only when it changes, so a port remembers it.
#[derive(Debug)]
pub struct Port {
    socket: Socket,
    state: State,
    is_readable: bool,
    is_writable: bool,
    /// Whether the peer has closed, so that the socket must be read until it shows its end.
    is_ending: bool,
    /// Whether the latest write found the socket full.
    was_full: bool,
}

impl Port {
    /// Starts to connect. [`receive`](Self::receive) later tells the stream how that ended. If it fails at once,
    /// the stream is told now. A stream that has been closed gets no second attempt.
    pub fn connect(
        endpoint: &Endpoint,
        stream: &mut Stream,
        poller: &Poller,
        token: Token,
        now: Instant,
    ) -> Option<Port> {
        if stream.is_closed() {
            return None;
        }
        socket::connect(endpoint, true)
            .and_then(|socket| Port::new(socket, State::Connecting, poller, token))
            .inspect_err(|cause| stream.send_closed(describe_error(cause), now))
            .ok()
    }

    pub(super) fn accepted(socket: Socket, poller: &Poller, token: Token) -> io::Result<Port> {
        socket.set_nonblocking(true)?;
        socket.set_tcp_nodelay(true)?;
        timestamps::enable(&socket);
        Port::new(socket, State::Open, poller, token)
    }

    fn new(socket: Socket, state: State, poller: &Poller, token: Token) -> io::Result<Port> {
        poller.register(&socket, token)?;
        Ok(Port {
            socket,
            state,
            is_readable: false,
            is_writable: false,
            is_ending: false,
            was_full: false,
        })
    }

    #[inline]
    pub fn note(&mut self, event: &Event) {
        self.is_ending |= event.is_read_closed() || event.is_error();
        self.is_readable |= event.is_readable() || self.is_ending;
        self.is_writable |= event.is_writable() || self.is_ending;
    }

    /// Reads once into the stream, if the socket has input and the stream has room. Reading no more than that lets
    /// connections take turns on a limited link.
    #[inline]
    pub fn receive(&mut self, stream: &mut Stream, poller: &mut Poller, now: Instant) {
        if self.state == State::Connecting && self.is_writable {
            self.state = State::Open;
            match socket::connected(&self.socket) {
                Ok(()) => stream.send_accepted(now),
                Err(cause) => self.end(stream, describe_error(&cause), now),
            }
        }
        if self.next_receive(stream) > now {
            return;
        }
        match poller.read(&self.socket, stream.room(now)) {
            Ok(([], ..)) => self.end(stream, CLOSED_BY_SERVER.into(), now),
            Ok((bytes, received_at, may_hold_more)) => {
                stream.send(bytes, received_at);
                self.is_readable = may_hold_more || self.is_ending;
            }
            Err(cause) if cause.kind() == ErrorKind::WouldBlock => self.is_readable = false,
            Err(cause) if cause.kind() == ErrorKind::Interrupted => {}
            Err(cause) => self.end(stream, describe_error(&cause), now),
        }
    }

    fn end(&mut self, stream: &mut Stream, cause: String, now: Instant) {
        self.state = State::Ended;
        stream.send_closed(cause, now);
    }

    /// When [`receive`](Self::receive) next has something to do, unless the socket changes first.
    #[inline]
    pub fn next_receive(&self, stream: &Stream) -> Instant {
        match self.state {
            State::Open if self.is_readable => stream.has_room_at(),
            _ => Instant::NEVER,
        }
    }

    /// Writes what is due of the stream, and tells `on_delivery` how late each write was. Returns false once the stream's
    /// close has arrived.
    #[inline]
    pub fn deliver(
        &mut self,
        stream: &mut Stream,
        now: Instant,
        mut on_delivery: impl FnMut(Span),
    ) -> bool {
        if self.is_writable && std::mem::take(&mut self.was_full) && stream.next_due() < now {
            // The wait for a full socket was the receiver's doing, and does not make the simulation late.
            stream.hold_until(now);
        }
        while self.next_delivery(stream) <= now
            && let Some((arrival, lateness)) = stream.arrival(now)
        {
            let bytes = match arrival {
                Arrival::Accepted => {
                    stream.consume(0, now);
                    continue;
                }
                Arrival::Bytes(bytes) => bytes,
                Arrival::Closed(_) => return false,
            };
            match self.socket.send(bytes) {
                Ok(written) => {
                    on_delivery(lateness);
                    stream.consume(written, now);
                }
                Err(cause) if cause.kind() == ErrorKind::WouldBlock => {
                    self.is_writable = false;
                    self.was_full = true;
                }
                Err(cause) if cause.kind() == ErrorKind::Interrupted => {}
                // The next read reports the failure, after any reply that the peer sent before it closed.
                Err(_) => stream.consume(bytes.len(), now),
            }
        }
        true
    }

    /// When [`deliver`](Self::deliver) next has something to do, unless the socket changes first.
    #[inline]
    pub fn next_delivery(&self, stream: &Stream) -> Instant {
        match self.state {
            State::Open | State::Ended if self.is_writable => stream.next_due(),
            _ => Instant::NEVER,
        }
    }
}
