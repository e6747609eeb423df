//! Frames a command's words for the wire, as RESP or as memcached's text protocol.

use super::commands::Lookup;
use super::error::CommandError;
use super::field::{Draw, TemplateField, is_no_expiry, to_bytes};
use super::memcache::{MAX_MEMCACHE_TTL, RedisArgument, WirePiece, is_memcache_key, translate};
use crate::protocol::parse_number;

fn text(text: impl Into<Vec<u8>>) -> TemplateField {
    TemplateField::Text(text.into())
}

impl RedisArgument for Vec<TemplateField> {
    type Number = Vec<TemplateField>;

    fn constant(number: u64) -> Vec<TemplateField> {
        vec![text(number.to_string())]
    }

    fn is_keyword(&self, keyword: &str) -> bool {
        to_bytes(self, &Draw::default()).eq_ignore_ascii_case(keyword.as_bytes())
    }

    fn amount(&self) -> Option<Vec<TemplateField>> {
        Some(self.clone())
    }

    fn ttl_seconds(&self, units_per_second: u64) -> Option<Vec<TemplateField>> {
        (units_per_second == 1 && is_memcache_ttl(self)).then(|| self.clone())
    }
}

/// Frames a template as a RESP array. A SET leaves out its expiry in the rows of a data file that have none, as a
/// server refuses a time of 0.
pub fn resp(words: &[Vec<TemplateField>]) -> Vec<TemplateField> {
    if let [name, _, _, unit, ttl] = words
        && let [TemplateField::Row(ttl)] = &ttl[..]
        && name.is_keyword("set")
        && (unit.is_keyword("ex") || unit.is_keyword("px"))
        && ttl
            .column()
            .is_some_and(|column| column.cells().any(is_no_expiry))
    {
        let forms = [array(words), array(&words[..3])];
        return vec![TemplateField::IfExpires(Box::new(((**ttl).clone(), forms)))];
    }
    array(words)
}

fn array(words: &[Vec<TemplateField>]) -> Vec<TemplateField> {
    let mut fields = vec![text(format!("*{}\r\n", words.len()))];
    for word in words {
        fields.extend([text("$"), TemplateField::length_of(word), text("\r\n")]);
        fields.extend(word.iter().cloned());
        fields.push(text("\r\n"));
    }
    fields
}

pub fn inline(words: &[Vec<TemplateField>]) -> Vec<TemplateField> {
    let mut fields = words.join(&text(" "));
    fields.push(text("\r\n"));
    fields
}

pub struct Memcached {
    /// memcached's own name for the command.
    pub name: &'static str,
    pub fields: Vec<TemplateField>,
    pub lookup: Lookup,
}

fn is_memcache_ttl(word: &[TemplateField]) -> bool {
    let allowed = 0..=MAX_MEMCACHE_TTL;
    let is_allowed =
        |digits: &[u8]| parse_number(digits).is_some_and(|seconds| allowed.contains(&seconds));
    match word {
        [TemplateField::Text(digits)] => is_allowed(digits),
        [field] if let Some(column) = field.column() => column.cells().all(is_allowed),
        [TemplateField::Number { range, .. }] => {
            allowed.contains(&range.start) && allowed.contains(&(range.end - 1))
        }
        [TemplateField::Id(id)] => id
            .bounds()
            .is_some_and(|ids| allowed.contains(ids.start()) && allowed.contains(ids.end())),
        _ => false,
    }
}

/// Returns the first row of the data file, counted from 1, for which `is_fit` rejects the bytes of this word.
fn unfit_row(word: &[TemplateField], is_fit: fn(&[u8]) -> bool) -> Option<usize> {
    let rows = word.iter().find_map(TemplateField::column)?.cells().count();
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

/// Frames a template for memcached. A template may use fewer commands than a recording, and may also spell them
/// as memcached does.
pub fn memcache(name: &str, words: &[Vec<TemplateField>]) -> Result<Memcached, CommandError> {
    let arguments = &words[1..];
    // A missing counter is not created, so it is a miss rather than work done.
    let (redis_name, lookup) = match (name, arguments) {
        ("get" | "incr" | "decr", [_]) => (name, Lookup::One),
        ("get" | "mget", [_, ..]) => ("mget", Lookup::Each(arguments.len() as u64)),
        ("set", [_, _]) | ("setex", [_, _, _]) => (name, Lookup::None),
        ("set", [_, _, unit, _]) if unit.is_keyword("ex") => (name, Lookup::None),
        ("incr" | "incrby", [_, _]) => ("incrby", Lookup::One),
        ("decr" | "decrby", [_, _]) => ("decrby", Lookup::One),
        ("del" | "delete", [_]) => ("del", Lookup::One),
        ("version", []) => {
            return Ok(Memcached {
                name: "version",
                fields: vec![text("version\r\n")],
                lookup: Lookup::None,
            });
        }
        (
            "get" | "mget" | "set" | "setex" | "incr" | "decr" | "incrby" | "decrby" | "del"
            | "delete",
            _,
        ) => {
            return Err(CommandError::MemcacheArguments);
        }
        _ => return Err(CommandError::NotInMemcache),
    };
    // Each of the forms above has a translation, so only an expiry can be at fault.
    let command = translate(redis_name, arguments).ok_or(CommandError::MemcacheExpiry)?;
    let name = command.verb;
    // A space in any word on the command's first line would split that word in two.
    let on_first_line = if name == "set" {
        command.keys
    } else {
        arguments
    };
    if let Some(row) = on_first_line
        .iter()
        .find_map(|word| unfit_row(word, is_memcache_key))
    {
        return Err(CommandError::MemcacheKeyInRow(row));
    }
    let is_valid = |key: &Vec<TemplateField>| is_memcache_key(&to_bytes(key, &Draw::default()));
    if !command.keys.iter().all(is_valid) {
        return Err(CommandError::MemcacheKey);
    }
    let mut fields = Vec::new();
    command.write(|piece| match piece {
        WirePiece::Text(bytes) => fields.push(text(bytes)),
        WirePiece::Argument(argument) => fields.extend_from_slice(argument),
        WirePiece::LengthOf(value) => fields.push(TemplateField::length_of(value)),
        WirePiece::Number(number) => fields.extend(number),
    });
    Ok(Memcached {
        name,
        fields,
        lookup,
    })
}
