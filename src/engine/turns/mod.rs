//! Runs several plans in short turns. All are connected at once and take their turns in random order, so
//! that drift in the machine's speed affects them alike. The server of a run that is waiting for its turn
//! is said to rest.

mod obstacle;

use rand::seq::SliceRandom;

pub use obstacle::{Footprint, Obstacle, obstacle_in_plans};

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
/// Operations at the start and end of a turn have untypical latency. Where a percentile matters, a turn is
/// long enough that they are at most this share of the operations above that percentile.
const EDGE_SHARE_OF_TAIL: f64 = 0.25;
/// A turn lasts at least this many times as long as reading the server's statistics before and after it.
const STATS_TIME_FACTOR: u64 = 4;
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
    /// The length of a turn. Without it, the length is chosen to suit the plans.
    pub length: Option<Span>,
    /// After this many runs in a row have failed to begin, the others are not tried.
    pub failures_to_stop: usize,
}

/// Why the turns ended without giving any runs.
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

/// An entrant whose run is connected and ready for its turns.
struct ReadyRun<'a> {
    entrant: &'a Entrant,
    prepared: PreparedRun,
    shares_server: bool,
}

/// Holds the sessions, whose servers are frozen between turns, and thaws them however the turns end.
struct ThawOnDrop<'a>(&'a mut [Session]);

impl Drop for ThawOnDrop<'_> {
    fn drop(&mut self) {
        for session in self.0.iter() {
            thaw(session);
        }
    }
}

fn freeze(session: &Session) {
    if let Some(spawned) = session.spawned() {
        spawned.freeze();
    }
}

fn thaw(session: &Session) {
    if let Some(spawned) = session.spawned() {
        spawned.thaw();
    }
}

/// Passes progress on together with the entrant's index.
struct EntrantObserver<'a>(usize, &'a mut dyn FnMut(usize, &Progress));

impl Observer for EntrantObserver<'_> {
    fn observe(&mut self, progress: &Progress) {
        self.1(self.0, progress);
    }
}

/// Runs the entrants in turns, and returns each run with its entrant's index. If it stops because too many
/// failed to begin, it returns only those.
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
    let share_by_plan = |a: usize, b: usize| {
        entrants[a].session == entrants[b].session
            || footprints[a].shares_address_with(footprints[b])
    };
    if let Some(obstacle) = obstacle_in_plans(&footprints, share_by_plan) {
        return Err(obstacle.into());
    }
    let sockets = entrants
        .iter()
        .map(|entrant| machine::most_files_needed(&entrant.plan));
    machine::allow_files(sockets.sum()).map_err(|_| Obstacle::Connections)?;

    let mut ready_runs = Vec::new();
    let mut failures = 0;
    // This must be dropped before the prepared runs, whose connections would wait on a frozen server as
    // they close.
    let sessions = ThawOnDrop(sessions);
    let mut memory = MemoryGuard::new(entrants);
    for (index, entrant) in entrants.iter().enumerate() {
        memory.check(index)?;
        let session = &mut sessions.0[entrant.session];
        thaw(session);
        let prepared = session.prepare(&entrant.plan, &mut EntrantObserver(index, observe));
        let prepared = prepared.map_err(|refusal| Halt::Refused(index, refusal))?;
        failures = if prepared.is_over() && !prepared.run().unsupported {
            failures + 1
        } else {
            0
        };
        // The server is frozen at once, so that work left over from the prefill falls in its turns. A
        // cluster is not: nodes that were frozen during another side's long prefill would take each other
        // for dead.
        if entrant.plan.target.layout != Layout::Cluster {
            freeze(session);
        }
        ready_runs.push(ReadyRun {
            entrant,
            prepared,
            shares_server: false,
        });
        if failures == rules.failures_to_stop {
            return Ok(finish(
                ready_runs
                    .into_iter()
                    .enumerate()
                    .skip(index + 1 - failures),
                sessions.0,
            ));
        }
    }

    // One server may have several addresses, so the servers' run IDs are compared too.
    let ids: Vec<_> = ready_runs
        .iter_mut()
        .map(|ready| {
            ready
                .prepared
                .watch()
                .map(|watch| watch.run_ids())
                .unwrap_or_default()
        })
        .collect();
    let share_server =
        |a: usize, b: usize| share_by_plan(a, b) || ids[a].iter().any(|id| ids[b].contains(id));
    if let Some(obstacle) = obstacle_in_plans(&footprints, share_server) {
        return Err(obstacle.into());
    }
    let wall_time = entrants.iter().fold(Span::ZERO, |sum, entrant| {
        sum + expected_length(&entrant.plan)
    });
    for (index, ready) in ready_runs.iter_mut().enumerate() {
        ready.shares_server =
            (0..entrants.len()).any(|other| other != index && share_server(index, other));
        if !footprints[index].only_reads()
            && is_snapshot_due(
                &sessions.0[ready.entrant.session],
                ready.prepared.run(),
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
        let mut turns = PhaseTurns {
            phase,
            length,
            adapts: rules.length.is_none(),
            stats_time: Span::ZERO,
        };
        while turns.take_round(&mut ready_runs, sessions.0, observe)? {
            memory.check(entrants.len())?;
        }
    }
    let runs = finish(ready_runs.into_iter().enumerate(), sessions.0);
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
    let has_saved = |(index, run): &(usize, Run)| {
        run.server
            .as_ref()
            .is_some_and(|server| server.saves > Some(0))
            && is_snapshot_due(&sessions.0[entrants[*index].session], run, Span::ZERO)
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
    ready_runs: impl Iterator<Item = (usize, ReadyRun<'a>)>,
    sessions: &mut [Session],
) -> Vec<(usize, Run)> {
    ready_runs
        .map(|(index, ready)| {
            (
                index,
                sessions[ready.entrant.session].finish(ready.prepared, &mut ()),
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

/// Chooses the length of a turn. Its start and end are not a steady state, so it must hold many operations
/// in a row.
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
struct PhaseTurns {
    phase: Phase,
    length: TurnLength,
    /// Whether a turn may be lengthened when reading the server's statistics is slow.
    adapts: bool,
    /// The longest time, in the last round, that reading a server's statistics before and after a turn
    /// took.
    stats_time: Span,
}

impl PhaseTurns {
    /// Gives a turn to each run that is still in this phase. All are brought to the same point, which is
    /// one turn past the run that was furthest. Returns false when no run is left in the phase.
    fn take_round(
        &mut self,
        ready_runs: &mut [ReadyRun],
        sessions: &[Session],
        observe: &mut dyn FnMut(usize, &Progress),
    ) -> Result<bool, Obstacle> {
        let phase = self.phase;
        let time_in_phase = |ready: &ReadyRun| {
            ready
                .prepared
                .position()
                .filter(|&(current, _)| current == phase)
                .map(|(_, time_in_phase)| time_in_phase)
        };
        let Some(furthest) = ready_runs.iter().filter_map(time_in_phase).max() else {
            return Ok(false);
        };
        let least = if self.adapts {
            self.stats_time * STATS_TIME_FACTOR
        } else {
            Span::ZERO
        };
        let mut until = furthest + self.length.time.max(least);
        let mut order: Vec<_> = (0..ready_runs.len()).collect();
        order.shuffle(&mut rand::rng());
        self.stats_time = Span::ZERO;
        for index in order {
            let ready = &mut ready_runs[index];
            let Some(elapsed) = time_in_phase(ready) else {
                continue;
            };
            let length = TurnLength {
                time: until - elapsed,
                ..self.length
            };
            self.take_turn(
                ready,
                &sessions[ready.entrant.session],
                length,
                &mut EntrantObserver(index, observe),
            )?;
            until = until.max(time_in_phase(ready).unwrap_or_default());
        }
        Ok(true)
    }

    fn take_turn(
        &mut self,
        ready: &mut ReadyRun,
        session: &Session,
        length: TurnLength,
        observer: &mut dyn Observer,
    ) -> Result<(), Obstacle> {
        let spawned = session.spawned();
        let can_work_at_rest =
            ready.shares_server || !spawned.is_some_and(|spawned| spawned.freezes_whole());
        thaw(session);
        let asked = Clock::SYSTEM.now();
        if let Some(watch) = ready.prepared.watch() {
            watch.resume();
        }
        let asking = Clock::SYSTEM.now() - asked;

        ready.prepared.take_turn(length, observer);

        if let Some(watch) = ready.prepared.watch()
            && can_work_at_rest
        {
            let asked = Clock::SYSTEM.now();
            watch.rest();
            // The quicker of the two readings is used, since one stall says nothing about the next
            // reading.
            self.stats_time = self
                .stats_time
                .max(asking.min(Clock::SYSTEM.now() - asked) * 2);
            // A shared server is busy with the other sides while this one rests, so its work proves
            // nothing.
            if let Some(obstacle) = obstacle::obstacle_at_rest(watch.rest_work())
                && !ready.shares_server
            {
                return Err(obstacle);
            }
        }
        freeze(session);
        Ok(())
    }
}

/// Watches the machine's free memory, to see whether all the private servers will fit in it.
struct MemoryGuard {
    at_start: Option<u64>,
    entrants: usize,
    has_several_private_servers: bool,
    next_check: Instant,
}

impl MemoryGuard {
    fn new(entrants: &[Entrant]) -> MemoryGuard {
        MemoryGuard {
            at_start: memory::free(),
            entrants: entrants.len(),
            has_several_private_servers: entrants
                .iter()
                .filter(|entrant| entrant.plan.target.is_private())
                .count()
                > 1,
            next_check: Instant::ZERO,
        }
    }

    fn check(&mut self, started: usize) -> Result<(), Obstacle> {
        let now = Clock::SYSTEM.now();
        if !self.has_several_private_servers
            || started == 0
            || (started == self.entrants && now < self.next_check)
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
