//! Tells a target that lacks a built-in test's command from one that failed.

use crate::generator::RunContext;
use crate::target::client::BRIEF;
use crate::target::probe::survey;
use crate::workload::Command;

/// No server refuses a request for being this long.
const HARMLESS_BYTES: usize = 16 << 10;

/// Whether a target that hung up on a built-in test did so for lack of its command, as proxies do.
pub fn lacks_builtin(context: &RunContext) -> bool {
    let (plan, commands) = (&context.plan, &context.program.commands);
    let is_small = commands.iter().all(|command| command.template.typical_length() <= HARMLESS_BYTES);
    let is_listed = |command: &Command| {
        let mut client = context.servers.connect(context.topology().primaries()[0], BRIEF).ok()?;
        let listed = client.call(&["COMMAND", "INFO", &command.name]).ok()?;
        Some(!listed.items().first()?.items().is_empty())
    };
    plan.workload.builtin
        && is_small
        && survey(plan).is_ok()
        && !commands.iter().all(|command| is_listed(command) == Some(true))
}
