//! Tells whether a pair's sides did the same work. A side that leads by doing less has not earned a verdict.

use super::TestPair;
use crate::analysis::gate;
use crate::experiment::hits::{HitSource, hits_less};
use crate::experiment::recall::{Recall, recalls_less};
use crate::experiment::stats::median;
use crate::results::answers::Figure;
use crate::results::readings::FAILURE_GAP;
use crate::results::replay::ReplayResult;
use crate::results::{Ledger, Measured};

impl TestPair<'_> {
    /// Returns the candidate's mean number of successful operations as a share of the baseline's.
    pub fn work_share(&self) -> f64 {
        let mean_ok = |samples: &[Measured]| {
            let total: f64 = samples.iter().map(|sample| sample.ledger.ok as f64).sum();
            total / samples.len() as f64
        };
        mean_ok(&self.samples[1]) / mean_ok(&self.samples[0])
    }

    pub(super) fn evictions(&self, side: usize) -> u64 {
        let samples = self.samples[side].iter();
        samples
            .filter_map(|sample| sample.server()?.evictions)
            .sum()
    }

    /// Returns each side's mean share of operations that failed or were left undone.
    pub(super) fn failed_shares(&self) -> [f64; 2] {
        self.samples.each_ref().map(|samples| {
            // A job left in its queue has no latency, like a failed operation. A skipped WATCH is also
            // work undone.

            let shares = samples.iter().map(|sample| {
                let replay = sample.replay.as_ref();
                let skipped = replay.map_or(0, ReplayResult::skipped_watches);
                let undone = sample.jobs_left().saturating_add(skipped);
                gate::share_of(sample.ledger.not_ok().saturating_add(undone), *sample)
            });
            shares.sum::<f64>() / samples.len().max(1) as f64
        })
    }

    pub(super) fn recalls(&self) -> [Option<Recall>; 2] {
        self.samples
            .each_ref()
            .map(|samples| Recall::of(samples.iter().copied()))
    }

    pub(super) fn recalls_less(&self, side: usize) -> bool {
        let recalls = self.recalls();
        // A side that did not measure its recall is assumed to have the lower one.
        recalls_less(recalls[side], recalls[1 - side])
            || (recalls[side].is_none() && recalls[1 - side].is_some())
    }

    pub(super) fn ledgers(&self) -> [Ledger; 2] {
        let hit_source = HitSource::of(self.all_samples());
        self.samples
            .each_ref()
            .map(|samples| hit_source.pooled(samples.iter().copied()))
    }

    /// Estimates the share of the rival's memory that this side saved merely by doing fewer operations.
    fn memory_saved_by_doing_less(&self, side: usize) -> f64 {
        let ledgers = self.ledgers();
        let undone = 1.0 - ledgers[side].ok as f64 / ledgers[1 - side].ok.max(1) as f64;
        let written = |sample: &Measured| {
            let growth = sample.server()?.memory_growth_bytes? as f64;
            let with_warmup = 1.0 + sample.warmup_seconds.unwrap_or(0.0) / sample.seconds?;
            Some((growth * with_warmup / sample.server()?.memory_bytes? as f64).clamp(0.0, 1.0))
        };
        undone * median(self.samples[1 - side].iter().filter_map(written)).unwrap_or(0.0)
    }

    /// Whether the side's lead in this figure is fair. It is not if the side failed more, hit less,
    /// recalled less, or saved memory by storing less.
    pub(super) fn has_earned_lead(&self, side: usize, figure: Figure, ratio: f64) -> bool {
        let (failed, ledgers) = (self.failed_shares(), self.ledgers());
        let lead = 1.0 - ratio.min(1.0 / ratio);
        let saved = |side| self.memory_saved_by_doing_less(side);
        let is_explained = match figure {
            _ if figure.is_of_memory() && figure != Figure::Fragmentation => {
                lead <= saved(side) || self.evictions(side) > self.evictions(1 - side)
            }
            // Tables grow in steps, so fewer keys may cost more or less for each.
            Figure::BytesPerKey => lead <= saved(0).max(saved(1)),
            _ => false,
        };
        // Latency counts successes only, so a side must not win by failing its slow operations.
        failed[side] - failed[1 - side] <= FAILURE_GAP
            && (figure == Figure::HitRate || !hits_less(&ledgers[side], &ledgers[1 - side]))
            && (figure == Figure::Recall || !self.recalls_less(side))
            && !is_explained
    }
}
