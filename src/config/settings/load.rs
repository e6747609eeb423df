//! The settings for how hard and how long to load the server, and for the limits that the result must keep.

use super::Heading::{Load, Output};
use super::{
    Arity, PlanBuilder, Setting, ValueType as Type, each, joined, nonempty, one, optional, push,
    set,
};
use crate::error::Result;
use crate::plan::CpuSampling;
use crate::plan::load::{MAX_CONNECTIONS, MAX_PIPELINE, MAX_REQUESTS, MAX_THREADS};
use crate::plan::setting::*;
use crate::plan::{Profile, Rate, Schedule, Warmup, names, units};
use crate::results::Code;

pub static SETTINGS: &[Setting] = &[
    Setting::new(
        Load,
        CONNECTIONS,
        Type::Count,
        "Connections in total, spread over the nodes; or stages, as in '10 for 5s, 10..100 for 20s' [default: 50]",
        connections,
        |group| match &group.load.connections_profile {
            Some(profile) => one(profile),
            None => one(group.load.connections),
        },
    )
    .short('c'),
    Setting::new(
        Load,
        PIPELINE,
        Type::Count,
        "Operations that each connection sends in a batch [default: 1]",
        |builder, text| {
            set(
                &mut builder.group.load.pipeline,
                units::positive(text, MAX_PIPELINE)? as u32,
            )
        },
        |group| one(group.load.pipeline),
    )
    .short('P'),
    Setting::new(
        Load,
        WINDOW,
        Type::Switch,
        "Keep the pipeline full, rather than waiting for each whole batch",
        |builder, text| set(&mut builder.group.load.window, units::switch(text)?),
        |group| one(group.load.window),
    ),
    Setting::new(
        Load,
        REQUESTS,
        Type::Count,
        "Exactly this many operations in each run",
        |builder, text| {
            set(
                &mut builder.group.load.requests,
                optional(text, |text| units::positive(text, MAX_REQUESTS))?,
            )
        },
        |group| each(group.load.requests),
    )
    .short('n')
    .replaces(&[DURATION]),
    Setting::new(
        Load,
        DURATION,
        Type::Time,
        "How long each run lasts; with -n, whichever ends first [default: 3s]",
        |builder, text| set(&mut builder.group.load.duration, optional(text, str::parse)?),
        |group| each(group.load.duration),
    )
    .replaces(&[REQUESTS]),
    Setting::new(
        Load,
        WARMUP,
        Type::Time,
        "Load for this long first, without counting it; auto is until throughput, hit rate and memory settle",
        |builder, text| match names::normalize(text).as_str() {
            "auto" => set(&mut builder.plan.warmup, Warmup::UNTIL_SETTLED),
            _ => set(&mut builder.plan.warmup, Warmup::of(text.parse()?)),
        },
        |group| if group.plan.warmup.until_settled { one("auto") } else { one(group.plan.warmup.time) },
    )
    .aliases(&["warm-up"]),
    Setting::new(
        Load,
        RATE,
        Type::Count,
        "Operations a second in total; or stages, as in '5k for 10s, 50k for 2s, 5k..20k for 10s' \
         [default: as fast as replies allow]",
        rate,
        |group| match &group.schedule {
            Schedule::Rate(Rate { profile: Some(profile), .. }) => one(profile),
            Schedule::Rate(rate) => one(rate.per_second),
            _ => Vec::new(),
        },
    )
    .replaces(&[SPEED]),
    Setting::new(
        Load,
        ARRIVALS,
        Type::Other("KIND"),
        "Spacing at a fixed rate: constant or poisson [default: constant]",
        |builder, text| set(&mut builder.arrivals, text.parse()?),
        |group| one(group.schedule.arrivals()),
    ),
    Setting::new(
        Load,
        SPIN,
        Type::Switch,
        "Never sleep between sends: a core for each thread buys precise timing",
        |builder, text| set(&mut builder.group.load.spin, units::switch(text)?),
        |group| one(group.load.spin),
    ),
    Setting::new(
        Load,
        LATENCY_CLOCK,
        Type::Other("CLOCK"),
        "At a fixed rate, what times the replies: kernel, as they arrive, or generator, as they are read \
         [default: kernel, where there are timestamps]",
        |builder, text| set(&mut builder.group.load.latency_clock, text.parse()?),
        |group| one(group.load.latency_clock),
    ),
    Setting::new(
        Load,
        LINGER,
        Type::Time,
        "At a fixed rate, let operations wait this long, up to 10ms, to share a send; the wait counts as latency [default: 0]",
        |builder, text| set(&mut builder.group.load.linger, text.parse()?),
        |group| one(group.load.linger),
    ),
    Setting::new(
        Load,
        THREADS,
        Type::Count,
        "Generator threads [default: from the cores, leaving one to a local server]",
        |builder, text| {
            let threads = optional(text, |text| units::positive(text, MAX_THREADS))?;
            set(
                &mut builder.group.load.threads,
                threads.map(|threads| threads as u32),
            )
        },
        |group| each(group.load.threads),
    ),
    Setting::new(
        Load,
        CPUS,
        Type::Other("LIST"),
        "Pin the threads to these cores, as in 0-3,8",
        |builder, text| {
            set(
                &mut builder.group.load.cpus,
                optional(text, units::cpu_list)?.unwrap_or_default(),
            )
        },
        |group| joined(&group.load.cpus),
    )
    .arity(Arity::List),
    Setting::new(
        Load,
        IO,
        Type::Other("DRIVER"),
        "auto, uring or poll [default: auto]",
        |builder, text| set(&mut builder.group.load.io, text.parse()?),
        |group| one(group.load.io),
    ),
    Setting::new(
        Load,
        TIMEOUT,
        Type::Time,
        "Longest wait for a connection or a reply [default: 10s]",
        |builder, text| set(&mut builder.group.load.timeout, text.parse()?),
        |group| one(group.load.timeout),
    ),
    Setting::new(
        Load,
        REPLIES,
        Type::Other("POLICY"),
        "drop finds each reply's end, header also tells errors and misses, full decodes it [default: header]",
        |builder, text| set(&mut builder.group.load.replies, text.parse()?),
        |group| one(group.load.replies),
    ),
    Setting::new(
        Load,
        ON_ERROR,
        Type::Other("ACTION"),
        "continue or stop [default: continue]",
        |builder, text| set(&mut builder.group.load.on_error, text.parse()?),
        |group| one(group.load.on_error),
    ),
    Setting::new(
        Load,
        RECONNECT_EVERY,
        Type::Count,
        "Open each connection anew after this many operations",
        |builder, text| {
            let every = optional(text, |text| units::positive(text, MAX_REQUESTS))?;
            set(&mut builder.group.load.reconnect_every, every)
        },
        |group| each(group.load.reconnect_every),
    ),
    Setting::new(
        Load,
        IDLE,
        Type::Switch,
        "Hold the connections open and send nothing, until --duration or Ctrl-C",
        |builder, text| set(&mut builder.idle, units::switch(text)?),
        |group| one(group.schedule.is_idle()),
    ),
];

pub static GATES: &[Setting] = &[
Setting::new(
    Output,
    PROFILE,
    Type::Switch,
    "Sample a server on this machine, and name the functions that take its time or that got slower",
    |builder, text| {
        let sampling = if units::switch(text)? { CpuSampling::Sparse } else { CpuSampling::Off };
        set(&mut builder.plan.sampling, sampling)
    },
    |group| each((group.plan.sampling != CpuSampling::Off).then_some(true)),
),
Setting::new(
    Output,
    EXPECT,
    Type::Other("CODE"),
    "A warning that is expected here, such as evictions, and so becomes a note; repeat it for more",
    |builder, text| {
        builder.plan.expected.extend(expected_codes(text)?);
        Ok(())
    },
    |group| each(&group.plan.expected),
).arity(Arity::Repeated),
Setting::new(
    Output,
    TITLE,
    Type::Text,
    "The report's heading",
    |builder, text| set(&mut builder.plan.title, Some(nonempty(text)?.into())),
    |group| each(&group.plan.title),
),
Setting::new(
    Output,
    REQUIRE,
    Type::Other("LIMIT"),
    "Exit 3 unless this holds, as in 'p99<1ms', 'ops>100k' or 'errors<1%'; repeat it for more",
    |builder, text| push(&mut builder.group.requirements, text.parse()?),
    |group| each(&group.requirements),
)
.arity(Arity::Repeated)];

fn expected_codes(text: &str) -> Result<Vec<String>> {
    text.split(',')
        .map(|code| code.parse().map(|code: Code| code.name().into()))
        .collect()
}

fn connections(builder: &mut PlanBuilder, text: &str) -> Result<()> {
    let level = |text: &str| units::at_most(text, MAX_CONNECTIONS).map(|count| count as f64);
    let load = &mut builder.group.load;
    load.connections_profile = Profile::is_meant_by(text)
        .then(|| Profile::parse(text, level))
        .transpose()?;
    load.connections = match &load.connections_profile {
        Some(profile) => profile.highest() as u32,
        None => units::positive(text, MAX_CONNECTIONS)? as u32,
    };
    Ok(())
}

/// Reads a fixed rate or a profile of stages. A profile's mean rate is worked out later, once the run's length is
/// known.
fn rate(builder: &mut PlanBuilder, text: &str) -> Result<()> {
    builder.rate = None;
    builder.rate_profile = None;
    if Profile::is_meant_by(text) {
        builder.rate_profile = Some(Profile::parse(text, per_second)?);
    } else {
        builder.rate = optional(text.trim().trim_end_matches("/s"), per_second)?;
    }
    Ok(())
}

/// Refuses `10.000`, which is ten in some countries and ten thousand in others.
fn per_second(text: &str) -> Result<f64> {
    if text.ends_with(".000") {
        units::count(text)?;
    }
    units::number(text)
}
