//! Sorts the observed keys into key spaces: those of one pattern and one type.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::observe::{Observed, ObservedKey, stem_of};
use super::popularity::Popularity;
use crate::plan::{DataType, Sizes, names};
use crate::traffic::note::SampledKey;
use crate::traffic::patterns::OTHER_KEYS;
use crate::traffic::survey::Survey;
use crate::workload::prefill::{MAX_ELEMENTS, MAX_STREAM_ENTRIES};

const MAX_SIZES: usize = 6;
/// Of the keys that fit none of the most used patterns, those with this many different first words get spaces apart.
const MAX_STEMS: usize = 30;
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
    /// The share of the space's reads that missed, which go to keys outside the space.
    pub absent_share: f64,
    pub is_read_by_script: bool,
    /// How many such keys the server holds, or 0 if that is not known.
    pub stored_keys: u64,
    /// The shape of the command that stores a key again after a miss, if the application does that.
    pub refill: Option<u32>,
}

/// What the keys of one space have in common.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Family<'a> {
    pattern: u16,
    stem: Option<&'a [u8]>,
    database: u32,
    data_type: Option<DataType>,
}

/// A counter is a string to the server, so the two share a space.
fn as_stored(data_type: DataType) -> DataType {
    if data_type.is_plain_string() {
        DataType::String
    } else {
        data_type
    }
}

/// Returns the key spaces, and for each observed key the index of its space. `sample` stands for the server's keys.
pub fn sort(
    observed: &Observed,
    survey: &Survey,
    sample: &[SampledKey],
) -> (Vec<LearntSpace>, Vec<u32>) {
    // A key that only commands of any type touch goes with the commonest type of its pattern.
    let mut votes = BTreeMap::<(u16, DataType), u64>::new();
    for key in &observed.keys {
        if let Some(data_type) = key.data_type {
            *votes
                .entry((key.pattern, as_stored(data_type)))
                .or_default() += 1;
        }
    }
    let usual_type = |pattern: u16| {
        let of_pattern = votes.iter().filter(|((voted, _), _)| *voted == pattern);
        of_pattern
            .max_by_key(|(_, votes)| **votes)
            .map(|((_, data_type), _)| *data_type)
    };
    let usual_types: Vec<_> = (0..survey.patterns.all.len() as u16)
        .map(usual_type)
        .collect();
    let mut stems = BTreeMap::<&[u8], u64>::new();
    for stem in observed.keys.iter().filter_map(|key| key.stem.as_deref()) {
        *stems.entry(stem).or_default() += 1;
    }
    let mut stems = Vec::from_iter(stems);
    stems.sort_by_key(|&(_, keys)| Reverse(keys));
    stems.truncate(MAX_STEMS);
    let kept_stem = |stem: Option<&[u8]>| {
        stems
            .iter()
            .map(|&(kept, _)| kept)
            .find(|&kept| Some(kept) == stem)
    };

    let mut members = BTreeMap::<Family, (Vec<u32>, Vec<&SampledKey>)>::new();
    for (number, key) in (0..).zip(&observed.keys) {
        // Keys of one pattern are alike, but a counter among other keys is not like their strings.
        let data_type = key.data_type.map(|it| {
            if key.pattern == OTHER_KEYS {
                it
            } else {
                as_stored(it)
            }
        });
        let family = Family {
            pattern: key.pattern,
            stem: kept_stem(key.stem.as_deref()),
            database: key.database,
            data_type: data_type.or(usual_types[usize::from(key.pattern)]),
        };
        members.entry(family).or_default().0.push(number);
    }
    for sampled in sample {
        let pattern = survey.patterns.find(&sampled.key);
        let stem = kept_stem(stem_of(pattern, &sampled.key));
        let family = |data_type| Family {
            pattern,
            stem,
            database: sampled.database,
            data_type,
        };
        let known = [family(Some(sampled.contents.data_type)), family(None)]
            .into_iter()
            .find(|it| members.contains_key(it));
        // Keys that fit no pattern and share no word have nothing to do with each other.
        if let Some((_, stored)) = known
            .filter(|_| pattern != OTHER_KEYS || stem.is_some())
            .and_then(|it| members.get_mut(&it))
        {
            stored.push(sampled);
        }
    }

    let mut spaces = Vec::<LearntSpace>::new();
    let mut space_of = vec![0; observed.keys.len()];
    for (family, (numbers, stored)) in members {
        for &number in &numbers {
            space_of[number as usize] = spaces.len() as u32;
        }
        let keys: Vec<_> = numbers
            .iter()
            .map(|&number| &observed.keys[number as usize])
            .collect();
        let (mut prefix, suffix) = prefix_and_suffix(
            &survey.patterns.all[usize::from(family.pattern)].parts,
            family.stem,
        );
        let name = name(&prefix, &suffix, &spaces);
        if spaces
            .iter()
            .any(|other| (&other.prefix, &other.suffix) == (&prefix, &suffix))
        {
            prefix.extend(format!("{}:", spaces.len()).bytes());
        }
        let mut space = LearntSpace::of(name, prefix, suffix, family.data_type, &keys, &stored);
        space.refill = observed
            .refill_shapes
            .get(&family.pattern)
            .copied()
            .filter(|_| family.data_type == Some(DataType::String));
        spaces.push(space);
    }
    (spaces, space_of)
}

/// Returns the text before and after the id, for a pattern with these parts. A pattern without an id is one key, of
/// which only the first word is kept.
fn prefix_and_suffix(parts: &[Vec<u8>], stem: Option<&[u8]>) -> (Vec<u8>, Vec<u8>) {
    let after_word = |word: Option<&[u8]>, kind: &[u8]| {
        word.map_or(kind.into(), |word| [word, b":", kind].concat())
    };
    match parts {
        [] => (after_word(stem, b"other:"), Vec::new()),
        [key] => (after_word(stem_of(OTHER_KEYS, key), b"named:"), Vec::new()),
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
        stored: &[&SampledKey],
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
        // The server's own keys tell more than the few that the recording shows.
        let value_bytes = match stored {
            [] => value_bytes.collect(),
            _ => stored
                .iter()
                .map(|sampled| sampled.contents.element_bytes)
                .collect(),
        };
        let sizes = if has_counters {
            None
        } else {
            sizes(value_bytes)
        };
        let sizes = sizes
            .or((data_type == Some(DataType::String)).then_some(Sizes::Fixed(DEFAULT_VALUE_BYTES)));
        let stored_keys: f64 = stored.iter().map(|sampled| sampled.weight).sum();
        let stored_elements: f64 = stored
            .iter()
            .map(|sampled| sampled.weight * sampled.contents.elements as f64)
            .sum();
        let members = if stored.is_empty() {
            mean(|key| key.members)
        } else {
            (stored_elements / stored_keys).round() as u64
        };
        let elements = Some(members.min(if data_type == Some(DataType::Stream) {
            MAX_STREAM_ENTRIES
        } else {
            MAX_ELEMENTS
        }))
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
            stored_keys: stored_keys.round() as u64,
            refill: None,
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
