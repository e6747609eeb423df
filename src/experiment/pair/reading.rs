//! Reads each figure from a pair's trials, in a way that means the same on both sides.

use super::TestPair;
use crate::analysis::own_delay;
use crate::experiment::hits::HitSource;
use crate::experiment::tails::PooledTail;
use crate::plan::Protocol;
use crate::results::answers::Figure;
use crate::results::figures::CommandResult;
use crate::results::{Latencies, Measured};

/// Returns a sample's figures for the command with this name, if that command ever succeeded.
pub(super) fn find_command<'a>(sample: Measured<'a>, name: &str) -> Option<&'a CommandResult> {
    sample
        .figures
        .commands
        .iter()
        .find(|command| command.name == name && command.ok > 0)
}

impl<'a> TestPair<'a> {
    pub(super) fn read(
        &self,
        figure: Figure,
        sample: Measured,
        hit_source: HitSource,
    ) -> Option<f64> {
        match figure {
            Figure::HitRate if sample.index().is_none() => hit_source.hit_rate(sample),
            _ if (figure.is_of_memory() || figure == Figure::BytesPerKey)
                && self.shares_memory() =>
            {
                None
            }
            // A flush empties a server, but leaves it the resident memory of the side before.
            _ if figure.is_of_memory() && figure != Figure::Memory && self.shares_server() => None,
            Figure::Memory | Figure::Fragmentation if !self.counts_memory_alike() => None,
            _ => sample.figure(figure),
        }
    }

    /// Whether a row of this figure would only repeat or blur the rows of used and resident memory.
    pub(super) fn adds_nothing(&self, figure: Figure) -> bool {
        let mut servers = self.all_samples().filter_map(Measured::server);
        match figure {
            Figure::PeakRss => servers.all(|server| !server.has_fallen_from_peak()),
            Figure::Fragmentation => servers.all(|server| !server.is_fragmented()),
            _ => false,
        }
    }

    /// Whether one clock timed all the samples. Saved results may differ in that.
    pub(super) fn has_one_clock(&self) -> bool {
        let clock_of = |sample: Measured| sample.seen_latency_us.max.and(sample.latency_clock);
        let first = self.all_samples().next().and_then(clock_of);
        self.all_samples().all(|sample| clock_of(sample) == first)
    }

    /// Whether the sides must be compared by their seen latency, which includes the generator's delays. They must if
    /// different clocks timed them, or if a side fell behind its schedule in most trials and so had an easier load.
    pub(super) fn needs_seen_latency(&self) -> bool {
        let mostly_fell_behind = |samples: &Vec<Measured>| {
            2 * samples
                .iter()
                .filter(|&&sample| own_delay::fell_behind(sample))
                .count()
                > samples.len()
        };
        !self.has_one_clock() || self.samples.iter().any(mostly_fell_behind)
    }

    /// Reads a figure from each trial. A trial without it voids the row; dropping it would flatter the side that failed.
    pub(super) fn values(&self, read: impl Fn(Measured<'a>) -> Option<f64>) -> [Vec<f64>; 2] {
        let of_side = |samples: &Vec<Measured<'a>>| {
            samples
                .iter()
                .map(|sample| read(*sample).unwrap_or(f64::NAN))
                .collect()
        };
        self.samples.each_ref().map(of_side)
    }

    /// Reads a figure from each trial, with the latency that suits the pair.
    pub(super) fn values_of(&self, figure: Figure, hit_source: HitSource) -> [Vec<f64>; 2] {
        match figure {
            Figure::P50 if self.needs_seen_latency() => {
                self.values(|sample| sample.seen_latency().p50)
            }
            Figure::P99 if self.needs_seen_latency() => {
                self.values(|sample| sample.seen_latency().p99)
            }
            // Deliveries have no seen latency to fall back on.
            Figure::QueueP99 | Figure::DeliveryP50 | Figure::DeliveryP99
                if !self.has_one_clock() =>
            {
                self.values(|_| None)
            }
            _ => self.values(|sample| self.read(figure, sample, hit_source)),
        }
    }

    /// Pools each side's trials into one p99, and returns the stand-ins for the trials by both methods of [`PooledTail`].
    /// Returns `None` unless the figure is a p99 of runs that were on a schedule and took short turns.
    pub(super) fn pooled_tails(&self, figure: Figure, risk: f64) -> Option<[[Vec<f64>; 2]; 2]> {
        if self.needs_seen_latency() {
            return None;
        }
        let latencies = |sample: &Measured| {
            let (histogram, summary) = match figure {
                _ if sample.rate().is_none() || sample.counted_turns.is_none() => return None,
                Figure::P99 => (sample.histogram.as_str(), &sample.latency_us),
                Figure::QueueP99 => sample.waits()?,
                Figure::DeliveryP99 => sample
                    .messages()
                    .map(|it| (it.histogram.as_str(), &it.latency_us))?,
                _ => return None,
            };
            Latencies::decode(histogram, summary).ok()
        };
        let pool = |samples: &[Measured]| {
            PooledTail::of(&samples.iter().map(latencies).collect::<Option<Vec<_>>>()?)
        };
        let (baseline, candidate) = (pool(&self.samples[0])?, pool(&self.samples[1])?);
        Some([
            [baseline.by_woodruff(risk)?, candidate.by_woodruff(risk)?],
            [baseline.by_jackknife()?, candidate.by_jackknife()?],
        ])
    }

    /// The names of the commands that succeeded in every trial of both sides. It is empty unless the test is a mix.
    pub(super) fn commands(&self) -> Vec<&'a str> {
        let first = self.samples[0].first().filter(|_| self.trials() > 0);
        let mix = first.filter(|first| first.commands.len() > 1 && !first.is_of_several_groups());
        let names = mix
            .into_iter()
            .flat_map(|mix| &mix.figures.commands)
            .map(|command| command.name.as_str());
        names
            .filter(|name| {
                self.all_samples()
                    .all(|sample| find_command(sample, name).is_some())
            })
            .collect()
    }

    /// Whether the sides' memory figures can be compared. memcached counts only its items, and Redis its
    /// whole heap.
    fn counts_memory_alike(&self) -> bool {
        let is_memcached = |samples: &Vec<Measured>| {
            samples
                .first()
                .is_some_and(|sample| sample.plan.target.protocol == Protocol::Memcache)
        };
        is_memcached(&self.samples[0]) == is_memcached(&self.samples[1])
    }

    /// Whether the sides alternated on one server.
    fn shares_server(&self) -> bool {
        let [Some(on_baseline), Some(on_candidate)] =
            self.samples.each_ref().map(|samples| samples.first())
        else {
            return false;
        };
        let (target, other) = (&on_baseline.plan.target, &on_candidate.plan.target);
        !self.gaps.is_empty() && !target.is_private() && target.shares_address_with(other)
    }

    /// Whether the sides alternated on one server, whose memory then holds the data of both.
    fn shares_memory(&self) -> bool {
        let database = self
            .all_samples()
            .next()
            .map(|first| first.plan.target.database());
        let begins_empty = |sample: Measured| {
            sample.plan.flushes()
                && sample.turns.is_none()
                && Some(sample.plan.target.database()) == database
        };
        self.shares_server() && !self.all_samples().all(begins_empty)
    }
}
