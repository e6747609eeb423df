//! The settings as flags: declaring them, and reading what was typed.

use crate::error::{Result, usage};
use std::path::PathBuf;

use clap::error::ContextKind;
use clap::{Arg, ArgAction, ArgMatches, Command, ValueHint, value_parser};

use super::settings::{self, Arity, Heading, SettingValue, ValueType};
use crate::plan::line;
use crate::plan::setting::*;

/// What help lists first.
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

/// Adds the flags of every setting but a client library's, and those for scenario files.
pub fn with_plan_flags(command: Command) -> Command {
    let common = COMMON
        .into_iter()
        .flat_map(|id| settings::all().filter(move |setting| setting.id == id));
    let common = common.flat_map(|setting| setting.flags());
    let command = command.args(common.map(|flag| flag.help_heading("Common")));
    let headings = [
        Heading::Target,
        Heading::Tls,
        Heading::Load,
        Heading::Workload,
        Heading::Data,
        Heading::Dataset,
        Heading::Vectors,
        Heading::Replay,
        Heading::Suite,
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
            "Let a scenario file start the program that it names",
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
    let members = settings::all()
        .filter(|setting| setting.heading == heading && !COMMON.contains(&setting.id));
    command.args(members.flat_map(|setting| setting.flags()))
}

pub(super) fn given_in_order(matches: &ArgMatches) -> Vec<SettingValue> {
    let mut placed = Vec::new();
    for setting in settings::all() {
        for id in [setting.name.to_owned(), format!("no-{}", setting.name)] {
            if let Ok(Some(values)) = matches.try_get_many::<String>(&id) {
                let places = matches.indices_of(&id).into_iter().flatten();
                placed.extend(places.zip(values.map(|value| SettingValue {
                    setting,
                    value: value.clone(),
                })));
            }
        }
    }
    placed.sort_by_key(|&(place, _)| place);
    placed.into_iter().map(|(_, given)| given).collect()
}

/// Refuses flags that swallowed the next flag, those that describe no command, and placeholders that do not exist.
pub(super) fn check_flags(given: &[SettingValue]) -> Result<()> {
    let mut described: Option<Vec<SettingId>> = None;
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
        match &mut described {
            _ if matches!(id, COMMAND | SCRIPT) => described = Some(Vec::new()),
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

/// Reads flags that were given as one text, as a side's or a group's are.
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
