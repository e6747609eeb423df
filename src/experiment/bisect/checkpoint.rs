//! Keeps an unfinished bisect in the cache folder, so that the same command can take it up again.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::error::Result;
use crate::experiment::compare::{Question, Side};
use crate::experiment::gated::Gated;
use crate::experiment::setup;
use crate::plan::Plan;
use crate::report::{self, Format, file};
use crate::results::ResultFile;
use crate::revisions::{cache, digest};

/// A bisect that was left for longer than this begins anew.
const KEPT_FOR: Duration = Duration::from_secs(7 * 86_400);

/// The file that holds one bisect while it is unfinished.
pub struct Checkpoint(PathBuf);

impl Checkpoint {
    /// The checkpoint of the bisect that asks this question about these ends. The number of trials and `--profile` are
    /// not part of that, so they may change when it is taken up again.
    pub fn of(ends: &[Side], question: Question, figures: Gated) -> Result<Checkpoint> {
        let folder = cache::root()?.join("bisects");
        for entry in fs::read_dir(&folder).into_iter().flatten().flatten() {
            let age = entry
                .metadata()
                .ok()
                .and_then(|it| it.modified().ok()?.elapsed().ok());
            if age > Some(KEPT_FOR) {
                let _ = fs::remove_file(entry.path());
            }
        }
        let plans = ends.iter().flat_map(|side| &side.plans).map(Plan::redacted);
        let setups: Vec<_> = plans
            .map(|plan| (setup::of_plan(&plan), plan.target.spawn))
            .collect();
        let name = digest(format!("{:?}", (setups, question, figures)).as_bytes());
        Ok(Checkpoint(folder.join(name + ".json")))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn read(&self) -> Option<ResultFile> {
        file::read(&self.0).ok()
    }

    pub fn write(&self, so_far: &ResultFile) -> Result<()> {
        // If the folder cannot be made, writing the file reports that.
        let _ = self.0.parent().map(fs::create_dir_all);
        file::write_atomically(&self.0, &report::render(so_far, Format::Json)?)
    }

    pub fn remove(&self) {
        let _ = fs::remove_file(&self.0);
    }
}
