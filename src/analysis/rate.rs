//! Whether a run kept its fixed rate. Warnings, searches and sweeps share this test.

use crate::plan::{Arrivals, Schedule};
use crate::results::Measured;

/// How many standard deviations of Poisson arrivals may be put down to chance.
const CHANCE: f64 = 4.0;
/// A run may outlast its schedule by this share of the schedule, plus `OVERRUN_SECONDS`.
const OVERRUN_SHARE: f64 = 0.01;
const OVERRUN_SECONDS: f64 = 0.02;

/// Whether the rate was kept: no backlog was left over, and none had to be worked off at the end.
pub fn was_kept(measured: Measured) -> bool {
    if measured.named_groups().next().is_some() {
        return measured.named_groups().all(was_kept);
    }
    let ledger = &measured.ledger;
    let schedule = measured.group.map(|group| &group.schedule);
    let (Some(rate), Some(seconds)) = (measured.local_rate(), measured.seconds) else {
        return ledger.unsent == 0;
    };
    let limit = measured
        .time_limit()
        .map_or(f64::MAX, |limit| limit.as_seconds());
    let chance = if schedule.map(Schedule::arrivals) == Some(Arrivals::Poisson) {
        CHANCE * (ledger.due as f64).sqrt()
    } else {
        0.0
    };
    let recorded = measured
        .replay
        .as_ref()
        .and_then(|replay| replay.scheduled_seconds);
    let scheduled = match schedule.and_then(Schedule::profile) {
        _ if recorded.is_some() && limit <= seconds => limit,
        _ if let Some(last_due) = recorded => last_due,
        Some(profile) => {
            let in_all_parts =
                (ledger.due as f64 + chance) * f64::from(measured.plan.local_part().of);
            profile.time_of(in_all_parts).as_seconds().min(limit)
        }
        None => ((ledger.due as f64 + chance) / rate).min(limit),
    };
    let overrun = seconds - scheduled * (1.0 + OVERRUN_SHARE) - OVERRUN_SECONDS;

    // A few slow replies at the end also cause an overrun. A steadily growing backlog, ours or the
    // server's, differs in that it delays the median by half the overrun. Testing for a third
    // leaves a margin.
    let median_wait = measured
        .seen_latency()
        .p50
        .zip(measured.seen_latency().min)
        .map(|(median, least)| (median - least) / 1e6);
    let is_slow_ending = median_wait.is_some_and(|wait| 3.0 * wait < overrun)
        && measured
            .service_time_us
            .max
            .is_some_and(|slowest| overrun <= slowest / 1e6);
    // Whenever a run is cut short, something has only just fallen due.
    let was_cut_short = seconds < limit - 0.05;
    let just_due = if was_cut_short {
        1.0 + rate * OVERRUN_SECONDS
    } else {
        0.0
    };
    ledger.unsent as f64 <= just_due
        && (overrun <= in_seconds(measured.seen_latency().p10) || is_slow_ending)
}

/// The share of the offered rate that was served. The last reply's own delay is no backlog.
pub fn share_served(measured: Measured) -> f64 {
    let paced = measured
        .named_groups()
        .filter(|group| group.rate().is_some());
    if let Some(least) = paced.map(share_served).reduce(f64::min) {
        return least;
    }
    let sent = 1.0 - measured.ledger.unsent as f64 / measured.ledger.due.max(1) as f64;
    let busy = measured.seconds.unwrap_or(0.0) - in_seconds(measured.seen_latency().p10);
    match measured.time_limit() {
        Some(limit) if busy > limit.as_seconds() => sent * limit.as_seconds() / busy,
        _ => sent,
    }
}

fn in_seconds(micros: Option<f64>) -> f64 {
    micros.unwrap_or(0.0) / 1e6
}
