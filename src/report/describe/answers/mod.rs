//! What experiments, checks and trends concluded.

pub mod bisect;
mod check;
mod commands;
pub mod comparison;
pub mod explanation;
pub mod functions;
pub mod search;
mod sentence;
pub mod side_names;
pub mod suite;
pub mod sweep;
pub mod trend;

use self::side_names::SideNames;
use super::{
    LatencyColumns, distinct, failures, memory, run, shared_setup, snapshot, stalls, with_cause,
};
use crate::plan::setting::BUDGET;
use crate::plan::units::grouped;
use crate::report::document::{Block, ColumnKind, Facts, ReportSection, ReportTable, Text, Tone};
use crate::report::figures::{self, UNKNOWN, plural};
use crate::results::answers::{GroupFigures, Stop, Verdict};
use crate::results::bisect::Bisect;
use crate::results::check::Check;
use crate::results::labels::{AGAINST, SIDE};
use crate::results::trend::Trend;
use crate::results::{Comparison, Explanation, ResultFile, Run, Status, Sweep};

/// The answer that one kind of experiment gave.
#[derive(Clone, Copy)]
pub enum ExperimentAnswer<'a> {
    Comparisons(&'a [Comparison]),
    Sweep(&'a Sweep),
    /// The searches are those of `ResultFile::searches`.
    Searches,
    Explanation(&'a Explanation),
    Check(&'a Check),
    Bisect(&'a Bisect),
    Trend(&'a Trend),
}

/// Each answer that the result holds, with its description.
pub fn sections(result: &ResultFile) -> Vec<(ExperimentAnswer<'_>, ReportSection)> {
    let answers = [
        result.bisect.as_ref().map(ExperimentAnswer::Bisect),
        result.trend.as_ref().map(ExperimentAnswer::Trend),
        (!result.comparisons.is_empty())
            .then_some(ExperimentAnswer::Comparisons(&result.comparisons)),
        result.sweep.as_ref().map(ExperimentAnswer::Sweep),
        result.search.as_ref().map(|_| ExperimentAnswer::Searches),
        result
            .explanation
            .as_ref()
            .map(ExperimentAnswer::Explanation),
        result.check.as_ref().map(ExperimentAnswer::Check),
    ];
    let sides = distinct(
        result
            .runs
            .iter()
            .filter_map(|run| Some(run.labels.get(SIDE)?.as_str())),
    );
    let names = SideNames::among(&sides);
    let describe = |answer| {
        let mut section = match answer {
            // The runs of a bisect are described with the comparison that they belong to.
            ExperimentAnswer::Bisect(found) => return (answer, bisect::describe(found)),
            ExperimentAnswer::Trend(found) => trend::describe(found),
            ExperimentAnswer::Comparisons(_) if result.is_suite() => suite::describe(result),
            ExperimentAnswer::Comparisons(_) => comparison::describe(result),
            ExperimentAnswer::Sweep(found) => sweep::describe(found),
            ExperimentAnswer::Searches => search::describe(result),
            ExperimentAnswer::Check(found) => check::describe(result, found, &names),
            ExperimentAnswer::Explanation(found) => explanation::describe(found),
        };
        if matches!(
            answer,
            ExperimentAnswer::Comparisons(_) | ExperimentAnswer::Trend(_)
        ) {
            functions::add(&mut section, result);
            section.verdicts.extend(comparison::gates(result));
        }
        let runs = relevant_runs(result);
        section
            .verdicts
            .extend(stalls::of_experiment(&runs, &|side| {
                names.short(side).into()
            }));
        let is_about_memory = result
            .sweep
            .as_ref()
            .is_some_and(|sweep| sweep.leads_with_memory);
        if let ExperimentAnswer::Comparisons(_) | ExperimentAnswer::Sweep(_) = answer
            && !result.is_suite()
            && let Some(advice) =
                memory::missing_bytes_per_key(runs.iter().copied(), is_about_memory)
        {
            section.paragraph(advice);
        }
        section.verdicts.extend(snapshot::refusals(&result.runs));
        section.verdicts.extend(unfinished(&result.runs));

        snapshot::add(&mut section, &result.runs, &|side| names.short(side).into());
        let mut shared = shared_setup::facts(&runs);
        add_method(&mut shared, result);
        if !shared.0.is_empty() && result.has_measuring_runs() {
            section.blocks.insert(0, Block::Facts(shared));
        }
        (answer, section)
    };
    answers.into_iter().flatten().map(describe).collect()
}

/// The runs whose setup and warnings matter to the answer. This leaves out an explanation's baseline runs,
/// the runs in which a search went past its limit on purpose, and runs that were cut short.
pub fn relevant_runs(result: &ResultFile) -> Vec<&Run> {
    let is_baseline = |run: &Run| {
        result.explanation.is_some() && run.labels.get(AGAINST).is_some_and(|what| what != "real")
    };
    let past_limit: Vec<_> = result
        .searches()
        .flat_map(|search| search.runs_past_answer(&result.runs))
        .collect();
    let is_past_limit = |run: &Run| past_limit.iter().any(|&past| std::ptr::eq(past, run));
    let has_complete_run = is_experiment(result) && result.runs.iter().any(Run::is_sample);
    let is_cut_short = |run: &Run| {
        has_complete_run
            && (run.total.status == Status::Interrupted || (!run.is_sample() && result.is_suite()))
    };
    result
        .runs
        .iter()
        .filter(|run| {
            !is_baseline(run)
                && !is_past_limit(run)
                && !is_cut_short(run)
                && !run.is_profile_trial()
        })
        .collect()
}

/// Adds which clock timed the runs, whether they took short turns or ran one after another, and why the trials stopped.
fn add_method(facts: &mut Facts, result: &ResultFile) {
    if let Some(clock) = result
        .runs
        .iter()
        .find_map(|it| run::clock(it.measured_total()))
    {
        facts.add("clock", clock);
    }
    if relevant_runs(result)
        .iter()
        .any(|run| run.cpu_profile.is_some())
    {
        facts.add("profile", "the servers were sampled, which slows them a little; respbench report --runs shows each profile");
    }
    let Some(procedure) = &result.procedure else {
        return;
    };
    let mut seconds = 0.0;
    let mut turns: u64 = 0;
    let mut left_out = None;
    for run in result.judged_runs().iter() {
        if let Some((run_seconds, run_turns)) = run.total.seconds.zip(run.total.turns) {
            seconds += run_seconds;
            turns = turns.saturating_add(run_turns);
            left_out = run
                .total
                .turns_left_out
                .map(|count| count.saturating_add(left_out.unwrap_or(0)));
        }
    }
    if turns > 0 {
        let mut text = format!("{} on average", figures::seconds(seconds / turns as f64));
        if let Some(reason) = &procedure.whole_runs_because {
            text += &format!(", or whole runs where {reason}");
        }
        if let Some(left_out) = left_out {
            text += &format!(
                "; {} of {} left out as disturbed",
                grouped(left_out),
                grouped(turns)
            );
        }
        facts.add("turns", text);
    } else if let Some(reason) = &procedure.whole_runs_because {
        let text = format!("whole runs, since in short turns {reason}");
        facts.add("turns", text);
    }
    match procedure.stopped {
        Some(Stop::Decided) => facts.add("stopped", "when the answer was clear"),
        Some(Stop::GateFailed) => facts.add("stopped", "when the gate had surely failed"),
        Some(Stop::Budget) => facts.add(
            "stopped",
            format!("when the budget was spent; a larger {BUDGET} tells more"),
        ),
        Some(Stop::Trials) | None => {}
    }
}

/// Whether the result holds the answer of a sweep, a comparison, a search, an explanation, a check or a trend.
pub fn is_experiment(result: &ResultFile) -> bool {
    !result.comparisons.is_empty()
        || result.sweep.is_some()
        || result.search.is_some()
        || result.explanation.is_some()
        || result.check.is_some()
        || result.trend.is_some()
}

/// Stresses the first sentence, which is the answer. The others qualify it.
fn findings(sentences: &[String]) -> Vec<Text> {
    let mut texts: Vec<_> = sentences.iter().map(|it| Tone::Plain.of(it)).collect();
    if let Some(answer) = texts.first_mut() {
        answer.tone = Tone::Strong;
    }
    texts
}

/// A table with a row for each named group in each cell of a sweep or step of a search. Each item of
/// `rows` holds the values that identify a cell or step, which go under `key_titles`, and its groups.
fn groups_table(key_titles: &[&str], rows: Vec<(Vec<String>, &[GroupFigures])>) -> ReportTable {
    let mut all_groups = rows.iter().flat_map(|(_, groups)| *groups);
    let has_queue = all_groups.any(|group| group.queue_p99_us.is_some());
    let mut table = ReportTable::default();
    for (keys, groups) in rows {
        for group in groups {
            table.start_row();
            for (title, key) in key_titles.iter().zip(&keys) {
                table.key(title, key.as_str());
            }
            table.key("group", group.name.as_str());
            table.figure("ops/s", figures::rate(group.ops_per_second));
            table.figure("not ok", failures(group.failed));
            LatencyColumns::BRIEF.add_to(&mut table, &group.latency_us);
            if has_queue {
                let wait = group.queue_p99_us.map(figures::time);
                let wait = wait.map_or(Text::dash(), Text::from);
                table.cell(ColumnKind::Latency, "queue p99", wait);
            }
        }
    }
    table
}

/// Sentences that say how many runs failed, and whether the experiment was interrupted.
fn unfinished(runs: &[Run]) -> Vec<Text> {
    let mut texts = Vec::new();
    let failed: Vec<_> = runs.iter().filter(|run| run.has_failed()).collect();
    if let Some(first) = failed.first() {
        let total = plural(runs.len() as u64, "run");
        let opening = format!("{} of {total} failed", failed.len());
        texts.push(Tone::Bad.of(with_cause(&opening, first.measured_total())));
    }
    if runs
        .iter()
        .any(|run| run.total.status == Status::Interrupted)
    {
        texts.push(Tone::Caution.of("Interrupted: this covers only the part that ran."));
    }
    texts
}

pub fn verdict_tone(verdict: Verdict) -> Tone {
    match verdict {
        Verdict::Better => Tone::Good,
        Verdict::Worse => Tone::Bad,
        Verdict::Same => Tone::Plain,
        Verdict::Inconclusive => Tone::Caution,
    }
}

/// Formats a confidence interval as `low–high`.
pub fn interval(low: Option<f64>, high: Option<f64>, format: fn(f64) -> String) -> String {
    low.zip(high).map_or(UNKNOWN.into(), |(low, high)| {
        format!("{}–{}", format(low), format(high))
    })
}

/// Formats the numbers of trials in a table's rows, as in `5 trials` or `3 to 8 trials`.
fn trials(counts: impl Iterator<Item = u32> + Clone) -> String {
    match (counts.clone().min().unwrap_or(0), counts.max().unwrap_or(0)) {
        (fewest, most) if fewest == most => plural(most, "trial"),
        (fewest, most) => format!("{fewest} to {most} trials"),
    }
}
