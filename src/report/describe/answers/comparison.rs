//! A comparison's sentences, and its tables.

use super::side_names::SideNames;
use super::{commands, interval, sentence, trials, verdict_tone};
use crate::plan::units;
use crate::report::describe::{distinct, drill};
use crate::report::document::{Facts, ReportSection, ReportTable, Text, Tone};
use crate::report::figures::{self, or_unknown, plural};
use crate::results::answers::{Difference, Figure, Verdict};
use crate::results::labels::SIDE;
use crate::results::{Code, Comparison, ResultFile, Run};

/// Groups the rows by their pair of baseline and candidate.
pub fn by_pair(all: &[Comparison]) -> Vec<Vec<&Comparison>> {
    let pairs = distinct(all.iter().map(|row| (&row.baseline, &row.candidate)));
    let of_pair = |pair| {
        all.iter()
            .filter(|row| (&row.baseline, &row.candidate) == pair)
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
fn is_named_by_sides(row: &Comparison) -> bool {
    row.name == format!("{} vs {}", row.baseline, row.candidate)
}

pub(super) fn describe(result: &ResultFile) -> ReportSection {
    let mut section = ReportSection::new("Comparison");
    let names = SideNames::of(&result.comparisons);
    for pair in by_pair(&result.comparisons) {
        for test in distinct(pair.iter().map(|row| &row.name)) {
            let rows: Vec<_> = pair
                .iter()
                .copied()
                .filter(|row| row.name == *test)
                .collect();
            section.verdicts.push(verdict(&rows, &names, result));
        }
        section.facts(side_facts(pair[0]));
        section.table(table(&pair));
        let of_commands = result
            .command_comparisons
            .iter()
            .filter(|row| row.candidate == pair[0].candidate);
        section.table(commands::table(&of_commands.collect::<Vec<_>>()));
        if let Some(undecided) = undecided(&pair) {
            section.paragraph(undecided.into());
        }
    }
    section.paragraph(Tone::Faint.of(footnote(&result.comparisons)));
    if let Some(caveat) = result.runs.iter().find_map(|run| drill::caveat(&run.plan)) {
        section.paragraph(Tone::Faint.of(caveat));
    }
    section.table(differences(&result.differences, &names));
    section
}

/// Sentences on whether the regression gate passed, and on the requirements that runs did not meet.
pub(super) fn gates(result: &ResultFile) -> Vec<Text> {
    let mut texts = Vec::new();
    match result.regressions.as_deref() {
        Some([]) if result.trend.is_some() => texts.push(
            Tone::Good
                .of("The gate passed, since the latest result proves no new loss past its limit."),
        ),
        Some([])
            if result
                .runs
                .iter()
                .all(|run| run.is_sample() || run.unsupported) =>
        {
            texts.push(
                Tone::Good.of("The gate passed, since no regression past its limit is proven."),
            )
        }
        Some([]) | None => {}
        Some(reasons) => {
            texts.push(Tone::Bad.of(format!("The gate failed: {}.", reasons.join("; "))))
        }
    }
    let missed = |run: &Run| {
        let gates = run.total.requirements.iter().filter(|gate| !gate.met);
        gates.map(|gate| gate.title()).collect::<Vec<_>>()
    };
    let judged_runs = result.judged_runs();
    let samples = || judged_runs.iter().filter(|run| run.is_sample());
    for requirement in distinct(samples().flat_map(missed)) {
        let count = samples()
            .filter(|run| missed(run).contains(&requirement))
            .count();
        let all = plural(samples().count() as u64, "run");
        texts.push(Tone::Bad.of(format!("{count} of {all} did not meet {requirement}.")));
    }
    texts
}

pub(super) fn side_facts(row: &Comparison) -> Facts {
    let mut facts = Facts::default();
    facts.add("baseline", row.baseline.as_str());
    facts.add("candidate", row.candidate.as_str());
    facts
}

fn verdict(rows: &[&Comparison], names: &SideNames, result: &ResultFile) -> Text {
    let deciding = || {
        rows.iter()
            .filter(|row| row.figure().is_gated() || row.figure().ratio_offset().is_some())
    };
    let of_commands = commands::of_test(&result.command_comparisons, rows[0]);
    let has = |verdict| {
        deciding().any(|row| row.verdict == verdict)
            || (verdict == Verdict::Worse
                && commands::with_verdict(&of_commands, verdict).is_some())
    };
    let is_undecided =
        deciding().any(|row| row.withheld || (row.main && row.verdict == Verdict::Inconclusive));
    let tone = match (has(Verdict::Better), has(Verdict::Worse)) {
        (false, true) => Tone::Bad,
        (true, false) if !is_undecided => Tone::Good,
        (false, false) if !is_undecided && has(Verdict::Same) => Tone::Strong,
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
    let is_paced = rows.iter().any(|row| row.is_main_latency());
    let test = match rate {
        _ if is_named_by_sides(rows[0]) => String::new(),
        Some(_) if is_paced => format!("{name} at {}: ", figures::throughput(rate)),
        _ => format!("{name}: "),
    };
    let (baseline, candidate) = (names.short(baseline), names.short(candidate));
    tone.of(test
        + &sentence::of_drill(rows, baseline, candidate)
        + &sentence::of(rows, baseline, candidate)
        + &sentence::of_occasional_figures(rows, baseline, candidate)
        + &commands::sentences(&of_commands)
        + withheld_on_size(rows))
}

/// A sentence that says why the hit rate and the memory have no verdict. It is empty if they have one.
fn withheld_on_size(rows: &[&Comparison]) -> &'static str {
    match rows.iter().find_map(|row| row.withheld_because) {
        Some(Code::SmallData) => {
            " Hit rate and memory are not judged, as the data is far smaller than the recorded server's."
        }
        Some(_) => " Hit rate and memory are not judged, as no side reached its memory limit.",
        None => "",
    }
}

fn table(pair: &[&Comparison]) -> ReportTable {
    let has_test_names = !pair.iter().all(|row| is_named_by_sides(row));
    let mut table = ReportTable::default();
    for row in pair {
        let figure = row.figure();
        table.start_row();
        if has_test_names {
            table.key("test", row.name.as_str());
        }
        match figure {
            Figure::Throughput => table.key("metric", "ops/s"),
            _ => table.key("metric", row.title()),
        }
        table.figure("baseline", figures::of(figure, row.baseline_value));
        table.figure("candidate", figures::of(figure, row.candidate_value));
        // A failure drill's figures are often zero, and then they have no ratio.
        let has_values = row.baseline_value.is_some() && row.candidate_value.is_some();
        if figure.ratio_offset().is_some() && has_values && row.ratio.is_none() {
            table.figure("ratio", Text::dash());
            table.figure("95% interval", Text::dash());
        } else {
            table.figure("ratio", or_unknown(row.ratio, ratio));
            if row.low < Some(0.001) && row.high > Some(1000.0) {
                table.figure("95% interval", "too wide");
            } else {
                table.figure("95% interval", interval(row.low, row.high, ratio));
            }
        }
        let verdict = match row.withheld_because {
            Some(_) => "withheld",
            None if row.withheld => "unequal work",
            None if row.verdict == Verdict::Inconclusive && row.stays_within_layout() => {
                "within layout"
            }
            None => row.verdict.name(),
        };
        table.words("verdict", verdict_tone(row.verdict).of(verdict));
    }
    table
}

/// A sentence on the inconclusive rows: how bad each could be, and how many trials would settle it.
fn undecided(pair: &[&Comparison]) -> Option<String> {
    let has_several_tests = pair.iter().any(|row| row.name != pair[0].name);
    let describe = |row: &&Comparison| {
        let test = if has_several_tests {
            format!("{} ", row.name)
        } else {
            String::new()
        };
        let needs = row
            .trials_needed
            .map(|trials| format!("about {} would settle it", plural(trials, "trial")));
        Some(match (sentence::at_worst(row), needs) {
            (Some(bound), Some(needs)) => format!("{test}{} is {bound} ({needs})", row.title()),
            (Some(bound), None) => format!("{test}{} is {bound}", row.title()),
            (None, needs) => format!("{test}{} is too noisy to bound ({})", row.title(), needs?),
        })
    };
    let undecided = pair.iter().filter(|row| {
        row.verdict == Verdict::Inconclusive && !row.withheld && !row.stays_within_layout()
    });
    let bounds: Vec<_> = undecided.filter_map(describe).collect();
    (!bounds.is_empty()).then(|| format!("Undecided: {}.", bounds.join("; ")))
}

fn footnote(all: &[Comparison]) -> String {
    let is_paced = all.iter().any(Comparison::is_main_latency);
    let pooled = if is_paced {
        ", or for a p99 in turns that of all their operations"
    } else {
        ""
    };
    let allowances = all.iter().filter_map(|row| row.layout_allowance);
    let layout = allowances.reduce(f64::max).map_or(String::new(), |most| {
        format!(
            " Up to {} is allowed for the layout of the builds.",
            units::percent(most)
        )
    });
    format!(
        "Figures are geometric means of {} a side{pooled}, and the ratio is the candidate over the baseline. \
         The verdict \"same\" means within {}.{layout}",
        trials(all.iter().map(|row| row.trials)),
        units::percent(all[0].tolerance)
    )
}

/// A table of the settings in which the sides differ.
pub(super) fn differences(all: &[Difference], names: &SideNames) -> ReportTable {
    let sides = distinct(
        all.iter()
            .flat_map(|difference| &difference.values)
            .map(|(side, _)| side),
    );
    let mut table = ReportTable::default();
    for difference in all {
        table.start_row();
        table.key("setting that differs", difference.setting.as_str());
        for &side in &sides {
            let value = match difference.values.iter().find(|(name, _)| name == side) {
                Some((_, Some(value))) if value.is_empty() => Tone::Faint.of("(empty)"),
                Some((_, Some(value))) => Tone::Plain.of(value),
                _ => Tone::Faint.of("(absent)"),
            };
            table.words(names.short(side), value);
        }
    }
    table
}
