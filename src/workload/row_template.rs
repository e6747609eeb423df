//! A command with cells of a data file, laid out so that sending a row is little more than copying it.

use std::sync::Arc;

use super::field::{Draw, TemplateField, render};
use super::outbox::Outbox;
use super::rows::{RowItem, Rows};
use super::values::Sink;
use crate::dataset::DataColumn;

const SHORT_BYTES: usize = 32;

/// Text that is copied as a block of one size, which needs no call.
#[derive(Debug, Default)]
struct ShortText {
    block: [u8; SHORT_BYTES],
    length: usize,
}

#[derive(Debug)]
enum RowPiece {
    Text(ShortText),
    Cell(Arc<DataColumn>),
    /// The length of a word that is made of this many bytes of text and of these cells.
    Length(usize, Vec<Arc<DataColumn>>),
    Other(TemplateField),
}

#[derive(Debug)]
pub struct RowTemplate {
    /// All of an operation's cells come from one row.
    rows: Rows,
    pieces: Vec<RowPiece>,
}

fn cell(field: &TemplateField) -> Option<(&Rows, &Arc<DataColumn>)> {
    match field {
        TemplateField::Row(field) if let RowItem::Cell(column) = &field.item => {
            Some((&field.rows, column))
        }
        _ => None,
    }
}

impl RowPiece {
    fn of(field: &TemplateField) -> RowPiece {
        let is_simple =
            |field: &TemplateField| field.fixed_length().is_some() || cell(field).is_some();
        match field {
            TemplateField::Text(text) if text.len() <= SHORT_BYTES => {
                let mut short = ShortText {
                    length: text.len(),
                    ..ShortText::default()
                };
                short.block[..text.len()].copy_from_slice(text);
                RowPiece::Text(short)
            }
            TemplateField::Length(word) if word.iter().all(is_simple) => RowPiece::Length(
                word.iter().filter_map(TemplateField::fixed_length).sum(),
                word.iter()
                    .filter_map(|field| Some(cell(field)?.1.clone()))
                    .collect(),
            ),
            _ if let Some((_, column)) = cell(field) => RowPiece::Cell(column.clone()),
            _ => RowPiece::Other(field.clone()),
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
    /// Returns `None` if the command takes no cell from a data file.
    pub fn of(fields: &[TemplateField]) -> Option<RowTemplate> {
        Some(RowTemplate {
            rows: fields.iter().find_map(cell)?.0.clone(),
            pieces: fields.iter().map(RowPiece::of).collect(),
        })
    }

    #[inline]
    pub fn encode(&self, draw: &Draw, out: &mut Outbox) {
        let row = self.rows.of(draw.ticket);
        for piece in &self.pieces {
            match piece {
                RowPiece::Text(text) => {
                    let end = out.bytes.len() + text.length;
                    out.bytes.extend_from_slice(&text.block);
                    out.bytes.truncate(end);
                }
                RowPiece::Cell(column) => out.put_value(&column.bytes, column.cell_range(row)),
                RowPiece::Length(text, columns) => {
                    let cells: usize = columns
                        .iter()
                        .map(|column| column.cell_range(row).len())
                        .sum();
                    put_length(text + cells, &mut out.bytes);
                }
                RowPiece::Other(field) => render(std::slice::from_ref(field), draw, out),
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
