//! Forms of a command that do in a replay what it did when it was recorded.

use super::read::{OwnedWords, Words};
use crate::plan::Span;
use crate::protocol::parse_number;
use crate::workload::commands::block_time;

/// An expiry date as the time that was left at `clock`. `None` if it has none, or that had passed.
pub fn undate(name: &str, words: Words, clock: Span) -> Option<OwnedWords> {
    let (keyword, date) = match name {
        "expireat" | "pexpireat" => (0, 2),
        _ => (if name == "set" { 3 } else { 2 }..words.count())
            .find(|&at| words.is(at, "exat") || words.is(at, "pxat"))
            .map(|at| (at, at + 1))?,
    };
    let mut all: Vec<_> = words.iter().collect();
    let unit = if all[keyword][0].eq_ignore_ascii_case(&b'p') {
        Span::MILLISECOND
    } else {
        Span::SECOND
    };
    let left = parse_number::<u64>(words.get(date))?
        .checked_sub(clock.whole(unit))
        .filter(|&left| left > 0)?
        .to_string();
    (all[keyword], all[date]) = (
        &all[keyword][..all[keyword].len() - "at".len()],
        left.as_bytes(),
    );
    Some(all.into_iter().collect())
}

/// The form of a blocking command that does not wait. Also gives how long it would have waited. `None` if it would not, or is malformed.
pub fn unblock(name: &str, words: Words) -> Option<(OwnedWords, Span)> {
    let literals: Vec<_> = words.iter().map(Some).collect();
    let time = block_time(name, &literals).filter(|_| words.count() >= 3)?;
    let all: Vec<_> = words.iter().collect();
    let (arguments, but_last) = (&all[1..], &all[1..all.len() - 1]);
    let count = but_last.len().to_string();
    let plain = name[1..].to_uppercase();
    let from_first = |name: &'static str, end: &'static str| {
        [
            &[name.as_bytes(), count.as_bytes()],
            but_last,
            &[end.as_bytes()],
        ]
        .concat()
    };
    let unblocked = match name {
        "xread" | "xreadgroup" => {
            // A group or a consumer may itself be called "block".
            let options = if name == "xread" { 1 } else { 4 }..all.len() - 1;
            let at = options
                .take_while(|&at| !words.is(at, "streams"))
                .find(|&at| words.is(at, "block"))?;
            [&all[..at], &all[at + 2..]].concat()
        }
        "blmpop" | "bzmpop" => [&[plain.as_bytes()], &arguments[1..]].concat(),
        "blpop" if but_last.len() > 1 => from_first("LMPOP", "LEFT"),
        "brpop" if but_last.len() > 1 => from_first("LMPOP", "RIGHT"),
        "bzpopmin" if but_last.len() > 1 => from_first("ZMPOP", "MIN"),
        "bzpopmax" if but_last.len() > 1 => from_first("ZMPOP", "MAX"),
        _ => [&[plain.as_bytes()], but_last].concat(),
    };
    Some((unblocked.into_iter().collect(), time))
}
