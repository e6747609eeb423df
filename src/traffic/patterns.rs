//! Key patterns such as `user:*:cart`, found from a sample of the keys.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use smallvec::SmallVec;

use crate::workload::random::mix;

/// The sample is halved whenever it has this many keys.
const SAMPLE_KEYS: usize = 1 << 16;
/// Only this many bytes of a key are looked at.
const KEY_BYTES: usize = 200;
const MAX_SEGMENTS: usize = 8;
/// If one segment of the keys has more different names than this, they are taken for ids. One of them still counts as
/// a name if it has `NAME_SHARE` of the uses and `KEYS_OF_A_NAME` keys.
const MAX_NAMES: usize = 24;
const NAME_SHARE: f64 = 0.01;
const KEYS_OF_A_NAME: usize = 8;
/// Each pattern costs a histogram on every thread.
const MAX_PATTERNS: usize = 30;

/// The pattern of commands that have no key.
pub const NO_KEY: u16 = 0;
/// The pattern of the keys that fit none of the most used patterns.
pub const OTHER_KEYS: u16 = 1;

/// Draws evenly from the uses of keys, however many there will be.
#[derive(Default)]
pub struct KeySample {
    /// For each sampled use: a random roll, the key, and the size of the value if the command shows it.
    uses: Vec<(u64, SmallVec<[u8; 32]>, Option<u64>)>,
    offered: u64,
    /// A use is sampled if its roll has these bits clear.
    mask: u64,
}

impl KeySample {
    /// Whether the next use is to be added.
    #[inline]
    pub fn draws(&mut self) -> bool {
        self.offered += 1;
        mix(self.offered) & self.mask == 0
    }

    pub fn add(&mut self, key: &[u8], value_bytes: Option<u64>) {
        self.uses.push((
            mix(self.offered),
            SmallVec::from_slice(&key[..key.len().min(KEY_BYTES)]),
            value_bytes,
        ));
        if self.uses.len() == SAMPLE_KEYS {
            self.mask = self.mask << 1 | 1;
            self.uses.retain(|(roll, ..)| roll & self.mask == 0);
        }
    }
}

/// A piece of a key, up to and including a separator. The name is the whole piece, or what stands before its id.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct KeySegment<'a> {
    name: &'a [u8],
    has_id: bool,
    /// The separator is `None` at the key's end.
    separator: Option<u8>,
}

impl<'a> KeySegment<'a> {
    /// Splits a key into its first segment and the rest.
    #[inline]
    fn first(key: &'a [u8], depth: usize) -> (KeySegment<'a>, &'a [u8]) {
        let is = |class: u8| move |byte: &u8| CLASSES[usize::from(*byte)] & class != 0;
        let letters = key
            .iter()
            .position(|byte| !is(LETTER)(byte))
            .unwrap_or(key.len());
        let (name, rest) = key.split_at(letters);
        let (id, rest) = rest.split_at(rest.iter().position(is(SEPARATOR)).unwrap_or(rest.len()));
        let name = match name {
            _ if id.is_empty() => name,
            // Those letters may be the start of a hexadecimal id.
            _ if name.iter().all(is(HEX)) => b"",
            _ if name.len() > 2 && id.iter().all(u8::is_ascii_digit) => name,
            _ => {
                &name[..name
                    .iter()
                    .rposition(|byte| !byte.is_ascii_alphabetic())
                    .map_or(0, |at| at + 1)]
            }
        };
        let segment = KeySegment {
            name,
            has_id: !id.is_empty(),
            separator: rest.first().copied(),
        };
        if depth >= MAX_SEGMENTS {
            return (
                KeySegment {
                    separator: None,
                    ..segment.as_id()
                },
                b"",
            );
        }
        (segment, rest.get(1..).unwrap_or_default())
    }

    fn as_id(self) -> KeySegment<'a> {
        KeySegment {
            name: b"",
            has_id: true,
            ..self
        }
    }
}

/// Names are short and often empty, for which a call to `memcmp` costs many times this.
#[inline]
fn is_same(a: &[u8], b: &[u8]) -> bool {
    a.len() == b.len() && a.iter().zip(b).all(|(a, b)| a == b)
}

const SEPARATOR: u8 = 1;
const LETTER: u8 = 2;
/// A letter that a hexadecimal id may hold.
const HEX: u8 = 4;

static CLASSES: [u8; 256] = {
    let (mut classes, mut byte) = ([0; 256], 0);
    while byte < 128 {
        classes[byte as usize] = match byte {
            b':' | b'/' | b'|' | b'{' | b'}' | b'#' | b'=' | b' ' => SEPARATOR,
            b'a'..=b'f' | b'A'..=b'F' | b'-' => LETTER | HEX,
            b'g'..=b'z' | b'G'..=b'Z' | b'_' | b'.' => LETTER,
            _ => 0,
        };
        byte += 1;
    }
    classes
};

#[derive(Debug)]
struct Edge {
    name: Box<[u8]>,
    has_id: bool,
    separator: Option<u8>,
    /// The index of the next node or, at a key's end, of a pattern.
    to: usize,
}

#[derive(Debug, Clone, Default)]
pub struct KeyPattern {
    /// The text around the pattern's ids. A pattern without ids is one key.
    pub parts: Vec<Vec<u8>>,
    /// The mean size of the values under this pattern, if the recording shows any.
    pub value_bytes: Option<u64>,
    uses: usize,
}

#[derive(Debug)]
pub struct Patterns {
    /// The patterns by their numbers. After [`NO_KEY`] and [`OTHER_KEYS`], the most used come first.
    pub all: Vec<KeyPattern>,
    /// A tree of segments, whose root is node 0.
    nodes: Vec<Vec<Edge>>,
}

/// The rest of a key, and the size of its value.
type KeyTail<'a> = (&'a [u8], Option<u64>);

impl Patterns {
    pub fn of(sample: &KeySample) -> Patterns {
        let mut patterns = Patterns {
            all: Vec::new(),
            nodes: Vec::new(),
        };
        let uses: Vec<KeyTail> = sample
            .uses
            .iter()
            .map(|(_, key, size)| (&key[..], *size))
            .collect();
        let others = KeyPattern::of(Vec::new(), &uses);
        patterns.grow(uses, vec![Vec::new()], 0);
        let mut found: Vec<_> = std::mem::take(&mut patterns.all)
            .into_iter()
            .enumerate()
            .collect();
        found.sort_by_key(|(_, pattern)| Reverse(pattern.uses));
        let mut numbers = vec![OTHER_KEYS.into(); found.len()];
        patterns.all = vec![KeyPattern::default(), others];
        for (index, pattern) in found.into_iter().take(MAX_PATTERNS) {
            numbers[index] = patterns.all.len();
            patterns.all.push(pattern);
        }
        let ends = patterns
            .nodes
            .iter_mut()
            .flatten()
            .filter(|edge| edge.separator.is_none());
        for edge in ends {
            edge.to = numbers[edge.to];
        }
        patterns
    }

    /// Adds the node for keys that begin with `parts`.
    fn grow(&mut self, uses: Vec<KeyTail>, parts: Vec<Vec<u8>>, depth: usize) -> usize {
        let node = self.nodes.len();
        let all = uses.len();
        self.nodes.push(Vec::new());
        let mut by_segment = BTreeMap::<KeySegment, Vec<KeyTail>>::new();
        for (key, size) in uses {
            let (segment, rest) = KeySegment::first(key, depth);
            by_segment.entry(segment).or_default().push((rest, size));
        }
        if by_segment.len() > MAX_NAMES {
            for (segment, uses) in std::mem::take(&mut by_segment) {
                let has_many_keys = || {
                    (segment.has_id && segment.name.len() > 3)
                        || uses
                            .iter()
                            .map(|(rest, _)| rest)
                            .collect::<BTreeSet<_>>()
                            .len()
                            >= KEYS_OF_A_NAME
                };
                let is_name = uses.len() as f64 >= NAME_SHARE * all as f64 && has_many_keys();
                by_segment
                    .entry(if is_name { segment } else { segment.as_id() })
                    .or_default()
                    .extend(uses);
            }
        }
        for (
            KeySegment {
                name,
                has_id,
                separator,
            },
            uses,
        ) in by_segment
        {
            let mut parts = parts.clone();
            let last = parts.len() - 1;
            parts[last].extend(name);
            if has_id {
                parts.push(Vec::new());
            }
            parts[last + usize::from(has_id)].extend(separator);
            let to = match separator {
                Some(_) => self.grow(uses, parts, depth + 1),
                None => {
                    self.all.push(KeyPattern::of(parts, &uses));
                    self.all.len() - 1
                }
            };
            self.nodes[node].push(Edge {
                name: name.into(),
                has_id,
                separator,
                to,
            });
        }
        node
    }

    #[inline]
    pub fn find(&self, key: &[u8]) -> u16 {
        let mut rest = &key[..key.len().min(KEY_BYTES)];
        let mut node = 0;
        for depth in 0.. {
            let segment;
            (segment, rest) = KeySegment::first(rest, depth);
            let edge = |segment: KeySegment| {
                self.nodes[node].iter().find(|edge| {
                    (edge.separator, edge.has_id) == (segment.separator, segment.has_id)
                        && is_same(&edge.name, segment.name)
                })
            };
            match edge(segment).or_else(|| edge(segment.as_id())) {
                Some(edge) if edge.separator.is_none() => return edge.to as u16,
                Some(edge) => node = edge.to,
                None => break,
            }
        }
        OTHER_KEYS
    }

    pub fn name(&self, number: u16) -> String {
        match number {
            NO_KEY => "(no key)".into(),
            OTHER_KEYS => "(other keys)".into(),
            _ => self.all[usize::from(number)]
                .parts
                .join(&b'*')
                .escape_ascii()
                .to_string(),
        }
    }

    pub fn names(&self) -> Vec<String> {
        (0..self.all.len() as u16)
            .map(|number| self.name(number))
            .collect()
    }
}

impl KeyPattern {
    fn of(parts: Vec<Vec<u8>>, uses: &[KeyTail]) -> KeyPattern {
        let sizes = || uses.iter().filter_map(|(_, size)| *size);
        KeyPattern {
            parts,
            value_bytes: sizes().sum::<u64>().checked_div(sizes().count() as u64),
            uses: uses.len(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn patterns_of(keys: impl Iterator<Item = String>) -> Patterns {
        let mut sample = KeySample::default();
        for key in keys {
            if sample.draws() {
                sample.add(key.as_bytes(), None);
            }
        }
        Patterns::of(&sample)
    }

    #[test]
    fn ids_of_each_usual_kind_become_stars() {
        let word = |n: u64| {
            (0..6)
                .map(|at| char::from(b'a' + (mix(n) >> (8 * at)) as u8 % 26))
                .collect::<String>()
        };
        let forms: [(&str, &dyn Fn(u64) -> String); 7] = [
            ("user:*:cart", &|n| format!("user:{n}:cart")),
            ("user:*:name", &|n| format!("user:{n}:name")),
            ("session_*", &|n| format!("session_{:x}", mix(n))),
            ("job:*", &|n| {
                format!("job:{:08x}-{:04x}", mix(n) as u32, mix(!n) as u16)
            }),
            ("login:*", &|n| format!("login:{}", word(n))),
            ("{order*}:items", &|n| format!("{{order{n}}}:items")),
            ("queue:default", &|_| "queue:default".into()),
        ];
        let patterns = patterns_of((0..100_000).map(|n| forms[n as usize % 7].1(n)));
        for (name, form) in forms {
            let fits = (200_000..201_000).filter(|&n| {
                patterns.names()[usize::from(patterns.find(form(n).as_bytes()))] == name
            });
            assert!(fits.count() >= 995, "{name} among {:?}", patterns.names());
        }
        assert_eq!(patterns.find(b"never:seen"), OTHER_KEYS);
    }

    #[test]
    fn a_pattern_that_begins_late_is_found() {
        let key = |n| format!("{}:{n}", if n < 400_000 { "early" } else { "late" });
        assert_eq!(
            patterns_of((0..404_000).map(key)).names()[2..],
            ["early:*", "late:*"]
        );
    }
}
