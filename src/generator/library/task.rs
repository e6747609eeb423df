//! One task: take an operation, await the library, check and record the reply.

use std::sync::{Arc, Mutex, OnceLock};

use bytes::Bytes;

use super::client::{Answer, Failure, Pool};
use super::outages::Outages;
use super::recorders::{ThreadRecorder, ThreadRecorders};
use super::trace;
use super::work::Work;
use crate::generator::{Ending, GroupContext, Pass};
use crate::plan::{Clients, Layout};
use crate::protocol::{Value, preview};
use crate::results::ErrorKind;
use crate::system::clock::Instant;
use crate::system::lock;
use crate::workload::commands::Lookup;
use crate::workload::field::to_bytes;
use crate::workload::program::Check;
use crate::workload::verify::Verifier;
use crate::workload::{Command, Draw, Op, Ticket};

/// What the tasks of one pass share.
pub struct SharedPass {
    pub context: Arc<GroupContext>,
    pub clients: Clients,
    pub pass: Pass,
    pub work: Work,
    pub recorders: ThreadRecorders,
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
            recorders: ThreadRecorders::new(&context.program, threads, pass.start),
            verifier: Mutex::default(),
            ending: OnceLock::new(),
            outages: Outages::default(),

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

/// An operation in the library's hands. If its task is cancelled before it ends, it is lost.
struct Flight<'a> {
    shared: &'a SharedPass,
    operation: &'a Op,
    due: Option<Instant>,
    /// When its task was ready for it.
    free_since: Instant,
    sent: Instant,
    has_ended: bool,
    has_succeeded: bool,
}

impl Flight<'_> {
    #[inline]
    fn end(&mut self, now: Instant, record: impl FnOnce(&mut ThreadRecorder)) {
        self.has_ended = true;
        let mut local = self.shared.recorders.own(now);

        if let Some(due) = self.due {
            local
                .recorder
                .send_lags
                .record(self.sent - due.max(self.free_since), 1);
        }
        if self.shared.context.keeps_course() {
            let (grid, start) = (&self.shared.context.run.grid, self.shared.pass.start);
            let (course, due) = (&mut local.recorder.course, self.due.unwrap_or(self.sent));
            course.fell_due(grid, due - start, 1);
            match self.has_succeeded {
                true => course.succeeded(grid, due - start, now - due, 1),
                false => course.ended(grid, now - start, 1),
            }
        }
        let first_send = local.recorder.first_send.get_or_insert(self.sent);
        *first_send = self.sent.min(*first_send);
        record(&mut local);
    }

    #[inline]
    fn hear(&mut self, now: Instant, record: impl FnOnce(&mut ThreadRecorder)) {
        let (step, sent) = (self.operation.steps.start, self.sent);
        self.end(now, |local| {
            (local.heard_at, local.recorder.last_reply) = (now, Some(now));
            local.latency = now - sent;
            local.recorder.step_replies[step] += 1;
            record(local);
        });
    }

    #[inline]
    fn succeed(&mut self, now: Instant, (hits, misses): (u64, u64), was_checked: bool) {
        let (operation, due, sent) = (self.operation, self.due, self.sent);
        self.has_succeeded = true;
        self.hear(now, |local| {
            let tally = &mut local.recorder.operations[operation.row];
            tally.latencies.record(now - due.unwrap_or(sent), 1);
            (tally.hits, tally.misses) = (tally.hits + hits, tally.misses + misses);
            local.recorder.verified += u64::from(was_checked);
            if due.is_some() {
                local.recorder.service_times.record(now - sent, 1);
            }
        });
    }

    fn fail(&mut self, now: Instant, was_answered: bool, kind: &ErrorKind, text: &str) {
        let operation = self.operation;
        let record = |local: &mut ThreadRecorder| {
            local.recorder.operations[operation.row].errors += 1;
            local.recorder.verified += u64::from(*kind == ErrorKind::Verify);
            local.recorder.errors.note(kind, text.as_bytes(), 1);
        };
        if was_answered {
            self.hear(now, record)
        } else {
            self.end(now, record)
        }
    }

    fn lose(&mut self, now: Instant, kind: &ErrorKind, text: &str) {
        let operation = self.operation;
        self.end(now, |local| {
            local.recorder.operations[operation.row].lost += 1;
            local.recorder.errors.note(kind, text.as_bytes(), 1);
        });
    }

    /// Records a failure, and says whether it ends the run.
    fn take_failure(&mut self, failure: &Failure, node: usize, now: Instant) -> Option<Ending> {
        let shared = self.shared;
        let (context, library) = (&shared.context, shared.clients.library);
        let server = context.topology().nodes[node].address.clone();
        match failure {
            Failure::Answered(text) => {
                let kind = ErrorKind::of_reply(text.as_bytes());
                self.fail(now, true, &kind, text);
                Ending::after_error(context, &server, &kind, text.as_bytes())
            }
            Failure::Declined(kind, text) => {
                self.fail(now, false, kind, text);
                Ending::if_stopping_on_error(context, || Ending::LibraryDeclined(text.clone()))
            }
            Failure::TimedOut => {
                let cause = format!(
                    "{library} had no reply from {server} within {}",
                    context.group.load.timeout
                );
                self.lose(now, &ErrorKind::Timeout, &cause);
                let is_all_silent = shared.recorders.heard_at() < self.sent;
                // In a cluster, replies from other nodes do not show that this node is up.
                if is_all_silent || context.target.layout == Layout::Cluster {
                    shared.outages.open(node, self.sent, &cause);
                }
                let ending = Ending::LibraryUnanswered(cause);
                if is_all_silent {
                    Some(ending)
                } else {
                    Ending::if_stopping_on_error(context, || ending)
                }
            }
            Failure::Broken(cause) => {
                let cause = format!("{library} lost its connection to {server}: {cause}");
                self.lose(now, &ErrorKind::Disconnect, &cause);
                shared.outages.open(node, now, &cause);
                Some(Ending::LibraryDisconnected(cause))
            }
        }
    }
}

impl Drop for Flight<'_> {
    fn drop(&mut self) {
        if !self.has_ended {
            self.lose(
                self.shared.now(),
                &ErrorKind::Timeout,
                "the library had not answered when the run ended",
            );
        }
    }
}

/// What a task knows of the counter that it alone moves.
#[derive(Default)]
struct OwnCounter {
    latest: Option<i64>,
    /// Commands that were lost, and may yet take effect.
    in_doubt: i64,
}

impl OwnCounter {
    fn check(&mut self, key: &[u8], by: i64, reply: &Value) -> Result<(), String> {
        let &Value::Integer(actual) = reply else {
            return Err(format!("key {}: expected a number", preview(key)));
        };
        let Some(latest) = self.latest.replace(actual) else {
            return Ok(());
        };
        let (moved, by) = (i128::from(actual) - i128::from(latest), i128::from(by));
        if moved % by == 0 && (1..=1 + i128::from(self.in_doubt)).contains(&(moved / by)) {
            self.in_doubt -= (moved / by - 1) as i64;
            return Ok(());
        }
        Err(format!(
            "key {}: expected {}, actual {actual}",
            preview(key),
            i128::from(latest) + by
        ))
    }
}

fn render(command: &Command, ticket: Ticket, words: &mut Vec<Bytes>) {
    words.clear();
    words.extend(
        command
            .words
            .iter()
            .map(|word| Bytes::from(to_bytes(word, &Draw::of(ticket)))),
    );
}

pub async fn run<P: Pool>(shared: &SharedPass, pool: &P, number: u64) {
    let (context, clients) = (&shared.context, &shared.clients);
    let (program, timeout) = (&context.program, context.group.load.timeout.as_duration());
    let (mut words, mut counter, mut active) = (Vec::new(), OwnCounter::default(), None);
    let mut now = shared.now();
    while let Some(item) = shared.work.take(now, &mut active).await {
        // Keys are sequential then, so the ticket with a task's number always draws that task's key.
        let ticket = match clients.own_keys {
            true => Ticket::new(0, number, false),
            false => Ticket::new(0, item.index, shared.pass.is_warmup),
        };
        let operation = &program.operations[program.choose(ticket)];
        let command = &program.commands[operation.steps.start];
        if words.is_empty() || !clients.own_keys {
            render(command, ticket, &mut words);
        }
        let sent = shared.now();
        let mut flight = Flight {
            shared,
            operation,
            due: item.due,
            free_since: now,
            sent,
            has_ended: false,
            has_succeeded: false,
        };
        let outcome = trace::in_span(pool.call(command, &words, timeout), command, clients).await;
        now = shared.now();

        let node = || {
            let key = command
                .traits
                .keys
                .first()
                .map_or(&[][..], |&at| &words[at]);
            context.topology().placement.primary_of(key, false)
        };
        if outcome.is_ok() && shared.outages.is_any_open() {
            shared.outages.end(node(), now);
        }
        let ending = match outcome {
            Ok(answer) => {
                let verdict = command
                    .check
                    .filter(|_| answer.shape().holds_value())
                    .map(|check| match check {
                        Check::Counter(by) if clients.own_keys => {
                            counter.check(&words[1], by, &answer.value())
                        }
                        _ => lock(&shared.verifier).check(
                            program,
                            command,
                            &Draw::of(ticket),
                            &answer.value(),
                            sent,
                            now,
                        ),
                    });
                let Some(Err(text)) = verdict else {
                    let found = match command.traits.lookup {
                        Lookup::None => (0, 0),
                        lookup => lookup.hits_and_misses(&answer.shape()),
                    };
                    flight.succeed(now, found, verdict.is_some());
                    context.note_success();
                    continue;
                };
                flight.fail(now, true, &ErrorKind::Verify, &text);
                Ending::if_stopping_on_error(context, || Ending::WrongReply(text))
            }
            Err(failure) => {
                counter.in_doubt += i64::from(matches!(failure, Failure::TimedOut));
                flight.take_failure(&failure, node(), now)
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
        let mut counter = OwnCounter::default();
        let mut check = |lost, reply| {
            counter.in_doubt += lost;
            counter.check(b"k", -2, &Value::Integer(reply))
        };
        assert_eq!(
            [check(0, 10), check(0, 8), check(1, 6), check(0, 2)],
            [const { Ok(()) }; 4]
        );
        assert_eq!(check(0, -2), Err("key k: expected 0, actual -2".into()));
        assert_eq!(check(5, -2), Err("key k: expected -4, actual -2".into()));
        assert_eq!(check(0, -4), Ok(()));
    }
}
