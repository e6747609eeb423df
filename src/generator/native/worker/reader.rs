//! Cuts a connection's bytes into replies, and decodes only those that are wanted.

use crate::plan::Protocol;
use crate::protocol::{Kind, ProtocolError, Reply, Scanner, Value};

/// From this size, copying a value costs more than the further system calls that avoid it.
const LONG_VALUE_BYTES: u64 = 48 << 10;
const MAX_VOTES: u8 = 16;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Decode {
    No,
    AsSent,
    /// Decode RESP3's types as RESP2 has them, so that a step's reply means the same in both.
    AsResp2,
}

pub struct Received {
    pub reply: Reply,
    /// The value is null unless the reply was decoded.
    pub value: Value,
    pub length: u64,
}

pub struct ReplyReader {
    scanner: Scanner,
    /// Whether the reply that has begun to arrive is being kept.
    is_keeping: Option<bool>,
    kept: Vec<u8>,
    length: u64,
    /// Evidence that long values are the rule. It rises by two for long values that are not kept, and falls by one for any other replies.
    long_votes: u8,
}

impl ReplyReader {
    pub fn new(protocol: Protocol) -> ReplyReader {
        ReplyReader {
            scanner: Scanner::new(protocol),
            is_keeping: None,
            kept: Vec::new(),
            length: 0,
            long_votes: 0,
        }
    }

    /// Notes how many values some replies held, and how many of their bytes were not kept.
    #[inline]
    pub fn note_sizes(&mut self, values: u64, bytes: u64) {
        let are_long = bytes / LONG_VALUE_BYTES >= values.max(1);
        self.long_votes = if are_long {
            (self.long_votes + 2).min(MAX_VOTES)
        } else {
            self.long_votes.saturating_sub(1)
        };
    }

    #[inline]
    pub fn expects_long_values(&self) -> bool {
        self.long_votes >= MAX_VOTES / 2
    }

    /// How many of the next bytes will only be counted.
    pub fn unread_body(&self) -> u64 {
        match self.is_keeping {
            Some(false) => self.scanner.unread_body(),
            _ => 0,
        }
    }

    /// The scanner, for looking at whole replies without consuming them.
    #[inline]
    pub fn scanner(&self) -> &Scanner {
        &self.scanner
    }

    /// Reads to the end of the next reply or of `bytes`. Returns how many bytes it used, and the reply if that has ended.
    pub fn read(
        &mut self,
        bytes: &[u8],
        decode: Decode,
    ) -> Result<(usize, Option<Received>), ProtocolError> {
        let is_keeping = *self.is_keeping.get_or_insert(decode != Decode::No);
        let was_in_body = self.unread_body() > 0;
        let (used, reply) = self.scanner.next(bytes)?;
        self.length += used as u64;
        if is_keeping && (reply.is_none() || !self.kept.is_empty()) {
            self.kept.extend_from_slice(&bytes[..used]);
        }
        let Some(reply) = reply else {
            // This may be a large reply that has to be read, which short reads would hold up.
            if self.expects_long_values()
                && !was_in_body
                && self.unread_body() < LONG_VALUE_BYTES / 3
            {
                self.long_votes = 0;
            }
            return Ok((used, None));
        };

        self.is_keeping = None;
        let kept = std::mem::take(&mut self.kept);
        let encoded = if kept.is_empty() {
            &bytes[..used]
        } else {
            &kept
        };
        let value = match decode {
            _ if !is_keeping => Value::Null,
            Decode::AsResp2 => self.scanner.decode_as_resp2(encoded),
            _ => self.scanner.decode(encoded),
        };
        // A user may ask for decoding only to pay for it, so it must not be optimised away.
        let value = std::hint::black_box(value);
        let length = std::mem::take(&mut self.length);
        // A nested reply has more values than it counts.
        let may_be_long = !is_keeping && reply.depth < 2;
        self.note_sizes(reply.values(), if may_be_long { length } else { 0 });
        Ok((
            used,
            Some(Received {
                reply,
                value,
                length,
            }),
        ))
    }

    /// memcached's `add` and `replace` have a condition. Where it is not met, Redis answers with a null.
    pub fn allow_unmet_condition(&self, reply: &mut Reply) {
        if reply.holds_error && self.error() == b"NOT_STORED" {
            *reply = Reply::of(Kind::Null);
        }
    }

    /// The text of the error in the reply that [`read`](Self::read) has just returned, if that holds one.
    pub fn error(&self) -> &[u8] {
        self.scanner.error()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_body_of_a_value_that_nobody_wants_may_go_unread() {
        for (protocol, start, decode, unread) in [
            (Protocol::Resp2, "$9\r\nhe", Decode::No, 7),
            (Protocol::Resp2, "*2\r\n$9\r\n", Decode::No, 9),
            (Protocol::Resp2, "$2\r\nhe", Decode::No, 0),
            (Protocol::Resp2, "$9", Decode::No, 0),
            (Protocol::Resp2, "$9\r\nhe", Decode::AsSent, 0),
            (Protocol::Resp3, "!9\r\nER", Decode::No, 0),
            (Protocol::Memcache, "VALUE k 0 9\r\nhe", Decode::No, 7),
        ] {
            let mut reader = ReplyReader::new(protocol);
            reader.read(start.as_bytes(), decode).unwrap();
            assert_eq!(reader.unread_body(), unread, "{start:?}");
        }
    }

    #[test]
    fn long_values_are_expected_while_they_are_common() {
        let mut reader = ReplyReader::new(Protocol::Resp2);
        let mut after = |replies: &[(u64, u64)]| {
            for &(values, bytes) in replies.repeat(20).iter() {
                reader.note_sizes(values, bytes);
            }
            reader.expects_long_values()
        };
        let (long, short, list) = ((1, 65_536), (1, 5), (100, 65_536));
        assert!(after(&[long, short]));
        assert!(!after(&[list]));
        assert!(!after(&[short, short, short, long]));
    }

    #[test]
    fn a_large_reply_of_short_values_is_never_left_to_short_reads() {
        let long = format!("$70000\r\n{}\r\n", "x".repeat(70_000));
        let list = format!("*9000\r\n{}", "$3\r\nabc\r\n".repeat(9000));
        let expects_long_after = |pieces: &[(&str, Decode)]| {
            let mut reader = ReplyReader::new(Protocol::Resp2);
            for (piece, decode) in pieces {
                reader.read(piece.as_bytes(), *decode).unwrap();
            }
            reader.expects_long_values()
        };
        assert!(!expects_long_after(
            &[(&*format!("*1\r\n{list}"), Decode::No); 9]
        ));
        for (next, decode, stays) in [
            (&long, Decode::No, true),
            (&long, Decode::AsSent, false),
            (&list, Decode::No, false),
        ] {
            let mut pieces = vec![(&long[..], Decode::No); 9];
            pieces.push((&next[..1024], decode));
            assert_eq!(expects_long_after(&pieces), stays);
        }
    }

    #[test]
    fn a_reply_in_pieces_is_decoded_whole_and_only_on_request() {
        for (decode, value) in [
            (Decode::AsSent, Value::Bulk(b"hello".into())),
            (Decode::No, Value::Null),
        ] {
            let mut reader = ReplyReader::new(Protocol::Resp2);
            assert!(matches!(reader.read(b"$5\r\nhe", decode), Ok((6, None))));
            let (used, received) = reader.read(b"llo\r\n+OK\r\n", decode).unwrap();
            let received = received.unwrap();
            assert_eq!((used, received.length, received.value), (5, 11, value));
        }
    }
}
