//! The settings of the simulated networks: the one before the target, and the one between spawned nodes.

use super::Heading::Network;
use super::target::spawn;
use super::{Setting, ValueType as Type, each, optional, set};
use crate::error::{Result, usage};
use crate::plan::Span;
use crate::plan::network::MAX_RTT;
use crate::plan::setting::*;

pub static SETTINGS: &[Setting] = &[
    Setting::new(
        Network,
        RTT,
        Type::Time,
        "Add this time to each round trip between the load and the target, as in 1ms",
        |builder, text| set(&mut builder.plan.target.network.rtt, delay(text)?),
        |group| shown(group.target.network.rtt),
    ),
    Setting::new(
        Network,
        JITTER,
        Type::Time,
        "Make each round trip longer or shorter at random, by up to this time",
        |builder, text| set(&mut builder.plan.target.network.jitter, delay(text)?),
        |group| shown(group.target.network.jitter),
    ),
    Setting::new(
        Network,
        BANDWIDTH,
        Type::Other("BITS"),
        "Let all connections together carry this many bits a second each way, as in 100mbit or 1gbit",
        |builder, text| {
            set(
                &mut builder.plan.target.network.bandwidth,
                optional(text, str::parse)?,
            )
        },
        |group| each(group.target.network.bandwidth),
    ),
    Setting::new(
        Network,
        REPLICA_RTT,
        Type::Time,
        "Add this time to each round trip between spawned nodes and Sentinels",
        |builder, text| set(&mut spawn(builder).replica_rtt, delay(text)?),
        |group| {
            group
                .target
                .spawn
                .iter()
                .flat_map(|spawn| shown(spawn.replica_rtt))
                .collect()
        },
    ),
];

fn delay(text: &str) -> Result<Span> {
    let delay: Span = optional(text, str::parse)?.unwrap_or_default();
    // A time without a unit is in seconds elsewhere, which nobody means for a network.
    if !delay.is_zero()
        && text
            .trim_end()
            .ends_with(|last: char| last.is_ascii_digit())
    {
        return Err(usage!("give a unit, as in 200us or 1ms"));
    }
    if delay > MAX_RTT {
        return Err(usage!("give at most {MAX_RTT}"));
    }
    Ok(delay)
}

fn shown(delay: Span) -> Vec<String> {
    each((!delay.is_zero()).then_some(delay))
}
