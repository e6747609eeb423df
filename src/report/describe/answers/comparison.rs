//! A comparison's sentences, and its tables.

use super::side_names::SideNames;
use super::{interval, sentence, trials};
use crate::plan::units;
use crate::report::describe::{distinct, drill};
use crate::report::document::{Facts, Role, Section, Table, Text, Tone};
use crate::report::figures::{self, or_unknown, plural};
use crate::results::answers::{Difference, Figure, Verdict};
use crate::results::labels::SIDE;
use crate::results::{Comparison, ResultFile};

pub fn verdict_tone(verdict: Verdict) -> Tone {
    match verdict {
        Verdict::Better => Tone::Good,
        Verdict::Worse => Tone::Bad,
        Verdict::Same => Tone::Plain,
        Verdict::Inconclusive => Tone::Caution,
    }
}

/// The comparisons of each candidate with its baseline.
pub fn by_pair(all: &[Comparison]) -> Vec<Vec<&Comparison>> {
    let pairs = distinct(all.iter().map(|one| (&one.baseline, &one.candidate)));
    let of_pair = |pair| {
        all.iter()
            .filter(|one| (&one.baseline, &one.candidate) == pair)
            .collect()
    };
    pairs.into_iter().map(of_pair).collect()
}

pub fn ratio(ratio: f64) -> String {
    match ratio {
        ..0.001 => "<0.001".into(),
        ..1.9995 => format!("{ratio:.3}"),
        ..=1000.0 => figures::digits(ratio),
        _ => ">1000".into(),
    }
}

/// Whether the test's name is only "BASELINE vs CANDIDATE", as when phases are compared.
fn is_named_by_sides(one: &Comparison) -> bool {
    one.name == format!("{} vs {}", one.baseline, one.candidate)
}

pub(super) fn describe(result: &ResultFile) -> Section {
    let mut section = Section::new("Comparison");
    let names = SideNames::of(&result.comparisons);
    for pair in by_pair(&result.comparisons) {
        for test in distinct(pair.iter().map(|one| &one.name)) {
            let rows: Vec<_> = pair
                .iter()
                .copied()
                .filter(|one| one.name == *test)
                .collect();
            section.verdicts.push(verdict(&rows, &names, result));
        }
        let mut sides = Facts::default();
        sides.add("baseline", pair[0].baseline.as_str());
        sides.add("candidate", pair[0].candidate.as_str());
        section.facts(sides);
        section.table(table(&pair));
        if let Some(undecided) = undecided(&pair) {
            section.paragraph(undecided.into());
        }
    }
    section.paragraph(Tone::Faint.of(key(&result.comparisons)));
    if let Some(limit) = result.runs.iter().find_map(|run| drill::limit(&run.plan)) {
        section.paragraph(Tone::Faint.of(limit));
    }
    section.table(differences(&result.differences, &names));
    section
}

fn verdict(rows: &[&Comparison], names: &SideNames, result: &ResultFile) -> Text {
    let deciding = || {
        rows.iter()
            .filter(|row| row.figure().is_gated() || row.figure().least().is_some())
    };
    let has = |verdict| deciding().any(|row| row.verdict == verdict);
    let is_open =
        deciding().any(|row| row.withheld || (row.main && row.verdict == Verdict::Inconclusive));
    let tone = match (has(Verdict::Better), has(Verdict::Worse)) {
        (false, true) => Tone::Bad,
        (true, false) if !is_open => Tone::Good,
        (false, false) if !is_open && has(Verdict::Same) => Tone::Strong,
        _ => Tone::Caution,
    };
    let Comparison {
        name,
        baseline,
        candidate,
        ..
    } = rows[0];
    let of_candidate = result
        .runs
        .iter()
        .filter(|run| run.labels.get(SIDE) == Some(candidate));
    let rate = of_candidate
        .flat_map(|run| run.total_and_groups())
        .find(|measured| measured.name() == name)
        .filter(|measured| !measured.has_profile())
        .and_then(|measured| measured.rate());
    let is_paced = rows
        .iter()
        .any(|row| row.main && row.figure() != Figure::Throughput);
    let test = match rate.filter(|_| is_paced) {
        _ if is_named_by_sides(rows[0]) => String::new(),
        Some(rate) => format!("{name} at {}: ", figures::throughput(Some(rate))),
        None => format!("{name}: "),
    };
    let (baseline, candidate) = (names.short(baseline), names.short(candidate));
    tone.of(test
        + &sentence::of_drill(rows, baseline, candidate)
        + &sentence::of(rows, baseline, candidate))
}

fn table(pair: &[&Comparison]) -> Table {
    let hidden = usize::from(pair.iter().all(|one| is_named_by_sides(one)));
    let keys = ["test", "metric"]
        .map(|title| Role::Key.column(title))
        .into_iter()
        .skip(hidden);
    let values =
        ["baseline", "candidate", "ratio", "95% interval"].map(|title| Role::Figure.column(title));
    let mut table = Table::new(keys.chain(values).chain([Role::Words.column("verdict")]));
    for one in pair {
        let figure = one.figure();
        let is_vague = one.low < Some(0.001) && one.high > Some(1000.0);
        let has_zero = figure.least().is_some()
            && one.ratio.is_none()
            && one.baseline_value.zip(one.candidate_value).is_some();
        let row = [
            one.name.as_str().into(),
            if figure == Figure::Throughput {
                "ops/s"
            } else {
                one.title()
            }
            .into(),
            figures::of(figure, one.baseline_value).into(),
            figures::of(figure, one.candidate_value).into(),
            if has_zero {
                Tone::Faint.of("-")
            } else {
                or_unknown(one.ratio, ratio).into()
            },
            if has_zero {
                Tone::Faint.of("-")
            } else if is_vague {
                "too wide".into()
            } else {
                interval(one.low, one.high, ratio).into()
            },
            verdict_tone(one.verdict).of(if one.withheld {
                "unequal work"
            } else {
                one.verdict.name()
            }),
        ];
        table.row(row.into_iter().skip(hidden));
    }
    table
}

/// What the rows without a verdict still rule out, and what would settle them.
fn undecided(pair: &[&Comparison]) -> Option<String> {
    let has_tests = pair.iter().any(|one| one.name != pair[0].name);
    let describe = |one: &&Comparison| {
        let test = if has_tests {
            format!("{} ", one.name)
        } else {
            String::new()
        };
        let needs = one
            .trials_needed
            .map(|trials| format!("about {} would settle it", plural(trials, "trial")));
        Some(match (sentence::at_worst(one), needs) {
            (Some(bound), Some(needs)) => format!("{test}{} is {bound} ({needs})", one.title()),
            (Some(bound), None) => format!("{test}{} is {bound}", one.title()),
            (None, needs) => format!("{test}{} is too noisy to bound ({})", one.title(), needs?),
        })
    };
    let open = pair
        .iter()
        .filter(|one| one.verdict == Verdict::Inconclusive && !one.withheld);
    let bounds: Vec<_> = open.filter_map(describe).collect();
    (!bounds.is_empty()).then(|| format!("Undecided: {}.", bounds.join("; ")))
}

fn key(all: &[Comparison]) -> String {
    format!(
        "Figures are geometric means of {} a side, and the ratio is the candidate over the baseline. \
         The verdict \"same\" means within {}.",
        trials(all.iter().map(|one| one.trials)),
        units::percent(all[0].tolerance)
    )
}

pub(super) fn differences(all: &[Difference], names: &SideNames) -> Table {
    let sides = distinct(
        all.iter()
            .flat_map(|difference| &difference.values)
            .map(|(side, _)| side),
    );
    let columns = sides
        .iter()
        .map(|side| Role::Words.column(names.short(side)));
    let mut table = Table::new(
        [Role::Key.column("setting that differs")]
            .into_iter()
            .chain(columns),
    );
    for difference in all {
        let value = |side: &&String| match difference.values.iter().find(|(name, _)| name == *side)
        {
            Some((_, Some(value))) if value.is_empty() => Tone::Faint.of("(empty)"),
            Some((_, Some(value))) => Tone::Plain.of(value),
            _ => Tone::Faint.of("(absent)"),
        };
        table.row(
            [difference.setting.as_str().into()]
                .into_iter()
                .chain(sides.iter().map(value)),
        );
    }
    table
}
