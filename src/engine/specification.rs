//! Brings a server into the state that a benchmark specification asks for.

use std::collections::BTreeSet;

use super::prefill;
use super::set_up::LEAST_PATIENCE;
use super::side_commands::{self, destinations};
use crate::error::{Error, Result};
use crate::generator::GroupContext;
use crate::plan::units::grouped;
use crate::plan::{Plan, Specification, line};
use crate::results::{Code, Observer, Run, Warning};
use crate::system::{Interrupt, memory};
use crate::target::client::Client;
use crate::target::watch::info_fields;

/// Why it cannot run on this machine, before any server is started.
pub fn obstacle(plan: &Plan) -> Option<String> {
    let specification = plan.specification.as_ref()?;
    let lacks_memory = || {
        let copies = 1 + u64::from(plan.target.spawn.as_ref()?.replicas);
        let (needed, free) = (specification.memory.saturating_mul(copies), memory::free()?);
        (needed > free).then(|| {
            format!(
                "it asks for {} GiB of memory, and {} are free",
                needed.div_ceil(1 << 30),
                free >> 30
            )
        })
    };
    specification.obstacle.clone().or_else(lacks_memory)
}

fn connect(context: &GroupContext, node: usize) -> Result<Client> {
    context.connect(
        node,
        context.plan.load.timeout.max(LEAST_PATIENCE).as_duration(),
    )
}

/// The first of its commands that the server says it does not have.
fn missing_command(
    plan: &Plan,
    specification: &Specification,
    client: &mut Client,
) -> Result<Option<String>> {
    let loads = plan.loads().iter().chain(specification.preload.as_deref());
    let sent = loads
        .flat_map(|load| load.workload.steps())
        .map(|step| line::command_name(&step.send));
    let first = specification
        .commands
        .iter()
        .map(|words| String::from_utf8_lossy(&words[0]).to_uppercase());
    for name in sent.chain(first).collect::<BTreeSet<_>>() {
        if matches!(client.call(&["COMMAND", "INFO", &name])?.items(), [entry] if entry.items().is_empty())
        {
            return Ok(Some(format!("the server has no command {name}")));
        }
    }
    Ok(None)
}

/// Changes the settings of a server that is ours, and only compares those of another. Returns one that it lacks.
fn configure(
    context: &GroupContext,
    specification: &Specification,
    run: &mut Run,
) -> Result<Option<String>> {
    let mut differing = Vec::new();
    for node in context.topology().members() {
        let mut client = connect(context, node)?;
        for (name, value) in &specification.settings {
            if context.plan.target.spawn.is_some() {
                match client.call(&["CONFIG", "SET", name, value])?.error() {
                    // Every specification turns snapshots off, and some servers have none.
                    Some(_) if name == "save" && value.is_empty() => {}
                    Some(error) => {
                        return Ok(Some(format!(
                            "the server does not take the setting {name} ({error})"
                        )));
                    }
                    None => {}
                }
            } else if info_fields(&client.call(&["CONFIG", "GET", name])?).get(name) != Some(value)
            {
                differing.push(format!("{name} '{value}'"));
            }
        }
    }
    differing.sort();
    differing.dedup();
    if !differing.is_empty() {
        let message = format!(
            "The specification asks for {}, which the server does not show. Only a spawned server's settings are changed.",
            differing.join(", ")
        );
        run.warnings
            .push(Warning::new(Code::OtherSettings, message));
    }
    Ok(None)
}

fn count_keys(context: &GroupContext) -> Result<u64> {
    let count = |node| {
        Ok(connect(context, node)?
            .demand(&["DBSIZE"])?
            .integer()
            .unwrap_or(0) as u64)
    };
    context.topology().primaries().into_iter().map(count).sum()
}

/// The server must be empty. Returns why it cannot run this specification, if it cannot.
pub fn prepare(
    context: &GroupContext,
    run: &mut Run,
    interrupt: &Interrupt,
    observer: &mut dyn Observer,
) -> Result<Option<String>> {
    let Some(specification) = &context.plan.specification else {
        return Ok(None);
    };
    let first = context.topology().primaries()[0];
    if let Some(reason) =
        missing_command(&context.plan, specification, &mut connect(context, first)?)?
    {
        return Ok(Some(reason));
    }
    if let Some(reason) = configure(context, specification, run)? {
        return Ok(Some(reason));
    }
    if let Some(preload) = &specification.preload {
        let plan = Plan {
            target: context.plan.target.clone(),
            ..Plan::clone(preload)
        };
        let (record, _) = prefill::send(&plan, plan.load.requests, context, interrupt, observer)?;
        if let Some(ending) = record.ending() {
            return Err(Error::Failed(format!(
                "the preload of {} stopped: {ending}",
                run.name
            )));
        }
        if let Some((_, count, sample)) = record.timeline.groups[0].errors.iter().next() {
            return Err(Error::Failed(format!(
                "in the preload of {}, {} commands failed: {sample}",
                run.name,
                grouped(count)
            )));
        }
    }
    // Some files count what their preload writes, and not the few keys that their commands add.
    let preloaded = specification
        .preload
        .as_ref()
        .map(|_| count_keys(context))
        .transpose()?;
    let mut clients: Vec<_> = (0..context.topology().nodes.len()).map(|_| None).collect();
    for words in specification
        .commands
        .iter()
        .take_while(|_| interrupt.signal().is_none())
    {
        for node in destinations(context, words)? {
            let client = match &mut clients[node] {
                Some(client) => client,
                none => none.insert(connect(context, node)?),
            };
            side_commands::send(context, client, words).map_err(|cause| {
                Error::Failed(format!("the init_commands of {} failed: {cause}", run.name))
            })?;
        }
    }
    let found = count_keys(context)?;
    match specification
        .keys
        .filter(|&wanted| wanted != found && Some(wanted) != preloaded.filter(|_| found > wanted))
    {
        Some(wanted) => Err(Error::Failed(format!(
            "once loaded, the server holds {} keys, and {} expects {}",
            grouped(found),
            run.name,
            grouped(wanted)
        ))),
        None => {
            run.notes.extend((found > 0).then(|| {
                format!(
                    "Loaded {} {}.",
                    grouped(found),
                    if found == 1 { "key" } else { "keys" }
                )
            }));
            Ok(None)
        }
    }
}
