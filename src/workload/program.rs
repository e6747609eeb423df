//! A workload compiled for sending. Threads share it and never change it.

use std::ops::Range;
use std::sync::Arc;

use super::commands::{Lifetimes, Lookup, Traits};
use super::field::{Draw, Saved, TemplateField, to_bytes};
use super::random::{Dice, Ticket, below};
use super::rows::Scorer;
use super::template::Template;
use super::values::Values;
use crate::dataset::Loaded;
use crate::plan::Span;
use crate::protocol::parse_number;

#[derive(Debug)]
pub struct Program {
    pub operations: Vec<CompiledOperation>,
    /// The steps of all operations, in order.
    pub commands: Vec<CompiledStep>,
    /// The rows of the report: one for each operation or, in a large mix, one for each of the heaviest and one for all
    /// the others.
    pub rows: Vec<ReportRow>,
    /// The names of a second breakdown of the counts: the key patterns of recorded traffic, or else each row for each
    /// connection. It is empty if there is no such breakdown.
    pub patterns: Vec<String>,
    pub values: Arc<Values>,
    pub loaded: Loaded,
    /// How the operations make keys expire.
    pub lifetimes: Lifetimes,
    /// Each operation's weight added to those before it.
    pub(super) weight_ends: Vec<u64>,
    /// The dice that choose each operation, or `None` when operations go in a cycle.
    pub(super) mix: Option<Dice>,
    /// The power of two that the longest operation's typical length rounds up to.
    pub(super) length_bits: u32,
    /// Constant values that the workload writes, which verification accepts too.
    pub literals: Vec<Vec<u8>>,
    /// Whether some operation has several keys, which only a hash tag keeps on one shard.
    pub needs_tags: bool,
    /// The channels that subscribers listen to.
    pub channels: Vec<Vec<u8>>,
    /// A number in this run's messages and timestamps that tells them from those of other runs.
    pub run_id: u32,
    /// A built-in test's command that the target's protocol lacks.
    pub unsupported: Option<String>,
    /// Whether the operations are consumers, each of which begins by blocking until a job comes.
    pub waits_for_jobs: bool,
    /// The longest that a consumer's first step may block for a job. Unlike [`Program::longest_block`], it leaves out
    /// other steps that block, such as WAIT.
    pub longest_job_wait: Span,
    /// The longest that the pauses of one operation add up to.
    pub longest_pause: Span,
    /// The key of the queue, for its producers and consumers. Only the node that holds the key takes their load.
    pub queue_key: Option<Vec<u8>>,
}

#[derive(Debug)]
pub struct ReportRow {
    pub name: String,
    /// False if the row's commands may read, and no reply says whether a read found anything.
    pub tells_hits: bool,
}

/// One operation of the mix: a command, or a sequence of commands that is timed as one.
#[derive(Debug, Clone)]
pub struct CompiledOperation {
    pub name: String,
    /// The index of the report's row in which the operation is counted.
    pub row: usize,
    /// The indexes of the operation's steps among the program's commands.
    pub steps: Range<usize>,
    /// Whether a replica can serve the operation.
    pub read_only: bool,
    /// The key that decides which node the operation goes to.
    pub key: Option<Arc<Template>>,
    /// The initial value of each reply that the operation saves.
    pub saved: Vec<Saved>,
    pub retry_aborted: bool,
    /// Whether the steps are sent together and nothing is kept of their replies, so that many operations can be
    /// handled at once.
    pub is_plain: bool,
    /// One template for all the steps, if the operation is plain and has several.
    pub joined: Option<Arc<Template>>,
    /// The index of the operation that this one is counted as when it begins with a reply that was carried over. That
    /// operation is never drawn.
    pub when_carried: Option<usize>,
}

#[derive(Debug)]
pub struct CompiledStep {
    /// The command's name in lower case, as the server's statistics give it.
    pub name: String,
    pub words: Vec<Vec<TemplateField>>,
    pub template: Template,
    pub traits: Traits,
    /// Whether the command table has the command. If not, its keys are a guess.
    pub is_known: bool,
    /// Whether the command comes after MULTI, up to and including EXEC.
    pub in_transaction: bool,
    /// Whether the command's transaction ends without EXEC, so that the server never runs the command.
    pub is_discarded: bool,
    pub is_exec: bool,
    /// Where to send the operation again from, if this step is redirected.
    pub resume_at: usize,
    /// Whether the command is held back until the steps before it have their replies.
    pub waits: bool,
    /// The slot of a saved reply, and whether that reply must be a hit or a miss for the command to be sent.
    pub condition: Option<(usize, bool)>,
    pub save: Option<Save>,
    /// What to send when the server says that it lacks this step's script or function.
    pub reload: Vec<Vec<u8>>,
    pub check: Option<Check>,
    /// The scorer of the command's replies, if recall is measured from them.
    pub scorer: Option<Box<Scorer>>,
    /// Whether the command's reply shows that the server has taken a message or a timestamp.
    pub hands_over: bool,
    pub times_delivery: bool,
    /// How long the command may block until a job comes, if it is a consumer's first step.
    pub waits_for_job: Option<Span>,
    /// A pause after the command's reply, with a condition of the same form as `condition`.
    pub pause: Option<(Span, Option<(usize, bool)>)>,
}

/// How a step's reply is kept for later steps.
#[derive(Debug)]
pub struct Save {
    pub slot: usize,
    /// The path to the element that is kept; empty for the whole reply.
    pub pick: Vec<usize>,
    /// The step is repeated until its saved reply has this value.
    pub until: Option<Vec<u8>>,
    /// The most operations in a row to which the saved reply may be carried over.
    pub carry_limit: u64,
    /// Whether a later step adds to the saved reply.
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
        self.choose_stretch(ticket, 1).0
    }

    /// The operation of `first`, and for how many of the `count` tickets from there it stays the same.
    #[inline]
    pub fn choose_stretch(&self, first: Ticket, count: u64) -> (usize, u64) {
        let [.., _, total] = self.weight_ends[..] else {
            return (0, count);
        };
        let point = |step| {
            let ticket = first.plus(step);
            self.mix.map_or_else(
                || ticket.index() % total,
                |dice| below(dice.roll(ticket), total),
            )
        };
        let first_point = point(0);
        let operation = self.weight_ends.partition_point(|&end| end <= first_point);
        let start = operation
            .checked_sub(1)
            .map_or(0, |before| self.weight_ends[before]);
        let points = start..self.weight_ends[operation];
        let other = (1..count).find(|&step| !points.contains(&point(step)));
        (operation, other.unwrap_or(count))
    }

    /// Returns the program for a group that sends nothing, and receives what this program publishes.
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

    pub fn steps(&self, operation: &CompiledOperation) -> &[CompiledStep] {
        &self.commands[operation.steps.clone()]
    }

    /// The template for everything that a plain operation sends.
    #[inline]
    pub fn template(&self, operation: usize) -> &Template {
        let operation = &self.operations[operation];
        operation
            .joined
            .as_deref()
            .unwrap_or(&self.commands[operation.steps.start].template)
    }

    pub fn may_write(&self) -> bool {
        let is_inert = |command: &CompiledStep| {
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

/// Returns false if the commands may read, and no reply says whether a read found anything.
pub(super) fn tells_hits<'a>(commands: impl IntoIterator<Item = &'a CompiledStep> + Clone) -> bool {
    commands
        .clone()
        .into_iter()
        .any(|command| command.traits.lookup != Lookup::None)
        || !commands
            .into_iter()
            .any(|command| command.traits.hides_hits())
}

impl CompiledStep {
    /// Makes a command that stands alone, and whose reply is only counted.
    pub(super) fn new(
        name: String,
        template: Template,
        traits: Traits,
        is_known: bool,
    ) -> CompiledStep {
        CompiledStep {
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

    /// Whether the command only opens or closes a transaction.
    pub fn is_transaction_control(&self) -> bool {
        matches!(self.name.as_str(), "multi" | "exec")
    }

    /// Whether the command is sent whatever came before, and nothing is kept of its reply.
    pub(super) fn is_plain(&self) -> bool {
        !(self.keeps_value() || self.waits) && self.pause.is_none() && self.condition.is_none()
    }

    pub fn needs_value(&self) -> bool {
        self.keeps_value() || self.check == Some(Check::Value)
    }

    /// Whether something in the command's reply is remembered, and not only counted or compared.
    fn keeps_value(&self) -> bool {
        self.save.is_some()
            || self.scorer.is_some()
            || self.times_delivery
            || matches!(self.check, Some(Check::Counter(_)))
    }

    pub fn has_timestamp(&self) -> bool {
        let mut fields = self.words.iter().flatten();
        fields.any(|field| matches!(field, TemplateField::Timestamp { .. }))
    }
}

/// What verification checks in a command's reply.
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
