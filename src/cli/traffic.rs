//! `respbench record` and `respbench learn`.

use std::path::{Path, PathBuf};

use clap::{Arg, ArgAction, ArgMatches, Command, ValueHint, value_parser};

use super::output::is_same_file;
use crate::config::flags::values_of;
use crate::config::request::{plan_for_recording, with_recording_flags};
use crate::error::{Exit, Result, failed, usage};
use crate::plan::load::MAX_REQUESTS;
use crate::plan::setting::{SCRIPT, SNAPSHOT, SNAPSHOT_READER};
use crate::plan::units::{self, grouped};
use crate::plan::{Replay, SnapshotFile};
use crate::report::figures::{self, plural};
use crate::report::file::{check_writable, write_atomically};
use crate::report::streams;
use crate::system::Interrupt;
use crate::traffic::{learn, record};

const RECORD_EXAMPLES: &str = "\
It lasts 10s, unless --duration or -n says otherwise. A name that ends in .gz or .zst is compressed.

Examples:
  respbench record -u cache.example:6379 --duration 30s -o traffic.log.zst
  respbench record -p 7000 --cluster --mask -o shareable.log
  respbench run --spawn redis-server --replay traffic.log.zst --prefill";

const LEARN_EXAMPLES: &str = "\
Examples:
  respbench learn traffic.log.zst -o site.toml
  respbench run --spawn redis-server -f site.toml --scale 3";

pub fn commands() -> Vec<Command> {
    let path = |name: &'static str, help: &'static str| {
        Arg::new(name)
            .value_name("FILE")
            .value_hint(ValueHint::FilePath)
            .value_parser(value_parser!(PathBuf))
            .help(help)
    };
    let output = |help| path("output", help).short('o').long("output");
    let mask = Arg::new("mask")
        .long("mask")
        .action(ArgAction::SetTrue)
        .help("Hide keys and values, and keep their sizes, equality and hash tags");
    let max_operations = Arg::new("requests")
        .short('n')
        .long("requests")
        .value_name("N")
        .help("Look at this many operations at most [default: 2,000,000]");
    let record = Command::new("record")
        .about("Save a server's traffic, to replay it or learn from it")
        .after_help(RECORD_EXAMPLES);
    let learn = Command::new("learn")
        .about("Make a scenario that behaves like a recording")
        .after_help(LEARN_EXAMPLES);
    vec![
        with_recording_flags(record.args([
            output("Where to save it, or - for stdout").required(true),
            mask,
        ])),
        learn.args([
            path(
                "files",
                "MONITOR logs, RESP streams or cache traces, or - for stdin",
            )
            .num_args(1..)
            .required(true),
            output("Save the scenario, in place of printing it"),
path("snapshot", "Take the number and the sizes of the keys from this RDB file, and not from record's sample")
                .long(SNAPSHOT.name()),
            path("script", "A file or a source folder with the scripts that the recording lacks")
                .long(SCRIPT.name())
                .action(ArgAction::Append),
            Arg::new("snapshot-reader")
                .long(SNAPSHOT_READER.name())
                .value_name("COMMAND")
                .requires("snapshot")
                .help("A server that can load that file [default: redis-server]"),
            max_operations,
        ]),
    ]
}

pub fn execute(name: &str, matches: &ArgMatches) -> Result<Exit> {
    let output = matches
        .get_one::<PathBuf>("output")
        .map_or(Path::new("-"), PathBuf::as_path);
    if name == "record" {
        make_recording(matches, output)
    } else {
        learn_scenario(matches, output)
    }
}

fn make_recording(matches: &ArgMatches, output: &Path) -> Result<Exit> {
    let plan = plan_for_recording(matches, &super::new_inputs())?;
    let masks = matches.get_flag("mask");
    if output != Path::new("-") {
        check_writable(output)?;
    }
    // Ctrl-Z ends the recording too. A suspended process reads nothing, so the server would buffer all its MONITOR
    // output.
    let interrupt = Interrupt::install()?.also_for_suspension()?;
    let announce_start = |nodes, limit| {
        streams::err(&format!(
            "Recording {} for up to {limit}. MONITOR makes a server write out every command, which can halve what a busy one serves.\n",
            plural(nodes as u64, "node")
        ))
    };
    let summary = record::record(&plan, output, masks, &interrupt, announce_start)?;
    let mut lines = Vec::new();
    if summary.commands > 0 {
        lines.push(format!(
            "Saved {} over {} to {}.",
            plural(summary.commands, "command"),
            figures::seconds(summary.time.as_seconds()),
            output.display()
        ));
    }
    if summary.lacks_nodes {
        lines.push("This server is one node of a cluster; --cluster records them all.".into());
    }
    if summary.read_keys > 0 {
        lines.push(format!(
            "Noted the type and size of {} of the {} that were only read.{}",
            grouped(summary.noted_keys),
            plural(summary.read_keys, "key"),
            if summary.touches_keys {
                " This server has no CLIENT NO-TOUCH, so each counted as read once more."
            } else {
                ""
            }
        ));
    }
    if summary.sampled_keys > 0 {
        lines.push(format!(
            "Noted the server's size and eviction settings, and a sample of {}.",
            plural(summary.sampled_keys, "key")
        ));
    }
    if let (Some(first), false) = (summary.missing_scripts.first(), masks) {
        lines.push(format!(
            "It lacks the text of {} that ran by digest, such as {first:.40}. Give a replay or a check your application's \
             source folder with --script, or they send the scripts' recorded calls instead.",
            plural(summary.missing_scripts.len() as u64, "script")
        ));
    }
    if let Some(cause) = summary.inspection_failure {
        lines.push(format!("Could not note them all: {cause}."));
    }
    if !masks && summary.commands > 0 {
        lines.push("It holds your keys and values; --mask makes one that can be shared.".into());
    }
    streams::err(&(lines.join("\n") + "\n"));
    match (summary.early_end, interrupt.signal()) {
        (Some(cause), _) => Err(failed!("the recording ended early, since {cause}")),
        (_, Some(signal)) => Ok(Exit::Signal(signal)),
        _ if summary.commands == 0 => Err(failed!(
            "the server had no traffic; record while its clients are at work"
        )),
        _ => Ok(Exit::Success),
    }
}

fn learn_scenario(matches: &ArgMatches, output: &Path) -> Result<Exit> {
    let files: Vec<PathBuf> = values_of(matches, "files");
    let max_operations = matches
        .get_one::<String>("requests")
        .map(|text| units::positive(text, MAX_REQUESTS))
        .transpose();
    let max_operations = max_operations.map_err(|cause| usage!("--requests: {cause}"))?;
    let is_printed = output == Path::new("-");
    let snapshot = matches.get_one::<PathBuf>("snapshot");
    if !is_printed {
        check_writable(output)?;
        if files
            .iter()
            .chain(snapshot)
            .any(|file| is_same_file(file, output))
        {
            return Err(usage!(
                "{} is the recording or the snapshot; save the scenario under another name",
                output.display()
            ));
        }
    }
    let max_operations = max_operations.unwrap_or(learn::DEFAULT_OPERATIONS);
    let inputs = super::new_inputs();
    let mut export = None;
    if let Some(path) = snapshot {
        let file = SnapshotFile {
            path: path.clone(),
            reader: matches.get_one("snapshot-reader").cloned(),
            ..SnapshotFile::default()
        };
        export = Some(inputs.snapshots.export(&file, &Interrupt::default())?);
    }
    let sample = export.as_ref().map(|export| &export.sample[..]);
    let replay = Replay {
        files,
        scripts: values_of(matches, SCRIPT.name()),
        ..Replay::default()
    };
    let learnt = learn::learn(&replay, max_operations, sample, &inputs.recordings)?;
    if is_printed {
        return streams::print(&learnt.scenario);
    }
    write_atomically(output, learnt.scenario.as_bytes())?;
    streams::err(&(learnt.findings.join("\n") + "\n"));
    Ok(Exit::Success)
}
