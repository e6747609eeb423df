//! Judges the runs of a candidate against those of the baseline, whether just made or saved.

use crate::error::{Error, usage};
use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::pair::{Rules, TestPair};
use super::{SIDE, TRIAL};
use crate::results::answers::{Difference, Figure};
use crate::results::{Code, Comparison, ResultFile, Run, Warning};
use crate::system::source::Pipes;

/// Settings that say where a server lives, not how it behaves.
const LOCATION_SETTINGS: [&str; 9] = [
    "port",
    "tls-port",
    "dir",
    "pidfile",
    "logfile",
    "unixsocket",
    "tcpport",
    "udpport",
    "domain_socket",
];

/// A run, with its place in the order of running.
type Placed<'a> = (usize, &'a Run);

/// One side's runs, by test.
struct Side<'a> {
    name: &'a str,
    tests: Vec<(String, Vec<Placed<'a>>)>,
}

impl<'a> Side<'a> {
    fn gather(name: &'a str, file: &'a ResultFile) -> Side<'a> {
        let is_ours = |(_, run): &Placed| run.labels.get(SIDE).is_some_and(|side| side == name);
        let runs: Vec<_> = file.runs.iter().enumerate().filter(is_ours).collect();
        // Labels that change within a side tell its tests apart, as those of a saved sweep do.
        let mut telling: BTreeSet<_> = runs.iter().flat_map(|(_, run)| run.labels.keys()).collect();
        telling.retain(|&label| {
            label != TRIAL
                && runs
                    .iter()
                    .any(|(_, run)| run.labels.get(label) != runs[0].1.labels.get(label))
        });
        let mut tests: Vec<(String, Vec<Placed>)> = Vec::new();
        for &(place, run) in &runs {
            let labels = run
                .labels
                .iter()
                .filter(|(label, _)| telling.contains(label));
            let title = labels.fold(run.name.clone(), |title, (label, value)| {
                format!("{title} {label}={value}")
            });
            match tests.iter_mut().find(|(known, _)| *known == title) {
                Some((_, runs)) => runs.push((place, run)),
                None => tests.push((title, vec![(place, run)])),
            }
        }
        Side { name, tests }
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
    let namesake = |(at, name)| Some((at, candidate.iter().position(|other| other == name)?));
    let named: Vec<_> = baseline.iter().enumerate().filter_map(namesake).collect();
    if named.is_empty() && baseline.len() == candidate.len() {
        return (0..baseline.len()).map(|at| (at, at)).collect();
    }
    named
}

/// Fills in the comparisons, differences and warnings from the runs. The first side is the baseline.
pub fn judge(file: &mut ResultFile, names: &[String], rules: Rules, pipes: &Pipes) {
    let sides: Vec<_> = names.iter().map(|name| Side::gather(name, file)).collect();
    let Some((baseline, candidates)) = sides.split_first() else {
        return;
    };
    let mut warnings: Vec<_> = sides.iter().filter_map(client_bound).collect();
    warnings.dedup();
    let (mut pairs, mut unmatched) = (Vec::new(), Vec::new());
    for candidate in candidates {
        let matched = match_tests(&baseline.titles(), &candidate.titles());
        let is_whole = matched.len() == baseline.tests.len().max(candidate.tests.len());
        // In their first round, sides that take turns have not yet come to all their tests.
        let has_repeated = |side: &Side| side.tests.iter().any(|(_, runs)| runs.len() > 1);
        if !is_whole && (!rules.paired || has_repeated(baseline) || has_repeated(candidate)) {
            let is_unmatched =
                |at: &usize| !matched.is_empty() && matched.iter().all(|pair| pair.0 != *at);
            unmatched.extend(
                (0..baseline.tests.len())
                    .filter(is_unmatched)
                    .map(|at| Comparison {
                        baseline: baseline.name.into(),
                        candidate: candidate.name.into(),
                        name: baseline.tests[at].0.clone(),
                        metric: Figure::Throughput.name().into(),
                        tolerance: rules.tolerance,
                        ..Comparison::default()
                    }),
            );
            let message = format!(
                "{} and {} ran different tests; only those of both are compared",
                baseline.name, candidate.name
            );
            warnings.push(Warning::new(Code::DifferentPlans, message));
        }
        let tests: Vec<_> = matched
            .into_iter()
            .flat_map(|places| {
                pair(baseline, candidate, places, rules)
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
    for warning in pairs.iter().flat_map(|pair| pair.warnings(rules, pipes)) {
        if !warnings.contains(&warning) {
            warnings.push(warning);
        }
    }
    (file.comparisons, file.differences, file.warnings) =
        (comparisons, differences(&sides), warnings);
}

/// Sets the tests at these places against each other.
fn pair<'a>(
    baseline: &Side<'a>,
    candidate: &Side<'a>,
    places: (usize, usize),
    rules: Rules,
) -> TestPair<'a> {
    let ((first, ours), (second, theirs)) = (&baseline.tests[places.0], &candidate.tests[places.1]);
    let [mut ours, mut theirs] = [ours, theirs].map(|runs| {
        runs.iter()
            .copied()
            .filter(|(_, run)| run.is_sample())
            .collect::<Vec<_>>()
    });
    let mut gaps = Vec::new();
    if rules.paired {
        let by_trial: BTreeMap<_, _> = theirs
            .iter()
            .map(|&placed| (placed.1.labels.get(TRIAL), placed))
            .collect();
        let pair = |&own: &Placed<'a>| Some((own, *by_trial.get(&own.1.labels.get(TRIAL))?));
        (ours, theirs) = ours.iter().filter_map(pair).unzip();
        gaps = ours
            .iter()
            .zip(&theirs)
            .map(|(own, other)| other.0 as f64 - own.0 as f64)
            .collect();
    }
    TestPair {
        name: if first == second {
            first.clone()
        } else {
            format!("{first} vs {second}")
        },
        sides: [baseline.name, candidate.name],
        samples: [ours, theirs].map(|runs| runs.into_iter().map(|(_, run)| run.whole()).collect()),
        gaps,
        least_work: 1.0,
        group: None,
    }
}

fn client_bound(side: &Side) -> Option<Warning> {
    let runs = side.runs();
    let bound = runs
        .iter()
        .filter(|run| run.total.is_client_bound())
        .count();
    // A suite's table marks the rows, so one warning serves them all.
    let which = match runs
        .first()
        .is_some_and(|run| run.plan.specification.is_some())
    {
        true => "a side was limited by the generator in runs of the rows with a *".into(),
        false => format!(
            "{} was limited by the generator in {bound} of {} runs",
            side.name,
            runs.len()
        ),
    };
    let message = format!(
        "{which}, which hides differences between the sides; give it more cores, or cores of its own"
    );
    (bound > 0).then(|| Warning::new(Code::ClientBound, message))
}

/// A setting that only some servers have is left out, or two products would differ in hundreds.
fn differences(sides: &[Side]) -> Vec<Difference> {
    let settings_of = |side: &Side| {
        let facts = side
            .runs()
            .into_iter()
            .find_map(|run| run.total.environment.server.as_ref());
        let Some(facts) = facts else {
            return Vec::new();
        };
        let about = [
            ("server", Some(&facts.name)),
            ("version", facts.version.as_ref()),
            ("mode", facts.mode.as_ref()),
        ];
        let settings = facts
            .settings
            .iter()
            .filter(|(name, _)| !LOCATION_SETTINGS.contains(&name.as_str()));
        (about
            .into_iter()
            .filter_map(|(name, value)| Some((name.to_owned(), value?.clone()))))
        .chain(settings.map(|(name, value)| (name.clone(), value.clone())))
        .collect::<Vec<_>>()
    };
    let all: Vec<_> = sides.iter().map(settings_of).collect();
    let lookups: Vec<BTreeMap<_, _>> = all
        .iter()
        .map(|settings| settings.iter().cloned().collect())
        .collect();
    let mut seen = BTreeSet::new();
    let differing = all
        .iter()
        .flatten()
        .filter(|(name, _)| seen.insert(name))
        .filter_map(|(name, value)| {
            let values = lookups.iter().map(|settings| settings.get(name).cloned());
            values
                .clone()
                .flatten()
                .any(|other| other != *value)
                .then(|| Difference {
                    setting: name.clone(),
                    values: sides
                        .iter()
                        .map(|side| side.name.to_owned())
                        .zip(values)
                        .collect(),
                })
        });
    differing.collect()
}

pub(super) fn nothing_in_common(baseline: &str, candidate: &str) -> Error {
    usage!(
        "{baseline} and {candidate} have no test in common; give them the same tests, or as many each"
    )
}

/// Numbers the repeats of a name, as when a server is compared with its twin.
pub fn numbered_apart(names: impl IntoIterator<Item = String>) -> Vec<String> {
    let mut taken = HashSet::new();
    let tell_apart = |name: String| {
        let numbered = (2..).map(|number| format!("{name} #{number}"));
        std::iter::once(name.clone())
            .chain(numbered)
            .find(|name| taken.insert(name.clone()))
    };
    names.into_iter().filter_map(tell_apart).collect()
}
