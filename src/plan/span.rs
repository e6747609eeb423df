//! Lengths of time.

use std::fmt;
use std::ops::{Add, Div, Mul, Sub};
use std::str::FromStr;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::units::{decimal, split_unit};
use crate::error::{Error, Result, usage};

const LONGEST_SECONDS: f64 = 10.0 * 365.0 * 86_400.0;

/// A length of time in nanoseconds. Files hold it in seconds.
#[derive(
    Debug,
    Clone,
    Copy,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    JsonSchema,
)]
#[serde(from = "f64", into = "f64")]
pub struct Span(pub u64);

impl Span {
    pub const ZERO: Span = Span(0);
    pub const MILLISECOND: Span = Span::millis(1);
    pub const SECOND: Span = Span::seconds(1);
    pub const FOREVER: Span = Span(u64::MAX);

    pub fn is_zero(&self) -> bool {
        *self == Span::ZERO
    }

    pub const fn seconds(seconds: u64) -> Span {
        Span(seconds * 1_000_000_000)
    }

    pub const fn millis(millis: u64) -> Span {
        Span(millis * 1_000_000)
    }

    pub const fn micros(micros: u64) -> Span {
        Span(micros * 1_000)
    }

    pub const fn as_nanos(self) -> u64 {
        self.0
    }

    pub fn as_micros(self) -> f64 {
        self.0 as f64 / 1e3
    }

    pub fn as_millis(self) -> f64 {
        self.0 as f64 / 1e6
    }

    pub fn as_seconds(self) -> f64 {
        self.0 as f64 / 1e9
    }

    pub fn as_duration(self) -> Duration {
        Duration::from_nanos(self.0)
    }

    /// How many whole times `unit` fits in this span.
    pub const fn div_floor(self, unit: Span) -> u64 {
        self.0 / unit.0
    }
}

// Arithmetic saturates, so that `FOREVER` stays so and no difference is negative.

impl Add for Span {
    type Output = Span;

    #[inline]
    fn add(self, other: Span) -> Span {
        Span(self.0.saturating_add(other.0))
    }
}

impl Sub for Span {
    type Output = Span;

    #[inline]
    fn sub(self, other: Span) -> Span {
        Span(self.0.saturating_sub(other.0))
    }
}

impl Mul<u64> for Span {
    type Output = Span;

    #[inline]
    fn mul(self, factor: u64) -> Span {
        Span(self.0.saturating_mul(factor))
    }
}

impl Div<u64> for Span {
    type Output = Span;

    #[inline]
    fn div(self, divisor: u64) -> Span {
        Span(self.0 / divisor)
    }
}

impl From<f64> for Span {
    fn from(seconds: f64) -> Span {
        Span((seconds * 1e9).round() as u64)
    }
}

impl From<Span> for f64 {
    fn from(span: Span) -> f64 {
        span.as_seconds()
    }
}

impl From<Duration> for Span {
    #[inline]
    fn from(duration: Duration) -> Span {
        Span::SECOND * duration.as_secs() + Span(duration.subsec_nanos().into())
    }
}

impl FromStr for Span {
    type Err = Error;

    fn from_str(text: &str) -> Result<Span> {
        let (digits, unit) = split_unit(text)?;
        let scale = match unit.as_str() {
            "ns" => 1e-9,
            "us" | "µs" | "μs" | "usec" => 1e-6,
            "ms" | "msec" => 1e-3,
            "" | "s" | "sec" | "secs" | "second" | "seconds" => 1.0,
            "m" | "min" | "mins" | "minute" | "minutes" => 60.0,
            "h" | "hour" | "hours" => 3_600.0,
            "d" | "day" | "days" => 86_400.0,
            _ => f64::NAN,
        };
        let seconds = match humantime::parse_duration(&text.trim().to_lowercase()) {
            _ if !scale.is_nan() => decimal(&digits, text)? * scale,
            Ok(compound) => compound.as_secs_f64(),
            Err(_) => {
                return Err(usage!(
                    "'{}' is not a duration; write 250us, 1.5s or 2m",
                    text.trim()
                ));
            }
        };
        if seconds > LONGEST_SECONDS {
            return Err(usage!(
                "'{}' is longer than the limit of ten years",
                text.trim()
            ));
        }
        Ok(Span::from(seconds))
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let units = [
            (Span::SECOND, "s"),
            (Span::MILLISECOND, "ms"),
            (Span::micros(1), "us"),
        ];
        let largest_unit = units
            .into_iter()
            .find(|&(size, _)| *self >= size || *self == Span::ZERO);
        let (size, unit) = largest_unit.unwrap_or((Span(1), "ns"));
        write!(f, "{}{unit}", self.0 as f64 / size.0 as f64)
    }
}
