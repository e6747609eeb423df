//! What the user's own settings mean beside a suite of specifications.

use crate::error::{Result, usage};
use std::path::PathBuf;

use super::layers::{self, Entry};
use super::settings::Heading;
use crate::engine::Inputs;
use crate::plan::Plan;
use crate::plan::setting::*;

/// Besides the target and the output, a specification leaves only these to the user.
const LEFT_OPEN: [SettingId; 8] = [DURATION, WARMUP, THREADS, CPUS, IO, TIMEOUT, FLUSH, SEED];

/// What a suite's specifications are run on, and how.
#[derive(Clone, Copy)]
pub struct SuiteRun<'a> {
    /// Has the user's settings.
    pub base: &'a Plan,
    pub is_experiment: bool,
    pub inputs: &'a Inputs,
}

/// Gives the plans of the specifications at these paths that match these globs.
pub type Read = fn(&[PathBuf], &[&str], SuiteRun) -> Result<Vec<Plan>>;

/// The plan of the user's own settings.
pub(super) fn base(entries: &[&Entry], is_only_printed: bool, inputs: &Inputs) -> Result<Plan> {
    if !entries.iter().any(|entry| entry.is(SUITE)) {
        return Err(usage!("{ONLY} picks specifications; add {SUITE}"));
    }
    let is_open = |entry: &Entry| {
        matches!(
            entry.setting.heading,
            Heading::Target | Heading::Tls | Heading::Suite | Heading::Output
        ) || LEFT_OPEN.contains(&entry.setting.id)
    };
    if let Some(closed) = entries.iter().find(|entry| !is_open(entry)) {
        return Err(usage!(
            "{}: a specification says what to send; to change one, edit what --print-plan gives",
            closed.origin
        ));
    }
    let base = layers::plans(entries, inputs)?.remove(0);
    match base.target.is_private() || base.flushes() || is_only_printed {
        true => Ok(base),
        false => Err(usage!(
            "each specification begins by emptying the server's database; add {FLUSH} to allow that, or use {SPAWN}"
        )),
    }
}

pub(super) fn plans(entries: &[&Entry], read: Option<Read>, run: SuiteRun) -> Result<Vec<Plan>> {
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
