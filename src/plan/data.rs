//! The keys and values that a group's operations use.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use super::elements::ElementNames;
use super::{DataType, Dataset, KeySpace, Sizes, Span, names, units};
use crate::choices;
use crate::error::{Error, Result, usage};

/// What fills the placeholders of a group's commands, and what its prefill writes.
#[derive(Debug, Clone, PartialEq)]
pub struct Data {
    pub streams: Streams,
    /// The key space behind `__key__` and `__rand_int__`.
    pub keys: KeySpace,
    /// The key spaces behind `__key:NAME__`.
    pub keyspaces: BTreeMap<String, KeySpace>,
    pub sizes: Sizes,
    pub contents: Contents,
    pub expiry: Option<Expiry>,
    pub seed: u64,
    /// The type of prefilled keys. Without it, each key gets the type that the commands on it need.
    pub prefill_type: Option<DataType>,
    /// The number of elements in each prefilled collection, and the range of `__element__`.
    pub elements: u64,
    /// The bytes in the name of each element: a member of a set or a sorted set, or a field of a hash.
    pub member_size: Option<u64>,
    /// Whether values are written so that each one that is read back can be checked.
    pub verify: bool,
    pub dataset: Dataset,
    /// A number in this run's timestamps that tells them from those of other runs.
    pub run_id: u32,
    /// Every time to live is sent this many times as long. In short turns that makes up for the side's rests.
    pub ttl_factor: u64,
}

impl Default for Data {
    fn default() -> Data {
        Data {
            streams: Streams::default(),
            keys: KeySpace::default(),
            keyspaces: BTreeMap::new(),
            sizes: Sizes::Fixed(3),
            contents: Contents::default(),
            expiry: None,
            seed: 0,
            prefill_type: None,
            elements: 10,
            member_size: None,
            verify: false,
            dataset: Dataset::default(),
            run_id: 0,
            ttl_factor: 1,
        }
    }
}

impl Data {
    pub fn all_keyspaces(&self) -> impl Iterator<Item = &KeySpace> {
        std::iter::once(&self.keys).chain(self.keyspaces.values())
    }

    pub fn element_names(&self) -> ElementNames {
        ElementNames::of_size(self.member_size)
    }

    /// A copy with only the settings that decide what a server stores and which of its keys are read.
    pub fn as_stored(&self) -> Data {
        Data {
            seed: 0,
            dataset: self.dataset.as_stored(),
            ..self.clone()
        }
    }
}

choices!(
    /// How connections share the streams of random numbers from which operations and keys are drawn.
    Streams {
        /// All connections draw from one stream, so that none repeats another.
        Shared = "shared",
        /// Each connection has a stream and an equal share of the requests.
        PerConnection = "per-connection",
        /// Each connection has an equal share of the requests, and all draw the same random keys.
        Identical = "identical",
    }
);

/// The kind of bytes that values hold.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Contents {
    /// Letters, digits, - and _, which no format needs escaped.
    #[default]
    Text,
    /// The letter x, repeated.
    Constant,
    /// Incompressible bytes that differ from value to value.
    Random,
    /// The printable bytes that redis-benchmark sends, with its backslashes and brackets.
    RedisBenchmark,
    /// Bytes that differ from value to value, and compress by this factor.
    Compressible(f64),
}
crate::stored_as_text!(Contents);

impl Contents {
    const NAMED: [(Contents, &str); 4] = [
        (Contents::Text, "text"),
        (Contents::Constant, "constant"),
        (Contents::Random, "random"),
        (Contents::RedisBenchmark, "redis-benchmark"),
    ];

    /// The share of each value that is made of fresh random bytes, if any is.
    pub fn random_share(self) -> Option<f64> {
        match self {
            Contents::Random => Some(1.0),
            Contents::Compressible(ratio) => Some(ratio.recip()),
            _ => None,
        }
    }
}

impl FromStr for Contents {
    type Err = Error;

    fn from_str(text: &str) -> Result<Contents> {
        let name = names::normalize(text);
        if let Some((contents, _)) = Contents::NAMED.into_iter().find(|(_, it)| *it == name) {
            return Ok(contents);
        }
        let Some(ratio) = name.strip_prefix("compressible") else {
            let valid = Contents::NAMED.map(|(_, name)| name);
            return Err(names::unknown(
                "choice",
                text,
                &[&valid[..], &["compressible:3"]].concat(),
            ));
        };
        let ratio = ratio.strip_prefix(':').unwrap_or_default();
        // A ratio written as a share, such as 25%, is the size that is left after compression.
        let factor = units::share(ratio)
            .map(f64::recip)
            .or_else(|_| units::number(ratio.trim_end_matches(":1").trim_end_matches('x')));
        match factor {
            Ok(factor @ 1.0..=100.0) => Ok(Contents::Compressible(factor)),
            _ => Err(usage!(
                "give the factor by which values shrink, from 1 to 100, as in compressible:3"
            )),
        }
    }
}

impl fmt::Display for Contents {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Contents::Compressible(factor) => write!(f, "compressible:{factor}"),
            _ => Contents::NAMED
                .iter()
                .filter(|(it, _)| it == self)
                .try_for_each(|(_, name)| f.pad(name)),
        }
    }
}

/// A time to live, uniform between both ends.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Expiry {
    pub shortest: Span,
    pub longest: Span,
}
crate::stored_as_text!(Expiry);

impl Expiry {
    pub fn is_whole_seconds(self) -> bool {
        [self.shortest, self.longest]
            .iter()
            .all(|span| span.as_nanos().is_multiple_of(Span::SECOND.as_nanos()))
    }
}

impl FromStr for Expiry {
    type Err = Error;

    fn from_str(text: &str) -> Result<Expiry> {
        let (shortest, longest) = units::range(text, Span::from_str)?;
        if shortest < Span::millis(1) {
            return Err(usage!("an expiry must be at least 1ms"));
        }
        Ok(Expiry { shortest, longest })
    }
}

impl fmt::Display for Expiry {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.shortest == self.longest {
            return self.shortest.fmt(f);
        }
        write!(f, "{}-{}", self.shortest, self.longest)
    }
}
