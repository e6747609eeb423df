//! Lays the parts' timelines over each other.

use std::collections::BTreeMap;

use crate::error::Result;
use crate::results::figures::{Interval, IntervalCommand, add_depths};
use crate::results::totals::{Totals, add_by_name, add_optional};
use crate::results::{Measured, Summary};

/// Adds up the parts' timelines. Each part is shifted by a whole number of seconds, since splitting a second would
/// invent counts.
pub fn align(parts: &[Measured], shifts: &[f64]) -> Result<Vec<Interval>> {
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
        let longest = intervals
            .iter()
            .map(|interval| interval.seconds)
            .fold(0.0, f64::max);
        let until_next = seconds.peek().map(|(next, _)| (next - start) as f64);
        let length =
            until_next.map_or(longest, |until_next| longest.round().clamp(1.0, until_next));
        timeline.push(add(&intervals, start as f64, length)?);
        // A gap in which no part ran becomes one empty interval, however long it is.
        if let Some(idle) = until_next
            .map(|until_next| until_next - length)
            .filter(|&idle| idle > 0.0)
        {
            timeline.push(add(&[], start as f64 + length, idle)?);
        }
    }
    add_depths(&mut timeline);
    Ok(timeline)
}

fn add(intervals: &[&Interval], start_seconds: f64, seconds: f64) -> Result<Interval> {
    let mut totals = Totals::default();
    let mut commands = Vec::new();
    for interval in intervals {
        totals.add(&Totals::of_interval(interval)?);
        let terms: Vec<_> = interval.commands.iter().map(without_percentiles).collect();
        add_by_name(&mut commands, &terms, |command| &command.name, add_command);
    }
    // Every part watched the same servers, so any part's sample will do.
    let server = intervals
        .iter()
        .find_map(|interval| interval.server.clone());
    let is_due_known = intervals.iter().all(|interval| interval.due.is_some());
    Ok(Interval {
        due: is_due_known.then_some(totals.ledger.due),
        connections: intervals.iter().map(|interval| interval.connections).sum(),
        commands,
        server,
        ..totals.as_interval(start_seconds, seconds)
    })
}

/// No histogram is saved for one command in one second, so its percentiles cannot be added.
fn without_percentiles(command: &IntervalCommand) -> IntervalCommand {
    let Summary { min, mean, max, .. } = command.latency_us;
    IntervalCommand {
        latency_us: Summary {
            min,
            mean,
            max,
            ..Summary::default()
        },
        ..command.clone()
    }
}

fn add_command(sum: &mut IntervalCommand, part: &IntervalCommand) {
    let (ours, theirs) = (&mut sum.latency_us, &part.latency_us);
    let ok = sum.ok.saturating_add(part.ok);
    let time = |mean: Option<f64>, count: u64| mean.map_or(0.0, |mean| mean * count as f64);
    ours.mean =
        (ok > 0).then(|| (time(ours.mean, sum.ok) + time(theirs.mean, part.ok)) / ok as f64);
    ours.min = ours.min.into_iter().chain(theirs.min).reduce(f64::min);
    ours.max = ours.max.into_iter().chain(theirs.max).reduce(f64::max);
    sum.ok = ok;
    add_optional(&mut sum.bytes_sent, part.bytes_sent);
    add_optional(&mut sum.bytes_received, part.bytes_received);
}
