//! JSON Lines: an object on each line. A string gives its text, and any other value its JSON as written.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io::{BufRead, Read};

use serde_json::value::RawValue;

use super::error::TableProblem;
use super::table::{TableBuilder, find_column};
use crate::plan::sizes::MAX_VALUE_BYTES;

/// The name of the whole object, as in a JSON path.
const WHOLE_OBJECT: &str = "$";

/// Whether a file that starts with these bytes is JSON Lines.
pub fn begins(start: &[u8]) -> bool {
    let inside = start.trim_ascii_start().strip_prefix(b"{");
    inside.is_some_and(|inside| inside.trim_ascii_start().starts_with(b"\""))
}

fn add_row(line: &[u8], table: &mut TableBuilder) -> Result<(), TableProblem> {
    let malformed = |cause: serde_json::Error| {
        let rest = line
            .get(cause.column().saturating_sub(1)..)
            .unwrap_or_default();
        if rest.starts_with(b"NaN") || rest.starts_with(b"Infinity") {
            return TableProblem::JsonNotFinite;
        }
        TableProblem::MalformedJson(cause)
    };
    let object: BTreeMap<String, &RawValue> = serde_json::from_slice(line).map_err(malformed)?;
    let cell = |name: &String| {
        let value = match object.get(name) {
            Some(value) => value.get(),
            None if name == WHOLE_OBJECT => return Ok(Cow::Borrowed(line)),
            None => {
                let names: Vec<_> = object.keys().collect();
                match find_column(name, &names) {
                    Ok(column) => object[names[column]].get(),
                    Err(problem) if name.contains('.') => {
                        return Err(TableProblem::NestedMember(problem));
                    }
                    Err(problem) => return Err(problem.into()),
                }
            }
        };
        if !value.starts_with('"') {
            return Ok(Cow::Borrowed(value.as_bytes()));
        }
        let text: String = serde_json::from_str(value).map_err(malformed)?;
        Ok(Cow::Owned(text.into()))
    };
    let cells: Result<Vec<_>, TableProblem> = table.wanted.iter().map(cell).collect();
    table.add(cells?.into_iter())
}

pub fn read(mut input: impl BufRead, table: &mut TableBuilder) -> Result<(), TableProblem> {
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
        match length? as u64 {
            0 => break,
            length if length > MAX_VALUE_BYTES => {
                return Err(TableProblem::JsonLineTooLong(number));
            }
            _ if matches!(text, [] | [0x1a]) => {}
            _ => add_row(text, table).map_err(|problem| TableProblem::InJsonLine {
                line: number,
                problem: Box::new(problem),
            })?,
        }
        if table.is_full() {
            break;
        }
    }
    Ok(())
}
