//! Charts of comparisons and explanations.

use super::chart::{Chart, colour};
use super::history_charts::{of_bisect, of_trend};
use super::run_charts::percentiles;
use super::scale::Scale;
use super::search_charts::of_searches;
use super::sweep_charts::of_sweep;
use crate::report::describe::answers::comparison::{by_pair, ratio};
use crate::report::describe::answers::explanation::level_name;
use crate::report::describe::answers::side_names::SideNames;
use crate::report::describe::answers::{ExperimentAnswer, interval, suite, verdict_tone};
use crate::report::describe::distinct;
use crate::report::figures::{self, or_unknown};
use crate::results::labels::SIDE;
use crate::results::{Comparison, Explanation, Latencies, Measured, ResultFile, Run};

pub fn of_answer(answer: ExperimentAnswer, result: &ResultFile) -> Vec<Chart> {
    match answer {
        ExperimentAnswer::Check(_) => Vec::new(),
        ExperimentAnswer::Bisect(bisect) => Vec::from_iter(of_bisect(bisect)),
        ExperimentAnswer::Trend(trend) => of_trend(trend),
        ExperimentAnswer::Comparisons(all) if result.is_suite() => {
            let pairs = by_pair(all).into_iter().map(|pair| suite::deciding(&pair));
            // Nearly every specification's name has this prefix, and the chart has little room.
            let label = |comparison: &Comparison| {
                comparison
                    .name
                    .trim_start_matches("memtier_benchmark-")
                    .into()
            };
            pairs
                .filter(|rows| !rows.is_empty())
                .map(|rows| intervals(&rows, &SideNames::of(all), label))
                .collect()
        }
        ExperimentAnswer::Comparisons(all) => {
            let names = SideNames::of(all);
            let mut charts: Vec<_> = by_pair(all)
                .iter()
                .map(|pair| {
                    intervals(pair, &names, |comparison| {
                        format!("{} {}", comparison.name, comparison.title())
                    })
                })
                .collect();
            let judged_runs = result.judged_runs();
            for test in distinct(all.iter().map(|comparison| comparison.name.as_str())) {
                let sides = sides(&judged_runs, test, &names);
                charts.extend(
                    [trials(test, &sides), pooled_latency(test, &sides)]
                        .into_iter()
                        .flatten(),
                );
            }
            charts
        }
        ExperimentAnswer::Sweep(sweep) => of_sweep(sweep),
        ExperimentAnswer::Searches => of_searches(result),
        ExperimentAnswer::Explanation(explanation) => vec![time_shares(explanation)],
    }
}

/// A chart of each row's ratio and confidence interval, for one baseline and one candidate.
fn intervals(pair: &[&Comparison], sides: &SideNames, label: fn(&Comparison) -> String) -> Chart {
    let margin = 1.0 + pair[0].tolerance;
    let ends = pair
        .iter()
        .flat_map(|comparison| [comparison.ratio, comparison.low, comparison.high])
        .flatten();
    let names: Vec<_> = pair.iter().map(|comparison| label(comparison)).collect();
    let title = format!(
        "{} over {}",
        sides.short(&pair[0].candidate),
        sides.short(&pair[0].baseline)
    );
    let x = Scale::ratios(ends.chain([margin]));
    let mut chart = Chart::rows(
        &title,
        "ratio, with its 95% interval",
        x,
        &names,
        "inconclusive".len(),
    );
    chart.band(
        "tolerance",
        (1.0 - pair[0].tolerance, margin),
        "within the tolerance",
    );
    chart.add_to_legend("tolerance", "within the tolerance");
    chart.vertical_rule(1.0, "no change");
    for (row, comparison) in pair.iter().enumerate() {
        let class = super::class(verdict_tone(comparison.verdict));
        if let Some((low, high)) = comparison.low.zip(comparison.high) {
            chart.whisker(class, (low, row as f64), (high, row as f64));
        }
        if let Some(value) = comparison.ratio {
            let tip = format!(
                "{} ({})",
                ratio(value),
                interval(comparison.low, comparison.high, ratio)
            );
            chart.dot(class, (value, row as f64), &tip);
        }
        chart.note(class, row, comparison.verdict.name());
    }
    chart
}

/// The short name of one side of a comparison, and the figures of each of its trials.
type SideTrials<'a> = (&'a str, Vec<Measured<'a>>);

/// Finds the complete trials of `test` on each side.
fn sides<'a>(runs: &'a [Run], test: &str, names: &'a SideNames) -> Vec<SideTrials<'a>> {
    let mut sides: Vec<SideTrials> = Vec::new();
    for run in runs.iter().filter(|run| run.is_sample()) {
        let (Some(side), Some(trial)) = (run.labels.get(SIDE), figures_of_test(run, test)) else {
            continue;
        };
        let side = names.short(side);
        match sides.iter_mut().find(|(name, _)| *name == side) {
            Some((_, trials)) => trials.push(trial),
            None => sides.push((side, vec![trial])),
        }
    }
    sides
}

/// The named group or the total of `run` that a comparison calls `test`, if there is one.
fn figures_of_test<'a>(run: &'a Run, test: &str) -> Option<Measured<'a>> {
    let is_group = |name| test == name || test == format!("{}: {name}", run.name);
    // Tests that were matched by position are named "A vs B".
    let is_total = run.name == test || test.split(" vs ").any(|name| name == run.name);
    let group = run.named_groups().find(|group| is_group(group.name()));
    group.or(is_total.then_some(run.measured_total()))
}

/// A chart of each trial's throughput, which shows the noise and the drift that the intervals allow for.
fn trials(test: &str, sides: &[SideTrials]) -> Option<Chart> {
    let numbers: Vec<_> = (1..=sides.iter().map(|(_, trials)| trials.len()).max()?)
        .map(|n| n.to_string())
        .collect();
    let rates = sides
        .iter()
        .flat_map(|(_, trials)| trials)
        .filter_map(|measured| measured.ops_per_second);
    let title = format!("{test}: operations a second in each trial");
    let mut chart = Chart::new(
        &title,
        "trial",
        Scale::categories(&numbers),
        Scale::linear(rates, figures::compact),
    );
    for (index, (name, trials)) in sides.iter().enumerate() {
        let points = trials
            .iter()
            .enumerate()
            .map(|(trial, measured)| Some((trial as f64, measured.ops_per_second?)));
        chart.line(&colour(index), points.clone());
        for point in points.flatten() {
            let tip = format!("{name}: {}", figures::throughput(Some(point.1)));
            chart.dot(&colour(index), point, &tip);
        }
        chart.add_to_legend(&colour(index), name);
    }
    Some(chart)
}

fn pooled_latency(test: &str, sides: &[SideTrials]) -> Option<Chart> {
    let pool = |(name, trials): &SideTrials| {
        let mut all = Latencies::default();
        for latencies in trials
            .iter()
            .filter_map(|measured| measured.latencies().ok())
        {
            all.add(&latencies);
        }
        (name.to_string(), all)
    };
    percentiles(
        &format!("{test}: latency by percentile, over all trials"),
        sides.iter().map(pool).collect(),
    )
}

/// A stacked bar for each level of concurrency, which shows where the time of a request goes.
fn time_shares(explanation: &Explanation) -> Chart {
    let levels = &explanation.levels;
    let names: Vec<_> = levels.iter().map(level_name).collect();
    let parts = distinct(
        levels
            .iter()
            .flat_map(|level| &level.parts)
            .map(|part| &part.name),
    );
    let x = Scale::up_to(100.0, |percent| format!("{percent:.0}%"));
    let mut chart = Chart::rows(
        "A request's time, by connections×pipeline",
        "share of the mean latency",
        x,
        &names,
        7,
    );
    for (row, level) in levels.iter().enumerate() {
        // Noise can make a difference negative, which has no length to draw.
        let lengths = level
            .parts
            .iter()
            .map(|part| part.us.unwrap_or(0.0).max(0.0));
        let total = lengths
            .clone()
            .sum::<f64>()
            .max(level.total_us.unwrap_or(0.0));
        let mut from = 0.0;
        for (part, length) in level
            .parts
            .iter()
            .zip(lengths)
            .filter(|(_, length)| *length > 0.0)
        {
            let index = parts.iter().position(|name| **name == part.name);
            let to = from + length / total * 100.0;
            let how = if part.measured {
                "measured"
            } else {
                "a difference"
            };
            let tip = format!("{}: {} ({how})", part.name, figures::time(length));
            chart.bar(&colour(index.unwrap_or(0)), row, (from, to), 0.7, &tip);
            from = to;
        }
        chart.note("", row, &or_unknown(level.total_us, figures::time));
    }
    for (index, name) in parts.iter().enumerate() {
        chart.add_to_legend(&format!("block {}", colour(index)), name);
    }
    chart
}
