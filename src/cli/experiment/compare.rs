//! `respbench compare` compares servers or settings, either by running them or from saved results.

use std::path::PathBuf;

use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Command, ValueHint, value_parser};

use super::{
    HEADING, experiment_command, flag, method, parse_flag, print_plans, question, trend, turn_flag,
    varied, vary_flag,
};
use crate::cli::output;
use crate::cli::prepare;
use crate::config::flags::values_of;
use crate::config::request::{ANNOTATIONS, Request, annotated};
use crate::config::sides::{SideOptions, sides};
use crate::config::vary;
use crate::error::{Error, Exit, Result};
use crate::experiment::compare::{self, Question};
use crate::experiment::{regression, saved};
use crate::results::ResultFile;

const EXAMPLES: &str = "\
The first side is the baseline. Sides are repeated -u, -s, --spawn, --embedded or --rev; repeated -f; the
values of one --vary; repeated --side; --phases; or saved results.

Examples:
  respbench compare -u old:6379 -u new:6379 -t set,get
  respbench compare --spawn redis-server --spawn 'redis-server --appendonly yes' -t set
  respbench compare --rev main --rev . --build 'make -j' --spawn src/redis-server -t get --prefill
  respbench compare --spawn redis-server --vary tests=sadd,zadd
  respbench compare --spawn redis-server --side '--spawn-nodes 1' --side '--spawn-nodes 3 --cluster'
  respbench compare --spawn main/redis-server --spawn patch/redis-server --suite test-suites --only '*hash*' --markdown pr.md
  respbench compare --spawn main/redis-server --spawn patch/redis-server -t get --prefill --profile --html why.html
  respbench compare before.json after.json --fail-if-worse 5% --markdown -";

pub fn command() -> Command {
    let saved = Arg::new("saved")
        .value_name("RESULT")
        .value_hint(ValueHint::AnyPath);
    let [side, vary, names] = side_flags();
    let mut compare_flags = vec![
        saved
            .help("Saved results to compare: a file, or a folder of them, for each side")
            .value_parser(value_parser!(PathBuf))
            .action(ArgAction::Append),
        side,
        vary,
        (Arg::new("phases")
            .long("phases")
            .help_heading(HEADING)
            .action(ArgAction::SetTrue))
        .conflicts_with_all(["side", "vary"])
        .help("Make each phase of the scenario, or each of the tests, a side"),
        names,
    ];
    compare_flags.extend(trial_flags());
    compare_flags.extend(question::flags());
    let history = "Add the result to this folder, and report the trend of its results; gates and outputs are the trend's";
    compare_flags.push(flag("history", "DIR", history).value_hint(ValueHint::DirPath));
    experiment_command(
        "compare",
        "Tell whether one server or setting is really faster",
        EXAMPLES,
        compare_flags,
    )
}

/// The flags that say how many trials a comparison makes, and how.
pub(super) fn trial_flags() -> [Arg; 3] {
    [
        flag(
            "trials",
            "N",
            "Exactly this many fresh starts of each side [default: until the answer is clear]",
        ),
        flag(
            "budget",
            "TIME",
            "Without --trials, stop after this long for each test, clear or not [default: 40s]",
        ),
        turn_flag(),
    ]
}

/// The flags that define sides, besides repeated servers and files.
pub fn side_flags() -> [Arg; 3] {
    let side = Arg::new("side")
        .long("side")
        .value_name("FLAGS")
        .help("A side, as the flags that set it apart; repeat it")
        .help_heading(HEADING)
        .allow_hyphen_values(true)
        .action(ArgAction::Append);
    [
        side,
        vary_flag(),
        flag(
            "names",
            "LIST",
            "What to call the sides, as in before,after",
        ),
    ]
}

fn refuse<T>(message: impl Into<String>) -> Result<T> {
    Err(Error::Usage(message.into()))
}

pub fn execute(request: &Request, matches: &ArgMatches) -> Result<Exit> {
    let question = question::parse(matches)?;
    let Question { tolerance, limit } = question;
    let (mut runner, mut file);
    if matches.contains_id("saved") {
        file = annotated(
            saved::compare(read_saved(request, matches)?, tolerance)?,
            matches,
        )?;
        output::protect_sources(matches.get_many("saved").into_iter().flatten(), matches)?;
        if limit.is_some() && file.comparisons.iter().all(|row| row.trials < 2) {
            return refuse(
                "--fail-if-worse needs at least two whole trials of each side; save them with respbench sweep --trials 6",
            );
        }
        runner = prepare::runner(
            matches,
            &request.inputs,
            file.runs.iter().map(|run| &run.plan),
        )?;
    } else {
        let sides = sides(request, &side_options(matches)?)?;
        let method = method(request, matches)?;
        if limit.is_some() && method.trials == Some(1) {
            return refuse("--fail-if-worse could never fail on one trial; raise --trials");
        }
        if request.print_plan {
            return print_plans(sides.iter().flat_map(|side| &side.plans));
        }
        if let Some(folder) = matches.get_one::<String>("history") {
            return trend::add_comparison(
                folder.as_ref(),
                &sides,
                method,
                question,
                &request.inputs,
                matches,
            );
        }
        runner = prepare::runner(
            matches,
            &request.inputs,
            sides.iter().flat_map(|side| &side.plans),
        )?;
        file = compare::live(&mut runner, &sides, method, question)?;
    }
    if let Some(limit) = limit {
        regression::apply(&mut file, limit);
    }
    question::conclude(&mut runner, &file, question::exit_for(&file))
}

pub fn side_options(matches: &ArgMatches) -> Result<SideOptions> {
    Ok(SideOptions {
        flags: values_of(matches, "side"),
        varied: varied(matches)?,
        are_phases: values_of::<bool>(matches, "phases") == [true],
        names: parse_flag(matches, "names", vary::split)?,
    })
}

fn read_saved(request: &Request, matches: &ArgMatches) -> Result<Vec<(String, ResultFile)>> {
    let live_only = [
        "file",
        "vary",
        "side",
        "phases",
        "trials",
        "budget",
        "turn",
        "history",
        "print-plan",
    ];
    let typed = live_only
        .into_iter()
        .filter(|name| matches.value_source(name) == Some(ValueSource::CommandLine));
    if let Some(name) = request
        .given
        .iter()
        .filter(|given| !ANNOTATIONS.contains(&given.setting.id))
        .map(|given| given.setting.name)
        .chain(typed)
        .next()
    {
        return refuse(format!(
            "--{name} is for a live comparison, but a word without a flag names a saved result; leave out one of them"
        ));
    }
    let paths: Vec<PathBuf> = values_of(matches, "saved");
    if paths
        .iter()
        .any(|path| !path.exists() && path.to_string_lossy().contains(':'))
    {
        return refuse("a word without a flag names a saved result; give each server with -u");
    }
    let default_names = paths.iter().map(|path| path.display().to_string());
    let names = side_options(matches)?.names(default_names.collect())?;
    names
        .into_iter()
        .zip(&paths)
        .map(|(name, path)| Ok((name, saved::read(path)?)))
        .collect()
}
