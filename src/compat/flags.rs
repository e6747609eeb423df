//! The flags that respbench adds to every dialect (an imitation of another tool's command line), and helpers that the
//! dialects share.

use std::io::IsTerminal;
use std::path::{Path, PathBuf};

use super::spellings::Spellings;
use crate::config::scenario;
use crate::engine::{self, Inputs};
use crate::error::{Exit, Result, usage};
use crate::plan::{Plan, Span};
use crate::report::streams::{err, print};
use crate::report::{self, Format};

/// A flag's spellings joined by spaces, the name of its value (empty if it takes none), and its help.
pub type FlagHelp = (&'static str, &'static str, &'static str);

pub const RESPBENCH_FLAGS: &[FlagHelp] = &[
    (
        "--json",
        "PATH",
        "Also save respbench's result file; - prints it alone",
    ),
    (
        "--html",
        "PATH",
        "Also save respbench's report; - prints it alone",
    ),
    (
        "--print-plan",
        "",
        "Print the scenario that these flags mean, and send nothing",
    ),
    (
        "--advice",
        "",
        "Print warnings and advice even if stderr is no terminal",
    ),
    (
        "--timeout",
        "TIME",
        "How long to wait for a connection or a reply (default 10s)",
    ),
];

/// The values of [`RESPBENCH_FLAGS`].
#[derive(Debug, Clone, Default)]
pub struct RespbenchFlags {
    wants_advice: bool,
    pub outputs: Vec<(Format, PathBuf)>,
    pub print_plan: bool,
    pub timeout: Option<Span>,
}

impl RespbenchFlags {
    pub fn set(&mut self, flag: &str, value: &str) -> Result<()> {
        match flag {
            "--json" => self.outputs.push((Format::Json, value.into())),
            "--html" => self.outputs.push((Format::Html, value.into())),
            "--print-plan" => self.print_plan = true,
            "--advice" => self.wants_advice = true,
            "--timeout" => self.timeout = Some(value.parse()?),
            _ => return Err(usage!("this flag is not supported")),
        }
        Ok(())
    }

    pub fn writes_to(&self, path: &Path) -> bool {
        self.outputs.iter().any(|(_, output)| output == path)
    }

    pub fn apply(&self, plan: &mut Plan) {
        if let Some(timeout) = self.timeout {
            plan.groups[0].load.timeout = timeout;
        }
        // redis-benchmark and memtier_benchmark send no INFO, and only respbench's reports would show its figures.
        plan.target.watch = !self.outputs.is_empty();
        plan.target.is_ungreeted = true;
    }

    /// Prints a warning, but only to a terminal or under `--advice`, because strict callers such as Tcl's `exec` take
    /// anything on stderr for a failure.
    pub fn advise(&self, message: &str) {
        if self.wants_advice || std::io::stderr().is_terminal() {
            warn(message);
        }
    }
}

/// The clap argument for a flag, named after its last spelling.
pub fn argument(&(spellings, value, help): &FlagHelp) -> clap::Arg {
    let name = spellings.rsplit(' ').next().unwrap_or(spellings);
    let mut arg = clap::Arg::new(name)
        .help(help)
        .action(clap::ArgAction::Append);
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
    err(&format!("WARNING: {}\n", report::escape_controls(message)));
}

/// Checks that the plans can run. An error names the dialect's flags.
pub fn check(plans: &[Plan], inputs: &Inputs, spellings: Spellings) -> Result<()> {
    let checked = plans
        .iter()
        .try_for_each(|plan| engine::check(plan, inputs));
    checked.map_err(|cause| spellings.in_error(cause))
}

/// Returns the message of each rule whose condition is true.
pub fn applicable(rules: &[(bool, &'static str)]) -> Vec<&'static str> {
    let applying = rules.iter().filter(|(applies, _)| *applies);
    applying.map(|&(_, message)| message).collect()
}

pub fn print_plans(plans: &[Plan]) -> Result<Exit> {
    print(&scenario::print(plans))
}
