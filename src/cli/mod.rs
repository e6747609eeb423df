//! Parses the command line, runs the chosen subcommand and returns the exit code.

mod check;
mod clients;
mod complaint;
mod experiment;
mod manual;
mod merge;
mod output;
mod parts;
mod prepare;
mod report;
mod run;
mod serve;
mod traffic;

use std::ffi::OsString;
use std::io::IsTerminal;
use std::path::Path;

use clap::{Arg, ArgAction, ArgMatches, Command};

use crate::compat;
use crate::engine::Inputs;
use crate::error::{Exit, Result, usage};
use crate::report::streams;

type CommandModule = (fn() -> Vec<Command>, fn(&str, &ArgMatches) -> Result<Exit>);

/// Each module's subcommands, and the function that carries them out.
const COMMAND_MODULES: [CommandModule; 9] = [
    (run::commands, run::execute),
    (experiment::commands, experiment::execute),
    (clients::commands, clients::execute),
    (traffic::commands, traffic::execute),
    (check::commands, check::execute),
    (report::commands, report::execute),
    (merge::commands, merge::execute),
    (serve::commands, serve::execute),
    (manual::commands, manual::execute),
];

const EXAMPLES: &str = "\
Examples:
  respbench run --embedded                     try it without a server
  respbench run -p 6379 -t set,get -P 16       load a local Redis
  respbench sweep --vary pipeline=1,16,100     find the best pipeline depth
  respbench compare -u old:6379 -u new:6379    tell a difference from noise
  respbench run --help                         see every flag";

pub fn command() -> Command {
    let subcommands = COMMAND_MODULES.iter().flat_map(|(commands, _)| commands());
    root_command(subcommands).subcommands(compat::commands())
}

fn root_command(subcommands: impl IntoIterator<Item = Command>) -> Command {
    let root = Command::new("respbench")
        .version(env!("CARGO_PKG_VERSION"))
        .about(env!("CARGO_PKG_DESCRIPTION"))
        .after_help(EXAMPLES)
        .max_term_width(110)
        .subcommand_required(true)
        .arg_required_else_help(true)
        .disable_help_flag(true)
        .subcommands(subcommands.into_iter().map(with_help));
    with_help(root)
}

/// Adds `--help`, and also `-h` unless the command uses that for the host, as redis-benchmark does.
fn with_help(command: Command) -> Command {
    let short = command
        .get_arguments()
        .all(|flag| flag.get_short() != Some('h'))
        .then_some('h');
    command.arg(
        Arg::new("help")
            .long("help")
            .short(short)
            .action(ArgAction::Help)
            .help("Print help"),
    )
}

/// Runs a command line and prints any error. `arguments` starts with the program's name.
pub fn main(arguments: &[OsString]) -> Exit {
    crate::system::signals::survive_file_size_limit();
    dispatch(arguments).unwrap_or_else(|error| {
        streams::error(&error.to_string());
        error.exit()
    })
}

/// Makes the cache of input files that a command uses throughout. Progress in reading a long recording is shown
/// only if stderr is a terminal.
fn new_inputs() -> Inputs {
    let is_terminal = std::io::stderr().is_terminal();
    Inputs::new(is_terminal.then_some(streams::err))
}

fn dispatch(arguments: &[OsString]) -> Result<Exit> {
    // respbench imitates another tool, such as redis-benchmark, if the program or the subcommand has that tool's
    // name.
    for (index, word) in arguments.iter().enumerate().take(2) {
        let name = Path::new(word)
            .file_name()
            .unwrap_or_default()
            .to_string_lossy();
        if let Some(outcome) = compat::execute(&name, &arguments[index + 1..]) {
            return outcome;
        }
    }
    // Describing the flags of all commands takes a few milliseconds, so the search stops at the one that is named.
    let is_named = |command: &Command| {
        arguments
            .get(1)
            .is_some_and(|word| word == command.get_name())
    };
    let named = COMMAND_MODULES
        .iter()
        .find_map(|(commands, execute)| Some((commands().into_iter().find(is_named)?, execute)));
    let (root, execute) = match named {
        Some((subcommand, execute)) => (root_command([subcommand]), Some(execute)),
        None => (command(), None),
    };
    let matches = match root.try_get_matches_from(arguments) {
        Ok(matches) => matches,
        Err(cause) => return complaint::explain(&cause, arguments),
    };
    match matches.subcommand().zip(execute) {
        Some(((name, matches), execute)) => execute(name, matches),
        None => Err(usage!("name a command first; respbench --help lists them")),
    }
}
