//! A blocking connection, for everything that is not load.

use std::io::{self, ErrorKind, Read, Write};
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use rustls::ClientConnection;
use socket2::{Domain, SockAddr, Socket, Type};

use super::handshake::{Refusal, handshake};
use super::own_address::check_is_ours;
use super::tls;
use super::tls::TlsConnector;
use super::topology::{Endpoint, Node, resolve};
use crate::error::{Error, Result, failed};
use crate::plan::setting::{CERT, EMBEDDED, KEY, SPAWN, TLS};
use crate::plan::{Address, Protocol, Span, Target};
use crate::protocol::{Kind, Reply, Scanner, Value, encode};
use crate::system::describe_error;
use crate::workload::Outbox;

/// The timeout for a command that the run can do without, such as a request for statistics.
pub const SIDE_TIMEOUT: Duration = Duration::from_secs(1);
/// How often a [`KeepWaiting`] is consulted.
const KEEP_WAITING_PERIOD: Duration = Duration::from_millis(10);
/// No expected reply is this long, and a server must not be able to grow our memory without end.
const MAX_REPLY_BYTES: usize = 64 << 20;

/// Decides whether to go on waiting for a reply, given how long the wait has lasted.
pub type KeepWaiting<'a> = &'a dyn Fn(Duration) -> bool;

/// Why a command got no reply.
#[derive(Debug)]
pub enum NoReply {
    TimedOut,
    Closed(String),
    Garbled(String),
    Tls(io::Error),
}

/// A reply that is decoded only if the caller needs its value.
pub struct RawReply<'a> {
    pub reply: Reply,
    bytes: &'a [u8],
    scanner: &'a Scanner,
}

impl RawReply<'_> {
    pub fn is_error(&self) -> bool {
        self.reply.kind == Kind::Error
    }

    /// The reply's value, with RESP3's types as RESP2 has them.
    pub fn value(&self) -> Value {
        self.scanner.decode_as_resp2(self.bytes)
    }
}

pub struct Client {
    socket: Socket,
    session: Option<ClientConnection>,
    protocol: Protocol,
    scanner: Scanner,
    unread: Vec<u8>,
    /// How many bytes at the start of `unread` belong to replies that were already returned.
    taken: usize,
    /// A longer reply is taken for a fault of the server.
    pub max_reply_bytes: usize,
    pub address: Address,
    /// The resolved address that accepted the connection.
    pub endpoint: Endpoint,
    pub timeout: Duration,
}

/// One field of a line of CLIENT LIST or CLIENT INFO.
pub fn client_field<'a>(line: &'a str, name: &str) -> Option<&'a str> {
    line.split_ascii_whitespace()
        .find_map(|field| field.strip_prefix(name)?.strip_prefix('='))
}

pub fn dial(endpoint: &Endpoint, timeout: Duration) -> io::Result<Socket> {
    let (domain, address) = match endpoint {
        Endpoint::Tcp(address) => (Domain::for_address(*address), SockAddr::from(*address)),
        Endpoint::Unix(path) => (Domain::UNIX, SockAddr::unix(path)?),
    };
    let socket = Socket::new(domain, Type::STREAM, None)?;
    socket.set_write_timeout(Some(timeout))?;
    match endpoint {
        Endpoint::Tcp(_) => socket
            .set_tcp_nodelay(true)
            .and_then(|()| socket.connect_timeout(&address, timeout))?,
        Endpoint::Unix(_) => socket.connect(&address)?,
    }
    Ok(socket)
}

/// Connects to the first of a host's addresses that accepts.
pub fn reach(address: &Address, timeout: Duration) -> Result<(Socket, Endpoint)> {
    reach_any(address, resolve(address)?, timeout)
}

fn reach_any(
    address: &Address,
    endpoints: Vec<Endpoint>,
    timeout: Duration,
) -> Result<(Socket, Endpoint)> {
    let mut failure = io::Error::other("its host has no address");
    for endpoint in endpoints {
        match dial(&endpoint, timeout) {
            Ok(socket) => return Ok((socket, endpoint)),
            Err(error) => failure = error,
        }
    }
    let cause = match failure.kind() {
        ErrorKind::TimedOut => {
            format!(
                "no answer within {}; check the address and any firewall",
                Span::from(timeout)
            )
        }
        ErrorKind::ConnectionRefused => {
            format!("{}, or try {EMBEDDED} or {SPAWN}", describe_error(&failure))
        }
        _ => describe_error(&failure),
    };
    Err(Error::Unreachable {
        address: address.to_string(),
        kind: failure.kind(),
        cause,
    })
}

/// Turns an error reply to the command `name` into a failure.
pub fn refuse_error(address: &Address, name: &[u8], reply: Value) -> Result<Value> {
    match reply.error() {
        Some(error) => Err(failed!(
            "{address} refused {}: {error}",
            name.to_ascii_uppercase().escape_ascii()
        )),
        None => Ok(reply),
    }
}

impl Client {
    /// Connects, authenticates and selects the database.
    pub fn connect(target: &Target, address: &Address, timeout: Duration) -> Result<Client> {
        Client::connect_with(
            target,
            super::tls::configure(target)?.as_ref(),
            address,
            timeout,
        )
    }

    pub fn connect_with(
        target: &Target,
        tls: Option<&TlsConnector>,
        address: &Address,
        timeout: Duration,
    ) -> Result<Client> {
        check_is_ours(target, address)?;
        Client::open(target.protocol, tls, address, timeout)?.log_in(target)
    }

    /// Connects to the very server that takes a node's load, whatever its name leads to now.
    pub fn connect_to_node(
        target: &Target,
        tls: Option<&TlsConnector>,
        node: &Node,
        timeout: Duration,
    ) -> Result<Client> {
        let socket = reach_any(&node.address, vec![node.endpoint.clone()], timeout)?;
        Client::over(socket, target.protocol, tls, &node.address, timeout)?.log_in(target)
    }

    fn log_in(mut self, target: &Target) -> Result<Client> {
        let address = self.address.clone();
        for words in handshake(target, false) {
            if let Value::Error(error) = self.call(&words)? {
                let default_refusal = if words[0] == b"AUTH" {
                    Refusal::WrongPassword
                } else {
                    Refusal::Database
                };
                let advice = Refusal::of_handshake(&error, default_refusal);
                let server_text = String::from_utf8_lossy(&error);
                let server_text = target
                    .password
                    .as_ref()
                    .map_or(server_text.to_string(), |password| {
                        password.scrub(&server_text)
                    });
                return Err(failed!(
                    "{address} refused {}: {}; {advice}",
                    words[0].escape_ascii(),
                    server_text.trim_end_matches('.')
                ));
            }
        }
        Ok(self)
    }

    /// Connects and sends nothing.
    pub fn open(
        protocol: Protocol,
        tls: Option<&TlsConnector>,
        address: &Address,
        timeout: Duration,
    ) -> Result<Client> {
        Client::over(reach(address, timeout)?, protocol, tls, address, timeout)
    }

    fn over(
        (socket, endpoint): (Socket, Endpoint),
        protocol: Protocol,
        tls: Option<&TlsConnector>,
        address: &Address,
        timeout: Duration,
    ) -> Result<Client> {
        let session = tls.map(|tls| tls.session(address)).transpose()?;
        Ok(Client {
            socket,
            session,
            protocol,
            scanner: Scanner::new(protocol),
            unread: Vec::new(),
            taken: 0,
            max_reply_bytes: MAX_REPLY_BYTES,
            address: address.clone(),
            endpoint,
            timeout,
        })
    }

    /// Sends a command and returns its reply, even an error reply. After an `Err` the connection must not be used
    /// again.
    pub fn call(&mut self, words: &[impl AsRef<[u8]>]) -> Result<Value> {
        self.ask(words)
            .map_err(|failure| Error::Failed(self.explain(&failure)))
    }

    /// Sends a command and returns its reply. Unlike in [`Client::call`], an error reply is an `Err`.
    pub fn demand(&mut self, words: &[impl AsRef<[u8]>]) -> Result<Value> {
        let reply = self.call(words)?;
        refuse_error(&self.address, words[0].as_ref(), reply)
    }

    /// The address of our end of a TCP connection.
    pub fn local_address(&self) -> Option<SocketAddr> {
        self.socket.local_addr().ok()?.as_socket()
    }

    pub fn is_shaking_hands(&self) -> bool {
        self.session
            .as_ref()
            .is_some_and(|session| session.is_handshaking())
    }

    /// Words a failure for the user, with advice for a connection that may never have worked.
    pub fn explain(&self, failure: &NoReply) -> String {
        let (address, timeout) = (&self.address, Span::from(self.timeout));
        match failure {
            NoReply::Tls(cause) => format!("{address}: {}", tls::explain_io(cause)),
            NoReply::Garbled(cause) => format!("protocol fault from {address}: {cause}"),
            _ if self.is_shaking_hands() => {
                format!(
                    "{address} did not finish a TLS handshake; if it does not speak TLS on this port, leave out {TLS}"
                )
            }
            NoReply::TimedOut => {
                format!(
                    "{address} did not answer within {timeout}; check that it is running and not blocked"
                )
            }
            NoReply::Closed(cause) if self.session.is_some() => {
                format!(
                    "{address} closed the connection ({cause}); it may want a client certificate, given with {CERT} and {KEY}"
                )
            }
            NoReply::Closed(cause) => {
                format!("{address} closed the connection ({cause}); if it expects TLS, add {TLS}")
            }
        }
    }

    /// Does what [`Client::call`] does, but keeps the kind of failure for the caller to tell apart.
    pub fn ask(&mut self, words: &[impl AsRef<[u8]>]) -> Result<Value, NoReply> {
        self.ask_while(words, None)
    }

    /// Sends a command and waits for its reply. `keep_waiting` is called every few milliseconds, and may end the wait.
    pub fn ask_while(
        &mut self,
        words: &[impl AsRef<[u8]>],
        keep_waiting: Option<KeepWaiting>,
    ) -> Result<Value, NoReply> {
        self.send(encode(self.protocol, words));
        self.await_reply(keep_waiting)
    }

    /// Waits for the next reply, such as one that was given up on before.
    pub fn await_reply(&mut self, keep_waiting: Option<KeepWaiting>) -> Result<Value, NoReply> {
        let raw = self.await_raw_reply(keep_waiting)?;
        Ok(raw.scanner.decode(raw.bytes))
    }

    /// Waits for the next reply, and does not decode it.
    pub fn await_raw_reply(
        &mut self,
        keep_waiting: Option<KeepWaiting>,
    ) -> Result<RawReply<'_>, NoReply> {
        let asked = Instant::now();
        let mut deadline = asked + self.timeout;
        let mut has_excused_pause = false;
        let mut scanned = 0;
        loop {
            let (used, reply) = self
                .scanner
                .next(&self.unread[self.taken + scanned..])
                .map_err(|error| NoReply::Garbled(error.to_string()))?;
            scanned += used;
            match reply {
                Some(reply) => {
                    let start = self.taken;
                    self.taken += std::mem::take(&mut scanned);
                    if reply.kind != Kind::Push {
                        return Ok(RawReply {
                            reply,
                            bytes: &self.unread[start..self.taken],
                            scanner: &self.scanner,
                        });
                    }
                }
                None if scanned > self.max_reply_bytes => {
                    return Err(NoReply::Garbled(format!(
                        "a reply is past the limit of {} MiB",
                        self.max_reply_bytes >> 20
                    )));
                }
                None => match Instant::now().checked_duration_since(deadline) {
                    None if let Some(keep_waiting) = keep_waiting => {
                        self.receive(Instant::now() + KEEP_WAITING_PERIOD)?;
                        if self.unread.len() == scanned && !keep_waiting(asked.elapsed()) {
                            return Err(NoReply::TimedOut);
                        }
                    }
                    None => self.receive(deadline)?,
                    // The deadline is extended once, because the reply may have come while this process was paused.
                    Some(late) if !has_excused_pause => {
                        has_excused_pause = true;
                        deadline = Instant::now() + late.min(self.timeout);
                    }
                    Some(_) => return Err(NoReply::TimedOut),
                },
            }
        }
    }

    /// Returns the complete lines that arrive unasked within `wait`, as after MONITOR. There may be none.
    pub fn take_lines(&mut self, wait: Duration) -> Result<Vec<u8>, NoReply> {
        let before = self.unread.len() - self.taken;
        self.receive(Instant::now() + wait)?;
        if self.unread.len() > MAX_REPLY_BYTES {
            return Err(NoReply::Garbled(
                "a line is past the limit of 64 MiB".into(),
            ));
        }
        // A long buffer is not searched again. Earlier bytes can hold a line ending only right after the reply to
        // MONITOR, when there are few of them.
        let from = if before < 1 << 16 { 0 } else { before };
        let end = memchr::memrchr(b'\n', &self.unread[from..]).map_or(0, |at| from + at + 1);
        Ok(self.unread.drain(..end).collect())
    }

    /// Words a failure for the user, on a connection that has worked before. So a hang-up gets no advice about TLS.
    pub fn explain_loss(&self, failure: &NoReply) -> String {
        match failure {
            NoReply::Closed(cause) => format!("{} closed the connection ({cause})", self.address),
            _ => self.explain(failure),
        }
    }

    /// A failure to send is left for the read to report, after any reply that the server sent
    /// first.
    pub fn send(&mut self, bytes: Vec<u8>) {
        let mut plain = Outbox::default();
        plain.bytes = bytes;
        let mut out = Outbox::default();
        match &mut self.session {
            Some(session) => drop(tls::encrypt(session, &mut plain, usize::MAX, &mut out)),
            None => out = plain,
        }
        let _ = self.socket.write_all(&out.bytes);
    }

    fn receive(&mut self, deadline: Instant) -> Result<(), NoReply> {
        self.unread.drain(..std::mem::take(&mut self.taken));
        let left = deadline.saturating_duration_since(Instant::now());
        let mut bytes = [0; 16 << 10];
        let read = self
            .socket
            .set_read_timeout(Some(left.max(Duration::from_millis(1))))
            .and_then(|()| self.socket.read(&mut bytes));
        match (read, &mut self.session) {
            (Ok(0), _) => return Err(NoReply::Closed("end of stream".into())),
            (Ok(length), None) => self.unread.extend_from_slice(&bytes[..length]),
            (Ok(length), Some(session)) => {
                tls::decrypt(session, &bytes[..length], &mut self.unread).map_err(NoReply::Tls)?;
                self.send(Vec::new());
            }
            (Err(cause), _)
                if matches!(
                    cause.kind(),
                    ErrorKind::Interrupted | ErrorKind::WouldBlock | ErrorKind::TimedOut
                ) => {}
            (Err(cause), _) => return Err(NoReply::Closed(describe_error(&cause))),
        }
        Ok(())
    }
}
