//! Twitter's and CacheLib's cache traces. A row holds sizes, from which a command is made.

use super::buffer::Buffer;
use super::entry::{OwnedWords, RecordingEntry, hash};
use crate::plan::Span;
use crate::protocol::{MAX_STRING_BYTES, parse_number, preview};
use crate::traffic::error::RecordingProblem;

const SEPARATORS: [u8; 3] = [b',', b';', b'\t'];
const LONGEST_KEY: u64 = 1 << 16;
/// If a trace names no clients, its rows are dealt to this many by their keys, which keeps each key's order.
const CLIENTS_BY_KEY: u64 = 1000;

/// The index of each column in a trace's rows.
#[derive(Debug, Clone, Copy)]
pub struct TraceColumns {
    separator: u8,
    count: usize,
    /// Whether the trace lacks a header. Nothing then says how many empty cells a spreadsheet has added to each row.
    is_headless: bool,
    key: usize,
    operation: usize,
    time: Option<usize>,
    key_size: Option<usize>,
    value_size: Option<usize>,
    client: Option<usize>,
    ttl: Option<usize>,
    repeats: Option<usize>,
}

fn cells(line: &[u8], separator: u8) -> impl DoubleEndedIterator<Item = &[u8]> {
    line.split(move |&byte| byte == separator)
}

fn bare(cell: &[u8]) -> &[u8] {
    match cell.trim_ascii() {
        [b'"', inside @ .., b'"'] => inside,
        bare => bare,
    }
}

fn without_empty_end(line: &[u8], separator: u8) -> &[u8] {
    let last = line
        .iter()
        .rposition(|&byte| byte != separator && byte != b' ');
    &line[..last.map_or(0, |last| last + 1)]
}

/// What stands above the first row is a title, unless it begins with a time or has as many cells as a damaged row would.
pub fn begins_like_row(line: &[u8]) -> bool {
    SEPARATORS.into_iter().any(|separator| {
        let mut cells = cells(without_empty_end(line, separator), separator);
        let has_time = cells.next().and_then(whole_number).is_some();
        cells.count() >= if has_time { 1 } else { 5 }
    })
}

/// Data tools write `100.0` for 100.
fn whole_number(cell: &[u8]) -> Option<u64> {
    let mut halves = bare(cell).splitn(2, |byte| b".,".contains(byte));
    let number = parse_number(halves.next()?)?;
    // Three zeros may be thousands.
    matches!(halves.next(), None | Some(b"0" | b"00")).then_some(number)
}

impl TraceColumns {
    pub fn of_header(line: &[u8]) -> Option<TraceColumns> {
        SEPARATORS.into_iter().find_map(|separator| {
            let letters = |cell| {
                bare(cell)
                    .to_ascii_lowercase()
                    .into_iter()
                    .filter(u8::is_ascii_alphabetic)
                    .collect()
            };
            let names: Vec<Vec<u8>> = cells(line, separator).map(letters).collect();
            let find = |spellings: &[&str]| {
                names
                    .iter()
                    .position(|name| spellings.iter().any(|spelling| spelling.as_bytes() == name))
            };
            Some(TraceColumns {
                separator,
                count: names.len(),
                is_headless: false,
                key: find(&["key", "anonymizedkey"])?,
                operation: find(&["op", "operation"])?,
                time: find(&["optime", "timestamp", "time"]),
                key_size: find(&["keysize"]),
                value_size: find(&["size", "valuesize"]),
                client: find(&["clientid", "client"]),
                ttl: find(&["ttl"]),
                repeats: find(&["opcount"]),
            })
        })
    }

    /// Returns the columns of Twitter's traces, which have no header, if the line is a row of such a trace.
    pub fn of_row(line: &[u8]) -> Option<TraceColumns> {
        let is_row = |&separator: &u8| {
            let cells: Vec<_> = cells(without_empty_end(line, separator), separator)
                .map(bare)
                .collect();
            cells.len() >= 7
                && cells[0].first().is_some_and(u8::is_ascii_digit)
                && cells[cells.len() - 2].iter().all(u8::is_ascii_alphabetic)
        };
        Some(TraceColumns {
            separator: SEPARATORS.into_iter().find(is_row)?,
            count: 7,
            is_headless: true,
            time: Some(0),
            key: 1,
            key_size: Some(2),
            value_size: Some(3),
            client: Some(4),
            operation: 5,
            ttl: Some(6),
            repeats: None,
        })
    }

    pub fn has_clients(&self) -> bool {
        self.client.is_some()
    }

    /// Splits a row into its cells. Any surplus separators belong to the key.
    fn split<'a>(&self, line: &'a [u8]) -> Result<Vec<&'a [u8]>, RecordingProblem> {
        let line = if self.is_headless {
            without_empty_end(line, self.separator)
        } else {
            line
        };
        let is_separator = |&byte: &u8| byte == self.separator;
        let mut cells: Vec<_> = line.splitn(self.key + 1, is_separator).collect();
        let from_key = cells.pop().unwrap_or_default();
        let before = cells.len();
        cells.extend(from_key.rsplitn(self.count - self.key, is_separator));
        cells[before..].reverse();
        if cells.len() != self.count {
            return Err(RecordingProblem::CellCount {
                cells: cells.len(),
                columns: self.count,
            });
        }
        Ok(cells)
    }
}

pub struct TraceReader {
    pub columns: TraceColumns,
    pub command: OwnedWords,
    /// How many more times the latest row counts.
    repeats: u64,
}

impl TraceReader {
    pub fn new(columns: TraceColumns) -> TraceReader {
        TraceReader {
            columns,
            command: OwnedWords::default(),
            repeats: 0,
        }
    }

    /// Reads the next request into `entry`. Returns false at the end of the file.
    pub fn read(
        &mut self,
        buffer: &mut Buffer,
        entry: &mut RecordingEntry,
    ) -> Result<bool, RecordingProblem> {
        while self.repeats == 0 {
            let Some((line, is_ended)) = buffer.take_line()? else {
                return Ok(false);
            };
            let line = &buffer.bytes[line];
            if line
                .iter()
                .all(|byte| SEPARATORS.contains(byte) || b" \"\x1a".contains(byte))
            {
                continue;
            }
            match self.parse(line, entry) {
                Ok(repeats) if is_ended || !buffer.is_cut => self.repeats = repeats,
                // Traces may have been joined with their headers.
                Err(cause) if is_ended => {
                    self.columns = TraceColumns::of_header(line).ok_or(cause)?
                }
                _ => buffer.is_cut = true,
            }
        }
        self.repeats -= 1;
        Ok(true)
    }

    /// Returns how many requests the row stands for.
    fn parse(&mut self, line: &[u8], entry: &mut RecordingEntry) -> Result<u64, RecordingProblem> {
        let columns = self.columns;
        let cells = columns.split(line)?;
        let number = |column: Option<usize>, name: &'static str, max: u64| {
            let read = |cell| {
                whole_number(cell)
                    .filter(|&number| number <= max)
                    .ok_or_else(|| RecordingProblem::BadNumber {
                        column: name,
                        found: preview(cell),
                        max,
                    })
            };
            column.map(|column| read(bare(cells[column]))).transpose()
        };
        let size = number(columns.value_size, "size", MAX_STRING_BYTES)?;
        let key_size = number(columns.key_size, "key size", LONGEST_KEY)?.unwrap_or(0);
        let ttl = number(columns.ttl, "TTL", u32::MAX.into())?.unwrap_or(0);
        let key = bare(cells[columns.key]);
        let operation = bare(cells[columns.operation]);
        let (name, condition): (&str, &[u8]) = match &operation.to_ascii_lowercase()[..] {
            b"get" | b"gets" | b"get_lease" => ("GET", b""),
            b"set" | b"set_lease" => ("SET", b""),
            b"add" => ("SET", b"NX"),
            b"replace" | b"cas" => ("SET", b"XX"),
            b"append" | b"prepend" => ("APPEND", b""),
            b"delete" => ("DEL", b""),
            b"incr" => ("INCR", b""),
            b"decr" => ("DECR", b""),
            _ => {
                return Err(RecordingProblem::UnknownOperation {
                    found: preview(operation),
                });
            }
        };
        entry.time = number(columns.time, "time", u32::MAX.into())?.map(Span::seconds);
        entry.client = columns.client.map_or(hash(key) % CLIENTS_BY_KEY, |client| {
            hash(bare(cells[client]))
        });
        entry.found = if name == "GET" { size } else { None };

        let command = &mut self.command;
        command.bytes.clear();
        command.spans.clear();
        command.push(name.as_bytes());
        push_padded(command, key, key_size, b'_');
        if matches!(name, "SET" | "APPEND") {
            // The value is made of digits, so that INCR works on a short one.
            push_padded(command, b"", size.unwrap_or(0), b'1');
        }
        if name == "SET" && ttl > 0 {
            command.push(b"EX");
            command.push(itoa::Buffer::new().format(ttl).as_bytes());
        }
        if !condition.is_empty() {
            command.push(condition);
        }
        entry.words.clone_from(&command.spans);
        Ok(number(columns.repeats, "count", 1_000_000)?.unwrap_or(1))
    }
}

fn push_padded(command: &mut OwnedWords, word: &[u8], length: u64, filler: u8) {
    let start = command.bytes.len();
    command.bytes.extend_from_slice(word);
    command
        .bytes
        .resize(start + word.len().max(length as usize), filler);
    command.spans.push(start..command.bytes.len());
}
