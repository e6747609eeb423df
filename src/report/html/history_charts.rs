//! Charts of a bisect's steps, and of a trend's series over time.

use super::chart::{Chart, colour};
use super::scale::Scale;
use crate::plan::revision::short_id;
use crate::report::describe::answers::bisect::verdict_words;
use crate::report::describe::answers::comparison::ratio;
use crate::report::describe::answers::trend::{shown_series, time, value};
use crate::report::describe::answers::verdict_tone;
use crate::report::figures;
use crate::results::bisect::Bisect;
use crate::results::trend::{Series, Trend};

/// A series with more points than this is drawn as a line alone, or the page would be huge.
const MOST_DOTS: usize = 120;
/// An axis of ratios reaches at least this far, so that slight noise does not fill it.
const LEAST_REACH: f64 = 1.05;
/// The axis of a series that spans less than this many seconds shows times of day, and not dates.
const TWO_DAYS: f64 = 2.0 * 86_400.0;

/// A chart of each step's ratio to the good end, beside that of the bad end.
pub fn of_bisect(bisect: &Bisect) -> Option<Chart> {
    let loss = bisect.loss.as_ref().filter(|_| !bisect.steps.is_empty())?;
    let ratios = bisect.steps.iter().filter_map(|step| step.to_good);
    let ends = ratios.flat_map(|it| [it.low, it.high]).chain(loss.ratio);
    let names: Vec<_> = bisect
        .steps
        .iter()
        .map(|step| short_id(&step.commit).into())
        .collect();
    let title = format!("{} of {} in each step", loss.title(), loss.name);
    let x_title = "ratio to the good end, with its 95% interval";
    let mut chart = Chart::rows(
        &title,
        x_title,
        Scale::ratios(ends),
        &names,
        "does not build".len(),
    );
    chart.vertical_rule(1.0, "good");
    chart.vertical_rule(loss.ratio?, "bad");
    for (row, step) in bisect.steps.iter().enumerate() {
        let (tone, words) = verdict_words(step.verdict);
        let class = super::class(tone);
        if let Some(to_good) = step.to_good {
            chart.whisker(class, (to_good.low, row as f64), (to_good.high, row as f64));
            chart.dot(class, (to_good.ratio, row as f64), &ratio(to_good.ratio));
        }
        chart.note(class, row, words);
    }
    Some(chart)
}

pub fn of_trend(trend: &Trend) -> Vec<Chart> {
    let shown = shown_series(trend).into_iter();
    shown
        .filter_map(|(index, series)| of_series(trend, index, series))
        .collect()
}

fn of_series(trend: &Trend, index: usize, series: &Series) -> Option<Chart> {
    let points = &series.points;
    let span = points.last()?.started_at - points.first()?.started_at;
    let pattern = if span < TWO_DAYS { "%H:%M" } else { "%b %-d" };
    let dates: Vec<_> = points
        .iter()
        .map(|point| time(point.started_at, pattern))
        .collect();
    let values = points.iter().map(|point| point.value);
    let (y, subject) = match &series.baseline {
        Some(baseline) => (
            Scale::ratios(values.chain([LEAST_REACH])),
            format!(" over {baseline}"),
        ),
        None if series.figure().ratio_offset().is_some() => (
            Scale::linear(values, |it| figures::compact_of(series.figure(), it)),
            String::new(),
        ),
        None => (
            Scale::around(values, |it| figures::compact_of(series.figure(), it)),
            String::new(),
        ),
    };
    let title = format!("{}: {}{subject}", series.name, series.figure().title());
    let mut chart = Chart::new(
        &title,
        "results in order of time (UTC)",
        Scale::categories(&dates),
        y,
    );
    let places = || (0..).map(f64::from).zip(points);
    let levels = places().flat_map(|(x, point)| [(x - 0.5, point.level), (x + 0.5, point.level)]);
    if series.noise.is_some() {
        chart.line("quiet", levels.map(Some));
        chart.add_to_legend("quiet", "level between changes");
    }
    chart.line(
        &colour(0),
        places().map(|(x, point)| Some((x, point.value))),
    );
    chart.add_to_legend(&colour(0), "each result");
    for (x, point) in places() {
        let change = trend
            .changes_of(index)
            .find(|change| change.file == point.file);
        let commit = point
            .commit
            .as_deref()
            .map_or(String::new(), |id| format!(", commit {}", short_id(id)));
        let tip = format!("{}{commit}: {}", point.file, value(series, point.value));
        if let Some(change) = change {
            chart.dot(
                super::class(verdict_tone(change.verdict)),
                (x, point.value),
                &tip,
            );
            chart.label_band(
                x,
                &format!("{} {}", figures::change(change.ratio), change.cause),
            );
        } else if points.len() <= MOST_DOTS {
            chart.dot(&colour(0), (x, point.value), &tip);
        }
    }
    Some(chart)
}
