//! Moves one client's bytes between its socket and the service.

use std::io::{self, ErrorKind, IoSlice, Read};

use mio::event::Event;
use socket2::Socket;

use super::reply::KEPT_BYTES;
use super::service::{ClientSession, Service};

const MAX_WAITING_BYTES: usize = 1 << 30;
const SLICES_PER_WRITE: usize = 32;

#[derive(Debug, PartialEq)]
pub enum AfterTurn {
    /// Nothing can happen until the socket is ready again.
    Wait,
    /// There is more to do, once the other clients have had a turn.
    Again,
    Close,
}

pub struct AcceptedClient {
    pub socket: Socket,
    session: ClientSession,
    /// Received bytes. Those from `served` on are unanswered: part of a command, or commands that wait for earlier
    /// replies to be sent.
    waiting: Vec<u8>,
    served: usize,
    /// Events are edge-triggered, so these stay set until the socket proves otherwise.
    can_read: bool,
    can_write: bool,
    is_hanging_up: bool,
    has_reached_eof: bool,
    pub is_queued: bool,
}

impl AcceptedClient {
    pub fn new(socket: Socket) -> AcceptedClient {
        AcceptedClient {
            socket,
            session: ClientSession::default(),
            waiting: Vec::new(),
            served: 0,
            can_read: false,
            can_write: true,
            is_hanging_up: false,
            has_reached_eof: false,
            is_queued: false,
        }
    }

    pub fn notice(&mut self, event: &Event) {
        self.is_hanging_up |= event.is_read_closed() || event.is_error();
        self.can_read |= event.is_readable() || self.is_hanging_up;
        self.can_write |= event.is_writable() || event.is_write_closed() || event.is_error();
    }

    /// Gives the client a turn of at most one read and one write. It reads even while it cannot write, since a client
    /// may send a whole pipeline before it reads anything.
    pub fn handle_ready(
        &mut self,
        service: &mut Service,
        buffer: &mut [u8],
    ) -> io::Result<AfterTurn> {
        let received = self.read(buffer)?;
        service.stats.bytes_received += received as u64;
        self.serve(service, &buffer[..received]);
        if self.session.replies.overflowed() {
            return Ok(AfterTurn::Close);
        }
        let was_paused = self.session.is_paused();
        service.stats.bytes_sent += self.write()? as u64;
        let has_unsent = self.session.replies.unsent() > 0;
        let can_resume = was_paused && !self.session.is_paused();
        let has_more_to_do = self.can_read || can_resume || (has_unsent && self.can_write);
        let is_finished = self.session.is_ending() || (self.has_reached_eof && !has_more_to_do);
        Ok(if is_finished && !has_unsent {
            AfterTurn::Close
        } else if has_more_to_do {
            AfterTurn::Again
        } else {
            AfterTurn::Wait
        })
    }

    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if !self.can_read {
            return Ok(0);
        }
        let outcome = self.socket.read(buffer);
        self.has_reached_eof |= matches!(outcome, Ok(0));
        if let Ok(count) = outcome {
            // A short read has emptied the socket, so read again only to see a hang-up's EOF.
            self.can_read = count == buffer.len() || (count > 0 && self.is_hanging_up);
        }
        bytes_moved(outcome, &mut self.can_read)
    }

    fn serve(&mut self, service: &mut Service, fresh: &[u8]) {
        if self.session.is_ending() {
            return;
        }
        if self.waiting.is_empty() {
            let used = service.serve(&mut self.session, fresh);
            return self.waiting.extend_from_slice(&fresh[used..]);
        }
        self.waiting.extend_from_slice(fresh);
        self.served += service.serve(&mut self.session, &self.waiting[self.served..]);
        if self.waiting.len() - self.served > MAX_WAITING_BYTES {
            self.session
                .end_with("ERR unanswered commands are over the limit of 1 GiB");
            self.served = self.waiting.len();
        }
        if self.served > self.waiting.len() / 2 {
            self.waiting.drain(..std::mem::take(&mut self.served));
            if self.waiting.is_empty() {
                self.waiting.shrink_to(KEPT_BYTES);
            }
        }
    }

    fn write(&mut self) -> io::Result<usize> {
        let replies = &mut self.session.replies;
        if !self.can_write || replies.unsent() == 0 {
            return Ok(0);
        }
        let mut slices = [IoSlice::new(&[]); SLICES_PER_WRITE];
        let mut count = 0;
        for (slot, slice) in slices.iter_mut().zip(replies.slices()) {
            *slot = slice;
            count += 1;
        }
        let outcome = match &slices[..count] {
            [only] => self.socket.send(only),
            several => self.socket.send_vectored(several),
        };
        let sent = bytes_moved(outcome, &mut self.can_write)?;
        replies.mark_sent(sent);
        Ok(sent)
    }
}

/// The bytes that a read or write moved: none if it was interrupted, or if the socket is no longer ready.
fn bytes_moved(outcome: io::Result<usize>, is_ready: &mut bool) -> io::Result<usize> {
    match outcome.as_ref().map_err(io::Error::kind) {
        Err(ErrorKind::WouldBlock) => *is_ready = false,
        Err(ErrorKind::Interrupted) => {}
        _ => return outcome,
    }
    Ok(0)
}
