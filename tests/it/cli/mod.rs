//! The native command line: flags, scenario files, outputs, and what the workloads do at the server.

mod examples;
mod flags;
mod groups;
mod outputs;
mod passwords;
mod prefill;
mod printing;
mod scenarios;
mod sequences;
mod verifying;
mod workloads;

use std::fs;
use std::path::Path;

use respbench::internals::config::request::Request;
use respbench::internals::engine::Inputs;
use respbench::internals::error::{Error, Result};
use respbench::internals::plan::Plan;
use tempfile::TempDir;

const FIXTURE: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/tests/it/cli/fixtures/version-1.toml"
);

/// What `respbench run` reads from these flags. Nothing is sent.
fn request(flags: &str) -> Result<Request> {
    let words = shlex::split(&format!("respbench run {flags}")).unwrap();
    let matches = respbench::internals::cli::command()
        .try_get_matches_from(words)
        .unwrap();
    Request::from_matches(matches.subcommand().unwrap().1, &Inputs::default())
}

#[track_caller]
fn plans(flags: &str) -> Vec<Plan> {
    let request = request(&format!("--print-plan {flags}"));
    request
        .and_then(|request| request.plans(&[]))
        .unwrap_or_else(|cause| panic!("{flags}: {cause}"))
}

#[track_caller]
fn plan(flags: &str) -> Plan {
    let mut plans = plans(flags);
    assert_eq!(plans.len(), 1, "{flags}");
    plans.remove(0)
}

/// The message of the usage error that these flags earn.
#[track_caller]
fn refusal(flags: &str) -> String {
    match request(flags).and_then(|request| request.plans(&[])) {
        Err(Error::Usage(message)) => message,
        other => panic!("{flags} was not refused: {other:?}"),
    }
}

/// A file in a folder of its own, shown as its quoted path.
struct File {
    folder: TempDir,
    name: &'static str,
}

impl File {
    fn new(name: &'static str, contents: impl AsRef<[u8]>) -> File {
        let file = File {
            folder: TempDir::new().unwrap(),
            name,
        };
        fs::write(file.folder().join(name), contents).unwrap();
        file
    }

    /// The flags that read it as a scenario, and some more.
    fn flags(&self, more: &str) -> String {
        format!("-f {self} {more}")
    }

    fn folder(&self) -> &Path {
        self.folder.path()
    }
}

impl std::fmt::Display for File {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "'{}'", self.folder().join(self.name).display())
    }
}

fn scenario(contents: impl AsRef<[u8]>) -> File {
    File::new("scenario.toml", contents)
}

#[track_caller]
fn assert_near(value: f64, expected: f64, tolerance: f64) {
    assert!(
        (value - expected).abs() <= tolerance,
        "{value} is not within {tolerance} of {expected}"
    );
}
