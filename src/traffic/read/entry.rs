//! One command of a recording, whatever the format.

use std::ops::Range;

use crate::plan::Span;

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Origin {
    #[default]
    Client,
    /// A script made the call.
    Script,
    /// It is no command, but what `record` found out.
    Note,
}

#[derive(Debug, Clone, Default)]
pub struct Entry {
    pub time: Option<Span>,
    /// A hash of its address or id.
    pub client: u64,
    pub database: Option<u32>,
    pub origin: Origin,
    /// For a read in a trace, the size of the value that it found; 0 for a miss.
    pub found: Option<u64>,
    /// Whether another recording, joined to this file, begins with it.
    pub follows_join: bool,
    /// Places in its reader's bytes. There is at least one.
    pub words: Vec<Range<usize>>,
}

#[derive(Debug, Clone, Copy)]
pub struct Words<'a> {
    pub bytes: &'a [u8],
    pub places: &'a [Range<usize>],
}

impl<'a> Words<'a> {
    #[inline]
    pub fn count(self) -> usize {
        self.places.len()
    }

    /// Empty if there is no such word.
    #[inline]
    pub fn get(self, at: usize) -> &'a [u8] {
        self.places
            .get(at)
            .map_or(&[], |place| &self.bytes[place.clone()])
    }

    #[inline]
    pub fn iter(self) -> impl DoubleEndedIterator<Item = &'a [u8]> + ExactSizeIterator {
        self.places.iter().map(|place| &self.bytes[place.clone()])
    }

    pub fn is(self, at: usize, keyword: &str) -> bool {
        self.get(at).eq_ignore_ascii_case(keyword.as_bytes())
    }
}

/// Words that outlast their reader's buffer.
#[derive(Debug, Clone, Default)]
pub struct OwnedWords {
    pub bytes: Vec<u8>,
    pub places: Vec<Range<usize>>,
}

impl OwnedWords {
    pub fn push(&mut self, word: &[u8]) {
        self.places
            .push(self.bytes.len()..self.bytes.len() + word.len());
        self.bytes.extend_from_slice(word);
    }

    pub fn words(&self) -> Words<'_> {
        Words {
            bytes: &self.bytes,
            places: &self.places,
        }
    }
}

impl<'a> FromIterator<&'a [u8]> for OwnedWords {
    fn from_iter<I: IntoIterator<Item = &'a [u8]>>(words: I) -> OwnedWords {
        let mut owned = OwnedWords::default();
        words.into_iter().for_each(|word| owned.push(word));
        owned
    }
}

/// The same in every process, so that the parts of a run agree.
#[inline(always)]
pub fn hash(bytes: &[u8]) -> u64 {
    xxhash_rust::xxh3::xxh3_64(bytes)
}

/// Reads the digits at the start, of which there must be 1 to 18. Also gives how many they are.
#[inline]
pub fn leading_number(bytes: &[u8]) -> Option<(u64, usize)> {
    let (mut number, mut count) = (0u64, 0);
    while let Some(&digit @ b'0'..=b'9') = bytes.get(count) {
        number = number.wrapping_mul(10).wrapping_add((digit - b'0').into());
        count += 1;
    }
    (1..=18).contains(&count).then_some((number, count))
}
