//! What follows from some settings for others: the commands of a queue or of subscribers, and a profile's length.

use super::builder::PlanBuilder;
use crate::plan::line::{self, Piece};
use crate::plan::load::{DEFAULT_DURATION, MAX_RATE};
use crate::plan::setting::*;
use crate::plan::{KeySpace, Listen, Operation, Plan, Profile, Queue, Sizes, Span, Step, builtin};
use crate::traffic::Survey;

const DEFAULT_CHANNEL: &str = "respbench";
const MESSAGE_BYTES: u64 = 32;
const QUEUE_PREFIX: &str = "respbench:queue:";
const JOB_BYTES: u64 = 200;
/// Unless told otherwise, each recorded client has a connection, up to this many.
const MOST_CLIENT_CONNECTIONS: u64 = 1000;
/// A recorded client may have pipelined, and what it sent at once must not wait for replies.
const TIMED_PIPELINE: u32 = 1000;

/// How long a drill goes on after its last fault could be noticed.
const TIME_TO_RECOVER: Span = Span::seconds(4);

/// Supplies the commands that `--queue`, `--subscribers`, `--vectors` and `--idle` imply.
pub fn add_commands(builder: &mut PlanBuilder) -> Result<(), String> {
    add_queue(builder)?;
    add_publishing(builder)?;
    add_replay(builder)?;
    if has_no_commands(builder) && builder.has(VECTORS) && !builder.plan.has_replay() {
        builder.tests.push(&builtin::VSIM);
        builder.prefill.get_or_insert(true);
    }
    if has_no_commands(builder) && builder.plan.load.idle && !builder.plan.has_replay() {
        builder.plan.workload.operations.push(Operation::idle());
    }
    Ok(())
}

fn has_no_commands(builder: &PlanBuilder) -> bool {
    builder.tests.is_empty() && builder.plan.workload.operations.is_empty()
}

fn add_queue(builder: &mut PlanBuilder) -> Result<(), String> {
    let Some(kind) = builder.queue_kind else {
        return match builder.consumers.is_some() || builder.work.is_some() {
            true => Err(format!(
                "{CONSUMERS} and {WORK} go with a queue; add {QUEUE} list or {QUEUE} stream"
            )),
            false => Ok(()),
        };
    };
    if !has_no_commands(builder) || builder.plan.workload.subscribers > 0 || builder.has(LISTEN) {
        return Err(format!(
            "{QUEUE} brings its own commands; to send others beside them, give each load a {GROUP}"
        ));
    }
    let usual = Queue::default();
    let queue = Queue {
        kind,
        consumers: builder.consumers.unwrap_or(usual.consumers),
        work: builder.work.unwrap_or(usual.work),
    };
    let (has_prefix, has_sizes) = (builder.has(KEY_PREFIX), builder.has(VALUE_SIZE));
    let (name, workload) = (&mut builder.plan.name, &mut builder.plan.workload);
    workload.keys = KeySpace {
        prefix: if has_prefix {
            workload.keys.prefix.clone()
        } else {
            QUEUE_PREFIX.into()
        },
        count: 1,
        padded: false,
        ..KeySpace::default()
    };
    if !has_sizes {
        workload.sizes = Sizes::Fixed(JOB_BYTES);
    }
    if name.is_empty() {
        *name = "job queue".into();
    }
    (workload.queue, workload.operations) = (Some(queue), vec![queue.enqueue()]);
    builder.prefill = Some(false);
    Ok(())
}

/// Reads the recording through, for its rate and its clients.
fn add_replay(builder: &mut PlanBuilder) -> Result<(), String> {
    let mut replay = std::mem::take(&mut builder.replay);
    if replay.files.is_empty() {
        return match builder.has(SPEED) || builder.has(LOOP) || replay.sends_all {
            true => Err(format!(
                "{SPEED}, {LOOP} and {REPLAY_ALL} go with a recording; add {REPLAY} FILE"
            )),
            false => Ok(()),
        };
    }
    let has_rate = builder.plan.load.rate.is_some();
    if !has_no_commands(builder) {
        return Err(format!(
            "{REPLAY} brings its own commands; to send others beside them, give each load a {GROUP}"
        ));
    } else if has_rate && builder.has(SPEED) {
        return Err(format!(
            "{RATE} replaces the recorded times, which {SPEED} scales; keep one"
        ));
    }
    replay.has_database = builder.has(DB) || builder.plan.target.database() != 0;
    replay.has_value_size = builder.has(VALUE_SIZE);
    let load = &builder.plan.load;
    if !builder.has(LOOP) {
        replay.passes = (load.duration.is_none() && load.requests.is_none()).then_some(1);
    }
    if !builder.has(SPEED) && !has_rate {
        replay.speed = Some(1.0);
    }
    let survey = Survey::for_plan(&builder.plan, &replay).map_err(|cause| cause.to_string())?;
    if survey.length.is_none() && replay.speed.take().is_some() && builder.has(SPEED) {
        return Err(format!(
            "the recording has no times to scale; give {SPEED} max, or a {RATE}"
        ));
    }
    let (has_connections, has_pipeline) = (builder.has(CONNECTIONS), builder.has(PIPELINE));
    let Plan {
        name,
        target,
        load,
        workload,
        ..
    } = &mut builder.plan;
    if let Some(clients) = survey.clients.filter(|_| !has_connections) {
        // Spread over several nodes, a connection for each client would not be one to each.
        let fewest = if target.layout.is_partitioned() {
            load.connections
        } else {
            1
        };
        load.connections = (clients.min(MOST_CLIENT_CONNECTIONS) as u32)
            .max(fewest)
            .max(load.own_part().of);
    }
    if let Some((speed, rate)) = replay.speed.zip(survey.rate(target, load)) {
        load.rate = Some((speed * rate).clamp(0.001, MAX_RATE));
    }
    if load.rate.is_some() && !has_pipeline {
        load.pipeline = TIMED_PIPELINE;
    }
    if name.is_empty() {
        *name = "replay".into();
    }
    (load.ends_with_recording, workload.replay) = (true, Some(replay));
    Ok(())
}

fn add_publishing(builder: &mut PlanBuilder) -> Result<(), String> {
    let (is_open, has_sizes) = (has_no_commands(builder), builder.has(VALUE_SIZE));
    let has_subscribers = builder.has(SUBSCRIBERS) || builder.has(LISTEN);
    if builder.has(LISTEN) && !builder.has(SUBSCRIBERS) {
        builder.plan.workload.subscribers = 1;
    }
    let workload = &mut builder.plan.workload;
    let is_sharded = |step: &Step| line::command_name(&step.send) == "SPUBLISH";
    if workload.listen.is_none() && workload.subscribers > 0 && workload.steps().any(is_sharded) {
        workload.listen = Some(Listen::Sharded);
    }
    workload
        .listen
        .take_if(|listen| *listen == Listen::Channels);
    if !(builder.channels.is_empty() || is_open && has_subscribers) {
        return Err(format!(
            "{CHANNEL} goes with {SUBSCRIBERS}, in place of {TESTS} or {COMMAND}"
        ));
    }
    if !workload.patterns.is_empty() && !has_subscribers {
        return Err(format!("{PATTERN} goes with {SUBSCRIBERS}"));
    }
    if workload.listen == Some(Listen::Invalidations) {
        if !is_open || !builder.channels.is_empty() {
            return Err(format!(
                "{LISTEN} invalidations brings its own writes; to send others beside them, give each load a {GROUP}"
            ));
        }
        workload.operations = vec![invalidating(&workload.keys.prefix)?];
        builder.prefill = Some(false);
        return Ok(());
    }
    let publishes = is_open && has_subscribers;
    if !has_sizes && (publishes || workload.subscribers > 0) {
        workload.sizes = Sizes::Fixed(MESSAGE_BYTES);
    }
    if publishes && builder.channels.is_empty() {
        builder.channels.push(DEFAULT_CHANNEL.into());
    }
    let name = if workload.listen.is_some() {
        "SPUBLISH"
    } else {
        "PUBLISH"
    };
    for channel in &builder.channels {
        let send = format!("{name} {} __data__", line::quote(channel.as_bytes()));
        workload
            .operations
            .push(Operation::of(vec![Step::new(send)]));
    }
    Ok(())
}

/// An invalidation holds only a key, so the key holds the time. Within one transaction, writing and
/// deleting it make one invalidation and leave nothing behind.
fn invalidating(prefix: &str) -> Result<Operation, String> {
    let mut key = vec![Piece::Text(prefix.into())];
    key.extend(line::words("{__id__}:__timestamp__")?.remove(0));
    let key = line::write_word(&key);
    Ok(Operation {
        name: "invalidation".into(),
        ..Operation::parse(&format!("MULTI ; SET {key} __data__ ; DEL {key} ; EXEC"))?
    })
}

/// Settles how long the run and its stages last. `usual` is for a run that does not say.
pub fn fit_profiles(builder: &mut PlanBuilder, usual: Option<Span>) -> Result<(), String> {
    let has_timeout = builder.has(TIMEOUT);
    let Plan {
        load,
        drill,
        target,
        ..
    } = &mut builder.plan;
    let down_after = target
        .spawn
        .as_ref()
        .and_then(|spawn| spawn.down_after)
        .unwrap_or_default();
    let faults = drill.faults.first().zip(drill.faults.last());
    let usual = faults
        .map(|(_, last)| last.at + down_after * 2 + TIME_TO_RECOVER)
        .max(usual);
    // A run gives up on a server that is away for the whole timeout, which must not end a drill.
    if let Some((first, last)) = faults.filter(|_| !has_timeout) {
        load.timeout = load
            .timeout
            .max(last.at - first.at + down_after * 2 + TIME_TO_RECOVER);
    }
    let of_stages = load.profiles().filter_map(Profile::length).max();
    load.duration = load
        .duration
        .or(of_stages)
        .or(usual.filter(|_| load.requests.is_none()));
    if load.rate_profile.is_some() && !builder.replay.files.is_empty() {
        load.duration.get_or_insert(DEFAULT_DURATION);
    }
    let is_open_ended = load.duration.is_none();
    let duration = load.duration.unwrap_or(DEFAULT_DURATION);
    for (setting, profile) in [
        (RATE, &mut load.rate_profile),
        (CONNECTIONS, &mut load.connections_profile),
    ] {
        let Some(profile) = profile else { continue };
        let is_known = !is_open_ended || profile.stages().len() == 1;
        *profile = profile.fitted_to(duration).filter(|_| is_known).ok_or_else(|| {
            format!("the last stage of {setting} has no time; add one, as in 'for 10s', or a {DURATION} that reaches past the others")
        })?;
    }
    if let Some(profile) = &load.rate_profile {
        let mean = profile.count_until(duration) / duration.as_seconds();
        if mean == 0.0 {
            return Err(format!(
                "{RATE} is 0 until {DURATION} is over; let the run last longer"
            ));
        }
        load.rate = Some(mean);
    }
    Ok(())
}
