//! Reads saved results one at a time, and keeps only what a trend needs of each. Such a digest is called a night,
//! however often the results were really made.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use super::circumstances::{Circumstances, SharedFields};
use crate::error::{Result, usage};
use crate::experiment::layout;
use crate::plan::setting::JSON;
use crate::report::file::{self, AlreadyRead};
use crate::results::answers::Figure;
use crate::results::readings::Reading;
use crate::results::{FORMAT, ResultFile, Run};

const MOST_FILES: usize = 10_000;

/// What a trend keeps of one result.
pub struct Night {
    pub(super) file: String,
    pub(super) started_at: f64,
    /// Whether a run failed, was cut short, or had no operation that succeeded.
    pub(super) is_incomplete: bool,
    pub(super) samples: Vec<Sample>,
}

/// One figure of one test in one result.
pub(super) struct Sample {
    pub name: String,
    pub figure: Figure,
    pub main: bool,
    pub value: f64,
    /// In a comparison, the baseline's name and the ratio to it. The ratio is `None` if the sides did unequal work.
    pub compared: Option<(String, Option<f64>)>,
    /// The share of the operations that did not succeed, apart from those that a drill made fail.
    pub failed: f64,
    pub layout_allowance: Option<f64>,
    pub circumstances: Circumstances,
}

/// The results of a trend.
#[derive(Default)]
pub struct Nights {
    pub(super) nights: Vec<Night>,
    /// Why each file that may be a result could not be used.
    pub(super) left_out: Vec<String>,
    /// The last result in the order of the names, if it could not be used. It may have been the latest.
    pub(super) unusable_last: Option<PathBuf>,
    shared: SharedFields,
}

impl Nights {
    /// Reads these files, and the JSON files in and below these folders. A file that was named must be usable.
    pub fn read(paths: &[PathBuf], already_read: AlreadyRead) -> Result<Nights> {
        let mut already_read = BTreeMap::from_iter(already_read);
        let mut nights = Nights::default();
        let mut seen = BTreeSet::new();
        for path in files_in(paths)? {
            if !seen.insert(path.canonicalize().unwrap_or_else(|_| path.clone())) {
                continue;
            }
            let is_named = paths.contains(&path);
            let read = already_read
                .remove(&path)
                .map_or_else(|| file::read(&path), Ok);
            let added = match read {
                // A folder may also hold an earlier trend, an export for a tracker, or another program's JSON.
                Ok(result) if result.trend.is_some() && !is_named => continue,
                Err(_) if !is_named && is_other_json(&path) => continue,
                read => read.and_then(|result| nights.add(&path.display().to_string(), &result)),
            };
            nights.unusable_last = added.is_err().then_some(path);
            match added {
                Err(refusal) if is_named => return Err(refusal),
                Err(cause) => nights.left_out.push(cause.to_string()),
                Ok(()) => {}
            }
        }
        if nights.nights.is_empty() {
            let cause = nights
                .left_out
                .first()
                .map_or(String::new(), |cause| format!(" ({cause})"));
            return Err(usage!(
                "there is no saved result to follow{cause}; save some with {JSON}"
            ));
        }
        Ok(nights)
    }

    /// The files of the results that were added.
    pub fn files(&self) -> impl Iterator<Item = &str> {
        self.nights.iter().map(|night| night.file.as_str())
    }

    /// Adds the result that was read from `file`.
    pub fn add(&mut self, file: &str, result: &ResultFile) -> Result<()> {
        let has_other_answer =
            result.search.is_some() || result.explanation.is_some() || result.bisect.is_some();
        if has_other_answer || !result.has_measuring_runs() {
            return Err(usage!(
                "{file} is no run, sweep, comparison or suite, so it has no figures to follow"
            ));
        }
        let starts = result.runs.iter().filter_map(|run| run.total.started_at);
        let Some(started_at) = starts.reduce(f64::min) else {
            return Err(usage!(
                "{file} has no run that began, so it has no place in time"
            ));
        };
        let mut by_test = BTreeMap::new();
        let sample = |reading: Reading| {
            let baseline = reading.compared.map(|(_, baseline)| baseline);
            let circumstances = by_test
                .entry(reading.name.clone())
                .or_insert_with(|| Circumstances::of(reading.run, baseline, &mut self.shared));
            Sample::of(reading, circumstances.clone())
        };
        let samples: Vec<_> = result.readings().into_iter().map(sample).collect();
        let values = |samples: &[Sample]| Vec::from_iter(samples.iter().map(|sample| sample.value));
        // A job may keep a copy of its newest result under a fixed name.
        let is_original = |night: &Night| {
            night.started_at == started_at && values(&night.samples) == values(&samples)
        };
        if self.nights.iter().any(is_original) {
            return Ok(());
        }
        let has_no_success = |run: &Run| run.total.ledger.ok == 0 && run.total.ledger.due > 0;
        let mut supported = result.runs.iter().filter(|run| !run.unsupported);
        self.nights.push(Night {
            file: file.into(),
            started_at,
            is_incomplete: supported.any(|run| !run.is_sample() || has_no_success(run)),
            samples,
        });
        Ok(())
    }
}

impl Sample {
    fn of(reading: Reading, circumstances: Circumstances) -> Sample {
        let total = reading.run.measured_total();
        let main = match reading.compared {
            Some((row, _)) => row.main,
            None if total.rate().is_some() => matches!(reading.figure, Figure::P50 | Figure::P99),
            None => reading.figure == Figure::Throughput,
        };
        let compared = reading.compared.map(|(row, _)| row);
        Sample {
            compared: compared.map(|row| {
                (
                    row.baseline.clone(),
                    row.ratio.filter(|_| !reading.is_withheld()),
                )
            }),
            failed: reading.unplanned_failures(),
            name: reading.name,
            figure: reading.figure,
            main,
            value: reading.value,
            layout_allowance: layout::allowance(reading.figure, &[total]),
            circumstances,
        }
    }
}

/// Lists the files that these paths stand for. Each folder's files are in the order of their names.
fn files_in(paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for path in paths {
        if !path.is_dir() {
            files.push(path.clone());
            continue;
        }
        for entry in WalkDir::new(path).sort_by_file_name() {
            let path = entry
                .map_err(|cause| usage!("cannot read the folder: {cause}"))?
                .into_path();
            if path
                .extension()
                .is_some_and(|it| it.eq_ignore_ascii_case("json"))
                && path.is_file()
            {
                files.push(path);
            }
        }
    }
    if files.len() > MOST_FILES {
        return Err(usage!(
            "a trend reads at most 10,000 files, and these are {}; name the later ones",
            files.len()
        ));
    }
    Ok(files)
}

/// Whether a file is well-formed JSON that does not claim to be a result. Any other may be a result that was damaged.
fn is_other_json(path: &Path) -> bool {
    let value = std::fs::read(path)
        .ok()
        .and_then(|bytes| serde_json::from_slice::<serde_json::Value>(&bytes).ok());
    value.is_some_and(|value| value["format"] != FORMAT)
}
