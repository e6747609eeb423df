//! Asks Sentinels for a primary, its replicas and each other.

use std::time::Duration;

use super::nodes::address_of;
use crate::error::{Result, failed};
use crate::plan::setting::{SENTINEL_PASSWORD, SENTINEL_USER};
use crate::plan::{Address, Layout, Protocol, Target};
use crate::protocol::Value;
use crate::target::Servers;
use crate::target::client::{Client, SIDE_TIMEOUT};
use crate::target::handshake::handshake;
use crate::target::own_address::check_is_ours;
use crate::target::tls::TlsConnector;
use crate::target::topology::{Placement, Topology};
use crate::target::watch::info_fields;

/// Connects to a server or Sentinel in order to ask it for the topology.
pub(super) fn contact(
    target: &Target,
    tls: Option<&TlsConnector>,
    address: &Address,
    timeout: Duration,
) -> Result<Client> {
    if !matches!(target.layout, Layout::Sentinel(_)) {
        return Client::connect_with(target, tls, address, timeout);
    }
    check_is_ours(target, address)?;
    // A Sentinel has no databases, and often no password when its servers have one.
    let mut login = Target {
        user: target.sentinel_user.clone(),
        password: target.sentinel_password.clone(),
        ..Target::default()
    };
    if login.password.is_none() {
        let mut client = Client::open(Protocol::Resp2, tls, address, timeout)?;
        if !client
            .call(&["PING"])?
            .error()
            .is_some_and(|error| error.starts_with("NOAUTH"))
        {
            return Ok(client);
        }
        login.user = login.user.or(target.user.clone());
        login.password = target.password.clone();
    }
    let advice = format!(
        "give the Sentinel's own with {SENTINEL_PASSWORD}, and any user with {SENTINEL_USER}"
    );
    let Some(password) = &login.password else {
        return Err(failed!(
            "the Sentinel at {address} wants a password; {advice}"
        ));
    };
    let mut client = Client::open(Protocol::Resp2, tls, address, timeout)?;
    match client.call(&handshake(&login, false)[0])?.error() {
        Some(error) => Err(failed!(
            "the Sentinel at {address} refused the password: {}; {advice}",
            password.scrub(&error).trim_end_matches('.')
        )),
        None => Ok(client),
    }
}

/// Returns the address of the primary with this name, and those of its healthy replicas.
pub(super) fn ask_sentinel(client: &mut Client, name: &str) -> Result<(Address, Vec<Address>)> {
    let reply = client.call(&["SENTINEL", "GET-MASTER-ADDR-BY-NAME", name])?;
    if let Some(error) = reply.error() {
        return Err(failed!(
            "{} does not answer as a Sentinel ({error}); give a Sentinel's address",
            client.address
        ));
    }
    let words: Vec<_> = reply.items().iter().filter_map(Value::text).collect();
    let Some(primary) = words
        .first_chunk()
        .and_then(|[host, port]| address_of(host, port))
    else {
        return Err(failed!(
            "the Sentinel at {} knows no primary named '{name}'; SENTINEL MASTERS lists its names",
            client.address
        ));
    };
    Ok((primary, healthy_peers(client, "REPLICAS", name)?))
}

/// The addresses from SENTINEL REPLICAS or SENTINEL SENTINELS, as `list` says, that are not flagged as down.
pub(super) fn healthy_peers(client: &mut Client, list: &str, name: &str) -> Result<Vec<Address>> {
    let address = |entry: &Value| {
        let fields = info_fields(entry);
        if !matches!(fields.get("flags")?.as_str(), "slave" | "sentinel") {
            return None;
        }
        address_of(fields.get("ip")?, fields.get("port")?)
    };
    Ok(client
        .call(&["SENTINEL", list, name])?
        .items()
        .iter()
        .filter_map(address)
        .collect())
}

/// A Sentinel's word may be stale, so the server that it names is asked for its role.
pub(super) fn confirm_primary(
    target: &Target,
    tls: Option<&TlsConnector>,
    topology: &Topology,
) -> Result<()> {
    let (Layout::Sentinel(_), &Placement::One(primary)) = (&target.layout, &topology.placement)
    else {
        return Ok(());
    };
    let address = &topology.nodes[primary].address;
    match Client::connect_with(target, tls, address, SIDE_TIMEOUT)?
        .call(&["ROLE"])?
        .items()
        .first()
        .and_then(Value::text)
    {
        Some(role) if role != "master" => Err(failed!(
            "the Sentinel names {address}, which is no primary; wait until the failover is over"
        )),
        _ => Ok(()),
    }
}

/// The target's Sentinel and the others that it knows. Empty for any other layout.
pub fn sentinels(servers: &Servers) -> Vec<Address> {
    let target = &servers.target;
    let Layout::Sentinel(name) = &target.layout else {
        return Vec::new();
    };
    let others = contact(
        target,
        servers.tls.as_ref(),
        &target.address(),
        SIDE_TIMEOUT,
    )
    .and_then(|mut client| healthy_peers(&mut client, "SENTINELS", name));
    [target.address()]
        .into_iter()
        .chain(others.unwrap_or_default())
        .collect()
}

/// Whether a failover may be under way: a Sentinel says so, or names a primary that the topology does not have yet, or
/// no Sentinel answers.
pub fn may_be_failing_over(servers: &Servers, sentinels: &[Address]) -> bool {
    let target = &servers.target;
    let topology = servers.topology();
    let Layout::Sentinel(name) = &target.layout else {
        return false;
    };
    let ask = |address: &Address| {
        let mut client = contact(target, servers.tls.as_ref(), address, SIDE_TIMEOUT).ok()?;
        let fields = info_fields(&client.call(&["SENTINEL", "MASTER", name]).ok()?);
        let is_current = topology.find(&address_of(fields.get("ip")?, fields.get("port")?)?)
            == topology.primaries().first().copied();
        Some(fields.get("flags")?.contains("failover_in_progress") || !is_current)
    };
    sentinels
        .iter()
        .filter_map(ask)
        .reduce(|a, b| a || b)
        .unwrap_or(true)
}
