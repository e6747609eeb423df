//! Matches replies to the operations that await them. Each operation is recorded as its last byte arrives.

mod batches;
mod deliveries;
mod whole_replies;

use std::sync::atomic::Ordering::Relaxed;

use batches::{Successes, SuccessesByKind};
use deliveries::{DeliveryTracker, Notification};

use super::execution::{Execution, Next, RecordedOperation, Refill};
use super::links::{Awaited, Links};
use super::pass::PassControl;
use super::reader::{Decode, Received};
use super::timers::Timers;
use crate::generator::meter::{Batch, Meter, RoundTrip};
use crate::generator::{ConnectionFailure, Ending, Pass, Pauses};
use crate::plan::Span;
use crate::protocol::{Kind, ProtocolError, excerpt};
use crate::results::ErrorKind;
use crate::results::dataset::Neighbours;
use crate::system::clock::Instant;
use crate::target::handshake::Refusal;
use crate::target::tls;
use crate::traffic::Player;
use crate::workload::timestamp::Timestamp;
use crate::workload::verify::Verifier;

/// What a [`Receiver`] keeps from one read to the next.
#[derive(Default)]
pub struct ReceiverState {
    verifier: Verifier,
    deliveries: DeliveryTracker,
    /// The successes that are counted and not yet recorded.
    successes: SuccessesByKind,
    /// How many keys a replay has stored again in this pass.
    pub refills: u64,
    /// Space to decrypt into.
    plaintext: Vec<u8>,
    /// Whether memcached's NOT_STORED is a success.
    allows_unmet_conditions: bool,
}

impl ReceiverState {
    pub fn new(allows_unmet_conditions: bool) -> ReceiverState {
        ReceiverState {
            allows_unmet_conditions,
            ..ReceiverState::default()
        }
    }

    pub fn begin_pass(&mut self) {
        self.deliveries = DeliveryTracker::default();
        self.refills = 0;
    }

    pub fn take_verifier(&mut self) -> Verifier {
        std::mem::take(&mut self.verifier)
    }

    /// Restarts the subscribers' wait for missing messages.
    pub fn keep_waiting(&mut self, now: Instant) {
        self.deliveries.keep_waiting(now);
    }

    /// Whether the worker's subscribers may still get messages.
    pub fn awaits_deliveries(
        &mut self,
        links: &Links,
        pass: &Pass,
        pauses: &Pauses,
        now: Instant,
    ) -> bool {
        if !links.settings.is_subscriber {
            return false;
        }
        let published = links.context.handover(pass).sent.get();
        if published.is_none() && !links.context.is_stopped() {
            self.deliveries.keep_waiting(now);
        }
        let subscribers = if links.context.listens_everywhere() {
            links.assignment.streams.end - links.assignment.streams.start
        } else {
            links.connections.ids().len() as u64
        };
        let expected = published.map(|messages| messages * subscribers);
        !self.deliveries.are_over(expected, pauses, now)
    }
}

/// Handles one read from a socket, or one operation whose pause is over.
pub struct Receiver<'a> {
    state: &'a mut ReceiverState,
    links: &'a mut Links,
    meter: &'a mut Meter,
    timers: &'a mut Timers,
    pass: &'a PassControl,
    /// How long the bytes that are being handled lay unread.
    unread: Span,
    /// The first reason to end the run. The replies that follow it are still counted.
    ending: Option<Ending>,
}

impl<'a> Receiver<'a> {
    #[inline]
    pub fn new(
        state: &'a mut ReceiverState,
        links: &'a mut Links,
        meter: &'a mut Meter,
        timers: &'a mut Timers,
        pass: &'a PassControl,
    ) -> Receiver<'a> {
        Receiver {
            state,
            links,
            meter,
            timers,
            pass,
            unread: Span::ZERO,
            ending: None,
        }
    }

    /// Handles the bytes that arrived on a connection, and lay `unread` until `now`.
    #[inline]
    pub fn receive(
        mut self,
        id: usize,
        bytes: &[u8],
        unread: Span,
        now: Instant,
    ) -> Option<Ending> {
        self.unread = unread;
        let connection = &self.links.connections[id];
        // The driver may have read on before it heard that we closed the connection.
        if !connection.expects_input() {
            return None;
        }
        self.meter.recorder.bytes_received += bytes.len() as u64;
        let read = match connection.tls {
            None => self.read_replies(id, bytes, now),
            Some(_) => self.read_encrypted(id, bytes, now),
        };
        match read {
            Ok(()) => self.links.become_ready_if_greeted(id, now),
            Err(error) => self.fail_connection(id, error, now),
        }
        self.ending
    }

    /// Goes on with an operation whose pause is over.
    pub fn resume(mut self, id: usize, execution: Execution, now: Instant) -> Option<Ending> {
        self.advance(id, execution, now);
        self.ending
    }

    fn note_ending(&mut self, ending: Option<Ending>) {
        if self.ending.is_none() {
            self.ending = ending;
        }
    }

    #[cold]
    fn fail_connection(&mut self, id: usize, error: ProtocolError, now: Instant) {
        let cause = error.to_string();
        let address = self.links.address(id);
        let failure = ConnectionFailure::Protocol { address, cause };
        let ending = self.links.fail(id, failure, self.pass, self.meter, now);
        self.note_ending(ending);
    }

    fn read_encrypted(
        &mut self,
        id: usize,
        bytes: &[u8],
        now: Instant,
    ) -> Result<(), ProtocolError> {
        let connection = &mut self.links.connections[id];
        let Some(session) = &mut connection.tls else {
            return Ok(());
        };
        let mut plaintext = std::mem::take(&mut self.state.plaintext);
        plaintext.clear();
        let decrypted = tls::decrypt(&mut session.connection, bytes, &mut plaintext);
        if session.connection.wants_write() || connection.must_greet {
            self.links.connections.want_write(id);
        }
        let read = self.read_replies(id, &plaintext, now);
        self.state.plaintext = plaintext;
        read.and(
            decrypted.map_err(|cause| ProtocolError::Undecryptable(tls::explain_io(&cause).into())),
        )
    }

    #[inline]
    fn read_replies(
        &mut self,
        id: usize,
        mut bytes: &[u8],
        now: Instant,
    ) -> Result<(), ProtocolError> {
        while !bytes.is_empty() {
            let used = self.take_whole_replies(id, bytes, now);
            bytes = &bytes[used..];
            if !bytes.is_empty() && self.links.connections[id].expects_input() {
                bytes = &bytes[self.read_reply(id, bytes, now)?..];
            }
            // After a failure or a planned reconnection, the rest belongs to a closed connection.
            if !self.links.connections[id].expects_input() {
                break;
            }
        }
        Ok(())
    }

    /// Handles the next reply, or as much as there is of it. Returns how many bytes that was.
    fn read_reply(
        &mut self,
        id: usize,
        bytes: &[u8],
        now: Instant,
    ) -> Result<usize, ProtocolError> {
        let program = &self.links.context.program;
        let connection = &mut self.links.connections[id];
        let is_subscriber = self.links.settings.is_subscriber;
        if let Some(Awaited::Batch(batch)) = connection.awaited()
            && batches::needs_execution(program, connection, &batch)
        {
            connection.unbatch(program);
        }
        let decode = match connection.awaited() {
            Some(Awaited::Step { command, .. })
                if program.commands[command].needs_value()
                    || connection.awaits_several_lookups() =>
            {
                Decode::AsResp2
            }
            _ if is_subscriber || self.links.settings.decodes_all_replies => Decode::AsSent,
            _ => Decode::No,
        };
        let (used, received) = connection.reader.read(bytes, decode)?;
        let Some(mut received) = received else {
            return Ok(used);
        };
        if received.reply.holds_error && self.state.allows_unmet_conditions {
            connection.reader.allow_unmet_condition(&mut received.reply);
        }
        // An operation that failed leaves its batch, since it may be sent again.
        if received.reply.holds_error && matches!(connection.awaited(), Some(Awaited::Batch(_))) {
            connection.unbatch(program);
        }
        let awaited = connection.awaited();
        let mut refusal = None;
        let mut serves = true;
        if received.reply.kind == Kind::Error {
            let error = connection.reader.error();
            let kind = ErrorKind::of_reply(error);
            refusal = refusal_in(error, awaited, is_subscriber);
            serves = self.links.note_error(id, &kind);
        }
        let program = &self.links.context.program;
        let connection = &mut self.links.connections[id];

        if is_subscriber && let Some(notification) = Notification::of(&received.value) {
            if matches!(notification, Notification::Moved) {
                self.links.context.run.servers.doubt_topology(None);
            }
            let is_warmup = self.pass.current().is_warmup;
            self.state.deliveries.take(
                &notification,
                1,
                program.run_id,
                is_warmup,
                now - self.unread,
                &mut self.meter.recorder,
            );
            return Ok(used);
        }
        if received.reply.kind == Kind::Push {
            return Ok(used);
        }
        if let Some(refusal) = refusal {
            self.take_refusal(id, refusal, now);
            return Ok(used);
        }
        let is_empty = !received.reply.holds_value() && !received.reply.holds_error;
        match awaited {
            None => {
                return Err(ProtocolError::Unrequested(excerpt(&bytes[..used])));
            }
            Some(Awaited::Greeting | Awaited::Ignored) => connection.flights.pop(),
            Some(Awaited::Batch(batch)) => {
                let command = &program.commands[program.operations[batch.operation].steps.start];
                let mut success = Successes {
                    count: 1,
                    ..Successes::default()
                };
                success.add_replies(
                    command,
                    command.traits.lookup,
                    &received.reply,
                    received.length,
                    1,
                );
                self.state.successes.add(batch.operation, &success);
                self.record_successes(id, batch, 1, now);
            }
            Some(Awaited::Step { .. }) if is_empty && connection.waits_for_job() => {
                self.wait_again(id, now)
            }
            Some(Awaited::Step { command, is_last }) => {
                connection.flights.pop();
                self.note_replies(id, command, 1, serves, now);
                self.take_step(id, command, received, now);
                if is_last && let Some(execution) = self.links.connections[id].pop_execution() {
                    self.advance(id, execution, now);
                }
            }
        }
        Ok(used)
    }

    fn take_refusal(&mut self, id: usize, refusal: Refusal, now: Instant) {
        let rejected = Ending::GreetingRejected {
            address: self.links.address(id),
            reply: String::from_utf8_lossy(self.links.connections[id].reader.error()).into(),
            refusal,
        };
        let ending = match refusal {
            Refusal::NotReady if !self.links.connections[id].is_open() => None,
            Refusal::NotReady => {
                self.links
                    .drop_connection(id, rejected.to_string(), self.pass, self.meter, now)
            }
            Refusal::TooManyClients if self.links.bears_refusal(id, self.pass, now) => None,
            _ => Some(rejected),
        };
        self.note_ending(ending);
    }

    /// Takes in the reply to one step of the connection's oldest execution.
    fn take_step(&mut self, id: usize, step: usize, received: Received, now: Instant) {
        let context = &self.links.context;
        let program = &context.program;
        let command = &program.commands[step];
        let connection = &mut self.links.connections[id];
        let Some((execution, reader)) = connection.oldest_execution() else {
            return;
        };
        self.meter
            .received(execution.operation, execution.ticket, received.length);
        if command.hands_over && !received.reply.holds_error {
            self.meter.handed_over(std::iter::once(execution.ticket));
        }
        if !execution.take_reply(program, step, &received, reader.error()) {
            if execution.is_waiting {
                execution.begin_at(now);
            }
            return;
        }
        if execution.misses > 0
            && let Some((lookup, request)) = execution.refilling_lookup()
            && let Some(refills) = context.player.as_ref().and_then(Player::refills)
        {
            let (commands, bytes) = refills.encode(lookup, request, &received.value);
            self.state.refills += commands.len() as u64;
            if !commands.is_empty() {
                execution.refill = Refill::Due(Box::new(RecordedOperation { commands, bytes }));
            }
        }
        if command.times_delivery {
            let pass = self.pass.current();
            let was_waiting = std::mem::take(&mut execution.is_waiting);
            Timestamp::find_all(&received.value, program.run_id, &mut |stamp| {
                if was_waiting {
                    execution.begin_at(stamp.start);
                }
                if stamp.ticket.is_warmup() == pass.is_warmup {
                    self.meter.delivered(stamp, now - self.unread);
                    context
                        .handover(pass)
                        .taken
                        .fetch_add(was_waiting.into(), Relaxed);
                }
            });
            if was_waiting {
                self.meter
                    .count_as_operation(execution.start, execution.sent);
            }
        }
        if command.check.is_some() && received.reply.holds_value() {
            self.meter.recorder.verified += 1;
            let draw = execution.draw();
            let verdict = self.state.verifier.check(
                program,
                command,
                &draw,
                &received.value,
                execution.sent,
                now,
            );
            if let Err(mismatch) = verdict {
                execution.fail(ErrorKind::Verify, mismatch.to_string(), step);
            }
        }
        if let Some(scorer) = &command.scorer {
            self.meter.recorder.neighbours.add(Neighbours {
                wanted: scorer.truth.top as u64,
                found: scorer.found(execution.ticket, &received.value),
            });
        }
        if let Some(save) = &command.save {
            execution.save(save, &command.traits, step, received.value);
        }
        execution.pause = match command.pause {
            Some((time, condition)) if execution.meets(condition) => Some(time),
            _ => None,
        };
        if let Some(save) = &command.save
            && save.carry_limit > 0
        {
            connection.carry_over(program, save);
        }
    }

    /// Handles a consumer's wait that has run out on an empty queue. That counts as no operation.
    fn wait_again(&mut self, id: usize, now: Instant) {
        let connection = &mut self.links.connections[id];
        connection.flights.pop();
        let Some(execution) = connection.pop_execution() else {
            return;
        };
        if self.pass.is_sending() && !connection.window.is_shut() {
            let batch = Batch {
                start: now,
                ..execution.as_batch()
            };
            let again = connection.new_execution(&self.links.context.program, batch, now);
            connection.continuing.push_back(again);
            self.links.connections.want_write(id);
        } else {
            self.meter.stopped_waiting();
            self.links.release(id, 1, self.unread, now);
        }
        self.links.note_reply(id, true, self.meter, now);
    }

    /// `serves` is false for an error which says that the node is not ready.
    #[inline]
    fn note_replies(&mut self, id: usize, step: usize, count: u64, serves: bool, now: Instant) {
        self.meter.replied(step, count, now);
        self.links.note_reply(id, serves, self.meter, now);
    }

    /// Moves an execution on, now that every step sent so far is answered.
    fn advance(&mut self, id: usize, mut execution: Execution, now: Instant) {
        let program = &self.links.context.program;
        let connection = &mut self.links.connections[id];
        execution.unread = execution.unread + self.unread;
        if let Some(time) = execution.pause.take()
            && execution.error.is_none()
        {
            connection.pause(execution, time, now);
            self.timers.resume_at(now + time, id);
            return;
        }
        let node = connection.node;
        let was_aborted = execution.was_aborted;
        let unread = execution.unread;
        let next = execution.next(program);
        if let Next::Refill = next
            && let Some((store, bytes)) = execution.begin_refill(self.meter)
        {
            // A lookup that went to a replica is refilled on the primary.
            let primary = self.links.route_recorded(store, bytes);
            if primary != node {
                self.links.retry(execution, primary);
                return self.links.release(id, 1, unread, now);
            }
        }
        let connection = &mut self.links.connections[id];
        match next {
            Next::Continue | Next::Refill => {
                execution.ready_at = self.links.settings.is_paced.then_some(now);
                connection.continuing.push_back(execution);
                self.links.connections.want_write(id);
                return;
            }
            Next::Succeed => {
                let found = (execution.hits, execution.misses);
                let trip = RoundTrip {
                    sent: execution.sent,
                    read: now - execution.paused,
                    unread,
                };
                self.meter
                    .succeeded(node, execution.as_batch(), found, trip);
            }
            Next::StartOver => {
                let mut again =
                    connection.new_execution(program, execution.as_batch(), execution.sent);
                again.paused = execution.paused;
                again.unread = unread;
                again.is_waiting = false;
                again.retried_for =
                    b"ABORTED the transaction was still being aborted when the run ended".into();
                self.links.retry(again, node);
            }
            Next::Fail(error) => {
                let ending = self
                    .links
                    .retry_or_fail(node, execution, error, self.meter, now);
                self.note_ending(ending);
            }
        }
        self.meter.recorder.aborted += u64::from(was_aborted);
        self.links.release(id, 1, unread, now);
    }
}

/// Finds out whether an error that answers no operation is the server's refusal of the connection.
fn refusal_in(error: &[u8], awaited: Option<Awaited>, is_subscriber: bool) -> Option<Refusal> {
    match awaited {
        // A sharded channel has moved since the topology was read.
        Some(Awaited::Greeting) if is_subscriber && error.starts_with(b"MOVED ") => {
            Some(Refusal::NotReady)
        }
        Some(Awaited::Greeting) => Some(Refusal::of_handshake(error, Refusal::Greeting)),
        None | Some(Awaited::Ignored) => Refusal::of(error),
        Some(Awaited::Batch(_) | Awaited::Step { .. }) => None,
    }
}

#[cfg(test)]
mod tests {
    use super::super::tests::{Parts, at, counted, plan};
    use super::*;
    use crate::plan::OnError;

    fn receive(parts: &mut Parts, state: &mut ReceiverState, bytes: &str) -> Option<Ending> {
        let mut timers = Timers::new(Span::SECOND, at(0));
        Receiver::new(
            state,
            &mut parts.links,
            &mut parts.meter,
            &mut timers,
            &parts.pass,
        )
        .receive(0, bytes.as_bytes(), Span::ZERO, at(1))
    }

    #[test]
    fn the_first_ending_is_returned_and_later_replies_still_count() {
        let mut plan = plan("INCR a", counted(1, 3, 9));
        plan.groups[0].load.on_error = OnError::Stop;
        let mut parts = Parts::sending(&plan);
        parts.start(0, 3);
        let ending = receive(
            &mut parts,
            &mut ReceiverState::default(),
            "-ERR first\r\n-ERR second\r\n:1\r\n",
        );
        assert!(matches!(ending, Some(Ending::ErrorReply { reply, .. }) if reply == "ERR first"));
        let tally = &parts.meter.recorder.operations[0];
        assert_eq!((tally.errors, tally.latencies.len()), (2, 1));
    }

    #[test]
    fn a_reply_to_no_request_is_a_protocol_fault() {
        let mut parts = Parts::sending(&plan("PING", counted(1, 1, 9)));
        assert!(matches!(
            receive(&mut parts, &mut ReceiverState::default(), "+PONG\r\n"),
            Some(Ending::Connection(ConnectionFailure::Protocol { .. }))
        ));
    }
}
