//! Charts of searches, which plot the figure that decides each step against the rate or value that it tried.

use super::chart::{Chart, Coordinates, colour};
use super::scale::{MEBIBYTE, Scale};
use crate::report::describe::answers::search::{Curve, last_steps, tried};
use crate::report::describe::pairs;
use crate::report::figures;
use crate::results::answers::{Figure, SearchStep, Unit};
use crate::results::{ResultFile, Search};

pub fn of_searches(result: &ResultFile) -> Vec<Chart> {
    let searches: Vec<_> = result
        .searches()
        .filter(|search| !search.steps.is_empty())
        .collect();
    let Some(best) = searches.first() else {
        return Vec::new();
    };
    let deciding = Curve::of(best);
    let mut charts = vec![chart(&searches, &deciding)];
    if deciding.figure != Figure::Throughput {
        let throughput = Curve {
            name: "throughput",
            figure: Figure::Throughput,
            limits: Vec::new(),
        };
        charts.push(chart(&searches, &throughput));
    }
    charts
}

/// The title of the x axis, and the number by which the search's values are divided for it, such as the bytes in a MiB.
fn x_axis(search: &Search) -> (String, f64) {
    let is_large = search.steps.iter().any(|step| step.tried() >= MEBIBYTE);
    match (&search.option, search.unit) {
        (None, _) => ("rate asked for, in operations a second".into(), 1.0),
        (Some(option), Some(Unit::Bytes)) if is_large => (format!("{option}, in MiB"), MEBIBYTE),
        (Some(option), Some(Unit::Bytes)) => (format!("{option}, in bytes"), 1.0),
        (Some(option), Some(Unit::Seconds)) => (format!("{option}, in seconds"), 1.0),
        (Some(option), _) => (option.clone(), 1.0),
    }
}

fn chart(searches: &[&Search], curve: &Curve) -> Chart {
    let best = searches[0];
    let (x_title, unit) = x_axis(best);
    let steps = || searches.iter().flat_map(|search| last_steps(search));
    // A lone search has room for a second line: the median, or the rate that was asked for.
    let (second_name, second_value): (_, fn(&SearchStep) -> Option<f64>) = match curve.figure {
        Figure::P99 if searches.len() == 1 => ("p50", |step| step.latency_us.p50),
        Figure::Throughput if searches.len() == 1 => ("asked for", |step| step.rate),
        _ => ("", |_| None),
    };
    let values = steps()
        .flat_map(|step| [curve.value_at(step), second_value(step)])
        .flatten();
    let values = values.chain(curve.limits.iter().map(|(limit, _)| *limit));
    let (what, y) = match curve.figure {
        Figure::HitRate => ("Hit rate", Scale::shares()),
        Figure::Recall => ("Recall", Scale::recalls(values)),
        Figure::Throughput => ("Throughput", Scale::linear(values, figures::compact)),
        _ => ("Latency", Scale::latency(values)),
    };
    let title = match &best.option {
        Some(option) => format!("{what} against {option}"),
        None => format!("{what} in the last step at each rate"),
    };
    let x = Scale::linear(steps().map(|step| step.tried() / unit), figures::compact);
    let mut chart = Chart::new(&title, &x_title, x, y);
    if let Some(answer) = best.answer() {
        let label = if best.option.is_some() {
            tried(best, answer)
        } else {
            figures::throughput(best.rate)
        };
        chart.vertical_rule(answer / unit, &label);
    }
    for (limit, words) in &curve.limits {
        chart.horizontal_rule(*limit, words);
    }
    let point = |step: &SearchStep, value: Option<f64>| -> Option<Coordinates> {
        Some((step.tried() / unit, value?))
    };
    if steps().any(|step| second_value(step).is_some()) {
        chart.line("quiet", steps().map(|step| point(step, second_value(step))));
        chart.add_to_legend("quiet", second_name);
    }
    for (index, search) in searches.iter().enumerate() {
        let steps = last_steps(search);
        let points = steps.iter().map(|step| point(step, curve.value_at(step)));
        chart.line(&colour(index), points);
        if search.labels.is_empty() {
            chart.add_to_legend(&colour(index), curve.name);
        } else {
            chart.add_to_legend(&colour(index), &pairs(&search.labels));
        }
    }
    for step in steps() {
        let Some(point) = point(step, curve.value_at(step)) else {
            continue;
        };
        let (class, word) = if step.passed {
            ("good", "passed")
        } else {
            ("bad hollow", "failed")
        };
        let figure = figures::of(curve.figure, Some(point.1));
        let tried = tried(best, step.tried());
        let tip = format!("{tried} {word}: {} {figure}", curve.name);
        chart.dot(class, point, &tip);
        chart.add_to_legend(&format!("round {class}"), word);
    }
    chart
}
