//! How does the result change with an option? Every combination is run in every round.

mod cell;
mod findings;
mod heats;

use self::cell::CellRuns;
use self::heats::Heat;
use super::method::{self, Contender, Method, Turns};
use super::{Executor, Labels, balanced_order, cores, run_labelled, with_trial};
use crate::engine::turns::Footprint;
use crate::error::Result;
use crate::plan::{Plan, Span};
use crate::results::answers::{Axis, Procedure, Stop};
use crate::results::{ResultFile, Run};

pub const MAX_CELLS: usize = 10_000;
const USUAL_TRIALS: u32 = 3;
/// After so many failures in a row the server is taken to be gone.
const FAILURES_TO_STOP: usize = 3;

/// One value of each axis, and the tests to run there.
#[derive(Debug, Clone)]
pub struct Point {
    pub labels: Labels,
    pub plans: Vec<Plan>,
}

struct Rounds<'a> {
    executor: &'a mut dyn Executor,
    axes: Vec<Axis>,
    points: Vec<Point>,
    /// For each test of each point.
    footprints: Vec<Vec<Footprint>>,
    cells: Vec<Vec<CellRuns>>,
    turns: Turns,
    planned_runs: Option<usize>,
    done: u32,
    /// The point whose whole runs left the server as it is.
    last_point: Option<usize>,
    file: ResultFile,
}

pub fn run(
    executor: &mut dyn Executor,
    axes: Vec<Axis>,
    points: &[Point],
    method: Method,
) -> Result<ResultFile> {
    let mut points = points.to_vec();
    if method.separates_cores {
        cores::separate(
            points.iter_mut().flat_map(|point| &mut point.plans),
            &executor.inputs().pipes,
        );
    }
    let footprint = |plan| Footprint::of(plan, &executor.inputs().datasets);
    let footprints: Vec<Vec<_>> = points
        .iter()
        .map(|point| point.plans.iter().map(footprint).collect())
        .collect();
    let turns = Turns::new(method.turn);
    let (heats, obstacle) = heats::divide(&points, &footprints, turns.are_short());
    let mut cells: Vec<Vec<_>> = points.iter().map(CellRuns::all_of).collect();
    for (number, heat) in heats.iter().enumerate() {
        for entry in heat {
            cells[entry.point]
                .iter_mut()
                .for_each(|cell| cell.heat = number);
        }
    }
    let tests = points.iter().map(|point| point.plans.len());
    let budget = method
        .budget
        .map(|budget| budget * tests.clone().max().unwrap_or(1) as u64);
    let trials = method.trials.or(budget.is_none().then_some(USUAL_TRIALS));
    let planned_runs = trials.map(|trials| trials as usize * tests.sum::<usize>());

    let began = executor.now();
    let file = ResultFile::new(Vec::new());
    let mut rounds = Rounds {
        executor,
        axes,
        points,
        footprints,
        cells,
        turns,
        planned_runs,
        done: 0,
        last_point: None,
        file,
    };
    let mut stopped = None;
    while stopped.is_none() && rounds.take_one(&heats)? {
        rounds.done += 1;
        let spent = rounds.executor.now() - began;
        stopped = match trials {
            Some(trials) => (rounds.done >= trials).then_some(Stop::Trials),
            None => method::is_spent(budget.unwrap_or(Span::ZERO), spent, rounds.done)
                .then_some(Stop::Budget),
        };
    }
    let mut file = rounds.file;
    file.sweep = Some(findings::conclude(&rounds.axes, &rounds.cells));
    let whole_runs_because = rounds
        .turns
        .reason()
        .or(obstacle.map(|obstacle| obstacle.to_string()));
    file.procedure = Some(Procedure {
        stopped,
        whole_runs_because,
        ..Procedure::default()
    });
    file.warnings.extend(rounds.turns.warning(&file.runs));
    Ok(file)
}

impl Rounds<'_> {
    /// Returns false if it was cut short.
    fn take_one(&mut self, heats: &[Heat]) -> Result<bool> {
        self.last_point = None;
        let any_takes_turns = heats.iter().any(|heat| heat.len() > 1);
        for at in balanced_order(heats.len(), self.done) {
            let order = balanced_order(heats[at].len(), self.done);
            let heat: Heat = order.into_iter().map(|place| heats[at][place]).collect();
            // A turn's edges cost a little, so a point that is left over takes turns as the others do.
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
        let contenders: Vec<_> = heat
            .iter()
            .map(|entry| self.contender(entry.point, entry.session))
            .collect();
        if takes_turns && self.turns.are_short() {
            self.executor.restart();
            self.last_point = None;
            if let Some(runs) =
                self.turns
                    .run_trial(self.executor, &contenders, FAILURES_TO_STOP, &self.file)?
            {
                for placed in runs {
                    self.keep(heat[placed.contender].point, placed.test, placed.run);
                }
                return Ok(self.goes_on());
            }
        }
        for (entry, contender) in heat.iter().zip(contenders) {
            // Each round gets new servers, and no cell runs on what another left behind.
            let previous = self.last_point.replace(entry.point);
            if !previous.is_some_and(|previous| {
                heats::read_alike(&self.footprints[previous], &self.footprints[entry.point])
            }) {
                self.executor.restart();
            }
            for (test, plan) in contender.plans.iter().enumerate() {
                let Some(plan) = plan else { continue };
                let run = run_labelled(self.executor, plan, contender.labels.clone(), &self.file)?;
                self.keep(entry.point, test, run);
                if !self.goes_on() {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }

    /// A cell whose run failed is not tried again.
    fn contender(&self, point: usize, session: usize) -> Contender {
        let has_worked = |cell: &CellRuns| {
            cell.runs
                .last()
                .is_none_or(|&last| self.file.runs[last].is_sample())
        };
        let plans = self.points[point].plans.iter().zip(&self.cells[point]);
        Contender {
            session,
            labels: with_trial(self.points[point].labels.clone(), self.done),
            plans: plans
                .map(|(plan, cell)| has_worked(cell).then(|| plan.clone()))
                .collect(),
        }
    }

    fn keep(&mut self, point: usize, test: usize, run: Run) {
        let cell = &mut self.cells[point][test];
        cell.runs.push(self.file.runs.len());
        self.file.runs.push(run);
        cell.count(&self.file.runs, &self.executor.inputs().pipes);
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
