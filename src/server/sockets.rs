//! The listening socket, and the loop that gives each client its turn.

use std::fs;
use std::io::{self, ErrorKind};
use std::net::ToSocketAddrs;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token, Waker};
use socket2::{SockAddr, Socket, Type};

use super::connection::{AcceptedClient, AfterTurn};
use super::service::Service;
use crate::plan::Address;

const LISTENER: Token = Token(usize::MAX);
const STOP: Token = Token(usize::MAX - 1);
/// The kernel lowers this to its own limit.
const BACKLOG: i32 = 65_535;
const READ_BYTES: usize = 256 << 10;
/// How often expired keys are swept, and a failed accept is tried again.
const TICK: Duration = Duration::from_millis(20);

pub struct EventLoop {
    poll: Poll,
    listener: Socket,
    socket_file: Option<PathBuf>,
    /// The connections, indexed by token. A closed one leaves `None` until its token is used again.
    connections: Vec<Option<AcceptedClient>>,
    free_tokens: Vec<usize>,
    /// Whether clients may be waiting to be accepted.
    can_accept: bool,
}

impl EventLoop {
    /// Binds the address. Returns the loop, and the waker that stops it.
    pub fn listen(address: &Address) -> io::Result<(EventLoop, Waker)> {
        let (socket_address, socket_file) = match address {
            Address::Tcp { host, port } => {
                let first = (host.as_str(), *port)
                    .to_socket_addrs()?
                    .min_by_key(|found| found.is_ipv6());
                (
                    SockAddr::from(first.ok_or(ErrorKind::AddrNotAvailable)?),
                    None,
                )
            }
            Address::Unix(path) => {
                remove_if_abandoned(path)?;
                (SockAddr::unix(path)?, Some(path.clone()))
            }
        };
        let poll = Poll::new()?;
        let stop = Waker::new(poll.registry(), STOP)?;
        let listener = Socket::new(socket_address.domain(), Type::STREAM, None)?;
        listener.set_reuse_address(true)?;
        listener.set_nonblocking(true)?;
        listener.bind(&socket_address)?;
        listener.listen(BACKLOG)?;
        poll.registry().register(
            &mut SourceFd(&listener.as_raw_fd()),
            LISTENER,
            Interest::READABLE,
        )?;
        let event_loop = EventLoop {
            poll,
            listener,
            socket_file,
            connections: Vec::new(),
            free_tokens: Vec::new(),
            can_accept: false,
        };
        Ok((event_loop, stop))
    }

    /// The address that is bound, and whether only this machine can reach it.
    pub fn address(&self) -> io::Result<(Address, bool)> {
        Ok(match self.listener.local_addr()?.as_socket() {
            Some(bound) => (
                Address::tcp(&bound.ip().to_string(), bound.port()),
                bound.ip().is_loopback(),
            ),
            None => (
                Address::Unix(self.socket_file.clone().unwrap_or_default()),
                true,
            ),
        })
    }

    pub fn run(mut self, mut service: Service) -> io::Result<()> {
        let mut events = Events::with_capacity(1024);
        let mut buffer = vec![0; READ_BYTES];
        let mut queue: Vec<usize> = Vec::new();
        // Wall time that advances by the monotonic clock, so that setting the clock expires nothing.
        let started = Instant::now();
        let epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let mut next_sweep = Duration::ZERO;
        loop {
            let needs_tick = self.can_accept || service.has_expiring_keys();
            let timeout = if queue.is_empty() {
                needs_tick.then_some(TICK)
            } else {
                Some(Duration::ZERO)
            };
            match self.poll.poll(&mut events, timeout) {
                Err(cause) if cause.kind() == ErrorKind::Interrupted => continue,
                outcome => outcome?,
            }
            let now = epoch + started.elapsed();
            service.set_time(now);
            for event in &events {
                match event.token() {
                    STOP => return Ok(()),
                    LISTENER => self.can_accept = true,
                    Token(token) => {
                        let Some(connection) = &mut self.connections[token] else {
                            continue;
                        };
                        connection.notice(event);
                        if !connection.is_queued {
                            connection.is_queued = true;
                            queue.push(token);
                        }
                    }
                }
            }
            queue.retain(|&token| self.give_turn(token, &mut service, &mut buffer));
            self.accept(&mut service);
            if now >= next_sweep {
                service.sweep();
                next_sweep = now + TICK;
            }
        }
    }

    /// Serves one client for a turn, and returns whether it has more to do.
    fn give_turn(&mut self, token: usize, service: &mut Service, buffer: &mut [u8]) -> bool {
        let Some(connection) = &mut self.connections[token] else {
            return false;
        };
        let next = connection
            .handle_ready(service, buffer)
            .unwrap_or(AfterTurn::Close);
        connection.is_queued = next == AfterTurn::Again;
        if next == AfterTurn::Close {
            // Closing alone would not do while a child being started holds a copy of the socket.
            let _ = self
                .poll
                .registry()
                .deregister(&mut SourceFd(&connection.socket.as_raw_fd()));
            self.connections[token] = None;
            self.free_tokens.push(token);
            service.stats.connections -= 1;
        }
        next == AfterTurn::Again
    }

    fn accept(&mut self, service: &mut Service) {
        while self.can_accept {
            match self.listener.accept() {
                Ok((socket, _)) => {
                    if self.adopt(socket).is_ok() {
                        service.stats.accepted += 1;
                        service.stats.connections += 1;
                    }
                }
                Err(cause) if cause.kind() == ErrorKind::WouldBlock => self.can_accept = false,
                // Likely out of descriptors: the rest wait in the backlog until some are free.
                Err(_) => return,
            }
        }
    }

    fn adopt(&mut self, socket: Socket) -> io::Result<()> {
        socket.set_nonblocking(true)?;
        if self.socket_file.is_none() {
            socket.set_tcp_nodelay(true)?;
        }
        let token = self
            .free_tokens
            .last()
            .copied()
            .unwrap_or(self.connections.len());
        let interest = Interest::READABLE | Interest::WRITABLE;
        self.poll.registry().register(
            &mut SourceFd(&socket.as_raw_fd()),
            Token(token),
            interest,
        )?;
        if self.free_tokens.pop().is_none() {
            self.connections.push(None);
        }
        self.connections[token] = Some(AcceptedClient::new(socket));
        Ok(())
    }
}

impl Drop for EventLoop {
    fn drop(&mut self) {
        if let Some(path) = &self.socket_file {
            let _ = fs::remove_file(path);
        }
    }
}

/// Removes a socket that a killed server left behind, and nothing else.
fn remove_if_abandoned(path: &Path) -> io::Result<()> {
    let is_socket = fs::symlink_metadata(path).is_ok_and(|file| file.file_type().is_socket());
    if is_socket
        && UnixStream::connect(path)
            .is_err_and(|cause| cause.kind() == ErrorKind::ConnectionRefused)
    {
        fs::remove_file(path)?;
    }
    Ok(())
}
