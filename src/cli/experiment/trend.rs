//! `respbench trend` follows saved results over time.

use std::fs;
use std::path::{Path, PathBuf};

use clap::{Arg, ArgAction, ArgMatches, Command, ValueHint, value_parser};
use jiff::Timestamp;

use super::question;
use crate::cli::output::{self, with_output_flags};
use crate::cli::prepare;
use crate::config::flags::values_of;
use crate::engine::Inputs;
use crate::error::{Exit, Result, usage};
use crate::experiment::compare::{Question, Side, live};
use crate::experiment::method::Method;
use crate::experiment::trend::{self, Nights};
use crate::report::Format;
use crate::report::file::AlreadyRead;
use crate::report::output::Outputs;

const EXAMPLES: &str = "\
A trend is clearest if each result compares with one fixed baseline, since the ratio cancels the machine's drift.

Examples:
  respbench compare --rev 8.0.0 --rev HEAD --build 'make -j' --spawn src/redis-server --history nightly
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
        AlreadyRead::new(),
        question::parse(matches)?,
        matches,
    )
}

/// The outputs that `matches` names, if a trend can be written in all their formats.
fn outputs(matches: &ArgMatches) -> Result<Outputs> {
    let mut formats = output::files(matches).into_iter().map(|(format, _)| format);
    match formats.find(|format| matches!(format, Format::Hdr | Format::FlameGraph)) {
        Some(format) => Err(usage!(
            "--{format} cannot show a trend; give it to respbench report with one result"
        )),
        None => output::outputs(matches),
    }
}

/// Carries out `compare --history`: compares the sides, adds the result to `folder`, and follows the results there. The
/// gate and the outputs are those of the trend.
pub fn add_comparison(
    folder: &Path,
    sides: &[Side],
    method: Method,
    question: Question,
    inputs: &Inputs,
    matches: &ArgMatches,
) -> Result<Exit> {
    outputs(matches)?;
    fs::create_dir_all(folder).map_err(|cause| {
        usage!(
            "--history: cannot make the folder {}: {cause}",
            folder.display()
        )
    })?;
    let name = Timestamp::now()
        .strftime("%Y-%m-%dT%H%M%S%.3fZ.json")
        .to_string();
    let mut of_comparison = Outputs::new(vec![(Format::Json, folder.join(name))])?;
    of_comparison.quiet = matches.get_flag("quiet");
    of_comparison.is_silent = true;
    let mut runner = prepare::runner_for(
        of_comparison,
        inputs,
        sides.iter().flat_map(|side| &side.plans),
    )?;
    // A gate on the comparison would stop it early on every night after a loss.
    let file = live(
        &mut runner,
        sides,
        method,
        Question {
            limit: None,
            ..question
        },
    )?;
    let follow_folder = || follow(&[folder.into()], AlreadyRead::new(), question, matches);
    match question::conclude(&mut runner, &file, question::exit_for(&file))? {
        exit @ Exit::Signal(_) => Ok(exit),
        Exit::Success => follow_folder(),
        exit => follow_folder().map(|_| exit),
    }
}

/// Follows the results at these paths, and writes the outputs that `matches` names.
pub fn follow(
    paths: &[PathBuf],
    read: AlreadyRead,
    question: Question,
    matches: &ArgMatches,
) -> Result<Exit> {
    let outputs = outputs(matches)?;
    let nights = Nights::read(paths, read)?;
    output::protect_inputs("result", nights.files(), matches)?;
    let file = trend::follow(nights, question);
    outputs.finish(&file)?;
    question::print_regressions(&file);
    Ok(match file.regressions.iter().flatten().next() {
        Some(_) => Exit::GateFailed,
        None => Exit::Success,
    })
}
