//! Prepares runs one after another, and keeps what one leaves for the next.

use std::sync::Arc;

use super::contexts::{self, Contexts};
use super::coordinator::TurnLength;
use super::inputs::Inputs;
use super::prepare::{Findings, NotMeasurable, Preparation, ServerContents, specification};
use super::prepared::{ActiveRun, PreparedRun};
use super::private_server::PrivateServer;
use super::{assemble, failure, profiling};
use crate::error::{Error, Result};
use crate::generator::machine;
use crate::plan::{Plan, Prepare};
use crate::results::progress::announce;
use crate::results::{Observer, Phase, Run, Status};
use crate::system::Interrupt;
use crate::target::spawn::Spawned;

/// Reuses a private server and prefilled keys for as long as successive plans ask for the same
/// ones.
pub struct Session {
    pub(super) interrupt: Interrupt,
    pub(super) inputs: Inputs,
    private_server: Option<PrivateServer>,
    contents: ServerContents,
    /// Whether a run has started. Only the first run waits for the plan's start time.
    has_started: bool,
}

impl Session {
    pub fn new(interrupt: Interrupt, inputs: Inputs) -> Session {
        Session {
            interrupt,
            inputs,
            private_server: None,
            contents: ServerContents::default(),
            has_started: false,
        }
    }

    /// Prepares and runs a plan. An error means that the plan was refused; any other failure is recorded in the `Run`.
    pub fn run(&mut self, plan: &Plan, observer: &mut dyn Observer) -> Result<Run> {
        let prepared = self.prepare(plan, observer)?;
        Ok(self.finish(prepared, observer))
    }

    /// Does all that comes before the warm-up: starting a private server, set-up, prefill and connecting.
    pub fn prepare(&mut self, plan: &Plan, observer: &mut dyn Observer) -> Result<PreparedRun> {
        let mut run = Run::of(plan);
        run.total.environment = machine::describe(plan);
        if plan.specification.is_some() {
            // A benchmark specification begins on a fresh server, whatever the one before it configured.
            self.private_server = None;
        }
        if let Some(reason) = specification::obstacle(plan) {
            run.skip(reason);
            return Ok(PreparedRun::new(run, plan.secrets(), None));
        }
        plan.validate()?;
        let connected = match self.connect(plan, &mut run, observer) {
            Ok(connected) => connected,
            Err(refusal @ Error::Usage(_)) => return Err(refusal),
            Err(cause) => {
                run.total.fail(cause);
                None
            }
        };
        Ok(PreparedRun::new(run, plan.secrets(), connected))
    }

    /// Runs what is left of a run that this session prepared.
    pub fn finish(&mut self, mut prepared: PreparedRun, observer: &mut dyn Observer) -> Run {
        while !prepared.is_over() {
            prepared.take_turn(TurnLength::ENTIRE_PASS, observer);
        }
        let (mut run, secrets) = prepared.into_run();
        if self.interrupt.signal().is_some() {
            for figures in run.all_figures_mut() {
                figures.status = Status::Interrupted;
                figures.failure = None;
            }
        }
        let death = self.death();
        // The next run must not use a server that died, or that a fault may have left frozen or demoted.
        if death.is_some() || !run.plan.drill.faults.is_empty() {
            self.private_server = None;
        }
        run.total.notes.extend(death);
        self.contents.remember_built_set(&run);
        self.contents
            .snapshot
            .take_if(|loaded| loaded.has_expiring_keys());
        run.note_expected_warnings();
        assemble::scrub(&mut run, &secrets);
        run
    }

    pub(super) fn spawned(&self) -> Option<&Arc<Spawned>> {
        self.private_server.as_ref()?.spawned()
    }

    /// Stops any spawned servers and their children, until they are thawed.
    pub(super) fn freeze(&self) {
        if let Some(spawned) = self.spawned() {
            spawned.freeze();
        }
    }

    pub(super) fn thaw(&self) {
        if let Some(spawned) = self.spawned() {
            spawned.thaw();
        }
    }

    /// Gives the plan's servers the data of its snapshot ahead of the run. Its keys then do not age while the servers of
    /// other runs are loaded.
    pub(super) fn load_ahead(&mut self, plan: &Plan, observer: &mut dyn Observer) -> Result<()> {
        match self.set_up(
            plan,
            &mut Run::default(),
            observer,
            &Prepare::is_up_to_snapshot,
        ) {
            Err(refusal @ Error::Usage(_)) => Err(refusal),
            // Any other failure comes again when the run is prepared, and is then recorded in it.
            _ => Ok(()),
        }
    }

    /// Starts any private server, and carries out the preparations that `is_wanted` picks. Gives `None` if there is nothing
    /// to measure, because the test is unsupported, or a signal came.
    pub fn set_up(
        &mut self,
        plan: &Plan,
        run: &mut Run,
        observer: &mut dyn Observer,
        is_wanted: &dyn Fn(&Prepare) -> bool,
    ) -> Result<Option<(Contexts, Findings)>> {
        announce(plan, Phase::Connect, observer);
        let mut plan = plan.clone();
        if plan.target.is_private() {
            let server = self.private_server(&plan)?;
            server.fill_in(&mut plan);
            server.fill_in(&mut run.plan);
            if let Some(spawned) = server.spawned() {
                run.total.notes.extend_from_slice(spawned.notes());
            }
        }
        plan.set_run_id(rand::random());

        let programs = contexts::compile(&plan, &self.inputs)?;
        if let Some(command) = programs.iter().find_map(|it| it.unsupported.as_ref()) {
            failure::mark_unsupported(run, &format!("memcached has no {command}"));
            return Ok(None);
        }
        let inputs = self.inputs.clone();
        let contexts = self
            .interrupt
            .race(move || Contexts::survey(plan, programs, &inputs))?;

        let spawned = self.spawned().cloned();
        // A server that an earlier run spawned may still be up, and is not this run's to prepare.
        let own_server = match contexts.run.plan.target.spawn {
            Some(_) => spawned.as_deref(),
            None => None,
        };
        profiling::check(&contexts, own_server, &self.inputs.binaries)?;
        let mut preparation = Preparation {
            contexts: &contexts,
            contents: &mut self.contents,
            spawned: own_server,
            interrupt: &self.interrupt,
            inputs: &self.inputs,
            observer,
            run,
            findings: Findings::default(),
        };
        let not_measurable = preparation.carry_out(is_wanted)?;
        let findings = preparation.findings;
        match not_measurable {
            Some(NotMeasurable::Skipped(reason)) => run.skip(reason),
            Some(NotMeasurable::Unsupported(cause)) => failure::mark_unsupported(run, &cause),
            None if self.interrupt.signal().is_some() => {}
            None => return Ok(Some((contexts, findings))),
        }
        Ok(None)
    }

    /// Describes how a spawned server died, if one has.
    pub fn death(&self) -> Option<String> {
        self.private_server.as_ref()?.death()
    }

    /// Prepares the servers and connects. Gives `None` if there is nothing to measure.
    fn connect(
        &mut self,
        plan: &Plan,
        run: &mut Run,
        observer: &mut dyn Observer,
    ) -> Result<Option<ActiveRun>> {
        let mut plan = plan.clone();
        if std::mem::replace(&mut self.has_started, true) {
            plan.start_at = None;
        }
        let Some((contexts, findings)) = self.set_up(&plan, run, observer, &|_| true)? else {
            return Ok(None);
        };
        let profiler = profiling::attach(
            &contexts,
            self.spawned().map(Arc::as_ref),
            &self.inputs.binaries,
        )?;
        let active = ActiveRun::new(
            contexts,
            profiler,
            self.spawned().cloned(),
            self.interrupt.clone(),
            run,
        )?;
        for (index, dataset) in findings.datasets.into_iter().enumerate() {
            run.group_mut(index).dataset = dataset;
        }
        Ok(Some(active))
    }

    fn private_server(&mut self, plan: &Plan) -> Result<&PrivateServer> {
        // A server that does not suit this plan is stopped before a new one starts.
        let holds_snapshot = self
            .contents
            .snapshot
            .as_ref()
            .is_some_and(|loaded| loaded.is_of(plan));
        let needs_new_data = plan.snapshot().is_some() && !holds_snapshot;
        self.private_server
            .take_if(|server| needs_new_data || !server.suits(plan));
        let server = match self.private_server.take() {
            Some(running) => running,
            None => {
                self.contents = ServerContents::default();
                PrivateServer::start(plan, &self.interrupt, &self.inputs.pipes)?
            }
        };
        Ok(self.private_server.insert(server))
    }
}
