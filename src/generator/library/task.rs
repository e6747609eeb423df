//! One task: take an operation, await the library, check and record the reply.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};

use bytes::Bytes;

use super::client::{Answer, Failure, Pool};
use super::outages::Outages;
use super::recorders::{ThreadRecorder, ThreadRecorders};
use super::trace;
use super::work::Work;
use crate::generator::RunContext;
use crate::generator::{Ending, Pass};
use crate::plan::{Clients, Layout};
use crate::protocol::{Value, preview};
use crate::results::recorder::error_kind;
use crate::system::clock;
use crate::system::lock;

use crate::workload::commands::Lookup;
use crate::workload::template::to_bytes;
use crate::workload::verify::{Check, Verifier};
use crate::workload::{Command, Draw, Op, Ticket};

/// What the tasks of one pass have in common.
pub struct Common {
    pub context: Arc<RunContext>,
    pub clients: Clients,
    pub pass: Pass,
    pub work: Work,
    pub recorders: ThreadRecorders,
    pub verifier: Mutex<Verifier>,
    pub ending: OnceLock<Ending>,
    pub outages: Outages,
    pub has_succeeded: AtomicBool,
    /// When the first command was handed to the library.
    pub first_send: AtomicU64,
}

/// An operation in the library's hands. If its task is cancelled before it ends, it is lost.
struct Flight<'a> {
    common: &'a Common,
    operation: &'a Op,
    due: Option<u64>,
    /// When its task was ready for it.
    free_since: u64,
    sent: u64,
    has_ended: bool,
}

impl Flight<'_> {
    #[inline]
    fn end(&mut self, now: u64, record: impl FnOnce(&mut ThreadRecorder)) {
        self.has_ended = true;
        let mut local = self.common.recorders.own(now);

        if let Some(due) = self.due {
            local.recorder.send_lags.record(self.sent.saturating_sub(due.max(self.free_since)), 1);
        }
        record(&mut local);
    }

    #[inline]
    fn hear(&mut self, now: u64, record: impl FnOnce(&mut ThreadRecorder)) {
        let step = self.operation.steps.start;
        self.end(now, |local| {
            (local.heard_at, local.recorder.last_reply) = (now, Some(now));
            local.recorder.step_replies[step] += 1;
            record(local);
        });
    }

    #[inline]
    fn succeed(&mut self, now: u64, (hits, misses): (u64, u64), was_checked: bool) {
        let (operation, due, sent) = (self.operation, self.due, self.sent);
        self.hear(now, |local| {
            let tally = &mut local.recorder.operations[operation.row];
            tally.latencies.record(now.saturating_sub(due.unwrap_or(sent)), 1);
            (tally.hits, tally.misses) = (tally.hits + hits, tally.misses + misses);
            local.recorder.verified += u64::from(was_checked);
            if due.is_some() {
                local.recorder.service_times.record(now - sent, 1);
            }
        });
    }

    fn fail(&mut self, now: u64, was_answered: bool, kind: &str, text: &str) {
        let operation = self.operation;
        let record = |local: &mut ThreadRecorder| {
            local.recorder.operations[operation.row].errors += 1;
            local.recorder.verified += u64::from(kind == "verify");
            local.recorder.note_error(kind, text.as_bytes(), 1);
        };
        if was_answered { self.hear(now, record) } else { self.end(now, record) }
    }

    fn lose(&mut self, now: u64, kind: &str, text: &str) {
        let operation = self.operation;
        self.end(now, |local| {
            local.recorder.operations[operation.row].lost += 1;
            local.recorder.note_error(kind, text.as_bytes(), 1);
        });
    }

    /// Records a failure, and says whether it ends the run.
    fn suffer(&mut self, failure: &Failure, node: usize, now: u64) -> Option<Ending> {
        let common = self.common;
        let (plan, library) = (&common.context.plan, common.clients.library);
        let server = common.context.topology().nodes[node].address.clone();
        match failure {
            Failure::Answered(text) => {
                self.fail(now, true, error_kind(text.as_bytes()), text);
                Ending::after_error_reply(plan, &server, text.as_bytes(), common.has_succeeded.load(Relaxed))
            }
            Failure::Declined(kind, text) => {
                self.fail(now, false, kind, text);
                Ending::if_told_to_stop(plan, || text.clone())
            }
            Failure::TimedOut => {
                let said = format!("{library} had no reply from {server} within {}", plan.load.timeout);
                self.lose(now, "timeout", &said);
                let is_all_silent = common.recorders.heard_at() < self.sent;
                // Of several nodes, the others' replies say nothing of this one.
                if is_all_silent || plan.target.layout == Layout::Cluster {
                    common.outages.open(node, self.sent, &said);
                }
                let cause = said + "; check the server, or raise --timeout";
                if is_all_silent {
                    Some(Ending::Failed(cause))
                } else {
                    Ending::if_told_to_stop(plan, || cause)
                }
            }
            Failure::Broken(cause) => {
                let said = format!("{library} lost its connection to {server}: {cause}");
                self.lose(now, "disconnect", &said);
                common.outages.open(node, now, &said);
                Some(Ending::Failed(said + "; to measure through an outage, use respbench run"))
            }
        }
    }
}

impl Drop for Flight<'_> {
    fn drop(&mut self) {
        if !self.has_ended {
            self.lose(clock::now(), "timeout", "the library had not answered when the run ended");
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
        let Some(latest) = self.latest.replace(actual) else { return Ok(()) };
        let (moved, by) = (i128::from(actual) - i128::from(latest), i128::from(by));
        if moved % by == 0 && (1..=1 + i128::from(self.in_doubt)).contains(&(moved / by)) {
            self.in_doubt -= (moved / by - 1) as i64;
            return Ok(());
        }
        Err(format!("key {}: expected {}, actual {actual}", preview(key), i128::from(latest) + by))
    }
}

fn render(command: &Command, ticket: Ticket, words: &mut Vec<Bytes>) {
    words.clear();
    words.extend(command.words.iter().map(|word| Bytes::from(to_bytes(word, &Draw::of(ticket)))));
}

pub async fn run<P: Pool>(common: &Common, pool: &P, number: u64) {
    let (plan, program, clients) = (&common.context.plan, &common.context.program, &common.clients);
    let (mut words, mut counter, mut is_first) = (Vec::new(), OwnCounter::default(), true);
    common.work.started().await;
    let mut now = clock::now();
    while let Some(item) = common.work.take(now).await {
        // Keys are sequential then, so the ticket with a task's number always draws that task's key.
        let ticket = match clients.own_keys {
            true => Ticket::new(0, number, false),
            false => Ticket::new(0, item.index, common.pass.is_warmup),
        };
        let operation = &program.operations[program.choose(ticket)];
        let command = &program.commands[operation.steps.start];
        if is_first || !clients.own_keys {
            render(command, ticket, &mut words);
        }
        let sent = clock::now();
        if std::mem::take(&mut is_first) {
            common.first_send.fetch_min(sent, Relaxed);
        }
        let mut flight = Flight { common, operation, due: item.due, free_since: now, sent, has_ended: false };
        let outcome =
            trace::in_span(pool.call(command, &words, plan.load.timeout.as_duration()), command, clients)
                .await;
        now = clock::now();

        let node = || {
            let key = command.traits.keys.first().map_or(&[][..], |&at| &words[at]);
            common.context.topology().placement.primary_of(key, false)
        };
        if outcome.is_ok() && common.outages.is_any_open() {
            common.outages.end(node(), now);
        }
        let ending = match outcome {
            Ok(answer) => {
                let verdict =
                    command.check.filter(|_| answer.shape().holds_value()).map(|check| match check {
                        Check::Counter(by) if clients.own_keys => {
                            counter.check(&words[1], by, &answer.value())
                        }
                        _ => lock(&common.verifier).check(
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
                    // Read first, so that the threads do not pass the cache line around.
                    if !common.has_succeeded.load(Relaxed) {
                        common.has_succeeded.store(true, Relaxed);
                    }
                    continue;
                };
                flight.fail(now, true, "verify", &text);
                Ending::after_wrong_reply(plan, &text)
            }
            Err(failure) => {
                counter.in_doubt += i64::from(matches!(failure, Failure::TimedOut));
                flight.suffer(&failure, node(), now)
            }
        };
        if let Some(ending) = ending {
            common.ending.get_or_init(|| ending);
            common.context.stop();
            common.work.close(now);
        }
        // A library may fail without ever waiting, and must get a turn to catch up.
        tokio::task::yield_now().await;
        now = clock::now();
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
        assert_eq!([check(0, 10), check(0, 8), check(1, 6), check(0, 2)], [const { Ok(()) }; 4]);
        assert_eq!(check(0, -2), Err("key k: expected 0, actual -2".into()));
        assert_eq!(check(5, -2), Err("key k: expected -4, actual -2".into()));
        assert_eq!(check(0, -4), Ok(()));
    }
}
