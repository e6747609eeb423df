//! What follows from some settings for others: the commands of a queue or of subscribers, and a profile's length.

use super::builder::PlanBuilder;
use crate::plan::line::{self, Piece};
use crate::plan::load::DEFAULT_DURATION;
use crate::plan::setting::*;
use crate::plan::{KeySpace, Listen, Operation, Profile, Queue, Sizes, Span, Step};

const DEFAULT_CHANNEL: &str = "respbench";
const MESSAGE_BYTES: u64 = 32;
const QUEUE_PREFIX: &str = "respbench:queue:";
const JOB_BYTES: u64 = 200;

/// Supplies the commands that `--queue`, `--subscribers` and `--idle` imply.
pub fn add_commands(builder: &mut PlanBuilder) -> Result<(), String> {
    add_queue(builder)?;
    add_publishing(builder)?;
    if has_no_commands(builder) && builder.plan.load.idle {
        builder.plan.workload.operations.push(Operation {
            name: "IDLE".into(),
            ..Operation::parse("PING")?
        });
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
    let load = &mut builder.plan.load;
    let of_stages = load.profiles().filter_map(Profile::length).max();
    load.duration = load
        .duration
        .or(of_stages)
        .or(usual.filter(|_| load.requests.is_none()));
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
