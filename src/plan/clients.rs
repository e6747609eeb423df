//! Which client library sends the load, and how it is set up.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use url::Url;

use super::names;
use super::units::grouped;
use crate::choices;
use crate::error::{Error, Result, usage};

pub const MAX_TASKS: u64 = 1_000_000;
pub const MAX_POOL: u64 = 10_000;
pub const MAX_QUEUED: u64 = 1_000_000_000;
const DEFAULT_COLLECTOR: &str = "http://localhost:4318";

choices!(Library {
    Fred = "fred",
    /// Multiplexed connections that all tasks share.
    RedisRs = "redis-rs",
    /// Each connection is lent to one task at a time.
    RedisRsBb8 = "redis-rs-bb8",
    /// No library: the native generator keeps as many commands in flight as a library would.
    Raw = "raw",
});

/// The client library that sends the load, and its settings.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Clients {
    pub library: Library,
    /// The number of concurrent tasks that send commands.
    pub tasks: u32,
    /// Clients in the pool. In a cluster, each connects to every node.
    pub pool: u32,
    /// Whether a client pipelines its tasks' commands. When false, each client has at most one command in flight.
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
    fn raw_shape(&self) -> (u32, u32) {
        let connections = self.pool.min(self.tasks).max(1);
        if !self.auto_pipeline {
            return (connections, 1);
        }
        (connections, self.tasks.div_ceil(connections))
    }

    /// The connections and the pipeline that a group with these settings has.
    pub fn shape(&self) -> (u32, u32) {
        match self.library {
            Library::Raw => self.raw_shape(),
            _ => (self.pool, 1),
        }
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
        if let Some(trace) = &self.trace {
            facts.push(("trace", trace.to_string()));
        }
        facts
            .into_iter()
            .map(|(name, value)| (name.into(), value))
            .collect()
    }
}

/// Where a client library's tracing spans are sent.
#[derive(Debug, Clone, PartialEq)]
pub enum Trace {
    Stdout,
    /// The URL of a collector's OTLP/HTTP endpoint for traces.
    Otlp(String),
}
crate::stored_as_text!(Trace);

impl FromStr for Trace {
    type Err = Error;

    fn from_str(text: &str) -> Result<Trace> {
        let (kind, url) = text
            .split_once('=')
            .map_or((text, None), |(kind, url)| (kind, Some(url)));
        match (names::normalize(kind).as_str(), url) {
            ("stdout", None) => Ok(Trace::Stdout),
            ("otlp", url) => {
                let is_plain = |url: &Url| {
                    url.scheme() == "http" && url.username().is_empty() && url.password().is_none()
                };
                let url = Url::parse(url.unwrap_or(DEFAULT_COLLECTOR));
                let Some(mut url) = url.ok().filter(is_plain) else {
                    return Err(usage!(
                        "give the collector's plain HTTP address, as in otlp=http://localhost:4318"
                    ));
                };
                if url.path() == "/" {
                    url.set_path("/v1/traces");
                }
                Ok(Trace::Otlp(url.into()))
            }
            _ => Err(usage!("write stdout, otlp, otlp=http://HOST:4318 or off")),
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
