//! The highest rate that keeps the requirements: climb, bisect, confirm.

use std::time::Duration;

use super::{Executor, Labels, is_client_bound, run_labelled, words};
use crate::analysis::{gate, rate};
use crate::error::{Error, Exit, Result};
use crate::plan::load::{self, DEFAULT_DURATION};
use crate::plan::requirement::Metric;
use crate::plan::setting::{CONNECTIONS, DURATION, MAX_RATE, MIN_RATE, REQUESTS, REQUIRE};
use crate::plan::units::grouped;
use crate::plan::{Plan, Span};
use crate::results::answers::SearchStep;
use crate::results::run::Limit;
use crate::results::{ResultFile, Run, Search, Status};

pub const FIRST_RATE: f64 = 1000.0;
const CLIMB: f64 = 4.0;
/// How many more times in a row a rate must pass to be the answer.
const CONFIRMATIONS: usize = 2;
const MAX_STEPS: usize = 100;
/// A step with fewer operations than this says nothing.
const FEWEST_OPERATIONS: f64 = 10.0;
/// When a smaller share of the rate was served, a failure is no fluke.
const OVERLOADED: f64 = 0.8;
const REST: Duration = Duration::from_millis(100);
const DRAIN_ATTEMPTS: usize = 3;

#[derive(Debug, Clone, Copy)]
pub struct Bounds {
    pub min_rate: Option<f64>,
    pub max_rate: Option<f64>,
    /// The search ends when a rate that failed is within this share of one that passed.
    pub precision: f64,
}

impl Default for Bounds {
    fn default() -> Bounds {
        Bounds {
            min_rate: None,
            max_rate: None,
            precision: 0.05,
        }
    }
}

/// Why a search has no answer.
enum Stop {
    Mistake(Error),
    Early(String),
}

struct Searcher<'a> {
    executor: &'a mut dyn Executor,
    plan: Plan,
    duration: Span,
    lowest: f64,
    highest: f64,
    precision: f64,
    file: ResultFile,
    search: Search,
}

/// The plan's own rate, if it has one, is where the climb starts.
pub fn run(executor: &mut dyn Executor, plan: &Plan, bounds: Bounds) -> Result<ResultFile> {
    check(plan, bounds)?;
    let duration = plan.load.duration.unwrap_or(DEFAULT_DURATION);
    let highest = bounds.max_rate.unwrap_or(load::MAX_RATE);
    let floor = (FEWEST_OPERATIONS / duration.as_seconds())
        .ceil()
        .min(plan.load.rate.unwrap_or(load::MAX_RATE));
    let lowest = bounds.min_rate.unwrap_or(floor).min(highest);
    let requirements = plan.requirements.iter().map(ToString::to_string).collect();
    let search = Search {
        requirements,
        conclusion: "The search has not ended.".into(),
        ..Search::default()
    };
    let (plan, file, precision) = (plan.clone(), ResultFile::new(Vec::new()), bounds.precision);
    let mut searcher = Searcher {
        executor,
        plan,
        duration,
        lowest,
        highest,
        precision,
        file,
        search,
    };
    match searcher.find() {
        Ok((rate, failed_at)) => searcher.conclude(rate, failed_at),
        Err(Stop::Mistake(error)) => return Err(error),
        Err(Stop::Early(cause)) => {
            let so_far = searcher.standing_rate().map_or(String::new(), |rate| {
                format!(
                    " The highest rate that passed, unconfirmed, was {}.",
                    words::rate(rate)
                )
            });
            searcher.search.conclusion = format!("The search has no answer: {cause}.{so_far}");
        }
    }
    Ok(ResultFile {
        search: Some(searcher.search),
        ..searcher.file
    })
}

/// Steps above the answer are meant to fail, so they do not count.
pub fn exit(file: &ResultFile) -> Exit {
    let has_answer = file
        .search
        .as_ref()
        .is_some_and(|search| search.rate.is_some());
    match gate::exit_for(deciding_runs(file)) {
        Exit::Success if !has_answer => Exit::GateFailed,
        exit => exit,
    }
}

/// The steps that the conclusion rests on: those at the answer, or else the last.
pub fn deciding_runs(file: &ResultFile) -> &[Run] {
    let has_answer = file
        .search
        .as_ref()
        .is_some_and(|search| search.rate.is_some());
    &file.runs[file
        .runs
        .len()
        .saturating_sub(if has_answer { CONFIRMATIONS } else { 1 })..]
}

fn check(plan: &Plan, bounds: Bounds) -> Result<()> {
    let refusal = if plan.requirements.is_empty() {
        format!("search needs a limit to keep; add one such as {REQUIRE} 'p99<1ms'")
    } else if plan
        .requirements
        .iter()
        .any(|requirement| requirement.metric == Metric::Ops)
    {
        format!(
            "search finds the throughput, so it cannot require one; use {MIN_RATE} to set a floor"
        )
    } else if plan.load.requests.is_some() {
        format!("each step of a search lasts {DURATION}; leave out {REQUESTS}")
    } else if bounds
        .min_rate
        .zip(bounds.max_rate)
        .is_some_and(|(min, max)| min > max)
    {
        format!("{MIN_RATE} is above {MAX_RATE}; swap them")
    } else {
        return Ok(());
    };
    Err(Error::Usage(refusal))
}

/// Three significant digits, so that the answer claims no more than it knows.
fn rounded(rate: f64) -> f64 {
    format!("{rate:.2e}").parse().unwrap_or(rate)
}

impl Searcher<'_> {
    /// The confirmed rate, and the lowest rate that failed.
    fn find(&mut self) -> Result<(Option<f64>, Option<f64>), Stop> {
        let mut passed: Vec<f64> = Vec::new();
        let mut failed: Option<f64> = None;
        loop {
            let next = match (passed.last(), failed) {
                (None, None) => Some(
                    self.plan
                        .load
                        .rate
                        .unwrap_or(FIRST_RATE)
                        .clamp(self.lowest, self.highest),
                ),
                (Some(&low), None) => {
                    (low < self.highest).then(|| rounded(low * CLIMB).min(self.highest))
                }
                (None, Some(high)) => {
                    (high > self.lowest).then(|| rounded(high / CLIMB).max(self.lowest))
                }
                (Some(&low), Some(high)) => Some(rounded((low * high).sqrt())).filter(|&middle| {
                    high > low * (1.0 + self.precision) && low < middle && middle < high
                }),
            };
            match (next, passed.last()) {
                (Some(rate), _) if self.passes(rate)? => passed.push(rate),
                (Some(rate), _) => failed = Some(rate),
                (None, Some(&rate)) if self.is_confirmed(rate)? => return Ok((Some(rate), failed)),
                (None, Some(_)) => failed = passed.pop(),
                (None, None) => return Ok((None, failed)),
            }
        }
    }

    /// The highest rate that passed when last tried, below every rate that failed when last tried.
    fn standing_rate(&self) -> Option<f64> {
        let steps = &self.search.steps;
        let is_latest = |&(at, step): &(usize, &SearchStep)| {
            steps[at + 1..].iter().all(|later| later.rate != step.rate)
        };
        let latest = || {
            steps
                .iter()
                .enumerate()
                .filter(is_latest)
                .map(|(_, step)| step)
        };
        let rejected = latest()
            .filter(|step| !step.passed)
            .map(|step| step.rate)
            .fold(f64::INFINITY, f64::min);
        latest()
            .map(|step| step.rate)
            .filter(|&rate| rate < rejected)
            .reduce(f64::max)
    }

    /// One hiccup at a low rate would cap the whole search, so a narrow failure is tried again.
    fn passes(&mut self, rate: f64) -> Result<bool, Stop> {
        if self.step(rate, false)? {
            return Ok(true);
        }
        let is_hopeless = self.file.runs.last().is_some_and(|run| {
            let is_slow = run
                .latency_us
                .p10
                .zip(self.latency_limit())
                .is_some_and(|(p10, limit)| p10 > limit);
            is_slow || rate::share_served(run) < OVERLOADED
        });
        Ok(!is_hopeless && self.step(rate, true)?)
    }

    fn is_confirmed(&mut self, rate: f64) -> Result<bool, Stop> {
        for _ in 0..CONFIRMATIONS {
            if !self.step(rate, true)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn step(&mut self, rate: f64, confirming: bool) -> Result<bool, Stop> {
        if self.search.steps.len() == MAX_STEPS {
            return Err(Stop::Early(format!(
                "{MAX_STEPS} steps kept contradicting each other; raise {DURATION}"
            )));
        }
        self.drain();
        let mut plan = self.plan.clone();
        (plan.load.rate, plan.load.duration) = (Some(rate), Some(self.duration));
        let labels = Labels::from([("rate".into(), rate.to_string())]);
        let run = run_labelled(self.executor, &plan, labels, &self.file).map_err(Stop::Mistake)?;
        // A backlog that grows would break any limit in the end, so a step must also keep its rate.
        let passed = run.is_sample()
            && gate::exit_for(std::slice::from_ref(&run)) == Exit::Success
            && rate::was_kept(&run);
        let has_worked = self.file.runs.iter().any(|run| run.ledger.ok > 0);
        let is_broken =
            run.has_failed() || run.unsupported || (run.ledger.errors > 0 && !has_worked);
        let stop = if run.status == Status::Interrupted || self.executor.is_interrupted() {
            Some("it was interrupted".into())
        } else {
            (is_broken && run.ledger.ok == 0).then(|| words::trouble(&run))
        };
        if run.status != Status::Interrupted {
            let (ops_per_second, latency_us) = (run.ops_per_second, run.latency_us);
            self.search.steps.push(SearchStep {
                rate,
                ops_per_second,
                latency_us,
                passed,
                confirming,
            });
        }
        self.file.runs.push(run);
        self.file.search = Some(self.search.clone());
        self.executor.record(&self.file, None);
        stop.map_or(Ok(passed), |cause| Err(Stop::Early(cause)))
    }

    /// A run waits for its replies, but a server may still be working on those that it gave up on.
    fn drain(&mut self) {
        let Some(last) = self.file.runs.last() else {
            return;
        };
        if last.ledger.lost > 0 {
            let mut one = self.plan.clone();
            (one.load.requests, one.load.rate, one.load.duration) = (Some(1), None, None);
            (one.load.arrivals, one.load.warmup) = Default::default();
            one.workload.events.clear();
            for _ in 0..DRAIN_ATTEMPTS {
                if self
                    .executor
                    .run(&one)
                    .is_ok_and(|run| run.ledger.lost == 0)
                    || self.executor.is_interrupted()
                {
                    break;
                }
            }
        }
        self.executor.pause(REST);
    }

    /// The tightest limit on latency, in microseconds.
    fn latency_limit(&self) -> Option<f64> {
        let limits = self
            .plan
            .requirements
            .iter()
            .filter(|requirement| requirement.metric.is_latency());
        limits
            .map(|requirement| requirement.limit / 1e3)
            .reduce(f64::min)
    }

    /// Whether the generator was out of CPU, or its own lateness broke a limit that the server kept.
    fn is_generators_fault(&self, run: &Run) -> bool {
        let figures = run
            .send_lag_us
            .p99
            .zip(run.service_time_us.p99)
            .zip(self.latency_limit());
        is_client_bound(run)
            || figures.is_some_and(|((lag, service), limit)| service < limit && lag > limit / 2.0)
    }

    fn conclude(&mut self, rate: Option<f64>, failed_at: Option<f64>) {
        let steps = || self.search.steps.iter().zip(&self.file.runs);
        let limits = self.search.requirements.join(" and ");
        let at_answer: Vec<_> = steps()
            .filter(|(step, _)| Some(step.rate) == rate)
            .collect();
        let mut conclusion = match rate {
            Some(rate) => {
                let passes = at_answer.iter().filter(|(step, _)| step.passed).count();
                format!(
                    "{} keeps {limits}, in {passes} of {} steps.",
                    words::rate(rate),
                    at_answer.len()
                )
            }
            None => format!("No rate keeps {limits}."),
        };
        let failure = steps().rfind(|(step, _)| Some(step.rate) == failed_at && !step.passed);
        let generator_bound = failure.is_some_and(|(_, run)| self.is_generators_fault(run));
        match failure {
            Some((step, run)) => {
                let lead = if rate.is_some() { "At" } else { "Even at" };
                conclusion += &format!(
                    " {lead} {}, {}.",
                    words::rate(step.rate),
                    self.shortfall(run)
                );
                if generator_bound {
                    conclusion += " The generator was the limit, so the server may do more; \
                                   give it more cores, or cores of its own.";
                } else if rate.is_some() && run.bottleneck.verdict == Limit::RoundTrip {
                    conclusion += &format!(
                        " Every connection was waiting for a reply; more {CONNECTIONS} may carry more."
                    );
                }
            }
            None => conclusion += " That is the highest rate allowed, so the server may do more.",
        }
        self.search = Search {
            rate,
            generator_bound,
            conclusion,
            ..std::mem::take(&mut self.search)
        };
    }

    fn shortfall(&self, run: &Run) -> String {
        match run.requirements.iter().find(|gate| !gate.met) {
            _ if run.has_failed() => words::trouble(run),
            Some(gate) => format!("{} was missed ({})", gate.requirement, gate.measured),
            None if gate::is_broken(run) => {
                format!(
                    "{} operations or deliveries failed",
                    grouped(gate::failures(run))
                )
            }
            None if rate::share_served(run) < 0.99 => format!(
                "only {:.0}% of the rate was served",
                (rate::share_served(run) * 100.0).floor()
            ),
            None => "a backlog was left at the end".into(),
        }
    }
}
