//! `respbench bisect` finds the commit that made a server worse.

use clap::{ArgMatches, Command};

use super::{compare, experiment_command, flag, method, print_plans, question};
use crate::cli::prepare;
use crate::config::request::Request;
use crate::config::settings::SettingValue;
use crate::config::sides::{SideOptions, sides};
use crate::engine::Inputs;
use crate::error::{Exit, Result, usage};
use crate::experiment::bisect::{Bisector, Checkpoint, History};
use crate::experiment::compare::Side;
use crate::experiment::{Executor, Runner};
use crate::plan::Revision;
use crate::plan::revision::short_id;
use crate::plan::setting::{BAD, GOOD, REV};
use crate::report::describe::answers::bisect::progress;
use crate::report::output::Outputs;
use crate::report::streams;
use crate::results::ResultFile;
use crate::results::answers::Verdict;
use crate::results::bisect::{Bisect, BisectOutcome};
use crate::revisions::{BuildError, Repository};

const EXAMPLES: &str = "\
It compares the two ends, and then sets each commit that it tries beside both. After Ctrl-C, the same command goes on.

Examples:
  respbench bisect --good 8.0.0 --bad HEAD --build 'make -j' --spawn src/redis-server -t get --prefill
  respbench bisect --good main~50 --bad main --build 'make -j' --spawn src/redis-server -t set --rate 20k --gate p99
  respbench bisect --good v1 --bad v2 --build 'cargo build -r' --spawn 'target/release/server --port {port}' --profile";

pub fn command() -> Command {
    let mut flags = vec![
        flag("good", "REF", "A revision that is known to be fast").required(true),
        flag("bad", "REF", "A later revision that seems slower").required(true),
    ];
    flags.extend(compare::trial_flags());
    flags.extend(question::flags());
    experiment_command(
        "bisect",
        "Find the commit that made a server slower",
        EXAMPLES,
        flags,
    )
    .mut_arg(REV.name(), |flag| flag.hide(true))
    .mut_arg("gate", |flag| {
        flag.help("The figures in which to look for a loss, as in p99,cpu,memory")
    })
}

/// The user's repository, and the places where a bisect's progress goes.
struct GitHistory<'a> {
    repository: Repository,
    /// The good end and the bad one. Any other commit is measured as they are.
    ends: &'a [Side],
    inputs: &'a Inputs,
    /// The runner that holds the user's outputs.
    reporter: &'a mut Runner,
    checkpoint: &'a Checkpoint,
}

fn revision_of(side: &Side) -> &Revision {
    let revision = side.plans[0].target.revision();
    revision.expect("each end of a bisect was given a revision")
}

impl GitHistory<'_> {
    fn side_of(&self, commit: &str) -> Result<Side> {
        if let Some(end) = self
            .ends
            .iter()
            .find(|end| revision_of(end).commit == commit)
        {
            return Ok(end.clone());
        }
        let mut side = self.ends[0].clone();
        for revision in side
            .plans
            .iter_mut()
            .filter_map(|plan| plan.target.revision_mut())
        {
            revision.name = commit.into();
            self.inputs.revisions.resolve(revision)?;
        }
        Ok(side)
    }
}

impl History for GitHistory<'_> {
    fn commits_between(&self, good: &[String], bad: &str) -> Result<Vec<String>> {
        self.repository.commits_between(good, bad)
    }

    fn best_to_try(&self, good: &[String], bad: &str) -> Result<Vec<String>> {
        self.repository.best_to_try(good, bad)
    }

    fn first_parent(&self, commit: &str) -> Result<String> {
        Ok(self.repository.commit(&format!("{commit}^"))?.id)
    }

    fn subject(&self, commit: &str) -> Result<String> {
        Ok(self.repository.commit(commit)?.subject)
    }

    fn build(&mut self, commits: &[&str]) -> Result<Vec<Side>, BuildError> {
        let sides = commits.iter().map(|commit| self.side_of(commit));
        let sides = sides.collect::<Result<Vec<_>>>()?;
        let plans = sides.iter().flat_map(|side| &side.plans);
        prepare::build(plans, self.inputs, self.reporter.interrupt())?;
        Ok(sides)
    }

    fn record(&mut self, so_far: &ResultFile) {
        so_far
            .bisect
            .iter()
            .for_each(|bisect| streams::progress(&progress(bisect)));
        self.reporter.outputs().save(so_far);
        if let Err(cause) = self.checkpoint.write(so_far) {
            streams::error(&format!(
                "{cause}; if this bisect is stopped, it will have to begin again"
            ));
        }
    }
}

/// Makes the sides for the good end and the bad one.
fn ends(request: &Request, matches: &ArgMatches) -> Result<Vec<Side>> {
    if request.has(REV) {
        return Err(usage!(
            "a bisect takes its revisions from {GOOD} and {BAD}; leave out {REV}"
        ));
    }
    let mut request = request.clone();
    for end in [GOOD, BAD] {
        let name = matches
            .get_one::<String>(end.name())
            .map_or("", |name| name.trim());
        if [Revision::WORK_TREE, ""].contains(&name) {
            return Err(usage!(
                "{end} takes a commit, such as HEAD; commit the work tree's changes first"
            ));
        }
        request.given.push(SettingValue::new(REV.name(), name)?);
    }
    sides(&request, &SideOptions::default())
}

/// Refuses ends between which there is nothing to search.
fn check_order(repository: &Repository, good: &Revision, bad: &Revision) -> Result<()> {
    let (good_name, bad_name) = (&good.name, &bad.name);
    if good.commit == bad.commit {
        Err(usage!(
            "{GOOD} and {BAD} are both {}; give an earlier commit as {GOOD}",
            short_id(&good.commit)
        ))
    } else if repository.is_ancestor(&bad.commit, &good.commit) {
        Err(usage!(
            "{bad_name} comes before {good_name}; a bisect looks for a loss, so give the earlier one as {GOOD}"
        ))
    } else if !repository.is_ancestor(&good.commit, &bad.commit) {
        Err(usage!(
            "{good_name} is not in the history of {bad_name}; give {GOOD} the commit that git merge-base names for \
             the two, and fetch the whole history if the clone is shallow"
        ))
    } else {
        Ok(())
    }
}

pub fn execute(request: &Request, matches: &ArgMatches) -> Result<Exit> {
    let (question, figures) = question::parse_with_figures(matches)?;
    let method = method(request, matches)?;
    if method.trials == Some(1) {
        return Err(usage!(
            "one trial cannot tell commits apart; raise --trials"
        ));
    }
    let ends = ends(request, matches)?;
    let plans = || ends.iter().flat_map(|side| &side.plans);
    if request.print_plan {
        return print_plans(plans());
    }
    let (good, bad) = (revision_of(&ends[0]), revision_of(&ends[1]));
    let repository = Repository::open(good.repo.as_deref())?;
    check_order(&repository, good, bad)?;
    let mut reporter = prepare::runner(matches, &request.inputs, plans())?;
    // The comparisons of the steps must not be saved over the bisect's own result, so their runner has no outputs.
    let mut of_steps = Outputs::new(Vec::new())?;
    of_steps.quiet = reporter.outputs().quiet;
    of_steps.is_silent = true;
    let mut executor = Runner::new(of_steps, &request.inputs)?;

    let checkpoint = Checkpoint::of(&ends, question, figures)?;
    let mut file = checkpoint
        .read()
        .unwrap_or_else(|| ResultFile::new(Vec::new()));
    if file.bisect.is_some() {
        let path = checkpoint.path().display();
        streams::progress(&format!(
            "Going on with an unfinished bisect. To begin anew, remove {path}"
        ));
    }
    let bisect = file.bisect.take().unwrap_or_else(|| Bisect {
        good: good.commit.clone(),
        bad: bad.commit.clone(),
        ..Bisect::default()
    });
    let mut history = GitHistory {
        repository,
        ends: &ends,
        inputs: &request.inputs,
        reporter: &mut reporter,
        checkpoint: &checkpoint,
    };
    let mut bisector = Bisector {
        executor: &mut executor,
        history: &mut history,
        method,
        question,
        figures,
        file,
        bisect,
    };
    let outcome = bisector.run();
    let has_answer = !matches!(
        bisector.bisect.outcome,
        BisectOutcome::EndsUndecided | BisectOutcome::Unconfirmed
    );
    // More trials may still confirm the culprit, and the steps need not be made again for that.
    let may_go_on = !has_answer
        && bisector
            .bisect
            .confirmation
            .as_ref()
            .is_some_and(|row| row.verdict == Verdict::Inconclusive);
    let file = bisector.result();
    executor.restart();
    executor.outputs().clear();
    if outcome.is_err() {
        return reporter.finish(&file, outcome.map(|()| Exit::Failed));
    }
    if !may_go_on {
        checkpoint.remove();
    }
    let exit = match question::exit_for(&file) {
        Exit::Success if !has_answer => Exit::Failed,
        exit => exit,
    };
    question::conclude(&mut reporter, &file, exit)
}
