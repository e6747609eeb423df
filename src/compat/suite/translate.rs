//! Turns a specification from Redis's benchmark suite into a plan for the target that the user named.

use std::ffi::OsString;
use std::sync::Arc;

use super::file::{SpecificationBody, SpecificationFile, Tool};
use super::listeners;
use crate::compat::memtier::{MemtierOptions, Requests};
use crate::config::suite::SuiteContext;
use crate::engine;
use crate::error::{Result, usage};
use crate::experiment::sides::number_duplicates;
use crate::plan::load::DEFAULT_DURATION;
use crate::plan::setting::{CLUSTER, SPAWN};
use crate::plan::{
    Group, Layout, Load, Plan, Preload, Prepare, Protocol, Span, Specification, Step, Target, line,
};
use crate::traffic::reconfigures;

const MEMTIER: &str = "memtier_benchmark";
/// When durations are scaled down, a client that outlasted the shortest one by at least this much still does.
const MIN_EXTRA_DURATION: Span = Span::millis(500);
/// A specification may not change a server setting whose name contains one of these words.
const SENSITIVE_SETTINGS: &str = "pass auth user acl dir file bind port tls socket protected enable- module announce replicaof slaveof";
/// A preload is not measured, so it keeps this many commands in flight, or about this many bytes if that is less.
const PRELOAD_COMMANDS: u64 = 8192;
const PRELOAD_BYTES: u64 = 16 << 20;

fn options(tool: &Tool, target: &Target) -> Result<MemtierOptions> {
    if tool.name != MEMTIER {
        return Err(usage!("it needs the program {}", tool.name));
    }
    let words: Vec<_> = tool.words()?.into_iter().map(OsString::from).collect();
    let refuse = |cause| usage!("its {MEMTIER}: {cause}");
    let mut options = MemtierOptions::parse(&words).map_err(refuse)?;
    if options.monitor_input.is_some() || options.data_import.is_some() {
        return Err(usage!(
            "it reads another file, with --monitor-input or --data-import"
        ));
    }
    options.target.layout = target.layout.clone();
    // Check the flags now, because `preload` does arithmetic with them before it makes a plan.
    options.refuse_contradictions().map_err(refuse)?;
    Ok(options)
}

/// Returns the group that a memtier_benchmark client becomes on the user's target. Of the client's connection flags,
/// only the protocol is kept.
fn client_group(options: &MemtierOptions, base: &Plan) -> Result<Group> {
    let given = &base.groups[0];
    let mut plan = options
        .plan(given.data.seed)
        .map_err(|cause| usage!("its {MEMTIER}: {cause}"))?;
    let group = plan.groups.remove(0);
    let mut login = base.target.login();
    if plan.target.protocol == Protocol::Resp3 {
        login.protocol = Protocol::Resp3;
    }
    let mut names: Vec<_> = group
        .operations()
        .iter()
        .map(|operation| operation.name.as_str())
        .collect();
    names.dedup();
    Ok(Group {
        name: names[..names.len().min(3)].join(", "),
        login: Some(login),
        load: Load {
            threads: given.load.threads,
            cpus: given.load.cpus.clone(),
            io: given.load.io,
            timeout: given.load.timeout,
            counts_by_connection: false,
            ..group.load
        },
        requirements: given.requirements.clone(),
        ..group
    })
}

fn preload(tool: &Tool, keys: Option<u64>, base: &Plan) -> Result<Group> {
    let mut options = options(tool, &base.target)?;
    if let Some(enough) = options.requests_to_fill() {
        // Some files leave out -n, yet expect more keys than its default would write.
        let stops_short = options.requests.is_none()
            && keys
                > options
                    .requests_per_connection()
                    .map(|each| each * options.connections());
        let requests = match options.requests_per_connection() {
            Some(given) if !stops_short => given.min(enough),
            _ => enough,
        };
        options.requests = Some(Requests::Each(requests));
        options.test_time = None;
    }
    let mut group = Group {
        requirements: Vec::new(),
        ..client_group(&options, base)?
    };
    let length = |step: &Step| {
        step.send.len() as u64
            + group.data.sizes.mean() * step.send.matches("__data__").count() as u64
    };
    let longest = group.steps().map(length).max();
    let load = &mut group.load;
    if load.requests.is_some() && !group.schedule.is_paced() {
        let fitting = PRELOAD_COMMANDS.min(PRELOAD_BYTES / longest.unwrap_or(1))
            / u64::from(load.connections);
        load.pipeline = load.pipeline.max(fitting as u32);
        load.window = true;
    }
    Ok(group)
}

/// Fits the target to the specification's topologies. Most specifications allow a single server, and run on any target.
/// For the others, a spawned server gets the first topology's primaries or replicas.
fn apply_topology(topologies: &[String], target: &mut Target) -> Result<()> {
    if topologies.is_empty() || topologies.iter().any(|name| name == "oss-standalone") {
        return Ok(());
    }
    let number_before = |word: &str| {
        let (start, _) = topologies[0].split_once(word)?;
        start.rsplit('-').next()?.parse::<u32>().ok()
    };
    match (
        &mut target.spawn,
        number_before("-primaries"),
        number_before("-replicas"),
    ) {
        (_, Some(_), _) if target.layout == Layout::Cluster => {}
        (Some(spawn), Some(nodes), _) if target.layout == Layout::Single => {
            spawn.nodes = nodes;
            target.layout = Layout::Cluster;
        }
        (_, Some(_), _) => return Err(usage!("it is for a cluster; add {CLUSTER}")),
        (Some(spawn), _, Some(replicas)) => spawn.replicas = spawn.replicas.max(replicas),
        _ => {}
    }
    Ok(())
}

/// Scales the clients' durations to the length that the user asked for. A client that outlasted another still does,
/// since it may have to release one that blocks.
fn scale_durations(clients: &mut [Group], run: SuiteContext) {
    let shortest = clients
        .iter()
        .filter_map(|client| client.load.duration)
        .min();
    let wanted = match (run.base.groups[0].load.duration, &*clients) {
        // An experiment chooses the length of the runs itself when there is only one group.
        (None, [only]) if run.is_experiment && only.profiles().next().is_none() => None,
        (None, _) if run.is_experiment => Some(DEFAULT_DURATION),
        (given, _) => given.or(shortest),
    };
    for load in clients.iter_mut().map(|client| &mut client.load) {
        let longer_by = load
            .duration
            .zip(shortest)
            .map_or(Span::ZERO, |(duration, shortest)| duration - shortest);
        let scaled = |wanted: Span| {
            Span::from(
                longer_by.as_seconds() * wanted.as_seconds()
                    / shortest.unwrap_or(wanted).as_seconds(),
            )
        };
        load.duration =
            wanted.map(|wanted| wanted + scaled(wanted).max(longer_by.min(MIN_EXTRA_DURATION)));
    }
}

/// Returns the plan in which these clients run at the same time. A lone client is not shown as a group.
fn concurrent_plan(mut clients: Vec<Group>, base: &Plan) -> Plan {
    let mut plan = base.clone();
    if let [only] = &mut clients[..] {
        only.name.clear();
        if let Some(login) = only.login.take() {
            plan.target = plan.target.with_login(&login);
        }
        plan.groups = clients;
        return plan;
    }
    let names = number_duplicates(clients.iter().map(|group| group.name.clone()));
    for (group, name) in clients.iter_mut().zip(names) {
        group.name = name;
    }
    let outer = Group {
        load: base.groups[0].load.clone(),
        ..Group::default()
    };
    plan.name_groups(clients, &outer);
    plan
}

/// Refuses settings and commands with which a specification could change a server's access, network or files.
fn check_harmless(
    plan: &Plan,
    settings: &[(String, String)],
    preload: Option<&Group>,
    commands: &[Vec<Vec<u8>>],
) -> Result<()> {
    let is_sensitive = |name: &str| {
        SENSITIVE_SETTINGS
            .split(' ')
            .any(|part| name.to_lowercase().contains(part))
    };
    if let Some((name, _)) = settings.iter().find(|(name, _)| is_sensitive(name)) {
        return Err(usage!(
            "it sets {name}, and a file has no say in a server's access, network or files"
        ));
    }
    let sent = plan
        .groups
        .iter()
        .chain(preload)
        .flat_map(Group::steps)
        .filter_map(|step| line::literal_words(&step.send).ok());
    let is_allowed = |words: &[Vec<u8>]| {
        let lower: Vec<_> = words
            .iter()
            .map(|word| String::from_utf8_lossy(word).to_lowercase())
            .collect();
        let is_spawned = plan.target.spawn.is_some();
        match (lower[0].as_str(), lower.get(1).map_or("", String::as_str)) {
            ("select", _) => is_spawned,
            ("acl", "cat" | "list" | "users" | "getuser" | "dryrun") => true,
            ("client", "kill") | ("flushall" | "flushdb", _) => is_spawned,
            ("config", "set") => {
                is_spawned
                    && !lower[2..]
                        .iter()
                        .any(|word| is_sensitive(word) || word.contains("__"))
            }
            _ => !reconfigures(words),
        }
    };
    match sent
        .chain(commands.iter().cloned())
        .find(|words| !is_allowed(words))
    {
        Some(words) => Err(usage!(
            "it sends {}, which may change the server or reach beyond it",
            words[0].to_ascii_uppercase().escape_ascii()
        )),
        None => Ok(()),
    }
}

fn runnable_plan(name: &str, contents: &SpecificationBody, run: SuiteContext) -> Result<Plan> {
    let mut base = run.base.clone();
    if contents.has_dataset {
        return Err(usage!(
            "it needs a snapshot that would have to be downloaded"
        ));
    } else if base.target.protocol == Protocol::Memcache {
        return Err(usage!("it is for a RESP server; name one, or use {SPAWN}"));
    }
    apply_topology(&contents.topologies, &mut base.target)?;
    let client = |tool: &Tool| match tool.name.as_str() {
        "bcast-listener" => listeners::tracking(tool, &base),
        "pubsub-sub-bench" => listeners::subscribing(tool, &base),
        _ => Ok(vec![client_group(&options(tool, &base.target)?, &base)?]),
    };
    let mut clients = contents
        .clients
        .iter()
        .map(client)
        .collect::<Result<Vec<_>>>()?
        .concat();
    scale_durations(&mut clients, run);
    if clients.is_empty() {
        return Err(usage!("it has no clientconfig"));
    }
    let mut plan = concurrent_plan(clients, &base);
    plan.name = name.into();
    // A setting on the spawned server's command line is what the user is testing, so it overrides the specification's.
    let is_given = |name: &str| {
        base.target.spawn.iter().any(|spawn| {
            spawn
                .command
                .split_whitespace()
                .any(|word| word.strip_prefix("--") == Some(name))
        })
    };
    let is_full_length = run.base.groups[0].load.duration.is_none() && !run.is_experiment;
    let settings = contents.settings.iter().filter(|(name, _)| !is_given(name));
    let settings: Vec<_> = settings.cloned().collect();
    let preload = contents
        .preload
        .as_ref()
        .map(|tool| preload(tool, contents.keys, &base))
        .transpose()?;
    check_harmless(&plan, &settings, preload.as_ref(), &contents.commands)?;
    engine::check(&plan, run.inputs)?;
    plan.prepare.add(Prepare::RequireCommands);
    plan.prepare.add(Prepare::Configure(settings));
    if let Some(preload) = preload {
        let alone = base.group(0).plan_for("preload", preload.clone());
        engine::check(&alone, run.inputs)?;
        let Group {
            load,
            schedule,
            source,
            data,
            ..
        } = preload;
        plan.prepare.add(Prepare::Preload(Box::new(Preload {
            load,
            schedule,
            source,
            data,
        })));
    }
    plan.prepare
        .add(Prepare::InitCommands(Arc::new(contents.commands.clone())));
    plan.prepare.add(Prepare::CountKeys {
        expected: contents.keys,
    });
    // A short run that loads nothing has no time to fill much memory.
    let fills_memory = contents.preload.is_some() || is_full_length;
    plan.specification = Some(Specification {
        memory: if fills_memory { contents.memory } else { 0 },
        obstacle: None,
    });
    Ok(plan)
}

/// Returns the specification's plan. If the specification cannot run, the plan only records why.
pub fn plan(file: &SpecificationFile, run: SuiteContext) -> Plan {
    let contents = file.contents.as_ref().map_err(Clone::clone);
    contents
        .and_then(|contents| runnable_plan(&file.name, contents, run))
        .unwrap_or_else(|reason| Plan {
            name: file.name.clone(),
            target: run.base.target.clone(),
            title: run.base.title.clone(),
            specification: Some(Specification {
                obstacle: Some(reason.to_string()),
                ..Specification::default()
            }),
            ..Plan::default()
        })
}

#[cfg(test)]
mod tests {
    use super::super::file;
    use super::*;

    fn obstacle_of_preload(arguments: &str) -> Option<String> {
        let source = format!(
            "dbconfig: {{check: {{keyspacelen: 9}}, preload_tool: {{tool: {MEMTIER}, arguments: {arguments}}}}}\n\
             clientconfig: {{tool: {MEMTIER}, arguments: -c 1}}"
        );
        let run = SuiteContext {
            base: &Plan::default(),
            is_experiment: false,
            inputs: &engine::Inputs::default(),
        };
        let file = file::parse(&source, "file").unwrap();
        plan(&file, run).specification.unwrap().obstacle
    }

    #[test]
    fn a_preload_whose_flags_contradict_each_other_says_so() {
        let filling = "--ratio=1:0 --key-pattern=P:P";
        assert_eq!(obstacle_of_preload(filling), None);
        for (flags, cause) in [
            ("--key-minimum 9 --key-maximum 1", "is above --key-maximum"),
            ("-t 1000 -c 1000000", "1,000,000 connections"),
            (
                "--test-time 1 --key-maximum 1000000000000000000",
                "10^12 requests",
            ),
        ] {
            let obstacle = obstacle_of_preload(&format!("{filling} {flags}")).unwrap();
            assert!(obstacle.contains(cause), "{obstacle}");
        }
    }
}
