//! Running the `respbench` binary as a user would.

use std::ffi::OsStr;
use std::fmt;
use std::fs::{self, File};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::Signal;
use serde_json::Value;
use tempfile::TempDir;

use super::{PATIENCE, process};

pub const BINARY: &str = env!("CARGO_BIN_EXE_respbench");

/// The binary with arguments written as in a shell: `respbench("run --command 'GET a'").port(p).json().run()`.
pub fn respbench(line: &str) -> Respbench {
    Respbench::through(BINARY).line(line)
}

pub struct Respbench {
    command: Command,
    limit: Duration,
    folder: TempDir,
}

impl Respbench {
    /// Starts `program` in place of the binary: a link to it, or a shell that runs it.
    pub fn through(program: impl AsRef<OsStr>) -> Respbench {
        let folder = process::scratch_folder();
        let mut command = Command::new(program);
        for name in [
            "REDISCLI_AUTH",
            "VALKEYCLI_AUTH",
            "REDIS_PASSWORD",
            "REDIS_USERNAME",
            "REDIS_SENTINEL_PASSWORD",
            "CLICOLOR_FORCE",
        ] {
            command.env_remove(name);
        }
        let file = |name| File::create(folder.path().join(name)).unwrap();
        command
            .stdin(Stdio::null())
            .stdout(file("stdout"))
            .stderr(file("stderr"));
        Respbench {
            command,
            limit: PATIENCE,
            folder,
        }
    }

    /// More arguments, written as in a shell.
    pub fn line(self, line: &str) -> Respbench {
        self.args(shlex::split(line).expect("unbalanced quotes"))
    }

    pub fn arg(self, arg: impl AsRef<OsStr>) -> Respbench {
        self.args([arg])
    }

    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Respbench {
        self.command.args(args);
        self
    }

    pub fn port(self, port: u16) -> Respbench {
        self.args(["-p", &port.to_string()])
    }

    /// Also saves the result to a file, which [`Output::json`] reads.
    pub fn json(self) -> Respbench {
        let path = self.folder.path().join("result.json");
        self.arg("--json").arg(path)
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Respbench {
        self.command.env(name, value);
        self
    }

    pub fn current_dir(mut self, folder: impl AsRef<Path>) -> Respbench {
        self.command.current_dir(folder);
        self
    }

    pub fn stdin(mut self, bytes: impl AsRef<[u8]>) -> Respbench {
        let path = self.folder.path().join("stdin");
        fs::write(&path, bytes).unwrap();
        self.command.stdin(File::open(path).unwrap());
        self
    }

    /// Sends stdout there in place of capturing it.
    pub fn stdout(mut self, to: impl Into<Stdio>) -> Respbench {
        self.command.stdout(to);
        self
    }

    /// How long it may take before the test fails.
    pub fn limit(self, limit: Duration) -> Respbench {
        Respbench { limit, ..self }
    }

    pub fn spawn(mut self) -> Running {
        let child = self.command.spawn().expect("cannot start respbench");
        Running {
            child,
            started: Instant::now(),
            of: self,
        }
    }

    #[track_caller]
    pub fn run(self) -> Output {
        self.spawn().wait()
    }
}

/// Killed when dropped.
pub struct Running {
    child: Child,
    started: Instant,
    of: Respbench,
}

impl Running {
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    #[track_caller]
    pub fn signal(&mut self, signal: Signal) {
        assert!(
            self.is_running(),
            "respbench has already ended:\n{}{}",
            self.stdout(),
            self.stderr()
        );
        process::signal(&self.child, signal);
    }

    /// What it has printed so far.
    pub fn stdout(&self) -> String {
        self.read("stdout").unwrap()
    }

    pub fn stderr(&self) -> String {
        self.read("stderr").unwrap()
    }

    fn read(&self, name: &str) -> Option<String> {
        Some(String::from_utf8_lossy(&fs::read(self.of.folder.path().join(name)).ok()?).into())
    }

    /// Fails the test if respbench outlasts its limit or panics.
    #[track_caller]
    pub fn wait(mut self) -> Output {
        while self.is_running() && self.started.elapsed() < self.of.limit {
            std::thread::sleep(Duration::from_millis(5));
        }
        let status = self.child.try_wait().unwrap();
        let output = Output {
            code: status.and_then(|status| status.code()).unwrap_or(-1),
            stdout: self.stdout(),
            stderr: self.stderr(),
            elapsed: self.started.elapsed(),
            saved: self.read("result.json"),
            args: self
                .of
                .command
                .get_args()
                .map(|arg| arg.to_string_lossy().into())
                .collect(),
        };
        assert!(
            status.is_some(),
            "no end within {:?}: {output}",
            self.of.limit
        );
        assert!(!output.stderr.contains("panicked at"), "{output}");
        output
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

pub struct Output {
    /// -1 if a signal killed it.
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
    pub elapsed: Duration,
    /// The text of the file that [`Respbench::json`] asked for.
    pub saved: Option<String>,
    args: Vec<String>,
}

impl Output {
    #[track_caller]
    pub fn exits(self, code: i32) -> Output {
        assert_eq!(self.code, code, "{self}");
        self
    }

    #[track_caller]
    pub fn succeeds(self) -> Output {
        self.exits(0)
    }

    /// Asserts that stdout or stderr holds `text`, however its lines were wrapped.
    #[track_caller]
    pub fn says(self, text: &str) -> Output {
        let unwrapped = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
        let said = unwrapped(&format!("{} {}", self.stdout, self.stderr));
        assert!(
            said.contains(&unwrapped(text)),
            "expected '{text}' from {self}"
        );
        self
    }

    /// The saved result, or else stdout, parsed.
    #[track_caller]
    pub fn json(&self) -> Value {
        let text = self.saved.as_ref().unwrap_or(&self.stdout);
        serde_json::from_str(text).unwrap_or_else(|cause| panic!("no JSON ({cause}) from {self}"))
    }

    /// The result's runs, each checked for a ledger that balances.
    #[track_caller]
    pub fn runs(&self) -> Vec<Value> {
        let runs = self.json()["runs"]
            .as_array()
            .expect("the result has no runs")
            .clone();
        for ledger in runs.iter().map(|run| &run["ledger"]) {
            let ended =
                ["ok", "errors", "lost", "unsent"].map(|name| ledger[name].as_u64().unwrap());
            assert_eq!(
                ledger["due"],
                ended.iter().sum::<u64>(),
                "the ledger does not balance: {ledger}"
            );
        }
        runs
    }

    /// The result's one run.
    #[track_caller]
    pub fn only_run(&self) -> Value {
        let mut runs = self.runs();
        assert_eq!(runs.len(), 1, "{self}");
        runs.remove(0)
    }
}

impl fmt::Display for Output {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Output {
            args,
            code,
            stdout,
            stderr,
            ..
        } = self;
        write!(
            f,
            "respbench {}\nexit {code}\n--- stdout\n{stdout}\n--- stderr\n{stderr}",
            args.join(" ")
        )
    }
}

/// The codes of a run's warnings.
pub fn warnings(run: &Value) -> Vec<&str> {
    run["warnings"]
        .as_array()
        .unwrap()
        .iter()
        .map(|warning| warning["code"].as_str().unwrap())
        .collect()
}
