//! Refuses plans whose settings are impossible or contradict each other.

use super::Span;
use super::keys::MAX_KEYS;
use super::load::{MAX_CONNECTIONS, MAX_PIPELINE, MAX_RATE, MAX_REQUESTS, MAX_THREADS};
use super::requirement::Metric;
use super::{Arrivals, Distribution, Layout, Plan, Protocol, ReadFrom, Replies, Streams, line};
use crate::error::{Error, Result};

/// A mistake, and what to say about it.
type Rule<'a> = (bool, &'a str);

fn first_broken(rules: &[Rule]) -> Result<()> {
    match rules.iter().find(|(broken, _)| *broken) {
        Some((_, message)) => Err(Error::Usage((*message).into())),
        None => Ok(()),
    }
}

impl Plan {
    pub fn validate(&self) -> Result<()> {
        self.validate_target()?;
        // Before the load, whose messages name flags that a library does not take.
        if let Some(clients) = &self.clients {
            clients.validate(self).map_err(Error::Usage)?;
        }
        self.validate_load()?;
        self.validate_workload()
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
            (addresses.is_empty(), "there is no server; give one with --uri"),
            (repeats, "--shard names the same server twice; list each once"),
            (embedded && target.spawn.is_some(), "--embedded and --spawn each start a server; keep one"),
            (
                embedded
                    && (target.layout != Layout::Single
                        || reads_replicas
                        || memcache
                        || target.tls.is_some()),
                "the embedded server is one plain RESP node; use a real server for TLS, clusters, shards, replicas and memcached",
            ),
            (
                target.spawn.as_ref().is_some_and(|spawn| spawn.command.trim().is_empty()),
                "--spawn-nodes and --spawn-cpus need a server to start; add --spawn redis-server",
            ),
            (
                target.user.is_some() && target.password.is_none(),
                "--user needs a password; add --password or set REDIS_PASSWORD",
            ),
            (
                (target.sentinel_user.is_some() || target.sentinel_password.is_some())
                    && !matches!(target.layout, Layout::Sentinel(_)),
                "--sentinel-user and --sentinel-password go with --sentinel NAME",
            ),
            (
                target.layout == Layout::Cluster && addresses.iter().any(|address| address.host().is_none()),
                "a cluster is reached over TCP; give a host and port in place of --socket",
            ),
            (
                target.layout == Layout::Shards && reads_replicas,
                "--read-from does not work with --shard; name the replicas as the shards",
            ),
            (tls.cert.is_some() != tls.key.is_some(), "a client certificate needs both --cert and --key"),
            (
                memcache && (has_roles || reads_replicas),
                "memcached has no cluster, Sentinel or replicas; spread keys with --shard",
            ),
            (memcache && target.db != 0, "memcached has no databases; leave out --db"),
            (
                memcache && target.password.is_some(),
                "memcached's text protocol has no AUTH; leave out the password",
            ),
            (memcache && !target.on_connect.is_empty(), "--on-connect needs a RESP server"),
        ])
    }

    fn validate_load(&self) -> Result<()> {
        let load = &self.load;
        let within = |value: u64, limit| (1..=limit).contains(&value);
        let needs_hits = self.requirements.iter().any(|requirement| requirement.metric == Metric::HitRate);
        first_broken(&[
            (!within(load.connections.into(), MAX_CONNECTIONS), "--connections must be from 1 to 1,000,000"),
            (!within(load.pipeline.into(), MAX_PIPELINE), "--pipeline must be from 1 to 1,000,000"),
            (!within(load.threads.unwrap_or(1).into(), MAX_THREADS), "--threads must be from 1 to 1,024"),
            (!within(load.requests.unwrap_or(1), MAX_REQUESTS), "--requests must be from 1 to 10^12"),
            (
                load.rate.is_some_and(|rate| !(0.001..=MAX_RATE).contains(&rate)),
                "--rate must be from 0.001 to 10^9 a second",
            ),
            (load.duration == Some(Span::ZERO), "--duration must be above 0"),
            (load.timeout == Span::ZERO, "--timeout must be above 0"),
            (load.reconnect_every == Some(0), "--reconnect-every must be at least 1"),
            (load.rate.is_none() && load.arrivals != Arrivals::Constant, "--arrivals needs a --rate"),
            (
                load.connections < load.own_part().of,
                "--connections is shared among the parts; give at least one for each",
            ),
            (
                load.replies == Replies::Drop && needs_hits,
                "--replies drop does not tell hits from misses; use --replies header to require a hit rate",
            ),
            (
                load.replies == Replies::Drop && self.workload.verify,
                "--verify must read replies; leave out --replies drop",
            ),
        ])
    }

    fn validate_workload(&self) -> Result<()> {
        let workload = &self.workload;
        let spaces = || workload.all_keyspaces();
        let too_late = |at| self.load.time_limit().is_some_and(|limit| at >= limit);
        let memcache = self.target.protocol == Protocol::Memcache;
        first_broken(&[
            (
                workload.operations.iter().all(|op| op.weight == 0),
                "there is nothing to send; give --tests, or a --command with a weight above 0",
            ),
            (
                workload.operations.iter().any(|op| op.steps.is_empty()),
                "a command has no steps; give it something to send",
            ),
            (workload.steps().count() > 60_000, "there are more than 60,000 commands, which is the limit"),
            (spaces().any(|space| space.count == 0), "--keyspace must be at least 1"),
            (
                spaces().any(|space| {
                    space.count > MAX_KEYS || (space.padded && space.first > MAX_KEYS - space.count)
                }),
                "--keyspace is past the limit of 10^12 ids",
            ),
            (spaces().any(|space| space.first > u64::MAX / 4), "--key-first is past the limit of 2^62"),
            (
                spaces().any(|space| space.hit_rate.is_some() && space.first + space.count > MAX_KEYS / 2),
                "--hit-rate needs ids left over to miss with; keep --keyspace under 5*10^11",
            ),
            (
                workload.streams == Streams::Shared
                    && spaces().any(|space| space.distribution == Distribution::Sliced),
                "--keys sliced gives each connection its own ids; add --streams per-connection",
            ),
            (
                workload.events.iter().any(|event| too_late(event.at)),
                "an --at time lies past the end of the run; raise --duration, which is 3s unless given",
            ),
            (
                workload.subscribers > 0 && self.load.own_part().of > 1,
                "--subscribers times messages on one machine's clock; leave out --part",
            ),
            (workload.elements == 0, "--elements must be at least 1"),
            (
                workload.subscribers > 0 && (memcache || self.target.layout == Layout::Shards),
                "--subscribers needs one RESP server or a cluster",
            ),
            (memcache && !workload.functions.is_empty(), "memcached has no functions; leave out --function"),
        ])?;
        for text in workload.setup.iter().chain(&self.target.on_connect) {
            line::literal_words(text)
                .map_err(|cause| Error::Usage(format!("a set-up command is malformed: {cause}")))?;
        }
        Ok(())
    }
}
