//! Reads text files as editors on any system save them.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use crate::error::{Result, usage};
use crate::system::text::decode;

const MAX_FILE_BYTES: u64 = 16 << 20;

/// Returns a file's name for error messages. A missing path that looks like a URI is not shown, as it may hold a
/// password.
pub fn display(path: &Path) -> String {
    match path.to_string_lossy().as_ref() {
        "-" => "stdin".into(),
        name if looks_like_uri(name) && !path.exists() => "the file".into(),
        name => name.into(),
    }
}

/// Reads a text file, or stdin for `-`, and converts its line endings to `\n`.
pub fn read(path: &Path) -> Result<String> {
    let name = display(path);
    let mut bytes = Vec::new();
    let mut fill = |from: &mut dyn Read| from.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes);
    let outcome = if path == Path::new("-") {
        fill(&mut io::stdin())
    } else {
        File::open(path).and_then(|mut file| fill(&mut file))
    };
    outcome.map_err(|cause| usage!("cannot read {name}: {cause}"))?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(usage!("{name} is past the limit of 16 MiB"));
    }
    let text = decode(&bytes).map_err(|cause| usage!("{name}: {cause}; save it as UTF-8 text"))?;
    if text.contains('\0') {
        return Err(usage!(
            "{name}: the file holds NUL bytes; save it as UTF-8 text"
        ));
    }
    Ok(text
        .trim_end_matches('\u{1a}')
        .replace("\r\n", "\n")
        .replace('\r', "\n"))
}

/// Reads a Lua file, which must not be empty.
pub fn read_source(path: &Path) -> Result<String> {
    let source = read(path)?;
    if source.trim().is_empty() {
        return Err(usage!("{} is empty", display(path)));
    }
    Ok(source)
}

/// Returns true if the text may carry a password, as a URI does. Errors must not quote such text.
pub fn looks_like_uri(text: &str) -> bool {
    text.contains("://") || text.contains('@')
}
