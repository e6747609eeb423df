//! Says which of the server's functions got slower or faster.

use super::side_names::SideNames;
use super::{trials, verdict_tone};
use crate::plan::setting::TRIALS;
use crate::report::describe::cpu_profile::{activity_title, function_title};
use crate::report::describe::{distinct, listed};
use crate::report::document::{Facts, ReportSection, ReportTable, Text, Tone};
use crate::report::figures::{self, UNKNOWN};
use crate::results::ResultFile;
use crate::results::answers::{Figure, Verdict};
use crate::results::cpu_profile::CpuProfile;
use crate::results::profile_comparison::{FunctionComparison, ProfilePair};

/// A table lists the sure changes up to `MOST_LISTED`, and fills up with others to `FEWEST_LISTED` rows.
const MOST_LISTED: usize = 12;
const FEWEST_LISTED: usize = 5;
/// A kind of work is mentioned only if it takes this share of the time on one side.
const NOTABLE_SHARE: f64 = 0.005;
/// Of a suite, only this many specifications get a sentence and a flame graph: those with the largest sure changes.
const MOST_OF_SUITE: usize = 5;

pub fn rows_of<'a>(result: &'a ResultFile, pair: &ProfilePair) -> Vec<&'a FunctionComparison> {
    result
        .profile_comparisons
        .iter()
        .filter(|row| row.is_of(pair))
        .collect()
}

fn largest_sure_change<'a>(
    result: &'a ResultFile,
    pair: &ProfilePair,
) -> Option<&'a FunctionComparison> {
    rows_of(result, pair)
        .into_iter()
        .find(|row| row.is_sure_change())
}

/// The pairs of profiles that reports show in full.
pub fn shown_pairs(result: &ResultFile) -> Vec<&ProfilePair> {
    let mut pairs = Vec::from_iter(&result.profile_pairs);
    if pairs.len() > MOST_OF_SUITE {
        let size = |pair: &ProfilePair| {
            let change =
                largest_sure_change(result, pair).map_or(0.0, FunctionComparison::difference);
            change.abs() / pair.baseline_profile.ns_per_op
        };
        pairs.sort_by(|a, b| size(b).total_cmp(&size(a)));
        pairs.truncate(MOST_OF_SUITE);
    }
    pairs
}

/// Names a pair among the others, as in `GET on patch`. It is empty if there is only one.
pub fn pair_title(pair: &ProfilePair, result: &ResultFile) -> String {
    let pairs = &result.profile_pairs;
    let candidate = SideNames::of(&result.comparisons)
        .short(&pair.candidate)
        .to_owned();
    match (
        pairs.iter().any(|it| it.test != pair.test),
        pairs.iter().any(|it| it.candidate != pair.candidate),
    ) {
        (true, true) => format!("{} on {candidate}", pair.test),
        (true, false) => pair.test.clone(),
        (false, true) => candidate,
        (false, false) => String::new(),
    }
}

/// Adds a sentence and a table for each pair of profiles.
pub fn add(section: &mut ReportSection, result: &ResultFile) {
    if result.profile_pairs.is_empty() {
        return;
    }
    let shown = shown_pairs(result);
    for pair in &shown {
        let title = pair_title(pair, result);
        let prefix = if title.is_empty() {
            title
        } else {
            format!("{title}: ")
        };
        section.heading(format!(
            "{prefix}{} the server's CPU time differs",
            if prefix.is_empty() { "Where" } else { "where" }
        ));
        section.verdicts.push(sentence(pair, result, &prefix));
        section.facts(totals(pair));
        section.table(table(pair, &rows_of(result, pair)));
    }
    section.table(other_pairs(result, &shown));
    let sampled = match result.runs.iter().any(|run| run.is_profile_trial()) {
        true => "further trials, which count in no other verdict",
        false => "the trials above",
    };
    section.paragraph(Tone::Faint.of(format!(
        "Times are for each operation, from {sampled} ({} a side). A function's time leaves out the functions that it \
         calls, but includes its system calls. The intervals all hold at once with 95% confidence.",
        trials(result.profile_pairs.iter().map(|pair| pair.trials))
    )));
}

fn more_or_less(row: &FunctionComparison) -> String {
    let word = if row.difference() > 0.0 {
        "more"
    } else {
        "less"
    };
    format!("{} {word}", figures::nanos(row.difference().abs()))
}

fn title(row: &FunctionComparison, pair: &ProfilePair) -> String {
    let busier = if row.difference() > 0.0 {
        &pair.candidate_profile
    } else {
        &pair.baseline_profile
    };
    function_title(&row.name, busier)
}

fn sentence(pair: &ProfilePair, result: &ResultFile, prefix: &str) -> Text {
    let rows = rows_of(result, pair);
    let mut sure = rows.iter().filter(|row| row.is_sure_change());
    let Some(first) = sure.next() else {
        let differs = result.comparisons.iter().any(|row| {
            (&row.candidate, &row.name) == (&pair.candidate, &pair.test)
                && row.figure() == Figure::ServerCpu
                && matches!(row.verdict, Verdict::Better | Verdict::Worse)
        });
        let reason = match differs {
            _ if pair.trials < 2 => ", as one trial cannot tell that from noise".into(),
            true => format!(
                "; the difference is spread over many, or it takes more {TRIALS} to place it"
            ),
            false => String::new(),
        };
        return format!("{prefix}No function's time has surely changed{reason}.").into();
    };
    let whole = pair.candidate_profile.ns_per_op - pair.baseline_profile.ns_per_op;
    let is_whole_sure = pair
        .low
        .zip(pair.high)
        .is_some_and(|(low, high)| low > 0.0 || high < 0.0);
    let is_most = is_whole_sure && (0.5..1.5).contains(&(first.difference() / whole));
    let opening = if is_most {
        "Most of the difference is in"
    } else {
        "The largest sure change is in"
    };
    let mut ends = [first.low, first.high].map(|end| end.unwrap_or(f64::NAN).abs());
    ends.sort_by(f64::total_cmp);
    let [nearest, furthest] = ends.map(figures::nanos);
    let caller = first
        .caller
        .as_ref()
        .map_or(String::new(), |caller| format!(", called from {caller}"));
    let others = listed(
        sure.take(2)
            .map(|row| format!("{} ({})", row.name, more_or_less(row)))
            .collect(),
    );
    format!(
        "{prefix}{opening} {}{caller}: {} for each operation ({nearest} to {furthest}).{}",
        title(first, pair),
        more_or_less(first),
        others.map_or(String::new(), |others| format!(
            " It is followed by {others}."
        ))
    )
    .into()
}

fn signed(nanos: f64) -> String {
    format!(
        "{}{}",
        if nanos > 0.0 { "+" } else { "" },
        figures::nanos(nanos)
    )
}

/// The whole time and its kinds of work, on the baseline and on the candidate.
fn totals(pair: &ProfilePair) -> Facts {
    let profiles = [&pair.baseline_profile, &pair.candidate_profile];
    let both =
        |what: &str, read: &dyn Fn(&CpuProfile) -> Option<f64>, format: fn(f64) -> String| {
            Some(format!(
                "{what} {} → {}",
                format(read(profiles[0])?),
                format(read(profiles[1])?)
            ))
        };
    let mut facts = Facts::default();
    let wholes = [
        both("CPU time", &|it| Some(it.ns_per_op), figures::nanos),
        both(
            "instructions",
            &|it| it.instructions_per_op,
            figures::digits,
        ),
        both(
            "cache misses",
            &|it| it.cache_misses_per_op,
            figures::digits,
        ),
    ];
    facts.add_phrases("in all", wholes.into_iter().flatten());
    let mut activities = distinct(
        profiles
            .iter()
            .flat_map(|it| &it.activities)
            .map(|cost| cost.name),
    );
    let is_notable = |profile: &CpuProfile, activity| {
        profile.share_of(profile.time_on(activity)) >= Some(NOTABLE_SHARE)
    };
    activities.retain(|&activity| profiles.iter().any(|profile| is_notable(profile, activity)));
    let of_activity = |activity| {
        both(
            activity_title(activity),
            &|it| Some(it.time_on(activity)),
            figures::nanos,
        )
    };
    facts.add_phrases("by kind", activities.into_iter().filter_map(of_activity));
    facts
}

fn add_change(table: &mut ReportTable, row: &FunctionComparison, pair: &ProfilePair) {
    table.key("function", title(row, pair));
    table.figure("baseline", figures::nanos(row.baseline_ns_per_op));
    table.figure("candidate", figures::nanos(row.candidate_ns_per_op));
    table.figure("change", signed(row.difference()));
    let margin = row.high.map(|high| figures::nanos(high - row.difference()));
    table.figure("give or take", margin.unwrap_or(UNKNOWN.into()));
    let verdict = if row.verdict == Verdict::Inconclusive {
        "unsure"
    } else {
        row.verdict.name()
    };
    table.words("verdict", verdict_tone(row.verdict).of(verdict));
}

fn table(pair: &ProfilePair, rows: &[&FunctionComparison]) -> ReportTable {
    let sure = rows.iter().filter(|row| row.is_sure_change()).count();
    let mut table = ReportTable::default();
    for row in rows.iter().take(sure.clamp(FEWEST_LISTED, MOST_LISTED)) {
        table.start_row();
        add_change(&mut table, row, pair);
    }
    table
}

/// The largest sure change of each pair that is not `shown` in full.
fn other_pairs(result: &ResultFile, shown: &[&ProfilePair]) -> ReportTable {
    let mut table = ReportTable::default();
    for pair in result
        .profile_pairs
        .iter()
        .filter(|&pair| !shown.iter().any(|&it| std::ptr::eq(it, pair)))
    {
        if let Some(row) = largest_sure_change(result, pair) {
            table.start_row();
            table.key("other test", pair_title(pair, result));
            add_change(&mut table, row, pair);
        }
    }
    table
}
