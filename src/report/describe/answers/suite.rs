//! A comparison over a suite: one row for each specification, sorted by effect.

use super::comparison::{by_pair, differences, verdict_tone};
use super::side_names::SideNames;
use super::{interval, trials};
use crate::plan::units;
use crate::report::describe::distinct;
use crate::report::document::{Facts, Role, Section, Table, Text, Tone};
use crate::report::figures::{self, or_unknown, plural};
use crate::results::answers::{Figure, Verdict};
use crate::results::labels::SIDE;
use crate::results::{Comparison, ResultFile, Run};

/// Above 1 if the candidate is better.
fn gain(row: &Comparison) -> Option<f64> {
    row.ratio.map(|ratio| {
        if row.figure().higher_is_better() {
            ratio
        } else {
            1.0 / ratio
        }
    })
}

fn change(ratio: f64) -> String {
    match ratio {
        ..=10.0 => format!("{:+.1}%", (ratio - 1.0) * 100.0),
        _ => "over +900%".into(),
    }
}

fn verdict_word(row: &Comparison) -> &'static str {
    match row.verdict {
        _ if row.withheld => "unequal work",
        Verdict::Better => "faster",
        Verdict::Worse => "slower",
        other => other.name(),
    }
}

/// Throughput or, at a fixed rate, the median latency, of each specification or else of each of its groups.
pub fn deciding<'a>(pair: &[&'a Comparison]) -> Vec<&'a Comparison> {
    let mut rows: Vec<_> = pair
        .iter()
        .copied()
        .filter(|row| row.main && row.figure() != Figure::P99 && row.trials > 0)
        .collect();
    let is_total = |row: &Comparison| {
        pair.iter().any(|other| {
            other
                .group
                .as_ref()
                .is_some_and(|group| other.name == format!("{}: {group}", row.name))
        })
    };
    rows.retain(|row| !is_total(row));
    rows.sort_by(|a, b| gain(b).unwrap_or(0.0).total_cmp(&gain(a).unwrap_or(0.0)));
    rows
}

fn headline(rows: &[&Comparison], baseline: &str, candidate: &str) -> Text {
    let count = |verdict| rows.iter().filter(|row| row.verdict == verdict).count();
    let [better, worse, same, open] = [
        Verdict::Better,
        Verdict::Worse,
        Verdict::Same,
        Verdict::Inconclusive,
    ]
    .map(count);
    let tone = match (better, worse, open) {
        (0, 1.., _) => Tone::Bad,
        (1.., 0, 0) => Tone::Good,
        (_, _, 0) => Tone::Strong,
        _ => Tone::Caution,
    };
    let open = if open > 0 {
        format!("; {open} undecided")
    } else {
        String::new()
    };
    tone.of(format!("Of {}, {candidate} is faster than {baseline} in {better}, slower in {worse} and the same in {same}{open}.", plural(rows.len() as u64, "test")))
}

fn table(rows: &[&Comparison], runs: &[Run]) -> Table {
    let keys = [Role::Key.column("specification")];
    let values =
        ["baseline", "candidate", "change", "interval"].map(|title| Role::Figure.column(title));
    let mut table = Table::new(
        keys.into_iter()
            .chain(values)
            .chain([Role::Words.column("verdict")]),
    );
    for row in rows {
        let figure = row.figure();
        let is_own = |run: &&Run| {
            row.name
                .strip_prefix(&run.name)
                .is_some_and(|rest| rest.is_empty() || rest.starts_with(": "))
        };
        let mark = if runs
            .iter()
            .filter(is_own)
            .any(|run| run.total.is_client_bound())
        {
            " *"
        } else {
            ""
        };
        table.row([
            match figure {
                Figure::Throughput => row.name.clone(),
                _ => format!("{} ({})", row.name, row.title()),
            }
            .into(),
            figures::of(figure, row.baseline_value).into(),
            figures::of(figure, row.candidate_value).into(),
            or_unknown(row.ratio, change).into(),
            interval(row.low, row.high, change)
                .replace('–', " to ")
                .into(),
            verdict_tone(row.verdict).of(format!("{}{mark}", verdict_word(row))),
        ]);
    }
    table
}

/// The specifications that were skipped or failed, with the reason.
pub fn not_measured(result: &ResultFile) -> Table {
    let mut table = Table::new([
        Role::Key.column("not measured"),
        Role::Words.column("because"),
    ]);
    let failures = distinct(result.runs.iter().filter_map(|run| {
        Some((
            &run.name,
            run.total.failure_in_brief()?,
            run.labels.get(SIDE),
        ))
    }));
    let sides = distinct(result.runs.iter().map(|run| run.labels.get(SIDE))).len();
    for (name, reason) in distinct(failures.iter().map(|&(name, reason, _)| (name, reason))) {
        let own: Vec<_> = failures
            .iter()
            .filter(|it| (it.0, it.1) == (name, reason))
            .filter_map(|it| Some(it.2?.as_str()))
            .collect();
        let place = if own.is_empty() || own.len() == sides {
            String::new()
        } else {
            format!("on {}, ", own.join(" and "))
        };
        table.row([name.as_str().into(), Tone::Caution.of(place + reason)]);
    }
    table
}

pub(super) fn describe(result: &ResultFile) -> Section {
    let (mut section, names) = (
        Section::new("Comparison"),
        SideNames::of(&result.comparisons),
    );
    let mut shown = Vec::new();
    for pair in by_pair(&result.comparisons) {
        let rows = deciding(&pair);
        section.verdicts.push(headline(
            &rows,
            names.short(&pair[0].baseline),
            names.short(&pair[0].candidate),
        ));
        let mut sides = Facts::default();
        sides.add("baseline", pair[0].baseline.as_str());
        sides.add("candidate", pair[0].candidate.as_str());
        section.facts(sides);
        section.table(table(&rows, &result.runs));
        shown.extend(rows);
    }
    section.paragraph(Tone::Faint.of(format!(
        "Figures are operations a second, unless the row says otherwise, as geometric means of {} a side. The intervals all hold at once with 95% confidence, so the chance of any wrong verdict in the table is under 5%. \
         \"Same\" means within {}. The result file also compares latency, memory and the server's CPU.",
        trials(shown.iter().map(|row| row.trials)),
        units::percent(result.comparisons[0].tolerance)
    )));
    section.table(not_measured(result));
    section.table(differences(&result.differences, &names));
    section
}

/// What a run of a suite comes to.
pub fn tally(result: &ResultFile) -> Section {
    let count = |is_one: fn(&&Run) -> bool| result.runs.iter().filter(is_one).count();
    let (skipped, failed) = (count(|run| run.unsupported), count(|run| run.has_failed()));
    let with_errors =
        count(|run| run.is_sample() && run.total.ledger.not_ok() > run.total.ledger.unsent);
    let mut section = Section::new("Suite");
    let tone = if failed + with_errors > 0 {
        Tone::Bad
    } else {
        Tone::Strong
    };
    section.verdicts.push(tone.of(format!(
        "Of {}, {} ran, {with_errors} of them with errors; {failed} failed, and {skipped} could not run here.",
        plural(result.runs.len() as u64, "specification"),
        count(|run| run.is_sample())
    )));
    section.table(not_measured(result));
    section
}
