//! Cuts a connection's bytes into replies, and decodes only those that are wanted.

use crate::plan::Protocol;
use crate::protocol::{Fault, Kind, Reply, Scanner, Value};
use crate::workload::Command;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Decode {
    No,
    AsSent,
    /// With RESP3's types as RESP2 has them, so that a step's reply means the same in both.
    AsResp2,
}

pub struct Received {
    pub reply: Reply,
    /// Null unless it was decoded.
    pub value: Value,
    pub length: u64,
}

/// Plain operations that succeeded, one after the other.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Successes {
    pub count: u64,
    pub bytes: u64,
    /// Hits and misses.
    pub found: (u64, u64),
}

pub struct ReplyReader {
    scanner: Scanner,
    /// Whether the reply that has begun to arrive is being kept.
    is_keeping: Option<bool>,
    kept: Vec<u8>,
    length: u64,
}

impl ReplyReader {
    pub fn new(protocol: Protocol) -> ReplyReader {
        ReplyReader {
            scanner: Scanner::new(protocol),
            is_keeping: None,
            kept: Vec::new(),
            length: 0,
        }
    }

    /// The operations with these steps whose replies are whole at the start of `bytes` and need only be counted.
    #[inline]
    pub fn successes(&self, bytes: &[u8], steps: &[Command], limit: u64) -> Successes {
        if let [only] = steps {
            let stretch = self.scanner.stretch(bytes, limit);
            return Successes {
                count: stretch.replies,
                bytes: stretch.bytes as u64,
                found: only
                    .traits
                    .lookup
                    .among_scalars(stretch.replies, stretch.nulls),
            };
        }
        let mut whole = Successes::default();
        while whole.count < limit {
            let mut next = whole;
            for step in steps {
                let stretch = self.scanner.stretch(&bytes[next.bytes as usize..], 1);
                if stretch.replies == 0 {
                    return whole;
                }
                let (hits, misses) = step.traits.lookup.among_scalars(1, stretch.nulls);
                next.bytes += stretch.bytes as u64;
                next.found = (next.found.0 + hits, next.found.1 + misses);
            }
            whole = Successes {
                count: whole.count + 1,
                ..next
            };
        }
        whole
    }

    /// Reads to the end of the next reply or of `bytes`. Returns how much it used.
    pub fn read(
        &mut self,
        bytes: &[u8],
        decode: Decode,
    ) -> Result<(usize, Option<Received>), Fault> {
        let is_keeping = *self.is_keeping.get_or_insert(decode != Decode::No);
        let (used, reply) = self.scanner.next(bytes)?;
        self.length += used as u64;
        if is_keeping && (reply.is_none() || !self.kept.is_empty()) {
            self.kept.extend_from_slice(&bytes[..used]);
        }
        let Some(reply) = reply else {
            return Ok((used, None));
        };

        self.is_keeping = None;
        let kept = std::mem::take(&mut self.kept);
        let whole = if kept.is_empty() {
            &bytes[..used]
        } else {
            &kept
        };
        let value = match decode {
            _ if !is_keeping => Value::Null,
            Decode::AsResp2 => self.scanner.decode_as_resp2(whole),
            _ => self.scanner.decode(whole),
        };
        // A user may ask for decoding only to pay for it, so it must not be optimised away.
        let value = std::hint::black_box(value);
        let length = std::mem::take(&mut self.length);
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
            *reply = Reply {
                kind: Kind::Null,
                ..Reply::default()
            };
        }
    }

    /// The text of the error in the latest reply.
    pub fn error(&self) -> &[u8] {
        self.scanner.error()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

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
