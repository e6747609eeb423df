//! Which client library sends the load, and how it is set up.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use url::Url;

use super::units::grouped;
use super::{Io, Layout, Plan, Protocol, ReadFrom, Replies, Streams, line, names};
use crate::choices;
use crate::plan::setting::*;

pub const MAX_TASKS: u64 = 1_000_000;
pub const MAX_POOL: u64 = 10_000;
const USUAL_COLLECTOR: &str = "http://localhost:4318";
/// These would change a connection under the other tasks that use it.
const STATEFUL: [&str; 9] = [
    "multi", "exec", "discard", "watch", "select", "hello", "auth", "reset", "quit",
];

choices!(Library {
    Fred = "fred",
    /// Multiplexed connections that all tasks share.
    RedisRs = "redis-rs",
    /// Each connection is lent to one task at a time.
    RedisRsBb8 = "redis-rs-bb8",
    /// No library: the engine keeps as many commands in flight.
    Raw = "raw",
});

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Clients {
    pub library: Library,
    pub tasks: u32,
    /// Clients in the pool. In a cluster, each connects to every node.
    pub pool: u32,
    /// When false, each client has at most one command in flight.
    pub auto_pipeline: bool,
    /// Whether each task keeps to one key, which no other task uses.
    pub own_keys: bool,
    /// fred flushes a socket after this many commands at the latest.
    pub max_feed_count: u64,
    /// fred refuses commands while this many are queued for a client; 0 is no limit.
    pub max_command_buffer: u64,
    /// Whether bb8 sends a PING each time that it lends a connection.
    pub checkout_ping: bool,
    pub trace: Option<Trace>,
}

impl Default for Clients {
    fn default() -> Clients {
        Clients {
            library: Library::default(),
            tasks: 100,
            pool: 1,
            auto_pipeline: true,
            own_keys: false,
            max_feed_count: 200,
            max_command_buffer: 0,
            checkout_ping: false,
            trace: None,
        }
    }
}

pub fn on_or_off(is_on: bool) -> &'static str {
    if is_on { "on" } else { "off" }
}

impl Clients {
    /// The connections, and the window on each, that match this concurrency without a library.
    pub fn raw_shape(&self) -> (u32, u32) {
        let connections = self.pool.min(self.tasks).max(1);
        (
            connections,
            if self.auto_pipeline {
                self.tasks.div_ceil(connections)
            } else {
                1
            },
        )
    }

    /// Whether the pool, not the number of tasks, caps what is in flight.
    pub fn is_held_by_pool(&self) -> bool {
        (self.library == Library::RedisRsBb8 || !self.auto_pipeline) && self.pool < self.tasks
    }

    /// The settings that the chosen library heeds, for a result.
    pub fn describe(&self) -> BTreeMap<String, String> {
        let pipelining = match (self.library, self.auto_pipeline) {
            (Library::RedisRsBb8, _) => "off (bb8 lends a connection to one task)",
            (Library::Fred | Library::RedisRs, false) => {
                "off (emulated: one command in flight per client)"
            }
            (_, is_on) => on_or_off(is_on),
        };
        let mut facts = vec![
            ("library", self.library.to_string()),
            ("tasks", grouped(self.tasks.into())),
            ("pool", grouped(self.pool.into())),
            ("auto-pipeline", pipelining.into()),
        ];
        match self.library {
            Library::Fred => facts.extend([
                ("max-feed-count", grouped(self.max_feed_count)),
                ("max-command-buffer", grouped(self.max_command_buffer)),
            ]),
            Library::RedisRsBb8 => {
                facts.push(("checkout-ping", on_or_off(self.checkout_ping).into()))
            }
            Library::Raw => facts.push(("window", grouped(self.raw_shape().1.into()))),
            Library::RedisRs => {}
        }
        facts.extend(
            self.trace
                .as_ref()
                .map(|trace| ("trace", trace.to_string())),
        );
        facts
            .into_iter()
            .map(|(name, value)| (name.into(), value))
            .collect()
    }

    pub fn validate(&self, plan: &Plan) -> Result<(), String> {
        let (is_raw, keys) = (self.library == Library::Raw, &plan.workload.keys);
        let rules = [
            (
                !(1..=MAX_TASKS).contains(&self.tasks.into()),
                format_args!("{TASKS} must be from 1 to 1,000,000"),
            ),
            (
                !(1..=MAX_POOL).contains(&self.pool.into()),
                format_args!("{POOL} must be from 1 to 10,000"),
            ),
            (
                plan.load.connections_profile.is_some(),
                format_args!("a pool has one size; give {CONNECTIONS} no stages"),
            ),
            (
                plan.load.own_part().of > 1,
                format_args!("{PART} does not divide a pool; run one on each machine"),
            ),
            (
                self.own_keys && (plan.workload.operations.len() > 1 || keys.hit_rate.is_some()),
                format_args!(
                    "{OWN_KEYS} repeats one command on one key; leave it out for a mix or a hit rate"
                ),
            ),
            (
                is_raw && self.trace.is_some(),
                format_args!("{LIBRARY} raw has no spans; leave out {TRACE}"),
            ),
            (
                !is_raw && !cfg!(feature = "clients"),
                format_args!(
                    "this build has no client libraries; build it with: cargo build --release --features clients"
                ),
            ),
            (
                self.trace.is_some() && !cfg!(feature = "trace"),
                format_args!(
                    "this build has no {TRACE}; build it with: cargo build --release --features trace \
                 (or partial-tracing or full-tracing, for fred's own spans too)"
                ),
            ),
        ];
        if let Some(message) = first_broken(rules) {
            return Err(message);
        }
        match self.beyond_library(plan).filter(|_| !is_raw) {
            Some(what) => Err(format!(
                "{LIBRARY} {} cannot measure {what}; leave that out, or use respbench run",
                self.library
            )),
            None => Ok(()),
        }
    }

    fn beyond_library(&self, plan: &Plan) -> Option<String> {
        let (target, load, workload) = (&plan.target, &plan.load, &plan.workload);
        let (is_fred, tls) = (
            self.library == Library::Fred,
            target.tls.clone().unwrap_or_default(),
        );
        let is_stateful =
            |send| STATEFUL.contains(&line::command_name(send).to_lowercase().as_str());
        first_broken([
            (
                target.protocol == Protocol::Memcache,
                format_args!("memcached"),
            ),
            (target.layout == Layout::Shards, format_args!("{SHARD}")),
            (
                matches!(target.layout, Layout::Sentinel(_)),
                format_args!("{SENTINEL}"),
            ),
            (
                target.read_from == ReadFrom::Any,
                format_args!("{READ_FROM} any"),
            ),
            (
                target.read_from == ReadFrom::Replica && target.layout != Layout::Cluster,
                format_args!("{READ_FROM} replica without {CLUSTER}"),
            ),
            (!target.on_connect.is_empty(), format_args!("{ON_CONNECT}")),
            (
                is_fred && target.db > u8::MAX.into(),
                format_args!("a {DB} above 255"),
            ),
            (
                target.tls.is_some() && target.address().host().is_none(),
                format_args!("TLS on a Unix socket"),
            ),
            (tls.sni.is_some(), format_args!("{SNI}")),
            (
                !is_fred && tls.cacertdir.is_some(),
                format_args!("{CACERTDIR}"),
            ),
            (
                !(is_fred || tls.versions.is_empty() && tls.ciphers.is_empty()),
                format_args!("a choice of TLS versions or ciphers"),
            ),
            (load.io != Io::Auto, format_args!("{IO}")),
            (load.spin, format_args!("{SPIN}")),
            (!load.linger.is_zero(), format_args!("{LINGER}")),
            (load.idle, format_args!("{IDLE}")),
            (
                load.reconnect_every.is_some(),
                format_args!("{RECONNECT_EVERY}"),
            ),
            (
                load.replies == Replies::Drop,
                format_args!("{REPLIES} drop"),
            ),
            (workload.subscribers > 0, format_args!("{SUBSCRIBERS}")),
            (workload.queue.is_some(), format_args!("{QUEUE}")),
            (workload.measures_recall(), format_args!("recall")),
            (
                workload.steps().any(|step| {
                    step.delivery || step.pause.is_some() || step.send.contains("__timestamp__")
                }),
                format_args!("timestamps, deliveries or pauses"),
            ),
            (
                workload.streams != Streams::Shared,
                format_args!("{STREAMS}"),
            ),
            (
                workload.operations.iter().any(|op| op.steps.len() > 1),
                format_args!("a sequence of commands"),
            ),
            (
                workload.steps().any(|step| step.save.is_some()),
                format_args!("a step that saves its reply"),
            ),
            (
                workload.steps().any(|step| step.inline),
                format_args!("an inline command"),
            ),
            (
                workload.steps().any(|step| is_stateful(&step.send)),
                format_args!("a command that changes its connection, such as SELECT or MULTI"),
            ),
        ])
    }
}

fn first_broken<'a>(rules: impl IntoIterator<Item = (bool, fmt::Arguments<'a>)>) -> Option<String> {
    rules
        .into_iter()
        .find_map(|(is_broken, message)| is_broken.then(|| message.to_string()))
}

/// Where spans go.
#[derive(Debug, Clone, PartialEq)]
pub enum Trace {
    Stdout,
    /// The URL of a collector's OTLP/HTTP endpoint for traces.
    Otlp(String),
}
crate::stored_as_text!(Trace);

impl FromStr for Trace {
    type Err = String;

    fn from_str(text: &str) -> Result<Trace, String> {
        let (kind, url) = text
            .split_once('=')
            .map_or((text, None), |(kind, url)| (kind, Some(url)));
        match (names::normalize(kind).as_str(), url) {
            ("stdout", None) => Ok(Trace::Stdout),
            ("otlp", url) => {
                let is_plain = |url: &Url| {
                    url.scheme() == "http" && url.username().is_empty() && url.password().is_none()
                };
                let mut url = (Url::parse(url.unwrap_or(USUAL_COLLECTOR))
                    .ok()
                    .filter(is_plain))
                .ok_or(
                    "give the collector's plain HTTP address, as in otlp=http://localhost:4318",
                )?;
                if url.path() == "/" {
                    url.set_path("/v1/traces");
                }
                Ok(Trace::Otlp(url.into()))
            }
            _ => Err("write stdout, otlp, otlp=http://HOST:4318 or off".into()),
        }
    }
}

impl fmt::Display for Trace {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Trace::Stdout => f.write_str("stdout"),
            Trace::Otlp(url) => write!(f, "otlp={url}"),
        }
    }
}
