//! An HdrHistogram interval log: each second's latencies, in nanoseconds.

use std::collections::HashSet;
use std::time::{Duration, UNIX_EPOCH};

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use hdrhistogram::Histogram;
use hdrhistogram::serialization::interval_log::{IntervalLogWriterBuilder, Tag};
use hdrhistogram::serialization::{Deserializer, V2DeflateSerializer};

use super::describe::{lines, run_name};
use crate::error::{Result, failed};
use crate::results::{Figures, ResultFile};

/// The log's own column of maxima is in milliseconds, by convention.
const NANOS_PER_MILLI: f64 = 1e6;

pub fn render(result: &ResultFile) -> Result<Vec<u8>> {
    write(result).map_err(|cause| failed!("{cause}"))
}

fn write(result: &ResultFile) -> Result<Vec<u8>, Box<dyn std::error::Error>> {
    let start = result
        .runs
        .iter()
        .filter_map(|run| run.total.started_at)
        .reduce(f64::min);
    let mut builder = IntervalLogWriterBuilder::new();
    builder
        .add_comment("[Histogram log format version 1.3]")
        .with_max_value_divisor(NANOS_PER_MILLI);
    builder.add_comment("Latency of successful operations, in nanoseconds");
    for line in result.runs.iter().flat_map(lines) {
        builder.add_comment(&format!(" {}", line.words()));
    }
    if let Some(time) = start.and_then(|start| UNIX_EPOCH.checked_add(duration(start))) {
        builder.with_start_time(time).with_base_time(time);
    }
    let mut bytes = Vec::new();
    let mut serializer = V2DeflateSerializer::new();
    let mut log = builder.begin_log_with(&mut bytes, &mut serializer)?;
    let mut used_tags = HashSet::new();
    // Readers take only untagged lines unless told otherwise, so a lone run has no tag.
    let is_alone = result.runs.len() == 1;
    let mut named = Vec::new();
    for run in &result.runs {
        let name = (!is_alone).then(|| run_name(run));
        let prefix = name.clone().unwrap_or_default();
        named.push((&run.total, name));
        for group in run.named_groups() {
            named.push((group.figures, Some(format!("{prefix} {}", group.name()))));
        }
    }
    for (figures, name) in named {
        let tag = name.map(|name| tag(&name, &mut used_tags));
        let offset = figures
            .started_at
            .zip(start)
            .map_or(0.0, |(started, first)| started - first);
        for (from, length, encoded) in intervals(figures) {
            // Decoding it as `Latencies` would claim three significant digits for a histogram that kept two.
            let histogram: Histogram<u64> =
                Deserializer::new().deserialize(&mut BASE64.decode(encoded)?.as_slice())?;
            log.write_histogram(
                &histogram,
                duration(offset + from),
                duration(length),
                tag.as_deref().and_then(Tag::new),
            )?;
        }
    }
    Ok(bytes)
}

/// The start, length and encoded histogram of each second, or of the whole run if it has no timeline.
fn intervals(figures: &Figures) -> Vec<(f64, f64, &str)> {
    let timeline = figures.timeline.iter();
    let mut intervals: Vec<_> = timeline
        .map(|it| (it.start_seconds, it.seconds, it.histogram.as_str()))
        .collect();
    if intervals.is_empty() {
        intervals.push((0.0, figures.seconds.unwrap_or(0.0), &figures.histogram));
    }
    intervals.retain(|(.., histogram)| !histogram.is_empty());
    intervals
}

fn duration(seconds: f64) -> Duration {
    Duration::try_from_secs_f64(seconds).unwrap_or_default()
}

/// Turns a name into a tag for the log's lines. A tag may hold no space or comma, and must be unique,
/// since readers add together the lines that share one.
fn tag(name: &str, used_tags: &mut HashSet<String>) -> String {
    let words = name
        .split(|c: char| !c.is_alphanumeric() && !"+-.=".contains(c))
        .filter(|word| !word.is_empty());
    let base = words.collect::<Vec<_>>().join("_");
    let base = if base.is_empty() { "run".into() } else { base };
    let mut candidates = [base.clone()]
        .into_iter()
        .chain((2..).map(|number| format!("{base}_{number}")));
    candidates
        .find(|candidate| used_tags.insert(candidate.clone()))
        .unwrap_or_default()
}
