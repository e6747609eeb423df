//! The rules for a group that `respbench clients` sends, and what a client library cannot measure.

use crate::error::{Result, usage};

use crate::plan::clients::{Library, MAX_POOL, MAX_QUEUED, MAX_TASKS};
use crate::plan::requirement::Metric;
use crate::plan::setting::*;
use crate::plan::{Clients, GroupPlan, Io, Layout, Protocol, ReadFrom, Replies, Streams, line};

/// These commands would change a connection under the other tasks that use it.
const STATEFUL: [&str; 9] = [
    "multi", "exec", "discard", "watch", "select", "hello", "auth", "reset", "quit",
];

impl Clients {
    pub fn validate(&self, group: &GroupPlan) -> Result<()> {
        let is_raw = self.library == Library::Raw;
        let (connections, pipeline) = self.shape();
        refuse_if! {
            !(1..=MAX_TASKS).contains(&self.tasks.into()) => "{TASKS} must be from 1 to 1,000,000",
            !(1..=MAX_POOL).contains(&self.pool.into()) => "{POOL} must be from 1 to 10,000",
            !(1..=MAX_QUEUED).contains(&self.max_feed_count) => "{MAX_FEED_COUNT} must be from 1 to 10^9",
            group.load.has_connection_stages() => "a pool has one size; give {CONNECTIONS} no stages",
            group.load.connections != connections
                => "a client library's connections are set by {POOL}; leave out {CONNECTIONS}",
            group.load.pipeline != pipeline || (group.load.window && !is_raw)
                => "a client library pipelines what its {TASKS} send; leave out {PIPELINE} and {WINDOW}",
            group.plan.local_part().of > 1 => "{PART} does not divide a pool; run one on each machine",
            self.own_keys && (group.operations().len() > 1 || group.data.keys.hit_rate.is_some())
                => "{OWN_KEYS} repeats one command on one key; leave it out for a mix or a hit rate",
            is_raw && self.trace.is_some() => "{LIBRARY} raw has no spans; leave out {TRACE}",
            !is_raw && !cfg!(feature = "clients")
                => "this build has no client libraries; build it with: cargo build --release --features clients",
            self.trace.is_some() && !cfg!(feature = "trace")
                => "this build has no {TRACE}; build it with: cargo build --release --features trace \
                 (or partial-tracing or full-tracing, for fred's own spans too)",
        }
        if is_raw {
            return Ok(());
        }
        self.check_features(group).map_err(|feature| {
            usage!(
                "{LIBRARY} {} cannot measure {feature}; leave that out, or use respbench run",
                self.library
            )
        })
    }

    /// Refuses the first feature that a client library cannot measure. The error holds only the feature's name.
    fn check_features(&self, group: &GroupPlan) -> Result<()> {
        let target = &group.target;
        let load = &group.load;
        let is_fred = self.library == Library::Fred;
        let tls = target.tls.clone().unwrap_or_default();
        let is_stateful =
            |send| STATEFUL.contains(&line::command_name(send).to_lowercase().as_str());
        refuse_if! {
            target.protocol == Protocol::Memcache => "memcached",
            target.layout == Layout::Shards => "{SHARD}",
            matches!(target.layout, Layout::Sentinel(_)) => "{SENTINEL}",
            target.read_from == ReadFrom::Any => "{READ_FROM} any",
            target.read_from == ReadFrom::Replica && target.layout != Layout::Cluster
                => "{READ_FROM} replica without {CLUSTER}",
            !target.on_connect.is_empty() => "{ON_CONNECT}",
            is_fred && target.db > u8::MAX.into() => "a {DB} above 255",
            target.tls.is_some() && target.address().host().is_none() => "TLS on a Unix socket",
            tls.sni.is_some() => "{SNI}",
            !is_fred && tls.cacertdir.is_some() => "{CACERTDIR}",
            !(is_fred || tls.versions.is_empty() && tls.ciphers.is_empty())
                => "a choice of TLS versions or ciphers",
            group.plan.limits(Metric::is_of_connecting) => "its connections, for a limit on them",
            load.io != Io::Auto => "{IO}",
            load.spin => "{SPIN}",
            !load.linger.is_zero() => "{LINGER}",
            group.schedule.is_idle() => "{IDLE}",
            load.reconnect_every.is_some() => "{RECONNECT_EVERY}",
            load.replies == Replies::Drop => "{REPLIES} drop",
            group.measures_recall() => "recall",
            group.steps().any(|step| step.delivery || step.pause.is_some())
                => "a step that times deliveries or pauses",
            group.data.streams != Streams::Shared => "{STREAMS}",
            group.operations().iter().any(|op| op.steps.len() > 1) => "a sequence of commands",
            group.steps().any(|step| step.save.is_some()) => "a step that saves its reply",
            group.steps().any(|step| step.inline) => "an inline command",
            group.steps().any(|step| is_stateful(&step.send))
                => "a command that changes its connection, such as SELECT or MULTI",
        }
        Ok(())
    }
}
