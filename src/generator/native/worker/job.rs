//! Operations that need more than a count: sequences, dependent steps, and anything sent again.

use super::routing::Parked;

use super::Worker;
use crate::generator::Ending;
use crate::plan::units::MILLISECOND;
use crate::plan::{Address, Layout};
use crate::protocol::{Kind, Reply, Value, parse_number, preview};
use crate::results::recorder::error_kind;

use crate::workload::commands::{Lookup, Traits};
use crate::workload::template::Saved;
use crate::workload::{Command, Draw, Program, Ticket};

const MAX_ATTEMPTS: u32 = 16;
/// Attempts that follow at once. Later ones back off, to let a cluster agree with itself.
const PROMPT_ATTEMPTS: u32 = 3;

#[derive(Debug, Default)]
pub struct Job {
    pub ticket: Ticket,
    pub operation: usize,
    /// Of the first attempt.
    pub start: u64,
    pub sent: u64,
    pub next_step: usize,
    pub saved: Vec<Saved>,
    pub attempts: u32,
    pub is_asking: bool,
    pub must_reload: bool,
    pub was_aborted: bool,
    pub hits: u64,
    pub misses: u64,
    pub trouble: Option<Trouble>,
    /// The error behind the latest retry, in case it comes to nothing.
    pub retried_for: Vec<u8>,
}

/// The first thing that went wrong among steps sent together.
#[derive(Debug)]
pub struct Trouble {
    /// Ours, if it is not the server's error.
    pub kind: Option<&'static str>,
    pub text: Vec<u8>,
    pub command: usize,
    /// False once another step has taken effect that a retry would repeat.
    pub can_retry: bool,
}

impl Job {
    pub fn draw(&self) -> Draw<'_> {
        Draw { ticket: self.ticket, start: self.start, saved: &self.saved }
    }

    pub fn wants(&self, command: &Command) -> bool {
        command.condition.is_none_or(|(slot, present)| self.saved[slot].is_some() == present)
    }

    pub fn skip_unwanted_steps(&mut self, program: &Program) {
        let end = program.operations[self.operation].steps.end;
        self.next_step =
            (self.next_step..end).find(|&step| self.wants(&program.commands[step])).unwrap_or(end);
    }

    fn fail(&mut self, kind: &'static str, text: String, command: usize) {
        self.trouble.get_or_insert(Trouble {
            kind: Some(kind),
            text: text.into(),
            command,
            can_retry: false,
        });
    }
}

/// An element of a reply, counted as in RESP2.
fn pick<'a>(value: &'a Value, element: usize, traits: &Traits) -> Option<&'a Value> {
    let items = value.items();
    let is_nested = matches!(items.first(), Some(Value::Array(_)));
    match traits.lookup {
        // RESP3 maps each stream to its entries, where RESP2 has a pair of them.
        Lookup::Entries if !is_nested => items.get(element.checked_mul(2)?),
        _ if traits.nests_pairs && is_nested => items.get(element / 2)?.items().get(element % 2),
        _ => items.get(element),
    }
}

fn saved_form(value: &Value) -> Saved {
    match value {
        // Only memcached's values come as a map here.
        Value::Map(pairs) => saved_form(&pairs.first()?.1),
        Value::Array(items) => saved_form(items.first()?),
        scalar => scalar.bytes().map(<[u8]>::to_vec).or_else(|| scalar.text().map(String::into_bytes)),
    }
}

impl Worker {
    /// Takes in the reply to one step of the connection's oldest job.
    pub(super) fn take_step(&mut self, id: usize, index: usize, reply: &Reply, value: &Value, now: u64) {
        let (program, connection) = (&self.context.program, &mut self.connections[id]);
        let (command, Some(job)) = (&program.commands[index], connection.jobs.front_mut()) else { return };
        self.recorder.step_replies[index] += 1;
        if reply.holds_error {
            let text = connection.scanner.error().to_vec();
            job.trouble.get_or_insert(Trouble {
                kind: None,
                text,
                command: index,
                can_retry: reply.kind == Kind::Error,
            });
            return;
        }
        self.listening.published += 1;
        if let Some(trouble) = &mut job.trouble {
            let is_harmless =
                command.traits.is_read_only() || matches!(command.name.as_str(), "multi" | "watch");
            trouble.can_retry &= is_harmless || (command.in_transaction && !command.is_exec);
            return;
        }
        job.was_aborted |= command.is_exec && reply.kind == Kind::Null;
        let (hits, misses) = command.traits.lookup.hits_and_misses(reply);
        (job.hits, job.misses) = (job.hits + hits, job.misses + misses);
        if command.check.is_some() && reply.holds_value() {
            self.recorder.verified += 1;
            if let Err(text) = self.verifier.check(program, command, &job.draw(), value, job.sent, now) {
                job.fail("verify", text, index);
            }
        }
        let Some(save) = &command.save else { return };
        let saved = match save.pick {
            Some(element) => pick(value, element, &command.traits).and_then(saved_form),
            None => saved_form(value),
        };
        if let Some(text) =
            saved.as_ref().filter(|text| save.must_be_number && parse_number::<i64>(text).is_none())
        {
            job.fail(
                "not-a-number",
                format!("a step adds to the reply \"{}\", which is not a whole number", preview(text)),
                index,
            );
        }
        if save.until.is_some() && saved.is_some() && saved != save.until {
            job.next_step = index;
        }
        if save.carries_over && saved.is_some() {
            connection.carried.insert((job.operation, save.slot), saved.clone());
        }
        job.saved[save.slot] = saved;
    }

    /// Decides what follows, now that every step sent so far is answered.
    pub(super) fn advance_job(&mut self, id: usize, mut job: Job, now: u64) {
        let program = &self.context.program;
        let operation = &program.operations[job.operation];
        job.skip_unwanted_steps(program);
        let starts_over = job.was_aborted && operation.retry_aborted;
        if job.trouble.is_none() && !starts_over && job.next_step < operation.steps.end {
            self.connections[id].continuing.push_back(job);
            return self.want_write(id);
        }
        let node = self.connections[id].node;
        self.recorder.aborted += u64::from(job.was_aborted);
        if let Some(trouble) = job.trouble.take() {
            self.handle_trouble(node, job, trouble, now);
        } else if starts_over {
            let mut again = self.new_job(id, job.operation, job.ticket, job.start, job.sent);
            again.retried_for =
                b"ABORTED the transaction was still being aborted when the run ended".to_vec();
            self.retry_at(Some(node), again);
        } else {
            let tally = self.tally(job.operation);
            (tally.hits, tally.misses) = (tally.hits + job.hits, tally.misses + job.misses);
            self.count_ok(node, job.operation, 1, job.start, job.sent, now);
        }
        self.release(id, 1, now);
    }

    fn handle_trouble(&mut self, node: usize, mut job: Job, trouble: Trouble, now: u64) {
        let context = self.context.clone();
        let command = &context.program.commands[trouble.command];
        let from = self.routes.topology.nodes[node].address.clone();
        let kind = trouble.kind.unwrap_or_else(|| error_kind(&trouble.text));
        let in_cluster = context.plan.target.layout == Layout::Cluster;
        let lacks_code = kind == "NOSCRIPT" || trouble.text.starts_with(b"ERR Function not found");
        let to = match kind {
            _ if !trouble.can_retry || job.attempts >= MAX_ATTEMPTS => None,
            "MOVED" | "ASK" if in_cluster => {
                self.routes.topology.redirect(&trouble.text, &from).map(|(slot, address)| {
                    if kind == "MOVED" {
                        self.routes
                            .topology
                            .find(&address)
                            .into_iter()
                            .for_each(|owner| self.routes.learn(slot, owner));
                        context.servers.doubt_topology(None);
                    }
                    Some(address)
                })
            }
            "TRYAGAIN" if in_cluster => Some(None),
            _ if lacks_code && !command.reload.is_empty() => Some(Some(from.clone())),
            _ => None,
        };
        let Some(to) = to else {
            self.count_error(Some(node), job.operation, kind, &trouble.text);
            return self.stop_if_fatal(&from, kind, &trouble.text, now);
        };
        job.attempts += 1;
        job.next_step = command.resume_at;
        job.must_reload = lacks_code;
        job.is_asking = kind == "ASK" || (lacks_code && job.is_asking);
        let is_prompt = to.is_some() && job.attempts <= PROMPT_ATTEMPTS;
        job.retried_for = trouble.text;
        match to.as_ref().and_then(|address| self.routes.topology.find(address)) {
            Some(known) if is_prompt => self.retry_at(Some(known), job),
            _ => {
                let until = now + (MILLISECOND << job.attempts.min(8));
                self.set_alarm(until);
                self.parked.push(Parked { job, until, to });
            }
        }
    }

    fn stop_if_fatal(&mut self, from: &Address, kind: &str, text: &[u8], now: u64) {
        let plan = &self.context.plan;
        let ending = match kind {
            "verify" => Ending::after_wrong_reply(plan, &String::from_utf8_lossy(text)),
            _ => Ending::after_error_reply(plan, from, text, self.health.has_succeeded),
        };
        match ending {
            Some(ending) => self.end(ending, now),
            None if matches!(kind, "CLUSTERDOWN" | "READONLY") => self.context.servers.doubt_topology(None),
            None => {}
        }
    }

    /// Sends on the parked retries whose time has come and whose node is known.
    pub(super) fn wake_parked(&mut self, now: u64) {
        for mut parked in std::mem::take(&mut self.parked) {
            let node = parked.to.as_ref().map(|address| self.routes.topology.find(address));
            if parked.until <= now && node != Some(None) {
                self.retry_at(node.flatten(), parked.job);
            } else if now >= parked.job.sent + self.context.plan.load.timeout.0 {
                self.abandon_retry(parked.job);
            } else {
                if parked.until <= now {
                    self.context.servers.doubt_topology(parked.to.as_ref());
                    parked.until = now + 5 * MILLISECOND;
                }
                self.set_alarm(parked.until);
                self.parked.push(parked);
            }
        }
    }

    /// It was answered and not applied, so it is an error rather than lost.
    pub(super) fn abandon_retry(&mut self, job: Job) {
        self.count_error(None, job.operation, error_kind(&job.retried_for), &job.retried_for);
    }
}
