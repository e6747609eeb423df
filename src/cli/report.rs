//! `respbench report`: renders saved results again.

use std::path::PathBuf;

use clap::{Arg, ArgAction, ArgMatches, Command, ValueHint, value_parser};

use super::experiment::trend;
use super::output::with_output_flags;
use crate::cli::output;
use crate::config::flags::values_of;
use crate::config::request::{ANNOTATIONS, annotated, with_annotation_flags};
use crate::error::{Exit, Result, usage};
use crate::experiment::compare::{Question, TOLERANCE};
use crate::report::file::{self, AlreadyRead, Together};
use crate::report::{is_experiment, streams, text};

const EXAMPLES: &str = "Examples:
  respbench report result.json
  respbench report result.json --html report.html
  respbench report monday.json tuesday.json --csv -";

pub fn commands() -> Vec<Command> {
    let files = Arg::new("results")
        .value_name("RESULT")
        .help("A file that --json saved, or - for stdin. The runs of several are listed together; experiments are followed over time, as by trend")
        .value_parser(value_parser!(PathBuf))
        .value_hint(ValueHint::FilePath)
        .num_args(1..)
        .action(ArgAction::Append)
        .required(true);
    let runs = Arg::new("runs")
        .long("runs")
        .help("Print each run of a sweep, comparison, search or explanation in full")
        .action(ArgAction::SetTrue);
    let command = Command::new("report").about("Render saved results, in any format");
    vec![with_annotation_flags(with_output_flags(command.args([files, runs]))).after_help(EXAMPLES)]
}

/// Succeeds if the report was written, whatever became of the runs in it.
pub fn execute(_name: &str, matches: &ArgMatches) -> Result<Exit> {
    let paths: Vec<PathBuf> = values_of(matches, "results");
    output::protect_sources(&paths, matches)?;
    let outputs = output::outputs(matches)?;
    let result = match paths.as_slice() {
        [path] => file::read(path)?,
        several => match file::read_together(several)? {
            Together::Runs(all) => *all,
            Together::WithExperiment(read) => return report_trend(several, read, matches),
        },
    };
    let result = annotated(result, matches)?;
    output::check_flame_graph(
        result.runs.iter().any(|run| run.cpu_profile.is_some()),
        matches,
    )?;
    if outputs.quiet {
        outputs.show(&result.runs.iter().map(text::quiet).collect::<String>());
    } else if matches.get_flag("runs") || !is_experiment(&result) {
        let gap = if is_experiment(&result) { "\n" } else { "" };
        outputs.show_title(result.title());
        let runs: Vec<_> = result.runs.iter().map(text::run).collect();
        outputs.show(&(runs.join("\n") + gap));
    }
    streams::err(&text::run_warnings(&result));
    outputs.finish(&result).map(|()| Exit::Success)
}

fn report_trend(paths: &[PathBuf], read: AlreadyRead, matches: &ArgMatches) -> Result<Exit> {
    if let Some(id) = ANNOTATIONS.iter().find(|id| matches.contains_id(id.name())) {
        return Err(usage!(
            "{id} is for one result, and these files make a trend; leave it out"
        ));
    }
    let question = Question {
        tolerance: TOLERANCE,
        limit: None,
    };
    trend::follow(paths, read, question, matches)
}
