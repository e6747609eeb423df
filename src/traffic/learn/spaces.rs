//! Sorts the observed keys into key spaces: those of one pattern and one type.

use std::collections::BTreeMap;

use super::observe::{Observed, ObservedKey};
use super::popularity::Popularity;
use crate::plan::{DataType, Sizes, names};
use crate::traffic::survey::Survey;

const MAX_SIZES: usize = 6;
const DEFAULT_VALUE_BYTES: u64 = 100;
/// Ids of this many characters or more are padded to 12 digits.
const PADDED_FROM: u64 = 9;
/// About what a server spends on a key besides its name and its value.
const KEY_OVERHEAD_BYTES: u64 = 60;

pub struct LearntSpace {
    pub name: String,
    /// What stands before and after the id.
    pub prefix: Vec<u8>,
    pub suffix: Vec<u8>,
    pub data_type: Option<DataType>,
    pub is_padded: bool,
    pub sizes: Option<Sizes>,
    pub elements: Option<u64>,
    /// About how many bytes one key takes on a server.
    pub bytes: u64,
    pub is_written: bool,
    pub popularity: Popularity,
    /// The share of the space's reads that go to keys which never exist.
    pub absent_share: f64,
    pub is_read_by_script: bool,
}

/// Returns the key spaces, and for each observed key the index of its space.
pub fn sort(observed: &Observed, survey: &Survey) -> (Vec<LearntSpace>, Vec<u32>) {
    // A key that only commands of any type touch goes with the commonest type of its pattern.
    let mut votes = BTreeMap::<(u16, DataType), u64>::new();
    let joined = |data_type| {
        if data_type == DataType::Counter {
            DataType::String
        } else {
            data_type
        }
    };
    for key in &observed.keys {
        if let Some(data_type) = key.data_type {
            *votes.entry((key.pattern, joined(data_type))).or_default() += 1;
        }
    }
    let usual: Vec<_> = (0..survey.patterns.all.len() as u16)
        .map(|pattern| {
            votes
                .iter()
                .filter(|((voted, _), _)| *voted == pattern)
                .max_by_key(|(_, votes)| **votes)
                .map(|((_, data_type), _)| *data_type)
        })
        .collect();
    let mut members = BTreeMap::<_, Vec<u32>>::new();
    for (number, key) in (0..).zip(&observed.keys) {
        // Keys of one pattern are alike, but those that are lumped together are not.
        let is_lumped = survey.patterns.all[usize::from(key.pattern)].parts.len() < 2;
        let data_type = key
            .data_type
            .map(|data_type| {
                if is_lumped {
                    data_type
                } else {
                    joined(data_type)
                }
            })
            .or(usual[usize::from(key.pattern)]);
        members
            .entry((
                prefix_and_suffix(&survey.patterns.all[usize::from(key.pattern)].parts),
                data_type,
            ))
            .or_default()
            .push(number);
    }
    let mut spaces = Vec::<LearntSpace>::new();
    let mut space_of = vec![0; observed.keys.len()];
    for (((mut prefix, suffix), data_type), numbers) in members {
        for &number in &numbers {
            space_of[number as usize] = spaces.len() as u32;
        }
        let keys: Vec<_> = numbers
            .iter()
            .map(|&number| &observed.keys[number as usize])
            .collect();
        let name = name(&prefix, &suffix, &spaces);
        if spaces
            .iter()
            .any(|other| (&other.prefix, &other.suffix) == (&prefix, &suffix))
        {
            prefix.extend(format!("{}:", data_type.unwrap_or_default()).bytes());
        }
        spaces.push(LearntSpace::of(name, prefix, suffix, data_type, &keys));
    }
    (spaces, space_of)
}

/// Returns the text before and after the id, for a pattern with these parts. A pattern without an id is one key, of
/// which only the first word is kept.
fn prefix_and_suffix(parts: &[Vec<u8>]) -> (Vec<u8>, Vec<u8>) {
    match parts {
        [] => (b"other:".into(), Vec::new()),
        [key] => (
            key.iter()
                .position(|&byte| byte == b':')
                .map_or(b"named:".into(), |end| [&key[..=end], b"named:"].concat()),
            Vec::new(),
        ),
        [prefix, rest @ ..] => (prefix.clone(), rest.join(&b'0')),
    }
}

fn name(prefix: &[u8], suffix: &[u8], earlier: &[LearntSpace]) -> String {
    let text = [prefix, b":", suffix].concat().to_ascii_lowercase();
    let words: Vec<_> = text
        .split(|byte| !byte.is_ascii_lowercase())
        .filter(|word| !word.is_empty())
        .take(3)
        .collect();
    let name = if words.is_empty() {
        "keys".into()
    } else {
        String::from_utf8_lossy(&words.join(&b'-')).into_owned()
    };
    let mut candidates = [name.clone()]
        .into_iter()
        .chain((2..).map(|number| format!("{name}{number}")));
    candidates
        .find(|name| {
            earlier
                .iter()
                .all(|space| names::normalize(&space.name) != *name)
        })
        .unwrap_or_default()
}

impl LearntSpace {
    fn of(
        name: String,
        prefix: Vec<u8>,
        suffix: Vec<u8>,
        data_type: Option<DataType>,
        keys: &[&ObservedKey],
    ) -> LearntSpace {
        let mean = |figure: fn(&ObservedKey) -> u32| {
            keys.iter()
                .map(|key| u64::from(figure(key)))
                .sum::<u64>()
                .div_ceil(keys.len() as u64)
        };
        let has_counters = keys
            .iter()
            .any(|key| key.data_type == Some(DataType::Counter));
        let data_type = if has_counters {
            Some(DataType::Counter)
        } else {
            data_type
        };
        let is_collection = data_type.is_some_and(|data_type| !data_type.is_plain_string());
        let value_bytes = keys.iter().filter_map(|key| key.value_bytes).map(u64::from);
        let sizes = if has_counters {
            None
        } else {
            sizes(value_bytes.collect())
        };
        let sizes = sizes
            .or((data_type == Some(DataType::String)).then_some(Sizes::Fixed(DEFAULT_VALUE_BYTES)));
        let elements = Some(mean(|key| key.members).min(50_000))
            .filter(|&members| is_collection && members > 0);
        let length = mean(|key| key.length);
        LearntSpace {
            is_padded: length >= (prefix.len() + suffix.len()) as u64 + PADDED_FROM,
            bytes: KEY_OVERHEAD_BYTES
                + length
                + sizes.as_ref().map_or(8, Sizes::mean) * elements.unwrap_or(1),
            is_written: keys.iter().any(|key| key.is_written),
            popularity: Popularity::default(),
            absent_share: 0.0,
            is_read_by_script: keys.iter().any(|key| key.is_read_by_script),
            name,
            prefix,
            suffix,
            data_type,
            sizes,
            elements,
        }
    }
}

/// Summarises the sizes of values. If there are only a few different ones they are kept. Otherwise they become the
/// means of some bands, which are narrower among the largest sizes.
fn sizes(mut all: Vec<u64>) -> Option<Sizes> {
    all.sort_unstable();
    let mut bands: Vec<_> = all.chunk_by(|a, b| a == b).collect();
    if bands.len() > MAX_SIZES {
        let edges = [0, 25, 50, 75, 90, 99, 100].map(|percent| all.len() * percent / 100);
        bands = edges
            .windows(2)
            .map(|edge| &all[edge[0]..edge[1]])
            .filter(|band| !band.is_empty())
            .collect();
    }
    let weighted = |band: &&[u64]| {
        (
            band.iter().sum::<u64>() / band.len() as u64,
            (100 * band.len() + all.len() / 2) as u64 / all.len() as u64,
        )
    };
    let mut weighted: Vec<_> = bands
        .iter()
        .map(weighted)
        .filter(|&(_, weight)| weight > 0)
        .collect();
    weighted.dedup_by(|later, earlier| {
        let is_same_size = later.0 == earlier.0;
        if is_same_size {
            earlier.1 += later.1;
        }
        is_same_size
    });
    match weighted[..] {
        [] => None,
        [(only, _)] => Some(Sizes::Fixed(only)),
        _ => Some(Sizes::Weighted(weighted)),
    }
}
