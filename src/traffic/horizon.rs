//! How far into a recording a run can get, so that a long recording is not read further than that.

use super::sift::Envelope;
use crate::plan::{GroupPlan, Replay, Span};

/// The furthest point of a recording that a run can reach, as a count of operations and as a time.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Horizon {
    pub operations: u64,
    pub time: Span,
}

impl Horizon {
    pub const WHOLE: Horizon = Horizon {
        operations: u64::MAX,
        time: Span::FOREVER,
    };

    pub fn of(group: &GroupPlan, replay: &Replay) -> Horizon {
        let load = &group.load;
        let seconds = load
            .duration
            .map(|duration| (duration + group.plan.warmup.time).as_seconds());
        let highest = group.schedule.highest_rate();
        match (load.requests, seconds, group.schedule.speed(), highest) {
            _ if let Some((operations, time)) = replay.prefills_until => {
                Horizon { operations, time }
            }
            (Some(operations), ..) if group.plan.warmup.time == Span::ZERO => Horizon {
                operations,
                ..Horizon::WHOLE
            },
            (_, Some(seconds), Some(speed), _) => Horizon {
                time: Span::from(seconds * speed),
                ..Horizon::WHOLE
            },
            // Poisson arrivals may outrun their rate.
            (_, Some(seconds), _, Some(rate)) => Horizon {
                operations: (1.1 * seconds * rate + 1000.0) as u64,
                ..Horizon::WHOLE
            },
            _ => Horizon::WHOLE,
        }
    }
}

/// How far a reading has come on its way to a horizon.
pub struct Reach {
    horizon: Horizon,
    operations: u64,
    time: Span,
}

impl Reach {
    pub fn new(horizon: Horizon) -> Reach {
        Reach {
            horizon,
            operations: 0,
            time: Span::ZERO,
        }
    }

    pub fn advance(&mut self, envelope: &Envelope) {
        self.operations += 1;
        self.time = envelope.time;
    }

    pub fn is_at_horizon(&self) -> bool {
        self.operations >= self.horizon.operations || self.time > self.horizon.time
    }
}
