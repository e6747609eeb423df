//! The embedded server: one thread that speaks RESP, to try respbench on or to measure it against.
//!
//! [`request`] finds commands in bytes, [`service`] answers them into a [`reply`] buffer, and
//! neither does any I/O. `sockets` and `connection` move the bytes.

mod command;
mod connection;
mod info;
mod keyspace;
mod null;
mod reply;
pub mod request;
pub mod service;
mod sockets;
mod store;

use std::io;
use std::thread::{self, JoinHandle};

use mio::Waker;
use service::Service;
use sockets::EventLoop;

use crate::error::{Result, failed};
use crate::plan::{Address, Embedded};

#[derive(Debug, Clone, PartialEq)]
pub struct Config {
    pub kind: Embedded,
    /// Port 0 takes any free port.
    pub address: Address,
    /// The size of each value that the `null` server makes up.
    pub value_size: usize,
}

/// A running server. Dropping it closes its connections and frees its address.
pub struct Server {
    address: Address,
    is_local: bool,
    stop: Waker,
    thread: Option<JoinHandle<io::Result<()>>>,
}

impl Server {
    pub fn start(config: Config) -> Result<Server> {
        let failed = |cause: io::Error| {
            let advice = match cause.kind() {
                io::ErrorKind::AddrInUse => "; stop what holds it, or choose another",
                io::ErrorKind::AddrNotAvailable => "; the host must be an address of this machine",
                _ => "",
            };
            failed!("cannot listen on {}: {cause}{advice}", config.address)
        };
        let (event_loop, stop) = EventLoop::listen(&config.address).map_err(failed)?;
        let (address, is_local) = event_loop.address().map_err(failed)?;
        let thread = thread::Builder::new()
            .name("server".into())
            .spawn(move || event_loop.run(Service::new(config.kind, config.value_size)))
            .map_err(failed)?;
        Ok(Server {
            address,
            is_local,
            stop,
            thread: Some(thread),
        })
    }

    /// The address that the server listens on, with the port that it really got.
    pub fn address(&self) -> Address {
        self.address.clone()
    }

    /// Whether only this machine can reach the server.
    pub fn is_local(&self) -> bool {
        self.is_local
    }

    pub fn is_running(&self) -> bool {
        self.thread
            .as_ref()
            .is_some_and(|thread| !thread.is_finished())
    }

    /// Stops the server as dropping it does, but returns an error if its thread had failed.
    pub fn stop(&mut self) -> Result<()> {
        let Some(thread) = self.thread.take() else {
            return Ok(());
        };
        let outcome = self
            .stop
            .wake()
            .and_then(|()| thread.join().map_err(|_| io::Error::other("a bug"))?);
        outcome.map_err(|cause| failed!("the embedded server failed: {cause}"))
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.stop();
    }
}
