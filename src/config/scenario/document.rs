//! Reads a TOML document as fields that remember their line, for error messages.

use std::ops::Range;
use std::path::{Path, PathBuf};

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::config::text;
use crate::error::{Error, Result, usage};
use crate::plan::names;

pub struct Document {
    pub name: String,
    folder: PathBuf,
    text: String,
    line_starts: Vec<usize>,
}

/// A key and its value, or one item of that value.
#[derive(Clone)]
pub struct Field<'a> {
    document: &'a Document,
    /// The key in lower case, with dashes between its words. `typed` is the key as it was written.
    pub name: String,
    pub typed: &'a str,
    value: &'a DeValue<'a>,
    offset: usize,
}

impl Document {
    pub fn read(path: &Path) -> Result<Document> {
        let text = text::read(path)?;
        let line_starts = [0]
            .into_iter()
            .chain(text.match_indices('\n').map(|(offset, _)| offset + 1))
            .collect();
        let folder = path.parent().unwrap_or(Path::new("")).into();
        Ok(Document {
            name: text::display(path),
            folder,
            text,
            line_starts,
        })
    }

    pub fn parse(&self) -> Result<DeTable<'_>> {
        DeTable::parse(&self.text)
            .map(Spanned::into_inner)
            .map_err(|cause| {
                // The parser's own message quotes the line, which may hold a password.
                let Range { start, .. } = cause.span().unwrap_or_default();
                let line = self
                    .text
                    .lines()
                    .nth(self.line(start) - 1)
                    .unwrap_or_default();
                usage!(
                    "{}: {}{}",
                    self.location(start),
                    cause.message(),
                    hint(line, cause.message())
                )
            })
    }

    /// Returns a table's fields in the order in which they were written.
    pub fn fields<'a>(&'a self, table: &'a DeTable<'a>) -> Result<Vec<Field<'a>>> {
        let field = |(key, value): (
            &'a Spanned<toml::de::DeString<'a>>,
            &'a Spanned<DeValue<'a>>,
        )| Field {
            document: self,
            name: names::normalize(key.get_ref()).replace(' ', "-"),
            typed: key.get_ref(),
            value: value.get_ref(),
            offset: key.span().start,
        };
        let mut fields: Vec<_> = table.iter().map(field).collect();
        fields.sort_by_key(|field| field.offset);
        refuse_repeats(fields.iter().map(|field| (field.name.as_str(), field)))?;
        Ok(fields)
    }

    fn line(&self, offset: usize) -> usize {
        self.line_starts.partition_point(|&start| start <= offset)
    }

    fn location(&self, offset: usize) -> String {
        format!("{}, line {}", self.name, self.line(offset))
    }
}

/// Refuses two spellings of one name, which TOML itself takes for different keys.
pub fn refuse_repeats<'a>(named: impl IntoIterator<Item = (&'a str, &'a Field<'a>)>) -> Result<()> {
    let mut seen = std::collections::HashMap::new();
    for (name, field) in named {
        if let Some(first) = seen.insert(name, field) {
            let line = first.document.line(first.offset);
            return Err(field.error(format!(
                "line {line} already gives this as '{}'; keep one",
                first.typed
            )));
        }
    }
    Ok(())
}

/// Suggests a fix for a line that is not valid TOML, to append to the parser's `message`.
fn hint(line: &str, message: &str) -> &'static str {
    let value = line.split_once('=').map(|(_, value)| value.trim());
    match value {
        _ if line.contains(['“', '”', '‘', '’']) => {
            "; replace the curly quotes with straight ones"
        }
        _ if line.contains(['\u{a0}', '\u{200b}', '\u{feff}', '\u{202f}']) => {
            "; the line holds an invisible or no-break space, so type it again"
        }
        _ if message.contains("duplicate") => {
            "; give each key once, and start each of several as [[command]] or [[phase]]"
        }
        _ if message.contains("escape") => "; put text that has backslashes in 'single quotes'",
        None if !line.trim_start().starts_with('[') => {
            "; a scenario is TOML, with lines such as pipeline = 16"
        }
        Some(value) if !value.starts_with(['"', '\'', '[', '{']) => {
            "; put text, and numbers with units or commas, in quotes, as in duration = \"10s\""
        }
        _ => "",
    }
}

impl<'a> Field<'a> {
    pub fn location(&self) -> String {
        self.document.location(self.offset)
    }

    pub fn origin(&self) -> String {
        format!("{}: {}", self.location(), self.typed)
    }

    pub fn error(&self, cause: impl std::fmt::Display) -> Error {
        usage!("{}: {cause}", self.origin())
    }

    pub fn is_table(&self) -> bool {
        self.value.is_table()
    }

    pub fn fields(&self) -> Result<Vec<Field<'a>>> {
        match self.value {
            DeValue::Table(table) => self.document.fields(table),
            _ => {
                Err(self
                    .error("this must be a table, with its keys on the lines below its [heading]"))
            }
        }
    }

    /// Returns the items of an array. Any other value counts as an array of one item.
    pub fn items(&self) -> Vec<Field<'a>> {
        let DeValue::Array(items) = self.value else {
            return vec![self.clone()];
        };
        items
            .iter()
            .map(|item| Field {
                value: item.get_ref(),
                offset: item.span().start,
                ..self.clone()
            })
            .collect()
    }

    /// Returns the value as it would be typed after a flag, so that `16` and `"16"` mean the same.
    pub fn text(&self) -> Result<String> {
        match self.value {
            DeValue::String(text) => Ok(text.to_string()),
            DeValue::Integer(number) if number.radix() == 10 => Ok(number.as_str().into()),
            DeValue::Integer(number) => u64::from_str_radix(number.as_str(), number.radix())
                .map(|number| number.to_string())
                .map_err(|_| self.error("the number is too large")),
            DeValue::Float(number) => Ok(number.as_str().into()),
            DeValue::Boolean(on) => Ok(on.to_string()),
            DeValue::Datetime(time) => Ok(time.to_string()),
            DeValue::Array(_) => {
                Err(self
                    .error("this takes one value, not a list; to try several, give --vary to respbench compare or sweep"))
            }
            DeValue::Table(_) => Err(self.error("this takes a value, not a table")),
        }
    }

    pub fn texts(&self) -> Result<Vec<String>> {
        self.items().iter().map(Field::text).collect()
    }

    pub fn parse<T>(&self, parse: impl FnOnce(&str) -> Result<T>) -> Result<T> {
        parse(&self.text()?).map_err(|cause| self.error(cause))
    }

    /// Returns the value as a path. A relative path starts from the scenario's folder.
    pub fn path(&self) -> Result<PathBuf> {
        match self.text()?.trim() {
            "" => Err(self.error("the value is empty")),
            "-" if ["replay", "data", "vectors", "queries"].contains(&&*self.name) => {
                Ok("-".into())
            }
            path => Ok(self.document.folder.join(path)),
        }
    }
}
