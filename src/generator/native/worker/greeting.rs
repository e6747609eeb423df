//! The commands that a load connection sends before any load.

use super::connection::{Awaited, Connection};
use crate::generator::GroupContext;
use crate::plan::{Listen, Schedule, Source};
use crate::protocol::encode;
use crate::system::clock::Instant;
use crate::target::handshake::handshake;
use crate::workload::Outbox;

/// More connections than this can overflow a server's listen queue. They still look open, and the
/// time until the server accepts them would count as latency, so each first waits for a reply.
const MAX_UNCONFIRMED_CONNECTIONS: u32 = 256;

/// `is_first` is false for a connection that is opened anew during a pass.
pub fn greet(
    connection: &mut Connection,
    context: &GroupContext,
    is_first: bool,
    now: Instant,
    out: &mut Outbox,
) {
    let (target, group) = (&context.plan.target, &context.group);
    let commands = match (group.source, group.schedule) {
        (Source::Subscription, _) => {
            // In RESP3 the answer to SUBSCRIBE would be a push like any other.
            let without_hello = handshake(target, true)
                .into_iter()
                .filter(|words| words[0] != b"HELLO");
            without_hello
                .chain(subscriptions(context, connection.node))
                .collect()
        }
        (_, Schedule::Idle) => Vec::new(),
        _ => handshake(target, true),
    };
    for words in &commands {
        connection.send(&encode(target.protocol, words), Awaited::Greeting, now, out);
    }
    let is_in_crowd = is_first
        && group.load.connections > MAX_UNCONFIRMED_CONNECTIONS
        && group.schedule != Schedule::Idle;
    if is_in_crowd && context.answers_ping && commands.is_empty() && connection.tls.is_none() {
        connection.send(
            &encode(target.protocol, &[target.protocol.ping()]),
            Awaited::Ignored,
            now,
            out,
        );
    }
    connection.must_greet = false;
}

fn subscriptions(context: &GroupContext, node: usize) -> Vec<Vec<Vec<u8>>> {
    let workload = &context.plan.workload;
    let command = |words: &str, last: &[u8]| {
        let words = words.split(' ').map(str::as_bytes).chain([last]);
        words.map(<[u8]>::to_vec).collect()
    };
    let name = match workload.listen {
        Some(Listen::Invalidations) => {
            let prefix = workload.keys.prefix.as_bytes();
            return vec![
                command("HELLO", b"3"),
                command("CLIENT TRACKING ON BCAST PREFIX", prefix),
            ];
        }
        Some(Listen::Sharded) => "SSUBSCRIBE",
        _ => "SUBSCRIBE",
    };
    let channels = context.channels_at(node, &context.topology());
    let patterns = workload.patterns.iter();
    (channels.into_iter().map(|channel| command(name, channel)))
        .chain(patterns.map(|pattern| command("PSUBSCRIBE", pattern.as_bytes())))
        .collect()
}
