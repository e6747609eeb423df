//! How far a worker is through its pass.

use crate::generator::{BRIEF_DRAIN, Ending, Pass};
use crate::plan::Span;
use crate::system::clock::Instant;

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Stage {
    #[default]
    Connecting,
    Sending,
    /// Awaiting the last replies until this time.
    Draining(Instant),
    /// Finding out whether a node that closed its connections at the very end is still there.
    Reconnecting,
    /// Awaiting the last deliveries to subscribers.
    Listening,
    /// Reading on until this time, since a reply too many shows only after the last one.
    Settling(Instant),
    Finished,
}

#[derive(Debug, Default)]
pub struct PassState {
    pub pass: Pass,
    pub stage: Stage,
    pub stopped_sending_at: Instant,
    /// When the last operation was answered or given up.
    pub ended_at: Instant,
    /// The first reason to end the run, which outlasts the pass.
    pub ending: Option<Ending>,
}

impl PassState {
    pub fn begin(&mut self, pass: Pass) {
        *self = PassState {
            pass,
            stage: Stage::Sending,
            ending: self.ending.take(),
            ..PassState::default()
        };
    }

    /// Whether it is sending, or awaiting replies or deliveries.
    pub fn is_busy(&self) -> bool {
        matches!(
            self.stage,
            Stage::Sending | Stage::Draining(_) | Stage::Listening
        )
    }

    /// Cuts the pass short. Returns until when to drain, if sending is yet to be stopped.
    pub fn cut_short(&mut self, timeout: Span, now: Instant) -> Option<Instant> {
        let until = now + BRIEF_DRAIN.min(timeout);
        match self.stage {
            Stage::Connecting => self.stage = Stage::Finished,
            Stage::Sending => return Some(until),
            Stage::Draining(later) => self.stage = Stage::Draining(later.min(until)),
            _ => {}
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::super::tests::at;
    use super::*;

    #[test]
    fn cutting_short_never_lengthens_a_drain() {
        for (planned, expected) in [(9000, 1000), (500, 500)] {
            let mut state = PassState {
                stage: Stage::Draining(at(planned)),
                ..PassState::default()
            };
            state.cut_short(Span::seconds(10), at(0));
            assert_eq!(state.stage, Stage::Draining(at(expected)));
        }
    }
}
