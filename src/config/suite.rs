//! Combines the user's settings with `--suite`, which runs Redis's benchmark specifications from YAML files.

use std::path::PathBuf;

use super::layers::{self, Entry};
use super::settings::Heading;
use crate::engine::Inputs;
use crate::error::{Result, usage};
use crate::plan::Plan;
use crate::plan::setting::*;

/// The user may give these settings with a suite, besides those for the target and the output. The specifications
/// decide the rest.
const ALLOWED_SETTINGS: [SettingId; 8] =
    [DURATION, WARMUP, THREADS, CPUS, IO, TIMEOUT, FLUSH, SEED];

/// The context in which a suite's specifications are turned into plans.
#[derive(Clone, Copy)]
pub struct SuiteContext<'a> {
    /// The plan with the user's settings, from which each specification's plan starts.
    pub base: &'a Plan,
    pub is_experiment: bool,
    pub inputs: &'a Inputs,
}

/// Gives the plans of the specifications at these paths that match these globs.
pub type Read = fn(&[PathBuf], &[&str], SuiteContext) -> Result<Vec<Plan>>;

/// Builds the plan with only the user's settings, and refuses those that a specification decides.
pub(super) fn base(entries: &[&Entry], print_plan: bool, inputs: &Inputs) -> Result<Plan> {
    if !entries.iter().any(|entry| entry.is(SUITE)) {
        return Err(usage!("{ONLY} picks specifications; add {SUITE}"));
    }
    let is_allowed = |entry: &Entry| {
        matches!(
            entry.setting.heading,
            Heading::Target
                | Heading::Tls
                | Heading::Network
                | Heading::Revisions
                | Heading::Suite
                | Heading::Output
        ) || ALLOWED_SETTINGS.contains(&entry.setting.id)
    };
    if let Some(refused) = entries.iter().find(|entry| !is_allowed(entry)) {
        return Err(usage!(
            "{}: a specification says what to send; to change one, edit what --print-plan gives",
            refused.origin
        ));
    }
    let base = layers::plans(entries, inputs)?.remove(0);
    if base.target.is_private() || base.flushes() || print_plan {
        return Ok(base);
    }
    Err(usage!(
        "each specification begins by emptying the server's database; add {FLUSH} to allow that, or use {SPAWN}"
    ))
}

pub(super) fn plans(
    entries: &[&Entry],
    read: Option<Read>,
    run: SuiteContext,
) -> Result<Vec<Plan>> {
    let read =
        read.ok_or_else(|| usage!("{SUITE} works in run, compare and sweep, on this machine"))?;
    let texts = |id| {
        entries
            .iter()
            .filter(move |entry| entry.is(id))
            .map(|entry| entry.text())
    };
    read(
        &texts(SUITE).map(PathBuf::from).collect::<Vec<_>>(),
        &texts(ONLY).collect::<Vec<_>>(),
        run,
    )
}
