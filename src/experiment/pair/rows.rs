//! Makes a pair's rows: for each figure a ratio, an interval and a verdict, at that figure's share of the risk.

use super::{TestPair, VerdictRules};
use crate::experiment::hits::{HIT_GAP, HitSource, hits_less, is_explained_by_fewer_writes};
use crate::experiment::layout;
use crate::experiment::stats::Estimate;
use crate::plan::Group;
use crate::results::answers::{Figure, Verdict};
use crate::results::readings::FAILURE_GAP;
use crate::results::{Comparison, Ledger, Measured, Run};

/// The shares of a test's risk of a wrong verdict that go to its primary figures, to the server's CPU time and to the
/// commands of a mix, where it has those. The other figures divide the rest.
const PRIMARY_SHARE: f64 = 0.6;
const CPU_SHARE: f64 = 0.2;
pub(super) const COMMANDS_SHARE: f64 = 0.1;
/// In short turns it matters little which side started first, so that effect is fitted only from this many trials on.
const TRIALS_TO_FIT_ORDER_IN_TURNS: usize = 10;

impl TestPair<'_> {
    /// Whether the comparison is chiefly about this figure. That is throughput, unless both sides were
    /// given a rate, when it is latency, or the sides are sizes of a cache.
    fn is_primary(&self, figure: Figure) -> bool {
        if self.is_about_hit_rate() {
            figure == Figure::HitRate
        } else if self.trials() == 0 || self.all_samples().any(|sample| sample.rate().is_none()) {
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
        // An idle group has no speed, and its connections are in the rows of the total.
        if self.trials() > 0
            && self
                .all_samples()
                .all(|sample| sample.run.is_none() && sample.is_idle())
        {
            return Vec::new();
        }
        let hit_source = HitSource::of(self.all_samples());
        let has_row = |figure: &Figure| {
            // A figure that a drill failed to measure still gets a row, which shows it as unknown.
            let is_audited = matches!(figure, Figure::Outage | Figure::LostWrites)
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
            let is_gated = rules.gate.is_some_and(|gated| gated.names(*figure));
            if self.adds_nothing(*figure) && !is_gated {
                return false;
            }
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
        // The figures that detail the use of memory take together only as much risk as one other figure, so that they
        // barely widen the intervals of latency.
        let is_detail = |figure: &Figure| figure.is_of_memory() && *figure != Figure::Memory;
        let details = figures.iter().copied().filter(is_detail).count();
        let weight = |figure: &Figure| match is_detail(figure) {
            true => 1.0 / details as f64,
            false => 1.0,
        };
        let row = |&figure: &Figure| {
            let is_primary = self.is_primary(figure);
            let sharing_risk = figures
                .iter()
                .filter(|&&other| fixed_share(other) == fixed_share(figure));
            let share = fixed_share(figure).unwrap_or(rest) * weight(&figure)
                / sharing_risk.map(weight).sum::<f64>();
            // Only a figure that can stop the trials is looked at more than once.
            let can_stop = is_primary || rules.gate.is_some_and(|gated| gated.includes(figure));
            let looks = if can_stop {
                rules.look.share_of_risk()
            } else {
                1.0
            };
            let risk = rules.risk_of_pair(pairs) * share * looks;
            let compare = |values| self.compare(figure, values, risk, rules);
            let pooled = self
                .pooled_tails(figure, risk)
                .into_iter()
                .flatten()
                .map(compare);
            let widest = pooled
                .filter(|row| row.ratio.is_some())
                .max_by(|a, b| a.interval_width().total_cmp(&b.interval_width()));
            widest.unwrap_or_else(|| compare(self.values_of(figure, hit_source)))
        };
        figures.iter().map(row).collect()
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
        let withheld_because = self.reason_to_withhold(figure);
        let is_fair = match verdict.zip(ratio) {
            _ if withheld_because.is_some() => false,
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
        let mut row = Comparison {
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
            withheld: withheld_because.is_some() || (!is_fair && verdict.is_some()),
            withheld_because,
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
            layout_allowance: layout::allowance_between(
                figure,
                self.samples.each_ref().map(Vec::as_slice),
            ),
        };
        if row.verdict != Verdict::Same && row.is_within_layout() {
            row.verdict = Verdict::Inconclusive;
        }
        row
    }
}
