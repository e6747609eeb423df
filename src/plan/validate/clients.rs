//! The rules for a group that `respbench clients` sends, and what a client library cannot measure.

use crate::error::{Error, Result, usage};
use std::fmt;

use crate::plan::clients::{Library, MAX_POOL, MAX_QUEUED, MAX_TASKS};
use crate::plan::setting::*;
use crate::plan::{Clients, GroupPlan, Io, Layout, Protocol, ReadFrom, Replies, Streams, line};

/// These would change a connection under the other tasks that use it.
const STATEFUL: [&str; 9] = [
    "multi", "exec", "discard", "watch", "select", "hello", "auth", "reset", "quit",
];

impl Clients {
    pub fn validate(&self, group: &GroupPlan) -> Result<()> {
        let is_raw = self.library == Library::Raw;
        let (connections, pipeline) = self.shape();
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
                !(1..=MAX_QUEUED).contains(&self.max_feed_count),
                format_args!("{MAX_FEED_COUNT} must be from 1 to 10^9"),
            ),
            (
                group.load.connections_profile.is_some(),
                format_args!("a pool has one size; give {CONNECTIONS} no stages"),
            ),
            (
                group.load.connections != connections,
                format_args!(
                    "a client library's connections are set by {POOL}; leave out {CONNECTIONS}"
                ),
            ),
            (
                group.load.pipeline != pipeline || (group.load.window && !is_raw),
                format_args!(
                    "a client library pipelines what its {TASKS} send; leave out {PIPELINE} and {WINDOW}"
                ),
            ),
            (
                group.plan.own_part().of > 1,
                format_args!("{PART} does not divide a pool; run one on each machine"),
            ),
            (
                self.own_keys
                    && (group.operations().len() > 1 || group.data.keys.hit_rate.is_some()),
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
            return Err(Error::Usage(message));
        }
        match self.beyond_library(group).filter(|_| !is_raw) {
            Some(what) => Err(usage!(
                "{LIBRARY} {} cannot measure {what}; leave that out, or use respbench run",
                self.library
            )),
            None => Ok(()),
        }
    }

    fn beyond_library(&self, group: &GroupPlan) -> Option<String> {
        let target = &group.target;
        let load = &group.load;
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
            (group.schedule.is_idle(), format_args!("{IDLE}")),
            (
                load.reconnect_every.is_some(),
                format_args!("{RECONNECT_EVERY}"),
            ),
            (
                load.replies == Replies::Drop,
                format_args!("{REPLIES} drop"),
            ),
            (group.measures_recall(), format_args!("recall")),
            (
                group
                    .steps()
                    .any(|step| step.delivery || step.pause.is_some()),
                format_args!("a step that times deliveries or pauses"),
            ),
            (
                group.data.streams != Streams::Shared,
                format_args!("{STREAMS}"),
            ),
            (
                group.operations().iter().any(|op| op.steps.len() > 1),
                format_args!("a sequence of commands"),
            ),
            (
                group.steps().any(|step| step.save.is_some()),
                format_args!("a step that saves its reply"),
            ),
            (
                group.steps().any(|step| step.inline),
                format_args!("an inline command"),
            ),
            (
                group.steps().any(|step| is_stateful(&step.send)),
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
