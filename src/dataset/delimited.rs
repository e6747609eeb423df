//! CSV and TSV. The usual readers guess at a broken quote, which here would send other data without a word.

use std::cmp::Reverse;
use std::io::{self, BufRead};

use super::error::TableProblem;
use super::table::{TableBuilder, find_column, is_same_name};
use crate::plan::sizes::MAX_VALUE_BYTES;
use crate::protocol::preview;

/// The header must be among this many first lines.
const MAX_LINES_ABOVE: usize = 50;
const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

/// How a file is written, as its header shows.
#[derive(Debug, Clone, Copy)]
pub struct CsvLayout {
    header_at: usize,
    header_line: usize,
    separator: u8,
    /// Whether spaces around a cell only line it up.
    is_padded: bool,
    has_quoting: bool,
}

impl CsvLayout {
    /// The header is the line that, cut at one of the separators, names the most wanted columns.
    pub fn find(
        start: &[u8],
        wanted: &[String],
        prefers_tabs: bool,
    ) -> Result<CsvLayout, TableProblem> {
        let separators = if prefers_tabs { b"\t,;|" } else { b",;\t|" };
        let ends_line = |&at: &usize| start[at] == b'\n' || start.get(at + 1) != Some(&b'\n');
        let ends = memchr::memchr2_iter(b'\n', b'\r', start).filter(ends_line);
        let lines = [0]
            .into_iter()
            .chain(ends.map(|at| at + 1))
            .zip(1..=MAX_LINES_ABOVE);
        let layouts = lines.flat_map(|(header_at, header_line)| {
            separators.map(|separator| CsvLayout {
                header_at,
                header_line,
                separator,
                is_padded: true,
                has_quoting: true,
            })
        });
        let header = |layout: CsvLayout| {
            let mut reader = CsvReader::new(&start[layout.header_at..], layout);
            (reader.advance().ok()? && !reader.row.is_blank()).then_some(reader.row)
        };
        let rank = |(layout, row): &(CsvLayout, CsvRow)| {
            let found = row.count_named(wanted);
            let named = row.filled();
            // A title may happen to be a column's name. Without a match, a header is as wide as any row.
            let width = if found > 0 {
                named.min(2)
            } else {
                row.ends.len()
            };
            (
                Reverse(found),
                Reverse(width),
                Reverse(named.min(2)),
                layout.header_line,
                Reverse(named),
            )
        };
        let candidates = layouts
            .clone()
            .filter_map(|layout| Some((layout, header(layout)?)));
        let (layout, row) = candidates.min_by_key(rank).ok_or(TableProblem::NoHeader)?;
        let above = layouts.filter(|other| {
            other.separator == layout.separator && other.header_line < layout.header_line
        });
        let above: Vec<_> = above.map(header).collect();
        let unbroken: Vec<_> = above.iter().rev().map_while(Option::as_ref).collect();
        if let Some(first) = unbroken.last()
            && row.may_be_data(&unbroken, wanted)
        {
            return Err(TableProblem::RowsAboveHeader {
                header_line: layout.header_line,
                first_line: first.line,
                first_names: preview(first.names().join(", ").as_bytes()),
            });
        }
        Ok(CsvLayout {
            is_padded: row.had_padding,
            ..layout
        })
    }

    /// Returns the same layout with quotes as ordinary characters, if the separator is a tab.
    pub fn without_quoting(self) -> Option<CsvLayout> {
        (self.separator == b'\t').then_some(CsvLayout {
            has_quoting: false,
            ..self
        })
    }
}

#[derive(Default)]
struct CsvRow {
    bytes: Vec<u8>,
    ends: Vec<usize>,
    line: usize,
    had_quotes: bool,
    /// Whether any cell after the first began with a space that was left out.
    had_padding: bool,
}

impl CsvRow {
    fn cell(&self, at: usize) -> &[u8] {
        &self.bytes[at.checked_sub(1).map_or(0, |before| self.ends[before])..self.ends[at]]
    }

    fn names(&self) -> Vec<String> {
        let name = |at| String::from_utf8_lossy(self.cell(at)).trim().into();
        (0..self.ends.len()).map(name).collect()
    }

    fn filled(&self) -> usize {
        self.names().iter().filter(|name| !name.is_empty()).count()
    }

    fn count_named(&self, wanted: &[String]) -> usize {
        let names = self.names();
        let is_named = |name: &&String| names.iter().any(|cell| is_same_name(cell, name));
        wanted.iter().filter(is_named).count()
    }

    /// Whether a line that names wanted columns may be one more row of those right above it, the nearest first.
    fn may_be_data(&self, above: &[&CsvRow], wanted: &[String]) -> bool {
        let as_wide = above
            .iter()
            .take_while(|row| row.filled() == self.filled())
            .count();
        let has_number = self.names().iter().any(|name| name.parse::<u64>().is_ok());
        let has_header_above = above
            .iter()
            .skip(1)
            .any(|row| row.count_named(wanted) == wanted.len());
        self.count_named(wanted) > 0
            && (as_wide >= 2 || (as_wide == 1 && has_number) || has_header_above)
    }

    /// The number of cells, without the empty ones at the row's end.
    fn width(&self) -> usize {
        (0..self.ends.len())
            .rfind(|&at| !self.cell(at).is_empty())
            .map_or(0, |last| last + 1)
    }

    /// A lone `""` is how an empty cell is written in a file of one column. Ctrl-Z once ended files.
    fn is_blank(&self) -> bool {
        matches!(self.bytes.trim_ascii(), [] | [0x1a]) && !(self.had_quotes && self.ends.len() == 1)
    }

    /// Whether this row repeats the header, as happens when files are joined. With only one column it is taken for a
    /// value.
    fn repeats(&self, header: &CsvRow) -> bool {
        let first = self.cell(0).strip_prefix(BYTE_ORDER_MARK);
        let is_alike = |at| match first {
            Some(marked) if at == 0 => marked
                .iter()
                .filter(|&&byte| byte != b'"')
                .eq(header.cell(0)),
            _ => self.cell(at) == header.cell(at),
        };
        header.ends.len() > 1
            && self.ends.len() == header.ends.len()
            && (0..self.ends.len()).all(is_alike)
    }
}

struct CsvReader<R> {
    input: R,
    layout: CsvLayout,
    line: usize,
    row: CsvRow,
}

impl<R: BufRead> CsvReader<R> {
    /// The input begins at the header.
    fn new(input: R, layout: CsvLayout) -> CsvReader<R> {
        CsvReader {
            input,
            layout,
            line: layout.header_line,
            row: CsvRow::default(),
        }
    }

    fn skip(&mut self, byte: u8) -> io::Result<bool> {
        let is_next = self.input.fill_buf()?.first() == Some(&byte);
        self.input.consume(is_next.into());
        Ok(is_next)
    }

    /// Adds to the row all that comes before the first of these bytes, and returns that byte.
    fn take_until(&mut self, [a, b, c]: [u8; 3]) -> Result<Option<u8>, TableProblem> {
        loop {
            let buffer = self.input.fill_buf()?;
            let length = memchr::memchr3(a, b, c, buffer).unwrap_or(buffer.len());
            let stop = buffer.get(length).copied();
            self.row.bytes.extend_from_slice(&buffer[..length]);
            self.input.consume(length + usize::from(stop.is_some()));
            if (self.row.bytes.len() + size_of_val(&self.row.ends[..])) as u64 > MAX_VALUE_BYTES {
                return Err(TableProblem::RowTooLong(self.row.line));
            } else if stop.is_some() || length == 0 {
                return Ok(stop);
            }
        }
    }

    fn take_quoted(&mut self) -> Result<(), TableProblem> {
        let opened = self.line;
        loop {
            match self.take_until([b'"', b'\n', b'\n'])? {
                None => return Err(TableProblem::UnclosedQuote(opened)),
                Some(b'"') if !self.skip(b'"')? => return Ok(()),
                Some(byte) => {
                    self.line += usize::from(byte == b'\n');
                    self.row.bytes.push(byte);
                }
            }
        }
    }

    /// Adds the next cell to the row, and returns the byte that ended the cell.
    fn take_cell(&mut self) -> Result<Option<u8>, TableProblem> {
        while self.layout.is_padded && self.skip(b' ')? {
            self.row.had_padding |= !self.row.ends.is_empty();
        }
        let line = self.line;
        let is_quoted = self.layout.has_quoting && self.skip(b'"')?;
        if is_quoted {
            self.row.had_quotes = true;
            self.take_quoted()?;
        }
        let unquoted_from = self.row.bytes.len();
        let stop = self.take_until([self.layout.separator, b'\r', b'\n'])?;
        let bytes = &mut self.row.bytes;
        while self.layout.is_padded && bytes[unquoted_from..].ends_with(b" ") {
            bytes.pop();
        }
        if is_quoted && bytes.len() > unquoted_from {
            return Err(TableProblem::TextAfterQuote(line));
        }
        self.row.ends.push(bytes.len());
        Ok(stop)
    }

    /// Reads the next row. Returns false at the end of the file.
    fn advance(&mut self) -> Result<bool, TableProblem> {
        if self.input.fill_buf()?.is_empty() {
            return Ok(false);
        }
        self.row.bytes.clear();
        self.row.ends.clear();
        self.row.line = self.line;
        self.row.had_quotes = false;
        loop {
            let stop = self.take_cell()?;
            if stop == Some(b'\r') {
                self.skip(b'\n')?;
            }
            if stop != Some(self.layout.separator) {
                self.line += 1;
                return Ok(true);
            }
        }
    }
}

/// Adds the file's rows to the table. Returns the line of the first row that has a line break inside quotes, if any
/// has.
pub fn read(
    mut input: impl BufRead,
    layout: CsvLayout,
    table: &mut TableBuilder,
) -> Result<Option<usize>, TableProblem> {
    input.read_exact(&mut vec![0; layout.header_at])?;
    let mut reader = CsvReader::new(input, layout);
    reader.advance()?;
    let header = std::mem::take(&mut reader.row);
    let names = header.names();
    let indexes = table.wanted.iter().map(|name| find_column(name, &names));
    let indexes = indexes.collect::<Result<Vec<_>, _>>()?;
    // Every row may end in separators that the header lacks. If only some do, a cell has been cut in two.
    let mut width = None;
    let mut first_multiline_row = None;
    while !table.is_full() && reader.advance()? {
        let row = &reader.row;
        if row.is_blank() || row.repeats(&header) {
            continue;
        }
        if row.had_quotes
            && first_multiline_row.is_none()
            && memchr::memchr2(b'\r', b'\n', &row.bytes).is_some()
        {
            first_multiline_row = Some(row.line);
        }
        let found = row.ends.len();
        let fits = found >= header.width() && row.width() <= header.ends.len();
        let expected = *width.get_or_insert(if fits { found } else { header.ends.len() });
        if found != expected || !fits {
            return Err(TableProblem::Ragged {
                line: row.line,
                found,
                expected: if fits { expected } else { header.ends.len() },
                separator: layout.separator,
            });
        }
        table.add(indexes.iter().map(|&at| row.cell(at)))?;
    }
    Ok(first_multiline_row)
}
