//! Runs several plans in short turns. All are connected at once and take their turns in random order, so
//! that drift in the machine's speed affects them alike. The server of a run that is waiting for its turn
//! is said to rest.

mod expiry;
mod footprint;
mod length;
mod memory;
mod obstacle;
pub(super) mod referee;
mod round;
mod snapshots;
pub(super) mod witness;

use expiry::Stretch;
pub use footprint::Footprint;
pub use length::ROUND_TRIPS;
use memory::MemoryGuard;
pub use obstacle::{Obstacle, obstacle_in_plans};
use round::{EntrantObserver, ReadyRun, Rounds};
use snapshots::Postponement;

use super::session::Session;
use crate::error::Error;
use crate::generator::machine;
use crate::plan::load::DEFAULT_DURATION;
use crate::plan::{Group, Layout, Plan, Span};
use crate::results::{Phase, Progress, Run};
use crate::system::clock::Clock;

/// With stretched times to live and turns that are made up for, a trial may take this many times as long as its runs.
const LONGEST_TRIAL: u64 = 3;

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
    /// The entrant with this index turned out to share a server with another, and would write the same keys.
    SameKeys(usize),
    Obstacle(Obstacle),
}

impl From<Obstacle> for Halt {
    fn from(obstacle: Obstacle) -> Halt {
        Halt::Obstacle(obstacle)
    }
}

/// Holds the sessions, whose servers are frozen between turns, and thaws them however the turns end.
struct ThawOnDrop<'a>(&'a mut [Session]);

impl Drop for ThawOnDrop<'_> {
    fn drop(&mut self) {
        for session in self.0.iter() {
            session.thaw();
        }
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
    let footprints_now = |sessions: &[Session]| {
        let footprint =
            |entrant: &Entrant| Footprint::of(&entrant.plan, &sessions[entrant.session].inputs);
        Vec::from_iter(entrants.iter().map(footprint))
    };
    let footprints = footprints_now(sessions);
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

    let mut memory = MemoryGuard::new(&Vec::from_iter(
        entrants.iter().map(|entrant| &entrant.plan),
    ));
    for (index, entrant) in entrants
        .iter()
        .enumerate()
        .filter(|(_, entrant)| entrant.plan.snapshot().is_some())
    {
        let loaded = sessions[entrant.session]
            .load_ahead(&entrant.plan, &mut EntrantObserver(index, observe));
        loaded.map_err(|refusal| Halt::Refused(index, refusal))?;
        memory.check(index + 1)?;
    }
    // The times to live of a snapshot's keys are known only once it has been read.
    let footprints = footprints_now(sessions);
    let footprints: Vec<_> = footprints.iter().collect();
    let mut stretch = Stretch::for_runs(&footprints);
    let began = Clock::SYSTEM.now();
    let mut ready_runs = Vec::new();
    let mut rounds;
    let mut failures = 0;
    // This must be dropped before the prepared runs, whose connections would wait on a frozen server as
    // they close.
    let sessions = ThawOnDrop(sessions);
    for (index, entrant) in entrants.iter().enumerate() {
        memory.check(index)?;
        let mut plan = entrant.plan.clone();
        for group in &mut plan.groups {
            group.data.ttl_factor = stretch.factor;
        }
        let session = &mut sessions.0[entrant.session];
        session.thaw();
        let prepared = session.prepare(&plan, &mut EntrantObserver(index, observe));
        let prepared = prepared.map_err(|refusal| Halt::Refused(index, refusal))?;
        failures = if prepared.is_over() && !prepared.run().unsupported {
            failures + 1
        } else {
            0
        };
        // The server is frozen at once, so that work left over from the prefill falls in its turns. A
        // cluster is not: nodes that were frozen during another side's long prefill would take each other
        // for dead.
        if plan.target.layout != Layout::Cluster {
            session.freeze();
        }
        ready_runs.push(ReadyRun::new(entrant.session, session, plan, prepared));
        if failures == rules.failures_to_stop {
            let failed = ready_runs
                .into_iter()
                .enumerate()
                .skip(index + 1 - failures);
            return Ok(finish(failed, sessions.0));
        }
    }

    let prefills = entrants
        .iter()
        .any(|entrant| entrant.plan.groups.iter().any(Group::prefills));
    if prefills && stretch.has_aged_keys(&footprints, Clock::SYSTEM.now() - began) {
        return Err(Obstacle::Expiry.into());
    }

    // One server may have several addresses, so the servers' run IDs are compared too.
    let run_ids = |ready: &mut ReadyRun| ready.prepared.watch().map(|watch| watch.run_ids());
    let ids: Vec<_> = ready_runs
        .iter_mut()
        .map(|ready| run_ids(ready).unwrap_or_default())
        .collect();
    let share_server =
        |a: usize, b: usize| share_by_plan(a, b) || ids[a].iter().any(|id| ids[b].contains(id));
    if let Some(obstacle) = obstacle_in_plans(&footprints, share_server) {
        return Err(obstacle.into());
    }
    let seed = |index: usize| entrants[index].plan.groups[0].data.seed;
    let repeats_keys = |&index: &usize| {
        !footprints[index].only_reads()
            && (0..index).any(|other| share_server(index, other) && seed(index) == seed(other))
    };
    if let Some(index) = (0..entrants.len()).find(repeats_keys) {
        return Err(Halt::SameKeys(index));
    }
    for (index, ready) in ready_runs.iter_mut().enumerate() {
        ready.shares_server =
            (0..entrants.len()).any(|other| other != index && share_server(index, other));
    }
    let postponements = postpone_snapshots(&ready_runs, &footprints, sessions.0)?;

    rounds = Rounds::new(ready_runs, rules.length);
    for phase in [Phase::Warmup, Phase::Measure] {
        stretch.await_round(&sessions.0[0].interrupt);
        while let Some(time) = rounds.take(phase, sessions.0, observe)? {
            memory.check(entrants.len())?;
            stretch.advance(time);
            if stretch.has_fallen_behind() {
                return Err(Obstacle::Expiry.into());
            }
            stretch.await_round(&sessions.0[0].interrupt);
        }
    }
    for session in sessions.0.iter() {
        session.thaw();
    }
    postponements.into_iter().for_each(Postponement::end);
    let mut runs = finish(rounds.runs.drain(..).enumerate(), sessions.0);
    for (index, run) in &mut runs {
        if run.is_sample() && stretch.missed_expiry(run, footprints[*index]) {
            return Err(Obstacle::Expiry.into());
        }
        // A count of requests, a long warm-up or a prefill can bring on a snapshot that was not foreseen.
        let has_saved = run
            .server
            .as_ref()
            .is_some_and(|server| server.saves > Some(0));
        if has_saved && is_snapshot_due(&sessions.0[entrants[*index].session], run, Span::ZERO) {
            return Err(Obstacle::Snapshots.into());
        }
        run.total.notes.extend(stretch.note());
    }
    Ok(runs)
}

/// Turns off the snapshots that would happen only because turns make the trial longer. If a server would also save in
/// a whole run, short turns cannot be used, since that snapshot must fall at the right time.
fn postpone_snapshots(
    ready_runs: &[ReadyRun],
    footprints: &[&Footprint],
    sessions: &[Session],
) -> Result<Vec<Postponement>, Obstacle> {
    let lengths: Vec<_> = (ready_runs.iter().zip(footprints))
        .map(|(ready, footprint)| expected_length(&ready.plan, footprint))
        .collect();
    let trial = lengths.iter().fold(Span::ZERO, |sum, &length| sum + length) * LONGEST_TRIAL;
    let mut postponements = Vec::new();
    for (index, ready) in ready_runs.iter().enumerate() {
        let session = &sessions[ready.session];
        let is_due = |within| is_snapshot_due(session, ready.prepared.run(), within);
        if footprints[index].only_reads() {
            continue;
        }
        if is_due(lengths[index].max(DEFAULT_DURATION)) {
            return Err(Obstacle::Snapshots);
        }
        if let Some(servers) = ready.prepared.servers()
            && footprints[index].length.is_some()
            && is_due(trial)
        {
            session.thaw();
            postponements.extend(Postponement::begin(ready.prepared.run(), servers));
            session.freeze();
        }
    }
    Ok(postponements)
}

/// Whether the session's spawned server is old enough to save by the clock, or will be `within` this time.
fn is_snapshot_due(session: &Session, run: &Run, within: Span) -> bool {
    session.spawned().is_some_and(|spawned| {
        snapshots::are_due_within(run, Span::from(spawned.age().as_secs_f64()) + within)
    })
}

fn finish(
    ready_runs: impl Iterator<Item = (usize, ReadyRun)>,
    sessions: &mut [Session],
) -> Vec<(usize, Run)> {
    ready_runs
        .map(|(index, ready)| {
            (
                index,
                sessions[ready.session].finish(ready.prepared, &mut ()),
            )
        })
        .collect()
}

fn expected_length(plan: &Plan, footprint: &Footprint) -> Span {
    let length = footprint
        .length
        .unwrap_or(plan.warmup.time + DEFAULT_DURATION);
    if plan.warmup.until_settled {
        length - plan.warmup.time + Span::SECOND
    } else {
        length
    }
}
