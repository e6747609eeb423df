//! Commands one after another, as RESP arrays or one on each line: an append-only file, or input for `redis-cli --pipe`.

use std::ops::Range;

use super::buffer::Buffer;
use super::entry::{RecordedWords, RecordingEntry, leading_number};

use crate::plan::{Span, line};
use crate::protocol::{MAX_STRING_BYTES, parse_number, preview};
use crate::traffic::error::RecordingProblem;
use crate::workload::commands::{self, Effect};

/// The longest that a header such as `$12\r\n` can be.
const HEADER_BYTES: usize = 22;

/// Reads the next command into `entry`, which keeps the time and the database of the command before. Returns false at
/// the end of the file.
pub fn read(buffer: &mut Buffer, entry: &mut RecordingEntry) -> Result<bool, RecordingProblem> {
    loop {
        match buffer.rest().first().copied() {
            None if buffer.fill()? => {}
            None => return Ok(false),
            Some(b'*') => break,
            Some(_) => {
                let Some((line, is_ended)) = buffer.take_line()? else {
                    return Ok(false);
                };
                match &buffer.bytes[line.clone()] {
                    text if is_inline_command(text) => {
                        split_inline(&mut buffer.bytes, line, entry)?;
                        follow_select(&buffer.bytes, entry);
                        return Ok(true);
                    }
                    _ if !is_ended => buffer.is_cut = true,
                    [b'#', b'T', b'S', b':', seconds @ ..] => {
                        entry.time = parse_number::<u32>(seconds)
                            .map(|seconds| Span::seconds(seconds.into()))
                            .or(entry.time)
                    }
                    text if matches!(text.trim_ascii(), [] | [b'#', ..] | b"\x1a") => {}
                    other => {
                        let found = preview(&other[..other.len().min(8)]);
                        return Err(RecordingProblem::NotCommand { found });
                    }
                }
            }
        }
    }
    buffer.line += 1;
    let Some(length) = read_array(buffer, entry)? else {
        buffer.is_cut = true;
        return Ok(false);
    };
    let start = buffer.unread.start;
    buffer.line += memchr::memchr_iter(b'\n', &buffer.rest()[..length]).count() as u64 - 1;
    buffer.unread.start += length;
    for word in &mut entry.words {
        *word = word.start + start..word.end + start;
    }
    follow_select(&buffer.bytes, entry);
    Ok(true)
}

fn follow_select(bytes: &[u8], entry: &mut RecordingEntry) {
    let words = RecordedWords {
        bytes,
        spans: &entry.words,
    };
    if words.is(0, "select") {
        entry.database = parse_number(words.get(1)).or(entry.database);
    }
}

/// Whether a line begins with the name of a command. A module's has a point in it, as JSON.SET has.
pub fn is_inline_command(line: &[u8]) -> bool {
    let first = line
        .trim_ascii_start()
        .split(u8::is_ascii_whitespace)
        .next()
        .unwrap_or_default();
    let name = String::from_utf8_lossy(&first[..first.len().min(32)]).to_lowercase();
    let name = name.trim_matches(['"', '\'']);
    let is_word = |part: &str| {
        !part.is_empty()
            && part
                .bytes()
                .all(|byte| byte.is_ascii_lowercase() || byte == b'_')
    };
    commands::effect(name, &[]) != Effect::Unknown
        || name
            .split_once('.')
            .is_some_and(|(module, rest)| is_word(module) && is_word(rest))
}

/// Splits a line as a server splits an inline command, and writes the words over the line's bytes.
fn split_inline(
    bytes: &mut [u8],
    line: Range<usize>,
    entry: &mut RecordingEntry,
) -> Result<(), RecordingProblem> {
    let text = str::from_utf8(&bytes[line.clone()]).map_err(|_| RecordingProblem::NotUtf8)?;
    let mut start = line.start;
    entry.words.clear();
    for word in line::literal_words(text).map_err(RecordingProblem::InlineSyntax)? {
        bytes[start..start + word.len()].copy_from_slice(&word);
        entry.words.push(start..start + word.len());
        start += word.len();
    }
    Ok(())
}

/// Finds the words of the RESP array that the unread bytes begin with. Returns the array's length in bytes, or `None`
/// if the file ends first.
fn read_array(
    buffer: &mut Buffer,
    entry: &mut RecordingEntry,
) -> Result<Option<usize>, RecordingProblem> {
    let Some((count, mut at)) = header(buffer, 0, b'*')? else {
        return Ok(None);
    };
    if count == 0 {
        return Err(RecordingProblem::EmptyArray);
    }
    entry.words.clear();
    for _ in 0..count {
        let Some((length, start)) = header(buffer, at, b'$')? else {
            return Ok(None);
        };
        if length as u64 > MAX_STRING_BYTES {
            return Err(RecordingProblem::WordTooLong);
        }
        at = start + length + 2;
        while buffer.unread.len() < at {
            if !buffer.fill()? {
                return Ok(None);
            }
        }
        if !buffer.rest()[..at].ends_with(b"\r\n") {
            return Err(RecordingProblem::WrongWordLength);
        }
        entry.words.push(start..start + length);
    }
    Ok(Some(at))
}

/// Parses a header such as `$12\r\n`. Returns its number and the position after it, or `None` if the file ends first.
fn header(
    buffer: &mut Buffer,
    at: usize,
    type_byte: u8,
) -> Result<Option<(usize, usize)>, RecordingProblem> {
    while buffer.unread.len() < at + HEADER_BYTES && buffer.fill()? {}
    let text = &buffer.rest()[at..];
    match text.strip_prefix(&[type_byte]).and_then(leading_number) {
        Some((number, digits)) if text[1 + digits..].starts_with(b"\r\n") => {
            Ok(Some((number as usize, at + digits + 3)))
        }
        _ if text.len() < HEADER_BYTES && !text.contains(&b'\n') => Ok(None),
        Some((_, digits)) if text[1 + digits..].starts_with(b"\n") => {
            Err(RecordingProblem::BareLineFeed)
        }
        _ => Err(RecordingProblem::NotBulkStrings),
    }
}
