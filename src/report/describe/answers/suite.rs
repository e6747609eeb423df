//! Reports on a suite of benchmark specifications. A comparison has a row for each one, with the greatest gain first.

use super::comparison::{by_pair, differences, side_facts};
use super::side_names::SideNames;
use super::{commands, interval, trials, verdict_tone};
use crate::plan::units;
use crate::report::describe::{distinct, listed};
use crate::report::document::{ReportSection, ReportTable, Text, Tone};
use crate::report::figures::{self, or_unknown, plural};
use crate::results::answers::{Figure, Verdict};
use crate::results::labels::SIDE;
use crate::results::{Comparison, ResultFile, Run};

/// The row's ratio, turned so that it is above 1 when the candidate is better.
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
        Verdict::Inconclusive if row.stays_within_layout() => "within layout",
        Verdict::Better => "faster",
        Verdict::Worse => "slower",
        other => other.name(),
    }
}

/// The rows that decide each specification: throughput or, at a fixed rate, the median latency.
/// A specification with named groups has a row for each group, and none for their total.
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

/// The rows of `pair` that are surely worse, apart from those that decide their specification.
fn others_worse<'a>(pair: &[&'a Comparison]) -> Vec<&'a Comparison> {
    let is_other = |row: &&Comparison| !row.main || row.figure() == Figure::P99;
    pair.iter()
        .copied()
        .filter(|row| row.verdict == Verdict::Worse)
        .filter(is_other)
        .collect()
}

/// Whether `other` is about the specification that `row` decides, or about the same group of it.
fn is_beside(row: &Comparison, other: &Comparison) -> bool {
    let of_group = row
        .group
        .as_ref()
        .map(|group| format!("{}: {group}", other.name));
    other.name == row.name || of_group.as_ref() == Some(&row.name)
}

fn headline(rows: &[&Comparison], pair: &[&Comparison], baseline: &str, candidate: &str) -> Text {
    let others = others_worse(pair);
    let count = |verdict| rows.iter().filter(|row| row.verdict == verdict).count();
    let better = count(Verdict::Better);
    let worse = count(Verdict::Worse);
    let same = count(Verdict::Same);
    let undecided = count(Verdict::Inconclusive);
    let tone = match (better, worse + others.len(), undecided) {
        (0, 1.., _) => Tone::Bad,
        (1.., 0, 0) => Tone::Good,
        (_, _, 0) => Tone::Strong,
        _ => Tone::Caution,
    };
    let tests = plural(rows.len() as u64, "test");
    let mut text = format!(
        "Of {tests}, {candidate} is faster than {baseline} in {better}, slower in {worse} and the same in {same}"
    );
    if undecided > 0 {
        text += &format!("; {undecided} undecided");
    }
    let in_tests = |rows: &[&Comparison], figure: Figure| {
        let count = rows.iter().filter(|row| row.figure() == figure).count();
        let name = figure.phrase().unwrap_or(figure.title());
        (count > 0).then(|| format!("{name} in {count}"))
    };
    if let Some(worse) = listed(
        Figure::ALL
            .iter()
            .filter_map(|&figure| in_tests(&others, figure))
            .collect(),
    ) {
        text += &format!(". It has worse {worse}");
    }
    let better: Vec<_> = pair
        .iter()
        .copied()
        .filter(|row| row.verdict == Verdict::Better)
        .collect();
    if let Some(better) = in_tests(&better, Figure::ServerCpu) {
        text += &format!(". It uses less {better}");
    }
    tone.of(text + ".")
}

fn table(rows: &[&Comparison], pair: &[&Comparison], result: &ResultFile) -> ReportTable {
    let has_cpu = pair.iter().any(|row| row.figure() == Figure::ServerCpu);
    let others = others_worse(pair);
    let also_worse = |row: &Comparison| {
        let worse = others
            .iter()
            .filter(|other| is_beside(row, other) && other.figure() != Figure::ServerCpu);
        let mut worse: Vec<_> = worse
            .map(|other| format!("{} {}", other.title(), or_unknown(other.ratio, change)))
            .collect();
        worse.extend(commands::with_verdict(
            &commands::of_test(&result.command_comparisons, row),
            Verdict::Worse,
        ));
        worse.join(", ")
    };
    let judged_runs = result.judged_runs();
    let has_others = rows.iter().any(|row| !also_worse(row).is_empty());
    let mut table = ReportTable::default();
    for row in rows {
        let figure = row.figure();
        let name = match figure {
            Figure::Throughput => row.name.clone(),
            _ => format!("{} ({})", row.name, row.title()),
        };
        let is_of_row = |run: &&Run| {
            row.name
                .strip_prefix(&run.name)
                .is_some_and(|rest| rest.is_empty() || rest.starts_with(": "))
        };
        let mut verdict = verdict_word(row).to_owned();
        let mut row_runs = judged_runs.iter().filter(is_of_row);
        if row_runs.any(|run| run.total.is_client_bound()) {
            verdict += " *";
        }
        let interval = interval(row.low, row.high, change).replace('–', " to ");
        table.start_row();
        table.key("specification", name);
        table.figure("baseline", figures::of(figure, row.baseline_value));
        table.figure("candidate", figures::of(figure, row.candidate_value));
        table.figure("change", or_unknown(row.ratio, change));
        table.figure("interval", interval);
        table.words("verdict", verdict_tone(row.verdict).of(verdict));
        if has_cpu {
            let cpu = pair
                .iter()
                .find(|other| other.figure() == Figure::ServerCpu && is_beside(row, other));
            table.figure("CPU/op", commands::change(cpu.copied()));
        }
        if has_others {
            table.words("also worse", Tone::Bad.of(also_worse(row)));
        }
    }
    table
}

/// A table of the specifications that were skipped or failed, with the reason for each.
fn not_measured(result: &ResultFile) -> ReportTable {
    let mut table = ReportTable::default();
    let failures = distinct(result.runs.iter().filter_map(|run| {
        Some((
            &run.name,
            run.total.failure_in_brief()?,
            run.labels.get(SIDE),
        ))
    }));
    let sides = distinct(result.runs.iter().map(|run| run.labels.get(SIDE))).len();
    for (name, reason) in distinct(failures.iter().map(|&(name, reason, _)| (name, reason))) {
        let failed_sides: Vec<_> = failures
            .iter()
            .filter(|&&(other_name, other_reason, _)| (other_name, other_reason) == (name, reason))
            .filter_map(|&(.., side)| side.cloned())
            .collect();
        let because = if failed_sides.is_empty() || failed_sides.len() == sides {
            reason.into()
        } else {
            format!("on {}, {reason}", failed_sides.join(" and "))
        };
        table.start_row();
        table.key("not measured", name.as_str());
        table.words("because", Tone::Caution.of(because));
    }
    table
}

pub(super) fn describe(result: &ResultFile) -> ReportSection {
    let mut section = ReportSection::new("Comparison");
    let names = SideNames::of(&result.comparisons);
    let mut shown = Vec::new();
    for pair in by_pair(&result.comparisons) {
        let rows = deciding(&pair);
        section.verdicts.push(headline(
            &rows,
            &pair,
            names.short(&pair[0].baseline),
            names.short(&pair[0].candidate),
        ));
        section.facts(side_facts(pair[0]));
        section.table(table(&rows, &pair, result));
        shown.extend(rows);
    }
    section.paragraph(Tone::Faint.of(format!(
        "Figures are operations a second, unless the row says otherwise, as geometric means of {} a side. The intervals all hold at once with 95% confidence, so the chance of any wrong verdict in the table is under 5%. \
         \"Same\" means within {}. The result file has every row.",
        trials(shown.iter().map(|row| row.trials)),
        units::percent(result.comparisons[0].tolerance)
    )));
    section.table(not_measured(result));
    section.table(differences(&result.differences, &names));
    section
}

/// A section that counts the specifications that ran, failed and were skipped.
pub fn tally(result: &ResultFile) -> ReportSection {
    let count = |matches: fn(&&Run) -> bool| result.runs.iter().filter(matches).count();
    let skipped = count(|run| run.unsupported);
    let failed = count(|run| run.has_failed());
    let with_errors =
        count(|run| run.is_sample() && run.total.ledger.not_ok() > run.total.ledger.unsent);
    let mut section = ReportSection::new("Suite");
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
