//! Comparisons of results that were saved.

use crate::error::{Result, usage};
use std::path::Path;

use super::compare::paired_rules;
use super::pair::Rules;
use super::setup::setup_changes;
use super::sides::{judge, nothing_in_common, numbered_apart};
use super::{SIDE, TRIAL};
use crate::plan::setting::JSON;
use crate::report::file;
use crate::results::answers::{Procedure, Stop};
use crate::results::{ResultFile, Run};
use crate::system::source::Pipes;

/// Each named result is a side. A lone one must hold a comparison, which is judged again with
/// allowance for how it stopped.
pub fn compare(saved: Vec<(String, ResultFile)>, tolerance: f64) -> Result<ResultFile> {
    let procedure = saved.first().and_then(|(_, file)| file.procedure.clone());
    let mut groups: Vec<_> = saved
        .into_iter()
        .map(|(name, file)| (name, file.runs))
        .collect();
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
            return Err(usage!(
                "{name} holds one side only; name another result to compare it with"
            ));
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
    file.procedure = procedure.filter(|_| paired);
    let rules = match &file.procedure {
        // Each specification stopped on its own. One that stopped early was decided at a far smaller risk than this.
        Some(procedure) if file.is_suite() => paired_rules(
            &Procedure {
                stopped: Some(Stop::Budget),
                ..procedure.clone()
            },
            0,
            tolerance,
        ),
        Some(procedure) => {
            let last_trial = file
                .runs
                .iter()
                .rfind(|run| run.is_sample())
                .and_then(trial_of);
            paired_rules(procedure, last_trial.unwrap_or(0), tolerance)
        }
        None => Rules {
            tolerance,
            paired,
            ..Rules::default()
        },
    };
    // This command starts no server, so nothing else in it reads a server's configuration.
    judge(&mut file, &names, rules, &Pipes::default());
    // What the baseline was once required to do says nothing of the candidate.
    let of_baseline = file
        .runs
        .iter_mut()
        .filter(|run| run.labels.get(SIDE) == names.first());
    of_baseline.for_each(|run| run.total.requirements.clear());
    match names[1..]
        .iter()
        .find(|name| file.comparisons.iter().all(|row| row.candidate != **name))
    {
        Some(apart) => Err(nothing_in_common(&names[0], apart)),
        None => Ok(file),
    }
}

/// The runs in a result file, or in each of a folder's.
pub fn read(path: &Path) -> Result<ResultFile> {
    let mut files = vec![path.to_owned()];
    if let Ok(entries) = std::fs::read_dir(path) {
        files = entries.flatten().map(|entry| entry.path()).collect();
        files.retain(|file| {
            file.extension()
                .is_some_and(|extension| extension == "json")
        });
        files.sort();
    }
    let mut all = ResultFile::new(Vec::new());
    for saved in files {
        let mut own = file::read(&saved)?;
        tell_apart(&mut own.runs);
        all.runs.extend(own.runs);
        all.procedure = own.procedure;
    }
    if all.runs.is_empty() {
        return Err(usage!(
            "{} holds no runs; save some with {JSON}",
            path.display()
        ));
    }
    Ok(all)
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

fn trial_of(run: &Run) -> Option<u32> {
    run.labels.get(TRIAL)?.parse().ok()
}

fn took_turns(runs: &[Run]) -> bool {
    let mut series = runs.chunk_by(|a, b| a.plan.specification.is_none() || a.name == b.name);
    runs.iter().all(|run| trial_of(run).is_some())
        && series.all(|runs| runs.is_sorted_by_key(trial_of))
}
