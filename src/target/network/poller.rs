//! Waits for a thread's sockets, and for the times at which its simulated connections have something due.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::time::Duration;

use mio::event::Event;
use mio::unix::SourceFd;
use mio::{Events, Interest, Token};
use socket2::Socket;

use crate::plan::Span;
use crate::system::clock::{Clock, Instant};
use crate::system::timer::{TIMER, Timer};
use crate::system::timestamps::{self, ArrivalTimes};

const RECEIVE_BYTES: usize = 128 << 10;

/// All times are on the system's clock.
pub struct Poller {
    poll: mio::Poll,
    events: Events,
    timer: Timer,
    /// Each connection's wake-up, by the connection's number.
    wakeups: Vec<Instant>,
    /// The wake-ups, earliest first. An entry is out of date unless it equals the connection's entry in `wakeups`.
    queue: BinaryHeap<Reverse<(Instant, usize)>>,
    buffer: Vec<u8>,
    pub arrivals: ArrivalTimes,
}

impl Poller {
    pub fn new() -> io::Result<Poller> {
        let poll = mio::Poll::new()?;
        let mut arrivals = ArrivalTimes::default();
        arrivals.check_wall_clock();
        Ok(Poller {
            timer: Timer::new(poll.registry())?,
            poll,
            events: Events::with_capacity(256),
            wakeups: Vec::new(),
            queue: BinaryHeap::new(),
            buffer: vec![0; RECEIVE_BYTES],
            arrivals,
        })
    }

    pub(super) fn registry(&self) -> &mio::Registry {
        self.poll.registry()
    }

    pub(super) fn register(&self, socket: &Socket, token: Token) -> io::Result<()> {
        let interest = Interest::READABLE.add(Interest::WRITABLE);
        self.registry()
            .register(&mut SourceFd(&socket.as_raw_fd()), token, interest)
    }

    /// Makes [`take_wakeup`](Self::take_wakeup) return this connection by that time. It may do so earlier.
    #[inline]
    pub fn wake_at(&mut self, connection: usize, time: Instant) {
        if connection >= self.wakeups.len() {
            self.wakeups.resize(connection + 1, Instant::NEVER);
        }
        if time < self.wakeups[connection] {
            self.wakeups[connection] = time;
            self.queue.push(Reverse((time, connection)));
        }
    }

    /// The connection that has been due for longest.
    #[inline]
    pub fn take_wakeup(&mut self, now: Instant) -> Option<usize> {
        while let Some(&Reverse((time, connection))) = self.queue.peek()
            && time <= now
        {
            self.queue.pop();
            if self.wakeups[connection] == time {
                self.wakeups[connection] = Instant::NEVER;
                return Some(connection);
            }
        }
        None
    }

    /// Waits until a socket is ready, a wake-up is due or `deadline` has come. Then [`events`](Self::events) lists the
    /// sockets.
    pub fn wait(&mut self, deadline: Instant) -> io::Result<()> {
        let now = Clock::SYSTEM.now();
        let first_wakeup = self.queue.peek().map(|&Reverse((time, _))| time);
        let until = first_wakeup
            .unwrap_or(Instant::NEVER)
            .min(deadline)
            .min(now + Span::SECOND);
        let timeout = match until > now {
            true => self.timer.wake_at(until, now)?,
            false => Some(Duration::ZERO),
        };
        match self.poll.poll(&mut self.events, timeout) {
            Err(cause) if cause.kind() != ErrorKind::Interrupted => Err(cause),
            _ => Ok(()),
        }
    }

    pub fn events(&self) -> impl Iterator<Item = &Event> {
        self.events.iter().filter(|event| event.token() != TIMER)
    }

    /// Reads up to `limit` bytes. Returns them, when the kernel received them, and whether the socket may hold more.
    #[inline]
    pub(super) fn read(
        &mut self,
        socket: &Socket,
        limit: usize,
    ) -> io::Result<(&[u8], Instant, bool)> {
        let buffer = &mut self.buffer[..limit.min(RECEIVE_BYTES)];
        let (length, timestamp) = timestamps::read(socket, buffer)?;
        let now = Clock::SYSTEM.now();
        self.arrivals.check_wall_clock();
        let received_at = now - self.arrivals.unread(timestamp, now, Clock::SYSTEM);
        Ok((&buffer[..length], received_at, length == buffer.len()))
    }
}
