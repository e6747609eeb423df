//! Tells what a server's thread did during a stall: whether it ran, waited for a core or a disk, or was stopped.

use std::ops::Range;

use super::Evidence;
use crate::generator::SHORTEST_STALL;
use crate::plan::Span;
use crate::system::clock::Instant;
use crate::target::watch::ThreadReading;

/// A stall this long shows in the CPU time of the whole second that it falls in.
const LONG_STALL: Span = Span::millis(100);
/// The kernel counts stolen time in ticks of 10 ms, so one tick may stand for next to nothing.
const LEAST_STOLEN: Span = Span::millis(15);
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
    /// Whether the thread was seen to be running, or ready to run.
    pub was_ready: bool,
    /// About how long the thread waited for a core, or zero if that is unknown.
    pub waited: Span,
    /// About how long a hypervisor kept the thread's core from running.
    pub stolen: Span,
    /// Whether the thread surely ran for most of the stall.
    was_busy: bool,
    /// Whether the thread surely slept for most of the time that it did not wait for a core.
    was_idle: bool,
}

impl Conduct {
    /// The part of the stall in which the thread was not kept from a core.
    pub fn own_time(&self) -> Span {
        self.length - self.waited - self.stolen
    }

    /// Whether work of this kind can have caused the stall.
    pub fn allows(&self, work: Work) -> bool {
        // Work that would have been a stall by itself stays the cause, however much longer a busy core made it.
        if self.was_stopped || self.own_time() < SHORTEST_STALL.min(self.length / 4) {
            return false;
        }
        match work {
            Work::Believed => true,
            Work::Computing => !self.was_idle,
            Work::Constant => self.was_busy && !self.was_idle,
        }
    }
}

/// How much of some time, such as CPU time, passed in each of a run's consecutive steps.
struct Series<'a> {
    steps: Vec<(Range<Instant>, Span)>,
    silences: &'a [Range<Instant>],
    /// The share that it takes up of a usual step without a silence, if there is such a step.
    usual_share: Option<f64>,
}

/// How much of `step` the silences cover.
fn silent_time(step: &Range<Instant>, silences: &[Range<Instant>]) -> Span {
    let first = silences.partition_point(|silence| silence.end <= step.start);
    let near = silences[first..]
        .iter()
        .take_while(|silence| silence.start < step.end);
    near.fold(Span::ZERO, |sum, silence| {
        sum + (silence.end.min(step.end) - silence.start.max(step.start))
    })
}

impl<'a> Series<'a> {
    fn of(
        steps: impl Iterator<Item = (Range<Instant>, Span)>,
        silences: &'a [Range<Instant>],
    ) -> Option<Series<'a>> {
        let steps: Vec<_> = steps.filter(|(step, _)| step.end > step.start).collect();
        let calm = steps
            .iter()
            .filter(|(step, _)| silent_time(step, silences).is_zero());
        let shares = calm
            .map(|(step, time)| (time.as_seconds() / step.end.seconds_since(step.start)).min(1.0));
        let mut shares: Vec<_> = shares.collect();
        shares.sort_by(f64::total_cmp);
        let usual_share = shares.get(shares.len() / 2).copied();
        (!steps.is_empty()).then_some(Series {
            steps,
            silences,
            usual_share,
        })
    }

    /// Estimates the least and the most that fell within the silence. That is all of the steps that it touches, less
    /// what is usual for their time outside silences, and less what other silences in them may have taken.
    fn within(&self, silence: &Range<Instant>) -> Option<Range<Span>> {
        let first = self
            .steps
            .partition_point(|(step, _)| step.end <= silence.start);
        let end = self
            .steps
            .partition_point(|(step, _)| step.start < silence.end);
        let steps = self.steps.get(first..end)?;
        let covered = steps.first()?.0.start..steps.last()?.0.end;
        let total = steps.iter().fold(Span::ZERO, |sum, (_, time)| sum + *time);
        let silent = silent_time(&covered, self.silences);
        let outside = |share| {
            Span::from(
                (covered.end - covered.start - silent).as_seconds()
                    * self.usual_share.unwrap_or(share),
            )
        };
        let in_others = silent - (silence.end - silence.start);
        Some(total - outside(1.0) - in_others..total - outside(0.0))
    }
}

pub struct Scheduling<'a> {
    readings: &'a [ThreadReading],
    running: Option<Series<'a>>,
    waiting: Option<Series<'a>>,
    /// The waits of the threads that run commands, if the main thread does not.
    workers_waiting: Option<Series<'a>>,
    stolen: Option<Series<'a>>,
}

impl<'a> Scheduling<'a> {
    /// Takes the kernel's frequent readings where there are any, and otherwise what the server reports each second.
    /// The silences are in order of time, and do not overlap.
    pub fn of(evidence: &Evidence<'a>, silences: &'a [Range<Instant>]) -> Scheduling<'a> {
        let readings = evidence.readings;
        let pairs = readings
            .windows(2)
            .map(|pair| (pair[0].at..pair[1].at, pair[0].times, pair[1].times));
        let running = pairs
            .clone()
            .map(|(step, old, new)| (step, new.running - old.running));
        let waiting = pairs.map(|(step, old, new)| (step, new.waiting - old.waiting));
        let reported = evidence
            .sample_pairs()
            .filter_map(|(old, new)| Some((old.at..new.at, new.running_since(old)?)));
        let of_workers = evidence
            .sample_pairs()
            .filter_map(|(old, new)| Some((old.at..new.at, new.workers_wait_since(old)?)));
        let thefts: Vec<_> = readings
            .iter()
            .filter_map(|it| Some((it.at, it.stolen?)))
            .collect();
        let stolen = thefts
            .windows(2)
            .map(|pair| (pair[0].0..pair[1].0, pair[1].1));
        Scheduling {
            readings,
            running: Series::of(running, silences).or_else(|| Series::of(reported, silences)),
            waiting: Series::of(waiting, silences),
            workers_waiting: Series::of(of_workers, silences),
            stolen: Series::of(stolen, silences),
        }
    }

    pub fn during(&self, silence: &Range<Instant>) -> Conduct {
        let length = silence.end - silence.start;
        let first = self
            .readings
            .partition_point(|reading| reading.at < silence.start + EDGE);
        let inside = self.readings[first..]
            .iter()
            .take_while(|reading| reading.at < silence.end - EDGE);
        let states: Vec<_> = inside.map(|reading| reading.state).collect();
        let is_mostly = |state| 2 * states.iter().filter(|&&it| it == state).count() > states.len();

        let within = |series: &Option<Series>| series.as_ref()?.within(silence);
        let least = |series| within(series).map_or(Span::ZERO, |time| time.start.min(length));
        // A total for a whole second is too noisy to tell anything of a short stall.
        let ran =
            within(&self.running).filter(|_| length >= LONG_STALL || !self.readings.is_empty());
        let waited = match self.workers_waiting {
            None => least(&self.waiting),
            Some(_) if length >= LONG_STALL => least(&self.workers_waiting),
            Some(_) => Span::ZERO,
        };
        let stolen = match least(&self.stolen) {
            stolen if stolen >= LEAST_STOLEN => stolen,
            _ => Span::ZERO,
        };
        Conduct {
            length,
            was_stopped: is_mostly('T'),
            awaited_disk: is_mostly('D'),
            was_ready: is_mostly('R'),
            waited,
            stolen,
            was_busy: ran.as_ref().is_some_and(|ran| ran.start * 4 >= length * 3),
            was_idle: is_mostly('S')
                || is_mostly('D')
                || ran.is_some_and(|ran| ran.end * 4 < length - waited - stolen),
        }
    }
}
