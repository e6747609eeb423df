//! Is B really faster than A? Sides take turns, and a trial is one sample.

mod profile_trials;
mod suite;

use super::looks::{self, Look};
use super::method::{self, Method, Participant, TrialRun, Turns};
use super::pair::{VerdictRules, commands};
use super::regression::{self, Limit, Standing};
use super::sides::{judge, match_tests, nothing_in_common, number_duplicates};
use super::{Executor, Labels, SIDE, balanced_order, cores, run_labelled, with_trial};
use crate::engine::turns::Footprint;
use crate::error::Result;
use crate::plan::{CpuSampling, Group, Plan, Span};
use crate::results::answers::{Figure, Procedure, Stop};
use crate::results::labels::PROFILED;
use crate::results::{Comparison, ResultFile, Run};

pub const TOLERANCE: f64 = 0.03;
/// The default time to spend on each test.
const BUDGET: Span = Span::seconds(40);
/// Unless a budget is given, there is time for this many trials, however long each takes.
const DEFAULT_TRIALS: u32 = 6;
/// A comparison on a schedule may go on past its default budget to measure the server's CPU time more closely. It then
/// stops at this many trials.
const EXTENDED_TRIALS: u32 = 12;
/// A comparison that goes on past its default budget takes at most this many times that budget.
const EXTENDED_BUDGETS: u64 = 3;
/// The server's CPU time is measured closely enough once its margin of error is within this share of the tolerance.
const CPU_PRECISION: f64 = 2.0 / 3.0;
/// The length of a brief run. With short turns, most of the noise comes from how lucky each new server
/// process is, so many brief trials tell more than a few long ones.
const BRIEF_RUN: Span = Span::millis(500);
/// A brief run needs this many operations for its p99.
const BRIEF_RUN_OPERATIONS: u64 = 1000;
/// In a closed loop, a brief run also needs this many round trips, or its start would distort it.
const BRIEF_RUN_ROUND_TRIPS: u64 = 20;

/// One server or configuration to compare. Each side has a different name.
#[derive(Debug, Clone)]
pub struct Side {
    pub name: String,
    pub labels: Labels,
    pub plans: Vec<Plan>,
}

/// What the comparison is to tell.
#[derive(Debug, Clone, Copy)]
pub struct Question {
    /// Sides that differ by less than this share count as the same.
    pub tolerance: f64,
    /// The regression gate, if there is one.
    pub limit: Option<Limit>,
}

/// A comparison in progress.
struct Trials<'a> {
    executor: &'a mut dyn Executor,
    sides: Vec<Side>,
    /// The names of each side's tests.
    test_names: Vec<Vec<String>>,
    method: Method,
    question: Question,
    turns: Turns,
    /// Whether a run whose plan gives no length lasts only `BRIEF_RUN`.
    is_brief: bool,
    trials_done: u32,
    /// How many of the trials that are made only for their profiles are done, once those have begun.
    profile_trials_done: Option<u32>,
    stop: Option<Stop>,
    file: ResultFile,
    /// In a suite, the results of the specifications that are already done.
    earlier: ResultFile,
    /// In a suite, the number of other specifications that can run.
    other_tests: usize,
    /// A stopping rule that replaces the usual one.
    is_settled: Option<&'a StoppingRule<'a>>,
}

/// Tells from a comparison's rows whether its trials can stop.
pub type StoppingRule<'a> = dyn Fn(&[Comparison]) -> bool + 'a;

/// Runs the sides and compares each with the first. If a run fails, it returns the results so far.
pub fn live(
    executor: &mut dyn Executor,
    sides: &[Side],
    method: Method,
    question: Question,
) -> Result<ResultFile> {
    if sides
        .iter()
        .any(|side| side.plans[0].specification.is_some())
    {
        return suite::compare(executor, sides, method, question);
    }
    let mut trials = Trials::new(executor, sides.to_vec(), method, question)?;
    trials.run_all()?;
    Ok(trials.file)
}

/// Runs the sides as [`live`] does, but stops early only once `is_settled` says so. That may go only by the main rows and
/// those that the question's gate names, since the intervals of the others do not allow for early looks. A suite must
/// have been cut to one specification.
pub(super) fn live_until<'a>(
    executor: &'a mut dyn Executor,
    sides: &[Side],
    method: Method,
    question: Question,
    is_settled: &'a StoppingRule<'a>,
) -> Result<ResultFile> {
    let mut trials = Trials::new(executor, sides.to_vec(), method, question)?;
    trials.is_settled = Some(is_settled);
    trials.run_all()?;
    Ok(trials.file)
}

impl<'a> Trials<'a> {
    fn run_all(&mut self) -> Result<()> {
        let began = self.executor.now();
        while self.stop.is_none()
            && self.run_trial()?
            && !self.file.runs.iter().any(Run::is_skipped)
        {
            self.trials_done += 1;
            self.stop = self.reason_to_stop(self.executor.now() - began);
        }
        if self.stop.is_some() && self.has_profile_trials() {
            self.run_profile_trials()?;
        }
        self.judge();
        self.file
            .warnings
            .extend(self.turns.warning(&self.file.judged_runs()));
        Ok(())
    }

    /// The time that the trials of all tests may take.
    fn budget(&self) -> Span {
        let test_count = self.test_names.iter().map(Vec::len).max().unwrap_or(1);
        self.method.budget.unwrap_or(BUDGET) * test_count as u64
    }

    /// The number of the current trial, from 0.
    fn round(&self) -> u32 {
        self.trials_done + self.profile_trials_done.unwrap_or(0)
    }

    /// Reports progress. The earlier specifications' results are moved into the file for the call, so that
    /// a save holds them too.
    fn record(&mut self, planned: Option<usize>) {
        let planned = if self.other_tests == 0 { planned } else { None };
        macro_rules! record_with_earlier {
            ($($list:ident),*) => {
                $(let $list = self.earlier.$list.len();)*
                $(self.file.$list.splice(..0, self.earlier.$list.drain(..));)*
                self.executor.record(&self.file, planned);
                $(self.earlier.$list.extend(self.file.$list.drain(..$list));)*
            };
        }
        record_with_earlier!(
            runs,
            comparisons,
            command_comparisons,
            profile_comparisons,
            profile_pairs
        );
    }

    fn new(
        executor: &'a mut dyn Executor,
        mut sides: Vec<Side>,
        method: Method,
        question: Question,
    ) -> Result<Trials<'a>> {
        let test_names: Vec<_> = sides
            .iter()
            .map(|side| number_duplicates(side.plans.iter().map(|plan| plan.redacted().name)))
            .collect();
        let names_of = |side: usize| {
            test_names[side]
                .iter()
                .map(String::as_str)
                .collect::<Vec<_>>()
        };
        if let Some(unmatched) =
            (1..sides.len()).find(|&side| match_tests(&names_of(0), &names_of(side)).is_empty())
        {
            return Err(nothing_in_common(&sides[0].name, &sides[unmatched].name));
        }
        if method.separates_cores {
            cores::separate(
                sides.iter_mut().flat_map(|side| &mut side.plans),
                &executor.inputs().pipes,
            );
        }
        // If only some sides are sampled, the question is what sampling costs.
        let mut plans: Vec<_> = sides.iter_mut().flat_map(|side| &mut side.plans).collect();
        if plans.iter().all(|plan| plan.sampling != CpuSampling::Off) {
            plans
                .iter_mut()
                .for_each(|plan| plan.sampling = CpuSampling::Later);
        }
        method::agree_on_clocks(sides.iter_mut().map(|side| &mut side.plans[..]));
        let mut turns = Turns::new(method.turn);
        let footprint = |plan| Footprint::of(plan, executor.inputs());
        let footprints: Vec<Vec<_>> = sides
            .iter()
            .map(|side| side.plans.iter().map(footprint).collect())
            .collect();
        if let Some(obstacle) = method::obstacle(
            &footprints
                .iter()
                .map(Vec::as_slice)
                .enumerate()
                .collect::<Vec<_>>(),
        ) {
            turns.give_up(obstacle);
        }
        let plans = || sides.iter().flat_map(|side| &side.plans);
        // Every run must keep a requirement, which many brief runs do less often than a few long ones.
        let is_brief = turns.are_short()
            && method.trials.is_none()
            && plans().all(|plan| !plan.has_requirements())
            && plans().any(|plan| plan.groups.iter().all(has_no_length))
            && plans().all(|plan| !plan.has_replay() && !plan.has_profile());
        Ok(Trials {
            is_brief,
            executor,
            sides,
            test_names,
            method,
            question,
            turns,
            trials_done: 0,
            profile_trials_done: None,
            stop: None,
            file: ResultFile::new(Vec::new()),
            earlier: ResultFile::new(Vec::new()),
            other_tests: 0,
            is_settled: None,
        })
    }

    fn participant(&self, side: usize) -> Participant {
        let mut labels = with_trial(self.sides[side].labels.clone(), self.round());
        let is_profile_trial = self.profile_trials_done.is_some();
        if is_profile_trial {
            labels.insert(PROFILED.into(), "true".into());
        }
        labels.insert(SIDE.into(), self.sides[side].name.clone());
        let sized = |plan: &Plan| {
            let mut plan = plan.clone();
            for group in &mut plan.groups {
                if self.is_brief && has_no_length(group) {
                    group.load.duration = Some(BRIEF_RUN);
                }
            }
            if is_profile_trial {
                plan.sampling = CpuSampling::Dense;
                plan.groups
                    .iter_mut()
                    .for_each(|group| group.requirements.clear());
            }
            Some(plan)
        };
        Participant {
            session: side,
            labels,
            plans: self.sides[side].plans.iter().map(sized).collect(),
        }
    }

    /// Runs one trial of every side. Returns false if a failure or a signal cut it short.
    fn run_trial(&mut self) -> Result<bool> {
        let order = balanced_order(self.sides.len(), self.round());
        if self.turns.are_short() {
            // A process keeps a lucky or unlucky memory layout for life, so each trial gets new servers.
            self.executor.restart();
            let participants: Vec<_> = order.iter().map(|&side| self.participant(side)).collect();
            if let Some(runs) = self
                .turns
                .run_trial(self.executor, &participants, 1, &self.file)?
            {
                if self.is_brief && self.trials_done == 0 && were_too_brief(&runs) {
                    self.is_brief = false;
                    return self.run_trial();
                }
                let mut is_complete = true;
                for trial_run in runs {
                    is_complete &=
                        self.keep(order[trial_run.participant], trial_run.test, trial_run.run);
                }
                return Ok(is_complete);
            }
            // The obstacle may have affected the earlier trials too, and all trials must be made alike. So
            // start again.
            if let Some(done) = &mut self.profile_trials_done {
                *done = 0;
                self.file.runs.retain(|run| !run.is_profile_trial());
            } else {
                self.is_brief = false;
                self.trials_done = 0;
                self.file = ResultFile::new(Vec::new());
            }
            return self.run_trial();
        }
        for side in order {
            self.executor.restart();
            let Participant { labels, plans, .. } = self.participant(side);
            for (test, plan) in plans.iter().flatten().enumerate() {
                let run = run_labelled(self.executor, plan, labels.clone(), &self.file)?;
                if !self.keep(side, test, run) {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }

    /// Adds a run to the results, and returns whether the comparison can go on.
    fn keep(&mut self, side: usize, test: usize, run: Run) -> bool {
        let goes_on = !run.has_failed() && !self.executor.is_interrupted();
        self.file.runs.push(Run {
            name: self.test_names[side][test].clone(),
            ..run
        });
        if self.executor.saves_next() {
            self.judge();
        }
        let runs_in_a_trial: usize = self.test_names.iter().map(Vec::len).sum();
        let with_profiles = |trials: u32| {
            if self.has_profile_trials() {
                trials + profile_trials::count_for(trials)
            } else {
                trials
            }
        };
        self.record(
            self.method
                .trials
                .map(|trials| with_profiles(trials) as usize * runs_in_a_trial),
        );
        goes_on
    }

    fn judge(&mut self) {
        let procedure = Procedure {
            stops_early: self.method.trials.is_none(),
            stopped: self.stop,
            has_gate: self.question.limit.is_some(),
            // The profile's trials may have to give up short turns. The verdicts were reached before them, so keep that method.
            whole_runs_because: match (&self.file.procedure, self.profile_trials_done) {
                (Some(earlier), Some(_)) => earlier.whole_runs_because.clone(),
                _ => self.turns.reason(),
            },
            gated: (self
                .question
                .limit
                .iter()
                .flat_map(|limit| limit.figures.named()))
            .map(|figure| figure.name().into())
            .collect(),
        };
        let names: Vec<_> = self.sides.iter().map(|side| side.name.clone()).collect();
        judge(
            &mut self.file,
            &names,
            VerdictRules {
                other_tests: self.other_tests,
                ..paired_rules(&procedure, self.trials_done, self.question.tolerance)
            },
            &self.executor.inputs().pipes,
        );
        self.file.procedure = Some(procedure);
    }

    fn reason_to_stop(&mut self, spent: Span) -> Option<Stop> {
        let is_looking = looks::is_planned(self.trials_done);
        let is_judged = is_looking || self.trials_done == 2;
        if is_judged {
            self.judge();
            self.executor.show_standing(&self.file);
        }
        if let Some(trials) = self.method.trials {
            return (self.trials_done >= trials).then_some(Stop::Trials);
        }
        let budget = self.budget();
        let has_usual_trials = self.method.budget.is_some() || self.trials_done >= DEFAULT_TRIALS;
        let may_extend = self.method.budget.is_none()
            && self.turns.are_short()
            && self.trials_done < EXTENDED_TRIALS
            && !method::is_spent(budget * EXTENDED_BUDGETS, spent, self.trials_done);
        if has_usual_trials && method::is_spent(budget, spent, self.trials_done) {
            if may_extend && !is_judged {
                self.judge();
            }
            if !(may_extend && self.lacks_precise_cpu()) {
                return Some(Stop::Budget);
            }
        }
        is_looking.then(|| self.early_stop()).flatten()
    }

    /// Whether the load is on a schedule, and the interval of the server's CPU time is still too wide.
    ///
    /// Each newly started server uses a little more or less CPU time than the last, so the few long trials of a replay
    /// leave that interval wide. Only the width is looked at and not the verdict, so going on adds no risk of a wrong one.
    fn lacks_precise_cpu(&self) -> bool {
        let rows = || self.file.comparisons.iter();
        let is_paced = rows().any(Comparison::is_main_latency);
        let is_vague = |row: &Comparison| {
            let margin = row
                .high
                .zip(row.ratio)
                .map(|(high, ratio)| high / ratio - 1.0);
            row.figure() == Figure::ServerCpu && margin > Some(CPU_PRECISION * row.tolerance)
        };
        is_paced && rows().any(is_vague)
    }

    /// Tells whether every candidate is decided, or has surely failed the gate.
    fn early_stop(&self) -> Option<Stop> {
        let (rows, limit) = (&self.file.comparisons, self.question.limit);
        if let Some(is_settled) = self.is_settled {
            return is_settled(rows).then_some(Stop::Decided);
        }
        let samples = || self.file.runs.iter().flat_map(Run::groups);
        let open_commands = self
            .file
            .command_comparisons
            .iter()
            .filter(|row| !commands::is_settled(row, samples()));
        let open = rows.iter().filter(|row| !is_decided(row, rows, limit));
        let mut open = open.chain(open_commands).peekable();
        if open.peek().is_none() {
            return Some(Stop::Decided);
        }
        let failing: Vec<_> = rows
            .iter()
            .filter(|row| limit.is_some_and(|limit| limit.is_surely_failed_by(row, rows)))
            .collect();
        open.all(|row| {
            failing
                .iter()
                .any(|failed| failed.candidate == row.candidate)
        })
        .then_some(Stop::GateFailed)
    }
}

fn has_no_length(group: &Group) -> bool {
    group.load.requests.is_none() && group.load.duration.is_none()
}

/// Whether nothing is wrong with these runs, except that one has too few operations.
fn were_too_brief(runs: &[TrialRun]) -> bool {
    let runs = || {
        runs.iter()
            .map(|trial_run| &trial_run.run)
            .filter(|run| !run.unsupported)
    };
    runs().all(|run| run.is_sample() && run.total.shortfall() == 0)
        && runs().any(|run| {
            run.plan.total_load().duration == Some(BRIEF_RUN)
                && run.total.ledger.ok < run.plan.groups.iter().map(fewest_operations).sum()
        })
}

fn fewest_operations(group: &Group) -> u64 {
    let load = &group.load;
    let in_flight = match group.generator.clients() {
        _ if group.schedule.is_paced() => 0,
        Some(clients) => clients.tasks.into(),
        None => u64::from(load.connections) * u64::from(load.pipeline),
    };
    BRIEF_RUN_OPERATIONS.max(in_flight * BRIEF_RUN_ROUND_TRIPS)
}

/// Returns the rules for judging sides that took turns and completed this many trials.
pub(super) fn paired_rules(procedure: &Procedure, trials: u32, tolerance: f64) -> VerdictRules {
    let look = match procedure.stopped {
        _ if !procedure.stops_early => Look::Only,
        Some(Stop::Budget) => Look::Last,
        _ => Look::Early(trials),
    };
    VerdictRules {
        tolerance,
        paired: true,
        look,
        gate: procedure
            .has_gate
            .then(|| procedure.gated.join(",").parse().unwrap_or_default()),
        other_tests: 0,
    }
}

/// Whether a row is settled, so that more trials would add nothing that was asked for.
fn is_decided(row: &Comparison, all: &[Comparison], limit: Option<Limit>) -> bool {
    // If a trial lacks the figure, or the data cannot tell it, more trials will never give it a verdict.
    let (Some(ratio), None) = (row.ratio, row.withheld_because) else {
        return true;
    };
    let Some((low, high)) = row.low.zip(row.high) else {
        return false;
    };
    let is_same = high.max(1.0 / low) <= 1.0 + row.tolerance;
    // A difference must also be measured closely: "from 1% to 80% slower" is a verdict, but no answer.
    let is_precise = (high / ratio).ln() <= row.tolerance.max(ratio.ln().abs() / 2.0);
    let is_layout_settled = row.stays_within_layout();
    let differs =
        (low > 1.0 || high < 1.0) && is_precise && (!row.is_within_layout() || is_layout_settled);
    let limit = limit.filter(|limit| limit.judges(row, all));
    let settles_gate = limit.is_none_or(|limit| match regression::standing(row, limit.worse) {
        Standing::Cleared => true,
        Standing::Past(_) => is_precise,
        Standing::Doubtful(_) => is_layout_settled && row.figure().worsening(ratio) > limit.worse,
        Standing::Unjudged => false,
    });
    settles_gate && (!row.main || is_same || differs)
}
