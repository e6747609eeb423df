//! Rewrites the paths in a `--spawn` command, so that the server can run in a temporary folder.

use std::path::Path;

use super::configuration::Configuration;
use super::program::{FOLDER_PLACEHOLDER, ServerKind, find_server, is_shell_line, refuse};
use crate::error::{Result, usage};
use crate::plan::setting::SPAWN;
use crate::system::source::Pipes;

/// Options whose values name files to write, which belong in the temporary folder.
const OUTPUT_OPTIONS: [&str; 5] = [
    "--dbfilename",
    "--appendfilename",
    "--logfile",
    "--pidfile",
    "--cluster-config-file",
];

/// The file name, within each node's folder, of the sealed copy of the command's configuration file with this index.
pub(super) fn copy_name(index: usize) -> String {
    format!("sealed-{index}.conf")
}

/// Reads the configuration files that the words name, and makes the words name their sealed copies.
pub(super) fn seal_files(words: &mut Vec<String>, pipes: &Pipes) -> Result<Vec<Configuration>> {
    let redis = find_server(words).filter(|&at| ServerKind::of(&words[at]) == ServerKind::Redis);
    let mut configurations = Vec::new();
    let mut at = 1;
    while at < words.len() {
        if let Some((option, file)) = words[at].split_once(' ')
            && option.eq_ignore_ascii_case("--include")
        {
            words.splice(at..=at, [option, file].map(String::from));
        }
        let word = &words[at];
        let is_included = words[at - 1].eq_ignore_ascii_case("--include");
        let follows_program = redis == Some(at - 1) && !word.starts_with('-');
        if follows_program && !Path::new(word).exists() {
            return refuse(&format!("{SPAWN}: there is no file '{word}'"));
        }
        let refusal = |cause| usage!("{SPAWN}: {cause}");
        if is_included || follows_program {
            let mut configuration = Configuration::read(Path::new(word), pipes).map_err(refusal)?;
            if redis.is_some()
                && let Some(bad_line) = configuration.bad_line.take()
            {
                return Err(refusal(bad_line));
            }
            words[at] = format!("{FOLDER_PLACEHOLDER}/{}", copy_name(configurations.len()));
            configurations.push(configuration);
        } else if redis.is_none() {
            // Another program, such as Kvrocks, a renamed Redis or a shell, may also be given a file in Redis's syntax.
            let named = match shlex::split(word) {
                Some(parts) if is_shell_line(word) => parts,
                _ => vec![word.clone()],
            };
            for file in named {
                if let Some(configuration) =
                    Configuration::read_if_unsealed(Path::new(&file), pipes).map_err(refusal)?
                {
                    words[at] = words[at].replace(
                        &file,
                        &format!("{FOLDER_PLACEHOLDER}/{}", copy_name(configurations.len())),
                    );
                    configurations.push(configuration);
                }
            }
        }
        at += 1;
    }
    Ok(configurations)
}

/// Whether the word at this index names a file that the server will write.
pub(super) fn is_output(words: &[String], at: usize) -> bool {
    at > 0 && OUTPUT_OPTIONS.contains(&words[at - 1].as_str())
}

/// Makes the user's relative paths absolute, since the server starts in a temporary folder.
pub(super) fn anchor_paths(words: &mut [String]) {
    for at in 0..words.len() {
        let word = &words[at];
        let is_input =
            Path::new(word).is_file() && (word.contains('/') || (at > 0 && word.contains('.')));
        let anchored = match word.strip_prefix("~/") {
            Some(rest) => std::env::home_dir().map(|home| home.join(rest)),
            None if word.starts_with("./")
                || word.starts_with("../")
                || (is_input && !is_output(words, at)) =>
            {
                std::path::absolute(word).ok()
            }
            None => None,
        };
        if let Some(path) = anchored {
            words[at] = path.to_string_lossy().into_owned();
        }
    }
}
