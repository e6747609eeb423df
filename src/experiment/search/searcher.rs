//! Runs the steps of one search, and decides whether each passed.

use std::time::Duration;

use super::ladder::{Ladder, StepRunner};
use super::steps::{rate_ladder, set_step_rate, value_ladder};
use super::{Bounds, Conditions, Sought, Subject};
use crate::analysis::{gate, queue, rate};
use crate::engine::turns::Footprint;
use crate::error::{Error, Exit, Result};
use crate::experiment::{Executor, Labels, run_labelled, words};
use crate::plan::requirement::Metric;
use crate::plan::setting::{EF, RATE};
use crate::plan::units::grouped;
use crate::plan::{Group, Load, Plan, Requirement, Schedule, Span, Warmup};
use crate::results::answers::{GroupFigures, SearchStep};
use crate::results::{ErrorKind, Measured, ResultFile, Run, Search, Status};

/// A step without errors shows that they have stopped only if at least this many were to be expected in it.
const FEWEST_EXPECTED_ERRORS: f64 = 5.0;
/// A step that served less than this share of its rate did not fail by chance, and is not tried again.
const OVERLOADED: f64 = 0.8;
/// A step whose hit rate or recall falls short by more than this did not fail by chance either.
const HIT_RATE_LUCK: f64 = 0.003;
/// The pause before each step of a search for a rate.
const REST: Duration = Duration::from_millis(100);
const DRAIN_ATTEMPTS: usize = 3;

/// Why a search has no answer.
pub enum SearchError {
    /// The first step's plan was refused.
    Mistake(Error),
    /// The search cannot go on, for this reason.
    Early(String),
    /// Some operations fail at any rate.
    Errors(String),
}

pub struct Searcher<'a> {
    executor: &'a mut dyn Executor,
    pub(super) plan: &'a Plan,
    /// The index of the group whose rate the search raises.
    pub(super) raised: usize,
    /// The index of the group whose latency is shown, which is the first with a limit on it.
    pub(super) limited: usize,
    /// The length of the recording that the raised group replays.
    recording_seconds: Option<f64>,
    /// The number of operations in that recording, or `u64::MAX` if not all of it was read.
    recorded_operations: u64,
    pub(super) sought: Option<&'a Sought>,
    conditions: &'a Conditions,
    pub(super) ladder: Ladder,
    file: &'a mut ResultFile,
    pub(super) search: Search,
}

impl StepRunner for Searcher<'_> {
    type Error = SearchError;

    fn step(&mut self, at: f64, confirming: bool) -> Result<bool, SearchError> {
        let (plan, labels) = self.prepare_step(at)?;
        let run =
            run_labelled(self.executor, &plan, labels, self.file).map_err(SearchError::Mistake)?;
        // A backlog that grows would break any limit in the end, so a step must also keep its rate.
        let passed = run.is_sample()
            && gate::exit_for(std::slice::from_ref(&run)) == Exit::Success
            && rate::was_kept(run.measured_total())
            && queue::was_kept_up_with(&run);
        let stop = match self.reason_to_give_up(&plan, &run) {
            Some(reason) => Some(SearchError::Early(reason)),
            None => self.lasting_errors(&run, passed).map(SearchError::Errors),
        };
        let passed = passed && !matches!(stop, Some(SearchError::Errors(_)));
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
        match stop {
            Some(stop) => Err(stop),
            None => Ok(passed),
        }
    }

    fn failed_narrowly(&self) -> bool {
        let Some(run) = self.file.runs.last() else {
            return false;
        };
        let is_far_off = |group: Measured, metric, limit: f64| match metric {
            Metric::Percentile(_) | Metric::Mean => group.limited_latency().p10 > Some(limit / 1e3),
            Metric::Ops => group.ops_per_second < Some(OVERLOADED * limit),
            Metric::HitRate => group.hit_rate < Some(limit - HIT_RATE_LUCK),
            Metric::Recall => group.recall < Some(limit - HIT_RATE_LUCK),
            Metric::ErrorShare
            | Metric::ErrorCount
            | Metric::Outage
            | Metric::LostWrites
            | Metric::ServerCpu
            | Metric::Memory
            | Metric::PeakRss
            | Metric::Fragmentation
            | Metric::CopyOnWrite
            | Metric::ConnectPercentile(_)
            | Metric::Refused
            | Metric::ForkTime => false,
        };
        let is_close = |measured: Measured| {
            let is_served = measured.rate().is_none() || rate::share_served(measured) >= OVERLOADED;
            let mut requirements = measured.group.iter().flat_map(|group| &group.requirements);
            is_served
                && !requirements
                    .any(|required| is_far_off(measured, required.metric, required.limit))
        };
        run.total.ledger.ok > 0 && run.groups().all(is_close)
    }
}

/// Writes out each requirement, with the name of its group if that has one.
fn limits(plan: &Plan) -> Vec<String> {
    let mut limits = Vec::new();
    for group in &plan.groups {
        for limit in &group.requirements {
            limits.push(if plan.has_named_groups() {
                format!("{limit} in {}", plan.redact(&group.name))
            } else {
                limit.to_string()
            });
        }
    }
    limits
}

impl<'a> Searcher<'a> {
    pub fn new(
        executor: &'a mut dyn Executor,
        subject: &'a Subject,
        bounds: Bounds,
        conditions: &'a Conditions,
        file: &'a mut ResultFile,
    ) -> Searcher<'a> {
        let plan = &subject.plan;
        let sought = subject.sought.as_ref();
        let groups = || plan.groups.iter();
        let limits_latency = |group: &Group| group.limits(Metric::is_latency);
        let limited = groups()
            .position(limits_latency)
            .or(groups().position(|group| !group.requirements.is_empty()))
            .unwrap_or(0);
        let group_name = |index: usize| {
            plan.has_named_groups()
                .then(|| plan.group(index).shown_name())
        };
        let search = Search {
            requirements: limits(plan),
            raised_group: if sought.is_none() {
                group_name(subject.raised)
            } else {
                None
            },
            limited_group: group_name(limited),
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
            conditions,
            ladder,
            file,
            search,
        }
    }

    /// Runs the search, and stores what it found as the file's `search`.
    pub fn run(mut self) -> Result<()> {
        let ladder = self.ladder;
        match ladder.find(&mut self) {
            Ok(found) => self.conclude(found),
            Err(SearchError::Mistake(error)) => return Err(error),
            Err(SearchError::Errors(cause)) => self.conclude_with_errors(&cause),
            Err(SearchError::Early(cause)) => self.conclude_early(&cause),
        }
        self.file.search = Some(self.search);
        Ok(())
    }

    /// Makes the plan and the labels of the step at this rate or value, and readies the server for it.
    fn prepare_step(&mut self, at: f64) -> Result<(Plan, Labels), SearchError> {
        let mut labels = self.search.labels.clone();
        let mut plan;
        if let Some(sought) = self.sought {
            labels.insert(sought.option.clone(), sought.unit.write(at));
            plan = (sought.plan_at)(at).map_err(|cause| SearchError::Early(cause.to_string()))?;
            // The server is restarted so that no value profits from data that another left.
            // A read-only search for `ef` keeps it, because a vector index is slow to build.
            let keeps_server = sought.option == EF.name()
                && Footprint::of(&plan, self.executor.inputs()).only_reads();
            if !keeps_server {
                self.executor.restart();
            }
        } else {
            self.drain();
            labels.insert(RATE.name().into(), at.to_string());
            plan = self.plan.clone();
            set_step_rate(&mut plan.groups[self.raised], at, self.recording_seconds);
            for group in &mut plan.groups {
                group.load.duration = group.time_limit();
            }
        }
        self.conditions.apply_to(&mut plan);
        Ok((plan, labels))
    }

    /// Says why no further step is worth running after this one, if that is so.
    fn reason_to_give_up(&self, plan: &Plan, run: &Run) -> Option<String> {
        let ledger = &run.total.ledger;
        if run.total.status == Status::Interrupted || self.executor.is_interrupted() {
            return Some("it was interrupted".into());
        }
        if plan.requires_hit_rate() && ledger.ok > 0 && run.total.hit_rate.is_none() {
            return Some(
                "no reply of this test tells a hit from a miss, so it has no hit rate".into(),
            );
        }
        let has_worked = self.runs().any(|run| run.total.ledger.ok > 0);
        let is_broken = run.has_failed() || (ledger.errors > 0 && !has_worked);
        // A search for a value goes on after a broken run: with too small a value, even the prefill may fail.
        let is_pointless =
            run.unsupported || (self.sought.is_none() && is_broken && ledger.ok == 0);
        is_pointless.then(|| words::failure_reason(run))
    }

    /// The runs of this search's steps so far.
    pub(super) fn runs(&self) -> impl Iterator<Item = &Run> {
        self.search.runs(&self.file.runs)
    }

    /// Describes the errors if they come from the commands themselves and not from the rate. A slower step
    /// could then pass only by sending too few operations to meet one. `latest` is the step that has just
    /// run, and `passed` is its verdict.
    fn lasting_errors(&self, latest: &Run, passed: bool) -> Option<String> {
        let failed_by_commands = |run: &&Run| {
            let comes_from_load =
                |kind: &ErrorKind| kind.comes_with_outage() || *kind == ErrorKind::OutOfMemory;
            let misses_limit = run.total.requirements.iter().any(|gate| {
                !gate.met
                    && gate
                        .requirement
                        .parse()
                        .is_ok_and(|limit: Requirement| limit.metric.is_errors())
            });
            run.total.ledger.errors > 0
                && !run
                    .total
                    .errors
                    .iter()
                    .any(|group| comes_from_load(&group.kind))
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
            if has_passed_them || !failed_by_commands(&latest) {
                return None;
            }
            latest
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

    /// Waits until the server is idle. It may still be working on requests that the last step gave up on.
    fn drain(&mut self) {
        let Some(last) = self.runs().last() else {
            return;
        };
        // A run with faults leaves no server behind.
        if last.total.ledger.lost > 0 && self.plan.drill.faults.is_empty() {
            let mut probe = self.plan.clone();
            probe.warmup = Warmup::default();
            probe.events.clear();
            for group in &mut probe.groups {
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
                    .run(&probe)
                    .is_ok_and(|run| run.total.ledger.lost == 0)
                    || self.executor.is_interrupted()
                {
                    break;
                }
            }
        }
        self.executor.pause(REST);
    }
}
