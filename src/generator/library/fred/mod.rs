//! fred's pool.

mod methods;

use std::pin::pin;
use std::sync::OnceLock;
use std::time::Duration;

use bytes::Bytes;
use fred::bytes_utils::Str;
use fred::prelude::{self, Builder, Client, ClientLike, Config, Error, ErrorKind, ServerConfig};
use fred::types::{ClusterHash, ConnectHandle, CustomCommand, RespVersion};

use super::client::{Answer, Failure, Pool, RoundRobin, within};
use crate::generator::GroupContext;
use crate::plan::setting::MAX_COMMAND_BUFFER;
use crate::plan::{Address, Clients, Layout, Protocol, ReadFrom};
use crate::protocol::Value;
use crate::results;
use crate::target::handshake::current_password;
use crate::workload::Command;

/// fred's own methods for these flush at once too.
const ALWAYS_FLUSHED: [&str; 5] = ["ping", "eval", "evalsha", "fcall", "fcall_ro"];

pub struct Fred {
    pool: prelude::Pool,
    /// Each client's task. It ends with its connection, and what is sent after that is never answered.
    routers: Vec<ConnectHandle>,
    round_robin: RoundRobin,
    is_cluster: bool,
    reads_replicas: bool,
    first_custom: OnceLock<String>,
}

fn config(context: &GroupContext) -> Config {
    let target = &context.target;
    Config {
        server: match target.address() {
            Address::Unix(path) => ServerConfig::new_unix_socket(path),
            Address::Tcp { host, port } if target.layout == Layout::Cluster => {
                ServerConfig::new_clustered(vec![(host, port)])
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
    const VERSION: &str = "fred 10.1.0";

    async fn connect(context: &GroupContext, clients: &Clients) -> Result<Fred, String> {
        let (target, timeout) = (&context.target, context.group.load.timeout.as_duration());
        let (is_cluster, reads_replicas) = (
            target.layout == Layout::Cluster,
            target.read_from == ReadFrom::Replica,
        );
        let pool = Builder::from_config(config(context))
            .with_connection_config(|connection| {
                (
                    connection.connection_timeout,
                    connection.internal_command_timeout,
                ) = (timeout, timeout);
                connection.tcp.nodelay = Some(true);
                // A command that was lost may have run, so it must not be sent again. But fred counts
                // following a redirect as another attempt.
                connection.max_command_attempts = 1 + if is_cluster {
                    connection.max_redirections
                } else {
                    0
                };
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
            .build_pool(clients.pool as usize)
            .map_err(|cause| cause.to_string())?;
        let mut routers = Vec::new();
        for client in pool.clients() {
            routers.push(client.init().await.map_err(|cause| cause.to_string())?);
        }
        Ok(Fred {
            pool,
            routers,
            round_robin: RoundRobin::new(clients),
            is_cluster,
            reads_replicas,
            first_custom: OnceLock::new(),
        })
    }

    async fn call(
        &self,
        command: &Command,
        words: &[Bytes],
        timeout: Duration,
    ) -> Result<prelude::Value, Failure> {
        let (index, _turn) = self.round_robin.take().await;
        let closed = || {
            self.routers[index]
                .is_finished()
                .then(|| Failure::Broken("it was closed".into()))
        };
        if let Some(failure) = closed() {
            return Err(failure);
        }
        let call = pin!(self.send(&self.pool.clients()[index], command, words));
        let outcome = within(timeout, call).await;
        outcome.unwrap_or_else(|| Err(closed().unwrap_or(Failure::TimedOut)))
    }

    fn note(&self) -> Option<String> {
        let name = self.first_custom.get()?;
        Some(format!(
            "{name} went to fred as a custom command, which it flushes at once rather than in batches."
        ))
    }
}

impl Fred {
    async fn send(
        &self,
        client: &Client,
        command: &Command,
        words: &[Bytes],
    ) -> Result<prelude::Value, Failure> {
        let replicas =
            (self.reads_replicas && command.traits.is_read_only()).then(|| client.replicas());
        let outcome = match &replicas {
            Some(replicas) => methods::call(replicas, &command.name, &words[1..]).await,
            None => methods::call(client, &command.name, &words[1..]).await,
        };
        if let Some(outcome) = outcome {
            return outcome.map_err(failure);
        }
        let custom = self.custom(command, words)?;
        let arguments: Vec<_> = words[1..]
            .iter()
            .cloned()
            .map(prelude::Value::Bytes)
            .collect();
        match &replicas {
            Some(replicas) => replicas.custom(custom, arguments).await.map_err(failure),
            None => client.custom(custom, arguments).await.map_err(failure),
        }
    }
    fn custom(&self, command: &Command, words: &[Bytes]) -> Result<CustomCommand, Failure> {
        let name = Str::from_inner(words[0].clone()).map_err(|_| {
            Failure::Declined(
                results::ErrorKind::Library,
                "fred takes only command names that are text".into(),
            )
        })?;
        if !ALWAYS_FLUSHED.contains(&command.name.as_str()) {
            self.first_custom
                .get_or_init(|| command.name.to_uppercase());
        }
        let key = command.traits.keys.first().filter(|_| self.is_cluster);
        let slot = key.map_or(ClusterHash::Random, |&at| ClusterHash::from(&words[at][..]));
        Ok(CustomCommand::new(name, slot, false))
    }
}

fn failure(cause: Error) -> Failure {
    match cause.kind() {
        ErrorKind::Timeout => Failure::TimedOut,
        ErrorKind::Backpressure => Failure::Declined(
            results::ErrorKind::Backpressure,
            format!("fred's queue was full; raise {MAX_COMMAND_BUFFER}"),
        ),
        ErrorKind::Routing => Failure::Declined(
            results::ErrorKind::Routing,
            format!("fred gave up: {}", cause.details()),
        ),
        ErrorKind::IO | ErrorKind::Canceled | ErrorKind::Protocol | ErrorKind::Tls => {
            Failure::Broken(cause.to_string())
        }
        // fred gives this failure of its own the same error kind as a server's error reply.
        _ if cause
            .details()
            .starts_with("Too many failed write attempts") =>
        {
            Failure::Broken(cause.to_string())
        }
        _ => Failure::Answered(cause.details().into()),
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
