//! Reserves loopback ports for spawned servers.

use std::net::{Ipv4Addr, TcpListener, UdpSocket};
use std::ops::Range;

use super::error::SpawnError;
use crate::system::raise_open_file_limit;

/// These lie below the range that the kernel hands out, so no outgoing connection takes one before the server binds it.
const PORTS: Range<u16> = 12_000..22_000;
const CLUSTER_BUS_OFFSET: u16 = 10_000;
/// The lock on a TCP port is the UDP port that is this much higher, which leaves a server its own number for UDP.
const LOCK_OFFSET: u16 = 20_000;

/// A free TCP port and the port of its cluster bus, which no other respbench takes until this is dropped.
///
/// Nothing listens on a port while its server starts, or is down in a drill. If another run started a server there
/// meanwhile, our load would write to that server.
pub(super) struct ReservedPort {
    pub(super) number: u16,
    /// Sockets serve as locks because all users share them, and the kernel frees them however this process ends.
    _locks: [UdpSocket; 2],
}

impl ReservedPort {
    pub(super) fn any() -> Result<ReservedPort, SpawnError> {
        // The locks of a large cluster would use up the usual limit. If it cannot be raised, a small one still fits.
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
