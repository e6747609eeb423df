//! How an experiment shares the machine among its sides, and how long it goes on.

use super::{Executor, Labels, refused_run, seeded};
use crate::engine::turns::{self, Entrant, Footprint, Halt, Obstacle, TurnRules};
use crate::error::Result;
use crate::plan::setting::TURN;
use crate::plan::{Plan, Span};
use crate::results::{Code, ResultFile, Run, Warning};

/// Trials that take milliseconds would otherwise fill the result with thousands of runs.
const MOST_TRIALS_IN_A_BUDGET: u32 = 200;
/// Fewer give no interval.
const FEWEST_TRIALS: u32 = 2;

/// How long a side has the machine before the next.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Turn {
    /// Chosen from the load.
    #[default]
    Chosen,
    Of(Span),
    WholeRun,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Method {
    /// Exactly this many. Without it, the experiment decides.
    pub trials: Option<u32>,
    /// For each test.
    pub budget: Option<Span>,
    pub turn: Turn,
    /// Whether spawned servers and the generator get separate cores.
    pub separates_cores: bool,
}

/// Whether another trial like the `done` ones, which took `spent`, would overrun the budget.
pub fn is_spent(budget: Span, spent: Span, done: u32) -> bool {
    done >= MOST_TRIALS_IN_A_BUDGET
        || (done >= FEWEST_TRIALS && spent + spent / done.into() > budget)
}

/// A side or a cell, in one trial.
pub struct Contender {
    /// Contenders with the same session have the same private server.
    pub session: usize,
    pub labels: Labels,
    /// Its tests in order, with a gap for one that is left out.
    pub plans: Vec<Option<Plan>>,
}

/// A run, with the places of its contender and its test.
pub struct Placed {
    pub contender: usize,
    pub test: usize,
    pub run: Run,
}

/// Gives short turns until something stands in their way.
pub struct Turns {
    turn: Turn,
    obstacle: Option<Obstacle>,
}

impl Turns {
    pub fn new(turn: Turn) -> Turns {
        Turns {
            turn,
            obstacle: None,
        }
    }

    pub fn are_short(&self) -> bool {
        self.turn != Turn::WholeRun && self.obstacle.is_none()
    }

    pub fn give_up(&mut self, obstacle: Obstacle) {
        if self.are_short() {
            self.obstacle = Some(obstacle);
        }
    }

    /// Why whole runs are used though they were not asked for.
    pub fn reason(&self) -> Option<String> {
        self.obstacle.map(|obstacle| obstacle.to_string())
    }

    /// Runs the contenders' first tests together, then their second, and so on. `None` means that
    /// the trial is to be made afresh in whole runs.
    pub fn run_trial(
        &mut self,
        executor: &mut dyn Executor,
        contenders: &[Contender],
        failures_to_stop: usize,
        so_far: &ResultFile,
    ) -> Result<Option<Vec<Placed>>> {
        let length = if let Turn::Of(length) = self.turn {
            Some(length)
        } else {
            None
        };
        let mut placed: Vec<Placed> = Vec::new();
        let tests = contenders
            .iter()
            .map(|contender| contender.plans.len())
            .max();
        for test in 0..tests.unwrap_or(0) {
            let (mut places, mut entrants, mut names) = (Vec::new(), Vec::new(), Vec::new());
            for (place, contender) in contenders.iter().enumerate() {
                if let Some(Some(plan)) = contender.plans.get(test) {
                    let plan = seeded(plan, so_far.runs.len() + placed.len() + places.len());
                    entrants.push(Entrant {
                        session: contender.session,
                        plan,
                    });
                    names.push(contender.labels.clone());
                    places.push(place);
                }
            }
            let rules = TurnRules {
                length,
                failures_to_stop,
            };
            let place = |contender, labels, mut run: Run| {
                run.labels.extend::<Labels>(labels);
                Placed {
                    contender,
                    test,
                    run,
                }
            };
            let mut refusals = 0;
            while !entrants.is_empty() && refusals < failures_to_stop {
                match executor.run_in_turns(&entrants, &names, rules) {
                    Ok(runs) => {
                        let runs = runs.into_iter();
                        placed.extend(
                            runs.map(|(at, run)| place(places[at], names[at].clone(), run)),
                        );
                        break;
                    }
                    Err(Halt::Refused(_, error)) if so_far.runs.is_empty() && placed.is_empty() => {
                        return Err(error);
                    }
                    // The others go on without it.
                    Err(Halt::Refused(at, error)) => {
                        let run = refused_run(&entrants.remove(at).plan, error);
                        placed.push(place(places.remove(at), names.remove(at), run));
                        refusals += 1;
                    }
                    Err(Halt::Obstacle(obstacle)) => {
                        self.give_up(obstacle);
                        return Ok(None);
                    }
                }
            }
            let mut stretches = placed.split(|one| !one.run.has_failed());
            if executor.is_interrupted() || stretches.any(|failed| failed.len() >= failures_to_stop)
            {
                break;
            }
        }
        placed.sort_by_key(|one| (one.contender, one.test));
        Ok(Some(placed))
    }

    /// For a turn that was asked for, and is too short for these runs.
    pub fn warning(&self, runs: &[Run]) -> Option<Warning> {
        let Turn::Of(length) = self.turn else {
            return None;
        };
        let in_turns = runs.iter().filter(|run| run.total.turns.is_some());
        let latency =
            super::stats::median(in_turns.filter_map(|run| run.total.service_time_us.p50))?;
        let message = format!(
            "a turn of {length} holds few round trips of {}, so its edges weigh on the result; leave {TURN} out",
            super::words::time(latency)
        );
        (length.as_micros() < latency * turns::ROUND_TRIPS as f64 / 2.0)
            .then(|| Warning::new(Code::ShortTurns, message))
    }
}

/// What keeps these from taking turns, as far as their plans tell. Each has a session, and the
/// footprints of its tests.
pub fn obstacle(contenders: &[(usize, &[Footprint])]) -> Option<Obstacle> {
    let tests = contenders.iter().map(|(_, tests)| tests.len()).max()?;
    (0..tests).find_map(|test| {
        let present = contenders
            .iter()
            .filter_map(|&(session, tests)| Some((session, tests.get(test)?)));
        let (sessions, footprints): (Vec<_>, Vec<_>) = present.unzip();
        turns::in_plans(&footprints, |a, b| {
            sessions[a] == sessions[b] || footprints[a].shares_address_with(footprints[b])
        })
    })
}
