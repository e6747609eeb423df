//! Whether a run began with all of its snapshot, and with the right keys in a cache that was too small for it.

use crate::plan::setting::SPAWN;
use crate::plan::units::grouped;
use crate::results::snapshot::SnapshotResult;
use crate::results::{Code, Warning};

/// `has_evicted_blindly` says that the servers evicted keys without knowing which of them had been in use.
pub fn snapshot_warnings(
    snapshot: &SnapshotResult,
    has_evicted_blindly: bool,
    is_spawned: bool,
) -> Vec<Warning> {
    let mut warnings = Vec::new();
    if let Some(largest) = snapshot
        .left_out
        .iter()
        .max_by_key(|left_out| left_out.count)
    {
        let others = if snapshot.left_out.len() > 1 {
            " The report lists the rest."
        } else {
            ""
        };
        let message = format!(
            "Not all of the snapshot arrived: {}.{others}",
            largest.describe()
        );
        warnings.push(Warning::new(Code::PartialSnapshot, message));
    }
    if has_evicted_blindly {
        let remedy = if is_spawned {
            "Only a snapshot of a server with the same kind of maxmemory-policy, LRU or LFU, records that".into()
        } else {
            format!("With {SPAWN}, the limit applies only once the server knows that")
        };
        let message = format!(
            "The server evicted {} of the snapshot's keys without knowing which were in use, so it hits less than it \
             would in service until the load has brought those back. {remedy}.",
            grouped(snapshot.evicted)
        );
        warnings.push(Warning::new(Code::ColdCache, message));
    }
    warnings
}
