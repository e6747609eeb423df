//! A workload compiled for sending. Threads share it and never change it.

use std::ops::Range;
use std::sync::Arc;

use super::commands::{Lookup, Traits};
use super::field::{Draw, Field, Saved, render, to_bytes};
use super::random::{Dice, Ticket, below};
use super::rows::Scorer;
use super::template::Template;
use super::values::Values;
use crate::dataset::Loaded;
use crate::plan::Span;
use crate::protocol::parse_number;

#[derive(Debug)]
pub struct Program {
    pub operations: Vec<Op>,
    /// The steps of all operations, in order.
    pub commands: Vec<Command>,
    /// What is counted apart: each operation, or in a large mix the heaviest and then all the others.
    pub rows: Vec<Row>,
    /// What each stream is counted under: for recorded traffic its key pattern, or else a connection's rows.
    pub patterns: Vec<String>,
    pub values: Arc<Values>,
    pub loaded: Loaded,
    /// Each operation's weight added to those before it.
    pub(super) weight_ends: Vec<u64>,
    /// Absent when operations go in a cycle.
    pub(super) mix: Option<Dice>,
    /// The power of two that the longest operation's typical length rounds up to.
    pub(super) length_bits: u32,
    /// Constant values that the workload writes, which verification accepts too.
    pub literals: Vec<Vec<u8>>,
    /// Whether some operation has several keys, which only a hash tag keeps on one shard.
    pub needs_tags: bool,
    /// What subscribers listen to, and the mark of this run's messages and timestamps.
    pub channels: Vec<Vec<u8>>,
    pub mark: u32,
    /// A built-in test's command that the target's protocol lacks.
    pub unsupported: Option<String>,
    /// Whether its operations are consumers: each begins by blocking until a job comes.
    pub waits_for_jobs: bool,
    /// The longest that one operation may block for a job, and that one may pause.
    pub longest_wait: Span,
    pub longest_pause: Span,
    /// For producers and consumers of one queue, its key. Only the node that holds it takes their load.
    pub queue_key: Option<Vec<u8>>,
}

#[derive(Debug)]
pub struct Row {
    pub name: String,
    /// False if it may read, and no reply says whether a read found anything.
    pub tells_hits: bool,
}

#[derive(Debug, Clone)]
pub struct Op {
    pub name: String,
    /// The row that it is counted in.
    pub row: usize,
    /// Its steps among the program's commands.
    pub steps: Range<usize>,
    /// Whether a replica can serve it.
    pub read_only: bool,
    /// The key that decides which node it goes to.
    pub key: Option<Vec<Field>>,
    /// The first value of each reply that it saves.
    pub saved: Vec<Saved>,
    pub retry_aborted: bool,
    /// Whether its steps go together and their replies are only counted, so that many can be handled at once.
    pub is_plain: bool,
    /// All its steps, if it is plain and has several.
    pub joined: Option<Arc<Template>>,
    /// What it is counted as when it begins with a reply that was carried over. That one is never drawn.
    pub when_carried: Option<usize>,
}

#[derive(Debug)]
pub struct Command {
    /// In lower case, as the server's statistics name it.
    pub name: String,
    pub words: Vec<Vec<Field>>,
    pub template: Template,
    pub traits: Traits,
    /// False if its keys are a guess.
    pub is_known: bool,
    /// Whether it follows MULTI, up to and with EXEC.
    pub in_transaction: bool,
    /// Whether its transaction ends without EXEC, so that the server never runs it.
    pub is_discarded: bool,
    pub is_exec: bool,
    /// Where to send the operation again from, if this step is redirected.
    pub resume_at: usize,
    /// Whether it needs the replies to the steps before it.
    pub waits: bool,
    /// Send only if this saved reply is present, or only if it is absent.
    pub condition: Option<(usize, bool)>,
    pub save: Option<Save>,
    /// What to send when the server says that it lacks this step's script or function.
    pub reload: Vec<Vec<u8>>,
    pub check: Option<Check>,
    /// Set if its reply tells the recall.
    pub scorer: Option<Box<Scorer>>,
    /// Whether its reply shows that the server has taken a message or a timestamp.
    pub hands_over: bool,
    pub times_delivery: bool,
    /// How long it may block until a job comes.
    pub waits_for_job: Option<Span>,
    /// A pause after its reply, with a condition like the step's own.
    pub pause: Option<(Span, Option<(usize, bool)>)>,
}

#[derive(Debug)]
pub struct Save {
    pub slot: usize,
    /// The path to the element that is kept; empty for the whole reply.
    pub pick: Vec<usize>,
    pub until: Option<Vec<u8>>,
    /// To how many operations in a row it may be carried over.
    pub carry_limit: u64,
    /// Whether a later step adds to it.
    pub must_be_number: bool,
}

impl Program {
    /// Whether a server may rightly leave one of its commands unanswered for a while.
    pub fn blocks(&self) -> bool {
        self.longest_block() > Span::ZERO
    }

    /// The longest that the commands of one operation may block on purpose. A command in a transaction never blocks.
    pub fn longest_block(&self) -> Span {
        let of_operation = |operation| {
            let steps = self
                .steps(operation)
                .iter()
                .filter(|command| !command.in_transaction);
            steps
                .filter_map(|command| command.traits.blocks_for)
                .fold(Span::ZERO, |sum, time| sum + time)
        };
        self.operations
            .iter()
            .map(of_operation)
            .max()
            .unwrap_or_default()
    }
    /// Which operation a ticket stands for.
    #[inline]
    pub fn choose(&self, ticket: Ticket) -> usize {
        let [.., _, total] = self.weight_ends[..] else {
            return 0;
        };
        let point = self.mix.map_or_else(
            || ticket.index() % total,
            |dice| below(dice.roll(ticket), total),
        );
        self.weight_ends.partition_point(|&end| end <= point)
    }

    /// The operation of `first`, and for how many of the `count` tickets from there it stays the same.
    #[inline]
    pub fn choose_stretch(&self, first: Ticket, count: u64) -> (usize, u64) {
        let operation = self.choose(first);
        if self.operations.len() == 1 {
            return (operation, count);
        }
        (
            operation,
            (1..count)
                .find(|&step| self.choose(first.plus(step)) != operation)
                .unwrap_or(count),
        )
    }

    /// For a group that sends nothing, and receives what this program publishes.
    pub fn subscription(&self) -> Program {
        Program {
            operations: Vec::new(),
            commands: Vec::new(),
            rows: Vec::new(),
            patterns: Vec::new(),
            values: self.values.clone(),
            loaded: Loaded::default(),
            weight_ends: Vec::new(),
            mix: None,
            literals: Vec::new(),
            channels: self.channels.clone(),
            unsupported: None,
            queue_key: None,
            ..*self
        }
    }

    /// How many operations fit in about this many bytes.
    #[inline]
    pub fn operations_within(&self, bytes: usize) -> u64 {
        (bytes as u64 >> self.length_bits).max(1)
    }

    pub fn steps(&self, operation: &Op) -> &[Command] {
        &self.commands[operation.steps.clone()]
    }

    /// All that a plain operation sends.
    #[inline]
    pub fn template(&self, operation: usize) -> &Template {
        let operation = &self.operations[operation];
        operation
            .joined
            .as_deref()
            .unwrap_or(&self.commands[operation.steps.start].template)
    }

    pub fn may_write(&self) -> bool {
        let is_inert = |command: &Command| {
            command.traits.is_read_only()
                || command.is_transaction_control()
                || command.name == "ping"
        };
        !self.commands.iter().all(is_inert)
    }

    pub fn tells_hits(&self) -> bool {
        tells_hits(&self.commands)
    }
}

/// False if they may read, and no reply says whether a read found anything.
pub(super) fn tells_hits<'a>(commands: impl IntoIterator<Item = &'a Command> + Clone) -> bool {
    commands
        .clone()
        .into_iter()
        .any(|command| command.traits.lookup != Lookup::None)
        || !commands
            .into_iter()
            .any(|command| command.traits.hides_hits())
}

impl Op {
    /// Writes its routing key into `key`, if it has one.
    #[inline]
    pub fn write_key<'a>(&self, ticket: Ticket, key: &'a mut Vec<u8>) -> Option<&'a [u8]> {
        key.clear();
        render(self.key.as_ref()?, &Draw::of(ticket), key);
        Some(key)
    }
}

impl Command {
    /// One that stands alone, and whose reply is only counted.
    pub(super) fn new(name: String, template: Template, traits: Traits, is_known: bool) -> Command {
        Command {
            name,
            words: Vec::new(),
            template,
            traits,
            is_known,
            in_transaction: false,
            is_discarded: false,
            is_exec: false,
            resume_at: 0,
            waits: false,
            condition: None,
            save: None,
            reload: Vec::new(),
            check: None,
            scorer: None,
            hands_over: false,
            times_delivery: false,
            waits_for_job: None,
            pause: None,
        }
    }
    /// The command's words for one operation.
    pub fn arguments(&self, draw: &Draw) -> Vec<Vec<u8>> {
        self.words.iter().map(|word| to_bytes(word, draw)).collect()
    }

    pub fn keys<'a>(&'a self, draw: &'a Draw) -> impl Iterator<Item = Vec<u8>> + 'a {
        self.traits
            .keys
            .iter()
            .map(|&at| to_bytes(&self.words[at], draw))
    }

    /// Whether it only opens or closes a transaction.
    pub fn is_transaction_control(&self) -> bool {
        matches!(self.name.as_str(), "multi" | "exec")
    }

    /// Whether it is sent whatever came before, and nothing follows from its reply.
    pub(super) fn is_plain(&self) -> bool {
        !(self.needs_value() || self.is_exec || self.waits)
            && self.pause.is_none()
            && self.condition.is_none()
    }

    pub fn needs_value(&self) -> bool {
        self.save.is_some() || self.check.is_some() || self.scorer.is_some() || self.times_delivery
    }

    pub fn has_timestamp(&self) -> bool {
        let mut fields = self.words.iter().flatten();
        fields.any(|field| matches!(field, Field::Timestamp { .. }))
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Check {
    /// Each value read is the one that its key determines.
    Value,
    /// The reply moves by this much each time.
    Counter(i64),
}

impl Check {
    pub fn of(name: &str, words: &[Option<&[u8]>]) -> Option<Check> {
        let amount = || {
            words
                .get(2)
                .map_or(Some(1), |word| parse_number::<i64>((*word)?))
                .filter(|&by| by != 0)
        };
        match name {
            "get" | "mget" | "getex" | "getdel" | "hget" | "lindex" => Some(Check::Value),
            "incr" | "incrby" => amount().map(Check::Counter),
            "decr" | "decrby" => amount()?.checked_neg().map(Check::Counter),
            _ => None,
        }
    }
}
