//! The commands that a load connection sends before any load.

use super::connection::Connection;
use super::flights::Awaited;
use crate::generator::GroupContext;
use crate::plan::line::{self, Piece};
use crate::plan::{KeySpace, Listen, Protocol, Schedule, Subscribers};
use crate::protocol::encode;
use crate::system::clock::Instant;
use crate::target::handshake::handshake;
use crate::workload::random::{Dice, below};
use crate::workload::{Outbox, Ticket};

/// More connections than this can overflow a server's listen queue. They still look open, and the
/// time until the server accepts them would count as latency, so each first waits for a reply.
const MAX_UNCONFIRMED_CONNECTIONS: u32 = 256;

/// The words of one command.
type GreetingCommand = Vec<Vec<u8>>;

pub struct Greeter {
    protocol: Protocol,
    /// Whether connections log in. Idle ones do only if the user gave them commands to send, or stages.
    logs_in: bool,
    /// Set if the connections are subscribers.
    subscribers: Option<Subscribers>,
    /// The subscriptions among the user's commands for each new connection. Their channels may hold ids.
    user_subscriptions: Vec<String>,
    keys: KeySpace,
    dice: Dice,
    /// Whether the first connections send a PING if they have nothing else to wait for.
    confirms_connections: bool,
    /// Whether every connection sends that PING, so that one in a storm counts as open only once the server has taken it.
    always_confirms: bool,
}

impl Greeter {
    pub fn new(context: &GroupContext) -> Greeter {
        let target = &context.target;
        let group = &context.group;
        let is_subscriber = context.subscription().is_some();
        let is_idle = group.schedule == Schedule::Idle;
        let has_stages = group.load.has_connection_stages();

        Greeter {
            protocol: target.protocol,
            logs_in: is_subscriber || !is_idle || has_stages || !target.on_connect.is_empty(),
            subscribers: context.subscription().cloned(),
            user_subscriptions: target.subscriptions().map(String::from).collect(),
            keys: group.data.keys.clone(),
            dice: Dice::new(group.data.seed, false).fork("channel", context.part().index()),
            confirms_connections: group.load.connections > MAX_UNCONFIRMED_CONNECTIONS
                && !is_idle
                && context.run.answers_ping,
            always_confirms: has_stages && context.run.answers_ping,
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
        // The handshake is made anew for each connection, as a password file may have changed.
        let mut commands = if self.logs_in {
            handshake(&context.target, true)
        } else {
            Vec::new()
        };
        if let Some(subscribers) = &self.subscribers {
            // In RESP3 the answer to SUBSCRIBE would be a push like any other.
            commands.retain(|words| words[0] != b"HELLO");
            commands.extend(self.subscriptions(subscribers, context, connection.node));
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
        let confirms = self.always_confirms
            || (is_first && self.confirms_connections && !connection.opening.has_tls);
        if confirms && commands.is_empty() {
            let ping = encode(self.protocol, &[self.protocol.ping()]);
            connection.send(&ping, Awaited::Ignored, now, out);
        }
        connection.opening.greeted_at = now;
        connection.opening.has_login = connection.awaited().is_some();
        connection.must_greet = false;
    }

    /// Each id in a channel's name is drawn evenly from the key space.
    fn draw_user_subscriptions(&self, ticket: Ticket) -> Vec<GreetingCommand> {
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
    fn subscriptions(
        &self,
        subscribers: &Subscribers,
        context: &GroupContext,
        node: usize,
    ) -> Vec<GreetingCommand> {
        let command = |words: &str, last: &[u8]| {
            let words = words.split(' ').map(str::as_bytes).chain([last]);
            words.map(<[u8]>::to_vec).collect()
        };
        let name = match subscribers.listen {
            Listen::Invalidations => {
                let prefix = self.keys.prefix.as_bytes();
                return vec![
                    command("HELLO", b"3"),
                    command("CLIENT TRACKING ON BCAST PREFIX", prefix),
                ];
            }
            Listen::Sharded => "SSUBSCRIBE",
            Listen::Channels => "SUBSCRIBE",
        };
        let channels = context.channels_at(node, &context.topology());
        let to_channels = channels.into_iter().map(|channel| command(name, channel));
        let to_patterns = subscribers
            .patterns
            .iter()
            .map(|pattern| command("PSUBSCRIBE", pattern.as_bytes()));
        to_channels.chain(to_patterns).collect()
    }
}
