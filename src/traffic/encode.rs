//! Writes a recorded command for the wire.

use super::read::Words;
use crate::protocol::parse_number;
use crate::workload::wire::{MAX_MEMCACHE_TTL, is_memcache_key};

const SHORT_BYTES: usize = 32;

#[inline(always)]
fn header(mark: u8, number: usize, out: &mut Vec<u8>) {
    let digit = |number: usize| b'0' + number as u8;
    match number {
        0..10 => out.extend_from_slice(&[mark, digit(number), b'\r', b'\n']),
        10..100 => {
            out.extend_from_slice(&[mark, digit(number / 10), digit(number % 10), b'\r', b'\n'])
        }
        _ => {
            out.push(mark);
            out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
            out.extend_from_slice(b"\r\n");
        }
    }
}

/// Returns where the word at `key` begins in `out`.
#[inline(always)]
pub fn resp(words: Words, key: usize, out: &mut Vec<u8>) -> usize {
    let mut start = out.len();
    header(b'*', words.count(), out);
    for (at, word) in words.places.iter().enumerate() {
        header(b'$', word.len(), out);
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

/// Returns where its key begins in `out`. `None`, with nothing written, if memcached has nothing like it.
pub fn memcache(name: &str, words: Words, out: &mut Vec<u8>) -> Option<usize> {
    let all: Vec<_> = words.iter().collect();
    let seconds = |word, each: u64| {
        parse_number::<u64>(word)
            .filter(|&time| time > 0)
            .map(|time| time.div_ceil(each).min(MAX_MEMCACHE_TTL))
    };
    let store = |verb, ttl: u64, value| {
        (
            verb,
            format!(" 0 {ttl} {}", <[u8]>::len(value)),
            Some(value),
        )
    };
    let (verb, rest, value) = match (name, &all[1..]) {
        ("get", [_]) | ("mget", [_, ..]) => ("get", String::new(), None),
        ("del" | "unlink", [_]) => ("delete", String::new(), None),
        ("incr" | "decr", [_]) => (name, " 1".into(), None),
        ("incrby" | "decrby", [_, by]) => {
            (&name[..4], format!(" {}", parse_number::<u64>(by)?), None)
        }
        ("expire", [_, ttl]) => ("touch", format!(" {}", seconds(ttl, 1)?), None),
        ("setex", [_, ttl, value]) => store("set", seconds(ttl, 1)?, value),
        ("psetex", [_, ttl, value]) => store("set", seconds(ttl, 1000)?, value),
        ("setnx", [_, value]) => store("add", 0, value),
        ("append", [_, value]) => store("append", 0, value),
        ("set", [_, value, options @ ..]) => {
            let (mut verb, mut ttl, mut options) = ("set", 0, options.iter());
            while let Some(option) = options.next() {
                match &option.to_ascii_lowercase()[..] {
                    b"nx" => verb = "add",
                    b"xx" => verb = "replace",
                    b"ex" => ttl = seconds(options.next()?, 1)?,
                    b"px" => ttl = seconds(options.next()?, 1000)?,
                    _ => return None,
                }
            }
            store(verb, ttl, value)
        }
        _ => return None,
    };
    let keys = if verb == "get" { &all[1..] } else { &all[1..2] };
    keys.iter().all(|key| is_memcache_key(key)).then_some(())?;
    let start = out.len() + verb.len() + 1;
    out.extend(
        [
            verb.as_bytes(),
            b" ",
            &keys.join(&b' '),
            rest.as_bytes(),
            b"\r\n",
        ]
        .concat(),
    );
    if let Some(value) = value {
        out.extend_from_slice(value);
        out.extend_from_slice(b"\r\n");
    }
    Some(start)
}
