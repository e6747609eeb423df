//! Charts of comparisons and explanations.

use super::chart::{Chart, colour};
use super::run_charts::percentiles;
use super::scale::Scale;
use super::search_charts::of_searches;
use super::sweep_charts::of_sweep;
use crate::report::describe::answers::comparison::{by_pair, ratio, verdict_tone};
use crate::report::describe::answers::explanation::level_name;
use crate::report::describe::answers::side_names::SideNames;
use crate::report::describe::answers::{Answer, interval, suite};
use crate::report::describe::distinct;
use crate::report::figures::{self, or_unknown};
use crate::results::Measured;
use crate::results::labels::SIDE;
use crate::results::{Comparison, Explanation, Latencies, ResultFile, Run};

pub fn of_answer(answer: Answer, result: &ResultFile) -> Vec<Chart> {
    match answer {
        Answer::Comparisons(all) if result.is_suite() => {
            let pairs = by_pair(all).into_iter().map(|pair| suite::deciding(&pair));
            // Nearly every name begins alike, and there is little room.
            let label = |one: &Comparison| one.name.trim_start_matches("memtier_benchmark-").into();
            pairs
                .filter(|rows| !rows.is_empty())
                .map(|rows| intervals(&rows, &SideNames::of(all), label))
                .collect()
        }
        Answer::Comparisons(all) => {
            let names = SideNames::of(all);
            let mut charts: Vec<_> = by_pair(all)
                .iter()
                .map(|pair| intervals(pair, &names, |one| format!("{} {}", one.name, one.title())))
                .collect();
            for test in distinct(all.iter().map(|one| one.name.as_str())) {
                let sides = sides(&result.runs, test, &names);
                charts.extend(
                    [trials(test, &sides), pooled(test, &sides)]
                        .into_iter()
                        .flatten(),
                );
            }
            charts
        }
        Answer::Sweep(sweep) => of_sweep(sweep),
        Answer::Searches => of_searches(result),
        Answer::Explanation(explanation) => vec![shares(explanation)],
    }
}

fn intervals(pair: &[&Comparison], sides: &SideNames, label: fn(&Comparison) -> String) -> Chart {
    let margin = 1.0 + pair[0].tolerance;
    let ends = pair
        .iter()
        .flat_map(|one| [one.ratio, one.low, one.high])
        .flatten();
    let names: Vec<_> = pair.iter().map(|one| label(one)).collect();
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
    chart.key("tolerance", "within the tolerance");
    chart.upright(1.0, "no change");
    for (row, one) in pair.iter().enumerate() {
        let class = super::class(verdict_tone(one.verdict));
        if let Some((low, high)) = one.low.zip(one.high) {
            chart.whisker(class, (low, row as f64), (high, row as f64));
        }
        if let Some(value) = one.ratio {
            let tip = format!("{} ({})", ratio(value), interval(one.low, one.high, ratio));
            chart.dot(class, (value, row as f64), &tip);
        }
        chart.note(class, row, one.verdict.name());
    }
    chart
}

type Side<'a> = (&'a str, Vec<Measured<'a>>);

fn sides<'a>(runs: &'a [Run], test: &str, short: &'a SideNames) -> Vec<Side<'a>> {
    // Tests that were matched by position are named "A vs B".
    let is_of_test =
        |run: &Run| run.name == test || test.split(" vs ").any(|name| name == run.name);
    let own = |run: &'a Run| {
        let is_group = |group: &Measured| {
            group.name() == test || test == format!("{}: {}", run.name, group.name())
        };
        let own = run
            .named_groups()
            .find(is_group)
            .or(is_of_test(run).then_some(run.whole()))?;
        Some((run.labels.get(SIDE)?, own))
    };
    let runs = || runs.iter().filter(|run| run.is_sample()).filter_map(own);
    let of_side = |name| {
        runs()
            .filter(|&(side, _)| side == name)
            .map(|(_, run)| run)
            .collect()
    };
    let names = distinct(runs().map(|(side, _)| side)).into_iter();
    names
        .map(|name| (short.short(name), of_side(name)))
        .collect()
}

/// Shows the noise and the drift that the intervals allow for.
fn trials(test: &str, sides: &[Side]) -> Option<Chart> {
    let numbers: Vec<_> = (1..=sides.iter().map(|(_, runs)| runs.len()).max()?)
        .map(|n| n.to_string())
        .collect();
    let rates = sides
        .iter()
        .flat_map(|(_, runs)| runs)
        .filter_map(|run| run.ops_per_second);
    let title = format!("{test}: operations a second in each trial");
    let mut chart = Chart::new(
        &title,
        "trial",
        Scale::categories(&numbers),
        Scale::linear(rates, figures::compact),
    );
    for (index, (name, runs)) in sides.iter().enumerate() {
        let points = runs
            .iter()
            .enumerate()
            .map(|(trial, run)| Some((trial as f64, run.ops_per_second?)));
        chart.line(&colour(index), points.clone());
        for point in points.flatten() {
            chart.dot(
                &colour(index),
                point,
                &format!("{name}: {}", figures::throughput(Some(point.1))),
            );
        }
        chart.key(&colour(index), name);
    }
    Some(chart)
}

fn pooled(test: &str, sides: &[Side]) -> Option<Chart> {
    let pool = |(name, runs): &Side| {
        let mut all = Latencies::default();
        runs.iter()
            .filter_map(|run| run.latencies().ok())
            .for_each(|one| all.add(&one));
        (name.to_string(), all)
    };
    percentiles(
        &format!("{test}: latency by percentile, over all trials"),
        sides.iter().map(pool).collect(),
    )
}

fn shares(explanation: &Explanation) -> Chart {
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
        let whole = lengths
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
            let class = colour(
                parts
                    .iter()
                    .position(|name| **name == part.name)
                    .unwrap_or(0),
            );
            let to = from + length / whole * 100.0;
            let how = if part.measured {
                "measured"
            } else {
                "a difference"
            };
            chart.bar(
                &class,
                row,
                (from, to),
                0.7,
                &format!("{}: {} ({how})", part.name, figures::time(length)),
            );
            from = to;
        }
        chart.note("", row, &or_unknown(level.total_us, figures::time));
    }
    for (index, name) in parts.iter().enumerate() {
        chart.key(&format!("block {}", colour(index)), name);
    }
    chart
}
