//! Implements `--suite`: reads the specifications of Redis's public benchmark suite, and makes one plan of each.

pub mod file;
mod listeners;
pub mod translate;

use std::collections::BTreeSet;
use std::io::Read;
use std::path::{Path, PathBuf};

use wildmatch::WildMatch;

use crate::config::suite::SuiteContext;
use crate::error::{Error, Result, usage};
use crate::plan::Plan;
use crate::plan::setting::{ONLY, SUITE};
use crate::system::text;

const MAX_FILE_BYTES: u64 = 64 << 20;

fn refuse(path: &Path, cause: impl std::fmt::Display) -> Error {
    usage!("{SUITE} {}: {cause}", path.display())
}

fn files_in(folder: &Path) -> std::io::Result<Vec<PathBuf>> {
    let is_yaml = |path: &PathBuf| {
        path.is_file()
            && path.extension().is_some_and(|ending| {
                ending.eq_ignore_ascii_case("yml") || ending.eq_ignore_ascii_case("yaml")
            })
    };
    let mut paths = folder
        .read_dir()?
        .map(|entry| Ok(entry?.path()))
        .collect::<std::io::Result<Vec<_>>>()?;
    paths.retain(is_yaml);
    paths.sort();
    Ok(paths)
}

fn read_file(path: &Path) -> Result<Option<file::SpecificationFile>> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|cause| refuse(path, format_args!("cannot read it: {cause}")))?;
    let stem = path.file_stem().unwrap_or_default().to_string_lossy();
    let unreadable = |cause: &str| {
        Some(file::SpecificationFile {
            name: stem.to_string(),
            contents: Err(usage!("{cause}")),
        })
    };
    Ok(match text::decode(&bytes) {
        _ if bytes.len() as u64 > MAX_FILE_BYTES => unreadable("it is past the limit of 64 MiB"),
        Ok(source) => file::parse(&source, &stem),
        Err(_) => unreadable("it is not text; save it as UTF-8"),
    })
}

/// Returns a plan for each specification in these files and folders. If there are globs, only the specifications whose
/// name matches one are kept.
pub fn read(paths: &[PathBuf], globs: &[&str], run: SuiteContext) -> Result<Vec<Plan>> {
    let mut files = Vec::new();
    let mut seen = BTreeSet::new();
    for path in paths {
        let candidates = if path.is_dir() {
            files_in(path).map_err(|cause| refuse(path, cause))?
        } else {
            vec![path.clone()]
        };
        let mut has_specification = false;
        for candidate in candidates {
            let Some(file) = read_file(&candidate)? else {
                continue;
            };
            has_specification = true;
            if seen.insert(candidate.canonicalize().unwrap_or(candidate)) {
                files.push(file);
            }
        }
        if !has_specification {
            return Err(refuse(
                path,
                "it holds no specification; give YAML files with a name and a clientconfig, as in the suite's folder test-suites",
            ));
        }
    }
    let globs: Vec<_> = globs
        .iter()
        .map(|glob| (glob, WildMatch::new_case_insensitive(glob)))
        .collect();
    if let Some((typed, _)) = globs
        .iter()
        .find(|(_, glob)| !files.iter().any(|file| glob.matches(&file.name)))
    {
        return Err(usage!(
            "{ONLY} '{typed}' matches no specification; it takes the whole name, such as {}, with * for any part",
            files[0].name
        ));
    }
    files.retain(|file| globs.is_empty() || globs.iter().any(|(_, glob)| glob.matches(&file.name)));
    let names =
        crate::experiment::sides::number_duplicates(files.iter().map(|file| file.name.clone()));
    for (file, name) in files.iter_mut().zip(names) {
        file.name = name;
    }
    Ok(files
        .iter()
        .map(|file| translate::plan(file, run))
        .collect())
}
