//! Deliveries as they add up over threads, slices, groups and parts.

use super::add_optional;
use crate::error::Result;
use crate::results::Latencies;
use crate::results::deliveries::{Deliveries, QueueInterval, QueueResult};
use crate::results::recorder::Recorder;

/// The counts of one kind of delivery, with latencies that can still be added to.
#[derive(Debug, Clone)]
pub struct DeliveryTotals {
    /// The counts. The histogram and summary within them are stale until `as_result` fills them in.
    pub counts: Deliveries,
    delivered: u64,
    latencies: Latencies,
}

impl DeliveryTotals {
    pub fn new(counts: Deliveries) -> DeliveryTotals {
        DeliveryTotals {
            counts,
            delivered: 0,
            latencies: Latencies::default(),
        }
    }

    /// The totals of a queue on which nothing has happened yet.
    pub fn no_jobs() -> DeliveryTotals {
        DeliveryTotals::new(Deliveries::Jobs(QueueResult {
            left: Some(0),
            missing: Some(0),
            stranded: Some(0),
            unacknowledged: Some(0),
            ..QueueResult::default()
        }))
    }

    /// The deliveries of this kind that one thread's recorder counted.
    pub(super) fn with(&self, recorder: &Recorder) -> DeliveryTotals {
        let mut counts = self.counts.clone();
        match &mut counts {
            Deliveries::Messages(messages) => messages.others = Some(recorder.other_deliveries),
            Deliveries::Jobs(jobs) => {
                jobs.enqueued = recorder.accepted;
                jobs.consumed = recorder.deliveries.len();
            }
            Deliveries::Timestamps(_) => {}
        }
        DeliveryTotals {
            counts,
            delivered: recorder.deliveries.len(),
            latencies: recorder.deliveries.clone(),
        }
    }

    /// Adds `other` if it is of the same kind, and says whether it was.
    pub(super) fn add(&mut self, other: &DeliveryTotals) -> bool {
        let add = |sum: &mut u64, term: u64| *sum = sum.saturating_add(term);
        match (&mut self.counts, &other.counts) {
            (Deliveries::Messages(sum), Deliveries::Messages(term)) => {
                sum.subscribers = sum.subscribers.saturating_add(term.subscribers);
                add(&mut sum.expected, term.expected);
                add(sum.others.get_or_insert(0), term.others.unwrap_or(0));
            }
            (Deliveries::Jobs(sum), Deliveries::Jobs(term)) => {
                sum.consumers = sum.consumers.saturating_add(term.consumers);
                add(&mut sum.enqueued, term.enqueued);
                add(&mut sum.consumed, term.consumed);
                add(&mut sum.duplicates, term.duplicates);
                add(&mut sum.consumer_failures, term.consumer_failures);
                add_optional(&mut sum.left, term.left);
                add_optional(&mut sum.missing, term.missing);
                add_optional(&mut sum.stranded, term.stranded);
                add_optional(&mut sum.unacknowledged, term.unacknowledged);
                if sum.consumer_failure.is_none() {
                    sum.consumer_failure.clone_from(&term.consumer_failure);
                }
            }
            (Deliveries::Timestamps(sum), Deliveries::Timestamps(term)) => {
                add(&mut sum.undelivered, term.undelivered);
            }
            _ => return false,
        }
        add(&mut self.delivered, other.delivered);
        self.latencies.add(&other.latencies);
        true
    }

    pub(super) fn keep_latencies_of(&mut self, part: &DeliveryTotals) {
        if !part.latencies.is_empty() {
            self.latencies.clone_from(&part.latencies);
        }
    }

    pub(super) fn thin_latencies(&mut self, share: f64) {
        self.latencies.thin(share);
    }

    pub(super) fn as_result(&self) -> Deliveries {
        let delivered = self.delivered;
        let mut counts = self.counts.clone();
        let (histogram, summary) = match &mut counts {
            Deliveries::Messages(messages) => {
                messages.delivered = delivered;
                messages.missing = messages.expected.saturating_sub(delivered);
                messages.others.get_or_insert(0);
                (&mut messages.histogram, &mut messages.latency_us)
            }
            Deliveries::Jobs(jobs) => (&mut jobs.histogram, &mut jobs.latency_us),
            Deliveries::Timestamps(timestamps) => {
                timestamps.delivered = delivered;
                (&mut timestamps.histogram, &mut timestamps.latency_us)
            }
        };
        *histogram = self.latencies.encode();
        *summary = self.latencies.summary();
        counts
    }

    pub(super) fn of_result(deliveries: &Deliveries) -> Result<DeliveryTotals> {
        let (histogram, summary) = deliveries.latencies();
        Ok(DeliveryTotals {
            counts: deliveries.clone(),
            delivered: deliveries.delivered(),
            latencies: Latencies::decode(histogram, summary)?,
        })
    }

    /// The figures for one second of the timeline, which only jobs have. The depth is left at 0, as it follows from the
    /// earlier intervals.
    pub(super) fn as_interval(&self) -> Option<QueueInterval> {
        let Deliveries::Jobs(jobs) = &self.counts else {
            return None;
        };
        Some(QueueInterval {
            enqueued: jobs.enqueued,
            consumed: jobs.consumed,
            depth: 0,
            latency_us: self.latencies.summary(),
            histogram: self.latencies.encode_coarse(),
        })
    }

    pub(super) fn of_interval(interval: &QueueInterval) -> Result<DeliveryTotals> {
        DeliveryTotals::of_result(&Deliveries::Jobs(QueueResult {
            enqueued: interval.enqueued,
            consumed: interval.consumed,
            latency_us: interval.latency_us,
            histogram: interval.histogram.clone(),
            ..QueueResult::default()
        }))
    }
}
