//! A bisect's conclusion, and the table of its steps.

use super::comparison::ratio;
use super::{interval, sentence};
use crate::plan::revision::short_id;
use crate::plan::setting::{BUDGET, GATE};
use crate::report::describe::listed;
use crate::report::document::{Facts, ReportSection, ReportTable, Text, Tone};
use crate::report::figures::plural;
use crate::results::Ratio;
use crate::results::answers::Verdict;
use crate::results::bisect::{Bisect, BisectOutcome, BisectStep, StepVerdict};

/// A commit's short id with the first line of its message.
fn title(bisect: &Bisect, commit: &str) -> String {
    match bisect.subjects.get(commit) {
        Some(subject) => format!("{} ({subject})", short_id(commit)),
        None => short_id(commit).into(),
    }
}

pub fn verdict_words(verdict: StepVerdict) -> (Tone, &'static str) {
    match verdict {
        StepVerdict::Good => (Tone::Good, "good"),
        StepVerdict::Bad => (Tone::Bad, "bad"),
        StepVerdict::Between => (Tone::Bad, "partly bad"),
        StepVerdict::Undecided => (Tone::Caution, "undecided"),
        StepVerdict::DoesNotBuild => (Tone::Faint, "does not build"),
        StepVerdict::DoesNotRun => (Tone::Faint, "does not run"),
    }
}

/// A line on the latest step, or on the ends if there is no step yet, for the user who is waiting.
pub fn progress(bisect: &Bisect) -> String {
    let news = match bisect.steps.last() {
        Some(BisectStep {
            failure: Some(failure),
            commit,
            ..
        }) => {
            format!("{failure}\n{} is passed over. ", title(bisect, commit))
        }
        Some(step) => format!(
            "{} is {}. ",
            title(bisect, &step.commit),
            verdict_words(step.verdict).1
        ),
        None => ends(bisect).map_or(String::new(), |sentence| sentence + " "),
    };
    format!(
        "{news}The search is down to {}.",
        plural(bisect.first_bad.len() as u64, "commit")
    )
}

fn ends(bisect: &Bisect) -> Option<String> {
    let loss = bisect.loss.as_ref()?;
    let change = sentence::of_change(loss.figure(), Ratio::of(loss)?);
    Some(format!(
        "Over the whole range, from {} to {}, {} has {change}.",
        loss.baseline, loss.candidate, loss.name
    ))
}

pub(super) fn describe(bisect: &Bisect) -> ReportSection {
    let mut section = ReportSection::new("Bisect");
    section.verdicts = conclusion(bisect);
    section.verdicts.extend(ends(bisect).map(Text::from));
    let others = bisect
        .other_losses
        .iter()
        .map(|row| format!("{} of {}", row.figure().title(), row.name));
    section.verdicts.extend(listed(others.collect()).map(|others| {
        Tone::Caution.of(format!(
            "The bad end is worse in {others}, which was not followed. To find that commit, bisect again with only that \
             test, and name the figure with {GATE}."
        ))
    }));
    let mut facts = Facts::default();
    facts.add("good", title(bisect, &bisect.good));
    facts.add("bad", title(bisect, &bisect.bad));
    facts.add("between", plural(bisect.commits, "commit"));
    if let Some(loss) = &bisect.loss {
        facts.add("followed", format!("{} of {}", loss.title(), loss.name));
    }
    section.facts(facts);
    section.table(steps(bisect));
    for step in &bisect.steps {
        if let Some(failure) = step
            .failure
            .as_ref()
            .filter(|_| step.verdict != StepVerdict::DoesNotBuild)
        {
            section.paragraph(Tone::Faint.of(format!(
                "{} was passed over, as {failure}.",
                short_id(&step.commit)
            )));
        }
    }
    let suspects = &bisect.first_bad;
    if suspects.len() > 1
        && suspects
            .iter()
            .all(|commit| bisect.subjects.contains_key(commit))
    {
        let mut table = ReportTable::default();
        for commit in suspects {
            table.start_row();
            table.key("suspect", short_id(commit));
            table.words("subject", bisect.subjects[commit].as_str());
        }
        section.table(table);
    }
    section
}

fn steps(bisect: &Bisect) -> ReportTable {
    let mut table = ReportTable::default();
    for step in &bisect.steps {
        table.start_row();
        table.key("commit", short_id(&step.commit));
        for (title, to_end) in [("over good", step.to_good), ("over bad", step.to_bad)] {
            let text = to_end.map(|it| {
                format!(
                    "{} ({})",
                    ratio(it.ratio),
                    interval(Some(it.low), Some(it.high), ratio)
                )
            });
            table.figure(title, text.map_or(Text::dash(), Text::from));
        }
        let (tone, words) = verdict_words(step.verdict);
        table.words("verdict", tone.of(words));
    }
    table
}

/// Names a commit that may be any of these. The text is empty if there are none.
fn name_one_of(bisect: &Bisect, commits: &[String]) -> String {
    match commits {
        [] => String::new(),
        [only] => title(bisect, only),
        [first, .., last] => {
            format!(
                "one of the {} commits from {} to {}",
                commits.len(),
                short_id(first),
                short_id(last)
            )
        }
    }
}

fn conclusion(bisect: &Bisect) -> Vec<Text> {
    let count = plural(bisect.first_bad.len() as u64, "commit");
    let suspects = name_one_of(bisect, &bisect.first_bad);
    let row = bisect.confirmation.as_ref();
    let cost = row.and_then(|row| {
        let change = sentence::of_change(row.figure(), Ratio::of(row)?);
        Some(format!(
            "From {} to {}, {} has {change}.",
            row.baseline, row.candidate, row.name
        ))
    });
    let is_confirmed = row.is_some_and(|row| row.verdict == Verdict::Worse);
    let culprit = name_one_of(bisect, &bisect.confirmed_commits);
    let (tone, answer) = match bisect.outcome {
        BisectOutcome::NoLoss => (
            Tone::Good,
            format!(
                "There is no slowdown to find from {} to {}, beyond what the tolerance and the layout of a build allow.",
                short_id(&bisect.good),
                short_id(&bisect.bad)
            ),
        ),
        BisectOutcome::EndsUndecided if let Some(obstacle) = &bisect.obstacle => (
            Tone::Caution,
            format!("There is no loss that a bisect can follow, as {obstacle}."),
        ),
        BisectOutcome::Unconfirmed if row.is_some_and(|row| row.stays_within_layout()) => (
            Tone::Caution,
            format!(
                "The steps led to {culprit}, but the layout of a build alone could explain its loss."
            ),
        ),
        BisectOutcome::EndsUndecided => (
            Tone::Caution,
            format!(
                "The trials cannot tell whether the bad end is worse than the good one; a larger {BUDGET} may."
            ),
        ),
        BisectOutcome::Unfinished if suspects.is_empty() => (
            Tone::Caution,
            "The bisect stopped before it had compared the two ends.".into(),
        ),
        BisectOutcome::Unfinished => (
            Tone::Caution,
            format!(
                "The bisect stopped early, and the same command takes it up again. So far it suspects {suspects}."
            ),
        ),
        BisectOutcome::Found => (Tone::Bad, format!("The first bad commit is {suspects}.")),
        BisectOutcome::Several => (
            Tone::Bad,
            format!(
                "The first bad commit is {suspects}. It cannot be pinned down, as all but the last were passed over."
            ),
        ),
        BisectOutcome::Spread if is_confirmed => (
            Tone::Bad,
            format!(
                "The loss is spread over several commits, and {culprit} causes a part of it. The steps show \
                 whether the rest comes before or after; bisect that range too."
            ),
        ),
        BisectOutcome::Spread => (
            Tone::Caution,
            format!(
                "The loss is spread over several commits, and none was found to matter alone. Most of it builds up over {count}."
            ),
        ),
        BisectOutcome::Unconfirmed => (
            Tone::Caution,
            format!(
                "The loss cannot be pinned to one commit: the one that the steps led to is not surely worse than its \
                 parent. A larger {BUDGET} may tell."
            ),
        ),
    };
    let cost = cost.filter(|_| is_confirmed).map(Text::from);
    std::iter::once(tone.of(answer)).chain(cost).collect()
}
