//! A round: one turn of each run, in random order, and the ruling on whether those turns count.

use rand::seq::SliceRandom;

use super::length::Lengths;
use super::obstacle::{self, Obstacle};
use super::referee::{Referee, TakenTurn};
use super::witness::Witness;
use crate::engine::prepared::PreparedRun;
use crate::engine::session::Session;
use crate::engine::turn_log::{Ruling, Standing};
use crate::plan::{Group, Plan, Span};
use crate::results::{Observer, Phase, Progress};
use crate::system::clock::Clock;

/// A run that is connected and ready for its turns.
pub struct ReadyRun {
    /// The index of the run's session.
    pub session: usize,
    pub plan: Plan,
    pub prepared: PreparedRun,
    pub shares_server: bool,
    witness: Witness,
    /// How much longer than planned each of the run's last two turns was.
    overruns: [Span; 2],
}

/// Passes progress on together with the entrant's index.
pub struct EntrantObserver<'a>(pub usize, pub &'a mut dyn FnMut(usize, &Progress));

impl Observer for EntrantObserver<'_> {
    fn observe(&mut self, progress: &Progress) {
        self.1(self.0, progress);
    }
}

impl ReadyRun {
    pub fn new(index: usize, session: &Session, plan: Plan, prepared: PreparedRun) -> ReadyRun {
        let group = session.spawned().map(|spawned| spawned.process_group());
        ReadyRun {
            session: index,
            witness: Witness::new(prepared.thread_ids(), group),
            plan,
            prepared,
            shares_server: false,
            overruns: [Span::ZERO; 2],
        }
    }

    /// How much of this phase has passed, if the run is in it.
    fn time_in(&self, phase: Phase) -> Option<Span> {
        let (current, time) = self.prepared.position()?;
        (current == phase).then_some(time)
    }

    /// Does something with the run while its servers are awake. Also returns how long reading their statistics took.
    fn awake<T>(
        &mut self,
        session: &Session,
        act: impl FnOnce(&mut ReadyRun) -> T,
    ) -> Result<(T, Span), Obstacle> {
        let can_work_at_rest = self.shares_server
            || !session
                .spawned()
                .is_some_and(|spawned| spawned.freezes_whole());
        session.thaw();
        let asked = Clock::SYSTEM.now();
        if let Some(watch) = self.prepared.watch() {
            watch.resume();
        }
        let asking = Clock::SYSTEM.now() - asked;

        let outcome = act(self);

        let mut stats_time = Span::ZERO;
        if let Some(watch) = self.prepared.watch()
            && can_work_at_rest
        {
            let asked = Clock::SYSTEM.now();
            watch.rest();
            // The quicker of the two readings is used, since one stall says nothing about the next reading.
            stats_time = asking.min(Clock::SYSTEM.now() - asked) * 2;
            // A shared server is busy with the other sides while this one rests, so its work proves nothing.
            if let Some(obstacle) = obstacle::obstacle_at_rest(watch.rest_work())
                && !self.shares_server
            {
                return Err(obstacle);
            }
        }
        session.freeze();
        Ok((outcome, stats_time))
    }

    /// Takes a turn that is to end when `until` of the phase has passed.
    fn take_turn(
        &mut self,
        phase: Phase,
        until: Span,
        lengths: &Lengths,
        observer: &mut dyn Observer,
    ) -> TakenTurn {
        let began = self.time_in(phase).unwrap_or_default();
        let length = lengths.turn(&self.plan, until - began);
        self.prepared.begin_pass(length, observer);
        if let Some(watch) = self.prepared.watch() {
            self.witness
                .add_servers(watch.processes().map(|(_, process)| process));
        }
        let before = self.witness.read();
        self.prepared.send_turn(length, observer);
        let testimony = self.witness.testify(&before);
        let lasted = self.time_in(phase).unwrap_or_default() - began;
        let [earlier, latest] = self.overruns;
        self.overruns = [latest, lasted - length.time];
        TakenTurn {
            testimony,
            lasted,
            expected: length.time + earlier.min(latest),
        }
    }

    /// How much more time the run may be given. It goes on for at most twice its duration, and only if nothing but that
    /// duration decides what it sends.
    fn time_to_spare(&mut self) -> Span {
        let is_endless = |group: &Group| {
            group.load.requests.is_none()
                && group.replay().is_none()
                && group.profiles().next().is_none()
        };
        match (self.prepared.open_pass(), self.plan.time_limit()) {
            (Some(open), Some(limit))
                if open.is_under_way_on_all_threads()
                    && self.plan.groups.iter().all(is_endless) =>
            {
                limit - open.log.made_up
            }
            _ => Span::ZERO,
        }
    }
}

/// The runs that take turns, and what their rounds have shown so far.
pub struct Rounds {
    pub runs: Vec<ReadyRun>,
    lengths: Lengths,
    referee: Referee,
}

impl Rounds {
    pub fn new(runs: Vec<ReadyRun>, length: Option<Span>) -> Rounds {
        let plans: Vec<_> = runs.iter().map(|run| &run.plan).collect();
        Rounds {
            lengths: Lengths::new(length, &plans),
            referee: Referee::default(),
            runs,
        }
    }

    /// Gives a turn to each run that is still in this phase. All are brought to the same point, which is one turn past
    /// the run that was furthest. Returns how far that point moved, or `None` when no run is left in the phase.
    pub fn take(
        &mut self,
        phase: Phase,
        sessions: &[Session],
        observe: &mut dyn FnMut(usize, &Progress),
    ) -> Result<Option<Span>, Obstacle> {
        let Some(furthest) = self.runs.iter().filter_map(|run| run.time_in(phase)).max() else {
            return Ok(None);
        };
        let mut order: Vec<_> = (0..self.runs.len()).collect();
        order.retain(|&index| self.runs[index].time_in(phase).is_some());
        order.shuffle(&mut rand::rng());
        let mut until = furthest + self.lengths.time();
        let mut reached = furthest;
        let mut turns = Vec::new();
        let mut round_trip = None;
        let mut stats_time = Span::ZERO;
        for &index in &order {
            let run = &mut self.runs[index];
            let observer = &mut EntrantObserver(index, observe);
            let take_turn =
                |run: &mut ReadyRun| run.take_turn(phase, until, &self.lengths, observer);
            let (turn, asking) = run.awake(&sessions[run.session], take_turn)?;
            turns.push(turn);
            stats_time = stats_time.max(asking);
            round_trip = round_trip.max(
                run.prepared
                    .open_pass()
                    .and_then(|open| open.latest_round_trip()),
            );
            reached = reached.max(run.time_in(phase).unwrap_or_default());
            // If a stall more than doubled this turn, the remaining sides run to the same point. A smaller overrun
            // does not lengthen their turns.
            if turn.lasted > turn.expected * 2 {
                until = until.max(reached);
            }
        }
        for turn in &turns {
            self.lengths
                .note_contention(turn.own_contention(), turn.lasted);
        }
        self.lengths.note_round(round_trip, stats_time);
        if phase == Phase::Measure {
            self.rule_on(&order, &turns, reached - furthest);
        }
        for index in order {
            let run = &mut self.runs[index];
            if let Some(open) = run.prepared.open_pass().filter(|open| open.is_over()) {
                open.log.includes_disturbed =
                    phase == Phase::Measure && self.referee.needs_reserve();
                run.awake(&sessions[run.session], |run| run.prepared.close_pass())?;
            }
        }
        Ok(Some(reached - furthest))
    }

    /// Records for the runs with these indexes whether their `turns` count. If they do not, the runs are lengthened
    /// to replace the lost time.
    fn rule_on(&mut self, indexes: &[usize], turns: &[TakenTurn], lasted: Span) {
        let standing = self.referee.judge(turns);
        let to_spare = indexes
            .iter()
            .map(|&index| self.runs[index].time_to_spare());
        let to_add = match standing {
            Standing::Counted | Standing::Exempt => Span::ZERO,
            Standing::InReserve | Standing::LeftOut => to_spare.fold(lasted, Span::min),
        };
        for (&index, turn) in indexes.iter().zip(turns) {
            if let Some(open) = self.runs[index].prepared.open_pass() {
                open.lengthen(to_add);
                open.log.rule(Ruling {
                    standing,
                    was_disturbed: turn.is_disturbed(),
                    server_time: turn.testimony.server_time,
                });
            }
        }
    }
}
