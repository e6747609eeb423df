//! Lets the kernel drop the long values of replies that nobody looks at, which saves copying them.
//!
//! Where such values are the rule, a driver alternates between discarding and a short read.

use std::io::ErrorKind;

use socket2::Socket;

use crate::generator::native::worker::{Supply, Worker};
use crate::plan::Span;
use crate::system::clock::Instant;
use crate::system::describe_error;

/// A read of this size is enough for the end of one value and the header of the next.
pub const SHORT_READ_BYTES: usize = 1024;
const MAX_BYTES: usize = 4 << 20;

#[derive(Default)]
pub struct Discard {
    /// This buffer stands in for the dropped bytes. It is never read or written, so it takes no real memory.
    blank: Vec<u8>,
}

impl Discard {
    /// Drops what has arrived of the value under way. No receive may be pending on the socket.
    pub fn value(
        &mut self,
        socket: &Socket,
        id: usize,
        worker: &mut Worker<impl Supply>,
        now: Instant,
    ) {
        let length = worker.unread_body(id).min(MAX_BYTES as u64) as usize;
        if length < SHORT_READ_BYTES {
            return;
        }
        if self.blank.is_empty() {
            self.blank = vec![0; MAX_BYTES];
        }
        let flags = rustix::net::RecvFlags::from_bits_retain(libc::MSG_TRUNC as u32);
        match rustix::net::recv(socket, &mut self.blank[..length], flags) {
            Ok((dropped, _)) => worker.handle_input(id, &self.blank[..dropped], Span::ZERO, now),
            Err(cause)
                if matches!(cause.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
            Err(cause) => worker.handle_closed(id, describe_error(&cause.into()), now),
        }
    }
}
