//! What sweeps, comparisons, searches and explanations concluded.

pub mod comparison;
pub mod explanation;
pub mod search;
mod sentence;
pub mod side_names;
pub mod suite;
pub mod sweep;

use super::setup;
use crate::plan::setting::BUDGET;
use crate::report::document::{Block, Facts, Section, Text, Tone};
use crate::report::figures::{self, UNKNOWN, plural};
use crate::results::answers::Stop;
use crate::results::labels::AGAINST;
use crate::results::{Comparison, Explanation, ResultFile, Run, Status, Sweep};

#[derive(Clone, Copy)]
pub enum Answer<'a> {
    Comparisons(&'a [Comparison]),
    Sweep(&'a Sweep),
    /// Those of the result.
    Searches,
    Explanation(&'a Explanation),
}

/// Each answer that the result holds, with its description.
pub fn sections(result: &ResultFile) -> Vec<(Answer<'_>, Section)> {
    let answers = [
        (!result.comparisons.is_empty()).then_some(Answer::Comparisons(&result.comparisons)),
        result.sweep.as_ref().map(Answer::Sweep),
        result.search.as_ref().map(|_| Answer::Searches),
        result.explanation.as_ref().map(Answer::Explanation),
    ];
    let describe = |answer| {
        let mut section = match answer {
            Answer::Comparisons(_) if result.is_suite() => suite::describe(result),
            Answer::Comparisons(_) => comparison::describe(result),
            Answer::Sweep(found) => sweep::describe(found),
            Answer::Searches => search::describe(result),
            Answer::Explanation(found) => explanation::describe(found),
        };
        section.verdicts.extend(unfinished(&result.runs));
        let mut shared = setup::shared_facts(&subjects(result));
        add_method(&mut shared, result);
        section
            .blocks
            .splice(..0, (!shared.0.is_empty()).then_some(Block::Facts(shared)));
        (answer, section)
    };
    answers.into_iter().flatten().map(describe).collect()
}

/// The runs that the answer speaks of. An explanation also makes runs for a baseline,
/// a search goes past the limit on purpose, and an interrupted run counts towards nothing.
pub fn subjects(result: &ResultFile) -> Vec<&Run> {
    let is_baseline = |run: &Run| {
        result.explanation.is_some() && run.labels.get(AGAINST).is_some_and(|what| what != "real")
    };
    let past_limit: Vec<_> = result
        .searches()
        .flat_map(|search| search.runs_past_answer(&result.runs))
        .collect();
    let is_past_limit = |run: &Run| past_limit.iter().any(|&past| std::ptr::eq(past, run));
    let has_whole_run = is_experiment(result) && result.runs.iter().any(Run::is_sample);
    let is_cut_short = |run: &Run| {
        has_whole_run
            && (run.total.status == Status::Interrupted || (!run.is_sample() && result.is_suite()))
    };
    result
        .runs
        .iter()
        .filter(|run| !is_baseline(run) && !is_past_limit(run) && !is_cut_short(run))
        .collect()
}

/// How the runs shared the machine, and why they stopped.
fn add_method(facts: &mut Facts, result: &ResultFile) {
    let Some(procedure) = &result.procedure else {
        return;
    };
    let in_turns = || {
        result
            .runs
            .iter()
            .filter_map(|run| run.total.seconds.zip(run.total.turns))
    };
    let (seconds, turns) = in_turns().fold((0.0, 0), |sum, (seconds, turns)| {
        (sum.0 + seconds, turns.saturating_add(sum.1))
    });
    let short =
        (turns > 0).then(|| format!("{} on average", figures::seconds(seconds / turns as f64)));
    match (short, &procedure.whole_runs_because) {
        (Some(short), Some(reason)) => {
            facts.add("turns", format!("{short}, or whole runs where {reason}"))
        }
        (Some(short), None) => facts.add("turns", short),
        (None, Some(reason)) => facts.add(
            "turns",
            format!("whole runs, since in short turns {reason}"),
        ),
        (None, None) => {}
    }
    match procedure.stopped {
        Some(Stop::Decided) => facts.add("stopped", "when the answer was clear"),
        Some(Stop::Budget) => facts.add(
            "stopped",
            format!("when the budget was spent; a larger {BUDGET} tells more"),
        ),
        Some(Stop::Trials) | None => {}
    }
}

pub fn is_experiment(result: &ResultFile) -> bool {
    !result.comparisons.is_empty()
        || result.sweep.is_some()
        || result.search.is_some()
        || result.explanation.is_some()
}

/// The first is the answer, and the others qualify it.
fn findings(sentences: &[String]) -> Vec<Text> {
    let tones = [Tone::Strong]
        .into_iter()
        .chain(std::iter::repeat(Tone::Plain));
    tones
        .zip(sentences)
        .map(|(tone, sentence)| tone.of(sentence))
        .collect()
}

fn unfinished(runs: &[Run]) -> Vec<Text> {
    let mut texts = Vec::new();
    let failed: Vec<_> = runs
        .iter()
        .filter(|run| run.total.status == Status::Failed && !run.unsupported)
        .collect();
    if let Some(first) = failed.first() {
        let cause = first
            .total
            .failure_in_brief()
            .map(|cause| format!(": {cause}"))
            .unwrap_or_default();
        texts.push(Tone::Bad.of(format!(
            "{} of {} failed{cause}",
            failed.len(),
            plural(runs.len() as u64, "run")
        )));
    }
    if runs
        .iter()
        .any(|run| run.total.status == Status::Interrupted)
    {
        texts.push(Tone::Caution.of("Interrupted: this covers only the part that ran."));
    }
    texts
}

pub fn interval(low: Option<f64>, high: Option<f64>, write: fn(f64) -> String) -> String {
    low.zip(high).map_or(UNKNOWN.into(), |(low, high)| {
        format!("{}–{}", write(low), write(high))
    })
}

fn trials(counts: impl Iterator<Item = u32> + Clone) -> String {
    match (counts.clone().min().unwrap_or(0), counts.max().unwrap_or(0)) {
        (fewest, most) if fewest == most => plural(most, "trial"),
        (fewest, most) => format!("{fewest} to {most} trials"),
    }
}
