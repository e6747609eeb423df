//! Finds the commits that revisions name, and builds them apart from the user's work tree.

pub mod cache;
mod git;

use std::collections::BTreeMap;
use std::fs::File;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};

use xxhash_rust::xxh3::xxh3_128;

use self::cache::{Access, Slot};
use self::git::Commit;
pub use self::git::Repository;
use crate::error::{Error, Result, failed};
use crate::plan::{Revision, secrets};
use crate::system::{Interrupt, lock};
use crate::target::spawn::{ProcessGroup, log};

/// The environment variables with which users commonly change what a build makes. A build is kept by their values too.
const BUILD_VARIABLES: [&str; 9] = [
    "CC",
    "CXX",
    "CFLAGS",
    "CXXFLAGS",
    "CPPFLAGS",
    "LDFLAGS",
    "RUSTFLAGS",
    "MALLOC",
    "OPTIMIZATION",
];

/// The revisions that one command uses. Clones share them.
#[derive(Clone, Default)]
pub struct Revisions(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    /// The source of each revision, by its repository and its name. Each is looked up once, so that a branch or a work
    /// tree that changes meanwhile is still the same in every plan.
    sources: BTreeMap<(Option<PathBuf>, String), Arc<Source>>,
    /// While this file is open, no other respbench builds, and none removes the builds that this one measures.
    measuring_lock: Option<File>,
}

/// The files that a revision consists of.
struct Source {
    repository: Repository,
    commit: Commit,
    /// The work tree's uncommitted changes. It is empty for any other revision.
    patch: Vec<u8>,
}

/// Why the revisions are not all built.
#[derive(Debug, thiserror::Error)]
pub enum BuildError {
    /// The build command failed on this commit, or made no server that can be started.
    #[error("{cause}")]
    Broken { commit: String, cause: Error },
    /// Something went wrong that is no fault of a commit.
    #[error(transparent)]
    Other(#[from] Error),
}

impl From<BuildError> for Error {
    fn from(error: BuildError) -> Error {
        match error {
            BuildError::Broken { cause, .. } | BuildError::Other(cause) => cause,
        }
    }
}

/// A name for some bytes, which serves as the name of a file.
pub fn digest(bytes: &[u8]) -> String {
    format!("{:032x}", xxh3_128(bytes))
}

fn slot_of(revision: &Revision) -> Result<Slot> {
    let recipe = format!(
        "{:?}",
        (&revision.changes, &revision.build, &revision.variables)
    );
    Slot::of(&format!(
        "{}-{}",
        revision.commit,
        &digest(recipe.as_bytes())[..12]
    ))
}

impl Revisions {
    fn source(&self, revision: &Revision) -> Result<Arc<Source>> {
        let key = (revision.repo.clone(), revision.name.clone());
        let sources = &mut lock(&self.0).sources;
        if let Some(source) = sources.get(&key) {
            return Ok(source.clone());
        }
        let repository = Repository::open(revision.repo.as_deref())?;
        let is_work_tree = revision.name == Revision::WORK_TREE;
        let commit = repository.commit(if is_work_tree { "HEAD" } else { &revision.name })?;
        let patch = match is_work_tree {
            true => repository.uncommitted_changes(&commit.id)?,
            false => Vec::new(),
        };
        let source = Source {
            repository,
            commit,
            patch,
        };
        Ok(sources.entry(key).or_insert(Arc::new(source)).clone())
    }

    /// Fills in the commit that the revision's name stands for, the variables that its build will see, and the folder in
    /// which it is to be built.
    pub fn resolve(&self, revision: &mut Revision) -> Result<()> {
        let source = self.source(revision)?;
        revision.commit = source.commit.id.clone();
        revision.subject = source.commit.subject.clone();
        revision.changes = (!source.patch.is_empty()).then(|| digest(&source.patch));
        let variable = |name: &&str| Some(((*name).into(), std::env::var(name).ok()?));
        revision.variables = BUILD_VARIABLES.iter().filter_map(variable).collect();
        revision.folder = Some(slot_of(revision)?.checkout());
        Ok(())
    }

    /// Builds each of these revisions that the cache lacks. They stay there until the next call, or the end of this
    /// process. `announce` is given a line of progress.
    pub fn build(
        &self,
        revisions: &[&Revision],
        interrupt: &Interrupt,
        announce: &dyn Fn(&str),
    ) -> Result<(), BuildError> {
        let slots = revisions.iter().map(|revision| slot_of(revision));
        let slots = slots.collect::<Result<Vec<_>>>()?;
        let on_wait =
            || announce("Waiting for another respbench, which is building or measuring revisions.");
        lock(&self.0).measuring_lock = None;
        // Another process may remove a build between the two locks, so the builds are looked for under the second.
        loop {
            let measuring_lock = cache::lock(Access::Measure, interrupt, on_wait)?;
            slots.iter().for_each(Slot::touch);
            if slots.iter().all(Slot::is_built) {
                lock(&self.0).measuring_lock = Some(measuring_lock);
                return Ok(());
            }
            drop(measuring_lock);
            let _building_lock = cache::lock(Access::Build, interrupt, on_wait)?;
            let unbuilt = revisions.iter().zip(&slots);
            let outcome =
                unbuilt
                    .filter(|(_, slot)| !slot.is_built())
                    .try_for_each(|(revision, slot)| {
                        announce(&format!(
                            "Building {}; its log is {}",
                            revision.title(),
                            slot.log().display()
                        ));
                        self.build_in(slot, revision, interrupt)
                    });
            cache::trim(&slots)?;
            outcome?;
        }
    }

    fn build_in(
        &self,
        slot: &Slot,
        revision: &Revision,
        interrupt: &Interrupt,
    ) -> Result<(), BuildError> {
        let source = self.source(revision)?;
        slot.clear()?;
        source
            .repository
            .check_out(&revision.commit, &source.patch, &slot.checkout())
            .map_err(|cause| failed!("cannot check out {}; {cause}", revision.title()))?;
        if let Some(command) = &revision.build {
            let status = run_build(command, slot, interrupt)?;
            if !status.success() {
                let message = format!(
                    "{} does not build ({status}){}",
                    revision.title(),
                    log::tail(&slot.log())
                );
                let passwords = secrets::in_shell_line(command);
                return Err(BuildError::Broken {
                    commit: revision.commit.clone(),
                    cause: Error::Failed(
                        passwords
                            .iter()
                            .fold(message, |message, secret| secret.scrub(&message)),
                    ),
                });
            }
        }
        Ok(slot.finish()?)
    }
}

/// Runs a build command in the slot's checkout. Whatever it leaves running is ended, even if respbench is killed.
fn run_build(line: &str, slot: &Slot, interrupt: &Interrupt) -> Result<std::process::ExitStatus> {
    let unwritable = |cause| cache::unwritable(&slot.log(), cause);
    let log = File::create(slot.log()).map_err(unwritable)?;
    let mut command = Command::new("/bin/sh");
    command.args(["-c", line]).current_dir(slot.checkout());
    // A target folder that all revisions share would hold only the last one's program.
    for name in git::LOCATION_VARIABLES
        .into_iter()
        .chain(["CARGO_TARGET_DIR"])
    {
        command.env_remove(name);
    }
    // Nobody would see or answer a prompt for the password of a submodule's server.
    command.stdin(Stdio::null()).env("GIT_TERMINAL_PROMPT", "0");
    command
        .stdout(log.try_clone().map_err(unwritable)?)
        .stderr(log);
    let not_started = |cause| failed!("the build {cause}");
    let group = ProcessGroup::new(true).map_err(not_started)?;
    group.start(0, command, &[]).map_err(not_started)?;
    loop {
        cache::pause(interrupt)?;
        if let Some(status) = group.exit_status(0) {
            return Ok(status);
        }
    }
}
