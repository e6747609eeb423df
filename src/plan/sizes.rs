//! The sizes of values.

use std::fmt;
use std::str::FromStr;

use super::units;
use crate::error::{Error, Result, usage};

pub const MAX_VALUE_BYTES: u64 = 512 << 20;
pub const MAX_WEIGHT: u64 = 1_000_000_000;

#[derive(Debug, Clone, PartialEq)]
pub enum Sizes {
    Fixed(u64),
    /// Sizes drawn uniformly from a range, with both ends included.
    Range(u64, u64),
    /// The range spread evenly over the key ids, so that a key always has one size.
    ByKey(u64, u64),
    /// Each size with its weight.
    Weighted(Vec<(u64, u64)>),
}
crate::stored_as_text!(Sizes);

impl Sizes {
    pub fn bounds(&self) -> (u64, u64) {
        match self {
            Sizes::Fixed(size) => (*size, *size),
            Sizes::Range(low, high) | Sizes::ByKey(low, high) => (*low, *high),
            Sizes::Weighted(sizes) => {
                sizes.iter().fold((u64::MAX, 0), |(low, high), &(size, _)| {
                    (low.min(size), high.max(size))
                })
            }
        }
    }

    pub fn mean(&self) -> u64 {
        let Sizes::Weighted(sizes) = self else {
            return self.bounds().0.midpoint(self.bounds().1);
        };
        let sum = |term: fn(&(u64, u64)) -> f64| sizes.iter().map(term).sum::<f64>();
        (sum(|&(size, weight)| size as f64 * weight as f64) / sum(|&(_, weight)| weight as f64))
            as u64
    }

    pub fn allows(&self, size: u64) -> bool {
        match self {
            Sizes::Weighted(sizes) => sizes.iter().any(|&(allowed, _)| allowed == size),
            _ => (self.bounds().0..=self.bounds().1).contains(&size),
        }
    }
}

impl FromStr for Sizes {
    type Err = Error;

    fn from_str(text: &str) -> Result<Sizes> {
        let weighted = |item: &str| match item.split_once(':') {
            Some((size, weight)) => Ok((units::size(size)?, units::positive(weight, MAX_WEIGHT)?)),
            None => Err(usage!(
                "'{}' has no weight; write sizes as 64:9,4KiB:1",
                item.trim()
            )),
        };
        let sizes = if let Some(range) = text.trim().to_lowercase().strip_suffix(":by-key") {
            let (low, high) = units::range(range, units::size)?;
            Sizes::ByKey(low, high)
        } else if text.contains(':') {
            Sizes::Weighted(text.split(',').map(weighted).collect::<Result<_, _>>()?)
        } else {
            match units::range(text, units::size)? {
                (low, high) if low == high => Sizes::Fixed(low),
                (low, high) => Sizes::Range(low, high),
            }
        };
        if sizes.bounds().1 > MAX_VALUE_BYTES {
            return Err(usage!(
                "'{}' is past the limit of 512 MiB for a value",
                text.trim()
            ));
        }
        Ok(sizes)
    }
}

impl fmt::Display for Sizes {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Sizes::Fixed(size) => write!(f, "{size}"),
            Sizes::Range(low, high) => write!(f, "{low}-{high}"),
            Sizes::ByKey(low, high) => write!(f, "{low}-{high}:by-key"),
            Sizes::Weighted(sizes) => {
                let items: Vec<_> = sizes
                    .iter()
                    .map(|(size, weight)| format!("{size}:{weight}"))
                    .collect();
                f.write_str(&items.join(","))
            }
        }
    }
}
