//! What became of an operation on one side, and what a server means by an error.

use super::operation::Operation;
use crate::protocol::Value;
use crate::results::check::FindingKind;
use crate::results::replay::SkipReason;
use crate::traffic::{Form, RecordedCommand};

/// Servers say in these words, in lower case, that they do not have a command or a function.
const UNKNOWN_PHRASES: [&str; 6] = [
    "unknown command",
    "unknown subcommand",
    "unknown redis command",
    "unknown valkey command",
    "noscript",
    "function not found",
];
/// Servers say in these words that they do not have one of a command's options.
const UNSUPPORTED_PHRASES: [&str; 7] = [
    "unknown option",
    "unsupported",
    "not supported",
    "not allowed",
    "syntax error",
    "invalid syntax",
    "wrong number of arguments",
];
/// A cluster refuses keys of other slots in these words, also where a script or a pattern of SORT leads to them.
const CROSS_SLOT_PHRASES: [&str; 4] = [
    "crossslot",
    "non local key",
    "same slot",
    "denied in cluster mode",
];
/// A server gives errors with these words because of what a key holds, or because it is missing.
const KEY_STATE_PHRASES: [&str; 8] = [
    "wrongtype",
    "no such key",
    "requires the key to exist",
    "nogroup",
    "busygroup",
    "busykey",
    "index out of range",
    "equal or smaller",
];

/// What became of an operation on one side.
pub enum Outcome {
    /// There is a reply for each command.
    Answered(Vec<Value>),
    NotSent {
        are_keys_apart: bool,
        lacks_database: bool,
    },
}

impl Outcome {
    pub fn has_failed(&self) -> bool {
        let is_error = |reply: &Value| matches!(reply, Value::Error(_));
        match self {
            Outcome::Answered(replies) => replies
                .iter()
                .any(|reply| is_error(reply) || reply.items().iter().any(is_error)),
            Outcome::NotSent { .. } => true,
        }
    }
}

fn is_error_with(reply: &Value, phrases: &[&str]) -> bool {
    let text = reply.error().map(|text| text.to_lowercase());
    text.is_some_and(|text| phrases.iter().any(|phrase| text.contains(phrase)))
}

/// The kind of finding that a candidate's error is, if it shows by itself that the candidate cannot do something.
pub fn kind_of_error(reply: &Value) -> Option<FindingKind> {
    if is_error_with(reply, &CROSS_SLOT_PHRASES) {
        return Some(FindingKind::CrossSlot);
    }
    (is_error_with(reply, &UNKNOWN_PHRASES) || is_error_with(reply, &UNSUPPORTED_PHRASES))
        .then_some(FindingKind::Unsupported)
}

/// Why an operation's outcomes say nothing about the candidates, if they do not, and the command that is the cause.
pub fn reason_not_to_judge<'a>(
    operation: &Operation,
    commands: &[RecordedCommand<'a>],
    outcomes: &[&Outcome],
) -> Option<(SkipReason, RecordedCommand<'a>)> {
    let refused_at = |outcome: &Outcome, phrases: &[&str]| match outcome {
        Outcome::Answered(replies) => replies
            .iter()
            .position(|reply| is_error_with(reply, phrases)),
        Outcome::NotSent { .. } => None,
    };
    let lacks_command = |outcome: &&Outcome| refused_at(outcome, &UNKNOWN_PHRASES).is_some();
    if operation.envelope.form == Form::Unblocked && outcomes.iter().any(lacks_command) {
        return Some((SkipReason::NoUnblockedForm, commands[0]));
    }
    let at = match outcomes[0] {
        Outcome::NotSent { .. } => 0,
        baseline => refused_at(baseline, &UNKNOWN_PHRASES)
            .or_else(|| refused_at(baseline, &CROSS_SLOT_PHRASES))?,
    };
    Some((SkipReason::RefusedByBaseline, commands[at]))
}

/// Whether a reply is an error that comes from what a key holds, or from its absence.
pub fn is_error_over_key(reply: &Value) -> bool {
    is_error_with(reply, &KEY_STATE_PHRASES)
}
