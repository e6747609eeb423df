//! Builds a plan from named groups (`--group` or `[[group]]`), which are workloads that run at the same time.
//! Settings given outside any group are called outer settings, and serve as the groups' defaults.

use std::path::PathBuf;

use super::builder::PlanBuilder;
use super::flags;
use super::layers::{self, Entry, EntryValue};
use super::scenario::Scenario;
use super::settings::SettingValue;
use crate::engine::{self, Inputs};
use crate::error::{Result, usage};
use crate::experiment::sides::number_duplicates;
use crate::plan::load::{DEFAULT_DURATION, MAX_GROUPS};
use crate::plan::setting::*;
use crate::plan::{Group, GroupPlan, Plan, Requirement, Span, names};
use crate::traffic::Horizon;

/// The groups' seeds differ by this much, so that they stay distinct when later phases and trials add to them.
const GROUP_SEED_STEP: u64 = 1 << 32;

/// A group inherits the first setting of a pair from the outer settings only if it has the second. A setting that
/// is in several pairs needs only one of them.
const DEPENDS_ON: [(SettingId, SettingId); 11] = [
    (SPEED, REPLAY),
    (LOOP, REPLAY),
    (REPLAY_ALL, REPLAY),
    (REFILL, REPLAY),
    (ARRIVALS, RATE),
    (LINGER, RATE),
    (LINGER, REPLAY),
    (CONSUMERS, QUEUE),
    (WORK, QUEUE),
    (CHANNEL, SUBSCRIBERS),
    (PATTERN, SUBSCRIBERS),
];

/// The settings of one group, from scenario files and flags.
pub struct GroupEntries {
    name: Option<String>,
    /// The flag or the file's line that first defined the group, for error messages.
    origin: String,
    layers: Vec<Vec<Entry>>,
    /// True if `--without` names the group. It still counts when names, durations and seeds are chosen, so that
    /// leaving it out does not change the other groups.
    is_left_out: bool,
}

fn refuse<T>(origin: &str, cause: impl std::fmt::Display) -> Result<T> {
    Err(usage!("{origin}: {cause}"))
}

fn is_same_name(a: &str, b: &str) -> bool {
    names::normalize(a) == names::normalize(b)
}

/// Collects the groups from all layers of settings. A group with the name of one in an earlier layer changes that
/// group; any other is added.
pub fn gather(layers: &[Vec<&Entry>], inputs: &Inputs) -> Result<Vec<GroupEntries>> {
    let mut groups: Vec<GroupEntries> = Vec::new();
    for layer in layers {
        let mut seen_names: Vec<String> = Vec::new();
        for (number, entry) in (1..).zip(layer.iter().filter(|entry| entry.is(GROUP))) {
            let group = GroupEntries::read(entry, number, inputs)?;
            let name = group.name.as_deref();
            let has_its_name = |other: &str| name.is_some_and(|name| is_same_name(name, other));
            if seen_names.iter().any(|other| has_its_name(other)) {
                return refuse(
                    &group.origin,
                    "another group has this name; give each its own",
                );
            }
            seen_names.extend(group.name.clone());
            match groups
                .iter()
                .position(|other| other.name.as_deref().is_some_and(has_its_name))
            {
                Some(earlier) => groups[earlier].layers.extend(group.layers),
                None if groups.len() == MAX_GROUPS => {
                    return refuse(
                        &group.origin,
                        "there are more than 100 groups, which is the limit",
                    );
                }
                None => groups.push(group),
            }
        }
    }
    let entries = layers::flatten(layers.iter().cloned());
    for entry in entries.iter().filter(|entry| entry.is(GROUP_SETTING)) {
        let (name, given) =
            split_setting(entry.text()).or_else(|cause| refuse(&entry.origin, cause))?;
        let setting = Entry {
            origin: format!("{name}.{}", given.setting.name),
            ..Entry::from(&given)
        };
        refuse_run_wide(&setting)?;
        let index = find(&groups, name).or_else(|cause| refuse(&setting.origin, cause))?;
        groups[index].layers.push(vec![setting]);
    }

    for entry in entries
        .iter()
        .filter(|entry| entry.is(WITHOUT) && !is_same_name(entry.text(), "none"))
    {
        let index = find(&groups, entry.text()).or_else(|cause| refuse(&entry.origin, cause))?;
        groups[index].is_left_out = true;
        if groups.iter().all(|group| group.is_left_out) {
            return Err(usage!("{WITHOUT} leaves no group; keep one"));
        }
    }
    Ok(groups)
}

/// Reads `GROUP.OPTION=VALUE`.
fn split_setting(text: &str) -> Result<(&str, SettingValue)> {
    let parts = text
        .split_once('=')
        .and_then(|(name, value)| Some((name.rsplit_once('.')?, value)));
    let ((group, option), value) =
        parts.ok_or_else(|| usage!("write a group, an option and its value, as in web.rate=5k"))?;
    Ok((group, SettingValue::new(option, value)?))
}

/// Returns the index of the group that `typed` names, by its name or by its number, counted from 1.
fn find(groups: &[GroupEntries], typed: &str) -> Result<usize> {
    let is_typed = |name: &str| is_same_name(name, typed);
    let group_names = groups.iter().map(|group| group.name.as_deref());
    if let Some(index) = group_names
        .clone()
        .position(|name| name.is_some_and(is_typed))
    {
        return Ok(index);
    }
    if let Ok(number) = typed.trim().parse::<usize>()
        && (1..=groups.len()).contains(&number)
    {
        return Ok(number - 1);
    }
    let valid: Vec<_> = group_names.flatten().collect();
    if valid.is_empty() {
        return Err(usage!("no group is called '{typed}'; give one that {NAME}"));
    }
    Err(names::unknown("group", typed, &valid))
}

fn refuse_run_wide(entry: &Entry) -> Result<()> {
    if entry.setting.is_run_wide() {
        return refuse(
            &entry.origin,
            "this holds for the whole run, so it cannot belong to one group; give it outside the groups",
        );
    }
    Ok(())
}

impl GroupEntries {
    /// Reads one `--group` or `[[group]]`. `number` is its position among the groups of its layer, for error
    /// messages.
    fn read(entry: &Entry, number: usize, inputs: &Inputs) -> Result<GroupEntries> {
        let (origin, layers) = match &entry.value {
            EntryValue::Group(entries) => (entry.origin.clone(), vec![entries.clone()]),
            _ => {
                let origin = format!("{} {number}", entry.origin);
                let layers = read_flags(entry.text(), &origin, inputs)?;
                (origin, layers)
            }
        };
        layers.iter().flatten().try_for_each(refuse_run_wide)?;
        let name = layers.iter().flatten().rfind(|entry| entry.is(NAME));
        let name = name.map(|entry| entry.text().trim().to_owned());
        Ok(GroupEntries {
            origin: name
                .as_ref()
                .map_or(origin.clone(), |name| format!("{origin} ({name})")),
            name,
            layers,
            is_left_out: false,
        })
    }

    /// Iterates over the settings that were given inside this group.
    fn inner_entries(&self) -> impl Iterator<Item = &Entry> {
        self.layers.iter().flatten()
    }

    /// Returns the settings in effect for this group: those given inside it, and the outer ones that it inherits.
    fn entries<'a>(&'a self, outer: &[&'a Entry]) -> Vec<&'a Entry> {
        let not_inherited = [NAME, SEED, SETUP, AT, FLUSH, SNAPSHOT, TITLE, REQUIRE];
        let is_default = |entry: &&Entry| !entry.is_any(&not_inherited);
        let defaults = outer.iter().copied().filter(is_default).collect();
        let inner = self.layers.iter().map(|layer| layer.iter().collect());
        let entries = layers::flatten([defaults].into_iter().chain(inner));
        let has = |id| {
            entries
                .iter()
                .rfind(|entry| entry.is(id))
                .is_some_and(|entry| !is_same_name(entry.text(), "none"))
        };
        let lacks_dependency = |entry: &Entry| {
            let mut pairs = DEPENDS_ON.iter().filter(|(id, _)| entry.is(*id)).peekable();
            pairs.peek().is_some()
                && !pairs.any(|&(_, needed)| has(needed))
                && outer.iter().any(|&other| std::ptr::eq(other, entry))
        };
        entries
            .iter()
            .copied()
            .filter(|entry| !lacks_dependency(entry))
            .collect()
    }

    fn plan(
        &self,
        outer: &[&Entry],
        default_duration: Option<Span>,
        inputs: &Inputs,
    ) -> Result<Plan> {
        let entries = self.entries(outer);
        let sources = [
            TESTS,
            COMMAND,
            SCRIPT,
            QUEUE,
            REPLAY,
            VECTORS,
            SUBSCRIBERS,
            LISTEN,
            IDLE,
            LIBRARY,
            USE_LIBRARY,
        ];
        if !entries.iter().any(|entry| entry.is_any(&sources)) {
            return refuse(
                &self.origin,
                format_args!("it has nothing to send; give it {TESTS} or a {COMMAND}"),
            );
        }
        let mut builder = layers::applied(&entries, inputs)?;
        // The name `ping` selects PING in both of its encodings, and a group sends the usual one.
        if builder.tests.len() == 2 && builder.tests.iter().all(|test| test.command == "PING") {
            builder.tests.retain(|test| !test.is_inline());
        }
        let mut plans = layers::finish(builder, default_duration)
            .or_else(|cause| refuse(&self.origin, cause))?;
        if plans.len() > 1 {
            return refuse(
                &self.origin,
                format_args!(
                    "a group sends one test, not {}; mix commands with {COMMAND}, or give each a group",
                    plans.len()
                ),
            );
        }
        let mut plan = plans.remove(0);
        plan.name = self.name.clone().unwrap_or(plan.name);
        engine::check_group(&plan.group(0), inputs).or_else(|cause| refuse(&self.origin, cause))?;
        Ok(plan)
    }
}

/// Reads `--group 'FLAGS'` into layers: one for each scenario file that it names, and then one for the flags.
fn read_flags(text: &str, origin: &str, inputs: &Inputs) -> Result<Vec<Vec<Entry>>> {
    let matches = flags::parse_text(text).or_else(|cause| {
        refuse(origin, format_args!("{cause}; it takes load and workload flags, with a command in quotes of its own, as in {GROUP} '--name web -t get --rate 5k'"))
    })?;
    let given = flags::given_in_order(&matches);
    flags::check_flags(&given).or_else(|cause| refuse(origin, cause))?;
    let mut layers = Vec::new();
    for path in matches.get_many::<PathBuf>("file").into_iter().flatten() {
        let scenario = Scenario::read(path, inputs)?;
        if scenario
            .phases
            .iter()
            .any(|phase| !phase.entries.is_empty())
        {
            return refuse(
                origin,
                "its file has phases, and a group is one load; give it a file without any",
            );
        }
        layers.push(scenario.shared);
    }
    let with_origin = |entry: Entry| Entry {
        origin: format!("{origin}: {}", entry.origin),
        ..entry
    };
    layers.push(given.iter().map(Entry::from).map(with_origin).collect());
    Ok(layers)
}

/// Builds the plan that runs these groups together. `varied` holds the settings that an experiment varies.
pub fn plan(
    outer: &[&Entry],
    groups: &[GroupEntries],
    varied: &[Entry],
    inputs: &Inputs,
) -> Result<Plan> {
    let mut builder = layers::applied(outer, inputs)?;
    check_used(outer, groups, varied)?;
    builder.resolve_target()?;
    builder.move_settings_into_plan();
    builder.group.data.seed = builder.seed();
    let PlanBuilder {
        mut plan,
        group: defaults,
        ..
    } = builder;

    let mut solo = plan_each(outer, groups, inputs)?;
    add_outer_limits(&mut solo, &defaults.requirements, inputs)?;
    let names = number_duplicates(solo.iter().map(|plan| plan.name.clone()));
    let mut kept = Vec::new();
    for (index, (mut solo, name)) in solo.into_iter().zip(names).enumerate() {
        let mut group = Group {
            name,
            login: Some(solo.target.login()),
            ..solo.groups.remove(0)
        };
        if !groups[index].inner_entries().any(|entry| entry.is(SEED)) {
            let offset = GROUP_SEED_STEP * index as u64;
            group.data.seed = defaults.data.seed.wrapping_add(offset);
        }
        if !groups[index].is_left_out {
            kept.push(group);
        }
    }
    if plan.name.is_empty() {
        let names: Vec<_> = kept.iter().map(|group| group.name.as_str()).collect();
        plan.name = match names.len() {
            ..=4 => names.join(" + "),
            count => format!("{count} groups"),
        };
    }
    plan.name_groups(kept, &defaults);
    Ok(plan)
}

/// Builds a plan for each group as if it ran alone. A group without a duration or a count lasts as long as the
/// longest of the others.
fn plan_each(outer: &[&Entry], groups: &[GroupEntries], inputs: &Inputs) -> Result<Vec<Plan>> {
    let drafts: Vec<_> = groups
        .iter()
        .flat_map(|it| it.plan(outer, None, inputs))
        .collect();
    let length = |plan: &Plan| {
        plan.groups[0]
            .load
            .duration
            .or_else(|| recorded_length(&plan.group(0), inputs))
    };
    let longest = drafts.iter().filter_map(length).max();
    let needs_end = drafts.iter().any(Plan::is_idle) && !drafts.iter().all(Plan::is_idle);
    let default_duration = longest.or(needs_end.then_some(DEFAULT_DURATION));
    if default_duration.is_none() && drafts.len() == groups.len() {
        return Ok(drafts);
    }
    groups
        .iter()
        .map(|it| it.plan(outer, default_duration, inputs))
        .collect()
}

/// Copies each outer `--require` to the groups that can measure its figure, except those that limit that figure
/// themselves. Outages and lost writes concern the whole run, so outer limits on them are always copied.
fn add_outer_limits(plans: &mut [Plan], limits: &[Requirement], inputs: &Inputs) -> Result<()> {
    let group_limits: Vec<_> = plans
        .iter()
        .map(|plan| plan.groups[0].requirements.clone())
        .collect();
    for limit in limits {
        let (mut is_judged, mut refusal) = (false, None);
        for (plan, group_limits) in plans.iter_mut().zip(&group_limits) {
            if !limit.metric.is_of_whole_run()
                && group_limits.iter().any(|other| other.limits_same_as(limit))
            {
                continue;
            }
            match engine::check_limit(&plan.group(0), limit, inputs) {
                Ok(()) => {
                    plan.groups[0].requirements.push(limit.clone());
                    is_judged = true;
                }
                Err(cause) => refusal = Some(cause),
            }
        }
        if !is_judged {
            return Err(refusal.unwrap_or_else(|| {
                usage!(
                    "{REQUIRE} '{limit}' would hold for no group, as each has its own limit on that figure; leave it \
                     out, or change the limit in a group"
                )
            }));
        }
    }
    Ok(())
}

/// Returns how long the group takes, if it replays a recording at its recorded times for a fixed number of passes.
fn recorded_length(group: &GroupPlan, inputs: &Inputs) -> Option<Span> {
    let replay = group.replay()?;
    let (speed, passes) = group.schedule.speed().zip(replay.passes)?;
    let survey = inputs.recordings.survey_to(group, replay, Horizon::WHOLE);
    let length = survey.ok()?.length?;
    Some(Span::from(length.as_seconds() * passes as f64 / speed))
}

/// Refuses outer settings that would silently have no effect: commands that no group inherits, and a varied setting
/// that does not reach every group.
fn check_used(outer: &[&Entry], groups: &[GroupEntries], varied: &[Entry]) -> Result<()> {
    let used: Vec<_> = groups.iter().map(|group| group.entries(outer)).collect();
    for &entry in outer {
        let name = entry.setting.name;
        let is_this_entry = |other: &Entry| std::ptr::eq(other, entry);
        let is_used = used.iter().flatten().any(|other| is_this_entry(other));
        let overrides_it = |group: &&GroupEntries| {
            let mut inner = group.inner_entries();
            inner.any(|inner| inner.setting.overrides(entry.setting))
        };
        let is_shared = entry.setting.is_run_wide() || entry.is_any(&[NAME, SEED, SETUP, REQUIRE]);
        if !is_used && entry.is_any(&[TESTS, COMMAND, SCRIPT, REPLAY]) {
            return refuse(
                &entry.origin,
                format_args!(
                    "outside the groups this is only a default, and each has its own commands; to send it, make it a {GROUP}"
                ),
            );
        }
        let mut unaffected = groups.iter().find(overrides_it);
        if !is_used {
            unaffected = unaffected.or(groups.first());
        }
        if !is_shared
            && varied.iter().any(is_this_entry)
            && let Some(group) = unaffected
        {
            let group = group.name.as_deref().unwrap_or("GROUP");
            return refuse(
                &entry.origin,
                format_args!(
                    "not every group takes its {name} from outside; name the one to change, as in {group}.{name}"
                ),
            );
        }
    }
    Ok(())
}
