//! Judges the runs of a candidate against those of the baseline, whether just made or saved.

use std::collections::{BTreeMap, BTreeSet};

use super::stats::Estimate;
use super::{SIDE, TRIAL, is_client_bound, words};
use crate::analysis::gate;
use crate::analysis::merge::flatten;
use crate::plan::setting::TRIALS;
use crate::results::answers::{Difference, Verdict};
use crate::results::{Code, Comparison, ResultFile, Run, Warning};

pub(super) const THROUGHPUT: &str = "ops_per_second";
type Reading = fn(&Run) -> Option<f64>;
const METRICS: [(&str, Reading); 3] = [
    (THROUGHPUT, |run| run.ops_per_second),
    ("p50", |run| run.latency_us.p50),
    ("p99", |run| run.latency_us.p99),
];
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
/// How far the sides' shares of failed operations may differ before their speeds cannot be compared.
pub(super) const FAILURE_GAP: f64 = 0.001;

/// How to judge.
#[derive(Debug, Clone, Copy)]
pub struct Rules {
    pub tolerance: f64,
    /// Whether the sides took turns, so that trials with the same number ran side by side.
    pub paired: bool,
}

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
pub fn judge(file: &mut ResultFile, names: &[String], rules: Rules) {
    let sides: Vec<_> = names.iter().map(|name| Side::gather(name, file)).collect();
    let Some((baseline, candidates)) = sides.split_first() else {
        return;
    };
    let mut warnings: Vec<_> = sides.iter().filter_map(client_bound).collect();
    let (mut contests, mut unmatched) = (Vec::new(), Vec::new());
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
                        metric: THROUGHPUT.into(),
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
        contests.extend(
            matched
                .into_iter()
                .map(|places| TestPair::new(baseline, candidate, places, rules)),
        );
    }
    let family = contests
        .iter()
        .filter(|contest| contest.trials() > 1)
        .count()
        * METRICS.len();
    let comparisons: Vec<_> = contests
        .iter()
        .flat_map(|contest| METRICS.map(|metric| contest.compare(metric, family, rules)))
        .chain(unmatched)
        .collect();
    for warning in contests.iter().flat_map(|contest| contest.warnings(rules)) {
        if !warnings.contains(&warning) {
            warnings.push(warning);
        }
    }
    (file.comparisons, file.differences, file.warnings) =
        (comparisons, differences(&sides), warnings);
}

/// One test on the baseline and on one candidate.
struct TestPair<'a> {
    name: String,
    sides: [&'a str; 2],
    /// Each side's whole runs; when paired, the same trials of both.
    samples: [Vec<&'a Run>; 2],
    /// When paired, how many runs after the baseline's each of the candidate's came.
    gaps: Vec<f64>,
}

impl<'a> TestPair<'a> {
    fn new(
        baseline: &Side<'a>,
        candidate: &Side<'a>,
        places: (usize, usize),
        rules: Rules,
    ) -> TestPair<'a> {
        let ((first, ours), (second, theirs)) =
            (&baseline.tests[places.0], &candidate.tests[places.1]);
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
        let samples = [ours, theirs].map(|runs| runs.into_iter().map(|(_, run)| run).collect());
        let name = if first == second {
            first.clone()
        } else {
            format!("{first} vs {second}")
        };
        TestPair {
            name,
            sides: [baseline.name, candidate.name],
            samples,
            gaps,
        }
    }

    fn trials(&self) -> usize {
        self.samples[0].len().min(self.samples[1].len())
    }

    fn failed_shares(&self) -> [f64; 2] {
        self.samples.each_ref().map(|runs| {
            let shares = runs
                .iter()
                .map(|run| gate::share_of(run.ledger.not_ok(), run));
            shares.sum::<f64>() / runs.len().max(1) as f64
        })
    }

    fn compare(&self, (metric, read): (&str, Reading), family: usize, rules: Rules) -> Comparison {
        // A trial without the figure voids the metric; dropping it would flatter the side that failed.
        let [baseline, candidate] = (self.samples.each_ref()).map(|runs| {
            runs.iter()
                .map(|run| read(run).unwrap_or(f64::NAN))
                .collect::<Vec<_>>()
        });
        let ratio = match rules.paired {
            true => Estimate::crossover_ratio(&baseline, &candidate, &self.gaps),
            false => Estimate::unpaired_ratio(&baseline, &candidate),
        };
        let interval = ratio.and_then(|ratio| ratio.interval(family));
        let verdict =
            ratio.map(|ratio| ratio.verdict(family, rules.tolerance, metric == THROUGHPUT));
        let [baseline_failed, candidate_failed] = self.failed_shares();
        // Latency counts successes only, so a side must not win by failing its slow operations.
        let is_fair = match verdict {
            Some(Verdict::Better) => candidate_failed - baseline_failed <= FAILURE_GAP,
            Some(Verdict::Worse) => baseline_failed - candidate_failed <= FAILURE_GAP,
            _ => (baseline_failed - candidate_failed).abs() <= FAILURE_GAP,
        };
        Comparison {
            baseline: self.sides[0].into(),
            candidate: self.sides[1].into(),
            name: self.name.clone(),
            metric: metric.into(),
            baseline_value: Estimate::mean(&baseline).map(Estimate::value),
            candidate_value: Estimate::mean(&candidate).map(Estimate::value),
            ratio: ratio.map(Estimate::value),
            low: interval.map(|(low, _)| low),
            high: interval.map(|(_, high)| high),
            verdict: verdict.filter(|_| is_fair).unwrap_or_default(),
            trials: self.trials() as u32,
            trials_needed: (ratio.filter(|_| is_fair && verdict == Some(Verdict::Inconclusive)))
                .and_then(|ratio| ratio.trials_needed(family, rules.tolerance)),
            tolerance: rules.tolerance,
            baseline_failed: (self.trials() > 0).then_some(baseline_failed),
            candidate_failed: (self.trials() > 0).then_some(candidate_failed),
        }
    }

    fn warnings(&self, rules: Rules) -> Vec<Warning> {
        let [baseline, candidate] = self.sides;
        let mut warnings = Vec::new();
        // With no trials at all, the runs' own failures explain it.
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
            let message = format!(
                "{ours:.1}% of {} failed or went unsent on {baseline} and {theirs:.1}% on {candidate}; \
                 no verdict goes to the side that failed more, so fix the failures first",
                self.name
            );
            warnings.push(Warning::new(Code::ErrorReplies, message));
        }
        if let Some(first) = self.samples[0].first().filter(|_| !rules.paired) {
            let changes: BTreeSet<_> = self
                .samples
                .iter()
                .flatten()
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
        warnings
    }
}

fn client_bound(side: &Side) -> Option<Warning> {
    let runs = side.runs();
    let bound = runs.iter().filter(|run| is_client_bound(run)).count();
    let message = format!(
        "{} was limited by the generator in {bound} of {} runs, which hides differences between the sides; \
         give it more cores, or cores of its own",
        side.name,
        runs.len()
    );
    (bound > 0).then(|| Warning::new(Code::ClientBound, message))
}

/// What differs in how two runs were made, apart from which server they were aimed at.
pub(super) fn setup_changes(ours: &Run, theirs: &Run) -> Vec<String> {
    let [ours, theirs] = [ours, theirs].map(|run| {
        let (mut plan, machine) = (run.plan.clone(), &run.environment);
        (plan.workload.seed, plan.load.start_at) = (0, None);
        if plan.clients.as_ref().is_some_and(|clients| clients.own_keys) {
            // The key prefix is random for each run, like the seed.
            plan.workload.keys.prefix.clear();
        }
        let setup = serde_json::json!({
            "load": plan.load, "workload": plan.workload, "clients": plan.clients,
            "target": {"protocol": plan.target.protocol, "layout": plan.target.layout,
                       "read_from": plan.target.read_from, "tls": plan.target.tls.is_some()},
            "machine": {"cpu": machine.cpu, "cores": machine.cores, "io": machine.io, "threads": machine.threads},
        });
        let mut fields = BTreeMap::new();
        flatten("", setup, &mut fields);
        fields
    });
    let paths: BTreeSet<_> = ours.keys().chain(theirs.keys()).collect();
    let describe = |path: &String| {
        let [a, b] =
            [&ours, &theirs].map(|side| side.get(path).map_or("unset".into(), ToString::to_string));
        if a.len() + b.len() < 80 {
            format!("{path} {a} against {b}")
        } else {
            path.clone()
        }
    };
    paths
        .into_iter()
        .filter(|path| ours.get(*path) != theirs.get(*path))
        .map(describe)
        .collect()
}

/// A setting that only some servers have is left out, or two products would differ in hundreds.
fn differences(sides: &[Side]) -> Vec<Difference> {
    let settings_of = |side: &Side| {
        let facts = side
            .runs()
            .into_iter()
            .find_map(|run| run.environment.server.as_ref());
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
