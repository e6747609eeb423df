//! Error messages for a command line that does not parse. None of them echoes a possible password.

use std::ffi::OsString;

use clap::error::{ContextKind, ErrorKind};

use crate::config::text::looks_like_uri;
use crate::error::{Error, Exit, Result};
use crate::plan::password::HIDDEN;
use crate::plan::{builtin, names};
use crate::report::streams;

/// Translates a flag of another benchmark tool to ours, for flags where clap's nearest spelling would mislead.
fn our_equivalent(flag: &str) -> Option<&'static str> {
    match flag {
        "--clients" | "--concurrency" => Some("--connections"),
        "--rps" | "--qps" | "--rate-limiting" => Some("--rate"),
        "--time" | "--test-time" | "--seconds" => Some("--duration"),
        "--ratio" => Some("a --weight after each --command"),
        "--key-maximum" | "--keyspacelen" => Some("--keyspace"),
        "--key-pattern" | "--sequential" => Some("--keys"),
        _ => None,
    }
}

/// Prints help or the version if that is what was asked for, and otherwise names the mistake.
pub fn explain(cause: &clap::Error, arguments: &[OsString]) -> Result<Exit> {
    let words: Vec<_> = arguments
        .iter()
        .skip(1)
        .map(|word| word.to_string_lossy().into_owned())
        .collect();
    let context = |kind| cause.get(kind).map(ToString::to_string).unwrap_or_default();
    let flag = context(ContextKind::InvalidArg);
    let subcommand = context(ContextKind::InvalidSubcommand);
    let is_sensitive = |word: &String| {
        looks_like_uri(word)
            || word.starts_with("-a")
            || ["pass", "auth"]
                .iter()
                .any(|part| word.to_lowercase().contains(part))
    };
    let may_hold_password = words.iter().any(is_sensitive);
    let message = match cause.kind() {
        ErrorKind::DisplayHelp | ErrorKind::DisplayVersion => {
            return streams::print(&cause.render().ansi().to_string());
        }
        ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand => {
            streams::err(&cause.render().ansi().to_string());
            return Ok(Exit::Usage);
        }
        ErrorKind::UnknownArgument if words.first().is_some_and(|word| word.starts_with('-')) => {
            "flags follow a command, as in: respbench run -p 6379 -t get".into()
        }
        ErrorKind::InvalidSubcommand if looks_like_uri(&subcommand) => {
            "name a command before the server, as in: respbench run --uri URI".into()
        }
        ErrorKind::InvalidSubcommand => {
            let root = super::command();
            let valid: Vec<_> = root
                .get_subcommands()
                .map(clap::Command::get_name)
                .collect();
            names::unknown("command", &subcommand, &valid).to_string()
        }
        ErrorKind::UnknownArgument if let Some(ours) = our_equivalent(&flag) => {
            format!("there is no {flag} here; use {ours}")
        }
        ErrorKind::UnknownArgument if !may_hold_password && builtin::select(&flag).is_ok() => {
            format!(
                "'{flag}' belongs to no flag; list tests as -t set,get, and give a command as --command 'SET a 1'"
            )
        }
        ErrorKind::UnknownArgument if !flag.starts_with('-') => {
            let position = words
                .iter()
                .rposition(|word| *word == flag)
                .map_or(0, |at| at + 1);
            let stray = if may_hold_password {
                format!("argument {position}")
            } else {
                format!("'{flag}'")
            };
            format!(
                "{stray} belongs to no flag; quote a value that has spaces, and give a server with --uri, \
                 a command with --command, or a scenario with --file"
            )
        }
        ErrorKind::InvalidValue if flag.starts_with("--host") => {
            "-h is the host and needs a value, as in -h 10.0.0.5; help is --help".into()
        }
        _ => {
            let mut text = cause.render().to_string();
            let value = context(ContextKind::InvalidValue);
            for typed in [value, flag].iter().filter(|typed| looks_like_uri(typed)) {
                text = text.replace(typed, HIDDEN);
            }
            text.trim_start_matches("error: ").trim_end().into()
        }
    };
    Err(Error::Usage(message))
}
