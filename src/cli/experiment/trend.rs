//! `respbench trend` follows saved results over time.

use std::path::PathBuf;

use clap::{Arg, ArgAction, ArgMatches, Command, ValueHint, value_parser};

use super::question;
use crate::cli::output::{self, with_output_flags};
use crate::config::flags::values_of;
use crate::error::{Exit, Result, usage};
use crate::experiment::compare::Question;
use crate::experiment::trend::{self, Nights};
use crate::report::Format;

const EXAMPLES: &str = "\
A trend is clearest if each result compares with one fixed baseline, since the ratio cancels the machine's drift.

Examples:
  respbench compare --rev 8.0.0 --rev HEAD --build 'make -j' --spawn src/redis-server --json nightly/$(date +%F).json
  respbench trend nightly --html trend.html
  respbench trend nightly --fail-if-worse 5% --markdown -";

pub fn command() -> Command {
    let results = Arg::new("results")
        .value_name("RESULT")
        .help("Saved runs, sweeps, comparisons or suites, or a folder of them")
        .value_parser(value_parser!(PathBuf))
        .value_hint(ValueHint::AnyPath)
        .num_args(1..)
        .action(ArgAction::Append)
        .required(true);
    let command = Command::new("trend")
        .about("Follow saved results over time, and name the changes")
        .after_help(EXAMPLES)
        .arg(results)
        .args(question::flags());
    let hide = |flag: Arg| flag.hide(true);
    with_output_flags(command)
        .mut_arg("tolerance", |flag| {
            flag.help("A smaller change than this is not named [default: 3%]")
        })
        .mut_arg("fail-if-worse", |flag| {
            flag.help("Exit 3 if the latest result shows a change for the worse of more than this")
        })
        .mut_arg("csv", |flag| flag.help("Save a table of every point"))
        .mut_arg("hdr", hide)
        .mut_arg("flamegraph", hide)
        .mut_arg("quiet", hide)
}

pub fn execute(matches: &ArgMatches) -> Result<Exit> {
    follow(
        &values_of(matches, "results"),
        question::parse(matches)?,
        matches,
    )
}

/// Follows the results at these paths, and writes the outputs that `matches` names.
pub fn follow(paths: &[PathBuf], question: Question, matches: &ArgMatches) -> Result<Exit> {
    let mut formats = output::files(matches).into_iter().map(|(format, _)| format);
    if let Some(format) = formats.find(|format| matches!(format, Format::Hdr | Format::FlameGraph))
    {
        return Err(usage!(
            "a trend has no runs to make --{format} of; give that to respbench report with one result"
        ));
    }
    let outputs = output::outputs(matches)?;
    let nights = Nights::read(paths)?;
    output::protect_inputs("result", nights.files(), matches)?;
    let file = trend::follow(nights, question);
    outputs.finish(&file)?;
    question::print_regressions(&file);
    Ok(match file.regressions.iter().flatten().next() {
        Some(_) => Exit::GateFailed,
        None => Exit::Success,
    })
}
