//! Frames a command's words for the wire, as RESP or as memcached's text protocol.

use super::commands::Lookup;
use super::field::{Draw, Field, is_no_expiry, to_bytes};
use crate::protocol::parse_number;

const MAX_MEMCACHE_KEY: usize = 250;
/// memcached reads a longer expiry as a date.
pub const MAX_MEMCACHE_TTL: u64 = 30 * 86_400;

fn text(text: impl Into<Vec<u8>>) -> Field {
    Field::Text(text.into())
}

fn is_word(word: &[Field], expected: &str) -> bool {
    to_bytes(word, &Draw::default()).eq_ignore_ascii_case(expected.as_bytes())
}

/// A SET leaves out its expiry in the rows that have none, as a server refuses a time of 0.
pub fn resp(words: &[Vec<Field>]) -> Vec<Field> {
    if let [name, _, _, unit, ttl] = words
        && let [Field::Row(ttl)] = &ttl[..]
        && is_word(name, "set")
        && (is_word(unit, "ex") || is_word(unit, "px"))
        && ttl
            .column()
            .is_some_and(|column| column.cells().any(is_no_expiry))
    {
        let forms = [array(words), array(&words[..3])];
        return vec![Field::IfExpires(Box::new(((**ttl).clone(), forms)))];
    }
    array(words)
}

fn array(words: &[Vec<Field>]) -> Vec<Field> {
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
    let is_allowed =
        |digits: &[u8]| parse_number(digits).is_some_and(|seconds| allowed.contains(&seconds));
    match word {
        [Field::Text(digits)] => is_allowed(digits),
        [field] if let Some(column) = field.column() => column.cells().all(is_allowed),
        [Field::Number { range, .. }] => {
            allowed.contains(&range.start) && allowed.contains(&(range.end - 1))
        }
        [Field::Id(id)] => id
            .bounds()
            .is_some_and(|ids| allowed.contains(ids.start()) && allowed.contains(ids.end())),
        _ => false,
    }
}

/// The first row of a data file, from 1, in which a word is not fit to send.
pub fn unfit_row(word: &[Field], is_fit: fn(&[u8]) -> bool) -> Option<usize> {
    let rows = word.iter().find_map(Field::column)?.cells().count();
    let usual: Vec<_> = word
        .chunks(1)
        .map(|field| to_bytes(field, &Draw::default()))
        .collect();
    let mut bytes = Vec::new();
    (1..=rows).find(|row| {
        bytes.clear();
        for (field, usual) in word.iter().zip(&usual) {
            bytes.extend_from_slice(field.column().map_or(usual, |column| column.cell(row - 1)));
        }
        !is_fit(&bytes)
    })
}

/// `None` if memcached has no such command.
pub fn memcache(name: &str, words: &[Vec<Field>]) -> Option<Result<Memcached, String>> {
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
    let plain_words = if command.name == "set" {
        keys
    } else {
        arguments
    };
    if let Some(row) = plain_words
        .iter()
        .find_map(|word| unfit_row(word, is_memcache_key))
    {
        return Some(Err(format!(
            "row {row} of the data gives no memcached key, which has 1 to 250 bytes, and no spaces or control characters"
        )));
    }
    let is_valid = |key: &Vec<Field>| is_memcache_key(&to_bytes(key, &Draw::default()));
    Some(match keys.iter().all(is_valid) {
        true => Ok(command),
        false => {
            Err("a memcached key has 1 to 250 bytes, and no spaces or control characters".into())
        }
    })
}
