//! The commands that a load connection sends before any load.

use super::connection::{Awaited, Connection};
use crate::generator::GroupContext;
use crate::plan::line::{self, Piece};
use crate::plan::{Listen, Plan, Schedule, Source};
use crate::protocol::encode;
use crate::system::clock::Instant;
use crate::target::handshake::handshake;
use crate::workload::random::{Dice, below};
use crate::workload::{Outbox, Ticket};

/// More connections than this can overflow a server's listen queue. They still look open, and the
/// time until the server accepts them would count as latency, so each first waits for a reply.
const MAX_UNCONFIRMED_CONNECTIONS: u32 = 256;

/// `is_first` is false for a connection that is opened anew during a pass. `ticket` is its own, for any ids that it draws.
pub fn greet(
    connection: &mut Connection,
    ticket: Ticket,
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
        (_, Schedule::Idle) if target.on_connect.is_empty() => Vec::new(),
        _ => handshake(target, true),
    };
    for words in &commands {
        connection.send(&encode(target.protocol, words), Awaited::Greeting, now, out);
    }
    if target.subscriptions().next().is_some() {
        // They are answered by pushes, so a PING shows that they are in place.
        let subscriptions = own_subscriptions(&context.plan, ticket).into_iter();
        let commands = subscriptions.chain([vec![b"PING".into()]]);
        let bytes: Vec<_> = commands
            .flat_map(|words| encode(target.protocol, &words))
            .collect();
        connection.send(&bytes, Awaited::Greeting, now, out);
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

/// Each id in a channel's name is drawn evenly from the key space.
fn own_subscriptions(plan: &Plan, ticket: Ticket) -> Vec<Vec<Vec<u8>>> {
    let keys = &plan.workload.keys;
    let dice = Dice::new(plan.workload.seed, false).fork("channel", plan.load.own_part().index());
    let mut generator = dice.generator(ticket);
    let mut fill = |piece: Piece| match piece {
        Piece::Text(text) => text,
        Piece::Id { prefixed, .. } => {
            let (prefix, width) = (
                if prefixed { &keys.prefix } else { "" },
                if keys.padded { 12 } else { 0 },
            );
            format!(
                "{prefix}{:0width$}",
                keys.first + below(generator.bits(), keys.count)
            )
            .into()
        }
        other => line::write_word(&[other]).into(),
    };
    let mut words = |text| {
        let words = line::words(text).unwrap_or_default().into_iter();
        words
            .map(|word| word.into_iter().flat_map(&mut fill).collect())
            .collect()
    };
    plan.target.subscriptions().map(&mut words).collect()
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
