//! The user's own data: a file of rows, and vectors to index and to search for.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Distribution, units};
use crate::choices;
use crate::error::{Error, Result, usage};

pub const MAX_DIMENSIONS: u64 = 65_536;
/// The most numbers in one file of vectors. That many take 8 GiB.
pub const MAX_NUMBERS: u64 = 1 << 31;
pub const MAX_TOP: u64 = 1000;
/// This limit and the range of `LINK_COUNTS` are those that Redis sets.
pub const MAX_EF: u64 = 1_000_000;
pub const LINK_COUNTS: std::ops::RangeInclusive<u64> = 4..=4096;
const DEFAULT_TOP: u32 = 10;
const GENERATED: &str = "random:";

/// The data file and the vectors that commands draw on. A field that no command uses is left unset.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Dataset {
    /// The file behind `__field:NAME__`.
    pub file: Option<PathBuf>,
    /// How operations take rows, if not one after another.
    pub order: Option<Distribution>,
    /// The most rows to read, of the file and of the vectors.
    pub rows: Option<u64>,
    pub vectors: Option<Vectors>,
    pub queries: Option<PathBuf>,
    /// Without `queries`, how many of the vectors are kept out of the set to serve as queries.
    pub hold_out: Option<u64>,
    /// The true neighbours of each query, if they are not to be computed.
    pub neighbours: Option<PathBuf>,
    /// How many nearest neighbours each search asks for.
    pub top: Option<u32>,
    /// How many candidates each search explores: the EF of VSIM.
    pub ef: Option<u32>,
    pub index: IndexOptions,
    /// What comes before a vector's row in the names that a search returns.
    pub recall_prefix: Option<String>,
}

/// How a vector set is built. An option that is null is left to the server.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct IndexOptions {
    pub quantisation: Option<Quantisation>,
    pub build_ef: Option<u32>,
    pub links: Option<u32>,
}

choices!(Quantisation { Q8 = "q8", Unquantised = "noquant", Binary = "bin" });

impl IndexOptions {
    /// The words that end a VADD, each after a space.
    pub fn words(self) -> String {
        let words = [
            self.quantisation
                .map(|kind| format!(" {kind}").to_uppercase()),
            self.build_ef.map(|ef| format!(" EF {ef}")),
            self.links.map(|links| format!(" M {links}")),
        ];
        words.into_iter().flatten().collect()
    }
}

impl Dataset {
    pub fn is_empty(&self) -> bool {
        *self == Dataset::default()
    }

    pub fn top(&self) -> u32 {
        self.top.unwrap_or(DEFAULT_TOP)
    }

    /// A copy without the settings that only change a search, and not the data that the server holds.
    pub fn as_stored(&self) -> Dataset {
        Dataset {
            top: None,
            ef: None,
            neighbours: None,
            ..self.clone()
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub enum Vectors {
    File(PathBuf),
    Generated {
        count: u64,
        dimensions: u64,
        /// The vectors have a seed of their own, since a run's seed changes from test to test and from trial to trial.
        seed: Option<u64>,
    },
}
crate::stored_as_text!(Vectors);

impl Vectors {
    pub const DEFAULT: Vectors = Vectors::Generated {
        count: 10_000,
        dimensions: 128,
        seed: None,
    };

    pub fn names_file(text: &str) -> bool {
        !text.trim().to_lowercase().starts_with(GENERATED)
    }
}

impl FromStr for Vectors {
    type Err = Error;

    fn from_str(text: &str) -> Result<Vectors> {
        if Vectors::names_file(text) {
            return Ok(Vectors::File(text.into()));
        }
        let text = text.trim().to_lowercase();
        let shape = text.strip_prefix(GENERATED).unwrap_or_default();
        let (shape, seed) = shape
            .split_once(':')
            .map_or((shape, None), |(shape, seed)| (shape, Some(seed)));
        let (count, dimensions) = shape.split_once(['x', '×']).ok_or_else(|| {
            usage!("write how many vectors, and of how many dimensions, as in random:10kx128")
        })?;
        let dimensions = units::positive(dimensions, MAX_DIMENSIONS)?;
        let count = units::positive(count, u64::MAX)?;
        if count > MAX_NUMBERS / dimensions {
            return Err(usage!(
                "the vectors are past the limit of 8 GiB; ask for fewer"
            ));
        }
        Ok(Vectors::Generated {
            count,
            dimensions,
            seed: seed.map(units::count).transpose()?,
        })
    }
}

impl fmt::Display for Vectors {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Vectors::File(path) => path.display().fmt(f),
            Vectors::Generated {
                count,
                dimensions,
                seed,
            } => {
                write!(f, "{GENERATED}{count}x{dimensions}")?;
                seed.map_or(Ok(()), |seed| write!(f, ":{seed}"))
            }
        }
    }
}
