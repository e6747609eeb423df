//! Builds the plans that `respbench search` tries, and parses its `--for OPTION=LOW..HIGH`.

use super::request::Request;
use super::settings::{SettingValue, ValueType};
use super::vary::{self, OptionName, VariedOption};
use crate::error::{Result, usage};
use crate::experiment::Labels;
use crate::experiment::search::{FIRST_RATE, Sought, Subject};
use crate::plan::setting::{FOR, GROUP, GROUP_SETTING, RAISE, RATE, VALUE_SIZE, WARMUP};
use crate::plan::{Plan, Protocol, Schedule, Span, Warmup, names, units};
use crate::results::answers::Unit;

const MAX_SEARCHES: usize = 100;

#[derive(Clone)]
pub struct Range {
    option: OptionName,
    unit: Unit,
    low: f64,
    high: f64,
}

impl Range {
    pub fn parse(text: &str) -> Result<Range> {
        const FORM: &str = "write an option and its range, as in server.maxmemory=8mb..1gb";
        let (name, range) = text.split_once('=').ok_or_else(|| usage!("{FORM}"))?;
        let option = OptionName::parse(name)?;
        if option.is_secret() || option.setting.is_switch() {
            return Err(usage!("{option} takes no number; {FORM}"));
        }
        let (low, high) = range.split_once("..").ok_or_else(|| usage!("{FORM}"))?;
        let is_memory = option.server_setting.as_deref() == Some("maxmemory");
        let unit = match option.setting.value_type {
            ValueType::Time => Unit::Seconds,
            _ if is_memory || option.setting.id == VALUE_SIZE || vary::has_size_unit(high) => {
                Unit::Bytes
            }
            _ => Unit::Count,
        };
        let read = |text: &str| match unit {
            Unit::Count => units::count(text).map(|count| count as f64),
            Unit::Bytes => units::size(text).map(|bytes| bytes as f64),
            Unit::Seconds => text.parse().map(Span::as_seconds),
        };
        match (read(low)?, read(high)?) {
            (low, high) if low >= high => Err(usage!(
                "'{}' does not rise; put the smaller end first",
                range.trim()
            )),
            (0.0, _) if is_memory => Err(usage!(
                "a maxmemory of 0 means no limit; start the range at a size such as 8mb"
            )),
            (_, high) if is_memory && high < f64::from(1 << 20) => Err(usage!(
                "no server runs in {high} bytes; give the sizes a unit, as in 8mb..64mb"
            )),
            (low, high) => Ok(Range {
                option,
                unit,
                low,
                high,
            }),
        }
    }
}

/// Describes one search for each combination of the `--vary` values. `range` is from `--for`, and `raise` from
/// `--raise`.
pub fn subjects(
    request: &Request,
    varied: &[VariedOption],
    range: Option<&Range>,
    raise: Option<&str>,
) -> Result<Vec<Subject>> {
    if range.is_some() && raise.is_some() {
        return Err(usage!(
            "{RAISE} and {FOR} each say what to search for; keep one"
        ));
    }
    let sought = range.map_or(RATE.name().into(), |range| range.option.to_string());
    if varied.iter().any(|axis| axis.option.to_string() == sought) {
        return Err(usage!(
            "the search sets {sought} itself; leave it out of --vary"
        ));
    }
    let combinations = vary::combinations(varied, MAX_SEARCHES)?;
    let subject = |overrides: &Vec<SettingValue>| match range {
        Some(range) => for_value(request, overrides, range),
        None => for_rate(request, overrides, raise),
    };
    let mut subjects = combinations
        .iter()
        .map(subject)
        .collect::<Result<Vec<_>>>()?;
    let (_, labels) = vary::axes(varied, subjects.iter().map(|subject| &subject.plan));
    for (subject, labels) in subjects.iter_mut().zip(labels) {
        subject.labels = labels;
    }
    Ok(subjects)
}

/// Returns the index of the group whose rate the search raises: the one that `--raise` names, or else the only one
/// that sends without a rate.
fn raised_group(plan: &Plan, typed: Option<&str>) -> Result<usize> {
    let group_names: Vec<_> = plan
        .groups
        .iter()
        .map(|group| group.name.as_str())
        .collect();
    let candidates = (0..group_names.len()).filter(|&index| {
        group_names.len() == 1 || plan.groups[index].schedule == Schedule::ClosedLoop
    });
    match (typed, &candidates.collect::<Vec<_>>()[..]) {
        (Some(_), _) if !plan.has_named_groups() => Err(usage!(
            "{RAISE} names a group, and there is none; leave it out"
        )),
        (Some(typed), _) => {
            let index = group_names
                .iter()
                .position(|name| names::normalize(name) == names::normalize(typed));
            index.ok_or_else(|| usage!("{RAISE}: {}", names::unknown("group", typed, &group_names)))
        }
        (None, &[only]) => Ok(only),
        (None, _) => Err(usage!(
            "say whose rate to raise while the other groups hold theirs, as in {RAISE} {}",
            shlex::try_quote(group_names[0]).unwrap_or_default()
        )),
    }
}

fn for_rate(request: &Request, overrides: &[SettingValue], raise: Option<&str>) -> Result<Subject> {
    let mut plan = match request.single_plan(overrides) {
        // `--arrivals` and `--linger` are refused without a rate, which here the search supplies.
        Err(_) if !request.has(RATE) && !request.mentions(GROUP) => {
            let rate = SettingValue::new(RATE.name(), FIRST_RATE.to_string())?;
            request.single_plan(&[overrides, &[rate]].concat())
        }
        plan => plan,
    }?;
    let raised = raised_group(&plan, raise)?;
    if plan.has_named_groups() && !plan.groups[raised].schedule.is_paced() {
        // Build the plan again with a rate for this group, since only then does it inherit an `--arrivals` from
        // outside the groups.
        let with_rate = |group: &str| {
            let rate =
                SettingValue::new(GROUP_SETTING.name(), format!("{group}.rate={FIRST_RATE}"))?;
            request.single_plan(&[overrides, &[rate]].concat())
        };
        plan = with_rate(&plan.groups[raised].name)
            .or_else(|_| with_rate(&(raised + 1).to_string()))?;
    }
    Ok(Subject {
        labels: Labels::new(),
        plan,
        raised,
        sought: None,
    })
}

fn for_value(request: &Request, overrides: &[SettingValue], range: &Range) -> Result<Subject> {
    let request = request.clone();
    let overrides = overrides.to_vec();
    let Range { option, unit, .. } = range.clone();
    let has_warmup = request.sets_warmup(&overrides) || range.option.setting.id == WARMUP;
    let plan_at = move |value: f64| -> Result<Plan> {
        let setting = option.with(unit.write(value));
        let mut plan = request.single_plan(&[&overrides[..], &[setting]].concat())?;
        // Each step of the search begins with a cold cache, whose hit rate says nothing about its size.
        if !has_warmup && plan.requires_hit_rate() {
            plan.warmup = Warmup::UNTIL_SETTLED;
        }
        Ok(plan)
    };
    let plan = plan_at(range.high)?;
    plan_at(range.low)?;

    // memcached takes its memory in whole megabytes.
    let is_memcached =
        plan.target.protocol == Protocol::Memcache && range.option.server_setting.is_some();
    let sought = Sought {
        option: range.option.to_string(),
        unit: range.unit,
        low: range.low,
        high: range.high,
        grain: if is_memcached && range.low >= f64::from(1 << 20) {
            1 << 20
        } else {
            1
        },
        plan_at: Box::new(plan_at),
    };
    Ok(Subject {
        labels: Labels::new(),
        plan,
        raised: 0,
        sought: Some(sought),
    })
}
