//! The settings as flags: declaring them, and reading what was typed.

use std::path::PathBuf;

use clap::error::ContextKind;
use clap::{Arg, ArgAction, ArgMatches, Command, ValueHint, value_parser};

use super::settings::{self, Arity, Heading, SettingValue, ValueType};
use crate::error::{Result, usage};
use crate::plan::line;
use crate::plan::setting::*;

/// Help lists these settings first, under the heading "Common".
const COMMON: [SettingId; 15] = [
    HOST,
    PORT,
    URI,
    SPAWN,
    EMBEDDED,
    TESTS,
    COMMAND,
    CONNECTIONS,
    PIPELINE,
    REQUESTS,
    DURATION,
    RATE,
    KEYSPACE,
    VALUE_SIZE,
    PREFILL,
];

/// Adds the flags for scenario files and for all settings, except those of a client library.
pub fn with_plan_flags(command: Command) -> Command {
    let common = COMMON
        .into_iter()
        .flat_map(|id| settings::all().filter(move |setting| setting.id == id));
    let common = common.flat_map(|setting| setting.flags());
    let command = command.args(common.map(|flag| flag.help_heading("Common")));
    let headings = [
        Heading::Target,
        Heading::Tls,
        Heading::Revisions,
        Heading::Load,
        Heading::Workload,
        Heading::Data,
        Heading::Dataset,
        Heading::Vectors,
        Heading::Replay,
        Heading::Suite,
        Heading::Network,
        Heading::Drills,
        Heading::Groups,
        Heading::Receivers,
    ];
    let command = headings.into_iter().fold(command, with_flags_under);
    let flag = |name: &'static str, help| {
        Arg::new(name)
            .long(name)
            .help(help)
            .help_heading("Scenario files")
    };
    let command = command.args([
        flag(
            "file",
            "Read settings from a TOML scenario, or - for stdin; flags override it",
        )
        .short('f')
        .value_name("FILE")
        .value_hint(ValueHint::FilePath)
        .value_parser(value_parser!(PathBuf))
        .action(ArgAction::Append),
        flag(
            "allow-spawn",
            "Let a scenario file build and start the program that it names",
        )
        .action(ArgAction::SetTrue),
        flag(
            "print-plan",
            "Print a scenario that reproduces this run, and send nothing",
        )
        .action(ArgAction::SetTrue),
    ]);
    [Heading::Parts, Heading::Output]
        .into_iter()
        .fold(command, with_flags_under)
}

pub fn with_flags_under(command: Command, heading: Heading) -> Command {
    let under_heading = settings::all()
        .filter(|setting| setting.heading == heading && !COMMON.contains(&setting.id));
    command.args(under_heading.flat_map(|setting| setting.flags()))
}

/// Returns every value that was given for a flag, or none if the command has no such flag.
pub fn values_of<T: Clone + Send + Sync + 'static>(matches: &ArgMatches, name: &str) -> Vec<T> {
    match matches.try_get_many(name) {
        Ok(Some(values)) => values.cloned().collect(),
        _ => Vec::new(),
    }
}

/// Returns the settings that were typed, in their order on the command line.
pub(super) fn given_in_order(matches: &ArgMatches) -> Vec<SettingValue> {
    let mut indexed = Vec::new();
    for setting in settings::all() {
        for id in [setting.name.to_owned(), format!("no-{}", setting.name)] {
            if let Ok(Some(values)) = matches.try_get_many::<String>(&id) {
                let indices = matches.indices_of(&id).into_iter().flatten();
                indexed.extend(indices.zip(values.map(|value| SettingValue {
                    setting,
                    value: value.clone(),
                })));
            }
        }
    }
    indexed.sort_by_key(|&(index, _)| index);
    indexed.into_iter().map(|(_, given)| given).collect()
}

/// Refuses three mistakes: a flag that took the next flag as its value, a modifier such as `--weight` without a
/// command to itself, and a placeholder that does not exist.
pub(super) fn check_flags(given: &[SettingValue]) -> Result<()> {
    let mut modifiers_of_command: Option<Vec<SettingId>> = None;
    for SettingValue { setting, value } in given {
        let id = setting.id;
        let is_flag = match value.as_bytes() {
            _ if setting.is_secret() || matches!(id, FUNCTION_SOURCE | SCRIPT_ARG | GROUP) => false,
            [b'-', next, ..] => {
                *next == b'-'
                    || (next.is_ascii_alphabetic() && setting.value_type != ValueType::Text)
            }
            _ => false,
        };
        if is_flag {
            return Err(usage!("{id} needs a value, but another flag follows it"));
        }
        if matches!(id, COMMAND | SCRIPT_KEY | SCRIPT_ARG)
            && line::mistyped_placeholder(value).is_none()
            && let Some(typed) = line::unknown_placeholder(value)
        {
            return Err(usage!(
                "{id}: '{typed}' is no placeholder, so every operation would send that same text. Use one such as \
                 __key__, __rand_int__ or __data__; or to send it as it is, write \"\\x5f{}\"",
                &typed[1..]
            ));
        }
        match &mut modifiers_of_command {
            _ if matches!(id, COMMAND | SCRIPT) => modifiers_of_command = Some(Vec::new()),
            _ if setting.arity != Arity::Modifier || matches!(id, SCRIPT_KEY | SCRIPT_ARG) => {}
            Some(seen) if !seen.contains(&id) => seen.push(id),
            _ => {
                return Err(usage!(
                    "each {id} follows the command that it describes, as in \
                     --command 'GET __key__' --weight 9 --command 'SET __key__ __data__' --weight 1"
                ));
            }
        }
    }
    Ok(())
}

/// Parses flags that were given as one string, as in `--side '-P 16'` or `--group '-t get'`.
pub(super) fn parse_text(flags: &str) -> Result<ArgMatches> {
    let words = shlex::split(flags).ok_or_else(|| usage!("a quote is not closed"))?;
    let command = Command::new("flags")
        .no_binary_name(true)
        .disable_help_flag(true);
    let command = with_flags_under(with_plan_flags(command), Heading::Clients);
    command.try_get_matches_from(words).map_err(|cause| {
        // Only a flag's name is quoted, since a stray word may be a password.
        let text = |kind| cause.get(kind).map(ToString::to_string);
        let word = text(ContextKind::InvalidArg).unwrap_or_default();
        let name = word
            .split(['=', ' '])
            .next()
            .filter(|name| name.starts_with('-'));
        let guess = text(ContextKind::SuggestedArg)
            .map_or(String::new(), |flag| format!("; did you mean {flag}"));
        usage!(
            "cannot read {} ({}{guess})",
            name.unwrap_or("a word"),
            cause.kind()
        )
    })
}
