//! The rules for a target and for the servers that are spawned for it.

use super::check_side_command;
use crate::error::Result;
use crate::plan::drill::MAX_REPLICAS;
use crate::plan::setting::*;
use crate::plan::{Layout, Protocol, ReadFrom, Spawn, Target};

pub(super) fn check(target: &Target) -> Result<()> {
    let memcache = target.protocol == Protocol::Memcache;
    let embedded = target.embedded.is_some();
    let has_roles = matches!(target.layout, Layout::Cluster | Layout::Sentinel(_));
    let reads_replicas = target.read_from != ReadFrom::Primary;
    let tls = target.tls.clone().unwrap_or_default();
    let addresses = &target.addresses;
    let repeats = (1..addresses.len()).any(|at| addresses[..at].contains(&addresses[at]));
    refuse_if! {
        addresses.is_empty() => "there is no server; give one with {URI}",
        repeats => "{SHARD} names the same server twice; list each once",
        embedded && target.spawn.is_some() => "{EMBEDDED} and {SPAWN} each start a server; keep one",
        embedded && (target.layout != Layout::Single || reads_replicas || memcache || target.tls.is_some())
            => "the embedded server is one plain RESP node; use a real server for TLS, clusters, shards, replicas and memcached",
        target.revision().is_some_and(|revision| revision.name.is_empty())
            => "{BUILD}, {REPO} and {LAYOUT_ALLOWANCE} go with a revision; add one such as {REV} HEAD, or {REV} . for the work tree",
        target.revision().is_some() && target.spawn.as_ref().is_some_and(|spawn| spawn.command.trim().is_empty())
            => "a revision needs a server to start; name the one that its build makes, as in {SPAWN} src/redis-server",
        target.spawn.as_ref().is_some_and(|spawn| spawn.command.trim().is_empty())
            => "{SPAWN_NODES}, {SPAWN_CPUS}, {SPAWN_REPLICAS}, {REPLICA_RTT} and {DOWN_AFTER} need a server to start; add {SPAWN} redis-server",
        target.user.is_some() && target.password.is_none()
            => "{USER} needs a password; add {PASSWORD} or set REDIS_PASSWORD",
        (target.sentinel_user.is_some() || target.sentinel_password.is_some())
            && !matches!(target.layout, Layout::Sentinel(_))
            => "{SENTINEL_USER} and {SENTINEL_PASSWORD} go with {SENTINEL} NAME",
        target.layout == Layout::Cluster && addresses.iter().any(|address| address.host().is_none())
            => "a cluster is reached over TCP; give a host and port in place of {SOCKET}",
        target.layout == Layout::Shards && reads_replicas
            => "{READ_FROM} does not work with {SHARD}; name the replicas as the shards",
        tls.cert.is_some() != tls.key.is_some() => "a client certificate needs both {CERT} and {KEY}",
        memcache && (has_roles || reads_replicas)
            => "memcached has no cluster, Sentinel or replicas; spread keys with {SHARD}",
        memcache && target.db != 0 => "memcached has no databases; leave out {DB}",
        memcache && target.password.is_some()
            => "memcached's text protocol has no AUTH; leave out the password",
        target.subscriptions().next().is_some() && target.protocol != Protocol::Resp3
            => "in RESP2 a message would pass for a reply; to subscribe with {ON_CONNECT}, add {RESP3}",
        memcache && !target.on_connect.is_empty() => "{ON_CONNECT} needs a RESP server",
    }
    target.spawn.iter().try_for_each(check_spawn)?;
    target
        .on_connect
        .iter()
        .try_for_each(|command| check_side_command(command))
}

fn check_spawn(spawn: &Spawn) -> Result<()> {
    refuse_if! {
        !(1..=Spawn::MAX_NODES).contains(&spawn.nodes.into()) => "{SPAWN_NODES} must be from 1 to 1,000",
        u64::from(spawn.replicas) > MAX_REPLICAS => "{SPAWN_REPLICAS} must be at most {MAX_REPLICAS}",
        spawn.down_after.is_some_and(|time| !Spawn::DOWN_AFTER_RANGE.contains(&time))
            => "{DOWN_AFTER} must be from 10ms to 1h",
    }
    Ok(())
}
