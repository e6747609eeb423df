//! `respbench merge` joins the results of a run that was divided among machines with `--part`.

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use clap::{Arg, ArgAction, ArgMatches, Command, ValueHint, value_parser};

use super::output::{protect_sources, with_output_flags};
use crate::analysis::gate::exit_for;
use crate::analysis::merge::merge;
use crate::cli::output;
use crate::config::flags::values_of;
use crate::config::request::{annotated, with_annotation_flags};
use crate::error::{Exit, Result, usage};
use crate::launch::saved_parts;
use crate::report::streams;
use crate::results::{Code, Status};

const EXAMPLES: &str = "\
Counts and histograms are added, and requirements are judged again on the whole.

Examples:
  respbench merge part-*.json --json whole.json
  kubectl logs -l job-name=respbench --tail=-1 | respbench merge --html report.html";

pub fn commands() -> Vec<Command> {
    let files = Arg::new("files")
        .value_name("FILE")
        .num_args(0..)
        .value_hint(ValueHint::FilePath)
        .value_parser(value_parser!(PathBuf))
        .help("Results of respbench run --part, or logs that hold them [default: - for stdin]");
    let all_parts = Arg::new("all-parts")
        .long("all-parts")
        .action(ArgAction::SetTrue)
        .help("Exit 1 if a part is missing");
    let merge = Command::new("merge")
        .about("Join the parts of one run")
        .after_help(EXAMPLES);
    vec![with_annotation_flags(with_output_flags(
        merge.args([files, all_parts]),
    ))]
}

pub fn execute(_name: &str, matches: &ArgMatches) -> Result<Exit> {
    let files: Vec<PathBuf> = values_of(matches, "files");
    let mut paths: Vec<&Path> = files.iter().map(PathBuf::as_path).collect();
    if paths.is_empty() {
        if io::stdin().is_terminal() {
            return Err(usage!("name the parts' files, or pipe their logs in"));
        }
        paths.push(Path::new("-"));
    }
    protect_sources(&files, matches)?;
    let outputs = output::outputs(matches)?;
    let saved = saved_parts::read_all(&paths)?;
    let result = merge(&saved.inputs)?;
    let mut warnings = result.runs.iter().flat_map(|run| &run.total.warnings);
    let lacks_part = warnings.any(|warning| warning.code == Code::MissingPart);
    let result = annotated(result, matches)?;
    result.runs.iter().for_each(|run| outputs.show_run(run));
    outputs.finish(&result)?;
    let mut statuses = result.runs.iter().map(|run| &run.total.status);
    let reason = if statuses.any(|status| *status == Status::Interrupted) {
        "a part was interrupted"
    } else if lacks_part && (matches.get_flag("all-parts") || saved.has_empty_file) {
        "a part saved no result"
    } else {
        return Ok(exit_for(&result.runs));
    };
    streams::error(&format!("{reason}, so this is not the whole run"));
    Ok(Exit::Failed)
}
