//! Describes what was run, against which target, and on which machine.

use std::borrow::Cow;
use std::time::{Duration, UNIX_EPOCH};

use super::{dataset, drill, network, pairs, replay};
use crate::plan::units::{cpu_ranges, grouped};
use crate::plan::{
    Arrivals, Contents, Embedded, GroupPlan, Profile, Protocol, ReadFrom, Replies, Schedule, Sizes,
    Span,
};
use crate::report::document::{Facts, Tone};
use crate::report::figures::{self, plural};
use crate::results::{Measured, Run};

/// Whether the target is respbench's own server, started by `--embedded` or by `respbench serve`.
pub fn is_embedded(measured: Measured) -> bool {
    let server = measured.environment.server.as_ref();
    measured.plan.target.embedded.is_some() || server.is_some_and(|it| it.name == "respbench")
}

pub fn target(measured: Measured) -> String {
    target_with_name(&measured.plan.target.describe(), measured)
}

fn target_with_name(name: &str, measured: Measured) -> String {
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
        words[0] += &format!(" ({})", server.title());
    }
    let (nodes, noun) = match &target.spawn {
        Some(spawn) if spawn.replicas > 0 => (spawn.nodes as usize, "primaries"),
        Some(spawn) => (measured.nodes.len().max(spawn.nodes as usize), "nodes"),
        None => (measured.nodes.len(), "nodes"),
    };
    if nodes > 1 {
        words.push(format!("{nodes} {noun}"));
    }
    words.extend(drill::deployment(measured));
    if target.read_from != ReadFrom::Primary {
        words.push(format!("reads from {}", target.read_from));
    }
    if target.protocol == Protocol::Resp3 {
        words.push("RESP3".into());
    }
    if target.tls.is_some() {
        words.push("TLS".into());
    }
    if target.database() != 0 {
        words.push(format!("database {}", target.database()));
    }
    words.join(", ")
}

/// Describes the first few stages of a profile, as in `100 for 1s then 100..500 for 5s`.
fn stages(profile: &Profile) -> String {
    const MAX_SHOWN: usize = 4;
    let level = |level: f64| {
        if level.fract() == 0.0 {
            grouped(level as u64)
        } else {
            level.to_string()
        }
    };
    let mut words = Vec::new();
    for stage in profile.stages().iter().take(MAX_SHOWN) {
        let mut levels = level(stage.from);
        if stage.to != stage.from {
            levels += &format!("..{}", level(stage.to));
        }
        words.push(format!("{levels} for {}", stage.length));
    }
    let more = profile.stages().len().saturating_sub(MAX_SHOWN);
    if more > 0 {
        words.push(plural(more as u64, "more stage"));
    }
    words.join(" then ")
}

fn connections(measured: Measured) -> Vec<String> {
    let load = measured.load();
    let connections = match measured.environment.connections {
        0 => load.connections,
        opened => opened,
    };
    let mut words = vec![match &load.connections_profile {
        Some(profile)
            if (measured.has_failed() || measured.refused_connections() > 0)
                && connections < load.connections =>
        {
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
        if !load.linger.is_zero() {
            words.push(format!("linger {}", load.linger));
        }
    }
    words
}

fn rate(measured: Measured) -> Option<String> {
    let Schedule::Rate(rate) = &measured.group?.schedule else {
        return None;
    };
    let level = match (&rate.profile, measured.plan.local_part().of) {
        (None, _) => figures::throughput(measured.local_rate()),
        (Some(profile), 1) => stages(profile),
        (Some(profile), _) => format!("its share of {}", stages(profile)),
    };
    Some(format!("{level}, {} arrivals", rate.arrivals))
}

fn queue(measured: Measured) -> Option<String> {
    let queue = measured.group?.queue()?;
    let consumers = plural(
        measured.plan.local_part().share(queue.consumers.into()),
        "consumer",
    );
    Some(format!(
        "one {}, {consumers}, {} of work for each job",
        queue.kind, queue.work
    ))
}

/// Describes a named group in one line, including how its connections differ from those of the run's target.
fn group_line(group: Measured, plan: &GroupPlan) -> String {
    let operations = plan.operations();
    let names: Vec<_> = operations.iter().map(|it| it.name.as_str()).collect();
    let commands = match names.len() {
        _ if group.is_idle() => "idle".into(),
        ..=3 => names.join(" and "),
        count => plural(count as u64, "command"),
    };
    let mut words = vec![queue(group).or(replay::setup(group)).unwrap_or(commands)];
    if let Some(clients) = group.clients() {
        words.push(format!("through {}", clients.library));
    }
    words.extend(connections(group));
    let is_steady =
        plan.schedule.profile().is_none() && plan.schedule.arrivals() == Arrivals::Constant;
    if !is_steady && let Some(rate) = rate(group) {
        words.push(rate);
    } else if let Some(rate) = group.local_rate() {
        words.push(figures::throughput(Some(rate)));
    }
    if !group.is_idle() {
        words.extend(data(group));
    }
    let target = &plan.target;
    let run_target = &plan.plan.target;
    if target.database() != run_target.database() {
        words.push(format!("database {}", target.database()));
    }
    if target.user != run_target.user
        && let Some(user) = &target.user
    {
        words.push(format!("user {user}"));
    }
    if target.read_from != run_target.read_from {
        words.push(format!("reads from {}", target.read_from));
    }
    format!("{}: {}", group.name(), words.join(", "))
}

fn load(measured: Measured) -> String {
    let load = measured.load();
    let environment = &measured.environment;
    let mut words = connections(measured);
    if environment.threads > 0 {
        let threads = plural(environment.threads, "thread");
        words.push(format!("{threads} ({})", environment.io));
    }
    if environment.unoptimised {
        words.push("slow debug build".into());
    }
    if load.replies != Replies::Header {
        words.push(format!("replies {}", load.replies));
    }
    if let Some(count) = load.reconnect_every {
        words.push(format!("reconnecting every {}", grouped(count)));
    }
    if measured.plan.warmup.until_settled {
        words.push("warmed up until settled".into());
        if let Some(seconds) = measured.warmup_seconds {
            words.push(format!("which took {}", figures::seconds(seconds)));
        }
    } else if measured.plan.warmup.time > Span::ZERO {
        words.push(format!("{} of warm-up", measured.plan.warmup.time));
    }
    if measured.is_idle() {
        words.push("idle".into());
    }
    if let Some(part) = measured.plan.part {
        words.push(format!("part {part}"));
    }
    words.join(", ")
}

fn value_sizes(sizes: &Sizes) -> String {
    let size = |bytes| figures::bytes(bytes as f64);
    match (sizes, sizes.bounds()) {
        (Sizes::Fixed(bytes), _) => format!("values of {}", size(*bytes)),
        (_, (low, high)) => format!("values of {} to {}", size(low), size(high)),
    }
}

/// Describes the keys and values, leaving out settings that no command uses.
fn data(measured: Measured) -> Vec<String> {
    let Some(group) = measured.group else {
        return Vec::new();
    };
    let uses = |placeholder: &str| group.steps().any(|step| step.send.contains(placeholder));
    let mut words = dataset::setup(measured);
    let key_placeholders = ["__key__", "__next_key__", "__id__", "__rand_int__"];
    if key_placeholders.into_iter().any(uses) && group.queue().is_none() {
        let keys = &group.data.keys;
        words.push(format!(
            "{} ({})",
            plural(keys.count, "key"),
            keys.distribution
        ));
    }
    for (name, keys) in &group.data.keyspaces {
        let mut details = keys.distribution.to_string();
        if let Some(sizes) = &keys.sizes {
            details += &format!(", {}", value_sizes(sizes));
        }
        words.push(format!("{} {name} keys ({details})", grouped(keys.count)));
    }
    let prefills_values = group.prefills() && group.replay().is_none() && !group.needs_vector_set();
    let uses_keyspace_sizes = |send: &str| {
        let mut named = group.data.keyspaces.iter();
        named.any(|(name, keys)| keys.sizes.is_some() && send.contains(&format!(":{name}__")))
    };
    let mut others = group
        .steps()
        .filter(|step| !uses_keyspace_sizes(&step.send));
    if others.any(|step| prefills_values || step.send.contains("__data__")) {
        words.push(value_sizes(&group.data.sizes));
    }
    if let Contents::Compressible(factor) = group.data.contents
        && (prefills_values || uses("__data__"))
    {
        words.push(format!("compressible {} to 1", figures::speed(factor)));
    }
    if group.prefills() {
        words.push("prefilled".into());
    }
    words
}

/// The lines at the top of a report that say what was run.
pub fn facts(measured: Measured) -> Facts {
    facts_with_target_name(measured, &measured.plan.target.describe())
}

pub fn facts_with_target_name(measured: Measured, target_name: &str) -> Facts {
    let mut facts = Facts::default();
    let tone = if is_embedded(measured) {
        Tone::Caution
    } else {
        Tone::Plain
    };
    facts.add("target", tone.of(target_with_name(target_name, measured)));
    if !measured.environment.library.is_empty() {
        let mut settings = measured.environment.library.clone();
        let name = settings.remove("library").unwrap_or_default();
        let library = match settings.remove("version") {
            Some(version) if version.starts_with(&name) => version,
            Some(version) if version.contains(' ') => format!("{name} ({version})"),
            Some(version) => format!("{name} {version}"),
            None => name,
        };
        facts.add("library", library);
        facts.add("settings", pairs(&settings));
    }
    facts.add_phrases("network", network::setup(measured.plan));
    facts.add("load", load(measured));
    let faults = measured.plan.drill.faults.iter();
    let faults = faults.map(|fault| format!("{} at {}", fault.title(), fault.at));
    facts.add_phrases("faults", faults);
    facts.add_phrases("cores", pinned_cores(measured));
    for (group, plan) in measured.named_groups().zip(measured.plan.group_plans()) {
        facts.add("group", group_line(group, &plan));
    }
    facts.add_phrases("rate", rate(measured));
    facts.add_phrases("replay", replay::setup(measured));
    facts.add_phrases("queue", queue(measured));
    facts.add_phrases("data", data(measured));
    facts
}

fn pinned_cores(measured: Measured) -> Vec<String> {
    let mut words = Vec::new();
    let mut add = |process: &str, cpus: &[usize]| {
        if !cpus.is_empty() {
            words.push(format!("{process} on {}", cpu_ranges(cpus)));
        }
    };
    add("generator", &measured.load().cpus);
    if let Some(spawn) = &measured.plan.target.spawn {
        add("server", &spawn.cpus);
    }
    words
}

/// A sentence that says when and on which machine the run was measured, for reports that are read elsewhere.
pub fn provenance(run: &Run) -> String {
    let environment = &run.total.environment;
    let mut text = format!("Measured by respbench {}", environment.respbench)
        .trim_end()
        .to_string();
    // Past the year 9999 there is no RFC 3339 form.
    if let Some(seconds @ 0.0..2.5e11) = run.total.started_at {
        let start = UNIX_EPOCH + Duration::from_secs_f64(seconds);
        text += &format!(" at {}", humantime::format_rfc3339_seconds(start));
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
    let settings = [
        ("governor", &environment.governor),
        ("turbo", &environment.turbo),
        ("huge pages", &environment.huge_pages),
        ("address randomisation", &environment.address_randomisation),
    ];
    let describe = |(name, value): (&str, &Option<String>)| {
        Some(format!("{name} {}", value.as_ref()?.replace(", ", " and ")))
    };
    let settings: Vec<_> = settings.into_iter().filter_map(describe).collect();
    if !settings.is_empty() {
        text += &format!(" ({})", settings.join(", "));
    }
    if environment.local_server {
        text += ", which also ran the server";
    }
    text + "."
}
