//! The gate for a nightly job: whether the latest round of results shows a change for the worse.

use super::nights::{Night, Nights};
use super::shifts::FEWEST_VALUES;
use crate::experiment::regression::Limit;
use crate::experiment::stats::median;
use crate::plan::units;
use crate::results::answers::{Figure, Verdict};
use crate::results::trend::{ChangeCause, Series, Trend};
use crate::results::{Code, ResultFile, Warning};

/// How the latest value of a series stands against the limit.
enum Standing {
    Cleared,
    /// The value may be a loss past the limit. The text says why that is not sure.
    Doubtful(String),
    Failed(String),
}

/// Notes in `file` the reasons why the latest round fails the gate, or warns of what it could not prove. `unusable`
/// lists each result and test whose figures were left out.
pub(super) fn apply(
    file: &mut ResultFile,
    trend: &Trend,
    nights: &Nights,
    unusable: &[(&Night, &str)],
    limit: Limit,
) {
    let [mut previous_end, end_before_that] = trend.ends_of_earlier_rounds();
    if let [.., previous, _] = &nights.nights[..]
        && previous_end.is_infinite()
    {
        // The latest file has no test in common with an earlier one, so it is a round of its own.
        previous_end = previous.started_at;
    }
    let is_latest = |night: &Night| night.started_at > previous_end;
    let mut regressions = Vec::new();
    let mut doubts = Vec::new();
    if let Some(path) = &nights.unusable_last {
        regressions.push(format!(
            "{} cannot be used, and may be the latest result",
            path.display()
        ));
    }
    for night in nights.nights.iter().filter(|night| is_latest(night)) {
        if night.is_incomplete || night.samples.is_empty() {
            regressions.push(format!("a run of {} failed or was cut short", night.file));
        }
    }
    for (night, test) in unusable.iter().filter(|(night, _)| is_latest(night)) {
        regressions.push(format!(
            "in {}, {test} failed more or did less work",
            night.file
        ));
    }
    let last_time = |series: &Series| series.points.last().map_or(0.0, |point| point.started_at);
    for figure in limit.figures.named() {
        if !trend
            .series
            .iter()
            .any(|series| series.figure() == figure && last_time(series) > previous_end)
        {
            regressions.push(format!(
                "{} was not measured, so it does not pass",
                figure.title()
            ));
        }
    }
    let is_explained = !regressions.is_empty();
    let gated = trend
        .series
        .iter()
        .enumerate()
        .filter(|(_, series)| limit.figures.includes(series.figure()));
    for (index, series) in gated {
        let subject = format!("{} of {}", series.figure().title(), series.name);
        if last_time(series) > previous_end {
            match standing(trend, index, limit) {
                Standing::Cleared => {}
                Standing::Doubtful(finding) => doubts.push(format!("{subject} {finding}")),
                Standing::Failed(finding) => regressions.push(format!("{subject} {finding}")),
            }
        } else if last_time(series) > end_before_that
            && end_before_that.is_finite()
            && !is_explained
        {
            regressions.push(format!(
                "{subject} was measured last time, and is missing now"
            ));
        }
    }
    if let Some(doubts) = limit.settle_doubts(doubts, &mut regressions) {
        file.warnings.push(Warning::new(Code::UnprovenLoss, doubts));
    }
    regressions.dedup();
    file.regressions = Some(regressions);
}

/// Judges the latest value of the series with this index, by the same rules as a comparison's gate.
fn standing(trend: &Trend, index: usize, limit: Limit) -> Standing {
    let series = &trend.series[index];
    let figure = series.figure();
    let [earlier @ .., last] = &series.points[..] else {
        return Standing::Cleared;
    };
    let Some(usual) = median(earlier.iter().map(|point| point.value)) else {
        return Standing::Doubtful("has no earlier result to be judged by".into());
    };
    let level = if series.noise.is_some() {
        last.level
    } else {
        usual
    };
    let offset = figure.ratio_offset().unwrap_or(0.0);
    let change = trend.changes_of(index).find(|change| change.is_new);
    let worse =
        figure.worsening(change.map_or((last.value + offset) / (level + offset), |it| it.ratio));
    // Any sure fall in hits fails, since a miss is less work.
    let allowed = if figure.is_share_found() && change.is_some() {
        0.0
    } else {
        limit.worse
    };
    let serves_more = trend.changes.iter().any(|other| {
        let is_gain = other.figure() == Figure::Throughput && other.verdict == Verdict::Better;
        is_gain && other.is_new && other.name == series.name
    });
    if worse <= allowed || (serves_more && limit.lets_throughput_excuse(figure)) {
        return Standing::Cleared;
    }
    let finding = format!("is {:.1}% worse", worse * 100.0);
    match change.map(|change| change.cause) {
        Some(ChangeCause::Server | ChangeCause::Unknown) => Standing::Failed(format!(
            "{finding}, past the limit of {}",
            units::percent(allowed)
        )),
        Some(ChangeCause::Layout) => Standing::Doubtful(format!(
            "{finding}, which the layout of a build could explain"
        )),
        Some(cause) => Standing::Doubtful(format!("{finding}, but the {cause} changed too")),
        None if series.noise.is_none() => Standing::Failed(format!(
            "{finding} than before, and it takes {FEWEST_VALUES} results to tell whether that is noise"
        )),
        None => Standing::Doubtful(format!("{finding} than usual, which may be noise")),
    }
}
