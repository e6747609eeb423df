//! The threads that send load, and the few messages between them and the conductor.

use std::collections::BTreeMap;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::thread::JoinHandle;
use std::time::Duration;

use super::{Ending, Outcome, Pass, Slice};
use crate::error::{Error, Result};
use crate::results::Warning;

/// A member's thread. It connects and reports `Settled`. Then, for each pass that it is given, it
/// reports slices in order, and `Settled` again. It ends when no more passes can come.
pub type Member = Box<dyn FnOnce(Post) + Send>;

pub enum Report {
    Slice(Box<Slice>),
    Settled(Box<Settled>),
}

#[derive(Debug, Default)]
pub struct Settled {
    pub outcome: Outcome,
    /// For each of the member's threads, the percentage of a core that it used while busy.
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

pub struct Post {
    member: usize,
    pub passes: Receiver<Pass>,
    reports: Sender<(usize, Option<Report>)>,
}

impl Post {
    pub fn report(&self, report: Report) {
        // Nobody is left to hear it only if the conductor has given up.
        let _ = self.reports.send((self.member, Some(report)));
    }

    pub fn fail(&self, cause: String) {
        let outcome = Outcome { ending: Some(Ending::Failed(cause)), ..Outcome::default() };
        self.report(Report::Settled(Box::new(Settled { outcome, ..Settled::default() })));
    }
}

/// Says that the member is gone, also if it panicked, so that nobody waits for it.
impl Drop for Post {
    fn drop(&mut self) {
        let _ = self.reports.send((self.member, None));
    }
}

pub struct Crew {
    passes: Vec<Sender<Pass>>,
    reports: Receiver<(usize, Option<Report>)>,
    threads: Vec<JoinHandle<()>>,
}

impl Crew {
    pub fn start(members: Vec<Member>) -> Result<Crew> {
        let (to_conductor, reports) = channel();
        let mut crew = Crew { passes: Vec::new(), reports, threads: Vec::new() };
        for (member, body) in members.into_iter().enumerate() {
            let (to_member, passes) = channel();
            let post = Post { member, passes, reports: to_conductor.clone() };
            let thread = std::thread::Builder::new().name(format!("load-{member}")).spawn(move || body(post));
            crew.threads.push(thread.map_err(|cause| {
                Error::Failed(format!("cannot start a thread ({cause}); lower --threads"))
            })?);
            crew.passes.push(to_member);
        }
        Ok(crew)
    }

    pub fn size(&self) -> usize {
        self.passes.len()
    }

    pub fn begin(&self, pass: Pass) {
        self.passes.iter().for_each(|member| _ = member.send(pass));
    }

    /// The next report, if one comes in time. A member that is gone has `None`.
    pub fn hear(&self, patience: Duration) -> Result<(usize, Option<Report>), RecvTimeoutError> {
        self.reports.recv_timeout(patience)
    }
}

impl Drop for Crew {
    fn drop(&mut self) {
        self.passes.clear();
        self.threads.drain(..).for_each(|thread| drop(thread.join()));
    }
}
