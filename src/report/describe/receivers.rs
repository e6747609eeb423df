//! What subscribers and consumers got.

use crate::plan::Group;
use crate::plan::Listen;
use crate::plan::units::grouped;
use crate::report::document::{Facts, Tone};
use crate::report::figures::{self, plural};
use crate::results::Figures;
use crate::results::Measured;
use crate::results::Summary;
use crate::results::deliveries::Deliveries;
use crate::results::deliveries::QueueResult;

/// The name, histogram and summary of each kind of delivery that the run has.
pub fn latencies<'a>(run: &'a Figures) -> Vec<(&'static str, &'a str, &'a Summary)> {
    let named = |deliveries: &'a Deliveries| {
        let (histogram, summary) = deliveries.latencies();
        let name = match deliveries {
            Deliveries::Jobs(_) => "queue wait",
            _ => "delivery",
        };
        (name, histogram, summary)
    };
    run.deliveries.iter().map(named).collect()
}

/// `whose` begins each line.
pub fn add_facts(facts: &mut Facts, measured: Measured, whose: &str) {
    if let Some(pubsub) = measured.messages() {
        let mut text = format!(
            "{whose}{} of {} delivered to {}, {} missing",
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
        facts.add(
            "jobs",
            Tone::failures(queue.faults()).of(format!("{whose}{}", account(queue))),
        );
        let depths = measured
            .timeline
            .iter()
            .filter_map(|interval| interval.queue.as_ref());
        if let Some(deepest @ 1..) = depths.map(|queue| queue.depth).max() {
            let or_gone = if queue.missing > Some(0) {
                " or missing"
            } else {
                ""
            };
            facts.add(
                "depth",
                format!(
                    "{whose}up to {} waiting{or_gone} at the end of a second",
                    plural(deepest, "job")
                ),
            );
        }
    }
    if let Some(timed) = measured.timestamps() {
        let mut text = format!("{whose}{} read", plural(timed.delivered, "timestamp"));
        if timed.undelivered > 0 {
            text += &format!(", and {} never", grouped(timed.undelivered));
        }
        facts.add("delivered", text);
    }
}

fn account(queue: &QueueResult) -> String {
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
