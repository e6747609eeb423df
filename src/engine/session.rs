//! Prepares runs one after another, and keeps what one leaves for the next.

use std::sync::Arc;

use super::coordinator::TurnLength;
use super::prefill::Prefilled;
use super::prepared::{ActiveRun, PreparedRun};
use super::private_server::PrivateServer;
use super::{assemble, failure, set_up};
use crate::error::{Error, Result};
use crate::generator::{GroupContext, machine};
use crate::plan::{Plan, Source};
use crate::results::progress::announce;
use crate::results::{Observer, Phase, Run, Status};
use crate::system::Interrupt;
use crate::target::spawn::Spawned;
use crate::target::{probe, tls};
use crate::workload::{Hints, Program};

/// Reuses a private server and prefilled keys for as long as successive plans ask for the same
/// ones.
pub struct Session {
    interrupt: Interrupt,
    private_server: Option<PrivateServer>,
    prefilled: Prefilled,
    /// Only the first run waits for its appointed start.
    has_started: bool,
}

impl Session {
    pub fn new(interrupt: Interrupt) -> Session {
        Session {
            interrupt,
            private_server: None,
            prefilled: Prefilled::default(),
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
        plan.validate()?;
        let mut run = Run {
            environment: machine::describe(),
            ..Run::of(plan)
        };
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
            run.status = Status::Interrupted;
            run.failure = None;
        }
        if let Some(death) = self.private_server.as_mut().and_then(PrivateServer::death) {
            run.notes.push(death);
            self.private_server = None;
        }
        run.note_expected_warnings();
        assemble::scrub(&mut run, &secrets);
        run
    }

    pub(super) fn spawned(&self) -> Option<&Spawned> {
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
            server.fill_in(&mut plan.target);
            server.fill_in(&mut run.plan.target);
        }
        if std::mem::replace(&mut self.has_started, true) {
            plan.load.start_at = None;
        }

        let mut program = Program::compile(&plan, &Hints::new())?;
        if let Some(command) = &program.unsupported {
            failure::mark_unsupported(run, &format!("memcached has no {command}"));
            return Ok(None);
        }
        let surveyed = plan.clone();
        let (topology, answers_ping) = self.interrupt.race(move || probe::survey(&surveyed))?;
        if let Some(hints) = set_up::ask_about_keys(&plan, &program, &topology) {
            program = Program::compile(&plan, &hints)?;
        }
        let tls = tls::configure(&plan.target)?;
        let mut main = GroupContext::new(plan, program, tls, topology);
        main.answers_ping = answers_ping;
        let main = Arc::new(main);

        let (context, interrupt) = (main.clone(), self.interrupt.clone());
        self.interrupt
            .race(move || set_up::send(&context, &interrupt))?;
        self.prefilled
            .write_for(&main, run, &self.interrupt, observer)?;
        set_up::await_replicas(&main, &self.interrupt)?;
        if self.interrupt.signal().is_some() {
            return Ok(None);
        }

        let groups = main
            .plan
            .groups()
            .into_iter()
            .map(|group| match group.source {
                Source::Templates => main.clone(),
                Source::Subscription => Arc::new(main.beside(group, main.program.subscription())),
            });
        ActiveRun::new(groups.collect(), self.interrupt.clone(), run).map(Some)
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
                PrivateServer::start(plan, &self.interrupt)?
            }
        };
        Ok(self.private_server.insert(server))
    }
}
