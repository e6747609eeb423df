//! Reads the replies to a batch together, for as long as each is complete and shows success.
//!
//! The first reply that needs more care is left unread. Its operation then leaves the batch to become an execution.

use super::super::links::Connection;
use crate::generator::meter::Batch;
use crate::protocol::{Kind, Reply, WholeReply};
use crate::workload::commands::Lookup;
use crate::workload::verify::holds_own_values;
use crate::workload::{CompiledStep, Draw, Program, Stretch};

/// The sums of some operations that succeeded.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Successes {
    pub count: u64,
    pub bytes: u64,
    pub hits: u64,
    pub misses: u64,
    /// How many replies held values that were verified.
    pub verified: u64,
    /// The number of values in flat replies that nobody looked at, and the bytes of those replies.
    pub skipped_values: u64,
    pub skipped_bytes: u64,
}

impl Successes {
    /// Counts `times` replies of this length to one step of an operation.
    #[inline(always)]
    pub fn add_replies(
        &mut self,
        step: &CompiledStep,
        lookup: Lookup,
        reply: &Reply,
        length: u64,
        times: u64,
    ) {
        let (hits, misses) = lookup.hits_and_misses(reply);
        self.bytes += length * times;
        self.hits += hits * times;
        self.misses += misses * times;
        if step.check.is_some() {
            self.verified += u64::from(reply.holds_value()) * times;
        } else if reply.depth < 2 {
            self.skipped_values += reply.values().max(1) * times;
            self.skipped_bytes += length * times;
        }
    }

    #[inline(always)]
    fn add(&mut self, other: &Successes) {
        self.count += other.count;
        self.bytes += other.bytes;
        self.hits += other.hits;
        self.misses += other.misses;
        self.verified += other.verified;
        self.skipped_values += other.skipped_values;
        self.skipped_bytes += other.skipped_bytes;
    }
}

/// The successes that one read brought for a batch, by kind of operation. Each kind is then recorded once.
#[derive(Default)]
pub struct SuccessesByKind {
    by_operation: Vec<Successes>,
    /// The indexes of the operations that have at least one success in `by_operation`.
    operations: Vec<usize>,
}

impl SuccessesByKind {
    #[inline(always)]
    pub fn add(&mut self, operation: usize, successes: &Successes) {
        if operation >= self.by_operation.len() {
            self.by_operation
                .resize(operation + 1, Successes::default());
        }
        let sums = &mut self.by_operation[operation];
        if sums.count == 0 {
            self.operations.push(operation);
        }
        sums.add(successes);
    }

    /// Takes out one kind of operation, with its successes.
    #[inline]
    pub fn pop(&mut self) -> Option<(usize, Successes)> {
        let operation = self.operations.pop()?;
        Some((operation, std::mem::take(&mut self.by_operation[operation])))
    }
}

/// Whether the next operation of a connection's oldest batch must become an execution before its reply is read by
/// itself. A single command that is only counted stays in its batch, unless its reply turns out to hold an error.
#[inline]
pub fn needs_execution(program: &Program, connection: &Connection, batch: &Batch) -> bool {
    match program.steps(&program.operations[batch.operation]) {
        [only] => {
            only.needs_value() || only.is_exec || connection.flights.oldest_command().is_some()
        }
        _ => true,
    }
}

/// Matches received bytes to the batch that they answer, which must be the oldest one in flight on the connection.
pub struct BatchReplies<'a> {
    pub program: &'a Program,
    pub connection: &'a Connection,
    pub batch: &'a Batch,
    pub bytes: &'a [u8],
}

impl BatchReplies<'_> {
    /// Adds up the operations that the bytes begin by answering with success. Returns the sums over all kinds.
    #[inline]
    pub fn count_successes(mut self, by_kind: &mut SuccessesByKind) -> Successes {
        let mut all = Successes::default();
        for index in 0.. {
            let stretch = self.connection.flights.stretch_in(self.batch, index);
            let successes = match self
                .program
                .steps(&self.program.operations[stretch.operation])
            {
                [only] if only.check.is_none() => self.of_single_commands(only, stretch),
                steps => self.one_by_one(steps, stretch, all.count),
            };
            if successes.count > 0 {
                by_kind.add(stretch.operation, &successes);
                all.add(&successes);
                self.bytes = &self.bytes[successes.bytes as usize..];
            }
            if successes.count < stretch.count || all.count == self.batch.count {
                break;
            }
        }
        all
    }

    /// The reply that begins at this byte, if it is whole and shows that the step did its work.
    #[inline(always)]
    fn success_at(&self, at: u64, step: &CompiledStep) -> Option<WholeReply> {
        let whole = self
            .connection
            .reader
            .scanner()
            .whole_reply(&self.bytes[at as usize..])?;
        let is_success = match whole.reply.kind {
            Kind::Scalar | Kind::Aggregate => true,
            Kind::Null => !step.is_exec,
            Kind::Error | Kind::Push => false,
        };
        is_success.then_some(whole)
    }

    /// Counts commands whose replies are not looked at, so that those alike can be skipped together.
    #[inline(always)]
    fn of_single_commands(&self, step: &CompiledStep, stretch: Stretch) -> Successes {
        let recorded = self.connection.flights.oldest_command();
        let lookup = recorded.map_or(step.traits.lookup, |command| {
            command.lookup(step.traits.lookup)
        });
        let refills = recorded.is_some_and(|command| command.refills);
        let mut successes = Successes::default();
        while successes.count < stretch.count
            && let Some(whole) = self.success_at(successes.bytes, step)
            && !(refills && lookup.hits_and_misses(&whole.reply).1 > 0)
        {
            let rest = &self.bytes[successes.bytes as usize..];
            let times = whole.count_alike(rest, stretch.count - successes.count);
            successes.add_replies(step, lookup, &whole.reply, whole.length as u64, times);
            successes.count += times;
        }
        successes
    }

    /// Counts sequences, and commands whose replies are verified. `before` operations of the batch precede the stretch.
    fn one_by_one(&self, steps: &[CompiledStep], stretch: Stretch, before: u64) -> Successes {
        let mut complete = Successes::default();
        while complete.count < stretch.count {
            let mut next = complete;
            for step in steps {
                let Some(whole) = self.success_at(next.bytes, step) else {
                    return complete;
                };
                if step.check.is_some() && whole.reply.holds_value() {
                    let draw = Draw {
                        ticket: self
                            .connection
                            .flights
                            .ticket_in(self.batch, before + complete.count),
                        ..self.batch.draw()
                    };
                    let reply = &self.bytes[next.bytes as usize..][..whole.length];
                    if !holds_own_values(self.program, step, &draw, reply) {
                        return complete;
                    }
                }
                next.add_replies(
                    step,
                    step.traits.lookup,
                    &whole.reply,
                    whole.length as u64,
                    1,
                );
            }
            next.count += 1;
            complete = next;
        }
        complete
    }
}
