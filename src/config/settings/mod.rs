//! The one table of settings. Flags, scenario keys, `--vary` and `--print-plan` all read it.

pub mod clients;
mod dataset;
mod drill;
mod groups;
mod load;
mod network;
mod parts;
mod receivers;
mod replay;
mod revision;
mod snapshot;
mod suite;
mod target;
mod workload;

use std::fmt;

use clap::{Arg, ArgAction, ValueHint};
pub use workload::weight;

pub use super::builder::PlanBuilder;
use super::text::looks_like_uri;
use crate::error::{Error, Result, usage};
use crate::plan::dataset::Vectors;
use crate::plan::setting::*;
use crate::plan::{GroupPlan, names};

/// Parses a setting's value into a builder. The caller adds the setting's name to any error.
type Apply = fn(&mut PlanBuilder, &str) -> Result<()>;
/// Gives a setting's values in a group's plan, as text that [`Apply`] would read back. The list is empty if the
/// setting is not set.
type Show = fn(&GroupPlan) -> Vec<String>;

/// The section of `--help` that lists a setting.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Heading {
    Target,
    Tls,
    Revisions,
    Load,
    Workload,
    Data,
    Dataset,
    Vectors,
    Replay,
    Suite,
    Network,
    Drills,
    Groups,
    Receivers,
    Parts,
    /// The settings of client libraries, which `respbench run` does not take.
    Clients,
    Output,
}

impl Heading {
    pub fn title(self) -> &'static str {
        match self {
            Heading::Target => "Target",
            Heading::Tls => "TLS",
            Heading::Revisions => "Revisions",
            Heading::Load => "Load",
            Heading::Workload => "Workload",
            Heading::Data => "Keys and values",
            Heading::Dataset => "Your own data",
            Heading::Vectors => "Vector search",
            Heading::Replay => "Recorded traffic",
            Heading::Suite => "Redis's benchmark suite",
            Heading::Network => "Simulated network",
            Heading::Drills => "Failure drills",
            Heading::Groups => "Several loads at once",
            Heading::Receivers => "Queues and pub/sub",
            Heading::Parts => "Many machines",
            Heading::Clients => "Client library",
            Heading::Output => "Output and gates",
        }
    }
}

/// The type of a setting's value. It decides how the value is completed in a shell, varied, printed and redacted.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ValueType {
    /// `--name` or `--no-name`.
    Switch,
    Count,
    Time,
    /// Free text, which may start with a dash.
    Text,
    /// A password, which is kept out of every output.
    Password,
    Host,
    Uri,
    File,
    Folder,
    Socket,
    Command,
    TimedCommand,
    /// Any other type. The string is the value's placeholder in help, such as `LIST`.
    Other(&'static str),
}

impl ValueType {
    pub fn placeholder(self) -> &'static str {
        match self {
            ValueType::Switch => "",
            ValueType::Count => "N",
            ValueType::Time => "TIME",
            ValueType::Text => "TEXT",
            ValueType::Password => "PASSWORD",
            ValueType::Host => "HOST",
            ValueType::Uri => "URI",
            ValueType::File => "FILE",
            ValueType::Folder => "DIR",
            ValueType::Socket => "PATH",
            ValueType::Command => "COMMAND",
            ValueType::TimedCommand => "TIME:COMMAND",
            ValueType::Other(placeholder) => placeholder,
        }
    }
}

/// How many values a setting takes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Arity {
    /// The last value wins.
    Single,
    /// One comma-separated value, which a file may write as an array.
    List,
    /// The setting may be given many times, and every value is used.
    Repeated,
    /// The setting modifies the `--command` or `--script` before it, as `--weight` does.
    Modifier,
    /// The flag may be given without a value, and then takes this string as its value.
    Optional(&'static str),
}

pub struct Setting {
    pub id: SettingId,
    pub name: &'static str,
    pub short: Option<char>,
    aliases: &'static [&'static str],
    pub heading: Heading,
    pub value_type: ValueType,
    pub arity: Arity,
    help: &'static str,
    /// True if help omits the setting, because it is mainly for scenario files.
    pub hidden: bool,
    /// True for a switch that is on unless turned off. Help then shows its `--no-` form.
    is_on_by_default: bool,
    /// This setting cancels these others if it comes from a later layer, as a flag does after a scenario file.
    replaces: &'static [SettingId],
    pub apply: Apply,
    pub show: Show,
}

impl Setting {
    const fn new(
        heading: Heading,
        id: SettingId,
        value_type: ValueType,
        help: &'static str,
        apply: Apply,
        show: Show,
    ) -> Setting {
        Setting {
            id,
            name: id.name(),
            short: None,
            aliases: &[],
            heading,
            value_type,
            arity: Arity::Single,
            help,
            hidden: false,
            is_on_by_default: false,
            replaces: &[],
            apply,
            show,
        }
    }

    const fn short(self, short: char) -> Setting {
        Setting {
            short: Some(short),
            ..self
        }
    }

    const fn aliases(self, aliases: &'static [&'static str]) -> Setting {
        Setting { aliases, ..self }
    }

    const fn arity(self, arity: Arity) -> Setting {
        Setting { arity, ..self }
    }

    const fn hidden(self) -> Setting {
        Setting {
            hidden: true,
            ..self
        }
    }

    const fn on_by_default(self) -> Setting {
        Setting {
            is_on_by_default: true,
            ..self
        }
    }

    const fn replaces(self, replaces: &'static [SettingId]) -> Setting {
        Setting { replaces, ..self }
    }

    pub fn is_path(&self) -> bool {
        matches!(
            self.value_type,
            ValueType::File | ValueType::Folder | ValueType::Socket
        )
    }

    /// Returns true if `value` is a path. `--vectors` takes either a path or a description of random vectors.
    pub fn is_path_in(&self, value: &str) -> bool {
        self.is_path() && (self.id != VECTORS || Vectors::names_file(value))
    }

    pub fn is_switch(&self) -> bool {
        self.value_type == ValueType::Switch
    }

    pub fn is_secret(&self) -> bool {
        self.value_type == ValueType::Password
    }

    /// Returns true if the setting applies to the whole run, so that it cannot be given inside a group.
    pub fn is_run_wide(&self) -> bool {
        match self.id {
            DB | USER | PASSWORD | PASSWORD_FILE | RESP3 | PROTOCOL | READ_FROM | ON_CONNECT
            | REQUIRE => false,
            WARMUP | FLUSH | SNAPSHOT | SNAPSHOT_READER | AT => true,
            _ => matches!(
                self.heading,
                Heading::Target
                    | Heading::Tls
                    | Heading::Revisions
                    | Heading::Suite
                    | Heading::Network
                    | Heading::Drills
                    | Heading::Groups
                    | Heading::Parts
                    | Heading::Output
            ),
        }
    }

    /// Returns true if this setting cancels `earlier` when it comes from a later layer, as a flag does after a
    /// scenario file.
    pub fn overrides(&self, earlier: &Setting) -> bool {
        // Server settings accumulate rather than cancel each other. If two have one name, the server takes the
        // later.
        let accumulates = self.arity == Arity::Modifier
            || matches!(self.id, SERVER_SETTING | GROUP | GROUP_SETTING);
        (self == earlier && !accumulates) || self.replaces.contains(&earlier.id)
    }

    /// Declares the setting's flag, and for a switch also its `--no-` form. Each has its long name as its clap id.
    pub fn flags(&self) -> Vec<Arg> {
        let flag = |name: String| {
            Arg::new(name.clone())
                .long(name)
                .action(ArgAction::Append)
                .help_heading(self.heading.title())
        };
        let primary = flag(self.name.into())
            .short(self.short)
            .aliases(self.aliases)
            .help(self.help);
        let primary = primary.hide(self.hidden);
        if self.is_switch() {
            let is_on = self.is_on_by_default;
            let opposite = flag(format!("no-{}", self.name))
                .help(self.help)
                .hide(!is_on);
            return vec![
                primary
                    .num_args(0)
                    .default_missing_value("true")
                    .hide(self.hidden || is_on),
                opposite.num_args(0).default_missing_value("false"),
            ];
        }
        let hint = if self.is_path() {
            ValueHint::AnyPath
        } else {
            ValueHint::Other
        };
        let primary = primary
            .value_name(self.value_type.placeholder())
            .value_hint(hint);
        vec![match self.arity {
            Arity::Optional(value) => primary.num_args(0..=1).default_missing_value(value),
            // A leading dash is allowed so that `-n -5` reaches the setting, which can say what is wrong with it.
            _ => primary.allow_hyphen_values(true),
        }]
    }
}

impl PartialEq for Setting {
    fn eq(&self, other: &Setting) -> bool {
        self.id == other.id
    }
}

impl fmt::Debug for Setting {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}", self.id)
    }
}

/// A setting with a value as it was typed; `true` or `false` for a switch. It may hold a password.
#[derive(Clone, PartialEq)]
pub struct SettingValue {
    pub setting: &'static Setting,
    pub value: String,
}

impl SettingValue {
    pub fn new(name: &str, value: impl Into<String>) -> Result<SettingValue> {
        Ok(SettingValue {
            setting: find(name)?,
            value: value.into(),
        })
    }

    pub fn is(&self, id: SettingId) -> bool {
        self.setting.id == id
    }
}

impl fmt::Debug for SettingValue {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.setting.fmt(f)
    }
}

pub fn all() -> impl Iterator<Item = &'static Setting> {
    [
        target::SETTINGS,
        revision::SETTINGS,
        load::SETTINGS,
        workload::SETTINGS,
        snapshot::SETTINGS,
        dataset::SETTINGS,
        replay::SETTINGS,
        suite::SETTINGS,
        network::SETTINGS,
        drill::SETTINGS,
        groups::SETTINGS,
        receivers::SETTINGS,
        parts::SETTINGS,
        clients::SETTINGS,
        load::GATES,
    ]
    .into_iter()
    .flatten()
}

/// Looks a setting up in the table. It panics for an id that is only an option of a command, such as `TRIALS`.
pub fn by_id(id: SettingId) -> &'static Setting {
    all()
        .find(|setting| setting.id == id)
        .expect("every setting of a plan is in the table")
}

/// Finds a setting by its name, an alias or its short flag, with or without dashes.
pub fn find(typed: &str) -> Result<&'static Setting> {
    let bare = typed.trim().trim_start_matches('-');
    let name = names::normalize(bare).replace(' ', "-");
    let is_named = |setting: &&Setting| {
        setting.name == name
            || setting.aliases.contains(&name.as_str())
            || setting.short.is_some_and(|short| bare.chars().eq([short]))
    };
    all()
        .find(is_named)
        .ok_or_else(|| Error::Usage(unknown(bare, &[])))
}

/// Words the error for an unknown setting, and suggests the nearest name among the settings and `others`.
pub fn unknown(typed: &str, others: &[&'static str]) -> String {
    let shown = if looks_like_uri(typed) { "..." } else { typed };
    match names::nearest(
        typed,
        all()
            .map(|setting| setting.name)
            .chain(others.iter().copied()),
    ) {
        Some(name) => format!("unknown setting '{shown}'; did you mean '{name}'?"),
        None => format!(
            "unknown setting '{shown}'; settings are named as the flags of respbench run --help"
        ),
    }
}

/// Stores a value and returns `Ok`, so that an [`Apply`] function can be one expression.
fn set<T>(field: &mut T, value: T) -> Result<()> {
    *field = value;
    Ok(())
}

/// Adds a value to a repeated setting.
fn push<T>(field: &mut Vec<T>, value: T) -> Result<()> {
    field.push(value);
    Ok(())
}

/// Parses an optional value. The words `none`, `off` and `auto` give `None`.
pub fn optional<T>(text: &str, parse: impl Fn(&str) -> Result<T>) -> Result<Option<T>> {
    match names::normalize(text).as_str() {
        "none" | "off" | "auto" => Ok(None),
        _ => parse(text).map(Some),
    }
}

fn one(value: impl ToString) -> Vec<String> {
    vec![value.to_string()]
}

/// Turns an `Option`, or the items of a repeated setting, into the result of a [`Show`] function.
pub fn each(values: impl IntoIterator<Item = impl ToString>) -> Vec<String> {
    values.into_iter().map(|value| value.to_string()).collect()
}

/// Joins the items of an [`Arity::List`] with commas, as the result of a [`Show`] function.
fn joined(values: &[impl ToString]) -> Vec<String> {
    let items: Vec<_> = values.iter().map(ToString::to_string).collect();
    each((!items.is_empty()).then(|| items.join(",")))
}

/// This is the [`Show`] function of a setting that is never printed: a password, or one whose effect other settings
/// show.
fn unshown(_: &GroupPlan) -> Vec<String> {
    Vec::new()
}

pub fn nonempty(text: &str) -> Result<&str> {
    Some(text.trim())
        .filter(|text| !text.is_empty())
        .ok_or_else(|| usage!("the value is empty"))
}

/// Checks that the text is a single command, to be sent without expanding placeholders, and returns it trimmed.
fn literal_command(text: &str) -> Result<String> {
    crate::plan::line::literal_words(text)?;
    super::builder::refuse_hidden(text)?;
    if crate::plan::line::split_sequence(text).is_ok_and(|commands| commands.len() > 1) {
        return Err(usage!(
            "this takes one command at a time; repeat it for each, or quote the ';'"
        ));
    }
    Ok(text.trim().into())
}
