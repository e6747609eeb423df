//! A queue's jobs, as they add up and as a result file holds them.

use crate::results::Latencies;
use crate::results::queue::{QueueInterval, QueueResult};

#[derive(Debug, Clone)]
pub struct Jobs {
    /// Without its latencies.
    pub counts: QueueResult,
    pub latencies: Latencies,
}

impl Default for Jobs {
    fn default() -> Jobs {
        Jobs {
            counts: QueueResult {
                left: Some(0),
                missing: Some(0),
                stranded: Some(0),
                unacknowledged: Some(0),
                ..QueueResult::default()
            },
            latencies: Latencies::default(),
        }
    }
}

impl Jobs {
    pub fn enqueued(count: u64) -> Jobs {
        let mut jobs = Jobs::default();
        jobs.counts.enqueued = count;
        jobs
    }

    pub fn add(&mut self, other: &Jobs) {
        let (ours, theirs) = (&mut self.counts, &other.counts);
        ours.consumers = ours.consumers.saturating_add(theirs.consumers);
        for (sum, term) in [
            (&mut ours.enqueued, theirs.enqueued),
            (&mut ours.consumed, theirs.consumed),
            (&mut ours.duplicates, theirs.duplicates),
            (&mut ours.consumer_failures, theirs.consumer_failures),
        ] {
            *sum = sum.saturating_add(term);
        }
        for (sum, term) in [
            (&mut ours.left, theirs.left),
            (&mut ours.missing, theirs.missing),
            (&mut ours.stranded, theirs.stranded),
            (&mut ours.unacknowledged, theirs.unacknowledged),
        ] {
            super::add_known(sum, term);
        }
        if ours.consumer_failure.is_none() {
            ours.consumer_failure.clone_from(&theirs.consumer_failure);
        }
        self.latencies.add(&other.latencies);
    }

    pub fn as_result(&self) -> QueueResult {
        QueueResult {
            latency_us: self.latencies.summary(),
            histogram: self.latencies.encode(),
            ..self.counts.clone()
        }
    }

    pub fn of_result(queue: &QueueResult) -> Result<Jobs, String> {
        Ok(Jobs {
            counts: queue.clone(),
            latencies: Latencies::decode(&queue.histogram, &queue.latency_us)?,
        })
    }

    /// Without its depth, which follows from the intervals before it.
    pub fn as_interval(&self) -> QueueInterval {
        QueueInterval {
            enqueued: self.counts.enqueued,
            consumed: self.counts.consumed,
            depth: 0,
            latency_us: self.latencies.summary(),
            histogram: self.latencies.encode_coarse(),
        }
    }

    pub fn of_interval(interval: &QueueInterval) -> Result<Jobs, String> {
        let mut jobs = Jobs::enqueued(interval.enqueued);
        jobs.counts.consumed = interval.consumed;
        jobs.latencies = Latencies::decode(&interval.histogram, &interval.latency_us)?;
        Ok(jobs)
    }
}
