//! Searches for the highest rate, or the smallest value of an option, that keeps the requirements.

mod conclusion;
mod ladder;
mod searcher;
mod steps;

use self::ladder::CONFIRMATIONS;
use self::searcher::Searcher;
use super::cores::Cores;
use super::{Executor, Labels, method};
use crate::analysis::gate;
use crate::error::{Error, Exit, Result};
use crate::plan::Plan;
use crate::plan::requirement::Metric;
use crate::plan::setting::{DURATION, FOR, MAX_RATE, MIN_RATE, RATE, REQUESTS, REQUIRE};
use crate::results::answers::Unit;
use crate::results::{ResultFile, Run, Search};

pub const FIRST_RATE: f64 = 1000.0;

#[derive(Debug, Clone, Copy)]
pub struct Bounds {
    pub min_rate: Option<f64>,
    pub max_rate: Option<f64>,
    /// The search ends when a step that failed is within this share of one that passed.
    pub precision: f64,
    /// Whether a spawned server and the generator get separate cores.
    pub separates_cores: bool,
}

impl Default for Bounds {
    fn default() -> Bounds {
        Bounds {
            min_rate: None,
            max_rate: None,
            precision: 0.05,
            separates_cores: false,
        }
    }
}

/// The plan that one search runs, and what the search varies in it.
pub struct Subject {
    /// The values of the options that differ between this search and the others.
    pub labels: Labels,
    /// A search for the highest rate starts at this plan's rate, if it has one. In a search for an option's
    /// value, this plan has the highest value.
    pub plan: Plan,
    /// The index of the group whose rate the search raises.
    pub raised: usize,
    pub sought: Option<Sought>,
}

impl Subject {
    /// A plan that is timed as this search's steps are. In a search for a rate, it has a rate even if the user gave none.
    fn sample_step(&self) -> Plan {
        let mut step = self.plan.clone();
        if self.sought.is_none() {
            steps::set_step_rate(&mut step.groups[self.raised], FIRST_RATE, None);
        }
        step
    }
}

/// The cores and the clock that every search of a `--vary` gets, so that their answers can be ranked fairly.
struct Conditions {
    cores: Option<Cores>,
    /// Whether the generator's clock times every step, since some of the searches cannot have the kernel's.
    needs_generators_clock: bool,
}

impl Conditions {
    fn apply_to(&self, plan: &mut Plan) {
        if let Some(cores) = &self.cores {
            cores.give_to(plan);
        }
        if self.needs_generators_clock {
            plan.use_generators_clock();
        }
    }
}

/// An option whose smallest value is to be found.
pub struct Sought {
    pub option: String,
    pub unit: Unit,
    pub low: f64,
    pub high: f64,
    /// A size must be a multiple of this.
    pub grain: u64,
    pub plan_at: Box<dyn Fn(f64) -> Result<Plan>>,
}

/// Runs one search for each subject. The one with the best answer becomes the file's `search`.
pub fn run(
    executor: &mut dyn Executor,
    subjects: &[Subject],
    bounds: Bounds,
) -> Result<ResultFile> {
    subjects
        .iter()
        .try_for_each(|subject| check(subject, bounds))?;
    let mut cores = None;
    if bounds.separates_cores {
        let plans = subjects.iter().map(|subject| &subject.plan);
        cores = Cores::choose(plans, &executor.inputs().pipes);
    }
    let steps: Vec<_> = subjects.iter().map(Subject::sample_step).collect();
    let conditions = Conditions {
        cores,
        needs_generators_clock: steps.len() > 1 && method::need_generators_clock(&steps),
    };
    let mut file = ResultFile::new(Vec::new());
    for subject in subjects {
        executor.restart();
        file.other_searches.extend(file.search.take());
        Searcher::new(executor, subject, bounds, &conditions, &mut file).run()?;
        if executor.is_interrupted() {
            break;
        }
    }
    let mut all = std::mem::take(&mut file.other_searches);
    all.extend(file.search.take());
    let rank = |search: &Search| {
        search
            .value
            .or(search.rate.map(|rate| -rate))
            .unwrap_or(f64::INFINITY)
    };
    all.sort_by(|a, b| rank(a).total_cmp(&rank(b)));
    let mut ranked = all.into_iter();
    file.search = ranked.next();
    file.other_searches = ranked.collect();
    Ok(file)
}

/// Returns the exit status of a search. Steps past the answer are meant to fail, so they do not count.
pub fn exit(file: &ResultFile) -> Exit {
    let has_answer = file
        .search
        .as_ref()
        .is_some_and(|search| search.answer().is_some());
    match gate::exit_for(&deciding_runs(file)) {
        Exit::Success if !has_answer => Exit::GateFailed,
        exit => exit,
    }
}

/// Returns the runs that the conclusions rest on: those that confirmed each answer. A search without an
/// answer gives its last run, but only if that run failed or no other search has an answer.
pub fn deciding_runs(file: &ResultFile) -> Vec<Run> {
    let has_any_answer = file.searches().any(|search| search.answer().is_some());
    let deciding_runs_of = |search: &Search| {
        let runs: Vec<_> = search.runs(&file.runs).collect();
        let count = match search.answer() {
            Some(_) => CONFIRMATIONS,
            None => usize::from(!has_any_answer || runs.last().is_some_and(|run| run.has_failed())),
        };
        runs[runs.len().saturating_sub(count)..]
            .iter()
            .copied()
            .cloned()
            .collect::<Vec<_>>()
    };
    file.searches().flat_map(deciding_runs_of).collect()
}

fn check(subject: &Subject, bounds: Bounds) -> Result<()> {
    let group = &subject.plan.groups[subject.raised];
    let sought = &subject.sought;
    let requires_throughput = group.limits(|metric| metric == Metric::Ops);
    let refusal = match sought {
        _ if !subject.plan.has_requirements() => {
            let seeks_recall = sought.is_some() && group.measures_recall();
            let limit = if seeks_recall {
                "recall>95%"
            } else {
                "p99<1ms"
            };
            format!("search needs a limit to keep; add one such as {REQUIRE} '{limit}'")
        }
        Some(_) if bounds.min_rate.or(bounds.max_rate).is_some() => {
            format!(
                "{MIN_RATE} and {MAX_RATE} bound a search for a rate; leave them out with {FOR}"
            )
        }
        Some(_) => return Ok(()),
        None if requires_throughput => {
            format!(
                "search finds the throughput, so it cannot require one; use {MIN_RATE} to set a floor"
            )
        }
        None if group.schedule.profile().is_some() => {
            format!(
                "each step of a search has one rate; give {RATE} no stages, or search {FOR} another option"
            )
        }
        None if group.load.requests.is_some() => {
            format!("each step of a search lasts {DURATION}; leave out {REQUESTS}")
        }
        None if bounds
            .min_rate
            .zip(bounds.max_rate)
            .is_some_and(|(min, max)| min > max) =>
        {
            format!("{MIN_RATE} is above {MAX_RATE}; swap them")
        }
        None => return Ok(()),
    };
    Err(Error::Usage(refusal))
}
