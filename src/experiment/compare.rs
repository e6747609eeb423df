//! Is B really faster than A? Sides take turns, and a trial is one sample.

use std::collections::HashSet;
use std::path::Path;

use super::sides::{Rules, judge, match_tests, setup_changes};
use super::{Executor, Labels, SIDE, TRIAL, balanced_order, run_labelled, with_trial};
use crate::error::{Error, Result};
use crate::plan::Plan;
use crate::plan::setting::JSON;
use crate::report::file;
use crate::results::{ResultFile, Run};

/// One thing to compare. Its name differs from those of the others.
#[derive(Debug, Clone)]
pub struct Side {
    pub name: String,
    pub labels: Labels,
    pub plans: Vec<Plan>,
}

/// The first side is the baseline. It ends early, with what it has, when a run fails.
pub fn live(
    executor: &mut dyn Executor,
    sides: &[Side],
    trials: u32,
    tolerance: f64,
) -> Result<ResultFile> {
    let tests: Vec<_> = sides
        .iter()
        .map(|side| numbered_apart(side.plans.iter().map(|plan| plan.redacted().name)))
        .collect();
    let names_of = |side: usize| tests[side].iter().map(String::as_str).collect::<Vec<_>>();
    if let Some(apart) =
        (1..sides.len()).find(|&side| match_tests(&names_of(0), &names_of(side)).is_empty())
    {
        return Err(nothing_in_common(&sides[0].name, &sides[apart].name));
    }
    let names: Vec<_> = sides.iter().map(|side| side.name.clone()).collect();
    let planned = trials as usize * tests.iter().map(Vec::len).sum::<usize>();
    let mut file = ResultFile::new(Vec::new());
    let rules = Rules {
        tolerance,
        paired: true,
    };
    'rounds: for round in 0..trials {
        for at in balanced_order(sides.len(), round) {
            // Memory layout affects a process's speed for its whole life, so each trial restarts
            // servers.
            executor.restart();
            let mut labels = with_trial(sides[at].labels.clone(), round);
            labels.insert(SIDE.into(), sides[at].name.clone());
            for (plan, test) in sides[at].plans.iter().zip(&tests[at]) {
                let run = Run {
                    name: test.clone(),
                    ..run_labelled(executor, plan, labels.clone(), &file)?
                };
                let is_over = run.has_failed() || executor.is_interrupted();
                file.runs.push(run);
                if executor.saves_next() {
                    judge(&mut file, &names, rules);
                }
                executor.record(&file, Some(planned));
                if is_over {
                    break 'rounds;
                }
            }
        }
    }
    judge(&mut file, &names, rules);
    Ok(file)
}

/// Each named group of saved runs is a side. A lone group must hold a comparison, which is judged again.
pub fn saved(mut groups: Vec<(String, Vec<Run>)>, tolerance: f64) -> Result<ResultFile> {
    let mut file = ResultFile::new(Vec::new());
    let mut names = Vec::new();
    let mut paired = false;
    if let [(name, runs)] = &mut groups[..] {
        for side in runs.iter().filter_map(|run| run.labels.get(SIDE)) {
            if !names.contains(side) {
                names.push(side.clone());
            }
        }
        if names.len() < 2 {
            return Err(Error::Usage(format!(
                "{name} holds one side only; name another result to compare it with"
            )));
        }
        // Runs that were joined from several files repeat their trials' numbers, or did not take turns.
        paired = took_turns(runs);
        file.runs = std::mem::take(runs);
    } else {
        names = numbered_apart(groups.iter().map(|(name, _)| name.clone()));
        for (name, (_, runs)) in names.iter().zip(groups) {
            for mut run in runs {
                if let Some(inner) = run.labels.insert(SIDE.into(), name.clone()) {
                    run.labels.insert("of".into(), inner);
                }
                file.runs.push(run);
            }
        }
    }
    judge(&mut file, &names, Rules { tolerance, paired });
    match names[1..]
        .iter()
        .find(|name| file.comparisons.iter().all(|row| row.candidate != **name))
    {
        Some(apart) => Err(nothing_in_common(&names[0], apart)),
        None => Ok(file),
    }
}

/// The runs in a result file, or in each of a folder's.
pub fn read_runs(path: &Path) -> Result<Vec<Run>> {
    let mut files = vec![path.to_owned()];
    if let Ok(entries) = std::fs::read_dir(path) {
        files = entries.flatten().map(|entry| entry.path()).collect();
        files.retain(|file| {
            file.extension()
                .is_some_and(|extension| extension == "json")
        });
        files.sort();
    }
    let mut runs = Vec::new();
    for saved in files {
        let mut own = file::read(&saved)?.runs;
        tell_apart(&mut own);
        runs.extend(own);
    }
    if runs.is_empty() {
        return Err(Error::Usage(format!(
            "{} holds no runs; save some with {JSON}",
            path.display()
        )));
    }
    Ok(runs)
}

/// Appends ` #2`, ` #3`… to runs that share a name but differ in setup, so that they are not taken
/// for trials of one test.
pub fn tell_apart(runs: &mut [Run]) {
    let mut kinds: Vec<Run> = Vec::new();
    for run in runs {
        let namesakes = || {
            kinds
                .iter()
                .filter(|kind| (&kind.name, &kind.labels) == (&run.name, &run.labels))
        };
        let known = namesakes().position(|kind| setup_changes(kind, run).is_empty());
        let place = known.unwrap_or(namesakes().count());
        kinds.extend(known.is_none().then(|| run.clone()));
        if place > 0 {
            run.name += &format!(" #{}", place + 1);
        }
    }
}

fn took_turns(runs: &[Run]) -> bool {
    let trial = |run: &Run| run.labels.get(TRIAL)?.parse::<u32>().ok();
    runs.iter().all(|run| trial(run).is_some()) && runs.is_sorted_by_key(trial)
}

fn nothing_in_common(baseline: &str, candidate: &str) -> Error {
    Error::Usage(format!(
        "{baseline} and {candidate} have no test in common; give them the same tests, or as many each"
    ))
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
