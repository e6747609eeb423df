//! The settings for pub/sub subscribers and for the consumers of a job queue.

use super::Heading::Receivers;
use super::{Arity, Setting, ValueType as Type, each, nonempty, one, optional, push, set, unshown};
use crate::plan::load::MAX_CONNECTIONS;
use crate::plan::setting::*;
use crate::plan::{Listen, Span, units};

pub static SETTINGS: &[Setting] = &[
    Setting::new(
        Receivers,
        QUEUE,
        Type::Other("KIND"),
        "Enqueue jobs on a list or a stream, and time each from when it was due until a consumer has it",
        |builder, text| set(&mut builder.queue_kind, optional(text, str::parse)?),
        |group| each(group.queue().map(|queue| queue.kind)),
    )
    .replaces(super::workload::REPLACED_BY_COMMANDS),
    Setting::new(
        Receivers,
        CONSUMERS,
        Type::Count,
        "Connections that block for a job, hold it and acknowledge it [default: 10]",
        |builder, text| set(&mut builder.consumers, Some(units::positive(text, MAX_CONNECTIONS)? as u32)),
        |group| each(group.queue().map(|queue| queue.consumers)),
    ),
    Setting::new(
        Receivers,
        WORK,
        Type::Time,
        "How long a consumer holds each job [default: 0]",
        |builder, text| set(&mut builder.work, Some(text.parse::<Span>()?)),
        |group| each(group.queue().map(|queue| queue.work)),
    ),
    Setting::new(
        Receivers,
        SUBSCRIBERS,
        Type::Count,
        "Publish to this many subscribers, and time each delivery",
        |builder, text| set(&mut builder.subscribers.count, units::at_most(text, MAX_CONNECTIONS)? as u32),
        |group| one(group.subscribers().map_or(0, |subscribers| subscribers.count)),
    ),
    Setting::new(
        Receivers,
        CHANNEL,
        Type::Other("NAME"),
        "The channel for --subscribers; repeat it for several [default: respbench]",
        |builder, text| push(&mut builder.channels, nonempty(text)?.into()),
        unshown,
    )
    .arity(Arity::Repeated),
    Setting::new(
        Receivers,
        PATTERN,
        Type::Other("GLOB"),
        "Subscribe to this pattern in place of the channels, as in 'news.*'; repeat it for several",
        |builder, text| push(&mut builder.subscribers.patterns, nonempty(text)?.into()),
        |group| each(group.subscribers().into_iter().flat_map(|subscribers| &subscribers.patterns)),
    )
    .arity(Arity::Repeated),
    Setting::new(
        Receivers,
        LISTEN,
        Type::Other("KIND"),
        "What subscribers listen for: channels, sharded channels, or invalidations of the keys with \
         --key-prefix, as a client-side cache does [default: channels]",
        |builder, text| set(&mut builder.subscribers.listen, text.parse()?),
        |group| each(group.subscribers().map(|subscribers| subscribers.listen).filter(|&listen| listen != Listen::Channels)),
    ),
];
