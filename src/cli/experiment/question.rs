//! The flags that say how large a difference must be to count or to fail a gate, and the exit code that follows.

use clap::{Arg, ArgAction, ArgMatches};

use super::{HEADING, flag, parse_flag};
use crate::analysis::gate;
use crate::error::{Exit, Result, usage};
use crate::experiment::Runner;
use crate::experiment::compare::{Question, TOLERANCE};
use crate::experiment::gated::Gated;
use crate::experiment::regression::Limit;
use crate::plan::units::percentage;
use crate::report::streams;
use crate::results::ResultFile;

pub fn flags() -> [Arg; 4] {
    [
        flag(
            "tolerance",
            "PERCENT",
            "A difference within this counts as the same [default: 3%]",
        ),
        flag(
            "fail-if-worse",
            "PERCENT",
            "Exit 3 if throughput, latency or CPU time is surely worse, and by more than this, or if fewer reads hit",
        ),
        flag(
            "gate",
            "LIST",
            "The figures that --fail-if-worse judges, as in p99,cpu,memory",
        ),
        Arg::new("fail-if-unsure")
            .long("fail-if-unsure")
            .help("With --fail-if-worse, also exit 3 if a figure may be worse by that much")
            .help_heading(HEADING)
            .action(ArgAction::SetTrue),
    ]
}

/// Reads the question and the figures of `--gate`, which may be given without a limit.
pub fn parse_with_figures(matches: &ArgMatches) -> Result<(Question, Gated)> {
    let tolerance = parse_flag(matches, "tolerance", percentage)?.unwrap_or(TOLERANCE);
    let worse = parse_flag(matches, "fail-if-worse", percentage)?;
    let fails_if_unsure = matches.get_flag("fail-if-unsure");
    if fails_if_unsure && worse.is_none() {
        return Err(usage!(
            "--fail-if-unsure needs a limit; add one such as --fail-if-worse 5%"
        ));
    }
    let figures = parse_flag(matches, "gate", str::parse)?.unwrap_or_default();
    let limit = worse.map(|worse| Limit {
        worse,
        fails_if_unsure,
        figures,
    });
    Ok((Question { tolerance, limit }, figures))
}

pub fn parse(matches: &ArgMatches) -> Result<Question> {
    let (question, figures) = parse_with_figures(matches)?;
    if figures != Gated::default() && question.limit.is_none() {
        return Err(usage!(
            "--gate needs a limit; add one such as --fail-if-worse 5%"
        ));
    }
    Ok(question)
}

pub fn print_regressions(file: &ResultFile) {
    file.regressions
        .iter()
        .flatten()
        .for_each(|regression| streams::error(regression));
}

/// The exit code of a comparison whose gate, if it has one, has been applied.
pub fn exit_for(file: &ResultFile) -> Exit {
    let has_regressions = file.regressions.iter().flatten().next().is_some();
    let judged_runs = file.judged_runs();
    match gate::exit_for(&judged_runs) {
        // A profile's trial meets no gate, but its failure is a failure.
        _ if file
            .runs
            .iter()
            .any(|run| run.is_profile_trial() && run.has_failed()) =>
        {
            Exit::Failed
        }
        Exit::Success if has_regressions => Exit::GateFailed,
        // If a side failed only by skipping work that its server cannot do, report the regression rather than a
        // failed measurement.
        Exit::Failed if has_regressions && judged_runs.iter().all(gate::only_skipped_work) => {
            Exit::GateFailed
        }
        exit => exit,
    }
}

/// Writes a comparison's outputs, and then the reasons why it failed its gate.
pub fn conclude(runner: &mut Runner, file: &ResultFile, exit: Exit) -> Result<Exit> {
    let exit = runner.conclude(file, &file.judged_runs(), exit);
    if exit == Ok(Exit::GateFailed) {
        print_regressions(file);
    }
    exit
}
