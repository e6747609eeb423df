//! What is sent: commands, their keys and their values.

use std::path::Path;

use super::Heading::{Data, Workload};
use super::{
    Arity, PlanBuilder, Setting, ValueType as Type, each, literal_command, nonempty, one, optional,
    push, set, unshown,
};
use crate::config::builder::{Lua, parse_command};
use crate::config::text;
use crate::plan::keys::MAX_KEYS;
use crate::plan::setting::*;
use crate::plan::sizes::MAX_WEIGHT;
use crate::plan::{Event, Operation, builtin, units};

/// The settings that new commands in a later layer cancel, including the name of the old ones.
pub(super) const REPLACED_BY_COMMANDS: &[SettingId] = &[
    QUEUE,
    REPLAY,
    TESTS,
    COMMAND,
    WEIGHT,
    COMMAND_NAME,
    RETRY_ABORTED,
    SCRIPT,
    SCRIPT_KEY,
    SCRIPT_ARG,
    BUILTIN,
    NAME,
];

pub static SETTINGS: &[Setting] = &[
    Setting::new(
        Workload,
        NAME,
        Type::Text,
        "What to call the run in reports [default: its commands]",
        |builder, text| set(&mut builder.plan.name, nonempty(text)?.into()),
        |plan| each(Some(&plan.name).filter(|name| !name.is_empty())),
    ),
    Setting::new(
        Workload,
        TESTS,
        Type::Other("LIST"),
        "Built-in tests, one run each: ping, set, get, incr, lpush, rpush, lpop, rpop, sadd, hset, spop, \
         zadd, zpopmin, lrange, mset, mget, xadd or all of those; vadd and vsim [default: set, then get on prefilled keys]",
        tests,
        unshown,
    )
    .short('t')
    .aliases(&["test"])
    .arity(Arity::Repeated)
    .replaces(REPLACED_BY_COMMANDS),
    Setting::new(
        Workload,
        COMMAND,
        Type::Command,
        "A command such as 'SET __key__ __data__', or a sequence joined by ' ; '; repeat it for a mix",
        |builder, text| builder.add(parse_command(text)?),
        unshown,
    )
    .aliases(&["commands"])
    .arity(Arity::Repeated)
    .replaces(REPLACED_BY_COMMANDS),
    Setting::new(
        Workload,
        SCRIPT,
        Type::File,
        "A Lua script to run by EVALSHA, alone or in the mix",
        script,
        unshown,
    )
    .arity(Arity::Repeated)
    .replaces(REPLACED_BY_COMMANDS),
    Setting::new(
        Workload,
        SCRIPT_KEY,
        Type::Other("KEY"),
        "One of the KEYS of the --script before it, such as __key__",
        |builder, text| builder.edit_script(|lua| lua.keys.push(text.into())),
        unshown,
    )
    .arity(Arity::Modifier),
    Setting::new(
        Workload,
        SCRIPT_ARG,
        Type::Text,
        "One of the ARGV of the --script before it",
        |builder, text| builder.edit_script(|lua| lua.arguments.push(text.into())),
        unshown,
    )
    .arity(Arity::Modifier),
    Setting::new(
        Workload,
        WEIGHT,
        Type::Count,
        "The share in the mix of the --command or --script before it [default: 1]",
        |builder, text| set(&mut builder.last_operation()?.weight, weight(text)?),
        unshown,
    )
    .arity(Arity::Modifier),
    Setting::new(
        Workload,
        COMMAND_NAME,
        Type::Text,
        "What to call the --command or --script before it",
        |builder, text| set(&mut builder.last_operation()?.name, nonempty(text)?.into()),
        unshown,
    )
    .arity(Arity::Modifier),
    Setting::new(
        Workload,
        RETRY_ABORTED,
        Type::Switch,
        "Start the --command before it again when EXEC finds a watched key changed",
        |builder, text| set(&mut builder.last_operation()?.retry_aborted, units::switch(text)?),
        unshown,
    )
    .arity(Arity::Modifier),
    Setting::new(
        Workload,
        BUILTIN,
        Type::Switch,
        "Treat the commands as a built-in test, which a server that lacks them may skip",
        |builder, text| set(&mut builder.plan.workload.builtin, units::switch(text)?),
        |plan| one(plan.workload.builtin),
    )
    .hidden(),
    Setting::new(
        Workload,
        ORDER,
        Type::Other("ORDER"),
        "How a mix takes turns: random, or cycle in the order given [default: random]",
        |builder, text| set(&mut builder.plan.workload.order, text.parse()?),
        |plan| one(plan.workload.order),
    ),
    Setting::new(
        Workload,
        FUNCTION,
        Type::File,
        "Load this function library first, for a --command 'FCALL ...'",
        |builder, path| push(&mut builder.plan.workload.functions, text::read_source(Path::new(path))?),
        unshown,
    )
    .arity(Arity::Repeated)
    .replaces(&[FUNCTION_SOURCE]),
    Setting::new(
        Workload,
        FUNCTION_SOURCE,
        Type::Other("LUA"),
        "The same, with the library's text",
        |builder, text| nonempty(text).map(|_| builder.plan.workload.functions.push(text.into())),
        |plan| each(&plan.workload.functions),
    )
    .arity(Arity::Repeated)
    .replaces(&[FUNCTION])
    .hidden(),
    Setting::new(
        Workload,
        FLUSH,
        Type::Switch,
        "Delete all data before the first run; nothing is deleted without this",
        |builder, text| set(&mut builder.plan.workload.flush, units::switch(text)?),
        |plan| one(plan.workload.flush),
    ),
    Setting::new(
        Workload,
        SETUP,
        Type::Command,
        "Send this before the first run, or each trial; repeat it for more",
        |builder, text| push(&mut builder.plan.workload.setup, literal_command(text)?),
        |plan| each(&plan.workload.setup),
    )
    .aliases(&["set-up"])
    .arity(Arity::Repeated),
    Setting::new(
        Workload,
        AT,
        Type::TimedCommand,
        "Send a command during the run and mark it on the timeline, as in 2s:BGSAVE or 'every 5s:BGSAVE'",
        |builder, text| push(&mut builder.plan.workload.events, event(text)?),
        |plan| each(&plan.workload.events),
    )
    .arity(Arity::Repeated),
    Setting::new(
        Workload,
        VERIFY,
        Type::Switch,
        "Check that each value read was written for that key, and that counters rise",
        |builder, text| set(&mut builder.plan.workload.verify, units::switch(text)?),
        |plan| one(plan.workload.verify),
    ),
    Setting::new(
        Data,
        KEYSPACE,
        Type::Count,
        "How many key ids there are; 1 is one hot key [default: 100,000]",
        |builder, text| set(&mut builder.plan.workload.keys.count, units::positive(text, MAX_KEYS)?),
        |plan| one(plan.workload.keys.count),
    )
    .short('r'),
    Setting::new(
        Data,
        KEYS,
        Type::Other("DISTRIBUTION"),
        "uniform, sequential, zipf[:S], gaussian[:DEVIATION] or hotspot[:KEYS:TRAFFIC] [default: uniform]",
        |builder, text| set(&mut builder.plan.workload.keys.distribution, text.parse()?),
        |plan| one(plan.workload.keys.distribution),
    )
    .aliases(&["distribution"]),
    Setting::new(
        Data,
        KEY_PREFIX,
        Type::Text,
        "What comes before the id in __key__ [default: key:]",
        |builder, text| set(&mut builder.plan.workload.keys.prefix, text.into()),
        |plan| one(&plan.workload.keys.prefix),
    )
    .aliases(&["prefix"]),
    Setting::new(
        Data,
        KEY_FIRST,
        Type::Other("ID"),
        "The lowest id [default: 0]",
        |builder, text| set(&mut builder.plan.workload.keys.first, units::count(text)?),
        |plan| one(plan.workload.keys.first),
    ),
    Setting::new(
        Data,
        KEY_PADDING,
        Type::Switch,
        "Write ids without padding them to 12 digits",
        |builder, text| set(&mut builder.plan.workload.keys.padded, units::switch(text)?),
        |plan| one(plan.workload.keys.padded),
    )
    .on_by_default(),
    Setting::new(
        Data,
        HIT_RATE,
        Type::Other("SHARE"),
        "Make this share of reads hit, as in 80%; implies --prefill",
        |builder, text| set(&mut builder.plan.workload.keys.hit_rate, optional(text, units::share)?),
        |plan| each(plan.workload.keys.hit_rate.map(exact_share)),
    ),
    Setting::new(
        Data,
        VALUE_SIZE,
        Type::Other("SIZE"),
        "Bytes in __data__: 200, 1KiB, 64-1024, or weighted 64:9,4KiB:1 [default: 3]",
        |builder, text| set(&mut builder.plan.workload.sizes, text.parse()?),
        |plan| match &plan.workload.replay {
            Some(replay) if !replay.has_value_size => Vec::new(),
            Some(_) if plan.workload.sizes == crate::plan::Workload::default().sizes => one(format!("{}B", plan.workload.sizes)),
            _ => one(&plan.workload.sizes),
        },
    )
    .short('d')
    .aliases(&["data-size"]),
    Setting::new(
        Data,
        VALUES,
        Type::Other("KIND"),
        "What values hold: text, constant, random, or compressible:RATIO [default: text]",
        |builder, text| set(&mut builder.plan.workload.contents, text.parse()?),
        |plan| one(plan.workload.contents),
    ),
    Setting::new(
        Data,
        EXPIRY,
        Type::Time,
        "Time to live of what SET writes, and __ttl__: 60s, or a range such as 1m-1h",
        |builder, text| set(&mut builder.plan.workload.expiry, optional(text, str::parse)?),
        |plan| each(plan.workload.expiry),
    )
    .aliases(&["ttl"]),
    Setting::new(
        Data,
        PREFILL,
        Type::Switch,
        "Write each key once before measuring, so that reads hit",
        |builder, text| set(&mut builder.prefill, Some(units::switch(text)?)),
        |plan| one(plan.workload.prefill),
    ),
    Setting::new(
        Data,
        PREFILL_TYPE,
        Type::Other("TYPE"),
        "string, counter, hash, list, set, zset, stream or hyperloglog; implies --prefill [default: what the commands need]",
        |builder, text| set(&mut builder.plan.workload.prefill_type, optional(text, str::parse)?),
        |plan| each(plan.workload.prefill_type),
    ),
    Setting::new(
        Data,
        ELEMENTS,
        Type::Count,
        "Elements in each prefilled collection, and the range of __element__ [default: 10]",
        |builder, text| set(&mut builder.plan.workload.elements, units::positive(text, u32::MAX.into())?),
        |plan| one(plan.workload.elements),
    ),
    Setting::new(
        Data,
        STREAMS,
        Type::Other("KIND"),
        "Who draws keys: one shared stream, one per-connection, or identical ones [default: shared]",
        |builder, text| set(&mut builder.plan.workload.streams, text.parse()?),
        |plan| one(plan.workload.streams),
    ),
    Setting::new(
        Data,
        SEED,
        Type::Count,
        "The same seed draws the same keys and values [default: random, and saved in the result]",
        |builder, text| set(&mut builder.seed, optional(text, units::count)?),
        |plan| one(plan.workload.seed),
    ),
];

fn tests(builder: &mut PlanBuilder, list: &str) -> Result<(), String> {
    for test in builtin::select(list)? {
        if !builder.tests.contains(&test) {
            builder.tests.push(test);
        }
    }
    Ok(())
}

fn script(builder: &mut PlanBuilder, path: &str) -> Result<(), String> {
    let lua = Lua {
        source: text::read_source(Path::new(path))?,
        ..Lua::default()
    };
    let name = Path::new(path)
        .file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .into();
    builder.add(Operation {
        name,
        ..Operation::of(vec![lua.step()?])
    })?;
    set(&mut builder.script, Some(lua))
}

fn event(text: &str) -> Result<Event, String> {
    let event: Event = text.parse()?;
    literal_command(&event.command)?;
    Ok(event)
}

/// A weight may be written as a percentage, as in `--weight 90%`.
pub fn weight(text: &str) -> Result<u64, String> {
    units::at_most(text.trim().trim_end_matches('%'), MAX_WEIGHT)
}

/// A percentage, unless rounding it would change the share.
fn exact_share(share: f64) -> String {
    let percent = units::percent(share);
    if units::share(&percent) == Ok(share) {
        percent
    } else {
        share.to_string()
    }
}
