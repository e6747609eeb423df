//! Loopback ports that no other test, in this process or another, and no spawned server will take.

use std::fmt;
use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::ops::Range;

use socket2::{Domain, Socket, Type};

/// Below the range from which the kernel picks, so no outgoing connection takes one meanwhile.
const PORTS: Range<u16> = 12_000..26_000;
/// A test locks TCP port N by binding UDP port N + `LOCK_OFFSET`. respbench locks the ports of spawned servers
/// in the same way, so neither takes the other's port.
const LOCK_OFFSET: u16 = 20_000;

/// A TCP port on which nothing listens yet. It stays ours until dropped, also across a restart.
pub struct Port {
    pub number: u16,
    /// The kernel frees this lock however the test ends.
    _lock: UdpSocket,
}

impl Port {
    pub fn reserve() -> Port {
        let mut candidates = std::iter::repeat_with(|| rand::random_range(PORTS)).take(1000);
        candidates
            .find_map(Port::claim)
            .expect("no loopback port is free")
    }

    pub fn claim(number: u16) -> Option<Port> {
        let address = SocketAddr::from((Ipv4Addr::LOCALHOST, number));
        let lock = UdpSocket::bind((Ipv4Addr::LOCALHOST, number + LOCK_OFFSET)).ok()?;
        // It never listens, so a copy that a forking thread briefly inherits is in nobody's way.
        let probe = Socket::new(Domain::IPV4, Type::STREAM, None).ok()?;
        probe.set_reuse_address(true).ok()?;
        probe.bind(&address.into()).ok()?;
        Some(Port {
            number,
            _lock: lock,
        })
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.number.fmt(f)
    }
}
