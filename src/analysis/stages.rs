//! Each stage's figures, how long recovery from a spike took, and where on a ramp latency broke away.

use crate::plan::{Group, Part, Plan, Span};
use crate::results::course::{Bin, Course, StageTally, TimeGrid};
use crate::results::stage::Stage;

/// Latency is well above its usual level past this factor and margin. The margin covers a machine's jitter.
const HIGH_FACTOR: u64 = 2;
const HIGH_MARGIN: Span = Span::MILLISECOND;
/// A stage is cut into this many periods for its mean latencies, or fewer if they would hold too few operations.
const PERIODS: u64 = 200;
const FEWEST_IN_A_PERIOD: u64 = 10;
/// High latency at the very end of a ramp may be a hiccup, unless it lasts this share of the ramp.
const LASTING_SHARE: f64 = 0.03;

/// The rate and the connections that a group asks for, at the start and at the end of a stage.
pub(super) struct Levels {
    pub rate: Option<(f64, f64)>,
    pub connections: (f64, f64),
}

impl Levels {
    pub fn of(group: &Group, (start, end): (Span, Span)) -> Levels {
        if group.time_limit().is_some_and(|limit| start >= limit) {
            return Levels {
                rate: group.schedule.is_paced().then_some((0.0, 0.0)),
                connections: (0.0, 0.0),
            };
        }
        Levels {
            rate: group.schedule.rates_over(start, end),
            connections: group.load.connections_over(start, end),
        }
    }

    /// The level that decides how heavy the load is: the rate or, in a closed loop, the connections.
    fn intensity(&self) -> (f64, f64) {
        self.rate.unwrap_or(self.connections)
    }
}

/// A period of a stage, by when operations fell due.
struct StagePeriod {
    start: Span,
    /// The mean is `FOREVER` if half or more of the period's operations did not succeed.
    mean_latency: Span,
}

/// How one group's latency and backlog developed over the run.
struct GroupHistory<'a> {
    group: &'a Group,
    part: Part,
    course: &'a Course,
    grid: &'a TimeGrid,
    /// The end of each bin, and the operations then due that had not ended.
    backlogs: Vec<(Span, u64)>,
}

/// The stages of one of the plan's groups. Stages are cut off where the run ended, after `lasted`.
pub fn stages(
    plan: &Plan,
    group: &Group,
    course: &Course,
    grid: &TimeGrid,
    lasted: Span,
) -> Vec<Stage> {
    let begun = grid.stages().filter(|&(start, _)| start < lasted);
    let spans: Vec<_> = begun.map(|(start, end)| (start, end.min(lasted))).collect();
    let history = GroupHistory::gather(group, plan.local_part(), course, grid);
    let periods: Vec<_> = spans.iter().map(|&span| history.periods(span)).collect();
    let usual = periods
        .iter()
        .flatten()
        .map(|period| period.mean_latency)
        .min();
    let high = usual.unwrap_or_default() * HIGH_FACTOR + HIGH_MARGIN;
    let stage = |(index, &span): (usize, &(Span, Span))| {
        let mut stage = history.figures(index, span);
        if group.schedule.is_paced() && usual.is_some() {
            stage.backlog = history.highest_backlog(span);
            stage.breakaway_rate = history.breakaway(span, &periods[index], high);
            // A backlog also empties when its operations fail, so a recovery counts only if the next stage served some.
            let is_served = |next: &StageTally| next.due == 0 || next.served > 0;
            if course.stages.get(&(index + 1)).is_none_or(is_served)
                && let Some(calm) = calm_after(plan, &spans[index..])
            {
                let recovery = history.recovery(calm, high);
                stage.recovered = Some(recovery.is_some());
                stage.recovery_seconds = recovery.map(Span::as_seconds);
            }
        }
        stage
    };
    spans.iter().enumerate().map(stage).collect()
}

/// The calm after a spike. If some group's load falls after the first of `spans`, this is the time from then until any
/// group's load rises again.
fn calm_after(plan: &Plan, spans: &[(Span, Span)]) -> Option<(Span, Span)> {
    let &[spike, next, ..] = spans else {
        return None;
    };
    let intensities = |span| {
        plan.groups
            .iter()
            .map(move |group| Levels::of(group, span).intensity())
    };
    let has_fallen = |((from, to), (then, later)): ((f64, f64), (f64, f64))| {
        then < from.max(to) && later >= then
    };
    intensities(spike)
        .zip(intensities(next))
        .find(|&pair| has_fallen(pair))?;
    let rises = |&&span: &&(Span, Span)| {
        let mut pairs = intensities(span).zip(intensities(next));
        pairs.any(|((from, to), (calm, _))| from.max(to) > calm)
    };
    let end = spans[2..]
        .iter()
        .find(rises)
        .map_or(spans[spans.len() - 1].1, |span| span.0);
    Some((next.0, end))
}

impl<'a> GroupHistory<'a> {
    fn gather(
        group: &'a Group,
        part: Part,
        course: &'a Course,
        grid: &'a TimeGrid,
    ) -> GroupHistory<'a> {
        let mut so_far = Bin::default();
        let backlog = |(&index, bin): (&u64, &Bin)| {
            so_far.add(bin);
            (
                grid.width * (index + 1),
                so_far.due.saturating_sub(so_far.ended),
            )
        };
        GroupHistory {
            group,
            part,
            course,
            grid,
            backlogs: course.bins.iter().map(backlog).collect(),
        }
    }

    fn share_of_part(&self, level: f64) -> f64 {
        level / f64::from(self.part.of)
    }

    fn figures(&self, index: usize, (start, end): (Span, Span)) -> Stage {
        let none = StageTally::default();
        let tally = self.course.stages.get(&index).unwrap_or(&none);
        let Levels { rate, connections } = Levels::of(self.group, (start, end));
        let in_part = |connections: f64| self.part.share(connections.round() as u64) as u32;
        let seconds = (end - start).as_seconds();
        Stage {
            start_seconds: start.as_seconds(),
            seconds,
            rate: rate.map(|(from, to)| (self.share_of_part(from), self.share_of_part(to))),
            connections: (in_part(connections.0), in_part(connections.1)),
            due: tally.due,
            ok: tally.latencies.len(),
            ops_per_second: Some(tally.served as f64 / seconds),
            latency_us: tally.latencies.summary(),
            histogram: tally.latencies.encode(),
            ..Stage::default()
        }
    }

    fn periods(&self, (start, end): (Span, Span)) -> Vec<StagePeriod> {
        let edge =
            |step| start + Span::from((end - start).as_seconds() * step as f64 / PERIODS as f64);
        let mut periods = Vec::new();
        let mut from = start;
        let mut sum = Bin::default();
        for step in 0..PERIODS {
            sum.add(&self.course.between(self.grid, edge(step), edge(step + 1)));
            if sum.due >= FEWEST_IN_A_PERIOD {
                periods.push(StagePeriod {
                    start: from,
                    mean_latency: if 2 * sum.ok > sum.due {
                        sum.latency / sum.ok
                    } else {
                        Span::FOREVER
                    },
                });
                from = edge(step + 1);
                sum = Bin::default();
            }
        }
        periods
    }

    /// The backlog at `start`, and after each change until `end`.
    fn backlogs_over(&self, (start, end): (Span, Span)) -> impl Iterator<Item = (Span, u64)> {
        let passed = self.backlogs.partition_point(|&(time, _)| time <= start);
        let at_start = self.backlogs[..passed]
            .last()
            .map_or(0, |&(_, backlog)| backlog);
        let later = self.backlogs[passed..].iter().copied();
        [(start, at_start)]
            .into_iter()
            .chain(later.take_while(move |&(time, _)| time <= end))
    }

    fn highest_backlog(&self, span: (Span, Span)) -> Option<u64> {
        self.backlogs_over(span).map(|(_, backlog)| backlog).max()
    }

    /// The time until no more operations were open than the rate and a latency of `high` account for.
    fn recovery(&self, calm: (Span, Span), high: Span) -> Option<Span> {
        let (rate, _) = Levels::of(self.group, calm).rate?;
        let usual = self.share_of_part(rate) * high.as_seconds();
        let mut backlogs = self.backlogs_over(calm);
        let (time, _) = backlogs.find(|&(_, backlog)| backlog as f64 <= usual.ceil())?;
        Some(time - calm.0)
    }

    /// On a rising ramp, the rate from which the mean latency stayed above `high`.
    fn breakaway(
        &self,
        (start, end): (Span, Span),
        periods: &[StagePeriod],
        high: Span,
    ) -> Option<f64> {
        let (from, to) = Levels::of(self.group, (start, end)).rate?;
        let last_usual = periods
            .iter()
            .rposition(|period| period.mean_latency <= high)?;
        let passed =
            (periods.get(last_usual + 1)?.start - start).as_seconds() / (end - start).as_seconds();
        (to > from && 1.0 - passed >= LASTING_SHARE)
            .then(|| self.share_of_part(from + (to - from) * passed))
    }
}
