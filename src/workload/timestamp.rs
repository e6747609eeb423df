//! Writes and finds the value of `__timestamp__`: a run id, a time and a ticket, as hexadecimal digits. The run id is a
//! number that tells one run's timestamps from those of other runs.

use super::Ticket;
use crate::plan::Span;
use crate::protocol::Value;
use crate::system::clock::Instant;

pub const TIMESTAMP_BYTES: usize = 40;
const RUN_ID_BYTES: usize = 8;

/// When an operation's latency starts, and which operation it was.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Timestamp {
    pub start: Instant,
    pub ticket: Ticket,
}

/// Fills `digits` with the lowest digits of the number.
#[inline]
pub fn write_hex(number: u64, digits: &mut [u8]) {
    for (index, digit) in digits.iter_mut().rev().enumerate() {
        *digit = b"0123456789abcdef"[(number >> (4 * index)) as usize & 15];
    }
}

/// Parses up to 16 hexadecimal digits.
#[inline]
pub fn read_hex(digits: &[u8]) -> Option<u64> {
    u64::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
}

impl Timestamp {
    #[inline]
    pub fn to_digits(self, run_id: u32) -> [u8; TIMESTAMP_BYTES] {
        let mut digits = [0; TIMESTAMP_BYTES];
        let (run_id_digits, rest) = digits.split_at_mut(RUN_ID_BYTES);
        let (start, ticket) = rest.split_at_mut(16);
        write_hex(run_id.into(), run_id_digits);
        write_hex(self.start.since_zero().as_nanos(), start);
        write_hex(self.ticket.0, ticket);
        digits
    }

    /// Finds the first timestamp in the text that bears this run's id.
    pub fn find(text: &[u8], run_id: u32) -> Option<Timestamp> {
        let mut run_id_digits = [0; RUN_ID_BYTES];
        write_hex(run_id.into(), &mut run_id_digits);
        let mut starts = text.windows(TIMESTAMP_BYTES);
        starts.find_map(|digits| {
            let (start, ticket) = digits.strip_prefix(&run_id_digits)?.split_at(16);
            Some(Timestamp {
                start: Instant::after_zero(Span(read_hex(start)?)),
                ticket: Ticket(read_hex(ticket)?),
            })
        })
    }

    /// Calls `found` with the timestamp of each string in a reply, however deeply the string is nested.
    pub fn find_all(reply: &Value, run_id: u32, found: &mut impl FnMut(Timestamp)) {
        if let Some(stamp) = reply.bytes().and_then(|text| Timestamp::find(text, run_id)) {
            found(stamp);
        }
        for item in reply.items() {
            Timestamp::find_all(item, run_id, found);
        }
        if let Value::Map(pairs) = reply {
            for (_, item) in pairs {
                Timestamp::find_all(item, run_id, found);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn is_found_within_text_by_its_own_run_only() {
        let stamp = Timestamp {
            start: Instant::after_zero(Span(123_456_789_012)),
            ticket: Ticket::new(3, 77, true),
        };
        let text = [br#"{"at":""#, &stamp.to_digits(0xab)[..], b"\"}"].concat();
        assert_eq!(Timestamp::find(&text, 0xab), Some(stamp));
        assert_eq!(Timestamp::find(&text, 0xac), None);
        assert_eq!(Timestamp::find(&text[..30], 0xab), None);
    }
}
