//! What was run, against what, and on which machine.

use crate::plan::{GroupPlan, Schedule};
use crate::results::Measured;
use std::borrow::Cow;
use std::time::{Duration, UNIX_EPOCH};

use super::{dataset, distinct, drill, pairs, replay};
use crate::plan::profile::Stage;
use crate::plan::units::grouped;
use crate::plan::{
    Arrivals, Contents, Embedded, Profile, Protocol, ReadFrom, Replies, SERVER_PREFIX, Sizes, Span,
};
use crate::report::document::{Facts, Text, Tone};
use crate::report::figures::{self, plural};
use crate::results::Run;

/// Whether it was started by `--embedded` or reached as `respbench serve`.
pub fn is_embedded(measured: Measured) -> bool {
    measured.plan.target.embedded.is_some()
        || measured
            .environment
            .server
            .as_ref()
            .is_some_and(|server| server.name == "respbench")
}

pub fn target(measured: Measured) -> String {
    target_called(&measured.plan.target.describe(), measured)
}

/// A spawned server's command without the settings that an experiment varies, which its tables show.
fn unvaried_command(run: &Run) -> Option<String> {
    let labels = run.labels.keys();
    let varied = labels
        .filter(|name| name.starts_with(SERVER_PREFIX))
        .count();
    let spawn = run.plan.target.spawn.as_ref().filter(|_| varied > 0)?;
    let words = shlex::split(&spawn.command)?;
    // Each added a flag and a value at the end.
    let own = &words[..words.len().checked_sub(2 * varied)?];
    shlex::try_join(own.iter().map(String::as_str)).ok()
}

fn target_called(name: &str, measured: Measured) -> String {
    let target = measured
        .group_plan()
        .map_or(Cow::Borrowed(&measured.plan.target), |group| group.target);
    let spawned = if target.spawn.is_some() && target.embedded.is_none() {
        "spawned "
    } else {
        ""
    };
    let mut words = vec![format!("{spawned}{name}")];
    if is_embedded(measured) {
        words.push(match target.embedded {
            Some(Embedded::Null) => "which does no work, not a real Redis".into(),
            Some(Embedded::Store) => "not a real Redis".into(),
            None => "respbench's embedded server, not a real Redis".into(),
        });
    } else if let Some(server) = &measured.environment.server {
        let version = server.version.as_deref().unwrap_or_default();
        words[0] += &format!(" ({})", format!("{} {version}", server.name).trim());
    }
    let nodes = target
        .spawn
        .as_ref()
        .map_or(0, |spawn| spawn.nodes as usize)
        .max(measured.nodes.len());
    let (nodes, noun) = match target.spawn.as_ref().filter(|spawn| spawn.replicas > 0) {
        Some(spawn) => (spawn.nodes as usize, "primaries"),
        None => (nodes, "nodes"),
    };
    words.extend((nodes > 1).then(|| format!("{nodes} {noun}")));
    words.extend(drill::deployment(measured));
    words.extend(
        (target.read_from != ReadFrom::Primary).then(|| format!("reads from {}", target.read_from)),
    );
    words.extend((target.protocol == Protocol::Resp3).then(|| "RESP3".into()));
    words.extend(target.tls.as_ref().map(|_| "TLS".into()));
    words.extend((target.database() != 0).then(|| format!("database {}", target.database())));

    words.join(", ")
}

/// A profile in words, cut short if it is long.
fn stages(profile: &Profile) -> String {
    const MOST_SHOWN: usize = 4;
    let level = |level: f64| {
        if level.fract() == 0.0 {
            grouped(level as u64)
        } else {
            level.to_string()
        }
    };
    let stage = |stage: &Stage| match stage.from == stage.to {
        true => format!("{} for {}", level(stage.from), stage.length),
        false => format!(
            "{}..{} for {}",
            level(stage.from),
            level(stage.to),
            stage.length
        ),
    };
    let mut words: Vec<_> = profile
        .stages()
        .iter()
        .take(MOST_SHOWN)
        .map(stage)
        .collect();
    let more = profile.stages().len().saturating_sub(MOST_SHOWN);
    words.extend((more > 0).then(|| plural(more as u64, "more stage")));
    words.join(" then ")
}

fn connections(measured: Measured) -> Vec<String> {
    let load = measured.load();
    let environment = &measured.environment;
    let connections = if environment.connections > 0 {
        environment.connections
    } else {
        load.connections
    };
    let mut words = vec![match &load.connections_profile {
        Some(profile) if measured.has_failed() && connections < load.connections => {
            format!(
                "connections {}, of which it had at most {}",
                stages(profile),
                grouped(connections.into())
            )
        }
        Some(profile) => format!("connections {}", stages(profile)),
        None => plural(connections, "connection"),
    }];
    if measured.clients().is_none() && measured.group.is_some() {
        let kind = if load.window { "window" } else { "pipeline" };
        words.push(format!("{kind} {}", grouped(load.pipeline.into())));
        words.extend((!load.linger.is_zero()).then(|| format!("linger {}", load.linger)));
    }
    words
}

fn rate(measured: Measured) -> Option<String> {
    let Schedule::Rate(rate) = &measured.group?.schedule else {
        return None;
    };
    let level = match (&rate.profile, measured.plan.own_part().of) {
        (None, _) => figures::throughput(measured.own_rate()),
        (Some(profile), 1) => stages(profile),
        (Some(profile), _) => format!("its share of {}", stages(profile)),
    };
    Some(format!("{level}, {} arrivals", rate.arrivals))
}

fn queue(measured: Measured) -> Option<String> {
    let queue = measured.group?.queue()?;
    let consumers = plural(
        measured.plan.own_part().share(queue.consumers.into()),
        "consumer",
    );
    Some(format!(
        "one {}, {consumers}, {} of work for each job",
        queue.kind, queue.work
    ))
}

/// A named group in a line, with how its connections differ from the run's.
fn group(group: Measured, plan: &GroupPlan) -> String {
    let target = &plan.target;
    let shared = &plan.plan.target;
    let names: Vec<_> = plan
        .operations()
        .iter()
        .map(|operation| operation.name.as_str())
        .collect();
    let mut words =
        vec![
            queue(group)
                .or(replay::setup(group))
                .unwrap_or_else(|| match names.len() {
                    ..=3 => names.join(" and "),
                    count => plural(count as u64, "command"),
                }),
        ];
    words.extend(
        group
            .clients()
            .map(|clients| format!("through {}", clients.library)),
    );
    words.extend(connections(group));
    words.extend(
        rate(group)
            .filter(|_| {
                plan.schedule.profile().is_some() || plan.schedule.arrivals() != Arrivals::Constant
            })
            .or_else(|| Some(figures::throughput(Some(group.own_rate()?)))),
    );
    words.extend(Some(data(group)).filter(|data| !data.is_empty()));
    words.extend(
        (target.database() != shared.database()).then(|| format!("database {}", target.database())),
    );
    words.extend(
        target
            .user
            .as_ref()
            .filter(|_| target.user != shared.user)
            .map(|user| format!("user {user}")),
    );
    words.extend(
        (target.read_from != shared.read_from).then(|| format!("reads from {}", target.read_from)),
    );
    format!("{}: {}", group.name(), words.join(", "))
}

fn load(measured: Measured) -> String {
    let load = measured.load();
    let environment = &measured.environment;
    let mut words = connections(measured);
    if environment.threads > 0 {
        words.push(format!(
            "{} ({})",
            plural(environment.threads, "thread"),
            environment.io
        ));
    }
    words.extend(environment.unoptimised.then(|| "slow debug build".into()));
    words.extend((load.replies != Replies::Header).then(|| format!("replies {}", load.replies)));
    words.extend(
        load.reconnect_every
            .map(|count| format!("reconnecting every {}", grouped(count))),
    );
    if measured.plan.warmup.until_settled {
        words.push("warmed up until settled".into());
        words.extend(
            measured
                .warmup_seconds
                .map(|seconds| format!("which took {}", figures::seconds(seconds))),
        );
    } else if measured.plan.warmup.time > Span::ZERO {
        words.push(format!("{} of warm-up", measured.plan.warmup.time));
    }
    words.extend(measured.is_idle().then(|| "idle".into()));
    words.extend(measured.plan.part.map(|part| format!("part {part}")));
    words.join(", ")
}

fn values(sizes: &Sizes) -> String {
    let size = |bytes| figures::bytes(bytes as f64);
    match (sizes, sizes.bounds()) {
        (Sizes::Fixed(bytes), _) => format!("values of {}", size(*bytes)),
        (_, (low, high)) => format!("values of {} to {}", size(low), size(high)),
    }
}

/// Describes the keys and values, leaving out settings that no command uses.
fn data(measured: Measured) -> String {
    let Some(group) = measured.group else {
        return String::new();
    };
    let uses = |placeholder: &str| group.steps().any(|step| step.send.contains(placeholder));
    let mut words = dataset::setup(measured);
    if ["__key__", "__next_key__", "__id__", "__rand_int__"]
        .into_iter()
        .any(uses)
        && group.queue().is_none()
    {
        words.push(format!(
            "{} ({})",
            plural(group.data.keys.count, "key"),
            group.data.keys.distribution
        ));
    }
    let named = group.data.keyspaces.iter();
    words.extend(named.map(|(name, keys)| {
        let own = keys
            .sizes
            .as_ref()
            .map_or(String::new(), |sizes| format!(", {}", values(sizes)));
        format!(
            "{} {name} keys ({}{own})",
            grouped(keys.count),
            keys.distribution
        )
    }));
    let fills = group.prefills() && group.replay().is_none() && !group.needs_vector_set();
    let has_own_sizes = |send: &str| {
        let mut named = group.data.keyspaces.iter();
        named.any(|(name, keys)| keys.sizes.is_some() && send.contains(&format!(":{name}__")))
    };
    let mut others = group.steps().filter(|step| !has_own_sizes(&step.send));
    if others.any(|step| fills || step.send.contains("__data__")) {
        words.push(values(&group.data.sizes));
    }
    if let Contents::Compressible(factor) = group.data.contents
        && (fills || uses("__data__"))
    {
        words.push(format!("compressible {} to 1", figures::speed(factor)));
    }
    words.extend(group.prefills().then(|| "prefilled".into()));
    words.join(", ")
}

pub fn facts(measured: Measured) -> Facts {
    facts_with_target(measured, target(measured))
}

fn facts_with_target(measured: Measured, target: String) -> Facts {
    let mut facts = Facts::default();
    facts.add(
        "target",
        if is_embedded(measured) {
            Tone::Caution
        } else {
            Tone::Plain
        }
        .of(target),
    );
    if !measured.environment.library.is_empty() {
        let mut settings = measured.environment.library.clone();
        let name = settings.remove("library").unwrap_or_default();
        let built = match settings.remove("version") {
            Some(version) if version.starts_with(&name) => version,
            Some(version) if version.contains(' ') => format!("{name} ({version})"),
            Some(version) => format!("{name} {version}"),
            None => name,
        };
        facts.add("library", built);
        facts.add("settings", pairs(&settings));
    }
    facts.add("load", load(measured));
    let faults: Vec<_> = measured
        .plan
        .drill
        .faults
        .iter()
        .map(|fault| format!("{} at {}", fault.title(), fault.at))
        .collect();
    if !faults.is_empty() {
        facts.add("faults", faults.join(", "));
    }
    let list = |cpus: &[usize]| {
        cpus.iter()
            .map(ToString::to_string)
            .collect::<Vec<_>>()
            .join(",")
    };
    let server_cpus = measured
        .plan
        .target
        .spawn
        .as_ref()
        .map_or(&[][..], |spawn| &spawn.cpus);
    let generator_cpus = measured.load().cpus;
    let pinned = [("generator", &generator_cpus[..]), ("server", server_cpus)];
    let pinned: Vec<_> = pinned
        .iter()
        .filter(|(_, cpus)| !cpus.is_empty())
        .map(|(who, cpus)| format!("{who} on {}", list(cpus)))
        .collect();
    if !pinned.is_empty() {
        facts.add("cores", pinned.join(", "));
    }
    for (figures, plan) in measured.named_groups().zip(measured.plan.group_plans()) {
        facts.add("group", group(figures, &plan));
    }
    if let Some(rate) = rate(measured) {
        facts.add("rate", rate);
    }
    if let Some(replay) = replay::setup(measured) {
        facts.add("replay", replay);
    }
    if let Some(queue) = queue(measured) {
        facts.add("queue", queue);
    }
    let data = data(measured);
    if !data.is_empty() {
        facts.add("data", data);
    }
    facts
}

/// Each target of an experiment's runs, and the rest of their setup where they all share it.
pub fn shared_facts(runs: &[&Run]) -> Facts {
    let setups = distinct(runs.iter().map(|run| match unvaried_command(run) {
        Some(command) => facts_with_target(run.whole(), target_called(&command, run.whole())).0,
        None => facts(run.whole()).0,
    }));
    let targets = distinct(
        setups
            .iter()
            .flatten()
            .filter(|(label, _)| *label == "target"),
    );
    let mut shared = Facts(targets.into_iter().cloned().collect());
    for &(label, ref text) in setups
        .iter()
        .take(1)
        .flatten()
        .filter(|(label, _)| *label != "target")
    {
        if label == "group" {
            shared
                .0
                .extend(shared_group(text, &setups).map(|text| (label, text)));
            continue;
        }
        let is_in = |setup: &Vec<(&str, Text)>, item: &str| {
            let mut same_fact = setup.iter().filter(|(other, _)| *other == label);
            same_fact.all(|(_, text)| text.words().split(", ").any(|own| own == item))
        };
        let items: Vec<_> = text
            .words()
            .split(", ")
            .filter(|item| setups.iter().all(|setup| is_in(setup, item)))
            .collect();
        let is_everywhere = setups
            .iter()
            .all(|setup| setup.iter().any(|(other, _)| *other == label));
        if is_everywhere && !items.is_empty() {
            shared.add(label, items.join(", "));
        }
    }
    shared
}

/// What all the set-ups that have this group say of it. Its name is in the first item.
fn shared_group(text: &Text, setups: &[Vec<(&str, Text)>]) -> Option<Text> {
    let (name, items) = text.words().split_once(": ")?;
    let namesakes = setups
        .iter()
        .flatten()
        .filter(|(label, _)| *label == "group");
    let namesakes: Vec<_> = namesakes
        .filter_map(|(_, other)| other.words().strip_prefix(name)?.strip_prefix(": "))
        .collect();
    let is_shared = |item: &&str| {
        namesakes
            .iter()
            .all(|other| other.split(", ").any(|own| own == *item))
    };
    Some(
        format!(
            "{name}: {}",
            items
                .split(", ")
                .filter(is_shared)
                .collect::<Vec<_>>()
                .join(", ")
        )
        .into(),
    )
}

/// When and where it was measured, for reports that are read elsewhere.
pub fn provenance(run: &Run) -> String {
    let environment = &run.total.environment;
    let mut text = format!("Measured by respbench {}", environment.respbench)
        .trim_end()
        .to_string();
    // Past the year 9999 there is no RFC 3339 form.
    if let Some(seconds @ 0.0..2.5e11) = run.total.started_at {
        text += &format!(
            " at {}",
            humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_secs_f64(seconds))
        );
    }
    let cores = if environment.cores > 0 {
        plural(environment.cores, "core")
    } else {
        String::new()
    };
    let mut machine = vec![
        environment.os.as_str(),
        environment.cpu.as_deref().unwrap_or_default(),
        &cores,
    ];
    machine.retain(|part| !part.is_empty());
    if !machine.is_empty() {
        text += &format!(" on {}", machine.join(", "));
    }
    text + if environment.local_server {
        ", which also ran the server."
    } else {
        "."
    }
}
