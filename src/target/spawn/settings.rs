//! Reads a server's settings from the text of `--spawn`, and adds settings to that text.

use super::configuration::Configuration;
use super::files::{anchor_paths, seal_files};
use super::program::{ServerKind, is_shell_line, kind_of_command, starts_memcached};
use crate::error::{Result, usage};
use crate::plan::setting::SPAWN;
use crate::plan::units;
use crate::system::source::Pipes;

/// The value that a command gives a server's setting, in an option or else in a configuration file. The last one wins.
fn value_given(command: &str, options: &[&str], pipes: &Pipes) -> Option<String> {
    let mut words = shlex::split(command)?;
    let typed = words
        .windows(2)
        .rfind(|pair| options.contains(&pair[0].as_str()));
    if let Some(pair) = typed {
        return Some(pair[1].clone());
    }
    anchor_paths(&mut words);
    let configurations = seal_files(&mut words, pipes).ok()?;
    let in_file = |file: &Configuration| {
        let mut names = options.iter().map(|option| option.trim_start_matches('-'));
        names.find_map(|name| file.value(name).map(String::from))
    };
    configurations.iter().rev().find_map(in_file)
}

/// Whether the command chooses the server's cores itself.
pub fn sets_own_cores(command: &str, pipes: &Pipes) -> bool {
    ["taskset", "numactl", "cpulist", "cpuset"]
        .iter()
        .any(|word| command.contains(word))
        || value_given(command, &["--server-cpulist", "--server_cpulist"], pipes).is_some()
}

fn threads_given(command: &str, pipes: &Pipes) -> Option<usize> {
    let options: &[&str] = if starts_memcached(command) {
        &["-t", "--threads"]
    } else {
        &["--io-threads", "--server-threads"]
    };
    value_given(command, options, pipes)?.parse().ok()
}

/// How many threads the command gives the server for its connections.
pub fn threads_asked(command: &str, pipes: &Pipes) -> usize {
    threads_given(command, pipes).unwrap_or(1)
}

/// Whether the server is known to have no more busy threads than [`threads_asked`] counts. memcached and KeyDB have
/// several by default, and a module or another server may have any number.
pub fn runs_only_threads_asked(command: &str, pipes: &Pipes) -> bool {
    let is_given = || threads_given(command, pipes).is_some();
    match kind_of_command(command) {
        ServerKind::Redis => {
            (!command.contains("keydb-server") || is_given())
                && value_given(command, &["--loadmodule"], pipes).is_none()
        }
        ServerKind::Memcached => is_given(),
        ServerKind::Other => false,
    }
}

/// Checks and normalises the name of a server's setting, which the user typed after `server.`.
pub fn setting_name(typed: &str) -> Result<String> {
    let name = typed.trim().trim_start_matches('-');
    let is_valid = !name.is_empty()
        && name
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    if !is_valid {
        return Err(usage!(
            "name a setting of the server, as in server.maxmemory"
        ));
    }
    // A single letter is an option of memcached, whose case matters.
    if name.len() == 1 {
        return Ok(name.into());
    }
    Ok(name.to_ascii_lowercase())
}

/// Whether a server's setting is the size or the eviction policy of its cache.
pub fn shapes_cache(name: &str) -> bool {
    name.starts_with("maxmemory") || matches!(name, "m" | "memory-limit")
}

/// The command without the options that give a cache its size and its eviction policy.
pub fn without_cache_settings(command: &str) -> String {
    let mut kept = Vec::new();
    let mut words = shlex::split(command).unwrap_or_default().into_iter();
    while let Some(word) = words.next() {
        if word.strip_prefix("--").is_some_and(shapes_cache) && !word.contains(' ') {
            words.next();
        } else {
            kept.push(word);
        }
    }
    kept.join(" ")
}

/// Why a setting cannot be added to a server's command line.
#[derive(Debug, thiserror::Error)]
pub enum ServerSettingError {
    #[error(
        "the setting would go to the shell and not to the server; give {SPAWN} the server itself, or a script that passes its arguments on"
    )]
    GoesToShell,
    #[error("memcached takes whole megabytes; write '{0}' as in 64mb")]
    NotMegabytes(String),
    #[error(transparent)]
    Unquotable(#[from] shlex::QuoteError),
}

/// Appends a setting to the command, in the spelling that its server understands.
pub fn with_setting(command: &str, name: &str, value: &str) -> Result<String, ServerSettingError> {
    let words = shlex::split(command).unwrap_or_default();
    let kind = kind_of_command(command);
    if kind == ServerKind::Other
        && words
            .windows(2)
            .any(|pair| pair[0] == "-c" && is_shell_line(&pair[1]))
    {
        return Err(ServerSettingError::GoesToShell);
    }
    let has_unit = value.to_ascii_lowercase().ends_with('b');
    let bytes = if has_unit {
        units::size(value).ok()
    } else {
        None
    };
    let (name, value) = match (kind, name, bytes) {
        // memcached reads only the digits, as megabytes.
        (ServerKind::Memcached, "maxmemory" | "memory-limit" | "m", Some(bytes))
            if bytes.is_multiple_of(1 << 20) =>
        {
            ("m", (bytes >> 20).to_string())
        }
        (ServerKind::Memcached, "maxmemory" | "memory-limit" | "m", _)
            if name == "maxmemory"
                || units::count(value).is_err()
                || !value.ends_with(|c: char| c.is_ascii_digit()) =>
        {
            return Err(ServerSettingError::NotMegabytes(value.into()));
        }
        (ServerKind::Memcached, _, Some(bytes)) => (name, bytes.to_string()),
        // Redis knows neither MiB nor fractions.
        (ServerKind::Redis, _, Some(bytes)) => (name, units::exact_size(bytes)),
        _ => (name, value.into()),
    };
    let flag = format!("{}{name}", if name.len() == 1 { "-" } else { "--" });
    let added = shlex::try_join([flag.as_str(), &value])?;
    Ok(format!("{command} {added}"))
}
