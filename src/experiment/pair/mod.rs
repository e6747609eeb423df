//! Compares one test on the baseline and on one candidate, figure by figure.

mod cache_size;
pub(super) mod commands;
mod fairness;
mod functions;
mod reading;
mod rows;
mod warnings;

use super::gated::Gated;
use super::looks::Look;
use super::stats::RISK;
use crate::results::Measured;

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
    fn risk_of_pair(self, pairs: usize) -> f64 {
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

    pub fn trials(&self) -> usize {
        self.samples[0].len().min(self.samples[1].len())
    }

    fn all_samples(&self) -> impl Iterator<Item = Measured<'a>> {
        self.samples.iter().flatten().copied()
    }
}
