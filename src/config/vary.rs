//! Parses `--vary option=a,b,c`, and builds the grid of all combinations when several options are varied.

use std::fmt;

use crate::config::contender::{Contender, warmed_alike};
use crate::config::request::Request;
use crate::config::settings;
use crate::config::settings::{Setting, SettingValue, ValueType};
use crate::error::{Error, Result, usage};
use crate::experiment::Labels;
use crate::experiment::sides::number_duplicates;
use crate::experiment::sweep::{MAX_CELLS, SweepPoint};
use crate::plan::address::without_credentials;
use crate::plan::password::{HIDDEN, names_a_secret};
use crate::plan::setting::*;
use crate::plan::{Plan, SERVER_PREFIX, Secret, Span, secrets, units};
use crate::results::answers::{Axis, Unit};
use crate::target::spawn;

pub struct VariedOption {
    pub option: OptionName,
    pub values: Vec<String>,
}

/// The name of an option to vary: a respbench setting, a group's setting (`GROUP.NAME`), or a spawned server's
/// (`server.NAME`).
#[derive(Clone, PartialEq)]
pub struct OptionName {
    pub setting: &'static Setting,
    pub server_setting: Option<String>,
    group: Option<String>,
}

impl OptionName {
    pub fn parse(typed: &str) -> Result<OptionName> {
        let typed = typed.trim();
        let prefixed = typed.split_at_checked(SERVER_PREFIX.len());
        let server_setting =
            prefixed.filter(|(prefix, _)| prefix.eq_ignore_ascii_case(SERVER_PREFIX));
        let server_setting = server_setting
            .map(|(_, name)| spawn::setting_name(name))
            .transpose()?;
        let (group, option_name) = match typed.rsplit_once('.') {
            _ if server_setting.is_some() => (None, SERVER_SETTING.name()),
            Some((group, option_name)) => (Some(group.to_owned()), option_name),
            None => (None, typed),
        };
        let setting = settings::find(option_name).map_err(|cause| {
            match option_name.trim_start_matches('-') {
                name if name.starts_with("maxmemory") || name.starts_with("append") => {
                    usage!(
                        "that is a setting of the server; write {SERVER_PREFIX}{name}, with {SPAWN}"
                    )
                }
                _ => cause,
            }
        })?;
        Ok(OptionName {
            setting,
            server_setting,
            group,
        })
    }

    /// Splits a setting into the option that it sets and that option's value. This is the inverse of
    /// [`OptionName::with`].
    pub fn of(given: &SettingValue) -> (OptionName, &str) {
        let mut option = OptionName {
            setting: given.setting,
            server_setting: None,
            group: None,
        };
        match (given.setting.id, given.value.split_once('=')) {
            (GROUP_SETTING, Some((name, value))) if let Ok(of_group) = OptionName::parse(name) => {
                (of_group, value)
            }
            (SERVER_SETTING, Some((name, value))) => {
                option.server_setting = Some(name.into());
                (option, value)
            }
            _ => (option, &given.value),
        }
    }

    pub fn with(&self, value: String) -> SettingValue {
        if self.group.is_some() {
            return SettingValue {
                setting: settings::by_id(GROUP_SETTING),
                value: format!("{self}={value}"),
            };
        }
        let prefix = self
            .server_setting
            .as_ref()
            .map_or(String::new(), |name| format!("{name}="));
        SettingValue {
            setting: self.setting,
            value: prefix + &value,
        }
    }

    pub fn is_secret(&self) -> bool {
        self.setting.is_secret() || self.server_setting.as_deref().is_some_and(names_a_secret)
    }
}

impl fmt::Display for OptionName {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match (&self.server_setting, &self.group) {
            (Some(name), _) => write!(f, "{SERVER_PREFIX}{name}"),
            (_, Some(group)) => write!(f, "{group}.{}", self.setting.name),
            _ => f.write_str(self.setting.name),
        }
    }
}

pub fn has_size_unit(text: &str) -> bool {
    text.trim_end().ends_with(['b', 'B'])
}

pub fn parse_all<'a>(texts: impl IntoIterator<Item = &'a String>) -> Result<Vec<VariedOption>> {
    let mut all: Vec<VariedOption> = Vec::new();
    for text in texts {
        let varied = parse(text).map_err(|cause| usage!("--vary: {cause}"))?;
        if all.iter().any(|earlier| earlier.option == varied.option) {
            let name = varied.option;
            return Err(usage!(
                "--vary names {name} twice; list all its values in one"
            ));
        }
        all.push(varied);
    }
    Ok(all)
}

fn parse(text: &str) -> Result<VariedOption> {
    let (name, list) = text
        .split_once('=')
        .ok_or_else(|| usage!("write an option and its values, as in pipeline=1,16,100"))?;
    let option = OptionName::parse(name)?;
    let setting = option.setting;
    if option.is_secret() {
        return Ok(VariedOption {
            option,
            values: split(list)?,
        });
    }
    let mut values: Vec<String> = Vec::new();
    for value in split(list)? {
        let is_digits = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit());
        if value.len() == 3
            && value.starts_with('0')
            && is_digits(&value)
            && values.last().is_some_and(|last| is_digits(last))
        {
            return Err(usage!(
                "a comma here separates values; write a thousand as 1000, 1_000 or 1k"
            ));
        }
        if let Some((low, high)) = value.split_once('-')
            && setting.value_type == ValueType::Count
            && units::count(low).and(units::count(high)).is_ok()
        {
            return Err(usage!("write a range as {low}..{high}"));
        }
        let unit = match setting.value_type {
            ValueType::Time => Unit::Seconds,
            _ if option.server_setting.is_some() && has_size_unit(&value) => Unit::Bytes,
            _ => Unit::Count,
        };
        values.extend(expand(&value, unit)?.unwrap_or_else(|| vec![value]));
    }
    Ok(VariedOption { option, values })
}

/// Splits at commas, except within a value that starts with a quote.
pub fn split(list: &str) -> Result<Vec<String>> {
    let mut values = Vec::new();
    let mut rest = Some(list);
    while let Some(text) = rest.map(str::trim_start) {
        let (value, after) = match text.chars().next() {
            Some(quote @ ('"' | '\'')) => {
                let (value, after) = text[1..]
                    .split_once(quote)
                    .ok_or_else(|| usage!("a quote is not closed"))?;
                (value, after.trim_start())
            }
            _ => text.split_at(text.find(',').unwrap_or(text.len())),
        };
        rest = after.strip_prefix(',');
        if rest.is_none() && !after.is_empty() {
            return Err(usage!("a comma must follow a quoted value"));
        }
        if value.trim().is_empty() {
            return Err(usage!("a value is empty; look for a stray comma"));
        }
        values.push(value.trim().into());
    }
    Ok(values)
}

/// Expands a range, with both its ends: `1..400` doubles, and `100..400+100` steps by 100. Returns `None` if
/// `value` is not a range.
fn expand(value: &str, unit: Unit) -> Result<Option<Vec<String>>> {
    // A value such as `5k..20k for 10s` is a ramp within one run, and not a range to vary over.
    if value.contains(" for ") {
        return Ok(None);
    }
    let Some((first, rest)) = value.split_once("..") else {
        return Ok(None);
    };
    let amount = |text: &str| match unit {
        Unit::Seconds => text.parse::<Span>().map(Span::as_nanos),
        _ => units::count(text).or_else(|_| units::size(text)),
    };
    let Ok(first) = amount(first) else {
        return Ok(None);
    };
    let (last, step) = rest
        .split_once('+')
        .map_or((rest, None), |(last, step)| (last, Some(step)));
    let last = amount(last)?;
    let step = step.map(amount).transpose()?;
    if last < first || step == Some(0) {
        return Err(usage!(
            "'{value}' does not rise; write it as 1..400, or as 100..400+100"
        ));
    }
    let min_step = match unit {
        Unit::Seconds => Span::MILLISECOND.as_nanos(),
        _ => 1,
    };
    let next = |&at: &u64| {
        (at < last).then(|| {
            at.saturating_add(step.unwrap_or(at.max(min_step)))
                .min(last)
        })
    };
    let numbers: Vec<_> = std::iter::successors(Some(first), next)
        .take(MAX_CELLS + 1)
        .collect();
    if numbers.len() > MAX_CELLS {
        return Err(too_many(MAX_CELLS));
    }
    let write = |number: u64| match unit {
        Unit::Count => number.to_string(),
        Unit::Bytes => units::exact_size(number),
        Unit::Seconds => Span(number).to_string(),
    };
    Ok(Some(numbers.into_iter().map(write).collect()))
}

fn too_many(limit: usize) -> Error {
    usage!(
        "that is past the limit of {} cells; vary fewer values",
        units::grouped(limit as u64)
    )
}

/// Returns a value in a form that is safe to show and save, without `secrets` or any password that it holds.
pub fn label(given: &SettingValue, secrets: &[Secret]) -> String {
    let (option, value) = OptionName::of(given);
    let text = match given.setting {
        _ if option.is_secret() => return HIDDEN.into(),
        setting if setting.value_type == ValueType::Uri => without_credentials(value),
        setting if matches!(setting.id, SPAWN | BUILD | GROUP) => secrets::redact_shell_line(value),
        _ => secrets::redact(value, &[]),
    };
    secrets
        .iter()
        .fold(text, |text, secret| secret.scrub(&text))
}

/// Yields each combination as a list of indices, one into each option's values. The last option changes fastest.
fn value_indices(varied: &[VariedOption]) -> impl Iterator<Item = Vec<usize>> {
    let cells = varied.iter().map(|axis| axis.values.len()).product();
    (0..cells).map(move |mut cell: usize| {
        let mut indices = vec![0; varied.len()];
        for (index, axis) in indices.iter_mut().zip(varied).rev() {
            *index = cell % axis.values.len();
            cell /= axis.values.len();
        }
        indices
    })
}

impl VariedOption {
    pub fn at(&self, index: usize) -> SettingValue {
        self.option.with(self.values[index].clone())
    }
}

pub(super) fn combinations(
    varied: &[VariedOption],
    limit: usize,
) -> Result<Vec<Vec<SettingValue>>> {
    let cells = varied
        .iter()
        .try_fold(1usize, |cells, axis| cells.checked_mul(axis.values.len()));
    if cells.is_none_or(|cells| cells > limit) {
        return Err(usage!("--vary: {}", too_many(limit)));
    }
    let values = |indices: Vec<usize>| {
        varied
            .iter()
            .zip(indices)
            .map(|(axis, index)| axis.at(index))
            .collect()
    };
    Ok(value_indices(varied).map(values).collect())
}

/// Returns an axis for each varied option and the labels of each combination, without the passwords that the plans
/// hold.
pub(super) fn axes<'a>(
    varied: &[VariedOption],
    plans: impl Iterator<Item = &'a Plan>,
) -> (Vec<Axis>, Vec<Labels>) {
    let mut secrets = Vec::new();
    for secret in plans.flat_map(Plan::secrets) {
        if !secrets.contains(&secret) {
            secrets.push(secret);
        }
    }
    let axis_of = |axis: &VariedOption| Axis {
        name: axis.option.to_string(),
        values: number_duplicates(
            (0..axis.values.len()).map(|index| label(&axis.at(index), &secrets)),
        ),
    };
    let axes: Vec<_> = varied.iter().map(axis_of).collect();
    let labels = |indices: Vec<usize>| {
        axes.iter()
            .zip(indices)
            .map(|(axis, index)| (axis.name.clone(), axis.values[index].clone()))
            .collect()
    };
    let labels = value_indices(varied).map(labels).collect();
    (axes, labels)
}

pub fn grid(request: &Request, varied: &[VariedOption]) -> Result<(Vec<Axis>, Vec<SweepPoint>)> {
    let combinations = combinations(varied, MAX_CELLS)?;
    let contenders = combinations
        .iter()
        .map(|overrides| Contender::new(request, overrides));
    let plans = warmed_alike(contenders.collect::<Result<_>>()?);
    let (axes, labels) = axes(varied, plans.iter().flatten());
    let points = labels
        .into_iter()
        .zip(plans)
        .map(|(labels, plans)| SweepPoint { labels, plans });
    Ok((axes, points.collect()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn values(text: &str) -> Vec<String> {
        parse(text).unwrap().values
    }

    #[test]
    fn lists_ranges_and_quotes_are_read() {
        assert_eq!(values("P = 1, 16,100"), ["1", "16", "100"]);
        assert_eq!(
            values("connections=1..20,50"),
            ["1", "2", "4", "8", "16", "20", "50"]
        );
        assert_eq!(values("duration=1m..4m"), ["60s", "120s", "240s"]);
        assert_eq!(
            values("server.maxmemory=512mb..2gb"),
            ["512mb", "1gb", "2gb"]
        );
        assert_eq!(values("rate=1k..3k+1k"), ["1000", "2000", "3000"]);
        assert_eq!(values("value-size=1kb..4kb"), ["1024", "2048", "4096"]);
        assert_eq!(
            values("value-size='64:9,4KiB:1' ,200"),
            ["64:9,4KiB:1", "200"]
        );
        assert_eq!(
            values("spawn=../a {port},b --x='1'"),
            ["../a {port}", "b --x='1'"]
        );
    }

    #[test]
    fn what_is_ambiguous_or_endless_is_refused() {
        for (text, advice) in [
            ("keyspace=1,000,000", "1_000"),
            ("pipeline", "pipeline=1,16,100"),
            ("pipline=1", "'pipeline'"),
            ("pipeline=1,,2", "empty"),
            ("pipeline=", "empty"),
            ("pipeline='1", "quote"),
            ("pipeline=9..1", "does not rise"),
            ("pipeline=1-16", "1..16"),
            ("maxmemory=1mb", "server.maxmemory"),
            ("server.=1", "server.maxmemory"),
            ("keyspace=1..1e12+1", "10,000"),
        ] {
            let refusal = parse(text).err().unwrap();
            assert!(refusal.to_string().contains(advice), "{text}: {refusal}");
        }
    }

    #[test]
    fn labels_hold_no_password() {
        let shown = |name, value: &str| label(&SettingValue::new(name, value).unwrap(), &[]);
        assert_eq!(
            shown("uri", "redis://me:p%40s@s@host:1/2"),
            "redis://host:1/2"
        );
        assert_eq!(shown("uri", "unix:///s?password=se@cret"), "unix:///s");
        assert_eq!(shown("password", "secret"), HIDDEN);
        assert_eq!(shown("server-setting", "masterauth=secret"), HIDDEN);
        assert_eq!(
            shown("spawn", "redis-server --requirepass secret"),
            "redis-server --requirepass (hidden)"
        );
    }
}
