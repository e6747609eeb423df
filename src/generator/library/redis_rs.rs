//! redis-rs: multiplexed connections that tasks share, or that bb8 lends to one task at a time.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use redis::aio::{
    ConnectionLike, ConnectionManager, ConnectionManagerConfig, MultiplexedConnection,
};
use redis::cluster::ClusterClient;
use redis::cluster_async::{ClusterConnection, Connect};
use redis::cluster_read_routing::RoundRobinReplicaStrategy;
use redis::io::tcp::TcpSettings;
use redis::{
    AsyncConnectionConfig, Client, ClientTlsConfig, Cmd, ConnectionAddr, IntoConnectionInfo,
    ProtocolVersion, RedisConnectionInfo, RedisError, RedisFuture, RedisResult, RetryMethod,
    TlsCertificates,
};

use super::client::{Answer, LibraryFailure, Pool, RoundRobin, count_retry, within};
use super::detour::Detour;
use crate::generator::GroupContext;
use crate::plan::setting::{POOL, TIMEOUT};
use crate::plan::{self, Address, Clients, Layout, Protocol, ReadFrom};
use crate::protocol::Value;
use crate::results::ErrorKind;
use crate::target::handshake::current_password;
use crate::workload::CompiledStep;

/// bb8's timeout cannot be turned off, so it is set to this.
const NEVER: Duration = Duration::from_secs(365 * 86_400);

const CLUSTER_RECONNECT_POLICY: &str = "cluster client: 16 retries of a command that has not run";

/// Opens connections. bb8 can manage a plain `Client` too, but only with its 500 ms timeout.
enum Connector {
    Node(Client, Box<AsyncConnectionConfig>),
    Cluster(ClusterClient),
}

/// What a task sends its commands through.
#[derive(Clone)]
enum Handle {
    Managed(ConnectionManager),
    /// A connection that bb8 replaces when it breaks.
    Pooled(AtMostOnce),
    Cluster(ClusterConnection<AtMostOnce>),
}

/// A connection that remembers that it broke, and whose lost commands are never sent again.
///
/// The cluster client reconnects and repeats a command after any I/O error. So a command that may have
/// been written fails with an error of another kind, and only later commands fail with an I/O error.
#[derive(Clone)]
struct AtMostOnce {
    connection: MultiplexedConnection,
    is_broken: Arc<AtomicBool>,
}

impl AtMostOnce {
    fn new(connection: MultiplexedConnection) -> AtMostOnce {
        AtMostOnce {
            connection,
            is_broken: Arc::default(),
        }
    }

    async fn send(&mut self, command: &Cmd) -> RedisResult<redis::Value> {
        if self.is_broken.load(Relaxed) {
            return Err(std::io::Error::from(std::io::ErrorKind::BrokenPipe).into());
        }
        self.connection
            .send_packed_command(command)
            .await
            .map_err(|cause| {
                self.is_broken.store(true, Relaxed);
                (redis::ErrorKind::Client, "no reply", cause.to_string()).into()
            })
    }
}

impl Connect for AtMostOnce {
    fn connect_with_config<'a, T>(info: T, config: AsyncConnectionConfig) -> RedisFuture<'a, Self>
    where
        T: IntoConnectionInfo + Send + 'a,
    {
        let connecting = MultiplexedConnection::connect_with_config(info, config);
        Box::pin(async { connecting.await.map(AtMostOnce::new) })
    }
}

/// Only the cluster client sends through this trait.
impl ConnectionLike for AtMostOnce {
    fn req_packed_command<'a>(&'a mut self, command: &'a Cmd) -> RedisFuture<'a, redis::Value> {
        Box::pin(async {
            let reply = self.send(command).await?;
            if let redis::Value::ServerError(error) = &reply
                && !matches!(
                    RedisError::from(error.clone()).retry_method(),
                    RetryMethod::NoRetry
                )
            {
                count_retry();
            }
            Ok(reply)
        })
    }

    fn req_packed_commands<'a>(
        &'a mut self,
        pipeline: &'a redis::Pipeline,
        offset: usize,
        count: usize,
    ) -> RedisFuture<'a, Vec<redis::Value>> {
        self.connection.req_packed_commands(pipeline, offset, count)
    }

    fn get_db(&self) -> i64 {
        self.connection.get_db()
    }
}

fn certificates(tls: &plan::Tls) -> RedisResult<TlsCertificates> {
    let client_tls = match (&tls.cert, &tls.key) {
        (Some(cert), Some(key)) => Some(ClientTlsConfig {
            client_cert: std::fs::read(cert)?,
            client_key: std::fs::read(key)?,
        }),
        _ => None,
    };
    Ok(TlsCertificates {
        client_tls,
        root_cert: tls.cacert.as_ref().map(std::fs::read).transpose()?,
    })
}

impl Connector {
    fn new(
        context: &GroupContext,
        address: Address,
        detour: Option<Detour>,
    ) -> RedisResult<Connector> {
        let target = &context.target;
        let timeout = context.group.load.timeout.as_duration();
        let address = match (address, &target.tls) {
            (Address::Unix(path), _) => ConnectionAddr::Unix(path),
            (Address::Tcp { host, port }, None) => ConnectionAddr::Tcp(host, port),
            (Address::Tcp { host, port }, Some(tls)) => ConnectionAddr::TcpTls {
                host,
                port,
                insecure: tls.insecure,
                tls_params: None,
            },
        };
        let protocol = if target.protocol == Protocol::Resp3 {
            ProtocolVersion::RESP3
        } else {
            ProtocolVersion::RESP2
        };
        let mut login = RedisConnectionInfo::default()
            .set_db(target.db.into())
            .set_protocol(protocol);
        if let Some(user) = &target.user {
            login = login.set_username(user);
        }
        if let Some(password) = current_password(target) {
            login = login.set_password(password.expose());
        }
        let tcp = TcpSettings::default().set_nodelay(true);
        let info = address
            .into_connection_info()?
            .set_redis_settings(login)
            .set_tcp_settings(tcp.clone());
        let certificates = target.tls.as_ref().map(certificates).transpose()?;

        if target.layout != Layout::Cluster {
            let client = match certificates {
                Some(certificates) => Client::build_with_tls(info, certificates)?,
                None => Client::open(info)?,
            };
            let mut config = AsyncConnectionConfig::new()
                .set_connection_timeout(Some(timeout))
                .set_response_timeout(None);
            if let Some(detour) = detour {
                config = config.set_dns_resolver(detour);
            }
            return Ok(Connector::Node(client, Box::new(config)));
        }
        let mut builder = ClusterClient::builder([info])
            .use_protocol(protocol)
            .tcp_settings(tcp)
            .connection_timeout(timeout);
        if let Some(certificates) = certificates {
            let is_insecure = target.tls.as_ref().is_some_and(|tls| tls.insecure);
            let mode = if is_insecure {
                redis::TlsMode::Insecure
            } else {
                redis::TlsMode::Secure
            };
            builder = builder.certs(certificates).tls(mode);
        }
        if let Some(detour) = detour {
            builder = builder.async_dns_resolver(detour);
        }
        if target.read_from == ReadFrom::Replica {
            builder = builder.read_routing_strategy(RoundRobinReplicaStrategy::default());
        }
        builder.build().map(Connector::Cluster)
    }
}

impl bb8::ManageConnection for Connector {
    type Connection = Handle;
    type Error = RedisError;

    async fn connect(&self) -> RedisResult<Handle> {
        match self {
            Connector::Node(client, config) => {
                let connection = client
                    .get_multiplexed_async_connection_with_config(config)
                    .await?;
                Ok(Handle::Pooled(AtMostOnce::new(connection)))
            }
            Connector::Cluster(client) => client
                .get_async_generic_connection()
                .await
                .map(Handle::Cluster),
        }
    }

    async fn is_valid(&self, handle: &mut Handle) -> RedisResult<()> {
        handle
            .send(&redis::cmd("PING"))
            .await?
            .extract_error()
            .map(drop)
    }

    fn has_broken(&self, handle: &mut Handle) -> bool {
        matches!(handle, Handle::Pooled(connection) if connection.is_broken.load(Relaxed))
    }
}

impl Handle {
    async fn send(&mut self, command: &Cmd) -> RedisResult<redis::Value> {
        match self {
            Handle::Managed(connection) => connection.send_packed_command(command).await,
            Handle::Pooled(connection) => connection.send(command).await,
            Handle::Cluster(connection) => connection.req_packed_command(command).await,
        }
    }

    async fn call(
        &mut self,
        words: &[Bytes],
        timeout: Duration,
    ) -> Result<redis::Value, LibraryFailure> {
        let mut command = Cmd::with_capacity(words.len(), words.iter().map(Bytes::len).sum());
        for word in words {
            command.arg(&word[..]);
        }
        match within(timeout, pin!(self.send(&command)))
            .await
            .ok_or(LibraryFailure::TimedOut)?
        {
            Ok(value) => match error_within(&value) {
                Some(error) => Err(answered(error.code(), error.details())),
                None => Ok(value),
            },
            Err(cause) => Err(match cause.code() {
                Some(code) => answered(code, cause.detail()),
                None => LibraryFailure::Broken(cause.to_string()),
            }),
        }
    }
}

fn error_within(value: &redis::Value) -> Option<&redis::ServerError> {
    match value {
        redis::Value::ServerError(error) => Some(error),
        redis::Value::Array(items) => items.iter().find_map(error_within),
        _ => None,
    }
}

fn answered(code: &str, details: Option<&str>) -> LibraryFailure {
    LibraryFailure::Answered(details.map_or(code.into(), |details| format!("{code} {details}")))
}

/// Multiplexed connections that all tasks share.
pub struct SharedPool {
    handles: Vec<Handle>,
    round_robin: RoundRobin,
}

impl Pool for SharedPool {
    type Answer = redis::Value;
    type ConnectError = RedisError;
    const VERSION: &str = "redis 1.8.5";

    async fn connect(
        context: &GroupContext,
        clients: &Clients,
        detour: Option<Detour>,
    ) -> RedisResult<SharedPool> {
        let mut address = context.target.address();
        // A ConnectionManager takes no resolver, so it is given the relay's own address. A certificate for localhost
        // fits that too.
        if let (Some(detour), Address::Tcp { host, port }) = (&detour, &address)
            && context.target.layout != Layout::Cluster
        {
            let entrance = detour.entrance(host, *port)?;
            let keeps_name = address.is_localhost() && context.target.tls.is_some();
            address = match keeps_name {
                true => Address::tcp(host, entrance.port()),
                false => Address::tcp(&entrance.ip().to_string(), entrance.port()),
            };
        }
        let connector = Connector::new(context, address, detour)?;
        let mut handles = Vec::new();
        for _ in 0..clients.pool {
            handles.push(match &connector {
                Connector::Node(client, _) => {
                    let config = ConnectionManagerConfig::new()
                        .set_connection_timeout(Some(context.group.load.timeout.as_duration()))
                        .set_response_timeout(None);
                    Handle::Managed(
                        ConnectionManager::new_with_config(client.clone(), config).await?,
                    )
                }
                Connector::Cluster(_) => bb8::ManageConnection::connect(&connector).await?,
            });
        }
        Ok(SharedPool {
            handles,
            round_robin: RoundRobin::new(clients),
        })
    }

    fn reconnect_policy(is_cluster: bool) -> &'static str {
        if is_cluster {
            return CLUSTER_RECONNECT_POLICY;
        }
        "ConnectionManager: at once, then 6 times from 100ms, doubling"
    }

    async fn call(
        &self,
        _: &CompiledStep,
        words: &[Bytes],
        timeout: Duration,
        on_checkout: impl FnOnce() + Send,
    ) -> Result<redis::Value, LibraryFailure> {
        let (index, _gate) = self.round_robin.take(on_checkout).await;
        self.handles[index].clone().call(words, timeout).await
    }
}

/// Connections that bb8 lends to one task at a time.
pub struct LentPool(bb8::Pool<Connector>);

impl Pool for LentPool {
    type Answer = redis::Value;
    type ConnectError = RedisError;
    const VERSION: &str = "redis 1.8.5 with bb8 0.9.1";

    async fn connect(
        context: &GroupContext,
        clients: &Clients,
        detour: Option<Detour>,
    ) -> RedisResult<LentPool> {
        let pool = bb8::Pool::builder()
            .max_size(clients.pool)
            .test_on_check_out(clients.checkout_ping)
            .connection_timeout(NEVER)
            .idle_timeout(None::<Duration>)
            .max_lifetime(None::<Duration>)
            .build_unchecked(Connector::new(context, context.target.address(), detour)?);
        // The first connections are opened here, since bb8 would retry one that fails for ever.
        for _ in 0..clients.pool {
            // The pool has room for the connection, which is new and so not broken.
            let _ = pool.add(pool.dedicated_connection().await?);
        }
        Ok(LentPool(pool))
    }

    fn reconnect_policy(is_cluster: bool) -> &'static str {
        if is_cluster {
            return CLUSTER_RECONNECT_POLICY;
        }
        "bb8: at once, then from 400ms, doubling"
    }

    async fn call(
        &self,
        _: &CompiledStep,
        words: &[Bytes],
        timeout: Duration,
        on_checkout: impl FnOnce() + Send,
    ) -> Result<redis::Value, LibraryFailure> {
        match within(timeout, pin!(self.0.get()))
            .await
            .unwrap_or(Err(bb8::RunError::TimedOut))
        {
            Ok(mut handle) => {
                on_checkout();
                handle.call(words, timeout).await
            }
            Err(bb8::RunError::User(cause)) => Err(LibraryFailure::Declined(
                ErrorKind::Checkout,
                cause.to_string(),
            )),
            Err(bb8::RunError::TimedOut) => Err(LibraryFailure::Declined(
                ErrorKind::Checkout,
                format!(
                    "bb8 had no connection to lend in time; check the server, or raise {POOL} or {TIMEOUT}"
                ),
            )),
        }
    }
}

impl Answer for redis::Value {
    fn is_null(&self) -> bool {
        matches!(self, redis::Value::Nil)
    }

    fn items(&self) -> Option<&[Self]> {
        if let redis::Value::Array(items) = self {
            Some(items)
        } else {
            None
        }
    }

    fn unordered_length(&self) -> Option<usize> {
        match self {
            redis::Value::Map(pairs) => Some(2 * pairs.len()),
            redis::Value::Set(items) => Some(items.len()),
            _ => None,
        }
    }

    fn depth(&self) -> u8 {
        let deepest = match self {
            redis::Value::Array(items) | redis::Value::Set(items) => {
                items.iter().map(Self::depth).max()
            }
            redis::Value::Map(pairs) => pairs.iter().map(|(_, value)| value.depth()).max(),
            _ => None,
        };
        deepest.map_or(0, |depth| depth.saturating_add(1))
    }

    fn scalar(&self) -> Option<Value> {
        match self {
            redis::Value::Int(number) => Some(Value::Integer(*number)),
            redis::Value::BulkString(bytes) => Some(Value::Bulk(bytes.clone())),
            redis::Value::SimpleString(text) => Some(Value::Bulk(text.clone().into_bytes())),
            _ => None,
        }
    }
}
