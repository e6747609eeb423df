//! What the subscribers of a channel and the consumers of a queue received.

use crate::plan::units::grouped;
use crate::plan::{Group, Listen};
use crate::report::document::{Facts, Tone};
use crate::report::figures::{self, plural};
use crate::results::deliveries::{Deliveries, QueueResult};
use crate::results::{Figures, Measured, Summary};

/// The name, encoded histogram and latency summary of each kind of delivery that was measured.
pub fn latencies<'a>(figures: &'a Figures) -> Vec<(&'static str, &'a str, &'a Summary)> {
    let named = |deliveries: &'a Deliveries| {
        let (histogram, summary) = deliveries.latencies();
        let name = match deliveries {
            Deliveries::Jobs(_) => "queue wait",
            _ => "delivery",
        };
        (name, histogram, summary)
    };
    figures.deliveries.iter().map(named).collect()
}

/// Adds how many messages and jobs were delivered. `prefix` names the group at the start of each line.
pub fn add_facts(facts: &mut Facts, measured: Measured, prefix: &str) {
    if let Some(pubsub) = measured.messages() {
        let mut text = format!(
            "{prefix}{} of {} delivered to {}, {} missing",
            grouped(pubsub.delivered),
            grouped(pubsub.expected),
            plural(pubsub.subscribers, "subscriber"),
            grouped(pubsub.missing)
        );
        if let Some(others @ 1..) = pubsub.others {
            text += &format!("; {} more came from others", grouped(others));
        }
        let is_tracking = measured
            .group
            .and_then(Group::subscribers)
            .is_some_and(|subscribers| subscribers.listen == Listen::Invalidations);
        facts.add(
            if is_tracking { "tracking" } else { "pub/sub" },
            Tone::failures(pubsub.missing).of(text),
        );
    }
    if let Some(queue) = measured.jobs() {
        let text = format!("{prefix}{}", job_counts(queue));
        facts.add("jobs", Tone::failures(queue.faults()).of(text));
        let depths = measured
            .timeline
            .iter()
            .filter_map(|interval| interval.queue.as_ref());
        if let Some(deepest @ 1..) = depths.map(|queue| queue.depth).max() {
            let mut text = format!("{prefix}up to {} waiting", plural(deepest, "job"));
            if queue.missing > Some(0) {
                text += " or missing";
            }
            facts.add("depth", text + " at the end of a second");
        }
    }
    if let Some(timestamps) = measured.timestamps() {
        let mut text = format!("{prefix}{} read", plural(timestamps.delivered, "timestamp"));
        if timestamps.undelivered > 0 {
            text += &format!(", and {} never", grouped(timestamps.undelivered));
        }
        facts.add("delivered", text);
    }
}

fn job_counts(queue: &QueueResult) -> String {
    let mut text = format!(
        "{} enqueued: {} consumed, {} left, {} missing; {}",
        grouped(queue.enqueued),
        grouped(queue.consumed),
        figures::count(queue.left),
        figures::count(queue.missing),
        plural(queue.duplicates, "duplicate")
    );
    for (count, what) in [
        (queue.stranded, "stranded"),
        (queue.unacknowledged, "unacknowledged"),
    ] {
        if let Some(count @ 1..) = count {
            text += &format!(", {} {what}", grouped(count));
        }
    }
    text
}
