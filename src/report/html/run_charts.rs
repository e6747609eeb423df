//! Charts of runs: each second, and the whole distribution.

use super::chart::{COLOURS, Chart, colour};
use super::scale::Scale;
use crate::plan::units::grouped;
use crate::report::describe::{receivers, run_name};
use crate::report::text::shorten;
use crate::report::{figures, plain};
use crate::results::Measured;
use crate::results::figures::Interval;
use crate::results::{Latencies, Run, Summary};

/// A last interval shorter than this is noise, and would flatten the rest of the chart.
const SHORTEST_SECONDS: f64 = 0.05;
/// With more intervals than this, each is too narrow to point at.
const MOST_TIPS: usize = 150;
const MOST_EVENT_LABELS: usize = 4;

/// A name, a class, and a value for each interval.
type Series<'a> = (&'a str, &'a str, &'a dyn Fn(&Interval) -> Option<f64>);
type Read = fn(&Interval) -> Option<f64>;

pub fn of_run(measured: Measured) -> Vec<Chart> {
    [
        throughput(measured),
        latency(measured),
        by_group(
            measured,
            "Each group's throughput",
            |at| at.ops_per_second,
            rates,
            rate,
        ),
        by_group(
            measured,
            "Each group's p99 in each second",
            |at| at.latency_us.p99,
            Scale::latency,
            figures::time,
        ),
        depth(measured),
        wait(measured),
        distribution(measured),
        server_cpu(measured),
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
        let is_offered = has_stages && interval.ops_per_second.is_some();
        interval
            .due
            .filter(|_| is_offered)
            .map(|due| due as f64 / interval.seconds)
    };
    let series: [Series; 3] = [
        ("offered", "quiet", &due),
        ("ok", "series0", &ok),
        ("failed, lost or unsent", "bad", &not_ok),
    ];
    let asked = measured.own_rate().filter(|_| !has_stages);
    let scale = |values: Vec<f64>| rates(values.into_iter().chain(asked).collect());
    let mut chart = over_time(
        measured,
        "Throughput, in operations a second",
        &series,
        scale,
        rate,
    )?;
    if let Some(rate) = asked {
        chart.level(rate, "asked for");
    }
    Some(chart)
}

fn rates(values: Vec<f64>) -> Scale {
    Scale::linear(values, figures::compact)
}

fn rate(rate: f64) -> String {
    figures::rate(Some(rate))
}

/// A line for each group, if there are several and a colour for each.
fn by_group(
    measured: Measured,
    title: &str,
    read: Read,
    scale: fn(Vec<f64>) -> Scale,
    write: fn(f64) -> String,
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
    let series: Vec<Series> = (groups.iter().zip(&lines))
        .map(|(group, (class, value))| (group.name(), &**class, value as _))
        .collect();
    over_time(measured, title, &series, scale, write)
}

fn depth(measured: Measured) -> Option<Chart> {
    let series: [Series; 1] = [("jobs waiting", "series1", &|at| {
        Some(at.queue.as_ref()?.depth as f64)
    })];
    let scale = |values: Vec<f64>| rates(values.into_iter().chain([10.0]).collect());
    over_time(
        measured,
        "The queue's depth at the end of each second",
        &series,
        scale,
        |jobs| grouped(jobs as u64),
    )
}

fn wait(measured: Measured) -> Option<Chart> {
    let series: [Series; 3] = [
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
    let series: [Series; 3] = [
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
    let series: [Series; 2] = [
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

fn span(interval: &Interval) -> (f64, f64) {
    (
        interval.start_seconds,
        interval.start_seconds + interval.seconds,
    )
}

/// None if there is nothing to draw.
fn over_time(
    measured: Measured,
    title: &str,
    series: &[Series],
    scale: impl Fn(Vec<f64>) -> Scale,
    write: fn(f64) -> String,
) -> Option<Chart> {
    let timeline = match measured.timeline.as_slice() {
        [whole @ .., last] if !whole.is_empty() && last.seconds < SHORTEST_SECONDS => whole,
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
    values.first()?;
    let end = span(timeline.last()?).1;
    let write_time = |seconds| {
        if end < 1.0 {
            figures::seconds(seconds)
        } else {
            format!("{seconds:.1}s")
        }
    };
    let mut chart = Chart::new(
        title,
        "time into the run",
        Scale::up_to(end, write_time),
        scale(values),
    );
    annotate(&mut chart, measured);
    for (name, class, value) in &series {
        // A figure holds for its whole interval, so the line is a staircase.
        let stair = |at: &Interval| <[f64; 2]>::from(span(at)).map(|x| value(at).map(|y| (x, y)));
        chart.line(class, timeline.iter().flat_map(stair));
        chart.key(class, name);
    }
    for interval in timeline.iter().filter(|_| timeline.len() <= MOST_TIPS) {
        let figures = series.iter().map(|(name, _, value)| {
            format!("{name} {}", figures::or_unknown(value(interval), write))
        });
        let tip = format!(
            "from {}: {}",
            figures::seconds(interval.start_seconds),
            figures.collect::<Vec<_>>().join(", ")
        );
        chart.band("hover", span(interval), &tip);
    }
    Some(chart)
}

fn annotate(chart: &mut Chart, measured: Measured) {
    let is_saving = |interval: &Interval| {
        interval
            .server
            .as_ref()
            .is_some_and(|server| server.saving == Some(true))
    };
    for stretch in measured
        .timeline
        .chunk_by(|a, b| is_saving(a) == is_saving(b))
    {
        if is_saving(&stretch[0]) {
            chart.band(
                "saving",
                (
                    stretch[0].start_seconds,
                    span(&stretch[stretch.len() - 1]).1,
                ),
                "saving",
            );
            chart.key("saving", "server saving");
        }
    }
    for outage in &measured.outages {
        let tip = format!("{}: {}", outage.address, outage.cause);
        chart.band(
            "outage",
            (outage.start_seconds, outage.start_seconds + outage.seconds),
            &tip,
        );
        chart.key("outage", "outage");
    }
    for loss in measured.audit().iter().flat_map(|audit| &audit.losses) {
        let tip = format!(
            "{} acknowledged here are gone",
            figures::plural(loss.writes, "write")
        );
        chart.band(
            "gone",
            (loss.start_seconds, loss.start_seconds + loss.seconds),
            &tip,
        );
        chart.key("gone", "writes that are gone");
    }
    for stage in &measured.stages {
        let end = stage.start_seconds + stage.seconds;
        if let Some(seconds) = stage.recovery_seconds.filter(|&seconds| seconds > 0.0) {
            chart.band(
                "tolerance",
                (end, end + seconds),
                &format!("recovery in {}", figures::seconds(seconds)),
            );
            chart.key("tolerance", "recovering");
        }
        if let Some((rate, (from, to))) = stage.breakaway_rate.zip(stage.rate) {
            let at = stage.start_seconds + stage.seconds * (rate - from) / (to - from);
            chart.upright(at, &format!("breakaway at {}", figures::compact(rate)));
        }
    }
    for event in measured.events() {
        let label = shorten(&plain(&event.command), 16);
        chart.upright(
            event.start_seconds,
            if measured.events().len() <= MOST_EVENT_LABELS {
                &label
            } else {
                ""
            },
        );
    }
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
        let groups = measured.named_groups().take(COLOURS - histograms.len());
        histograms.extend(groups.map(|group| {
            (
                group.name(),
                &*group.figures.histogram,
                &group.figures.latency_us,
            )
        }));
    } else if measured.commands.len() > 1 && histograms.len() + measured.commands.len() <= COLOURS {
        histograms.extend(
            measured
                .commands
                .iter()
                .map(|one| (&*one.name, &*one.histogram, &one.latency_us)),
        );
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
    let reach = x.high();
    let at = |latencies: &Latencies, tail: f64| {
        latencies
            .percentile(100.0 - 100.0 / tail)
            .map(|time| (tail, time.as_micros()))
    };
    let trace = |latencies: &Latencies| -> Vec<_> {
        // Beyond its count a histogram has nothing more to say.
        let end = (latencies.len().max(2) as f64).min(reach);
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
        chart.key(&colour(index), name);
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

/// Several runs side by side.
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

/// How far an axis goes for a value. A wild interval from two trials must not flatten the chart.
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
            chart.bar(
                if bar.is_best { "good" } else { "series0" },
                row,
                (0.0, rate),
                0.62,
                &bar.name,
            );
        }
        if let Some((low, high)) = bar.interval {
            chart.whisker("ink", (low, row as f64), (high, row as f64));
        }
        chart.note("", row, &figures::rate(bar.rate));
    }
    chart
}
