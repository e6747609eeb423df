//! Warns of whatever keeps a pair's verdicts from meaning what they seem to.

use std::collections::BTreeSet;

use super::{TestPair, VerdictRules};
use crate::experiment::cores::Crowding;
use crate::experiment::hits::hits_less;
use crate::experiment::setup::setup_changes;
use crate::experiment::words;
use crate::plan::setting::{FOR, REQUIRE, TRIALS};
use crate::report::figures;
use crate::results::readings::FAILURE_GAP;
use crate::results::{Code, Measured, Run, Warning};
use crate::system::source::Pipes;

impl TestPair<'_> {
    pub fn warnings(&self, rules: VerdictRules, pipes: &Pipes) -> Vec<Warning> {
        let [baseline, candidate] = self.sides;
        let mut warnings = Vec::from_iter(self.doubt_about_size());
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
        let hits_differ =
            hits_less(&on_baseline, &on_candidate) || hits_less(&on_candidate, &on_baseline);
        if hits_differ && !self.is_about_hit_rate() {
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
