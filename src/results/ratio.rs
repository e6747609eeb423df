//! A ratio with its confidence interval.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Comparison;

/// A ratio with the ends of its 95% interval.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Ratio {
    pub ratio: f64,
    pub low: f64,
    pub high: f64,
}

impl Ratio {
    pub fn of(row: &Comparison) -> Option<Ratio> {
        Some(Ratio {
            ratio: row.ratio?,
            low: row.low?,
            high: row.high?,
        })
    }

    pub fn inverse(self) -> Ratio {
        Ratio {
            ratio: self.ratio.recip(),
            low: self.high.recip(),
            high: self.low.recip(),
        }
    }
}
