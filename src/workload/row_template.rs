//! A command with cells of a data file, laid out so that sending a row is little more than copying it.

use std::sync::Arc;

use super::field::{Draw, Field, render};
use super::outbox::Outbox;
use super::rows::{Item, Rows};
use super::values::Sink;
use crate::dataset::Column;

const SHORT_BYTES: usize = 32;

/// Text that is copied as a block of one size, which needs no call.
#[derive(Debug, Default)]
struct ShortText {
    block: [u8; SHORT_BYTES],
    length: usize,
}

#[derive(Debug)]
enum Part {
    Text(ShortText),
    Cell(Arc<Column>),
    /// Of a word made of this much text and these cells.
    Length(usize, Vec<Arc<Column>>),
    Other(Field),
}

#[derive(Debug)]
pub struct RowTemplate {
    /// All of an operation's cells come from one row.
    rows: Rows,
    parts: Vec<Part>,
}

fn cell(field: &Field) -> Option<(&Rows, &Arc<Column>)> {
    match field {
        Field::Row(field) if let Item::Cell(column) = &field.item => Some((&field.rows, column)),
        _ => None,
    }
}

impl Part {
    fn of(field: &Field) -> Part {
        let is_simple = |field: &Field| field.fixed_length().is_some() || cell(field).is_some();
        match field {
            Field::Text(text) if text.len() <= SHORT_BYTES => {
                let mut short = ShortText {
                    length: text.len(),
                    ..ShortText::default()
                };
                short.block[..text.len()].copy_from_slice(text);
                Part::Text(short)
            }
            Field::Length(word) if word.iter().all(is_simple) => Part::Length(
                word.iter().filter_map(Field::fixed_length).sum(),
                word.iter()
                    .filter_map(|field| Some(cell(field)?.1.clone()))
                    .collect(),
            ),
            _ if let Some((_, column)) = cell(field) => Part::Cell(column.clone()),
            _ => Part::Other(field.clone()),
        }
    }
}

#[inline(always)]
fn put_length(length: usize, bytes: &mut Vec<u8>) {
    let digit = |unit: usize| b'0' + (length / unit % 10) as u8;
    match length {
        ..10 => bytes.push(digit(1)),
        10..100 => bytes.extend_from_slice(&[digit(10), digit(1)]),
        100..1000 => bytes.extend_from_slice(&[digit(100), digit(10), digit(1)]),
        _ => bytes.put(itoa::Buffer::new().format(length).as_bytes()),
    }
}

impl RowTemplate {
    /// `None` if the command has no cell.
    pub fn of(fields: &[Field]) -> Option<RowTemplate> {
        Some(RowTemplate {
            rows: fields.iter().find_map(cell)?.0.clone(),
            parts: fields.iter().map(Part::of).collect(),
        })
    }

    #[inline]
    pub fn encode(&self, draw: &Draw, out: &mut Outbox) {
        let row = self.rows.of(draw.ticket);
        for part in &self.parts {
            match part {
                Part::Text(text) => {
                    let end = out.bytes.len() + text.length;
                    out.bytes.extend_from_slice(&text.block);
                    out.bytes.truncate(end);
                }
                Part::Cell(column) => out.put_value(&column.bytes, column.place(row)),
                Part::Length(text, columns) => {
                    let cells: usize = columns.iter().map(|column| column.place(row).len()).sum();
                    put_length(text + cells, &mut out.bytes);
                }
                Part::Other(field) => render(std::slice::from_ref(field), draw, out),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lengths_match_the_formatter() {
        for length in 0..1100 {
            let mut bytes = Vec::new();
            put_length(length, &mut bytes);
            assert_eq!(bytes, length.to_string().as_bytes());
        }
    }
}
