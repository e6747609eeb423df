//! Waiting for a spawned server, and seeing whether it answers.

use std::io::{self, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use super::error::SpawnError;
use crate::plan::Address;

const SHORTEST_TIMEOUT: Duration = Duration::from_secs(10);
pub const POLL: Duration = Duration::from_millis(5);

/// Ends a wait for a spawned server when it has lasted too long, or when the run is cancelled.
pub struct WaitLimit<'a> {
    pub timeout: Duration,
    cancelled: &'a dyn Fn() -> bool,
}

impl<'a> WaitLimit<'a> {
    /// A timeout of less than ten seconds is raised to that.
    pub fn new(timeout: Duration, cancelled: &'a dyn Fn() -> bool) -> WaitLimit<'a> {
        WaitLimit {
            timeout: timeout.max(SHORTEST_TIMEOUT),
            cancelled,
        }
    }

    pub fn check_cancelled(&self) -> Result<(), SpawnError> {
        if (self.cancelled)() {
            return Err(SpawnError::Cancelled);
        }
        Ok(())
    }

    /// Sleeps a moment, or says why the wait that began at `since` is over.
    pub fn pause(&self, since: Instant) -> Result<(), SpawnError> {
        self.check_cancelled()?;
        if since.elapsed() > self.timeout {
            return Err(SpawnError::TimedOut(self.timeout));
        }
        std::thread::sleep(POLL);
        Ok(())
    }
}

/// Sends a greeting, and returns the start of the reply. A hang-up is an error, since a port forwarder with nothing
/// behind it yet does that. Silence gives an empty reply, and the run is left to judge such a server.
pub fn try_greeting(address: &Address, greeting: &[u8], wait: Duration) -> io::Result<Vec<u8>> {
    fn exchange(mut stream: impl Read + Write, greeting: &[u8]) -> io::Result<Vec<u8>> {
        if greeting.is_empty() {
            return Ok(Vec::new());
        }
        stream.write_all(greeting)?;
        let mut reply = [0; 256];
        match stream.read(&mut reply) {
            Ok(0) => Err(ErrorKind::UnexpectedEof.into()),
            Ok(length) => Ok(reply[..length].to_vec()),
            Err(cause) if cause.kind() == ErrorKind::WouldBlock => Ok(Vec::new()),
            Err(cause) => Err(cause),
        }
    }
    match address {
        Address::Tcp { host, port } => {
            let stream = TcpStream::connect((host.as_str(), *port))?;
            stream.set_read_timeout(Some(wait))?;
            exchange(stream, greeting)
        }
        Address::Unix(path) => {
            let stream = UnixStream::connect(path)?;
            stream.set_read_timeout(Some(wait))?;
            exchange(stream, greeting)
        }
    }
}
