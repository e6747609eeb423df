//! The flags that say where results go.

use std::path::{Path, PathBuf};

use clap::{Arg, ArgAction, ArgMatches, Command, ValueHint, value_parser};

use crate::config::flags::values_of;
use crate::config::settings::Heading;
use crate::error::{Result, usage};
use crate::plan::{CpuSampling, Group, Plan};
use crate::report::Format;
use crate::report::output::Outputs;

const FORMATS: [(&str, Format, &str); 7] = [
    (
        "json",
        Format::Json,
        "Save the whole result, from which every other format can be made; - is stdout",
    ),
    ("csv", Format::Csv, "Save a table of the runs"),
    (
        "markdown",
        Format::Markdown,
        "Save a summary for a pull request",
    ),
    (
        "html",
        Format::Html,
        "Save a report with charts, as one file that works offline",
    ),
    (
        "hdr",
        Format::Hdr,
        "Save the latencies as an HdrHistogram log",
    ),
    (
        "flamegraph",
        Format::FlameGraph,
        "Save the flame graph of --profile as an SVG file",
    ),
    (
        "bencher",
        Format::Bencher,
        "Save the figures in the Bencher Metric Format, for that tracker",
    ),
];

pub fn with_output_flags(command: Command) -> Command {
    let flag = |name: &'static str, help| {
        Arg::new(name)
            .long(name)
            .help(help)
            .help_heading(Heading::Output.title())
    };
    let formats = FORMATS.map(|(name, _, help)| {
        let path = flag(name, help)
            .value_name("FILE")
            .value_hint(ValueHint::FilePath);
        path.value_parser(value_parser!(PathBuf))
            .action(ArgAction::Append)
    });
    let quiet = flag("quiet", "Print one line for each run").short('q');
    command
        .args(formats)
        .arg(quiet.action(ArgAction::SetTrue).overrides_with("quiet"))
}

/// Refuses to overwrite an input with a format other than JSON, which could not be read back.
pub fn protect_sources<'a>(
    sources: impl IntoIterator<Item = &'a PathBuf>,
    matches: &ArgMatches,
) -> Result<()> {
    let sources: Vec<_> = sources.into_iter().filter(|path| path.is_file()).collect();
    for (format, path) in files(matches) {
        if format != Format::Json && sources.iter().any(|source| is_same_file(source, &path)) {
            return Err(usage!(
                "--{format} would overwrite the result {}; give it another file",
                path.display()
            ));
        }
    }
    Ok(())
}

/// Returns true if both paths exist and lead to the same file.
pub(super) fn is_same_file(a: &Path, b: &Path) -> bool {
    matches!((a.canonicalize(), b.canonicalize()), (Ok(a), Ok(b)) if a == b)
}

pub fn files(matches: &ArgMatches) -> Vec<(Format, PathBuf)> {
    let mut files = Vec::new();
    for (name, format, _) in FORMATS {
        for path in values_of(matches, name) {
            files.push((format, path));
        }
    }
    files
}

pub fn outputs(matches: &ArgMatches) -> Result<Outputs> {
    let mut outputs = Outputs::new(files(matches))?;
    outputs.quiet = matches.get_flag("quiet");
    Ok(outputs)
}

/// Refuses an output that would overwrite one of these files. `noun` says what they are.
pub fn protect_inputs(
    noun: &str,
    inputs: impl IntoIterator<Item = impl AsRef<Path>>,
    matches: &ArgMatches,
) -> Result<()> {
    let inputs = Vec::from_iter(inputs);
    for (format, path) in files(matches) {
        if inputs
            .iter()
            .any(|input| is_same_file(input.as_ref(), &path))
        {
            return Err(usage!(
                "--{format} would overwrite the {noun} {}; give it another file",
                path.display()
            ));
        }
    }
    Ok(())
}

/// The outputs of a command that runs these plans. None may overwrite a recording or a snapshot of theirs.
pub fn outputs_of_run<'a>(
    matches: &ArgMatches,
    plans: impl IntoIterator<Item = &'a Plan>,
) -> Result<Outputs> {
    let mut is_profiled = false;
    for plan in plans {
        is_profiled |= plan.sampling != CpuSampling::Off;
        let replays = plan.groups.iter().filter_map(Group::replay);
        protect_inputs(
            "recording",
            replays.flat_map(|replay| &replay.files),
            matches,
        )?;
        protect_inputs("snapshot", plan.snapshot().map(|file| &file.path), matches)?;
    }
    check_flame_graph(is_profiled, matches)?;
    outputs(matches)
}

/// Refuses a flame graph that would have no profile to show.
pub fn check_flame_graph(is_profiled: bool, matches: &ArgMatches) -> Result<()> {
    if matches.contains_id("flamegraph") && !is_profiled {
        return Err(usage!(
            "--flamegraph draws a profile, and there is none; measure with --profile"
        ));
    }
    Ok(())
}
