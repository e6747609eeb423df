//! How an experiment shares the machine among its sides, and how long it goes on.

use super::{Executor, Labels, refused_run, seeded};
use crate::engine::turns::{self, Entrant, Footprint, Halt, Obstacle, TurnRules};
use crate::error::Result;
use crate::plan::setting::TURN;
use crate::plan::{LatencyClock, Plan, Span};
use crate::results::{Code, ResultFile, Run, Warning};

/// A time budget allows at most this many trials. Trials that take milliseconds would otherwise fill the
/// result with thousands of runs.
const MAX_TRIALS_IN_A_BUDGET: u32 = 200;
/// A confidence interval needs at least this many trials.
const FEWEST_TRIALS: u32 = 2;

/// How long one side runs before the next takes over.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum TurnChoice {
    /// The length is chosen to suit the plans' rates and requirements.
    #[default]
    Chosen,
    Of(Span),
    WholeRun,
}

/// The user's choices of how an experiment is carried out.
#[derive(Debug, Clone, Copy, Default)]
pub struct Method {
    /// The exact number of trials. Without it, the experiment decides when to stop.
    pub trials: Option<u32>,
    /// The time that may be spent on each test.
    pub budget: Option<Span>,
    pub turn: TurnChoice,
    /// Whether spawned servers and the generator get separate cores.
    pub separates_cores: bool,
}

/// Whether another trial like the `done` ones, which took `spent`, would overrun the budget.
pub fn is_spent(budget: Span, spent: Span, done: u32) -> bool {
    done >= MAX_TRIALS_IN_A_BUDGET
        || (done >= FEWEST_TRIALS && spent + spent / done.into() > budget)
}

/// What one side of a comparison, or one point of a sweep, runs in one trial.
pub struct Participant {
    /// Contenders with the same session have the same private server.
    pub session: usize,
    pub labels: Labels,
    /// The plan of each test, or `None` for a test that this trial leaves out.
    pub plans: Vec<Option<Plan>>,
}

/// A run of a trial, with the indexes of its participant and its test.
pub struct TrialRun {
    pub participant: usize,
    pub test: usize,
    pub run: Run,
}

/// Runs trials in short turns until it meets an obstacle. After that, each run must be made in one piece.
pub struct Turns {
    turn: TurnChoice,
    obstacle: Option<Obstacle>,
}

impl Turns {
    pub fn new(turn: TurnChoice) -> Turns {
        Turns {
            turn,
            obstacle: None,
        }
    }

    pub fn are_short(&self) -> bool {
        self.turn != TurnChoice::WholeRun && self.obstacle.is_none()
    }

    pub fn give_up(&mut self, obstacle: Obstacle) {
        if self.are_short() {
            self.obstacle = Some(obstacle);
        }
    }

    /// Says why short turns were given up, if they were.
    pub fn reason(&self) -> Option<String> {
        self.obstacle.map(|obstacle| obstacle.to_string())
    }

    /// Runs the participants' first tests in turns, then their second tests, and so on. Returns `None` if an
    /// obstacle appeared, so that the trial must be repeated without short turns.
    pub fn run_trial(
        &mut self,
        executor: &mut dyn Executor,
        participants: &[Participant],
        failures_to_stop: usize,
        so_far: &ResultFile,
    ) -> Result<Option<Vec<TrialRun>>> {
        let length = if let TurnChoice::Of(length) = self.turn {
            Some(length)
        } else {
            None
        };
        let mut trial_runs: Vec<TrialRun> = Vec::new();
        let tests = participants
            .iter()
            .map(|participant| participant.plans.len())
            .max();
        for test in 0..tests.unwrap_or(0) {
            let mut participant_indexes = Vec::new();
            let mut entrants = Vec::new();
            let mut entrant_labels = Vec::new();
            for (index, participant) in participants.iter().enumerate() {
                if let Some(Some(plan)) = participant.plans.get(test) {
                    // Sides get the same arrivals and keys, unless one would find what another left in their server.
                    let shares_server = |other: &&Entrant| match plan.target.is_private() {
                        true => other.session == participant.session,
                        false => plan.target.shares_address_with(&other.plan.target),
                    };
                    let neighbours = entrants.iter().filter(shares_server).count();
                    let plan = seeded(plan, so_far.runs.len() + trial_runs.len() + neighbours);
                    entrants.push(Entrant {
                        session: participant.session,
                        plan,
                    });
                    entrant_labels.push(participant.labels.clone());
                    participant_indexes.push(index);
                }
            }
            let rules = TurnRules {
                length,
                failures_to_stop,
            };
            let labelled = |participant, labels, mut run: Run| {
                run.labels.extend::<Labels>(labels);
                TrialRun {
                    participant,
                    test,
                    run,
                }
            };
            let mut refusals = 0;
            while !entrants.is_empty() && refusals < failures_to_stop {
                match executor.run_in_turns(&entrants, &entrant_labels, rules) {
                    Ok(runs) => {
                        let runs = runs.into_iter();
                        trial_runs.extend(runs.map(|(index, run)| {
                            labelled(
                                participant_indexes[index],
                                entrant_labels[index].clone(),
                                run,
                            )
                        }));
                        break;
                    }
                    Err(Halt::Refused(_, error))
                        if so_far.runs.is_empty() && trial_runs.is_empty() =>
                    {
                        return Err(error);
                    }
                    // The other entrants go on without the refused one.
                    Err(Halt::Refused(index, error)) => {
                        let run = refused_run(&entrants.remove(index).plan, error);
                        trial_runs.push(labelled(
                            participant_indexes.remove(index),
                            entrant_labels.remove(index),
                            run,
                        ));
                        refusals += 1;
                    }
                    Err(Halt::SameKeys(index)) => {
                        entrants[index].plan = seeded(&entrants[index].plan, index);
                    }
                    Err(Halt::Obstacle(obstacle)) => {
                        self.give_up(obstacle);
                        return Ok(None);
                    }
                }
            }
            let mut stretches = trial_runs.split(|one| !one.run.has_failed());
            if executor.is_interrupted() || stretches.any(|failed| failed.len() >= failures_to_stop)
            {
                break;
            }
        }
        trial_runs.sort_by_key(|one| (one.participant, one.test));
        Ok(Some(trial_runs))
    }

    /// Warns if the user chose a length of turn that is too short for the latency of these runs.
    pub fn warning(&self, runs: &[Run]) -> Option<Warning> {
        let TurnChoice::Of(length) = self.turn else {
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

/// Whether plans that are set side by side must all be timed by the generator's clock, since one cannot have the
/// kernel's.
pub fn need_generators_clock<'a>(plans: impl IntoIterator<Item = &'a Plan>) -> bool {
    let mut clocks = plans.into_iter().map(Plan::latency_clock);
    clocks.any(|clock| clock == LatencyClock::Generator)
}

/// Gives the same test of every side the same clock for its latency: the generator's, unless all can have the kernel's.
pub fn agree_on_clocks<'a>(sides: impl IntoIterator<Item = &'a mut [Plan]>) {
    let mut sides: Vec<_> = sides.into_iter().collect();
    for test in 0..sides.iter().map(|plans| plans.len()).max().unwrap_or(0) {
        let plans: Vec<_> = sides
            .iter_mut()
            .filter_map(|plans| plans.get_mut(test))
            .collect();
        if need_generators_clock(plans.iter().map(|plan| &**plan)) {
            plans.into_iter().for_each(Plan::use_generators_clock);
        }
    }
}

/// Finds an obstacle to short turns in the plans alone. Each participant is given as its session and the
/// footprints of its tests.
pub fn obstacle(participants: &[(usize, &[Footprint])]) -> Option<Obstacle> {
    let tests = participants.iter().map(|(_, tests)| tests.len()).max()?;
    (0..tests).find_map(|test| {
        let present = participants
            .iter()
            .filter_map(|&(session, tests)| Some((session, tests.get(test)?)));
        let (sessions, footprints): (Vec<_>, Vec<_>) = present.unzip();
        turns::obstacle_in_plans(&footprints, |a, b| {
            sessions[a] == sessions[b] || footprints[a].shares_address_with(footprints[b])
        })
    })
}
