//! Asks what redis-benchmark asks before its first test: the cluster's nodes, and each server's persistence settings.

use std::io::ErrorKind;

use super::Flavour;
use crate::compat::flags::warn;
use crate::error::{Error, Result, failed};
use crate::plan::{Address, Plan, ReadFrom, Target};
use crate::protocol::Value;
use crate::report::escape_controls;
use crate::target::client::{Client, SIDE_TIMEOUT};
use crate::target::discovery;

#[derive(Debug)]
pub struct Persistence {
    pub save: String,
    pub appendonly: String,
}

#[derive(Debug)]
pub struct ProbedServer {
    pub address: Address,
    pub id: String,
    pub is_replica: bool,
    pub persistence: Option<Persistence>,
}

/// Connects and logs in. Errors are worded as redis-benchmark or valkey-benchmark words them.
fn connect(flavour: Flavour, plan: &Plan, address: &Address) -> Result<Client> {
    let without_login = Target {
        tls: plan.target.tls.clone(),
        ..Target::default()
    };
    let endpoint = address.to_string().replace("unix://", "");
    let unreachable = |cause: Error| {
        let is_refused = matches!(
            cause,
            Error::Unreachable {
                kind: ErrorKind::ConnectionRefused,
                ..
            }
        );
        let product = flavour.pick("Redis", "server");
        let cause = escape_controls(&cause.to_string());
        let refused = if is_refused {
            "Connection refused\n"
        } else {
            ""
        };
        failed!("Could not connect to {product} at {endpoint}: {refused}{cause}")
    };
    let mut client = Client::connect(&without_login, address, plan.timeout().as_duration())
        .map_err(unreachable)?;
    if let Some(password) = &plan.target.password {
        let words = ["AUTH"]
            .into_iter()
            .chain(plan.target.user.as_deref())
            .chain([password.expose()]);
        if let Value::Error(text) = client
            .call(&words.collect::<Vec<_>>())
            .map_err(unreachable)?
        {
            return Err(rejection(
                address,
                &password.scrub(&String::from_utf8_lossy(&text)),
            ));
        }
    }
    Ok(client)
}

fn rejection(address: &Address, error: &str) -> Error {
    failed!(
        "Node {address} replied with error:\n{}",
        escape_controls(error)
    )
}

fn persistence(flavour: Flavour, plan: &Plan, address: &Address) -> Result<Option<Persistence>> {
    let mut client = connect(flavour, plan, address)?;
    client.timeout = SIDE_TIMEOUT;
    let mut values = Vec::new();
    for name in ["save", "appendonly"] {
        match client.call(&["CONFIG", "GET", name]) {
            Ok(Value::Error(text)) if text.starts_with(b"NOAUTH") => {
                return Err(rejection(address, &String::from_utf8_lossy(&text)));
            }
            Ok(reply) => values.extend(reply.items().get(1).and_then(Value::text)),
            Err(_) => break,
        }
    }
    let [save, appendonly] = &values[..] else {
        warn("Could not fetch server CONFIG");
        return Ok(None);
    };
    Ok(Some(Persistence {
        save: escape_controls(save),
        appendonly: escape_controls(appendonly),
    }))
}

/// Describes the servers that will receive requests.
pub fn servers(flavour: Flavour, plan: &Plan) -> Result<Vec<ProbedServer>> {
    let target = &plan.target;
    let address = target.address();
    let mut nodes = vec![(address.clone(), String::new(), false)];
    if target.layout.is_partitioned() {
        let no_topology =
            |cause: &str| failed!("{cause}\nFailed to fetch cluster configuration from {address}");
        connect(flavour, plan, &address).map_err(|cause| no_topology(&cause.to_string()))?;
        let topology = discovery::discover(target, plan.timeout().as_duration())
            .map_err(|cause| no_topology(&escape_controls(&cause.to_string())))?;
        nodes = topology
            .nodes
            .into_iter()
            .map(|node| (node.address, node.id, node.primary.is_some()))
            .collect();
        nodes.retain(|&(_, _, is_replica)| match target.read_from {
            ReadFrom::Primary => !is_replica,
            ReadFrom::Replica => is_replica,
            ReadFrom::Any => true,
        });
    }
    let described = nodes.into_iter().map(|(address, id, is_replica)| {
        Ok(ProbedServer {
            persistence: persistence(flavour, plan, &address)?,
            address,
            id,
            is_replica,
        })
    });
    described.collect()
}
