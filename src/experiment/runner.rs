//! Runs plans on the engine and saves their results, for every command and dialect.

use std::rc::Rc;

use super::{Executor, Labels};
use crate::engine::turns::{self, Entrant, Halt, TurnRules};
use crate::engine::{Inputs, Session};
use crate::error::{Exit, Result};
use crate::plan::{Embedded, Plan, Span};
use crate::report::output::Outputs;
use crate::report::{streams, text};
use crate::results::{Observer, Phase, ResultFile, Run};
use crate::system::Interrupt;
use crate::system::clock::{Clock, Instant};

/// How long the live view stays with one of the runs that take turns.
const SHOWN_FOR: Span = Span::SECOND;

pub struct Runner {
    outputs: Rc<Outputs>,
    interrupt: Interrupt,
    inputs: Inputs,
    /// Runs that take turns each use the session that they name. Every other run uses the first.
    sessions: Vec<Session>,
    /// The null server has a separate session, so that a run on it does not stop the target's server.
    null_session: Session,
    /// The last answer of `saves_next`, which the next `record` must honour.
    promised_save: Option<bool>,
    /// The failure that was last printed, so that it is not repeated.
    last_failure: Option<String>,
}

impl Runner {
    pub fn new(outputs: Outputs, inputs: &Inputs) -> Result<Runner> {
        let interrupt = Interrupt::install()?;
        Ok(Runner {
            outputs: Rc::new(outputs),
            sessions: vec![Session::new(interrupt.clone(), inputs.clone())],
            null_session: Session::new(interrupt.clone(), inputs.clone()),
            interrupt,
            inputs: inputs.clone(),
            promised_save: None,
            last_failure: None,
        })
    }

    pub fn outputs(&self) -> &Rc<Outputs> {
        &self.outputs
    }

    pub fn interrupt(&self) -> &Interrupt {
        &self.interrupt
    }

    pub fn run_observed(&mut self, plan: &Plan, observer: &mut dyn Observer) -> Result<Run> {
        self.sessions[0].run(plan, observer)
    }

    /// Saves the results so far, unless the last save was too recent.
    pub fn save_progress(&mut self, so_far: &ResultFile) {
        if self
            .promised_save
            .take()
            .unwrap_or_else(|| self.outputs.is_save_due())
        {
            self.outputs.save(so_far);
        }
    }

    /// Stops private servers and writes every output. A signal, or an output that failed, outranks `outcome`.
    pub fn finish(&mut self, file: &ResultFile, outcome: Result<Exit>) -> Result<Exit> {
        self.restart();
        self.outputs.clear();
        let saved = if file.runs.is_empty() {
            streams::check_stdout()
        } else {
            self.outputs.finish(file)
        };
        if let Err(cause) = &saved {
            streams::error(&cause.to_string());
        }
        match self.interrupt.signal() {
            Some(signal) => Ok(Exit::Signal(signal)),
            None => outcome.map(|exit| if saved.is_ok() { exit } else { Exit::Failed }),
        }
    }

    /// Finishes an experiment, with the warnings and missed requirements of the runs that it rests on.
    pub fn conclude(&mut self, file: &ResultFile, deciding: &[Run], exit: Exit) -> Result<Exit> {
        let file = &file.clone().without_expected_warnings();
        self.outputs.clear();
        let without_repeats = |run: &Run| {
            let mut run = run.clone();
            run.total.warnings.retain(|warning| {
                file.warnings
                    .iter()
                    .all(|overall| overall.code != warning.code)
            });
            run
        };
        let runs = deciding.iter().map(without_repeats).collect();
        streams::err(&text::run_warnings(&ResultFile {
            runs,
            ..file.clone()
        }));
        let outcome = self.finish(file, Ok(exit));
        if let Some(message) = first_unmet_requirement(deciding) {
            streams::error(&message);
        }
        outcome
    }
}

/// Describes the first requirement that a run did not meet, and counts the others.
fn first_unmet_requirement(runs: &[Run]) -> Option<String> {
    let judged = runs
        .iter()
        .filter(|run| run.total.ledger.due > 0 || run.unsupported);
    let mut misses = judged.flat_map(|run| {
        run.total
            .requirements
            .iter()
            .filter(|gate| !gate.met)
            .map(move |gate| (run, gate))
    });
    let (run, gate) = misses.next()?;
    let more = match misses.count() {
        0 => String::new(),
        count => format!("; {count} more requirements of other runs were not met"),
    };
    let labels: String = run
        .labels
        .iter()
        .map(|(name, value)| format!(" {name}={value}"))
        .collect();
    Some(format!(
        "{}{labels} does not meet {}: it is {}{more}",
        run.name,
        gate.title(),
        gate.measured
    ))
}

impl Executor for Runner {
    fn inputs(&self) -> &Inputs {
        &self.inputs
    }

    fn run(&mut self, plan: &Plan) -> Result<Run> {
        let is_null = plan.target.embedded == Some(Embedded::Null);
        let session = if is_null {
            &mut self.null_session
        } else {
            &mut self.sessions[0]
        };
        session.run(plan, &mut self.outputs.observer())
    }

    fn run_in_turns(
        &mut self,
        entrants: &[Entrant],
        labels: &[Labels],
        rules: TurnRules,
    ) -> Result<Vec<(usize, Run)>, Halt> {
        let needed = entrants
            .iter()
            .map(|entrant| entrant.session + 1)
            .fold(self.sessions.len(), usize::max);
        self.sessions.resize_with(needed, || {
            Session::new(self.interrupt.clone(), self.inputs.clone())
        });
        let mut view = self.outputs.observer();
        // All entrants report at nearly the same moment, so the view shows them in rotation.
        let mut shown = usize::MAX;
        let mut shown_at = Instant::ZERO;
        turns::run(
            &mut self.sessions,
            entrants,
            rules,
            &mut |index, progress| {
                let waited = Clock::SYSTEM.now() - shown_at;
                let is_next =
                    index == shown.wrapping_add(1) % entrants.len() || waited > SHOWN_FOR * 3;
                let is_preparing = matches!(
                    progress.phase,
                    Phase::Connect | Phase::Neighbours | Phase::Snapshot | Phase::Prefill
                );
                if index != shown && (is_preparing || (is_next && waited >= SHOWN_FOR)) {
                    shown = index;
                    shown_at = Clock::SYSTEM.now();
                    view.label(&labels[index]);
                }
                if index == shown {
                    view.observe(progress);
                }
            },
        )
    }

    fn show_labels(&mut self, labels: &Labels) {
        self.outputs.observer().label(labels);
    }

    fn show_standing(&mut self, so_far: &ResultFile) {
        self.outputs.observer().show_standing(so_far);
    }

    fn restart(&mut self) {
        self.sessions = vec![Session::new(self.interrupt.clone(), self.inputs.clone())];
        self.null_session = Session::new(self.interrupt.clone(), self.inputs.clone());
    }

    fn record(&mut self, so_far: &ResultFile, planned: Option<usize>) {
        let Some(run) = so_far.runs.last() else {
            return;
        };
        self.outputs.clear();
        if self.outputs.quiet {
            self.outputs.show(&text::quiet(run));
        } else {
            let of = planned.map_or(String::new(), |planned| format!("/{planned}"));
            streams::err(&format!("[{}{of}] {}", so_far.runs.len(), text::quiet(run)));
        }
        if let Some(failure) = &run.total.failure
            && !run.unsupported
            && run.total.failure != self.last_failure
        {
            // A note tells how a spawned server died.
            streams::error(
                &run.total
                    .notes
                    .iter()
                    .fold(failure.clone(), |all, note| all + "\n" + note),
            );
            self.last_failure.clone_from(&run.total.failure);
        }
        self.save_progress(so_far);
    }

    fn saves_next(&mut self) -> bool {
        *self.promised_save.insert(self.outputs.is_save_due())
    }

    fn is_interrupted(&self) -> bool {
        self.interrupt.signal().is_some()
    }
}
