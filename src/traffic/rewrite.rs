//! Forms of a command that do in a replay what it did when it was recorded.

use super::kinds::Command;
use super::read::OwnedWords;
use crate::plan::Span;
use crate::protocol::parse_number;
use crate::workload::commands::{Property, Role};

/// A date in a command.
pub struct Date {
    /// The place of its word.
    at: usize,
    unit: Span,
    /// In that unit, since 1970.
    number: u64,
    /// False for XCLAIM's, which says when an entry was delivered.
    is_expiry: bool,
}

impl Date {
    pub fn of(command: Command) -> Option<Date> {
        if !command.kind.may_hold_date(command.words) {
            return None;
        }
        let mut roles = command.roles().into_iter().enumerate();
        roles.find_map(|(at, role)| match role {
            Role::Date(unit) => Some(Date {
                at,
                unit,
                number: parse_number(command.words.get(at))?,
                is_expiry: !command.kind.has(Property::DatesDelivery),
            }),
            _ => None,
        })
    }

    /// When its key expires, since 1970.
    pub fn expiry(&self) -> Option<Span> {
        self.is_expiry
            .then(|| Span(self.number.saturating_mul(self.unit.as_nanos())))
    }

    /// The command with this date as the time that was left at `clock`. `None` if it had passed, and so still has.
    pub fn as_time_left(&self, Command { words, .. }: Command, clock: Span) -> Option<OwnedWords> {
        let mut all: Vec<_> = words.iter().collect();
        let now = clock.whole(self.unit);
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

/// The form of a blocking command that does not wait. Also gives how long it would have waited. `None` if it would not, or is malformed.
pub fn unblock(Command { kind, words }: Command) -> Option<(OwnedWords, Span)> {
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
