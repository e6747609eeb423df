//! Prepares runs one after another, and keeps what one leaves for the next.

use std::sync::Arc;

use super::coordinator::TurnLength;
use super::prefill::Prefilled;
use super::prepared::{ActiveRun, PreparedRun};
use super::private_server::PrivateServer;
use super::vector_set::{self, Built};
use super::{assemble, failure, set_up, specification};
use crate::error::{Error, Result};
use crate::generator::{GroupContext, machine};
use crate::plan::Plan;
use crate::results::progress::announce;
use crate::results::{Observer, Phase, Run, Status};
use crate::system::Interrupt;
use crate::target::spawn::Spawned;
use crate::target::topology::Topology;
use crate::target::{probe, tls};
use crate::workload::{Hints, Program};

/// Reuses a private server and prefilled keys for as long as successive plans ask for the same
/// ones.
pub struct Session {
    interrupt: Interrupt,
    private_server: Option<PrivateServer>,
    prefilled: Prefilled,
    built: Built,
    /// Only the first run waits for its appointed start.
    has_started: bool,
}

impl Session {
    pub fn new(interrupt: Interrupt) -> Session {
        Session {
            interrupt,
            private_server: None,
            prefilled: Prefilled::default(),
            built: Built::default(),
            has_started: false,
        }
    }

    /// An error means that the plan was refused. Any other failure is in the run.
    pub fn run(&mut self, plan: &Plan, observer: &mut dyn Observer) -> Result<Run> {
        let prepared = self.prepare(plan, observer)?;
        Ok(self.finish(prepared, observer))
    }

    /// Does all that comes before the load: starting, set-up, prefill and connecting.
    pub fn prepare(&mut self, plan: &Plan, observer: &mut dyn Observer) -> Result<PreparedRun> {
        let mut run = Run {
            environment: machine::describe(),
            ..Run::of(plan)
        };
        if plan.specification.is_some() {
            // It begins on a fresh server, whatever the one before it set.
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
                run.fail(cause);
                None
            }
        };
        Ok(PreparedRun::new(run, plan.secrets(), connected))
    }

    /// Runs what is left of a run that this session prepared.
    pub fn finish(&mut self, mut prepared: PreparedRun, observer: &mut dyn Observer) -> Run {
        while !prepared.is_over() {
            prepared.take_turn(TurnLength::WHOLE, observer);
        }
        let (mut run, secrets) = prepared.into_run();
        if self.interrupt.signal().is_some() {
            (run.status, run.failure) = (Status::Interrupted, None);
            for group in &mut run.groups {
                (group.status, group.failure) = (Status::Interrupted, None);
            }
        }
        let death = self.private_server.as_ref().and_then(PrivateServer::death);
        // The next run must not begin with what a fault left.
        if death.is_some() || !run.plan.drill.faults.is_empty() {
            self.private_server = None;
        }
        run.notes.extend(death);
        self.built.remember(&run);
        run.note_expected_warnings();
        assemble::scrub(&mut run, &secrets);
        run
    }

    pub(super) fn spawned(&self) -> Option<&Arc<Spawned>> {
        self.private_server.as_ref()?.spawned()
    }

    /// `None` if there is nothing to measure: the test is unsupported, or a signal came.
    fn connect(
        &mut self,
        plan: &Plan,
        run: &mut Run,
        observer: &mut dyn Observer,
    ) -> Result<Option<ActiveRun>> {
        announce(plan, Phase::Connect, observer);
        let mut plan = plan.clone();
        if plan.target.is_private() {
            let server = self.private_server(&plan)?;
            plan.edit_all(|plan| server.fill_in(&mut plan.target));
            run.plan.edit_all(|plan| server.fill_in(&mut plan.target));
            if let Some(spawned) = server.spawned() {
                run.notes.extend_from_slice(spawned.notes());
            }
        }
        if std::mem::replace(&mut self.has_started, true) {
            plan.load.start_at = None;
        }

        plan.mark(rand::random());
        let program = Program::compile(&plan, &Hints::new())?;
        if let Some(command) = &program.unsupported {
            failure::mark_unsupported(run, &format!("memcached has no {command}"));
            return Ok(None);
        }
        let (whole, mains) = self.interrupt.race(move || contexts(plan, program))?;
        let (common, each, interrupt) = (whole.clone(), mains.clone(), self.interrupt.clone());
        self.interrupt
            .race(move || set_up::send(&common, &each, &interrupt))?;
        if let Some(reason) = specification::prepare(&whole, run, &self.interrupt, observer)? {
            run.skip(reason);
            return Ok(None);
        }
        if let Some(cause) = vector_set::lack(&whole) {
            failure::mark_unsupported(run, &cause);
            return Ok(None);
        }
        self.prefilled
            .write_for(&whole, &mains, run, &self.interrupt, observer)?;
        let mut datasets = Vec::new();
        for main in &mains {
            datasets.push(self.built.prepare(main, run, &self.interrupt, observer)?);
        }
        let (timeout, is_interrupted) =
            (whole.plan.load.timeout.max(set_up::LEAST_PATIENCE), || {
                self.interrupt.signal().is_some()
            });
        if let Some(spawned) = self.spawned().filter(|_| whole.plan.target.spawn.is_some()) {
            spawned.await_sync(
                &whole.servers.target,
                timeout.as_duration(),
                &is_interrupted,
            )?;
        }
        let mut groups = Vec::new();
        for main in mains {
            set_up::await_replicas(&main, &self.interrupt)?;
            let companion = main.companion()?.map(Arc::new);
            groups.extend([main].into_iter().chain(companion));
        }
        if self.interrupt.signal().is_some() {
            return Ok(None);
        }
        let active = ActiveRun::new(
            whole,
            groups,
            self.spawned().cloned(),
            self.interrupt.clone(),
            run,
        )?;
        for (own, dataset) in run.loads_mut().iter_mut().zip(datasets) {
            own.dataset = dataset;
        }
        Ok(Some(active))
    }

    fn private_server(&mut self, plan: &Plan) -> Result<&PrivateServer> {
        // A server that does not suit this plan is stopped before a new one starts.
        let server = match self
            .private_server
            .take()
            .filter(|server| server.suits(plan))
        {
            Some(running) => running,
            None => {
                self.prefilled.forget();
                self.built = Built::default();
                PrivateServer::start(plan, &self.interrupt)?
            }
        };
        Ok(self.private_server.insert(server))
    }
}

/// Surveys the target. Returns what the run's groups have in common, and the main group of each load.
fn contexts(
    mut plan: Plan,
    program: Program,
) -> Result<(Arc<GroupContext>, Vec<Arc<GroupContext>>)> {
    let (topology, answers_ping) = survey(&mut plan)?;
    let with_hints = |plan: &Plan, program| match set_up::ask_about_keys(plan, &program, &topology)
    {
        Some(hints) => Program::compile(plan, &hints),
        None => Ok(program),
    };
    let mut program = with_hints(&plan, program)?;
    let compile = |group| with_hints(group, Program::compile(group, &Hints::new())?);
    let programs = plan
        .groups
        .iter()
        .map(compile)
        .collect::<Result<Vec<_>>>()?;
    program.needs_tags |= programs.iter().any(|own| own.needs_tags) || plan.has_replay();
    let tls = tls::configure(&plan.target)?;
    let mut whole = GroupContext::new(plan, program, tls, topology).with_recording()?;
    whole.answers_ping = answers_ping;
    let whole = Arc::new(whole);
    let named = |(place, mut program): (usize, Program)| {
        program.needs_tags = whole.program.needs_tags;
        whole
            .named_group(place, program)
            .with_recording()
            .map(Arc::new)
    };
    let mains = match programs.is_empty() {
        true => vec![whole.clone()],
        false => programs
            .into_iter()
            .enumerate()
            .map(named)
            .collect::<Result<_>>()?,
    };
    Ok((whole, mains))
}

/// If the target turns away a run that has no password, the run borrows a group's user.
fn survey(plan: &mut Plan) -> Result<(Topology, bool)> {
    let ask = |plan: &Plan| {
        probe::survey(&Plan {
            target: plan.surveyed_target(),
            ..plan.clone()
        })
    };
    let lender = plan
        .groups
        .iter()
        .map(|group| &group.target)
        .find(|own| own.password.is_some());
    match (ask(plan), lender) {
        (Err(Error::Failed(_)), Some(lender)) if plan.target.password.is_none() => {
            (plan.target.user, plan.target.password) =
                (lender.user.clone(), lender.password.clone());
            ask(plan)
        }
        (outcome, _) => outcome,
    }
}
