//! The commands that a load connection sends before any load.

use super::connection::{Awaited, Connection};
use crate::generator::GroupContext;
use crate::plan::line::{self, Piece};
use crate::plan::{KeySpace, Listen, Protocol, Schedule};
use crate::protocol::encode;
use crate::system::clock::Instant;
use crate::target::handshake::handshake;
use crate::workload::random::{Dice, below};
use crate::workload::{Outbox, Ticket};

/// More connections than this can overflow a server's listen queue. They still look open, and the
/// time until the server accepts them would count as latency, so each first waits for a reply.
const MAX_UNCONFIRMED_CONNECTIONS: u32 = 256;

/// The words of one command.
type Words = Vec<Vec<u8>>;

pub struct Greeter {
    protocol: Protocol,
    handshake: Vec<Words>,
    is_subscriber: bool,
    listen: Option<Listen>,
    /// The channel patterns that a subscriber listens to.
    patterns: Vec<String>,
    /// The subscriptions among the user's commands for each new connection. Their channels may hold ids.
    user_subscriptions: Vec<String>,
    keys: KeySpace,
    dice: Dice,
    /// Whether the first connections send a PING if they have nothing else to wait for.
    confirms_connections: bool,
}

impl Greeter {
    pub fn new(context: &GroupContext) -> Greeter {
        let plan = &context.plan;
        let group = &context.group;
        let is_subscriber = group.source.subscribes();
        let is_idle = group.schedule == Schedule::Idle;
        let mut commands = handshake(&plan.target, true);
        if is_subscriber {
            // In RESP3 the answer to SUBSCRIBE would be a push like any other.
            commands.retain(|words| words[0] != b"HELLO");
        } else if is_idle && plan.target.on_connect.is_empty() {
            commands.clear();
        }
        Greeter {
            protocol: plan.target.protocol,
            handshake: commands,
            is_subscriber,
            listen: plan.workload.listen,
            patterns: plan.workload.patterns.clone(),
            user_subscriptions: plan.target.subscriptions().map(String::from).collect(),
            keys: plan.workload.keys.clone(),
            dice: Dice::new(plan.workload.seed, false)
                .fork("channel", plan.load.own_part().index()),
            confirms_connections: group.load.connections > MAX_UNCONFIRMED_CONNECTIONS
                && !is_idle
                && context.answers_ping,
        }
    }

    /// `ticket` draws the ids in the connection's channel names. `is_first` is false for a connection
    /// that is opened again during a pass.
    pub fn greet(
        &self,
        connection: &mut Connection,
        ticket: Ticket,
        context: &GroupContext,
        is_first: bool,
        now: Instant,
        out: &mut Outbox,
    ) {
        let mut commands = self.handshake.clone();
        if self.is_subscriber {
            commands.extend(self.subscriptions(context, connection.node));
        }
        for words in &commands {
            connection.send(&encode(self.protocol, words), Awaited::Greeting, now, out);
        }
        if !self.user_subscriptions.is_empty() {
            // Subscriptions are answered by pushes, so a PING shows that they are in place.
            let mut subscriptions = self.draw_user_subscriptions(ticket);
            subscriptions.push(vec![b"PING".into()]);
            let bytes: Vec<_> = subscriptions
                .iter()
                .flat_map(|words| encode(self.protocol, words))
                .collect();
            connection.send(&bytes, Awaited::Greeting, now, out);
        }
        if is_first && self.confirms_connections && commands.is_empty() && connection.tls.is_none()
        {
            let ping = encode(self.protocol, &[self.protocol.ping()]);
            connection.send(&ping, Awaited::Ignored, now, out);
        }
        connection.must_greet = false;
    }

    /// Each id in a channel's name is drawn evenly from the key space.
    fn draw_user_subscriptions(&self, ticket: Ticket) -> Vec<Words> {
        let keys = &self.keys;
        let mut generator = self.dice.generator(ticket);
        let mut fill = |piece: Piece| match piece {
            Piece::Text(text) => text,
            Piece::Id { prefixed, .. } => {
                let prefix = if prefixed { &keys.prefix } else { "" };
                let width = if keys.padded { 12 } else { 0 };
                let id = keys.first + below(generator.bits(), keys.count);
                format!("{prefix}{id:0width$}").into()
            }
            other => line::write_word(&[other]).into(),
        };
        let mut commands = Vec::new();
        for text in &self.user_subscriptions {
            let words = line::words(text).unwrap_or_default().into_iter();
            commands.push(
                words
                    .map(|word| word.into_iter().flat_map(&mut fill).collect())
                    .collect(),
            );
        }
        commands
    }

    /// The commands with which a subscriber asks this node for the run's messages.
    fn subscriptions(&self, context: &GroupContext, node: usize) -> Vec<Words> {
        let command = |words: &str, last: &[u8]| {
            let words = words.split(' ').map(str::as_bytes).chain([last]);
            words.map(<[u8]>::to_vec).collect()
        };
        let name = match self.listen {
            Some(Listen::Invalidations) => {
                let prefix = self.keys.prefix.as_bytes();
                return vec![
                    command("HELLO", b"3"),
                    command("CLIENT TRACKING ON BCAST PREFIX", prefix),
                ];
            }
            Some(Listen::Sharded) => "SSUBSCRIBE",
            _ => "SUBSCRIBE",
        };
        let channels = context.channels_at(node, &context.topology());
        let to_channels = channels.into_iter().map(|channel| command(name, channel));
        let to_patterns = self
            .patterns
            .iter()
            .map(|pattern| command("PSUBSCRIBE", pattern.as_bytes()));
        to_channels.chain(to_patterns).collect()
    }
}
