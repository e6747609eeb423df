//! What `record` finds out beside the commands, as lines that begin with `#`.

use super::read::{RecordedWords, hash, monitor};
use crate::plan::DataType;
use crate::protocol::{MAX_STRING_BYTES, parse_number};
use crate::results::replay::RecordedServer;
use crate::workload::random::mix;

/// The most elements that a prefill gives one key.
pub const MAX_ELEMENTS: u64 = 1_000_000;
/// No sampled key stands for more keys than this.
const MAX_WEIGHT: f64 = 1e9;

#[derive(Debug, Clone, PartialEq)]
pub enum Note<'a> {
    Key {
        database: u32,
        key: &'a [u8],
        contents: Option<KeyContents>,
    },
    Script(&'a [u8]),
    /// The code of a library of functions.
    Library(&'a [u8]),
    Server(RecordedServer),
    Sample(SampledKey),
}

/// The type and size of what a key held. A string counts as one element.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct KeyContents {
    pub data_type: DataType,
    pub elements: u64,
    pub element_bytes: u64,
}

/// A key that stands for others like it on the same server.
#[derive(Debug, Clone, PartialEq)]
pub struct SampledKey {
    pub database: u32,
    pub key: Vec<u8>,
    pub contents: KeyContents,
    /// How many of the server's keys this one stands for.
    pub weight: f64,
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
        } else if words.is(0, "server") {
            return Some(Note::Server(RecordedServer {
                memory_bytes: parse_number(words.get(1))?,
                keys: parse_number(words.get(2))?,
                maxmemory: parse_number(words.get(3))?,
                maxmemory_policy: words.get(4).escape_ascii().to_string(),
            }));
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
        if words.is(0, "sample") {
            return Some(Note::Sample(SampledKey {
                database: parse_number(words.get(1))?,
                key: words.get(2).into(),
                contents: contents?,
                weight: parse_number(words.get(6))
                    .filter(|weight| (0.0..=MAX_WEIGHT).contains(weight))?,
            }));
        }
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
            } => monitor::write_words(words_of_key("key", database, key, contents), line),
            Note::Sample(SampledKey {
                database,
                key,
                contents,
                weight,
            }) => {
                let words = words_of_key("sample", database, &key, Some(contents));
                monitor::write_words(words.chain([format!("{weight:.3}").into()]), line)
            }
            Note::Server(server) => {
                let numbers = [server.memory_bytes, server.keys, server.maxmemory]
                    .map(|number| number.to_string());
                let words = ["server".into()]
                    .into_iter()
                    .chain(numbers)
                    .chain([server.maxmemory_policy]);
                monitor::write_words(words, line)
            }
        }
    }
}

/// The words of a note about one key.
fn words_of_key(
    name: &str,
    database: u32,
    key: &[u8],
    contents: Option<KeyContents>,
) -> impl Iterator<Item = Vec<u8>> + use<> {
    let contents = contents.map_or(vec!["none".into()], |found| {
        vec![
            found.data_type.to_string(),
            found.elements.to_string(),
            found.element_bytes.to_string(),
        ]
    });
    let words = [name.into(), database.to_string().into(), key.into()];
    words.into_iter().chain(contents.into_iter().map(Vec::from))
}
