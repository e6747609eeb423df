//! Commands that are not measured, such as set-up and events. They go to the same nodes and database as the measured
//! ones.

use std::time::Duration;

use super::contexts::Contexts;
use super::key_hints::ask_for_keys;
use crate::error::{Error, Result, usage};
use crate::generator::{GroupContext, RunContext};
use crate::plan::setting::{AT, SETUP};
use crate::plan::{Protocol, Target};
use crate::protocol::Value;
use crate::target::client::{Client, NoReply, SIDE_TIMEOUT, refuse_error};
use crate::target::routed::{RouteError, RoutedClient};
use crate::workload::commands::{self, Access, Traits};

pub type Words = Vec<Vec<u8>>;

/// Why a side command failed.
#[derive(Debug, thiserror::Error)]
pub enum SideError {
    #[error("{error}")]
    Refused { reply: String, error: Error },
    #[error("{0}")]
    HungUp(String),
    #[error(transparent)]
    Other(#[from] Error),
}

impl From<SideError> for Error {
    fn from(failure: SideError) -> Error {
        match failure {
            SideError::Refused { error, .. } | SideError::Other(error) => error,
            SideError::HungUp(message) => Error::Failed(message),
        }
    }
}

/// Sends commands as the user of the run's target, in the database of the run or of one group.
pub struct SideCommands<'a> {
    run: &'a RunContext,
    pub target: Target,
    /// The nodes that get the measured commands.
    loaded_nodes: Vec<usize>,
}

impl<'a> SideCommands<'a> {
    pub fn of_run(contexts: &'a Contexts) -> SideCommands<'a> {
        SideCommands {
            run: &contexts.run,
            target: contexts.run.plan.target.clone(),
            loaded_nodes: contexts.nodes(),
        }
    }

    /// Uses the group's database but not the group's user, who may only be allowed to read.
    pub fn of_group(group: &'a GroupContext) -> SideCommands<'a> {
        let target = Target {
            db: group.target.db,
            on_connect: group.target.on_connect.clone(),
            read_from: group.target.read_from,
            ..group.run.plan.target.clone()
        };
        SideCommands {
            run: &group.run,
            target,
            loaded_nodes: group.nodes(),
        }
    }

    pub fn connect(&self, node: usize, timeout: Duration) -> Result<Client> {
        let tls = self.run.servers.tls.as_ref();
        Client::connect_to_node(&self.target, tls, &self.run.topology().nodes[node], timeout)
    }

    /// Sends a command and follows a cluster's redirects. An error reply is a failure.
    pub fn send(&self, client: &mut Client, words: &[Vec<u8>]) -> Result<Value, SideError> {
        let timeout = client.timeout;
        let mut routed = RoutedClient::new(&self.run.servers, &self.target, client, timeout);
        let failure = match routed.call(words, None) {
            Ok(reply) => {
                let text = reply.error().unwrap_or_default();
                return refuse_error(&routed.current().address, &words[0], reply)
                    .map_err(|error| SideError::Refused { reply: text, error });
            }
            Err(RouteError::Connect(cause)) => return Err(cause.into()),
            Err(RouteError::Asking(failure) | RouteError::Command(failure)) => failure,
        };
        if routed.was_redirected() {
            return Err(Error::Failed(routed.current().explain(&failure)).into());
        }
        match failure {
            NoReply::Closed(_) if words[0].eq_ignore_ascii_case(b"shutdown") => {
                Ok(Value::Simple("OK".into()))
            }
            NoReply::Closed(_) => Err(SideError::HungUp(client.explain_loss(&failure))),
            _ => Err(Error::Failed(client.explain_loss(&failure)).into()),
        }
    }

    fn traits(&self, words: &[Vec<u8>]) -> Traits {
        let name = String::from_utf8_lossy(&words[0]).to_lowercase();
        let literals: Vec<_> = words.iter().map(|word| Some(word.as_slice())).collect();
        if let Some(traits) = commands::traits(&name, &literals) {
            return traits;
        }
        let mut traits = Traits::guessed(&name, words.len());
        if self.target.layout.is_partitioned()
            && self.target.protocol != Protocol::Memcache
            && let Ok(mut client) = self.connect(self.run.topology().primaries()[0], SIDE_TIMEOUT)
            && let Ok(Some(keys)) = ask_for_keys(&mut client, words)
        {
            traits.keys = keys;
        }
        traits
    }

    /// The nodes that a command goes to: the primary that holds its keys, or every primary if it has none. A command
    /// that affects only the node that gets it, such as CONFIG SET, also goes to each replica that takes load.
    pub fn destinations(&self, words: &[Vec<u8>]) -> Result<Vec<usize>> {
        let topology = self.run.topology();
        let traits = self.traits(words);
        let owner = |&at: &usize| {
            topology
                .placement
                .primary_of(&words[at], self.run.needs_tags)
        };
        let mut nodes: Vec<_> = traits.keys.iter().map(owner).collect();
        if nodes.iter().any(|&node| node != nodes[0]) {
            return Err(usage!(
                "the keys of a {} in {SETUP} or {AT} lie on different nodes; send one command for each key",
                words[0].to_ascii_uppercase().escape_ascii()
            ));
        }
        if nodes.is_empty() {
            nodes = topology.primaries();
        }
        if traits.access == Access::Local {
            nodes.extend(&self.loaded_nodes);
        }
        nodes.sort_unstable();
        nodes.dedup();
        Ok(nodes)
    }
}
