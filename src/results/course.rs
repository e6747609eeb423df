//! Operations by when they fell due, which at a fixed rate may be long before they are sent.

use std::collections::BTreeMap;

use super::Latencies;
use crate::plan::{Plan, Span};

/// With stages, bins are as narrow as this many allow, from a millisecond to a second.
const MAX_BINS: u64 = 10_000;

/// How a run's time is divided. It is the same for all its groups.
#[derive(Debug, Clone, Default)]
pub struct TimeGrid {
    /// The width of a bin. A second holds a whole number of bins.
    pub width: Span,
    /// Where any group's stage ends. Empty unless some group has a profile.
    stage_ends: Vec<Span>,
}

impl TimeGrid {
    pub fn of(plan: &Plan) -> TimeGrid {
        let mut stage_ends = Vec::new();
        let staged = if plan.has_profile() {
            &plan.groups[..]
        } else {
            &[]
        };
        for group in staged {
            let Some(limit) = group.time_limit() else {
                continue;
            };
            let stages = group.profiles().flat_map(|profile| profile.stages());
            stage_ends.extend(stages.map(|stage| stage.end().min(limit)).chain([limit]));
        }
        stage_ends.sort_unstable();
        stage_ends.dedup();
        let is_wide_enough = |width: &Span| {
            stage_ends
                .last()
                .is_some_and(|&end| *width * MAX_BINS >= end)
        };
        let width = [1, 10, 100]
            .map(Span::millis)
            .into_iter()
            .find(is_wide_enough);
        TimeGrid {
            width: width.unwrap_or(Span::SECOND),
            stage_ends,
        }
    }

    #[inline]
    pub fn has_stages(&self) -> bool {
        !self.stage_ends.is_empty()
    }

    /// The start and end of each stage.
    pub fn stages(&self) -> impl Iterator<Item = (Span, Span)> {
        let starts = [Span::ZERO]
            .into_iter()
            .chain(self.stage_ends.iter().copied());
        starts.zip(self.stage_ends.iter().copied())
    }

    #[inline]
    fn stage_at(&self, time: Span) -> usize {
        self.stage_ends.partition_point(|&end| end <= time)
    }

    /// How much later than `time` a moment can be and still lie in the same stage.
    pub fn left_of_stage(&self, time: Span) -> Span {
        let end = self.stage_ends.get(self.stage_at(time));
        end.map_or(Span::FOREVER, |&end| end - time - Span(1))
    }

    /// The first moment after `time` at which a bin or a stage begins.
    pub fn next_edge(&self, time: Span) -> Span {
        let of_bin = self.width * (time.div_floor(self.width) + 1);
        let of_stage = self.stage_ends.get(self.stage_at(time));
        of_stage.map_or(of_bin, |&end| end.min(of_bin))
    }
}

/// The counts of one short stretch of the run.
#[derive(Debug, Clone, Copy, Default)]
pub struct Bin {
    pub due: u64,
    /// The operations that fell due in the bin and succeeded.
    pub ok: u64,
    /// The sum of the latencies of those successes.
    pub latency: Span,
    /// Operations that ended in the bin, whenever they fell due.
    pub ended: u64,
}

impl Bin {
    pub fn add(&mut self, other: &Bin) {
        self.due += other.due;
        self.ok += other.ok;
        self.latency = self.latency + other.latency;
        self.ended += other.ended;
    }
}

#[derive(Debug, Clone, Default)]
pub struct StageTally {
    pub due: u64,
    /// The latencies of the operations that fell due in the stage.
    pub latencies: Latencies,
    /// Successes that ended in the stage.
    pub served: u64,
}

/// A group's operations by bin and by stage. Times count from the start of the pass. Without stages, only `due` is
/// kept.
#[derive(Debug, Clone, Default)]
pub struct Course {
    pub bins: BTreeMap<u64, Bin>,
    pub stages: BTreeMap<usize, StageTally>,
}

impl Course {
    #[inline]
    fn bin(&mut self, grid: &TimeGrid, time: Span) -> &mut Bin {
        self.bins.entry(time.div_floor(grid.width)).or_default()
    }

    #[inline]
    fn stage(&mut self, grid: &TimeGrid, time: Span) -> &mut StageTally {
        self.stages.entry(grid.stage_at(time)).or_default()
    }

    #[inline]
    pub fn fell_due(&mut self, grid: &TimeGrid, time: Span, count: u64) {
        self.bin(grid, time).due += count;
        if grid.has_stages() {
            self.stage(grid, time).due += count;
        }
    }

    /// Counts operations that ended at `time`, whatever their outcome.
    #[inline]
    pub fn ended(&mut self, grid: &TimeGrid, time: Span, count: u64) {
        if grid.has_stages() {
            self.bin(grid, time).ended += count;
        }
    }

    #[inline]
    pub fn succeeded(&mut self, grid: &TimeGrid, due: Span, latency: Span, count: u64) {
        if grid.has_stages() {
            let bin = self.bin(grid, due);
            bin.ok += count;
            bin.latency = bin.latency + latency * count;
            self.stage(grid, due).latencies.record(latency, count);
            self.stage(grid, due + latency).served += count;
            self.ended(grid, due + latency, count);
        }
    }

    pub fn add(&mut self, other: &Course) {
        for (&index, bin) in &other.bins {
            self.bins.entry(index).or_default().add(bin);
        }
        for (&index, theirs) in &other.stages {
            let ours = self.stages.entry(index).or_default();
            ours.due += theirs.due;
            ours.served += theirs.served;
            ours.latencies.add(&theirs.latencies);
        }
    }

    /// The sum of the bins that begin from `start` until before `end`.
    pub fn between(&self, grid: &TimeGrid, start: Span, end: Span) -> Bin {
        let index = |time: Span| time.as_nanos().div_ceil(grid.width.as_nanos());
        let mut sum = Bin::default();
        self.bins
            .range(index(start)..index(end))
            .for_each(|(_, bin)| sum.add(bin));
        sum
    }
}
