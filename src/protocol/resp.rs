//! The RESP2 and RESP3 reply scanner that takes every form, and input that is cut anywhere.

use super::lines::{LineSplitter, check_length};
use super::{
    Kind, MAX_DEPTH, MAX_ERROR_BYTES, ProtocolError, Reply, excerpt, parse_double, parse_number,
    whole,
};

const TYPE_BYTES: &[u8] = b"+-:$*_#,(!=%~>|;.";
/// Stands for the count of a streamed aggregate, which has no count and ends with a `.` line.
const STREAMED: u64 = u64::MAX;

/// An aggregate whose elements have not all been read.
#[derive(Debug)]
struct OpenAggregate {
    remaining: u64,
    /// An attribute describes the next element, and is not one itself.
    is_attribute: bool,
}

#[derive(Debug, Default)]
pub struct RespScanner {
    lines: LineSplitter,
    open: Vec<OpenAggregate>,
    reply: Reply,
    /// The length so far of a string that comes in chunks.
    chunked: Option<u64>,
    /// Whether the body that is being read is the text of the reply's first error.
    keeps_body_as_error: bool,
    /// Whether part of a reply, or an attribute before it, has been read.
    started: bool,
    pub(super) error: Vec<u8>,
}

/// What one header line says.
enum RespHeader {
    Scalar,
    Null,
    Error,
    Body { length: u64, is_error: bool },
    ChunkedString,
    Chunk(u64),
    Aggregate { count: u64, marker: u8 },
    End,
}

fn header(line: &[u8]) -> Option<RespHeader> {
    let (&marker, text) = line.strip_suffix(b"\r\n")?.split_first()?;
    let is_digits = |text: &[u8]| !text.is_empty() && text.iter().all(u8::is_ascii_digit);
    let count = || {
        is_digits(text).then(|| {
            parse_number::<u64>(text)
                .unwrap_or(STREAMED - 1)
                .min(STREAMED - 1)
        })
    };
    Some(match (marker, text) {
        (b'+', _) | (b'#', b"t" | b"f") => RespHeader::Scalar,
        (b'-', _) => RespHeader::Error,
        (b':' | b'(', [b'-' | b'+', digits @ ..] | digits) if is_digits(digits) => {
            RespHeader::Scalar
        }
        (b',', _) => parse_double(text).map(|_| RespHeader::Scalar)?,
        (b'_', b"") | (b'$' | b'*', b"-1") => RespHeader::Null,
        (b'$', b"?") => RespHeader::ChunkedString,
        (b'$' | b'=' | b'!', _) => RespHeader::Body {
            length: count()?,
            is_error: marker == b'!',
        },
        (b';', _) => RespHeader::Chunk(count()?),
        (b'*' | b'~' | b'%', b"?") => RespHeader::Aggregate {
            count: STREAMED,
            marker,
        },
        (b'*' | b'~' | b'>', _) => RespHeader::Aggregate {
            count: count()?,
            marker,
        },
        (b'%' | b'|', _) => RespHeader::Aggregate {
            count: count()?.checked_mul(2)?,
            marker,
        },
        (b'.', b"") => RespHeader::End,
        _ => return None,
    })
}

impl RespScanner {
    #[inline]
    pub fn is_between_replies(&self) -> bool {
        !self.started
    }

    pub fn unread_body(&self) -> u64 {
        if self.keeps_body_as_error {
            0
        } else {
            self.lines.content_left()
        }
    }

    pub fn next(&mut self, bytes: &[u8]) -> Result<(usize, Option<Reply>), ProtocolError> {
        if !self.started
            && let Some(whole) = whole::scalar_reply(bytes)
        {
            return Ok((whole.length, Some(whole.reply)));
        }
        let mut rest = bytes;
        while !rest.is_empty() {
            if !self.started {
                self.started = true;
                self.reply = Reply::default();
                self.error.clear();
            }
            if self.advance(&mut rest)? {
                self.started = false;
                return Ok((bytes.len() - rest.len(), Some(self.reply)));
            }
        }
        Ok((bytes.len(), None))
    }

    /// Consumes some bytes of `rest`, and returns whether they ended the reply.
    fn advance(&mut self, rest: &mut &[u8]) -> Result<bool, ProtocolError> {
        if self.lines.is_in_body() {
            let content = self.lines.body(rest)?;
            if self.keeps_body_as_error {
                keep_error(&mut self.error, content);
            }
            return Ok(!self.lines.is_in_body() && self.chunked.is_none() && self.finish(1, 0));
        }
        let before = *rest;
        if self.lines.is_at_line_start() {
            if self.chunked.is_none()
                && let Some(open) = self.open.last()
            {
                let passed = whole::elements(rest, open.remaining, MAX_DEPTH - self.open.len());
                if passed.count > 0 {
                    *rest = &rest[passed.bytes..];
                    self.note_depth(passed.depth);
                    return Ok(self.finish(passed.count, passed.nulls));
                }
            }
            // A wrong first byte is refused at once, since another protocol may never send a line end.
            if !TYPE_BYTES.contains(&rest[0]) {
                return Err(ProtocolError::NotResp(excerpt(rest)));
            }
        }
        let is_first_error =
            !self.reply.holds_error && !self.open.iter().any(|open| open.is_attribute);
        let Some(line) = self.lines.line(rest)? else {
            return Ok(false);
        };
        let header = header(line).ok_or_else(|| ProtocolError::NotResp(excerpt(line)))?;
        if matches!(header, RespHeader::Error) && is_first_error {
            keep_error(&mut self.error, &line[1..line.len() - 2]);
        }
        self.enter(header, is_first_error)?
            .ok_or_else(|| ProtocolError::NotResp(excerpt(before)))
    }

    /// Applies a header line. Returns whether it ended the reply, or `None` if such a header is not allowed here.
    fn enter(
        &mut self,
        header: RespHeader,
        is_first_error: bool,
    ) -> Result<Option<bool>, ProtocolError> {
        let is_error = matches!(
            header,
            RespHeader::Error | RespHeader::Body { is_error: true, .. }
        );
        self.keeps_body_as_error = is_error && is_first_error;
        self.reply.holds_error |= self.keeps_body_as_error;
        if self.open.is_empty() {
            self.reply.kind = match header {
                _ if is_error => Kind::Error,
                RespHeader::Null => Kind::Null,
                RespHeader::Aggregate { marker: b'>', .. } => Kind::Push,
                RespHeader::Aggregate { .. } => Kind::Aggregate,
                _ => Kind::Scalar,
            };
        }
        Ok(Some(match (header, self.chunked) {
            (RespHeader::Chunk(0), Some(_)) => {
                self.chunked = None;
                self.finish(1, 0)
            }
            (RespHeader::Chunk(length), Some(so_far)) => {
                self.lines.expect_body(length)?;
                check_length(so_far + length)?;
                self.chunked = Some(so_far + length);
                false
            }
            (RespHeader::Chunk(_), None) | (_, Some(_)) => return Ok(None),
            (RespHeader::Scalar | RespHeader::Error, _) => self.finish(1, 0),
            (RespHeader::Null, _) => self.finish(1, 1),
            (RespHeader::Body { length, .. }, _) => {
                self.lines.expect_body(length)?;
                false
            }
            (RespHeader::ChunkedString, _) => {
                self.chunked = Some(0);
                false
            }
            (RespHeader::Aggregate { count: 0, marker }, _) => marker != b'|' && self.finish(1, 0),
            (RespHeader::Aggregate { .. }, _) if self.open.len() == MAX_DEPTH => {
                return Err(ProtocolError::TooDeep);
            }
            (RespHeader::Aggregate { count, marker }, _) => {
                self.open.push(OpenAggregate {
                    remaining: count,
                    is_attribute: marker == b'|',
                });
                self.note_depth(0);
                false
            }
            (RespHeader::End, _) => match self.open.pop() {
                Some(OpenAggregate {
                    remaining: STREAMED,
                    ..
                }) => self.finish(1, 0),
                _ => return Ok(None),
            },
        }))
    }

    /// Notes that the reply reaches this many levels below the innermost open aggregate.
    fn note_depth(&mut self, below: u8) {
        if !self.open.iter().any(|open| open.is_attribute) {
            self.reply.depth = self.reply.depth.max(self.open.len() as u8 + below);
        }
    }

    /// Counts finished elements toward the open aggregates, and closes those that are full. Returns whether the reply
    /// is complete.
    fn finish(&mut self, mut count: u64, mut nulls: u64) -> bool {
        loop {
            let is_outermost = self.open.len() == 1;
            let Some(open) = self.open.last_mut() else {
                return true;
            };
            if is_outermost && !open.is_attribute {
                self.reply.elements += count;
                self.reply.nulls += nulls;
            }
            if open.remaining != STREAMED {
                open.remaining -= count;
            }
            if open.remaining > 0 {
                return false;
            }
            let was_attribute = open.is_attribute;
            self.open.pop();
            if was_attribute {
                return false;
            }
            // The aggregate that has just closed is one element of the one around it.
            count = 1;
            nulls = 0;
        }
    }
}

fn keep_error(error: &mut Vec<u8>, text: &[u8]) {
    error.extend_from_slice(&text[..text.len().min(MAX_ERROR_BYTES - error.len())]);
}
