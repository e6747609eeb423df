//! Forms of a command that do in a replay what it did when it was recorded.

use super::kinds::RecordedCommand;
use super::read::OwnedWords;
use crate::plan::Span;
use crate::protocol::parse_number;
use crate::workload::commands::{Property, WordRole};

/// A date in a command.
pub struct Date {
    /// The index of the date's word.
    at: usize,
    unit: Span,
    /// The date, in `unit`s since 1970.
    number: u64,
    /// Whether the date is when a key expires. That of XCLAIM says when an entry was delivered.
    is_expiry: bool,
}

impl Date {
    pub fn of(command: RecordedCommand) -> Option<Date> {
        if !command.kind.may_hold_date(command.words) {
            return None;
        }
        let mut roles = command.roles().into_iter().enumerate();
        roles.find_map(|(at, role)| match role {
            WordRole::Date(unit) => Some(Date {
                at,
                unit,
                number: parse_number(command.words.get(at))?,
                is_expiry: !command.kind.has(Property::DatesDelivery),
            }),
            _ => None,
        })
    }

    /// When the command's key expires, since 1970. Returns `None` if the date is no expiry.
    pub fn expiry(&self) -> Option<Span> {
        self.is_expiry
            .then(|| Span(self.number.saturating_mul(self.unit.as_nanos())))
    }

    /// Rewrites the command with this date as the time that was left at `clock`. Returns `None` if the date had passed
    /// by then, since it has still passed in a replay.
    pub fn as_time_left(
        &self,
        RecordedCommand { words, .. }: RecordedCommand,
        clock: Span,
    ) -> Option<OwnedWords> {
        let mut all: Vec<_> = words.iter().collect();
        let now = clock.div_floor(self.unit);
        let time = if self.is_expiry {
            self.number.checked_sub(now).filter(|&left| left > 0)?
        } else {
            now.saturating_sub(self.number)
        };
        let time = time.to_string();
        all[self.at] = time.as_bytes();
        // The date follows either the command's key or an option, whose name then says that it is a date.
        let named_by = if self.at == 2 { 0 } else { self.at - 1 };
        if !self.is_expiry {
            all[named_by] = b"IDLE";
        } else if all[named_by].to_ascii_lowercase().ends_with(b"at") {
            all[named_by] = &all[named_by][..all[named_by].len() - "at".len()];
        } else {
            all.remove((self.at + 2..all.len()).find(|&at| words.is(at, "absttl"))?);
        }
        Some(all.into_iter().collect())
    }
}

/// Rewrites a blocking command so that it does not wait, and also returns how long it would have waited. Returns
/// `None` if the command does not block, or is malformed.
pub fn unblock(RecordedCommand { kind, words }: RecordedCommand) -> Option<(OwnedWords, Span)> {
    if words.count() < 3 {
        return None;
    }
    let (at, time) = kind.wait(words)?;
    let all: Vec<_> = words.iter().collect();
    let others = [&all[1..at], &all[at + 1..]].concat();
    let count = others.len().to_string();
    let plain = kind.name[1..].to_uppercase();
    let unblock_by = |property: &Property| match *property {
        Property::BlocksByOption => Some([&all[..at - 1], &all[at + 1..]].concat()),
        Property::UnblocksAs(name, end) if others.len() > 1 => Some(
            [
                &[name.as_bytes(), count.as_bytes()],
                &others[..],
                &[end.as_bytes()],
            ]
            .concat(),
        ),
        _ => None,
    };
    // Any other blocking command has a twin whose name lacks the leading B.
    let unblocked = kind
        .properties()
        .iter()
        .find_map(unblock_by)
        .unwrap_or_else(|| [&[plain.as_bytes()], &others[..]].concat());
    Some((unblocked.into_iter().collect(), time))
}
