//! When did a figure change? Follows saved results over time.

mod circumstances;
mod gate;
mod nights;
mod shifts;

use std::collections::BTreeMap;

pub use self::nights::Nights;
use self::nights::{Night, Sample};
use self::shifts::{Fit, Shift};
use super::compare::Question;
use super::gated::Gated;
use super::hits::HIT_GAP;
use super::regression::Limit;
use super::stats::{RISK, median};
use super::{setup, words};
use crate::report::describe::distinct;
use crate::results::answers::{Figure, Verdict};
use crate::results::readings::FAILURE_GAP;
use crate::results::trend::{Change, ChangeCause, Point, Series, Trend};
use crate::results::{Code, ResultFile, Warning};

/// The chance of naming a change in a history that has none. It is half the usual risk, since a machine's noise has more
/// outliers and more drift than the calculation assumes.
const RISK_OF_FALSE_CHANGE: f64 = RISK / 2.0;
/// One more result may move a shift by this many places without making it a new one.
const SAME_SHIFT_WITHIN: usize = 2;

/// The samples of one figure of one test, in order of time.
struct Track<'a> {
    /// Each sample that can be used, with the value that is followed.
    points: Vec<(&'a Night, &'a Sample, f64)>,
    /// The samples that were left out because they failed more or did less work.
    unusable: Vec<(&'a Night, &'a Sample)>,
    /// Whether the values are ratios to a fixed baseline.
    is_ratio: bool,
}

/// Follows each test of these results, and judges the latest if the question has a gate. There must be a result.
pub fn follow(mut nights: Nights, question: Question) -> ResultFile {
    nights
        .nights
        .sort_by(|a, b| a.started_at.total_cmp(&b.started_at));
    let figures = question
        .limit
        .map(|limit| limit.figures)
        .unwrap_or_default();
    let is_followed = |figure| {
        Gated::default().includes(figure) || figure == Figure::Memory || figures.names(figure)
    };
    let tracks = tracks(&nights.nights, is_followed);
    let followed = || tracks.iter().filter(|track| !track.points.is_empty());
    let mut trend = Trend {
        files: nights.files().map(String::from).collect(),
        tolerance: question.limit.map_or(question.tolerance, |limit| {
            limit.worse.min(question.tolerance)
        }),
        ..Trend::default()
    };
    let risk = RISK_OF_FALSE_CHANGE / followed().count().max(1) as f64;
    followed().for_each(|track| track.add_to(&mut trend, risk, question.limit));
    trend
        .changes
        .sort_by(|a, b| a.started_at.total_cmp(&b.started_at));

    let mut file = ResultFile::new(Vec::new());
    file.warnings.extend(left_out_warning(&nights, &tracks));
    file.warnings.extend(plan_warning(&tracks));
    if let Some(limit) = question.limit {
        let unusable = tracks.iter().flat_map(|track| &track.unusable);
        let gated = unusable.filter(|(_, sample)| limit.figures.includes(sample.figure));
        let tests: Vec<_> = gated
            .map(|&(night, sample)| (night, sample.name.as_str()))
            .collect();
        gate::apply(&mut file, &trend, &nights, &tests, limit);
    }
    file.trend = Some(trend);
    file
}

/// Sorts the samples by test and figure, in the order in which those first appear.
fn tracks(nights: &[Night], is_followed: impl Fn(Figure) -> bool) -> Vec<Track<'_>> {
    let mut indexes = BTreeMap::new();
    let mut all: Vec<Vec<(&Night, &Sample)>> = Vec::new();
    for night in nights {
        for sample in night
            .samples
            .iter()
            .filter(|sample| is_followed(sample.figure))
        {
            let key = (&sample.name, sample.figure, sample.compared.is_some());
            let index = *indexes.entry(key).or_insert(all.len());
            all.resize_with(all.len().max(index + 1), Vec::new);
            all[index].push((night, sample));
        }
    }
    all.into_iter().map(Track::of).collect()
}

impl<'a> Track<'a> {
    fn of(samples: Vec<(&'a Night, &'a Sample)>) -> Track<'a> {
        let baseline = |index: usize| &samples[index].1.circumstances.baseline;
        let moves = (1..samples.len())
            .filter(|&index| baseline(index) != baseline(index - 1))
            .count();
        // Against a baseline that moves along, a ratio would show a lasting change for one night only.
        let has_fixed_baseline = samples[0].1.compared.is_some() && 2 * moves < samples.len();
        // A drill's figures are often zero, and then have no ratio.
        let offset = samples[0].1.figure.ratio_offset();
        let is_ratio = has_fixed_baseline && offset.is_none();
        let usual_failures = median(samples.iter().map(|(_, sample)| sample.failed)).unwrap_or(0.0);
        let mut track = Track {
            points: Vec::new(),
            unusable: Vec::new(),
            is_ratio,
        };
        let has_values = offset.is_some() || samples.iter().any(|(_, sample)| sample.value > 0.0);
        for (night, sample) in samples.into_iter().filter(|_| has_values) {
            let value = match &sample.compared {
                Some((_, ratio)) if is_ratio => *ratio,
                _ => Some(sample.value),
            };
            // Latency counts only successes, so a night with more failures could pass for a faster one.
            match value.filter(|value| value.is_finite() && value + offset.unwrap_or(0.0) > 0.0) {
                Some(value) if sample.failed <= usual_failures + FAILURE_GAP => {
                    track.points.push((night, sample, value))
                }
                _ => track.unusable.push((night, sample)),
            }
        }
        track
    }

    /// Adds this track's series and its changes to a trend.
    fn add_to(&self, trend: &mut Trend, risk: f64, limit: Option<Limit>) {
        let (_, latest, _) = self.points[self.points.len() - 1];
        let tolerance = match latest.figure.is_share_found() {
            true => trend.tolerance.min(HIT_GAP),
            false => trend.tolerance,
        };
        let offset = latest.figure.ratio_offset().unwrap_or(0.0);
        let values: Vec<_> = self
            .points
            .iter()
            .map(|&(.., value)| value + offset)
            .collect();
        let fit = shifts::fit(&values, tolerance, risk);
        let without_latest = shifts::fit(&values[..values.len() - 1], tolerance, risk);
        let is_past_limit = |shift: &Shift| {
            limit.is_some_and(|limit| latest.figure.worsening(shift.size.ratio) > limit.worse)
        };
        // The last shift was known if the earlier results showed one at about that place, to about the same level, and
        // on the same side of the gate's limit.
        let was_known = |now: &Fit| {
            let before = without_latest.as_ref()?;
            let (old, new) = (before.shifts.last()?, now.shifts.last()?);
            let moved = (now.levels.last()? / before.levels.last()?).ln().abs();
            Some(
                old.start + SAME_SHIFT_WITHIN >= *new.possible_starts.start()
                    && moved <= tolerance.ln_1p().max(before.noise)
                    && (is_past_limit(old) || !is_past_limit(new)),
            )
        };
        let is_last_new = fit.as_ref().and_then(was_known) != Some(true);
        let found = fit.as_ref().map_or(&[][..], |fit| &fit.shifts);
        for (index, shift) in found.iter().enumerate() {
            trend.changes.push(Change {
                is_new: index + 1 == found.len() && is_last_new,
                series: trend.series.len(),
                ..self.change(shift)
            });
        }
        let usual = median(values.iter().copied()).unwrap_or_default();
        let point = |(index, &(night, sample, value)): (usize, &(&Night, &Sample, f64))| Point {
            file: night.file.clone(),
            started_at: night.started_at,
            commit: sample.circumstances.commit.clone(),
            value,
            level: (fit.as_ref().map_or(usual, |fit| fit.levels[index]) - offset).max(0.0),
        };
        let baseline = latest.compared.as_ref().filter(|_| self.is_ratio);
        trend.series.push(Series {
            name: latest.name.clone(),
            metric: latest.figure.name().into(),
            main: latest.main,
            baseline: baseline.map(|(name, _)| name.clone()),
            noise: fit.as_ref().map(|fit| fit.noise),
            points: self.points.iter().enumerate().map(point).collect(),
        });
    }

    /// Describes a shift, with what differs between the last result that is surely before it and the first surely after.
    fn change(&self, shift: &Shift) -> Change {
        let (night, sample, _) = self.points[shift.start];
        let (_, before, _) = self.points[shift.possible_starts.start() - 1];
        let (_, after, _) = self.points[*shift.possible_starts.end()];
        let (mut cause, differences) = before
            .circumstances
            .explain(&after.circumstances, self.is_ratio);
        let [commit_before, commit_after] =
            [before, after].map(|it| it.circumstances.commit.clone());
        let ratio = shift.size.ratio;
        let allowance = before
            .layout_allowance
            .zip(after.layout_allowance)
            .map(|(a, b)| a.min(b));
        let is_small = allowance.is_some_and(|allowance| ratio.ln().abs() <= allowance.ln_1p());
        if cause == ChangeCause::Server
            && before
                .circumstances
                .differs_only_in_source(&after.circumstances)
            && is_small
        {
            cause = ChangeCause::Layout;
        }
        Change {
            name: sample.name.clone(),
            metric: sample.figure.name().into(),
            ratio,
            low: shift.size.low,
            high: shift.size.high,
            file: night.file.clone(),
            started_at: night.started_at,
            verdict: match sample.figure.worsening(ratio) > 0.0 {
                true => Verdict::Worse,
                false => Verdict::Better,
            },
            cause,
            differences,
            commit_before,
            commit_after,
            ..Change::default()
        }
    }
}

/// Warns of the files that could not be used, and of the tests whose figures were left out.
fn left_out_warning(nights: &Nights, tracks: &[Track]) -> Option<Warning> {
    let incomplete = nights.nights.iter().filter(|night| night.is_incomplete);
    let incomplete =
        incomplete.map(|night| format!("a run of {} failed or was cut short", night.file));
    let unusable = tracks
        .iter()
        .flat_map(|track| &track.unusable)
        .filter(|(_, sample)| sample.main);
    let unusable = unusable.map(|(night, sample)| {
        format!(
            "in {}, {} failed more or did less work",
            night.file, sample.name
        )
    });
    let reasons = distinct(
        nights
            .left_out
            .iter()
            .cloned()
            .chain(incomplete)
            .chain(unusable),
    );
    let message = format!(
        "some figures are left out: {}",
        words::some_of(&reasons, "; ")
    );
    (!reasons.is_empty()).then(|| Warning::new(Code::ResultsLeftOut, message))
}

/// Warns if a test's plan changed, since that may hide a change of the server as well as cause one.
fn plan_warning(tracks: &[Track]) -> Option<Warning> {
    let mut changes = BTreeMap::new();
    for pair in tracks.iter().flat_map(|track| track.points.windows(2)) {
        let ((_, before, _), (night, after, _)) = (pair[0], pair[1]);
        let (before, after) = (&before.circumstances.plan, &after.circumstances.plan);
        if before != after {
            let describe = || words::some_of(&setup::differences(before, after, "to"), ", ");
            changes.entry(&night.file).or_insert_with(describe);
        }
    }
    let changes: Vec<_> = changes
        .into_iter()
        .map(|(file, what)| format!("{file} ({what})"))
        .collect();
    let message = format!(
        "the plan changed in {}; figures before and after that are not alike",
        words::some_of(&changes, ", ")
    );
    (!changes.is_empty()).then(|| Warning::new(Code::DifferentPlans, message))
}
