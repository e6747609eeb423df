//! The threads that send load, and the few messages between them and the coordinator.

use std::collections::BTreeMap;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::JoinHandle;
use std::time::Duration;

use super::{Ending, Outcome, Pass, Slice};
use crate::error::{Result, failed};
use crate::plan::Span;
use crate::plan::setting::THREADS;
use crate::results::{Latencies, Warning};
use crate::system::clock::Instant;

/// The body of a generator's thread. It connects and reports `Connected`. For each turn that it is given,
/// it then reports slices in order, and `Resting` or `Finished`. It ends when no more turns can come.
pub type LoadThread = Box<dyn FnOnce(Mailbox) + Send>;

/// A stretch of a pass. A pass that shares the machine with no other has one turn, which never ends.
#[derive(Debug, Clone, Copy)]
pub struct Turn {
    /// The pass that begins with this turn, if the turn is its first.
    pub begins: Option<Pass>,
    pub until: Instant,
    /// The turn goes on past `until`, until it has lasted this many times an operation's latency.
    pub latencies: u64,
    /// Whether the pass ends now, as a warm-up does once its figures have settled.
    pub ends_pass: bool,
    /// How long the turn's lead-in lasts: its start, in which latency is not yet steady.
    pub lead_in: Span,
    /// How much longer the pass is to last than it was to before this turn.
    pub lengthens_pass: Span,
}

impl Turn {
    /// How often a generator looks whether a turn that went on past its time can end.
    pub const REVIEW_PERIOD: Span = Span::MILLISECOND;

    /// Whether the turn must go on. `latency` is the latency of the latest operation, if one has been answered.
    pub fn is_too_short(&self, lasted: Span, latency: Option<Span>) -> bool {
        self.latencies > 0 && latency.is_none_or(|latency| lasted < latency * self.latencies)
    }

    /// A turn within a pass, which ends at this time whatever the latency.
    pub fn until(until: Instant) -> Turn {
        Turn {
            begins: None,
            until,
            latencies: 0,
            ends_pass: false,
            lead_in: Span::ZERO,
            lengthens_pass: Span::ZERO,
        }
    }
}

pub enum ThreadReport {
    Connected(Box<Connected>),
    Slice(Slice),
    /// The thread's turn is over, and the last reply came at this time.
    Resting(Instant),
    Finished(Box<Finished>),
    /// The thread has ended, perhaps by a panic.
    Gone,
}

#[derive(Debug, Default)]
pub struct Connected {
    /// The driver, or a client library's runtime.
    pub io: String,
    pub threads: u32,
    pub connections: u32,
    pub library: BTreeMap<String, String>,
    /// The kernel's ids of the threads that send and read.
    pub thread_ids: Vec<u32>,
}

#[derive(Debug, Default)]
pub struct Finished {
    pub outcome: Outcome,
    /// For each of the generator's threads, the percentage of a core that it used while busy.
    pub cpu_percent: Vec<f64>,
    /// The percentage of the busy time in which a thread was ready to run and had no core.
    pub starved_percent: Option<f64>,
    /// Whether the kernel was asked for timestamps and gave none, as in some sandboxes.
    pub lacked_timestamps: bool,
    /// How long after they were due a simulated network handed replies over.
    pub network_lateness: Latencies,
    /// The CPU time of the thread that relayed a client library's connections through a simulated network.
    pub relay_cpu_time: Option<Span>,
    pub warnings: Vec<Warning>,
    pub notes: Vec<String>,
}

impl Finished {
    pub fn early(ending: Ending) -> Finished {
        Finished {
            outcome: Outcome {
                ending: Some(ending),
                ..Outcome::default()
            },
            ..Finished::default()
        }
    }
}

/// A load thread's end of its channels to the coordinator.
pub struct Mailbox {
    thread: usize,
    pub turns: Receiver<Turn>,
    reports: Sender<(usize, ThreadReport)>,
}

impl Mailbox {
    pub fn report(&self, report: ThreadReport) {
        // Sending fails only if the coordinator has given up.
        let _ = self.reports.send((self.thread, report));
    }

    pub fn fail(&self, ending: Ending) {
        self.report(ThreadReport::Finished(Box::new(Finished::early(ending))));
    }
}

impl Drop for Mailbox {
    fn drop(&mut self) {
        self.report(ThreadReport::Gone);
    }
}

/// The coordinator's end of the channels. Dropping it ends the threads and waits for them.
pub struct LoadThreads {
    turns: Vec<Sender<Turn>>,
    reports: Receiver<(usize, ThreadReport)>,
    to_self: Sender<(usize, ThreadReport)>,
    handles: Vec<JoinHandle<()>>,
}

impl LoadThreads {
    pub fn start(bodies: Vec<LoadThread>) -> Result<LoadThreads> {
        let (to_self, reports) = channel();
        let mut threads = LoadThreads {
            turns: Vec::new(),
            reports,
            to_self,
            handles: Vec::new(),
        };
        for (thread, body) in bodies.into_iter().enumerate() {
            let (to_thread, turns) = channel();
            let mailbox = Mailbox {
                thread,
                turns,
                reports: threads.to_self.clone(),
            };
            let handle = std::thread::Builder::new()
                .name(format!("load-{thread}"))
                .spawn(move || body(mailbox))
                .map_err(|cause| failed!("cannot start a thread ({cause}); lower {THREADS}"))?;
            threads.handles.push(handle);
            threads.turns.push(to_thread);
        }
        Ok(threads)
    }

    pub fn give_turn(&self, thread: usize, turn: Turn) {
        // A thread that has ended is reported again, so that nobody waits for it.
        if self.turns[thread].send(turn).is_err() {
            let _ = self.to_self.send((thread, ThreadReport::Gone));
        }
    }

    /// The next report with its thread, if one comes in time.
    pub fn next_report(&self, timeout: Duration) -> Option<(usize, ThreadReport)> {
        self.reports.recv_timeout(timeout).ok()
    }
}

impl Drop for LoadThreads {
    fn drop(&mut self) {
        self.turns.clear();
        for handle in self.handles.drain(..) {
            // A panic was already reported as `Gone`.
            let _ = handle.join();
        }
    }
}
