//! Surveys a plan's target and compiles its groups, which gives the state that their threads share.

use std::sync::Arc;

use super::consumers;
use super::inputs::Inputs;
use super::key_hints::ask_about_keys;
use crate::error::{Error, Result};
use crate::generator::{GroupContext, Inbox, RunContext};
use crate::plan::{Plan, ReadFrom};
use crate::target::topology::Topology;
use crate::target::{probe, tls};
use crate::workload::{Hints, Program};

/// The contexts of one run.
#[derive(Clone)]
pub struct Contexts {
    pub run: Arc<RunContext>,
    /// Each of the plan's groups, followed by its companion if it has one.
    pub all: Vec<Arc<GroupContext>>,
}

/// Compiles each group's source, without asking a server about commands that we do not know.
pub fn compile(plan: &Plan, inputs: &Inputs) -> Result<Vec<Program>> {
    let compile = |group| Program::compile(&group, &Hints::new(), &inputs.datasets);
    plan.group_plans().map(compile).collect()
}

impl Contexts {
    /// Probes the target, and builds the contexts. `programs` has each group's source, as [`compile`] gives it.
    pub fn survey(mut plan: Plan, mut programs: Vec<Program>, inputs: &Inputs) -> Result<Contexts> {
        let (topology, answers_ping) = probe_with_any_login(&mut plan)?;
        for (group, program) in plan.group_plans().zip(&mut programs) {
            if let Some(hints) = ask_about_keys(&group.target, program, &topology) {
                *program = Program::compile(&group, &hints, &inputs.datasets)?;
            }
        }
        let tls = tls::configure(&plan.target)?;
        let mut run = RunContext::new(plan, tls, topology);
        run.answers_ping = answers_ping;
        Contexts::new(run, programs, inputs)
    }

    pub fn new(mut run: RunContext, programs: Vec<Program>, inputs: &Inputs) -> Result<Contexts> {
        run.needs_tags |= run.plan.has_replay() || programs.iter().any(|it| it.needs_tags);
        let run = Arc::new(run);
        let teams = consumers::teams(&run.plan, &programs)?;
        let inboxes: Vec<_> = teams
            .iter()
            .map(|team| Inbox::fed_by(team.producers.clone()))
            .collect();
        let mut all = Vec::new();
        for (index, mut program) in programs.into_iter().enumerate() {
            program.needs_tags = run.needs_tags;
            let mut context = GroupContext::new(run.clone(), index, program, &inputs.recordings)?;
            if let Some(team) = teams.iter().position(|it| it.consumers.contains(&index)) {
                context.inbox = inboxes[team].clone();
            }
            let companion = context.companion(&inputs.datasets)?;
            all.push(Arc::new(context));
            all.extend(companion.map(Arc::new));
        }
        Ok(Contexts { run, all })
    }

    /// The plan's groups in their order, without their companions.
    pub fn groups(&self) -> impl Iterator<Item = &Arc<GroupContext>> {
        self.all.iter().filter(|context| context.is_in_ledger())
    }

    /// The nodes that should take load from any of the run's groups.
    pub fn nodes(&self) -> Vec<usize> {
        if !self.run.plan.has_named_groups() {
            self.all[0].nodes()
        } else if self.run.servers.target.read_from == ReadFrom::Primary {
            self.run.topology().primaries()
        } else {
            self.run.topology().members()
        }
    }
}

/// Finds the target's nodes, and says whether the target answered. If the probe fails and the plan has no password, the
/// plan takes the login of a group that has one.
fn probe_with_any_login(plan: &mut Plan) -> Result<(Topology, bool)> {
    let probe = |plan: &Plan| {
        probe::survey(&Plan {
            target: plan.surveyed_target(),
            ..plan.clone()
        })
    };
    let mut logins = plan.groups.iter().flat_map(|group| &group.login);
    let lender = logins.find(|login| login.password.is_some());
    match (probe(plan), lender) {
        (Err(Error::Failed(_)), Some(lender)) if plan.target.password.is_none() => {
            plan.target.user = lender.user.clone();
            plan.target.password = lender.password.clone();
            probe(plan)
        }
        (outcome, _) => outcome,
    }
}
