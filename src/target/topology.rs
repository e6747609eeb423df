//! The servers of a target, and which of them holds which keys.

use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;

use crate::error::{Result, failed};
use crate::plan::{Address, ReadFrom};
use crate::workload::Program;
use crate::workload::placement::{Ring, hash_tag, slot};

/// An address after resolving its host name.
#[derive(Debug, Clone, PartialEq)]
pub enum Endpoint {
    Tcp(SocketAddr),
    Unix(PathBuf),
}

pub fn resolve(address: &Address) -> Result<Vec<Endpoint>> {
    match address {
        Address::Unix(path) => Ok(vec![Endpoint::Unix(path.clone())]),
        Address::Tcp { host, port } => match (host.as_str(), *port).to_socket_addrs() {
            Ok(found) => Ok(found.map(Endpoint::Tcp).collect()),
            Err(cause) => Err(failed!(
                "cannot resolve the host '{host}' ({cause}); check its spelling"
            )),
        },
    }
}

impl Endpoint {
    pub fn is_local(&self) -> bool {
        match self {
            Endpoint::Tcp(address) => address.ip().is_loopback(),
            Endpoint::Unix(_) => true,
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Node {
    pub address: Address,
    pub endpoint: Endpoint,
    /// The node's id in its cluster. It is empty outside a cluster.
    pub id: String,
    /// For a replica, the node that it follows.
    pub primary: Option<usize>,
}

impl Node {
    /// A node that follows no primary, and has no cluster id.
    pub fn new(address: Address, endpoint: Endpoint) -> Node {
        Node {
            address,
            endpoint,
            id: String::new(),
            primary: None,
        }
    }
}

/// Which primary holds which keys. The numbers are indexes into [`Topology::nodes`].
#[derive(Debug, Clone, PartialEq)]
pub enum Placement {
    One(usize),
    /// The primary of each slot.
    Slots(Vec<u16>),
    Ring(Ring),
}

impl Placement {
    /// The primary that holds a key. With `by_tag`, shards place a key by its hash tag, as a cluster always does.
    #[inline]
    pub fn primary_of(&self, key: &[u8], by_tag: bool) -> usize {
        match self {
            Placement::One(node) => *node,
            Placement::Slots(owners) => owners[slot(key)].into(),
            Placement::Ring(ring) => ring.server(if by_tag { hash_tag(key) } else { key }),
        }
    }
}

/// Nodes are only ever added, so a node keeps its index for a whole run.
#[derive(Debug, Clone, PartialEq)]
pub struct Topology {
    pub nodes: Vec<Node>,
    pub placement: Placement,
}

impl Topology {
    pub fn single(address: Address, endpoint: Endpoint) -> Topology {
        Topology {
            nodes: vec![Node::new(address, endpoint)],
            placement: Placement::One(0),
        }
    }

    pub fn find(&self, address: &Address) -> Option<usize> {
        self.nodes.iter().position(|node| node.address == *address)
    }

    pub fn is_local(&self) -> bool {
        self.nodes.iter().all(|node| node.endpoint.is_local())
    }

    /// Parses the slot and the address out of an error such as `MOVED 3999 host:port`, which came from `from`. An empty
    /// host means the host of `from`. A host of `?` is a node that lacks the host name it should announce, and is found
    /// by its port.
    pub fn redirect(&self, error: &[u8], from: &Address) -> Option<(usize, Address)> {
        let mut words = std::str::from_utf8(error).ok()?.split(' ').skip(1);
        let slot = words.next()?.parse().ok()?;
        let address = words.next()?.parse::<Address>().ok()?;
        match address.host()? {
            "" => Some((slot, Address::tcp(from.host()?, address.port()?))),
            "?" => {
                let mut others = self
                    .nodes
                    .iter()
                    .map(|node| &node.address)
                    .filter(|&other| other != from);
                others
                    .find(|other| other.port() == address.port())
                    .map(|other| (slot, other.clone()))
            }
            _ => Some((slot, address)),
        }
    }

    /// The nodes that hold keys.
    pub fn primaries(&self) -> Vec<usize> {
        let mut holds = vec![false; self.nodes.len()];
        match &self.placement {
            Placement::One(node) => holds[*node] = true,
            Placement::Slots(owners) => owners
                .iter()
                .for_each(|&node| holds[usize::from(node)] = true),
            Placement::Ring(_) => holds.fill(true),
        }
        (0..holds.len()).filter(|&node| holds[node]).collect()
    }

    /// Describes each primary of `earlier` that has since been replaced: by a node that was not a primary then, or
    /// because its host name now leads elsewhere. Slots that move between primaries are no takeover.
    pub fn takeovers_since(&self, earlier: &Topology) -> Vec<String> {
        let before = earlier.primaries();
        let now = self.primaries();
        let successor = |old: usize| match (&earlier.placement, &self.placement) {
            (Placement::Slots(then), Placement::Slots(owners)) => {
                let first_slot = then.iter().position(|&owner| usize::from(owner) == old)?;
                Some(owners[first_slot].into())
            }
            _ => now.first().copied(),
        };
        let mut takeovers = Vec::new();
        for &old in &before {
            let Node {
                address, endpoint, ..
            } = &earlier.nodes[old];
            if now.contains(&old) {
                if let (Endpoint::Tcp(from), Endpoint::Tcp(to)) =
                    (endpoint, &self.nodes[old].endpoint)
                    && from != to
                {
                    takeovers.push(format!(
                        "{address} leads to {} in place of {}",
                        to.ip(),
                        from.ip()
                    ));
                }
            } else if let Some(new) = successor(old)
                && !before.contains(&new)
            {
                takeovers.push(format!(
                    "failover from {address} to {}",
                    self.nodes[new].address
                ));
            }
        }
        takeovers
    }

    pub fn replicas(&self, primary: usize) -> Vec<usize> {
        (0..self.nodes.len())
            .filter(|&node| self.nodes[node].primary == Some(primary))
            .collect()
    }

    /// The address of the first primary that has no replica.
    pub fn lone_primary(&self) -> Option<&Address> {
        let primary = self
            .primaries()
            .into_iter()
            .find(|&primary| self.replicas(primary).is_empty())?;
        Some(&self.nodes[primary].address)
    }

    /// The primaries and their replicas.
    pub fn members(&self) -> Vec<usize> {
        self.primaries()
            .into_iter()
            .flat_map(|primary| self.readers(primary, ReadFrom::Any))
            .collect()
    }

    /// The nodes that serve reads of a primary's keys. The primary does so itself when it has no replica left.
    pub fn readers(&self, primary: usize, read_from: ReadFrom) -> Vec<usize> {
        let replicas = self.replicas(primary);
        match read_from {
            ReadFrom::Any => [vec![primary], replicas].concat(),
            ReadFrom::Replica if !replicas.is_empty() => replicas,
            _ => vec![primary],
        }
    }

    /// The nodes that take some of this program's load.
    pub fn loaded(&self, program: &Program, read_from: ReadFrom) -> Vec<usize> {
        if let Some(key) = &program.queue_key {
            return vec![self.placement.primary_of(key, program.needs_tags)];
        }
        let writes = program
            .operations
            .iter()
            .any(|operation| !operation.read_only);
        let reads = program
            .operations
            .iter()
            .any(|operation| operation.read_only);
        let mut nodes = Vec::new();
        for primary in self.primaries() {
            if writes {
                nodes.push(primary);
            }
            if reads {
                nodes.extend(self.readers(primary, read_from));
            }
        }
        nodes.sort_unstable();
        nodes.dedup();
        nodes
    }
}
