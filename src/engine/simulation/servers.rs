//! Servers whose every answer follows from the time, and that log what they are asked.

use std::collections::HashMap;
use std::ops::Range;

use super::{instant, nanos};
use crate::generator::native::driver::memory::{Peer, Wire};
use crate::plan::Address;
use crate::system::clock::Instant;
use crate::target::topology::{Endpoint, Node, Placement, Topology};
use crate::workload::placement::SLOTS;

/// A node is frozen or, if killed, gone until it restarts.
#[derive(Debug)]
pub struct Fault {
    pub node: usize,
    pub is_kill: bool,
    pub during: Range<u64>,
}

#[derive(Debug, Clone, Copy)]
pub struct Request {
    pub node: usize,
    pub received: u64,
    /// When its answer arrived, unless its connection ended first.
    pub answered: Option<u64>,
    /// When it was answered or its connection ended.
    pub ended: u64,
}

struct Socket {
    node: usize,
    killed_at: u64,
    /// Its requests' places in the log.
    requests: Vec<usize>,
}

pub struct Servers<'a> {
    latency: u64,
    faults: &'a [Fault],
    sockets: HashMap<usize, Socket>,
    pub log: Vec<Request>,
}

/// A node's port is its index.
pub fn topology(nodes: usize) -> Topology {
    let node = |port| Node {
        address: Address::tcp("127.0.0.1", port),
        endpoint: Endpoint::Tcp(([127, 0, 0, 1], port).into()),
        id: String::new(),
        primary: None,
    };
    let owners = (0..SLOTS).map(|slot| (slot % nodes) as u16);
    Topology {
        nodes: (0..nodes as u16).map(node).collect(),
        placement: if nodes == 1 {
            Placement::One(0)
        } else {
            Placement::Slots(owners.collect())
        },
    }
}

impl<'a> Servers<'a> {
    pub fn new(latency: u64, faults: &'a [Fault]) -> Servers<'a> {
        Servers {
            latency,
            faults,
            sockets: HashMap::new(),
            log: Vec::new(),
        }
    }

    fn faults(&self, node: usize, is_kill: bool) -> impl Iterator<Item = &'a Range<u64>> + use<'a> {
        self.faults
            .iter()
            .filter(move |fault| fault.node == node && fault.is_kill == is_kill)
            .map(|fault| &fault.during)
    }

    fn thawed(&self, node: usize, at: u64) -> u64 {
        self.faults(node, false)
            .find(|frozen| frozen.contains(&at))
            .map_or(at, |frozen| self.thawed(node, frozen.end))
    }
}

impl Peer for Servers<'_> {
    fn accept(&mut self, connection: usize, endpoint: &Endpoint, wire: &mut Wire) -> bool {
        let Endpoint::Tcp(address) = endpoint else {
            unreachable!("every node is on TCP")
        };
        let node = address.port().into();
        let next_kill = self
            .faults(node, true)
            .filter(|down| down.end > nanos(wire.now))
            .map(|down| down.start)
            .min();
        let killed_at = next_kill.unwrap_or(u64::MAX);
        if next_kill.is_some_and(|at| at > nanos(wire.now)) {
            wire.hang_up(connection, instant(killed_at));
        }
        self.sockets.insert(
            connection,
            Socket {
                node,
                killed_at,
                requests: Vec::new(),
            },
        );
        killed_at > nanos(wire.now)
    }

    fn receive(&mut self, connection: usize, bytes: &[u8], wire: &mut Wire) {
        let Socket {
            node, killed_at, ..
        } = self.sockets[&connection];
        let ready = self.thawed(node, nanos(wire.now) + self.latency);
        for _ in memchr::memmem::find_iter(bytes, b"INCR") {
            let answered = Some(ready).filter(|&at| at < killed_at);
            answered
                .into_iter()
                .for_each(|at| wire.send(connection, instant(at), ":1\r\n"));
            self.sockets
                .get_mut(&connection)
                .unwrap()
                .requests
                .push(self.log.len());
            self.log.push(Request {
                node,
                received: nanos(wire.now),
                answered,
                ended: ready.min(killed_at),
            });
        }
    }

    fn close(&mut self, connection: usize, now: Instant) {
        let now = nanos(now);
        for at in self
            .sockets
            .remove(&connection)
            .into_iter()
            .flat_map(|socket| socket.requests)
        {
            let request = &mut self.log[at];
            request.answered = request.answered.filter(|&answered| answered <= now);
            request.ended = request.ended.min(now);
        }
    }
}
