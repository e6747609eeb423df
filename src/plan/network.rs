//! The simulated network between the load and its target.

use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Span, units};
use crate::error::{Error, Result, usage};

pub const MAX_RTT: Span = Span::seconds(10);

/// A simulated network. It adds to any real one.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Network {
    /// The time that is added to each round trip.
    pub rtt: Span,
    /// The most by which one round trip is longer or shorter than `rtt`.
    pub jitter: Span,
    /// The most that all connections together carry in each direction.
    pub bandwidth: Option<Bandwidth>,
}

impl Network {
    /// Whether the network neither delays nor limits anything.
    pub fn is_perfect(&self) -> bool {
        *self == Network::default()
    }

    pub fn longest_round_trip(&self) -> Span {
        self.rtt + self.jitter
    }
}

/// A number of bits a second.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Bandwidth(u64);

crate::stored_as_text!(Bandwidth);

const PREFIXES: [(&str, u64); 3] = [("g", 1_000_000_000), ("m", 1_000_000), ("k", 1_000)];

impl Bandwidth {
    /// How long this many bytes take to send.
    #[inline]
    pub fn time_for(self, bytes: u64) -> Span {
        Span((bytes as f64 * 8e9 / self.0 as f64).round() as u64)
    }

    pub fn bytes_in(self, time: Span) -> u64 {
        (time.as_seconds() * self.0 as f64 / 8.0) as u64
    }
}

impl FromStr for Bandwidth {
    type Err = Error;

    fn from_str(text: &str) -> Result<Bandwidth> {
        let text = text.trim();
        let (digits, unit) = units::split_unit(text)?;
        let with_prefix = |&(prefix, scale)| Some((unit.strip_prefix(prefix)?, scale));
        let (rest, scale) = PREFIXES.iter().find_map(with_prefix).unwrap_or((&unit, 1));
        let is_in_bits = match rest {
            "" | "bit" | "bits" | "bit/s" | "bits/s" => true,
            // A capital B stands for bytes.
            "bps" | "b/s" => !text.contains('B'),
            _ => false,
        };
        if !is_in_bits {
            return Err(usage!(
                "'{text}' is not clearly in bits; give bits a second, as in 100mbit or 1gbit"
            ));
        }
        match units::decimal(&digits, text)? * scale as f64 {
            bits @ 1e4..=1e12 => Ok(Bandwidth(bits.round() as u64)),
            _ => Err(usage!("give from 10kbit to 1000gbit, or none for no limit")),
        }
    }
}

impl fmt::Display for Bandwidth {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let fitting = PREFIXES.into_iter().find(|&(_, scale)| self.0 >= scale);
        let (prefix, scale) = fitting.unwrap_or(("", 1));
        write!(f, "{}{prefix}bit", self.0 as f64 / scale as f64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bandwidth_is_in_bits_and_a_unit_that_may_mean_bytes_is_refused() {
        for text in [
            "2.5gbit",
            "2500M",
            "2.5 Gbit/s",
            "2.5Gbps",
            "2.5Gb/s",
            "2.5e9",
        ] {
            let bandwidth: Bandwidth = text.parse().unwrap();
            assert_eq!(bandwidth.to_string(), "2.5gbit", "{text}");
            assert_eq!(bandwidth.time_for(1000), Span(3200));
        }
        for text in ["100MB/s", "100MBps", "100mb", "1KiB", "100", "0", "fast"] {
            assert!(text.parse::<Bandwidth>().is_err(), "{text}");
        }
    }
}
