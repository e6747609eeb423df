//! A run checks itself: do the servers agree with our counts, what set the limit, and what is suspect?

mod bottleneck;
mod prefill;
mod reconcile;
#[cfg(test)]
mod tests;
mod warnings;

pub use bottleneck::bottleneck;
pub(super) use prefill::prefill_evicted;
pub(super) use reconcile::reconcile;
pub use warnings::warnings;
