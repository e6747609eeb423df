//! Runs an experiment's plans on the engine, and shows and saves the results.

use clap::ArgMatches;

use crate::cli::output;
use crate::engine::Session;
use crate::error::{Exit, Result};
use crate::experiment::Executor;
use crate::plan::{Embedded, Plan};
use crate::report::output::Outputs;
use crate::report::streams;
use crate::report::text;
use crate::results::{ResultFile, Run};
use crate::system::Interrupt;

pub struct EngineExecutor {
    outputs: Outputs,
    interrupt: Interrupt,
    session: Session,
    /// Apart, so that a turn on the null server does not stop the target.
    null_session: Session,
    /// What `saves_next` last said, until the `record` that it spoke of.
    promised_save: Option<bool>,
    last_failure: Option<String>,
}

impl EngineExecutor {
    pub fn new(matches: &ArgMatches) -> Result<EngineExecutor> {
        let outputs = output::outputs(matches)?;
        let interrupt = Interrupt::install()?;
        let [session, null_session] = [(); 2].map(|()| Session::new(interrupt.clone()));
        Ok(EngineExecutor {
            outputs,
            interrupt,
            session,
            null_session,
            promised_save: None,
            last_failure: None,
        })
    }

    /// Prints and saves the result, with the warnings of the runs that it rests on.
    pub fn finish(&mut self, file: &ResultFile, deciding: &[Run], exit: Exit) -> Result<Exit> {
        self.restart();
        self.outputs.clear();
        let without_repeats = |run: &Run| {
            let mut run = run.clone();
            run.warnings.retain(|warning| file.warnings.iter().all(|own| own.code != warning.code));
            run
        };
        let runs = deciding.iter().map(without_repeats).collect();
        streams::err(&text::warnings(&ResultFile { runs, warnings: Vec::new(), ..file.clone() }));
        self.outputs.finish(file)?;
        let mut misses = deciding.iter().flat_map(|run| {
            run.requirements
                .iter()
                .filter(|gate| !gate.met && (run.ledger.due > 0 || run.unsupported))
                .map(move |gate| (run, gate))
        });
        if let Some((run, gate)) = misses.next() {
            let more = match misses.count() {
                0 => String::new(),
                count => format!("; {count} more requirements of other runs were not met"),
            };
            let place: String = run.labels.iter().map(|(name, value)| format!(" {name}={value}")).collect();
            streams::error(&format!(
                "{}{place} does not meet {}: it is {}{more}",
                run.name, gate.requirement, gate.measured
            ));
        }
        Ok(self.interrupt.signal().map_or(exit, Exit::Signal))
    }
}

impl Executor for EngineExecutor {
    fn run(&mut self, plan: &Plan) -> Result<Run> {
        let is_null = plan.target.embedded == Some(Embedded::Null);
        let session = if is_null { &mut self.null_session } else { &mut self.session };
        session.run(plan, &mut self.outputs.observer())
    }

    fn restart(&mut self) {
        [self.session, self.null_session] = [(); 2].map(|()| Session::new(self.interrupt.clone()));
    }

    fn record(&mut self, so_far: &ResultFile, planned: Option<usize>) {
        let Some(run) = so_far.runs.last() else { return };
        self.outputs.clear();
        if self.outputs.quiet {
            self.outputs.show(&text::quiet(run));
        } else {
            let of = planned.map_or(String::new(), |planned| format!("/{planned}"));
            streams::err(&format!("[{}{of}] {}", so_far.runs.len(), text::quiet(run)));
        }
        if let Some(failure) =
            run.failure.as_ref().filter(|_| !run.unsupported && run.failure != self.last_failure)
        {
            // A note tells how a spawned server died.
            streams::error(&run.notes.iter().fold(failure.clone(), |all, note| all + "\n" + note));
            self.last_failure = run.failure.clone();
        }
        if self.promised_save.take().unwrap_or_else(|| self.outputs.is_save_due()) {
            self.outputs.save(so_far);
        }
    }

    fn saves_next(&mut self) -> bool {
        *self.promised_save.insert(self.outputs.is_save_due())
    }

    fn is_interrupted(&self) -> bool {
        self.interrupt.signal().is_some()
    }
}
