//! The settings that say what is sent: commands, their keys and their values.

use std::path::Path;

use super::Heading::{Data, Workload};
use super::{
    Arity, PlanBuilder, Setting, ValueType as Type, each, literal_command, nonempty, one, optional,
    push, set, unshown,
};
use crate::config::builder::{Lua, parse_command};
use crate::config::text;
use crate::error::{Result, usage};
use crate::plan::keys::MAX_KEYS;
use crate::plan::setting::*;
use crate::plan::sizes::MAX_WEIGHT;
use crate::plan::{Event, Operation, Source, builtin, units};

/// Commands from a later layer, such as flags after a scenario file, cancel these settings. The run's name is among
/// them, since it described the old commands.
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
        |group| each(Some(group.name()).filter(|name| !name.is_empty())),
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
        "A Lua script to run by EVALSHA, alone or in the mix; with --replay, a file or a source folder with the recording's scripts",
        script,
        |group| each(group.replay().into_iter().flat_map(|replay| &replay.scripts).map(|path| path.display())),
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
        |builder, text| set(&mut builder.templates.builtin, units::switch(text)?),
        |group| one(group.is_builtin_test()),
    )
    .hidden(),
    Setting::new(
        Workload,
        ORDER,
        Type::Other("ORDER"),
        "How a mix takes turns: random, or cycle in the order given [default: random]",
        |builder, text| set(&mut builder.templates.order, text.parse()?),
        |group| match &group.source {
            Source::Templates(templates) => one(templates.order),
            _ => Vec::new(),
        },
    ),
    Setting::new(
        Workload,
        FUNCTION,
        Type::File,
        "Load this function library first, for a --command 'FCALL ...'",
        |builder, path| push(&mut builder.functions, text::read_source(Path::new(path))?),
        unshown,
    )
    .arity(Arity::Repeated)
    .replaces(&[FUNCTION_SOURCE]),
    Setting::new(
        Workload,
        FUNCTION_SOURCE,
        Type::Other("LUA"),
        "The same, with the library's text",
        |builder, text| nonempty(text).map(|_| builder.functions.push(text.into())),
        |group| each(group.prepare.functions()),
    )
    .arity(Arity::Repeated)
    .replaces(&[FUNCTION])
    .hidden(),
    Setting::new(
        Workload,
        FLUSH,
        Type::Switch,
        "Delete all data before the first run; nothing is deleted without this",
        |builder, text| set(&mut builder.flush, units::switch(text)?),
        |group| one(group.plan.flushes()),
    ),
    Setting::new(
        Workload,
        SETUP,
        Type::Command,
        "Send this before the first run, or each trial; repeat it for more",
        |builder, text| push(&mut builder.setup, literal_command(text)?),
        |group| each(group.prepare.setup()),
    )
    .aliases(&["set-up"])
    .arity(Arity::Repeated),
    Setting::new(
        Workload,
        AT,
        Type::TimedCommand,
        "Send a command during the run and mark it on the timeline, as in 2s:BGSAVE or 'every 5s:BGSAVE'",
        |builder, text| push(&mut builder.plan.events, event(text)?),
        |group| each(&group.plan.events),
    )
    .arity(Arity::Repeated),
    Setting::new(
        Workload,
        VERIFY,
        Type::Switch,
        "Check that each value read was written for that key, and that counters rise",
        |builder, text| set(&mut builder.group.data.verify, units::switch(text)?),
        |group| one(group.data.verify),
    ),
    Setting::new(
        Data,
        KEYSPACE,
        Type::Count,
        "How many key ids there are; 1 is one hot key [default: 100,000]",
        |builder, text| set(&mut builder.group.data.keys.count, units::positive(text, MAX_KEYS)?),
        |group| one(group.data.keys.count),
    )
    .short('r'),
    Setting::new(
        Data,
        SCALE,
        Type::Count,
        "Multiply the rate and the size of every key space by this, as in 3 or 0.5",
        |builder, text| set(&mut builder.scale, optional(text, factor)?),
        unshown,
    ),
    Setting::new(
        Data,
        KEYS,
        Type::Other("DISTRIBUTION"),
        "uniform, sequential, zipf[:S], gaussian[:DEVIATION] or hotspot[:KEYS:TRAFFIC] [default: uniform]",
        |builder, text| set(&mut builder.group.data.keys.distribution, text.parse()?),
        |group| one(group.data.keys.distribution),
    )
    .aliases(&["distribution"]),
    Setting::new(
        Data,
        KEY_PREFIX,
        Type::Text,
        "What comes before the id in __key__ [default: key:]",
        |builder, text| set(&mut builder.group.data.keys.prefix, text.into()),
        |group| one(&group.data.keys.prefix),
    )
    .aliases(&["prefix"]),
    Setting::new(
        Data,
        KEY_FIRST,
        Type::Other("ID"),
        "The lowest id [default: 0]",
        |builder, text| set(&mut builder.group.data.keys.first, units::count(text)?),
        |group| one(group.data.keys.first),
    ),
    Setting::new(
        Data,
        KEY_PADDING,
        Type::Switch,
        "Write ids without padding them to 12 digits",
        |builder, text| set(&mut builder.group.data.keys.padded, units::switch(text)?),
        |group| one(group.data.keys.padded),
    )
    .on_by_default(),
    Setting::new(
        Data,
        HIT_RATE,
        Type::Other("SHARE"),
        "Make this share of reads hit, as in 80%; implies --prefill",
        |builder, text| set(&mut builder.group.data.keys.hit_rate, optional(text, units::share)?),
        |group| each(group.data.keys.hit_rate.map(exact_share)),
    ),
    Setting::new(
        Data,
        VALUE_SIZE,
        Type::Other("SIZE"),
        "Bytes in __data__: 200, 1KiB, 64-1024, or weighted 64:9,4KiB:1 [default: 3]",
        |builder, text| set(&mut builder.group.data.sizes, text.parse()?),
        |group| match group.replay() {
            Some(replay) if !replay.has_value_size => Vec::new(),
            Some(_) if group.data.sizes == crate::plan::Data::default().sizes => one(format!("{}B", group.data.sizes)),
            _ => one(&group.data.sizes),
        },
    )
    .short('d')
    .aliases(&["data-size"]),
    Setting::new(
        Data,
        VALUES,
        Type::Other("KIND"),
        "What values hold: text, constant, random, or compressible:RATIO [default: text]",
        |builder, text| set(&mut builder.group.data.contents, text.parse()?),
        |group| one(group.data.contents),
    ),
    Setting::new(
        Data,
        EXPIRY,
        Type::Time,
        "Time to live of what SET writes, and __ttl__: 60s, or a range such as 1m-1h",
        |builder, text| set(&mut builder.group.data.expiry, optional(text, str::parse)?),
        |group| each(group.data.expiry),
    )
    .aliases(&["ttl"]),
    Setting::new(
        Data,
        PREFILL,
        Type::Switch,
        "Write each key once before measuring, so that reads hit",
        |builder, text| set(&mut builder.prefill, Some(units::switch(text)?)),
        |group| one(group.prefills()),
    ),
    Setting::new(
        Data,
        PREFILL_TYPE,
        Type::Other("TYPE"),
        "string, counter, hash, list, set, zset, stream or hyperloglog; implies --prefill [default: what the commands need]",
        |builder, text| set(&mut builder.group.data.prefill_type, optional(text, str::parse)?),
        |group| each(group.data.prefill_type),
    ),
    Setting::new(
        Data,
        ELEMENTS,
        Type::Count,
        "Elements in each prefilled collection, and the range of __element__ [default: 10]",
        |builder, text| set(&mut builder.group.data.elements, units::positive(text, u32::MAX.into())?),
        |group| one(group.data.elements),
    ),
    Setting::new(
        Data,
        MEMBER_SIZE,
        Type::Other("SIZE"),
        "Bytes in each member of a set or a sorted set, each field name of a hash, and __element__ [default: 20]",
        |builder, text| set(&mut builder.group.data.member_size, optional(text, units::size)?),
        |group| each(group.data.member_size),
    )
    .aliases(&["element-size"]),
    Setting::new(
        Data,
        STREAMS,
        Type::Other("KIND"),
        "Who draws keys: one shared stream, one per-connection, or identical ones [default: shared]",
        |builder, text| set(&mut builder.group.data.streams, text.parse()?),
        |group| one(group.data.streams),
    ),
    Setting::new(
        Data,
        SEED,
        Type::Count,
        "The same seed draws the same keys and values [default: random, and saved in the result]",
        |builder, text| set(&mut builder.seed, optional(text, units::count)?),
        |group| one(group.data.seed),
    ),
];

fn tests(builder: &mut PlanBuilder, list: &str) -> Result<()> {
    for test in builtin::select(list)? {
        if !builder.tests.contains(&test) {
            builder.tests.push(test);
        }
    }
    Ok(())
}

/// The script becomes an operation. If a replay turns out to be given too, the path serves that instead.
fn script(builder: &mut PlanBuilder, path: &str) -> Result<()> {
    builder.replay.scripts.push(path.into());
    if Path::new(path).is_dir() {
        return Ok(());
    }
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

fn event(text: &str) -> Result<Event> {
    let event: Event = text.parse()?;
    literal_command(&event.command)?;
    Ok(event)
}

fn factor(text: &str) -> Result<f64> {
    let factor = units::number(text.trim().trim_end_matches(['x', '×']))?;
    if !(1e-6..=1e6).contains(&factor) {
        return Err(usage!(
            "give a factor from 0.000001 to 1,000,000, as in 3 or 0.5"
        ));
    }
    Ok(factor)
}

/// A weight may be written as a percentage, as in `--weight 90%`.
pub fn weight(text: &str) -> Result<u64> {
    units::at_most(text.trim().trim_end_matches('%'), MAX_WEIGHT)
}

/// Writes a share as a percentage, or as a plain fraction if the percentage would be rounded.
fn exact_share(share: f64) -> String {
    let percent = units::percent(share);
    if units::share(&percent) == Ok(share) {
        percent
    } else {
        share.to_string()
    }
}
