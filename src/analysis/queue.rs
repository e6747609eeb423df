//! Whether a queue's consumers kept up, and whether every job is accounted for.

use crate::plan::setting::{CONNECTIONS, CONSUMERS, RATE};
use crate::plan::units::grouped;
use crate::results::{Measured, Run};

/// The share of the jobs that may be waiting when the last is enqueued, besides one for each
/// consumer and a few for chance.
const WAITING_SHARE: f64 = 0.01;
const WAITING_BY_CHANCE: u64 = 10;

/// The number of jobs that were waiting when the measured time ended, if that is enough to be a backlog.
fn final_depth(measured: Measured) -> Option<u64> {
    let queue = measured.jobs()?;
    let is_measured = |end: f64| Some(end - 0.1) <= measured.seconds;
    let mut intervals = measured.timeline.iter().rev();
    let last = intervals.find(|interval| is_measured(interval.start_seconds + interval.seconds));
    let depth = last
        .and_then(|interval| interval.queue.as_ref())
        .map_or(0, |queue| queue.depth);
    let stranded = queue.stranded.unwrap_or(0);
    let waiting = depth.saturating_sub(queue.missing.unwrap_or(0) + stranded);
    let left = queue.left.unwrap_or(0).saturating_sub(stranded);
    let usual = (queue.enqueued as f64 * WAITING_SHARE) as u64
        + u64::from(queue.consumers)
        + WAITING_BY_CHANCE;
    (waiting > usual || left > 0).then_some(waiting.max(left))
}

/// False if a queue was still growing, or had not worked off a backlog, at the end.
pub fn was_kept_up_with(run: &Run) -> bool {
    run.groups().all(|group| backlog(group).is_none())
}

/// Warns if the rate and the work per job need all the consumers or more. A short run may end before the backlog shows.
fn overload(measured: Measured) -> Option<String> {
    let group = measured.group?;
    let queue = group.queue()?;
    let busy = measured.rate()? * queue.work.as_seconds();
    let consumers = queue.consumers;
    if busy < f64::from(consumers) || group.schedule.profile().is_some() {
        return None;
    }
    Some(format!(
        "This rate and work keep {busy:.1} consumers busy, so in a longer run {consumers} would fall behind. Add {CONSUMERS}."
    ))
}

pub(super) fn backlog(measured: Measured) -> Option<String> {
    if let Some(timestamps) = measured
        .timestamps()
        .filter(|timestamps| timestamps.undelivered > 0)
    {
        return Some(format!(
            "The consumers fell behind: {} timestamps were never read, so their wait is in no percentile. Add {CONNECTIONS}.",
            grouped(timestamps.undelivered)
        ));
    }
    let Some((depth, queue)) = final_depth(measured).zip(measured.jobs()) else {
        return overload(measured);
    };
    let advice = match measured.rate() {
        Some(_) => format!(
            "Add {CONSUMERS}, or find how many it takes with respbench search --for consumers=1..1000."
        ),
        None => format!("Without a {RATE} the producers flood the queue; give one."),
    };
    Some(format!(
        "The consumers fell behind: {} jobs were waiting at the end, and {} were never consumed, so their wait is in no percentile. {advice}",
        grouped(depth),
        grouped(queue.unconsumed())
    ))
}

pub(super) fn faults(measured: Measured) -> Option<String> {
    let queue = measured.jobs()?;
    let cause = queue.consumer_failure.as_deref().unwrap_or_default();
    let counts = [
        (
            queue.missing.unwrap_or(0),
            "jobs that the server acknowledged are gone".into(),
        ),
        (
            queue.missing.map_or(queue.unconsumed(), |_| 0),
            "jobs were not consumed, and the server could not say whether it has them".into(),
        ),
        (
            queue.duplicates,
            "deliveries repeated an earlier one".into(),
        ),
        (
            queue.stranded.unwrap_or(0),
            "jobs went to a consumer that never got them".into(),
        ),
        (
            queue.consumer_failures,
            format!("attempts of consumers failed, as with \"{cause}\""),
        ),
    ];
    let phrases: Vec<_> = (counts.iter().filter(|(count, _)| *count > 0))
        .map(|(count, what): &(u64, String)| format!("{} {what}", grouped(*count)))
        .collect();
    (!phrases.is_empty()).then(|| {
        format!(
            "{}. Look for a restart, a failover, eviction or closed connections.",
            phrases.join("; ")
        )
    })
}
