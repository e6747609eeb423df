//! Measures how the result changes with some options. Every combination of their values is run in every
//! round.

mod cell;
mod findings;
mod heats;
mod networks;
mod shapes;

use self::cell::CellRuns;
use self::heats::Heat;
use super::method::{self, Method, Participant, Turns};
use super::{Executor, Labels, balanced_order, cores, disturbances, run_labelled, with_trial};
use crate::engine::turns::Footprint;
use crate::error::Result;
use crate::plan::{Plan, Span};
use crate::results::answers::{Axis, Procedure, Stop};
use crate::results::{ResultFile, Run};

pub const MAX_CELLS: usize = 10_000;
const DEFAULT_TRIALS: u32 = 3;
/// After so many failures in a row the server is taken to be gone.
const FAILURES_TO_STOP: usize = 3;

/// One value of each axis, and the tests to run there.
#[derive(Debug, Clone)]
pub struct SweepPoint {
    pub labels: Labels,
    pub plans: Vec<Plan>,
}

/// A sweep in progress.
struct Sweeper<'a> {
    executor: &'a mut dyn Executor,
    axes: Vec<Axis>,
    points: Vec<SweepPoint>,
    /// The footprint of each test of each point.
    footprints: Vec<Vec<Footprint>>,
    cells: Vec<Vec<CellRuns>>,
    turns: Turns,
    planned_runs: Option<usize>,
    rounds_done: u32,
    /// The point that last ran without turns, whose data is still on the server.
    last_point: Option<usize>,
    file: ResultFile,
}

pub fn run(
    executor: &mut dyn Executor,
    axes: Vec<Axis>,
    points: &[SweepPoint],
    method: Method,
) -> Result<ResultFile> {
    let mut points = points.to_vec();
    if method.separates_cores {
        cores::separate(
            points.iter_mut().flat_map(|point| &mut point.plans),
            &executor.inputs().pipes,
        );
    }
    method::agree_on_clocks(points.iter_mut().map(|point| &mut point.plans[..]));
    let footprint = |plan| Footprint::of(plan, executor.inputs());
    let footprints: Vec<Vec<_>> = points
        .iter()
        .map(|point| point.plans.iter().map(footprint).collect())
        .collect();
    let turns = Turns::new(method.turn);
    let (heats, obstacle) = heats::divide(&points, &footprints, turns.are_short());
    let mut cells: Vec<Vec<_>> = points.iter().map(CellRuns::all_of).collect();
    for (number, heat) in heats.iter().enumerate() {
        for member in heat {
            for cell in &mut cells[member.point] {
                cell.heat = number;
            }
        }
    }
    let tests = points.iter().map(|point| point.plans.len());
    let budget = method
        .budget
        .map(|budget| budget * tests.clone().max().unwrap_or(1) as u64);
    let trials = method.trials.or(budget.is_none().then_some(DEFAULT_TRIALS));
    let planned_runs = trials.map(|trials| trials as usize * tests.sum::<usize>());

    let began = executor.now();
    let file = ResultFile::new(Vec::new());
    let mut sweeper = Sweeper {
        executor,
        axes,
        points,
        footprints,
        cells,
        turns,
        planned_runs,
        rounds_done: 0,
        last_point: None,
        file,
    };
    let mut stopped = None;
    while stopped.is_none() && sweeper.run_round(&heats)? {
        sweeper.rounds_done += 1;
        let spent = sweeper.executor.now() - began;
        stopped = match trials {
            Some(trials) => (sweeper.rounds_done >= trials).then_some(Stop::Trials),
            None => method::is_spent(budget.unwrap_or(Span::ZERO), spent, sweeper.rounds_done)
                .then_some(Stop::Budget),
        };
    }
    let mut file = sweeper.file;
    file.sweep = Some(findings::conclude(&sweeper.axes, &sweeper.cells));
    let whole_runs_because = sweeper
        .turns
        .reason()
        .or(obstacle.map(|obstacle| obstacle.to_string()));
    file.procedure = Some(Procedure {
        stopped,
        whole_runs_because,
        ..Procedure::default()
    });
    file.warnings.extend(sweeper.turns.warning(&file.runs));
    file.warnings.extend(disturbances::warning(&file.runs));
    Ok(file)
}

impl Sweeper<'_> {
    /// Runs one trial of every point. Returns false if failures or a signal cut it short.
    fn run_round(&mut self, heats: &[Heat]) -> Result<bool> {
        self.last_point = None;
        let any_takes_turns = heats.iter().any(|heat| heat.len() > 1);
        for index in balanced_order(heats.len(), self.rounds_done) {
            let order = balanced_order(heats[index].len(), self.rounds_done);
            let heat: Heat = order
                .into_iter()
                .map(|position| heats[index][position])
                .collect();
            // Starting and ending a turn costs a little, so a point that is alone in its heat takes turns
            // too, to be measured like the others.
            let takes_turns = heat.len() > 1
                || (any_takes_turns
                    && method::obstacle(&[(0, &self.footprints[heat[0].point])]).is_none());
            if !self.run_heat(&heat, takes_turns)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn run_heat(&mut self, heat: &Heat, takes_turns: bool) -> Result<bool> {
        let participants: Vec<_> = heat
            .iter()
            .map(|member| self.participant(member.point, member.session))
            .collect();
        if takes_turns && self.turns.are_short() {
            self.executor.restart();
            self.last_point = None;
            if let Some(runs) =
                self.turns
                    .run_trial(self.executor, &participants, FAILURES_TO_STOP, &self.file)?
            {
                for trial_run in runs {
                    self.keep(
                        heat[trial_run.participant].point,
                        trial_run.test,
                        trial_run.run,
                    );
                }
                return Ok(self.goes_on());
            }
        }
        for (member, participant) in heat.iter().zip(participants) {
            // Each round gets new servers, and no cell runs on what another left behind.
            let previous = self.last_point.replace(member.point);
            if !previous.is_some_and(|previous| {
                heats::read_alike(&self.footprints[previous], &self.footprints[member.point])
            }) {
                self.executor.restart();
            }
            for (test, plan) in participant.plans.iter().enumerate() {
                let Some(plan) = plan else { continue };
                let run =
                    run_labelled(self.executor, plan, participant.labels.clone(), &self.file)?;
                self.keep(member.point, test, run);
                if !self.goes_on() {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }

    /// Returns what this point runs in the current trial. A test whose last run failed is left out.
    fn participant(&self, point: usize, session: usize) -> Participant {
        let has_worked = |cell: &CellRuns| {
            cell.runs
                .last()
                .is_none_or(|&last| self.file.runs[last].is_sample())
        };
        let plans = self.points[point].plans.iter().zip(&self.cells[point]);
        Participant {
            session,
            labels: with_trial(self.points[point].labels.clone(), self.rounds_done),
            plans: plans
                .map(|(plan, cell)| has_worked(cell).then(|| plan.clone()))
                .collect(),
        }
    }

    fn keep(&mut self, point: usize, test: usize, run: Run) {
        let cell = &mut self.cells[point][test];
        cell.runs.push(self.file.runs.len());
        self.file.runs.push(run);
        cell.summarise(&self.file.runs, &self.executor.inputs().pipes);
        if self.executor.saves_next() {
            self.file.sweep = Some(findings::conclude(&self.axes, &self.cells));
        }
        self.executor.record(&self.file, self.planned_runs);
    }

    fn goes_on(&self) -> bool {
        let failures = self
            .file
            .runs
            .iter()
            .rev()
            .take_while(|run| run.has_failed());
        !self.executor.is_interrupted() && failures.count() < FAILURES_TO_STOP
    }
}
