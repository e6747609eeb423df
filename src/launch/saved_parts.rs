//! Reads the results that the parts of a distributed run saved, from files or from logs.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use super::logs;
use crate::analysis::merge::SavedPart;
use crate::error::{Result, usage};
use crate::report::file;

const STDIN: &str = "-";
const MAX_INPUT_BYTES: u64 = 2 << 30;
/// Reading stops if an input starts with this many zero bytes, since it must be a device or a disk image.
const SAMPLE_BYTES: u64 = 1 << 16;

pub struct SavedParts {
    pub inputs: Vec<SavedPart>,
    pub has_empty_file: bool,
}

pub fn read_all(paths: &[&Path]) -> Result<SavedParts> {
    let (mut inputs, mut without_result) = (Vec::new(), Vec::new());
    for &path in paths {
        let name = if path == STDIN {
            "standard input".into()
        } else {
            path.display().to_string()
        };
        let bytes = read(path).map_err(|cause| usage!("cannot read {name}: {cause}"))?;
        match results_in(&bytes, &name)? {
            found if found.is_empty() => without_result.push((name, bytes.trim_ascii().is_empty())),
            found => inputs.extend(found),
        }
    }
    // A part that died leaves an empty file, and shows as missing. Any other file is a mistake.
    if let Some((name, is_empty)) = without_result
        .iter()
        .find(|(_, is_empty)| !is_empty || inputs.is_empty())
    {
        return Err(if *is_empty {
            usage!("{name} is empty, so no part saved a result; see the parts' own errors")
        } else {
            usage!(
                "{name} holds no result; run each part with --json, and give kubectl logs --tail=-1"
            )
        });
    }
    Ok(SavedParts {
        inputs,
        has_empty_file: !without_result.is_empty(),
    })
}

fn read(path: &Path) -> io::Result<Vec<u8>> {
    let mut source: Box<dyn Read> = if path == STDIN {
        Box::new(io::stdin())
    } else {
        Box::new(File::open(path)?)
    };
    let mut bytes = Vec::new();
    source.by_ref().take(SAMPLE_BYTES).read_to_end(&mut bytes)?;
    if bytes.iter().any(|&byte| byte != 0) {
        source.take(MAX_INPUT_BYTES).read_to_end(&mut bytes)?;
    }
    if bytes.len() as u64 > MAX_INPUT_BYTES {
        return Err(io::Error::other(
            "it is past the limit of 2 GiB; give each part as a file of its own",
        ));
    }
    Ok(bytes)
}

fn results_in(bytes: &[u8], name: &str) -> Result<Vec<SavedPart>> {
    if let Ok(result) = file::parse(bytes) {
        return Ok(vec![SavedPart {
            origin: name.into(),
            result,
        }]);
    }
    let read = |found: logs::LoggedResult| {
        let origin = format!("{name} (line {})", found.line);
        match file::parse(found.json.as_bytes()) {
            Ok(result) => Ok(SavedPart { origin, result }),
            Err(cause) => Err(usage!("in the result that starts in {origin}: {cause}")),
        }
    };
    logs::find_results(&String::from_utf8_lossy(bytes))
        .into_iter()
        .map(read)
        .collect()
}
