//! Fills in the settings that others imply, such as the commands of a queue or the duration of a run with stages.

use super::builder::PlanBuilder;
use crate::error::{Result, usage};
use crate::plan::line::{self, Piece};
use crate::plan::load::{DEFAULT_DURATION, MAX_RATE};
use crate::plan::setting::*;
use crate::plan::{
    GroupPlan, KeySpace, Listen, Operation, Plan, Prepare, Profile, Queue, Receivers, Schedule,
    Sizes, Source, Span, Step, builtin,
};

const DEFAULT_CHANNEL: &str = "respbench";
const MESSAGE_BYTES: u64 = 32;
const QUEUE_PREFIX: &str = "respbench:queue:";
const JOB_BYTES: u64 = 200;
/// By default, a replay opens a connection for each recorded client, up to this many.
const MAX_REPLAY_CONNECTIONS: u64 = 1000;
/// A paced replay allows a deep pipeline, so that commands which a client sent together do not wait for each
/// other's replies.
const PACED_REPLAY_PIPELINE: u32 = 1000;

/// By default, a run with faults goes on for this long after the servers could have noticed the last fault.
const TIME_TO_RECOVER: Span = Span::seconds(4);
/// By default, a run goes on for this long after it has begun to add a replica or a node, or to reshard.
const TIME_FOR_ROUTINE_WORK: Span = Span::seconds(15);

/// Supplies the commands that `--queue`, `--subscribers`, `--vectors` and `--idle` imply.
pub fn add_commands(builder: &mut PlanBuilder) -> Result<()> {
    builder.group.schedule = builder.schedule();
    add_queue(builder)?;
    add_publishing(builder)?;
    add_replay(builder)?;
    if builder.group.replay().is_some() {
        return Ok(());
    }
    if has_no_commands(builder) && builder.has(VECTORS) {
        builder.tests.push(&builtin::VSIM);
        builder.prefill.get_or_insert(true);
    }
    if has_no_commands(builder) && builder.idle {
        builder.templates.operations.push(Operation::idle());
    }
    Ok(())
}

fn has_no_commands(builder: &PlanBuilder) -> bool {
    builder.tests.is_empty() && builder.templates.operations.is_empty()
}

fn add_queue(builder: &mut PlanBuilder) -> Result<()> {
    let Some(kind) = builder.queue_kind else {
        if builder.consumers.is_some() || builder.work.is_some() {
            return Err(usage!(
                "{CONSUMERS} and {WORK} go with a queue; add {QUEUE} list or {QUEUE} stream"
            ));
        }
        return Ok(());
    };
    if !has_no_commands(builder) || builder.subscribers.count > 0 || builder.has(LISTEN) {
        return Err(usage!(
            "{QUEUE} brings its own commands; to send others beside them, give each load a {GROUP}"
        ));
    }
    let defaults = Queue::default();
    let queue = Queue {
        kind,
        consumers: builder.consumers.unwrap_or(defaults.consumers),
        work: builder.work.unwrap_or(defaults.work),
    };
    let prefix = if builder.has(KEY_PREFIX) {
        builder.group.data.keys.prefix.clone()
    } else {
        QUEUE_PREFIX.into()
    };
    builder.group.data.keys = KeySpace {
        prefix,
        count: 1,
        padded: false,
        ..KeySpace::default()
    };
    if !builder.has(VALUE_SIZE) {
        builder.group.data.sizes = Sizes::Fixed(JOB_BYTES);
    }
    if builder.plan.name.is_empty() {
        builder.plan.name = "job queue".into();
    }
    builder.group.receivers = Some(Receivers::Consumers(queue));
    builder.templates.operations = vec![queue.enqueue()];
    builder.prefill = Some(false);
    Ok(())
}

/// Makes the recording the group's source, if there is one. It reads the recording to learn its rate and its number
/// of clients.
fn add_replay(builder: &mut PlanBuilder) -> Result<()> {
    let mut replay = std::mem::take(&mut builder.replay);
    if replay.files.is_empty() {
        if builder.has(SPEED) || builder.has(LOOP) || replay.sends_all {
            return Err(usage!(
                "{SPEED}, {LOOP} and {REPLAY_ALL} go with a recording; add {REPLAY} FILE"
            ));
        }
        if builder.refills == Some(false) {
            return Err(usage!(
                "--no-refill goes with a recording; add {REPLAY} FILE"
            ));
        }
        if let Some(folder) = replay.scripts.iter().find(|path| path.is_dir()) {
            return Err(usage!(
                "{SCRIPT} {} is a folder, which goes with {REPLAY}; give a Lua file",
                folder.display()
            ));
        }
        return Ok(());
    }
    let has_rate = builder.rate.is_some();
    // Each file of --script was taken for an operation, before it was known that there is a recording.
    let has_only_scripts = ![COMMAND, SCRIPT_KEY, SCRIPT_ARG, WEIGHT]
        .into_iter()
        .any(|id| builder.has(id));
    if has_only_scripts && builder.templates.operations.len() <= replay.scripts.len() {
        builder.templates.operations.clear();
    }
    if !has_no_commands(builder) {
        return Err(usage!(
            "{REPLAY} brings its own commands; to send others beside them, give each load a {GROUP}"
        ));
    } else if has_rate && builder.has(SPEED) {
        return Err(usage!(
            "{RATE} replaces the recorded times, which {SPEED} scales; keep one"
        ));
    }
    replay.has_database = builder.has(DB) || builder.plan.target.database() != 0;
    replay.has_value_size = builder.has(VALUE_SIZE);
    replay.refills = builder.refills.unwrap_or(true);
    let load = &builder.group.load;
    if !builder.has(LOOP) {
        replay.passes = (load.duration.is_none() && load.requests.is_none()).then_some(1);
    }
    let speed = if builder.has(SPEED) || has_rate {
        builder.speed
    } else {
        Some(1.0)
    };
    if let Some(speed) = speed
        && !builder.idle
    {
        builder.group.schedule = Schedule::Recorded {
            speed,
            mean_rate: None,
        };
    }
    // The survey must know which function libraries the plan loads.
    builder
        .group
        .prepare
        .add(Prepare::Functions(builder.functions.clone()));
    let group = GroupPlan::new(&builder.plan, &builder.group);
    let survey = builder.inputs.recordings.survey(&group, &replay)?;
    builder.group.source = Source::Recording(replay);
    if survey.length.is_none() && speed.is_some() {
        if builder.has(SPEED) {
            return Err(usage!(
                "the recording has no times to scale; give {SPEED} max, or a {RATE}"
            ));
        }
        builder.group.schedule = builder.schedule();
    }

    if let Some(clients) = survey.clients
        && !builder.has(CONNECTIONS)
    {
        let load = &mut builder.group.load;
        // With several nodes, connections no longer match clients one to one, so at least the default number is
        // kept.
        let min_connections = if builder.plan.target.layout.is_partitioned() {
            load.connections
        } else {
            1
        };
        load.connections = (clients.min(MAX_REPLAY_CONNECTIONS) as u32)
            .max(min_connections)
            .max(builder.plan.local_part().of);
    }
    let recorded_rate = survey.rate(&GroupPlan::new(&builder.plan, &builder.group));
    if let Schedule::Recorded { speed, mean_rate } = &mut builder.group.schedule {
        *mean_rate = recorded_rate.map(|rate| (*speed * rate).clamp(0.001, MAX_RATE));
    }
    if builder.group.schedule.is_paced() && !builder.has(PIPELINE) {
        builder.group.load.pipeline = PACED_REPLAY_PIPELINE;
    }
    if builder.plan.name.is_empty() {
        builder.plan.name = "replay".into();
    }
    Ok(())
}

fn add_publishing(builder: &mut PlanBuilder) -> Result<()> {
    let has_subscribers = builder.has(SUBSCRIBERS) || builder.has(LISTEN);
    let needs_commands = has_subscribers && has_no_commands(builder);
    let mut subscribers = std::mem::take(&mut builder.subscribers);
    if builder.has(LISTEN) && !builder.has(SUBSCRIBERS) {
        subscribers.count = 1;
    }
    let mut steps = builder.templates.operations.iter().flat_map(|it| &it.steps);
    if !builder.has(LISTEN) && steps.any(|step| line::command_name(&step.send) == "SPUBLISH") {
        subscribers.listen = Listen::Sharded;
    }
    if !builder.channels.is_empty() && !needs_commands {
        return Err(usage!(
            "{CHANNEL} goes with {SUBSCRIBERS}, in place of {TESTS} or {COMMAND}"
        ));
    }
    if !subscribers.patterns.is_empty() && !has_subscribers {
        return Err(usage!("{PATTERN} goes with {SUBSCRIBERS}"));
    }
    if subscribers.count > 0 {
        builder.group.receivers = Some(Receivers::Subscribers(subscribers.clone()));
    }

    if subscribers.listen == Listen::Invalidations {
        if !needs_commands || !builder.channels.is_empty() {
            return Err(usage!(
                "{LISTEN} invalidations brings its own writes; to send others beside them, give each load a {GROUP}"
            ));
        }
        builder.templates.operations = vec![invalidating_write(&builder.group.data.keys.prefix)?];
        builder.prefill = Some(false);
        return Ok(());
    }
    if !builder.has(VALUE_SIZE) && (needs_commands || subscribers.count > 0) {
        builder.group.data.sizes = Sizes::Fixed(MESSAGE_BYTES);
    }
    if needs_commands && builder.channels.is_empty() {
        builder.channels.push(DEFAULT_CHANNEL.into());
    }
    let publish = match subscribers.listen {
        Listen::Sharded => "SPUBLISH",
        _ => "PUBLISH",
    };
    for channel in &builder.channels {
        let step = Step::new(format!(
            "{publish} {} __data__",
            line::quote(channel.as_bytes())
        ));
        builder.templates.operations.push(Operation::of(vec![step]));
    }
    Ok(())
}

/// Builds the write that triggers a client-side cache invalidation. The message carries only a key, so the send
/// time goes into the key. Setting and deleting the key in one transaction causes one invalidation and leaves
/// nothing behind.
fn invalidating_write(prefix: &str) -> Result<Operation> {
    let mut key = vec![Piece::Text(prefix.into())];
    key.extend(line::words("{__id__}:__timestamp__")?.remove(0));
    let key = line::write_word(&key);
    Ok(Operation {
        name: "invalidation".into(),
        ..Operation::parse(&format!("MULTI ; SET {key} __data__ ; DEL {key} ; EXEC"))?
    })
}

/// Applies `--scale` to the rate and to every key space.
pub fn scale(builder: &mut PlanBuilder) -> Result<()> {
    let Some(factor) = builder.scale else {
        return Ok(());
    };
    if !builder.replay.files.is_empty() {
        return Err(usage!(
            "a recording has its own keys; change its {SPEED}, or learn a scenario from it to {SCALE}"
        ));
    }
    builder.rate = builder.rate.map(|rate| rate * factor);
    builder.rate_profile = builder
        .rate_profile
        .take()
        .map(|profile| profile.scaled(factor));
    let data = &mut builder.group.data;
    // A single key, such as a queue or a leaderboard, stays one.
    for space in data
        .keyspaces
        .values_mut()
        .chain([&mut data.keys])
        .filter(|space| space.count > 1)
    {
        space.count = ((space.count as f64 * factor).round() as u64).max(1);
    }
    Ok(())
}

/// Decides how long the run and the stages of its rate and connections last. `default_duration` applies if the user
/// gave no length.
pub fn fit_profiles(builder: &mut PlanBuilder, default_duration: Option<Span>) -> Result<()> {
    let has_timeout = builder.has(TIMEOUT);
    let Plan { drill, target, .. } = &builder.plan;
    let load = &mut builder.group.load;
    let down_after = target
        .spawn
        .as_ref()
        .and_then(|spawn| spawn.down_after)
        .unwrap_or_default();
    let faults = drill.faults.first().zip(drill.faults.last());
    let routine_work = drill
        .faults
        .iter()
        .filter(|fault| fault.action.is_routine());
    let default_duration = faults
        .map(|(_, last)| last.at + down_after * 2 + TIME_TO_RECOVER)
        .max(
            routine_work
                .map(|fault| fault.at + TIME_FOR_ROUTINE_WORK)
                .max(),
        )
        .max(default_duration);
    // A run gives up on a server that is away for the whole timeout, so the default timeout must outlast the
    // faults.
    if let Some((first, last)) = faults
        && !has_timeout
    {
        load.timeout = load
            .timeout
            .max(last.at - first.at + down_after * 2 + TIME_TO_RECOVER);
    }
    let stages_length = builder
        .rate_profile
        .iter()
        .chain(&load.connections_profile)
        .filter_map(Profile::length)
        .max();
    load.duration = load.duration.or(stages_length);
    if load.requests.is_none() {
        load.duration = load.duration.or(default_duration);
    }
    if builder.rate_profile.is_some() && !builder.replay.files.is_empty() {
        load.duration.get_or_insert(DEFAULT_DURATION);
    }
    let is_open_ended = load.duration.is_none();
    let duration = load.duration.unwrap_or(DEFAULT_DURATION);
    for (setting, profile) in [
        (RATE, &mut builder.rate_profile),
        (CONNECTIONS, &mut load.connections_profile),
    ] {
        let Some(profile) = profile else { continue };
        let has_end = !is_open_ended || profile.stages().len() == 1;
        let fitted = if has_end {
            profile.fitted_to(duration)
        } else {
            None
        };
        *profile = fitted.ok_or_else(|| {
            usage!("the last stage of {setting} has no time; add one, as in 'for 10s', or a {DURATION} that reaches past the others")
        })?;
    }
    if let Some(profile) = &builder.rate_profile {
        let mean = profile.count_until(duration) / duration.as_seconds();
        if mean == 0.0 {
            return Err(usage!(
                "{RATE} is 0 until {DURATION} is over; let the run last longer"
            ));
        }
        builder.rate = Some(mean);
    }
    Ok(())
}
