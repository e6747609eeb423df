//! Writes plans as a scenario that reads back as the same plans.

use std::collections::BTreeMap;

use super::{KEYSPACE_SETTINGS, VERSION};
use crate::config::builder::implies_prefill;
use crate::config::settings;
use crate::config::settings::{Arity, Heading, Setting};
use crate::plan::setting::*;
use crate::plan::{
    Group, GroupPlan, KeySpace, Listen, Operation, Pause, Plan, Prepare, Step, builtin, line,
};

/// These settings are printed even at their defaults, since a later version may change the defaults.
const ALWAYS_PRINTED: [SettingId; 7] = [
    HOST,
    PORT,
    CONNECTIONS,
    PIPELINE,
    KEYSPACE,
    VALUE_SIZE,
    SEED,
];
/// These settings are printed in each phase, even if all phases agree. At the top of the file they would apply
/// unchanged only to the first phase, or a phase's commands would cancel them.
const PER_PHASE: [SettingId; 7] = [NAME, TESTS, BUILTIN, FLUSH, SNAPSHOT, SETUP, SEED];

type KeyValueLine = (&'static Setting, Vec<String>);

/// Writes the plans as a TOML scenario, without passwords. Several plans become phases, with their shared settings
/// at the top.
pub fn print(plans: &[Plan]) -> String {
    let mut skipped = String::new();
    for plan in plans {
        if let Some(obstacle) = plan.obstacle() {
            let note = format!("# {} is left out, as {obstacle}", plan.name);
            skipped += &(note.replace(char::is_control, " ") + "\n");
        }
    }
    let plans = &plans.iter().flat_map(Plan::as_phases).collect::<Vec<_>>()[..];
    let mut text = format!("version = {VERSION}\n{skipped}");
    let has_group_password = |plan: &Plan| {
        plan.group_plans()
            .any(|group| group.target.password != plan.target.password)
    };
    if plans.iter().any(has_group_password) {
        text += "# The groups' own passwords are left out: give each a password-file.\n";
    }
    if plans.iter().any(|plan| plan.target.password.is_some()) {
        text += "# The password is left out: set REDISCLI_AUTH, or give --password.\n";
    }
    if plans
        .iter()
        .any(|plan| plan.target.sentinel_password.is_some())
    {
        text += "# The Sentinel's password is left out: set REDIS_SENTINEL_PASSWORD.\n";
    }
    let plans: Vec<_> = plans.iter().map(Plan::redacted).collect();
    let lines: Vec<_> = plans.iter().map(lines).collect();
    if let ([plan], [lines]) = (&plans[..], &lines[..]) {
        return text + &write_lines(lines) + &plan_tables(plan, "");
    }
    let shared = shared_lines(&lines);
    text += &write_lines(&shared);
    for (plan, mut unshared) in plans.iter().zip(lines) {
        unshared.retain(|line| !shared.contains(line));
        text += &format!(
            "\n[[phase]]\n{}{}",
            write_lines(&unshared),
            plan_tables(plan, "phase.")
        );
    }
    text
}

fn lines(plan: &Plan) -> Vec<KeyValueLine> {
    let outer = plan.outer_group();
    let mut lines = lines_that_differ(&GroupPlan::new(plan, &outer), &Plan::default().group(0));
    // With named groups, the other settings are printed in each group's table.
    lines.retain(|(setting, _)| {
        !plan.has_named_groups()
            || setting.is_run_wide()
            || setting.heading == Heading::Target
            || [NAME, SETUP, SEED, CPUS, IO, TIMEOUT].contains(&setting.id)
    });
    lines
}

fn group_table(group: &GroupPlan, parent: &str) -> String {
    let defaults = Plan {
        target: group.plan.target.clone(),
        ..Plan::of(Group {
            load: group.plan.total_load().on_same_machine(),
            ..Group::default()
        })
    };
    let mut lines = lines_that_differ(group, &defaults.group(0));
    lines.retain(|(setting, _)| !setting.is_run_wide());
    lines.sort_by_key(|(setting, _)| setting.id != NAME);
    let prefix = format!("{parent}group.");
    format!(
        "\n[[{parent}group]]\n{}{}",
        write_lines(&lines),
        tables(group, &prefix)
    )
}

/// Lists the settings in which `group` differs from `defaults`, and those that are always printed.
fn lines_that_differ(group: &GroupPlan, defaults: &GroupPlan) -> Vec<KeyValueLine> {
    let test = test_name(group);
    let line = |setting: &'static Setting| {
        let values = match setting.id {
            TESTS => settings::each(test),
            BUILTIN if test.is_some() => Vec::new(),
            _ => (setting.show)(group),
        };
        let is_implied = (setting.id == PREFILL && implies_prefill(&group.data))
            || (setting.id == DB && group.replay().is_some_and(|replay| replay.has_database));
        let matters = ALWAYS_PRINTED.contains(&setting.id)
            || is_implied
            || values != (setting.show)(defaults);
        (matters && !values.is_empty()).then_some((setting, values))
    };
    settings::all().filter_map(line).collect()
}

/// Returns the lines that can move to the top of the file: every phase has them, and no line left in a phase
/// overrides them.
fn shared_lines(phases: &[Vec<KeyValueLine>]) -> Vec<KeyValueLine> {
    let mut shared = phases.first().cloned().unwrap_or_default();
    shared.retain(|line| {
        !PER_PHASE.contains(&line.0.id) && phases.iter().all(|lines| lines.contains(line))
    });
    loop {
        let unshared: Vec<_> = phases
            .iter()
            .flatten()
            .filter(|line| !shared.contains(line))
            .collect();
        let before = shared.len();
        shared.retain(|(setting, _)| !unshared.iter().any(|(later, _)| later.overrides(setting)));
        if shared.len() == before {
            return shared;
        }
    }
}

/// Returns the `--tests` name that selects exactly this group's built-in test, if there is such a name.
fn test_name(group: &GroupPlan) -> Option<&'static str> {
    let selects_it = |name: &&str| match builtin::select(name).as_deref() {
        Ok([test]) => group.operations() == [test.operation(&group.target.layout, &group.data)],
        _ => false,
    };
    if !group.is_builtin_test() {
        return None;
    }
    builtin::all().map(|test| test.names[0]).find(selects_it)
}

fn write_lines(lines: &[KeyValueLine]) -> String {
    let write = |(setting, values): &KeyValueLine| {
        let items: Vec<_> = values.iter().map(|value| scalar(setting, value)).collect();
        match &items[..] {
            [only] if setting.arity != Arity::Repeated || setting.id == TESTS => {
                format!("{} = {only}\n", setting.name)
            }
            _ => format!("{} = [{}]\n", setting.name, items.join(", ")),
        }
    };
    lines.iter().map(write).collect()
}

fn scalar(setting: &Setting, value: &str) -> String {
    if setting.is_path_in(value) && value != "-" {
        // Paths are made absolute, since a relative one would start from wherever the scenario is saved.
        return quoted(
            &std::path::absolute(value).map_or(value.into(), |path| path.display().to_string()),
        );
    }
    let is_integer = value
        .parse::<i64>()
        .is_ok_and(|number| number.to_string() == value);
    if is_integer || setting.is_switch() {
        value.into()
    } else {
        quoted(value)
    }
}

fn quoted(text: &str) -> String {
    toml::Value::from(text).to_string()
}

fn plan_tables(plan: &Plan, parent: &str) -> String {
    if !plan.has_named_groups() {
        return tables(&plan.group(0), parent);
    }
    plan.group_plans()
        .map(|group| group_table(&group, parent))
        .collect()
}

/// Writes the TOML tables of a group's key spaces and commands. `parent` is the prefix of their names, such as
/// `phase.`.
fn tables(group: &GroupPlan, parent: &str) -> String {
    let mut text = keyspaces(&group.data.keyspaces, parent);
    let listen = group.subscribers().map(|subscribers| subscribers.listen);
    let are_commands_implied = test_name(group).is_some()
        || group.queue().is_some()
        || listen == Some(Listen::Invalidations);
    if !are_commands_implied {
        text.extend(group.operations().iter().map(|it| command(it, parent)));
    }
    text
}

fn keyspaces(spaces: &BTreeMap<String, KeySpace>, parent: &str) -> String {
    let table = |(name, space): (&String, &KeySpace)| {
        let mut group = Group::default();
        group.data.keys = space.clone();
        group.data.elements = space.elements.unwrap_or_default();
        group.data.sizes = space.sizes.clone().unwrap_or(group.data.sizes);
        group.data.prefill_type = space.prefill_type;
        group.prepare.set(Prepare::Prefill, !space.skips_prefill);
        let plan = Plan::of(group);
        let members = settings::all().filter(|setting| KEYSPACE_SETTINGS.contains(&setting.id));
        let mut lines: Vec<_> = members
            .map(|setting| (setting, (setting.show)(&plan.group(0))))
            .collect();
        lines.retain(|(setting, values)| {
            !values.is_empty()
                && (setting.id != ELEMENTS || space.elements.is_some())
                && (setting.id != VALUE_SIZE || space.sizes.is_some())
                && (setting.id != PREFILL || space.skips_prefill)
        });
        format!("\n[{parent}keyspaces.{name}]\n{}", write_lines(&lines))
    };
    spaces.iter().map(table).collect()
}

fn command(operation: &Operation, parent: &str) -> String {
    let mut text = format!(
        "\n[[{parent}command]]\nname = {}\n",
        quoted(&operation.name)
    );
    if operation.weight != 1 {
        text += &format!("weight = {}\n", operation.weight);
    }
    if operation.retry_aborted {
        text += "retry-aborted = true\n";
    }
    if let Some(space) = &operation.rows {
        text += &format!("rows = {}\n", quoted(space));
    }
    match &operation.steps[..] {
        [only] if only.pause.is_none() => text += &step(only),
        steps => {
            let tables = steps
                .iter()
                .flat_map(|one| [step(one)].into_iter().chain(one.pause.as_ref().map(pause)));
            text.extend(tables.map(|table| format!("\n[[{parent}command.steps]]\n{table}")));
        }
    }
    text
}

fn pause(pause: &Pause) -> String {
    let time = Some(pause.time.to_string());
    let pairs = [
        ("pause", &time),
        ("if-miss", &pause.if_miss),
        ("if-hit", &pause.if_hit),
    ];
    let line = |(key, text): (&str, &Option<String>)| {
        Some(format!("{key} = {}\n", quoted(text.as_ref()?)))
    };
    pairs.into_iter().filter_map(line).collect()
}

fn step(step: &Step) -> String {
    let list = |words: &[String]| toml::Value::from(words.to_vec()).to_string();
    let mut pairs = match script_words(step) {
        Some((keys, arguments)) => vec![("keys", list(&keys)), ("args", list(&arguments))],
        None => vec![("send", quoted(&step.send))],
    };
    for (key, is_on) in [("inline", step.inline), ("delivery", step.delivery)] {
        if is_on {
            pairs.push((key, "true".into()));
        }
    }
    match step.pick.as_ref().map(|pick| pick.path()) {
        Some([index]) => pairs.push(("pick", index.to_string())),
        Some(path) => pairs.push(("pick", format!("{path:?}"))),
        None => {}
    }
    if let Some(limit) = step.carry_limit {
        pairs.push(("carry-limit", limit.to_string()));
    }
    let texts = [
        ("save", &step.save),
        ("if-miss", &step.if_miss),
        ("if-hit", &step.if_hit),
        ("until", &step.until),
        ("carry", &step.carry),
        ("carried-name", &step.carried_name),
        ("lua", &step.script),
    ];
    for (key, text) in texts {
        if let Some(text) = text {
            pairs.push((key, quoted(text)));
        }
    }
    pairs
        .iter()
        .map(|(key, value)| format!("{key} = {value}\n"))
        .collect()
}

/// Returns a script step's keys and arguments, if the step can be rebuilt from them. Printing these in place of the
/// EVALSHA and its digest lets the user edit the script.
fn script_words(step: &Step) -> Option<(Vec<String>, Vec<String>)> {
    let source = step.script.as_ref()?;
    let words = line::literal_words(&step.send)
        .ok()?
        .into_iter()
        .map(|word| String::from_utf8(word).ok());
    let words: Vec<_> = words.collect::<Option<_>>()?;
    let (keys, arguments) = words.get(3..)?.split_at_checked(words[2].parse().ok()?)?;
    (Step::lua(source, keys, arguments).send == step.send)
        .then(|| (keys.to_vec(), arguments.to_vec()))
}
