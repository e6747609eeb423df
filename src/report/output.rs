//! Where results go: the terminal, files and pipes. No result is lost.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::{Duration, Instant};

use super::live::Live;
use super::streams::{check_stdout, err, error, is_stdout_open, out, write_stdout};
use super::{Format, file, text};
use crate::error::{Error, Result, usage};
use crate::report;
use crate::results::{Code, Observer, Progress, ResultFile, Run, Status};

/// Each save rewrites the whole result, so the next waits this many times as long as the last one
/// took. That keeps saving to a fixed share of the time, however many runs there are.
const SAVE_INTERVAL_FACTOR: u32 = 20;
/// With fewer runs than this, the result is saved after every run, however long that takes.
const FEW_RUNS: usize = 20;

pub struct Outputs {
    pub quiet: bool,
    /// Whether the text for people is left out, as when the result is only a step towards another answer.
    pub is_silent: bool,
    files: Vec<(Format, PathBuf)>,
    /// The format that has stdout to itself.
    piped: Option<Format>,
    view: View,
    has_shown: Cell<bool>,
    has_shown_title: Cell<bool>,
    next_save: Cell<Instant>,
    warned: RefCell<BTreeSet<Code>>,
}

/// The live view, where stderr is a terminal. Its clones draw the same one.
#[derive(Clone)]
pub struct View(Rc<RefCell<Option<Live>>>);

impl View {
    /// Names the runs that follow.
    pub fn label(&self, labels: &BTreeMap<String, String>) {
        if let Some(live) = self.0.borrow_mut().as_mut() {
            live.label(labels);
        }
    }

    pub fn show_standing(&self, so_far: &ResultFile) {
        if let Some(live) = self.0.borrow_mut().as_mut() {
            live.show_comparison(&so_far.comparisons);
        }
    }
}

impl Observer for View {
    fn observe(&mut self, progress: &Progress) {
        self.0.borrow_mut().observe(progress);
    }
}

impl Outputs {
    /// Refuses a path that cannot be written now, rather than after the run.
    pub fn new(mut files: Vec<(Format, PathBuf)>) -> Result<Outputs> {
        let is_stdout = |path: &Path| path == Path::new("-") || path == Path::new("/dev/stdout");
        let piped: Vec<_> = files
            .extract_if(.., |(_, path)| is_stdout(path))
            .map(|(format, _)| format)
            .collect();
        if piped.len() > 1 {
            return Err(usage!(
                "only one format can go to stdout; give the others a file"
            ));
        }
        let mut places = Vec::new();
        for (_, path) in &files {
            file::check_writable(path)?;
            let place = std::path::absolute(path).unwrap_or_else(|_| path.clone());
            if places.contains(&place) && !file::is_stream(path) {
                return Err(usage!(
                    "two outputs would both be {}; give each its own file",
                    path.display()
                ));
            }
            places.push(place);
        }
        let view = View(Rc::new(RefCell::new(Live::on_terminal())));
        Ok(Outputs {
            quiet: false,
            is_silent: false,
            files,
            piped: piped.first().copied(),
            view,
            has_shown: Cell::new(false),
            has_shown_title: Cell::new(false),
            next_save: Cell::new(Instant::now()),
            warned: RefCell::default(),
        })
    }

    pub fn observer(&self) -> View {
        self.view.clone()
    }

    /// Takes the live view off the terminal, ahead of other text.
    pub fn clear(&self) {
        if let Some(live) = self.view.0.borrow_mut().as_mut() {
            live.clear();
        }
    }

    /// Whether anything will still receive a result.
    pub fn has_reader(&self) -> bool {
        is_stdout_open() || !self.files.is_empty()
    }

    /// Prints text for people, unless a format has stdout to itself.
    pub fn show(&self, text: &str) {
        self.clear();
        if self.piped.is_none() && !self.is_silent {
            out(text);
        }
    }

    /// Prints the user's heading, once.
    pub fn show_title(&self, title: Option<&str>) {
        if let Some(title) = title.filter(|_| !self.has_shown_title.replace(true)) {
            self.show(&text::title(title));
        }
    }

    /// Prints a run's report to stdout, and its warnings and failure to stderr.
    pub fn show_run(&self, run: &Run) {
        let never_began =
            run.total.status == Status::Failed && run.total.ledger.due == 0 && !run.unsupported;
        if never_began {
            self.clear();
        } else if self.quiet {
            self.show(&text::quiet(run));
        } else {
            self.show_title(run.plan.title.as_deref());
            let gap = if self.has_shown.replace(true) {
                "\n"
            } else {
                ""
            };
            self.show(&format!("{gap}{}", text::run(run)));
        }
        for warning in &run.total.warnings {
            // These concern the set-up, so quiet mode shows each once rather than for every run.
            if !(self.quiet && warning.code.is_general())
                || self.warned.borrow_mut().insert(warning.code)
            {
                err(&text::warning(warning));
            }
        }
        if self.quiet || self.piped.is_some() || run.unsupported {
            for gate in run
                .total
                .requirements
                .iter()
                .filter(|gate| !gate.met && !never_began)
            {
                error(&format!(
                    "{} does not meet {}: it is {}",
                    run.name,
                    gate.title(),
                    gate.measured
                ));
            }
        }
        let is_in_sight =
            !never_began && !self.quiet && self.piped.is_none() && io::stdout().is_terminal();
        if let Some(failure) = run
            .total
            .failure
            .as_ref()
            .filter(|_| !run.unsupported && !is_in_sight)
        {
            error(failure);
        }
    }

    pub fn is_save_due(&self) -> bool {
        Instant::now() >= self.next_save.get()
            && self.files.iter().any(|(_, path)| !file::is_stream(path))
    }

    /// Saves what there is so far. A failure waits for `finish`, since the disk may have room by then.
    pub fn save(&self, result: &ResultFile) {
        let began = Instant::now();
        for (format, path) in self.files.iter().filter(|(_, path)| !file::is_stream(path)) {
            let _ = write_file(result, *format, path);
        }
        let rest = if result.runs.len() < FEW_RUNS {
            Duration::ZERO
        } else {
            began.elapsed() * SAVE_INTERVAL_FACTOR
        };
        self.next_save.set(Instant::now() + rest);
    }

    /// Prints the result's answers and its own warnings, and writes every output.
    /// If one cannot be written, the result is kept elsewhere and the error says where.
    pub fn finish(&self, result: &ResultFile) -> Result<()> {
        let outcomes = self
            .files
            .iter()
            .map(|(format, path)| (*format, write_file(result, *format, path)));
        let mut outcomes: Vec<_> = outcomes.collect();
        let is_kept = outcomes
            .iter()
            .any(|(format, outcome)| *format == Format::Json && outcome.is_ok());
        let answers = text::answers(result);
        self.show_title(result.title().filter(|_| !answers.is_empty()));
        let gap = if self.has_shown.get() && !answers.is_empty() {
            "\n"
        } else {
            ""
        };
        self.show(&format!("{gap}{answers}"));
        for warning in &result.warnings {
            err(&text::warning(warning));
        }
        if let Some(format) = self.piped {
            outcomes.push((
                format,
                report::render(result, format).map(|bytes| write_stdout(io::stdout(), &bytes)),
            ));
        }
        let outcomes = outcomes
            .into_iter()
            .map(|(_, outcome)| outcome)
            .chain([check_stdout()]);
        let mut faults: Vec<_> = outcomes
            .filter_map(|outcome| Some(outcome.err()?.to_string()))
            .collect();
        if faults.is_empty() {
            return Ok(());
        }
        if !is_kept {
            faults.push(rescue(result)?);
        }
        Err(Error::Failed(faults.join("\n")))
    }
}

fn write_file(result: &ResultFile, format: Format, path: &Path) -> Result<()> {
    file::write_atomically(path, &report::render(result, format)?)
}

/// Keeps a result in the temporary folder, or failing that on stderr, and says which.
fn rescue(result: &ResultFile) -> Result<String> {
    let json = report::render(result, Format::Json)?;
    let keep = || -> io::Result<PathBuf> {
        let mut spare = tempfile::Builder::new()
            .prefix("respbench-")
            .suffix(".json")
            .tempfile()?;
        spare.write_all(&json)?;
        Ok(spare.keep()?.1)
    };
    Ok(match keep() {
        Ok(path) => format!(
            "the result is kept in {}; respbench report renders it",
            path.display()
        ),
        Err(_) => {
            let _ = io::stderr().write_all(&json);
            "the result is printed above, as JSON".into()
        }
    })
}
