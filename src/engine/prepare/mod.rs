//! Carries out a plan's preparations, one after another.

mod prefill;
mod replicas;
mod set_up;
mod snapshot;
pub mod specification;
pub mod vector_set;

use std::sync::Arc;

use foldhash::HashSet;

use self::snapshot::LoadedSnapshot;
use super::contexts::Contexts;
use super::inputs::Inputs;
use crate::error::Result;
use crate::generator::GroupContext;
use crate::plan::{Plan, PreparationStep, Prepare, Span};
use crate::results::dataset::DatasetResult;
use crate::results::{Observer, Run};
use crate::system::Interrupt;
use crate::target::spawn::Spawned;
use crate::workload::prefill::Prefill;

/// When a run is split into parts (processes), the others wait this long for the first part to flush and set up.
const HEAD_START: Span = Span::seconds(2);
/// The shortest timeout for a slow preparation, such as a replica's full synchronisation.
const SLOW_STEP_TIMEOUT: Span = Span::seconds(120);

/// What earlier runs are known to have left on the servers, so that a later run need not write it again.
#[derive(Default)]
pub struct ServerContents {
    prefills: Vec<Prefill>,
    pub snapshot: Option<LoadedSnapshot>,
    /// The vector sets that are complete and unchanged, each with the seconds that it took to build.
    vector_sets: Vec<(vector_set::Location, f64)>,
}

/// Why a run is not measured, although nothing failed.
pub enum NotMeasurable {
    /// The server cannot run this benchmark specification.
    Skipped(String),
    /// The server lacks what this built-in test needs.
    Unsupported(String),
}

/// The state of one run's preparation.
pub struct Preparation<'a> {
    pub contexts: &'a Contexts,
    pub contents: &'a mut ServerContents,
    pub spawned: Option<&'a Spawned>,
    pub interrupt: &'a Interrupt,
    pub inputs: &'a Inputs,
    pub observer: &'a mut dyn Observer,
    /// The run's result, to which the preparation adds notes and warnings.
    pub run: &'a mut Run,
    pub findings: Findings,
}

/// What some preparations learn for later ones, or for the result.
#[derive(Default)]
pub struct Findings {
    /// How many keys the servers held after a preload.
    preloaded_keys: Option<u64>,
    /// The ids of the snapshot's keys that did not arrive, or not whole.
    pub incomplete_keys: HashSet<u64>,
    /// The data files and vectors of each group.
    pub datasets: Vec<Option<DatasetResult>>,
}

impl<'a> Preparation<'a> {
    /// Carries out the steps that `is_wanted` picks. Stops early at a signal, or at a reason why the run cannot be
    /// measured, which it returns.
    pub fn carry_out(
        &mut self,
        is_wanted: &dyn Fn(&Prepare) -> bool,
    ) -> Result<Option<NotMeasurable>> {
        let plan = self.plan();
        if !self.is_first_part() && (plan.flushes() || plan.setup_commands().next().is_some()) {
            self.interrupt.sleep(HEAD_START);
        }
        self.check_destinations()?;
        for step in plan
            .preparation_steps()
            .into_iter()
            .filter(|step| is_wanted(&step.prepare))
        {
            if self.interrupt.signal().is_some() {
                break;
            }
            if let Some(not_measurable) = self.take_step(&step)? {
                return Ok(Some(not_measurable));
            }
        }
        // This run may change the keys, in which case the next run must prefill again.
        let may_write = self.contexts.groups().any(|it| it.program.may_write());
        if may_write || !plan.events.is_empty() {
            self.contents.prefills.clear();
            self.contents
                .snapshot
                .take_if(|loaded| !loaded.is_untouched());
        }
        Ok(None)
    }

    fn take_step(&mut self, step: &PreparationStep) -> Result<Option<NotMeasurable>> {
        let is_concerned = |group: &&Arc<GroupContext>| step.groups.contains(&group.index);
        let groups = &Vec::from_iter(self.contexts.groups().filter(is_concerned).cloned());
        match &step.prepare {
            Prepare::CheckDatabases => self.check_databases(groups)?,
            Prepare::ReadSnapshot => self.read_snapshot()?,
            Prepare::Flush => self.flush(groups)?,
            Prepare::Snapshot(file) => self.load_snapshot(file)?,
            Prepare::Functions(sources) => self.load_functions(groups, sources)?,
            Prepare::Scripts => self.load_scripts(groups)?,
            Prepare::SetUp(commands) => self.set_up(groups, commands)?,
            Prepare::RequireCommands => return self.require_commands(),
            Prepare::Configure(settings) => return self.configure(settings),
            Prepare::Preload(preload) => self.preload(preload)?,
            Prepare::InitCommands(commands) => self.send_init_commands(commands)?,
            Prepare::CountKeys { expected } => self.check_key_count(*expected)?,
            Prepare::Prefill => self.prefill(groups)?,
            Prepare::Vectors => return self.ready_vectors(groups),
            Prepare::ReleaseSnapshot => self.release_snapshot()?,
            Prepare::AwaitReplicas => self.await_replicas(groups)?,
        }
        Ok(None)
    }

    fn plan(&self) -> &'a Plan {
        &self.contexts.run.plan
    }

    /// When a run is split into parts (processes), only the first changes the servers' state that they all share.
    fn is_first_part(&self) -> bool {
        self.plan().local_part().number == 1
    }

    fn note(&mut self, note: String) {
        self.run.total.notes.push(note);
    }
}
