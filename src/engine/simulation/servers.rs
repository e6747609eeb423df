//! Servers whose every answer follows from the time, and that log what they are asked.

use std::collections::HashMap;
use std::ops::Range;

use super::{MS, instant, nanos};
use crate::generator::native::driver::memory::{Peer, Wire};
use crate::plan::slots::SLOTS;
use crate::plan::{Address, Protocol};
use crate::protocol::Scanner;
use crate::system::clock::Instant;
use crate::target::topology::{Endpoint, Node, Placement, Topology};

/// A time during which a node is frozen, or is killed and not yet restarted.
#[derive(Debug)]
pub struct NodeFault {
    pub node: usize,
    pub is_kill: bool,
    pub during: Range<u64>,
}

/// One operation: a command, or a whole transaction.
#[derive(Debug, Clone)]
pub struct Request {
    pub node: usize,
    /// The names of the operation's commands.
    pub commands: Vec<String>,
    pub key: String,
    pub received: u64,
    /// When the operation's reply arrived, or `None` if its connection ended first.
    pub answered: Option<u64>,
    /// When the operation was answered or its connection ended.
    pub ended: u64,
    /// When a server without faults would have answered the operation.
    pub promised: u64,
}

struct Socket {
    node: usize,
    killed_at: u64,
    /// The indexes of the socket's requests in the log.
    requests: Vec<usize>,
    /// When the socket will have sent its latest reply. A command that blocks holds up those behind it.
    free_at: u64,
    /// The commands so far of the operation that is arriving.
    commands: Vec<String>,
    key: Option<String>,
}

pub struct Servers<'a> {
    latency: u64,
    faults: &'a [NodeFault],
    sockets: HashMap<usize, Socket>,
    pub log: Vec<Request>,
}

/// Makes a topology in which each node's port is its index.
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
    pub fn new(latency: u64, faults: &'a [NodeFault]) -> Servers<'a> {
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

impl Servers<'_> {
    /// The simulated lists are always empty, so BLPOP waits for its full timeout.
    fn serve(&mut self, connection: usize, words: &[&[u8]], wire: &mut Wire) {
        let text = |at: usize| {
            words
                .get(at)
                .map(|word| String::from_utf8_lossy(word).into_owned())
        };
        let name = text(0).unwrap();
        let now = nanos(wire.now);
        let Socket {
            node,
            killed_at,
            free_at,
            ..
        } = self.sockets[&connection];
        let block = match name.as_str() {
            "BLPOP" => (text(2).unwrap().parse::<f64>().unwrap() * 1e3).round() as u64 * MS,
            _ => 0,
        };
        let promised = (now + self.latency).max(free_at) + block;
        let ready = self.thawed(node, self.thawed(node, promised - block) + block);
        let answered = Some(ready).filter(|&at| at < killed_at);

        let socket = self.sockets.get_mut(&connection).unwrap();
        socket.free_at = ready;
        socket.key = socket.key.take().or(text(1));
        socket.commands.push(name.clone());
        let is_queued = socket.commands[0] == "MULTI" && name != "EXEC";
        let reply = match name.as_str() {
            "MULTI" => "+OK\r\n".into(),
            _ if is_queued => "+QUEUED\r\n".into(),
            "EXEC" => {
                format!("*{}\r\n", socket.commands.len() - 2)
                    + &":1\r\n".repeat(socket.commands.len() - 2)
            }
            "BLPOP" | "LPOP" => "$-1\r\n".into(),
            _ => ":1\r\n".into(),
        };
        if let Some(at) = answered {
            wire.send(connection, instant(at), reply);
        }
        if !is_queued {
            socket.requests.push(self.log.len());
            self.log.push(Request {
                node,
                commands: std::mem::take(&mut socket.commands),
                key: socket.key.take().unwrap_or_default(),
                received: now,
                answered,
                ended: ready.min(killed_at),
                promised,
            });
        }
    }
}

/// Splits bytes into commands. The bytes must not end within a command.
pub fn for_each_command(mut bytes: &[u8], mut serve: impl FnMut(&[&[u8]])) {
    let mut scanner = Scanner::new(Protocol::Resp2);
    while !bytes.is_empty() {
        let used = scanner.next(bytes).unwrap().0;
        let request = scanner.decode(&bytes[..used]);
        let words: Vec<_> = request
            .items()
            .iter()
            .filter_map(|word| word.bytes())
            .collect();
        serve(&words);
        bytes = &bytes[used..];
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
                free_at: 0,
                commands: Vec::new(),
                key: None,
            },
        );
        killed_at > nanos(wire.now)
    }

    fn receive(&mut self, connection: usize, bytes: &[u8], wire: &mut Wire) {
        for_each_command(bytes, |words| self.serve(connection, words, wire));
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
