//! The settings for replaying recorded traffic.

use super::Heading::Replay;
use super::{Arity, PlanBuilder, Setting, ValueType as Type, each, nonempty, one, push, set};
use crate::error::{Result, usage};
use crate::plan::load::MAX_REQUESTS;
use crate::plan::setting::*;
use crate::plan::{GroupPlan, Schedule, names, units};

const SPEEDS: std::ops::RangeInclusive<f64> = 1e-6..=1e6;

pub static SETTINGS: &[Setting] = &[
    Setting::new(
        Replay,
        REPLAY,
        Type::File,
        "Send the commands of a MONITOR log, a RESP stream or a cache trace, or - for stdin; several merge by time",
        |builder, path| push(&mut builder.replay.files, nonempty(path)?.into()),
        |group| each(group.replay().into_iter().flat_map(|replay| &replay.files).map(|path| path.display())),
    )
    .arity(Arity::Repeated)
    .replaces(super::workload::REPLACED_BY_COMMANDS),
    Setting::new(
        Replay,
        SPEED,
        Type::Count,
        "This many times the recorded speed, or max; --rate replaces the timing [default: 1, or max without times]",
        speed,
        |group| match group.schedule {
            Schedule::Recorded { speed, .. } => one(speed),
            Schedule::ClosedLoop if group.replay().is_some() => one("max"),
            _ => Vec::new(),
        },
    )
    .replaces(&[RATE]),
    Setting::new(
        Replay,
        LOOP,
        Type::Count,
        "Go through the recording this many times, or without a number until stopped [default: once, or as -n or --duration need]",
        passes,
        shown_passes,
    )
    .arity(Arity::Optional("true")),
    Setting::new(
        Replay,
        REPLAY_ALL,
        Type::Switch,
        "Also send the commands that destroy or reconfigure, such as FLUSHALL and CONFIG SET",
        |builder, text| set(&mut builder.replay.sends_all, units::switch(text)?),
        |group| one(group.replay().is_some_and(|replay| replay.sends_all)),
    ),
    Setting::new(
        Replay,
        REFILL,
        Type::Switch,
        "Send the recorded stores as they are, and store no key again after a miss",
        |builder, text| set(&mut builder.refills, Some(units::switch(text)?)),
        |group| one(group.replay().is_none_or(|replay| replay.refills)),
    )
    .on_by_default(),
];

fn speed(builder: &mut PlanBuilder, text: &str) -> Result<()> {
    let text = names::normalize(text);
    builder.speed = match text.as_str() {
        "max" => None,
        _ => {
            let speed = units::number(text.trim_end_matches(['x', '×']))
                .ok()
                .filter(|speed| SPEEDS.contains(speed));
            Some(speed.ok_or_else(|| usage!("'{text}' is no speed; give max, or a number from 0.000001 to 1,000,000, as in 2 or 0.5"))?)
        }
    };
    Ok(())
}

fn passes(builder: &mut PlanBuilder, text: &str) -> Result<()> {
    builder.replay.passes = match units::switch(text) {
        Ok(loops) if !text.contains(|letter: char| letter.is_ascii_digit()) => {
            (!loops).then_some(1)
        }
        _ => Some(units::positive(text, MAX_REQUESTS)?),
    };
    Ok(())
}

fn shown_passes(group: &GroupPlan) -> Vec<String> {
    let passes = group.replay().map(|replay| replay.passes);
    each(passes.map(|passes| passes.map_or("true".into(), |count| count.to_string())))
}
