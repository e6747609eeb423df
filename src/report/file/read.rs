//! Reads a saved result as editors and shells leave it, and says what any other file is.

use crate::error::{Error, Result, usage};
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::plan::setting::JSON;
use crate::report::plain;
use crate::results::{FORMAT, Latencies, ResultFile, Run, Summary, VERSION};
use crate::system::text;

const GZIP_MAGIC: &[u8] = &[0x1f, 0x8b];
/// Far above any real count, and low enough that sums cannot overflow.
const LARGEST_COUNT: u64 = 1 << 60;

/// `-` is standard input.
pub fn read(path: &Path) -> Result<ResultFile> {
    let is_stdin = path == Path::new("-");
    let name = if is_stdin {
        "standard input".into()
    } else {
        plain(&path.to_string_lossy())
    };
    let bytes = if is_stdin {
        slurp(std::io::stdin())
    } else {
        File::open(path).and_then(slurp)
    };
    let bytes = bytes.map_err(|error| usage!("cannot read {name}: {}", super::cause(&error)))?;
    parse(&bytes).map_err(|error| usage!("{name}: {error}"))
}

/// The runs of all the files, each labelled with the file that it came from.
pub fn read_together(paths: &[&PathBuf]) -> Result<ResultFile> {
    let mut all = ResultFile::new(Vec::new());
    for path in paths {
        let mut result = read(path)?;
        if crate::report::text::has_answers(&result) {
            return Err(usage!(
                "{} holds an experiment, whose answer does not cover other files; report it alone",
                path.display()
            ));
        }
        for run in &mut result.runs {
            run.labels
                .entry("file".into())
                .or_insert_with(|| path.display().to_string());
        }
        all.runs.extend(result.runs);
        all.warnings.extend(result.warnings);
    }
    Ok(all)
}

/// Stops early at what cannot be JSON, which may be a huge or an endless file.
fn slurp(mut source: impl Read) -> std::io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    source.by_ref().take(1 << 16).read_to_end(&mut bytes)?;
    let first = bytes.iter().find(|byte| byte.is_ascii_graphic());
    if first == Some(&b'{') {
        source.read_to_end(&mut bytes)?;
    }
    Ok(bytes)
}

pub fn parse(bytes: &[u8]) -> Result<ResultFile> {
    decode(bytes)
        .and_then(|text| interpret(&text))
        .map_err(|cause| Error::Usage(plain(&cause.to_string())))
}

fn decode(bytes: &[u8]) -> Result<String> {
    if bytes.starts_with(GZIP_MAGIC) {
        return Err(usage!("this is compressed with gzip; unpack it first"));
    }
    text::decode(bytes)
        .map_err(|cause| usage!("{cause} text, so this is no result; save one with {JSON} FILE"))
}

fn interpret(text: &str) -> Result<ResultFile> {
    if !text.trim_start().starts_with('{') {
        return Err(usage!(
            "this is {}, not a saved result; save one with {JSON} FILE",
            guess_kind(text)
        ));
    }
    let value: Value = serde_json::from_str(text).map_err(|error| match error {
        _ if error.is_eof() => {
            usage!(
                "the JSON is cut short at line {}; copy or save it again",
                error.line()
            )
        }
        _ if error.to_string().starts_with("trailing characters") => usage!(
            "more follows the result at line {}; to join the parts of a run, use respbench merge",
            error.line()
        ),
        _ => usage!("this is not valid JSON: {error}"),
    })?;
    check_outline(&value)?;
    drop(value);
    // From the text again, for errors with line numbers.
    let result: ResultFile =
        serde_json::from_str(text).map_err(|error| usage!("the result is damaged: {error}"))?;
    for (number, run) in (1..).zip(&result.runs) {
        check_run(run).map_err(|cause| usage!("in run {number} ({}), {cause}", run.name))?;
    }
    Ok(result)
}

fn guess_kind(text: &str) -> &'static str {
    let first = text.trim_start().lines().next().unwrap_or_default();
    match first {
        "" => "empty",
        _ if first.starts_with('<') => "HTML",
        _ if first.starts_with("#[") => "an HdrHistogram log",
        _ if first.starts_with("name,") || first.starts_with("\"test\",") => "CSV",
        _ if first.starts_with(['|', '>']) || first.starts_with("###") => "Markdown",
        _ if text.contains(FORMAT) => "a log with a result in it (which respbench merge reads)",
        _ => "some other kind of file",
    }
}

/// Most fields have defaults, so without this nearly any JSON would pass for a run of zeros.
fn check_outline(value: &Value) -> Result<()> {
    if value["format"] != FORMAT {
        let kind = if value.get("ALL STATS").is_some() {
            "memtier_benchmark's"
        } else {
            "some other"
        };
        return Err(usage!(
            "this is {kind} JSON, without \"format\": \"{FORMAT}\"; save one with {JSON} FILE"
        ));
    }
    match value["version"].as_u64() {
        Some(version) if version > VERSION.into() => {
            return Err(usage!(
                "this result is of version {version}, and this respbench reads up to {VERSION}; upgrade respbench"
            ));
        }
        Some(1..) => {}
        _ => {
            return Err(usage!(
                "\"version\" should be {VERSION}, but is {}",
                value["version"]
            ));
        }
    }
    let runs = value["runs"].as_array().filter(|runs| !runs.is_empty());
    for (number, run) in
        (1..).zip(runs.ok_or_else(|| usage!("this result has no \"runs\", so nothing to read"))?)
    {
        let own = ["name", "status", "ledger"].map(|field| (field, &run[field]));
        let counts =
            ["due", "ok", "errors", "lost", "unsent"].map(|field| (field, &run["ledger"][field]));
        if let Some((missing, _)) = own.iter().chain(&counts).find(|(_, value)| value.is_null()) {
            return Err(usage!(
                "run {number} has no \"{missing}\"; the result is damaged"
            ));
        }
    }
    Ok(())
}

fn check_run(run: &Run) -> Result<()> {
    let ledger = &run.total.ledger;
    let counts = [
        ledger.due,
        ledger.ok,
        ledger.errors,
        ledger.lost,
        ledger.unsent,
    ];
    if counts
        .into_iter()
        .chain(ledger.hits)
        .chain(ledger.misses)
        .any(|count| count > LARGEST_COUNT)
    {
        return Err(usage!("a count is impossibly large"));
    }
    [
        &run.total.histogram,
        &run.total.service_time_histogram,
        &run.total.send_lag_histogram,
    ]
    .into_iter()
    .chain(run.total.commands.iter().map(|command| &command.histogram))
    .chain(run.total.nodes.iter().map(|node| &node.histogram))
    .chain(
        run.total
            .timeline
            .iter()
            .map(|interval| &interval.histogram),
    )
    .chain(
        run.total
            .messages()
            .into_iter()
            .map(|pubsub| &pubsub.histogram),
    )
    .try_for_each(|histogram| Latencies::decode(histogram, &Summary::default()).map(drop))
}
