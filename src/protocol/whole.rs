//! Scans RESP replies that have arrived whole, in one pass and without state.
//!
//! This scanner knows only the forms that servers commonly send. It declines anything else, such as a reply that is
//! cut, malformed or streamed, and leaves that to [`RespScanner`](super::resp::RespScanner).

use super::{Kind, MAX_ERROR_BYTES, Reply};

/// The deepest nesting that is scanned here.
const MAX_LEVELS: usize = 8;
/// The longest status or number that is scanned here.
const MAX_TEXT_BYTES: usize = 32;
const WORD_BYTES: usize = 8;

/// A reply that lies complete at the start of some bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct WholeReply {
    pub reply: Reply,
    pub length: usize,
    /// How many of the reply's first bytes decide all that the scanner says of it.
    header: usize,
}

impl WholeReply {
    /// A reply of which every byte matters, so that only a copy of it is alike.
    pub(super) fn exact(reply: Reply, length: usize) -> WholeReply {
        WholeReply {
            reply,
            length,
            header: length,
        }
    }

    /// Counts the replies like this one at the start of `bytes`, which begin with it, up to a `limit` of at least 1.
    /// Strings are alike if they have one length, and other replies only if they are the same.
    #[inline(always)]
    pub fn count_alike(&self, bytes: &[u8], limit: u64) -> u64 {
        if self.header <= WORD_BYTES {
            return count_same_header(bytes, self.header, self.length, limit);
        }
        let header = &bytes[..self.header];
        let is_alike = |reply: &&[u8]| reply.starts_with(header) && reply.ends_with(b"\r\n");
        let others = bytes[self.length..].chunks_exact(self.length);
        1 + others.take(limit as usize - 1).take_while(is_alike).count() as u64
    }
}

/// Matches each header by one masked comparison, so that finding the next reply does not wait on parsing the digits of
/// this one.
#[inline(always)]
fn count_same_header(bytes: &[u8], header: usize, length: usize, limit: u64) -> u64 {
    let Some(model) = bytes.first_chunk::<WORD_BYTES>() else {
        return 1;
    };
    let mask = u64::MAX >> (64 - 8 * header);
    let model = u64::from_le_bytes(*model) & mask;
    // The one check of the bounds for each reply also ends the loop at the limit.
    let looked_at = length.max(WORD_BYTES);
    let last_start = (limit as usize - 1).saturating_mul(length);
    let bytes = &bytes[..bytes.len().min(last_start.saturating_add(looked_at))];
    let mut start = length;
    let mut count = 1;
    while let Some(reply) = bytes.get(start..start + looked_at)
        && let Some(word) = reply.first_chunk()
        && u64::from_le_bytes(*word) & mask == model
        && reply[..length].ends_with(b"\r\n")
    {
        start += length;
        count += 1;
    }
    count
}

/// A complete scalar or null. `header` and `length` are the bytes of its first line and of all of it.
struct Scalar {
    header: usize,
    length: usize,
    is_null: bool,
}

/// Returns the position after the CRLF at `at`.
#[inline(always)]
fn after_line_end(bytes: &[u8], at: usize) -> Option<usize> {
    (bytes.get(at..)?.first_chunk()? == b"\r\n").then_some(at + 2)
}

/// Parses the count of up to eight digits in a header line. Returns the count, and the length of the line.
#[inline(always)]
fn count_line(bytes: &[u8]) -> Option<(usize, usize)> {
    let mut count = 0;
    let mut at = 1;
    while let digit @ b'0'..=b'9' = *bytes.get(at)? {
        if at > 8 {
            return None;
        }
        count = count * 10 + usize::from(digit - b'0');
        at += 1;
    }
    Some((count, after_line_end(bytes, at).filter(|_| at > 1)?))
}

/// Returns the position after the digits at `from`, of which there must be at least one.
#[inline(always)]
fn after_digits(bytes: &[u8], from: usize) -> Option<usize> {
    let text = bytes.get(from..)?.iter().take(MAX_TEXT_BYTES);
    let digits = text.take_while(|byte| byte.is_ascii_digit()).count();
    (digits > 0).then_some(from + digits)
}

#[inline(always)]
fn scalar(bytes: &[u8]) -> Option<Scalar> {
    let line = |length, is_null| Scalar {
        header: length,
        length,
        is_null,
    };
    Some(match *bytes {
        [b'$' | b'*', b'-', b'1', b'\r', b'\n', ..] => line(5, true),
        [b'$', ..] => {
            let (size, header) = count_line(bytes)?;
            Scalar {
                header,
                length: after_line_end(bytes, header + size)?,
                is_null: false,
            }
        }
        [marker @ (b':' | b','), sign, ..] => {
            let mut end = after_digits(bytes, 1 + usize::from(sign == b'-'))?;
            if marker == b',' && bytes.get(end) == Some(&b'.') {
                end = after_digits(bytes, end + 1)?;
            }
            line(after_line_end(bytes, end)?, false)
        }
        [b'+', ..] => {
            let mut text = bytes.iter().take(MAX_TEXT_BYTES);
            let end = text.position(|&byte| byte == b'\n')?;
            line(after_line_end(bytes, end - 1)?, false)
        }
        [b'_', b'\r', b'\n', ..] => line(3, true),
        [b'#', b't' | b'f', b'\r', b'\n', ..] => line(4, false),
        _ => return None,
    })
}

/// Parses the header of an array, a set or a map. Returns how many elements follow, and the length of the header.
#[inline(always)]
fn aggregate_header(bytes: &[u8]) -> Option<(usize, usize)> {
    match bytes.first()? {
        b'*' | b'~' => count_line(bytes),
        b'%' => count_line(bytes).map(|(pairs, header)| (2 * pairs, header)),
        _ => None,
    }
}

/// Consecutive elements of an aggregate that are complete, and hold no error.
#[derive(Debug, Clone, Copy, Default)]
pub struct Elements {
    pub bytes: usize,
    pub count: u64,
    pub nulls: u64,
    /// How deeply the deepest of them is nested.
    pub depth: u8,
}

/// Skips at most `limit` elements at the start of `bytes`, none of which is nested more than `levels` deep.
pub fn elements(bytes: &[u8], limit: u64, levels: usize) -> Elements {
    let mut complete = Elements::default();
    // `left` counts the elements that the innermost open aggregate still lacks, and `outer` those of the others.
    let mut outer = [0; MAX_LEVELS];
    let mut left = limit;
    let mut level = 0;
    let mut depth = 0;
    let mut rest = bytes;
    while left > 0 {
        if let Some(scalar) = scalar(rest) {
            // The elements of a pair are seldom alike.
            let count = if left > 2 && scalar.header <= WORD_BYTES {
                count_same_header(rest, scalar.header, scalar.length, left)
            } else {
                1
            };
            rest = &rest[count as usize * scalar.length..];
            left -= count;
            complete.nulls += count * u64::from(scalar.is_null && level == 0);
        } else if let Some((count, header)) = aggregate_header(rest)
            && level < levels.min(MAX_LEVELS)
        {
            rest = &rest[header..];
            left -= 1;
            if count > 0 {
                outer[level] = std::mem::replace(&mut left, count as u64);
                level += 1;
                depth = depth.max(level);
            }
        } else {
            break;
        }
        while left == 0 && level > 0 {
            level -= 1;
            left = outer[level];
        }
        if level == 0 {
            complete.bytes = bytes.len() - rest.len();
            complete.count = limit - left;
            complete.depth = depth as u8;
        }
    }
    complete
}

/// Scans the reply at the start of `bytes`. It declines one that is or holds an error.
#[inline(always)]
pub fn reply(bytes: &[u8]) -> Option<WholeReply> {
    match scalar_reply(bytes) {
        None => aggregate(bytes),
        scalar => scalar,
    }
}

/// Scans the reply at the start of `bytes`, if it is a scalar or a null.
#[inline(always)]
pub fn scalar_reply(bytes: &[u8]) -> Option<WholeReply> {
    let scalar = scalar(bytes)?;
    Some(WholeReply {
        reply: Reply::of(if scalar.is_null {
            Kind::Null
        } else {
            Kind::Scalar
        }),
        length: scalar.length,
        header: scalar.header,
    })
}

fn aggregate(bytes: &[u8]) -> Option<WholeReply> {
    let (kind, (count, header)) = match bytes.first()? {
        b'>' => (Kind::Push, count_line(bytes)?),
        _ => (Kind::Aggregate, aggregate_header(bytes)?),
    };
    let inner = elements(&bytes[header..], count as u64, MAX_LEVELS);
    let reply = Reply {
        elements: inner.count,
        nulls: inner.nulls,
        depth: u8::from(count > 0) + inner.depth,
        ..Reply::of(kind)
    };
    (inner.count == count as u64).then(|| WholeReply::exact(reply, header + inner.bytes))
}

/// Scans the reply at the start of `bytes`, if it is an error. Also returns the error's text.
pub fn error(bytes: &[u8]) -> Option<(WholeReply, &[u8])> {
    let line = bytes[..bytes.len().min(MAX_ERROR_BYTES)].strip_prefix(b"-")?;
    let text = line[..memchr::memchr(b'\n', line)?].strip_suffix(b"\r")?;
    Some((
        WholeReply::exact(Reply::of(Kind::Error), text.len() + 3),
        text,
    ))
}

/// Borrows the strings of a whole reply that is a bulk string or a flat aggregate of them. A null gives `None`. The
/// iterator ends early at an element of any other kind.
#[inline]
pub fn bulk_strings(reply: &[u8]) -> impl Iterator<Item = Option<&[u8]>> {
    let mut rest = match reply {
        [b'*' | b'>', ..] if let Some((_, header)) = count_line(reply) => &reply[header..],
        _ => reply,
    };
    std::iter::from_fn(move || {
        let scalar = scalar(rest).filter(|scalar| scalar.is_null || rest[0] == b'$')?;
        let element = rest.split_off(..scalar.length)?;
        Some((!scalar.is_null).then(|| &element[scalar.header..scalar.length - 2]))
    })
}
