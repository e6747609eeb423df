//! The warnings about operations that failed or were never answered, with advice for each kind of error.

use crate::plan::Layout;
use crate::plan::setting::{
    AUDIT, FLUSH, KEY_PREFIX, KEYSPACE, PREFILL, REQUIRE, SCRIPT, VALUE_SIZE,
};
use crate::plan::units::grouped;
use crate::results::{ErrorKind, Measured};

pub fn error_replies(measured: Measured) -> Option<String> {
    let commonest = measured
        .errors
        .iter()
        .find(|group| !group.kind.is_loss() && group.kind != ErrorKind::Skipped)?;
    let advice = match commonest.kind {
        ErrorKind::WrongType | ErrorKind::Err if let Some(replay) = measured.group?.replay() => {
            let begins_empty = measured.plan.target.is_private() || measured.plan.flushes();
            let cause = match (begins_empty, measured.group?.prefills()) {
                _ if measured.plan.snapshot().is_some() => {
                    "need data that the snapshot lacks".into()
                }
                (true, true) => "need data that the recording does not show".into(),
                (true, false) => format!("need keys from before the recording: try {PREFILL}"),
                (false, true) => format!("have found other data here: try {FLUSH}"),
                (false, false) => format!("have found other data here: try {FLUSH} with {PREFILL}"),
            };
            let repeated = if replay.passes != Some(1) {
                ", or work only the first time through the recording"
            } else {
                ""
            };
            format!("They may have failed when they were recorded too{repeated}, or {cause}.")
        }
        ErrorKind::WrongType => {
            format!("Those keys hold another type: change {KEY_PREFIX}, or use {FLUSH}.")
        }
        ErrorKind::OutOfMemory => {
            format!(
                "The server is out of memory: lower {KEYSPACE} or {VALUE_SIZE}, or set an eviction policy."
            )
        }
        _ if commonest.sample.contains("object too large") => {
            format!(
                "memcached takes values of up to 1 MB: lower {VALUE_SIZE}, or start it with a larger -I."
            )
        }
        ErrorKind::NoScript => format!("Give the script with {SCRIPT}, which loads it."),
        ErrorKind::ReadOnly
            if measured.plan.expects_outage()
                || (measured.ledger.ok > 0
                    && matches!(measured.plan.target.layout, Layout::Sentinel(_))) =>
        {
            "They went to a primary that had stepped down.".into()
        }
        ErrorKind::ReadOnly => "Writes went to a replica: give the primary's address.".into(),
        ErrorKind::Verify
            if ["expected more than", "expected less than"]
                .iter()
                .any(|words| commonest.sample.contains(words)) =>
        {
            format!(
                "A counter that goes back has lost writes, as in a failover, a restart or an eviction; {AUDIT} counts them."
            )
        }
        ErrorKind::Err if commonest.sample.contains("not an integer") => {
            format!(
                "Those keys may hold text from an earlier run: add {PREFILL}, or change {KEY_PREFIX}."
            )
        }
        ErrorKind::Verify => {
            format!(
                "If an earlier run wrote these keys, add {PREFILL} so that they hold values that can be checked."
            )
        }
        _ => "They count in neither throughput nor latency.".into(),
    };
    let skipped = measured
        .errors
        .iter()
        .find(|group| group.kind == ErrorKind::Skipped)
        .map_or(0, |group| group.count);
    let errors = grouped(measured.ledger.errors.saturating_sub(skipped));
    let due = grouped(measured.ledger.due);
    Some(format!(
        "{errors} of {due} operations failed, as with \"{}\". {advice}",
        commonest.sample.trim_end_matches(['.', ' '])
    ))
}

pub fn lost_operations(measured: Measured) -> Option<String> {
    let lost = match measured.ledger.lost {
        0 => return None,
        1 => "1 operation was".into(),
        lost => format!("{} operations were", grouped(lost)),
    };
    Some(format!(
        "{lost} sent and never answered. What is lost is in no percentile, so the tail was worse than shown; {REQUIRE} counts it as infinitely slow."
    ))
}
