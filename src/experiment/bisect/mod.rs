//! Which commit made the server worse? Git picks the commits to try, and a comparison judges each.

mod checkpoint;
mod ends;
mod step;

pub use self::checkpoint::Checkpoint;
use self::step::{END_NAMES, NEAR_AN_END};
use super::compare::{self, Question, Side, StoppingRule};
use super::gated::Gated;
use super::method::Method;
use super::regression::{self, Limit};
use super::stats::MAX_TRIALS;
use super::{Executor, SIDE, words};
use crate::error::{Error, Result, failed};
use crate::plan::CpuSampling;
use crate::plan::revision::short_id;
use crate::results::answers::Verdict;
use crate::results::bisect::{Bisect, BisectOutcome, BisectStep, StepVerdict};
use crate::results::figures::LOG_FOLLOWS;
use crate::results::{Comparison, ResultFile, Run};
use crate::revisions::BuildError;

/// A comparison that ends undecided is made once more, with this many times its trials or its time.
const SECOND_ATTEMPT_FACTOR: u32 = 4;
/// A report lists no more than this many of the commits that may be the first bad one.
const LISTED_SUSPECTS: usize = 20;

/// The repository in which a bisect searches, so that its logic also runs against a model. Commits are full ids.
pub trait History {
    /// Lists the commits in the history of `bad` that are in the history of none of `good`, oldest first.
    fn commits_between(&self, good: &[String], bad: &str) -> Result<Vec<String>>;

    /// Lists the same commits, with those first that divide them most evenly.
    fn best_to_try(&self, good: &[String], bad: &str) -> Result<Vec<String>>;

    fn first_parent(&self, commit: &str) -> Result<String>;

    fn subject(&self, commit: &str) -> Result<String>;

    /// Builds these commits, and returns a side for each.
    fn build(&mut self, commits: &[&str]) -> Result<Vec<Side>, BuildError>;

    /// Called with the result so far, once the ends are compared and after each step.
    fn record(&mut self, so_far: &ResultFile);
}

/// A bisect in progress.
pub struct Bisector<'a> {
    pub executor: &'a mut dyn Executor,
    pub history: &'a mut dyn History,
    pub method: Method,
    /// The tolerance, and the gate that the ends are held to.
    pub question: Question,
    /// The figures in which a loss is looked for.
    pub figures: Gated,
    /// The last comparison of two commits. It is empty at first, unless an earlier bisect is taken up again.
    pub file: ResultFile,
    /// The ends, and the steps that have been made.
    pub bisect: Bisect,
}

impl Bisector<'_> {
    /// Carries out what is left of the bisect. After an error, `result` still holds all the steps that were completed.
    pub fn run(&mut self) -> Result<()> {
        let loss = match self.bisect.loss.clone() {
            Some(loss) => Some(loss),
            None => self.compare_ends()?,
        };
        let Some(loss) = loss else {
            return Ok(());
        };
        loop {
            let (good, bad) = self.bounds(|_| true);
            self.set_suspects(&good, &bad)?;
            let so_far = self.result();
            self.history.record(&so_far);
            let Some(commit) = self.next_commit(&good, &bad)? else {
                return self.confirm(&bad, &loss);
            };
            let step = self.try_commit(&commit, &loss)?;
            self.note_subject(&commit)?;
            self.bisect.steps.push(step);
        }
    }

    pub fn result(&self) -> ResultFile {
        ResultFile {
            bisect: Some(self.bisect.clone()),
            ..self.file.clone()
        }
    }

    /// Compares the two ends, and returns the loss to follow if there is one.
    fn compare_ends(&mut self) -> Result<Option<Comparison>> {
        let Bisect { good, bad, .. } = self.bisect.clone();
        self.bisect.commits = self
            .history
            .commits_between(std::slice::from_ref(&good), &bad)?
            .len() as u64;
        self.note_subject(&good)?;
        self.note_subject(&bad)?;
        let mut sides = self.build(&[&good, &bad])?;
        leave_out_profile(&mut sides);
        let (figures, mut question) = (self.figures, self.question);
        if figures != Gated::default() {
            // Only a gate makes a comparison go on until figures other than its main ones are decided.
            question.limit.get_or_insert(Limit {
                figures,
                ..Limit::of(question.tolerance)
            });
        }
        let is_answered = |rows: &[Comparison]| {
            ends::clearest_loss(rows, figures).is_some()
                || ends::obstacle(rows, figures).is_some()
                || ends::rules_out_loss(rows, figures)
        };
        self.file = self.compare(&sides, question, None, &is_answered)?;
        self.check_complete(&self.file)?;
        if let Some(limit) = self.question.limit {
            regression::apply(&mut self.file, limit);
        }
        let rows = &self.file.comparisons;
        self.bisect.loss = ends::clearest_loss(rows, figures).cloned();
        self.bisect.other_losses = ends::other_losses(rows, self.bisect.loss.as_ref());
        if self.bisect.loss.is_none() {
            self.bisect.obstacle = ends::obstacle(rows, figures);
        }
        self.bisect.outcome = match self.bisect.loss {
            Some(_) => BisectOutcome::Unfinished,
            None if self.bisect.obstacle.is_none() && ends::rules_out_loss(rows, figures) => {
                BisectOutcome::NoLoss
            }
            None => BisectOutcome::EndsUndecided,
        };
        Ok(self.bisect.loss.clone())
    }

    /// The good commits and the earliest bad one, by the ends and by the steps that `counts` accepts.
    fn bounds(&self, counts: impl Fn(&BisectStep) -> bool) -> (Vec<String>, String) {
        let (mut good, mut bad) = (vec![self.bisect.good.clone()], self.bisect.bad.clone());
        for step in self.bisect.steps.iter().filter(|step| counts(step)) {
            match step.verdict {
                StepVerdict::Good => good.push(step.commit.clone()),
                StepVerdict::Bad | StepVerdict::Between => bad.clone_from(&step.commit),
                StepVerdict::Undecided | StepVerdict::DoesNotBuild | StepVerdict::DoesNotRun => {}
            }
        }
        (good, bad)
    }

    /// Picks the next commit to try, or `None` if every suspect has been tried.
    fn next_commit(&self, good: &[String], bad: &str) -> Result<Option<String>> {
        let steps = &self.bisect.steps;
        let mut untried = self.history.best_to_try(good, bad)?;
        untried.retain(|commit| commit != bad && steps.iter().all(|step| step.commit != *commit));
        // Commits that do not build come in stretches, so each one in a row doubles the distance from the middle.
        let passed_over = steps
            .iter()
            .rev()
            .take_while(|step| step.failure.is_some())
            .count();
        let index = 2usize.saturating_pow(passed_over as u32) - 1;
        Ok(untried.get(index).or(untried.first()).cloned())
    }

    /// Sets a commit beside both ends.
    fn try_commit(&mut self, commit: &str, loss: &Comparison) -> Result<BisectStep> {
        let passed_over = |verdict, failure| BisectStep {
            commit: commit.into(),
            verdict,
            failure: Some(failure),
            ..BisectStep::default()
        };
        let Bisect { good, bad, .. } = self.bisect.clone();
        let mut sides = match self.build(&[&good, &bad, commit]) {
            Err(BuildError::Broken {
                commit: broken,
                cause,
            }) if broken == commit => {
                return Ok(passed_over(StepVerdict::DoesNotBuild, cause.to_string()));
            }
            built => built?,
        };
        for (side, name) in sides
            .iter_mut()
            .zip(END_NAMES.into_iter().chain([short_id(commit)]))
        {
            side.name = name.into();
            ends::keep_needed_tests(side, loss);
        }
        sides.rotate_right(1);
        leave_out_profile(&mut sides);
        let is_decided =
            |rows: &[Comparison]| step::judge(commit, rows, loss).verdict != StepVerdict::Undecided;
        let is_answered = |rows: &[Comparison]| {
            is_decided(rows) || step::judge(commit, rows, loss).failure.is_some()
        };
        let file = self.compare(
            &sides,
            self.question_on(loss),
            Some(&is_decided),
            &is_answered,
        )?;
        let is_of_commit = |run: &&Run| run.labels.get(SIDE) == Some(&sides[0].name);
        let mut runs = file.runs.iter().filter(is_of_commit);
        let lacks_test = |run: &Run| run.unsupported && loss.is_about(&run.name);
        match runs.find(|run| run.has_failed() || lacks_test(run)) {
            Some(run) if !self.executor.is_interrupted() => Ok(passed_over(
                StepVerdict::DoesNotRun,
                failure_with_notes(run),
            )),
            _ => {
                self.check_complete(&file)?;
                Ok(step::judge(commit, &file.comparisons, loss))
            }
        }
    }

    /// Compares the earliest bad commit with the last good one before it, and draws the conclusion.
    fn confirm(&mut self, culprit: &str, loss: &Comparison) -> Result<()> {
        let mut parent = self.history.first_parent(culprit)?;
        while self.bisect.first_bad.contains(&parent) {
            parent = self.history.first_parent(&parent)?;
        }
        let mut sides = match self.build(&[&parent, culprit]) {
            // After a merge, the parent may be a commit that was never tried. The good end then stands in for it.
            Err(BuildError::Broken { commit, .. }) if commit == parent => {
                parent = self.bisect.good.clone();
                self.build(&[&parent, culprit])?
            }
            built => built?,
        };
        for (side, commit) in sides.iter_mut().zip([&parent, culprit]) {
            side.name = short_id(commit).into();
            ends::keep_needed_tests(side, loss);
        }
        let size_of_loss = loss.ratio.map_or(0.0, |ratio| ratio.ln().abs());
        let has_verdict =
            |row: &Comparison| row.verdict != Verdict::Inconclusive || row.stays_within_layout();
        let is_answered = |rows: &[Comparison]| step::followed(rows, loss).any(has_verdict);
        let is_precise = |rows: &[Comparison]| {
            step::followed(rows, loss).any(|row| {
                has_verdict(row) && row.interval_width().ln() <= 2.0 * NEAR_AN_END * size_of_loss
            })
        };
        let file = self.compare(
            &sides,
            self.question_on(loss),
            Some(&is_precise),
            &is_answered,
        )?;
        self.check_complete(&file)?;
        let row = step::followed(&file.comparisons, loss)
            .next()
            .cloned()
            .unwrap_or_default();
        self.file = ResultFile {
            regressions: self.file.regressions.take(),
            ..file
        };
        self.bisect.confirmed_commits = self.bisect.first_bad.clone();
        self.conclude(&row, [&parent, culprit], loss)?;
        self.bisect.confirmation = Some(row);
        Ok(())
    }

    /// Sets the outcome from `row`, which compares the culprit with its parent.
    fn conclude(
        &mut self,
        row: &Comparison,
        [parent, culprit]: [&str; 2],
        loss: &Comparison,
    ) -> Result<()> {
        let share_at = |commit: &str, of_end: f64| {
            let step = self.bisect.steps.iter().find(|step| step.commit == commit);
            step.and_then(BisectStep::share_of_loss).unwrap_or(of_end)
        };
        // The steps and the confirmation each tell how much of the loss is the culprit's. It is only a part if both say so.
        let by_steps = share_at(culprit, 1.0) - share_at(parent, 0.0);
        let by_confirmation = row
            .ratio
            .zip(loss.ratio)
            .map_or(1.0, |(own, all)| own.ln() / all.ln());
        let is_partial = by_steps.max(by_confirmation) < 1.0 - NEAR_AN_END;
        let is_guilty = row.verdict == Verdict::Worse;
        let is_near_an_end = |step: &BisectStep| {
            step.share_of_loss()
                .is_some_and(|share| !(NEAR_AN_END..=1.0 - NEAR_AN_END).contains(&share))
        };
        self.bisect.outcome = if is_partial {
            let (good, wholly_bad) = self.bounds(is_near_an_end);
            self.set_suspects(&good, if is_guilty { culprit } else { &wholly_bad })?;
            BisectOutcome::Spread
        } else if !is_guilty {
            if row.verdict != Verdict::Inconclusive {
                // A step must have been wrong, so none of them can be trusted.
                let (good, bad) = self.bounds(|_| false);
                self.set_suspects(&good, &bad)?;
            }
            BisectOutcome::Unconfirmed
        } else if self.bisect.first_bad.len() > 1 {
            BisectOutcome::Several
        } else {
            BisectOutcome::Found
        };
        Ok(())
    }

    /// Builds commits once the servers of the last comparison have stopped.
    fn build(&mut self, commits: &[&str]) -> Result<Vec<Side>, BuildError> {
        self.executor.restart();
        self.history.build(commits)
    }

    /// The question for a comparison that is only about the figure of `loss`.
    fn question_on(&self, loss: &Comparison) -> Question {
        let limit = Limit {
            figures: Gated::only(loss.figure()),
            ..Limit::of(self.question.tolerance)
        };
        Question {
            limit: Some(limit),
            ..self.question
        }
    }

    /// Compares the sides, and does so once more at greater length unless the rows then `answer` the question.
    fn compare(
        &mut self,
        sides: &[Side],
        question: Question,
        stopping_rule: Option<&StoppingRule>,
        answer: &StoppingRule,
    ) -> Result<ResultFile> {
        let attempt = |executor: &mut dyn Executor, method| match stopping_rule {
            Some(is_settled) => compare::live_until(executor, sides, method, question, is_settled),
            None => compare::live(executor, sides, method, question),
        };
        let began = self.executor.now();
        let first = attempt(self.executor, self.method)?;
        if answer(&first.comparisons) || self.check_complete(&first).is_err() {
            return Ok(first);
        }
        let mut longer = self.method;
        match longer.trials {
            Some(trials) => longer.trials = Some((trials * SECOND_ATTEMPT_FACTOR).min(MAX_TRIALS)),
            None => {
                let for_each_test = (self.executor.now() - began) / sides[0].plans.len() as u64;
                longer.budget = Some(for_each_test * SECOND_ATTEMPT_FACTOR.into());
            }
        }
        attempt(self.executor, longer)
    }

    /// Fails if a signal or a failed run cut the comparison short.
    fn check_complete(&self, file: &ResultFile) -> Result<()> {
        if self.executor.is_interrupted() {
            return Err(Error::Interrupted);
        }
        match file.runs.iter().find(|run| run.has_failed()) {
            Some(run) => Err(failed!(
                "the bisect cannot go on, as {} on {}",
                words::failure_reason(run),
                run.plan.target.describe()
            )),
            None => Ok(()),
        }
    }

    fn set_suspects(&mut self, good: &[String], bad: &str) -> Result<()> {
        let suspects = self.history.commits_between(good, bad)?;
        if suspects.len() <= LISTED_SUSPECTS {
            suspects
                .iter()
                .try_for_each(|commit| self.note_subject(commit))?;
        }
        self.bisect.first_bad = suspects;
        Ok(())
    }

    fn note_subject(&mut self, commit: &str) -> Result<()> {
        if !self.bisect.subjects.contains_key(commit) {
            self.bisect
                .subjects
                .insert(commit.into(), self.history.subject(commit)?);
        }
        Ok(())
    }
}

/// Says why a run failed. If its server died, a note says how.
fn failure_with_notes(run: &Run) -> String {
    let notes = run
        .total
        .notes
        .iter()
        .filter_map(|note| note.lines().next());
    notes.fold(words::failure_reason(run), |all, note| {
        format!("{all}; {}", note.trim_end_matches(LOG_FOLLOWS))
    })
}

/// Turns `--profile` off. Only the confirmation is profiled, since no other comparison's profile would be shown.
fn leave_out_profile(sides: &mut [Side]) {
    let plans = sides.iter_mut().flat_map(|side| &mut side.plans);
    plans.for_each(|plan| plan.sampling = CpuSampling::Off);
}
