//! One thread's counts and histograms for a slice of a run. They are added up as [`Totals`](super::totals::Totals).

use std::collections::BTreeMap;

use super::course::Course;
use super::dataset::Neighbours;
use super::{ErrorKind, Latencies};
use crate::system::clock::Instant;

/// Error kinds past this many are counted together, so that a server cannot grow our memory.
const MAX_ERROR_KINDS: usize = 32;
const MAX_SAMPLE_BYTES: usize = 300;

/// The figures of one operation of the mix, or of one node.
#[derive(Debug, Clone, Default)]
pub struct Tally {
    /// The latencies of successes only, so their number is the number of successes.
    pub latencies: Latencies,
    pub errors: u64,
    pub lost: u64,
    pub hits: u64,
    pub misses: u64,
    pub bytes_sent: u64,
    pub bytes_received: u64,
    /// MOVED and ASK replies that were followed.
    pub moved: u64,
    pub asked: u64,
}

/// The count of each kind of error, and the first example.
#[derive(Debug, Clone, Default)]
pub struct Errors(BTreeMap<ErrorKind, (u64, String)>);

impl Errors {
    pub fn note(&mut self, kind: &ErrorKind, sample: &[u8], count: u64) {
        let is_crowded = self.0.len() >= MAX_ERROR_KINDS && !self.0.contains_key(kind);
        let kind = if is_crowded { &ErrorKind::Other } else { kind };
        match self.0.get_mut(kind) {
            Some((total, _)) => *total = total.saturating_add(count),
            None => {
                let sample = String::from_utf8_lossy(&sample[..sample.len().min(MAX_SAMPLE_BYTES)]);
                self.0.insert(kind.clone(), (count, sample.into()));
            }
        }
    }

    pub fn get(&self, kind: &ErrorKind) -> Option<(u64, &str)> {
        self.0
            .get(kind)
            .map(|(count, sample)| (*count, sample.as_str()))
    }

    pub fn iter(&self) -> impl Iterator<Item = (&ErrorKind, u64, &str)> {
        self.0
            .iter()
            .map(|(kind, (count, sample))| (kind, *count, sample.as_str()))
    }
}

#[derive(Debug, Clone, Default)]
pub struct Recorder {
    /// A tally for each row that the workload's operations are counted in.
    pub operations: Vec<Tally>,
    /// A tally for each key pattern of a recording.
    pub patterns: Vec<Tally>,
    /// A tally for each node. The list stays empty while there is only one node.
    pub nodes: Vec<Tally>,
    /// Replies to each step of each operation, in the program's order.
    pub step_replies: Vec<u64>,
    /// Messages and timestamps that a server took.
    pub accepted: u64,
    /// The operations that fell due. They are counted apart from the outcomes, so that the ledger's balance is a real
    /// check.
    pub due: u64,
    pub unsent: u64,
    pub retries: u64,
    pub aborted: u64,
    pub verified: u64,
    pub neighbours: Neighbours,
    pub bytes_sent: u64,
    pub bytes_received: u64,
    /// The times from send to reply. These, the seen latencies and the send lags are recorded only on a schedule.
    pub service_times: Latencies,
    /// The times from when operations were due until the generator had read their replies.
    pub seen_latencies: Latencies,
    pub send_lags: Latencies,
    /// The latencies of messages to subscribers, and of timestamps that steps read.
    pub deliveries: Latencies,
    /// Messages that subscribers got from other groups or clients.
    pub other_deliveries: u64,
    /// The operations by when they fell due. They are kept at a fixed rate, and in a run that has stages.
    pub course: Course,
    /// The kinds of the failed and lost operations, which the tallies count too.
    pub errors: Errors,
    pub first_send: Option<Instant>,
    pub last_reply: Option<Instant>,
}

impl Recorder {
    pub fn new(rows: usize, steps: usize) -> Recorder {
        Recorder {
            operations: vec![Tally::default(); rows],
            step_replies: vec![0; steps],
            ..Recorder::default()
        }
    }

    /// Hands over what was recorded, and starts afresh.
    pub fn take(&mut self) -> Recorder {
        let mut fresh = Recorder::new(self.operations.len(), self.step_replies.len());
        fresh
            .patterns
            .resize_with(self.patterns.len(), Tally::default);
        std::mem::replace(self, fresh)
    }

    #[inline]
    pub fn node(&mut self, index: usize) -> &mut Tally {
        if index >= self.nodes.len() {
            self.nodes.resize_with(index + 1, Tally::default);
        }
        &mut self.nodes[index]
    }
}
