//! Which servers take the load, and how to reach them.

use std::fmt;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::address::Uri;
use super::{Address, line};
use crate::choices;

pub const HIDDEN: &str = "(hidden)";
/// A match of this many bytes of a password is taken to be the password, not a coincidence.
const TELLING_BYTES: usize = 12;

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
    /// When absent, a Sentinel that asks for one is given the servers'.
    #[serde(skip)]
    pub sentinel_password: Option<Secret>,
    /// Whether shards place keys by hash tag even if this run has no need to, because another run has.
    #[serde(skip)]
    pub places_by_tag: bool,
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
            sentinel_password: None,
            places_by_tag: false,
        }
    }
}

impl Target {
    pub fn address(&self) -> Address {
        self.addresses.first().cloned().unwrap_or_default()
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
        self.selected_on_connect()
            .filter(|_| self.db == 0)
            .unwrap_or(self.db)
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

    /// A few words for a report.
    pub fn describe(&self) -> String {
        match (&self.embedded, &self.spawn, &self.layout) {
            (Some(kind), ..) => format!("the embedded {kind} server"),
            (_, Some(spawn), _) => spawn.command.clone(),
            (.., Layout::Single) => self.address().to_string(),
            (.., Layout::Cluster) => format!("the cluster at {}", self.address()),
            (.., Layout::Shards) => format!("{} shards", self.addresses.len()),
            (.., Layout::Sentinel(name)) => format!("{name} through Sentinel {}", self.address()),
        }
    }
}

choices!(Protocol { Resp2 = "resp2", Resp3 = "resp3", Memcache = "memcache" });
impl Protocol {
    /// A command that only asks for an answer.
    pub fn ping(self) -> &'static str {
        if self == Protocol::Memcache {
            "version"
        } else {
            "PING"
        }
    }
}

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

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Tls {
    pub cacert: Option<PathBuf>,
    pub cacertdir: Option<PathBuf>,
    pub cert: Option<PathBuf>,
    /// The path of the private key; never the key.
    pub key: Option<PathBuf>,
    pub sni: Option<String>,
    pub insecure: bool,
    /// `1.2`, `1.3`, or empty for both.
    pub versions: Vec<String>,
    /// Cipher suites by their IANA or OpenSSL names, or empty for all.
    pub ciphers: Vec<String>,
}

impl Tls {
    /// Takes what a URI can say of TLS.
    pub fn adopt(&mut self, given: &Tls) {
        self.insecure |= given.insecure;
        self.cacert = given.cacert.clone().or(self.cacert.take());
        self.cacertdir = given.cacertdir.clone().or(self.cacertdir.take());
        self.cert = given.cert.clone().or(self.cert.take());
        self.key = given.key.clone().or(self.key.take());
    }
}

/// A private server that is started for the run and stopped after it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Spawn {
    pub command: String,
    pub nodes: u32,
    pub cpus: Vec<usize>,
}

impl Default for Spawn {
    fn default() -> Spawn {
        Spawn {
            command: String::new(),
            nodes: 1,
            cpus: Vec::new(),
        }
    }
}

/// A password. It has no `Display` and no `Serialize`, so it cannot be printed by accident.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(String);

impl Secret {
    pub fn new(text: impl Into<String>) -> Secret {
        Secret(text.into())
    }

    pub fn expose(&self) -> &str {
        &self.0
    }

    /// Hides the password where it stands as a word of its own, as in a server's echo of it. An echo
    /// may be cut short, so the start of a long password is hidden too.
    pub fn scrub(&self, text: &str) -> String {
        if self.0.is_empty() {
            return text.into();
        }
        let mut scrubbed = String::new();
        let mut from = 0;
        let start = &self.0[..self.0.floor_char_boundary(TELLING_BYTES)];
        for (at, _) in text.match_indices(start) {
            if at < from {
                continue;
            }
            let alike = text[at..]
                .chars()
                .zip(self.0.chars())
                .take_while(|(echoed, own)| echoed == own);
            let end = at + alike.map(|(echoed, _)| echoed.len_utf8()).sum::<usize>();
            let within_word = text[..at].ends_with(char::is_alphanumeric)
                || text[end..].starts_with(char::is_alphanumeric);
            // A short password such as "e" would otherwise garble every message.
            if !within_word || end - at >= 6 {
                scrubbed.extend([&text[from..at], HIDDEN]);
                from = end;
            }
        }
        scrubbed + &text[from..]
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(HIDDEN)
    }
}
