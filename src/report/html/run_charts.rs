//! Charts of runs: their figures second by second, their latency by percentile, and bars that compare them.

use super::chart::{COLOURS, Chart, colour};
use super::marks::{MAX_TOOLTIPS, annotate, mark_stalls, time_range};
use super::scale::{MEBIBYTE, Scale};
use crate::plan::units::grouped;
use crate::report::describe::{receivers, run_name};
use crate::report::figures;
use crate::results::figures::Interval;
use crate::results::{Latencies, Measured, Run, Summary};

/// The timeline's last interval is left out if it is shorter than this, since its noise would flatten the chart.
const SHORTEST_SECONDS: f64 = 0.05;

/// One line of a chart over time: its name, its CSS class, and the function that reads its value from an interval.
type ChartSeries<'a> = (&'a str, &'a str, &'a dyn Fn(&Interval) -> Option<f64>);
type IntervalReader = fn(&Interval) -> Option<f64>;

pub fn of_run(measured: Measured) -> Vec<Chart> {
    [
        throughput(measured),
        latency(measured),
        by_group(
            measured,
            "Each group's throughput",
            |at| at.ops_per_second,
            linear_scale,
            rate,
        ),
        by_group(
            measured,
            "Each group's p99 in each second",
            |at| at.latency_us.p99,
            Scale::latency,
            figures::time,
        ),
        connections(measured),
        queue_depth(measured),
        queue_wait(measured),
        distribution(measured),
        server_cpu(measured),
        server_memory(measured),
    ]
    .into_iter()
    .flatten()
    .collect()
}

fn throughput(measured: Measured) -> Option<Chart> {
    let ok = |interval: &Interval| interval.ops_per_second;
    let not_ok = |interval: &Interval| {
        let count = interval.errors as f64 + interval.lost as f64 + interval.unsent as f64;
        (measured.ledger.not_ok() > 0 && interval.seconds > 0.0).then(|| count / interval.seconds)
    };
    let has_stages = measured.stages.iter().any(|stage| stage.backlog.is_some());
    let due = |interval: &Interval| {
        if !has_stages || interval.ops_per_second.is_none() {
            return None;
        }
        Some(interval.due? as f64 / interval.seconds)
    };
    let series: [ChartSeries; 3] = [
        ("offered", "quiet", &due),
        ("ok", "series0", &ok),
        ("failed, lost or unsent", "bad", &not_ok),
    ];
    let target_rate = if has_stages {
        None
    } else {
        measured.local_rate()
    };
    let scale = |values: Vec<f64>| linear_scale(values.into_iter().chain(target_rate).collect());
    let mut chart = over_time(
        measured,
        "Throughput, in operations a second",
        &series,
        scale,
        rate,
    )?;
    if let Some(rate) = target_rate {
        chart.horizontal_rule(rate, "asked for");
    }
    Some(chart)
}

fn linear_scale(values: Vec<f64>) -> Scale {
    Scale::linear(values, figures::compact)
}

fn rate(rate: f64) -> String {
    figures::rate(Some(rate))
}

/// A chart with a line for each named group. It is `None` with fewer than two groups, or more groups than colours.
fn by_group(
    measured: Measured,
    title: &str,
    read: IntervalReader,
    scale: fn(Vec<f64>) -> Scale,
    format: fn(f64) -> String,
) -> Option<Chart> {
    let groups: Vec<_> = measured.named_groups().collect();
    if !(2..=COLOURS).contains(&groups.len()) {
        return None;
    }
    let line = |(index, group): (usize, &Measured)| {
        let values: Vec<_> = group.timeline.iter().map(read).collect();
        (colour(index), move |at: &Interval| {
            *values.get(at.start_seconds as usize)?
        })
    };
    let lines: Vec<_> = groups.iter().enumerate().map(line).collect();
    let series: Vec<ChartSeries> = (groups.iter().zip(&lines))
        .map(|(group, (class, value))| (group.name(), &**class, value as _))
        .collect();
    over_time(measured, title, &series, scale, format)
}

/// A chart of the load's connections, if opening them was a notable part of the run.
fn connections(measured: Measured) -> Option<Chart> {
    let connecting = measured.notable_connecting()?;
    let refused =
        |at: &Interval| Some(at.connections.filter(|_| connecting.refused > 0)?.refused as f64);
    let series: [ChartSeries; 3] = [
        ("opened in the second", "quiet", &|at| {
            Some(at.connections?.opened as f64)
        }),
        ("open at its end", "series0", &|at| {
            Some(at.connections?.open as f64)
        }),
        ("refused", "bad", &refused),
    ];
    over_time(
        measured,
        "Connections in each second",
        &series,
        linear_scale,
        |count| grouped(count as u64),
    )
}

fn queue_depth(measured: Measured) -> Option<Chart> {
    let series: [ChartSeries; 1] = [("jobs waiting", "series1", &|at| {
        Some(at.queue.as_ref()?.depth as f64)
    })];
    let scale = |values: Vec<f64>| linear_scale(values.into_iter().chain([10.0]).collect());
    over_time(
        measured,
        "The queue's depth at the end of each second",
        &series,
        scale,
        |jobs| grouped(jobs as u64),
    )
}

fn queue_wait(measured: Measured) -> Option<Chart> {
    let series: [ChartSeries; 3] = [
        ("p50", "series0", &|at| at.queue.as_ref()?.latency_us.p50),
        ("p99", "series1", &|at| at.queue.as_ref()?.latency_us.p99),
        ("max", "quiet", &|at| at.queue.as_ref()?.latency_us.max),
    ];
    over_time(
        measured,
        "Queue wait of the jobs consumed in each second",
        &series,
        Scale::latency,
        figures::time,
    )
}

fn latency(measured: Measured) -> Option<Chart> {
    let series: [ChartSeries; 3] = [
        ("p50", "series0", &|interval| interval.latency_us.p50),
        ("p99", "series1", &|interval| interval.latency_us.p99),
        ("max", "quiet", &|interval| interval.latency_us.max),
    ];
    over_time(
        measured,
        "Latency in each second",
        &series,
        Scale::latency,
        figures::time,
    )
}

fn server_cpu(measured: Measured) -> Option<Chart> {
    let series: [ChartSeries; 2] = [
        ("all threads", "series2", &|interval| {
            interval.server.as_ref()?.cpu_percent
        }),
        ("main thread", "series0", &|interval| {
            interval.server.as_ref()?.main_thread_cpu_percent
        }),
    ];
    let scale = |values: Vec<f64>| Scale::linear(values.into_iter().chain([100.0]), figures::cpu);
    over_time(
        measured,
        "The server's CPU, as a share of one core",
        &series,
        scale,
        figures::cpu,
    )
}

fn server_memory(measured: Measured) -> Option<Chart> {
    let mebibytes = |bytes: Option<u64>| Some(bytes? as f64 / MEBIBYTE);
    let series: [ChartSeries; 3] = [
        ("resident", "series1", &|at| {
            mebibytes(at.server.as_ref()?.rss_bytes)
        }),
        ("used", "series0", &|at| {
            mebibytes(at.server.as_ref()?.memory_bytes)
        }),
        ("copy-on-write", "series2", &|at| {
            mebibytes(at.server.as_ref()?.copy_on_write_bytes)
        }),
    ];
    over_time(
        measured,
        "The server's memory at the end of each second, in MiB",
        &series,
        linear_scale,
        |size| figures::bytes(size * MEBIBYTE),
    )
}

/// A chart of the series over the run's timeline, or `None` if no series has a value.
fn over_time(
    measured: Measured,
    title: &str,
    series: &[ChartSeries],
    scale: impl Fn(Vec<f64>) -> Scale,
    format: fn(f64) -> String,
) -> Option<Chart> {
    let timeline = match measured.timeline.as_slice() {
        [earlier @ .., last] if !earlier.is_empty() && last.seconds < SHORTEST_SECONDS => earlier,
        all => all,
    };
    let series: Vec<_> = series
        .iter()
        .filter(|(.., value)| timeline.iter().any(|at| value(at).is_some()))
        .collect();
    let values: Vec<f64> = series
        .iter()
        .flat_map(|(.., value)| timeline.iter().filter_map(value))
        .collect();
    if values.is_empty() {
        return None;
    }
    let end = time_range(timeline.last()?).1;
    let format_time = |seconds| {
        if end < 1.0 {
            figures::seconds(seconds)
        } else {
            format!("{seconds:.1}s")
        }
    };
    let mut chart = Chart::new(
        title,
        "time into the run",
        Scale::up_to(end, format_time),
        scale(values),
    );
    annotate(&mut chart, measured);
    for (name, class, value) in &series {
        // A figure holds for its whole interval, so the line is a staircase.
        let stair =
            |at: &Interval| <[f64; 2]>::from(time_range(at)).map(|x| value(at).map(|y| (x, y)));
        chart.line(class, timeline.iter().flat_map(stair));
        chart.add_to_legend(class, name);
    }
    let with_tooltips = if timeline.len() > MAX_TOOLTIPS {
        &[]
    } else {
        timeline
    };
    for interval in with_tooltips {
        let figures = series.iter().map(|(name, _, value)| {
            format!("{name} {}", figures::or_unknown(value(interval), format))
        });
        let tip = format!(
            "from {}: {}",
            figures::seconds(interval.start_seconds),
            figures.collect::<Vec<_>>().join(", ")
        );
        chart.band("hover", time_range(interval), &tip);
    }
    mark_stalls(&mut chart, measured);
    Some(chart)
}

fn distribution(measured: Measured) -> Option<Chart> {
    let mut histograms: Vec<(&str, &str, &Summary)> =
        vec![("latency", &measured.histogram, &measured.latency_us)];
    histograms.push((
        "service time",
        &measured.service_time_histogram,
        &measured.service_time_us,
    ));
    histograms.extend(receivers::latencies(&measured));
    if measured.is_of_several_groups() {
        for group in measured.named_groups().take(COLOURS - histograms.len()) {
            let figures = group.figures;
            histograms.push((group.name(), &figures.histogram, &figures.latency_us));
        }
    } else if measured.commands.len() > 1 && histograms.len() + measured.commands.len() <= COLOURS {
        for command in &measured.commands {
            histograms.push((&command.name, &command.histogram, &command.latency_us));
        }
    }
    let decode = |(name, encoded, summary): (&str, _, _)| {
        Some((name.into(), Latencies::decode(encoded, summary).ok()?))
    };
    percentiles(
        "Latency by percentile",
        histograms.into_iter().filter_map(decode).collect(),
    )
}

/// A curve for each named histogram, on a log axis that spreads out the tail.
pub fn percentiles(title: &str, mut curves: Vec<(String, Latencies)>) -> Option<Chart> {
    curves.retain(|(_, latencies)| !latencies.is_empty());
    let x = Scale::tail(curves.iter().map(|(_, latencies)| latencies.len()).max()?);
    let axis_end = x.high();
    let at = |latencies: &Latencies, tail: f64| {
        latencies
            .percentile(100.0 - 100.0 / tail)
            .map(|time| (tail, time.as_micros()))
    };
    let trace = |latencies: &Latencies| -> Vec<_> {
        // A histogram of N samples cannot resolve a tail rarer than one in N.
        let end = (latencies.len().max(2) as f64).min(axis_end);
        (0..=160)
            .map(|step| at(latencies, end.powf(f64::from(step) / 160.0)))
            .collect()
    };
    let traces: Vec<_> = curves
        .iter()
        .map(|(_, latencies)| trace(latencies))
        .collect();
    let y = Scale::latency(traces.iter().flatten().flatten().map(|&(_, micros)| micros));
    let ticks = x.ticks.clone();
    let mut chart = Chart::new(title, "share of successful operations", x, y);
    for (index, ((name, latencies), trace)) in curves.iter().zip(traces).enumerate() {
        chart.line(&colour(index), trace);
        chart.add_to_legend(&colour(index), name);
        for (tail, label) in ticks
            .iter()
            .filter(|(tail, _)| *tail <= latencies.len() as f64)
        {
            let Some(point) = at(latencies, *tail) else {
                continue;
            };
            let tip = format!(
                "{name}: {label} of {} within {}",
                grouped(latencies.len()),
                figures::time(point.1)
            );
            chart.dot(&format!("small {}", colour(index)), point, &tip);
        }
    }
    Some(chart)
}

/// Charts that compare the throughput and the latency of several runs.
pub fn of_runs(runs: &[Run]) -> Vec<Chart> {
    let bar = |run: &Run| Bar {
        name: run_name(run),
        rate: run.total.ops_per_second,
        interval: None,
        is_best: false,
    };
    let mut charts = vec![bars(
        "Throughput",
        &runs.iter().map(bar).collect::<Vec<_>>(),
    )];
    if runs.len() <= COLOURS {
        let curves = runs
            .iter()
            .filter_map(|run| Some((run_name(run), run.total.latencies().ok()?)));
        charts.extend(percentiles("Latency by percentile", curves.collect()));
    }
    charts
}

pub struct Bar {
    pub name: String,
    pub rate: Option<f64>,
    pub interval: Option<(f64, f64)>,
    pub is_best: bool,
}

/// How far an axis must extend to show `value` and the `high` end of its confidence interval.
/// The end is capped, so that a very wide interval from two trials does not flatten the chart.
pub fn reach(value: f64, high: Option<f64>) -> f64 {
    high.map_or(value, |high| high.min(value * 1.5).max(value))
}

pub fn bars(title: &str, bars: &[Bar]) -> Chart {
    let names: Vec<_> = bars.iter().map(|bar| bar.name.clone()).collect();
    let ends = bars
        .iter()
        .filter_map(|bar| Some(reach(bar.rate?, bar.interval.map(|(_, high)| high))));
    let mut chart = Chart::rows(
        title,
        "operations a second",
        Scale::linear(ends, figures::compact),
        &names,
        10,
    );
    for (row, bar) in bars.iter().enumerate() {
        if let Some(rate) = bar.rate {
            let class = if bar.is_best { "good" } else { "series0" };
            chart.bar(class, row, (0.0, rate), 0.62, &bar.name);
        }
        if let Some((low, high)) = bar.interval {
            chart.whisker("ink", (low, row as f64), (high, row as f64));
        }
        chart.note("", row, &figures::rate(bar.rate));
    }
    chart
}
