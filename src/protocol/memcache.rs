//! The reply scanner for memcached's text protocol.

use super::lines::LineSplitter;
use super::{Kind, ProtocolError, Reply, WholeReply, excerpt, parse_number};

pub(super) enum MemcacheLine<'a> {
    Value { key: &'a [u8], length: u64 },
    Stat { name: &'a [u8], value: &'a [u8] },
    End,
    Status(&'a [u8]),
    Number(u64),
    Absent,
    Error(&'a [u8]),
}

pub(super) fn parse_line(line: &[u8]) -> Option<MemcacheLine<'_>> {
    let line = line.strip_suffix(b"\r\n")?;
    let mut words = line.split(|&byte| byte == b' ');
    Some(match words.next()? {
        b"VALUE" => MemcacheLine::Value {
            key: words.next()?,
            length: parse_number(words.nth(1)?)?,
        },
        b"STAT" => {
            let name = words.next()?;
            MemcacheLine::Stat {
                name,
                value: line.get(name.len() + 6..).unwrap_or_default(),
            }
        }
        b"END" => MemcacheLine::End,
        b"STORED" | b"DELETED" | b"TOUCHED" | b"OK" | b"VERSION" => MemcacheLine::Status(line),
        b"NOT_FOUND" => MemcacheLine::Absent,
        // These count as errors, because a plain `set` has no condition that could fail.
        b"NOT_STORED" | b"EXISTS" => MemcacheLine::Error(line),
        b"ERROR" | b"CLIENT_ERROR" | b"SERVER_ERROR" => MemcacheLine::Error(line),
        // A decrement may leave its number padded with spaces.
        number @ [b'0'..=b'9', ..] => MemcacheLine::Number(parse_number(number)?),
        _ => return None,
    })
}

/// Scans the reply at the start of `bytes`, if it is complete and is neither an error nor statistics.
pub fn whole_reply(bytes: &[u8]) -> Option<WholeReply> {
    let mut rest = bytes;
    let mut elements = 0;
    let kind = loop {
        let line = rest.split_off(..=memchr::memchr(b'\n', rest)?)?;
        match (parse_line(line)?, elements) {
            (MemcacheLine::Value { length, .. }, _) => {
                rest = rest.get(length as usize..)?.strip_prefix(b"\r\n")?;
                elements += 1;
            }
            (MemcacheLine::End | MemcacheLine::Absent, 0) => break Kind::Null,
            (MemcacheLine::End, _) => break Kind::Aggregate,
            (MemcacheLine::Status(_) | MemcacheLine::Number(_), 0) => break Kind::Scalar,
            _ => return None,
        }
    };
    let length = bytes.len() - rest.len();
    Some(WholeReply::exact(with_elements(kind, elements), length))
}

fn with_elements(kind: Kind, elements: u64) -> Reply {
    Reply {
        elements,
        depth: (elements > 0).into(),
        ..Reply::of(kind)
    }
}

#[derive(Debug, Default)]
pub struct MemcacheScanner {
    lines: LineSplitter,
    elements: u64,
    pub(super) error: Vec<u8>,
}

impl MemcacheScanner {
    pub fn is_between_replies(&self) -> bool {
        self.elements == 0 && self.lines.is_at_line_start()
    }

    pub fn unread_body(&self) -> u64 {
        self.lines.content_left()
    }

    pub fn next(&mut self, bytes: &[u8]) -> Result<(usize, Option<Reply>), ProtocolError> {
        let mut rest = bytes;
        while let Some(first) = rest.first() {
            if self.lines.is_in_body() {
                self.lines.body(&mut rest)?;
                continue;
            }
            if self.lines.is_at_line_start() && !first.is_ascii_alphanumeric() {
                return Err(ProtocolError::NotMemcache(excerpt(rest)));
            }
            let Some(line) = self.lines.line(&mut rest)? else {
                break;
            };
            let kind = match (parse_line(line), self.elements) {
                (Some(MemcacheLine::Value { length, .. }), _) => {
                    self.lines.expect_body(length)?;
                    self.elements += 1;
                    continue;
                }
                (Some(MemcacheLine::Stat { .. }), _) => {
                    self.elements += 1;
                    continue;
                }
                (Some(MemcacheLine::End | MemcacheLine::Absent), 0) => Kind::Null,
                (Some(MemcacheLine::End), _) => Kind::Aggregate,
                (Some(MemcacheLine::Status(_) | MemcacheLine::Number(_)), 0) => Kind::Scalar,
                (Some(MemcacheLine::Error(text)), _) => {
                    text.clone_into(&mut self.error);
                    Kind::Error
                }
                _ => return Err(ProtocolError::NotMemcache(excerpt(line))),
            };
            let reply = with_elements(kind, std::mem::take(&mut self.elements));
            return Ok((bytes.len() - rest.len(), Some(reply)));
        }
        Ok((bytes.len(), None))
    }
}
