//! Points a `--spawn` command at the files of a revision's build.

use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};

use walkdir::WalkDir;

use super::files::is_output;
use super::program::find_server;
use crate::error::{Result, usage};
use crate::plan::setting::{BUILD, SPAWN};
use crate::plan::{Spawn, secrets};

/// The index of the first word that is no assignment to an environment variable.
fn program_index(words: &[String]) -> usize {
    let program = words.iter().position(|word| !word.contains('='));
    program.unwrap_or(0)
}

/// The path in the build that the word at `index` names, if it names one.
fn path_in_build(words: &[String], index: usize, folder: &Path) -> Option<PathBuf> {
    let word = &words[index];
    let stays_inside = Path::new(word)
        .components()
        .all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
    let path: PathBuf = folder.join(word).components().collect();
    // A bare word such as `yes` is a value, unless it stands where a program does.
    let is_program = index == program_index(words) || find_server(words) == Some(index);
    let is_path = match word.contains('/') {
        true => path.exists(),
        false => path.is_file() && (is_program || word.contains('.')),
    };
    (stays_inside && is_path && !is_output(words, index)).then_some(path)
}

/// The spawned server's command, in which each word that names a file of its revision's build is that file's full path.
pub fn command_in_build(spawn: &Spawn) -> String {
    let in_build = || {
        let folder = spawn.revision.as_ref()?.folder.as_ref()?;
        let words = shlex::split(&spawn.command)?;
        let located = |(index, word): (usize, &String)| match path_in_build(&words, index, folder) {
            Some(path) => path.to_string_lossy().into_owned(),
            None => word.clone(),
        };
        let located: Vec<_> = words.iter().enumerate().map(located).collect();
        shlex::try_join(located.iter().map(String::as_str)).ok()
    };
    in_build().unwrap_or_else(|| spawn.command.clone())
}

/// Refuses a command whose server would not come from its revision's build. Every revision would otherwise be measured
/// with the same program, from `PATH` or from the work tree, and they would all look alike.
pub(super) fn check_uses_build(spawn: &Spawn) -> Result<()> {
    let Some(revision) = &spawn.revision else {
        return Ok(());
    };
    let words = shlex::split(&spawn.command).filter(|words| !words.is_empty());
    let (Some(folder), Some(words)) = (&revision.folder, words) else {
        return Ok(());
    };
    let title = revision.title();
    let in_build = |index| path_in_build(&words, index, folder);
    let server = find_server(&words);
    for (index, word) in words
        .iter()
        .enumerate()
        .filter(|&(at, _)| in_build(at).is_none())
    {
        let is_program = index == program_index(&words)
            || server == Some(index)
            || (word.contains('/') && is_executable(Path::new(word)));
        if !is_program {
            continue;
        }
        let shown = secrets::redact_shell_line(word);
        if let Some(namesake) = find_program(folder, Path::new(word)) {
            return Err(usage!(
                "{SPAWN}: '{shown}' is not the program that {title} built; write {}",
                namesake.display()
            ));
        }
        if word.contains('/') && !word.starts_with(['/', '~']) && !word.starts_with("../") {
            return Err(usage!(
                "{SPAWN}: there is no '{shown}' in the build of {title}; check {BUILD}, and give the path from the top \
                 of the repository"
            ));
        }
    }
    // A server from PATH may load a module of the build. With only a configuration from there, it is likelier that the
    // server itself was meant to be built.
    let is_server_from_path = server.is_some_and(|at| !words[at].contains('/'));
    let mut built = (0..words.len()).filter_map(in_build);
    if !built.any(|path| !is_server_from_path || is_executable(&path)) {
        return Err(usage!(
            "{SPAWN} names no program in the build of {title}, so the revision would not be measured; check {BUILD}, \
             and give the server's path from the top of the repository"
        ));
    }
    Ok(())
}

fn is_executable(path: &Path) -> bool {
    path.metadata()
        .is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
}

/// Looks in `folder` for an executable file with the name of `program`, and returns its path from there.
fn find_program(folder: &Path, program: &Path) -> Option<PathBuf> {
    let mut entries = WalkDir::new(folder)
        .sort_by_file_name()
        .into_iter()
        .flatten();
    let found = entries.find(|entry| {
        Some(entry.file_name()) == program.file_name() && is_executable(entry.path())
    })?;
    Some(found.path().strip_prefix(folder).ok()?.to_owned())
}
