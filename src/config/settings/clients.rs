//! The settings of client libraries. Giving any of them sends the load through a library rather than respbench's
//! engine.

use super::Heading::Clients as Library;
use super::{PlanBuilder, Setting, ValueType as Type, each, optional, set, unshown};
use crate::config::builder::{parse_command, random_seed};
use crate::error::Result;
use crate::plan::clients::{self, MAX_POOL, MAX_QUEUED, MAX_TASKS, on_or_off};
use crate::plan::setting::*;
use crate::plan::{Clients, Distribution, GroupPlan, ReadFrom, units};

const DEFAULT_REQUESTS: u64 = 100_000;
/// These settings are derived from the numbers of tasks and of pooled clients.
const SET_BY_POOL: &[SettingId] = &[CONNECTIONS, PIPELINE, WINDOW];

fn clients_mut(builder: &mut PlanBuilder) -> &mut Clients {
    builder.clients.get_or_insert_default()
}

fn shown<T: ToString>(group: &GroupPlan, value: impl Fn(&Clients) -> T) -> Vec<String> {
    each(group.generator.clients().map(value))
}

pub static SETTINGS: &[Setting] = &[
    Setting::new(
        Library,
        LIBRARY,
        Type::Other("NAME"),
        "fred, redis-rs (shared connections), redis-rs-bb8 (lent connections), \
         or raw for the same concurrency without a library [default: fred]",
        |builder, text| set(&mut clients_mut(builder).library, text.parse()?),
        |group| shown(group, |clients| clients.library),
    )
    .replaces(SET_BY_POOL),
    Setting::new(
        Library,
        TASKS,
        Type::Count,
        "Tokio tasks, each awaiting one command at a time [default: 100]",
        |builder, text| {
            let tasks = units::positive(text, MAX_TASKS)?;
            set(&mut clients_mut(builder).tasks, tasks as u32)
        },
        |group| shown(group, |clients| clients.tasks),
    )
    .replaces(SET_BY_POOL),
    Setting::new(
        Library,
        POOL,
        Type::Count,
        "Clients that the tasks share [default: 1]",
        |builder, text| {
            let pool = units::positive(text, MAX_POOL)?;
            set(&mut clients_mut(builder).pool, pool as u32)
        },
        |group| shown(group, |clients| clients.pool),
    )
    .replaces(SET_BY_POOL),
    Setting::new(
        Library,
        AUTO_PIPELINE,
        Type::Other("on|off"),
        "With off, each client has one command in flight, as it always has under bb8 [default: on]",
        |builder, text| {
            set(
                &mut clients_mut(builder).auto_pipeline,
                units::switch(text)?,
            )
        },
        |group| shown(group, |clients| on_or_off(clients.auto_pipeline)),
    )
    .replaces(SET_BY_POOL),
    Setting::new(
        Library,
        MAX_FEED_COUNT,
        Type::Count,
        "fred only: flush a socket after this many commands at the latest [default: 200]",
        |builder, text| {
            let count = units::positive(text, MAX_QUEUED)?;
            set(&mut clients_mut(builder).max_feed_count, count)
        },
        |group| shown(group, |clients| clients.max_feed_count),
    ),
    Setting::new(
        Library,
        MAX_COMMAND_BUFFER,
        Type::Count,
        "fred only: fail commands with backpressure while this many are queued for a client \
         [default: 0, no limit]",
        |builder, text| {
            let count = units::count(text)?.min(MAX_QUEUED);
            set(&mut clients_mut(builder).max_command_buffer, count)
        },
        |group| shown(group, |clients| clients.max_command_buffer),
    ),
    Setting::new(
        Library,
        CHECKOUT_PING,
        Type::Switch,
        "bb8 only: send a PING at each checkout, as bb8 does unless told not to",
        |builder, text| {
            set(
                &mut clients_mut(builder).checkout_ping,
                units::switch(text)?,
            )
        },
        |group| shown(group, |clients| clients.checkout_ping),
    ),
    Setting::new(
        Library,
        TRACE,
        Type::Other("stdout|otlp[=URL]"),
        "Export a span for each command; otlp goes to http://localhost:4318 unless told",
        |builder, text| set(&mut clients_mut(builder).trace, optional(text, str::parse)?),
        |group| {
            let clients = group.generator.clients();
            each(clients.and_then(|clients| clients.trace.as_ref()))
        },
    ),
    Setting::new(
        Library,
        OWN_KEYS,
        Type::Switch,
        "Each task keeps to a key of its own, as in the default workload",
        |builder, text| set(&mut clients_mut(builder).own_keys, units::switch(text)?),
        |group| shown(group, |clients| clients.own_keys),
    )
    .hidden(),
    Setting::new(
        Library,
        USE_LIBRARY,
        Type::Switch,
        "Send the load through a client library, as respbench clients always does",
        |builder, text| {
            let library = units::switch(text)?.then(|| clients_mut(builder).clone());
            set(&mut builder.clients, library)
        },
        unshown,
    )
    .hidden(),
];

/// Fills in the workload, the count and the connections that follow from using a library.
pub fn fill_in(builder: &mut PlanBuilder) -> Result<()> {
    let Some(mut clients) = builder.clients.take() else {
        return Ok(());
    };
    let has_any = |names: &[SettingId]| names.iter().any(|name| builder.given.contains(name));
    let (load, data) = (&mut builder.group.load, &mut builder.group.data);
    let is_raw = clients.library == clients::Library::Raw;
    let (connections, pipeline) = clients.shape();
    // Explicit values are kept, since a printed plan lists them. `Plan::validate` refuses them if they disagree
    // with the pool.
    if !has_any(&[CONNECTIONS]) {
        load.connections = connections;
    }
    if !has_any(&[PIPELINE]) {
        load.pipeline = pipeline;
    }
    load.window |= is_raw;
    // Connections in stages get no default count, so that the error is about the stages and not about the count.
    if !has_any(&[REQUESTS, DURATION, RATE]) && load.connections_profile.is_none() {
        load.requests = Some(DEFAULT_REQUESTS);
    }

    if builder.tests.len() > 1 && !is_raw {
        builder.tests.retain(|test| !test.is_inline());
    }
    if builder.tests.is_empty()
        && builder.templates.operations.is_empty()
        && !has_any(&[SUBSCRIBERS, LISTEN, QUEUE])
    {
        let reads = builder.plan.target.read_from != ReadFrom::Primary;
        let command = if reads { "GET __key__" } else { "INCR __key__" };
        builder.templates.operations.push(parse_command(command)?);
        if reads {
            builder.prefill.get_or_insert(true);
        }
        clients.own_keys |= !has_any(&[KEYSPACE, KEYS, HIT_RATE, OWN_KEYS]);
        if !has_any(&[KEY_PREFIX]) {
            data.keys.prefix = format!("task:{:x}:", builder.seed.unwrap_or_else(random_seed));
        }
    }
    if clients.own_keys {
        data.keys.count = clients.tasks.into();
        data.keys.distribution = Distribution::Sequential;
    }
    builder.clients = Some(clients);
    Ok(())
}
