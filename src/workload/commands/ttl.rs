//! Finds the time to live that a command gives to a key, and makes it longer for a run in short turns.

use super::{CommandInfo, LiteralWords, WordRole, roles};
use crate::plan::Span;
use crate::protocol::parse_number;

/// Words of a script that give a key a time to live, besides those that end in `expire`, `expireat` or `setex`.
const EXPIRY_OPTIONS: [&str; 4] = ["ex", "px", "exat", "pxat"];

/// A time to live that is written out in a command.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Ttl {
    /// The index of the word that holds it.
    pub at: usize,
    number: u64,
    unit: Span,
}

impl Ttl {
    /// Finds the command's time to live. One of zero or less is none, since the key goes at once or never.
    pub fn find(info: Option<&CommandInfo>, words: LiteralWords) -> Option<Ttl> {
        let is_ttl = |role| matches!(role, WordRole::Ttl(_));
        info.filter(|info| info.syntax().may_have(is_ttl))?;
        roles(info, words)
            .into_iter()
            .enumerate()
            .find_map(|(at, role)| match role {
                WordRole::Ttl(unit) => Some(Ttl {
                    at,
                    number: parse_number(words[at]?).filter(|&number| number > 0)?,
                    unit,
                }),
                _ => None,
            })
    }

    /// The word for a time that is `factor` times as long. A time too long to matter stays, so that it cannot overflow.
    pub fn stretched(self, factor: u64) -> String {
        match self.unit * self.number * factor {
            Span::FOREVER => self.number.to_string(),
            _ => (self.number * factor).to_string(),
        }
    }
}

/// How some commands make keys expire.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Lifetimes {
    /// The shortest time to live of those that can be stretched.
    pub shortest: Option<Span>,
    /// Whether a key may also expire in a way that cannot be stretched, as by a date or by a script.
    pub has_fixed: bool,
}

impl Lifetimes {
    pub fn add(&mut self, other: Lifetimes) {
        self.shortest = self.shortest.into_iter().chain(other.shortest).min();
        self.has_fixed |= other.has_fixed;
    }

    pub fn of_time(time: Span) -> Lifetimes {
        Lifetimes {
            shortest: Some(time),
            has_fixed: false,
        }
    }

    /// Looks at one command. `is_stretched` says whether the placeholder at an index follows the stretch by itself.
    pub fn of_command(
        info: Option<&CommandInfo>,
        words: LiteralWords,
        is_stretched: impl Fn(usize) -> bool,
    ) -> Lifetimes {
        if let Some(ttl) = Ttl::find(info, words) {
            return Lifetimes::of_time(ttl.unit * ttl.number);
        }
        let is_expiry = |role| matches!(role, WordRole::Ttl(_) | WordRole::Date(_));
        let is_fixed = |(at, role): (usize, WordRole)| match role {
            WordRole::Ttl(_) => words[at].is_none() && !is_stretched(at),
            _ => is_expiry(role),
        };
        Lifetimes {
            shortest: None,
            has_fixed: info.is_some_and(|info| info.syntax().may_have(is_expiry))
                && roles(info, words).into_iter().enumerate().any(is_fixed),
        }
    }

    /// Looks at the text of a script, or of a command that is sent as it is.
    pub fn of_text(text: &[u8]) -> Lifetimes {
        let text = String::from_utf8_lossy(text).to_ascii_lowercase();
        let sets_expiry = |word: &str| {
            EXPIRY_OPTIONS.contains(&word)
                || word.ends_with("setex")
                || word.trim_end_matches("at").ends_with("expire")
        };
        Lifetimes {
            shortest: None,
            has_fixed: text
                .split(|c: char| !c.is_ascii_alphabetic())
                .any(sets_expiry),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_words<T>(command: &str, look: impl Fn(Option<&CommandInfo>, LiteralWords) -> T) -> T {
        let words: Vec<_> = command
            .split(' ')
            .map(|word| (word != "?").then_some(word.as_bytes()))
            .collect();
        look(
            super::super::find(command.split(' ').next().unwrap(), &words),
            &words,
        )
    }

    #[test]
    fn a_written_time_to_live_is_found_and_stretched() {
        let stretched = |command| {
            with_words(command, |info, words| {
                Ttl::find(info, words).map(|ttl| (ttl.at, ttl.stretched(3)))
            })
        };
        assert_eq!(stretched("set ex ex nx ex 5"), Some((5, "15".into())));
        assert_eq!(stretched("psetex a 70 b"), Some((2, "210".into())));
        assert_eq!(
            stretched("expire a 9000000000"),
            Some((2, "9000000000".into()))
        );
        assert_eq!(
            ["expire a -1", "set a 5", "expireat a 5"].map(stretched),
            [None, None, None]
        );
    }

    #[test]
    fn dates_placeholders_and_scripts_cannot_be_stretched() {
        let is_fixed = |command| {
            with_words(command, |info, words| {
                Lifetimes::of_command(info, words, |_| false).has_fixed
            })
        };
        assert_eq!(
            ["expireat a 5", "set a b ex ?", "set a ? ex 5", "set a b"].map(is_fixed),
            [true, true, false, false]
        );
        assert!(Lifetimes::of_text(b"redis.call('PEXPIRE', KEYS[1], ARGV[1])").has_fixed);
        assert!(!Lifetimes::of_text(b"return redis.call('exists', KEYS[1])").has_fixed);
    }
}
