//! `respbench merge`: the parts of one run, from files or logs, as one result.

use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::path::{Path, PathBuf};

use clap::{Arg, ArgAction, ArgMatches, Command, ValueHint, value_parser};

use super::output::{protect_sources, with_output_flags};
use crate::analysis::gate::exit_for;
use crate::analysis::merge::{Input, merge};
use crate::cli::output;
use crate::error::{Error, Exit, Result};
use crate::launch::logs;
use crate::report::file;
use crate::report::streams;
use crate::results::{Code, Status};

const STDIN: &str = "-";
const MAX_INPUT_BYTES: u64 = 2 << 30;
/// An input that starts with this many zero bytes is a device or a disk image, and is not read on.
const SAMPLE_BYTES: u64 = 1 << 16;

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
    let merge = Command::new("merge").about("Join the parts of one run").after_help(EXAMPLES);
    vec![with_output_flags(merge.args([files, all_parts]))]
}

pub fn execute(_name: &str, matches: &ArgMatches) -> Result<Exit> {
    let mut paths: Vec<&Path> =
        matches.get_many::<PathBuf>("files").into_iter().flatten().map(PathBuf::as_path).collect();
    if paths.is_empty() {
        if io::stdin().is_terminal() {
            return Err(Error::Usage("name the parts' files, or pipe their logs in".into()));
        }
        paths.push(Path::new(STDIN));
    }
    protect_sources(matches.get_many("files").into_iter().flatten(), matches)?;
    let outputs = output::outputs(matches)?;
    let (mut inputs, mut barren) = (Vec::new(), Vec::new());
    for path in paths {
        let name = if path == STDIN { "standard input".into() } else { path.display().to_string() };
        let bytes = read(path).map_err(|cause| Error::Usage(format!("cannot read {name}: {cause}")))?;
        match results_in(&bytes, &name)? {
            found if found.is_empty() => barren.push((name, bytes.trim_ascii().is_empty())),
            found => inputs.extend(found),
        }
    }
    // A part that died leaves an empty file, and shows as missing. Any other file is a mistake.
    if let Some((name, is_empty)) = barren.iter().find(|(_, is_empty)| !is_empty || inputs.is_empty()) {
        return Err(Error::Usage(match is_empty {
            true => format!("{name} is empty, so no part saved a result; see the parts' own errors"),
            false => {
                format!("{name} holds no result; run each part with --json, and give kubectl logs --tail=-1")
            }
        }));
    }
    let result = merge(&inputs)?;
    result.runs.iter().for_each(|run| outputs.show_run(run));
    outputs.finish(&result)?;
    let lacks_part = result.runs.iter().flat_map(|run| &run.warnings).any(|it| it.code == Code::MissingPart);
    let fault = match result.runs.iter().any(|run| run.status == Status::Interrupted) {
        true => "a part was interrupted",
        false if lacks_part && (matches.get_flag("all-parts") || !barren.is_empty()) => {
            "a part saved no result"
        }
        false => return Ok(exit_for(&result.runs)),
    };
    streams::error(&format!("{fault}, so this is not the whole run"));
    Ok(Exit::Failed)
}

fn read(path: &Path) -> io::Result<Vec<u8>> {
    let mut source: Box<dyn Read> =
        if path == STDIN { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
    let mut bytes = Vec::new();
    source.by_ref().take(SAMPLE_BYTES).read_to_end(&mut bytes)?;
    if bytes.iter().any(|&byte| byte != 0) {
        source.take(MAX_INPUT_BYTES).read_to_end(&mut bytes)?;
    }
    if bytes.len() as u64 > MAX_INPUT_BYTES {
        return Err(io::Error::other("it is past the limit of 2 GiB; give each part as a file of its own"));
    }
    Ok(bytes)
}

fn results_in(bytes: &[u8], name: &str) -> Result<Vec<Input>> {
    if let Ok(result) = file::parse(bytes) {
        return Ok(vec![Input { origin: name.into(), result }]);
    }
    let read = |found: logs::Found| {
        let origin = format!("{name} (line {})", found.line);
        match file::parse(found.json.as_bytes()) {
            Ok(result) => Ok(Input { origin, result }),
            Err(cause) => Err(Error::Usage(format!("in the result that starts in {origin}: {cause}"))),
        }
    };
    logs::find_results(&String::from_utf8_lossy(bytes)).into_iter().map(read).collect()
}
