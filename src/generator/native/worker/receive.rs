//! Matches replies to what is in flight, and records each operation as its last byte arrives.

use std::sync::atomic::Ordering::Relaxed;

use super::Worker;
use super::connection::{Awaited, Flight, State};
use super::faults::Failure;
use super::job::Trouble;
use super::outage::Symptom;
use crate::generator::Ending;
use crate::plan::Replies;
use crate::protocol::{Fault, Kind, Reply, Scanner, Value, preview};
use crate::results::recorder::Tally;
use crate::target::handshake::{is_passing, refusal};
use crate::target::tls;
use crate::workload::commands::Lookup;

impl Worker {
    #[inline]
    pub fn handle_input(&mut self, id: usize, bytes: &[u8], now: u64) {
        self.notice_pause(now);
        if now >= self.next_slice {
            self.cut_slice(now);
        }
        // The driver may have read on before it heard that we closed the connection.
        if !matches!(self.connections[id].state, State::Greeting | State::Ready) {
            return;
        }
        self.recorder.bytes_received += bytes.len() as u64;
        let scanned = match self.connections[id].tls {
            None => self.scan(id, bytes, now),
            Some(_) => self.decrypt_and_scan(id, bytes, now),
        };
        if let Err(fault) = scanned {
            self.fail_connection(id, Failure::Fault(fault.0), now);
        } else if self.connections[id].state == State::Greeting {
            self.become_ready_if_greeted(id, now);
        }
    }

    fn decrypt_and_scan(&mut self, id: usize, bytes: &[u8], now: u64) -> Result<(), Fault> {
        let connection = &mut self.connections[id];
        let Some(session) = &mut connection.tls else { return Ok(()) };
        let mut plaintext = std::mem::take(&mut self.plaintext);
        plaintext.clear();
        let decrypted = tls::decrypt(&mut session.0, bytes, &mut plaintext);
        if session.0.wants_write() || connection.must_greet {
            self.want_write(id);
        }
        let scanned = self.scan(id, &plaintext, now);
        self.plaintext = plaintext;
        scanned.and(decrypted.map_err(Fault))
    }

    #[inline]
    fn scan(&mut self, id: usize, mut bytes: &[u8], now: u64) -> Result<(), Fault> {
        let decodes_all = self.context.plan.load.replies == Replies::Full;
        while !bytes.is_empty() {
            let connection = &self.connections[id];
            if let (Some(Flight { awaited: Awaited::Plain { count, .. }, .. }), false) =
                (connection.flights.front(), decodes_all)
            {
                let stretch = connection.scanner.stretch(bytes, *count);
                if stretch.replies > 0 {
                    bytes = &bytes[stretch.bytes..];
                    let outcome = |lookup: Lookup| lookup.among_scalars(stretch.replies, stretch.nulls);
                    self.take_plain(id, stretch.replies, stretch.bytes as u64, outcome, now);
                    continue;
                }
            }
            bytes = self.scan_one(id, bytes, decodes_all, now)?;
        }
        Ok(())
    }

    /// Handles the next reply, or as much as there is of it, and returns the bytes after it.
    fn scan_one<'a>(
        &mut self,
        id: usize,
        bytes: &'a [u8],
        decodes_all: bool,
        now: u64,
    ) -> Result<&'a [u8], Fault> {
        let connection = &mut self.connections[id];
        let awaited = connection.flights.front().map(|flight| flight.awaited);
        let needs_value = matches!(awaited, Some(Awaited::Step { command, .. }) if self.context.program.commands[command].needs_value());
        let keeps =
            *connection.keeps_reply.get_or_insert(decodes_all || needs_value || connection.is_subscriber);
        let (used, reply) = connection.scanner.next(bytes)?;
        let (own, rest) = bytes.split_at(used);
        connection.partial_length += used as u64;
        if keeps && (reply.is_none() || !connection.partial_reply.is_empty()) {
            connection.partial_reply.extend_from_slice(own);
        }
        let Some(reply) = reply else { return Ok(rest) };
        connection.keeps_reply = None;
        let length = std::mem::take(&mut connection.partial_length);
        let decode = if needs_value { Scanner::decode_as_resp2 } else { Scanner::decode };
        let value = match keeps {
            false => Value::Null,
            true if connection.partial_reply.is_empty() => decode(&connection.scanner, own),
            true => decode(&connection.scanner, &std::mem::take(&mut connection.partial_reply)),
        };
        // Under `--replies full` the cost of decoding is the point, so it must not be optimised away.
        let value = std::hint::black_box(value);
        if connection.is_subscriber && self.take_delivery(&value, now) || reply.kind == Kind::Push {
            return Ok(rest);
        }
        self.take_reply(id, awaited, &reply, &value, length, now).map_err(|()| {
            Fault(format!(
                "the reply \"{}\" answers no request, so replies can no longer be matched to requests",
                preview(own)
            ))
        })?;
        // After a failure or a planned reconnection, what is left belongs to a closed connection.
        match (self.connections[id].state, rest) {
            (State::Greeting | State::Ready, _) => Ok(rest),
            _ => Ok(&[]),
        }
    }

    fn take_reply(
        &mut self,
        id: usize,
        awaited: Option<Awaited>,
        reply: &Reply,
        value: &Value,
        length: u64,
        now: u64,
    ) -> Result<(), ()> {
        let connection = &mut self.connections[id];
        let is_error = reply.kind == Kind::Error;
        let serves = !(is_error && is_passing(connection.scanner.error()));
        match awaited {
            None | Some(Awaited::Greeting | Awaited::Aside)
                if is_error
                    && (awaited == Some(Awaited::Greeting)
                        || refusal(connection.scanner.error()).is_some()) =>
            {
                let error = connection.scanner.error();
                let address = &self.routes.topology.nodes[connection.node].address;
                let advice = refusal(error).unwrap_or(match is_passing(error) {
                    true => "wait until it is ready",
                    false => "check --db, --resp3 and --on-connect against what it supports",
                });
                let said =
                    format!("{address} refused a connection: {}; {advice}", String::from_utf8_lossy(error));
                if is_passing(error) {
                    self.fail_connection(id, Failure::Closed(said), now);
                } else {
                    self.end(Ending::Failed(said), now);
                }
            }
            None => return Err(()),
            Some(Awaited::Greeting | Awaited::Aside) => drop(connection.flights.pop_front()),
            Some(Awaited::Plain { .. }) if !reply.holds_error => {
                self.take_plain(id, 1, length, |lookup| lookup.hits_and_misses(reply), now)
            }
            Some(Awaited::Plain { operation, ticket, start, .. }) => {
                let text = connection.scanner.error().to_vec();
                let (command, sent) = self.pop_plain(id, 1, length);
                self.note_reply(id, serves, now);
                let mut job = self.new_job(id, operation, ticket, start, sent);
                job.trouble = Some(Trouble { kind: None, text, command, can_retry: is_error });
                self.advance_job(id, job, now);
            }
            Some(Awaited::Step { command, is_last }) => {
                connection.flights.pop_front();
                if let Some(operation) = connection.jobs.front().map(|job| job.operation) {
                    self.tally(operation).bytes_received += length;
                }
                self.note_reply(id, serves, now);
                self.take_step(id, command, reply, value, now);
                if let Some(job) = self.connections[id].jobs.pop_front_if(|_| is_last) {
                    self.advance_job(id, job, now);
                }
            }
        }
        Ok(())
    }

    /// Takes `replies` operations off the oldest flight. Returns their command and time of sending.
    #[inline]
    fn pop_plain(&mut self, id: usize, replies: u64, bytes: u64) -> (usize, u64) {
        let flights = &mut self.connections[id].flights;
        let Some(Flight { awaited: Awaited::Plain { operation, ticket, count, .. }, sent }) =
            flights.front_mut()
        else {
            unreachable!("the caller saw a plain flight");
        };
        let operation = &self.context.program.operations[*operation];
        let (command, sent) = (operation.steps.start, *sent);
        self.recorder.operations[operation.row].bytes_received += bytes;
        self.recorder.step_replies[command] += replies;
        (*ticket, *count) = (ticket.plus(replies), *count - replies);
        if *count == 0 {
            flights.pop_front();
        }
        (command, sent)
    }

    #[inline]
    fn take_plain(
        &mut self,
        id: usize,
        replies: u64,
        bytes: u64,
        outcome: impl FnOnce(Lookup) -> (u64, u64),
        now: u64,
    ) {
        let Awaited::Plain { operation, start, .. } = self.connections[id].flights[0].awaited else { return };
        let (command, sent) = self.pop_plain(id, replies, bytes);
        self.note_reply(id, true, now);
        let (hits, misses) = outcome(self.context.program.commands[command].traits.lookup);
        let tally = self.tally(operation);
        (tally.hits, tally.misses) = (tally.hits + hits, tally.misses + misses);
        self.listening.published += replies;
        self.count_ok(self.connections[id].node, operation, replies, start, sent, now);
        self.release(id, replies, now);
    }

    #[inline]
    pub(super) fn tally(&mut self, operation: usize) -> &mut Tally {
        &mut self.recorder.operations[self.context.program.operations[operation].row]
    }

    /// `serves` is false for an error that says that the node is not ready.
    #[inline]
    fn note_reply(&mut self, id: usize, serves: bool, now: u64) {
        let connection = &mut self.connections[id];
        let node = connection.node;
        connection.failures = 0;
        self.recorder.last_reply = Some(now);
        self.health.unanswered_since = None;
        if !std::mem::replace(&mut self.health.has_heard, true) {
            self.context.has_heard.store(true, Relaxed);
        }
        if self.pools[node].is_silent(now) {
            self.note_stall(node, now);
        }
        self.pools[node].heard_at = now;
        match &mut self.pools[node].outage {
            None => {}
            Some(_) if serves => self.end_outage(node, now),
            Some(outage) => outage.observe(Symptom::IgnoresRequests),
        }
    }

    #[inline]
    pub(super) fn count_ok(
        &mut self,
        node: usize,
        operation: usize,
        count: u64,
        start: u64,
        sent: u64,
        now: u64,
    ) {
        let latency = now.saturating_sub(start);
        self.tally(operation).latencies.record(latency, count);
        if self.routes.tallies_nodes {
            self.recorder.node(node).latencies.record(latency, count);
        }
        if self.source.is_paced() {
            self.recorder.service_times.record(now.saturating_sub(sent), count);
        }
        self.unfinished -= count;

        self.health.has_succeeded = true;
        self.health.latest_service_time = now.saturating_sub(sent);
    }

    pub(super) fn count_error(&mut self, node: Option<usize>, operation: usize, kind: &str, text: &[u8]) {
        self.tally(operation).errors += 1;
        if let Some(node) = node.filter(|_| self.routes.tallies_nodes) {
            self.recorder.node(node).errors += 1;
        }
        self.recorder.note_error(kind, text, 1);
        self.unfinished -= 1;
    }

    pub(super) fn count_unsent(&mut self, count: u64) {
        self.recorder.due += count;
        self.recorder.unsent += count;
    }

    /// Frees the places of operations that have left a connection.
    #[inline]
    pub(super) fn release(&mut self, id: usize, count: u64, now: u64) {
        let (load, connection) = (&self.context.plan.load, &mut self.connections[id]);
        if connection.state != State::Ready {
            return;
        }
        connection.in_flight -= count;
        self.pools[connection.node].unanswered -= count;
        // At a fixed rate an operation goes when it is due, which leaves nothing to batch.
        if connection.in_flight > 0 && !load.window && !self.source.is_paced() {
            return;
        }
        if connection.life == 0 && connection.in_flight == 0 {
            self.close(id, now);
            return;
        }
        if connection.room == 0 {
            connection.has_room_since = now;
        }
        connection.room = (u64::from(load.pipeline) - connection.in_flight).min(connection.life);
        if !connection.is_idle {
            self.want_write(id);
        }
    }
}
