//! What all dialects share: respbench's own flags, the session, and warnings on stderr.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use crate::analysis::gate;
use crate::config::scenario;
use crate::engine;
use crate::engine::Session;
use crate::error::{Exit, Result};
use crate::plan::{Plan, Span};
use crate::report::output::Outputs;
use crate::report::streams::{err, print};
use crate::report::{self, Format};
use crate::results::{Code, Observer, ResultFile, Run, Status, Warning};
use crate::system::Interrupt;

/// A flag's spellings, the name of its value if it takes one, and its help.
pub type Flag = (&'static str, &'static str, &'static str);

pub const OWN_FLAGS: &[Flag] = &[
    ("--json", "PATH", "Also save respbench's result file; - prints it alone"),
    ("--html", "PATH", "Also save respbench's report; - prints it alone"),
    ("--print-plan", "", "Print the scenario that these flags mean, and send nothing"),
    ("--timeout", "TIME", "How long to wait for a connection or a reply (default 10s)"),
];

/// The values of [`OWN_FLAGS`].
#[derive(Debug, Default)]
pub struct Own {
    outputs: Vec<(Format, PathBuf)>,
    pub print_plan: bool,
    pub timeout: Option<Span>,
}

impl Own {
    pub fn set(&mut self, flag: &str, value: &str) -> Result<(), String> {
        match flag {
            "--json" => self.outputs.push((Format::Json, value.into())),
            "--html" => self.outputs.push((Format::Html, value.into())),
            "--print-plan" => self.print_plan = true,
            "--timeout" => self.timeout = Some(value.parse()?),
            _ => return Err("this flag is not supported".into()),
        }
        Ok(())
    }

    pub fn writes_to(&self, path: &Path) -> bool {
        self.outputs.iter().any(|(_, own)| own == path)
    }

    pub fn apply(&self, plan: &mut Plan) {
        plan.load.timeout = self.timeout.unwrap_or(plan.load.timeout);
        // The originals send no INFO, and only our own reports would show its figures.
        plan.target.watch = !self.outputs.is_empty();
    }
}

/// The clap argument for a flag, named after its last spelling.
pub fn argument(&(spellings, value, help): &Flag) -> clap::Arg {
    let name = spellings.rsplit(' ').next().unwrap_or(spellings);
    let mut arg = clap::Arg::new(name).help(help).action(clap::ArgAction::Append);
    for spelling in spellings.rsplit(' ') {
        arg = match (spelling.strip_prefix("--"), spelling.chars().last()) {
            (Some(long), _) if arg.get_long().is_none() => arg.long(long),
            (Some(long), _) => arg.visible_alias(long),
            (None, Some(short)) if arg.get_short().is_some() => arg.visible_short_alias(short),
            (None, short) => arg.short(short),
        };
    }
    match value {
        "" => arg.num_args(0).default_missing_value(""),
        value => arg.value_name(value).allow_hyphen_values(true),
    }
}

pub fn warn(message: &str) {
    err(&format!("WARNING: {}\n", report::plain(message)));
}

pub fn check(plans: &[Plan]) -> Result<()> {
    plans.iter().try_for_each(engine::check)
}

pub fn print_plans(plans: &[Plan]) -> Result<Exit> {
    print(&scenario::print(plans))
}

/// The dialect's stdout, which is silent when one of our own formats has taken it.
pub type Screen = Rc<Outputs>;

pub struct Runner {
    pub screen: Screen,
    session: Session,
    interrupt: Interrupt,
    /// Kept only for our own formats, so that an endless loop needs no memory.
    runs: Option<Vec<Run>>,
    warned: BTreeSet<(Code, String)>,
    exit: Exit,
}

impl Runner {
    pub fn new(own: &Own) -> Result<Runner> {
        let interrupt = Interrupt::install()?;
        Ok(Runner {
            screen: Rc::new(Outputs::new(own.outputs.clone())?),
            session: Session::new(interrupt.clone()),
            interrupt,
            runs: (!own.outputs.is_empty()).then(Vec::new),
            warned: BTreeSet::new(),
            exit: Exit::Success,
        })
    }

    pub fn run(&mut self, plan: &Plan, observer: &mut dyn Observer) -> Result<Run> {
        let run = self.session.run(plan, observer)?;
        if self.exit == Exit::Success {
            self.exit = gate::exit_for(std::slice::from_ref(&run));
        }
        if let Some(runs) = &mut self.runs {
            runs.push(run.clone());
        }
        Ok(run)
    }

    /// Records a run that could not start.
    pub fn fail(&mut self, plan: &Plan, cause: String) {
        let plan = plan.redacted();
        let (name, failure) = (plan.name.clone(), Some(cause));
        if let Some(runs) = &mut self.runs {
            runs.push(Run { name, plan, failure, status: Status::Failed, ..Run::default() });
        }
        self.exit = Exit::Failed;
    }

    pub fn is_interrupted(&self) -> bool {
        self.interrupt.signal().is_some()
    }

    pub fn has_failed(&self) -> bool {
        self.exit != Exit::Success
    }

    /// Says each thing once. `reword` replaces advice that names flags which the dialect lacks.
    pub fn warn_about(&mut self, run: &Run, reword: impl Fn(&Warning) -> Option<String>) {
        for warning in &run.warnings {
            let is_general = matches!(warning.code, Code::ShortRun | Code::ClientBound);
            let subject = if is_general { "" } else { &run.name };
            if self.warned.insert((warning.code, subject.into())) {
                let message = reword(warning).unwrap_or_else(|| warning.message.clone());
                warn(&format!("{}: {message}", run.name));
            }
        }
    }

    pub fn finish(self) -> Result<Exit> {
        self.screen.finish(&ResultFile::new(self.runs.unwrap_or_default()))?;
        Ok(self.interrupt.signal().map_or(self.exit, Exit::Signal))
    }
}
