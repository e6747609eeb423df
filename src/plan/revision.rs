//! A revision of a git repository, which is built so that a spawned server can come from it.

use std::collections::BTreeMap;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The number of digits of a commit's id that people are shown.
const SHORT_ID_DIGITS: usize = 9;

/// A revision of a git repository, which is built so that a spawned server can come from it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Revision {
    /// The revision as the user named it, such as `main`. `.` is the work tree as it stands.
    pub name: String,
    /// A folder of the repository. Null for the current folder.
    pub repo: Option<PathBuf>,
    /// The shell command that builds the revision. Null if nothing needs to be built.
    pub build: Option<String>,
    /// The full id of the commit.
    pub commit: String,
    /// The first line of the commit's message.
    pub subject: String,
    /// A digest of the work tree's uncommitted changes to that commit. Null if it has none.
    pub changes: Option<String>,
    /// The share by which the layout of a binary alone may change its speed, if the user gave one.
    pub layout_allowance: Option<f64>,
    /// The variables of the environment that bear on the build, such as `CFLAGS`.
    pub variables: BTreeMap<String, String>,
    /// Where the revision is checked out and built. It is `None` in a plan that was saved or is only printed.
    #[serde(skip)]
    pub folder: Option<PathBuf>,
}

impl Revision {
    /// The name of the work tree as it stands. No branch or tag can have this name.
    pub const WORK_TREE: &str = ".";

    /// What reports call the revision with this name.
    pub fn shown_name(name: &str) -> &str {
        match name {
            Revision::WORK_TREE => "work tree",
            _ => name,
        }
    }

    /// The revision's name with its commit, as in `main at 4f8cdc2a1`.
    pub fn title(&self) -> String {
        let name = Revision::shown_name(&self.name);
        let id = short_id(&self.commit);
        match self.changes {
            _ if id.is_empty() => name.into(),
            Some(_) => format!("{name} at {id} with changes"),
            None if self.commit.starts_with(name) => id.into(),
            None => format!("{name} at {id}"),
        }
    }

    /// Whether both revisions are the same source, built in the same way.
    pub fn is_same_build(&self, other: &Revision) -> bool {
        (&self.commit, &self.changes) == (&other.commit, &other.changes)
            && (&self.build, &self.variables) == (&other.build, &other.variables)
    }
}

/// The first digits of a commit's id, which are enough for people and for git.
pub fn short_id(commit: &str) -> &str {
    commit.get(..SHORT_ID_DIGITS).unwrap_or(commit)
}
