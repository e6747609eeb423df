//! Reads a saved result, in any encoding that an editor or shell may have given it. For any other file,
//! the error says what kind of file it seems to be.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::error::{Error, Result, usage};
use crate::plan::setting::JSON;
use crate::report::{escape_controls, is_experiment};
use crate::results::{FORMAT, Latencies, ResultFile, Run, Summary, VERSION};
use crate::system::text;

const GZIP_MAGIC: &[u8] = &[0x1f, 0x8b];
/// The largest count that a result may hold. It is far above any real one, and low enough that sums cannot overflow.
const LARGEST_COUNT: u64 = 1 << 60;

/// Reads a saved result from a file, or from standard input if the path is `-`.
pub fn read(path: &Path) -> Result<ResultFile> {
    let (name, bytes) = if path == Path::new("-") {
        ("standard input".into(), read_if_json(std::io::stdin()))
    } else {
        let name = escape_controls(&path.to_string_lossy());
        (name, File::open(path).and_then(read_if_json))
    };
    let bytes = bytes.map_err(|error| usage!("cannot read {name}: {}", super::cause(&error)))?;
    parse(&bytes).map_err(|error| usage!("{name}: {error}"))
}

/// Results that have been read, each with its path. A pipe cannot be read a second time, so they are handed on.
pub type AlreadyRead = Vec<(PathBuf, ResultFile)>;

/// What several files come to when they are read together.
pub enum Together {
    /// The runs of all the files, each labelled with the file that it came from.
    Runs(Box<ResultFile>),
    /// A file holds an experiment, whose answer does not cover the other files. The reading stopped at that file.
    WithExperiment(AlreadyRead),
}

pub fn read_together(paths: &[PathBuf]) -> Result<Together> {
    let mut results = AlreadyRead::new();
    for path in paths {
        let result = read(path)?;
        let is_last = is_experiment(&result);
        results.push((path.clone(), result));
        if is_last {
            return Ok(Together::WithExperiment(results));
        }
    }
    let mut all = ResultFile::new(Vec::new());
    for (path, mut result) in results {
        for run in &mut result.runs {
            run.labels
                .entry("file".into())
                .or_insert_with(|| path.display().to_string());
        }
        all.runs.extend(result.runs);
        all.warnings.extend(result.warnings);
    }
    Ok(Together::Runs(Box::new(all)))
}

/// Reads all of `source` if it starts like a JSON object. Otherwise it reads only the start, since the source
/// may be huge or endless.
fn read_if_json(mut source: impl Read) -> std::io::Result<Vec<u8>> {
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
        .map_err(|cause| Error::Usage(escape_controls(&cause.to_string())))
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
    check_required_fields(&value)?;
    drop(value);
    // The text is parsed a second time, since errors from a `Value` would have no line numbers.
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

/// Checks the format, the version and each run's counts. Most fields have defaults, so without this
/// check nearly any JSON would pass for a run of zeros.
fn check_required_fields(value: &Value) -> Result<()> {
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
    let runs = value["runs"]
        .as_array()
        .filter(|runs| !runs.is_empty() || value["trend"].is_object());
    let runs = runs.ok_or_else(|| usage!("this result has no \"runs\", so nothing to read"))?;
    for (number, run) in (1..).zip(runs) {
        let fields = ["name", "status", "ledger"].map(|field| (field, &run[field]));
        let counts =
            ["due", "ok", "errors", "lost", "unsent"].map(|field| (field, &run["ledger"][field]));
        if let Some((missing, _)) = fields
            .iter()
            .chain(&counts)
            .find(|(_, value)| value.is_null())
        {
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
    let total = &run.total;
    let mut histograms = vec![
        &total.histogram,
        &total.service_time_histogram,
        &total.send_lag_histogram,
        &total.seen_latency_histogram,
    ];
    histograms.extend(total.commands.iter().map(|command| &command.histogram));
    histograms.extend(total.nodes.iter().map(|node| &node.histogram));
    histograms.extend(total.timeline.iter().map(|interval| &interval.histogram));
    if let Some(pubsub) = total.messages() {
        histograms.push(&pubsub.histogram);
    }
    for histogram in histograms {
        Latencies::decode(histogram, &Summary::default())?;
    }
    Ok(())
}
