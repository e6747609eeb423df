//! Which client library sends the load. Giving any of these settings puts one in the engine's place.

use super::Heading::Clients as Library;
use super::{PlanBuilder, Setting, ValueType as Type, each, optional, set, unshown};
use crate::config::builder::{parse_command, random_seed};
use crate::plan::clients::{self, MAX_POOL, MAX_TASKS, on_or_off};
use crate::plan::setting::*;
use crate::plan::{Clients, Distribution, Plan, ReadFrom, units};

const DEFAULT_REQUESTS: u64 = 100_000;
const MAX_QUEUED: u64 = 1_000_000_000;
/// The engine's settings that follow from the tasks and the pool.
const SHAPE: &[SettingId] = &[CONNECTIONS, PIPELINE, WINDOW];

fn chosen(builder: &mut PlanBuilder) -> &mut Clients {
    builder.plan.clients.get_or_insert_default()
}

fn shown<T: ToString>(plan: &Plan, value: impl Fn(&Clients) -> T) -> Vec<String> {
    each(plan.clients.as_ref().map(value))
}

pub static SETTINGS: &[Setting] = &[
    Setting::new(
        Library,
        LIBRARY,
        Type::Other("NAME"),
        "fred, redis-rs (shared connections), redis-rs-bb8 (lent connections), \
         or raw for the same concurrency without a library [default: fred]",
        |builder, text| set(&mut chosen(builder).library, text.parse()?),
        |plan| shown(plan, |clients| clients.library),
    )
    .replaces(SHAPE),
    Setting::new(
        Library,
        TASKS,
        Type::Count,
        "Tokio tasks, each awaiting one command at a time [default: 100]",
        |builder, text| {
            set(
                &mut chosen(builder).tasks,
                units::positive(text, MAX_TASKS)? as u32,
            )
        },
        |plan| shown(plan, |clients| clients.tasks),
    )
    .replaces(SHAPE),
    Setting::new(
        Library,
        POOL,
        Type::Count,
        "Clients that the tasks share [default: 1]",
        |builder, text| {
            set(
                &mut chosen(builder).pool,
                units::positive(text, MAX_POOL)? as u32,
            )
        },
        |plan| shown(plan, |clients| clients.pool),
    )
    .replaces(SHAPE),
    Setting::new(
        Library,
        AUTO_PIPELINE,
        Type::Other("on|off"),
        "With off, each client has one command in flight, as it always has under bb8 [default: on]",
        |builder, text| set(&mut chosen(builder).auto_pipeline, units::switch(text)?),
        |plan| shown(plan, |clients| on_or_off(clients.auto_pipeline)),
    )
    .replaces(SHAPE),
    Setting::new(
        Library,
        MAX_FEED_COUNT,
        Type::Count,
        "fred only: flush a socket after this many commands at the latest [default: 200]",
        |builder, text| {
            set(
                &mut chosen(builder).max_feed_count,
                units::positive(text, MAX_QUEUED)?,
            )
        },
        |plan| shown(plan, |clients| clients.max_feed_count),
    ),
    Setting::new(
        Library,
        MAX_COMMAND_BUFFER,
        Type::Count,
        "fred only: fail commands with backpressure while this many are queued for a client \
         [default: 0, no limit]",
        |builder, text| {
            set(
                &mut chosen(builder).max_command_buffer,
                units::count(text)?.min(MAX_QUEUED),
            )
        },
        |plan| shown(plan, |clients| clients.max_command_buffer),
    ),
    Setting::new(
        Library,
        CHECKOUT_PING,
        Type::Switch,
        "bb8 only: send a PING at each checkout, as bb8 does unless told not to",
        |builder, text| set(&mut chosen(builder).checkout_ping, units::switch(text)?),
        |plan| shown(plan, |clients| clients.checkout_ping),
    ),
    Setting::new(
        Library,
        TRACE,
        Type::Other("stdout|otlp[=URL]"),
        "Export a span for each command; otlp goes to http://localhost:4318 unless told",
        |builder, text| set(&mut chosen(builder).trace, optional(text, str::parse)?),
        |plan| {
            each(
                plan.clients
                    .as_ref()
                    .and_then(|clients| clients.trace.as_ref()),
            )
        },
    ),
    Setting::new(
        Library,
        OWN_KEYS,
        Type::Switch,
        "Each task keeps to a key of its own, as in the default workload",
        |builder, text| set(&mut chosen(builder).own_keys, units::switch(text)?),
        |plan| shown(plan, |clients| clients.own_keys),
    )
    .hidden(),
    Setting::new(
        Library,
        USE_LIBRARY,
        Type::Switch,
        "Send the load through a client library, as respbench clients always does",
        |builder, text| {
            let library = units::switch(text)?.then(|| chosen(builder).clone());
            set(&mut builder.plan.clients, library)
        },
        unshown,
    )
    .hidden(),
];

/// Fills in the workload, the count and the connections that follow from using a library.
pub fn fill_in(builder: &mut PlanBuilder) -> Result<(), String> {
    let Some(mut clients) = builder.plan.clients.take() else {
        return Ok(());
    };
    let has_any = |names: &[SettingId]| names.iter().any(|name| builder.given.contains(name));
    let (load, workload) = (&mut builder.plan.load, &mut builder.plan.workload);

    let is_raw = clients.library == clients::Library::Raw;
    let (connections, pipeline) = if is_raw {
        clients.raw_shape()
    } else {
        (clients.pool, 1)
    };
    // A printed plan holds these too, so they are refused only if they disagree.
    if has_any(&[CONNECTIONS]) && load.connections != connections {
        return Err(
            "a client library's connections are set by --pool; leave out --connections".into(),
        );
    }
    if (has_any(&[PIPELINE]) && load.pipeline != pipeline) || (load.window && !is_raw) {
        return Err(
            "a client library pipelines what its --tasks send; leave out --pipeline and --window"
                .into(),
        );
    }
    (load.connections, load.pipeline, load.window) = (connections, pipeline, is_raw);
    if !has_any(&[REQUESTS, DURATION, RATE]) {
        load.requests = Some(DEFAULT_REQUESTS);
    }

    if builder.tests.len() > 1 && !is_raw {
        builder.tests.retain(|test| !test.is_inline());
    }
    if builder.tests.is_empty()
        && workload.operations.is_empty()
        && !has_any(&[SUBSCRIBERS, LISTEN, QUEUE])
    {
        let reads = builder.plan.target.read_from != ReadFrom::Primary;
        workload.operations.push(parse_command(if reads {
            "GET __key__"
        } else {
            "INCR __key__"
        })?);
        builder.prefill = builder.prefill.or(reads.then_some(true));
        clients.own_keys |= !has_any(&[KEYSPACE, KEYS, HIT_RATE, OWN_KEYS]);
        if !has_any(&[KEY_PREFIX]) {
            workload.keys.prefix = format!("task:{:x}:", builder.seed.unwrap_or_else(random_seed));
        }
    }
    if clients.own_keys {
        (workload.keys.count, workload.keys.distribution) =
            (clients.tasks.into(), Distribution::Sequential);
    }
    builder.plan.clients = Some(clients);
    Ok(())
}
