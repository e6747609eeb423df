//! What was run, against what, and on which machine.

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
pub fn is_embedded(run: &Run) -> bool {
    run.plan.target.embedded.is_some()
        || run
            .environment
            .server
            .as_ref()
            .is_some_and(|server| server.name == "respbench")
}

pub fn target(run: &Run) -> String {
    target_called(&run.plan.target.describe(), run)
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

fn target_called(name: &str, run: &Run) -> String {
    let target = &run.plan.target;
    let spawned = if target.spawn.is_some() && target.embedded.is_none() {
        "spawned "
    } else {
        ""
    };
    let mut words = vec![format!("{spawned}{name}")];
    if is_embedded(run) {
        words.push(match target.embedded {
            Some(Embedded::Null) => "which does no work, not a real Redis".into(),
            Some(Embedded::Store) => "not a real Redis".into(),
            None => "respbench's embedded server, not a real Redis".into(),
        });
    } else if let Some(server) = &run.environment.server {
        let version = server.version.as_deref().unwrap_or_default();
        words[0] += &format!(" ({})", format!("{} {version}", server.name).trim());
    }
    let nodes = target
        .spawn
        .as_ref()
        .map_or(0, |spawn| spawn.nodes as usize)
        .max(run.nodes.len());
    let (nodes, noun) = match target.spawn.as_ref().filter(|spawn| spawn.replicas > 0) {
        Some(spawn) => (spawn.nodes as usize, "primaries"),
        None => (nodes, "nodes"),
    };
    words.extend((nodes > 1).then(|| format!("{nodes} {noun}")));
    words.extend(drill::deployment(run));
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

fn connections(run: &Run) -> Vec<String> {
    let (load, environment) = (&run.plan.load, &run.environment);
    let connections = if environment.connections > 0 {
        environment.connections
    } else {
        load.connections
    };
    let mut words = vec![match &load.connections_profile {
        Some(profile) if run.has_failed() && connections < load.connections => {
            format!(
                "connections {}, of which it had at most {}",
                stages(profile),
                grouped(connections.into())
            )
        }
        Some(profile) => format!("connections {}", stages(profile)),
        None => plural(connections, "connection"),
    }];
    if run.plan.clients.is_none() && run.plan.groups.is_empty() {
        let kind = if load.window { "window" } else { "pipeline" };
        words.push(format!("{kind} {}", grouped(load.pipeline.into())));
        words.extend((!load.linger.is_zero()).then(|| format!("linger {}", load.linger)));
    }
    words
}

fn rate(run: &Run) -> Option<String> {
    let load = Some(&run.plan.load).filter(|_| !run.plan.workload.keeps_recorded_times())?;
    let rate = match (&load.rate_profile, load.own_part().of) {
        (None, _) => figures::throughput(Some(load.own_rate()?)),
        (Some(profile), 1) => stages(profile),
        (Some(profile), _) => format!("its share of {}", stages(profile)),
    };
    Some(format!("{rate}, {} arrivals", load.arrivals))
}

fn queue(run: &Run) -> Option<String> {
    let queue = run.plan.workload.queue?;
    let consumers = plural(
        run.plan.load.own_part().share(queue.consumers.into()),
        "consumer",
    );
    Some(format!(
        "one {}, {consumers}, {} of work for each job",
        queue.kind, queue.work
    ))
}

/// A named group in a line, with how its connections differ from the run's.
fn group(group: &Run, whole: &Run) -> String {
    let (plan, target, shared) = (&group.plan, &group.plan.target, &whole.plan.target);
    let names: Vec<_> = plan
        .workload
        .operations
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
        plan.clients
            .as_ref()
            .map(|clients| format!("through {}", clients.library)),
    );
    words.extend(connections(group));
    words.extend(
        rate(group)
            .filter(|_| {
                plan.load.rate_profile.is_some() || plan.load.arrivals != Arrivals::Constant
            })
            .or_else(|| Some(figures::throughput(Some(plan.load.own_rate()?)))),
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
    format!("{}: {}", group.name, words.join(", "))
}

fn load(run: &Run) -> String {
    let (load, environment) = (&run.plan.load, &run.environment);
    let mut words = connections(run);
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
    if load.warmup_until_settled {
        words.push("warmed up until settled".into());
        words.extend(
            run.warmup_seconds
                .map(|seconds| format!("which took {}", figures::seconds(seconds))),
        );
    } else if load.warmup > Span::ZERO {
        words.push(format!("{} of warm-up", load.warmup));
    }
    words.extend(load.idle.then(|| "idle".into()));
    words.extend(load.part.map(|part| format!("part {part}")));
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
fn data(run: &Run) -> String {
    let workload = &run.plan.workload;
    let uses = |placeholder: &str| workload.steps().any(|step| step.send.contains(placeholder));
    let mut words = dataset::setup(run);
    if ["__key__", "__next_key__", "__id__", "__rand_int__"]
        .into_iter()
        .any(uses)
        && workload.queue.is_none()
    {
        words.push(format!(
            "{} ({})",
            plural(workload.keys.count, "key"),
            workload.keys.distribution
        ));
    }
    let named = workload.keyspaces.iter();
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
    let fills = workload.prefill && workload.replay.is_none() && !workload.needs_vector_set();
    let has_own_sizes = |send: &str| {
        let mut named = workload.keyspaces.iter();
        named.any(|(name, keys)| keys.sizes.is_some() && send.contains(&format!(":{name}__")))
    };
    let mut others = workload.steps().filter(|step| !has_own_sizes(&step.send));
    if others.any(|step| fills || step.send.contains("__data__")) {
        words.push(values(&workload.sizes));
    }
    if let Contents::Compressible(factor) = workload.contents
        && (fills || uses("__data__"))
    {
        words.push(format!("compressible {} to 1", figures::speed(factor)));
    }
    words.extend(workload.prefill.then(|| "prefilled".into()));
    words.join(", ")
}

pub fn facts(run: &Run) -> Facts {
    facts_with_target(run, target(run))
}

fn facts_with_target(run: &Run, target: String) -> Facts {
    let mut facts = Facts::default();
    facts.add(
        "target",
        if is_embedded(run) {
            Tone::Caution
        } else {
            Tone::Plain
        }
        .of(target),
    );
    if !run.environment.library.is_empty() {
        let mut settings = run.environment.library.clone();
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
    facts.add("load", load(run));
    let faults: Vec<_> = run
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
    let server_cpus = run
        .plan
        .target
        .spawn
        .as_ref()
        .map_or(&[][..], |spawn| &spawn.cpus);
    let pinned = [
        ("generator", &run.plan.load.cpus[..]),
        ("server", server_cpus),
    ];
    let pinned: Vec<_> = pinned
        .iter()
        .filter(|(_, cpus)| !cpus.is_empty())
        .map(|(who, cpus)| format!("{who} on {}", list(cpus)))
        .collect();
    if !pinned.is_empty() {
        facts.add("cores", pinned.join(", "));
    }
    for own in &run.groups {
        facts.add("group", group(own, run));
    }
    if let Some(rate) = rate(run).filter(|_| run.plan.groups.is_empty()) {
        facts.add("rate", rate);
    }
    if let Some(replay) = replay::setup(run) {
        facts.add("replay", replay);
    }
    if let Some(queue) = queue(run) {
        facts.add("queue", queue);
    }
    let data = data(run);
    if !data.is_empty() {
        facts.add("data", data);
    }
    facts
}

/// Each target of an experiment's runs, and the rest of their setup where they all share it.
pub fn shared_facts(runs: &[&Run]) -> Facts {
    let setups = distinct(runs.iter().map(|run| match unvaried_command(run) {
        Some(command) => facts_with_target(run, target_called(&command, run)).0,
        None => facts(run).0,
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
    let environment = &run.environment;
    let mut text = format!("Measured by respbench {}", environment.respbench)
        .trim_end()
        .to_string();
    // Past the year 9999 there is no RFC 3339 form.
    if let Some(seconds @ 0.0..2.5e11) = run.started_at {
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
