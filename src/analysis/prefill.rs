//! Whether what a prefill wrote is still there.

use crate::plan::setting::{KEYSPACE, VALUE_SIZE};
use crate::plan::units::grouped;
use crate::results::{Code, Warning};
use crate::target::watch::{Snapshot, change};

/// Says how many of the `written` keys are left, if the servers evicted any between the two snapshots.
pub fn prefill_evicted(
    written: u64,
    primaries: &[usize],
    before: &Snapshot,
    after: &Snapshot,
) -> Option<Warning> {
    let evicted = change(before, after, primaries)?
        .evictions
        .filter(|&count| count > 0)?;
    let held: Option<u64> = primaries
        .iter()
        .map(|&node| after[node].as_ref()?.keys)
        .sum();
    // The server may have held, and evicted, other keys too.
    let most = held.map_or(written, |held| held.min(written));
    let least = written.saturating_sub(evicted).min(most);
    let left = if least == most {
        grouped(most)
    } else {
        format!("{} to {}", grouped(least), grouped(most))
    };
    let message = format!(
        "The server evicted {} keys during the prefill, so {left} of the {} are there. \
         Unless that is the test, lower {KEYSPACE} or {VALUE_SIZE}, or give it more memory.",
        grouped(evicted),
        grouped(written)
    );
    Some(Warning::new(Code::Evictions, message))
}
