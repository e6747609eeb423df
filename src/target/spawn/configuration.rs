//! Makes the sealed copy of a configuration file that a spawned server runs on. A sealed copy has the text of every
//! included file in it, and nothing in it leads to another server or out of the server's folder.

use std::fs;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use super::program::LOOPBACK;
use crate::plan::password::names_a_secret;
use crate::plan::{Secret, line, secrets};
use crate::system::source::Pipes;
use crate::workload::commands::leads_outside;

const MAX_BYTES: u64 = 16 << 20;
const MAX_INCLUDE_DEPTH: usize = 16;

/// These settings name files that the server only reads, so the files can stay where they are.
const INPUT_SETTINGS: [&str; 8] = [
    "loadmodule",
    "tls-cert-file",
    "tls-key-file",
    "tls-client-cert-file",
    "tls-client-key-file",
    "tls-dh-params-file",
    "tls-ca-cert-file",
    "tls-ca-cert-dir",
];

/// These settings say how the server is run and joined to others, which respbench decides for itself.
const DEPLOYMENT_SETTINGS: [&str; 13] = [
    "daemonize",
    "supervised",
    "cluster-enabled",
    "cluster-preferred-endpoint-type",
    "tls-cluster",
    "tls-replication",
    "masterauth",
    "masteruser",
    "primaryauth",
    "primaryuser",
    "unixsocketperm",
    "unixsocketgroup",
    "sentinel",
];

/// The values of these settings are free text, so a slash in one does not make it a path.
const FREE_TEXT_SETTINGS: [&str; 4] =
    ["user", "rename-command", "proc-title-template", "hash-seed"];

/// Why a configuration file cannot be sealed.
#[derive(Debug, thiserror::Error)]
pub enum SealError {
    #[error("cannot read {}: {cause}", path.display())]
    Unreadable { path: PathBuf, cause: io::Error },
    #[error("{} is past the limit of 16 MiB for a configuration with its includes", .0.display())]
    TooLarge(PathBuf),
    #[error("{} includes itself, or lies more than {MAX_INCLUDE_DEPTH} includes deep", .0.display())]
    TooDeep(PathBuf),
    #[error("cannot include {pattern}: {cause}")]
    BadPattern {
        pattern: String,
        cause: glob::PatternError,
    },
    #[error("there is no file {0}; copy it here, or leave aclfile out")]
    NoAclFile(String),
    /// The line cannot be split into words.
    #[error("{0}")]
    Quoting(Box<dyn std::error::Error + Send + Sync>),
    #[error("it does not begin with the name of a setting")]
    NoSettingName,
    #[error("{}, line {number}: {cause}", file.display())]
    AtLine {
        file: PathBuf,
        number: usize,
        cause: Box<SealError>,
    },
}

#[derive(Debug)]
enum CopiedWord {
    Text(Vec<u8>),
    /// A path within the server's folder. The empty path is the folder itself.
    InFolder(String),
}

#[derive(Debug)]
enum CopiedLine {
    Unchanged(Vec<u8>),
    Rewritten(String, Vec<CopiedWord>),
}

#[derive(Debug, Default)]
pub struct Configuration {
    /// The file's name, without its folder.
    name: String,
    lines: Vec<CopiedLine>,
    /// The name, in lower case, and the values of each setting that is unchanged, in the order of the lines.
    settings: Vec<(String, Vec<String>)>,
    /// The names of the settings that the copy leaves out.
    removed: Vec<String>,
    /// The names of the settings whose values the copy changes.
    replaced: Vec<String>,
    /// The files that are copied into the server's folder, each with the name of its copy.
    copied: Vec<(PathBuf, String)>,
    /// The passwords in the file. They are scrubbed from messages, since a server prints any line that it cannot read.
    pub secrets: Vec<Secret>,
    /// The error for the first line that is not a setting in Redis's syntax.
    pub bad_line: Option<SealError>,
    /// The latest `dir` in the file, from which the server would have looked for a relative path.
    original_folder: Option<PathBuf>,
    bytes_read: u64,
    pipes: Pipes,
}

fn push_unique(names: &mut Vec<String>, name: &str) {
    if !names.iter().any(|listed| listed == name) {
        names.push(name.into());
    }
}

/// Whether a value is a path that starts at the root or climbs out of its folder.
fn is_outside_path(value: &str) -> bool {
    value.starts_with('/') || value.split('/').any(|part| part == "..")
}

/// Writes a word as Redis's configuration files and redis-cli quote it.
pub fn quoted(word: &[u8]) -> String {
    format!("\"{}\"", word.escape_ascii())
}

impl Configuration {
    /// Reads a file, or all the files that match a pattern, as Redis's `include` does.
    pub fn read(path: &Path, pipes: &Pipes) -> Result<Configuration, SealError> {
        let mut configuration = Configuration {
            name: path.file_name().unwrap_or_default().display().to_string(),
            pipes: pipes.clone(),
            ..Configuration::default()
        };
        configuration.include(path, 0)?;
        Ok(configuration)
    }

    /// Reads a file of unknown kind, and returns it if it is a configuration that needs a sealed copy. A file whose
    /// name does not end in `.conf` counts as one only if it has a setting that would join the server to others.
    pub fn read_if_unsealed(
        path: &Path,
        pipes: &Pipes,
    ) -> Result<Option<Configuration>, SealError> {
        if !path.is_file() {
            return Ok(None);
        } else if path.extension().is_some_and(|ending| ending == "conf") {
            return Ok(Some(Configuration::read(path, pipes)?).filter(Configuration::is_changed));
        }
        let is_joining = |name: &String| {
            ["replicaof", "slaveof", "cluster-config-file", "sentinel"].contains(&name.as_str())
        };
        Ok(Configuration::read(path, pipes)
            .ok()
            .filter(|file| file.bad_line.is_none() && file.removed.iter().any(is_joining)))
    }

    /// The value that the file gives a setting last.
    pub fn value(&self, name: &str) -> Option<&str> {
        let (_, values) = self.settings.iter().rfind(|(setting, _)| setting == name)?;
        values.first().map(String::as_str)
    }

    fn is_changed(&self) -> bool {
        !(self.removed.is_empty() && self.replaced.is_empty())
    }

    /// A sentence for the report, if the copy differs from the file. It names settings and never their values.
    pub fn describe_changes(&self) -> Option<String> {
        let mut changes = Vec::new();
        if !self.removed.is_empty() {
            changes.push(format!("removed {}", self.removed.join(", ")));
        }
        if !self.replaced.is_empty() {
            changes.push(format!("replaced {}", self.replaced.join(", ")));
        }
        self.is_changed().then(|| {
            format!(
                "To keep the spawned server apart from all others, it ran on a copy of {} in which respbench {}.",
                self.name,
                changes.join(", and ")
            )
        })
    }

    /// Saves the copy as `path`, for the server that runs in `folder`.
    pub fn write(&self, path: &Path, folder: &Path) -> io::Result<()> {
        let mut text = Vec::new();
        for line in &self.lines {
            match line {
                CopiedLine::Unchanged(bytes) => text.extend(bytes),
                CopiedLine::Rewritten(name, words) => {
                    text.extend(name.as_bytes());
                    for word in words {
                        let bytes = match word {
                            CopiedWord::Text(bytes) => bytes.clone(),
                            CopiedWord::InFolder(within) => {
                                folder.join(within).into_os_string().into_encoded_bytes()
                            }
                        };
                        // Servers that only imitate Redis's syntax may not know its quotes.
                        let is_plain = !bytes.is_empty()
                            && bytes
                                .iter()
                                .all(|byte| byte.is_ascii_graphic() && !b"\"'\\".contains(byte));
                        text.push(b' ');
                        text.extend(if is_plain {
                            bytes
                        } else {
                            quoted(&bytes).into()
                        });
                    }
                }
            }
            text.push(b'\n');
        }
        for (original, name) in &self.copied {
            fs::write(folder.join(name), fs::read(original)?)?;
        }
        fs::write(path, text)
    }

    fn include(&mut self, path: &Path, depth: usize) -> Result<(), SealError> {
        if depth > MAX_INCLUDE_DEPTH {
            return Err(SealError::TooDeep(path.into()));
        }
        let pattern = path.to_string_lossy();
        if path.is_file() || !pattern.contains(['*', '?', '[']) {
            return self.read_file(path, depth);
        }
        let options = glob::MatchOptions {
            require_literal_leading_dot: true,
            ..glob::MatchOptions::new()
        };
        let matches =
            glob::glob_with(&pattern, options).map_err(|cause| SealError::BadPattern {
                pattern: pattern.to_string(),
                cause,
            })?;
        matches
            .flatten()
            .try_for_each(|file| self.read_file(&file, depth))
    }

    fn read_file(&mut self, path: &Path, depth: usize) -> Result<(), SealError> {
        let mut bytes = Vec::new();
        let room = MAX_BYTES - self.bytes_read;
        self.pipes
            .open(path)
            .and_then(|file| file.take(room + 1).read_to_end(&mut bytes))
            .map_err(|cause| SealError::Unreadable {
                path: path.into(),
                cause,
            })?;
        // Each file counts as at least a page, so that endless includes of small files reach the limit too.
        let counted = (bytes.len() as u64).max(4096);
        if counted > room {
            return Err(SealError::TooLarge(path.into()));
        }
        self.bytes_read += counted;
        for (number, line) in (1..).zip(bytes.split(|&byte| byte == b'\n')) {
            for piece in line.trim_ascii_end().split(|&byte| byte == b'\r') {
                self.take_line(piece, path, number, depth)?;
            }
        }
        Ok(())
    }

    fn take_line(
        &mut self,
        bytes: &[u8],
        file: &Path,
        number: usize,
        depth: usize,
    ) -> Result<(), SealError> {
        let text = String::from_utf8_lossy(bytes.trim_ascii());
        if text.is_empty() || text.starts_with('#') || text == "\u{1a}" {
            return Ok(());
        }
        self.secrets
            .extend(secrets::in_shell_line(&format!("server --{text}")));
        let at_line = |cause| SealError::AtLine {
            file: file.into(),
            number,
            cause: Box::new(cause),
        };
        let (name, values) = match split_setting(&text) {
            Ok(setting) => setting,
            Err(cause) => {
                self.bad_line.get_or_insert(at_line(cause));
                self.lines.push(CopiedLine::Unchanged(bytes.into()));
                return Ok(());
            }
        };
        let first = values.first().map_or("", String::as_str);
        let words = match name.as_str() {
            "include" => {
                let included = self.locate(first, file);
                return self.include(&included, depth + 1).map_err(at_line);
            }
            "dir" => {
                self.original_folder = Some(first.into());
                vec![CopiedWord::InFolder(String::new())]
            }
            "bind" => vec![CopiedWord::Text(LOOPBACK.into())],
            // The server gets a copy of this file, because ACL SAVE rewrites it.
            "aclfile" if !first.is_empty() => {
                let original = self.locate(first, file);
                if !original.is_file() {
                    return Err(at_line(SealError::NoAclFile(first.into())));
                }
                self.copied.push((original, "users.acl".into()));
                vec![CopiedWord::InFolder("users.acl".into())]
            }
            _ if INPUT_SETTINGS.contains(&name.as_str()) && !first.is_empty() => {
                let input = self.locate(first, file).into_os_string();
                let arguments = move_paths(&name, &values[1..]);
                if arguments
                    .iter()
                    .any(|word| matches!(word, CopiedWord::InFolder(_)))
                {
                    push_unique(&mut self.replaced, &name);
                }
                let words = [CopiedWord::Text(input.into_encoded_bytes())];
                let words = words.into_iter().chain(arguments).collect();
                self.lines.push(CopiedLine::Rewritten(name, words));
                return Ok(());
            }
            _ if leads_outside(&name) || DEPLOYMENT_SETTINGS.contains(&name.as_str()) => {
                push_unique(&mut self.removed, &name);
                return Ok(());
            }
            _ if !names_a_secret(&name)
                && !FREE_TEXT_SETTINGS.contains(&name.as_str())
                && values.iter().any(|value| is_outside_path(value)) =>
            {
                move_paths(&name, &values)
            }
            _ => {
                self.lines.push(CopiedLine::Unchanged(bytes.into()));
                self.settings.push((name, values));
                return Ok(());
            }
        };
        push_unique(&mut self.replaced, &name);
        self.lines.push(CopiedLine::Rewritten(name, words));
        Ok(())
    }

    /// Finds a file that `file` names. The server would have looked in its `dir`, or else in the folder that it
    /// was started in. A set of files that was copied from another machine lies together, so `file`'s folder is tried too.
    fn locate(&self, named: &str, file: &Path) -> PathBuf {
        let beside = file.parent().unwrap_or(Path::new(""));
        let folders = [
            self.original_folder.as_deref(),
            Some(Path::new("")),
            Some(beside),
        ];
        let has_match = |path: &PathBuf| {
            path.exists()
                || glob::glob(&path.to_string_lossy()).is_ok_and(|mut found| found.next().is_some())
        };
        let mut candidates = folders
            .into_iter()
            .flatten()
            .map(|folder| folder.join(named));
        let found = candidates.find(has_match).unwrap_or(named.into());
        std::path::absolute(&found).unwrap_or(found)
    }
}

/// Splits a line into its setting's name, in lower case, and its values.
fn split_setting(text: &str) -> Result<(String, Vec<String>), SealError> {
    let words = line::literal_words(text).map_err(|cause| SealError::Quoting(cause.into()))?;
    let mut words = words
        .iter()
        .map(|word| String::from_utf8_lossy(word).into_owned());
    let name = words.next().unwrap_or_default().to_ascii_lowercase();
    let is_name = |letter: char| letter.is_ascii_alphanumeric() || "-_.".contains(letter);
    if !name.chars().all(is_name) {
        return Err(SealError::NoSettingName);
    }
    Ok((name, words.collect()))
}

/// Points each path among a setting's values into the server's folder.
fn move_paths(name: &str, values: &[String]) -> Vec<CopiedWord> {
    let word = |(index, value): (usize, &String)| {
        if is_outside_path(value) {
            CopiedWord::InFolder(format!("{name}-{index}"))
        } else {
            CopiedWord::Text(value.clone().into())
        }
    };
    values.iter().enumerate().map(word).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Seals the first of these files for a server in `/own`. Returns the text of the copy, and the configuration.
    fn sealed(files: &[(&str, &str)]) -> Result<(String, Configuration), SealError> {
        let folder = tempfile::tempdir().unwrap();
        for (name, text) in files {
            fs::write(folder.path().join(name), text).unwrap();
        }
        let configuration =
            Configuration::read(&folder.path().join(files[0].0), &Pipes::default())?;
        let copy = folder.path().join("copy");
        configuration.write(&copy, Path::new("/own")).unwrap();
        Ok((fs::read_to_string(copy).unwrap(), configuration))
    }

    #[test]
    fn nothing_in_the_copy_leads_to_another_server_or_folder() {
        let main = "\u{feff}# Production\r\nDIR /data\r\n\"replicaof\" 10.0.0.1 6379\r\nmaxmemory 1gb\r\n\
            include part-*.conf\r\nrequirepass /s3cret\r\nstorage-provider flash ../flash\r\n";
        let first = "bind 0.0.0.0 ::\ncluster-announce-ip 10.0.0.2\nio-threads 2\n";
        let second = "cluster-config-file /data/nodes.conf\nio-threads 4\nslaveof a 1";
        let (copy, configuration) = sealed(&[
            ("main.conf", main),
            ("part-1.conf", first),
            ("part-2.conf", second),
        ])
        .unwrap();
        assert_eq!(
            copy,
            "dir /own/\nmaxmemory 1gb\nbind 127.0.0.1\nio-threads 2\nio-threads 4\n\
             requirepass /s3cret\nstorage-provider flash /own/storage-provider-1\n"
        );
        assert!(configuration.describe_changes().unwrap().ends_with(
            "a copy of main.conf in which respbench removed replicaof, cluster-announce-ip, \
             cluster-config-file, slaveof, and replaced dir, bind, storage-provider."
        ));
        assert_eq!(configuration.value("io-threads"), Some("4"));
        assert_eq!(configuration.secrets, [Secret::new("/s3cret")]);
    }

    #[test]
    fn a_file_that_cannot_be_sealed_is_refused_with_its_line() {
        let refusal = |text| sealed(&[("a.conf", text)]).unwrap_err().to_string();
        assert!(refusal("include a.conf").contains("includes itself"));
        assert!(refusal("\ninclude gone.conf").contains("line 2: cannot read"));
        assert!(refusal("aclfile /gone/users.acl").contains("there is no file"));
        let (_, odd) = sealed(&[("a.conf", "save ''\n\u{b}replicaof a 1")]).unwrap();
        assert!(odd.bad_line.unwrap().to_string().contains("line 2"));
    }
}
