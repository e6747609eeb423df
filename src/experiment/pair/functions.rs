//! Compares the profiles of a pair's sides, to tell which of the server's functions got slower.

use std::collections::BTreeMap;

use super::{TestPair, VerdictRules};
use crate::experiment::stats::{RISK, StandardError};
use crate::results::answers::{Figure, Verdict};
use crate::results::cpu_profile::{CpuProfile, FunctionCost, NO_PROFILE};
use crate::results::profile_comparison::{FunctionComparison, ProfilePair};
use crate::results::{Code, Warning};

/// A function is compared only if it takes this share of both sides' time together. The fewer there are, the narrower
/// each one's interval can be.
const LEAST_SHARE: f64 = 0.003;
/// A function counts as the same if it has surely changed by less than this share of the baseline's whole time.
const SAME_SHARE: f64 = 0.01;

fn mean(profiles: &[&CpuProfile]) -> CpuProfile {
    CpuProfile::weighted_sum(
        profiles
            .iter()
            .map(|&profile| (profile, 1.0 / profiles.len() as f64)),
    )
}

fn time_in(profile: &CpuProfile, name: &str) -> f64 {
    profile
        .function(name)
        .map_or(0.0, |function| function.ns_per_op)
}

/// The standard error of the candidate's mean `time` less the baseline's.
fn error_of_difference(
    sides: &[Vec<&CpuProfile>; 2],
    are_paired: bool,
    time: impl Fn(&CpuProfile) -> f64,
) -> Option<StandardError> {
    let [baseline, candidate] = sides
        .each_ref()
        .map(|side| Vec::from_iter(side.iter().map(|it| time(it))));
    let error = if are_paired {
        StandardError::of_mean(&Vec::from_iter(
            baseline
                .iter()
                .zip(&candidate)
                .map(|(base, other)| other - base),
        ))?
    } else {
        StandardError::of_mean(&baseline)?.plus(StandardError::of_mean(&candidate)?)
    };
    // Whether a sample falls in that time is chance, which alone gives each profile a binomial variance.
    let variance_of_mean = |side: &Vec<&CpuProfile>| {
        let variance = |profile: &&CpuProfile| {
            let time = time(profile);
            time * (profile.ns_per_op - time).max(0.0) / profile.samples.max(1) as f64
        };
        side.iter().map(variance).sum::<f64>() / (side.len() * side.len()) as f64
    };
    Some(error.no_less_than(sides.iter().map(variance_of_mean).sum::<f64>().sqrt()))
}

/// The caller under which the function's time changed most, in the direction of `change`.
fn caller_behind(name: &str, change: f64, pair: &ProfilePair) -> Option<String> {
    let mut changes = BTreeMap::<&str, f64>::new();
    for (profile, sign) in [
        (&pair.baseline_profile, -1.0),
        (&pair.candidate_profile, 1.0),
    ] {
        for (path, time) in profile.call_paths() {
            if let [.., caller, last] = path[..]
                && last == name
            {
                *changes.entry(caller).or_default() += sign * time * change.signum();
            }
        }
    }
    let (caller, most) = changes.into_iter().max_by(|a, b| a.1.total_cmp(&b.1))?;
    (most >= change.abs() / 2.0).then(|| caller.into())
}

impl TestPair<'_> {
    /// Warns if a trial was to be sampled and gave no profile, which leaves the pair's functions uncompared.
    pub fn missing_profile(&self) -> Option<Warning> {
        let mut runs = self.all_samples().filter_map(|sample| sample.run);
        let run =
            runs.find(|run| run.plan.sampling.period().is_some() && run.cpu_profile.is_none())?;
        let reason = run
            .total
            .notes
            .iter()
            .find(|note| note.starts_with(NO_PROFILE));
        let message = format!(
            "the functions of {} are not compared, since a trial lacks its samples. {}",
            self.name,
            reason.map_or("", String::as_str)
        );
        Some(Warning::new(Code::NoProfile, message))
    }

    /// Compares each function, if every trial has a profile. All the functions of `pairs` such pairs share one risk of a
    /// wrong verdict.
    pub fn compare_profiles(
        &self,
        pairs: usize,
        rules: VerdictRules,
    ) -> Option<(ProfilePair, Vec<FunctionComparison>)> {
        let profiles = |side: usize| {
            self.samples[side]
                .iter()
                .map(|it| it.run?.cpu_profile.as_ref())
                .collect::<Option<Vec<_>>>()
        };
        let sides = [profiles(0)?, profiles(1)?];
        if self.trials() == 0 {
            return None;
        }
        let [baseline_profile, candidate_profile] = sides.each_ref().map(|side| mean(side));
        let whole_change = candidate_profile.ns_per_op - baseline_profile.ns_per_op;
        let whole_margin = error_of_difference(&sides, rules.paired, |profile| profile.ns_per_op)
            .map(|error| error.margin(RISK));
        let pair = ProfilePair {
            low: whole_margin.map(|margin| whole_change - margin),
            high: whole_margin.map(|margin| whole_change + margin),
            baseline: self.sides[0].into(),
            candidate: self.sides[1].into(),
            test: self.name.clone(),
            trials: self.trials() as u32,
            baseline_profile,
            candidate_profile,
        };
        let mut both = mean(&[&pair.candidate_profile, &pair.baseline_profile]);
        both.functions
            .retain(|function| function.ns_per_op >= LEAST_SHARE * both.ns_per_op);
        let risk =
            rules.risk_of_pair(pairs) * rules.look.share_of_risk() / both.functions.len() as f64;

        let compare = |function: &FunctionCost| {
            let name = &function.name;
            let [before, after] =
                [&pair.baseline_profile, &pair.candidate_profile].map(|it| time_in(it, name));
            let change = after - before;
            let margin =
                error_of_difference(&sides, rules.paired, |profile| time_in(profile, name))
                    .map(|error| error.margin(risk));
            let verdict = match margin {
                Some(margin)
                    if change.abs() + margin <= SAME_SHARE * pair.baseline_profile.ns_per_op =>
                {
                    Verdict::Same
                }
                Some(margin)
                    if change > margin
                        && self.has_earned_lead(0, Figure::ServerCpu, after / before) =>
                {
                    Verdict::Worse
                }
                Some(margin)
                    if change < -margin
                        && self.has_earned_lead(1, Figure::ServerCpu, after / before) =>
                {
                    Verdict::Better
                }
                _ => Verdict::Inconclusive,
            };
            let mut row = FunctionComparison {
                name: name.clone(),
                module: function.module.clone(),
                baseline: pair.baseline.clone(),
                candidate: pair.candidate.clone(),
                test: pair.test.clone(),
                baseline_ns_per_op: before,
                candidate_ns_per_op: after,
                low: margin.map(|margin| change - margin),
                high: margin.map(|margin| change + margin),
                verdict,
                caller: None,
            };
            if row.is_sure_change() {
                row.caller = caller_behind(name, change, &pair);
            }
            row
        };
        let rows = both.functions.iter().map(compare).collect();
        Some((pair, rows))
    }
}
