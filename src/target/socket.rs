//! Opening sockets without waiting for them.

use std::io;
use std::time::Duration;

use rustix::io::Errno;
use socket2::{Domain, SockAddr, Socket, Type};

use super::topology::Endpoint;
use crate::system::timestamps;

pub const CLOSED_BY_SERVER: &str = "the server closed it";

/// Starts to connect. The socket becomes writable when it is done.
pub fn connect(endpoint: &Endpoint, wants_timestamps: bool) -> io::Result<Socket> {
    match endpoint {
        Endpoint::Tcp(address) => {
            let socket = Socket::new(Domain::for_address(*address), Type::STREAM, None)?;
            socket.set_nonblocking(true)?;
            socket.set_tcp_nodelay(true)?;
            if wants_timestamps {
                timestamps::enable(&socket);
            }
            match socket.connect(&(*address).into()) {
                Err(cause) if Errno::from_io_error(&cause) != Some(Errno::INPROGRESS) => Err(cause),
                _ => Ok(socket),
            }
        }
        // This connect blocks, because a Unix socket with a full queue refuses rather than goes on connecting.
        Endpoint::Unix(path) => {
            let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
            socket.set_write_timeout(Some(Duration::from_millis(250)))?;
            socket.connect(&SockAddr::unix(path)?)?;
            socket.set_nonblocking(true)?;
            Ok(socket)
        }
    }
}

/// The outcome of connecting, once the socket is writable.
pub fn connected(socket: &Socket) -> io::Result<()> {
    socket.take_error()?.map_or(Ok(()), Err)
}
