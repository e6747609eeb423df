//! Frames a command's words for the wire, as RESP or as memcached's text protocol.

use super::commands::Lookup;
use super::template::{Draw, Field, to_bytes};
use crate::protocol::parse_number;

const MAX_MEMCACHE_KEY: usize = 250;
/// memcached reads a longer expiry as a date.
pub const MAX_MEMCACHE_TTL: u64 = 30 * 86_400;

fn text(text: impl Into<Vec<u8>>) -> Field {
    Field::Text(text.into())
}

pub fn resp(words: &[Vec<Field>]) -> Vec<Field> {
    let mut fields = vec![text(format!("*{}\r\n", words.len()))];
    for word in words {
        fields.extend([text("$"), Field::length_of(word), text("\r\n")]);
        fields.extend(word.iter().cloned());
        fields.push(text("\r\n"));
    }
    fields
}

pub fn inline(words: &[Vec<Field>]) -> Vec<Field> {
    let mut fields = words.join(&text(" "));
    fields.push(text("\r\n"));
    fields
}

pub struct Memcached {
    /// memcached's own name for the command.
    pub name: &'static str,
    pub fields: Vec<Field>,
    pub lookup: Lookup,
}

pub fn is_memcache_key(key: &[u8]) -> bool {
    (1..=MAX_MEMCACHE_KEY).contains(&key.len())
        && key.iter().all(|&byte| byte > b' ' && byte != 127)
}

fn is_memcache_ttl(word: &[Field]) -> bool {
    let allowed = 0..=MAX_MEMCACHE_TTL;
    match word {
        [Field::Text(digits)] => {
            parse_number(digits).is_some_and(|seconds| allowed.contains(&seconds))
        }
        [Field::Number { range, .. }] => {
            allowed.contains(&range.start) && allowed.contains(&(range.end - 1))
        }
        [Field::Id(id)] => id
            .bounds()
            .is_some_and(|ids| allowed.contains(ids.start()) && allowed.contains(ids.end())),
        _ => false,
    }
}

/// `None` if memcached has no such command.
pub fn memcache(name: &str, words: &[Vec<Field>]) -> Option<Result<Memcached, String>> {
    let is_word = |word: &[Field], expected: &str| {
        to_bytes(word, &Draw::default()).eq_ignore_ascii_case(expected.as_bytes())
    };
    let line = |name: &'static str, rest: &[Vec<Field>], lookup| Memcached {
        name,
        fields: inline(&[&[vec![text(name)]], rest].concat()),
        lookup,
    };
    let set = |key: &Vec<Field>, value: &Vec<Field>, ttl: Vec<Field>| {
        let mut set = line(
            "set",
            &[
                key.clone(),
                vec![text("0")],
                ttl,
                vec![Field::length_of(value)],
            ],
            Lookup::None,
        );
        set.fields.extend(inline(std::slice::from_ref(value)));
        set
    };
    let ttl = match (name, &words[1..]) {
        ("set", [_, _, unit, ttl]) if is_word(unit, "ex") => Some(ttl),
        ("setex", [_, ttl, _]) => Some(ttl),
        _ => None,
    };
    if ttl.is_some_and(|ttl| !is_memcache_ttl(ttl)) {
        return Some(Err(
            "memcached reads an expiry over 30 days as a date, and stores nothing; \
                         give at most 2592000 seconds, or __ttl__"
                .into(),
        ));
    }
    let counter = if name.starts_with("incr") {
        "incr"
    } else {
        "decr"
    };
    let arguments = &words[1..];
    let command = match (name, arguments) {
        ("get", [_]) => line("get", arguments, Lookup::One),
        ("get" | "mget", [_, ..]) => line("get", arguments, Lookup::Each(arguments.len() as u64)),
        ("set", [key, value]) => set(key, value, vec![text("0")]),
        ("set", [key, value, unit, ttl]) if is_word(unit, "ex") => set(key, value, ttl.clone()),
        ("setex", [key, ttl, value]) => set(key, value, ttl.clone()),
        // A missing counter is not created, so it is a miss rather than work done.
        ("incr" | "decr", [key]) => line(counter, &[key.clone(), vec![text("1")]], Lookup::One),
        ("incr" | "decr" | "incrby" | "decrby", [_, _]) => line(counter, arguments, Lookup::One),
        ("del" | "delete", [_]) => line("delete", arguments, Lookup::One),
        ("version", []) => line("version", arguments, Lookup::None),
        (
            "get" | "mget" | "set" | "setex" | "incr" | "decr" | "incrby" | "decrby" | "del"
            | "delete",
            _,
        ) => {
            return Some(Err(
                "for memcached, write GET key..., SET key value [EX seconds], INCR key [amount] or DEL key"
                    .into(),
            ));
        }
        _ => return None,
    };
    let keys = if command.name == "get" {
        arguments
    } else {
        &arguments[..arguments.len().min(1)]
    };
    let is_valid = |key: &Vec<Field>| is_memcache_key(&to_bytes(key, &Draw::default()));
    Some(match keys.iter().all(is_valid) {
        true => Ok(command),
        false => {
            Err("a memcached key has 1 to 250 bytes, and no spaces or control characters".into())
        }
    })
}
