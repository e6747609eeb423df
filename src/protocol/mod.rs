//! RESP and memcached's text protocol: finding where replies end, and decoding them on request.

mod lines;
mod memcache;
mod resp;
#[cfg(test)]
mod tests;
mod value;
mod whole;

use value::RespVersion;
pub use value::Value;
pub use whole::{WholeReply, bulk_strings};

use crate::plan::Protocol;
use crate::plan::setting::{PROTOCOL, TLS, URI};

pub const MAX_STRING_BYTES: u64 = 512 << 20;
const MAX_DEPTH: usize = 128;
const MAX_LINE_BYTES: usize = 64 << 10;
const MAX_ERROR_BYTES: usize = 512;
const PREVIEW_BYTES: usize = 48;

/// What a reply's headers say of it. The scanner finds this without decoding the reply.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Reply {
    pub kind: Kind,
    /// How many direct elements an aggregate has.
    pub elements: u64,
    /// How many of the direct elements are null.
    pub nulls: u64,
    pub holds_error: bool,
    /// How deeply the reply is nested: 0 for a scalar, and 1 for a flat aggregate.
    pub depth: u8,
}

impl Reply {
    /// A reply of this kind that has no elements.
    #[inline]
    pub fn of(kind: Kind) -> Reply {
        Reply {
            kind,
            holds_error: kind == Kind::Error,
            ..Reply::default()
        }
    }

    /// How many values the reply holds: the direct elements that are not null, or 1 for a scalar.
    #[inline]
    pub fn values(&self) -> u64 {
        match self.kind {
            Kind::Null => 0,
            Kind::Aggregate => self.elements - self.nulls,
            _ => 1,
        }
    }

    pub fn holds_value(&self) -> bool {
        self.values() > 0
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Kind {
    #[default]
    Scalar,
    Aggregate,
    Null,
    Error,
    /// A message that the server sent unasked. It answers no request.
    Push,
}

/// A violation of the protocol. Nothing that follows it on the connection can be trusted.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum ProtocolError {
    #[error("the reply \"{}\" is not RESP; {}", preview(.0), advice_for(.0, Protocol::Resp2))]
    NotResp(Box<[u8]>),
    #[error("the reply \"{}\" is not memcached's text protocol; {}", preview(.0), advice_for(.0, Protocol::Memcache))]
    NotMemcache(Box<[u8]>),
    #[error("the reply \"{}\" answers no request, so replies can no longer be matched to requests", preview(.0))]
    Unrequested(Box<[u8]>),
    #[error("a line of a reply is past the limit of 64 KiB")]
    LineTooLong,
    #[error("a reply announces a string of {0} bytes, past the limit of 512 MiB")]
    StringTooLong(u64),
    #[error("a string in a reply does not end where its length says")]
    WrongStringLength,
    #[error("a reply is nested past the limit of {MAX_DEPTH} deep")]
    TooDeep,
    /// TLS could not decrypt the bytes, for the reason given.
    #[error("{0}")]
    Undecryptable(Box<str>),
}

/// Says what kind of server a reply suggests, given that it is not in the expected protocol.
fn advice_for(reply: &[u8], expected: Protocol) -> String {
    let starts = |prefix: &str| reply.starts_with(prefix.as_bytes());
    match reply {
        _ if starts("HTTP/") || starts("<") => "that is an HTTP server, so check the port".into(),
        _ if starts("SSH-") => "that is an SSH server, so check the port".into(),
        [0x15 | 0x16, 0x03, ..] => format!("the server expects TLS, so add {TLS}"),
        _ if starts("ERROR") || starts("CLIENT_ERROR") => format!(
            "that looks like memcached, so use {URI} memcache://HOST:PORT, or {PROTOCOL} memcache"
        ),
        [b'-' | b'+' | b'$', ..] if expected == Protocol::Memcache => {
            "that looks like a RESP server, so use redis://".into()
        }
        _ => "check that the address is that of the right kind of server".into(),
    }
}

/// Copies as much of `bytes` as [`preview`] needs: what it shows, and one byte more to tell that it was cut.
#[cold]
pub fn excerpt(bytes: &[u8]) -> Box<[u8]> {
    bytes[..bytes.len().min(PREVIEW_BYTES + 1)].into()
}

/// The first bytes, escaped for display.
pub fn preview(bytes: &[u8]) -> String {
    let shown = bytes[..bytes.len().min(PREVIEW_BYTES)].escape_ascii();
    let is_cut = bytes.len() > PREVIEW_BYTES;
    format!("{shown}{}", if is_cut { "..." } else { "" })
}

/// Finds the ends of replies in a stream that may be split anywhere. It copies no body.
#[derive(Debug)]
pub enum Scanner {
    Resp(resp::RespScanner),
    Memcache(memcache::MemcacheScanner),
}

impl Scanner {
    pub fn new(protocol: Protocol) -> Scanner {
        match protocol {
            Protocol::Memcache => Scanner::Memcache(Default::default()),
            Protocol::Resp2 | Protocol::Resp3 => Scanner::Resp(Default::default()),
        }
    }

    /// Scans the next reply without consuming it, if it lies complete in `bytes`, has a common form and holds no
    /// error. Any other reply needs [`next`](Self::next).
    #[inline(always)]
    pub fn whole_reply(&self, bytes: &[u8]) -> Option<WholeReply> {
        match self {
            Scanner::Resp(scanner) if scanner.is_between_replies() => whole::reply(bytes),
            Scanner::Memcache(scanner) if scanner.is_between_replies() => {
                memcache::whole_reply(bytes)
            }
            _ => None,
        }
    }

    /// Does what [`whole_reply`](Self::whole_reply) does for a RESP error, and also returns its text.
    pub fn whole_error<'a>(&self, bytes: &'a [u8]) -> Option<(WholeReply, &'a [u8])> {
        match self {
            Scanner::Resp(scanner) if scanner.is_between_replies() => whole::error(bytes),
            _ => None,
        }
    }

    /// Scans up to the end of the next reply. Returns how many bytes that took, and the reply if it ended within them.
    pub fn next(&mut self, bytes: &[u8]) -> Result<(usize, Option<Reply>), ProtocolError> {
        match self {
            Scanner::Resp(scanner) => scanner.next(bytes),
            Scanner::Memcache(scanner) => scanner.next(bytes),
        }
    }

    /// How many of the next bytes are the body of a string, which the scanner counts without looking at them.
    pub fn unread_body(&self) -> u64 {
        match self {
            Scanner::Resp(scanner) => scanner.unread_body(),
            Scanner::Memcache(scanner) => scanner.unread_body(),
        }
    }

    /// The start of the first error in the reply that [`next`](Self::next) has just returned, if that holds one.
    pub fn error(&self) -> &[u8] {
        match self {
            Scanner::Resp(scanner) => &scanner.error,
            Scanner::Memcache(scanner) => &scanner.error,
        }
    }

    /// Decodes one whole reply that this scanner has delimited.
    pub fn decode(&self, reply: &[u8]) -> Value {
        match self {
            Scanner::Resp(_) => value::decode_resp(reply, RespVersion::Resp3),
            Scanner::Memcache(_) => value::decode_memcache(reply),
        }
    }

    /// Decodes a reply into RESP2's types only, so that what is done with it does not depend on the protocol.
    pub fn decode_as_resp2(&self, reply: &[u8]) -> Value {
        match self {
            Scanner::Resp(_) => value::decode_resp(reply, RespVersion::Resp2),
            Scanner::Memcache(_) => value::decode_memcache(reply),
        }
    }
}

/// One command as it goes on the wire.
pub fn encode(protocol: Protocol, words: &[impl AsRef<[u8]>]) -> Vec<u8> {
    let words: Vec<_> = words.iter().map(AsRef::as_ref).collect();
    if protocol == Protocol::Memcache {
        return [&words.join(&b' ')[..], b"\r\n"].concat();
    }
    let mut bytes = Vec::new();
    append_resp(words.into_iter(), &mut bytes);
    bytes
}

/// Appends the line that opens a RESP array or string: its type byte and its length.
#[inline(always)]
pub fn append_header(type_byte: u8, number: usize, out: &mut Vec<u8>) {
    let digit = |number: usize| b'0' + number as u8;
    match number {
        0..10 => out.extend_from_slice(&[type_byte, digit(number), b'\r', b'\n']),
        10..100 => out.extend_from_slice(&[
            type_byte,
            digit(number / 10),
            digit(number % 10),
            b'\r',
            b'\n',
        ]),
        _ => {
            out.push(type_byte);
            out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
            out.extend_from_slice(b"\r\n");
        }
    }
}

/// Appends one command in RESP.
pub fn append_resp<'a>(words: impl ExactSizeIterator<Item = &'a [u8]>, out: &mut Vec<u8>) {
    append_header(b'*', words.len(), out);
    for word in words {
        append_header(b'$', word.len(), out);
        out.extend_from_slice(word);
        out.extend_from_slice(b"\r\n");
    }
}

pub fn parse_number<T: std::str::FromStr>(digits: &[u8]) -> Option<T> {
    std::str::from_utf8(digits).ok()?.parse().ok()
}

/// Before 7.2, Redis writes NaN as its C library does, which may be `nan(0x1)`.
fn parse_double(text: &[u8]) -> Option<f64> {
    parse_number(text.split(|&byte| byte == b'(').next()?)
}
