//! When a group's operations fall due.

use super::{Profile, Span};
use crate::choices;

#[derive(Debug, Clone, Default, PartialEq)]
pub enum Schedule {
    /// An operation is due as soon as a connection has room for it.
    #[default]
    ClosedLoop,
    /// Operations fall due at a rate, whatever the server does.
    Rate(Rate),
    /// Operations fall due at their recorded times, played `speed` times as fast.
    Recorded {
        speed: f64,
        /// The mean rate that results. It is `None` until the recording has been surveyed.
        mean_rate: Option<f64>,
    },
    /// Nothing ever falls due. The connections are only held open.
    Idle,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Rate {
    /// Operations a second over all parts of the run. With a profile, this is the profile's mean.
    pub per_second: f64,
    pub profile: Option<Profile>,
    pub arrivals: Arrivals,
}

choices!(Arrivals { Constant = "constant", Poisson = "poisson" });

impl Schedule {
    /// Evenly spaced operations, this many a second.
    pub fn constant(per_second: f64) -> Schedule {
        Schedule::Rate(Rate {
            per_second,
            profile: None,
            arrivals: Arrivals::Constant,
        })
    }

    /// The mean operations a second over all parts, unless the server's replies set the pace.
    #[inline]
    pub fn mean_rate(&self) -> Option<f64> {
        match self {
            Schedule::Rate(rate) => Some(rate.per_second),
            Schedule::Recorded { mean_rate, .. } => *mean_rate,
            Schedule::ClosedLoop | Schedule::Idle => None,
        }
    }

    /// Whether operations fall due by the clock.
    #[inline]
    pub fn is_paced(&self) -> bool {
        self.mean_rate().is_some()
    }

    #[inline]
    pub fn is_idle(&self) -> bool {
        matches!(self, Schedule::Idle)
    }

    pub fn profile(&self) -> Option<&Profile> {
        match self {
            Schedule::Rate(rate) => rate.profile.as_ref(),
            _ => None,
        }
    }

    /// The highest rate of any stage, or else the mean rate.
    pub fn highest_rate(&self) -> Option<f64> {
        self.profile().map(Profile::highest).or(self.mean_rate())
    }

    pub fn arrivals(&self) -> Arrivals {
        match self {
            Schedule::Rate(rate) => rate.arrivals,
            _ => Arrivals::Constant,
        }
    }

    /// The multiple of the recorded speed, if the schedule keeps recorded times.
    pub fn speed(&self) -> Option<f64> {
        match self {
            Schedule::Recorded { speed, .. } => Some(*speed),
            _ => None,
        }
    }

    /// The rate over all parts at `start` and at `end`, which must lie within one stage.
    pub fn rates_over(&self, start: Span, end: Span) -> Option<(f64, f64)> {
        match self.profile() {
            Some(profile) => Some(profile.levels_over(start, end)),
            None => self.mean_rate().map(|rate| (rate, rate)),
        }
    }
}
