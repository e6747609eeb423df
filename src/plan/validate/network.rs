//! The rules for the simulated networks: the one before the target, and the one between spawned nodes.

use crate::error::Result;
use crate::plan::clients::Library;
use crate::plan::setting::*;
use crate::plan::{Address, Group, Io, Layout, Plan, Span};

pub(super) fn check(plan: &Plan) -> Result<()> {
    let target = &plan.target;
    let network = target.network;
    let spawn = target.spawn.clone().unwrap_or_default();
    let has_peers = spawn.replicas > 0 || target.layout == Layout::Cluster;
    let any_group = |is_meant: &dyn Fn(&Group) -> bool| {
        plan.simulates_network() && plan.groups.iter().any(is_meant)
    };
    let uses_manager = |group: &Group| {
        let library = group.generator.clients().map(|clients| clients.library);
        library == Some(Library::RedisRs) && target.layout != Layout::Cluster
    };
    let verifies_remote_name = target.tls.as_ref().is_some_and(|tls| !tls.insecure)
        && !target.is_private()
        && !target.addresses.iter().all(Address::is_localhost);
    refuse_if! {
        network.jitter > network.rtt
            => "{JITTER} makes round trips up to that much shorter or longer; give an {RTT} of at least as much",
        any_group(&|group| group.load.timeout <= network.longest_round_trip() * 4)
            => "connecting with TLS and a login takes four round trips; raise {TIMEOUT} above four times {RTT}",
        any_group(&|group| group.load.io == Io::Uring)
            => "a simulated network does its own I/O; leave out {IO}",
        any_group(&|group| group.generator.is_library()) && target.uses_unix_socket()
            => "a client library reaches a simulated network only over TCP; give a host and a port",
        any_group(&uses_manager) && verifies_remote_name
            => "through a simulated network, redis-rs's ConnectionManager cannot check the name in a remote server's \
                certificate; use {LIBRARY} redis-rs-bb8 or fred",
        spawn.replica_rtt > Span::ZERO && !has_peers
            => "{REPLICA_RTT} lies between spawned nodes; add {SPAWN_REPLICAS} 1 or {CLUSTER}",
        spawn.down_after.is_some_and(|time| time < spawn.replica_rtt * 4)
            => "nodes that far apart would take each other for down; raise {DOWN_AFTER} to four times {REPLICA_RTT}",
    }
    Ok(())
}
