//! redis-rs: multiplexed connections that tasks share, or that bb8 lends to one task at a time.

use std::pin::pin;
use std::time::Duration;

use bytes::Bytes;
use redis::aio::{ConnectionLike, MultiplexedConnection};
use redis::cluster::ClusterClient;
use redis::cluster_async::ClusterConnection;
use redis::cluster_read_routing::RoundRobinReplicaStrategy;
use redis::io::tcp::TcpSettings;
use redis::{
    AsyncConnectionConfig, Client, ClientTlsConfig, Cmd, ConnectionAddr, IntoConnectionInfo,
    ProtocolVersion, RedisConnectionInfo, RedisError, RedisResult, TlsCertificates,
};

use super::client::{Answer, Failure, Pool, RoundRobin, within};
use crate::generator::GroupContext;
use crate::plan::setting::{POOL, TIMEOUT};
use crate::plan::{self, Address, Clients, Layout, Protocol, ReadFrom};
use crate::protocol::Value;
use crate::results::ErrorKind;
use crate::target::handshake::current_password;
use crate::workload::Command;

/// bb8 cannot do without a timeout of its own.
const NEVER: Duration = Duration::from_secs(365 * 86_400);

/// Opens connections. bb8 can manage a plain `Client` too, but only with its 500 ms timeout.
enum Connector {
    Node(Client, AsyncConnectionConfig),
    Cluster(ClusterClient),
}

#[derive(Clone)]
enum Connection {
    Node(MultiplexedConnection),
    Cluster(ClusterConnection),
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
    fn new(context: &GroupContext) -> RedisResult<Connector> {
        let target = &context.target;
        let timeout = context.group.load.timeout.as_duration();
        let address = match (target.address(), &target.tls) {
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
            let config = AsyncConnectionConfig::new().set_connection_timeout(Some(timeout));
            return Ok(Connector::Node(client, config.set_response_timeout(None)));
        }
        let mut builder = (ClusterClient::builder([info])
            .use_protocol(protocol)
            .tcp_settings(tcp))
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
        if target.read_from == ReadFrom::Replica {
            builder = builder.read_routing_strategy(RoundRobinReplicaStrategy::default());
        }
        builder.build().map(Connector::Cluster)
    }
}

impl bb8::ManageConnection for Connector {
    type Connection = Connection;
    type Error = RedisError;

    async fn connect(&self) -> RedisResult<Connection> {
        match self {
            Connector::Node(client, config) => client
                .get_multiplexed_async_connection_with_config(config)
                .await
                .map(Connection::Node),
            Connector::Cluster(client) => {
                client.get_async_connection().await.map(Connection::Cluster)
            }
        }
    }

    async fn is_valid(&self, connection: &mut Connection) -> RedisResult<()> {
        connection
            .send(&redis::cmd("PING"))
            .await?
            .extract_error()
            .map(drop)
    }

    fn has_broken(&self, _: &mut Connection) -> bool {
        false
    }
}

impl Connection {
    async fn send(&mut self, command: &Cmd) -> RedisResult<redis::Value> {
        match self {
            Connection::Node(connection) => connection.req_packed_command(command).await,
            Connection::Cluster(connection) => connection.req_packed_command(command).await,
        }
    }

    async fn call(&mut self, words: &[Bytes], timeout: Duration) -> Result<redis::Value, Failure> {
        let mut command = Cmd::with_capacity(words.len(), words.iter().map(Bytes::len).sum());
        words.iter().for_each(|word| _ = command.arg(&word[..]));
        match within(timeout, pin!(self.send(&command)))
            .await
            .ok_or(Failure::TimedOut)?
        {
            Ok(value) => match error_within(&value) {
                Some(error) => Err(answered(error.code(), error.details())),
                None => Ok(value),
            },
            Err(cause) if cause.is_timeout() => Err(Failure::TimedOut),
            Err(cause) => Err(match cause.code() {
                Some(code) => answered(code, cause.detail()),
                None => Failure::Broken(cause.to_string()),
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

fn answered(code: &str, details: Option<&str>) -> Failure {
    Failure::Answered(details.map_or(code.into(), |details| format!("{code} {details}")))
}

pub struct Multiplexed {
    connections: Vec<Connection>,
    round_robin: RoundRobin,
}

impl Pool for Multiplexed {
    type Answer = redis::Value;
    const VERSION: &str = "redis 1.8.5";

    async fn connect(context: &GroupContext, clients: &Clients) -> Result<Multiplexed, String> {
        let connector = Connector::new(context).map_err(|cause| cause.to_string())?;
        let mut connections = Vec::new();
        for _ in 0..clients.pool {
            connections.push(
                bb8::ManageConnection::connect(&connector)
                    .await
                    .map_err(|cause| cause.to_string())?,
            );
        }
        Ok(Multiplexed {
            connections,
            round_robin: RoundRobin::new(clients),
        })
    }

    async fn call(
        &self,
        _: &Command,
        words: &[Bytes],
        timeout: Duration,
    ) -> Result<redis::Value, Failure> {
        let (index, _turn) = self.round_robin.take().await;
        self.connections[index].clone().call(words, timeout).await
    }
}

pub struct Lent(bb8::Pool<Connector>);

impl Pool for Lent {
    type Answer = redis::Value;
    const VERSION: &str = "redis 1.8.5 with bb8 0.9.1";

    async fn connect(context: &GroupContext, clients: &Clients) -> Result<Lent, String> {
        let connector = Connector::new(context).map_err(|cause| cause.to_string())?;
        let builder = bb8::Pool::builder()
            .max_size(clients.pool)
            .min_idle(clients.pool)
            .test_on_check_out(clients.checkout_ping)
            .connection_timeout(NEVER)
            .retry_connection(false)
            .idle_timeout(None::<Duration>)
            .max_lifetime(None::<Duration>);
        builder
            .build(connector)
            .await
            .map(Lent)
            .map_err(|cause| cause.to_string())
    }

    async fn call(
        &self,
        _: &Command,
        words: &[Bytes],
        timeout: Duration,
    ) -> Result<redis::Value, Failure> {
        match within(timeout, pin!(self.0.get()))
            .await
            .unwrap_or(Err(bb8::RunError::TimedOut))
        {
            Ok(mut connection) => connection.call(words, timeout).await,
            Err(bb8::RunError::User(cause)) => {
                Err(Failure::Declined(ErrorKind::Checkout, cause.to_string()))
            }
            Err(bb8::RunError::TimedOut) => Err(Failure::Declined(
                ErrorKind::Checkout,
                format!("bb8 had no connection to lend in time; raise {POOL} or {TIMEOUT}"),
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
