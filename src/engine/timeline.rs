//! Adds the workers' slices up, into the run's totals and its seconds.

use std::collections::BTreeMap;

use crate::generator::RunContext;
use crate::generator::{SLICE, Slice};
use crate::plan::units::SECOND;
use crate::results::Latencies;
use crate::results::recorder::Recorder;
use crate::results::run::{Interval, IntervalCommand};

const SLICES_PER_SECOND: u64 = SECOND / SLICE;

pub struct Timeline {
    pub total: Recorder,
    /// The successes of the slices that every generator has reported.
    pub latencies: Latencies,
    pub intervals: Vec<Interval>,
    /// Slices before this one are whole, and in `total`.
    pub whole: u64,
    open: BTreeMap<u64, Recorder>,
    /// For each generator, the first slice that it may still report.
    frontiers: Vec<u64>,
    second: Recorder,
    names: Vec<String>,
    tells_hits: bool,
}

pub fn tells_hits(context: &RunContext) -> bool {
    context.plan.load.replies != crate::plan::Replies::Drop && context.program.tells_hits()
}

impl Timeline {
    pub fn new(context: &RunContext, generators: usize) -> Timeline {
        let program = &context.program;
        Timeline {
            total: Recorder::new(program.rows.len(), program.commands.len()),
            latencies: Latencies::default(),
            intervals: Vec::new(),
            whole: 0,
            open: BTreeMap::new(),
            frontiers: vec![0; generators],
            second: Recorder::default(),
            names: program.rows.iter().map(|row| context.plan.redact(&row.name)).collect(),
            tells_hits: tells_hits(context),
        }
    }

    pub fn add(&mut self, generator: usize, slice: Slice) {
        self.frontiers[generator] = slice.index + 1;
        match self.open.get_mut(&slice.index) {
            Some(open) => open.add(&slice.recorder),
            None => drop(self.open.insert(slice.index, slice.recorder)),
        }
    }

    pub fn retire(&mut self, generator: usize) {
        self.frontiers[generator] = u64::MAX;
    }

    /// Closes the slices that every generator is past, and returns their successes if there were any such.
    pub fn advance(&mut self) -> Option<Latencies> {
        let last = self.open.last_key_value().map(|(&index, _)| index + 1)?;
        let frontier = self.frontiers.iter().fold(last, |least, &frontier| least.min(frontier));
        let mut recent = (self.whole < frontier).then(Latencies::default)?;
        while self.whole < frontier {
            if let Some(slice) = self.open.remove(&self.whole) {
                self.total.add(&slice);
                self.second.add(&slice);
                slice.operations.iter().for_each(|tally| recent.add(&tally.latencies));
            }
            self.whole += 1;
            if self.whole.is_multiple_of(SLICES_PER_SECOND) {
                self.close_second(1.0);
            }
        }
        self.latencies.add(&recent);
        Some(recent)
    }

    /// Ends the timeline this many seconds after its start.
    pub fn finish(&mut self, seconds: f64) {
        let ledger = self.second.ledger(false);
        let has_news = ledger.ok + ledger.not_ok() > 0;
        let left = seconds - self.intervals.len() as f64;
        if has_news || left > 0.1 {
            self.close_second(left.clamp(1e-6, 1.0));
        } else if let Some(last) =
            self.intervals.last_mut().filter(|last| left < 0.0 && seconds > last.start_seconds)
        {
            last.seconds = seconds - last.start_seconds;
            last.ops_per_second = Some(last.ok as f64 / last.seconds);
        }
    }

    fn close_second(&mut self, seconds: f64) {
        let second = std::mem::take(&mut self.second);
        let (ledger, latencies) = (second.ledger(self.tells_hits), second.overall().latencies);
        let in_mix = self.names.iter().zip(&second.operations).filter(|_| self.names.len() > 1);
        self.intervals.push(Interval {
            start_seconds: self.intervals.len() as f64,
            seconds,
            ok: ledger.ok,
            errors: ledger.errors,
            lost: ledger.lost,
            unsent: ledger.unsent,
            hits: ledger.hits,
            misses: ledger.misses,
            // The last few replies of a run say nothing about its rate.
            ops_per_second: (seconds >= 0.1 || self.intervals.is_empty()).then(|| ledger.ok as f64 / seconds),
            latency_us: latencies.summary(),
            histogram: latencies.encode_coarse(),
            commands: in_mix
                .map(|(name, tally)| IntervalCommand {
                    name: name.clone(),
                    ok: tally.latencies.len(),
                    latency_us: tally.latencies.summary(),
                })
                .collect(),
            server: None,
        });
    }
}
