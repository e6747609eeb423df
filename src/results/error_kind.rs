//! The kinds by which failed and lost operations are grouped.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const LONGEST_CODE: usize = 32;

/// A server's error code, in capitals, or a failure that we name, in lower case.
#[derive(
    Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(from = "String", into = "String")]
#[schemars(inline)]
pub enum ErrorKind {
    Ask,
    Busy,
    ClusterDown,
    /// The code `ERR`, or an error reply that starts with no code.
    #[default]
    Err,
    Loading,
    MasterDown,
    Moved,
    NoScript,
    OutOfMemory,
    ReadOnly,
    TryAgain,
    WrongType,
    /// A code that needs no handling of its own.
    Code(String),

    /// A client library's queue was full.
    Backpressure,
    /// A pool had no connection to lend.
    Checkout,
    Disconnect,
    /// A client library cannot send the command.
    Library,
    /// A step adds to a reply that is no number.
    NotANumber,
    /// All kinds past those that a recorder keeps apart.
    Other,
    Protocol,
    /// A client library found no node for the command.
    Routing,
    /// A recorded operation could not be sent to this target.
    Skipped,
    Timeout,
    Verify,
}

const NAMES: [(ErrorKind, &str); 23] = [
    (ErrorKind::Ask, "ASK"),
    (ErrorKind::Busy, "BUSY"),
    (ErrorKind::ClusterDown, "CLUSTERDOWN"),
    (ErrorKind::Err, "ERR"),
    (ErrorKind::Loading, "LOADING"),
    (ErrorKind::MasterDown, "MASTERDOWN"),
    (ErrorKind::Moved, "MOVED"),
    (ErrorKind::NoScript, "NOSCRIPT"),
    (ErrorKind::OutOfMemory, "OOM"),
    (ErrorKind::ReadOnly, "READONLY"),
    (ErrorKind::TryAgain, "TRYAGAIN"),
    (ErrorKind::WrongType, "WRONGTYPE"),
    (ErrorKind::Backpressure, "backpressure"),
    (ErrorKind::Checkout, "checkout"),
    (ErrorKind::Disconnect, "disconnect"),
    (ErrorKind::Library, "library"),
    (ErrorKind::NotANumber, "not-a-number"),
    (ErrorKind::Other, "other"),
    (ErrorKind::Protocol, "protocol"),
    (ErrorKind::Routing, "routing"),
    (ErrorKind::Skipped, "skipped"),
    (ErrorKind::Timeout, "timeout"),
    (ErrorKind::Verify, "verify"),
];

impl ErrorKind {
    /// The first word of an error reply, if that is a code in capitals.
    pub fn of_reply(text: &[u8]) -> ErrorKind {
        let word = text.split(|&byte| byte == b' ').next().unwrap_or_default();
        let is_code = (1..=LONGEST_CODE).contains(&word.len())
            && word
                .iter()
                .all(|&byte| byte.is_ascii_uppercase() || byte == b'_');
        match str::from_utf8(word) {
            Ok(code) if is_code => code.into(),
            _ => ErrorKind::Err,
        }
    }

    pub fn name(&self) -> &str {
        match self {
            ErrorKind::Code(code) => code,
            listed => NAMES
                .iter()
                .find(|(kind, _)| kind == listed)
                .map_or("", |(_, name)| name),
        }
    }

    /// Whether operations that fail in this way were never answered.
    pub fn is_loss(&self) -> bool {
        matches!(
            self,
            ErrorKind::Timeout | ErrorKind::Disconnect | ErrorKind::Protocol
        )
    }

    /// Whether this error is to be expected from a server that fails, restarts or steps down.
    pub fn comes_with_outage(&self) -> bool {
        use ErrorKind::{Ask, Checkout, Disconnect, Moved, ReadOnly, Routing, Timeout};
        self.is_transient()
            || matches!(
                self,
                Timeout | Disconnect | ReadOnly | Moved | Ask | Checkout | Routing
            )
            || ["NOREPLICAS", "UNBLOCKED"].contains(&self.name())
    }

    /// Whether this error only says that the server is not ready just now.
    pub fn is_transient(&self) -> bool {
        use ErrorKind::{Busy, ClusterDown, Loading, MasterDown, TryAgain};
        matches!(self, Loading | Busy | MasterDown | ClusterDown | TryAgain)
    }
}

impl From<&str> for ErrorKind {
    fn from(name: &str) -> ErrorKind {
        let listed = NAMES.iter().find(|(_, listed)| *listed == name);
        listed.map_or_else(|| ErrorKind::Code(name.into()), |(kind, _)| kind.clone())
    }
}

impl From<String> for ErrorKind {
    fn from(name: String) -> ErrorKind {
        name.as_str().into()
    }
}

impl From<ErrorKind> for String {
    fn from(kind: ErrorKind) -> String {
        kind.name().into()
    }
}

impl fmt::Display for ErrorKind {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(self.name())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reply_is_known_by_its_code() {
        assert_eq!(ErrorKind::of_reply(b"MOVED 1 a:1"), ErrorKind::Moved);
        assert_eq!(
            ErrorKind::of_reply(b"CLIENT_ERROR bad").name(),
            "CLIENT_ERROR"
        );
        assert_eq!(ErrorKind::of_reply(b"timeout in a script"), ErrorKind::Err);
    }
}
