//! Reserves loopback ports for spawned servers.

use std::net::{Ipv4Addr, TcpListener, UdpSocket};
use std::ops::Range;

use super::error::SpawnError;
use crate::system::raise_open_file_limit;

/// The ports for spawned servers. They lie below the range that the kernel gives to outgoing connections,
/// so no connection takes a port before its server binds it.
const PORTS: Range<u16> = 12_000..22_000;
pub(super) const CLUSTER_BUS_OFFSET: u16 = 10_000;
/// respbench locks TCP port N by binding UDP port N + `LOCK_OFFSET`. UDP port N stays free, because a server
/// such as memcached may listen on it.
const LOCK_OFFSET: u16 = 20_000;

/// A free TCP port and the port of its cluster bus, which no other respbench process takes until this value is dropped.
///
/// Nothing listens on a port while its server is starting, or is down in a drill. Without a reservation, another
/// respbench process could start a server on the port in that time, and our load would write to the wrong server.
pub(super) struct ReservedPort {
    pub(super) number: u16,
    /// The locks on the two ports. A bound UDP socket serves as a lock because it keeps out every user's processes,
    /// and the kernel releases it even if this process is killed.
    _locks: [UdpSocket; 2],
}

impl ReservedPort {
    pub(super) fn any() -> Result<ReservedPort, SpawnError> {
        // Each lock is an open file, so a large cluster would exceed the usual limit on open files.
        // A failure to raise the limit is ignored, because a few servers fit within it.
        let _ = raise_open_file_limit();
        (0..1000)
            .find_map(|_| ReservedPort::at(rand::random_range(PORTS)))
            .ok_or(SpawnError::NoFreePort)
    }

    fn at(number: u16) -> Option<ReservedPort> {
        Some(ReservedPort {
            number,
            _locks: [
                lock_if_free(number)?,
                lock_if_free(number + CLUSTER_BUS_OFFSET)?,
            ],
        })
    }
}

fn lock_if_free(port: u16) -> Option<UdpSocket> {
    let lock = UdpSocket::bind((Ipv4Addr::LOCALHOST, port + LOCK_OFFSET)).ok()?;
    TcpListener::bind((Ipv4Addr::LOCALHOST, port)).ok()?;
    Some(lock)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reserved_port_and_its_bus_are_not_given_out_again() {
        let port = ReservedPort::any().unwrap();
        assert!(ReservedPort::at(port.number).is_none());
        assert!(lock_if_free(port.number + CLUSTER_BUS_OFFSET).is_none());
        UdpSocket::bind((Ipv4Addr::LOCALHOST, port.number)).unwrap();
    }
}
