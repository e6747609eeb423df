//! Bisects of a modelled history, in which the speed of every commit is known. A commit's id is its number.

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use rand_distr::StandardNormal;
use respbench::internals::error::{Error, Result};
use respbench::internals::experiment::bisect::{Bisector, History};
use respbench::internals::experiment::compare::{Question, Side};
use respbench::internals::experiment::method::Method;
use respbench::internals::plan::Plan;
use respbench::internals::results::bisect::{Bisect, BisectOutcome, StepVerdict};
use respbench::internals::results::{ResultFile, Run};
use respbench::internals::revisions::BuildError;

use super::model::{Model, refused, served, side_of_commit, with_errors};

const LAST: u32 = 16;

struct Line<'a> {
    broken: &'a [u32],
}

fn number(commit: &str) -> u32 {
    commit.parse().unwrap()
}

impl History for Line<'_> {
    fn commits_between(&self, good: &[String], bad: &str) -> Result<Vec<String>> {
        let last_good = good.iter().map(|commit| number(commit)).max().unwrap();
        Ok((last_good + 1..=number(bad))
            .map(|it| it.to_string())
            .collect())
    }

    fn best_to_try(&self, good: &[String], bad: &str) -> Result<Vec<String>> {
        let mut commits = self.commits_between(good, bad)?;
        let middle = number(&commits[(commits.len() - 1) / 2]);
        commits.sort_by_key(|commit| number(commit).abs_diff(middle));
        Ok(commits)
    }

    fn first_parent(&self, commit: &str) -> Result<String> {
        Ok((number(commit) - 1).to_string())
    }

    fn subject(&self, commit: &str) -> Result<String> {
        Ok(format!("Commit {commit}"))
    }

    fn build(&mut self, commits: &[&str]) -> Result<Vec<Side>, BuildError> {
        match commits
            .iter()
            .find(|commit| self.broken.contains(&number(commit)))
        {
            Some(commit) => Err(BuildError::Broken {
                commit: commit.to_string(),
                cause: Error::Failed("it does not build".into()),
            }),
            None => Ok(commits
                .iter()
                .map(|commit| side_of_commit(commit))
                .collect()),
        }
    }

    fn record(&mut self, _: &ResultFile) {}
}

/// Bisects a history in which `server` makes the run of a commit, given the machine's speed at that moment.
fn bisect_with(
    seed: u64,
    noise: f64,
    broken: &[u32],
    server: impl Fn(&Plan, u32, f64) -> Run,
) -> Bisect {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
    let mut model = Model::new(|plan: &Plan| {
        let speed = (noise * random.sample::<f64, _>(StandardNormal)).exp();
        server(plan, number(&plan.target.revision().unwrap().commit), speed)
    });
    model.saves = false;
    let mut bisector = Bisector {
        executor: &mut model,
        history: &mut Line { broken },
        method: Method::default(),
        question: Question {
            tolerance: 0.03,
            limit: None,
        },
        figures: Default::default(),
        file: ResultFile::new(Vec::new()),
        bisect: Bisect {
            good: "0".into(),
            bad: LAST.to_string(),
            ..Bisect::default()
        },
    };
    bisector.run().unwrap();
    bisector.bisect
}

fn at_speed(plan: &Plan, speed: f64) -> Run {
    served(plan, 100_000.0 * speed, 500.0 / speed)
}

/// Bisects a history in which each of these commits takes this share of the speed.
fn bisect(seed: u64, noise: f64, broken: &[u32], losses: &[(u32, f64)]) -> Bisect {
    bisect_with(seed, noise, broken, |plan, commit, speed| {
        let so_far = losses.iter().filter(|(culprit, _)| *culprit <= commit);
        at_speed(
            plan,
            so_far.fold(speed, |speed, (_, loss)| speed * (1.0 - loss)),
        )
    })
}

fn answer(bisect: &Bisect) -> (BisectOutcome, Vec<u32>) {
    (
        bisect.outcome,
        bisect
            .first_bad
            .iter()
            .map(|commit| number(commit))
            .collect(),
    )
}

#[test]
fn a_loss_of_five_percent_is_pinned_to_its_commit_wherever_that_is() {
    for culprit in (1..=LAST).filter(|culprit| ![8, 9].contains(culprit)) {
        let found = bisect(culprit.into(), 0.01, &[8], &[(culprit, 0.05)]);
        assert_eq!(answer(&found), (BisectOutcome::Found, vec![culprit]));
        assert_eq!(found.steps[0].verdict, StepVerdict::DoesNotBuild);
        let confirmation = found.confirmation.unwrap();
        assert_eq!(number(&confirmation.baseline), culprit - 1);
    }
}

#[test]
fn without_a_loss_or_with_a_gain_there_is_nothing_to_find() {
    for seed in 0..20 {
        let found = bisect(seed, 0.01, &[], &[(5, if seed < 15 { 0.0 } else { -0.1 })]);
        assert_eq!(answer(&found), (BisectOutcome::NoLoss, vec![]));
        assert!(found.steps.is_empty());
    }
}

#[test]
fn a_machine_too_noisy_to_tell_never_clears_the_bad_end_or_blames_an_innocent_commit() {
    for seed in 0..2 {
        let (outcome, suspects) = answer(&bisect(seed, 0.2, &[], &[(11, 0.06)]));
        assert_ne!(outcome, BisectOutcome::NoLoss);
        assert!(
            outcome == BisectOutcome::EndsUndecided || suspects.contains(&11),
            "{suspects:?}"
        );
    }
}

#[test]
fn a_commit_that_stays_undecided_gets_more_trials_and_is_not_taken_for_good() {
    // Commit 8 is bad, and so erratic that no number of trials tells.
    let found = bisect_with(1, 0.005, &[], |plan, commit, speed| match commit {
        8 => at_speed(plan, 0.9 * speed.powi(100)),
        _ => at_speed(plan, if commit >= 3 { 0.9 * speed } else { speed }),
    });
    assert_eq!(answer(&found), (BisectOutcome::Found, vec![3]));
    assert_eq!(found.steps[0].verdict, StepVerdict::Undecided);
    assert!(found.steps[0].trials > 60, "{:?}", found.steps[0]);
}

#[test]
fn a_culprit_among_commits_that_do_not_build_leaves_them_all_suspect() {
    let found = bisect(1, 0.01, &[6, 7, 8], &[(7, 0.1)]);
    assert_eq!(answer(&found), (BisectOutcome::Several, vec![6, 7, 8, 9]));
    assert_eq!(found.confirmation.unwrap().baseline, "5");
}

#[test]
fn a_commit_that_crashes_or_wins_by_failing_is_passed_over() {
    for (crashes, verdict) in [
        (true, StepVerdict::DoesNotRun),
        (false, StepVerdict::Undecided),
    ] {
        let found = bisect_with(1, 0.01, &[], |plan, commit, speed| match commit {
            8 if crashes => refused(plan),
            8 => with_errors(at_speed(plan, speed), 5000),
            _ => at_speed(plan, if commit >= 3 { 0.9 * speed } else { speed }),
        });
        assert_eq!(found.steps[0].verdict, verdict);
        assert_eq!(answer(&found), (BisectOutcome::Found, vec![3]));
    }
}

#[test]
fn a_loss_in_two_halves_or_in_many_slivers_is_called_spread() {
    let slivers: Vec<_> = (1..=LAST).map(|commit| (commit, 0.008)).collect();
    for seed in 0..5 {
        let halves = bisect(seed, 0.01, &[], &[(4, 0.07), (12, 0.07)]);
        let (outcome, suspects) = answer(&halves);
        assert!(
            outcome == BisectOutcome::Spread && suspects.contains(&4),
            "{halves:?}"
        );
        let (outcome, suspects) = answer(&bisect(seed, 0.01, &[], &slivers));
        assert!(
            outcome == BisectOutcome::Spread && suspects.len() > 3,
            "{suspects:?}"
        );
    }
}

#[test]
fn a_part_of_the_loss_is_not_blamed_on_the_commit_that_mends_the_build() {
    let found = bisect(1, 0.005, &[3], &[(3, 0.07), (12, 0.07)]);
    assert_eq!(
        (found.outcome, &found.confirmed_commits[..]),
        (BisectOutcome::Spread, &["3", "4"].map(String::from)[..])
    );
}

#[test]
fn failures_that_come_with_the_loss_do_not_hide_its_commit() {
    let found = bisect_with(1, 0.01, &[], |plan, commit, speed| match commit {
        ..5 => at_speed(plan, speed),
        _ => with_errors(at_speed(plan, 0.5 * speed), 5000 + 500 * u64::from(commit)),
    });
    assert_eq!(answer(&found), (BisectOutcome::Found, vec![5]));
}

#[test]
fn ends_that_did_unequal_work_are_not_cleared() {
    let found = bisect_with(1, 0.005, &[], |plan, commit, speed| {
        with_errors(at_speed(plan, speed), if commit == LAST { 5000 } else { 0 })
    });
    assert_eq!(found.outcome, BisectOutcome::EndsUndecided);
    assert!(found.obstacle.unwrap().contains("same work"));
}
