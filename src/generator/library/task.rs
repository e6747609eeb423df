//! One task: take an operation, await the library, check and record the reply.

use std::sync::{Arc, Mutex, MutexGuard, OnceLock};

use bytes::Bytes;

use super::client::{Answer, LibraryFailure, Pool};
use super::meters::{ThreadMeter, ThreadMeters};
use super::outages::Outages;
use super::trace;
use super::turn::SendTimes;
use super::work::Work;
use crate::generator::lateness::Vacancy;
use crate::generator::meter::{Attempt, Batch, RoundTrip};
use crate::generator::{ConnectionFailure, Ending, GroupContext, Pass};
use crate::plan::{Clients, Span};
use crate::protocol::{Value, preview};
use crate::results::ErrorKind;
use crate::system::clock::Instant;
use crate::system::lock;
use crate::workload::commands::Lookup;
use crate::workload::field::to_bytes;
use crate::workload::program::Check;
use crate::workload::verify::Verifier;
use crate::workload::{Draw, Ticket};

/// What the tasks of one pass share.
pub struct SharedPass {
    pub context: Arc<GroupContext>,
    pub clients: Clients,
    pub pass: Pass,
    pub work: Work,
    pub send_times: SendTimes,
    pub meters: ThreadMeters,
    pub verifier: Mutex<Verifier>,
    pub ending: OnceLock<Ending>,
    pub outages: Outages,
}

impl SharedPass {
    pub fn new(
        context: Arc<GroupContext>,
        clients: Clients,
        pass: Pass,
        threads: usize,
    ) -> SharedPass {
        SharedPass {
            work: Work::new(&context, pass),
            send_times: SendTimes::new(clients.tasks),
            meters: ThreadMeters::new(&context, threads, pass.start),
            verifier: Mutex::default(),
            ending: OnceLock::new(),
            outages: Outages::new(&context, &clients),
            context,
            clients,
            pass,
        }
    }

    #[inline]
    fn now(&self) -> Instant {
        self.work.barrier.now()
    }
}

/// An operation that the library has been given. If its task is cancelled before it ends, it is lost.
struct PendingCall<'a> {
    shared: &'a SharedPass,
    batch: Batch,
    /// The index of the operation's only command among the program's commands.
    step: usize,
    node: usize,
    /// At a fixed rate, how late the generator was with the operation.
    lag: Option<Span>,
    sent: Instant,
    /// When the call got its connection. This is `sent`, unless the pool made it wait.
    checked_out: Instant,
    has_ended: bool,
}

impl<'a> PendingCall<'a> {
    /// Starts the operation on the meter of the thread where it ends, since tasks change threads.
    #[inline]
    fn end(&mut self, now: Instant) -> MutexGuard<'a, ThreadMeter> {
        self.has_ended = true;
        let mut thread = self.shared.meters.of_this_thread(now);
        thread.meter.adopt(self.batch.start, self.sent, now);
        if let Some(lag) = self.lag {
            self.batch.late = thread.meter.sent_late(self.batch.start, lag, 1);
        }
        thread
    }

    #[inline]
    fn end_with_reply(&mut self, now: Instant) -> MutexGuard<'a, ThreadMeter> {
        let mut thread = self.end(now);
        thread.latest_reply = Some((now, now - self.sent));
        thread.meter.replied(self.step, 1, now);
        thread
    }

    fn attempt(&self) -> Attempt {
        Attempt::of(self.batch, self.sent)
    }

    fn lose(&mut self, now: Instant, kind: &ErrorKind, cause: &str) {
        self.end(now)
            .meter
            .lost(self.node, [self.attempt()], kind, cause);
    }

    /// Records a failure, and returns an ending if the failure ends the run.
    fn fail(&mut self, failure: LibraryFailure, now: Instant) -> Option<Ending> {
        let SharedPass {
            context,
            clients,
            meters,
            outages,
            ..
        } = self.shared;
        let library = clients.library;
        let timeout = context.group.load.timeout;
        let address = context.topology().nodes[self.node].address.clone();
        match failure {
            LibraryFailure::Answered(text) => {
                let text = text.as_bytes();
                let kind = ErrorKind::of_reply(text);
                self.end_with_reply(now)
                    .meter
                    .failed(None, self.attempt(), &kind, text);
                if kind == ErrorKind::Loading {
                    outages.note_loading(self.node);
                } else if !kind.is_transient() {
                    outages.served(self.node, self.sent, self.checked_out, now);
                }
                Ending::after_error(context, &address, &kind, text)
            }
            LibraryFailure::Declined(kind, text) => {
                self.end(now)
                    .meter
                    .failed(None, self.attempt(), &kind, text.as_bytes());
                // bb8 also has no connection to lend while the server is away.
                if kind == ErrorKind::Checkout && self.is_target_silent(now, &text) {
                    return Some(Ending::Unconnected {
                        timeout,
                        cause: text,
                    });
                }
                Ending::if_stopping_on_error(context, || Ending::LibraryDeclined(text))
            }
            LibraryFailure::TimedOut => {
                let cause = format!("{library} had no reply from {address} within {timeout}");
                self.lose(now, &ErrorKind::Timeout, &cause);
                if self.is_target_silent(now, &cause) {
                    return Some(Ending::LibraryUnanswered(cause));
                }
                Ending::if_stopping_on_error(context, || Ending::LibraryUnanswered(cause))
            }
            LibraryFailure::Broken(cause) => {
                let cause = format!("{library} says: {cause}");
                let failure = ConnectionFailure::Lost { address, cause };
                let cause = failure.to_string();
                self.lose(now, &ErrorKind::Disconnect, &cause);
                context.run.servers.doubt_topology(None);
                let failing_since = outages.open(self.node, self.sent, now, &cause);
                if now >= failing_since.max(meters.heard_at()) + timeout {
                    return Some(Ending::Unconnected { timeout, cause });
                }
                Ending::if_stopping_on_error(context, || Ending::Connection(failure))
            }
        }
    }

    /// Judges a call that timed out. Opens an outage if its node is silent, and returns whether every node is.
    fn is_target_silent(&self, now: Instant, cause: &str) -> bool {
        let shared = self.shared;
        shared.context.run.servers.doubt_topology(None);
        shared
            .outages
            .open_if_silent(self.node, self.sent, now, cause);
        shared.meters.heard_at() < self.sent
    }
}

impl Drop for PendingCall<'_> {
    fn drop(&mut self) {
        if !self.has_ended {
            let now = self.shared.now();
            let cause = "the library had not answered when the run ended";
            self.lose(now, &ErrorKind::Timeout, cause);
            self.shared
                .outages
                .open_if_silent(self.node, self.sent, now, cause);
        }
    }
}

/// What a task knows of the counter that it alone moves.
#[derive(Default)]
struct TaskCounter {
    latest: Option<i64>,
    /// How many commands were lost, and may have taken effect or may yet do so.
    in_doubt: i64,
}

#[derive(Debug, PartialEq, thiserror::Error)]
enum WriteCheckError {
    #[error("expected a number")]
    NotANumber,
    #[error("expected {expected}, actual {actual}")]
    WrongValue { expected: i128, actual: i64 },
}

impl TaskCounter {
    fn check(&mut self, by: i64, reply: &Value) -> Result<(), WriteCheckError> {
        let &Value::Integer(actual) = reply else {
            return Err(WriteCheckError::NotANumber);
        };
        let Some(latest) = self.latest.replace(actual) else {
            return Ok(());
        };
        let by = i128::from(by);
        let moved = i128::from(actual) - i128::from(latest);
        if moved % by == 0 && (1..=1 + i128::from(self.in_doubt)).contains(&(moved / by)) {
            self.in_doubt -= (moved / by - 1) as i64;
            return Ok(());
        }
        let expected = i128::from(latest) + by;
        Err(WriteCheckError::WrongValue { expected, actual })
    }
}

/// Runs the task with this number until the pass has no more work.
pub async fn run<P: Pool>(shared: &SharedPass, pool: &P, number: u64) {
    let SharedPass {
        context,
        clients,
        outages,
        ..
    } = shared;
    let program = &context.program;
    let timeout = context.group.load.timeout.as_duration();
    let mut words = Vec::new();
    let mut node = 0;
    let mut counter = TaskCounter::default();
    let mut active = None;
    let mut now = shared.now();
    let mut vacancy = Vacancy::default();
    while let Some(item) = shared.work.take(now, &mut active).await {
        if item.due.is_some() {
            vacancy = vacancy.not_before(shared.work.barrier.rested_at());
        }
        let ticket = if clients.own_keys {
            // Keys are sequential then, so the ticket with a task's number always draws that task's key.
            Ticket::new(0, number, false)
        } else {
            Ticket::new(0, item.index, shared.pass.is_warmup)
        };
        let operation = program.choose(ticket);
        let step = program.operations[operation].steps.start;
        let command = &program.commands[step];
        let mut draw = Draw::of(ticket);
        if command.hands_over {
            let now = shared.now();
            draw.start = item
                .due
                .map_or(now, |due| due + vacancy.fill(due, now).total);
        }
        if words.is_empty() || !clients.own_keys || command.hands_over {
            words.clear();
            words.extend(
                command
                    .words
                    .iter()
                    .map(|word| Bytes::from(to_bytes(word, &draw))),
            );
            let key = command.traits.keys.first();
            node = outages.node_of(key.map_or(&[], |&index| &words[index]));
        }
        let sent = shared.now();
        let start = item.due.unwrap_or(sent);
        let batch = Batch {
            operation,
            ticket,
            count: 1,
            start,
            late: Span::ZERO,
        };
        let lateness = item.due.map(|due| vacancy.fill(due, sent));
        let mut call = PendingCall {
            shared,
            batch,
            step,
            node,
            lag: lateness.map(|lateness| lateness.total),
            sent,
            checked_out: sent,
            has_ended: false,
        };
        let note_send = |sent| {
            if item.due.is_some() {
                shared.send_times.set(number, sent);
            }
        };
        note_send(Some(sent));
        let on_checkout = || call.checked_out = shared.now();
        let outcome = trace::in_span(
            pool.call(command, &words, timeout, on_checkout),
            command,
            clients,
        )
        .await;
        note_send(None);
        now = shared.now();
        vacancy = Vacancy {
            since: now,
            lateness: lateness.unwrap_or_default().handed_on,
        };

        let ending = match outcome {
            Ok(answer) => {
                outages.served(node, sent, call.checked_out, now);
                let is_checked = command.check.is_some() && answer.shape().holds_value();
                let mismatch = match command.check {
                    _ if !is_checked => None,
                    Some(Check::Counter(by)) if clients.own_keys => {
                        let error = counter.check(by, &answer.value()).err();
                        error.map(|error| format!("key {}: {error}", preview(&words[1])))
                    }
                    _ => lock(&shared.verifier)
                        .check(program, command, &draw, &answer.value(), sent, now)
                        .err()
                        .map(|mismatch| mismatch.to_string()),
                };
                let meter = &mut call.end_with_reply(now).meter;
                meter.recorder.verified += u64::from(is_checked);
                if command.hands_over {
                    meter.handed_over(std::iter::once(ticket));
                }
                let Some(text) = mismatch else {
                    let found = match command.traits.lookup {
                        Lookup::None => (0, 0),
                        lookup => lookup.hits_and_misses(&answer.shape()),
                    };
                    let trip = RoundTrip {
                        sent,
                        read: now,
                        unread: Span::ZERO,
                    };
                    meter.succeeded(node, call.batch, found, trip);
                    context.note_success();
                    continue;
                };
                meter.failed(None, call.attempt(), &ErrorKind::Verify, text.as_bytes());
                Ending::if_stopping_on_error(context, || Ending::WrongReply(text))
            }
            Err(failure) => {
                let is_lost = matches!(
                    failure,
                    LibraryFailure::TimedOut | LibraryFailure::Broken(_)
                );
                counter.in_doubt += i64::from(is_lost);
                call.fail(failure, now)
            }
        };
        if let Some(ending) = ending {
            shared.ending.get_or_init(|| ending);
            context.run.stop();
            shared.work.close(now);
        }
        // A library may fail without ever waiting, and its own tasks must get to run.
        tokio::task::yield_now().await;
        now = shared.now();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_counter_may_skip_only_the_steps_that_were_lost() {
        let mut counter = TaskCounter::default();
        let mut check = |lost, reply| {
            counter.in_doubt += lost;
            counter.check(-2, &Value::Integer(reply))
        };
        assert_eq!(
            [check(0, 10), check(0, 8), check(1, 6), check(0, 2)],
            [const { Ok(()) }; 4]
        );
        let wrong = |expected, actual| Err(WriteCheckError::WrongValue { expected, actual });
        assert_eq!(check(0, -2), wrong(0, -2));
        assert_eq!(check(5, -2), wrong(-4, -2));
        assert_eq!(check(0, -4), Ok(()));
    }
}
