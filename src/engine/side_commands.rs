//! Commands that are sent beside the load, such as set-up and events. They go where the load goes.

use crate::error::{Error, Result};
use crate::generator::GroupContext;
use crate::plan::Protocol;
use crate::plan::setting::{AT, SETUP};
use crate::protocol::Value;
use crate::target::client::{Client, NoReply, SIDE_TIMEOUT, refuse_error};
use crate::target::routed::{RouteError, RoutedClient};
use crate::workload::commands::{self, Access, Traits};

pub type Words = Vec<Vec<u8>>;

/// Where the server says that a command's keys are, if it can tell.
pub fn ask_for_keys(client: &mut Client, words: &[Vec<u8>]) -> Result<Option<Vec<usize>>> {
    let found = client.call(&[&[b"COMMAND".to_vec(), b"GETKEYS".to_vec()], words].concat())?;
    if found
        .error()
        .is_some_and(|error| !error.contains("no key arguments"))
    {
        return Ok(None);
    }
    let mut positions = 1..words.len();
    Ok(Some(
        found
            .items()
            .iter()
            .filter_map(|key| positions.find(|&at| key.bytes() == Some(&words[at])))
            .collect(),
    ))
}

fn traits(context: &GroupContext, words: &[Vec<u8>]) -> Traits {
    let name = String::from_utf8_lossy(&words[0]).to_lowercase();
    let literals: Vec<_> = words.iter().map(|word| Some(word.as_slice())).collect();
    commands::traits(&name, &literals).unwrap_or_else(|| {
        let target = &context.plan.target;
        let ask = || {
            let mut client = context
                .connect(context.topology().primaries()[0], SIDE_TIMEOUT)
                .ok()?;
            ask_for_keys(&mut client, words).ok()?
        };
        let told = (target.layout.is_partitioned() && target.protocol != Protocol::Memcache)
            .then(ask)
            .flatten();
        let guessed = Traits::guessed(&name, words.len());
        Traits {
            keys: told.unwrap_or(guessed.keys),
            ..guessed
        }
    })
}

/// The primary that holds a command's keys. Without keys it is every primary; and for a command that
/// concerns only its node, such as CONFIG SET, each replica that takes load as well.
pub fn destinations(context: &GroupContext, words: &[Vec<u8>]) -> Result<Vec<usize>> {
    let (topology, traits) = (context.topology(), traits(context, words));
    let owner = |&at: &usize| {
        topology
            .placement
            .primary_of(&words[at], context.program.needs_tags)
    };
    let mut nodes: Vec<_> = traits.keys.iter().map(owner).collect();
    if nodes.iter().any(|&node| node != nodes[0]) {
        return Err(Error::Usage(format!(
            "the keys of a {} in {SETUP} or {AT} lie on different nodes; send one command for each key",
            words[0].to_ascii_uppercase().escape_ascii()
        )));
    }
    if nodes.is_empty() {
        nodes = topology.primaries();
    }
    if traits.access == Access::Local {
        nodes.extend(context.nodes());
    }
    nodes.sort_unstable();
    nodes.dedup();
    Ok(nodes)
}

/// Sends a command and follows a cluster's redirects. An error reply is a failure.
pub fn send(context: &GroupContext, client: &mut Client, words: &[Vec<u8>]) -> Result<Value> {
    let target = context.side_target();
    let timeout = client.timeout;
    let mut routed = RoutedClient::new(&context.servers, &target, client, timeout);
    let failure = match routed.call(words, None) {
        Ok(reply) => return refuse_error(&routed.current().address, &words[0], reply),
        Err(RouteError::Connect(cause)) => return Err(cause),
        Err(RouteError::Asking(failure) | RouteError::Command(failure)) => failure,
    };
    if routed.was_redirected() {
        return Err(Error::Failed(routed.current().explain(&failure)));
    }
    if matches!(failure, NoReply::Closed(_)) && words[0].eq_ignore_ascii_case(b"shutdown") {
        return Ok(Value::Simple("OK".into()));
    }
    Err(Error::Failed(client.explain_loss(&failure)))
}
