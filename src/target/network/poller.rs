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
use crate::system::clock::{self, Clock, Instant};
use crate::system::timer::{TIMER, Timer};
use crate::system::timestamps::{self, ArrivalTimes};

const RECEIVE_BYTES: usize = 128 << 10;

/// A sleeping thread wakes tens of microseconds after its timer, which would add to every round trip. So an exact poller
/// wakes early by a lead, and spins for the rest. It adjusts the lead in steps, until this many wake-ups are on time for
/// each that is late.
const ON_TIME_ODDS: u64 = 4;
const LEAD_STEP: Span = Span::micros(1);
const FIRST_LEAD: Span = Span::micros(50);
const MAX_LEAD: Span = Span::micros(250);

/// All times are on the system's clock.
pub struct Poller {
    poll: mio::Poll,
    events: Events,
    timer: Timer,
    /// Each connection's wake-up, by the connection's number.
    wakeups: Vec<Instant>,
    /// The wake-ups, earliest first. An entry is out of date unless it equals the connection's entry in `wakeups`.
    queue: BinaryHeap<Reverse<(Instant, usize)>>,
    /// How long before a wake-up the thread stops sleeping. It is `None` unless the poller is exact.
    lead: Option<Span>,
    /// The CPU time that went into spinning.
    spun: Span,
    buffer: Vec<u8>,
    pub arrivals: ArrivalTimes,
}

impl Poller {
    /// A poller that `is_exact` spends some CPU time on keeping its wake-ups to within microseconds.
    pub fn new(is_exact: bool) -> io::Result<Poller> {
        let poll = mio::Poll::new()?;
        let mut arrivals = ArrivalTimes::default();
        arrivals.check_wall_clock();
        Ok(Poller {
            timer: Timer::new(poll.registry())?,
            poll,
            events: Events::with_capacity(256),
            wakeups: Vec::new(),
            queue: BinaryHeap::new(),
            lead: is_exact.then_some(FIRST_LEAD),
            spun: Span::ZERO,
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
        let first_wakeup = self
            .queue
            .peek()
            .map_or(Instant::NEVER, |&Reverse((time, _))| time);
        let until = first_wakeup.min(deadline).min(now + Span::SECOND);
        let Some(lead) = self.lead.filter(|_| until == first_wakeup) else {
            return self.sleep_until(until, now);
        };
        if until - lead > now {
            self.sleep_until(until - lead, now)?;
            let woke_at = Clock::SYSTEM.now();
            if woke_at < until - lead || self.events().next().is_some() {
                return Ok(());
            }
            self.lead = Some(match woke_at > until {
                true => (lead + LEAD_STEP * ON_TIME_ODDS).min(MAX_LEAD),
                false => lead - LEAD_STEP,
            });
        }
        self.spin_until(until)
    }

    fn sleep_until(&mut self, time: Instant, now: Instant) -> io::Result<()> {
        let timeout = match time > now {
            true => self.timer.wake_at(time, now)?,
            false => Some(Duration::ZERO),
        };
        self.poll_sockets(timeout)
    }

    /// Polls until a socket is ready or this time has come, and lets any other thread have the core meanwhile.
    fn spin_until(&mut self, time: Instant) -> io::Result<()> {
        self.poll_sockets(Some(Duration::ZERO))?;
        let mut began = None;
        while self.events().next().is_none() && Clock::SYSTEM.now() < time {
            began.get_or_insert_with(clock::thread_cpu);
            std::thread::yield_now();
            self.poll_sockets(Some(Duration::ZERO))?;
        }
        if let Some(began) = began {
            self.spun = self.spun + (clock::thread_cpu() - began);
        }
        Ok(())
    }

    fn poll_sockets(&mut self, timeout: Option<Duration>) -> io::Result<()> {
        match self.poll.poll(&mut self.events, timeout) {
            Err(cause) if cause.kind() != ErrorKind::Interrupted => Err(cause),
            _ => Ok(()),
        }
    }

    /// The CPU time that this thread has used, without the time in which it only spun.
    pub fn working_time(&self) -> Span {
        clock::thread_cpu() - self.spun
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
