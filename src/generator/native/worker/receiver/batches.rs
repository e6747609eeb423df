//! Reads the replies to a batch together, for as long as they are what a batch expects.
//!
//! The first reply that needs more care is left unread. Its operation then leaves the batch to become an execution.

use super::super::links::Connection;
use crate::generator::meter::Batch;
use crate::protocol::{Kind, WholeReply};
use crate::workload::commands::Lookup;
use crate::workload::verify::holds_own_values;
use crate::workload::{CompiledStep, Draw, Program};

/// Operations of a batch that succeeded, one after the other.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Successes {
    pub count: u64,
    pub bytes: u64,
    /// Hits and misses.
    pub found: (u64, u64),
    /// How many replies held values that were verified.
    pub verified: u64,
    /// The number of values in the replies that nobody looked at, and the bytes of those replies.
    pub skipped: (u64, u64),
}

impl Successes {
    /// Adds `times` replies like this one to a step.
    #[inline(always)]
    fn add(&mut self, step: &CompiledStep, lookup: Lookup, whole: &WholeReply, times: u64) {
        let (hits, misses) = lookup.hits_and_misses(&whole.reply);
        let bytes = whole.length as u64 * times;
        self.bytes += bytes;
        self.found = (self.found.0 + hits * times, self.found.1 + misses * times);
        if step.check.is_some() {
            self.verified += u64::from(whole.reply.holds_value());
        } else if whole.reply.depth < 2 {
            self.skipped = (
                self.skipped.0 + whole.reply.values().max(1) * times,
                self.skipped.1 + bytes,
            );
        }
    }
}

/// Whether a reply to this step shows that the command did its work.
#[inline(always)]
fn is_success(step: &CompiledStep, whole: &WholeReply) -> bool {
    match whole.reply.kind {
        Kind::Scalar | Kind::Aggregate => true,
        Kind::Null => !step.is_exec,
        Kind::Error | Kind::Push => false,
    }
}

/// Counts the operations that `bytes` begin by answering with success. `batch` is the connection's oldest flight.
#[inline]
pub fn successes(
    program: &Program,
    connection: &Connection,
    batch: &Batch,
    bytes: &[u8],
) -> Successes {
    match program.steps(&program.operations[batch.operation]) {
        [only] if only.check.is_none() => of_single_commands(only, connection, batch, bytes),
        _ => one_by_one(program, connection, batch, bytes),
    }
}

/// Counts commands whose replies are not looked at, so that those alike can be skipped together.
#[inline(always)]
fn of_single_commands(
    step: &CompiledStep,
    connection: &Connection,
    batch: &Batch,
    bytes: &[u8],
) -> Successes {
    let recorded = connection.flights.oldest_command();
    let lookup = recorded.map_or(step.traits.lookup, |command| {
        command.lookup(step.traits.lookup)
    });
    let refills = recorded.is_some_and(|command| command.refills);
    let mut successes = Successes::default();
    while successes.count < batch.count
        && let rest = &bytes[successes.bytes as usize..]
        && let Some(whole) = connection.reader.whole_reply(rest)
        && is_success(step, &whole)
        && !(refills && lookup.hits_and_misses(&whole.reply).1 > 0)
    {
        let times = whole.count_alike(rest, batch.count - successes.count);
        successes.add(step, lookup, &whole, times);
        successes.count += times;
    }
    successes
}

/// Counts sequences, and commands whose replies are verified.
fn one_by_one(
    program: &Program,
    connection: &Connection,
    batch: &Batch,
    bytes: &[u8],
) -> Successes {
    let steps = program.steps(&program.operations[batch.operation]);
    let mut complete = Successes::default();
    while complete.count < batch.count {
        let mut next = complete;
        for step in steps {
            let rest = &bytes[next.bytes as usize..];
            let verifies = |whole: &WholeReply| {
                let draw = Draw {
                    ticket: connection.flights.ticket_in(batch, complete.count),
                    ..batch.draw()
                };
                !whole.reply.holds_value()
                    || holds_own_values(program, step, &draw, &rest[..whole.length])
            };
            match connection.reader.whole_reply(rest) {
                Some(whole)
                    if is_success(step, &whole) && (step.check.is_none() || verifies(&whole)) =>
                {
                    next.add(step, step.traits.lookup, &whole, 1)
                }
                _ => return complete,
            }
        }
        next.count += 1;
        complete = next;
    }
    complete
}
