//! Compares one test on the baseline and on one candidate, figure by figure.

use std::collections::BTreeSet;

use super::cores::Crowding;
use super::gated::Gated;
use super::hits::{HIT_GAP, HitSource, hits_less, is_explained_by_fewer_writes};
use super::looks::Look;
use super::recall::{Recall, recalls_less};
use super::setup::setup_changes;
use super::stats::{Estimate, RISK, median};
use super::tails::PooledTail;
use super::words;
use crate::analysis::{gate, own_delay};
use crate::plan::setting::{FOR, REQUIRE, TRIALS};
use crate::plan::{Group, Protocol};
use crate::report::figures;
use crate::results::answers::{Figure, Verdict};
use crate::results::replay::ReplayResult;
use crate::results::{Code, Comparison, Latencies, Ledger, Measured, Run, Warning};
use crate::system::source::Pipes;

/// How far the sides' shares of failed operations may differ before their speeds cannot be compared.
pub const FAILURE_GAP: f64 = 0.001;

/// The shares of a test's risk of a wrong verdict that go to its primary figures, to the server's CPU time and to the
/// commands of a mix, where it has those. The other figures divide the rest.
const PRIMARY_SHARE: f64 = 0.6;
const CPU_SHARE: f64 = 0.2;
pub(super) const COMMANDS_SHARE: f64 = 0.1;
/// In short turns it matters little which side started first, so that effect is fitted only from this many trials on.
const TRIALS_TO_FIT_ORDER_IN_TURNS: usize = 10;

/// The rules by which a comparison reaches its verdicts.
#[derive(Debug, Clone, Copy, Default)]
pub struct VerdictRules {
    /// Sides that differ by less than this share count as the same.
    pub tolerance: f64,
    /// Whether the sides took turns, so that trials with the same number ran side by side.
    pub paired: bool,
    pub look: Look,
    /// The figures that a gate watches, if there is one. They can also stop the trials.
    pub gate: Option<Gated>,
    /// The number of tests that are judged separately but share the same risk, as in a suite.
    pub other_tests: usize,
}

impl VerdictRules {
    /// The risk of a wrong verdict that each of `pairs` pairs may take.
    pub(super) fn risk_of_pair(self, pairs: usize) -> f64 {
        RISK / (pairs.max(1) * (1 + self.other_tests)) as f64
    }
}

/// The trials of one test on two sides. In every array of two, the baseline comes first and the candidate
/// second.
#[derive(Clone)]
pub struct TestPair<'a> {
    pub name: String,
    pub sides: [&'a str; 2],
    /// The figures of each side's complete runs. If the sides took turns, both hold the same trials.
    pub samples: [Vec<Measured<'a>>; 2],
    /// If the sides took turns, how many runs after the baseline the candidate ran in each trial.
    pub gaps: Vec<f64>,
    /// The least share of the baseline's operations that the candidate did, in any of its tests.
    pub least_work: f64,
    /// The name of the group, if the samples are of one group and not of the runs' totals.
    pub group: Option<String>,
}

impl<'a> TestPair<'a> {
    /// Splits this into a pair for each group that both sides have. The totals are kept too if the sides
    /// have the same groups.
    pub fn by_group(self, is_one_of_several: bool) -> Vec<TestPair<'a>> {
        let firsts = self
            .samples
            .each_ref()
            .map(|samples| samples.first().copied());
        let [on_baseline, on_candidate] = firsts.map(|first| {
            let groups = first.into_iter().flat_map(Measured::groups);
            groups.map(Measured::name).collect::<Vec<_>>()
        });
        let shared: Vec<_> = on_baseline
            .iter()
            .filter(|name| on_candidate.contains(name))
            .collect();
        if shared.is_empty() || on_baseline.len() + on_candidate.len() == 2 {
            return vec![self];
        }
        let of_group = |name: &str| TestPair {
            name: if is_one_of_several {
                format!("{}: {name}", self.name)
            } else {
                name.into()
            },
            samples: self.samples.each_ref().map(|samples| {
                let groups = samples.iter().flat_map(|sample| sample.groups());
                groups.filter(|group| group.name() == name).collect()
            }),
            group: Some(name.into()),
            ..self.clone()
        };
        let mut pairs: Vec<_> = shared.iter().map(|name| of_group(name)).collect();
        if on_baseline.len() + on_candidate.len() == 2 * shared.len() {
            pairs.push(self);
        }
        pairs
    }

    fn read(&self, figure: Figure, sample: Measured, hit_source: HitSource) -> Option<f64> {
        match figure {
            Figure::Throughput => sample.judged_throughput(),
            Figure::P50 => sample.latency_us.p50,
            Figure::P99 => sample.latency_us.p99,
            Figure::ServerTime => None,
            Figure::QueueP99 | Figure::DeliveryP50 | Figure::DeliveryP99
                if sample.is_of_several_groups() =>
            {
                None
            }
            Figure::QueueP99 => sample.waits()?.1.p99,
            Figure::DeliveryP50 => sample.messages()?.latency_us.p50,
            Figure::DeliveryP99 => sample.messages()?.latency_us.p99,
            // A vector search always finds something, and its vector set is a single key.
            Figure::HitRate | Figure::BytesPerKey if sample.index().is_some() => None,
            Figure::HitRate => hit_source.hit_rate(sample),
            Figure::Recall => sample.recall,
            Figure::BuildTime => sample.index_build_seconds(),
            Figure::IndexMemory => sample.index_bytes(),
            Figure::Memory | Figure::BytesPerKey if self.shares_memory() => None,
            Figure::Memory if !self.counts_memory_alike() => None,
            Figure::Memory => sample.server()?.memory_bytes.map(|bytes| bytes as f64),
            Figure::BytesPerKey => sample.run?.bytes_per_key,
            Figure::ServerCpu => sample.run?.server_cpu_us_per_op,
            Figure::Outage => sample.run?.outage_seconds(),
            Figure::LostWrites => sample.run?.lost_writes(),
        }
    }

    /// Whether one clock timed all the samples. Saved results may differ in that.
    fn has_one_clock(&self) -> bool {
        let clock_of = |sample: Measured| sample.seen_latency_us.max.and(sample.latency_clock);
        let first = self.all_samples().next().and_then(clock_of);
        self.all_samples().all(|sample| clock_of(sample) == first)
    }

    /// Whether the sides must be compared by their seen latency. Every clock gives that alike, and it does not flatter
    /// a side whose schedule was mostly not kept.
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

    /// Reads a figure from each trial, with the latency that suits the pair.
    fn values_of(&self, figure: Figure, hit_source: HitSource) -> [Vec<f64>; 2] {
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

    /// Whether the sides alternated on one server, whose memory then holds the data of both.
    fn shares_memory(&self) -> bool {
        let [Some(on_baseline), Some(on_candidate)] =
            self.samples.each_ref().map(|samples| samples.first())
        else {
            return false;
        };
        let (target, other) = (&on_baseline.plan.target, &on_candidate.plan.target);
        let begin_empty = self
            .all_samples()
            .all(|sample| sample.plan.flushes() && sample.turns.is_none())
            && target.database() == other.database();
        !begin_empty
            && !self.gaps.is_empty()
            && !target.is_private()
            && target
                .addresses
                .iter()
                .any(|address| other.addresses.contains(address))
    }

    /// Returns the candidate's mean number of successful operations as a share of the baseline's.
    pub fn work_share(&self) -> f64 {
        let mean_ok = |samples: &[Measured]| {
            let total: f64 = samples.iter().map(|sample| sample.ledger.ok as f64).sum();
            total / samples.len() as f64
        };
        mean_ok(&self.samples[1]) / mean_ok(&self.samples[0])
    }

    fn evictions(&self, side: usize) -> u64 {
        let samples = self.samples[side].iter();
        samples
            .filter_map(|sample| sample.server()?.evictions)
            .sum()
    }

    pub fn trials(&self) -> usize {
        self.samples[0].len().min(self.samples[1].len())
    }

    pub(super) fn all_samples(&self) -> impl Iterator<Item = Measured<'a>> {
        self.samples.iter().flatten().copied()
    }

    /// Returns each side's mean share of operations that failed or were left undone.
    fn failed_shares(&self) -> [f64; 2] {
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

    fn recalls(&self) -> [Option<Recall>; 2] {
        self.samples
            .each_ref()
            .map(|samples| Recall::of(samples.iter().copied()))
    }

    fn recalls_less(&self, side: usize) -> bool {
        let recalls = self.recalls();
        // A side that did not measure its recall is assumed to have the lower one.
        recalls_less(recalls[side], recalls[1 - side])
            || (recalls[side].is_none() && recalls[1 - side].is_some())
    }

    fn ledgers(&self) -> [Ledger; 2] {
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
    fn has_earned_lead(&self, side: usize, figure: Figure, ratio: f64) -> bool {
        let (failed, ledgers) = (self.failed_shares(), self.ledgers());
        let lead = 1.0 - ratio.min(1.0 / ratio);
        let saved = |side| self.memory_saved_by_doing_less(side);
        let is_explained = match figure {
            Figure::Memory => {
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

    /// Whether the comparison is chiefly about this figure. That is throughput, unless both sides were
    /// given a rate, when it is latency.
    fn is_primary(&self, figure: Figure) -> bool {
        if self.trials() == 0 || self.all_samples().any(|sample| sample.rate().is_none()) {
            figure == Figure::Throughput
        } else if self
            .all_samples()
            .all(|sample| sample.waits().is_some() && !sample.is_of_several_groups())
        {
            figure == Figure::QueueP99
        } else {
            matches!(figure, Figure::P50 | Figure::P99)
        }
    }

    /// Makes a row for each figure that both sides measured. The risk of a wrong verdict is divided among
    /// `pairs` such pairs.
    pub fn rows(&self, pairs: usize, rules: VerdictRules) -> Vec<Comparison> {
        let hit_source = HitSource::of(self.all_samples());
        let has_row = |figure: &Figure| {
            // A figure that a drill failed to measure still gets a row, which shows it as unknown.
            let is_audited = figure.ratio_offset().is_some()
                && self.trials() > 0
                && self.all_samples().all(|sample| {
                    sample.audit().is_some()
                        || (*figure == Figure::Outage && sample.run.is_some_and(Run::is_drill))
                });
            // Delivery latency also gets a row when one side delivered nothing.
            let is_measured = |sample| self.read(*figure, sample, hit_source).is_some();
            let has_subscribers =
                |sample: Measured| sample.group.and_then(Group::subscribers).is_some();
            let is_delivered = matches!(figure, Figure::DeliveryP50 | Figure::DeliveryP99)
                && self.all_samples().any(is_measured)
                && self.all_samples().all(has_subscribers);
            figure.is_speed()
                || is_delivered
                || is_audited
                || (self.trials() > 0 && self.all_samples().all(is_measured))
        };
        let figures: Vec<_> = Figure::ALL.iter().copied().filter(has_row).collect();
        let fixed_share = |figure: Figure| match figure {
            _ if self.is_primary(figure) => Some(PRIMARY_SHARE),
            Figure::ServerCpu => Some(CPU_SHARE),
            _ => None,
        };
        let mut rest = 1.0 - PRIMARY_SHARE;
        if figures.contains(&Figure::ServerCpu) {
            rest -= CPU_SHARE;
        }
        if !self.commands().is_empty() {
            rest -= COMMANDS_SHARE;
        }
        let row = |&figure: &Figure| {
            let is_primary = self.is_primary(figure);
            let sharing_risk = figures
                .iter()
                .filter(|&&other| fixed_share(other) == fixed_share(figure));
            let share = fixed_share(figure).unwrap_or(rest) / sharing_risk.count() as f64;
            // Only a figure that can stop the trials is looked at more than once.
            let can_stop = is_primary || rules.gate.is_some_and(|gated| gated.includes(figure));
            let looks = if can_stop {
                rules.look.share_of_risk()
            } else {
                1.0
            };
            let risk = rules.risk_of_pair(pairs) * share * looks;
            let compare = |values| self.compare(figure, values, risk, rules);
            let width = |row: &Comparison| {
                row.high
                    .zip(row.low)
                    .map_or(f64::INFINITY, |(high, low)| high / low)
            };
            let pooled = self
                .pooled_tails(figure, risk)
                .into_iter()
                .flatten()
                .map(compare);
            let widest = pooled
                .filter(|row| row.ratio.is_some())
                .max_by(|a, b| width(a).total_cmp(&width(b)));
            widest.unwrap_or_else(|| compare(self.values_of(figure, hit_source)))
        };
        figures.iter().map(row).collect()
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

    /// For a p99 of loads on a schedule that took turns, the values that stand for each side's trials pooled, by each of
    /// two methods.
    fn pooled_tails(&self, figure: Figure, risk: f64) -> Option<[[Vec<f64>; 2]; 2]> {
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
        (!self.needs_seen_latency()).then_some([
            [baseline.by_woodruff(risk)?, candidate.by_woodruff(risk)?],
            [baseline.by_jackknife()?, candidate.by_jackknife()?],
        ])
    }

    /// Makes the row of a figure from its value in each trial.
    pub(super) fn compare(
        &self,
        figure: Figure,
        [baseline, candidate]: [Vec<f64>; 2],
        risk: f64,
        rules: VerdictRules,
    ) -> Comparison {
        // Zero has no ratio. Adding a small amount to every value still gives a verdict, though that ratio
        // is not shown.
        let has_zero = baseline.iter().chain(&candidate).any(|&value| value == 0.0);
        let offset = if has_zero {
            figure.ratio_offset()
        } else {
            None
        };
        let [on_baseline, on_candidate] = [&baseline, &candidate].map(|values| {
            values
                .iter()
                .map(|value| value + offset.unwrap_or(0.0))
                .collect::<Vec<_>>()
        });
        let took_turns = self
            .all_samples()
            .all(|sample| sample.counted_turns.is_some());
        let ratio = if rules.paired && took_turns && self.trials() < TRIALS_TO_FIT_ORDER_IN_TURNS {
            Estimate::paired_ratio(&on_baseline, &on_candidate)
        } else if rules.paired {
            Estimate::crossover_ratio(&on_baseline, &on_candidate, &self.gaps)
        } else {
            Estimate::unpaired_ratio(&on_baseline, &on_candidate)
        };
        // Hit rates and recalls get a tighter tolerance: a fall from 97% to 95% means two thirds more
        // misses.
        let tolerance = if figure.is_share_found() {
            rules.tolerance.min(HIT_GAP)
        } else {
            rules.tolerance
        };
        let shown = if offset.is_none() { ratio } else { None };
        let interval = shown.and_then(|ratio| ratio.interval(risk));
        let verdict = ratio.map(|ratio| ratio.verdict(risk, tolerance, figure.higher_is_better()));

        let [baseline_failed, candidate_failed] = self.failed_shares();
        let [on_baseline, on_candidate] = self.ledgers();
        let is_fair = match verdict.zip(ratio) {
            _ if figure.ratio_offset().is_some() => true,
            Some((Verdict::Better, ratio)) => self.has_earned_lead(1, figure, ratio.value()),
            Some((Verdict::Worse, ratio)) => self.has_earned_lead(0, figure, ratio.value()),
            _ => (baseline_failed - candidate_failed).abs() <= FAILURE_GAP,
        };
        // A hit rate may be zero, which has no logarithm.
        let value = |values: &[f64], ledger: Ledger| match figure {
            Figure::HitRate => ledger.hit_rate(),
            _ if offset.is_some() || figure == Figure::Recall => {
                Some(values.iter().sum::<f64>() / values.len() as f64)
                    .filter(|mean| mean.is_finite())
            }
            _ => Estimate::mean(values).map(Estimate::value),
        };
        Comparison {
            baseline: self.sides[0].into(),
            candidate: self.sides[1].into(),
            name: self.name.clone(),
            metric: figure.name().into(),
            baseline_value: value(&baseline, on_baseline),
            candidate_value: value(&candidate, on_candidate),
            ratio: shown.map(Estimate::value),
            low: interval.map(|(low, _)| low),
            high: interval.map(|(_, high)| high),
            verdict: if is_fair {
                verdict.unwrap_or_default()
            } else {
                Verdict::default()
            },
            trials: self.trials() as u32,
            trials_needed: match (ratio, verdict) {
                (Some(ratio), Some(Verdict::Inconclusive)) if is_fair => {
                    ratio.trials_needed(risk, tolerance)
                }
                _ => None,
            },
            tolerance,
            baseline_failed: (self.trials() > 0).then_some(baseline_failed),
            candidate_failed: (self.trials() > 0).then_some(candidate_failed),
            group: self.group.clone(),
            command: None,
            main: self.is_primary(figure),
            withheld: !is_fair && verdict.is_some(),
            candidate_hits_less: match figure {
                Figure::Recall => self.recalls_less(1),
                _ => {
                    hits_less(&on_candidate, &on_baseline)
                        && (self.evictions(1) > 0
                            || !is_explained_by_fewer_writes(
                                &on_candidate,
                                &on_baseline,
                                self.least_work,
                            ))
                }
            },
        }
    }

    pub fn warnings(&self, rules: VerdictRules, pipes: &Pipes) -> Vec<Warning> {
        let [baseline, candidate] = self.sides;
        let mut warnings = Vec::new();
        // With no trial at all, the runs' own failures say what went wrong.
        if self.trials() == 1 {
            let advice = if rules.paired {
                format!("raise {TRIALS}")
            } else {
                format!("save each side with 'sweep {TRIALS} 6'")
            };
            let message =
                format!("a verdict takes at least two whole trials of each side; {advice}");
            warnings.push(Warning::new(Code::FewTrials, message));
        }
        let [on_baseline, on_candidate] = self.failed_shares().map(|share| share * 100.0);
        if (on_baseline - on_candidate).abs() > FAILURE_GAP * 100.0 {
            let had_planned_outage = |sample: Measured| {
                let had_outage =
                    !sample.outages.is_empty() || sample.run.is_some_and(Run::had_outage);
                had_outage && sample.plan.expects_outage()
            };
            let advice = if self.all_samples().any(had_planned_outage) {
                ""
            } else {
                ", so fix the failures first"
            };
            let message = format!(
                "{on_baseline:.1}% of {} failed or was left undone on {baseline} and {on_candidate:.1}% on {candidate}; \
                 no verdict goes to the side that failed more{advice}",
                self.name
            );
            warnings.push(Warning::new(Code::ErrorReplies, message));
        }
        let [on_baseline, on_candidate] = self.ledgers();
        if hits_less(&on_baseline, &on_candidate) || hits_less(&on_candidate, &on_baseline) {
            let [on_baseline, on_candidate] =
                [on_baseline, on_candidate].map(|ledger| 100.0 * ledger.hit_rate().unwrap_or(0.0));
            let message = format!(
                "{on_baseline:.1}% of the reads of {} hit on {baseline} and {on_candidate:.1}% on {candidate}; \
                 a miss is less work, so the side that hits less wins nothing",
                self.name
            );
            warnings.push(Warning::new(Code::UnequalHits, message));
        }
        if let [Some(on_baseline), Some(on_candidate)] = self.recalls()
            && (self.recalls_less(0) || self.recalls_less(1))
        {
            let message = format!(
                "the recall of {} is {} on {baseline} and {} on {candidate}; finding fewer is less work, so that side wins nothing. \
                 To compare at one recall, search {FOR} ef with a {REQUIRE} on it",
                self.name,
                figures::recall(on_baseline.mean),
                figures::recall(on_candidate.mean)
            );
            warnings.push(Warning::new(Code::UnequalRecall, message));
        }
        if !self.has_one_clock() && self.all_samples().all(|sample| sample.rate().is_some()) {
            let message = format!(
                "the replies of {baseline} and {candidate} were not timed by the same clock, so their seen latency is \
                 compared, which includes the generator's delays, and deliveries are not compared; run both again to compare the servers' own"
            );
            warnings.push(Warning::new(Code::DifferentPlans, message));
        }
        if let Some(first) = self.samples[0].first().and_then(|first| first.run)
            && !rules.paired
            && self.group.is_none()
        {
            let changes: BTreeSet<_> = self
                .all_samples()
                .filter_map(|sample| sample.run)
                .flat_map(|run| setup_changes(first, run))
                .collect();
            let changes = Vec::from_iter(changes);
            if !changes.is_empty() {
                let message = format!(
                    "the runs of {baseline} and {candidate} were not all made alike ({}); the ratio includes that change",
                    words::some_of(&changes, "; ")
                );
                warnings.push(Warning::new(Code::DifferentPlans, message));
            }
        }
        let crowding = self.samples.each_ref().map(|samples| {
            samples
                .first()
                .and_then(|sample| Crowding::of(sample.run?, pipes))
        });
        if let [Some(first), Some(second)] = crowding
            && self.group.is_none()
        {
            for (name, crowding, other) in [(&baseline, first, second), (&candidate, second, first)]
            {
                if crowding.hides_gain_over(other) {
                    warnings.push(Warning::new(Code::FewCores, crowding.describe(name)));
                }
            }
        }
        warnings
    }
}
