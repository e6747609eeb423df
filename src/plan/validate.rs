//! Refuses plans whose settings are impossible or contradict each other.

use std::fmt::Arguments;

use super::drill::{Action, Drill, Fault, Role};
use super::keys::MAX_KEYS;
use super::load::{MAX_CONNECTIONS, MAX_LINGER, MAX_PIPELINE, MAX_RATE, MAX_REQUESTS, MAX_THREADS};
use super::requirement::Metric;
use super::{
    Arrivals, Distribution, Embedded, Layout, Plan, Protocol, ReadFrom, Replies, Span, Streams,
    line,
};
use crate::error::{Error, Result};
use crate::plan::setting::*;

/// Refuses with the message of the first rule that is broken.
fn first_broken(rules: &[(bool, Arguments)]) -> Result<()> {
    match rules.iter().find(|(is_broken, _)| *is_broken) {
        Some((_, message)) => Err(Error::Usage(message.to_string())),
        None => Ok(()),
    }
}

impl Plan {
    pub fn validate(&self) -> Result<()> {
        self.validate_target()?;
        self.validate_side_commands()?;
        self.validate_drill()?;
        first_broken(&[(
            self.has_profile() && self.loads().iter().any(|plan| plan.load.requests.is_some()),
            format_args!("a run with stages goes by time; give {DURATION} in place of {REQUESTS}"),
        )])?;
        if !self.groups.is_empty() {
            return self.groups.iter().try_for_each(Plan::validate);
        }
        // Checked before the load, whose errors name flags that a library does not take.
        if let Some(clients) = &self.clients {
            clients.validate(self).map_err(Error::Usage)?;
        }
        self.validate_load()?;
        self.validate_profiles()?;
        self.validate_workload()?;
        self.validate_dataset()?;
        self.validate_replay()?;
        self.validate_receivers()
    }

    fn validate_drill(&self) -> Result<()> {
        let (target, Drill { faults, audit }) = (&self.target, &self.drill);
        let spawn = target.spawn.clone().unwrap_or_default();
        let (has_sentinel, has_faults) = (
            matches!(target.layout, Layout::Sentinel(_)),
            !faults.is_empty(),
        );
        let failovers = || {
            faults
                .iter()
                .filter(|fault| fault.action == Action::Failover)
        };
        let has_role = |fault: &Fault, role| fault.victim.is_some_and(|victim| victim.role == role);
        let exceeds = |role, count: u32| {
            faults.iter().any(|fault| {
                has_role(fault, role)
                    && fault
                        .victim
                        .is_some_and(|victim| victim.number > count as usize)
            })
        };
        let replicas = spawn.nodes.saturating_mul(spawn.replicas);
        let first_of = |action| faults.iter().position(|fault| fault.action == action);
        let is_name = |name: &str| {
            name.bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
        };
        first_broken(&[
            (
                has_faults && target.spawn.is_none(),
                format_args!(
                    "{FAULT} strikes only a server that respbench starts; add {SPAWN}, or cause the fault yourself during a run with {AUDIT}"
                ),
            ),
            (
                has_faults && self.load.own_part().of > 1,
                format_args!(
                    "each part would strike a server of its own; leave out {PART} or {FAULT}"
                ),
            ),
            (
                faults.iter().any(|fault| {
                    self.load
                        .time_limit()
                        .is_some_and(|limit| fault.at >= limit)
                }),
                format_args!(
                    "a {FAULT} lies past the end of the run; raise {DURATION}, or leave it out"
                ),
            ),
            (
                exceeds(Role::Primary, spawn.nodes),
                format_args!(
                    "a {FAULT} names a primary past the {} that {SPAWN_NODES} starts; they count from 1",
                    spawn.nodes
                ),
            ),
            (
                exceeds(Role::Replica, replicas),
                format_args!(
                    "a {FAULT} names a replica past the {replicas} that {SPAWN_REPLICAS} starts"
                ),
            ),
            (
                failovers().next().is_some() && replicas == 0,
                format_args!("a failover needs a replica; add {SPAWN_REPLICAS} 1"),
            ),
            (
                failovers().next().is_some()
                    && (target.layout == Layout::Shards
                        || (target.layout == Layout::Single && self.clients.is_some())),
                format_args!(
                    "this load would not find the new primary after a failover; add {CLUSTER}"
                ),
            ),
            (
                has_sentinel && failovers().any(|fault| has_role(fault, Role::Replica)),
                format_args!(
                    "a Sentinel picks the replica itself; write the {FAULT} as failover alone"
                ),
            ),
            (
                first_of(Action::Thaw).is_some_and(|thaw| {
                    first_of(Action::Freeze).is_none_or(|freeze| thaw < freeze)
                }),
                format_args!("a thaw comes before any freeze; add a {FAULT} that freezes"),
            ),
            (
                target.spawn.is_some() && has_sentinel && (spawn.nodes > 1 || replicas == 0),
                format_args!(
                    "spawned Sentinels watch one primary with replicas; leave out {SPAWN_NODES}, and give {SPAWN_REPLICAS} 1 or more"
                ),
            ),
            (
                target.spawn.is_some()
                    && matches!(&target.layout, Layout::Sentinel(name) if !is_name(name)),
                format_args!(
                    "give {SENTINEL} a name of letters, digits, dots, dashes and underscores"
                ),
            ),
            (
                spawn.down_after.is_some() && !has_sentinel && target.layout != Layout::Cluster,
                format_args!(
                    "only Sentinels and a cluster notice a failure; add {SENTINEL} NAME or {CLUSTER}, or leave out {DOWN_AFTER}"
                ),
            ),
            (
                audit.is_none()
                    && self.loads().iter().all(|own| own.workload.queue.is_none())
                    && self.limits(|metric| metric == Metric::LostWrites),
                format_args!("only an audit or a queue finds lost writes; add {AUDIT}"),
            ),
            (
                audit.is_some() && target.embedded == Some(Embedded::Null),
                format_args!("the null server keeps no write; leave out {AUDIT}"),
            ),
            (
                audit.as_ref().is_some_and(|audit| audit.wait.is_some())
                    && target.protocol == Protocol::Memcache,
                format_args!("memcached has no WAIT; leave out {AUDIT_WAIT}"),
            ),
        ])
    }

    fn validate_dataset(&self) -> Result<()> {
        let (load, workload) = (&self.load, &self.workload);
        let dataset = &workload.dataset;
        first_broken(&[
            (
                self.requires_recall() && !workload.measures_recall(),
                format_args!(
                    "only a search has a recall; use {TESTS} vsim, or give your own __query__ a {RECALL_PREFIX}"
                ),
            ),
            (
                load.replies == Replies::Drop && workload.measures_recall(),
                format_args!("recall is read from replies; leave out {REPLIES} drop"),
            ),
            (
                load.warmup > Span::ZERO && workload.builds_vector_set(),
                format_args!(
                    "a warm-up would add the vectors, and leave vadd only to update them; leave out {WARMUP}"
                ),
            ),
            (
                dataset.queries.is_some() && dataset.hold_out.is_some(),
                format_args!("{QUERIES} and {HOLD_OUT} each say what to search for; keep one"),
            ),
            (
                dataset.neighbours.is_some() && dataset.queries.is_none(),
                format_args!(
                    "{NEIGHBOURS} has a row for each query; add the {QUERIES} that it belongs to"
                ),
            ),
        ])
    }

    fn validate_replay(&self) -> Result<()> {
        let (load, workload) = (&self.load, &self.workload);
        let Some(replay) = &workload.replay else {
            return Ok(());
        };
        first_broken(&[
            (
                self.clients.is_some(),
                format_args!("a client library cannot replay; use respbench run"),
            ),
            (
                workload.verify,
                format_args!(
                    "{VERIFY} knows only the values that it wrote; leave it out of a replay"
                ),
            ),
            (
                load.idle,
                format_args!("{IDLE} sends nothing; leave out it or {REPLAY}"),
            ),
            (
                load.connections_profile.is_some(),
                format_args!(
                    "each recorded client keeps its connection; give {CONNECTIONS} no stages"
                ),
            ),
            (
                replay.speed.is_some() && load.arrivals != Arrivals::Constant,
                format_args!("{ARRIVALS} needs a {RATE}, which replaces the recorded times"),
            ),
        ])
    }

    fn validate_profiles(&self) -> Result<()> {
        let load = &self.load;
        let connections = load.connections_profile.as_ref();
        first_broken(&[
            (
                load.rate_profile
                    .as_ref()
                    .is_some_and(|rates| rates.highest() > MAX_RATE),
                format_args!("{RATE} must stay within 10^9 a second"),
            ),
            (
                load.rate.is_some() && connections.is_some_and(|profile| profile.lowest() == 0.0),
                format_args!(
                    "at a {RATE}, every stage needs a connection; for a lull, set the rate to 0 instead"
                ),
            ),
            (
                connections.is_some() && self.workload.streams != Streams::Shared,
                format_args!(
                    "connections that come and go cannot each have a stream; leave out {STREAMS}"
                ),
            ),
        ])
    }

    fn validate_receivers(&self) -> Result<()> {
        let (load, workload) = (&self.load, &self.workload);
        let memcache = self.target.protocol == Protocol::Memcache;
        let parts = load.own_part().of;
        let times_deliveries = workload.steps().any(|step| step.delivery);
        let limits_deliveries = self.requirements.iter().any(|limit| limit.is_of_deliveries);
        first_broken(&[
            (
                workload.subscribers > 0 && parts > 1,
                format_args!(
                    "{SUBSCRIBERS} times messages on one machine's clock; leave out {PART}"
                ),
            ),
            (
                times_deliveries && parts > 1,
                format_args!("a delivery is timed on one machine's clock; leave out {PART}"),
            ),
            (
                workload.subscribers > 0
                    && (memcache
                        || (self.target.layout == Layout::Shards && workload.listen.is_none())),
                format_args!("{SUBSCRIBERS} needs one RESP server or a cluster"),
            ),
            (
                !workload.patterns.is_empty() && workload.listen.is_some(),
                format_args!("{PATTERN} matches plain channels only; leave out {LISTEN}"),
            ),
            (
                workload.queue.is_some() && memcache,
                format_args!("memcached has no lists or streams; {QUEUE} needs a RESP server"),
            ),
            (
                workload.queue.is_some() && load.idle,
                format_args!("{IDLE} enqueues nothing; leave out it or {QUEUE}"),
            ),
            (
                workload.queue.is_some_and(|queue| queue.consumers < parts),
                format_args!("{CONSUMERS} is shared among the parts; give at least one for each"),
            ),
            (
                limits_deliveries && !(workload.has_receivers() || times_deliveries),
                format_args!(
                    "a {REQUIRE} limits deliveries, and this load has none; add {SUBSCRIBERS} or {QUEUE}"
                ),
            ),
        ])
    }

    fn validate_side_commands(&self) -> Result<()> {
        let too_late = |at| self.load.time_limit().is_some_and(|limit| at >= limit);
        first_broken(&[(
            self.workload.events.iter().any(|event| too_late(event.at)),
            format_args!(
                "an {AT} time lies past the end of the run; raise {DURATION}, which is 3s unless given"
            ),
        )])?;
        for text in self.workload.setup.iter().chain(&self.target.on_connect) {
            line::literal_words(text)
                .map_err(|cause| Error::Usage(format!("a set-up command is malformed: {cause}")))?;
        }
        Ok(())
    }

    fn validate_target(&self) -> Result<()> {
        let target = &self.target;
        let memcache = target.protocol == Protocol::Memcache;
        let embedded = target.embedded.is_some();
        let has_roles = matches!(target.layout, Layout::Cluster | Layout::Sentinel(_));
        let reads_replicas = target.read_from != ReadFrom::Primary;
        let tls = target.tls.clone().unwrap_or_default();
        let addresses = &target.addresses;
        let repeats = (1..addresses.len()).any(|at| addresses[..at].contains(&addresses[at]));
        first_broken(&[
            (
                addresses.is_empty(),
                format_args!("there is no server; give one with {URI}"),
            ),
            (
                repeats,
                format_args!("{SHARD} names the same server twice; list each once"),
            ),
            (
                embedded && target.spawn.is_some(),
                format_args!("{EMBEDDED} and {SPAWN} each start a server; keep one"),
            ),
            (
                embedded
                    && (target.layout != Layout::Single
                        || reads_replicas
                        || memcache
                        || target.tls.is_some()),
                format_args!(
                    "the embedded server is one plain RESP node; use a real server for TLS, clusters, shards, replicas and memcached"
                ),
            ),
            (
                target
                    .spawn
                    .as_ref()
                    .is_some_and(|spawn| spawn.command.trim().is_empty()),
                format_args!(
                    "{SPAWN_NODES}, {SPAWN_CPUS}, {SPAWN_REPLICAS} and {DOWN_AFTER} need a server to start; add {SPAWN} redis-server"
                ),
            ),
            (
                target.user.is_some() && target.password.is_none(),
                format_args!("{USER} needs a password; add {PASSWORD} or set REDIS_PASSWORD"),
            ),
            (
                (target.sentinel_user.is_some() || target.sentinel_password.is_some())
                    && !matches!(target.layout, Layout::Sentinel(_)),
                format_args!("{SENTINEL_USER} and {SENTINEL_PASSWORD} go with {SENTINEL} NAME"),
            ),
            (
                target.layout == Layout::Cluster
                    && addresses.iter().any(|address| address.host().is_none()),
                format_args!(
                    "a cluster is reached over TCP; give a host and port in place of {SOCKET}"
                ),
            ),
            (
                target.layout == Layout::Shards && reads_replicas,
                format_args!(
                    "{READ_FROM} does not work with {SHARD}; name the replicas as the shards"
                ),
            ),
            (
                tls.cert.is_some() != tls.key.is_some(),
                format_args!("a client certificate needs both {CERT} and {KEY}"),
            ),
            (
                memcache && (has_roles || reads_replicas),
                format_args!(
                    "memcached has no cluster, Sentinel or replicas; spread keys with {SHARD}"
                ),
            ),
            (
                memcache && target.db != 0,
                format_args!("memcached has no databases; leave out {DB}"),
            ),
            (
                memcache && target.password.is_some(),
                format_args!("memcached's text protocol has no AUTH; leave out the password"),
            ),
            (
                target.subscriptions().next().is_some() && target.protocol != Protocol::Resp3,
                format_args!(
                    "in RESP2 a message would pass for a reply; to subscribe with {ON_CONNECT}, add {RESP3}"
                ),
            ),
            (
                memcache && !target.on_connect.is_empty(),
                format_args!("{ON_CONNECT} needs a RESP server"),
            ),
        ])
    }

    fn validate_load(&self) -> Result<()> {
        let load = &self.load;
        let within = |value: u64, limit| (1..=limit).contains(&value);
        let needs_hits = self
            .requirements
            .iter()
            .any(|requirement| requirement.metric == Metric::HitRate);
        first_broken(&[
            (
                !within(load.connections.into(), MAX_CONNECTIONS),
                format_args!("{CONNECTIONS} must be from 1 to 1,000,000"),
            ),
            (
                !within(load.pipeline.into(), MAX_PIPELINE),
                format_args!("{PIPELINE} must be from 1 to 1,000,000"),
            ),
            (
                !within(load.threads.unwrap_or(1).into(), MAX_THREADS),
                format_args!("{THREADS} must be from 1 to 1,024"),
            ),
            (
                !within(load.requests.unwrap_or(1), MAX_REQUESTS),
                format_args!("{REQUESTS} must be from 1 to 10^12"),
            ),
            (
                load.rate
                    .is_some_and(|rate| !(0.001..=MAX_RATE).contains(&rate)),
                format_args!("{RATE} must be from 0.001 to 10^9 a second"),
            ),
            (
                load.duration == Some(Span::ZERO),
                format_args!("{DURATION} must be above 0"),
            ),
            (
                load.timeout == Span::ZERO,
                format_args!("{TIMEOUT} must be above 0"),
            ),
            (
                load.reconnect_every == Some(0),
                format_args!("{RECONNECT_EVERY} must be at least 1"),
            ),
            (
                load.rate.is_none() && load.arrivals != Arrivals::Constant,
                format_args!("{ARRIVALS} needs a {RATE}"),
            ),
            (
                !load.linger.is_zero()
                    && load.rate.is_none()
                    && !self.workload.keeps_recorded_times(),
                format_args!(
                    "{LINGER} needs a {RATE}; without one, {PIPELINE} says how many share a send"
                ),
            ),
            (
                load.linger > MAX_LINGER,
                format_args!(
                    "{LINGER} must be at most {MAX_LINGER}, as in 100us; a bare number is seconds"
                ),
            ),
            (
                load.connections < load.own_part().of,
                format_args!("{CONNECTIONS} is shared among the parts; give at least one for each"),
            ),
            (
                load.replies == Replies::Drop && needs_hits,
                format_args!(
                    "{REPLIES} drop does not tell hits from misses; use {REPLIES} header to require a hit rate"
                ),
            ),
            (
                load.replies == Replies::Drop && self.workload.verify,
                format_args!("{VERIFY} must read replies; leave out {REPLIES} drop"),
            ),
        ])
    }

    fn validate_workload(&self) -> Result<()> {
        let workload = &self.workload;
        let spaces = || workload.all_keyspaces();
        let memcache = self.target.protocol == Protocol::Memcache;
        first_broken(&[
            (
                workload.operations.iter().all(|op| op.weight == 0) && workload.replay.is_none(),
                format_args!(
                    "there is nothing to send; give {TESTS}, or a {COMMAND} with a weight above 0"
                ),
            ),
            (
                workload.operations.iter().any(|op| op.steps.is_empty()),
                format_args!("a command has no steps; give it something to send"),
            ),
            (
                workload.steps().count() > 60_000,
                format_args!("there are more than 60,000 commands, which is the limit"),
            ),
            (
                spaces().any(|space| space.count == 0),
                format_args!("{KEYSPACE} must be at least 1"),
            ),
            (
                spaces().any(|space| {
                    space.count > MAX_KEYS || (space.padded && space.first > MAX_KEYS - space.count)
                }),
                format_args!("{KEYSPACE} is past the limit of 10^12 ids"),
            ),
            (
                spaces().any(|space| space.first > u64::MAX / 4),
                format_args!("{KEY_FIRST} is past the limit of 2^62"),
            ),
            (
                spaces().any(|space| {
                    space.hit_rate.is_some() && space.first + space.count > MAX_KEYS / 2
                }),
                format_args!(
                    "{HIT_RATE} needs ids left over to miss with; keep {KEYSPACE} under 5*10^11"
                ),
            ),
            (
                workload.streams == Streams::Shared
                    && spaces().any(|space| space.distribution == Distribution::Sliced),
                format_args!(
                    "{KEYS} sliced gives each connection its own ids; add {STREAMS} per-connection"
                ),
            ),
            (
                (workload.verify || workload.publishes())
                    && spaces().any(|space| space.sizes.is_some()),
                format_args!(
                    "with {VERIFY} or {SUBSCRIBERS}, all values have one {VALUE_SIZE}; give it outside the key spaces"
                ),
            ),
            (
                workload.elements == 0,
                format_args!("{ELEMENTS} must be at least 1"),
            ),
            (
                memcache && !workload.functions.is_empty(),
                format_args!("memcached has no functions; leave out {FUNCTION}"),
            ),
        ])
    }
}
