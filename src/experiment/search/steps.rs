//! The rates or values that a search may try, and how long a step at each rate lasts.

use super::ladder::{Ladder, Rounding};
use super::{Bounds, FIRST_RATE, Sought};
use crate::plan::load::{self, DEFAULT_DURATION};
use crate::plan::{Arrivals, Group, Requirement, Span};
use crate::plan::{Rate, Schedule, Source};
use crate::results::answers::Unit;

const RATE_CLIMB: f64 = 4.0;
/// Gentler, so that the steps also draw the curve.
const VALUE_CLIMB: f64 = 2.0;
/// A step with fewer operations than this says nothing.
const FEWEST_OPERATIONS: f64 = 10.0;
/// A slow step lasts up to this many times as long as the others, to gather the samples that a percentile takes.
const MOST_STRETCH: f64 = 4.0;

/// How many operations a step must be expected to have, so that each limit on a percentile can be judged.
fn operations_for_percentiles(group: &Group) -> f64 {
    let limits = group.requirements.iter();
    let samples = limits.map(Requirement::fewest_samples).max().unwrap_or(0) as f64;
    if samples <= FEWEST_OPERATIONS {
        0.0
    } else if group.schedule.arrivals() == Arrivals::Poisson {
        samples + 4.0 * samples.sqrt()
    } else {
        samples
    }
}

/// The lowest rate that gives that many operations in the longest step.
pub fn rate_for_percentiles(group: &Group, duration: Span) -> f64 {
    (operations_for_percentiles(group) / (MOST_STRETCH * duration.as_seconds())).ceil()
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

/// It climbs from the lowest value, as the highest may be too costly to try, or fail by excess.
pub fn value_ladder(sought: &Sought, precision: f64) -> Ladder {
    let rounding = match sought.unit {
        Unit::Count => Rounding::Whole,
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

/// A step of a replay goes through the whole recording, which takes `seconds` at the recorded speed. A step
/// that is slower than the plan's own speed plays only as long as one at that speed would.
pub fn raise_to(group: &mut Group, rate: f64, seconds: Option<f64>) {
    let speed = speed_at(group, rate);
    if let Source::Recording(replay) = &mut group.source {
        let quickest = speed
            .zip(group.schedule.speed())
            .map(|(this, first)| this.max(first));
        let whole = seconds
            .zip(quickest)
            .map(|(seconds, speed)| Span::from(seconds / speed));
        group
            .load
            .duration
            .get_or_insert(whole.unwrap_or_default().max(DEFAULT_DURATION));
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
        group.load.duration = Some(for_percentiles.min(usual * MOST_STRETCH as u64));
    }
}
