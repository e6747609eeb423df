//! One command of a recording, whatever the format.

use std::ops::Range;

use crate::plan::Span;

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Origin {
    #[default]
    Client,
    /// A script made the call.
    Script,
    /// The entry is no command, but a note of what `record` found out.
    Note,
}

#[derive(Debug, Clone, Default)]
pub struct RecordingEntry {
    pub time: Option<Span>,
    /// A hash of the client's address or id.
    pub client: u64,
    pub database: Option<u32>,
    pub origin: Origin,
    /// For a read in a trace, the size of the value that it found; 0 for a miss.
    pub found: Option<u64>,
    /// Whether this entry begins another recording that was joined to the file.
    pub follows_join: bool,
    /// The range of each word in the reader's bytes. There is at least one word.
    pub words: Vec<Range<usize>>,
}

#[derive(Debug, Clone, Copy)]
pub struct RecordedWords<'a> {
    pub bytes: &'a [u8],
    pub spans: &'a [Range<usize>],
}

impl<'a> RecordedWords<'a> {
    #[inline]
    pub fn count(self) -> usize {
        self.spans.len()
    }

    /// Returns the word with this index, or no bytes if there is no such word.
    #[inline]
    pub fn get(self, at: usize) -> &'a [u8] {
        self.spans
            .get(at)
            .map_or(&[], |span| &self.bytes[span.clone()])
    }

    #[inline]
    pub fn iter(self) -> impl DoubleEndedIterator<Item = &'a [u8]> + ExactSizeIterator {
        self.spans.iter().map(|span| &self.bytes[span.clone()])
    }

    pub fn is(self, at: usize, keyword: &str) -> bool {
        self.get(at).eq_ignore_ascii_case(keyword.as_bytes())
    }
}

/// Words that outlast their reader's buffer.
#[derive(Debug, Clone, Default)]
pub struct OwnedWords {
    pub bytes: Vec<u8>,
    pub spans: Vec<Range<usize>>,
}

impl OwnedWords {
    pub fn push(&mut self, word: &[u8]) {
        self.spans
            .push(self.bytes.len()..self.bytes.len() + word.len());
        self.bytes.extend_from_slice(word);
    }

    pub fn words(&self) -> RecordedWords<'_> {
        RecordedWords {
            bytes: &self.bytes,
            spans: &self.spans,
        }
    }
}

impl<'a> FromIterator<&'a [u8]> for OwnedWords {
    fn from_iter<I: IntoIterator<Item = &'a [u8]>>(words: I) -> OwnedWords {
        let mut owned = OwnedWords::default();
        for word in words {
            owned.push(word);
        }
        owned
    }
}

/// A hash that is the same in every process, so that the parts of a run agree.
#[inline(always)]
pub fn hash(bytes: &[u8]) -> u64 {
    xxhash_rust::xxh3::xxh3_64(bytes)
}

/// Parses the digits at the start, of which there must be 1 to 18. Returns the number and the count of digits.
#[inline]
pub fn leading_number(bytes: &[u8]) -> Option<(u64, usize)> {
    let mut number = 0u64;
    let mut count = 0;
    while let Some(&digit @ b'0'..=b'9') = bytes.get(count) {
        number = number.wrapping_mul(10).wrapping_add((digit - b'0').into());
        count += 1;
    }
    (1..=18).contains(&count).then_some((number, count))
}
