//! Runs the steps of one search, and says what they showed.

use crate::plan::{Group, Schedule, Warmup};
use crate::results::Measured;
use std::time::Duration;

use super::ladder::{Found, Ladder, Trier};
use super::steps::{raise_to, rate_for_percentiles, rate_ladder, speed_at, value_ladder};
use super::{Bounds, Sought, Subject};
use crate::analysis::{gate, queue, rate};
use crate::engine::turns::Footprint;
use crate::error::{Error, Exit, Result};
use crate::experiment::cores::Cores;
use crate::experiment::{Executor, run_labelled, words};
use crate::plan::load::DEFAULT_DURATION;
use crate::plan::requirement::Metric;
use crate::plan::setting::{CONNECTIONS, DURATION, EF, RATE, WARMUP};
use crate::plan::units::grouped;
use crate::plan::{Load, Plan, Requirement, Span};
use crate::report::figures;
use crate::results::ErrorKind;
use crate::results::answers::GroupFigures;
use crate::results::answers::SearchStep;
use crate::results::figures::Limit;
use crate::results::{Code, ResultFile, Run, Search, Status};

/// A step without errors shows that they have stopped only if it had room for this many.
const FEWEST_EXPECTED_ERRORS: f64 = 5.0;
/// When a smaller share of the rate was served, a failure is no fluke.
const OVERLOADED: f64 = 0.8;
/// Nor is it when the hit rate or the recall falls short by this much.
const HIT_RATE_LUCK: f64 = 0.003;
const REST: Duration = Duration::from_millis(100);
const DRAIN_ATTEMPTS: usize = 3;

/// Why a search has no answer.
pub enum Stop {
    Mistake(Error),
    Early(String),
    /// Some operations fail at any rate.
    Errors(String),
}

pub struct Searcher<'a> {
    executor: &'a mut dyn Executor,
    plan: &'a Plan,
    /// Places among the plan's loads: that whose rate rises, and that whose latency is shown.
    raised: usize,
    limited: usize,
    /// The length of the recording that the raised load replays.
    recording_seconds: Option<f64>,
    /// Its operations, if the whole of it was read.
    recorded_operations: u64,
    sought: Option<&'a Sought>,
    cores: Option<&'a Cores>,
    ladder: Ladder,
    file: &'a mut ResultFile,
    search: Search,
}

impl Trier for Searcher<'_> {
    type Stop = Stop;

    fn step(&mut self, at: f64, confirming: bool) -> Result<bool, Stop> {
        let mut labels = self.search.labels.clone();
        let mut plan = match self.sought {
            Some(sought) => {
                labels.insert(sought.option.clone(), sought.unit.write(at));
                let plan = (sought.plan_at)(at).map_err(|cause| Stop::Early(cause.to_string()))?;
                // No value may profit from the data that another left. But an index is slow to build.
                if !(sought.option == EF.name()
                    && Footprint::of(&plan, &self.executor.inputs().datasets).only_reads())
                {
                    self.executor.restart();
                }
                plan
            }
            None => {
                self.drain();
                labels.insert(RATE.name().into(), at.to_string());
                let mut plan = self.plan.clone();
                raise_to(&mut plan.groups[self.raised], at, self.recording_seconds);
                for group in &mut plan.groups {
                    group.load.duration = group.time_limit();
                }
                plan
            }
        };
        self.cores.inspect(|cores| cores.give_to(&mut plan));
        let run = run_labelled(self.executor, &plan, labels, self.file).map_err(Stop::Mistake)?;
        // A backlog that grows would break any limit in the end, so a step must also keep its rate.
        let passed = run.is_sample()
            && gate::exit_for(std::slice::from_ref(&run)) == Exit::Success
            && rate::was_kept(run.whole())
            && queue::was_kept_up_with(&run);
        let has_worked = self.runs().any(|run| run.total.ledger.ok > 0);
        let is_broken = run.has_failed() || (run.total.ledger.errors > 0 && !has_worked);
        // With too small a value, a server may not even take the prefill.
        let is_pointless =
            run.unsupported || (self.sought.is_none() && is_broken && run.total.ledger.ok == 0);
        let stop = if run.total.status == Status::Interrupted || self.executor.is_interrupted() {
            Some("it was interrupted".into())
        } else if plan.requires_hit_rate()
            && run.total.ledger.ok > 0
            && run.total.hit_rate.is_none()
        {
            Some("no reply of this test tells a hit from a miss, so it has no hit rate".into())
        } else if is_pointless {
            Some(words::trouble(&run))
        } else {
            None
        };
        let lasting_errors = self.lasting_errors(&run, passed).filter(|_| stop.is_none());
        let passed = passed && lasting_errors.is_none();
        if run.total.status != Status::Interrupted {
            let limited = run.group(self.limited);
            let (rate, ops_per_second) = match self.sought {
                Some(_) => (plan.mean_rate(), run.total.ops_per_second),
                None => (Some(at), run.group(self.raised).ops_per_second),
            };
            self.search.steps.push(SearchStep {
                rate,
                ops_per_second,
                latency_us: *limited.limited_latency(),
                groups: run
                    .named_groups()
                    .filter_map(|group| GroupFigures::of(&[group]))
                    .collect(),
                passed,
                confirming,
                value: self.sought.map(|_| at),
                hit_rate: limited.hit_rate,
                recall: limited.recall,
                memory_bytes: run.memory_bytes(),
            });
        }
        self.file.runs.push(run);
        self.file.search = Some(self.search.clone());
        self.executor.record(self.file, None);
        match stop.map(Stop::Early).or(lasting_errors.map(Stop::Errors)) {
            Some(stop) => Err(stop),
            None => Ok(passed),
        }
    }

    fn failed_narrowly(&self) -> bool {
        let Some(run) = self.file.runs.last() else {
            return false;
        };
        let is_far_off = |run: Measured, metric, limit: f64| match metric {
            Metric::Percentile(_) | Metric::Mean => run.limited_latency().p10 > Some(limit / 1e3),
            Metric::Ops => run.ops_per_second < Some(OVERLOADED * limit),
            Metric::HitRate => run.hit_rate < Some(limit - HIT_RATE_LUCK),
            Metric::Recall => run.recall < Some(limit - HIT_RATE_LUCK),
            Metric::ErrorShare | Metric::ErrorCount | Metric::Outage | Metric::LostWrites => false,
        };
        let is_close = |own: Measured| {
            let is_served = own.rate().is_none() || rate::share_served(own) >= OVERLOADED;
            let mut requirements = own.group.iter().flat_map(|group| &group.requirements);
            is_served
                && !requirements.any(|required| is_far_off(own, required.metric, required.limit))
        };
        run.total.ledger.ok > 0 && run.groups().all(is_close)
    }
}

/// Each limit, with the name of its group if it has one.
fn limits(plan: &Plan) -> Vec<String> {
    let of_load = |own: &Group| {
        let whose = if !plan.has_named_groups() {
            String::new()
        } else {
            format!(" in {}", plan.redact(&own.name))
        };
        own.requirements
            .iter()
            .map(|limit| format!("{limit}{whose}"))
            .collect::<Vec<_>>()
    };
    plan.groups.iter().flat_map(of_load).collect()
}

impl<'a> Searcher<'a> {
    pub fn new(
        executor: &'a mut dyn Executor,
        subject: &'a Subject,
        bounds: Bounds,
        cores: Option<&'a Cores>,
        file: &'a mut ResultFile,
    ) -> Searcher<'a> {
        let (plan, sought) = (&subject.plan, subject.sought.as_ref());
        let loads = || plan.groups.iter();
        let limits_latency = |own: &Group| {
            own.requirements
                .iter()
                .any(|limit| limit.metric.is_latency())
        };
        let limited = loads()
            .position(limits_latency)
            .or(loads().position(|group| !group.requirements.is_empty()))
            .unwrap_or(0);
        let name = |index: usize| {
            plan.has_named_groups()
                .then(|| plan.group(index).shown_name())
        };
        let search = Search {
            requirements: limits(plan),
            raised_group: name(subject.raised).filter(|_| sought.is_none()),
            limited_group: name(limited),
            conclusion: "The search has not ended.".into(),
            option: sought.map(|sought| sought.option.clone()),
            unit: sought.map(|sought| sought.unit),
            labels: subject.labels.clone(),
            ..Search::default()
        };
        let ladder = sought.map_or_else(
            || rate_ladder(&plan.groups[subject.raised], bounds),
            |sought| value_ladder(sought, bounds.precision),
        );
        let raised = plan.group(subject.raised);
        let survey = raised
            .replay()
            .and_then(|replay| executor.inputs().recordings.survey(&raised, replay).ok());
        Searcher {
            executor,
            plan,
            raised: subject.raised,
            limited,
            recording_seconds: survey
                .as_ref()
                .and_then(|survey| survey.length)
                .map(Span::as_seconds),
            recorded_operations: survey
                .filter(|survey| survey.is_whole())
                .map_or(u64::MAX, |survey| survey.operations),
            sought,
            cores,
            ladder,
            file,
            search,
        }
    }

    /// Leaves what it found as the file's `search`.
    pub fn run(mut self) -> Result<()> {
        let ladder = self.ladder;
        match ladder.find(&mut self) {
            Ok(found) => self.conclude(found),
            Err(Stop::Mistake(error)) => return Err(error),
            Err(Stop::Errors(cause)) => {
                let pace = if self.plan.groups[self.raised].schedule.speed().is_some() {
                    "speed"
                } else {
                    "rate"
                };
                self.search.conclusion = format!(
                    "No {pace} keeps {}: {cause}.",
                    self.search.requirements.join(" and ")
                );
            }
            Err(Stop::Early(cause)) => {
                let best = if self.sought.is_some() {
                    "smallest value"
                } else {
                    "highest rate"
                };
                let so_far = self.unconfirmed().map_or(String::new(), |at| {
                    format!(
                        " The {best} that passed, unconfirmed, was {}.",
                        self.name(at)
                    )
                });
                self.search.conclusion = format!("The search has no answer: {cause}.{so_far}");
            }
        }
        self.file.search = Some(self.search);
        Ok(())
    }

    fn runs(&self) -> impl Iterator<Item = &Run> {
        self.search.runs(&self.file.runs)
    }

    fn name(&self, at: f64) -> String {
        match (self.sought, &self.search.raised_group) {
            (Some(sought), _) => sought.unit.write(at),
            (None, Some(group)) => format!("{} from {group}", self.pace(at)),
            (None, None) => self.pace(at),
        }
    }

    fn speed_at(&self, rate: f64) -> Option<f64> {
        speed_at(&self.plan.groups[self.raised], rate).filter(|_| self.sought.is_none())
    }

    fn pace(&self, rate: f64) -> String {
        match self.speed_at(rate) {
            Some(speed) => format!(
                "{} times the recorded speed ({})",
                figures::speed(speed),
                words::rate(rate)
            ),
            None => words::rate(rate),
        }
    }

    /// Says so if the steps' errors come from the commands and not from the rate. A slower step would then pass only
    /// by holding too few operations to meet one. `latest` is the step that has just run, and `passed` its verdict.
    fn lasting_errors(&self, latest: &Run, passed: bool) -> Option<String> {
        let failed_by_commands = |run: &&Run| {
            let is_of_load =
                |kind: &ErrorKind| kind.comes_with_outage() || *kind == ErrorKind::OutOfMemory;
            let misses_limit = run.total.requirements.iter().any(|gate| {
                !gate.met
                    && gate
                        .requirement
                        .parse()
                        .is_ok_and(|limit: Requirement| limit.metric.is_errors())
            });
            run.total.ledger.errors > 0
                && !run.total.errors.iter().any(|group| is_of_load(&group.kind))
                && (gate::is_broken(run) || misses_limit)
        };
        if self.sought.is_some() {
            return None;
        }
        let failed = if latest.group(self.raised).replay.is_some() {
            // A slower step may not come as far in the recording as the commands that fail.
            let mut steps = self.search.steps.iter().zip(self.runs());
            let has_passed_them = steps.any(|(step, run)| {
                step.passed
                    && run.total.ledger.due >= self.recorded_operations.min(latest.total.ledger.due)
            });
            Some(latest)
                .filter(failed_by_commands)
                .filter(|_| !has_passed_them)?
        } else {
            let first = self.runs().next().filter(failed_by_commands)?;
            let expected_errors = latest.total.ledger.due as f64 * first.total.ledger.errors as f64
                / first.total.ledger.due as f64;
            let is_first_pass = passed && !self.search.steps.iter().any(|step| step.passed);
            (is_first_pass && expected_errors < FEWEST_EXPECTED_ERRORS).then_some(first)?
        };
        Some(format!(
            "{} of {} operations failed, as with \"{}\", and a slower step would only send fewer of them",
            grouped(failed.total.ledger.errors),
            grouped(failed.total.ledger.due),
            failed
                .total
                .errors
                .first()?
                .sample
                .trim_end_matches(['.', ' '])
        ))
    }

    /// The hardest step that passed when last tried, short of every one that failed when last tried.
    fn unconfirmed(&self) -> Option<f64> {
        let steps = &self.search.steps;
        let is_latest = |&(at, step): &(usize, &SearchStep)| {
            steps[at + 1..]
                .iter()
                .all(|later| later.tried() != step.tried())
        };
        let latest = || {
            steps
                .iter()
                .enumerate()
                .filter(is_latest)
                .map(|(_, step)| step)
        };
        let stands =
            |&at: &f64| latest().all(|step| step.passed || self.ladder.is_easier(at, step.tried()));
        let harder = |a, b| if self.ladder.is_easier(a, b) { b } else { a };
        latest()
            .map(SearchStep::tried)
            .filter(stands)
            .reduce(harder)
    }

    /// A run waits for its replies, but a server may still be working on those that it gave up on.
    fn drain(&mut self) {
        let Some(last) = self.runs().last() else {
            return;
        };
        // A run with faults leaves no server behind.
        if last.total.ledger.lost > 0 && self.plan.drill.faults.is_empty() {
            let mut one = self.plan.clone();
            one.warmup = Warmup::default();
            one.events.clear();
            for group in &mut one.groups {
                group.schedule = Schedule::ClosedLoop;
                group.load = Load {
                    connections: group.load.connections,
                    pipeline: group.load.pipeline,
                    requests: Some(1),
                    ..group.load.on_same_machine()
                };
            }
            for _ in 0..DRAIN_ATTEMPTS {
                if self
                    .executor
                    .run(&one)
                    .is_ok_and(|run| run.total.ledger.lost == 0)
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
        let limits = self.plan.groups[self.limited]
            .requirements
            .iter()
            .filter(|requirement| requirement.metric.is_latency());
        limits
            .map(|requirement| requirement.limit / 1e3)
            .reduce(f64::min)
    }

    /// Whether the generator was out of CPU, or its own lateness broke a limit that the server kept.
    fn is_generators_fault(&self, run: &Run) -> bool {
        let limited = run.group(self.limited);
        let linger = limited.load().linger.as_micros();
        let figures = (limited.send_lag_us.p99.map(|lag| lag - linger))
            .zip(limited.service_time_us.p99)
            .zip(self.latency_limit());
        run.total.is_client_bound()
            || figures.is_some_and(|((lag, service), limit)| service < limit && lag > limit / 2.0)
    }

    fn conclude(
        &mut self,
        Found {
            answer,
            failed,
            has_backed_off,
        }: Found,
    ) {
        let steps = || self.search.steps.iter().zip(self.runs());
        let limits = self.search.requirements.join(" and ");
        let at_answer = || steps().filter(|(step, _)| Some(step.tried()) == answer);
        let record = format!(
            "in {} of {} steps",
            at_answer().filter(|(step, _)| step.passed).count(),
            at_answer().count()
        );
        let mut conclusion = match (answer.map(|at| self.name(at)), self.sought) {
            (Some(rate), None) => format!("{rate} keeps {limits}, {record}."),
            (Some(value), Some(sought)) => format!(
                "The {} that keeps {limits} is {value}, {record}.",
                Search::smallest(&sought.option.to_string())
            ),
            (None, None) => format!("No rate keeps {limits}."),
            (None, Some(sought)) => format!("No {} in the range keeps {limits}.", sought.option),
        };
        let failure = steps()
            .filter(|(step, _)| Some(step.tried()) == failed && !step.passed)
            .last();
        // A hit rate or a recall does not depend on how fast the generator is.
        let is_about_speed = |run: &Run| {
            let required = self.plan.groups.iter().flat_map(|own| &own.requirements);
            let mut gates = required.zip(&run.total.requirements);
            !gates.any(|(required, gate)| {
                matches!(required.metric, Metric::HitRate | Metric::Recall) && !gate.met
            })
        };
        let generator_bound =
            failure.is_some_and(|(_, run)| is_about_speed(run) && self.is_generators_fault(run));
        match failure {
            Some((step, run)) => {
                let lead = if answer.is_some() { "At" } else { "Even at" };
                conclusion += &format!(
                    " {lead} {}, {}.",
                    self.name(step.tried()),
                    self.shortfall(run)
                );
                if run
                    .total
                    .warnings
                    .iter()
                    .any(|warning| warning.code == Code::StillWarming)
                {
                    conclusion += &format!(
                        " The server was still warming there, so it might pass with a longer {WARMUP}."
                    );
                }
                let raised = &self.plan.groups[self.raised];
                let duration = raised.load.duration.unwrap_or(DEFAULT_DURATION);
                if self.sought.is_none()
                    && answer.is_none()
                    && step.tried() <= rate_for_percentiles(raised, duration)
                {
                    conclusion += &format!(
                        " A lower rate gives too few samples for the percentile; a longer {DURATION} allows one."
                    );
                }
                if generator_bound {
                    conclusion += " The generator was the limit, so the server may do more; \
                                   give it more cores, or cores of its own.";
                } else if answer.is_some()
                    && self.sought.is_none()
                    && run.total.bottleneck.verdict == Limit::RoundTrip
                {
                    conclusion += &format!(
                        " Every connection was waiting for a reply; more {CONNECTIONS} may carry more."
                    );
                }
            }
            None if self.sought.is_some() => {
                conclusion += " That is where the range begins, so less may do."
            }
            None => conclusion += " That is the highest rate allowed, so the server may do more.",
        }
        if has_backed_off {
            conclusion += &format!(
                " Steps near the limit passed and failed by turns, so the search backed off; \
                 a longer {DURATION} or a quieter machine would tell more."
            );
        }
        self.search.speed = answer.and_then(|rate| self.speed_at(rate));
        let search = &mut self.search;
        (search.generator_bound, search.conclusion) = (generator_bound, conclusion);
        *(if self.sought.is_some() {
            &mut search.value
        } else {
            &mut search.rate
        }) = answer;
    }

    fn shortfall(&self, run: &Run) -> String {
        match run.total.requirements.iter().find(|gate| !gate.met) {
            _ if run.has_failed() => words::trouble(run),
            Some(gate) => format!("{} was missed ({})", gate.title(), gate.measured),
            None if gate::is_broken(run) => {
                format!(
                    "{} operations or deliveries failed",
                    grouped(gate::failures(run.whole()))
                )
            }
            None if rate::share_served(run.whole()) < 0.99 => format!(
                "only {:.0}% of the rate was served",
                (rate::share_served(run.whole()) * 100.0).floor()
            ),
            None if !queue::was_kept_up_with(run) => "the consumers fell behind".into(),
            None => "a backlog was left at the end".into(),
        }
    }
}
