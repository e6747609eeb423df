//! Runs that are all connected at once, and take short turns in random order. A machine's drift
//! then falls on them alike.

mod obstacle;

use rand::seq::SliceRandom;

pub use obstacle::{Footprint, Obstacle, in_plans};

use super::coordinator::TurnLength;
use super::prepared::PreparedRun;
use super::session::Session;
use crate::error::Error;
use crate::generator::machine;
use crate::plan::load::DEFAULT_DURATION;
use crate::plan::requirement::Metric;
use crate::plan::{Layout, Plan, Span};
use crate::results::{Observer, Phase, Progress, Run};
use crate::system::clock::{Clock, Instant};
use crate::system::memory;

const SHORTEST_TURN: Span = Span::millis(10);
/// In a closed loop, a turn holds this many round trips.
pub const ROUND_TRIPS: u64 = 10;
/// Where a percentile is in question, the edges of a turn touch at most this share of the
/// operations above it.
const EDGE_SHARE_OF_TAIL: f64 = 0.25;
/// A turn lasts this many times as long as the questions at its edges.
const QUESTION_FACTOR: u64 = 4;
const MEMORY_CHECK_PERIOD: Span = Span::millis(100);

/// One of the runs that take turns.
#[derive(Debug, Clone)]
pub struct Entrant {
    /// Entrants with the same session have the same private server.
    pub session: usize,
    pub plan: Plan,
}

#[derive(Debug, Clone, Copy)]
pub struct TurnRules {
    /// Chosen from the load when absent.
    pub length: Option<Span>,
    /// So many runs in a row that cannot begin leave the others pointless.
    pub failures_to_stop: usize,
}

/// Why there are no runs.
#[derive(Debug)]
pub enum Halt {
    /// The plan of the entrant with this index was refused.
    Refused(usize, Error),
    Obstacle(Obstacle),
}

impl From<Obstacle> for Halt {
    fn from(obstacle: Obstacle) -> Halt {
        Halt::Obstacle(obstacle)
    }
}

struct Seat<'a> {
    entrant: &'a Entrant,
    prepared: PreparedRun,
    shares_server: bool,
}

/// Thaws the servers however the turns end.
struct Frozen<'a>(&'a mut [Session]);

impl Drop for Frozen<'_> {
    fn drop(&mut self) {
        self.0
            .iter()
            .filter_map(Session::spawned)
            .for_each(|spawned| spawned.thaw());
    }
}

/// Tells of one entrant's progress.
struct Tagged<'a>(usize, &'a mut dyn FnMut(usize, &Progress));

impl Observer for Tagged<'_> {
    fn observe(&mut self, progress: &Progress) {
        self.1(self.0, progress);
    }
}

/// Returns each run with its entrant's index. If it stops for runs that cannot begin, there are no others.
pub fn run(
    sessions: &mut [Session],
    entrants: &[Entrant],
    rules: TurnRules,
    observe: &mut dyn FnMut(usize, &Progress),
) -> Result<Vec<(usize, Run)>, Halt> {
    let footprints: Vec<_> = entrants
        .iter()
        .map(|entrant| Footprint::of(&entrant.plan, &sessions[entrant.session].inputs.datasets))
        .collect();
    let footprints: Vec<_> = footprints.iter().collect();
    let look_shared = |a: usize, b: usize| {
        entrants[a].session == entrants[b].session
            || footprints[a].shares_address_with(footprints[b])
    };
    in_plans(&footprints, look_shared).map_or(Ok(()), Err)?;
    let sockets = entrants
        .iter()
        .map(|entrant| machine::most_files_needed(&entrant.plan));
    machine::allow_files(sockets.sum()).map_err(|_| Obstacle::Connections)?;

    let (mut seats, mut failures) = (Vec::new(), 0);
    // Dropped before the seats, whose connections would wait on a frozen server as they close.
    let sessions = Frozen(sessions);
    let mut memory = Memory::new(entrants);
    for (at, entrant) in entrants.iter().enumerate() {
        memory.check(at)?;
        let session = &mut sessions.0[entrant.session];
        session.spawned().inspect(|spawned| spawned.thaw());
        let prepared = session.prepare(&entrant.plan, &mut Tagged(at, observe));
        let prepared = prepared.map_err(|refusal| Halt::Refused(at, refusal))?;
        failures = if prepared.is_over() && !prepared.run().unsupported {
            failures + 1
        } else {
            0
        };
        // What its prefill left a server to do belongs in its own turns. But nodes that are frozen
        // through another side's long prefill would take each other for dead.
        if entrant.plan.target.layout != Layout::Cluster {
            session.spawned().inspect(|spawned| spawned.freeze());
        }
        seats.push(Seat {
            entrant,
            prepared,
            shares_server: false,
        });
        if failures == rules.failures_to_stop {
            return Ok(finish(
                seats.into_iter().enumerate().skip(at + 1 - failures),
                sessions.0,
            ));
        }
    }

    // One server may go by several addresses.
    let ids: Vec<_> = seats
        .iter_mut()
        .map(|seat| {
            seat.prepared
                .watch()
                .map(|watch| watch.run_ids())
                .unwrap_or_default()
        })
        .collect();
    let are_shared =
        |a: usize, b: usize| look_shared(a, b) || ids[a].iter().any(|id| ids[b].contains(id));
    in_plans(&footprints, are_shared).map_or(Ok(()), Err)?;
    let wall_time = entrants.iter().fold(Span::ZERO, |sum, entrant| {
        sum + expected_length(&entrant.plan)
    });
    for (at, seat) in seats.iter_mut().enumerate() {
        seat.shares_server = (0..entrants.len()).any(|other| other != at && are_shared(at, other));
        if !footprints[at].only_reads()
            && is_snapshot_due(
                &sessions.0[seat.entrant.session],
                seat.prepared.run(),
                wall_time.max(DEFAULT_DURATION),
            )
        {
            return Err(Obstacle::Snapshots.into());
        }
    }

    let length = rules
        .length
        .map_or_else(|| chosen_length(entrants), TurnLength::of);
    for phase in [Phase::Warmup, Phase::Measure] {
        let mut rounds = Rounds {
            phase,
            length,
            adapts: rules.length.is_none(),
            question_time: Span::ZERO,
        };
        while rounds.take_round(&mut seats, sessions.0, observe)? {
            memory.check(entrants.len())?;
        }
    }
    let runs = finish(seats.into_iter().enumerate(), sessions.0);
    let has_expired_keys = |run: &Run| {
        run.server
            .as_ref()
            .is_some_and(|server| server.expirations > Some(0))
    };
    if runs
        .iter()
        .any(|(_, run)| run.is_sample() && has_expired_keys(run))
    {
        return Err(Obstacle::Expiry.into());
    }
    // A count of requests, a long warm-up or a prefill can bring on a snapshot that was not foreseen.
    let has_saved = |(at, run): &(usize, Run)| {
        run.server
            .as_ref()
            .is_some_and(|server| server.saves > Some(0))
            && is_snapshot_due(&sessions.0[entrants[*at].session], run, Span::ZERO)
    };
    if runs.iter().any(has_saved) {
        return Err(Obstacle::Snapshots.into());
    }
    Ok(runs)
}

/// Whether the session's spawned server is old enough to save by the clock, or will be `within` this time.
fn is_snapshot_due(session: &Session, run: &Run, within: Span) -> bool {
    session.spawned().is_some_and(|spawned| {
        obstacle::saves_within(run, Span::from(spawned.age().as_secs_f64()) + within)
    })
}

fn finish<'a>(
    seats: impl Iterator<Item = (usize, Seat<'a>)>,
    sessions: &mut [Session],
) -> Vec<(usize, Run)> {
    seats
        .map(|(at, seat)| {
            (
                at,
                sessions[seat.entrant.session].finish(seat.prepared, &mut ()),
            )
        })
        .collect()
}

fn expected_length(plan: &Plan) -> Span {
    let warmup = if plan.warmup.until_settled {
        Span::SECOND
    } else {
        plan.warmup.time
    };
    warmup + plan.time_limit().unwrap_or(DEFAULT_DURATION)
}

/// A turn's edges are not steady state, so it must hold many operations one after another.
fn chosen_length(entrants: &[Entrant]) -> TurnLength {
    let plans = || entrants.iter().map(|entrant| &entrant.plan);
    let required = plans()
        .flat_map(|plan| &plan.groups)
        .flat_map(|group| &group.requirements)
        .filter_map(|limit| match limit.metric {
            Metric::Percentile(percentile) => Some(percentile),
            _ => None,
        });
    let slowest_rate = plans().filter_map(Plan::mean_rate).reduce(f64::min);
    let Some(percentile) = required.chain(slowest_rate.map(|_| 99.0)).reduce(f64::max) else {
        return TurnLength {
            time: SHORTEST_TURN,
            latencies: ROUND_TRIPS,
        };
    };
    let operations = (1.0 / (EDGE_SHARE_OF_TAIL * (1.0 - percentile / 100.0))).min(1e6);
    TurnLength {
        time: slowest_rate
            .map_or(Span::ZERO, |rate| Span::from(operations / rate))
            .max(SHORTEST_TURN),
        latencies: (operations.round() as u64).max(ROUND_TRIPS),
    }
}

/// The turns of one phase.
struct Rounds {
    phase: Phase,
    length: TurnLength,
    /// Whether turns may be drawn out.
    adapts: bool,
    /// How long it last took to ask a server about itself at both edges of a turn.
    question_time: Span,
}

impl Rounds {
    /// Brings every run that is in the phase to the same point in it, a turn past the furthest.
    /// Returns false when none is left.
    fn take_round(
        &mut self,
        seats: &mut [Seat],
        sessions: &[Session],
        observe: &mut dyn FnMut(usize, &Progress),
    ) -> Result<bool, Obstacle> {
        let phase = self.phase;
        let passed = |seat: &Seat| {
            seat.prepared
                .position()
                .filter(|&(own, _)| own == phase)
                .map(|(_, passed)| passed)
        };
        let Some(furthest) = seats.iter().filter_map(passed).max() else {
            return Ok(false);
        };
        let least = if self.adapts {
            self.question_time * QUESTION_FACTOR
        } else {
            Span::ZERO
        };
        let mut until = furthest + self.length.time.max(least);
        let mut order: Vec<_> = (0..seats.len()).collect();
        order.shuffle(&mut rand::rng());
        self.question_time = Span::ZERO;
        for at in order {
            let seat = &mut seats[at];
            let Some(own) = passed(seat) else { continue };
            let length = TurnLength {
                time: until - own,
                ..self.length
            };
            self.take_turn(
                seat,
                &sessions[seat.entrant.session],
                length,
                &mut Tagged(at, observe),
            )?;
            until = until.max(passed(seat).unwrap_or_default());
        }
        Ok(true)
    }

    fn take_turn(
        &mut self,
        seat: &mut Seat,
        session: &Session,
        length: TurnLength,
        observer: &mut dyn Observer,
    ) -> Result<(), Obstacle> {
        let spawned = session.spawned();
        let can_work_at_rest =
            seat.shares_server || !spawned.is_some_and(|spawned| spawned.freezes_whole());
        spawned.inspect(|spawned| spawned.thaw());
        let asked = Clock::SYSTEM.now();
        seat.prepared
            .watch()
            .into_iter()
            .for_each(|watch| watch.resume());
        let asking = Clock::SYSTEM.now() - asked;

        seat.prepared.take_turn(length, observer);

        if let Some(watch) = seat.prepared.watch().filter(|_| can_work_at_rest) {
            let asked = Clock::SYSTEM.now();
            watch.rest();
            // The quicker of the two, as a stall says nothing of the next question.
            self.question_time = self
                .question_time
                .max(asking.min(Clock::SYSTEM.now() - asked) * 2);
            // On a shared server, the work is the other sides'.
            obstacle::at_rest(watch.rest_work())
                .filter(|_| !seat.shares_server)
                .map_or(Ok(()), Err)?;
        }
        spawned.inspect(|spawned| spawned.freeze());
        Ok(())
    }
}

/// The machine's free memory, which private servers take from.
struct Memory {
    at_start: Option<u64>,
    entrants: usize,
    has_servers: bool,
    next_check: Instant,
}

impl Memory {
    fn new(entrants: &[Entrant]) -> Memory {
        Memory {
            at_start: memory::free(),
            entrants: entrants.len(),
            has_servers: entrants
                .iter()
                .filter(|entrant| entrant.plan.target.is_private())
                .count()
                > 1,
            next_check: Instant::ZERO,
        }
    }

    fn check(&mut self, started: usize) -> Result<(), Obstacle> {
        let now = Clock::SYSTEM.now();
        if !self.has_servers || started == 0 || (started == self.entrants && now < self.next_check)
        {
            return Ok(());
        }
        self.next_check = now + MEMORY_CHECK_PERIOD;
        match self.at_start.zip(memory::free()) {
            Some((before, free)) if !obstacle::will_fit(before, free, started, self.entrants) => {
                Err(Obstacle::Memory)
            }
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::Schedule;

    #[test]
    fn a_turn_is_longer_where_a_percentile_is_in_question() {
        let length = |rate: Option<f64>, requirement: Option<&str>| {
            let mut plan = Plan::default();
            plan.groups[0].schedule = rate.map_or(Schedule::ClosedLoop, Schedule::constant);
            plan.groups[0]
                .requirements
                .extend(requirement.map(|text| text.parse().unwrap()));
            let length = chosen_length(&[Entrant { session: 0, plan }]);
            (length.time.as_millis().round(), length.latencies)
        };
        assert_eq!(length(None, None), (10.0, 10));
        assert_eq!(length(None, Some("p99.9<1ms")), (10.0, 4000));
        assert_eq!(length(Some(100_000.0), None), (10.0, 400));
        assert_eq!(length(Some(2000.0), None), (200.0, 400));
    }
}
