//! Connects to the target once before anything is timed, so that a mistake gives one clear error.

use super::client::{Client, NoReply, SIDE_TIMEOUT};
use super::handshake::Refusal;
use super::topology::Topology;
use super::{discovery, tls};
use crate::error::{Error, Result, failed};
use crate::plan::setting::{READ_FROM, TLS};
use crate::plan::{Address, Layout, Plan, ReadFrom, Target, Tls};
use crate::protocol::Value;
use crate::results::ErrorKind;

/// Finds the target's nodes, and says whether the first of them answered.
pub fn survey(plan: &Plan) -> Result<(Topology, bool)> {
    let target = &plan.target;
    let timeout = plan.timeout().as_duration();
    let tls = tls::configure(target)?;
    let greet = |address: &Address| -> Result<(Client, bool)> {
        if target.is_ungreeted {
            return Ok((
                Client::open(target.protocol, None, address, timeout)?,
                false,
            ));
        }
        let mut client = Client::connect_with(target, tls.as_ref(), address, timeout)?;
        let answered = ping(&mut client, target)?;
        Ok((client, answered))
    };
    if let Layout::Sentinel(_) = target.layout {
        let topology = discovery::discover(target, timeout)?;
        let (_, answered) = greet(&topology.nodes[topology.primaries()[0]].address)?;
        return Ok((check_replicas(target, topology)?, answered));
    }
    let mut greeted = Vec::new();
    for address in &target.addresses {
        let (client, answered) = greet(address)?;
        greeted.push((client.endpoint, answered));
    }
    let answered = greeted[0].1;
    let mut topology = match (&target.layout, target.read_from) {
        (Layout::Single | Layout::Shards, ReadFrom::Primary) => {
            discovery::fixed(target, greeted.into_iter().map(|(endpoint, _)| endpoint))
        }
        _ => discovery::discover(target, timeout)?,
    };
    // A node that a fault adds may take load later, and its figures count only if it is sampled from the start.
    if let Some(spawn) = &target.spawn
        && (target.layout == Layout::Cluster || target.read_from != ReadFrom::Primary)
    {
        for spare in target
            .started_nodes
            .iter()
            .skip(spawn.data_nodes() as usize)
        {
            discovery::find_or_add(target, &mut topology.nodes, spare.clone())?;
        }
    }
    Ok((check_replicas(target, topology)?, answered))
}

fn check_replicas(target: &Target, topology: Topology) -> Result<Topology> {
    if target.read_from == ReadFrom::Replica
        && !target.replicas_are_optional
        && let Some(primary) = topology.lone_primary()
    {
        return Err(failed!(
            "{primary} has no replica online to read from; add one, or use {READ_FROM} any"
        ));
    }
    Ok(topology)
}

/// Pings a server, and returns whether it answered. A server may lack PING or ignore it, so only a clear refusal or
/// another protocol is an error.
fn ping(client: &mut Client, target: &Target) -> Result<bool> {
    let timeout = client.timeout;
    // A TLS handshake that never ends means that no load could be sent at all.
    if !client.is_shaking_hands() {
        client.timeout = timeout.min(SIDE_TIMEOUT);
    }
    let address = client.address.clone();
    match client.ask(&[target.protocol.ping()]) {
        Ok(Value::Error(error)) => {
            let is_loading = ErrorKind::of_reply(&error) == ErrorKind::Loading;
            let advice = Refusal::of(&error).map(|refusal| refusal.to_string());
            match advice.or(is_loading.then(|| "wait until it has loaded".into())) {
                Some(advice) => Err(failed!(
                    "{address} answered: {}; {advice}",
                    String::from_utf8_lossy(&error).trim_end_matches('.')
                )),
                None => Ok(true),
            }
        }
        Ok(_) => Ok(true),
        Err(failure @ (NoReply::Garbled(_) | NoReply::Tls(_))) => {
            Err(Error::Failed(client.explain(&failure)))
        }
        Err(failure)
            if client.is_shaking_hands()
                || (target.tls.is_some() && matches!(failure, NoReply::Closed(_))) =>
        {
            Err(Error::Failed(client.explain(&failure)))
        }
        Err(NoReply::Closed(_)) if speaks_tls(target, &address) => Err(failed!(
            "protocol error: {address} closed the connection, as it expects TLS; add {TLS}"
        )),
        Err(_) => Ok(false),
    }
}

fn speaks_tls(target: &Target, address: &Address) -> bool {
    let insecure = Target {
        tls: Some(Tls {
            insecure: true,
            ..Tls::default()
        }),
        ..target.clone()
    };
    let opened = tls::configure(&insecure)
        .and_then(|tls| Client::open(target.protocol, tls.as_ref(), address, SIDE_TIMEOUT));
    opened.is_ok_and(|mut client| {
        let is_alert =
            matches!(client.ask(&["PING"]), Err(NoReply::Tls(cause)) if tls::is_alert(&cause));
        is_alert || !client.is_shaking_hands()
    })
}
