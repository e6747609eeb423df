//! Sends the commands of `--at`, each on a thread of its own so that a slow one delays no other.

use std::collections::BTreeMap;
use std::sync::mpsc::channel;

use super::contexts::Contexts;
use super::side_commands::SideCommands;
use crate::error::Result;
use crate::plan::units::grouped;
use crate::plan::{Event, Span, line};
use crate::protocol::Value;
use crate::results::figures::{EventKind, EventResult};
use crate::system::clock::Instant;
use crate::system::side_task::{Alarm, SideTask, in_parallel};
use crate::target::client::SIDE_TIMEOUT;

/// The bytes of reply text that are kept for one event, over all its repeats.
const MAX_REPLY_BYTES: usize = 4 << 20;
/// Every reply keeps at least this many bytes.
const FEWEST_REPLY_BYTES: usize = 200;

/// Starts sending the plan's events. Finishing the task gives a result for each send, and for each event that was never
/// sent.
pub fn schedule(contexts: &Contexts, start: Instant) -> SideTask<Vec<EventResult>> {
    let clock = &contexts.run.clock;
    let (report, reports) = channel();
    // The key is the event's index in the plan, and how often it was sent before.
    let mut results = BTreeMap::new();
    let mut senders = Vec::new();
    for (index, event) in contexts.run.plan.events.iter().enumerate() {
        let unsent = EventResult {
            start_seconds: event.at.as_seconds(),
            command: contexts.run.plan.redact(&event.command),
            ok: false,
            reply: "not sent, as the run ended first".into(),
            kind: EventKind::Command,
        };
        results.insert((index, 0), unsent.clone());
        let contexts = contexts.clone();
        let event = event.clone();
        let report = report.clone();
        senders.push(SideTask::spawn(clock, move |alarm| {
            send_when_due(&contexts, &event, start, alarm, unsent, |count, result| {
                let _ = report.send(((index, count), result.clone()));
            });
        }));
    }
    SideTask::spawn(clock, move |alarm| {
        alarm.sleep_until_cancelled();
        // The senders are not joined, because a blocking command could hold one up for the whole timeout.
        drop(senders);
        while let Ok((key, result)) = reports.recv_timeout(SIDE_TIMEOUT) {
            results.insert(key, result);
        }
        let mut results: Vec<_> = results.into_values().collect();
        results.sort_by(|a, b| a.start_seconds.total_cmp(&b.start_seconds));
        results
    })
}

/// Sends one event each time that it falls due. `report` is given the number of earlier sends and the result,
/// once as the command is sent and again when its reply has come.
fn send_when_due(
    contexts: &Contexts,
    event: &Event,
    start: Instant,
    alarm: &Alarm,
    mut result: EventResult,
    report: impl Fn(usize, &EventResult),
) {
    let clock = alarm.clock();
    let limit = contexts.run.plan.time_limit();
    let mut at = event.at;
    let mut room = MAX_REPLY_BYTES;
    let times = if event.repeats { usize::MAX } else { 1 };
    for count in 0..times {
        if limit.is_some_and(|limit| at >= limit) || !alarm.sleep_until(start + at) {
            break;
        }
        result.start_seconds = clock.now().seconds_since(start);
        result.ok = false;
        result.reply = "no reply by the end of the run".into();
        report(count, &result);
        let outcome = send(contexts, event);
        result.ok = outcome.is_ok();
        let reply = outcome.unwrap_or_else(|cause| cause.to_string());
        result.reply = within_room(reply, &mut room);
        report(count, &result);
        // Any repeats that fell due during the wait for the reply are skipped.
        at = event.at * ((clock.now() - start).div_floor(event.at.max(Span(1))) + 1);
    }
}

/// Sends an event to all its nodes at once, since only one time is reported. Replies that differ are listed in the
/// nodes' order.
fn send(contexts: &Contexts, event: &Event) -> Result<String> {
    let words = line::literal_words(&event.command)?;
    let side = SideCommands::of_run(contexts);
    let ask = |node| {
        let mut client = side.connect(node, contexts.run.plan.timeout().as_duration())?;
        Ok(describe(&side.send(&mut client, &words)?))
    };
    let nodes = side.destinations(&words)?;
    let mut replies = in_parallel(nodes, ask)
        .into_iter()
        .collect::<Result<Vec<_>>>()?;
    if replies.iter().all(|reply| *reply == replies[0]) {
        replies.truncate(1);
    }
    Ok(replies.join(", "))
}

/// Cuts a reply to fit in `room`, and subtracts its length. An event may repeat for hours, so once `room` is used up
/// only the start of each reply is kept.
fn within_room(reply: String, room: &mut usize) -> String {
    let kept = reply.floor_char_boundary((*room).max(FEWEST_REPLY_BYTES));
    *room = room.saturating_sub(kept);
    if kept == reply.len() {
        return reply;
    }
    format!(
        "{}… (cut; it had {} bytes)",
        &reply[..kept],
        grouped(reply.len() as u64)
    )
}

/// Turns a reply into text. An aggregate's items are not shown, since the reply to CONFIG GET can hold a password.
fn describe(reply: &Value) -> String {
    reply.text().unwrap_or_else(|| {
        if *reply == Value::Null {
            "(nil)".into()
        } else {
            format!("({} items)", reply.items().len())
        }
    })
}
