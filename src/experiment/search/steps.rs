//! The rates or values that a search may try, and how long a step at each rate lasts.

use super::ladder::{Ladder, Rounding};
use super::{Bounds, FIRST_RATE, Sought};
use crate::plan::load::{self, DEFAULT_DURATION};
use crate::plan::{Arrivals, Group, Rate, Requirement, Schedule, Source, Span};
use crate::results::answers::Unit;

/// The factor between one rate and the next, until a step has passed and a step has failed.
const RATE_CLIMB: f64 = 4.0;
/// An option's value climbs more gently than a rate, so that the steps also show how the result changes
/// with it.
const VALUE_CLIMB: f64 = 2.0;
/// A step with fewer operations than this says nothing.
const FEWEST_OPERATIONS: f64 = 10.0;
/// A slow step lasts up to this many times as long as the others, to gather the samples that a percentile takes.
const MAX_STRETCH: f64 = 4.0;

/// How many operations a step must be expected to have, so that each limit on a percentile can be judged.
fn operations_for_percentiles(group: &Group) -> f64 {
    let limits = group.requirements.iter();
    let samples = limits.map(Requirement::fewest_samples).max().unwrap_or(0) as f64;
    if samples <= FEWEST_OPERATIONS {
        0.0
    } else if group.schedule.arrivals() == Arrivals::Poisson {
        // A Poisson count varies by chance, so four standard deviations are added.
        samples + 4.0 * samples.sqrt()
    } else {
        samples
    }
}

/// Returns the lowest rate at which the longest step allowed has enough operations for the limits on
/// percentiles.
pub fn rate_for_percentiles(group: &Group, duration: Span) -> f64 {
    (operations_for_percentiles(group) / (MAX_STRETCH * duration.as_seconds())).ceil()
}

pub fn rate_ladder(group: &Group, bounds: Bounds) -> Ladder {
    let duration = group.load.duration.unwrap_or(DEFAULT_DURATION);
    let hardest = bounds.max_rate.unwrap_or(load::MAX_RATE);
    let floor = (FEWEST_OPERATIONS / duration.as_seconds())
        .ceil()
        .min(group.schedule.mean_rate().unwrap_or(load::MAX_RATE));
    let easiest = bounds
        .min_rate
        .unwrap_or(floor)
        .max(rate_for_percentiles(group, duration))
        .min(hardest);
    let first = group
        .schedule
        .mean_rate()
        .unwrap_or(FIRST_RATE)
        .clamp(easiest, hardest);
    Ladder {
        first,
        easiest,
        hardest,
        climb: RATE_CLIMB,
        precision: bounds.precision,
        rounding: Rounding::Digits,
    }
}

/// Makes the ladder for an option's value. It starts from the lowest value, as the highest may be too
/// costly to try, or may fail by being too large.
pub fn value_ladder(sought: &Sought, precision: f64) -> Ladder {
    let rounding = match sought.unit {
        Unit::Count => Rounding::Integer,
        Unit::Bytes => Rounding::Bytes(sought.grain),
        Unit::Seconds => Rounding::Digits,
    };
    Ladder {
        first: sought.low,
        easiest: sought.high,
        hardest: sought.low,
        climb: VALUE_CLIMB,
        precision,
        rounding,
    }
}

/// The multiple of the recorded speed that gives this mean rate, if the group keeps recorded times.
pub fn speed_at(group: &Group, rate: f64) -> Option<f64> {
    Some(group.schedule.speed()? * rate / group.schedule.mean_rate()?)
}

/// Sets the group's rate for one step, and lengthens the step if its percentiles need more samples. A step
/// of a replay plays the whole recording, which takes `recording_seconds` at the recorded speed. But a step
/// that is slower than the plan's speed lasts no longer than one at that speed would.
pub fn set_step_rate(group: &mut Group, rate: f64, recording_seconds: Option<f64>) {
    let speed = speed_at(group, rate);
    if let Source::Recording(replay) = &mut group.source {
        let quickest = speed
            .zip(group.schedule.speed())
            .map(|(step_speed, first)| step_speed.max(first));
        let replay_length = recording_seconds
            .zip(quickest)
            .map(|(recording_seconds, speed)| Span::from(recording_seconds / speed));
        group
            .load
            .duration
            .get_or_insert(replay_length.unwrap_or_default().max(DEFAULT_DURATION));
        replay.passes = None;
    }
    group.schedule = match speed {
        Some(speed) => Schedule::Recorded {
            speed,
            mean_rate: Some(rate),
        },
        None => Schedule::Rate(Rate {
            per_second: rate,
            profile: None,
            arrivals: group.schedule.arrivals(),
        }),
    };
    let usual = group.load.duration.unwrap_or(DEFAULT_DURATION);
    let for_percentiles =
        Span::millis((1e3 * operations_for_percentiles(group) / rate).ceil() as u64);
    if for_percentiles > usual {
        group.load.duration = Some(for_percentiles.min(usual * MAX_STRETCH as u64));
    }
}
