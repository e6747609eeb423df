//! Named groups: which settings each has, and the plan that they make together.

use crate::error::{Result, usage};
use crate::plan::load::MAX_GROUPS;
use crate::plan::{Group, GroupPlan};
use std::path::PathBuf;

use super::builder::PlanBuilder;
use super::flags;
use super::layers::{self, Entry, Value};
use super::scenario::Scenario;
use super::settings::SettingValue;
use crate::engine::{self, Inputs};
use crate::experiment::sides::numbered_apart;
use crate::plan::Requirement;
use crate::plan::load::DEFAULT_DURATION;
use crate::plan::setting::*;
use crate::plan::{Plan, Span, names};
use crate::traffic::Horizon;

/// Keeps the groups' seeds apart, whatever later phases and trials add to them.
const GROUP_SEED_STEP: u64 = 1 << 32;

/// An outer setting is a default only for the groups that have a setting that it goes with.
const GOES_WITH: [(SettingId, SettingId); 10] = [
    (SPEED, REPLAY),
    (LOOP, REPLAY),
    (REPLAY_ALL, REPLAY),
    (ARRIVALS, RATE),
    (LINGER, RATE),
    (LINGER, REPLAY),
    (CONSUMERS, QUEUE),
    (WORK, QUEUE),
    (CHANNEL, SUBSCRIBERS),
    (PATTERN, SUBSCRIBERS),
];

/// What the layers say of one group.
pub struct GroupEntries {
    name: Option<String>,
    /// Where it was first given.
    origin: String,
    layers: Vec<Vec<Entry>>,
    /// It still has its say in the names, lengths and seeds, so that the others stay as they would be.
    is_left_out: bool,
}

fn refuse<T>(origin: &str, cause: impl std::fmt::Display) -> Result<T> {
    Err(usage!("{origin}: {cause}"))
}

fn is_same(a: &str, b: &str) -> bool {
    names::normalize(a) == names::normalize(b)
}

/// A later layer's group adds to the earlier ones or, if it has the name of one, changes that.
pub fn gather(layers: &[Vec<&Entry>], inputs: &Inputs) -> Result<Vec<GroupEntries>> {
    let mut groups: Vec<GroupEntries> = Vec::new();
    for layer in layers {
        let mut seen: Vec<String> = Vec::new();
        for (number, entry) in (1..).zip(layer.iter().filter(|entry| entry.is(GROUP))) {
            let group = GroupEntries::read(entry, number, inputs)?;
            let has_its_name =
                |other: &str| group.name.as_ref().is_some_and(|name| is_same(name, other));
            if seen.iter().any(|other| has_its_name(other)) {
                return refuse(
                    &group.origin,
                    "another group has this name; give each its own",
                );
            }
            seen.extend(group.name.clone());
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
        let own = Entry {
            origin: format!("{name}.{}", given.setting.name),
            ..Entry::from(&given)
        };
        check_belongs(&own)?;
        let place = find(&groups, name).or_else(|cause| refuse(&own.origin, cause))?;
        groups[place].layers.push(vec![own]);
    }

    for entry in entries
        .iter()
        .filter(|entry| entry.is(WITHOUT) && !is_same(entry.text(), "none"))
    {
        let place = find(&groups, entry.text()).or_else(|cause| refuse(&entry.origin, cause))?;
        groups[place].is_left_out = true;
        if groups.iter().all(|group| group.is_left_out) {
            return Err(usage!("{WITHOUT} leaves no group; keep one"));
        }
    }
    Ok(groups)
}

/// Reads `GROUP.OPTION=VALUE`.
pub fn split_setting(text: &str) -> Result<(&str, SettingValue)> {
    let parts = text
        .split_once('=')
        .and_then(|(name, value)| Some((name.rsplit_once('.')?, value)));
    let ((group, option), value) =
        parts.ok_or_else(|| usage!("write a group, an option and its value, as in web.rate=5k"))?;
    Ok((group, SettingValue::new(option, value)?))
}

/// The place of the group with this name, or this number from 1.
fn find(groups: &[GroupEntries], typed: &str) -> Result<usize> {
    let named = groups.iter().position(|group| {
        group
            .name
            .as_deref()
            .is_some_and(|name| is_same(name, typed))
    });
    let numbered = typed
        .trim()
        .parse()
        .ok()
        .filter(|number| (1..=groups.len()).contains(number));
    named.or(numbered.map(|number| number - 1)).ok_or_else(|| {
        match groups
            .iter()
            .filter_map(|group| group.name.as_deref())
            .collect::<Vec<_>>()[..]
        {
            [] => usage!("no group is called '{typed}'; give one that {NAME}"),
            ref valid => names::unknown("group", typed, valid),
        }
    })
}

fn check_belongs(entry: &Entry) -> Result<()> {
    match entry.setting.is_run_wide() {
        true => refuse(
            &entry.origin,
            "this holds for the whole run, so it cannot belong to one group; give it outside the groups",
        ),
        false => Ok(()),
    }
}

impl GroupEntries {
    /// `number` counts those of its layer.
    fn read(entry: &Entry, number: usize, inputs: &Inputs) -> Result<GroupEntries> {
        let (origin, layers) = match &entry.value {
            Value::Group(entries) => (entry.origin.clone(), vec![entries.clone()]),
            _ => {
                let origin = format!("{} {number}", entry.origin);
                let layers = read_flags(entry.text(), &origin, inputs)?;
                (origin, layers)
            }
        };
        layers.iter().flatten().try_for_each(check_belongs)?;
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

    fn own(&self) -> impl Iterator<Item = Vec<&Entry>> {
        self.layers.iter().map(|layer| layer.iter().collect())
    }

    /// Its own settings over the outer ones.
    fn entries<'a>(&'a self, outer: &[&'a Entry]) -> Vec<&'a Entry> {
        let is_default = |entry: &&Entry| {
            ![NAME, SEED, SETUP, AT, FLUSH, TITLE, REQUIRE]
                .iter()
                .any(|&id| entry.is(id))
        };
        let defaults = outer.iter().copied().filter(is_default).collect();
        let entries = layers::flatten([defaults].into_iter().chain(self.own()));
        let has = |id| {
            entries
                .iter()
                .rfind(|entry| entry.is(id))
                .is_some_and(|entry| !is_same(entry.text(), "none"))
        };
        let is_pointless = |entry: &Entry| {
            let mut pairs = GOES_WITH.iter().filter(|(id, _)| entry.is(*id)).peekable();
            pairs.peek().is_some()
                && !pairs.any(|&(_, needed)| has(needed))
                && outer.iter().any(|&other| std::ptr::eq(other, entry))
        };
        entries
            .iter()
            .copied()
            .filter(|entry| !is_pointless(entry))
            .collect()
    }

    fn plan(
        &self,
        outer: &[&Entry],
        usual_duration: Option<Span>,
        inputs: &Inputs,
    ) -> Result<Plan> {
        let entries = self.entries(outer);
        let sends = [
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
        if !entries
            .iter()
            .any(|entry| sends.iter().any(|&id| entry.is(id)))
        {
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
        let mut plans =
            layers::finish(builder, usual_duration).or_else(|cause| refuse(&self.origin, cause))?;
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

/// The layers of `--group 'FLAGS'`: those of any scenario file that it names, and then the flags.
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
    let placed = |entry: Entry| Entry {
        origin: format!("{origin}: {}", entry.origin),
        ..entry
    };
    layers.push(given.iter().map(Entry::from).map(placed).collect());
    Ok(layers)
}

/// The plan of these groups. `varied` are the entries that set an experiment's runs apart.
pub fn plan(
    outer: &[&Entry],
    groups: &[GroupEntries],
    varied: &[Entry],
    inputs: &Inputs,
) -> Result<Plan> {
    let mut builder = layers::applied(outer, inputs)?;
    check_used(outer, groups, varied)?;
    builder.resolve_target()?;
    builder.settle();
    builder.group.data.seed = builder.seed();
    let PlanBuilder {
        mut plan,
        group: defaults,
        ..
    } = builder;

    let mut alone = plan_each(outer, groups, inputs)?;
    add_outer_limits(&mut alone, &defaults.requirements, inputs)?;
    let names = numbered_apart(alone.iter().map(|plan| plan.name.clone()));
    let mut kept = Vec::new();
    for (index, (mut alone, name)) in alone.into_iter().zip(names).enumerate() {
        let mut group = Group {
            name,
            login: Some(alone.target.login()),
            ..alone.groups.remove(0)
        };
        if !groups[index]
            .layers
            .iter()
            .flatten()
            .any(|entry| entry.is(SEED))
        {
            group.data.seed = defaults
                .data
                .seed
                .wrapping_add(GROUP_SEED_STEP * index as u64);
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

/// A plan for each group as if it ran alone. A group without a length of its own lasts as long as the others.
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
    let usual = longest.or(needs_end.then_some(DEFAULT_DURATION));
    if usual.is_none() && drafts.len() == groups.len() {
        return Ok(drafts);
    }
    groups
        .iter()
        .map(|it| it.plan(outer, usual, inputs))
        .collect()
}

/// Gives each group the limits from outside the groups that it can judge, unless it limits the same figure itself.
/// Outages and lost writes are the whole run's, so no group's own limit takes the place of one on those.
fn add_outer_limits(plans: &mut [Plan], limits: &[Requirement], inputs: &Inputs) -> Result<()> {
    let own: Vec<_> = plans
        .iter()
        .map(|plan| plan.groups[0].requirements.clone())
        .collect();
    for limit in limits {
        let (mut is_judged, mut refusal) = (false, None);
        for (plan, own) in plans.iter_mut().zip(&own) {
            if !limit.metric.is_of_drill() && own.iter().any(|own| own.limits_same_as(limit)) {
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

/// How long a replay at recorded times takes.
fn recorded_length(group: &GroupPlan, inputs: &Inputs) -> Option<Span> {
    let replay = group.replay()?;
    let (speed, passes) = group.schedule.speed().zip(replay.passes)?;
    let survey = inputs.recordings.survey_to(group, replay, Horizon::WHOLE);
    let length = survey.ok()?.length?;
    Some(Span::from(length.as_seconds() * passes as f64 / speed))
}

/// Refuses outer settings that would seem to act and do not: commands, and what an experiment varies.
fn check_used(outer: &[&Entry], groups: &[GroupEntries], varied: &[Entry]) -> Result<()> {
    let used: Vec<_> = groups.iter().map(|group| group.entries(outer)).collect();
    for &entry in outer {
        let name = entry.setting.name;
        let is_it = |other: &Entry| std::ptr::eq(other, entry);
        let takers = used
            .iter()
            .filter(|own| own.iter().any(|other| is_it(other)))
            .count();
        let has_own = |group: &&GroupEntries| {
            group
                .layers
                .iter()
                .flatten()
                .any(|own| own.setting.overrides(entry.setting))
        };
        let is_shared = entry.setting.is_run_wide()
            || [NAME, SEED, SETUP, REQUIRE].iter().any(|&id| entry.is(id));
        if takers == 0
            && [TESTS, COMMAND, SCRIPT, REPLAY]
                .iter()
                .any(|&id| entry.is(id))
        {
            return refuse(
                &entry.origin,
                format_args!(
                    "outside the groups this is only a default, and each has its own commands; to send it, make it a {GROUP}"
                ),
            );
        } else if !is_shared
            && varied.iter().any(is_it)
            && let Some(group) = groups
                .iter()
                .find(has_own)
                .or(groups.first().filter(|_| takers == 0))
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
