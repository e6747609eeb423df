//! The lines that MONITOR prints: `1700000000.123456 [0 10.0.0.7:51234] "SET" "user:1" "a\r\n"`.

use std::io::Write;
use std::ops::Range;

use wide::u8x16;

use super::buffer::Buffer;
use super::entry::{Origin, RecordedWords, RecordingEntry, hash, leading_number};
use super::stamps::Stamps;
use crate::plan::Span;
use crate::protocol::preview;
use crate::traffic::error::RecordingProblem;
use crate::workload::commands;

/// How far into a line its time may stand, after the file name and the number that grep puts first.
const LONGEST_PREFIX: usize = 512;

/// Reads the next line into `entry`. Returns false at the end of the file.
#[inline(always)]
pub fn read(
    buffer: &mut Buffer,
    stamps: Stamps,
    entry: &mut RecordingEntry,
) -> Result<bool, RecordingProblem> {
    entry.follows_join = false;
    if stamps == Stamps::Decimal
        && let Some(length) = parse_usual(buffer.rest(), buffer.unread.start, entry)
    {
        buffer.unread.start += length;
        buffer.line += 1;
        return Ok(true);
    }
    read_any(buffer, stamps, entry)
}

/// Parses a line without escapes, as current servers write it, in one pass. Returns the line's length, or `None` if
/// the line needs the general parser.
#[inline(always)]
fn parse_usual(text: &[u8], offset: usize, entry: &mut RecordingEntry) -> Option<usize> {
    let (head, _) = text.split_first_chunk::<21>()?;
    let [
        s0 @ b'0'..=b'3',
        s1 @ b'0'..=b'9',
        seconds @ ..,
        b'.',
        _,
        _,
        _,
        _,
        _,
        _,
        b' ',
        b'[',
        database @ b'0'..=b'9',
        b' ',
    ] = *head
    else {
        return None;
    };
    // Two zeros take the place of the point and the digit before it.
    let micros = eight_digits(
        (u64::from_le_bytes(*head[9..].first_chunk()?) & !0xffff | 0x3030).to_le_bytes(),
    )?;
    let seconds = u64::from((s0 - b'0') * 10 + (s1 - b'0')) * 100_000_000 + eight_digits(seconds)?;
    let mut quotes = Quotes {
        text,
        next_block: head.len(),
        specials: 0,
    };
    let mut quote = quotes.next()?;
    let source = text[head.len()..quote]
        .strip_suffix(b"] ")
        .filter(|source| !source.starts_with(b" "))?;
    entry.words.clear();
    let length = loop {
        let end = quotes.next()?;
        entry.words.push(offset + quote + 1..offset + end);
        match text[end + 1..] {
            [b' ', b'"', ..] => quote = quotes.next()?,
            [b'\n', ..] => break end + 2,
            [b'\r', b'\n', ..] => break end + 3,
            _ => return None,
        }
    };
    entry.time = Some(Span(seconds * 1_000_000_000 + micros * 1000));
    entry.database = Some((database - b'0').into());
    entry.client = hash(source);
    entry.origin = origin(source);
    Some(length)
}

#[inline]
fn origin(source: &[u8]) -> Origin {
    if source == b"lua" {
        Origin::Script
    } else {
        Origin::Client
    }
}

const EACH_BYTE: u64 = u64::from_le_bytes([1; 8]);

#[inline(always)]
fn eight_digits(text: [u8; 8]) -> Option<u64> {
    let digits = u64::from_le_bytes(text) ^ (EACH_BYTE * 0x30);
    let are_digits = (digits | digits.wrapping_add(EACH_BYTE * 0x76)) & (EACH_BYTE * 0x80) == 0;
    let pairs = (digits.wrapping_mul(10 << 8 | 1) >> 8) & 0x00ff_00ff_00ff_00ff;
    let fours = (pairs.wrapping_mul(100 << 16 | 1) >> 16) & 0x0000_ffff_0000_ffff;
    are_digits.then_some(fours.wrapping_mul(10_000 << 32 | 1) >> 32)
}

const BLOCK_BYTES: usize = 64;

/// Finds a line's quotes a block at a time, since most words are too short for `memchr` to pay.
struct Quotes<'a> {
    text: &'a [u8],
    /// Where the next block begins.
    next_block: usize,
    /// A bit for each quote, backslash and control character that is left in the block before it.
    specials: u64,
}

impl Quotes<'_> {
    /// Returns the position of the next quote. Returns `None` if a backslash or a line's end comes first, or if less
    /// than a block is left.
    #[inline(always)]
    fn next(&mut self) -> Option<usize> {
        while self.specials == 0 {
            let block: &[u8; BLOCK_BYTES] = self.text.get(self.next_block..)?.first_chunk()?;
            for (at, &bytes) in block.as_chunks::<16>().0.iter().enumerate() {
                let bytes = u8x16::from_array(bytes);
                let each = u8x16::splat;
                let specials = bytes.simd_eq(each(b'"'))
                    | bytes.simd_eq(each(b'\\'))
                    | bytes.simd_eq(bytes.min(each(b' ' - 1)));
                self.specials |= u64::from(specials.to_bitmask()) << (16 * at);
            }
            self.next_block += BLOCK_BYTES;
        }
        let at = self.next_block - BLOCK_BYTES + self.specials.trailing_zeros() as usize;
        self.specials &= self.specials - 1;
        (self.text[at] == b'"').then_some(at)
    }
}

#[inline(never)]
fn read_any(
    buffer: &mut Buffer,
    stamps: Stamps,
    entry: &mut RecordingEntry,
) -> Result<bool, RecordingProblem> {
    while let Some((line, is_ended)) = buffer.take_line()? {
        let line = unwrap_cell(&mut buffer.bytes, line);
        // Ctrl-C may have cut the last line of one log, to which the next log's first is then joined.
        let begins_log = buffer.bytes[line.clone()].ends_with(b"OK");
        match parse(&mut buffer.bytes, line, stamps, entry) {
            _ if begins_log => entry.follows_join = true,
            Ok(true) if is_ended || (!buffer.is_cut && seems_complete(&buffer.bytes, entry)) => {
                return Ok(true);
            }
            Ok(false) => {}
            Err(cause) if is_ended => return Err(cause),
            _ => buffer.is_cut = true,
        }
    }
    Ok(false)
}

/// redis-cli puts each line in quotes under --csv and --json. Returns the range of the line without those quotes.
fn unwrap_cell(bytes: &mut [u8], line: Range<usize>) -> Range<usize> {
    match bytes[line.clone()] {
        [b'"', b'0'..=b'9' | b'O', .., b'"'] => {
            // A line that was cut short may be unescaped in part, so that nothing of it can be trusted.
            unquote(&mut bytes[..line.end], line.start + 1)
                .map_or(line.start..line.start + 1, |(inner, _)| inner)
        }
        _ => line,
    }
}

fn seems_complete(bytes: &[u8], entry: &RecordingEntry) -> bool {
    let words = RecordedWords {
        bytes,
        spans: &entry.words,
    };
    commands::may_be_complete(
        &String::from_utf8_lossy(words.get(0)).to_lowercase(),
        words.count(),
    )
}

/// Whether a line looks like one from MONITOR.
pub fn is_like(line: &[u8]) -> bool {
    let line = line.strip_prefix(b"+").unwrap_or(line).trim_ascii();
    let unwrapped = &mut line.to_vec();
    let inner = unwrap_cell(unwrapped, 0..line.len());
    &unwrapped[inner.clone()] == b"OK" || find_head(&unwrapped[inner], Stamps::Decimal).is_some()
}

/// Parses a line into `entry`, and unescapes its words in place. Returns false if the line holds no command or note.
#[inline]
pub fn parse(
    bytes: &mut [u8],
    line: Range<usize>,
    stamps: Stamps,
    entry: &mut RecordingEntry,
) -> Result<bool, RecordingProblem> {
    let text = &bytes[line.clone()];
    let length = match head(text, stamps).or_else(|| find_head(text, stamps)) {
        Some(Head {
            time,
            database,
            source,
            length,
        }) => {
            entry.time = Some(time);
            entry.database = database;
            entry.client = hash(source);
            entry.origin = origin(source);
            length
        }
        None if text.starts_with(b"# \"") => {
            entry.origin = Origin::Note;
            2
        }
        // redis-cli says so when its server goes, and when it is given a password in its arguments.
        None if text.starts_with(b"Error: ") || text.starts_with(b"Warning: ") => return Ok(false),
        // grep puts two dashes between its groups of lines.
        None if matches!(text.trim_ascii(), b"" | b"--" | b"\x1a" | [b'#', ..]) => {
            return Ok(false);
        }
        None => {
            let before_quote = text.split(|&byte| byte == b'"').next().unwrap_or_default();
            return Err(RecordingProblem::NotMonitor {
                found: preview(before_quote),
            });
        }
    };
    entry.words.clear();
    let mut at = line.start + length;
    while at < line.end {
        match bytes[at] {
            b' ' | b'\t' => at += 1,
            b'"' => {
                let (word, end) = unquote(&mut bytes[..line.end], at + 1)
                    .ok_or(RecordingProblem::UnclosedQuote)?;
                entry.words.push(word);
                at = end;
            }
            _ => return Err(RecordingProblem::UnquotedWord(entry.words.len() + 1)),
        }
    }
    Ok(true)
}

/// What a line says before its words: the time, the database and the client.
struct Head<'a> {
    time: Span,
    database: Option<u32>,
    source: &'a [u8],
    /// The number of bytes before the line's first quote.
    length: usize,
}

#[inline]
fn head(line: &[u8], mut stamps: Stamps) -> Option<Head<'_>> {
    let (seconds, second_digits) = leading_number(line)?;
    let (fraction, digits) = leading_number(line[second_digits..].strip_prefix(b".")?)
        .filter(|&(_, digits)| digits <= 9)?;
    let nanos = seconds
        .checked_mul(1_000_000_000)
        .filter(|&nanos| nanos < 1 << 62)?;
    let after = second_digits + 1 + digits;
    let length = after + memchr::memchr(b'"', &line[after..])?;
    let numbered = |text| {
        leading_number(text)
            .and_then(|(number, digits)| Some((u32::try_from(number).ok()?, digits)))
    };
    let (database, source) = match line[after..length].trim_ascii() {
        // Kvrocks has no databases, and writes the name of a namespace in that place.
        [b'[', inside @ .., b']'] if numbered(inside).is_none() => {
            stamps = Stamps::Unpadded;
            (Some(0), &inside[memchr::memchr(b' ', inside)? + 1..])
        }
        [b'[', inside @ .., b']'] => {
            let (database, digits) = numbered(inside)?;
            (Some(database), inside[digits..].trim_ascii_start())
        }
        [b'(', b'd', b'b', b' ', inside @ .., b')'] => (Some(numbered(inside)?.0), &[][..]),
        [] => (Some(0), &[][..]),
        _ => return None,
    };
    Some(Head {
        time: Span(nanos) + stamps.read(fraction, digits),
        database,
        source,
        length,
    })
}

#[cold]
fn find_head(line: &[u8], stamps: Stamps) -> Option<Head<'_>> {
    let prefix = line
        .iter()
        .take(LONGEST_PREFIX)
        .take_while(|&&byte| byte != b'"')
        .count();
    let mut starts = (0..prefix).filter(|&at| at == 0 || !line[at - 1].is_ascii_digit());
    starts.find_map(|at| {
        head(&line[at..], stamps).map(|found| Head {
            length: at + found.length,
            ..found
        })
    })
}

/// Unescapes, in place, the word that begins at `start`. Returns the word's range and the position after its closing
/// quote.
#[inline]
fn unquote(line: &mut [u8], start: usize) -> Option<(Range<usize>, usize)> {
    let (mut read, mut written) = (start, start);
    loop {
        let plain = memchr::memchr2(b'"', b'\\', &line[read..])?;
        if written < read {
            line.copy_within(read..read + plain, written);
        }
        (read, written) = (read + plain, written + plain);
        let digit = |byte: u8| char::from(byte).to_digit(16);
        let (byte, length) = match line[read..] {
            [b'"', ..] => return Some((start..written, read + 1)),
            [_, b'x', high, low, ..] if let Some((high, low)) = digit(high).zip(digit(low)) => {
                ((high * 16 + low) as u8, 4)
            }
            [_, b'n', ..] => (b'\n', 2),
            [_, b'r', ..] => (b'\r', 2),
            [_, b't', ..] => (b'\t', 2),
            [_, b'a', ..] => (7, 2),
            [_, b'b', ..] => (8, 2),
            [_, other, ..] => (other, 2),
            _ => return None,
        };
        line[written] = byte;
        (read, written) = (read + length, written + 1);
    }
}

/// Ends a line with these words, as the server writes them.
pub fn write_words(words: impl IntoIterator<Item = impl AsRef<[u8]>>, line: &mut Vec<u8>) {
    for word in words {
        line.extend(b" \"");
        for &byte in word.as_ref() {
            match byte {
                b'"' | b'\\' => line.extend([b'\\', byte]),
                b' '..=b'~' => line.push(byte),
                b'\n' => line.extend(b"\\n"),
                b'\r' => line.extend(b"\\r"),
                b'\t' => line.extend(b"\\t"),
                _ => drop(write!(line, "\\x{byte:02x}")),
            }
        }
        line.push(b'"');
    }
    line.push(b'\n');
}
