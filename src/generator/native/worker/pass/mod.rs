//! Decides how far a worker is through its pass, from the time and a few counts.

mod intake;

use intake::Intake;

use super::settings::Settings;
use crate::generator::catch_up::CatchUp;
use crate::generator::load_threads::Turn;
use crate::generator::turn_timer::TurnTimer;
use crate::generator::{BRIEF_DRAIN, Ending, GroupContext, Outcome, Pass, Pauses};
use crate::plan::Span;
use crate::system::clock::Instant;

#[derive(Debug, Clone, Copy, Default, PartialEq)]
enum PassPhase {
    #[default]
    Connecting,
    Sending,
    /// The worker awaits the last replies until this time.
    Draining(Instant),
    /// The worker finds out whether a node that closed its connections at the very end is still there.
    Reconnecting,
    /// Subscribers await their last messages.
    Listening,
    /// The worker reads on until this time, since a reply too many shows only after the last one.
    Settling(Instant),
    Finished,
}

/// What the rest of the worker knows that can end a phase.
#[derive(Debug, Default)]
pub struct PassProgress {
    /// Whether [`PassControl::deadline`] has come.
    pub is_due: bool,
    /// Operations that were sent and have not ended.
    pub unfinished: u64,
    /// The unfinished operations, not counting consumers that still wait for a job.
    pub in_progress: u64,
    /// The service time of the latest success.
    pub service_time: Option<Span>,
    pub awaits_reconnection: bool,
    pub awaits_deliveries: bool,
}

/// What the worker must do because the phase has changed.
#[must_use]
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Transition {
    /// The phase is the same as before.
    Stay,
    /// The phase has changed, and that asks nothing of the worker.
    MoveOn,
    StopSending,
    /// The worker gives up on the replies that are still missing.
    EndDrain {
        stopped_sending_at: Instant,
    },
    /// The worker records the outages that are still open.
    CutOffOutages,
    Finish,
}

#[derive(Debug, Default)]
pub struct PassControl {
    pub turn: TurnTimer,
    pub catch_up: CatchUp,
    pass: Pass,
    phase: PassPhase,
    intake: Intake,
    stopped_sending_at: Instant,
    /// When the last operation was answered or given up.
    ended_at: Instant,
    /// The first reason to end the run. It is kept from one pass to the next.
    ending: Option<Ending>,
    is_paced: bool,
    timeout: Span,
    /// How long the operations in flight may take to end.
    drain_time: Span,
}

impl PassControl {
    /// `longest_pause` is the longest that one operation may pause between its steps.
    pub fn new(settings: &Settings, longest_pause: Span) -> PassControl {
        PassControl {
            is_paced: settings.is_paced,
            timeout: settings.timeout,
            drain_time: settings.timeout + longest_pause,
            ..PassControl::default()
        }
    }

    pub fn begin(&mut self, pass: Pass) {
        self.pass = pass;
        self.phase = PassPhase::Sending;
        self.turn = TurnTimer::default();
        self.intake = Intake::default();
        self.stopped_sending_at = Instant::default();
        self.ended_at = Instant::default();
    }

    pub fn begin_turn(
        &mut self,
        turn: Turn,
        service_time: Option<Span>,
        now: Instant,
    ) -> Transition {
        self.turn = TurnTimer::new(now.max(self.pass.start), turn);
        self.pass.lengthen(turn.lengthens_pass);
        self.catch_up.put_off_deadline(turn.lengthens_pass);
        if turn.ends_pass && self.is_sending() {
            return self.stop_sending(now + self.drain_time, service_time, now);
        }
        Transition::Stay
    }

    #[inline]
    pub fn current(&self) -> &Pass {
        &self.pass
    }

    #[inline]
    pub fn is_connecting(&self) -> bool {
        self.phase == PassPhase::Connecting
    }

    #[inline]
    pub fn is_sending(&self) -> bool {
        self.phase == PassPhase::Sending
    }

    #[inline]
    pub fn is_listening(&self) -> bool {
        self.phase == PassPhase::Listening
    }

    #[inline]
    pub fn is_finished(&self) -> bool {
        self.phase == PassPhase::Finished
    }

    /// Whether the worker is sending, or awaiting replies or deliveries.
    #[inline]
    pub fn is_busy(&self) -> bool {
        matches!(
            self.phase,
            PassPhase::Sending | PassPhase::Draining(_) | PassPhase::Listening
        )
    }

    /// Whether the turn is over in a phase that can wait for the next turn.
    #[inline]
    pub fn may_rest(&self) -> bool {
        self.turn.is_over() && matches!(self.phase, PassPhase::Sending | PassPhase::Listening)
    }

    pub fn has_ending(&self) -> bool {
        self.ending.is_some()
    }

    /// Only the first ending is reported.
    pub fn note_ending(&mut self, ending: Ending) {
        self.ending.get_or_insert(ending);
    }

    pub fn review_intake(&mut self, context: &GroupContext, now: Instant) {
        self.intake.review(context, &self.pass, now);
    }

    /// When the present phase is over at the latest. `is_opening` says whether a connection is being
    /// opened. `done_at` gives the earliest end of the pass once no operation is left to send or to await.
    #[inline]
    pub fn deadline(
        &self,
        is_opening: impl FnOnce() -> bool,
        done_at: impl FnOnce() -> Option<Instant>,
        pauses: &Pauses,
    ) -> Instant {
        match self.phase {
            PassPhase::Sending => done_at().unwrap_or_else(|| {
                self.pass
                    .closes_at(self.is_paced)
                    .min(self.intake.closes_at())
            }),
            PassPhase::Connecting => {
                if is_opening() {
                    Instant::NEVER
                } else {
                    Instant::ZERO
                }
            }
            PassPhase::Draining(until) => pauses.excuse(until),
            PassPhase::Settling(until) => until,
            PassPhase::Reconnecting | PassPhase::Listening | PassPhase::Finished => Instant::NEVER,
        }
    }

    /// Moves to the next phase, if the present one is over.
    pub fn advance(&mut self, progress: &PassProgress, now: Instant) -> Transition {
        let (phase, transition) = match self.phase {
            PassPhase::Connecting if progress.is_due => (PassPhase::Finished, Transition::MoveOn),
            PassPhase::Sending if progress.is_due => {
                return self.stop_sending(now + self.drain_time, progress.service_time, now);
            }
            PassPhase::Draining(_) if progress.is_due || self.is_drained(progress, now) => {
                self.ended_at = now;
                let stopped_sending_at = self.stopped_sending_at;
                (
                    PassPhase::Reconnecting,
                    Transition::EndDrain { stopped_sending_at },
                )
            }
            // An outage in the warm-up goes on into the measured pass.
            PassPhase::Reconnecting if self.pass.is_warmup => {
                (PassPhase::Listening, Transition::MoveOn)
            }
            PassPhase::Reconnecting if !progress.awaits_reconnection => {
                (PassPhase::Listening, Transition::CutOffOutages)
            }
            PassPhase::Listening if !progress.awaits_deliveries => {
                let until = now + self.settling_time(progress.service_time);
                (PassPhase::Settling(until), Transition::MoveOn)
            }
            // A consumer got a job after all.
            PassPhase::Settling(_) if progress.in_progress > 0 => (
                PassPhase::Draining(now + self.drain_time),
                Transition::MoveOn,
            ),
            PassPhase::Settling(_) if progress.is_due => (PassPhase::Finished, Transition::Finish),
            _ => return Transition::Stay,
        };
        self.phase = phase;
        transition
    }

    /// Ends the pass early, and allows only a brief drain.
    pub fn cut_short(&mut self, service_time: Option<Span>, now: Instant) -> Transition {
        let until = now + BRIEF_DRAIN.min(self.timeout);
        self.phase = match self.phase {
            PassPhase::Connecting => PassPhase::Finished,
            PassPhase::Sending => return self.stop_sending(until, service_time, now),
            PassPhase::Draining(planned) => PassPhase::Draining(planned.min(until)),
            _ => return Transition::Stay,
        };
        Transition::MoveOn
    }

    /// An outcome that says only why and when the pass ended.
    pub fn outcome(&self) -> Outcome {
        Outcome {
            ending: self.ending.clone(),
            ended_at: self.ended_at.min(self.pass.expires_at()),
            stopped_at: self.ended_at,
            ..Outcome::default()
        }
    }

    fn stop_sending(
        &mut self,
        drain_until: Instant,
        service_time: Option<Span>,
        now: Instant,
    ) -> Transition {
        self.phase = PassPhase::Draining(drain_until);
        self.stopped_sending_at = now;
        self.intake.close(service_time.unwrap_or_default(), now);
        Transition::StopSending
    }

    fn is_drained(&self, progress: &PassProgress, now: Instant) -> bool {
        progress.unfinished == 0 || (progress.in_progress == 0 && self.intake.is_quiet(now))
    }

    fn settling_time(&self, service_time: Option<Span>) -> Span {
        if self.pass.is_warmup {
            return Span::ZERO;
        }
        (service_time.unwrap_or_default() * 2 + Span::millis(2)).min(Span::millis(100))
    }
}

#[cfg(test)]
mod tests {
    use super::super::tests::at;
    use super::*;

    fn in_phase(phase: PassPhase) -> PassControl {
        PassControl {
            phase,
            timeout: Span::seconds(10),
            drain_time: Span::seconds(10),
            ..PassControl::default()
        }
    }

    #[test]
    fn cutting_short_never_lengthens_a_drain() {
        for (planned, expected) in [(9000, 1000), (500, 500)] {
            let mut control = in_phase(PassPhase::Draining(at(planned)));
            assert_eq!(control.cut_short(None, at(0)), Transition::MoveOn);
            assert_eq!(control.phase, PassPhase::Draining(at(expected)));
        }
    }

    #[test]
    fn a_pass_drains_then_closes_its_outages_then_settles() {
        let mut control = in_phase(PassPhase::Sending);
        let mut advance = |is_due, unfinished, millis| {
            let progress = PassProgress {
                is_due,
                unfinished,
                in_progress: unfinished,
                ..PassProgress::default()
            };
            control.advance(&progress, at(millis))
        };
        assert_eq!(advance(false, 1, 4), Transition::Stay);
        assert_eq!(advance(true, 1, 5), Transition::StopSending);
        assert_eq!(advance(false, 1, 6), Transition::Stay);
        assert_eq!(
            advance(false, 0, 7),
            Transition::EndDrain {
                stopped_sending_at: at(5)
            }
        );
        assert_eq!(advance(false, 0, 7), Transition::CutOffOutages);
        assert_eq!(advance(false, 0, 7), Transition::MoveOn);
        assert_eq!(advance(true, 0, 9), Transition::Finish);
        assert_eq!(control.outcome().stopped_at, at(7));
    }

    #[test]
    fn a_job_that_comes_while_settling_is_drained() {
        let mut control = in_phase(PassPhase::Settling(at(2)));
        let progress = PassProgress {
            is_due: true,
            in_progress: 1,
            ..PassProgress::default()
        };
        assert_eq!(control.advance(&progress, at(2)), Transition::MoveOn);
        assert_eq!(control.phase, PassPhase::Draining(at(10_002)));
    }
}
