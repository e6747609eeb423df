//! Lays the parts' timelines over each other.

use std::collections::BTreeMap;

use super::sums::{per_second, pooled, rows_by_name, total, total_if_known};
use crate::results::run::{Interval, IntervalCommand};
use crate::results::{Run, Summary};

/// Each part moves by the nearest whole number of seconds, since splitting a second would invent counts.
pub fn align(parts: &[&Run], shifts: &[f64]) -> Result<Vec<Interval>, String> {
    let mut seconds: BTreeMap<i64, Vec<&Interval>> = BTreeMap::new();
    for (part, shift) in parts.iter().zip(shifts) {
        for interval in &part.timeline {
            let start = shift.round() + interval.start_seconds.round();
            seconds.entry(start as i64).or_default().push(interval);
        }
    }
    let mut timeline = Vec::new();
    let mut seconds = seconds.into_iter().peekable();
    while let Some((start, intervals)) = seconds.next() {
        let longest = intervals.iter().map(|interval| interval.seconds).fold(0.0, f64::max);
        let room = seconds.peek().map(|(next, _)| (next - start) as f64);
        let length = room.map_or(longest, |room| longest.round().clamp(1.0, room));
        timeline.push(add(&intervals, start as f64, length)?);
        // However long no part ran, one empty interval says so.
        if let Some(idle) = room.map(|room| room - length).filter(|&idle| idle > 0.0) {
            timeline.push(add(&[], start as f64 + length, idle)?);
        }
    }
    Ok(timeline)
}

fn add(intervals: &[&Interval], start_seconds: f64, seconds: f64) -> Result<Interval, String> {
    let latencies = pooled(intervals, |it| (&it.histogram, &it.latency_us))?;
    let ok = total(intervals, |it| it.ok);
    let commands = rows_by_name(intervals.iter().map(|it| &it.commands), |row| &row.name);
    Ok(Interval {
        start_seconds,
        seconds,
        ok,
        errors: total(intervals, |it| it.errors),
        lost: total(intervals, |it| it.lost),
        unsent: total(intervals, |it| it.unsent),
        hits: total_if_known(intervals, |it| it.hits),
        misses: total_if_known(intervals, |it| it.misses),
        // The last few replies of a run say nothing about its rate.
        ops_per_second: per_second(ok, Some(seconds)).filter(|_| seconds >= 0.1 || start_seconds == 0.0),
        latency_us: latencies.summary(),
        histogram: latencies.encode_coarse(),
        commands: commands.iter().map(|rows| command(rows)).collect(),
        // Every part watched the same servers, so one view is the whole.
        server: intervals.iter().find_map(|it| it.server.clone()),
    })
}

/// No histogram is saved for one command in one second, so its percentiles become unknown.
fn command(rows: &[&IntervalCommand]) -> IntervalCommand {
    let ok = total(rows, |row| row.ok);
    let busy = || rows.iter().filter(|row| row.ok > 0);
    let time: Option<f64> = busy().map(|row| Some(row.latency_us.mean? * row.ok as f64)).sum();
    let latency_us = Summary {
        min: busy().filter_map(|row| row.latency_us.min).reduce(f64::min),
        mean: time.filter(|_| ok > 0).map(|time| time / ok as f64),
        max: busy().filter_map(|row| row.latency_us.max).reduce(f64::max),
        ..Summary::default()
    };
    IntervalCommand { name: rows[0].name.clone(), ok, latency_us }
}
