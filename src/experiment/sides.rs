//! Compares each candidate's runs with the baseline's. The runs may be new or read from a file.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::looks::Look;
use super::pair::{TestPair, VerdictRules};
use super::{SIDE, TRIAL, disturbances, setup};
use crate::error::{Error, usage};
use crate::plan::setting::THREADS;
use crate::results::answers::{Difference, Figure};
use crate::results::profile_comparison::sort_by_change;
use crate::results::{Code, Comparison, ResultFile, Run, Warning};
use crate::system::source::Pipes;

/// A run, with its index in the order in which the runs were made.
type IndexedRun<'a> = (usize, &'a Run);

/// One side's runs, gathered under the title of their test.
struct SideRuns<'a> {
    name: &'a str,
    tests: Vec<(String, Vec<IndexedRun<'a>>)>,
}

impl<'a> SideRuns<'a> {
    /// Takes either the runs that were made only for their profiles, or all the others.
    fn gather(name: &'a str, file: &'a ResultFile, of_profile_trials: bool) -> SideRuns<'a> {
        let is_of_side = |(_, run): &IndexedRun| {
            run.labels.get(SIDE).is_some_and(|side| side == name)
                && run.is_profile_trial() == of_profile_trials
        };
        let runs: Vec<_> = file.runs.iter().enumerate().filter(is_of_side).collect();
        // Labels that change within a side tell its tests apart, as those of a saved sweep do.
        let mut varying_labels: BTreeSet<_> =
            runs.iter().flat_map(|(_, run)| run.labels.keys()).collect();
        varying_labels.retain(|&label| {
            label != TRIAL
                && runs
                    .iter()
                    .any(|(_, run)| run.labels.get(label) != runs[0].1.labels.get(label))
        });
        let mut tests: Vec<(String, Vec<IndexedRun>)> = Vec::new();
        for &(index, run) in &runs {
            let labels = run
                .labels
                .iter()
                .filter(|(label, _)| varying_labels.contains(label));
            let title = labels.fold(run.name.clone(), |title, (label, value)| {
                format!("{title} {label}={value}")
            });
            match tests.iter_mut().find(|(existing, _)| *existing == title) {
                Some((_, runs)) => runs.push((index, run)),
                None => tests.push((title, vec![(index, run)])),
            }
        }
        SideRuns { name, tests }
    }

    fn titles(&self) -> Vec<&str> {
        self.tests.iter().map(|(title, _)| title.as_str()).collect()
    }

    fn runs(&self) -> Vec<&'a Run> {
        self.tests
            .iter()
            .flat_map(|(_, runs)| runs)
            .map(|&(_, run)| run)
            .collect()
    }
}

/// Pairs tests by name or, if no name is shared and the counts are equal, by position.
pub fn match_tests(baseline: &[&str], candidate: &[&str]) -> Vec<(usize, usize)> {
    let namesake = |(index, name)| Some((index, candidate.iter().position(|other| other == name)?));
    let named: Vec<_> = baseline.iter().enumerate().filter_map(namesake).collect();
    if named.is_empty() && baseline.len() == candidate.len() {
        return (0..baseline.len()).map(|index| (index, index)).collect();
    }
    named
}

/// Computes the file's comparisons, differences and warnings from its runs. The first of `names` is the
/// baseline.
pub fn judge(file: &mut ResultFile, names: &[String], rules: VerdictRules, pipes: &Pipes) {
    let sides: Vec<_> = names
        .iter()
        .map(|name| SideRuns::gather(name, file, false))
        .collect();
    let Some((baseline, candidates)) = sides.split_first() else {
        return;
    };
    let mut warnings: Vec<_> = sides.iter().filter_map(client_bound_warning).collect();
    warnings.dedup();
    let mut pairs = Vec::new();
    // A test that a candidate did not run gets a row without figures, so that a gate sees it.
    let mut unmatched = Vec::new();
    for candidate in candidates {
        let matched = match_tests(&baseline.titles(), &candidate.titles());
        let all_matched = matched.len() == baseline.tests.len().max(candidate.tests.len());
        // During the first trial, sides that take turns have not yet run all their tests.
        let has_repeated = |side: &SideRuns| side.tests.iter().any(|(_, runs)| runs.len() > 1);
        if !all_matched && (!rules.paired || has_repeated(baseline) || has_repeated(candidate)) {
            for (index, (title, _)) in baseline.tests.iter().enumerate() {
                if !matched.is_empty() && matched.iter().all(|pair| pair.0 != index) {
                    unmatched.push(Comparison {
                        baseline: baseline.name.into(),
                        candidate: candidate.name.into(),
                        name: title.clone(),
                        metric: Figure::Throughput.name().into(),
                        tolerance: rules.tolerance,
                        ..Comparison::default()
                    });
                }
            }
            let message = format!(
                "{} and {} ran different tests; only those of both are compared",
                baseline.name, candidate.name
            );
            warnings.push(Warning::new(Code::DifferentPlans, message));
        }
        let tests: Vec<_> = matched
            .into_iter()
            .flat_map(|indexes| {
                pair(baseline, candidate, indexes, rules)
                    .by_group(baseline.tests.len() > 1 || file.is_suite())
            })
            .filter(|test| !(file.is_suite() && test.samples[0].iter().any(|run| run.is_idle())))
            .collect();
        let least_work = tests.iter().map(TestPair::work_share).fold(1.0, f64::min);
        pairs.extend(
            tests
                .into_iter()
                .map(|test| TestPair { least_work, ..test }),
        );
    }
    let judged = pairs.iter().filter(|pair| pair.trials() > 1).count();
    let comparisons: Vec<_> = pairs
        .iter()
        .flat_map(|pair| pair.rows(judged, rules))
        .chain(unmatched)
        .collect();
    let of_commands = pairs
        .iter()
        .flat_map(|pair| pair.command_rows(judged, rules))
        .collect();
    warnings.extend(disturbances::warning(&file.judged_runs()));
    for warning in pairs.iter().flat_map(|pair| pair.warnings(rules, pipes)) {
        if !warnings.contains(&warning) {
            warnings.push(warning);
        }
    }
    file.differences = differences(&sides);
    file.comparisons = comparisons;
    file.command_comparisons = of_commands;
    file.warnings = warnings;
    judge_profiles(file, names, rules);
}

/// Compares the sides' profiles: those of the trials that were made for them or, without such trials, those of the others.
fn judge_profiles(file: &mut ResultFile, names: &[String], mut rules: VerdictRules) {
    if file
        .runs
        .iter()
        .all(|run| run.plan.sampling.period().is_none())
    {
        return;
    }
    if file.runs.iter().any(Run::is_profile_trial) {
        // How many such trials there are does not depend on what they show.
        rules.look = Look::Only;
    }
    let profiled_runs = |name| match SideRuns::gather(name, file, true) {
        side if side.tests.is_empty() => SideRuns::gather(name, file, false),
        side => side,
    };
    let sides: Vec<_> = names.iter().map(|name| profiled_runs(name)).collect();
    let mut pairs = Vec::new();
    for candidate in &sides[1..] {
        let matched = match_tests(&sides[0].titles(), &candidate.titles());
        pairs.extend(
            matched
                .into_iter()
                .map(|indexes| pair(&sides[0], candidate, indexes, rules)),
        );
    }
    let warnings: Vec<_> = pairs.iter().filter_map(TestPair::missing_profile).collect();
    let compared = pairs
        .iter()
        .filter_map(|pair| pair.compare_profiles(pairs.len(), rules));
    let (profiles, rows): (Vec<_>, Vec<_>) = compared.unzip();
    file.warnings.extend(warnings);
    file.profile_pairs = profiles;
    file.profile_comparisons = rows.concat();
    sort_by_change(&mut file.profile_comparisons);
}

/// Pairs the baseline's and the candidate's tests with these indexes. Only complete runs are kept and, if
/// the sides took turns, only the trials that both completed.
fn pair<'a>(
    baseline: &SideRuns<'a>,
    candidate: &SideRuns<'a>,
    indexes: (usize, usize),
    rules: VerdictRules,
) -> TestPair<'a> {
    let (baseline_title, baseline_runs) = &baseline.tests[indexes.0];
    let (candidate_title, candidate_runs) = &candidate.tests[indexes.1];
    let [mut baseline_runs, mut candidate_runs] = [baseline_runs, candidate_runs].map(|runs| {
        runs.iter()
            .copied()
            .filter(|(_, run)| run.is_sample())
            .collect::<Vec<_>>()
    });
    let mut gaps = Vec::new();
    if rules.paired {
        let by_trial: BTreeMap<_, _> = candidate_runs
            .iter()
            .map(|&indexed| (indexed.1.labels.get(TRIAL), indexed))
            .collect();
        let pair = |&base: &IndexedRun<'a>| Some((base, *by_trial.get(&base.1.labels.get(TRIAL))?));
        (baseline_runs, candidate_runs) = baseline_runs.iter().filter_map(pair).unzip();
        gaps = baseline_runs
            .iter()
            .zip(&candidate_runs)
            .map(|(base, other)| other.0 as f64 - base.0 as f64)
            .collect();
    }
    TestPair {
        name: if baseline_title == candidate_title {
            baseline_title.clone()
        } else {
            format!("{baseline_title} vs {candidate_title}")
        },
        sides: [baseline.name, candidate.name],
        samples: [baseline_runs, candidate_runs].map(|runs| {
            runs.into_iter()
                .map(|(_, run)| run.measured_total())
                .collect()
        }),
        gaps,
        least_work: 1.0,
        group: None,
    }
}

fn client_bound_warning(side: &SideRuns) -> Option<Warning> {
    let runs = side.runs();
    let bound = runs
        .iter()
        .filter(|run| run.total.is_client_bound())
        .count();
    // A suite's table puts a * on each such row, so one warning covers all of them.
    let is_suite = runs
        .first()
        .is_some_and(|run| run.plan.specification.is_some());
    let which = if is_suite {
        "a side was limited by the generator in runs of the rows with a *".into()
    } else {
        format!(
            "{} was limited by the generator in {bound} of {} runs",
            side.name,
            runs.len()
        )
    };
    let message = format!(
        "{which}, which hides differences between the sides; give it more cores and {THREADS} to use them, or cores of its own"
    );
    (bound > 0).then(|| Warning::new(Code::ClientBound, message))
}

/// Lists the server settings whose values differ between the sides. A setting that only one server has does
/// not count, or two products would differ in hundreds.
fn differences(sides: &[SideRuns]) -> Vec<Difference> {
    let settings_of = |side: &SideRuns| {
        let mut runs = side.runs().into_iter();
        let Some((run, facts)) =
            runs.find_map(|run| Some((run, run.total.environment.server.as_ref()?)))
        else {
            return Vec::new();
        };
        let about = [
            ("server", Some(&facts.name)),
            ("version", facts.version.as_ref()),
            ("mode", facts.mode.as_ref()),
        ];
        (about
            .into_iter()
            .filter_map(|(name, value)| Some((name.to_owned(), value?.clone()))))
        .chain(setup::server_settings(run))
        .collect::<Vec<_>>()
    };
    let all: Vec<_> = sides.iter().map(settings_of).collect();
    let lookups: Vec<BTreeMap<_, _>> = all
        .iter()
        .map(|settings| settings.iter().cloned().collect())
        .collect();
    let mut seen = BTreeSet::new();
    let mut differences = Vec::new();
    for (name, value) in all.iter().flatten() {
        let values = lookups.iter().map(|settings| settings.get(name).cloned());
        if seen.insert(name) && values.clone().flatten().any(|other| other != *value) {
            let side_names = sides.iter().map(|side| side.name.to_owned());
            differences.push(Difference {
                setting: name.clone(),
                values: side_names.zip(values).collect(),
            });
        }
    }
    differences
}

pub(super) fn nothing_in_common(baseline: &str, candidate: &str) -> Error {
    usage!(
        "{baseline} and {candidate} have no test in common; give them the same tests, or as many each"
    )
}

/// Makes names unique by adding ` #2`, ` #3` and so on to repeats, as when a server is compared with its
/// twin.
pub fn number_duplicates(names: impl IntoIterator<Item = String>) -> Vec<String> {
    let mut taken = HashSet::new();
    let tell_apart = |name: String| {
        let numbered = (2..).map(|number| format!("{name} #{number}"));
        std::iter::once(name.clone())
            .chain(numbered)
            .find(|name| taken.insert(name.clone()))
    };
    names.into_iter().filter_map(tell_apart).collect()
}
