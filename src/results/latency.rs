//! Latency histograms, and the percentiles read from them.

use std::borrow::Cow;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use hdrhistogram::Histogram;
use hdrhistogram::serialization::{Deserializer, Serializer, V2DeflateSerializer};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::bins::Bins;
use crate::error::{Result, usage};
use crate::plan::Span;

const DIGITS: u8 = 3;
const COARSE_DIGITS: u8 = 2;

/// Up to this many times are kept in a list, since so few would leave most bins of their pages empty.
const MAX_LISTED: usize = 256;

/// Times in nanoseconds, to three significant digits and without an upper limit.
/// The minimum, maximum and mean are exact.
#[derive(Debug, Clone)]
pub struct Latencies {
    times: Times,
    count: u64,
    min: u64,
    max: u64,
    sum: u128,
}

#[derive(Debug, Clone)]
enum Times {
    /// Each time, with how often it was recorded.
    Listed(Vec<(u64, u64)>),
    Binned(Bins),
}

impl Times {
    #[inline]
    fn record(&mut self, nanos: u64, count: u64) {
        match self {
            Times::Binned(bins) => bins.record(nanos, count),
            Times::Listed(list) => {
                list.push((nanos, count));
                if list.len() > MAX_LISTED {
                    self.bin();
                }
            }
        }
    }

    #[cold]
    fn bin(&mut self) {
        *self = Times::Binned(self.bins().into_owned());
    }

    fn bins(&self) -> Cow<'_, Bins> {
        match self {
            Times::Binned(bins) => Cow::Borrowed(bins),
            Times::Listed(list) => {
                let mut bins = Bins::default();
                for &(nanos, count) in list {
                    bins.record(nanos, count);
                }
                Cow::Owned(bins)
            }
        }
    }

    fn add(&mut self, other: &Times) {
        match (&mut *self, other) {
            (_, Times::Listed(list)) => {
                for &(nanos, count) in list {
                    self.record(nanos, count);
                }
            }
            (Times::Binned(ours), Times::Binned(theirs)) => ours.add(theirs),
            (Times::Listed(_), Times::Binned(_)) => {
                let listed = std::mem::replace(self, other.clone());
                self.add(&listed);
            }
        }
    }
}

impl Default for Latencies {
    fn default() -> Latencies {
        Latencies {
            times: Times::Listed(Vec::new()),
            count: 0,
            min: u64::MAX,
            max: 0,
            sum: 0,
        }
    }
}

impl Latencies {
    #[inline]
    pub fn record(&mut self, time: Span, count: u64) {
        let nanos = time.as_nanos();
        self.times.record(nanos, count);
        self.count += count;
        self.min = self.min.min(nanos);
        self.max = self.max.max(nanos);
        self.sum += u128::from(nanos) * u128::from(count);
    }

    pub fn add(&mut self, other: &Latencies) {
        if other.is_empty() {
            return;
        }
        self.times.add(&other.times);
        self.count = self.count.saturating_add(other.count);
        self.min = self.min.min(other.min);
        self.max = self.max.max(other.max);
        self.sum += other.sum;
    }

    /// Keeps this share of the times, spread evenly over their ranks, and the slowest among them.
    pub fn thin(&mut self, share: f64) {
        let all = std::mem::take(self);
        let mut passed = 0;
        for bin in all.times.bins().filled().rev() {
            passed += bin.count;
            let to_keep = (passed as f64 * share).ceil() as u64 - self.count;
            if to_keep > 0 {
                self.record(Span(bin.highest.clamp(all.min, all.max)), to_keep);
            }
        }
    }

    pub fn len(&self) -> u64 {
        self.count
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    pub fn histogram(&self) -> Histogram<u64> {
        self.histogram_of(DIGITS)
    }

    fn histogram_of(&self, digits: u8) -> Histogram<u64> {
        let mut histogram =
            Histogram::new(digits).expect("two or three digits is a valid precision");
        // The highest bin comes first, so that the histogram grows only once.
        for bin in self.times.bins().filled().rev() {
            let recorded = histogram.record_n(bin.lowest, bin.count);
            recorded.expect("the histogram grows to hold any value");
        }
        histogram
    }

    /// The mean in nanoseconds.
    pub fn mean(&self) -> Option<f64> {
        (!self.is_empty()).then(|| self.sum as f64 / self.len() as f64)
    }

    /// The time of the `rank`th fastest, counting from 1.
    pub fn at_rank(&self, rank: u64) -> Option<Span> {
        self.at_rank_in(&self.times.bins(), rank)
    }

    fn at_rank_in(&self, bins: &Bins, rank: u64) -> Option<Span> {
        if rank > self.len() || self.is_empty() {
            return None;
        }
        Some(Span(if rank <= 1 {
            self.min
        } else {
            bins.at_rank(rank)?.highest.clamp(self.min, self.max)
        }))
    }

    /// The time that `percentile` in 100 did not exceed.
    pub fn percentile(&self, percentile: f64) -> Option<Span> {
        self.at_rank(rank_of(percentile, self.len()))
    }

    pub fn summary(&self) -> Summary {
        let bins = self.times.bins();
        let micros = |percentile| {
            let time = self.at_rank_in(&bins, rank_of(percentile, self.len()));
            time.map(Span::as_micros)
        };
        Summary {
            min: micros(0.0),
            mean: self.mean().map(|nanos| nanos.round() / 1e3),
            p10: micros(10.0),
            p50: micros(50.0),
            p90: micros(90.0),
            p95: micros(95.0),
            p99: micros(99.0),
            p99_9: micros(99.9),
            p99_99: micros(99.99),
            max: micros(100.0),
        }
    }

    /// Base64 of the compressed HdrHistogram V2 encoding.
    pub fn encode(&self) -> String {
        encode(&self.histogram())
    }

    /// Encodes the histogram to two significant digits, which keeps a long timeline small.
    pub fn encode_coarse(&self) -> String {
        encode(&self.histogram_of(COARSE_DIGITS))
    }

    /// Reads a saved histogram. The summary beside it restores the exact extremes and mean.
    pub fn decode(encoded: &str, summary: &Summary) -> Result<Latencies> {
        let mut latencies = Latencies::default();
        if encoded.is_empty() {
            return Ok(latencies);
        }
        let damaged = |cause: &dyn std::fmt::Display| usage!("a histogram is damaged ({cause})");
        let bytes = BASE64.decode(encoded).map_err(|cause| damaged(&cause))?;
        // The deserializer stops short of zlib's checksum, and would take a changed byte for other latencies.
        let mut inflated = flate2::read::ZlibDecoder::new(bytes.get(8..).unwrap_or_default());
        std::io::copy(&mut inflated, &mut std::io::sink()).map_err(|cause| damaged(&cause))?;
        let saved: Histogram<u64> = Deserializer::new()
            .deserialize(&mut bytes.as_slice())
            .map_err(|cause| damaged(&cause))?;
        if !saved.is_empty() {
            for bin in saved.iter_recorded() {
                let lowest = saved.lowest_equivalent(bin.value_iterated_to());
                latencies.times.record(lowest, bin.count_at_value());
            }
            latencies.count = saved.len();
            let nanos = |micros: Option<f64>, or: f64| micros.map_or(or, |micros| micros * 1e3);
            latencies.min = nanos(summary.min, saved.min() as f64).round() as u64;
            latencies.max =
                (nanos(summary.max, saved.max() as f64).round() as u64).max(latencies.min);
            latencies.sum =
                (nanos(summary.mean, saved.mean()) * saved.len() as f64).round() as u128;
        }
        Ok(latencies)
    }
}

/// The nearest rank, counting from 1, of a percentile among `count` values.
pub fn rank_of(percentile: f64, count: u64) -> u64 {
    // In whole numbers, since 99.9% of 1000 is a hair above 999 as a float.
    let billionths = (percentile * 1e7).round() as u128;
    ((billionths * u128::from(count)).div_ceil(1_000_000_000) as u64).max(1)
}

fn encode(histogram: &Histogram<u64>) -> String {
    let mut bytes = Vec::new();
    V2DeflateSerializer::new()
        .serialize(histogram, &mut bytes)
        .expect("counts stay under 2^63");
    BASE64.encode(bytes)
}

/// The extremes, mean and percentiles of some times, in microseconds. All are null when nothing succeeded.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Summary {
    pub min: Option<f64>,
    pub mean: Option<f64>,
    pub p10: Option<f64>,
    pub p50: Option<f64>,
    pub p90: Option<f64>,
    pub p95: Option<f64>,
    pub p99: Option<f64>,
    #[serde(rename = "p99.9")]
    pub p99_9: Option<f64>,
    #[serde(rename = "p99.99")]
    pub p99_99: Option<f64>,
    pub max: Option<f64>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_are_nearest_ranks() {
        let mut latencies = Latencies::default();
        (1..=1000).for_each(|nanos| latencies.record(Span(nanos), 1));
        let at = |percentile| latencies.percentile(percentile).unwrap().as_nanos();
        assert_eq!(
            [at(0.0), at(50.0), at(99.0), at(99.9), at(99.99)],
            [1, 500, 990, 999, 1000]
        );
        assert_eq!(latencies.mean(), Some(500.5));
    }

    #[test]
    fn three_digits_hold_from_a_microsecond_to_an_hour() {
        for nanos in [1_234, 987_654, 4_000_000_000, 3_600_000_000_000] {
            let mut latencies = Latencies::default();
            latencies.record(Span(1), 1);
            latencies.record(Span(nanos), 10);
            latencies.record(Span(2 * nanos), 1);
            let restored = Latencies::decode(&latencies.encode(), &latencies.summary()).unwrap();
            assert_eq!(restored.summary(), latencies.summary());
            assert!(
                restored
                    .percentile(50.0)
                    .unwrap()
                    .as_nanos()
                    .abs_diff(nanos)
                    <= nanos / 1000
            );
        }
    }

    #[test]
    fn listed_and_binned_times_add_up_alike() {
        let of = |times: std::ops::Range<u64>| {
            let mut latencies = Latencies::default();
            times.for_each(|micros| latencies.record(Span::micros(micros), 2));
            latencies
        };
        for cut in [10, 200, 5000, 9990] {
            let mut sum = of(0..cut);
            sum.add(&of(cut..10_000));
            assert_eq!(
                (sum.len(), sum.summary()),
                (20_000, of(0..10_000).summary())
            );
        }
    }

    #[test]
    fn nothing_measured_is_null() {
        assert_eq!(Latencies::default().summary(), Summary::default());
    }
}
