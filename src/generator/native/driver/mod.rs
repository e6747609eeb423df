//! Drivers move a worker's bytes and keep its time. All sockets for load are here.

mod discard;
mod input;
pub mod memory;
mod poll;
mod simulated;
#[cfg(test)]
mod tests;
#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
mod uring;

use std::io;
use std::sync::Arc;

use super::worker::{Supply, Worker};
use crate::plan::setting::IO;
use crate::plan::{Io, Span};
use crate::results::Latencies;
use crate::system::clock::{self, Clock};
use crate::target::network::Simulation;

pub trait Driver<S> {
    /// Carries out the worker's actions, waits for I/O or the worker's deadline, and reports to the
    /// worker what happened.
    fn run_once(&mut self, worker: &mut Worker<S>, clock: Clock) -> io::Result<()>;

    /// Whether the kernel was asked for timestamps and gave none.
    fn lacks_timestamps(&self) -> bool;

    /// The CPU time that the thread has used, without any in which the driver only spun to keep a simulated delay.
    fn working_time(&self) -> Span {
        clock::thread_cpu()
    }

    /// How long after they were due a simulated network handed replies over, since this was last called.
    fn take_network_lateness(&mut self) -> Latencies {
        Latencies::default()
    }
}

/// Opens the driver for a simulated network. It waits for its sockets as the `poll` driver does.
pub fn open_simulated<S: Supply>(
    simulation: Arc<Simulation>,
    reads_timestamps: bool,
) -> io::Result<(Box<dyn Driver<S>>, Io)> {
    Ok((
        Box::new(simulated::Simulated::new(simulation, reads_timestamps)?),
        Io::Poll,
    ))
}

/// Opens a driver on the thread that will use it, and returns it with its kind.
pub fn open<S: Supply>(choice: Io, connections: usize) -> io::Result<(Box<dyn Driver<S>>, Io)> {
    if choice != Io::Poll {
        match open_uring(connections) {
            Ok(driver) => return Ok((driver, Io::Uring)),
            Err(cause) if choice == Io::Uring => {
                let advice =
                    format!("it needs Linux 6.1, and containers often block it; use {IO} poll");
                return Err(io::Error::other(format!(
                    "io_uring is not available ({cause}): {advice}"
                )));
            }
            Err(_) => {}
        }
    }
    Ok((Box::new(poll::Poll::new()?), Io::Poll))
}

#[cfg(target_os = "linux")]
fn open_uring<S: Supply>(connections: usize) -> io::Result<Box<dyn Driver<S>>> {
    Ok(Box::new(uring::Uring::new(connections)?))
}

#[cfg(not(target_os = "linux"))]
fn open_uring<S: Supply>(_connections: usize) -> io::Result<Box<dyn Driver<S>>> {
    Err(io::ErrorKind::Unsupported.into())
}
