//! Finds the text of scripts by their digests, in Lua files and in the string literals of any other source code.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use memchr::memmem;
use walkdir::WalkDir;

use super::error::RecordingError;
use super::sift::digest;
use crate::system::text;

/// A larger file in a folder is taken for something other than source code.
const MAX_FILE_BYTES: u64 = 16 << 20;
const MAX_SCRIPT_BYTES: usize = 1 << 20;
const MAX_HEREDOC_LINES: usize = 2000;
/// A file in a folder is searched only if it has one of these, or is a Lua file. A literal is tried only if it has one.
const SIGNS_OF_A_SCRIPT: [&str; 6] = [
    "redis.call",
    "redis.pcall",
    "server.call",
    "server.pcall",
    "KEYS[",
    "ARGV[",
];
/// These open and close string literals in Python, Java, JavaScript, Go, C#, PHP, Ruby and Rust.
const DELIMITERS: [&str; 5] = ["\"\"\"", "\'\'\'", "`", "\"", "'"];

fn looks_like_script(text: &[u8]) -> bool {
    SIGNS_OF_A_SCRIPT
        .iter()
        .any(|sign| memmem::find(text, sign.as_bytes()).is_some())
}

/// Returns the scripts with these digests that the files and folders hold.
pub fn find(
    places: &[PathBuf],
    mut wanted: BTreeSet<Vec<u8>>,
) -> Result<Vec<Vec<u8>>, RecordingError> {
    let mut found = Vec::new();
    for place in places {
        let unopenable = |cause| RecordingError::Unopenable {
            file: place.display().to_string(),
            cause,
        };
        place.metadata().map_err(unopenable)?;
        let entries = WalkDir::new(place).follow_links(true).into_iter();
        // A folder of sources may well have a broken link, or a file that only another user can read.
        for entry in entries
            .filter_entry(|entry| entry.file_name() != ".git")
            .flatten()
        {
            if wanted.is_empty() {
                break;
            }
            let is_named = entry.depth() == 0;
            let Some(source) = read_source(entry.path(), is_named) else {
                continue;
            };
            for_each_candidate(&source, &mut |candidate| {
                if wanted.remove(&digest(candidate.as_bytes())) {
                    found.push(candidate.as_bytes().to_vec());
                }
            });
        }
    }
    Ok(found)
}

/// The text of a file that may hold a script.
fn read_source(path: &Path, is_named: bool) -> Option<String> {
    path.metadata()
        .ok()
        .filter(|facts| facts.is_file() && facts.len() <= MAX_FILE_BYTES)?;
    let bytes = std::fs::read(path).ok()?;
    let is_lua = path
        .extension()
        .is_some_and(|ending| ending.eq_ignore_ascii_case("lua"));
    (is_named || is_lua || looks_like_script(&bytes)).then(|| text::decode(&bytes).ok())?
}

/// Gives `take` each text that an application might make of this source file and send as a script.
fn for_each_candidate(source: &str, take: &mut dyn FnMut(&str)) {
    // The file may have been checked out with other line endings than the application's.
    let with_line_feeds = source.replace("\r\n", "\n");
    for whole in [
        source,
        &with_line_feeds.replace('\n', "\r\n"),
        &with_line_feeds,
    ] {
        for_each_spacing(whole, take);
    }
    let source = with_line_feeds.as_str();
    let quoted = DELIMITERS
        .into_iter()
        .flat_map(|delimiter| between(source, delimiter));
    for literal in quoted.chain(heredocs(source)).chain(raw_strings(source)) {
        if literal.len() <= MAX_SCRIPT_BYTES && looks_like_script(literal.as_bytes()) {
            for_each_spacing(literal, take);
            if let Cow::Owned(unescaped) = unescape(literal) {
                for_each_spacing(&unescaped, take);
            }
        }
    }
}

/// Languages and applications strip a literal's indentation and the blank lines around it in different ways.
fn for_each_spacing(text: &str, take: &mut dyn FnMut(&str)) {
    let from_second_line = text.strip_prefix('\n').unwrap_or(text);
    for text in [
        text,
        from_second_line,
        &textwrap::dedent(text),
        &textwrap::dedent(from_second_line),
    ] {
        let end = text.trim_end();
        [text, text.trim(), end, &format!("{end}\n")]
            .into_iter()
            .for_each(&mut *take);
    }
}

/// The text between each delimiter and the next, whichever of them opens a literal. One after a backslash does not count.
fn between<'a>(source: &'a str, delimiter: &str) -> Vec<&'a str> {
    let is_escaped = |at: usize| {
        source[..at]
            .bytes()
            .rev()
            .take_while(|&byte| byte == b'\\')
            .count()
            % 2
            == 1
    };
    let places: Vec<_> = source
        .match_indices(delimiter)
        .map(|(at, _)| at)
        .filter(|&at| !is_escaped(at))
        .collect();
    places
        .windows(2)
        .map(|pair| &source[pair[0] + delimiter.len()..pair[1]])
        .collect()
}

/// The lines of each heredoc of Ruby, PHP or Perl, which lie between a line with `<<NAME` and one that begins with NAME.
fn heredocs(source: &str) -> impl Iterator<Item = &str> {
    source.match_indices("<<").filter_map(|(at, _)| {
        let opening = source[at..].trim_start_matches(['<', '~', '-', '\'', '"']);
        let name = &opening
            [..opening.find(|letter: char| !letter.is_ascii_uppercase() && letter != '_')?];
        let body = &opening[opening.find('\n').filter(|_| !name.is_empty())? + 1..];
        let lines = body.split_inclusive('\n').take(MAX_HEREDOC_LINES);
        let length = lines
            .take_while(|line| !line.trim_start().starts_with(name))
            .map(str::len)
            .sum();
        Some(&body[..length])
    })
}

/// The text of each raw string of Rust that is marked with `#`, and so may hold quotes.
fn raw_strings(source: &str) -> impl Iterator<Item = &str> {
    source
        .split("r#\"")
        .skip(1)
        .filter_map(|rest| Some(rest.split_once("\"#")?.0))
}

/// Replaces the escapes that the common languages share.
fn unescape(literal: &str) -> Cow<'_, str> {
    if !literal.contains('\\') {
        return literal.into();
    }
    let mut text = String::new();
    let mut letters = literal.chars();
    while let Some(letter) = letters.next() {
        if letter != '\\' {
            text.push(letter);
            continue;
        }
        match letters.next() {
            Some('n') => text.push('\n'),
            Some('t') => text.push('\t'),
            Some('r') => text.push('\r'),
            Some('\n') | None => {}
            Some(quoted @ ('\\' | '"' | '\'' | '`' | '$')) => text.push(quoted),
            Some(other) => text.extend(['\\', other]),
        }
    }
    text.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_script_is_found_as_each_language_writes_it() {
        let script = "local n = redis.call(\"INCR\", KEYS[1])\nreturn n";
        let cases = [
            (
                "local n = redis.call(\"INCR\", KEYS[1])\r\nreturn n\r\n".to_owned(),
                script.to_owned(),
            ),
            (
                format!("it's = \"\"\"\n{script}\n\"\"\""),
                format!("\n{script}\n"),
            ),
            (
                format!(
                    "LUA = dedent(\'\'\'\\\n    {}\n\'\'\')",
                    script.replace('\n', "\n    ")
                ),
                format!("{script}\n"),
            ),
            (
                format!("const a = `x`; const content = `{script} .. \\`\\${{`;"),
                format!("{script} .. `${{"),
            ),
            (format!("String lua = {script:?};"), script.to_owned()),
            (
                format!("LUA = <<~EOS\n  {}\nEOS\n", script.replace('\n', "\n  ")),
                format!("{script}\n"),
            ),
            (
                format!("return <<<'LUA'\n{script}\nLUA;\n"),
                script.to_owned(),
            ),
            (format!("Script::new(r#\"{script}\"#)"), script.to_owned()),
        ];
        for (source, sent) in cases {
            let mut is_found = false;
            for_each_candidate(&source, &mut |candidate| is_found |= candidate == sent);
            assert!(is_found, "{source}");
        }
    }
}
