//! Tells from a load's slices when its latency was normal, and so when it had recovered from a fault or a surge.

use std::ops::Range;

use crate::generator::SLICE;
use crate::plan::Span;
use crate::results::Ledger;

/// A p99 is normal up to this factor and margin above the usual one. The margin covers a machine's jitter.
const HIGH_FACTOR: u64 = 2;
const HIGH_MARGIN: Span = Span::MILLISECOND;
/// Latency has recovered once this many slices in a row are normal. At the very end, `LAST_CALM_SLICES` suffice.
const CALM_SLICES: usize = 4;
const LAST_CALM_SLICES: usize = 2;

/// The p99 and the ledger of each slice of a run.
#[derive(Clone, Copy)]
pub struct SliceHistory<'a> {
    pub p99s: &'a [Option<Span>],
    pub ledgers: &'a [Ledger],
}

pub(super) fn slice_at(seconds: f64) -> usize {
    (seconds / SLICE.as_seconds()) as usize
}

/// The seconds from the run's start that a slice covers.
pub(super) fn seconds_of(slice: usize) -> Range<f64> {
    let width = SLICE.as_seconds();
    slice as f64 * width..(slice + 1) as f64 * width
}

impl SliceHistory<'_> {
    /// The median p99 of the slices before this time, if there are any.
    pub(super) fn usual_p99(self, seconds: f64) -> Option<Span> {
        let mut earlier: Vec<_> = self.p99s.iter().take(slice_at(seconds)).flatten().collect();
        earlier.sort_unstable();
        earlier.get(earlier.len() / 2).copied().copied()
    }

    /// Whether a slice has a p99 near the usual one, and under 1% of failures.
    pub(super) fn is_normal(self, slice: usize, usual_p99: Span) -> bool {
        let ledger = &self.ledgers[slice];
        self.p99s[slice].is_none_or(|p99| p99 <= usual_p99 * HIGH_FACTOR + HIGH_MARGIN)
            && ledger.not_ok() * 100 <= ledger.ok
    }
}

/// The first of these slices from which a whole second is normal.
pub(super) fn first_calm(slices: Range<usize>, is_normal: impl Fn(usize) -> bool) -> Option<usize> {
    let end = slices.end;
    let is_calm = |&slice: &usize| {
        slice + LAST_CALM_SLICES <= end && (slice..end.min(slice + CALM_SLICES)).all(&is_normal)
    };
    slices.into_iter().find(is_calm)
}
