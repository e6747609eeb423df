//! What the threads of one run, and of one group, have in common.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock};

use super::Pass;
use crate::plan::{Generator, Group, Plan, Replies, Source};
use crate::results::totals::{Row, Totals};
use crate::system::clock::RunClock;
use crate::target::Servers;
use crate::target::tls::Tls;
use crate::target::topology::Topology;
use crate::workload::Program;

#[derive(Default)]
pub struct RunContext {
    pub clock: Arc<RunClock>,
    is_stopped: AtomicBool,
    published: PerPass<OnceLock<u64>>,
}

impl RunContext {
    /// Asks every generator to drain briefly and finish.
    pub fn stop(&self) {
        self.is_stopped.store(true, Relaxed);
    }

    pub fn is_stopped(&self) -> bool {
        self.is_stopped.load(Relaxed)
    }

    /// How many messages the servers took for subscribers. It is set when the publishers have finished.
    pub fn published(&self, pass: &Pass) -> &OnceLock<u64> {
        self.published.of(pass)
    }
}

#[derive(Default)]
struct PerPass<T> {
    warmup: T,
    measured: T,
}

impl<T> PerPass<T> {
    fn of(&self, pass: &Pass) -> &T {
        if pass.is_warmup {
            &self.warmup
        } else {
            &self.measured
        }
    }
}

/// What a group's threads share. Nothing here is written once per request.
pub struct GroupContext {
    pub plan: Arc<Plan>,
    pub group: Group,
    /// The group's source, compiled.
    pub program: Program,
    pub servers: Arc<Servers>,
    pub run: Arc<RunContext>,
    /// Whether the target answered the probe.
    pub answers_ping: bool,
    next_ticket: PerPass<AtomicU64>,
    has_had_reply: AtomicBool,
    has_succeeded: AtomicBool,
}

impl GroupContext {
    /// For the plan's first group, in a new run.
    pub fn new(plan: Plan, program: Program, tls: Option<Tls>, topology: Topology) -> GroupContext {
        GroupContext {
            group: plan.main_group(),
            servers: Arc::new(Servers::new(plan.target.clone(), tls, topology)),
            plan: Arc::new(plan),
            program,
            run: Arc::default(),
            answers_ping: false,
            next_ticket: PerPass::default(),
            has_had_reply: AtomicBool::new(false),
            has_succeeded: AtomicBool::new(false),
        }
    }

    /// For another group of the same run.
    pub fn beside(&self, group: Group, program: Program) -> GroupContext {
        GroupContext {
            plan: self.plan.clone(),
            group,
            program,
            servers: self.servers.clone(),
            run: self.run.clone(),
            answers_ping: self.answers_ping,
            next_ticket: PerPass::default(),
            has_had_reply: AtomicBool::new(false),
            has_succeeded: AtomicBool::new(false),
        }
    }

    pub fn topology(&self) -> Arc<Topology> {
        self.servers.topology()
    }

    /// The nodes that the group connects to from the start.
    pub fn nodes(&self) -> Vec<usize> {
        match self.group.source {
            Source::Templates => self
                .topology()
                .loaded(&self.program, self.plan.target.read_from),
            Source::Subscription => self.topology().primaries(),
        }
    }

    /// The counter from which workers claim tickets.
    pub fn next_ticket(&self, pass: &Pass) -> &AtomicU64 {
        self.next_ticket.of(pass)
    }

    #[inline]
    pub fn note_reply(&self) {
        // Reading first keeps the threads from passing the cache line around.
        if !self.has_had_reply() {
            self.has_had_reply.store(true, Relaxed);
        }
    }

    #[inline]
    pub fn has_had_reply(&self) -> bool {
        self.has_had_reply.load(Relaxed)
    }

    #[inline]
    pub fn note_success(&self) {
        if !self.has_succeeded() {
            self.has_succeeded.store(true, Relaxed);
        }
    }

    #[inline]
    pub fn has_succeeded(&self) -> bool {
        self.has_succeeded.load(Relaxed)
    }

    /// The group's totals before it has sent anything: its rows, and which figures it can know.
    pub fn empty_totals(&self) -> Totals {
        let (group, program) = (&self.group, &self.program);
        let tells_hits =
            group.source.sends() && group.load.replies != Replies::Drop && program.tells_hits();
        // A client library does its own I/O, so its bytes cannot be counted.
        let counts_bytes = group.generator == Generator::Native;
        let rows = program.rows.iter().map(|row| {
            Row::empty(
                self.plan.redact(&row.name),
                tells_hits && row.tells_hits,
                counts_bytes,
            )
        });
        let mut totals = Totals::empty(rows.collect(), tells_hits, counts_bytes);
        totals.is_paced = group.schedule.is_paced();
        totals.step_replies = vec![0; program.commands.len()];
        totals
    }
}
