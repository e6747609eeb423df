//! Turns a plan into a run: connect, prefill, warm up, measure, drain, and judge what was measured.

mod assemble;
mod coordinator;
mod events;
mod prepare;
mod side_commands;
#[cfg(test)]
mod simulation;
mod timeline;
mod unsupported;

use std::sync::Arc;

use crate::analysis;
use crate::analysis::gate;
use crate::error::{Error, Result};
use crate::generator::Ending;
use crate::generator::RunContext;
use crate::generator::machine;
use crate::plan::{Address, Layout, Plan, Target};
use crate::results::{Code, Latencies, Observer, Phase, Run, Status, Warning};
use crate::server::{self, Server};
use crate::system::Interrupt;
use crate::target::spawn::Spawned;
use crate::target::watch::Watch;
use crate::target::{probe, spawn, tls};
use crate::workload::prefill::{self, Prefill};
use crate::workload::{Hints, Program};
use coordinator::Coordinator;

/// Refuses a plan that cannot run. It starts nothing and sends nothing.
pub fn check(plan: &Plan) -> Result<()> {
    plan.validate()?;
    spawn::check(&plan.target)?;
    machine::check_cpus(&plan.load.cpus)?;
    tls::configure(&plan.target)?;
    Program::compile(plan, &Hints::new())?;
    prefill::plans(plan).map(drop)
}

/// If one run needs its shards to place keys by hash tag, every run on those shards does, so that each
/// finds what another wrote.
pub fn place_keys_alike(plans: &mut [Plan]) {
    let mut tagged = Vec::new();
    for plan in plans.iter().filter(|plan| plan.target.layout == Layout::Shards) {
        if !tagged.contains(&plan.target.addresses)
            && Program::compile(plan, &Hints::new()).is_ok_and(|program| program.needs_tags)
        {
            tagged.push(plan.target.addresses.clone());
        }
    }
    plans.iter_mut().for_each(|plan| plan.target.places_by_tag = tagged.contains(&plan.target.addresses));
}

enum Private {
    Embedded(Server),
    Spawned(Spawned),
}

/// Runs plans one after another. It keeps a private server for as long as they ask for the same one.
pub struct Session {
    interrupt: Interrupt,
    private: Option<(Target, usize, Private)>,
    prefilled: Vec<Prefill>,
    /// Only the first run waits for `--start-at`.
    has_started: bool,
}

impl Session {
    pub fn new(interrupt: Interrupt) -> Session {
        Session { interrupt, private: None, prefilled: Vec::new(), has_started: false }
    }

    /// An error means that the plan was refused. Any other failure is in the run.
    pub fn run(&mut self, plan: &Plan, observer: &mut dyn Observer) -> Result<Run> {
        plan.validate()?;
        let saved = plan.redacted();
        let mut run =
            Run { name: saved.name.clone(), plan: saved, environment: machine::describe(), ..Run::default() };
        match self.attempt(plan, &mut run, observer) {
            Ok(()) => {}
            Err(Error::Failed(cause)) => (run.status, run.failure) = (Status::Failed, Some(cause)),
            Err(refusal) => return Err(refusal),
        }
        if self.interrupt.signal().is_some() {
            (run.status, run.failure) = (Status::Interrupted, None);
        }
        if let Some((.., Private::Spawned(spawned))) = &mut self.private
            && let Some(death) = spawned.death()
        {
            run.notes.push(death);
            self.private = None;
        }
        assemble::scrub(&mut run, &plan.secrets());
        Ok(run)
    }

    fn attempt(&mut self, plan: &Plan, run: &mut Run, observer: &mut dyn Observer) -> Result<()> {
        coordinator::announce(plan, Phase::Connect, observer);
        let mut plan = plan.clone();
        self.start_private_server(&mut plan)?;
        run.plan.target.addresses.clone_from(&plan.target.addresses);
        (run.plan.target.layout, run.plan.target.protocol) =
            (plan.target.layout.clone(), plan.target.protocol);
        if std::mem::replace(&mut self.has_started, true) {
            plan.load.start_at = None;
        }
        let mut program = Program::compile(&plan, &Hints::new())?;
        if let Some(command) = &program.unsupported {
            return unsupported(run, &format!("memcached has no {command}"));
        }
        let surveyed = plan.clone();
        let (topology, is_responsive) = self.interrupt.race(move || probe::survey(&surveyed))?;
        if let Some(hints) = prepare::ask_about_keys(&plan, &program, &topology) {
            program = Program::compile(&plan, &hints)?;
        }
        let mut context = RunContext::new(plan.clone(), program, tls::configure(&plan.target)?, topology);
        context.answers_ping = is_responsive;
        let context = Arc::new(context);
        let (prepared, interrupt) = (context.clone(), self.interrupt.clone());
        self.interrupt.race(move || prepare::set_up(&prepared, &interrupt))?;
        self.prefill(&context, run, observer)?;
        if self.interrupt.signal().is_some() {
            return Ok(());
        }

        let mut coordinator = Coordinator::connect(context.clone(), &self.interrupt, observer)?;
        coordinator.describe(run);
        let ending = assemble::fill(run, &context, coordinator.measure());
        let is_sentinel =
            run.environment.server.as_ref().is_some_and(|it| it.mode.as_deref() == Some("sentinel"));
        match ending {
            None => Ok(()),
            Some(Ending::Unsupported(_)) if is_sentinel => Err(Error::Failed(format!(
                "{} is a Sentinel; add --sentinel NAME to load the primary that it watches",
                plan.target.address()
            ))),
            Some(Ending::Unsupported(cause)) => unsupported(run, &cause),
            Some(Ending::HungUp(cause)) if is_responsive && unsupported::lacks_builtin(&context) => {
                unsupported(run, &cause)
            }
            Some(Ending::HungUp(cause)) => Err(Error::Failed(format!(
                "{cause}; a server does that with a request past its size limit, and a proxy with a command that it lacks"
            ))),
            Some(Ending::Failed(cause)) => Err(Error::Failed(cause)),
        }
    }

    fn start_private_server(&mut self, plan: &mut Plan) -> Result<()> {
        let target = &mut plan.target;
        if target.embedded.is_none() && target.spawn.is_none() {
            return Ok(());
        }
        // Only the null server makes values up.
        let value_size = target
            .embedded
            .filter(|&kind| kind == crate::plan::Embedded::Null)
            .map_or(0, |_| plan.workload.sizes.mean() as usize);
        let is_same = |(running, size, _): &(Target, usize, Private)| {
            (running.embedded, &running.spawn, &running.layout, running.tls.is_some(), *size)
                == (target.embedded, &target.spawn, &target.layout, target.tls.is_some(), value_size)
        };
        let running = match self.private.take().filter(is_same) {
            Some(running) => running,
            None => {
                self.prefilled.clear();
                let server = match target.embedded {
                    Some(kind) => Private::Embedded(Server::start(server::Config {
                        kind,
                        address: Address::tcp("127.0.0.1", 0),
                        value_size,
                    })?),
                    None => {
                        let is_interrupted = || self.interrupt.signal().is_some();
                        Private::Spawned(Spawned::start_within(
                            target,
                            plan.load.timeout.as_duration(),
                            &is_interrupted,
                        )?)
                    }
                };
                (target.clone(), value_size, server)
            }
        };
        match &self.private.insert(running).2 {
            Private::Embedded(server) => target.addresses = vec![server.address()],
            Private::Spawned(spawned) => {
                target.addresses = spawned.addresses();
                target.protocol = spawned.protocol().unwrap_or(target.protocol);
            }
        }
        if target.addresses.len() > 1 && target.layout == Layout::Single {
            target.layout = Layout::Shards;
        }
        Ok(())
    }

    fn prefill(
        &mut self,
        context: &Arc<RunContext>,
        run: &mut Run,
        observer: &mut dyn Observer,
    ) -> Result<()> {
        let workload = &context.plan.workload;
        if workload.flush || !workload.setup.is_empty() {
            self.prefilled.clear();
        }
        let mut keys = 0;
        let mut prefills = prefill::plans(&context.plan)?;
        // Another prefill may write the same keys in another way.
        if prefills.iter().any(|prefill| !self.prefilled.contains(prefill)) {
            self.prefilled.clear();
        } else {
            prefills.clear();
        }
        let mut watch = Watch::new(context.servers.clone());
        let before = if prefills.is_empty() { Vec::new() } else { watch.snapshot() };
        for prefill in prefills.into_iter().take_while(|_| self.interrupt.signal().is_none()) {
            let mut program = Program::compile(&prefill.plan, &Hints::new())?;
            program.needs_tags = context.program.needs_tags;
            let topology = (*context.topology()).clone();
            let writer = Arc::new(RunContext::new(
                prefill.plan.clone(),
                program,
                context.servers.tls.clone(),
                topology,
            ));
            keys +=
                Coordinator::connect(writer, &self.interrupt, observer)?.prefill(&prefill, &context.plan)?;
            // Keys that expire may be gone by the next run.
            self.prefilled.extend(workload.expiry.is_none().then_some(prefill));
        }
        if keys > 0 {
            run.notes.push(format!(
                "Prefilled {} {}.",
                crate::plan::units::grouped(keys),
                if keys == 1 { "key" } else { "keys" }
            ));
            if let Some(warning) = analysis::prefill_evicted(keys, context, &before, &watch.snapshot()) {
                run.warnings.push(warning);
                self.prefilled.clear();
            }
        }
        // What this run changes, the next must write again.
        if !workload.events.is_empty() || context.program.may_write() {
            self.prefilled.clear();
        }
        prepare::await_replicas(context, &self.interrupt)
    }
}

/// Marks a built-in test that the target cannot run. Its refusals are no measurement.
fn unsupported(run: &mut Run, cause: &str) -> Result<()> {
    let message = format!("the target does not support the test {}: {cause}", run.name);
    *run = Run {
        name: std::mem::take(&mut run.name),
        plan: std::mem::take(&mut run.plan),
        environment: std::mem::take(&mut run.environment),
        unsupported: true,
        warnings: vec![Warning::new(
            Code::Unsupported,
            format!("{message}; leave it out of --tests, or use a server that has it"),
        )],
        ..Run::default()
    };
    let unmeasured = |requirement| gate::check(requirement, run, &Latencies::default());
    run.requirements = run.plan.requirements.iter().map(unmeasured).collect();
    Err(Error::Failed(message))
}
