//! Builds the revisions that plans spawn their servers from, before any of the plans is run.

use super::inputs::Inputs;
use crate::error::Result;
use crate::plan::{Plan, Target};
use crate::revisions::BuildError;
use crate::system::Interrupt;
use crate::target::spawn;

/// Builds every revision of these plans, and checks that each plan's `--spawn` command finds its server there.
pub fn build<'a>(
    plans: impl IntoIterator<Item = &'a Plan>,
    inputs: &Inputs,
    interrupt: &Interrupt,
    announce: &dyn Fn(&str),
) -> Result<(), BuildError> {
    // The revision of a saved plan has no folder, and is never built.
    let has_build = |target: &&Target| target.revision().is_some_and(|it| it.folder.is_some());
    let mut targets: Vec<_> = plans
        .into_iter()
        .map(|plan| &plan.target)
        .filter(has_build)
        .collect();
    targets.dedup();
    let mut revisions = Vec::new();
    // Each command is checked as soon as it can be, so that a wrong path does not cost a second build.
    for target in targets {
        if let Some(revision) = target.revision().filter(|it| !revisions.contains(it)) {
            revisions.push(revision);
            inputs.revisions.build(&revisions, interrupt, announce)?;
        }
        spawn::check(target, &inputs.pipes).map_err(|cause| BuildError::Broken {
            commit: target
                .revision()
                .map(|it| it.commit.clone())
                .unwrap_or_default(),
            cause,
        })?;
    }
    Ok(())
}
