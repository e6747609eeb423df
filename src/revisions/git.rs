//! Asks the `git` program about the user's repository, and checks commits out elsewhere. Nothing here changes that
//! repository or its work tree.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use url::Url;

use crate::error::{Result, failed, usage};
use crate::plan::setting::{REPO, REV};

/// Git sets these variables for a hook. They would point every command, and every build, at the user's repository.
pub(super) const LOCATION_VARIABLES: [&str; 5] = [
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_OBJECT_DIRECTORY",
    "GIT_COMMON_DIR",
];

fn git(folder: &Path, arguments: &[&str]) -> Command {
    let mut command = Command::new("git");
    for name in LOCATION_VARIABLES {
        command.env_remove(name);
    }
    command.env("GIT_OPTIONAL_LOCKS", "0").arg("-C").arg(folder);
    command.args(["-c", "core.hooksPath=/dev/null"]);
    // Ctrl-C must not reach git, whose failure would then pass for a fault of the commit.
    command
        .args(arguments)
        .stdin(Stdio::null())
        .process_group(0);
    command
}

/// Runs a git command, and returns what it printed.
fn bytes_of(command: &mut Command) -> Result<Vec<u8>> {
    let output = command
        .output()
        .map_err(|cause| usage!("cannot run git ({cause}); install it to use revisions"))?;
    match output.status.success() {
        true => Ok(output.stdout),
        false => Err(failed!(
            "git says: {}",
            String::from_utf8_lossy(&output.stderr).trim()
        )),
    }
}

fn text_of(command: &mut Command) -> Result<String> {
    Ok(String::from_utf8_lossy(&bytes_of(command)?)
        .trim_end()
        .into())
}

pub struct Commit {
    pub id: String,
    /// The first line of the commit's message.
    pub subject: String,
}

/// The user's repository.
#[derive(Debug, Clone)]
pub struct Repository {
    /// The folder that the user named, which may lie below the top of the work tree.
    folder: PathBuf,
    /// The folder that holds the repository's objects and references.
    git_folder: PathBuf,
}

impl Repository {
    /// Opens the repository around `folder`, or around the current folder.
    pub fn open(folder: Option<&Path>) -> Result<Repository> {
        let folder = folder.unwrap_or(Path::new("."));
        let question = ["rev-parse", "--path-format=absolute", "--git-common-dir"];
        let git_folder = text_of(&mut git(folder, &question)).map_err(|cause| {
            usage!(
                "no git repository can be read at '{}' ({cause}); name one with {REPO}",
                folder.display()
            )
        })?;
        Ok(Repository {
            folder: folder.into(),
            git_folder: git_folder.into(),
        })
    }

    fn ask(&self, arguments: &[&str]) -> Result<String> {
        text_of(&mut git(&self.folder, arguments))
    }

    /// Finds the commit that a name such as `main` or `HEAD~3` stands for.
    pub fn commit(&self, name: &str) -> Result<Commit> {
        let find = |name: &str| self.ask(&["rev-parse", "--verify", "--end-of-options", name]);
        let id = find(name).and_then(|object| find(&format!("{object}^{{commit}}")));
        let id = id.map_err(|_| {
            let advice = match find(&format!("origin/{name}")) {
                Ok(_) => format!("write origin/{name}"),
                Err(_) if self.git_folder.join("shallow").exists() => {
                    "this clone is shallow, so fetch more of its history".into()
                }
                Err(_) => "check its name, or fetch it".into(),
            };
            usage!("the repository has no revision '{name}'; {advice}")
        })?;
        let subject = self.ask(&[
            "rev-list",
            "-1",
            "--no-commit-header",
            "--format=%s",
            &id,
            "--",
        ])?;
        Ok(Commit { id, subject })
    }

    /// Whether `ancestor` is part of the history of `commit`.
    pub fn is_ancestor(&self, ancestor: &str, commit: &str) -> bool {
        self.ask(&["merge-base", "--is-ancestor", ancestor, commit])
            .is_ok()
    }

    /// Lists the commits in the history of `bad` that are in the history of none of `good`, oldest first.
    pub fn commits_between(&self, good: &[String], bad: &str) -> Result<Vec<String>> {
        let mut commits = self.list(good, bad, "--topo-order")?;
        commits.reverse();
        Ok(commits)
    }

    /// Lists the same commits as `commits_between`, with those first that divide them most evenly.
    pub fn best_to_try(&self, good: &[String], bad: &str) -> Result<Vec<String>> {
        self.list(good, bad, "--bisect-all")
    }

    fn list(&self, good: &[String], bad: &str, order: &str) -> Result<Vec<String>> {
        let mut arguments = vec!["rev-list", order, bad, "--not"];
        arguments.extend(good.iter().map(String::as_str));
        arguments.push("--");
        let listing = self.ask(&arguments)?;
        let ids = listing.lines().filter_map(|line| line.split(' ').next());
        Ok(ids.map(String::from).collect())
    }

    /// Returns a patch from `commit` to the work tree as it stands, with every file that git does not ignore.
    pub(super) fn uncommitted_changes(&self, commit: &str) -> Result<Vec<u8>> {
        let scratch = tempfile::tempdir()
            .map_err(|cause| failed!("cannot make a temporary folder ({cause}); set TMPDIR"))?;
        let objects = self.git_folder.join("objects");
        // The files are staged in an index and an object store of our own.
        let variables: [(&str, &OsStr); 3] = [
            (
                "GIT_INDEX_FILE",
                &scratch.path().join("index").into_os_string(),
            ),
            ("GIT_OBJECT_DIRECTORY", scratch.path().as_os_str()),
            ("GIT_ALTERNATE_OBJECT_DIRECTORIES", objects.as_os_str()),
        ];
        let run = |arguments: &[&str]| {
            let arguments = [&["-c", "core.splitIndex=false"], arguments].concat();
            bytes_of(git(&self.folder, &arguments).envs(variables))
                .map_err(|cause| usage!("{REV} . cannot read the work tree; {cause}"))
        };
        run(&["read-tree", commit])?;
        run(&["add", "--all"])?;
        // A patch cannot carry the changes of a submodule, whose mode in git's listing is 160000.
        let listing = run(&["diff-index", "--ignore-submodules=untracked", commit, "--"])?;
        for line in String::from_utf8_lossy(&listing).lines() {
            if let Some((modes, path)) = line.split_once('\t')
                && modes.split([':', ' ']).any(|mode| mode == "160000")
            {
                return Err(usage!(
                    "{REV} . cannot take the changes of '{path}', which is a repository of its own; commit them there \
                     and here, or have git ignore it"
                ));
            }
        }
        run(&[
            "diff-index",
            "--cached",
            "--patch",
            "--binary",
            commit,
            "--",
        ])
    }

    /// The address of the remote `origin` without any login, or this repository's own folder if it has no such remote.
    /// The addresses of submodules may be relative to it.
    fn origin(&self) -> String {
        let own_folder = || {
            self.git_folder
                .to_string_lossy()
                .trim_end_matches("/.git")
                .into()
        };
        let address = self
            .ask(&["remote", "get-url", "origin"])
            .unwrap_or_else(|_| own_folder());
        match Url::parse(&address) {
            Ok(mut url) if url.scheme().starts_with("http") => {
                let _ = (url.set_username(""), url.set_password(None));
                url.into()
            }
            _ => address,
        }
    }

    /// Makes `destination` a new repository that borrows this one's objects and has its tags, with `commit` checked out
    /// and `patch` applied.
    pub(super) fn check_out(&self, commit: &str, patch: &[u8], destination: &Path) -> Result<()> {
        let unwritable = |cause| failed!("cannot write in {}: {cause}", destination.display());
        let run = |arguments: &[&str]| bytes_of(&mut git(destination, arguments)).map(drop);
        let source = self.git_folder.to_string_lossy();
        let format = self.ask(&["rev-parse", "--show-object-format"])?;
        fs::create_dir_all(destination).map_err(unwritable)?;
        run(&["init", "--template=", "--object-format", &format])?;
        let alternates = destination.join(".git/objects/info/alternates");
        fs::write(alternates, format!("{source}/objects\n")).map_err(unwritable)?;
        run(&[
            "fetch",
            "--update-shallow",
            "--no-auto-gc",
            "--tags",
            &source,
            commit,
        ])?;
        // A checkout would leave out the files that a partial clone has not fetched, and still succeed.
        run(&[
            "rev-list",
            "--objects",
            "--no-walk",
            "--quiet",
            commit,
            "--",
        ])
        .map_err(|_| {
            failed!(
                "the clone lacks some of its files; clone the repository again, without a filter"
            )
        })?;
        run(&["checkout", "--detach", commit, "--"])?;
        run(&["remote", "add", "--", "origin", &self.origin()])?;
        if !patch.is_empty() {
            fs::write(destination.join(".git/changes.patch"), patch).map_err(unwritable)?;
            run(&["apply", "--whitespace=nowarn", ".git/changes.patch"])?;
        }
        Ok(())
    }
}
