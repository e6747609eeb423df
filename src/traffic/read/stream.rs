//! RESP arrays one after another: an append-only file, or input for `redis-cli --pipe`.

use super::buffer::Buffer;
use super::entry::{Entry, Words, leading_number};
use crate::plan::Span;
use crate::protocol::{MAX_STRING_BYTES, parse_number, preview};

/// The longest that a header such as `$12\r\n` can be.
const HEADER_BYTES: usize = 22;

/// False at the end. The entry keeps the time and the database of the one before.
pub fn read(buffer: &mut Buffer, entry: &mut Entry) -> Result<bool, String> {
    loop {
        match buffer.rest().first().copied() {
            None if buffer.fill()? => {}
            None => return Ok(false),
            Some(b'*') => break,
            Some(_) => {
                let Some((line, is_ended)) = buffer.take_line()? else {
                    return Ok(false);
                };
                match &buffer.bytes[line] {
                    _ if !is_ended => buffer.is_cut = true,
                    [b'#', b'T', b'S', b':', seconds @ ..] => {
                        entry.time = parse_number::<u32>(seconds)
                            .map(|seconds| Span::seconds(seconds.into()))
                            .or(entry.time)
                    }
                    [] | [b'#', ..] => {}
                    other => {
                        return Err(format!(
                            "\"{}\" does not begin a RESP array, as *2 would",
                            preview(&other[..other.len().min(8)])
                        ));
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
    entry
        .words
        .iter_mut()
        .for_each(|word| *word = word.start + start..word.end + start);
    let words = Words {
        bytes: &buffer.bytes,
        places: &entry.words,
    };
    if words.is(0, "select") {
        entry.database = parse_number(words.get(1)).or(entry.database);
    }
    Ok(true)
}

/// Finds its words within what is unread, and gives its length. `None` if the file ends first.
fn read_array(buffer: &mut Buffer, entry: &mut Entry) -> Result<Option<usize>, String> {
    let Some((count, mut at)) = header(buffer, 0, b'*')? else {
        return Ok(None);
    };
    if count == 0 {
        return Err("the array that begins here is empty".into());
    }
    entry.words.clear();
    for _ in 0..count {
        let Some((length, start)) = header(buffer, at, b'$')? else {
            return Ok(None);
        };
        if length as u64 > MAX_STRING_BYTES {
            return Err("the command that begins here has a word past the limit of 512 MiB".into());
        }
        at = start + length + 2;
        while buffer.unread.len() < at {
            if !buffer.fill()? {
                return Ok(None);
            }
        }
        if !buffer.rest()[..at].ends_with(b"\r\n") {
            return Err(
                "in the command that begins here, a word does not end where its length says".into(),
            );
        }
        entry.words.push(start..start + length);
    }
    Ok(Some(at))
}

/// Its number, and where it ends.
fn header(buffer: &mut Buffer, at: usize, mark: u8) -> Result<Option<(usize, usize)>, String> {
    while buffer.unread.len() < at + HEADER_BYTES && buffer.fill()? {}
    let text = &buffer.rest()[at..];
    match text.strip_prefix(&[mark]).and_then(leading_number) {
        Some((number, digits)) if text[1 + digits..].starts_with(b"\r\n") => {
            Ok(Some((number as usize, at + digits + 3)))
        }
        _ if text.len() < HEADER_BYTES && !text.contains(&b'\n') => Ok(None),
        Some((_, digits)) if text[1 + digits..].starts_with(b"\n") => {
            Err("its lines end in LF, and RESP's in CRLF; copy it as a binary file".into())
        }
        _ => Err("the command that begins here is not an array of bulk strings".into()),
    }
}
