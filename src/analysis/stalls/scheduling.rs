//! Tells what a server's thread did during a stall: whether it ran, waited for a core or a disk, or was stopped.

use std::ops::Range;

use super::{Evidence, usual};
use crate::plan::Span;
use crate::system::clock::Instant;

/// In a shorter stall, the CPU time of a server that has time to spare says too little.
const LONG_STALL: Span = Span::millis(100);
/// A reading this near a stall's edge may show what the thread did outside it.
const EDGE: Span = Span::millis(3);

/// How much a server's account of some work must be backed by its CPU time.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Work {
    /// The work may sleep or is rare, so the server's word is enough.
    Believed,
    /// The work needs a core, so it is not the cause if the server clearly had none.
    Computing,
    /// The server does this work all the time, so any interruption is likely to fall into it.
    Constant,
}

/// What a thread did during one stall.
#[derive(Debug, Clone, Copy)]
pub struct Conduct {
    pub length: Span,
    pub was_stopped: bool,
    pub awaited_disk: bool,
    /// About how long the thread waited for a core.
    pub waited: Option<Span>,
    /// About how long the thread ran.
    ran: Option<Span>,
    /// Whether the thread surely spent most of the stall off its core.
    was_idle: bool,
}

impl Conduct {
    /// Whether work of this kind can have caused the stall.
    pub fn allows(&self, work: Work) -> bool {
        let is_most = |time: Option<Span>| time.is_some_and(|time| time * 4 >= self.length * 3);
        if self.was_stopped || is_most(self.waited) {
            return false;
        }
        match work {
            Work::Believed => true,
            Work::Computing => !self.was_idle,
            Work::Constant => !self.was_idle && is_most(self.ran),
        }
    }
}

/// How much of some time, such as CPU time, passed in each of a run's consecutive steps.
struct Series {
    steps: Vec<(Range<Instant>, Span)>,
    /// The share of a usual step that it takes up.
    usual_share: f64,
}

impl Series {
    fn of(steps: impl Iterator<Item = (Range<Instant>, Span)>) -> Option<Series> {
        let steps: Vec<_> = steps.filter(|(step, _)| step.end > step.start).collect();
        let share = |(step, time): &(Range<Instant>, Span)| {
            time.as_seconds() / step.end.seconds_since(step.start)
        };
        let usual_share = usual(steps.iter().map(share).collect())?.min(1.0);
        Some(Series { steps, usual_share })
    }

    /// Estimates the part that fell within the silence: all of the steps that it touches, less what is usual for the
    /// rest of those steps.
    fn within(&self, silence: &Range<Instant>) -> Option<Span> {
        let first = self
            .steps
            .partition_point(|(step, _)| step.end <= silence.start);
        let end = self
            .steps
            .partition_point(|(step, _)| step.start < silence.end);
        let steps = self.steps.get(first..end)?;
        let outside = steps.last()?.0.end - steps[0].0.start - (silence.end - silence.start);
        let total = steps.iter().fold(Span::ZERO, |sum, (_, time)| sum + *time);
        Some(total - Span::from(outside.as_seconds() * self.usual_share))
    }
}

pub struct Scheduling<'a> {
    evidence: &'a Evidence<'a>,
    running: Option<Series>,
    waiting: Option<Series>,
}

impl<'a> Scheduling<'a> {
    /// Takes the kernel's frequent readings where there are any, and otherwise what the server reports each second.
    pub fn of(evidence: &'a Evidence<'a>) -> Scheduling<'a> {
        let readings = evidence
            .readings
            .windows(2)
            .map(|pair| (pair[0].at..pair[1].at, pair[0].times, pair[1].times));
        let running = readings
            .clone()
            .map(|(step, old, new)| (step, new.running - old.running));
        let waiting = readings.map(|(step, old, new)| (step, new.waiting - old.waiting));
        let reported = evidence
            .windows()
            .filter_map(|(old, new)| Some((old.at..new.at, new.running_since(old)?)));
        let of_workers = evidence
            .windows()
            .filter_map(|(old, new)| Some((old.at..new.at, new.workers_wait_since(old)?)));
        Scheduling {
            evidence,
            running: Series::of(running).or_else(|| Series::of(reported)),
            waiting: Series::of(of_workers).or_else(|| Series::of(waiting)),
        }
    }

    pub fn during(&self, silence: &Range<Instant>) -> Conduct {
        let length = silence.end - silence.start;
        let readings = self.evidence.readings;
        let first = readings.partition_point(|reading| reading.at < silence.start + EDGE);
        let inside = readings[first..]
            .iter()
            .take_while(|reading| reading.at < silence.end - EDGE);
        let states: Vec<_> = inside.map(|reading| reading.state).collect();
        let is_mostly = |state| 2 * states.iter().filter(|&&it| it == state).count() > states.len();

        let ran = self
            .running
            .as_ref()
            .and_then(|running| running.within(silence));
        let is_busy = self
            .running
            .as_ref()
            .is_some_and(|running| running.usual_share >= 0.5);
        let is_ran_sure = length >= LONG_STALL || (is_busy && !readings.is_empty());
        Conduct {
            length,
            was_stopped: is_mostly('T'),
            awaited_disk: is_mostly('D'),
            waited: self
                .waiting
                .as_ref()
                .and_then(|waiting| waiting.within(silence)),
            ran,
            was_idle: is_mostly('S')
                || is_mostly('D')
                || (is_ran_sure && ran.is_some_and(|ran| ran * 4 < length)),
        }
    }
}
