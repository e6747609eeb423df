//! One connection, and what is in flight on it.

use std::collections::{BTreeMap, VecDeque};

use rustls::ClientConnection;

use super::super::execution::Execution;
use super::super::reader::ReplyReader;
use super::flights::{Awaited, Flights};
use super::window::Window;
use crate::generator::SERVER_TICK;
use crate::generator::connection_log::Opening;
use crate::generator::meter::{Attempt, Batch};
use crate::plan::{Protocol, Span};
use crate::protocol::encode;
use crate::system::clock::Instant;
use crate::workload::field::Saved;
use crate::workload::program::Save;
use crate::workload::{Outbox, Program};

const UNKNOWN_DATABASE: u32 = u32::MAX;
const ASKING: &[u8] = b"*1\r\n$6\r\nASKING\r\n";

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum State {
    ClosedUntil(Instant),
    /// The connection waits for its turn to be opened.
    Queued,
    Connecting,
    Greeting,
    Ready,
}

pub struct TlsSession {
    pub connection: ClientConnection,
    pub unencrypted: Outbox,
}

pub struct Connection {
    pub node: usize,
    /// The connection's index among this worker's connections to the node.
    pub ordinal: usize,
    pub state: State,
    pub opening: Opening,
    /// How often the connection has failed since its last reply. This sets the backoff.
    pub failures: u32,
    /// How often in a row the connection failed to open while the node served its other connections.
    pub refusals: u32,
    pub refused_at: Instant,
    pub must_greet: bool,
    /// Whether the connection is in its pool's list of those with room and nothing to send.
    pub is_idle: bool,
    /// Whether the profile of connections wants this one closed for now.
    pub is_retired: bool,
    /// The database that a replay last selected.
    database: Option<u32>,
    pub window: Window,
    pub reader: ReplyReader,
    pub tls: Option<Box<TlsSession>>,
    pub flights: Flights,
    /// Executions that await replies, oldest first.
    executions: VecDeque<Execution>,
    /// Executions whose next steps can now be sent.
    pub continuing: VecDeque<Execution>,
    /// Executions that are in a pause, keyed by the end of the pause and the ticket.
    paused: BTreeMap<(Instant, u64), Execution>,
    /// Replies that one operation keeps for the next, keyed by the operation's first step and the slot.
    /// Each comes with how many times in a row that slot was carried over.
    carried: BTreeMap<(usize, usize), (Saved, u64)>,
}

impl Connection {
    pub fn new(node: usize, ordinal: usize, protocol: Protocol) -> Connection {
        Connection {
            node,
            ordinal,
            state: State::Queued,
            opening: Opening::default(),
            failures: 0,
            refusals: 0,
            refused_at: Instant::ZERO,
            must_greet: false,
            is_idle: false,
            is_retired: false,
            database: None,
            paused: BTreeMap::new(),
            window: Window::default(),
            reader: ReplyReader::new(protocol),
            tls: None,
            flights: Flights::default(),
            executions: VecDeque::new(),
            continuing: VecDeque::new(),
            carried: BTreeMap::new(),
        }
    }

    /// Resets the connection to closed and returns the old state. The failure count and carried replies stay.
    pub fn close(&mut self, reopen_at: Instant, protocol: Protocol) -> Connection {
        let closed = Connection {
            state: State::ClosedUntil(reopen_at),
            failures: self.failures,
            refusals: self.refusals,
            refused_at: self.refused_at,
            is_retired: self.is_retired,
            carried: std::mem::take(&mut self.carried),
            ..Connection::new(self.node, self.ordinal, protocol)
        };
        std::mem::replace(self, closed)
    }

    pub fn is_open(&self) -> bool {
        !matches!(self.state, State::ClosedUntil(_) | State::Queued)
    }

    #[inline]
    pub fn expects_input(&self) -> bool {
        matches!(self.state, State::Greeting | State::Ready)
    }

    /// Whether the handshakes have just ended, so that the connection can become ready.
    #[inline]
    pub fn has_been_greeted(&self) -> bool {
        self.state == State::Greeting
            && !self.must_greet
            && self.flights.oldest().is_none()
            && !self
                .tls
                .as_ref()
                .is_some_and(|tls| tls.connection.is_handshaking())
    }

    /// Since when the connection has waited to open, or for its oldest reply.
    pub fn waiting_since(&self) -> Option<Instant> {
        match self.state {
            State::ClosedUntil(_) | State::Queued => None,
            State::Connecting | State::Greeting => Some(self.opening.began_at),
            State::Ready => self.flights.oldest().map(|flight| flight.sent),
        }
    }

    #[inline]
    pub fn awaited(&self) -> Option<Awaited> {
        self.flights.oldest().map(|flight| flight.awaited)
    }

    /// When a healthy server would have sent the next reply at the latest, if its last reply to anyone came at `heard_at`.
    pub fn reply_due(&self, program: &Program, heard_at: Instant) -> Option<Instant> {
        let flight = self.flights.oldest()?;
        let step = match flight.awaited {
            // An operation leaves its batch once some of its steps are answered, so the next reply is to its first step.
            Awaited::Batch(batch) => Some(program.operations[batch.operation].steps.start),
            Awaited::Step { command, .. } => Some(command),
            Awaited::Ignored | Awaited::Greeting => None,
        };
        let block = step.and_then(|step| program.commands[step].traits.blocks_for);
        Some(flight.sent.max(heard_at) + block.map_or(Span::ZERO, |block| block + SERVER_TICK))
    }

    /// The operations that are in flight.
    pub fn attempts(&self) -> impl Iterator<Item = Attempt> {
        let batches = self.flights.batches().into_iter();
        batches
            .map(|(batch, sent)| Attempt::of(batch, sent))
            .chain(self.executions().map(Execution::attempt))
    }

    fn executions(&self) -> impl Iterator<Item = &Execution> {
        self.executions
            .iter()
            .chain(&self.continuing)
            .chain(self.paused.values())
    }

    /// Whether this is a consumer's connection that has asked for a job and has none yet.
    pub fn waits_for_job(&self) -> bool {
        self.executions()
            .next()
            .is_some_and(|execution| execution.is_waiting)
    }

    /// Whether the next reply must show which of several keys a replay's lookup has missed.
    pub fn awaits_several_lookups(&self) -> bool {
        let lookup = self
            .executions
            .front()
            .and_then(Execution::refilling_lookup);
        lookup.is_some_and(|(lookup, _)| lookup.asked > 1)
    }

    pub fn pause(&mut self, mut execution: Execution, time: Span, now: Instant) {
        execution.paused = execution.paused + time;
        self.paused
            .insert((now + time, execution.ticket.0), execution);
    }

    pub fn paused_operations(&self) -> u64 {
        self.paused.len() as u64
    }

    /// Ends every pause now.
    pub fn cut_pauses(&mut self, now: Instant) -> Vec<Execution> {
        let paused = std::mem::take(&mut self.paused).into_iter();
        paused
            .map(|((until, _), execution)| Execution {
                paused: execution.paused + (now - until) - (until - now),
                ..execution
            })
            .collect()
    }

    /// Takes out an execution whose pause is over. Waking late counts as part of the pause.
    pub fn resume(&mut self, now: Instant) -> Option<Execution> {
        let first = self
            .paused
            .first_entry()
            .filter(|first| first.key().0 <= now)?;
        let ((until, _), mut execution) = first.remove_entry();
        execution.paused = execution.paused + (now - until);
        Some(execution)
    }

    pub fn send(&mut self, bytes: &[u8], awaited: Awaited, now: Instant, out: &mut Outbox) {
        out.bytes.extend_from_slice(bytes);
        self.flights.push(awaited, now);
    }

    /// Sends SELECT unless the connection is in this database. `initial` is the database that it begins in.
    #[inline]
    pub fn select(&mut self, database: u32, initial: u32, now: Instant, out: &mut Outbox) {
        if self.database.replace(database).unwrap_or(initial) != database {
            self.send(
                &encode(Protocol::Resp2, &["SELECT", &database.to_string()]),
                Awaited::Greeting,
                now,
                out,
            );
        }
    }

    /// Sends all of a recorded execution's commands at once.
    pub fn send_recorded(
        &mut self,
        program: &Program,
        mut execution: Execution,
        now: Instant,
        out: &mut Outbox,
    ) {
        if execution.is_asking {
            self.send(ASKING, Awaited::Ignored, now, out);
        }
        if let Some(recorded) = &execution.recorded {
            out.bytes.extend_from_slice(&recorded.bytes);
            for (step, encoded) in (1..).zip(&recorded.commands) {
                let command = encoded.operation.into();
                self.send(
                    &[],
                    Awaited::Step {
                        command,
                        is_last: step == recorded.commands.len(),
                    },
                    now,
                    out,
                );
                if step > 1 && program.commands[command].name == "select" {
                    self.database = Some(UNKNOWN_DATABASE);
                }
            }
        }
        execution.next_step = program.operations[execution.operation].steps.end;
        self.executions.push_back(execution);
    }

    /// An execution for the first operation of the batch, with the replies that earlier ones carried over.
    pub fn new_execution(&self, program: &Program, batch: Batch, sent: Instant) -> Execution {
        let mut execution = Execution::new(program, batch, sent);
        let operation = &program.operations[batch.operation];
        let slots = (operation.steps.start, 0)..(operation.steps.start + 1, 0);
        for (&(_, slot), (carried, _)) in self.carried.range(slots) {
            execution.saved[slot].clone_from(carried);
            execution.operation = operation.when_carried.unwrap_or(batch.operation);
        }
        execution
    }

    /// Sends an execution's steps, as far as the next one that needs a reply first.
    pub fn send_steps(
        &mut self,
        program: &Program,
        mut execution: Execution,
        now: Instant,
        out: &mut Outbox,
    ) {
        let end = program.operations[execution.operation].steps.end;
        if std::mem::take(&mut execution.must_reload) {
            for load in program.commands[execution.next_step..end]
                .iter()
                .flat_map(|command| &command.reload)
            {
                self.send(load, Awaited::Ignored, now, out);
            }
        }
        execution.skip_unwanted_steps(program);
        loop {
            let index = execution.next_step;
            let command = &program.commands[index];
            // Before MULTI, ASKING holds for the whole transaction.
            if execution.is_asking && !command.in_transaction {
                self.send(ASKING, Awaited::Ignored, now, out);
            }
            command.template.encode(&execution.draw(), out);
            let waits = |step: usize| program.commands[step].waits;
            execution.next_step = (index + 1..end)
                .find(|&step| waits(step) || execution.wants(&program.commands[step]))
                .unwrap_or(end);
            let is_last = execution.next_step == end || waits(execution.next_step);
            self.send(
                &[],
                Awaited::Step {
                    command: index,
                    is_last,
                },
                now,
                out,
            );
            if is_last {
                break;
            }
        }
        self.executions.push_back(execution);
    }

    /// Makes an execution of the oldest operation in a batch, so that its replies can be taken one at a time.
    pub fn unbatch(&mut self, program: &Program) {
        let (batch, sent, recorded) = self.flights.pop_operation();
        let steps = program.operations[batch.operation].steps.clone();
        self.executions.push_front(Execution {
            next_step: steps.end,
            recorded: recorded.map(Box::new),
            ..Execution::new(program, batch, sent)
        });
        for command in steps.clone().rev() {
            let is_last = command + 1 == steps.end;
            self.flights
                .push_oldest(Awaited::Step { command, is_last }, sent);
        }
    }

    /// The execution that the next step's reply is for, and the reader that holds that reply's error.
    pub fn oldest_execution(&mut self) -> Option<(&mut Execution, &ReplyReader)> {
        Some((self.executions.front_mut()?, &self.reader))
    }

    pub fn pop_execution(&mut self) -> Option<Execution> {
        self.executions.pop_front()
    }

    /// Keeps what the oldest execution saved in this slot for the next operation of its kind.
    pub fn carry_over(&mut self, program: &Program, save: &Save) {
        let Some(execution) = self.executions.front() else {
            return;
        };
        let saved = &execution.saved[save.slot];
        if saved.is_none() {
            return;
        }
        let operation = &program.operations[execution.operation];
        let key = (operation.steps.start, save.slot);
        let times = self.carried.remove(&key).map_or(0, |(_, times)| times);
        if times < save.carry_limit && *saved != operation.saved[save.slot] {
            self.carried.insert(key, (saved.clone(), times + 1));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::super::tests::program;
    use super::*;
    use crate::workload::Ticket;

    const NOW: Instant = Instant::ZERO;
    const THREE: Batch = Batch {
        operation: 0,
        ticket: Ticket(10),
        count: 3,
        start: NOW,
        late: Span::ZERO,
    };

    #[test]
    fn a_sequence_owes_its_first_reply_at_once_although_a_later_step_blocks() {
        let mut connection = Connection::new(0, 0, Protocol::Resp2);
        connection.flights.push(Awaited::Batch(THREE), NOW);
        let due = |commands| connection.reply_due(&program(commands), NOW);
        assert_eq!(due("MULTI ; SET a b ; EXEC ; WAIT 1 1000"), Some(NOW));
        assert_eq!(
            due("WAIT 1 1000 ; PING"),
            Some(NOW + Span::SECOND + SERVER_TICK)
        );
    }

    #[test]
    fn asking_is_sent_once_for_a_transaction() {
        let program = program("MULTI ; INCR a ; EXEC");
        let (mut connection, mut out) = (Connection::new(0, 0, Protocol::Resp2), Outbox::default());
        let mut execution = connection.new_execution(&program, THREE, NOW);
        execution.is_asking = true;
        connection.send_steps(&program, execution, NOW, &mut out);
        assert!(out.bytes.starts_with(ASKING));
        assert_eq!(memchr::memmem::find_iter(&out.bytes, ASKING).count(), 1);
    }
}
