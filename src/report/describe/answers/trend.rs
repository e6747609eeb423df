//! A trend's sentences on what changed, and the table of its series.

use jiff::Timestamp;

use super::comparison::ratio;
use super::{sentence, verdict_tone};
use crate::plan::revision::short_id;
use crate::plan::setting::{BAD, GOOD};
use crate::plan::units;
use crate::report::describe::{distinct, listed};
use crate::report::document::{ColumnKind, Facts, ReportSection, ReportTable, Text, Tone};
use crate::report::figures::{self, EIGHTHS, UNKNOWN, plural};
use crate::results::Ratio;
use crate::results::answers::{Figure, Verdict};
use crate::results::trend::{Change, ChangeCause, Series, Trend};

/// Only the latest changes get a sentence. The table of changes has them all.
const MOST_SENTENCES: usize = 8;
/// A sentence names no more than this many of the things that differ.
const MOST_DIFFERENCES: usize = 3;
const SPARKLINE_WIDTH: usize = 20;
/// A sparkline spans at least this ratio, so that slight noise does not fill its height.
const SPARKLINE_SPAN: f64 = 1.1;

/// Formats a time in UTC with the patterns of `strftime`.
pub fn time(seconds: f64, pattern: &str) -> String {
    Timestamp::from_second(seconds as i64)
        .map_or(UNKNOWN.into(), |time| time.strftime(pattern).to_string())
}

fn date(seconds: f64) -> String {
    time(seconds, "%Y-%m-%d")
}

/// Formats a value of a series: a ratio to its baseline, or else the figure itself.
pub fn value(series: &Series, value: f64) -> String {
    match series.baseline {
        Some(_) => ratio(value) + "×",
        None => figures::of(series.figure(), Some(value)),
    }
}

pub(super) fn describe(trend: &Trend) -> ReportSection {
    let mut section = ReportSection::new("Trend");
    let events = distinct(
        trend
            .changes
            .iter()
            .map(|change| (&change.file, &change.name)),
    );
    let earlier = events.len().saturating_sub(MOST_SENTENCES);
    section.verdicts.push(headline(trend, events.len()));
    for event in &events[earlier..] {
        let changes = trend
            .changes
            .iter()
            .filter(|change| (&change.file, &change.name) == *event);
        section
            .verdicts
            .push(of_event(&changes.collect::<Vec<_>>()));
    }
    section.facts(facts(trend));
    section.table(series_table(trend));
    if earlier > 0 {
        section.table(changes_table(trend));
    }
    section.paragraph(Tone::Faint.of(footnote(trend)));
    section
}

fn headline(trend: &Trend, events: usize) -> Text {
    let results = plural(trend.files.len() as u64, "result");
    if trend.series.iter().all(|series| series.noise.is_none()) {
        return Tone::Caution.of(format!(
            "With {results}, no test has enough yet to tell a change from noise."
        ));
    }
    Tone::Strong.of(match events {
        0 => format!(
            "In {results}, no figure changed by more than {} and its noise.",
            units::percent(trend.tolerance)
        ),
        1..=MOST_SENTENCES => format!("In {results}, there {}.", there_are(events)),
        _ => format!(
            "In {results}, there {}, of which these are the latest.",
            there_are(events)
        ),
    })
}

fn there_are(changes: usize) -> String {
    let verb = if changes == 1 { "is" } else { "are" };
    format!("{verb} {}", plural(changes as u64, "change"))
}

/// A sentence on the figures of one test that changed in one result, and on the likely cause.
fn of_event(changes: &[&Change]) -> Text {
    let lead = changes[0];
    let Change {
        ratio, low, high, ..
    } = *lead;
    let mut sizes = vec![sentence::of_change(
        lead.figure(),
        Ratio { ratio, low, high },
    )];
    sizes.extend(
        changes[1..]
            .iter()
            .map(|it| sentence::amount(it.figure(), it.ratio)),
    );
    let is_worse = changes
        .iter()
        .any(|change| change.verdict == Verdict::Worse);
    let tone = match lead.cause {
        ChangeCause::Server | ChangeCause::Unknown if is_worse => Tone::Bad,
        ChangeCause::Server | ChangeCause::Unknown => Tone::Good,
        _ => Tone::Caution,
    };
    tone.of(format!(
        "Since {} ({}), {} has {}. {}",
        date(lead.started_at),
        lead.file,
        lead.name,
        listed(sizes).unwrap_or_default(),
        cause(lead)
    ))
}

fn cause(change: &Change) -> String {
    let mut named = change.differences.clone();
    if named.len() > MOST_DIFFERENCES {
        let more = named.split_off(MOST_DIFFERENCES).len();
        named.push(format!("{more} more"));
    }
    let differences = listed(named).unwrap_or_default();
    let commits = change
        .commit_before
        .as_ref()
        .zip(change.commit_after.as_ref());
    let advice = match commits {
        Some((before, after)) if before != after && change.verdict == Verdict::Worse => format!(
            " To find the commit, bisect with {GOOD} {} {BAD} {}.",
            short_id(before),
            short_id(after)
        ),
        _ => String::new(),
    };
    match change.cause {
        ChangeCause::Server => format!("The server changed: {differences}.{advice}"),
        ChangeCause::Layout => {
            format!(
                "The server changed ({differences}), but the layout of a build alone could explain that much."
            )
        }
        ChangeCause::Unknown => {
            "Nothing that the results record about the server, the machine or the plan changed."
                .into()
        }
        cause => format!("The {cause} changed, so the server may not be the cause: {differences}."),
    }
}

fn facts(trend: &Trend) -> Facts {
    let mut facts = Facts::default();
    let points = || trend.series.iter().flat_map(|series| &series.points);
    let times = || points().map(|point| point.started_at);
    if let Some((first, last)) = times().reduce(f64::min).zip(times().reduce(f64::max)) {
        facts.add("period", distinct([date(first), date(last)]).join(" to "));
    }
    if let Some(latest) = trend.files.last() {
        let commit = points()
            .find(|point| point.file == *latest)
            .and_then(|point| point.commit.as_deref());
        let of_commit = commit.map_or(String::new(), |commit| {
            format!(", of commit {}", short_id(commit))
        });
        facts.add("latest", format!("{latest}{of_commit}"));
    }
    facts.add_phrases(
        "baseline",
        distinct(
            trend
                .series
                .iter()
                .filter_map(|series| series.baseline.clone()),
        ),
    );
    facts
}

/// The series that a report shows, with their indexes: all of them if there are few tests, or else the main ones and
/// those that changed.
pub fn shown_series(trend: &Trend) -> Vec<(usize, &Series)> {
    const FEW_SERIES: usize = 24;
    let is_shown = |&(index, series): &(usize, &Series)| {
        trend.series.len() <= FEW_SERIES || series.main || trend.changes_of(index).next().is_some()
    };
    trend.series.iter().enumerate().filter(is_shown).collect()
}

fn metric_title(figure: Figure) -> &'static str {
    match figure {
        Figure::Throughput => "ops/s",
        _ => figure.title(),
    }
}

fn series_table(trend: &Trend) -> ReportTable {
    let mut table = ReportTable::default();
    for (index, series) in shown_series(trend) {
        table.start_row();
        table.key("test", series.name.as_str());
        table.key("metric", metric_title(series.figure()));
        table.words("over time", sparkline(series));
        let latest = series.points.last().map(|point| value(series, point.value));
        table.figure("latest", latest.map_or(Text::dash(), Text::from));
        table.figure(
            "noise",
            figures::or_unknown(series.noise, |noise| format!("{:.1}%", noise * 100.0)),
        );
        let last_change = trend.changes_of(index).last();
        let size = last_change
            .map(|change| verdict_tone(change.verdict).of(figures::change(change.ratio)));
        table.figure("last change", size.unwrap_or(Text::dash()));
        table.cell(
            ColumnKind::Detail,
            "results",
            series.points.len().to_string(),
        );
    }
    table
}

fn changes_table(trend: &Trend) -> ReportTable {
    let mut table = ReportTable::default();
    for change in &trend.changes {
        table.start_row();
        table.key("since", date(change.started_at));
        table.key("test", change.name.as_str());
        table.key("metric", metric_title(change.figure()));
        table.figure(
            "change",
            verdict_tone(change.verdict).of(figures::change(change.ratio)),
        );
        table.words("cause", change.cause.name());
        table.words(
            "commit",
            change
                .commit_after
                .as_deref()
                .map_or(Text::dash(), |id| short_id(id).into()),
        );
    }
    table
}

/// Draws a series in block characters. In a long series, each stands for the mean of several results.
fn sparkline(series: &Series) -> String {
    let offset = series.figure().ratio_offset().unwrap_or(0.0);
    let chunks = series
        .points
        .rchunks(series.points.len().div_ceil(SPARKLINE_WIDTH).max(1))
        .rev();
    let logs: Vec<f64> = chunks
        .map(|points| {
            points
                .iter()
                .map(|point| (point.value + offset).ln())
                .sum::<f64>()
                / points.len() as f64
        })
        .collect();
    let (least, most) = logs
        .iter()
        .fold((f64::MAX, f64::MIN), |(least, most), &log| {
            (least.min(log), most.max(log))
        });
    let span = (most - least).max(SPARKLINE_SPAN.ln());
    let height = |log: &f64| 4.5 + 7.0 * (log - least.midpoint(most)) / span;
    logs.iter()
        .map(|log| EIGHTHS[(height(log).round() as usize).clamp(1, 8)])
        .collect()
}

fn footnote(trend: &Trend) -> String {
    let has_ratios = trend.series.iter().any(|series| series.baseline.is_some());
    let has_plain_figures = trend.series.iter().any(|series| series.baseline.is_none());
    let mut text = "Noise is the standard deviation from one result to the next.".to_owned();
    if has_ratios {
        text += " A value with × is a ratio to the baseline, which cancels the machine's drift.";
    }
    if has_plain_figures {
        text += " Plain figures include the machine's drift, which can hide a change or pass for one. To cancel it, \
                 have each job compare with a fixed baseline.";
    }
    text
}
