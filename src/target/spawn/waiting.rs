//! Waiting for a spawned server, and seeing whether it answers.

use std::io::{self, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use crate::plan::Address;
use crate::plan::setting::TIMEOUT;

const LEAST_PATIENCE: Duration = Duration::from_secs(10);
pub const POLL: Duration = Duration::from_millis(5);

pub struct Patience<'a> {
    pub limit: Duration,
    cancelled: &'a dyn Fn() -> bool,
}

impl<'a> Patience<'a> {
    /// It lasts ten seconds at least.
    pub fn new(timeout: Duration, cancelled: &'a dyn Fn() -> bool) -> Patience<'a> {
        Patience {
            limit: timeout.max(LEAST_PATIENCE),
            cancelled,
        }
    }

    /// Sleeps a moment, or says why the wait that began at `since` is over.
    pub fn pause(&self, since: Instant) -> Result<(), String> {
        if (self.cancelled)() {
            return Err("the run ended first".into());
        }
        if since.elapsed() > self.limit {
            return Err(format!(
                "gave up after {:.0?} ({TIMEOUT} waits longer)",
                self.limit
            ));
        }
        std::thread::sleep(POLL);
        Ok(())
    }
}

/// The start of the reply to a greeting. A port forwarder with nothing behind it yet hangs up,
/// which is an error; a server that keeps the connection and says nothing is left to the run to judge.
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
