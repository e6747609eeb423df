//! Writes a recorded command for the wire.

use smallvec::SmallVec;

use super::read::RecordedWords;
use crate::protocol::{append_header, parse_number};
use crate::workload::memcache::{
    MAX_MEMCACHE_TTL, RedisArgument, WirePiece, is_memcache_key, translate,
};

const SHORT_BYTES: usize = 32;

/// Appends the command in RESP, and returns where the word with the index `key` begins in `out`.
#[inline(always)]
pub fn resp(words: RecordedWords, key: usize, out: &mut Vec<u8>) -> usize {
    let mut start = out.len();
    append_header(b'*', words.count(), out);
    for (at, word) in words.spans.iter().enumerate() {
        append_header(b'$', word.len(), out);
        if at == key {
            start = out.len();
        }
        // A copy of fixed length needs no call.
        match words.bytes[word.start..].first_chunk::<SHORT_BYTES>() {
            Some(padded) if word.len() <= SHORT_BYTES => {
                let end = out.len() + word.len();
                out.extend_from_slice(padded);
                out.truncate(end);
            }
            _ => out.extend_from_slice(&words.bytes[word.clone()]),
        }
        out.extend_from_slice(b"\r\n");
    }
    start
}

impl RedisArgument for &[u8] {
    type Number = u64;

    fn constant(number: u64) -> u64 {
        number
    }

    fn is_keyword(&self, keyword: &str) -> bool {
        self.eq_ignore_ascii_case(keyword.as_bytes())
    }

    fn amount(&self) -> Option<u64> {
        parse_number(self)
    }

    fn ttl_seconds(&self, units_per_second: u64) -> Option<u64> {
        let ttl = parse_number::<u64>(self).filter(|&ttl| ttl > 0)?;
        Some(ttl.div_ceil(units_per_second).min(MAX_MEMCACHE_TTL))
    }
}

/// Appends the command in memcached's protocol, and returns where its key begins in `out`.
/// Returns `None`, with nothing written, if memcached has nothing like the command.
pub fn memcache(name: &str, words: RecordedWords, out: &mut Vec<u8>) -> Option<usize> {
    let arguments: SmallVec<[&[u8]; 8]> = words.iter().skip(1).collect();
    let command = translate(name, &arguments)?;
    if !command.keys.iter().all(|key| is_memcache_key(key)) {
        return None;
    }
    let key_start = out.len() + command.verb.len() + 1;
    let mut digits = itoa::Buffer::new();
    command.write(|piece| {
        out.extend_from_slice(match piece {
            WirePiece::Text(text) => text.as_bytes(),
            WirePiece::Argument(argument) => argument,
            WirePiece::LengthOf(value) => digits.format(value.len()).as_bytes(),
            WirePiece::Number(number) => digits.format(number).as_bytes(),
        })
    });
    Some(key_start)
}
#[cfg(test)]
mod tests {
    use crate::traffic::read::OwnedWords;

    #[test]
    fn recorded_commands_become_those_of_memcached() {
        for (command, expected) in [
            ("mget a b", "get a b\r\n"),
            ("unlink a", "delete a\r\n"),
            ("decr a", "decr a 1\r\n"),
            ("incrby a 007", "incr a 7\r\n"),
            ("expire a 99999999", "touch a 2592000\r\n"),
            ("psetex a 1500 vv", "set a 0 2 2\r\nvv\r\n"),
            ("set a v NX EX 3", "add a 0 3 1\r\nv\r\n"),
            ("set a v KEEPTTL", ""),
            ("setex a 0 v", ""),
            ("del a b", ""),
            ("get a\tb", ""),
        ] {
            let words: OwnedWords = command.split(' ').map(str::as_bytes).collect();
            let name = command.split(' ').next().unwrap();
            let mut bytes = Vec::new();
            let key_start = super::memcache(name, words.words(), &mut bytes);
            assert_eq!(bytes, expected.as_bytes(), "{command}");
            assert_eq!(key_start, expected.find(" a").map(|at| at + 1), "{command}");
        }
    }
}
