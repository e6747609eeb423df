//! Tells a target that lacks a built-in test's command from one that failed.

use crate::generator::Shared;
use crate::target::client::BRIEF;
use crate::target::probe::survey;
use crate::workload::Command;

/// No server refuses a request for being this long.
const HARMLESS_BYTES: usize = 16 << 10;

/// Whether a target that hung up on a built-in test did so for lack of its command, as proxies do.
pub fn lacks_builtin(shared: &Shared) -> bool {
    let (plan, commands) = (&shared.plan, &shared.program.commands);
    let is_small = commands.iter().all(|command| command.template.typical_length() <= HARMLESS_BYTES);
    let is_listed = |command: &Command| {
        let mut client = shared.servers.connect(shared.topology().primaries()[0], BRIEF).ok()?;
        let listed = client.call(&["COMMAND", "INFO", &command.name]).ok()?;
        Some(!listed.items().first()?.items().is_empty())
    };
    plan.workload.builtin
        && is_small
        && survey(plan).is_ok()
        && !commands.iter().all(|command| is_listed(command) == Some(true))
}
