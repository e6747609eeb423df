//! The io_uring driver: one system call sends on every connection and collects every reply.
//!
//! The ring defers its work to this thread's own calls, so the kernel touches our memory only
//! while we are inside one.

mod buffers;

use std::io;
use std::mem::ManuallyDrop;
use std::os::fd::AsRawFd;

use buffers::Buffers;
use io_uring::types::{CancelBuilder, Fd, RecvMsgOut, Timespec};
use io_uring::{IoUring, cqueue, opcode, squeue};
use socket2::Socket;

use super::Driver;
use super::discard::SHORT_READ_BYTES;
use super::input::Input;
use crate::generator::native::worker::{Action, Supply, Worker};
use crate::plan::Span;
use crate::system::clock::{Clock, Instant};
use crate::system::describe_error;
use crate::system::timestamps;
use crate::target::socket::{self, CLOSED_BY_SERVER};
use crate::workload::Outbox;

const SUBMISSIONS: u32 = 256;
const LONGEST_REFUSAL: Span = Span::seconds(10);
/// Sends up to this size are expected to complete at once. If the socket is too full for one, the
/// server has earlier requests to answer, and its replies end the wait.
const IMMEDIATE_SEND_BYTES: usize = 32 << 10;

/// What a completion is for, in the low bits of its user data.
const CONNECT: u64 = 0;
const RECEIVE: u64 = 1;
const SEND: u64 = 2;
const TIMER: u64 = 3;
const CANCEL: u64 = 4;
const READABLE: u64 = 5;
const KIND_BITS: u32 = 3;

/// A connection and which of its sockets, so that a late completion is not taken for a newer one's.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
struct SocketKey {
    id: u32,
    generation: u16,
}

impl SocketKey {
    fn tag(self, kind: u64) -> u64 {
        (u64::from(self.id) << 16 | u64::from(self.generation)) << KIND_BITS | kind
    }

    fn from_tag(tag: u64) -> SocketKey {
        SocketKey {
            id: (tag >> (KIND_BITS + 16)) as u32,
            generation: (tag >> KIND_BITS) as u16,
        }
    }
}

#[derive(Default)]
struct RingSocket {
    socket: Option<Socket>,
    generation: u16,
    is_sending: bool,
    /// Whether the worker asked to write while a send was under way.
    has_more: bool,
    /// Whether the send under way has had to wait for room in the socket.
    was_full: bool,
}

impl RingSocket {
    /// The socket, unless the key is for an earlier one.
    #[inline]
    fn socket_of(&self, key: SocketKey) -> Option<&Socket> {
        if self.generation != key.generation {
            return None;
        }
        self.socket.as_ref()
    }
}

/// Bytes that stay in place until their send completes, even if the connection closes first.
#[derive(Default)]
struct Sending {
    key: SocketKey,
    outbox: Outbox,
}

pub struct Uring {
    ring: IoUring,
    clock: Clock,
    buffers: ManuallyDrop<Buffers>,
    sendings: ManuallyDrop<Vec<Sending>>,
    /// The indexes of the sendings that are not in use.
    spare: Vec<usize>,
    sockets: Vec<RingSocket>,
    /// How many of the queued sends will complete at once, and so are not worth waking for.
    immediate_sends: usize,
    /// Deadlines with a timer running, on the system's clock, the earliest last.
    timers: Vec<Instant>,
    timespec: Box<Timespec>,
    input: Input,
    /// What a receive with a timestamp asks for.
    message_header: Box<libc::msghdr>,
    /// The tag, result and flags of each completion that was taken off the ring and is not yet handled.
    completions: Vec<(u64, i32, u32)>,
}

fn kind_of(tag: u64) -> u64 {
    tag & ((1 << KIND_BITS) - 1)
}

fn timer_tag(deadline: Instant) -> u64 {
    deadline.since_zero().as_nanos() << KIND_BITS | TIMER
}

fn is_transient(cause: &io::Error) -> bool {
    matches!(
        cause.raw_os_error(),
        Some(libc::EINTR | libc::EBUSY | libc::EAGAIN)
    )
}

impl Uring {
    pub fn new(connections: usize) -> io::Result<Uring> {
        let completions = (4 * connections as u32)
            .next_power_of_two()
            .clamp(4 * SUBMISSIONS, 8192);
        let ring = IoUring::builder()
            .setup_single_issuer()
            .setup_defer_taskrun()
            .setup_submit_all()
            .setup_cqsize(completions)
            .build(SUBMISSIONS)?;
        // SAFETY: `drop` frees the buffers only after every receive is cancelled.
        let buffers = unsafe { Buffers::register(&ring.submitter(), connections)? };
        Ok(Uring {
            ring,
            clock: Clock::SYSTEM,
            buffers: ManuallyDrop::new(buffers),
            sendings: ManuallyDrop::default(),
            spare: Vec::new(),
            sockets: Vec::new(),
            immediate_sends: 0,
            timers: Vec::new(),
            timespec: Box::default(),
            input: Input::default(),
            message_header: Box::new(timestamps::message_header()),
            completions: Vec::new(),
        })
    }

    /// Submits what is queued, and collects completions until there are `wanted`.
    fn enter(&mut self, wanted: usize) -> io::Result<()> {
        let queued = self.ring.submission().len() as u32;
        let flags = io_uring::EnterFlags::GETEVENTS.bits();
        // SAFETY: no argument is passed, and `push` has vouched for each queued entry.
        match unsafe {
            self.ring
                .submitter()
                .enter::<libc::sigset_t>(queued, wanted as u32, flags, None)
        } {
            Err(cause) if !is_transient(&cause) => Err(cause),
            _ => Ok(()),
        }
    }

    fn reap(&mut self) {
        self.completions.extend(
            self.ring
                .completion()
                .map(|entry| (entry.user_data(), entry.result(), entry.flags())),
        );
    }

    /// Submits every queued entry. A kernel that is short of room takes more once completions are taken off the ring.
    fn submit_all(&mut self) -> io::Result<()> {
        let mut refused_since = None;
        while !self.ring.submission().is_empty() {
            let Err(cause) = self.ring.submit() else {
                continue;
            };
            let now = self.clock.now();
            if !is_transient(&cause) || now - *refused_since.get_or_insert(now) > LONGEST_REFUSAL {
                return Err(cause);
            }
            self.enter(0)?;
            self.reap();
        }
        Ok(())
    }

    /// # Safety
    /// Memory that the entry points to must stay valid for as long as its operation reads it.
    #[inline]
    unsafe fn push(&mut self, entry: &squeue::Entry) -> io::Result<()> {
        // SAFETY: the caller vouches for the entry's memory.
        while unsafe { self.ring.submission().push(entry) }.is_err() {
            self.submit_all()?;
        }
        Ok(())
    }

    #[inline]
    fn socket(&self, key: SocketKey) -> Option<&Socket> {
        self.sockets[key.id as usize].socket_of(key)
    }

    fn key(&self, id: usize) -> SocketKey {
        SocketKey {
            id: id as u32,
            generation: self.sockets[id].generation,
        }
    }

    fn act(&mut self, worker: &mut Worker<impl Supply>) -> io::Result<Instant> {
        let now = self.clock.now();
        while let Some(action) = worker.poll_action(now) {
            match action {
                Action::Write(id) => self.write(id, worker)?,
                Action::Close(id) => self.close(id)?,
                Action::Connect(id, endpoint) => {
                    self.sockets
                        .resize_with(self.sockets.len().max(id + 1), RingSocket::default);
                    match socket::connect(&endpoint, worker.reads_timestamps()) {
                        Ok(socket) => {
                            let writable =
                                opcode::PollAdd::new(Fd(socket.as_raw_fd()), libc::POLLOUT as u32);
                            self.sockets[id].socket = Some(socket);
                            // SAFETY: a poll points to no memory.
                            unsafe {
                                self.push(&writable.build().user_data(self.key(id).tag(CONNECT)))?
                            };
                        }
                        Err(cause) => worker.handle_closed(id, describe_error(&cause), now),
                    }
                }
            }
        }
        Ok(now)
    }

    fn close(&mut self, id: usize) -> io::Result<()> {
        let current = &mut self.sockets[id];
        let fresh = RingSocket {
            generation: current.generation.wrapping_add(1),
            ..RingSocket::default()
        };
        let Some(socket) = std::mem::replace(current, fresh).socket else {
            return Ok(());
        };
        let cancel = opcode::AsyncCancel2::new(CancelBuilder::fd(Fd(socket.as_raw_fd())).all());
        // SAFETY: a cancellation points to no memory.
        unsafe { self.push(&cancel.build().user_data(CANCEL))? };
        // Queued entries name the descriptor, whose number may be reused as soon as it is closed.
        self.submit_all()
    }

    #[inline]
    fn write(&mut self, id: usize, worker: &mut Worker<impl Supply>) -> io::Result<()> {
        if self.sockets[id].is_sending {
            self.sockets[id].has_more = true;
            // The send's completion is now worth waking for.
            self.immediate_sends = 0;
            return Ok(());
        }
        let slot = self.spare.pop().unwrap_or_else(|| {
            self.sendings.push(Sending::default());
            self.sendings.len() - 1
        });
        self.sendings[slot].key = self.key(id);
        worker.fill(id, self.clock.now(), &mut self.sendings[slot].outbox);
        self.send(slot, false)
    }

    /// Sends what the slot holds, or frees it if there is nothing to send or no socket to send on.
    #[inline]
    fn send(&mut self, slot: usize, may_block: bool) -> io::Result<()> {
        let Sending { key, outbox } = &self.sendings[slot];
        let socket = match self.socket(*key) {
            Some(socket) if !outbox.is_empty() => socket,
            _ => {
                self.sendings[slot].outbox.clear();
                self.spare.push(slot);
                return Ok(());
            }
        };
        let bytes = outbox.front();
        let flags = libc::MSG_NOSIGNAL | if may_block { 0 } else { libc::MSG_DONTWAIT };
        let send = opcode::Send::new(
            Fd(socket.as_raw_fd()),
            bytes.as_ptr(),
            bytes.len().min(1 << 30) as u32,
        )
        .flags(flags);
        self.immediate_sends += usize::from(!may_block && outbox.len() <= IMMEDIATE_SEND_BYTES);
        self.sockets[key.id as usize].is_sending = true;
        // SAFETY: the bytes are on the heap, and the slot is neither changed nor freed before the
        // send's completion is seen or `drop` has cancelled it.
        unsafe { self.push(&send.build().user_data((slot as u64) << KIND_BITS | SEND)) }
    }

    /// Handles a send's completion. An error is left for the receive to report, after any replies
    /// that the server sent before it closed.
    #[inline]
    fn sent(
        &mut self,
        slot: usize,
        result: i32,
        worker: &mut Worker<impl Supply>,
    ) -> io::Result<()> {
        let Sending { key, outbox } = &mut self.sendings[slot];
        let key = *key;
        let is_full =
            usize::try_from(result).map_or(true, |written| written < outbox.front().len());
        match usize::try_from(result) {
            Ok(written) => {
                worker.handle_written(written);
                outbox.advance(written);
            }
            Err(_) if result == -libc::EAGAIN || result == -libc::EINTR => {}
            Err(_) => outbox.clear(),
        }
        let is_done = outbox.is_empty();
        self.send(slot, true)?;
        let current = &mut self.sockets[key.id as usize];
        if current.generation != key.generation {
            return Ok(());
        }
        current.was_full |= is_full;
        if is_done {
            current.is_sending = false;
            if std::mem::take(&mut current.was_full) {
                worker.handle_drained(self.clock.now());
            }
            if std::mem::take(&mut current.has_more) {
                worker.handle_writable(key.id as usize);
            }
        }
        Ok(())
    }

    fn receive(
        &mut self,
        key: SocketKey,
        worker: &mut Worker<impl Supply>,
        now: Instant,
    ) -> io::Result<()> {
        let id = key.id as usize;
        let Some(socket) = self.sockets[id].socket_of(key) else {
            return Ok(());
        };

        let fd = Fd(socket.as_raw_fd());
        let mut kind = RECEIVE;
        let receive = match (worker.discards_values(id), worker.reads_timestamps()) {
            (false, false) => opcode::RecvMulti::new(fd, buffers::GROUP).build(),
            (false, true) => {
                opcode::RecvMsgMulti::new(fd, &raw const *self.message_header, buffers::GROUP)
                    .build()
            }
            (true, false) => {
                self.input.discard.value(socket, id, worker, now);
                opcode::Recv::new(fd, std::ptr::null_mut(), SHORT_READ_BYTES as u32)
                    .buf_group(buffers::GROUP)
                    .build()
                    .flags(squeue::Flags::BUFFER_SELECT)
            }
            // A single receive would need memory of its own for the timestamp, so the short read is a plain call.
            (true, true) => {
                kind = READABLE;
                opcode::PollAdd::new(fd, libc::POLLIN as u32).build()
            }
        };
        // SAFETY: it writes only to the registered buffers, which outlive it. The kernel copies the message header on
        // submission, and that is on the heap and never changes.
        unsafe { self.push(&receive.user_data(key.tag(kind))) }
    }

    fn readable(&mut self, key: SocketKey, worker: &mut Worker<impl Supply>) -> io::Result<()> {
        let id = key.id as usize;
        let Some(socket) = self.sockets[id].socket_of(key) else {
            return Ok(());
        };
        let (_, now) = self.input.read(socket, id, worker, self.clock);
        self.receive(key, worker, now)
    }

    /// Ends a multishot receive, as when values are to be discarded between single ones.
    fn cancel_receive(&mut self, key: SocketKey) -> io::Result<()> {
        let cancel = opcode::AsyncCancel::new(key.tag(RECEIVE));
        // SAFETY: a cancellation points to no memory.
        unsafe { self.push(&cancel.build().user_data(CANCEL)) }
    }

    /// Ends every socket's receive. The kernel finds one by its tag at once, whereas a cancellation of all searches
    /// them again for each.
    fn cancel_receives(&mut self) -> io::Result<()> {
        for id in 0..self.sockets.len() {
            self.cancel_receive(self.key(id))?;
        }
        self.submit_all()?;
        loop {
            self.completions.clear();
            self.enter(0)?;
            self.reap();
            if self.completions.is_empty() {
                return Ok(());
            }
        }
    }

    #[inline]
    fn received(
        &mut self,
        key: SocketKey,
        mut result: i32,
        flags: u32,
        worker: &mut Worker<impl Supply>,
        now: Instant,
    ) -> io::Result<()> {
        let id = key.id as usize;
        let is_current = self.socket(key).is_some();
        if let Some(buffer) = cqueue::buffer_select(flags) {
            if is_current && result > 0 {
                // SAFETY: this completion reports the buffer and its length, and it is lent only below.
                let mut bytes = unsafe { self.buffers.received(buffer, result as usize) };
                let mut unread = Span::ZERO;
                if worker.reads_timestamps() {
                    let message = RecvMsgOut::parse(bytes, &self.message_header).map_err(|()| {
                        io::Error::other("the kernel gave a message without its header")
                    })?;
                    let timestamp = timestamps::parse(message.control_data());
                    unread = self.input.arrivals.unread(timestamp, now, self.clock);
                    bytes = &bytes[bytes.len() - message.payload_data().len()..];
                    result = bytes.len() as i32;
                }
                worker.handle_input(id, bytes, unread, now);
            }
            self.buffers.lend(buffer);
        }
        match result {
            _ if !is_current => {}
            _ if cqueue::more(flags) && worker.discards_values(id) => self.cancel_receive(key)?,
            _ if cqueue::more(flags) => {}
            0 => worker.handle_closed(id, CLOSED_BY_SERVER.into(), now),
            _ if result > 0 || matches!(-result, libc::ENOBUFS | libc::ECANCELED) => {
                self.receive(key, worker, now)?
            }
            _ => worker.handle_closed(
                id,
                describe_error(&io::Error::from_raw_os_error(-result)),
                now,
            ),
        }
        Ok(())
    }

    fn connected(
        &mut self,
        key: SocketKey,
        worker: &mut Worker<impl Supply>,
        now: Instant,
    ) -> io::Result<()> {
        match self.socket(key).map(socket::connected) {
            Some(Ok(())) => worker.handle_connected(key.id as usize, now),
            Some(Err(cause)) => worker.handle_closed(key.id as usize, describe_error(&cause), now),
            None => {}
        }
        self.receive(key, worker, now)
    }

    /// Starts a timer, unless an earlier one is running. A timer outlives the wait, so that a busy loop does not set one up for each.
    fn wake_at(&mut self, deadline: Instant) -> io::Result<()> {
        if self
            .timers
            .last()
            .is_some_and(|&earliest| earliest <= deadline)
        {
            return Ok(());
        }
        // The timer counts from its submission, so sends must not go ahead of it in the same call.
        self.submit_all()?;
        self.timers.push(deadline);
        *self.timespec = Clock::SYSTEM.until(deadline).into();
        let timer = opcode::Timeout::new(&raw const *self.timespec).build();
        // SAFETY: the kernel copies the time on submission, and it is rewritten only after one.
        unsafe { self.push(&timer.user_data(timer_tag(deadline))) }
    }
}

impl<S: Supply> Driver<S> for Uring {
    fn run_once(&mut self, worker: &mut Worker<S>, clock: Clock) -> io::Result<()> {
        self.clock = clock;
        let began = self.act(worker)?;
        let mut wanted = 0;
        if let Some(wake) = worker.wake_time(began) {
            self.wake_at(clock.to_system(wake))?;
            wanted = if self.completions.is_empty() {
                self.immediate_sends + 1
            } else {
                0
            };
        }
        self.immediate_sends = 0;
        self.enter(wanted)?;

        let now = self.clock.now();
        self.reap();
        // Completions reaped during this loop wait for the next call, which reads the clock again.
        let count = self.completions.len();
        if worker.reads_timestamps() {
            self.input.arrivals.check_wall_clock();
            // The kernel may hold completions back when it has many, but not when it has only one.
            if count <= 1
                && self
                    .completions
                    .iter()
                    .all(|&(tag, ..)| matches!(kind_of(tag), SEND | TIMER))
            {
                self.input.arrivals.found_none(began, clock);
            }
        }
        for at in 0..count {
            let (tag, result, flags) = self.completions[at];
            match kind_of(tag) {
                RECEIVE => self.received(SocketKey::from_tag(tag), result, flags, worker, now)?,
                SEND => self.sent((tag >> KIND_BITS) as usize, result, worker)?,
                CONNECT => self.connected(SocketKey::from_tag(tag), worker, now)?,
                READABLE => self.readable(SocketKey::from_tag(tag), worker)?,
                TIMER => self.timers.retain(|&deadline| timer_tag(deadline) != tag),
                _ => {}
            }
        }
        self.completions.drain(..count);
        worker.handle_time(now);
        Ok(())
    }

    fn lacks_timestamps(&self) -> bool {
        self.input.arrivals.lack_timestamps()
    }
}

impl Drop for Uring {
    fn drop(&mut self) {
        // Whatever fails here is left to the cancellation below.
        let _ = self.cancel_receives();
        let patience = Timespec::from(Span::SECOND.as_duration());
        let cancelled = self
            .ring
            .submitter()
            .register_sync_cancel(Some(patience), CancelBuilder::any().all());
        // If cancelling failed, the memory is leaked, since the kernel may still use it.
        if cancelled.is_ok()
            || cancelled.is_err_and(|cause| cause.kind() == io::ErrorKind::NotFound)
        {
            // Cancelled operations let go of their sockets only when their completions are run.
            let _ = self.ring.submitter().unregister_buf_ring(buffers::GROUP);
            let flags = io_uring::EnterFlags::GETEVENTS.bits();
            // SAFETY: nothing is submitted, and no argument is passed.
            let _ = unsafe {
                self.ring
                    .submitter()
                    .enter::<libc::sigset_t>(0, 0, flags, None)
            };
            // SAFETY: no operation is left that points to them, and they are not used again.
            unsafe {
                ManuallyDrop::drop(&mut self.buffers);
                ManuallyDrop::drop(&mut self.sendings);
            }
        }
    }
}
