//! Key spaces: which ids exist, and how often each is drawn.

use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{DataType, Sizes, names, units};
use crate::error::{Error, Result, usage};

pub const MAX_KEYS: u64 = 1_000_000_000_000;
const DEFAULT_ZIPF_EXPONENT: f64 = 0.99;

/// A range of key ids, and how they are named and drawn.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct KeySpace {
    pub prefix: String,
    /// The lowest id.
    pub first: u64,
    pub count: u64,
    /// Whether ids are padded with zeros to 12 digits.
    pub padded: bool,
    pub distribution: Distribution,
    /// The share of reads that ask for a key within the space; the others ask for one outside.
    pub hit_rate: Option<f64>,
    /// For a named space, the elements in each collection, in place of the workload's number.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub elements: Option<u64>,
    /// For a named space, the sizes of the values that follow its keys in a command, in place of the workload's sizes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sizes: Option<Sizes>,
    /// For a named space, the type that a prefill writes, in place of the one that the commands need.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prefill_type: Option<DataType>,
    /// For a named space, whether a prefill leaves its keys out.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub skips_prefill: bool,
}

impl Default for KeySpace {
    fn default() -> KeySpace {
        KeySpace {
            prefix: "key:".into(),
            first: 0,
            count: 100_000,
            padded: true,
            distribution: Distribution::Uniform,
            hit_rate: None,
            elements: None,
            sizes: None,
            prefill_type: None,
            skips_prefill: false,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Distribution {
    Uniform,
    /// Each id in turn, then again from the first.
    Sequential,
    /// Each connection walks its own slice of the ids. The last slice may be shorter.
    Sliced,
    /// Each id in turn, `repeats` times in a row. Only a prefill uses this, and no setting names it.
    Walk {
        repeats: u64,
        /// Whether each part walks only its share of the ids.
        is_divided: bool,
    },
    /// A few ids take most of the draws. Unless they are `scattered`, the lowest ids are the hottest.
    Zipf {
        exponent: f64,
        scattered: bool,
        /// How many of the hottest ranks are cut off.
        skipped: u64,
    },
    /// The standard deviation and the centre, as shares of the key space.
    Gaussian {
        deviation: f64,
        centre: f64,
    },
    /// The share `traffic` of the draws goes to the lowest ids, which are the share `keys` of the space.
    Hotspot {
        keys: f64,
        traffic: f64,
    },
}
crate::stored_as_text!(Distribution);

impl Distribution {
    pub fn is_ordered(self) -> bool {
        matches!(
            self,
            Distribution::Sequential | Distribution::Sliced | Distribution::Walk { .. }
        )
    }
}

impl FromStr for Distribution {
    type Err = Error;

    fn from_str(text: &str) -> Result<Distribution> {
        let mut words = text.split(':');
        let name = names::normalize(words.next().unwrap_or_default());
        let mut next =
            |parse: fn(&str) -> Result<f64>, default| words.next().map_or(Ok(default), parse);
        let distribution = match name.as_str() {
            "uniform" => Distribution::Uniform,
            "sequential" => Distribution::Sequential,
            "sliced" => Distribution::Sliced,
            "zipf" | "zipfian" | "zipf-ranked" => Distribution::Zipf {
                exponent: next(units::number, DEFAULT_ZIPF_EXPONENT)?,
                scattered: name != "zipf-ranked",
                skipped: match name.as_str() {
                    "zipf-ranked" => {
                        next(|text| units::count(text).map(|count| count as f64), 0.0)? as u64
                    }
                    _ => 0,
                },
            },
            "gaussian" => Distribution::Gaussian {
                deviation: next(units::share, 1.0 / 6.0)?,
                centre: next(units::share, 0.5)?,
            },
            "hotspot" => Distribution::Hotspot {
                keys: next(units::share, 0.2)?,
                traffic: next(units::share, 0.8)?,
            },
            _ => {
                let valid = [
                    "uniform",
                    "sequential",
                    "zipf",
                    "gaussian",
                    "hotspot",
                    "zipf-ranked",
                    "sliced",
                ];
                return Err(names::unknown("distribution", &name, &valid));
            }
        };
        if let Some(extra) = words.next() {
            return Err(usage!("'{name}' has no use for ':{extra}'; leave it out"));
        }
        match distribution {
            Distribution::Zipf { exponent, .. } if exponent <= 0.0 || exponent > 10.0 => Err(
                usage!("a Zipf exponent must be above 0 and at most 10, as in zipf:0.99"),
            ),
            Distribution::Gaussian { deviation: 0.0, .. }
            | Distribution::Hotspot { keys: 0.0, .. } => Err(usage!(
                "'{name}' needs a share of the keys above 0, as in {name}:10%"
            )),
            valid => Ok(valid),
        }
    }
}

impl fmt::Display for Distribution {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Distribution::Uniform => f.write_str("uniform"),
            Distribution::Sequential | Distribution::Walk { .. } => f.write_str("sequential"),
            Distribution::Sliced => f.write_str("sliced"),
            Distribution::Zipf {
                exponent,
                scattered: true,
                ..
            } => write!(f, "zipf:{exponent}"),
            Distribution::Zipf {
                exponent,
                skipped: 0,
                ..
            } => write!(f, "zipf-ranked:{exponent}"),
            Distribution::Zipf {
                exponent, skipped, ..
            } => write!(f, "zipf-ranked:{exponent}:{skipped}"),
            gaussian if "gaussian".parse() == Ok(gaussian) => f.write_str("gaussian"),
            Distribution::Gaussian { deviation, centre } => {
                write!(f, "gaussian:{deviation}:{centre}")
            }
            Distribution::Hotspot { keys, traffic } => write!(f, "hotspot:{keys}:{traffic}"),
        }
    }
}
