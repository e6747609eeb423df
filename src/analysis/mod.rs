//! Pure functions from measurements to verdicts: counts, the bottleneck, warnings, gates and merged parts.

mod bottleneck;
mod connecting;
pub mod drill;
mod failed_operations;
pub mod gate;
pub mod merge;
mod network;
mod normality;
pub mod own_delay;
mod prefill;
pub mod queue;
pub mod rate;
mod reconcile;
mod snapshot;
mod stages;
pub mod stalls;
pub mod surges;
#[cfg(test)]
mod tests;
pub mod warming;
mod warnings;

pub use bottleneck::bottleneck;
pub use normality::SliceHistory;
pub use prefill::prefill_evicted;
pub use reconcile::{CountEvidence, GroupCounts, reconcile};
pub use snapshot::snapshot_warnings;
pub use stages::stages;
pub use warnings::{NOTHING_PREFILLED, warnings};

/// Above this share of a core, requests already queue for the thread.
const BUSY_PERCENT: f64 = 80.0;
