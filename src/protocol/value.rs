//! Replies decoded into owned values, as a client library would hand them over.
//!
//! The input has passed a scanner, which bounds its depth and vouches for its form.

use super::memcache::{MemcacheLine, parse_line};
use super::{parse_double, parse_number};

#[derive(Debug, Clone, Default, PartialEq)]
pub enum Value {
    #[default]
    Null,
    Simple(Vec<u8>),
    Error(Vec<u8>),
    Integer(i64),
    Double(f64),
    Boolean(bool),
    /// A bulk string, a verbatim string, or a number too big for `Integer`.
    Bulk(Vec<u8>),
    /// An array or a set.
    Array(Vec<Value>),
    /// A RESP3 map, or memcached's values by key or statistics by name.
    Map(Vec<(Value, Value)>),
    Push(Vec<Value>),
}

impl Value {
    pub fn bytes(&self) -> Option<&[u8]> {
        match self {
            Value::Simple(bytes) | Value::Bulk(bytes) => Some(bytes),
            _ => None,
        }
    }

    /// The text of any scalar. Returns `None` for a null, an error or an aggregate.
    pub fn text(&self) -> Option<String> {
        match self {
            Value::Integer(number) => Some(number.to_string()),
            Value::Double(number) => Some(number.to_string()),
            Value::Boolean(flag) => Some(u8::from(*flag).to_string()),
            other => other
                .bytes()
                .map(|bytes| String::from_utf8_lossy(bytes).into()),
        }
    }

    pub fn error(&self) -> Option<String> {
        match self {
            Value::Error(text) => Some(String::from_utf8_lossy(text).into()),
            _ => None,
        }
    }

    pub fn integer(&self) -> Option<i64> {
        match self {
            Value::Integer(number) => Some(*number),
            other => parse_number(other.bytes()?),
        }
    }

    pub fn items(&self) -> &[Value] {
        match self {
            Value::Array(items) | Value::Push(items) => items,
            _ => &[],
        }
    }

    /// The entries of a map, or of the flat array that stands for one in RESP2.
    pub fn pairs(&self) -> Vec<(&Value, &Value)> {
        match self {
            Value::Map(pairs) => pairs.iter().map(|(key, value)| (key, value)).collect(),
            other => other
                .items()
                .chunks_exact(2)
                .map(|pair| (&pair[0], &pair[1]))
                .collect(),
        }
    }
}

fn take_line<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    rest.split_off(..=memchr::memchr(b'\n', rest)?)
}

fn take_body<'a>(rest: &mut &'a [u8], length: usize) -> Option<&'a [u8]> {
    rest.split_off(..length + 2).map(|body| &body[..length])
}

/// The version of RESP whose types a decoded reply may hold.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum RespVersion {
    /// A map is a flat array, a double is its text, and a boolean is a number.
    Resp2,
    Resp3,
}

pub(super) fn decode_resp(mut reply: &[u8], version: RespVersion) -> Value {
    resp_value(&mut reply, version).unwrap_or_default()
}

fn resp_value(rest: &mut &[u8], version: RespVersion) -> Option<Value> {
    let (marker, text) = loop {
        match take_line(rest)?.strip_suffix(b"\r\n")?.split_first()? {
            (b'|', count) => drop(resp_items(rest, count, 2, version)?),
            (&marker, text) => break (marker, text),
        }
    };
    Some(match (marker, text) {
        (b'_', _) | (b'$' | b'*', b"-1") => Value::Null,
        (b'+', _) => Value::Simple(text.to_vec()),
        (b'-', _) => Value::Error(text.to_vec()),
        (b':' | b'(', _) => {
            parse_number(text).map_or_else(|| Value::Bulk(text.to_vec()), Value::Integer)
        }
        (b',', _) if version == RespVersion::Resp2 => Value::Bulk(text.to_vec()),
        (b'#', _) if version == RespVersion::Resp2 => Value::Integer((text == b"t").into()),
        (b'%', _) if version == RespVersion::Resp2 => {
            Value::Array(resp_items(rest, text, 2, version)?)
        }
        (b',', _) => Value::Double(parse_double(text)?),
        (b'#', _) => Value::Boolean(text == b"t"),
        (b'$', b"?") => {
            let mut joined = Vec::new();
            while let length @ 1.. = parse_number(take_line(rest)?.get(1..)?.trim_ascii_end())? {
                joined.extend_from_slice(take_body(rest, length)?);
            }
            Value::Bulk(joined)
        }
        (b'$', _) => Value::Bulk(take_body(rest, parse_number(text)?)?.to_vec()),
        (b'!', _) => Value::Error(take_body(rest, parse_number(text)?)?.to_vec()),
        // A verbatim string starts with its format, as in "txt:".
        (b'=', _) => Value::Bulk(
            take_body(rest, parse_number(text)?)?
                .get(4..)
                .unwrap_or_default()
                .to_vec(),
        ),
        (b'*' | b'~', _) => Value::Array(resp_items(rest, text, 1, version)?),
        (b'>', _) => Value::Push(resp_items(rest, text, 1, version)?),
        (b'%', _) => {
            let mut items = resp_items(rest, text, 2, version)?.into_iter();
            Value::Map(std::iter::from_fn(|| Some((items.next()?, items.next()?))).collect())
        }
        _ => return None,
    })
}

/// Decodes an aggregate's elements. `count` is the text in its header, which is `?` if it is streamed. `per_count` is 2
/// where that counts pairs.
fn resp_items(
    rest: &mut &[u8],
    count: &[u8],
    per_count: usize,
    version: RespVersion,
) -> Option<Vec<Value>> {
    let count = parse_number::<usize>(count).map(|count| count * per_count);
    let mut items = Vec::with_capacity(count.unwrap_or(0).min(rest.len()));
    while count.map_or_else(|| !rest.starts_with(b"."), |count| items.len() < count) {
        items.push(resp_value(rest, version)?);
    }
    if count.is_none() {
        take_line(rest)?;
    }
    Some(items)
}

pub(super) fn decode_memcache(mut rest: &[u8]) -> Value {
    let mut pairs = Vec::new();
    while let Some(line) = take_line(&mut rest).and_then(parse_line) {
        let (key, value) = match line {
            MemcacheLine::Value { key, length } => (
                key,
                take_body(&mut rest, length as usize).unwrap_or_default(),
            ),
            MemcacheLine::Stat { name, value } => (name, value),
            MemcacheLine::End | MemcacheLine::Absent => break,
            MemcacheLine::Status(text) => return Value::Simple(text.to_vec()),
            MemcacheLine::Number(number) => return Value::Integer(number as i64),
            MemcacheLine::Error(text) => return Value::Error(text.to_vec()),
        };
        pairs.push((Value::Bulk(key.to_vec()), Value::Bulk(value.to_vec())));
    }
    if pairs.is_empty() {
        Value::Null
    } else {
        Value::Map(pairs)
    }
}
