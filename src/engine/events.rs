//! Sends the commands of `--at`, each on a thread of its own so that a slow one delays no other.

use std::collections::BTreeMap;
use std::panic::resume_unwind;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};

use super::side_commands::{self, destinations};
use crate::error::{Error, Result};
use crate::generator::GroupContext;
use crate::plan::units::grouped;
use crate::plan::{Event, Span, line};
use crate::protocol::Value;
use crate::results::run::{EventKind, EventResult};
use crate::system::clock::Instant;
use crate::target::client::SIDE_TIMEOUT;

/// What all the replies to one event may take.
const MOST_REPLY_BYTES: usize = 4 << 20;
const FEWEST_REPLY_BYTES: usize = 200;

pub struct Events {
    /// Dropping these calls off the events that have not begun.
    pending: Vec<Sender<()>>,
    results: BTreeMap<Sending, EventResult>,
    news: Receiver<(Sending, EventResult)>,
}

/// An event's place among the plan's, and how often it was sent before.
type Sending = (usize, usize);

pub fn schedule(context: &Arc<GroupContext>, start: Instant) -> Events {
    let (tell, news) = channel();
    let mut events = Events {
        pending: Vec::new(),
        results: BTreeMap::new(),
        news,
    };
    let plan = &context.plan;
    for (index, event) in plan
        .workload
        .events
        .iter()
        .enumerate()
        .filter(|_| plan.load.own_part().number == 1)
    {
        let command = plan.redact(&event.command);
        let unsent = EventResult {
            start_seconds: event.at.as_seconds(),
            command,
            ok: false,
            reply: "not sent, as the run ended first".into(),
            kind: EventKind::Command,
        };
        let (pending, called_off) = channel();
        events.pending.push(pending);
        events.results.insert((index, 0), unsent.clone());
        let (context, event, tell) = (context.clone(), event.clone(), tell.clone());
        std::thread::spawn(move || {
            let (clock, limit) = (&context.run.clock, context.plan.load.time_limit());
            let (mut at, mut room) = (event.at, MOST_REPLY_BYTES);
            for count in 0..if event.repeats { usize::MAX } else { 1 } {
                if limit.is_some_and(|limit| at >= limit)
                    || !clock.sleep_until(start + at, &called_off)
                {
                    break;
                }
                let mut result = EventResult {
                    start_seconds: clock.now().seconds_since(start),
                    reply: "no reply by the end of the run".into(),
                    ..unsent.clone()
                };
                let _ = tell.send(((index, count), result.clone()));
                let outcome = send(&context, &event);
                result.ok = outcome.is_ok();
                let reply = outcome.unwrap_or_else(|cause| cause.to_string());
                result.reply = within_room(reply, &mut room);
                let _ = tell.send(((index, count), result));
                // A time that passed while it waited for the reply is left out.
                at = event.at * ((clock.now() - start).whole(event.at.max(Span(1))) + 1);
            }
        });
    }
    events
}

/// Sends to all its nodes at once, since one time is reported. Replies that differ are listed in their order.
fn send(context: &GroupContext, event: &Event) -> Result<String> {
    let words = line::literal_words(&event.command).map_err(Error::Usage)?;
    let ask = |node| {
        let mut client = context.connect(node, context.plan.load.timeout.as_duration())?;
        side_commands::send(context, &mut client, &words).map(|reply| describe(&reply))
    };
    let nodes = destinations(context, &words)?;
    let replies: Result<Vec<_>> = std::thread::scope(|scope| {
        let asked: Vec<_> = nodes
            .iter()
            .map(|&node| scope.spawn(move || ask(node)))
            .collect();
        asked
            .into_iter()
            .map(|thread| thread.join().unwrap_or_else(|panic| resume_unwind(panic)))
            .collect()
    });
    let mut replies = replies?;
    if replies.iter().all(|reply| *reply == replies[0]) {
        replies.truncate(1);
    }
    Ok(replies.join(", "))
}

/// Takes a reply's bytes out of `room`. An event may repeat for hours, so once there is none only the start is kept.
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

/// An aggregate is not shown, since the reply to CONFIG GET can hold a password.
fn describe(reply: &Value) -> String {
    reply.text().unwrap_or_else(|| {
        if *reply == Value::Null {
            "(nil)".into()
        } else {
            format!("({} items)", reply.items().len())
        }
    })
}

impl Events {
    pub fn finish(mut self) -> Vec<EventResult> {
        self.pending.clear();
        while let Ok((sending, result)) = self.news.recv_timeout(SIDE_TIMEOUT) {
            self.results.insert(sending, result);
        }
        let mut results: Vec<_> = self.results.into_values().collect();
        results.sort_by(|a, b| a.start_seconds.total_cmp(&b.start_seconds));
        results
    }
}
