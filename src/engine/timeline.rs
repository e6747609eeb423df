//! Puts the threads' slices in order, and gathers them into each group's totals and the run's seconds.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::generator::{GroupContext, SLICE, Slice};
use crate::plan::Span;
use crate::results::Latencies;
use crate::results::Ledger;
use crate::results::run::Interval;
use crate::results::totals::Totals;

const SLICES_PER_SECOND: u64 = Span::SECOND.whole(SLICE);

pub struct Timeline {
    /// Each group's totals, of the slices that every thread is past.
    pub groups: Vec<Totals>,
    pub intervals: Vec<Interval>,
    /// The main group's ledger in each slice.
    pub slices: Vec<Ledger>,
    contexts: Vec<Arc<GroupContext>>,
    empty: Vec<Totals>,
    /// The group of each thread.
    owners: Vec<usize>,
    /// For each thread, the first slice that it may still report.
    frontiers: Vec<u64>,
    /// How many slices every thread is past.
    closed: u64,
    /// By slice, then by group.
    open: BTreeMap<u64, Vec<Totals>>,
    second: Totals,
}

impl Timeline {
    pub fn new(contexts: &[Arc<GroupContext>], owners: Vec<usize>) -> Timeline {
        let empty: Vec<_> = contexts
            .iter()
            .map(|context| context.empty_totals())
            .collect();
        Timeline {
            groups: empty.clone(),
            intervals: Vec::new(),
            slices: Vec::new(),
            contexts: contexts.to_vec(),
            second: empty.iter().sum(),
            empty,
            frontiers: vec![0; owners.len()],
            owners,
            closed: 0,
            open: BTreeMap::new(),
        }
    }

    pub fn owners(&self) -> &[usize] {
        &self.owners
    }

    pub fn total(&self) -> Totals {
        self.groups.iter().sum()
    }

    /// How much time the totals cover.
    pub fn covered(&self) -> Span {
        SLICE * self.closed
    }

    /// Replies without an error in all slices reported so far, closed or not.
    pub fn accepted(&self) -> u64 {
        self.groups
            .iter()
            .chain(self.open.values().flatten())
            .map(|totals| totals.accepted)
            .sum()
    }

    pub fn add(&mut self, thread: usize, slice: Slice) {
        self.frontiers[thread] = slice.index + 1;
        let group = self.owners[thread];
        let topology = self.contexts[group].topology();
        let open = self
            .open
            .entry(slice.index)
            .or_insert_with(|| self.empty.clone());
        for recorder in slice.recorders {
            open[group].add(
                &self.empty[group].with(recorder, |node| topology.nodes[node].address.to_string()),
            );
        }
    }

    pub fn retire(&mut self, thread: usize) {
        self.frontiers[thread] = u64::MAX;
    }

    /// Closes the slices that every thread is past. Returns their successes, unless there was none to close.
    pub fn advance(&mut self) -> Option<Latencies> {
        let last = self.open.last_key_value().map(|(&index, _)| index + 1)?;
        let frontier = self.frontiers.iter().copied().fold(last, u64::min);
        let mut recent = (self.closed < frontier).then(Latencies::default)?;
        while self.closed < frontier {
            let slices = self.open.remove(&self.closed).unwrap_or_default();
            self.slices
                .push(slices.first().map(|main| main.ledger).unwrap_or_default());
            for (group, slice) in self.groups.iter_mut().zip(slices) {
                group.add(&slice);
                self.second.add(&slice);
                recent.add(&slice.latencies);
            }
            self.closed += 1;
            if self.closed.is_multiple_of(SLICES_PER_SECOND) {
                self.close_second(1.0);
            }
        }
        Some(recent)
    }

    /// Ends the timeline this many seconds after its start.
    pub fn finish(&mut self, seconds: f64) {
        let ledger = self.second.ledger;
        let left = seconds - self.intervals.len() as f64;
        if ledger.ok + ledger.not_ok() > 0 || left > 0.1 {
            self.close_second(left.clamp(1e-6, 1.0));
        } else if let Some(last) = self
            .intervals
            .last_mut()
            .filter(|last| left < 0.0 && seconds > last.start_seconds)
        {
            last.seconds = seconds - last.start_seconds;
            last.ops_per_second = Some(last.ok as f64 / last.seconds);
        }
    }

    fn close_second(&mut self, seconds: f64) {
        let second = std::mem::replace(&mut self.second, self.empty.iter().sum());
        self.intervals
            .push(second.as_interval(self.intervals.len() as f64, seconds));
    }
}
