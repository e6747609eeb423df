//! Which servers take the load, and how to reach them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::address::Uri;
use super::{Address, line};
use super::{Network, Protocol, Revision, Secret, Span, Tls};
use crate::choices;

/// The servers that take the load, and how to reach them.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Target {
    /// The server, a cluster's first contact, the Sentinel, or every shard. Never empty.
    pub addresses: Vec<Address>,
    pub protocol: Protocol,
    pub layout: Layout,
    pub read_from: ReadFrom,
    pub user: Option<String>,
    #[serde(skip)]
    pub password: Option<Secret>,
    pub db: u32,
    pub tls: Option<Tls>,
    pub embedded: Option<Embedded>,
    pub spawn: Option<Spawn>,
    /// Commands that each load connection sends after AUTH.
    pub on_connect: Vec<String>,
    /// Whether to ask the server about itself.
    pub watch: bool,
    pub sentinel_user: Option<String>,
    /// The simulated network between the load and the servers.
    #[serde(skip_serializing_if = "Network::is_perfect")]
    pub network: Network,
    /// The Sentinel's password. Without one, a Sentinel that asks for a password is given the servers'.
    #[serde(skip)]
    pub sentinel_password: Option<Secret>,
    /// Whether shards place keys by hash tag even if this run has no need to, because another run on the same keys
    /// does.
    #[serde(skip)]
    pub places_by_tag: bool,
    /// The cores of an embedded server that stands in for a spawned one.
    #[serde(skip)]
    pub embedded_cpus: Vec<usize>,
    /// Whether to leave out the PING before the run, as the tools that a dialect stands in for do.
    #[serde(skip)]
    pub is_ungreeted: bool,
    /// Whether reads that are meant for replicas may go to a primary that has none.
    #[serde(skip)]
    pub replicas_are_optional: bool,
    /// Every server and Sentinel that respbench has started for this target. If there are any, no other is reached.
    #[serde(skip)]
    pub started_nodes: Vec<Address>,
}

impl Default for Target {
    fn default() -> Target {
        Target {
            addresses: vec![Address::default()],
            protocol: Protocol::default(),
            layout: Layout::default(),
            read_from: ReadFrom::default(),
            user: None,
            password: None,
            db: 0,
            tls: None,
            embedded: None,
            spawn: None,
            on_connect: Vec::new(),
            watch: true,
            sentinel_user: None,
            network: Network::default(),
            sentinel_password: None,
            places_by_tag: false,
            embedded_cpus: Vec::new(),
            is_ungreeted: false,
            replicas_are_optional: false,
            started_nodes: Vec::new(),
        }
    }
}

/// The settings of a target in which a named group may differ from its plan.
#[derive(Debug, Clone, PartialEq)]
pub struct Login {
    pub user: Option<String>,
    pub password: Option<Secret>,
    pub protocol: Protocol,
    db: u32,
    read_from: ReadFrom,
    pub on_connect: Vec<String>,
}

pub fn is_subscription(command: &str) -> bool {
    matches!(&*line::command_name(command), "SUBSCRIBE" | "PSUBSCRIBE")
}

impl Target {
    pub fn login(&self) -> Login {
        Login {
            user: self.user.clone(),
            password: self.password.clone(),
            protocol: self.protocol,
            db: self.db,
            read_from: self.read_from,
            on_connect: self.on_connect.clone(),
        }
    }

    pub fn with_login(&self, login: &Login) -> Target {
        let Login {
            user,
            password,
            protocol,
            db,
            read_from,
            on_connect,
        } = login.clone();
        Target {
            user,
            password,
            protocol,
            db,
            read_from,
            on_connect,
            ..self.clone()
        }
    }

    /// The commands of `on_connect` that subscribe. They are sent last.
    pub fn subscriptions(&self) -> impl Iterator<Item = &str> {
        self.on_connect
            .iter()
            .map(String::as_str)
            .filter(|text| is_subscription(text))
    }

    pub fn address(&self) -> Address {
        self.addresses.first().cloned().unwrap_or_default()
    }

    /// The revision that the spawned server is built from, if there is one.
    pub fn revision(&self) -> Option<&Revision> {
        self.spawn.as_ref()?.revision.as_ref()
    }

    pub fn revision_mut(&mut self) -> Option<&mut Revision> {
        self.spawn.as_mut()?.revision.as_mut()
    }

    /// Whether respbench starts the server.
    pub fn is_private(&self) -> bool {
        self.embedded.is_some() || self.spawn.is_some()
    }

    pub fn shares_address_with(&self, other: &Target) -> bool {
        let mut addresses = self.addresses.iter();
        addresses.any(|address| other.addresses.contains(address))
    }

    pub fn uses_unix_socket(&self) -> bool {
        match &self.spawn {
            Some(spawn) => spawn.command.contains(Spawn::SOCKET_PLACEHOLDER),
            None => self
                .addresses
                .iter()
                .any(|address| address.port().is_none()),
        }
    }

    pub fn passwords(&self) -> Vec<Secret> {
        self.password
            .iter()
            .chain(&self.sentinel_password)
            .cloned()
            .collect()
    }

    /// The database that the load uses. `db` is selected last, so unless it is 0 it wins over `on_connect`.
    pub fn database(&self) -> u32 {
        match self.db {
            0 => self.selected_on_connect().unwrap_or(0),
            db => db,
        }
    }

    pub fn selected_on_connect(&self) -> Option<u32> {
        let selected = |text: &String| match &line::literal_words(text).ok()?[..] {
            [name, number] if name.eq_ignore_ascii_case(b"select") => {
                str::from_utf8(number).ok()?.parse().ok()
            }
            [name] if name.eq_ignore_ascii_case(b"reset") => Some(0),
            _ => None,
        };
        self.on_connect.iter().rev().find_map(selected)
    }

    /// Takes all that a URI says apart from its address.
    pub fn adopt(&mut self, uri: &Uri) {
        if let Some(given) = &uri.tls {
            self.tls.get_or_insert_default().adopt(given);
        }
        self.protocol = uri.protocol.unwrap_or(self.protocol);
        self.user = uri.user.clone().or(self.user.take());
        self.password = uri.password.clone().or(self.password.take());
        self.db = uri.db.unwrap_or(self.db);
    }

    /// Names the target in a few words, for a report.
    pub fn describe(&self) -> String {
        match (&self.embedded, &self.spawn, &self.layout) {
            (Some(kind), ..) => format!("the embedded {kind} server"),
            (_, Some(spawn), _) => spawn.title(),
            (.., Layout::Single) => self.address().to_string(),
            (.., Layout::Cluster) => format!("the cluster at {}", self.address()),
            (.., Layout::Shards) => format!("{} shards", self.addresses.len()),
            (.., Layout::Sentinel(name)) => format!("{name} through Sentinel {}", self.address()),
        }
    }
}

/// A varied option whose name has this prefix is a setting of the spawned server.
pub const SERVER_PREFIX: &str = "server.";

choices!(ReadFrom { Primary = "primary", Replica = "replica", Any = "any" });
choices!(Embedded { Store = "store", Null = "null" });

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Layout {
    #[default]
    Single,
    Cluster,
    Shards,
    /// The name of the primary to follow.
    Sentinel(String),
}

impl Layout {
    /// Whether a key decides which server a command goes to.
    pub fn is_partitioned(&self) -> bool {
        matches!(self, Layout::Cluster | Layout::Shards)
    }
}

/// A private server that is started for the run and stopped after it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Spawn {
    pub command: String,
    pub nodes: u32,
    pub cpus: Vec<usize>,
    /// The number of replicas of each node.
    #[serde(skip_serializing_if = "is_zero")]
    pub replicas: u32,
    /// How long a node is silent before the Sentinels or the cluster count it as down. Unset, it is the server's own time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub down_after: Option<Span>,
    /// The revision in whose build the command's relative paths are looked up.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revision: Option<Revision>,
    /// The time that a simulated network adds to each round trip between two nodes or Sentinels.
    #[serde(skip_serializing_if = "Span::is_zero")]
    pub replica_rtt: Span,
    /// How many idle servers are started besides, for the faults that add a replica or a node.
    #[serde(skip)]
    pub spares: u32,
    /// Whether a fault will cut a node off from the others.
    #[serde(skip)]
    pub is_partitioned_later: bool,
}

fn is_zero(count: &u32) -> bool {
    *count == 0
}

impl Spawn {
    /// In the command, this stands for the path of a Unix socket.
    pub const SOCKET_PLACEHOLDER: &str = "{socket}";
    pub const MAX_NODES: u64 = 1000;
    pub const DOWN_AFTER_RANGE: std::ops::RangeInclusive<Span> =
        Span::millis(10)..=Span::seconds(3600);
    /// The default for `down_after`: short enough for a drill, and long enough for a busy machine.
    pub const DOWN_AFTER: Span = Span::SECOND;

    /// The number of primaries and replicas at the start.
    pub fn data_nodes(&self) -> u32 {
        self.nodes.saturating_mul(self.replicas.saturating_add(1))
    }

    /// Whether the nodes reach each other through a simulated network.
    pub fn is_meshed(&self) -> bool {
        self.is_partitioned_later || !self.replica_rtt.is_zero()
    }

    /// Whether any server is a replica, or may become one.
    pub fn may_replicate(&self) -> bool {
        self.replicas > 0 || self.spares > 0
    }

    /// The command, with the revision that it comes from.
    pub fn title(&self) -> String {
        match &self.revision {
            Some(revision) => format!("{} of {}", self.command, revision.title()),
            None => self.command.clone(),
        }
    }
}

impl Default for Spawn {
    fn default() -> Spawn {
        Spawn {
            command: String::new(),
            nodes: 1,
            replicas: 0,
            down_after: None,
            revision: None,
            replica_rtt: Span::ZERO,
            spares: 0,
            is_partitioned_later: false,
            cpus: Vec::new(),
        }
    }
}
