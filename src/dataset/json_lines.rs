//! JSON Lines: an object on each line. A string gives its text, and any other value its JSON as written.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io::{BufRead, Read};

use serde_json::value::RawValue;

use super::table::{TableBuilder, find_column};
use crate::plan::sizes::MAX_VALUE_BYTES;

/// The name of the whole object, as in a JSON path.
const WHOLE: &str = "$";

pub fn begins(start: &[u8]) -> bool {
    let inside = start.trim_ascii_start().strip_prefix(b"{");
    inside.is_some_and(|inside| inside.trim_ascii_start().starts_with(b"\""))
}

fn add_row(line: &[u8], table: &mut TableBuilder) -> Result<(), String> {
    let malformed = |cause: serde_json::Error| {
        let rest = line
            .get(cause.column().saturating_sub(1)..)
            .unwrap_or_default();
        if rest.starts_with(b"NaN") || rest.starts_with(b"Infinity") {
            return "JSON has no NaN or Infinity; write null, as pandas' to_json does".into();
        }
        let cause = cause.to_string();
        let words = cause.split(" at line ").next().unwrap_or_default();
        format!(
            "it is not one whole JSON object ({words:.100}); put each on a line of its own, as jq -c does"
        )
    };
    let object: BTreeMap<String, &RawValue> = serde_json::from_slice(line).map_err(malformed)?;
    let cell = |name: &String| {
        let value = match object.get(name) {
            Some(value) => value.get(),
            None if name == WHOLE => return Ok(Cow::Borrowed(line)),
            None => {
                let names: Vec<_> = object.keys().collect();
                let advice = if name.contains('.') {
                    ". Nested members must be moved up first, as with jq"
                } else {
                    ""
                };
                object[names[find_column(name, &names).map_err(|cause| cause + advice)?]].get()
            }
        };
        Ok(match value.starts_with('"') {
            true => Cow::Owned(
                serde_json::from_str::<String>(value)
                    .map_err(malformed)?
                    .into(),
            ),
            false => Cow::Borrowed(value.as_bytes()),
        })
    };
    let cells: Result<Vec<_>, String> = table.wanted.iter().map(cell).collect();
    table.add(cells?.into_iter())
}

pub fn read(mut input: impl BufRead, table: &mut TableBuilder) -> Result<(), String> {
    let mut line = Vec::new();
    for number in 1u64.. {
        line.clear();
        let length = input
            .by_ref()
            .take(MAX_VALUE_BYTES + 1)
            .read_until(b'\n', &mut line);
        let text = line
            .strip_prefix("\u{feff}".as_bytes())
            .unwrap_or(&line)
            .trim_ascii();
        match length.map_err(|cause| format!("cannot read it: {cause}"))? as u64 {
            0 => break,
            length if length > MAX_VALUE_BYTES => {
                return Err(format!("line {number} is past the limit of 512 MiB"));
            }
            _ if matches!(text, [] | [0x1a]) => {}
            _ => add_row(text, table).map_err(|cause| format!("line {number}: {cause}"))?,
        }
        if table.is_full() {
            break;
        }
    }
    Ok(())
}
