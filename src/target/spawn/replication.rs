//! Sets up replication between spawned servers, and waits until they hold the same data.

use std::time::Instant;

use super::error::SpawnError;
use super::mesh::peer_host;
use super::waiting::WaitLimit;
use crate::error::Error;
use crate::plan::{Address, Target};
use crate::target::client::Client;
use crate::target::discovery::online_replicas;
use crate::target::watch::{Fields, info_fields};

/// Sends one command to a spawned server, and gives its reply's fields.
pub(super) fn ask(
    target: &Target,
    address: &Address,
    words: &[&str],
    limit: &WaitLimit,
) -> Result<Fields, Error> {
    let reply = Client::connect(target, address, limit.timeout)?.demand(words)?;
    Ok(info_fields(&reply))
}

pub(super) fn state(
    target: &Target,
    address: &Address,
    limit: &WaitLimit,
) -> Result<Fields, Error> {
    ask(target, address, &["INFO", "replication"], limit)
}

pub(super) fn offset(state: &Fields) -> Option<u64> {
    state.get("master_repl_offset")?.parse().ok()
}

pub(super) fn is_primary(state: &Fields) -> bool {
    state.get("role").is_some_and(|role| role == "master")
}

pub(super) fn port_of(address: &Address) -> String {
    address.port().unwrap_or_default().to_string()
}

/// Gives a server the login with which to follow a primary, since a failover can make any server a replica. CONFIG SET
/// keeps the password off its command line.
pub(super) fn give_password(
    target: &Target,
    address: &Address,
    limit: &WaitLimit,
) -> Result<(), SpawnError> {
    let password = target
        .password
        .as_ref()
        .map(|password| ("masterauth", password.expose()));
    let user = target.user.as_deref().map(|user| ("masteruser", user));
    for (name, value) in password.into_iter().chain(user) {
        ask(target, address, &["CONFIG", "SET", name, value], limit)
            .map_err(SpawnError::ReplicaLogin)?;
    }
    Ok(())
}

pub(super) fn follow(
    target: &Target,
    replica: &Address,
    primary: &Address,
    limit: &WaitLimit,
) -> Result<(), SpawnError> {
    let words = ["REPLICAOF", &peer_host(target), &port_of(primary)];
    ask(target, replica, &words, limit)?;
    Ok(())
}

/// Waits until the other members of a shard have all that its primary holds now.
pub(super) fn await_sync(
    target: &Target,
    members: &[Address],
    limit: &WaitLimit,
) -> Result<(), SpawnError> {
    let since = Instant::now();
    let mut wanted = None;
    loop {
        let states = members
            .iter()
            .map(|member| state(target, member, limit))
            .collect::<Result<Vec<_>, _>>()?;
        if let Some(primary) = states
            .iter()
            .find(|state| is_primary(state) && online_replicas(state).len() + 1 >= members.len())
        {
            let wanted = *wanted.get_or_insert(offset(primary));
            let has_caught_up = |state: &Fields| {
                state
                    .get("master_link_status")
                    .is_none_or(|link| link == "up")
                    && offset(state) >= wanted
            };
            if states.iter().all(has_caught_up) {
                return Ok(());
            }
        }
        limit.pause(since)?;
    }
}
