//! Sends commands through a pool of fred's clients.

mod methods;

use std::pin::pin;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use fred::bytes_utils::Str;
use fred::prelude::{
    self, Builder, Client, ClientLike, Config, Error, ErrorKind, Options, ReconnectPolicy,
    ServerConfig,
};
use fred::types::config::{ClusterDiscoveryPolicy, Server};
use fred::types::{ClusterHash, CustomCommand, RespVersion};

use super::client::{Answer, LibraryFailure, Pool, RoundRobin, count_retry, within};
use super::detour::Detour;
use crate::generator::GroupContext;
use crate::plan::setting::MAX_COMMAND_BUFFER;
use crate::plan::{Address, Clients, Layout, Protocol, ReadFrom};
use crate::protocol::Value;
use crate::results;
use crate::target::handshake::current_password;
use crate::workload::CompiledStep;

/// fred flushes these commands at once even through its own methods, so sending them as custom ones needs no note.
const ALWAYS_FLUSHED: [&str; 5] = ["ping", "eval", "evalsha", "fcall", "fcall_ro"];

/// How many redirects fred follows for one command by default.
const MAX_REDIRECTS: u32 = 5;

pub struct Fred {
    pool: prelude::Pool,
    round_robin: RoundRobin,
    is_cluster: bool,
    reads_replicas: bool,
    /// The name of the first command that fred was given as a custom command.
    first_custom: OnceLock<String>,
}

fn config(context: &GroupContext) -> Config {
    let target = &context.target;
    Config {
        server: match target.address() {
            Address::Unix(path) => ServerConfig::new_unix_socket(path),
            Address::Tcp { host, port } if target.layout == Layout::Cluster => {
                ServerConfig::Clustered {
                    hosts: vec![Server::new(host, port)],
                    // By default fred asks only the given node for the slots, and so cannot outlive it.
                    policy: ClusterDiscoveryPolicy::UseCache,
                }
            }
            Address::Tcp { host, port } => ServerConfig::new_centralized(host, port),
        },
        username: target.user.clone(),
        password: current_password(target).map(|password| password.expose().into()),
        version: if target.protocol == Protocol::Resp3 {
            RespVersion::RESP3
        } else {
            RespVersion::RESP2
        },
        database: u8::try_from(target.db).ok().filter(|&db| db != 0),
        tls: context
            .run
            .servers
            .tls
            .as_ref()
            .map(|tls| (*tls.config).clone().into()),
        #[cfg(feature = "partial-tracing")]
        tracing: prelude::TracingConfig::new(
            context
                .group
                .generator
                .clients()
                .is_some_and(|clients| clients.trace.is_some()),
        ),
        ..Config::default()
    }
}

impl Pool for Fred {
    type Answer = prelude::Value;
    type ConnectError = Error;
    const VERSION: &str = "fred 10.1.0";

    async fn connect(
        context: &GroupContext,
        clients: &Clients,
        detour: Option<Detour>,
    ) -> Result<Fred, Error> {
        let timeout = context.group.load.timeout.as_duration();
        let reads_replicas = context.target.read_from == ReadFrom::Replica;
        let pool = Builder::from_config(config(context))
            // fred has no policy unless it is given one. This is the policy of its examples.
            .set_policy(ReconnectPolicy::new_exponential(0, 100, 30_000, 2))
            .with_connection_config(|connection| {
                connection.connection_timeout = timeout;
                connection.internal_command_timeout = timeout;
                connection.tcp.nodelay = Some(true);
                // A command that was lost may have run, so it gets no second attempt. Following a
                // redirect would take one, so that is left to `follow_redirects`.
                connection.max_command_attempts = 1;
                connection.max_redirections = 0;
                connection.max_command_buffer_len = clients.max_command_buffer as usize;
                // Connecting lies outside what is measured.
                connection.replica.lazy_connections = !reads_replicas;
                // By default fred reads from the primary, without a word, where it has no replica.
                connection.replica.primary_fallback = false;
                connection.replica.ignore_reconnection_errors = !reads_replicas;
            })
            .with_performance_config(|performance| {
                performance.max_feed_count = clients.max_feed_count;
            })
            .build_pool(clients.pool as usize)?;
        for client in pool.clients() {
            if let Some(detour) = detour.clone() {
                client.set_resolver(Arc::new(detour)).await;
            }
            client.init().await?;
        }
        Ok(Fred {
            pool,
            round_robin: RoundRobin::new(clients),
            is_cluster: context.target.layout == Layout::Cluster,
            reads_replicas,
            first_custom: OnceLock::new(),
        })
    }

    fn reconnect_policy(is_cluster: bool) -> &'static str {
        if is_cluster {
            return "exponential: from 100ms to 30s, doubling, through any known primary";
        }
        "exponential: from 100ms to 30s, doubling"
    }

    async fn call(
        &self,
        command: &CompiledStep,
        words: &[Bytes],
        timeout: Duration,
        on_checkout: impl FnOnce() + Send,
    ) -> Result<prelude::Value, LibraryFailure> {
        let (index, _gate) = self.round_robin.take(on_checkout).await;
        let client = &self.pool.clients()[index];
        let call = pin!(async {
            let outcome = if self.reads_replicas && command.traits.is_read_only() {
                self.send(&client.replicas(), client, command, words).await
            } else {
                self.send(client, client, command, words).await
            };
            match outcome {
                Err(cause) if cause.details() == "Too many redirections." => {
                    Box::pin(self.follow_redirects(client, command, words)).await
                }
                outcome => outcome,
            }
        });
        within(timeout, call)
            .await
            .ok_or(LibraryFailure::TimedOut)?
            .map_err(failure)
    }

    fn note(&self) -> Option<String> {
        let name = self.first_custom.get()?;
        Some(format!(
            "{name} went to fred as a custom command, which it flushes at once rather than in batches."
        ))
    }
}

impl Fred {
    /// Sends a command again that a node redirected, and so did not run.
    async fn follow_redirects(
        &self,
        client: &Client,
        command: &CompiledStep,
        words: &[Bytes],
    ) -> Result<prelude::Value, Error> {
        count_retry();
        let client = client.with_options(&Options {
            max_attempts: Some(1 + MAX_REDIRECTS),
            max_redirections: Some(MAX_REDIRECTS),
            // This keeps fred from using the attempts after a broken connection.
            fail_fast: true,
            ..Options::default()
        });
        self.send(&client, &client, command, words).await
    }

    async fn send(
        &self,
        client: &impl methods::Methods,
        publisher: &impl prelude::PubsubInterface,
        command: &CompiledStep,
        words: &[Bytes],
    ) -> Result<prelude::Value, Error> {
        if let Some(outcome) = methods::call(client, publisher, &command.name, &words[1..]).await {
            return outcome;
        }
        let arguments = words[1..]
            .iter()
            .cloned()
            .map(prelude::Value::Bytes)
            .collect();
        client.custom(self.custom(command, words)?, arguments).await
    }

    fn custom(&self, command: &CompiledStep, words: &[Bytes]) -> Result<CustomCommand, Error> {
        let name = Str::from_inner(words[0].clone()).map_err(|_| {
            Error::new(
                ErrorKind::InvalidCommand,
                "fred takes only command names that are text",
            )
        })?;
        if !ALWAYS_FLUSHED.contains(&command.name.as_str()) {
            self.first_custom
                .get_or_init(|| command.name.to_uppercase());
        }
        let slot = match command.traits.keys.first() {
            Some(&index) if self.is_cluster => ClusterHash::from(&words[index][..]),
            _ => ClusterHash::Random,
        };
        Ok(CustomCommand::new(name, slot, false))
    }
}

fn failure(cause: Error) -> LibraryFailure {
    match cause.kind() {
        ErrorKind::Timeout => LibraryFailure::TimedOut,
        ErrorKind::Backpressure => LibraryFailure::Declined(
            results::ErrorKind::Backpressure,
            format!("fred's queue was full; raise {MAX_COMMAND_BUFFER}"),
        ),
        ErrorKind::InvalidCommand => {
            LibraryFailure::Declined(results::ErrorKind::Library, cause.details().into())
        }
        ErrorKind::Routing => LibraryFailure::Declined(
            results::ErrorKind::Routing,
            format!("fred gave up: {}", cause.details()),
        ),
        ErrorKind::IO | ErrorKind::Canceled | ErrorKind::Protocol | ErrorKind::Tls => {
            LibraryFailure::Broken(cause.to_string())
        }
        // On this reply fred drops the connection, and fails every command in flight with it.
        ErrorKind::Cluster if cause.details().starts_with("CLUSTERDOWN") => {
            LibraryFailure::Broken(cause.details().into())
        }
        // fred gives this failure of its own the same error kind as a server's error reply.
        _ if cause
            .details()
            .starts_with("Too many failed write attempts") =>
        {
            LibraryFailure::Broken(cause.to_string())
        }
        _ => LibraryFailure::Answered(cause.details().into()),
    }
}

impl Answer for prelude::Value {
    fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    fn items(&self) -> Option<&[Self]> {
        if let Self::Array(items) = self {
            Some(items)
        } else {
            None
        }
    }

    fn unordered_length(&self) -> Option<usize> {
        if let Self::Map(map) = self {
            Some(2 * map.len())
        } else {
            None
        }
    }

    fn depth(&self) -> u8 {
        let deepest = match self {
            Self::Array(items) => items.iter().map(Self::depth).max(),
            Self::Map(map) => map.values().map(Self::depth).max(),
            _ => None,
        };
        deepest.map_or(0, |depth| depth.saturating_add(1))
    }

    fn scalar(&self) -> Option<Value> {
        match self {
            Self::Integer(number) => Some(Value::Integer(*number)),
            _ => self.as_bytes().map(|bytes| Value::Bulk(bytes.to_vec())),
        }
    }
}
