//! The rates or values that a search may try, and how long a step at each rate lasts.

use super::ladder::{Ladder, Rounding};
use super::{Bounds, FIRST_RATE, Sought};
use crate::plan::load::{self, DEFAULT_DURATION};
use crate::plan::{Arrivals, Plan, Requirement, Span};
use crate::results::answers::Unit;

const RATE_CLIMB: f64 = 4.0;
/// Gentler, so that the steps also draw the curve.
const VALUE_CLIMB: f64 = 2.0;
/// A step with fewer operations than this says nothing.
const FEWEST_OPERATIONS: f64 = 10.0;
/// A slow step lasts up to this many times as long as the others, to gather the samples that a percentile takes.
const MOST_STRETCH: f64 = 4.0;

/// How many operations a step must be expected to have, so that each limit on a percentile can be judged.
fn operations_for_percentiles(plan: &Plan) -> f64 {
    let limits = plan.requirements.iter();
    let samples = limits.map(Requirement::fewest_samples).max().unwrap_or(0) as f64;
    if samples <= FEWEST_OPERATIONS {
        0.0
    } else if plan.load.arrivals == Arrivals::Poisson {
        samples + 4.0 * samples.sqrt()
    } else {
        samples
    }
}

/// The lowest rate that gives that many operations in the longest step.
pub fn rate_for_percentiles(plan: &Plan, duration: Span) -> f64 {
    (operations_for_percentiles(plan) / (MOST_STRETCH * duration.as_seconds())).ceil()
}

pub fn rate_ladder(plan: &Plan, bounds: Bounds) -> Ladder {
    let duration = plan.load.duration.unwrap_or(DEFAULT_DURATION);
    let hardest = bounds.max_rate.unwrap_or(load::MAX_RATE);
    let floor = (FEWEST_OPERATIONS / duration.as_seconds())
        .ceil()
        .min(plan.load.rate.unwrap_or(load::MAX_RATE));
    let easiest = bounds
        .min_rate
        .unwrap_or(floor)
        .max(rate_for_percentiles(plan, duration))
        .min(hardest);
    let first = plan.load.rate.unwrap_or(FIRST_RATE).clamp(easiest, hardest);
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

/// The multiple of the recorded speed that gives this mean rate, if the plan keeps recorded times.
pub fn speed_at(plan: &Plan, rate: f64) -> Option<f64> {
    Some(plan.workload.replay.as_ref()?.speed? * rate / plan.load.rate?)
}

/// A step of a replay goes through the whole recording, which takes `seconds` at the recorded speed. A step
/// that is slower than the plan's own speed plays only as long as one at that speed would.
pub fn raise_to(plan: &mut Plan, rate: f64, seconds: Option<f64>) {
    let speed = speed_at(plan, rate);
    if let Some(replay) = &mut plan.workload.replay {
        let quickest = speed.zip(replay.speed).map(|(own, first)| own.max(first));
        let whole = seconds
            .zip(quickest)
            .map(|(seconds, speed)| Span::from(seconds / speed));
        plan.load
            .duration
            .get_or_insert(whole.unwrap_or_default().max(DEFAULT_DURATION));
        (replay.speed, replay.passes) = (speed, None);
    }
    plan.load.rate = Some(rate);
    let usual = plan.load.duration.unwrap_or(DEFAULT_DURATION);
    let for_percentiles =
        Span::millis((1e3 * operations_for_percentiles(plan) / rate).ceil() as u64);
    if for_percentiles > usual {
        plan.load.duration = Some(for_percentiles.min(usual * MOST_STRETCH as u64));
    }
}
