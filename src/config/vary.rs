//! `--vary option=a,b,c`, and the grid that several of them span.

use crate::config::request::Request;
use crate::config::settings;
use crate::config::settings::{Setting, SettingValue, ValueType};
use crate::error::{Error, Result};
use crate::experiment::Labels;
use crate::experiment::compare::numbered_apart;
use crate::experiment::sweep::{MAX_CELLS, Point};
use crate::plan::address::without_credentials;
use crate::plan::password::HIDDEN;
use crate::plan::setting::*;
use crate::plan::{Plan, Secret, Span, secrets, units};
use crate::results::answers::Axis;

pub struct Varied {
    pub setting: &'static Setting,
    pub values: Vec<String>,
}

pub fn parse_all<'a>(texts: impl IntoIterator<Item = &'a String>) -> Result<Vec<Varied>> {
    let mut all: Vec<Varied> = Vec::new();
    for text in texts {
        let varied = parse(text).map_err(|cause| Error::Usage(format!("--vary: {cause}")))?;
        if all.iter().any(|earlier| earlier.setting == varied.setting) {
            let name = varied.setting.name;
            return Err(Error::Usage(format!(
                "--vary names {name} twice; list all its values in one"
            )));
        }
        all.push(varied);
    }
    Ok(all)
}

fn parse(text: &str) -> Result<Varied, String> {
    let (name, list) = text
        .split_once('=')
        .ok_or("write an option and its values, as in pipeline=1,16,100")?;
    let setting = settings::find(name).map_err(|cause| cause.to_string())?;
    if setting.is_secret() {
        return Ok(Varied {
            setting,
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
            return Err(
                "a comma here separates values; write a thousand as 1000, 1_000 or 1k".into(),
            );
        }
        if let Some((low, high)) = value.split_once('-')
            && setting.value_type == ValueType::Count
            && units::count(low).and(units::count(high)).is_ok()
        {
            return Err(format!("write a range as {low}..{high}"));
        }
        values.extend(
            expand(&value, setting.value_type == ValueType::Time)?.unwrap_or_else(|| vec![value]),
        );
    }
    Ok(Varied { setting, values })
}

/// Splits at commas, except within a value that starts with a quote.
pub fn split(list: &str) -> Result<Vec<String>, String> {
    let mut values = Vec::new();
    let mut rest = Some(list);
    while let Some(text) = rest.map(str::trim_start) {
        let (value, after) = match text.chars().next() {
            Some(quote @ ('"' | '\'')) => {
                let (value, after) = text[1..].split_once(quote).ok_or("a quote is not closed")?;
                (value, after.trim_start())
            }
            _ => text.split_at(text.find(',').unwrap_or(text.len())),
        };
        rest = after.strip_prefix(',');
        if rest.is_none() && !after.is_empty() {
            return Err("a comma must follow a quoted value".into());
        }
        if value.trim().is_empty() {
            return Err("a value is empty; look for a stray comma".into());
        }
        values.push(value.trim().into());
    }
    Ok(values)
}

/// The numbers of `1..400` or `100..400+100`, with both ends; none if it is no range.
fn expand(value: &str, is_time: bool) -> Result<Option<Vec<String>>, String> {
    let Some((first, rest)) = value.split_once("..") else {
        return Ok(None);
    };
    let amount = |text: &str| match is_time {
        true => text.parse::<Span>().map(Span::as_nanos),
        false => units::count(text).or_else(|_| units::size(text)),
    };
    let Ok(first) = amount(first) else {
        return Ok(None);
    };
    let (last, step) = rest
        .split_once('+')
        .map_or((rest, None), |(last, step)| (last, Some(step)));
    let (last, step) = (amount(last)?, step.map(amount).transpose()?);
    if last < first || step == Some(0) {
        return Err(format!(
            "'{value}' does not rise; write it as 1..400, or as 100..400+100"
        ));
    }
    let least = if is_time {
        Span::MILLISECOND.as_nanos()
    } else {
        1
    };
    let next =
        |&at: &u64| (at < last).then(|| at.saturating_add(step.unwrap_or(at.max(least))).min(last));
    let numbers: Vec<_> = std::iter::successors(Some(first), next)
        .take(MAX_CELLS + 1)
        .collect();
    if numbers.len() > MAX_CELLS {
        return Err(too_many());
    }
    let write = |number| {
        if is_time {
            Span(number).to_string()
        } else {
            number.to_string()
        }
    };
    Ok(Some(numbers.into_iter().map(write).collect()))
}

fn too_many() -> String {
    format!(
        "that is past the limit of {} cells; vary fewer values",
        units::grouped(MAX_CELLS as u64)
    )
}

/// A value as it may be shown and saved: without any password that it, or the plans, hold.
pub fn label(given: &SettingValue, secrets: &[Secret]) -> String {
    let text = match given.setting {
        setting if setting.is_secret() => return HIDDEN.into(),
        setting if setting.value_type == ValueType::Uri => without_credentials(&given.value),
        setting if setting.id == SPAWN => secrets::redact_shell_line(&given.value),
        _ => secrets::redact(&given.value, &[]),
    };
    secrets
        .iter()
        .fold(text, |text, secret| secret.scrub(&text))
}

/// Every combination of values, the last option changing fastest.
pub fn grid(request: &Request, varied: &[Varied]) -> Result<(Vec<Axis>, Vec<Point>)> {
    let cells = varied
        .iter()
        .try_fold(1usize, |cells, axis| cells.checked_mul(axis.values.len()));
    let cells = cells.filter(|&cells| cells <= MAX_CELLS);
    let cells = cells.ok_or_else(|| Error::Usage(format!("--vary: {}", too_many())))?;
    let places = |mut cell: usize| {
        let mut places = vec![0; varied.len()];
        for (place, axis) in places.iter_mut().zip(varied).rev() {
            (*place, cell) = (cell % axis.values.len(), cell / axis.values.len());
        }
        places
    };
    let given = |axis: &Varied, place: usize| SettingValue {
        setting: axis.setting,
        value: axis.values[place].clone(),
    };
    let plans_of = |cell| {
        let overrides: Vec<_> = varied
            .iter()
            .zip(places(cell))
            .map(|(axis, place)| given(axis, place))
            .collect();
        request.experiment_plans(&overrides)
    };
    let plans = (0..cells).map(plans_of).collect::<Result<Vec<_>>>()?;
    let secrets: Vec<_> =
        plans
            .iter()
            .flatten()
            .flat_map(Plan::secrets)
            .fold(Vec::new(), |mut all, secret| {
                if !all.contains(&secret) {
                    all.push(secret);
                }
                all
            });
    let axis_of = |axis: &Varied| Axis {
        name: axis.setting.name.into(),
        values: numbered_apart(
            (0..axis.values.len()).map(|place| label(&given(axis, place), &secrets)),
        ),
    };
    let axes: Vec<_> = varied.iter().map(axis_of).collect();
    let point = |(cell, plans)| {
        let labels = axes
            .iter()
            .zip(places(cell))
            .map(|(axis, place)| (axis.name.clone(), axis.values[place].clone()));
        Point {
            labels: Labels::from_iter(labels),
            plans,
        }
    };
    let points = plans.into_iter().enumerate().map(point).collect();
    Ok((axes, points))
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
            ("keyspace=1..1e12+1", "10,000"),
        ] {
            let refusal = parse(text).err().unwrap();
            assert!(refusal.contains(advice), "{text}: {refusal}");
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
        assert_eq!(
            shown("spawn", "redis-server --requirepass secret"),
            "redis-server --requirepass (hidden)"
        );
    }
}
