//! One test on the baseline and on one candidate, figure by figure.

use crate::results::Measured;
use std::collections::BTreeSet;

use super::cores::Crowding;
use super::hits::{HIT_GAP, Witness, hits_less, is_explained_by_fewer_writes};
use super::looks::Look;
use super::recall::{Recall, recalls_less};
use super::setup::setup_changes;
use super::stats::{Estimate, RISK, median};
use super::words;
use crate::analysis::gate;
use crate::plan::Protocol;
use crate::plan::setting::{FOR, REQUIRE, TRIALS};
use crate::report::figures;
use crate::results::answers::{Figure, Verdict};
use crate::results::replay::ReplayResult;
use crate::results::{Code, Comparison, Ledger, Run, Warning};
use crate::system::source::Pipes;

/// How far the sides' shares of failed operations may differ before their speeds cannot be compared.
pub const FAILURE_GAP: f64 = 0.001;

/// The share of a test's risk that goes to its main figures.
const MAIN_SHARE: f64 = 0.6;

/// How to judge.
#[derive(Debug, Clone, Copy, Default)]
pub struct Rules {
    pub tolerance: f64,
    /// Whether the sides took turns, so that trials with the same number ran side by side.
    pub paired: bool,
    pub look: Look,
    /// Whether the figures that a gate watches could also stop the trials.
    pub has_gate: bool,
    /// How many more tests share the risk, and are judged apart from these.
    pub other_tests: usize,
}

#[derive(Clone)]
pub struct TestPair<'a> {
    pub name: String,
    pub sides: [&'a str; 2],
    /// Each side's whole runs; when paired, the same trials of both.
    pub samples: [Vec<Measured<'a>>; 2],
    /// When paired, how many runs after the baseline's each of the candidate's was started.
    pub gaps: Vec<f64>,
    /// The least share of the baseline's operations that the candidate did, in any of its tests.
    pub least_work: f64,
    /// Set if the samples are one group of each run.
    pub group: Option<String>,
}

impl<'a> TestPair<'a> {
    /// A pair for each group that both sides have, and for the total if they have no others.
    pub fn by_group(self, is_one_of_several: bool) -> Vec<TestPair<'a>> {
        let firsts = self.samples.each_ref().map(|runs| runs.first().copied());
        let [ours, theirs] = firsts.map(|first| {
            let groups = first.into_iter().flat_map(Measured::groups);
            groups.map(Measured::name).collect::<Vec<_>>()
        });
        let shared: Vec<_> = ours.iter().filter(|name| theirs.contains(name)).collect();
        if shared.is_empty() || ours.len() + theirs.len() == 2 {
            return vec![self];
        }
        let of_group = |name: &str| TestPair {
            name: match is_one_of_several {
                true => format!("{}: {name}", self.name),
                false => name.into(),
            },
            samples: self.samples.each_ref().map(|runs| {
                let groups = runs.iter().flat_map(|sample| sample.groups());
                groups.filter(|group| group.name() == name).collect()
            }),
            group: Some(name.into()),
            ..self.clone()
        };
        let mut pairs: Vec<_> = shared.iter().map(|name| of_group(name)).collect();
        pairs.extend((ours.len() + theirs.len() == 2 * shared.len()).then_some(self));
        pairs
    }
    fn read(&self, figure: Figure, sample: Measured, witness: Witness) -> Option<f64> {
        match figure {
            Figure::Throughput => sample.ops_per_second,
            Figure::P50 => sample.latency_us.p50,
            Figure::P99 => sample.latency_us.p99,
            Figure::QueueP99 => {
                sample
                    .waits()
                    .filter(|_| !sample.is_of_several_groups())?
                    .1
                    .p99
            }
            Figure::DeliveryP50 => {
                sample
                    .messages()
                    .filter(|_| !sample.is_of_several_groups())?
                    .latency_us
                    .p50
            }
            Figure::DeliveryP99 => {
                sample
                    .messages()
                    .filter(|_| !sample.is_of_several_groups())?
                    .latency_us
                    .p99
            }
            // A search always finds something, and its set is one key.
            Figure::HitRate | Figure::BytesPerKey if sample.index().is_some() => None,
            Figure::HitRate => witness.hit_rate(sample),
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

    /// memcached counts only its items, and Redis its whole heap.
    fn counts_memory_alike(&self) -> bool {
        let is_memcached = |runs: &Vec<Measured>| {
            runs.first()
                .is_some_and(|sample| sample.plan.target.protocol == Protocol::Memcache)
        };
        is_memcached(&self.samples[0]) == is_memcached(&self.samples[1])
    }

    /// Whether the sides alternated on one server, whose memory then holds the data of both.
    fn shares_memory(&self) -> bool {
        let [Some(ours), Some(theirs)] = self.samples.each_ref().map(|runs| runs.first()) else {
            return false;
        };
        let (target, other) = (&ours.plan.target, &theirs.plan.target);
        let begin_empty = self
            .runs()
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

    /// The candidate's operations as a share of the baseline's, for each run.
    pub fn work_share(&self) -> f64 {
        let [ours, theirs] = self.samples.each_ref().map(|runs| {
            runs.iter()
                .map(|sample| sample.ledger.ok as f64)
                .sum::<f64>()
                / runs.len() as f64
        });
        theirs / ours
    }

    fn evictions(&self, side: usize) -> u64 {
        let runs = self.samples[side].iter();
        runs.filter_map(|sample| sample.server()?.evictions).sum()
    }
    pub fn trials(&self) -> usize {
        self.samples[0].len().min(self.samples[1].len())
    }

    fn runs(&self) -> impl Iterator<Item = Measured<'a>> {
        self.samples.iter().flatten().copied()
    }

    fn failed_shares(&self) -> [f64; 2] {
        self.samples.each_ref().map(|runs| {
            // A job that is left has no latency, like an operation that failed. A WATCH that one side alone skips is work undone.

            let shares = runs.iter().map(|sample| {
                let undone = sample.jobs_left().saturating_add(
                    sample
                        .replay
                        .as_ref()
                        .map_or(0, ReplayResult::skipped_watches),
                );
                gate::share_of(sample.ledger.not_ok().saturating_add(undone), *sample)
            });
            shares.sum::<f64>() / runs.len().max(1) as f64
        })
    }

    fn recalls(&self) -> [Option<Recall>; 2] {
        self.samples
            .each_ref()
            .map(|runs| Recall::of(runs.iter().copied()))
    }

    fn recalls_less(&self, side: usize) -> bool {
        let recalls = self.recalls();
        // A side that does not tell its recall may have any.
        recalls_less(recalls[side], recalls[1 - side])
            || (recalls[side].is_none() && recalls[1 - side].is_some())
    }

    fn ledgers(&self) -> [Ledger; 2] {
        let witness = Witness::of(self.runs());
        self.samples
            .each_ref()
            .map(|runs| witness.pooled(runs.iter().copied()))
    }

    /// The share of its rival's memory that this side could save by doing fewer operations alone.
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

    /// Whether the side did as much work as its rival, as far as that could explain its lead.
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

    /// Where both sides are given one rate, throughput only repeats it.
    fn is_main(&self, figure: Figure) -> bool {
        let rate = self.runs().next().and_then(|sample| sample.rate());
        match rate.is_some() && self.runs().all(|sample| sample.rate() == rate) {
            true if self
                .runs()
                .all(|sample| sample.waits().is_some() && !sample.is_of_several_groups()) =>
            {
                figure == Figure::QueueP99
            }
            true => matches!(figure, Figure::P50 | Figure::P99),
            false => figure == Figure::Throughput,
        }
    }

    /// A row for each figure that both sides tell. `pairs` share the risk.
    pub fn rows(&self, pairs: usize, rules: Rules) -> Vec<Comparison> {
        let witness = Witness::of(self.runs());
        let is_told = |figure: &Figure| {
            // A drill that did not tell must show as unknown.
            let is_audited = figure.least().is_some()
                && self.trials() > 0
                && self.runs().all(|sample| {
                    sample.audit().is_some()
                        || (*figure == Figure::Outage && sample.run.is_some_and(Run::is_drill))
                });
            // So must the deliveries of a side that delivered nothing.
            let is_delivered = matches!(figure, Figure::DeliveryP50 | Figure::DeliveryP99)
                && self
                    .runs()
                    .any(|sample| self.read(*figure, sample, witness).is_some())
                && self.runs().all(|sample| {
                    sample
                        .group
                        .is_some_and(|group| group.subscribers().is_some())
                });
            figure.is_speed()
                || is_delivered
                || is_audited
                || (self.trials() > 0
                    && self
                        .runs()
                        .all(|sample| self.read(*figure, sample, witness).is_some()))
        };
        let figures: Vec<_> = Figure::ALL.iter().copied().filter(is_told).collect();
        let row = |&figure: &Figure| {
            let is_main = self.is_main(figure);
            let alike = figures
                .iter()
                .filter(|&&other| self.is_main(other) == is_main)
                .count();
            let share = if is_main {
                MAIN_SHARE
            } else {
                1.0 - MAIN_SHARE
            } / alike as f64;
            // Only a figure that can stop the trials is looked at more than once.
            let can_stop = is_main || (rules.has_gate && figure.is_gated());
            let looks = if can_stop {
                rules.look.share_of_risk()
            } else {
                1.0
            };
            self.compare(
                figure,
                RISK * share * looks / (pairs.max(1) * (1 + rules.other_tests)) as f64,
                rules,
            )
        };
        figures.iter().map(row).collect()
    }

    fn compare(&self, figure: Figure, risk: f64, rules: Rules) -> Comparison {
        let witness = Witness::of(self.runs());
        // A trial without the figure voids the metric; dropping it would flatter the side that failed.
        let [baseline, candidate] = self.samples.each_ref().map(|runs| {
            runs.iter()
                .map(|sample| self.read(figure, *sample, witness).unwrap_or(f64::NAN))
                .collect::<Vec<_>>()
        });
        // Zero has no ratio, but it still has a verdict.
        let added = figure
            .least()
            .filter(|_| baseline.iter().chain(&candidate).any(|&value| value == 0.0));
        let [ours, theirs] = [&baseline, &candidate].map(|values| {
            values
                .iter()
                .map(|value| value + added.unwrap_or(0.0))
                .collect::<Vec<_>>()
        });
        let ratio = match rules.paired {
            true => Estimate::crossover_ratio(&ours, &theirs, &self.gaps),
            false => Estimate::unpaired_ratio(&ours, &theirs),
        };
        // From 97% to 95%, misses grow by two thirds.
        let tolerance = if figure.is_share_found() {
            rules.tolerance.min(HIT_GAP)
        } else {
            rules.tolerance
        };
        let shown = ratio.filter(|_| added.is_none());
        let interval = shown.and_then(|ratio| ratio.interval(risk));
        let verdict = ratio.map(|ratio| ratio.verdict(risk, tolerance, figure.higher_is_better()));

        let [baseline_failed, candidate_failed] = self.failed_shares();
        let [ours, theirs] = self.ledgers();
        let is_fair = match verdict.zip(ratio) {
            _ if figure.least().is_some() => true,
            Some((Verdict::Better, ratio)) => self.has_earned_lead(1, figure, ratio.value()),
            Some((Verdict::Worse, ratio)) => self.has_earned_lead(0, figure, ratio.value()),
            _ => (baseline_failed - candidate_failed).abs() <= FAILURE_GAP,
        };
        // A hit rate may be zero, which has no logarithm.
        let value = |values: &[f64], ledger: Ledger| match figure {
            Figure::HitRate => ledger.hit_rate(),
            _ if added.is_some() || figure == Figure::Recall => {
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
            baseline_value: value(&baseline, ours),
            candidate_value: value(&candidate, theirs),
            ratio: shown.map(Estimate::value),
            low: interval.map(|(low, _)| low),
            high: interval.map(|(_, high)| high),
            verdict: verdict.filter(|_| is_fair).unwrap_or_default(),
            trials: self.trials() as u32,
            trials_needed: ratio
                .filter(|_| is_fair && verdict == Some(Verdict::Inconclusive))
                .and_then(|ratio| ratio.trials_needed(risk, tolerance)),
            tolerance,
            baseline_failed: (self.trials() > 0).then_some(baseline_failed),
            candidate_failed: (self.trials() > 0).then_some(candidate_failed),
            group: self.group.clone(),
            main: self.is_main(figure),
            withheld: !is_fair && verdict.is_some(),
            candidate_hits_less: match figure {
                Figure::Recall => self.recalls_less(1),
                _ => {
                    hits_less(&theirs, &ours)
                        && (self.evictions(1) > 0
                            || !is_explained_by_fewer_writes(&theirs, &ours, self.least_work))
                }
            },
        }
    }

    pub fn warnings(&self, rules: Rules, pipes: &Pipes) -> Vec<Warning> {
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
        let [ours, theirs] = self.failed_shares().map(|share| share * 100.0);
        if (ours - theirs).abs() > FAILURE_GAP * 100.0 {
            let advice = if self.runs().any(|sample| {
                sample.run.is_some_and(Run::had_outage) && sample.plan.expects_outage()
            }) {
                ""
            } else {
                ", so fix the failures first"
            };
            let message = format!(
                "{ours:.1}% of {} failed or was left undone on {baseline} and {theirs:.1}% on {candidate}; \
                 no verdict goes to the side that failed more{advice}",
                self.name
            );
            warnings.push(Warning::new(Code::ErrorReplies, message));
        }
        let [ours, theirs] = self.ledgers();
        if hits_less(&ours, &theirs) || hits_less(&theirs, &ours) {
            let [ours, theirs] =
                [ours, theirs].map(|ledger| 100.0 * ledger.hit_rate().unwrap_or(0.0));
            let message = format!(
                "{ours:.1}% of the reads of {} hit on {baseline} and {theirs:.1}% on {candidate}; \
                 a miss is less work, so the side that hits less wins nothing",
                self.name
            );
            warnings.push(Warning::new(Code::UnequalHits, message));
        }
        if let [Some(ours), Some(theirs)] = self.recalls()
            && (self.recalls_less(0) || self.recalls_less(1))
        {
            let message = format!(
                "the recall of {} is {} on {baseline} and {} on {candidate}; finding fewer is less work, so that side wins nothing. \
                 To compare at one recall, search {FOR} ef with a {REQUIRE} on it",
                self.name,
                figures::recall(ours.mean),
                figures::recall(theirs.mean)
            );
            warnings.push(Warning::new(Code::UnequalRecall, message));
        }
        if let Some(first) = self.samples[0]
            .first()
            .and_then(|first| first.run)
            .filter(|_| !rules.paired && self.group.is_none())
        {
            let changes: BTreeSet<_> = self
                .runs()
                .filter_map(|sample| sample.run)
                .flat_map(|sample| setup_changes(first, sample))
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
        let crowding = self.samples.each_ref().map(|runs| {
            runs.first()
                .and_then(|sample| Crowding::of(sample.run?, pipes))
        });
        if let [Some(first), Some(second)] = crowding
            && self.group.is_none()
        {
            for (name, own, other) in [(&baseline, first, second), (&candidate, second, first)] {
                warnings.extend(
                    own.hides_gain_over(other)
                        .then(|| Warning::new(Code::FewCores, own.describe(name))),
                );
            }
        }
        warnings
    }
}
