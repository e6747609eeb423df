//! Who follows whom among spawned servers, and waiting until they hold the same data.

use std::time::Instant;

use super::waiting::Patience;
use crate::plan::{Address, Target};
use crate::target::client::Client;
use crate::target::discovery::online_replicas;
use crate::target::watch::{Fields, info_fields};

/// Sends one command to a spawned server, and gives its reply's fields.
pub(super) fn ask(
    target: &Target,
    address: &Address,
    words: &[&str],
    patience: &Patience,
) -> Result<Fields, String> {
    let reply = Client::connect(target, address, patience.limit)
        .and_then(|mut client| client.demand(words));
    reply
        .map(|reply| info_fields(&reply))
        .map_err(|cause| cause.to_string())
}

pub(super) fn state(
    target: &Target,
    address: &Address,
    patience: &Patience,
) -> Result<Fields, String> {
    ask(target, address, &["INFO", "replication"], patience)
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

/// Any server may come to be a replica. This way the password stays off its command line.
pub(super) fn give_password(
    target: &Target,
    address: &Address,
    patience: &Patience,
) -> Result<(), String> {
    let password = target
        .password
        .as_ref()
        .map(|password| ("masterauth", password.expose()));
    let user = target.user.as_deref().map(|user| ("masteruser", user));
    password
        .into_iter()
        .chain(user)
        .try_for_each(|(name, value)| {
            ask(target, address, &["CONFIG", "SET", name, value], patience).map(drop)
        })
        .map_err(|cause| format!("{cause}; replicas need a user that may send CONFIG and REPLICAOF, so leave out any rename-command of those"))
}

pub(super) fn follow(
    target: &Target,
    replica: &Address,
    primary: &Address,
    patience: &Patience,
) -> Result<(), String> {
    ask(
        target,
        replica,
        &["REPLICAOF", "127.0.0.1", &port_of(primary)],
        patience,
    )
    .map(drop)
}

/// Waits until the other members of a shard have all that its primary holds now.
pub(super) fn await_sync(
    target: &Target,
    members: &[Address],
    patience: &Patience,
) -> Result<(), String> {
    let (since, mut wanted) = (Instant::now(), None);
    loop {
        let states = members
            .iter()
            .map(|member| state(target, member, patience))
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
        patience.pause(since)?;
    }
}
