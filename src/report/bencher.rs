//! Writes a result in version 0 of the Bencher Metric Format: an object of benchmarks, each an object of measures with
//! their values.
//!
//! Bencher has the measures `throughput`, in operations a second, and `latency`, in nanoseconds. It makes any other when
//! it first sees it, so the others carry their units in their names.

use std::collections::BTreeMap;

use serde::Serialize;

use super::describe::pairs;
use super::escape_controls;
use crate::error::{Result, failed};
use crate::results::ResultFile;
use crate::results::answers::Figure;
use crate::results::readings::{FAILURE_GAP, Reading};

#[derive(Serialize)]
struct Metric {
    value: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    lower_value: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    upper_value: Option<f64>,
}

#[derive(Default, Serialize)]
struct Benchmarks(BTreeMap<String, BTreeMap<String, Metric>>);

impl Benchmarks {
    /// Adds a figure, unless it could show less work as a gain. Throughput counts only successes, so it cannot.
    fn add_reading(&mut self, reading: &Reading) {
        let Reading { name, figure, .. } = reading;
        if *figure == Figure::Throughput {
            self.add(name, "failed-share".into(), reading.failed, None);
        }
        let has_failures = reading.unplanned_failures() > FAILURE_GAP;
        if reading.is_withheld() || (has_failures && *figure != Figure::Throughput) {
            return;
        }
        self.add_figure(name, *figure, reading.value, reading.range);
        if let Some((row, _)) = reading.compared
            && let Some(ratio) = row.ratio
        {
            self.add_ratio(name, *figure, ratio, row.low.zip(row.high));
        }
    }

    fn add(&mut self, benchmark: &str, measure: String, value: f64, bounds: Option<(f64, f64)>) {
        if value.is_finite() {
            let (lower_value, upper_value) = bounds.unzip();
            let measures = self.0.entry(escape_controls(benchmark)).or_default();
            measures.insert(
                measure,
                Metric {
                    value,
                    lower_value,
                    upper_value,
                },
            );
        }
    }

    fn add_figure(
        &mut self,
        benchmark: &str,
        figure: Figure,
        value: f64,
        bounds: Option<(f64, f64)>,
    ) {
        let (measure, factor) = measure(figure);
        let bounds = bounds.map(|(low, high)| (low * factor, high * factor));
        self.add(benchmark, measure, value * factor, bounds);
    }

    fn add_ratio(
        &mut self,
        benchmark: &str,
        figure: Figure,
        ratio: f64,
        bounds: Option<(f64, f64)>,
    ) {
        let (measure, _) = measure(figure);
        self.add(benchmark, format!("{measure}-ratio"), ratio, bounds);
    }
}

/// The name of a figure's measure, and the factor that turns the figure into that measure's unit.
fn measure(figure: Figure) -> (String, f64) {
    let name = figure.name().replace('_', "-");
    match figure {
        Figure::Throughput => ("throughput".into(), 1.0),
        Figure::P50 => ("latency".into(), 1e3),
        Figure::P99 | Figure::QueueP99 | Figure::DeliveryP50 | Figure::DeliveryP99 => {
            (name + "-ns", 1e3)
        }
        _ => (name, 1.0),
    }
}

pub fn render(result: &ResultFile) -> Result<Vec<u8>> {
    let mut benchmarks = Benchmarks::default();
    if let Some(trend) = &result.trend {
        let since = trend.ends_of_earlier_rounds()[0];
        for series in &trend.series {
            match series
                .points
                .last()
                .filter(|point| point.started_at > since)
            {
                Some(point) if series.baseline.is_some() => {
                    benchmarks.add_ratio(&series.name, series.figure(), point.value, None);
                }
                Some(point) => {
                    benchmarks.add_figure(&series.name, series.figure(), point.value, None)
                }
                None => {}
            }
        }
    } else if result.search.is_some() {
        // The runs of a search are its steps, of which only the answer is worth following.
        for search in result.searches() {
            if let Some((run, answer)) = search.runs(&result.runs).next().zip(search.answer()) {
                let name = format!("{} {}", run.name, pairs(&search.labels));
                let measure = search
                    .option
                    .as_ref()
                    .map_or("highest-rate".into(), |it| format!("smallest-{it}"));
                benchmarks.add(name.trim_end(), measure, answer, None);
            }
        }
    } else if result.has_measuring_runs() {
        result
            .readings()
            .iter()
            .for_each(|reading| benchmarks.add_reading(reading));
    }
    let text = serde_json::to_string_pretty(&benchmarks).map_err(|cause| failed!("{cause}"))?;
    Ok((text + "\n").into_bytes())
}
