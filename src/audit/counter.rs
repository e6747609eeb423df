//! One shard's counter, on whichever server holds it now.

use std::sync::Arc;
use std::time::Duration;

use crate::plan::drill::{STALL, Wait};
use crate::plan::{Address, Layout, Protocol};
use crate::protocol::Value;
use crate::results::ErrorKind;

use crate::target::Servers;
use crate::target::client::{Client, NoReply, SIDE_TIMEOUT};
use crate::target::topology::{Endpoint, Node};
use crate::target::tunnel::address_behind_tunnel;
use crate::target::watch::{Fields, info_fields};

/// A slot that is moving takes a MOVED and then an ASK, and the nodes may disagree for a moment.
const MOST_REDIRECTS: usize = 6;
/// How long the server may wait for a confirmation. `appendfsync everysec` can take two seconds.
const WAIT_MILLIS: &str = "1000";
const WAITAOF_MILLIS: &str = "2500";
const LONGEST_WAIT: Duration = Duration::from_millis(2500);

#[derive(Debug)]
pub enum Failure {
    /// The command was not carried out.
    Refused(String),
    /// It may have been.
    Unanswered(String),
}

impl Failure {
    pub fn cause(self) -> String {
        let (Failure::Refused(cause) | Failure::Unanswered(cause)) = self;
        cause
    }
}

/// Says whether to go on waiting for a reply, after this long.
pub type Patience<'a> = &'a dyn Fn(Duration) -> bool;

pub struct Counter {
    pub servers: Arc<Servers>,
    pub key: String,
    timeout: Duration,
    client: Option<Client>,
    /// To the node that a slot is moving to, while that has the key.
    importer: Option<Client>,
    /// Where the topology last had the key. A redirect may have led the client elsewhere.
    routed_to: Option<Endpoint>,
    /// The connection that was last given up on while it was still open.
    pub abandoned: Option<Client>,
}

fn owner(servers: &Servers, key: &str) -> Node {
    let topology = servers.topology();
    topology.nodes[topology.placement.primary_of(key.as_bytes(), false)].clone()
}

/// The value in a reply to [`read_command`]; 0 if there is none.
pub fn value_in(reply: &Value) -> Option<u64> {
    let value = match reply {
        Value::Array(items) => items.first()?,
        Value::Map(found) => &found.first()?.1,
        other => other,
    };
    match value {
        Value::Null => Some(0),
        // memcached may pad a number with spaces.
        _ => value.text()?.trim().parse::<i64>().ok()?.try_into().ok(),
    }
}

/// Not GET, so that the server's count of the load's own stays exact.
pub fn read_command(protocol: Protocol, key: &str) -> [&str; 2] {
    [
        if protocol == Protocol::Memcache {
            "get"
        } else {
            "MGET"
        },
        key,
    ]
}

impl Counter {
    pub fn new(servers: Arc<Servers>, key: String, timeout: Duration) -> Counter {
        Counter {
            servers,
            key,
            timeout: timeout.max(2 * LONGEST_WAIT),
            client: None,
            importer: None,
            routed_to: None,
            abandoned: None,
        }
    }

    pub fn is_memcache(&self) -> bool {
        self.servers.target.protocol == Protocol::Memcache
    }

    /// The server that answered last.
    pub fn address(&self) -> Option<&Address> {
        Some(&self.importer.as_ref().or(self.client.as_ref())?.address)
    }

    /// Returns whether the connection is new.
    pub fn connect(&mut self) -> Result<bool, Failure> {
        let (owner, servers) = (owner(&self.servers, &self.key), &self.servers);
        if self.routed_to.replace(owner.endpoint.clone()).as_ref() != Some(&owner.endpoint) {
            self.client
                .take_if(|client| client.endpoint != owner.endpoint);
        }
        if self.client.is_some() {
            return Ok(false);
        }
        let client =
            Client::connect_to_node(&servers.target, servers.tls.as_ref(), &owner, SIDE_TIMEOUT);
        self.client = Some(client.map_err(|_| {
            self.give_up(Failure::Refused(format!(
                "{} took no connection",
                owner.address
            )))
        })?);
        Ok(true)
    }

    pub fn give_up(&mut self, failure: Failure) -> Failure {
        (self.client, self.importer) = (None, None);
        self.servers.doubt_topology(None);
        failure
    }

    /// Sends to the server that answered last. An error reply is a value.
    fn ask(&mut self, words: &[&str], patience: Patience) -> Result<Value, Failure> {
        let Some(client) = self.importer.as_mut().or(self.client.as_mut()) else {
            return Err(Failure::Refused("there is no connection".into()));
        };
        let (servers, key, routed_to) = (&self.servers, &self.key, &self.routed_to);
        let goes_on = |waited: Duration| {
            // Nothing else would show that a frozen primary has been replaced.
            if waited >= STALL.as_duration() {
                servers.doubt_topology(None);
            }
            let owner = owner(servers, key).endpoint;
            (waited < STALL.as_duration() || Some(&owner) == routed_to.as_ref()) && patience(waited)
        };
        client.timeout = self.timeout;
        match client.ask_while(words, Some(&goes_on)) {
            Ok(reply) => Ok(reply),
            Err(failure) => {
                let cause = match failure {
                    NoReply::TimedOut => format!("{} did not answer", client.address),
                    _ => client.explain_loss(&failure),
                };
                self.abandoned = self
                    .importer
                    .take()
                    .or(self.client.take())
                    .filter(|_| matches!(failure, NoReply::TimedOut));
                Err(self.give_up(Failure::Unanswered(cause)))
            }
        }
    }

    /// Sends a command on the key, and follows a cluster's redirects.
    fn call(&mut self, words: &[&str], patience: Patience) -> Result<Value, Failure> {
        let mut importer = self.importer.take();
        let mut reply = self.ask(words, patience)?;
        let is_cluster = self.servers.target.layout == Layout::Cluster;
        for _ in (0..MOST_REDIRECTS).filter(|_| is_cluster) {
            let (Value::Error(error), Some(from)) = (&reply, self.address()) else {
                break;
            };
            let kind = ErrorKind::of_reply(error);
            let redirect = self.servers.topology().redirect(error, from);
            let Some((_, to)) =
                redirect.filter(|_| matches!(kind, ErrorKind::Ask | ErrorKind::Moved))
            else {
                break;
            };
            let (target, tls) = (&self.servers.target, self.servers.tls.as_ref());
            let client = match importer.take_if(|client| client.address == to) {
                Some(client) => client,
                None => Client::connect_with(target, tls, &to, SIDE_TIMEOUT)
                    .map_err(|cause| self.give_up(Failure::Refused(cause.to_string())))?,
            };
            if kind == ErrorKind::Ask {
                self.importer = Some(client);
                self.ask(&["ASKING"], patience)
                    .map_err(|failure| Failure::Refused(failure.cause()))?;
            } else {
                (self.client, self.importer) = (Some(client), None);
                self.servers.doubt_topology(None);
            }
            reply = self.ask(words, patience)?;
        }
        match reply.error() {
            Some(error) => Err(self.give_up(Failure::Refused(error))),
            None => Ok(reply),
        }
    }

    fn number(&mut self, reply: &Value) -> Result<u64, Failure> {
        let cause = format!("{} holds no number of ours", self.key);
        value_in(reply).ok_or_else(|| self.give_up(Failure::Unanswered(cause)))
    }

    /// 0 if the key is missing.
    pub fn read(&mut self, patience: Patience) -> Result<u64, Failure> {
        let key = self.key.clone();
        let reply = self.call(&read_command(self.servers.target.protocol, &key), patience)?;
        self.number(&reply)
    }

    /// Returns the value after it.
    pub fn add(&mut self, step: u64, patience: Patience) -> Result<u64, Failure> {
        self.abandoned = None;
        let (key, amount) = (self.key.clone(), step.to_string());
        let name = if self.is_memcache() { "incr" } else { "INCRBY" };
        match self.call(&[name, &key, &amount], patience)? {
            // memcached raises no key that is missing.
            Value::Null if self.is_memcache() => self
                .call(
                    &["add", &key, "0 0", &format!("{}\r\n{amount}", amount.len())],
                    patience,
                )
                .map(|_| step),
            reply => self.number(&reply),
        }
    }

    /// Waits for the latest write to be confirmed.
    pub fn confirm(&mut self, wait: Wait, patience: Patience) -> Result<(), Failure> {
        let (millis, wanted) = match wait {
            Wait::Replicas(replicas) => (WAIT_MILLIS, vec![replicas]),
            Wait::Disks { local, replicas } => (WAITAOF_MILLIS, vec![local.into(), replicas]),
        };
        let command = wait.to_string();
        let reply = self.ask(
            &Vec::from_iter(command.split(' ').chain([millis])),
            patience,
        )?;
        let counts = if wanted.len() == 1 {
            std::slice::from_ref(&reply)
        } else {
            reply.items()
        };
        let is_met = counts.len() == wanted.len()
            && counts
                .iter()
                .zip(wanted)
                .all(|(count, wanted)| count.integer() >= Some(wanted.into()));
        match reply.error() {
            Some(error) => Err(self.give_up(Failure::Refused(error))),
            None if is_met => Ok(()),
            None => Err(Failure::Refused(format!(
                "{wait} was not confirmed within {millis} ms"
            ))),
        }
    }

    pub fn remove(&mut self, patience: Patience) -> Result<(), Failure> {
        let (key, name) = (
            self.key.clone(),
            if self.is_memcache() { "delete" } else { "DEL" },
        );
        self.call(&[name, &key], patience).map(drop)
    }

    /// A section of INFO, or memcached's statistics. Empty if the server does not tell, or is not to be asked.
    pub fn info(&self, section: &str) -> Fields {
        let words = if self.is_memcache() {
            vec!["stats"]
        } else {
            vec!["INFO", section]
        };
        let reply = self
            .connect_for_questions()
            .and_then(|mut client| client.call(&words).ok());
        reply.map(|reply| info_fields(&reply)).unwrap_or_default()
    }

    /// Whether the addresses that its server lists for its replicas mean the same machines here as there.
    pub fn may_use_listed_addresses(&self) -> bool {
        let is_direct = |mut client| matches!(address_behind_tunnel(&mut client), Ok(None));
        self.servers.target.is_private() || self.connect_for_questions().is_some_and(is_direct)
    }

    /// Questions get a connection of their own, since a proxy may hang up on one.
    fn connect_for_questions(&self) -> Option<Client> {
        let Servers { target, tls, .. } = &*self.servers;
        if !target.watch {
            return None;
        }
        let latest = self.importer.as_ref().or(self.client.as_ref())?;
        let node = Node {
            address: latest.address.clone(),
            endpoint: latest.endpoint.clone(),
            id: String::new(),
            primary: None,
        };
        Client::connect_to_node(target, tls.as_ref(), &node, SIDE_TIMEOUT).ok()
    }
}
