//! The gate for a nightly job: whether the latest result shows a change for the worse.

use super::nights::Nights;
use super::steps::FEWEST_VALUES;
use crate::experiment::regression::Limit;
use crate::experiment::words;
use crate::plan::units;
use crate::results::trend::{ChangeCause, Series, Trend};
use crate::results::{Code, ResultFile, Warning};

fn subject(series: &Series) -> String {
    format!("{} of {}", series.figure().title(), series.name)
}

/// The time of the result before the latest that measured the same test. A job may save several files at a time, and
/// all that are later than this belong to its latest round.
fn end_of_previous_round(trend: &Trend) -> f64 {
    let in_latest = trend
        .series
        .iter()
        .filter_map(|series| match &series.points[..] {
            [.., previous, last] if trend.files.last() == Some(&last.file) => {
                Some(previous.started_at)
            }
            _ => None,
        });
    in_latest.fold(f64::NEG_INFINITY, f64::max)
}

/// Notes in `file` the reasons why the latest results fail the gate, or warns of what it could not prove. `unusable`
/// lists the figures of the latest result that were left out.
pub(super) fn apply(
    file: &mut ResultFile,
    trend: &Trend,
    nights: &Nights,
    unusable: &[String],
    limit: Limit,
) {
    let mut regressions = Vec::new();
    let mut doubts = Vec::new();
    let latest = &nights.nights[nights.nights.len() - 1];
    if nights.lacks_last {
        regressions.push("the last result by name could not be used, so it does not pass".into());
    }
    if latest.is_incomplete || latest.samples.is_empty() {
        regressions.push(format!("a run of {} failed or was cut short", latest.file));
    }
    if !unusable.is_empty() {
        let which = words::some_of(unusable, ", ");
        regressions.push(format!(
            "in {}, {which} failed more or did less work",
            latest.file
        ));
    }
    let since = end_of_previous_round(trend);
    let is_judged = |series: &Series| {
        limit.figures.includes(series.figure())
            && series.points.last().is_some_and(|it| it.started_at > since)
    };
    let judged = || {
        trend
            .series
            .iter()
            .enumerate()
            .filter(|(_, series)| is_judged(series))
    };
    for figure in limit.figures.named() {
        if judged().all(|(_, series)| series.figure() != figure) {
            regressions.push(format!(
                "{} was not measured, so it does not pass",
                figure.title()
            ));
        }
    }
    if judged().all(|(_, series)| series.noise.is_none()) {
        regressions.push(format!(
            "it takes {FEWEST_VALUES} results of a test to judge the latest"
        ));
    }
    for (index, series) in judged() {
        let (figure, subject) = (series.figure(), subject(series));
        let last = &series.points[series.points.len() - 1];
        let change = trend.changes_of(index).find(|change| change.is_new);
        let worse = figure.worsening(change.map_or(last.value / last.level, |change| change.ratio));
        let finding = format!("{subject} is {:.1}% worse", worse * 100.0);
        match change.map(|change| change.cause) {
            _ if worse <= limit.worse => {}
            Some(ChangeCause::Server | ChangeCause::Unknown) => {
                regressions.push(format!(
                    "{finding}, past the limit of {}",
                    units::percent(limit.worse)
                ));
            }
            Some(ChangeCause::Layout) => doubts.push(format!(
                "{finding}, which the layout of a build could explain"
            )),
            Some(cause) => doubts.push(format!("{finding}, but the {cause} changed too")),
            None => doubts.push(format!("{finding} than usual, which may be noise")),
        }
    }
    if limit.fails_if_unsure {
        regressions.extend(doubts);
    } else if regressions.is_empty() && !doubts.is_empty() {
        let message = format!(
            "no regression is proven, but {}",
            words::some_of(&doubts, "; ")
        );
        file.warnings.push(Warning::new(Code::FewTrials, message));
    }
    file.regressions = Some(regressions);
}
