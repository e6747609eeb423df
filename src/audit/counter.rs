//! One shard's counter, on whichever server holds it now.

use std::sync::Arc;
use std::time::Duration;

use crate::error::Error;
use crate::plan::drill::{STALL, Wait};
use crate::plan::{Address, Protocol};
use crate::protocol::Value;
use crate::target::Servers;
use crate::target::client::{Client, KeepWaiting, NoReply, SIDE_TIMEOUT};
use crate::target::routed::{RouteError, RoutedClient};
use crate::target::topology::{Endpoint, Node};
use crate::target::tunnel::address_behind_tunnel;
use crate::target::watch::{Fields, info_fields};

/// How long the server may wait for a confirmation. `appendfsync everysec` can take two seconds.
const WAIT_MILLIS: &str = "1000";
const WAITAOF_MILLIS: &str = "2500";
const LONGEST_WAIT: Duration = Duration::from_millis(2500);

/// Why a counter could not be written, read, confirmed or removed.
#[derive(Debug, thiserror::Error)]
pub enum CounterError {
    #[error("there is no connection")]
    NotConnected,
    #[error("{0} took no connection")]
    Unreachable(Address),
    /// The command was not sent to the node that a redirect named.
    #[error(transparent)]
    Redirect(Error),
    /// The command was sent, and no reply came.
    #[error(transparent)]
    Unanswered(Error),
    /// The server answered with this error.
    #[error("{0}")]
    ErrorReply(String),
    #[error("{key} holds no number of ours")]
    NotANumber { key: String },
    #[error("{wait} was not confirmed within {millis} ms")]
    Unconfirmed { wait: Wait, millis: &'static str },
    #[error("the server does not keep what is written")]
    NotStored,
    #[error("its server has become a replica")]
    PrimaryDemoted,
    #[error("the Sentinels did not agree on a primary")]
    FailoverUnfinished,
}

impl CounterError {
    /// Whether the server may have carried the command out all the same.
    pub fn may_have_run(&self) -> bool {
        matches!(
            self,
            CounterError::Unanswered(_) | CounterError::NotANumber { .. }
        )
    }

    /// Whether the server answered with an error that begins with `code`, such as `LOADING`.
    pub fn has_code(&self, code: &str) -> bool {
        matches!(self, CounterError::ErrorReply(error) if error.starts_with(code))
    }
}

pub struct ShardCounter {
    pub servers: Arc<Servers>,
    pub key: String,
    timeout: Duration,
    client: Option<Client>,
    /// The connection to the node that is importing the key's slot, while that node has the key.
    importer: Option<Client>,
    /// The node on which the topology last had the key. A redirect may have led `client` elsewhere.
    routed_to: Option<Endpoint>,
    /// The connection whose reply was last given up on. It is still open, so the reply may yet come.
    pub abandoned: Option<Client>,
}

fn owner(servers: &Servers, key: &str) -> Node {
    let topology = servers.topology();
    topology.nodes[topology.placement.primary_of(key.as_bytes(), false)].clone()
}

/// The counter's value in a reply to [`read_command`]. A missing key counts as 0, and anything but a number as `None`.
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

/// The command that reads a counter. It is MGET and not GET, so that the server's count of the load's GETs stays exact.
pub fn read_command(protocol: Protocol, key: &str) -> [&str; 2] {
    match protocol {
        Protocol::Memcache => ["get", key],
        _ => ["MGET", key],
    }
}

impl ShardCounter {
    pub fn new(servers: Arc<Servers>, key: String, timeout: Duration) -> ShardCounter {
        ShardCounter {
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

    /// Makes sure that there is a connection to the key's primary. Returns whether a new one was opened.
    pub fn connect(&mut self) -> Result<bool, CounterError> {
        let servers = &self.servers;
        let owner = owner(servers, &self.key);
        let routed_before = self.routed_to.replace(owner.endpoint.clone());
        if routed_before.as_ref() != Some(&owner.endpoint) {
            self.client
                .take_if(|client| client.endpoint != owner.endpoint);
        }
        if self.client.is_some() {
            return Ok(false);
        }
        let client =
            Client::connect_to_node(&servers.target, servers.tls.as_ref(), &owner, SIDE_TIMEOUT);
        let client = client.map_err(|_| self.give_up(CounterError::Unreachable(owner.address)))?;
        self.client = Some(client);
        Ok(true)
    }

    /// Closes the connections and asks for the topology to be checked. Returns `failure` unchanged.
    pub fn give_up(&mut self, failure: CounterError) -> CounterError {
        self.client = None;
        self.importer = None;
        self.servers.doubt_topology(None);
        failure
    }

    /// Adds to `keep_waiting` that a stalled wait ends once the topology has the key on another node.
    fn while_still_owner<'a>(
        &self,
        keep_waiting: KeepWaiting<'a>,
    ) -> impl Fn(Duration) -> bool + use<'a> {
        let servers = self.servers.clone();
        let key = self.key.clone();
        let routed_to = self.routed_to.clone();
        move |waited| {
            if waited >= STALL.as_duration() {
                // Nothing else would show that a frozen primary has been replaced.
                servers.doubt_topology(None);
                if Some(owner(&servers, &key).endpoint) != routed_to {
                    return false;
                }
            }
            keep_waiting(waited)
        }
    }

    /// Gives up the connection on which no reply came, and says why none did.
    fn give_up_waiting(
        &mut self,
        failure: NoReply,
        kind: fn(Error) -> CounterError,
    ) -> CounterError {
        let Some(client) = self.importer.take().or(self.client.take()) else {
            return CounterError::NotConnected;
        };
        let cause = if matches!(failure, NoReply::TimedOut) {
            let cause = format!("{} did not answer", client.address);
            self.abandoned = Some(client);
            cause
        } else {
            self.abandoned = None;
            client.explain_loss(&failure)
        };
        self.give_up(kind(Error::Failed(cause)))
    }

    /// Turns an error reply into a failure.
    fn refuse_error(&mut self, reply: Value) -> Result<Value, CounterError> {
        match reply.error() {
            Some(error) => Err(self.give_up(CounterError::ErrorReply(error))),
            None => Ok(reply),
        }
    }

    /// Sends a command to the server that answered last, and follows no redirect.
    fn call_latest(
        &mut self,
        words: &[&str],
        keep_waiting: KeepWaiting,
    ) -> Result<Value, CounterError> {
        let keep_waiting = self.while_still_owner(keep_waiting);
        let latest = self.importer.as_mut().or(self.client.as_mut());
        let client = latest.ok_or(CounterError::NotConnected)?;
        match client.ask_while(words, Some(&keep_waiting)) {
            Ok(reply) => self.refuse_error(reply),
            Err(failure) => Err(self.give_up_waiting(failure, CounterError::Unanswered)),
        }
    }

    /// Sends a command on the key. It follows a cluster's redirects, and keeps the connections that they open.
    fn call(&mut self, words: &[&str], keep_waiting: KeepWaiting) -> Result<Value, CounterError> {
        let keep_waiting = self.while_still_owner(keep_waiting);
        let servers = &*self.servers;
        let client = self.client.as_mut().ok_or(CounterError::NotConnected)?;
        client.timeout = self.timeout;
        let mut routed = RoutedClient::new(servers, &servers.target, client, SIDE_TIMEOUT);
        routed.importer = self.importer.take();
        let outcome = routed.call(words, Some(&keep_waiting));
        self.importer = routed.importer;
        if let Some(new_owner) = routed.new_owner {
            self.client = Some(new_owner);
            servers.doubt_topology(None);
        }
        match outcome {
            Ok(reply) => self.refuse_error(reply),
            Err(RouteError::Connect(cause)) => Err(self.give_up(CounterError::Redirect(cause))),
            Err(RouteError::Asking(failure)) => {
                Err(self.give_up_waiting(failure, CounterError::Redirect))
            }
            Err(RouteError::Command(failure)) => {
                Err(self.give_up_waiting(failure, CounterError::Unanswered))
            }
        }
    }

    fn number(&mut self, reply: &Value) -> Result<u64, CounterError> {
        value_in(reply).ok_or_else(|| {
            self.give_up(CounterError::NotANumber {
                key: self.key.clone(),
            })
        })
    }

    /// Returns the counter's value, which is 0 if the key is missing.
    pub fn read(&mut self, keep_waiting: KeepWaiting) -> Result<u64, CounterError> {
        let key = self.key.clone();
        let reply = self.call(
            &read_command(self.servers.target.protocol, &key),
            keep_waiting,
        )?;
        self.number(&reply)
    }

    /// Adds `step` to the counter, and returns the new value.
    pub fn add(&mut self, step: u64, keep_waiting: KeepWaiting) -> Result<u64, CounterError> {
        self.abandoned = None;
        let key = self.key.clone();
        let amount = step.to_string();
        let name = if self.is_memcache() { "incr" } else { "INCRBY" };
        match self.call(&[name, &key, &amount], keep_waiting)? {
            // memcached's incr does not create a missing key.
            Value::Null if self.is_memcache() => {
                let length_and_data = format!("{}\r\n{amount}", amount.len());
                self.call(&["add", &key, "0 0", &length_and_data], keep_waiting)?;
                Ok(step)
            }
            reply => self.number(&reply),
        }
    }

    /// Waits for the latest write to be confirmed.
    pub fn confirm(&mut self, wait: Wait, keep_waiting: KeepWaiting) -> Result<(), CounterError> {
        let (millis, wanted) = match wait {
            Wait::Replicas(replicas) => (WAIT_MILLIS, vec![replicas]),
            Wait::Disks { local, replicas } => (WAITAOF_MILLIS, vec![local.into(), replicas]),
        };
        let command = wait.to_string();
        let words: Vec<_> = command.split(' ').chain([millis]).collect();
        let reply = self.call_latest(&words, keep_waiting)?;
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
        if !is_met {
            return Err(CounterError::Unconfirmed { wait, millis });
        }
        Ok(())
    }

    pub fn remove(&mut self, keep_waiting: KeepWaiting) -> Result<(), CounterError> {
        let key = self.key.clone();
        let name = if self.is_memcache() { "delete" } else { "DEL" };
        self.call(&[name, &key], keep_waiting).map(drop)
    }

    /// Fetches a section of INFO, or memcached's statistics. The result is empty if the server does not answer, or if
    /// watching is turned off.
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

    /// Whether the replica addresses that the counter's server lists lead to the same machines from here as from there.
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
        let node = Node::new(latest.address.clone(), latest.endpoint.clone());
        Client::connect_to_node(target, tls.as_ref(), &node, SIDE_TIMEOUT).ok()
    }
}
