//! A run that is connected and ready. It goes through its warm-up and its measured pass in turns, between
//! which it sends nothing and its clock stands still.

use std::sync::Arc;

use super::assemble::{self, Measurement};
use super::coordinator::{Coordinator, OpenPass, PassRecord};
use super::describe::describe;
use super::events::{self, Events};
use super::failure::{self, Failure};
use crate::error::Result;
use crate::generator::{GroupContext, Pass};
use crate::plan::{Secret, Span};
use crate::results::progress::announce;
use crate::results::{ErrorKind, Observer, Phase, Run};
use crate::system::Interrupt;
use crate::system::clock::{Clock, Instant};
use crate::target::watch::{Sampling, Watch};

/// Time for every thread to wake before the first operation falls due.
const LEAD: Span = Span::millis(2);
/// The servers are sampled this long before an appointed start, so that asking does not make us late.
const SAMPLE_AHEAD: Span = Span::millis(100);

pub struct PreparedRun {
    run: Run,
    secrets: Vec<Secret>,
    /// `None` once it is over, or if it could not connect.
    connected: Option<ActiveRun>,
}

impl PreparedRun {
    pub(super) fn new(run: Run, secrets: Vec<Secret>, connected: Option<ActiveRun>) -> PreparedRun {
        PreparedRun {
            run,
            secrets,
            connected,
        }
    }

    pub fn is_over(&self) -> bool {
        self.connected.is_none()
    }

    /// Sends for `length` of the run's own time or to the end of the pass, and returns when the replies are in.
    pub fn take_turn(&mut self, length: Span, observer: &mut dyn Observer) {
        self.connected = self
            .connected
            .take()
            .and_then(|connected| connected.take_turn(length, &mut self.run, observer));
    }

    pub(super) fn into_run(self) -> (Run, Vec<Secret>) {
        (self.run, self.secrets)
    }
}

pub(super) struct ActiveRun {
    coordinator: Coordinator,
    interrupt: Interrupt,
    measurement: Measurement,
    stage: RunState,
}

enum RunState {
    Ready(Watch),
    WarmingUp(OpenPass, Watch),
    WarmedUp(Watch),
    Measuring(OpenPass, Sampling, Events),
}

impl ActiveRun {
    /// Opens every connection, and records what the run is made on.
    pub fn new(
        groups: Vec<Arc<GroupContext>>,
        interrupt: Interrupt,
        run: &mut Run,
    ) -> Result<ActiveRun> {
        let coordinator = Coordinator::connect(groups, interrupt.clone())?;
        let main = coordinator.main_group();
        let mut watch = Watch::new(main.servers.clone(), main.run.clock.clone());
        describe(run, &coordinator, &mut watch);
        Ok(ActiveRun {
            coordinator,
            interrupt,
            measurement: Measurement::default(),
            stage: RunState::Ready(watch),
        })
    }

    /// `None` when the run is over, and `run` is filled in.
    fn take_turn(
        self,
        length: Span,
        run: &mut Run,
        observer: &mut dyn Observer,
    ) -> Option<ActiveRun> {
        let ActiveRun {
            coordinator,
            interrupt,
            mut measurement,
            stage,
        } = self;
        let main = coordinator.main_group();
        let (load, clock) = (&main.group.load, &main.run.clock);
        let measure = |watch: Watch,
                       start: Instant,
                       measurement: &mut Measurement,
                       observer: &mut dyn Observer| {
            measurement.started_at =
                Some(Clock::SYSTEM.unix_seconds(Clock::SYSTEM.now() + (start - clock.now())));
            let (sampling, events) = (watch.every_second(start), events::schedule(main, start));
            let open = coordinator.begin(
                Pass::measured(load, start),
                Phase::Measure,
                main.plan.clone(),
                observer,
            );
            RunState::Measuring(open, sampling, events)
        };
        let mut stage = match stage {
            RunState::Ready(mut watch) if load.warmup == Span::ZERO => {
                let start = await_start(main, &mut watch, &interrupt, &mut measurement, observer);
                measurement
                    .snapshots
                    .push(measurement.before_warmup.clone());
                measure(watch, start, &mut measurement, observer)
            }
            RunState::Ready(mut watch) => {
                let start = await_start(main, &mut watch, &interrupt, &mut measurement, observer);
                let open = coordinator.begin(
                    Pass::warmup(load, start),
                    Phase::Warmup,
                    main.plan.clone(),
                    observer,
                );
                RunState::WarmingUp(open, watch)
            }
            RunState::WarmedUp(mut watch) => {
                measurement.snapshots.push(watch.snapshot());
                measure(watch, clock.now() + LEAD, &mut measurement, observer)
            }
            under_way => under_way,
        };
        if let RunState::WarmingUp(open, _) | RunState::Measuring(open, ..) = &mut stage {
            coordinator.take_turn(open, length, observer);
        }
        let stage = match stage {
            RunState::WarmingUp(open, watch) if open.is_over() => {
                take_warmup(&mut measurement, &open.into_record(clock.now()));
                RunState::WarmedUp(watch)
            }
            RunState::Measuring(open, sampling, events) if open.is_over() => {
                let record = open.into_record(clock.now());
                measurement.snapshots.extend(sampling.finish());
                measurement.events = events.finish();
                if let Some(failure) =
                    assemble::fill(run, coordinator.groups(), record, measurement)
                {
                    failure::record(run, failure, main);
                }
                return None;
            }
            under_way => under_way,
        };
        Some(ActiveRun {
            coordinator,
            interrupt,
            measurement,
            stage,
        })
    }
}

/// Waits for the appointed start if there is one, samples the servers, and says when the load begins.
fn await_start(
    main: &GroupContext,
    watch: &mut Watch,
    interrupt: &Interrupt,
    measurement: &mut Measurement,
    observer: &mut dyn Observer,
) -> Instant {
    let seconds_left = || {
        main.group
            .load
            .start_at
            .map(|at| at - Clock::SYSTEM.unix_seconds(Clock::SYSTEM.now()))
    };
    if let Some(seconds) = seconds_left() {
        announce(&main.plan, Phase::Wait, observer);
        interrupt.sleep(Span::from(seconds) - SAMPLE_AHEAD);
    }
    measurement.before_warmup = watch.snapshot();
    let seconds_left = seconds_left();
    measurement.late_start_seconds =
        seconds_left.map(|seconds| (LEAD.as_seconds() - seconds).max(0.0));
    main.run.clock.now() + LEAD.max(seconds_left.map_or(Span::ZERO, Span::from))
}

pub(super) fn take_warmup(measurement: &mut Measurement, warmup: &PassRecord) {
    let totals = &warmup.timeline.groups[0];
    // Fail now, since the warm-up may have overwritten the wrong values that it read.
    let wrong = totals.errors.get(&ErrorKind::Verify);
    let wrong = wrong.map(|(count, sample)| Failure::WrongInWarmup {
        count,
        sample: sample.into(),
    });
    measurement.warmup_failure = warmup.ending().map(Failure::EndedInWarmup).or(wrong);
    measurement.warmup_replies.clone_from(&totals.step_replies);
}
