//! The settings for a run on many machines: which share this process takes, and when it begins.

use super::Heading::Parts;
use super::{Setting, ValueType as Type, each, optional, set};
use crate::config::{local_part, start};
use crate::plan::setting::*;

pub static SETTINGS: &[Setting] = &[
    Setting::new(
        Parts,
        PART,
        Type::Other("I/N"),
        "Take share I of N of the requests, rate, connections and prefill; \
         auto or auto/N asks Slurm or a Kubernetes Indexed Job",
        |builder, text| set(&mut builder.plan.part, local_part::parse(text)?),
        |group| each(group.plan.part),
    ),
    Setting::new(
        Parts,
        START_AT,
        Type::Time,
        "Connect and prefill, then wait until 2030-01-31T12:00:00Z, a Unix time, or +30s from now",
        |builder, text| {
            let time = optional(text, |text| start::parse(text, builder.inputs.now))?;
            set(&mut builder.plan.start_at, time)
        },
        |group| each(group.plan.start_at),
    ),
];
