//! What `record` finds out beside the commands, as lines that begin with `#`.

use super::read::{RecordedWords, hash, monitor};
use crate::plan::DataType;
use crate::protocol::{MAX_STRING_BYTES, parse_number};
use crate::workload::random::mix;

/// The most elements that a prefill gives one key.
pub const MAX_ELEMENTS: u64 = 1_000_000;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Note<'a> {
    Key {
        database: u32,
        key: &'a [u8],
        contents: Option<KeyContents>,
    },
    Script(&'a [u8]),
    /// The code of a library of functions.
    Library(&'a [u8]),
}

/// The type and size of what a key held. A string counts as one element.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct KeyContents {
    pub data_type: DataType,
    pub elements: u64,
    pub element_bytes: u64,
}

/// A hash of a key and its database, which stands for the key where there may be millions.
pub fn key_id(database: u32, key: &[u8]) -> u64 {
    hash(key) ^ mix(database.into())
}

impl<'a> Note<'a> {
    /// Parses a note. Returns `None` for one that is not understood, which a later version may have written.
    pub fn read(words: RecordedWords<'a>) -> Option<Note<'a>> {
        if words.is(0, "script") {
            return Some(Note::Script(words.get(1)));
        } else if words.is(0, "library") {
            return Some(Note::Library(words.get(1)));
        }
        let contents = if words.is(3, "none") {
            None
        } else {
            let elements = parse_number::<u64>(words.get(4))?.clamp(1, MAX_ELEMENTS);
            Some(KeyContents {
                data_type: str::from_utf8(words.get(3)).ok()?.parse().ok()?,
                elements,
                element_bytes: parse_number::<u64>(words.get(5))?.min(MAX_STRING_BYTES / elements),
            })
        };
        words.is(0, "key").then_some(Note::Key {
            database: parse_number(words.get(1))?,
            key: words.get(2),
            contents,
        })
    }

    pub fn write(self, line: &mut Vec<u8>) {
        line.push(b'#');
        match self {
            Note::Script(body) => monitor::write_words([b"script", body], line),
            Note::Library(code) => monitor::write_words([b"library", code], line),
            Note::Key {
                database,
                key,
                contents,
            } => {
                let contents = contents.map_or(vec!["none".into()], |found| {
                    vec![
                        found.data_type.to_string(),
                        found.elements.to_string(),
                        found.element_bytes.to_string(),
                    ]
                });
                let words = [b"key".to_vec(), database.to_string().into(), key.into()];
                monitor::write_words(
                    words.into_iter().chain(contents.into_iter().map(Vec::from)),
                    line,
                );
            }
        }
    }
}
