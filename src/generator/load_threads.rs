//! The threads that send load, and the few messages between them and the coordinator.

use std::collections::BTreeMap;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::thread::JoinHandle;
use std::time::Duration;

use super::{Ending, Outcome, Pass, Slice};
use crate::error::{Error, Result};
use crate::results::Warning;

/// A generator's thread. It connects and reports `Finished`. Then, for each pass that it is given, it
/// reports slices in order, and `Finished` again. It ends when no more passes can come.
pub type Generator = Box<dyn FnOnce(Mailbox) + Send>;

pub enum Report {
    Slice(Box<Slice>),
    Finished(Box<Finished>),
}

#[derive(Debug, Default)]
pub struct Finished {
    pub outcome: Outcome,
    /// For each of the generator's threads, the percentage of a core that it used while busy.
    pub cpu_percent: Vec<f64>,
    /// The percentage of that time in which a thread was ready to run and had no core.
    pub starved_percent: Option<f64>,
    /// Read from the report that follows the measured pass.
    pub warnings: Vec<Warning>,
    pub notes: Vec<String>,
    /// These four are read from the report that follows connecting.
    pub io: String,
    pub threads: u32,
    pub connections: u32,
    pub library: BTreeMap<String, String>,
}

pub struct Mailbox {
    generator: usize,
    pub passes: Receiver<Pass>,
    reports: Sender<(usize, Option<Report>)>,
}

impl Mailbox {
    pub fn report(&self, report: Report) {
        // Nobody is left to hear it only if the coordinator has given up.
        let _ = self.reports.send((self.generator, Some(report)));
    }

    pub fn fail(&self, cause: String) {
        let outcome = Outcome { ending: Some(Ending::Failed(cause)), ..Outcome::default() };
        self.report(Report::Finished(Box::new(Finished { outcome, ..Finished::default() })));
    }
}

/// Says that the generator is gone, also if it panicked, so that nobody waits for it.
impl Drop for Mailbox {
    fn drop(&mut self) {
        let _ = self.reports.send((self.generator, None));
    }
}

pub struct LoadThreads {
    passes: Vec<Sender<Pass>>,
    reports: Receiver<(usize, Option<Report>)>,
    threads: Vec<JoinHandle<()>>,
}

impl LoadThreads {
    pub fn start(generators: Vec<Generator>) -> Result<LoadThreads> {
        let (to_coordinator, reports) = channel();
        let mut load_threads = LoadThreads { passes: Vec::new(), reports, threads: Vec::new() };
        for (generator, body) in generators.into_iter().enumerate() {
            let (to_generator, passes) = channel();
            let mailbox = Mailbox { generator, passes, reports: to_coordinator.clone() };
            let thread =
                std::thread::Builder::new().name(format!("load-{generator}")).spawn(move || body(mailbox));
            load_threads.threads.push(thread.map_err(|cause| {
                Error::Failed(format!("cannot start a thread ({cause}); lower --threads"))
            })?);
            load_threads.passes.push(to_generator);
        }
        Ok(load_threads)
    }

    pub fn size(&self) -> usize {
        self.passes.len()
    }

    pub fn begin(&self, pass: Pass) {
        self.passes.iter().for_each(|generator| _ = generator.send(pass));
    }

    /// The next report, if one comes in time. A generator that is gone has `None`.
    pub fn hear(&self, patience: Duration) -> Result<(usize, Option<Report>), RecvTimeoutError> {
        self.reports.recv_timeout(patience)
    }
}

impl Drop for LoadThreads {
    fn drop(&mut self) {
        self.passes.clear();
        self.threads.drain(..).for_each(|thread| drop(thread.join()));
    }
}
