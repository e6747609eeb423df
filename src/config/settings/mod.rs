//! The one table of settings. Flags, scenario keys, `--vary` and `--print-plan` all read it.

pub mod clients;
mod load;
pub mod parts;
mod target;
mod workload;

use std::fmt;

use clap::{Arg, ArgAction, ValueHint};

pub use super::builder::PlanBuilder;
use crate::error::{Error, Result};
use crate::plan::{Plan, names};
pub use workload::weight;

/// Reads a value into a builder. The error need not name the setting.
pub type Apply = fn(&mut PlanBuilder, &str) -> Result<(), String>;
/// The values that `Apply` would read back into this plan; none if the setting is absent.
pub type Show = fn(&Plan) -> Vec<String>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Group {
    Target,
    Tls,
    Load,
    Workload,
    Data,
    Parts,
    /// Flags of `respbench clients` alone.
    Clients,
    Output,
}

impl Group {
    pub fn heading(self) -> &'static str {
        match self {
            Group::Target => "Target",
            Group::Tls => "TLS",
            Group::Load => "Load",
            Group::Workload => "Workload",
            Group::Data => "Keys and values",
            Group::Parts => "Many machines",
            Group::Clients => "Client library",
            Group::Output => "Output and gates",
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// The last value wins.
    Single,
    /// One comma-separated value, which a file may write as an array.
    List,
    /// Every value counts.
    Repeated,
    /// Describes the command or script before it.
    Modifier,
    /// `--name` or `--no-name`. Help shows the one that changes the default.
    Switch { default: bool },
    /// The value may be left out, and is then this.
    Optional(&'static str),
}

pub struct Setting {
    pub name: &'static str,
    pub short: Option<char>,
    pub aliases: &'static [&'static str],
    pub group: Group,
    pub kind: Kind,
    /// Empty for a flag that takes no value. `FILE`, `DIR` and `PATH` mark paths.
    pub value_name: &'static str,
    pub help: &'static str,
    /// Left out of help, as it is mainly for files.
    pub hidden: bool,
    /// Whether its whole value must be kept out of every output.
    pub is_secret: bool,
    /// The other settings that this one cancels when it comes in a later layer.
    pub replaces: &'static [&'static str],
    pub apply: Apply,
    pub show: Show,
}

impl Setting {
    pub const fn new(
        group: Group,
        name: &'static str,
        value_name: &'static str,
        help: &'static str,
        apply: Apply,
        show: Show,
    ) -> Setting {
        let kind = if value_name.is_empty() { Kind::Switch { default: false } } else { Kind::Single };
        let (short, aliases, hidden, replaces) = (None, &[], false, &[]);
        Setting {
            name,
            short,
            aliases,
            group,
            kind,
            value_name,
            help,
            hidden,
            is_secret: false,
            replaces,
            apply,
            show,
        }
    }

    pub const fn secret(self) -> Setting {
        Setting { is_secret: true, ..self }
    }

    pub const fn short(self, short: char) -> Setting {
        Setting { short: Some(short), ..self }
    }

    pub const fn aliases(self, aliases: &'static [&'static str]) -> Setting {
        Setting { aliases, ..self }
    }

    pub const fn kind(self, kind: Kind) -> Setting {
        Setting { kind, ..self }
    }

    pub const fn hidden(self) -> Setting {
        Setting { hidden: true, ..self }
    }

    pub const fn replaces(self, replaces: &'static [&'static str]) -> Setting {
        Setting { replaces, ..self }
    }

    pub fn is_path(&self) -> bool {
        matches!(self.value_name, "FILE" | "DIR" | "PATH")
    }

    pub fn is_switch(&self) -> bool {
        self.value_name.is_empty()
    }

    /// Whether giving this in a later layer cancels what an earlier one said of `earlier`.
    pub fn overrides(&self, earlier: &Setting) -> bool {
        (self == earlier && self.kind != Kind::Modifier) || self.replaces.contains(&earlier.name)
    }

    /// The flag, and a switch's opposite. Each has its long name as its id.
    pub fn flags(&self) -> Vec<Arg> {
        let flag = |name: String| {
            Arg::new(name.clone()).long(name).action(ArgAction::Append).help_heading(self.group.heading())
        };
        let main = flag(self.name.into()).short(self.short).aliases(self.aliases).help(self.help);
        let main = main.hide(self.hidden);
        if self.is_switch() {
            let is_on = self.kind == Kind::Switch { default: true };
            let opposite = flag(format!("no-{}", self.name)).help(self.help).hide(!is_on);
            return vec![
                main.num_args(0).default_missing_value("true").hide(self.hidden || is_on),
                opposite.num_args(0).default_missing_value("false"),
            ];
        }
        let hint = if self.is_path() { ValueHint::AnyPath } else { ValueHint::Other };
        let main = main.value_name(self.value_name).value_hint(hint);
        vec![match self.kind {
            Kind::Optional(value) => main.num_args(0..=1).default_missing_value(value),
            // So that `-n -5` reaches the setting, which can say what is wrong with it.
            _ => main.allow_hyphen_values(true),
        }]
    }
}

impl PartialEq for Setting {
    fn eq(&self, other: &Setting) -> bool {
        self.name == other.name
    }
}

impl fmt::Debug for Setting {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "--{}", self.name)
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
        Ok(SettingValue { setting: find(name)?, value: value.into() })
    }
}

impl fmt::Debug for SettingValue {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.setting.fmt(f)
    }
}

pub fn all() -> impl Iterator<Item = &'static Setting> {
    [target::SETTINGS, load::SETTINGS, workload::SETTINGS, parts::SETTINGS, clients::SETTINGS, load::GATES]
        .into_iter()
        .flatten()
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
    all().find(is_named).ok_or_else(|| Error::Usage(unknown(bare, &[])))
}

/// The message for a name that is neither a setting nor among `others`.
pub fn unknown(typed: &str, others: &[&'static str]) -> String {
    let shown = if looks_like_uri(typed) { "..." } else { typed };
    match names::nearest(typed, all().map(|setting| setting.name).chain(others.iter().copied())) {
        Some(name) => format!("unknown setting '{shown}'; did you mean '{name}'?"),
        None => format!("unknown setting '{shown}'; settings are named as the flags of respbench run --help"),
    }
}

/// Whether text may carry a password, as a URI does, and so must not be quoted in an error.
pub fn looks_like_uri(text: &str) -> bool {
    text.contains("://") || text.contains('@')
}

/// Stores a value; the body of most `Apply` functions.
pub fn set<T>(field: &mut T, value: T) -> Result<(), String> {
    *field = value;
    Ok(())
}

/// Adds a value to a repeated setting.
pub fn push<T>(field: &mut Vec<T>, value: T) -> Result<(), String> {
    field.push(value);
    Ok(())
}

/// Reads a value that `none`, `off` or `auto` leaves unset.
pub fn optional<T>(text: &str, parse: impl Fn(&str) -> Result<T, String>) -> Result<Option<T>, String> {
    match names::normalize(text).as_str() {
        "none" | "off" | "auto" => Ok(None),
        _ => parse(text).map(Some),
    }
}

pub fn one(value: impl ToString) -> Vec<String> {
    vec![value.to_string()]
}

/// Shows an `Option`, or each item of a repeated setting.
pub fn each(values: impl IntoIterator<Item = impl ToString>) -> Vec<String> {
    values.into_iter().map(|value| value.to_string()).collect()
}

/// Shows a `Kind::List`.
pub fn joined(values: &[impl ToString]) -> Vec<String> {
    let items: Vec<_> = values.iter().map(ToString::to_string).collect();
    each((!items.is_empty()).then(|| items.join(",")))
}

/// For a setting whose effect other settings show.
pub fn unshown(_: &Plan) -> Vec<String> {
    Vec::new()
}

pub fn nonempty(text: &str) -> Result<&str, String> {
    Some(text.trim()).filter(|text| !text.is_empty()).ok_or_else(|| "the value is empty".into())
}

/// A command that is sent as it stands.
fn literal_command(text: &str) -> Result<String, String> {
    crate::plan::line::literal_words(text)?;
    super::builder::refuse_hidden(text)?;
    if crate::plan::line::split_sequence(text).is_ok_and(|commands| commands.len() > 1) {
        return Err("this takes one command at a time; repeat it for each, or quote the ';'".into());
    }
    Ok(text.trim().into())
}
