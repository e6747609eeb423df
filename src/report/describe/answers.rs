//! What sweeps, comparisons, searches and explanations concluded.

use super::{LatencyColumns, distinct, failures, setup, statistics};
use crate::plan::Requirement;
use crate::plan::requirement::Metric;
use crate::report::document::{Block, Facts, Role, Section, Table, Text, Tone};
use crate::report::figures::{self, UNKNOWN, or_unknown, plural};
use crate::results::answers::{Cell, Difference, Level, SearchStep, Verdict};
use crate::results::labels::AGAINST;
use crate::results::{Comparison, Explanation, ResultFile, Run, Search, Status, Summary, Sweep};

pub fn is_experiment(result: &ResultFile) -> bool {
    !result.comparisons.is_empty()
        || result.sweep.is_some()
        || result.search.is_some()
        || result.explanation.is_some()
}

/// The runs that the answer speaks of. An explanation also makes runs for a baseline,
/// and a search overloads the target on purpose.
pub fn subjects(result: &ResultFile) -> Vec<&Run> {
    let is_baseline = |run: &Run| {
        result.explanation.is_some() && run.labels.get(AGAINST).is_some_and(|what| what != "real")
    };
    let answer = result.search.as_ref().and_then(|search| search.rate);
    let is_overload = |run: &Run| {
        run.plan
            .load
            .rate
            .zip(answer)
            .is_some_and(|(rate, answer)| rate > answer)
    };
    result
        .runs
        .iter()
        .filter(|run| !is_baseline(run) && !is_overload(run))
        .collect()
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

#[derive(Clone, Copy)]
pub enum Answer<'a> {
    Comparisons(&'a [Comparison]),
    Sweep(&'a Sweep),
    Search(&'a Search),
    Explanation(&'a Explanation),
}

/// Each answer that the result holds, with its description.
pub fn sections(result: &ResultFile) -> Vec<(Answer<'_>, Section)> {
    let answers = [
        (!result.comparisons.is_empty()).then_some(Answer::Comparisons(&result.comparisons)),
        result.sweep.as_ref().map(Answer::Sweep),
        result.search.as_ref().map(Answer::Search),
        result.explanation.as_ref().map(Answer::Explanation),
    ];
    let describe = |answer| {
        let mut section = match answer {
            Answer::Comparisons(all) => comparisons(all, &result.differences),
            Answer::Sweep(found) => sweep(found),
            Answer::Search(found) => search(found),
            Answer::Explanation(found) => explanation(found),
        };
        section.verdicts.extend(unfinished(&result.runs));
        let shared = setup::shared_facts(&subjects(result));
        section
            .blocks
            .splice(..0, (!shared.0.is_empty()).then_some(Block::Facts(shared)));
        (answer, section)
    };
    answers.into_iter().flatten().map(describe).collect()
}

fn unfinished(runs: &[Run]) -> Vec<Text> {
    let mut texts = Vec::new();
    let failed: Vec<_> = runs
        .iter()
        .filter(|run| run.status == Status::Failed && !run.unsupported)
        .collect();
    if let Some(first) = failed.first() {
        let cause = first
            .failure
            .as_deref()
            .map(|cause| format!(": {cause}"))
            .unwrap_or_default();
        texts.push(Tone::Bad.of(format!(
            "{} of {} failed{cause}",
            failed.len(),
            plural(runs.len() as u64, "run")
        )));
    }
    if runs.iter().any(|run| run.status == Status::Interrupted) {
        texts.push(Tone::Caution.of("Interrupted: this covers only the part that ran."));
    }
    texts
}

pub fn metric_name(comparison: &Comparison) -> &str {
    if comparison.metric == "ops_per_second" {
        "throughput"
    } else {
        &comparison.metric
    }
}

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

pub fn interval(low: Option<f64>, high: Option<f64>, write: fn(f64) -> String) -> String {
    low.zip(high).map_or(UNKNOWN.into(), |(low, high)| {
        format!("{}–{}", write(low), write(high))
    })
}

fn comparisons(all: &[Comparison], differences: &[Difference]) -> Section {
    let mut section = Section::new("Comparison");
    for pair in by_pair(all) {
        for test in distinct(pair.iter().map(|one| &one.name)) {
            let metrics: Vec<_> = pair
                .iter()
                .copied()
                .filter(|one| one.name == *test)
                .collect();
            section.verdicts.push(comparison_verdict(&metrics));
        }
        let first = pair[0];
        let mut sides = Facts::default();
        sides.add("baseline", first.baseline.as_str());
        sides.add("candidate", first.candidate.as_str());
        section.facts(sides);
        section.table(comparison_table(&pair));
        section.paragraph(Tone::Faint.of(comparison_key(&pair)));
    }
    let sides = distinct(
        differences
            .iter()
            .flat_map(|difference| &difference.values)
            .map(|(side, _)| side),
    );
    let columns = sides.iter().map(|side| Role::Words.column(side));
    let mut table = Table::new(
        [Role::Key.column("setting that differs")]
            .into_iter()
            .chain(columns),
    );
    for difference in differences {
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
    section.table(table);
    section
}

fn comparison_verdict(metrics: &[&Comparison]) -> Text {
    let finding = |one: &&Comparison| match (one.verdict, one.ratio) {
        (Verdict::Better | Verdict::Worse, Some(ratio)) => {
            format!(
                "{} {} ({})",
                metric_name(one),
                one.verdict,
                figures::change(ratio)
            )
        }
        (Verdict::Same, _) => format!("{} the same", metric_name(one)),
        (verdict, _) => format!("{} {verdict}", metric_name(one)),
    };
    let has = |verdict| metrics.iter().any(|one| one.verdict == verdict);
    let tone = match (has(Verdict::Better), has(Verdict::Worse)) {
        (true, false) => Tone::Good,
        (false, true) => Tone::Bad,
        (false, false) if !has(Verdict::Inconclusive) => Tone::Strong,
        _ => Tone::Caution,
    };
    let findings: Vec<_> = metrics.iter().map(finding).collect();
    let Comparison {
        name,
        candidate,
        baseline,
        ..
    } = metrics[0];
    let test = if is_named_by_sides(metrics[0]) {
        String::new()
    } else {
        format!("{name}, ")
    };
    tone.of(format!(
        "{test}{candidate} against {baseline}: {}.",
        findings.join(", ")
    ))
}

/// Whether the test's name is only "BASELINE vs CANDIDATE", as when phases are compared.
fn is_named_by_sides(one: &Comparison) -> bool {
    one.name == format!("{} vs {}", one.baseline, one.candidate)
}

fn comparison_table(pair: &[&Comparison]) -> Table {
    let hidden = usize::from(pair.iter().copied().all(is_named_by_sides));
    let keys = ["test", "metric"]
        .map(|title| Role::Key.column(title))
        .into_iter()
        .skip(hidden);
    let values =
        ["baseline", "candidate", "ratio", "95% interval"].map(|title| Role::Figure.column(title));
    let mut table = Table::new(keys.chain(values).chain([Role::Words.column("verdict")]));
    for one in pair {
        let write = if one.metric == "ops_per_second" {
            figures::rate
        } else {
            figures::latency
        };
        let is_vague = one.low < Some(0.001) && one.high > Some(1000.0);
        let row = [
            one.name.as_str().into(),
            if one.metric == "ops_per_second" {
                "ops/s"
            } else {
                &one.metric
            }
            .into(),
            write(one.baseline_value).into(),
            write(one.candidate_value).into(),
            or_unknown(one.ratio, ratio).into(),
            if is_vague {
                "too wide".into()
            } else {
                interval(one.low, one.high, ratio).into()
            },
            verdict_tone(one.verdict).of(one.verdict.name()),
        ];
        table.row(row.into_iter().skip(hidden));
    }
    table
}

fn trials(counts: impl Iterator<Item = u32> + Clone) -> String {
    match (counts.clone().min().unwrap_or(0), counts.max().unwrap_or(0)) {
        (fewest, most) if fewest == most => plural(most, "trial"),
        (fewest, most) => format!("{fewest} to {most} trials"),
    }
}

fn comparison_key(pair: &[&Comparison]) -> String {
    let mut key = format!(
        "Figures are geometric means of {} a side, and the ratio is the candidate over the baseline. \
         The verdict \"same\" means within {}.",
        trials(pair.iter().map(|one| one.trials)),
        crate::plan::units::percent(pair[0].tolerance)
    );
    let has_tests = pair.iter().any(|one| one.name != pair[0].name);
    let needs: Vec<_> = (pair
        .iter()
        .filter(|one| one.verdict == Verdict::Inconclusive))
    .filter_map(|one| {
        let test = if has_tests {
            format!("{} ", one.name)
        } else {
            String::new()
        };
        Some(format!(
            "{} for {test}{}",
            plural(one.trials_needed?, "trial"),
            metric_name(one)
        ))
    })
    .collect();
    if !needs.is_empty() {
        key += &format!(" To settle the rest would take about {}.", needs.join(", "));
    }
    key
}

pub fn label<'a>(cell: &'a Cell, axis: &str) -> &'a str {
    cell.labels.get(axis).map_or("", String::as_str)
}

fn sweep(sweep: &Sweep) -> Section {
    let axes: Vec<_> = sweep.axes.iter().map(|axis| axis.name.as_str()).collect();
    let title = if axes.is_empty() {
        "Repeated trials".into()
    } else {
        format!("Sweep of {}", axes.join(" by "))
    };
    let mut section = Section::new(title);
    section.verdicts = findings(&sweep.findings);
    for (test, cells) in sweep.tests() {
        let each = if cells.len() > 1 { " a row" } else { "" };
        let key = match cells
            .iter()
            .find(|cell| cell.best)
            .map(|best| best.meets_requirements)
        {
            Some(Some(_)) => "; ► marks the fastest that meets the requirements",
            Some(None) => "; ► marks the fastest",
            None => "",
        };
        section.paragraph(
            format!(
                "{test}, {}{each}{key}",
                trials(cells.iter().map(|cell| cell.trials))
            )
            .into(),
        );
        section.table(sweep_table(&axes, &cells));
    }
    if sweep
        .cells
        .iter()
        .any(|cell| cell.meets_requirements.is_some() && cell.trials > 1)
    {
        section.paragraph(
            Tone::Faint
                .of("Latencies pool a row's trials, but each trial must meet the requirements."),
        );
    }
    section
}

fn sweep_table(axes: &[&str], cells: &[&Cell]) -> Table {
    let has_intervals = cells.iter().any(|cell| cell.low.is_some());
    let (has_ratios, has_failures) = (cells.len() > 1, cells.iter().any(|cell| cell.failed > 0));
    let has_gates = cells.iter().any(|cell| cell.meets_requirements.is_some());
    let titles = [
        ("ops/s", true),
        ("95% interval", has_intervals),
        ("vs first", has_ratios),
        ("not ok", has_failures),
        ("required", has_gates),
    ];
    let mut columns: Vec<_> = axes.iter().map(|axis| Role::Key.column(axis)).collect();
    columns.extend(
        titles
            .iter()
            .filter(|(_, is_shown)| *is_shown)
            .map(|(title, _)| Role::Figure.column(title)),
    );
    let mut table = Table::new(columns.into_iter().chain(LatencyColumns::SPAN.columns()));
    for (index, cell) in cells.iter().enumerate() {
        let mut row: Vec<Text> = axes.iter().map(|axis| label(cell, axis).into()).collect();
        let rate = figures::rate(cell.ops_per_second);
        let change = if index == 0 {
            String::new()
        } else {
            or_unknown(cell.ratio_to_first, figures::change)
        };
        row.push(if cell.best {
            Tone::Good.of(format!("► {rate}"))
        } else {
            rate.into()
        });
        row.extend(has_intervals.then(|| interval(cell.low, cell.high, figures::compact).into()));
        row.extend(has_ratios.then(|| change.into()));
        row.extend(has_failures.then(|| failures(cell.failed)));
        let gate = |met| Tone::passing(met).of(if met { "met" } else { "NOT MET" });
        row.extend(has_gates.then(|| cell.meets_requirements.map_or("".into(), gate)));
        table.row(
            row.into_iter()
                .chain(LatencyColumns::SPAN.cells(&cell.latency_us)),
        );
    }
    table
}

/// From the lowest rate to the highest, each with its number in the order tried.
fn steps_by_rate(search: &Search) -> Vec<(usize, &SearchStep)> {
    let mut steps: Vec<_> = (1..).zip(&search.steps).collect();
    steps.sort_by(|(_, a), (_, b)| a.rate.total_cmp(&b.rate));
    steps
}

/// The last step at each rate, from the lowest rate to the highest.
pub fn last_steps(search: &Search) -> Vec<&SearchStep> {
    let steps = steps_by_rate(search);
    steps
        .chunk_by(|(_, a), (_, b)| a.rate == b.rate)
        .filter_map(|same| Some(same.last()?.1))
        .collect()
}

/// The requirements that set a limit on latency.
pub fn latency_limits(search: &Search) -> Vec<Requirement> {
    let requirements = search
        .requirements
        .iter()
        .filter_map(|text| text.parse::<Requirement>().ok());
    requirements
        .filter(|requirement| requirement.metric.is_latency())
        .collect()
}

/// The name of the statistic that a search limits; p99 if it limits none that a summary holds.
pub fn limited_statistic(search: &Search) -> &'static str {
    let name = match latency_limits(search).first().map(|limit| limit.metric) {
        Some(Metric::Percentile(100.0)) => "max".into(),
        Some(Metric::Percentile(percentile)) if percentile > 50.0 => format!("p{percentile}"),
        Some(Metric::Mean) => "mean".into(),
        _ => String::new(),
    };
    statistics(&Summary::default())
        .into_iter()
        .map(|(known, _)| known)
        .find(|known| *known == name)
        .unwrap_or("p99")
}

fn search(search: &Search) -> Section {
    let requirements = search.requirements.join(" and ");
    let mut section = Section::new(format!("Search for the highest rate with {requirements}"));
    let tone = match search.rate {
        None => Tone::Bad,
        Some(_) if search.generator_bound => Tone::Caution,
        Some(_) => Tone::Good,
    };
    section.verdicts.push(tone.of(match search.rate {
        _ if !search.conclusion.is_empty() => search.conclusion.clone(),
        Some(_) => format!(
            "The highest rate that passed is {}.",
            figures::throughput(search.rate)
        ),
        None => "No rate passed.".into(),
    }));
    let mut columns = vec![
        Role::Key.column("rate"),
        Role::Figure.column("step"),
        Role::Figure.column("achieved"),
    ];
    let latencies = LatencyColumns {
        always: &["p50", "p99", limited_statistic(search), "max"],
        ..LatencyColumns::SPAN
    };
    columns.extend(latencies.columns());
    let mut table = Table::new(columns.into_iter().chain([Role::Words.column("result")]));
    for (number, step) in steps_by_rate(search) {
        let mut row = vec![
            figures::rate(Some(step.rate)).into(),
            number.to_string().into(),
        ];
        row.push(figures::rate(step.ops_per_second).into());
        row.extend(latencies.cells(&step.latency_us));
        let outcome = if step.passed { "pass" } else { "FAIL" };
        row.push(Tone::passing(step.passed).of(format!(
            "{outcome}{}",
            if step.confirming { " (repeat)" } else { "" }
        )));
        table.row(row);
    }
    section.table(table);
    section.paragraph(Tone::Faint.of(
        "Latencies are of successes. Against the limit, an operation that failed, was lost or was unsent \
         counts as infinitely slow. A step that falls short of its rate fails too.",
    ));
    section
}

pub fn level_name(level: &Level) -> String {
    format!("{}×{}", level.connections, level.pipeline)
}

fn explanation(explanation: &Explanation) -> Section {
    let mut section = Section::new(format!("Where the time of one {} goes", explanation.name));
    section.verdicts = findings(&explanation.findings);
    let levels = &explanation.levels;
    let columns = levels
        .iter()
        .map(|level| Role::Figure.column(level_name(level)));
    let mut table = Table::new(
        [Role::Key.column("connections×pipeline")]
            .into_iter()
            .chain(columns),
    );
    let mut add = |name: Text, cell: &dyn Fn(&Level) -> Text| {
        table.row([name].into_iter().chain(levels.iter().map(cell)))
    };
    for name in distinct(
        levels
            .iter()
            .flat_map(|level| &level.parts)
            .map(|part| &part.name),
    ) {
        let part = |level: &Level| level.parts.iter().find(|part| part.name == *name).cloned();
        let mark = if levels.iter().filter_map(part).all(|part| part.measured) {
            ""
        } else {
            " Δ"
        };
        add(format!("{name}{mark}").into(), &|level| {
            part(level).map_or(Tone::Faint.of("-"), |part| figures::latency(part.us).into())
        });
    }
    add(Tone::Strong.of("total"), &|level| {
        Tone::Strong.of(figures::latency(level.total_us))
    });
    add("by the server's account".into(), &|level| {
        figures::latency(level.server_reported_us).into()
    });
    add("ops/s".into(), &|level| {
        figures::rate(level.ops_per_second).into()
    });
    section.table(table);
    section.paragraph(Tone::Faint.of(
        "Mean times. Those marked Δ are differences between measurements, and carry the noise of both; the \
         others are measured. The server's account is of the command's work alone.",
    ));
    section
}
