//! Small charts in block characters.

use unicode_width::UnicodeWidthStr;

use super::layout::{INDENT, LABEL_WIDTH, paint};
use crate::report::describe::answers::{last_steps, limited_statistic};
use crate::report::describe::statistic;
use crate::report::document::Tone;
use crate::report::figures;
use crate::report::figures::EIGHTHS;
use crate::results::{Run, Search};

const COLUMNS: usize = 64;
const ROWS: usize = 4;
const TICK_SPACING: usize = 16;

/// How many operations took each time, from the fastest to the slowest on a log scale.
pub fn distribution(run: &Run) -> Option<String> {
    let latencies = run.latencies().ok()?;
    let (low, high) = (
        latencies.percentile(0.0)?.as_nanos().max(1) as f64,
        latencies.percentile(100.0)?.as_nanos() as f64,
    );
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

/// Latency in the last step at each rate, as bars on a log scale.
pub fn curve(search: &Search) -> String {
    const LONGEST: f64 = 48.0;
    let (steps, name) = (last_steps(search), limited_statistic(search));
    let known = steps
        .iter()
        .filter_map(|step| statistic(&step.latency_us, name))
        .filter(|&micros| micros > 0.0);
    let (low, high) = known.fold((f64::INFINITY, 0.0), |(low, high), tail| {
        (tail.min(low), tail.max(high))
    });
    if steps.len() < 2 || low > high {
        return String::new();
    }
    let floor = low / 2.0;
    let mut text = format!(
        "\n{INDENT}{}\n",
        paint(
            Tone::Faint,
            &format!("      ops/s  {name}, on a log scale; █ passed, ░ failed")
        )
    );
    for step in steps {
        let tail = statistic(&step.latency_us, name);
        let length = tail
            .map_or(0.0, |tail| {
                (tail / floor).ln() / (high / floor).ln() * LONGEST
            })
            .ceil();
        let bar = if step.passed { "█" } else { "░" }.repeat(length.clamp(0.0, LONGEST) as usize);
        let bar = paint(Tone::passing(step.passed), &bar);
        text += &format!(
            "{INDENT}{:>11}  {bar} {}\n",
            figures::rate(Some(step.rate)),
            figures::latency(tail)
        );
    }
    text
}
