//! Runs plans for a dialect (an imitation of another tool's command line), and tracks the exit code and the warnings
//! already given.

use std::collections::BTreeSet;
use std::rc::Rc;

use super::flags::RespbenchFlags;
use super::spellings::Spellings;
use crate::analysis::gate;
use crate::engine::Inputs;
use crate::error::{Error, Exit, Result};
use crate::experiment::{Executor, Runner};
use crate::plan::Plan;
use crate::report::output::Outputs;
use crate::results::{Code, Observer, ResultFile, Run, Warning};
use crate::target::probe;

/// The dialect's stdout, which prints nothing when `--json -` or `--html -` has taken it.
pub type Screen = Rc<Outputs>;

pub struct DialectRunner {
    pub screen: Screen,
    runner: Runner,
    file: ResultFile,
    respbench_flags: RespbenchFlags,
    spellings: Spellings,
    warned: BTreeSet<(Code, String)>,
    exit: Exit,
}

impl DialectRunner {
    pub fn new(
        respbench_flags: &RespbenchFlags,
        inputs: &Inputs,
        spellings: Spellings,
    ) -> Result<DialectRunner> {
        let runner = Runner::new(Outputs::new(respbench_flags.outputs.clone())?, inputs)?;
        Ok(DialectRunner {
            screen: runner.outputs().clone(),
            runner,
            file: ResultFile::new(Vec::new()),
            respbench_flags: respbench_flags.clone(),
            spellings,
            warned: BTreeSet::new(),
            exit: Exit::Success,
        })
    }

    pub fn run(&mut self, plan: &Plan, observer: &mut dyn Observer) -> Result<Run> {
        let outcome = self.runner.run_observed(plan, observer);
        let mut run = outcome.map_err(|cause| self.spellings.in_error(cause))?;
        if run.has_failed() && run.total.ledger.ok == 0 {
            // Dialects connect without a PING, to keep the server's command counts exact. Sending one now often tells
            // why every request failed.
            let mut greeted = plan.clone();
            greeted.target.is_ungreeted = false;
            if let Err(cause) = probe::survey(&greeted) {
                run.total.failure = Some(
                    plan.secrets()
                        .iter()
                        .fold(cause.to_string(), |text, secret| secret.scrub(&text)),
                );
            }
        }
        self.spellings.in_run(&mut run);
        self.record(&run);
        Ok(run)
    }

    /// Records a run that could not start.
    pub fn fail(&mut self, plan: &Plan, cause: Error) {
        let mut run = Run::of(plan);
        run.total.fail(cause);
        self.record(&run);
    }

    fn record(&mut self, run: &Run) {
        if self.exit == Exit::Success {
            self.exit = gate::exit_for(std::slice::from_ref(run));
        }
        // Runs are kept only for `--json` and `--html`, so that an endless loop does not fill memory.
        if !self.respbench_flags.outputs.is_empty() {
            self.file.runs.push(run.clone());
            self.runner.save_progress(&self.file);
        }
    }

    pub fn is_interrupted(&self) -> bool {
        self.runner.is_interrupted()
    }

    pub fn has_failed(&self) -> bool {
        self.exit != Exit::Success
    }

    /// Prints the run's warnings that have not been printed yet. `reword` replaces advice that names flags which the
    /// dialect lacks.
    pub fn warn_about(&mut self, run: &Run, reword: impl Fn(&Warning) -> Option<String>) {
        for warning in &run.total.warnings {
            let subject = if warning.code.is_general() {
                ""
            } else {
                &run.name
            };
            if self.warned.insert((warning.code, subject.into())) {
                let message = reword(warning).unwrap_or_else(|| warning.message.clone());
                self.respbench_flags
                    .advise(&format!("{}: {message}", run.name));
            }
        }
    }

    pub fn finish(mut self) -> Result<Exit> {
        self.runner.finish(&self.file, Ok(self.exit))
    }
}
