//! Small charts in block characters.

use unicode_width::UnicodeWidthStr;

use super::layout::{INDENT, LABEL_WIDTH, WIDTH, paint, shorten};
use crate::report::describe::answers::search::{Curve, last_steps, tried};
use crate::report::describe::pairs;
use crate::report::document::Tone;
use crate::report::escape_controls;
use crate::report::figures::{self, EIGHTHS};
use crate::results::answers::{Cell, Figure};
use crate::results::{Run, Search, Sweep};

const COLUMNS: usize = 64;
const ROWS: usize = 4;
const TICK_SPACING: usize = 16;

/// A histogram of the run's latencies on a log scale. It is `None` if they are unknown or nearly all the same.
pub fn distribution(run: &Run) -> Option<String> {
    let latencies = run.total.latencies().ok()?;
    let low = latencies.percentile(0.0)?.as_nanos().max(1) as f64;
    let high = latencies.percentile(100.0)?.as_nanos() as f64;
    if high < low * 1.1 {
        return None;
    }
    let range = (high / low).ln();
    let mut counts = [0u64; COLUMNS];
    for bucket in latencies.histogram().iter_recorded() {
        let position = (bucket.value_iterated_to() as f64 / low).ln() / range;
        counts[((position * COLUMNS as f64) as usize).min(COLUMNS - 1)] += bucket.count_at_value();
    }
    let peak = *counts.iter().max()? as f64;
    // Rounding up keeps the rare slow operations in sight.
    let heights = counts.map(|count| (count as f64 / peak * (ROWS * 8) as f64).ceil() as usize);
    let margin = |label: &str| {
        format!(
            "{INDENT}{}",
            paint(Tone::Faint, &format!("{label:LABEL_WIDTH$}"))
        )
    };
    let mut text = String::from("\n");
    for row in (0..ROWS).rev() {
        let bars: String = heights
            .iter()
            .map(|height| EIGHTHS[height.saturating_sub(row * 8).min(8)])
            .collect();
        text += &format!(
            "{}{}\n",
            margin(if row == ROWS - 1 { "operations" } else { "" }),
            bars.trim_end()
        );
    }
    let tick =
        |column: usize| figures::time(low * (range * column as f64 / COLUMNS as f64).exp() / 1e3);
    let mut axis: String = (0..COLUMNS)
        .step_by(TICK_SPACING)
        .map(|column| format!("{:TICK_SPACING$}", format!("╵{}", tick(column))))
        .collect();
    let last = format!("{}╵", tick(COLUMNS));
    axis = axis
        .chars()
        .take(COLUMNS - last.width())
        .chain(last.chars())
        .collect();
    Some(text + &margin("latency") + &paint(Tone::Faint, &axis) + "\n")
}

/// A bar for the throughput of each cell of a sweep over vector searches, from the lowest recall to the highest.
pub fn throughput_by_recall(sweep: &Sweep) -> String {
    const LONGEST_BAR: f64 = 24.0;
    let mut text = String::new();
    for (_, cells) in sweep.tests() {
        let point = |cell: &&Cell| Some((cell.recall?, cell.ops_per_second?, pairs(&cell.labels)));
        let mut points: Vec<_> = cells.iter().filter_map(point).collect();
        if points.len() < 2 {
            continue;
        }
        points.sort_by(|a, b| a.0.total_cmp(&b.0));
        let highest = points.iter().map(|point| point.1).fold(0.0, f64::max);
        text += &format!("\n{INDENT}{}\n", paint(Tone::Faint, " recall  ops/s"));
        for (recall, rate, labels) in points {
            let bar = "█".repeat((rate / highest * LONGEST_BAR).ceil() as usize);
            let line = format!(
                "{:>7}  {bar} {}  {}",
                figures::recall(recall),
                figures::compact(rate),
                escape_controls(&labels)
            );
            text += &format!("{INDENT}{}\n", shorten(&line, WIDTH - INDENT.len()));
        }
    }
    text
}

/// A bar for each rate or value that a search tried, which shows the figure that decided its last step.
pub fn curve(search: &Search) -> String {
    const LONGEST_BAR: f64 = 48.0;
    let steps = last_steps(search);
    let curve = Curve::of(search);
    let values = steps
        .iter()
        .filter_map(|step| curve.value_at(step))
        .filter(|&value| value > 0.0);
    let (low, high) = values.fold((f64::INFINITY, 0.0), |(low, high), value| {
        (value.min(low), value.max(high))
    });
    if steps.len() < 2 || low > high {
        return String::new();
    }
    let is_log = curve.figure == Figure::P99;
    let share = |value: f64| {
        if is_log {
            (2.0 * value / low).ln() / (2.0 * high / low).ln()
        } else {
            value / high
        }
    };
    let key = if search.option.is_some() { "" } else { "ops/s" };
    let scale = if is_log { ", on a log scale" } else { "" };
    let mut text = String::from("\n");
    if !search.labels.is_empty() {
        text += &format!(
            "{INDENT}{}\n",
            shorten(
                &escape_controls(&pairs(&search.labels)),
                WIDTH - INDENT.len()
            )
        );
    }
    let heading = format!("{key:>11}  {}{scale}; █ passed, ░ failed", curve.name);
    text += &format!("{INDENT}{}\n", paint(Tone::Faint, &heading));
    for step in steps {
        let value = curve.value_at(step);
        let length = (value.map_or(0.0, share) * LONGEST_BAR)
            .ceil()
            .clamp(0.0, LONGEST_BAR);
        let block = if step.passed { "█" } else { "░" };
        let bar = paint(Tone::passing(step.passed), &block.repeat(length as usize));
        text += &format!(
            "{INDENT}{:>11}  {bar} {}\n",
            tried(search, step.tried()),
            figures::of(curve.figure, value)
        );
    }
    text
}
