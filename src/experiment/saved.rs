//! Comparisons of results that were saved.

use std::path::Path;

use super::compare::paired_rules;
use super::pair::VerdictRules;
use super::setup::setup_changes;
use super::sides::{judge, nothing_in_common, number_duplicates};
use super::{SIDE, TRIAL};
use crate::error::{Result, usage};
use crate::plan::setting::JSON;
use crate::report::file;
use crate::results::answers::{Procedure, Stop};
use crate::results::{ResultFile, Run};
use crate::system::source::Pipes;

/// Compares saved results, each of which is one side. A single result must itself hold a comparison, which
/// is judged again by the stopping rule that it was made with.
pub fn compare(saved: Vec<(String, ResultFile)>, tolerance: f64) -> Result<ResultFile> {
    let procedure = saved.first().and_then(|(_, file)| file.procedure.clone());
    let mut sides: Vec<_> = saved
        .into_iter()
        .map(|(name, file)| (name, file.runs))
        .collect();
    let mut file = ResultFile::new(Vec::new());
    let mut names = Vec::new();
    let mut paired = false;
    if let [(name, runs)] = &mut sides[..] {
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
        names = number_duplicates(sides.iter().map(|(name, _)| name.clone()));
        for (name, (_, runs)) in names.iter().zip(sides) {
            for mut run in runs {
                if let Some(inner) = run.labels.insert(SIDE.into(), name.clone()) {
                    run.labels.insert("of".into(), inner);
                }
                file.runs.push(run);
            }
        }
    }
    file.procedure = if paired { procedure } else { None };
    let rules = match &file.procedure {
        // Each specification stopped separately, so all are judged as if at the last look. That is safe:
        // one that stopped early had to meet a far stricter limit.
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
                .rfind(|run| run.is_sample() && !run.is_profile_trial())
                .and_then(trial_of);
            paired_rules(procedure, last_trial.unwrap_or(0), tolerance)
        }
        None => VerdictRules {
            tolerance,
            paired,
            ..VerdictRules::default()
        },
    };
    // This command starts no server, so nothing else in it reads a server's configuration.
    judge(&mut file, &names, rules, &Pipes::default());
    // What the baseline was once required to do says nothing of the candidate.
    for run in &mut file.runs {
        if run.labels.get(SIDE) == names.first() {
            run.total.requirements.clear();
        }
    }
    match names[1..]
        .iter()
        .find(|name| file.comparisons.iter().all(|row| row.candidate != **name))
    {
        Some(unmatched) => Err(nothing_in_common(&names[0], unmatched)),
        None => Ok(file),
    }
}

/// Reads the runs of a result file, or of every result file in a folder.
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
        let mut result = file::read(&saved)?;
        tell_apart(&mut result.runs);
        all.runs.extend(result.runs);
        all.procedure = result.procedure;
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
fn tell_apart(runs: &mut [Run]) {
    let mut setups: Vec<Run> = Vec::new();
    for run in runs {
        let namesakes = || {
            setups
                .iter()
                .filter(|setup| (&setup.name, &setup.labels) == (&run.name, &run.labels))
        };
        let found = namesakes().position(|setup| setup_changes(setup, run).is_empty());
        let index = found.unwrap_or(namesakes().count());
        if found.is_none() {
            setups.push(run.clone());
        }
        if index > 0 {
            run.name += &format!(" #{}", index + 1);
        }
    }
}

fn trial_of(run: &Run) -> Option<u32> {
    run.labels.get(TRIAL)?.parse().ok()
}

/// Whether the runs come from one comparison in which the sides alternated: their trial numbers never go
/// down, within each specification.
fn took_turns(runs: &[Run]) -> bool {
    let mut series = runs.chunk_by(|a, b| a.plan.specification.is_none() || a.name == b.name);
    runs.iter().all(|run| trial_of(run).is_some())
        && series.all(|runs| runs.is_sorted_by_key(trial_of))
}
