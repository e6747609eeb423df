//! Commands that are sent beside the load, at a time or at intervals.

use std::fmt;
use std::str::FromStr;

use super::{Span, line};
use crate::error::{Error, Result, usage};

/// An event may not repeat faster, since each sending opens a connection and is listed in the result.
const SHORTEST_PERIOD: Span = Span::millis(10);

/// A command to send at a time into the measured part of the run.
#[derive(Debug, Clone, PartialEq)]
pub struct Event {
    pub at: Span,
    /// Whether the command is sent again at each multiple of `at`.
    pub repeats: bool,
    pub command: String,
}

crate::stored_as_text!(Event);

impl FromStr for Event {
    type Err = Error;

    fn from_str(text: &str) -> Result<Event> {
        const FORM: &str = "write a time and then a command, as in 2s:BGSAVE or 'every 5s:BGSAVE'";
        let (when, command) = text.split_once(':').ok_or_else(|| usage!("{FORM}"))?;
        let when = when.trim().to_lowercase();
        let period = when.strip_prefix("every").map(str::trim_start);
        let time = period.unwrap_or(&when);
        // Otherwise the error would quote the start of a command, which may hold a password.
        if !time.starts_with(|first: char| first.is_ascii_digit() || first == '.') {
            return Err(usage!("{FORM}"));
        }
        line::literal_words(command)?;
        let at = time.parse()?;
        if period.is_some() && at < SHORTEST_PERIOD {
            return Err(usage!(
                "an event repeats at most every {SHORTEST_PERIOD}; send the command from a group with a rate"
            ));
        }
        Ok(Event {
            at,
            repeats: period.is_some(),
            command: command.trim().into(),
        })
    }
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let every = if self.repeats { "every " } else { "" };
        write!(f, "{every}{}:{}", self.at, self.command)
    }
}
