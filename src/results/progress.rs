//! A run as it unfolds, for the live view and for metrics.

use super::{Latencies, Ledger};
use crate::choices;
use crate::plan::{Group, Plan};

choices!(Phase {
    Connect = "connect",
    /// Finding the true neighbours of the queries.
    Neighbours = "neighbours",
    /// Reading a snapshot, and giving its data to the servers.
    Snapshot = "snapshot",
    Prefill = "prefill",
    /// Holding for `--start-at`.
    Wait = "wait",
    Warmup = "warm-up",
    Measure = "measure",
    /// Playing a recording untimed, to compare replies.
    Check = "check",
});

/// A report on a run that is under way. Its figures count from the start of the current phase.
#[derive(Debug, Clone, Copy)]
pub struct Progress<'a> {
    pub plan: &'a Plan,
    /// The group that the figures are of. It is `None` for the total of named groups.
    pub group: Option<&'a Group>,
    pub phase: Phase,
    pub seconds: f64,
    /// How much of the phase is done, from 0 to 1, if it has an end.
    pub fraction: Option<f64>,
    pub ledger: &'a Ledger,
    pub latencies: &'a Latencies,
    /// The successes since the previous report, and how long ago that was.
    pub recent: &'a Latencies,
    pub recent_seconds: f64,
    /// The progress of each named group, if these figures are their total.
    pub groups: &'a [Progress<'a>],
}

impl Progress<'_> {
    /// The name of the named group that the figures are of, or else that of the run.
    pub fn name(&self) -> &str {
        match self.group {
            Some(group) if self.plan.has_named_groups() => &group.name,
            _ => &self.plan.name,
        }
    }
}

/// Receives a report at the start of each phase, about four times a second within it, and at its end. It is called off
/// the load threads, so watching a run does not change it.
pub trait Observer {
    fn observe(&mut self, progress: &Progress);
}

/// Tells an observer that a phase begins.
pub fn announce(plan: &Plan, phase: Phase, observer: &mut dyn Observer) {
    let (ledger, none) = (&Ledger::default(), &Latencies::default());
    observer.observe(&Progress {
        plan,
        group: plan.unnamed_group(),
        phase,
        seconds: 0.0,
        fraction: None,
        ledger,
        latencies: none,
        recent: none,
        recent_seconds: 0.0,
        groups: &[],
    });
}

impl Observer for () {
    fn observe(&mut self, _: &Progress) {}
}

impl<A: Observer, B: Observer> Observer for (A, B) {
    fn observe(&mut self, progress: &Progress) {
        self.0.observe(progress);
        self.1.observe(progress);
    }
}

impl<T: Observer> Observer for Option<T> {
    fn observe(&mut self, progress: &Progress) {
        if let Some(observer) = self {
            observer.observe(progress);
        }
    }
}
