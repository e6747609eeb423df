//! Finds commands in the bytes that a client sent: arrays of bulk strings, or inline lines.

use std::ops::Range;

use crate::plan::sizes::MAX_VALUE_BYTES;

const MAX_WORDS: usize = 1 << 20;
const MAX_INLINE_BYTES: usize = 64 << 10;
const MAX_LENGTH_DIGITS: usize = 18;

/// Why a client's bytes are not a command. Nothing after them can be understood, so the connection ends.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Malformed {
    #[error("a length is not a number")]
    Length,
    #[error("expected '$' before each argument")]
    NotBulk,
    #[error("an argument does not end where its length says")]
    Unterminated,
    #[error("a command is over the limit of 1,048,576 arguments")]
    TooManyWords,
    #[error("an argument is over the limit of 512 MiB")]
    WordTooLong,
    #[error("an inline command is over the limit of 64 KiB")]
    InlineTooLong,
    #[error("inline commands cannot hold quotes; send an array")]
    InlineQuotes,
}

/// One command. A blank line or an empty array gives one without words.
#[derive(Debug, Clone, Copy)]
pub struct ClientRequest<'a> {
    /// The bytes of the command, exactly as they were received.
    pub bytes: &'a [u8],
    words: &'a [Range<usize>],
}

impl<'a> ClientRequest<'a> {
    /// The number of words, the command's name included.
    pub fn count(&self) -> usize {
        self.words.len()
    }

    /// The word at this index, or an empty one if there is none.
    pub fn word(&self, index: usize) -> &'a [u8] {
        self.words
            .get(index)
            .map_or(&[], |range| &self.bytes[range.clone()])
    }

    pub fn words_from(self, first: usize) -> impl ExactSizeIterator<Item = &'a [u8]> {
        self.words
            .iter()
            .skip(first)
            .map(move |range| &self.bytes[range.clone()])
    }

    pub fn word_is(&self, index: usize, name: &str) -> bool {
        self.word(index).eq_ignore_ascii_case(name.as_bytes())
    }

    pub fn integer(&self, index: usize) -> Option<i64> {
        integer(self.word(index))
    }
}

/// Parses an integer as strictly as Redis does: with no plus sign, leading zero or space.
pub fn integer(text: &[u8]) -> Option<i64> {
    match text {
        [b'+', ..] | [b'0', _, ..] | [b'-', b'0', ..] => None,
        _ => str::from_utf8(text).ok()?.parse().ok(),
    }
}

/// Parses commands. It remembers how far it got, so that a command that comes in many pieces is read only once.
#[derive(Debug, Default)]
pub struct Parser {
    words: Vec<Range<usize>>,
    /// How many bytes of the unfinished command are understood.
    position: usize,
    expected_words: usize,
}

impl Parser {
    /// The command that `input` starts with, or `None` until all of it is there.
    /// After `None`, the next `input` must start with the same bytes.
    pub fn parse<'a>(
        &'a mut self,
        input: &'a [u8],
    ) -> Result<Option<ClientRequest<'a>>, Malformed> {
        let is_complete = match input.first() {
            None => false,
            Some(b'*') => self.array(input)?,
            Some(_) => self.inline(input)?,
        };
        Ok(is_complete.then(|| ClientRequest {
            bytes: &input[..std::mem::take(&mut self.position)],
            words: &self.words,
        }))
    }

    fn array(&mut self, input: &[u8]) -> Result<bool, Malformed> {
        if self.position == 0 {
            let Some((count, end)) = length(input, 1, MAX_WORDS, Malformed::TooManyWords)? else {
                return Ok(false);
            };
            self.words.clear();
            self.expected_words = count;
            self.position = end;
        }
        while self.words.len() < self.expected_words {
            match input.get(self.position) {
                None => return Ok(false),
                Some(b'$') => {}
                Some(_) => return Err(Malformed::NotBulk),
            }
            let header = length(
                input,
                self.position + 1,
                MAX_VALUE_BYTES as usize,
                Malformed::WordTooLong,
            )?;
            let Some((size, start)) = header else {
                return Ok(false);
            };
            let end = start + size;
            match input.get(end..end + 2) {
                None => return Ok(false),
                Some(b"\r\n") => self.words.push(start..end),
                Some(_) => return Err(Malformed::Unterminated),
            }
            self.position = end + 2;
        }
        Ok(true)
    }

    fn inline(&mut self, input: &[u8]) -> Result<bool, Malformed> {
        let allowed = &input[..input.len().min(MAX_INLINE_BYTES)];
        let Some(newline) = memchr::memchr(b'\n', &allowed[self.position..]) else {
            self.position = allowed.len();
            return if allowed.len() == MAX_INLINE_BYTES {
                Err(Malformed::InlineTooLong)
            } else {
                Ok(false)
            };
        };
        self.position += newline + 1;
        self.words.clear();
        let mut start = 0;
        for (at, byte) in input[..self.position].iter().enumerate() {
            if matches!(byte, b'"' | b'\'') {
                return Err(Malformed::InlineQuotes);
            }
            if byte.is_ascii_whitespace() {
                if start < at {
                    self.words.push(start..at);
                }
                start = at + 1;
            }
        }
        Ok(true)
    }
}

/// Parses the length at `start`. Returns it and the index of the next line, or `None` if the line is not complete yet.
#[inline]
fn length(
    input: &[u8],
    start: usize,
    limit: usize,
    too_large: Malformed,
) -> Result<Option<(usize, usize)>, Malformed> {
    let mut value = 0u64;
    let mut at = start;
    while let Some(digit @ b'0'..=b'9') = input.get(at) {
        value = value * 10 + u64::from(digit - b'0');
        at += 1;
        if value > limit as u64 || at - start > MAX_LENGTH_DIGITS {
            return Err(too_large);
        }
    }
    match input[at..] {
        [] | [b'\r'] => Ok(None),
        [b'\r', b'\n', ..] if at > start => Ok(Some((value as usize, at + 2))),
        _ => Err(Malformed::Length),
    }
}
