//! Writing to stdout and stderr. No write panics, whatever became of the reader.

use std::io::{self, ErrorKind, Write};
use std::sync::OnceLock;

use anstyle::AnsiColor;

use crate::error::{Exit, Result, failed};
use crate::plan::password::HIDDEN;
use crate::report;

/// Why stdout stopped taking writes. This is a static because stdout itself belongs to the process: help texts, the
/// dialects and `Outputs` all write to it, and a fault that one of them meets holds for the others too.
static STDOUT_FAULT: OnceLock<io::Error> = OnceLock::new();

pub fn write_stdout(mut to: impl Write, bytes: &[u8]) {
    if STDOUT_FAULT.get().is_none()
        && let Err(cause) = to.write_all(bytes).and_then(|()| to.flush())
    {
        STDOUT_FAULT.get_or_init(|| cause);
    }
}

/// A reader that has seen enough, as `head` has, is no failure; a full disk is.
pub fn check_stdout() -> Result<()> {
    match STDOUT_FAULT
        .get()
        .filter(|cause| cause.kind() != ErrorKind::BrokenPipe)
    {
        Some(cause) => Err(failed!("cannot write to stdout: {cause}")),
        None => Ok(()),
    }
}

/// Writes text as it is, adding no newline. Styles are dropped unless stdout is a terminal.
pub fn out(text: &str) {
    write_stdout(anstream::stdout(), text.as_bytes());
}

/// The same for stderr.
pub fn err(text: &str) {
    // There is nowhere left to report a failure.
    let _ = anstream::stderr().write_all(text.as_bytes());
}

/// Writes all that a command has to say, and gives its exit code.
pub fn print(text: &str) -> Result<Exit> {
    out(text);
    check_stdout().map(|()| Exit::Success)
}

/// Reports an error, whose text may come from a user or a server.
pub fn error(message: &str) {
    let style = AnsiColor::Red.on_default().bold();
    err(&format!("{style}error:{style:#} {}\n", made_safe(message)));
}

/// Tells the user how a long job is going. The text may come from a user or from another program.
pub fn progress(message: &str) {
    err(&(made_safe(message) + "\n"));
}

fn made_safe(message: &str) -> String {
    let lines: Vec<_> = message
        .lines()
        .map(|line| report::escape_controls(&without_credentials(line)))
        .collect();
    lines.join("\n")
}

/// The last guard against echoing a URI that was given where a path or a name belongs.
fn without_credentials(line: &str) -> String {
    let in_query = line.find("://").and_then(|uri| {
        let starts = ["?password=", "&password=", "?pass=", "&pass="]
            .map(|name| Some(uri + line[uri..].find(name)? + name.len()));
        starts.into_iter().flatten().min()
    });
    let line = &in_query.map_or(line.into(), |start| {
        let end = line[start..]
            .find(char::is_whitespace)
            .map_or(line.len(), |length| start + length);
        format!("{}{HIDDEN}{}", &line[..start], &line[end..])
    });
    match (line.find("://").map(|at| at + 3), line.rfind('@')) {
        (Some(start), Some(end)) if start < end && !line[start..].starts_with("user:password@") => {
            format!("{}{HIDDEN}{}", &line[..start], &line[end..])
        }
        _ => line.into(),
    }
}

pub fn is_stdout_open() -> bool {
    STDOUT_FAULT.get().is_none()
}
