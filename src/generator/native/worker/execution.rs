//! One execution of an operation that needs state of its own: a sequence, or an operation that is sent again.
//!
//! Plain operations need none, and stay in a [`Batch`].

use std::mem::take;

use super::reader::Received;
use crate::generator::meter::{Attempt, Batch, Meter};
use crate::plan::Span;
use crate::protocol::{Kind, Value, parse_number, preview};
use crate::results::ErrorKind;
use crate::system::clock::Instant;
use crate::traffic::feed::Encoded;
use crate::workload::commands::{Lookup, Traits};
use crate::workload::field::Saved;
use crate::workload::program::Save;
use crate::workload::{CompiledStep, Draw, Program, Ticket};

#[derive(Debug, Default)]
pub struct Execution {
    pub ticket: Ticket,
    pub operation: usize,
    /// When the operation was due or, in a closed loop, sent.
    pub start: Instant,
    /// How late the generator sent it.
    pub late: Span,
    /// How long its replies have lain unread, and its later steps have waited for the generator.
    pub unread: Span,
    /// When its next steps could be sent, if it is on a schedule and they wait for the generator.
    pub ready_at: Option<Instant>,
    /// When the first attempt was sent.
    pub sent: Instant,
    pub next_step: usize,
    pub saved: Vec<Saved>,
    pub attempts: u32,
    /// Whether ASKING goes before each step, after an ASK redirect.
    pub is_asking: bool,
    /// Whether the script, function or consumer group that the server lacked goes before the next steps.
    pub must_reload: bool,
    pub was_aborted: bool,
    /// Whether this is a consumer that has no job yet. It counts as an operation only once it has one.
    pub is_waiting: bool,
    /// The pause to take before the next step.
    pub pause: Option<Span>,
    /// The time spent in pauses, which is no part of the latency.
    pub paused: Span,
    pub recorded: Option<Box<RecordedOperation>>,
    pub refill: Refill,
    pub hits: u64,
    pub misses: u64,
    pub error: Option<StepError>,
    /// The error behind the latest retry, in case that is given up.
    pub retried_for: Vec<u8>,
}

/// A recorded operation that holds its own bytes, so that it can be sent again.
#[derive(Debug, Clone)]
pub struct RecordedOperation {
    pub commands: Vec<Encoded>,
    pub bytes: Vec<u8>,
}

/// How far a replay's lookup has come in storing again the keys that it missed.
#[derive(Debug, Default)]
pub enum Refill {
    #[default]
    None,
    /// The lookup has missed, and these stores are to follow.
    Due(Box<RecordedOperation>),
    /// The stores have taken the place of the lookup in `recorded`.
    Begun,
}

/// The first thing that went wrong among steps sent together.
#[derive(Debug)]
pub struct StepError {
    pub kind: ErrorKind,
    pub text: Vec<u8>,
    pub command: usize,
    /// A retry is ruled out once another step has taken effect that it would repeat.
    pub can_retry: bool,
}

/// What becomes of an execution when every step sent so far is answered.
#[derive(Debug)]
pub enum Next {
    Continue,
    Refill,
    Succeed,
    StartOver,
    Fail(StepError),
}

impl Execution {
    pub fn new(program: &Program, batch: Batch, sent: Instant) -> Execution {
        let operation = &program.operations[batch.operation];
        Execution {
            ticket: batch.ticket,
            operation: batch.operation,
            start: batch.start,
            late: batch.late,
            sent,
            next_step: operation.steps.start,
            saved: operation.saved.clone(),
            is_waiting: program.waits_for_jobs,
            ..Execution::default()
        }
    }

    pub fn as_batch(&self) -> Batch {
        Batch {
            operation: self.operation,
            ticket: self.ticket,
            count: 1,
            start: self.start,
            late: self.late,
        }
    }

    pub fn attempt(&self) -> Attempt {
        Attempt {
            batch: self.as_batch(),
            sent: self.sent,
            found: (self.hits, self.misses),
            is_waiting: self.is_waiting,
        }
    }

    /// Counts a retry that is given up.
    pub fn abandon(self, meter: &mut Meter) {
        meter.abandoned(self.attempt(), &self.retried_for);
    }

    pub fn draw(&self) -> Draw<'_> {
        Draw {
            saved: &self.saved,
            ..self.as_batch().draw()
        }
    }

    pub fn wants(&self, command: &CompiledStep) -> bool {
        self.meets(command.condition)
    }

    pub fn meets(&self, condition: Option<(usize, bool)>) -> bool {
        condition.is_none_or(|(slot, present)| self.saved[slot].is_some() == present)
    }

    /// Leaves the time before `at` out of the latency, as a consumer had nothing to do in it.
    pub fn begin_at(&mut self, at: Instant) {
        self.sent = self.sent.max(at);
        self.start = self.sent;
    }

    pub fn skip_unwanted_steps(&mut self, program: &Program) {
        let end = program.operations[self.operation].steps.end;
        self.next_step = (self.next_step..end)
            .find(|&step| self.wants(&program.commands[step]))
            .unwrap_or(end);
    }

    /// Takes in the reply to a step, whose error text is `error` if it holds one. Returns false if the
    /// execution has failed, so that the reply is of no further use.
    pub fn take_reply(
        &mut self,
        program: &Program,
        step: usize,
        received: &Received,
        error: &[u8],
    ) -> bool {
        let command = &program.commands[step];
        let reply = &received.reply;
        if reply.holds_error {
            // An error inside an array comes from a command that did run.
            let can_retry = reply.kind == Kind::Error;
            let kind = ErrorKind::of_reply(error);
            self.error.get_or_insert_with(|| StepError {
                kind,
                text: error.into(),
                command: step,
                can_retry,
            });
            return false;
        }
        if let Some(error) = &mut self.error {
            let is_harmless =
                command.traits.is_read_only() || matches!(command.name.as_str(), "multi" | "watch");
            error.can_retry &= is_harmless || (command.in_transaction && !command.is_exec);
            return false;
        }
        self.was_aborted |= command.is_exec && reply.kind == Kind::Null;
        let lookup = match &self.recorded {
            Some(recorded) => recorded.commands[0].lookup(command.traits.lookup),
            None => command.traits.lookup,
        };
        let (hits, misses) = lookup.hits_and_misses(reply);
        self.hits += hits;
        self.misses += misses;
        true
    }

    /// The recorded lookup and its bytes, if its keys are to be stored again when they miss.
    pub fn refilling_lookup(&self) -> Option<(&Encoded, &[u8])> {
        let recorded = self.recorded.as_ref()?;
        recorded.commands[0]
            .refills
            .then(|| (&recorded.commands[0], &recorded.bytes[..]))
    }

    /// Makes the stores that are due the next steps, and counts the whole in their row. The hits and misses stay in
    /// the row of the lookup. Returns the first store with its bytes.
    pub fn begin_refill(&mut self, meter: &mut Meter) -> Option<(&Encoded, &[u8])> {
        let Refill::Due(stores) = std::mem::replace(&mut self.refill, Refill::Begun) else {
            return None;
        };
        meter.found(
            self.as_batch(),
            (take(&mut self.hits), take(&mut self.misses)),
        );
        self.operation = stores.commands[0].operation.into();
        self.attempts = 0;
        let stores = self.recorded.insert(stores);
        Some((&stores.commands[0], &stores.bytes))
    }

    pub fn save(&mut self, save: &Save, traits: &Traits, step: usize, value: Value) {
        let saved = match value {
            Value::Bulk(bytes) if save.pick.is_empty() => Some(bytes),
            _ => pick(&value, &save.pick, traits).and_then(saved_form),
        };
        if save.must_be_number
            && let Some(text) = &saved
            && parse_number::<i64>(text).is_none()
        {
            let text = format!(
                "a step adds to the reply \"{}\", which is not a whole number",
                preview(text)
            );
            self.fail(ErrorKind::NotANumber, text, step);
        }
        if save.until.is_some() && saved.is_some() && saved != save.until {
            self.next_step = step;
        }
        self.saved[save.slot] = saved;
    }

    pub fn fail(&mut self, kind: ErrorKind, text: String, command: usize) {
        self.error.get_or_insert(StepError {
            kind,
            text: text.into(),
            command,
            can_retry: false,
        });
    }

    pub fn next(&mut self, program: &Program) -> Next {
        let operation = &program.operations[self.operation];
        self.skip_unwanted_steps(program);
        match self.error.take() {
            Some(error) => Next::Fail(error),
            None if self.was_aborted && operation.retry_aborted => Next::StartOver,
            None if matches!(self.refill, Refill::Due(_)) => Next::Refill,
            None if self.next_step < operation.steps.end => Next::Continue,
            None => Next::Succeed,
        }
    }
}

/// The element at the end of a path into a reply, counted as in RESP2.
fn pick<'a>(value: &'a Value, path: &[usize], traits: &Traits) -> Option<&'a Value> {
    let items = value.items();
    let is_nested = matches!(items.first(), Some(Value::Array(_)));
    let (first, rest) = match *path {
        [] => return Some(value),
        // RESP3 maps each stream to its entries, where RESP2 has a pair of them.
        [stream, ..] if traits.lookup == Lookup::Entries && !is_nested => {
            let pair = items.chunks(2).nth(stream)?;
            (
                pair.get(*path.get(1).unwrap_or(&0))?,
                path.get(2..).unwrap_or_default(),
            )
        }
        [at, ..] if traits.nests_pairs && is_nested => {
            (items.get(at / 2)?.items().get(at % 2)?, &path[1..])
        }
        [at, ..] => (items.get(at)?, &path[1..]),
    };
    rest.iter()
        .try_fold(first, |value, &at| value.items().get(at))
}

fn saved_form(value: &Value) -> Saved {
    match value {
        // Only memcached's values come as a map here.
        Value::Map(pairs) => saved_form(&pairs.first()?.1),
        Value::Array(items) => saved_form(items.first()?),
        scalar => scalar
            .bytes()
            .map(<[u8]>::to_vec)
            .or_else(|| scalar.text().map(String::into_bytes)),
    }
}

#[cfg(test)]
mod tests {
    use super::super::reader::{Decode, ReplyReader};
    use super::super::tests::program;
    use super::*;
    use crate::plan::Protocol;

    fn after(commands: &str, replies: &[&str]) -> Next {
        let program = program(commands);
        let mut execution = Execution {
            next_step: replies.len(),
            ..Execution::default()
        };
        let mut reader = ReplyReader::new(Protocol::Resp2);
        for (step, reply) in replies.iter().enumerate() {
            let received = reader
                .read(reply.as_bytes(), Decode::No)
                .unwrap()
                .1
                .unwrap();
            execution.take_reply(&program, step, &received, reader.error());
        }
        execution.next(&program)
    }

    #[test]
    fn a_failed_step_can_be_retried_unless_a_later_one_wrote() {
        let can_retry = |commands| match after(commands, &["-MOVED 1 a:1\r\n", ":1\r\n"]) {
            Next::Fail(error) => error.can_retry,
            other => panic!("{other:?}"),
        };
        assert!(can_retry("INCR a ; STRLEN a"));
        assert!(!can_retry("INCR a ; INCR a"));
    }

    #[test]
    fn an_execution_succeeds_after_its_last_step() {
        assert!(matches!(
            after("INCR a ; INCR a", &[":1\r\n"]),
            Next::Continue
        ));
        assert!(matches!(
            after("INCR a ; INCR a", &[":1\r\n", ":2\r\n"]),
            Next::Succeed
        ));
    }
}
