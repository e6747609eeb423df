//! Reads a socket with a system call, and hands the input to the worker.

use std::io::{ErrorKind, Read};

use socket2::Socket;

use super::discard::{Discard, SHORT_READ_BYTES};
use crate::generator::native::worker::{Supply, Worker};
use crate::plan::Span;
use crate::system::clock::{Clock, Instant};
use crate::system::describe_error;
use crate::system::timestamps::{self, ArrivalTimes};
use crate::target::socket::CLOSED_BY_SERVER;

const RECEIVE_BYTES: usize = 128 << 10;

/// What a read left in its socket.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Left {
    /// The read took all the input that there was.
    Nothing,
    MaybeMore,
    /// The socket had no input, or has closed.
    NothingRead,
}

/// All of a driver's connections share this, so that its buffer stays in the cache.
pub struct Input {
    buffer: Vec<u8>,
    pub discard: Discard,
    pub arrivals: ArrivalTimes,
}

impl Default for Input {
    fn default() -> Input {
        let mut arrivals = ArrivalTimes::default();
        arrivals.check_wall_clock();
        Input {
            buffer: vec![0; RECEIVE_BYTES],
            discard: Discard::default(),
            arrivals,
        }
    }
}

impl Input {
    /// Reads once, and also returns when. No receive may be pending on the socket.
    #[inline]
    pub fn read(
        &mut self,
        mut socket: &Socket,
        id: usize,
        worker: &mut Worker<impl Supply>,
        clock: Clock,
    ) -> (Left, Instant) {
        let mut buffer = &mut self.buffer[..];
        if worker.discards_values(id) {
            self.discard.value(socket, id, worker, clock.now());
            buffer = &mut buffer[..SHORT_READ_BYTES];
        }
        let outcome = match worker.reads_timestamps() {
            true => timestamps::read(socket, buffer),
            false => socket.read(buffer).map(|length| (length, None)),
        };
        let now = clock.now();
        let mut left = Left::NothingRead;
        match outcome {
            Ok((0, _)) => worker.handle_closed(id, CLOSED_BY_SERVER.into(), now),
            Ok((length, timestamp)) => {
                let mut unread = Span::ZERO;
                if worker.reads_timestamps() {
                    self.arrivals.check_wall_clock();
                    unread = self.arrivals.unread(timestamp, now, clock);
                }
                worker.handle_input(id, &buffer[..length], unread, now);
                left = if length == buffer.len() {
                    Left::MaybeMore
                } else {
                    Left::Nothing
                };
            }
            Err(cause) if cause.kind() == ErrorKind::WouldBlock => {}
            Err(cause) if cause.kind() == ErrorKind::Interrupted => left = Left::MaybeMore,
            Err(cause) => worker.handle_closed(id, describe_error(&cause), now),
        }
        (left, now)
    }
}
