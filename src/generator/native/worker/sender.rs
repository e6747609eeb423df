//! Writes operations to one connection, and counts them as started.
//!
//! Commands are encoded only when the socket can take them, so that their time of sending is true.

use super::execution::{Execution, Refill};
use super::links::{Awaited, Connection, Links, State, TlsSession};
use super::pass::PassControl;

use crate::generator::Ending;
use crate::generator::lateness::Lateness;
use crate::generator::meter::{Batch, Meter};
use crate::plan::Span;
use crate::system::clock::Instant;
use crate::target::tls;
use crate::workload::{Lineup, Outbox, Program, Ticket, TicketSeries};

/// One fill stops near this size, so that a deep pipeline is timed and held a piece at a time.
pub const FILL_BYTES: usize = 256 << 10;

/// Consecutive tickets. At a fixed rate there is one, with the time at which it was due.
#[derive(Debug, Clone, Copy)]
pub struct Tickets {
    pub first: Ticket,
    pub count: u64,
    pub due: Option<Instant>,
}

impl Tickets {
    /// Takes off the first tickets that stand for the same operation, and returns them with that operation.
    #[inline]
    pub fn split_off_alike(&mut self, program: &Program) -> Option<(usize, Tickets)> {
        if self.count == 0 {
            return None;
        }
        let (operation, count) = program.choose_stretch(self.first, self.count);
        let alike = Tickets { count, ..*self };
        self.first = self.first.plus(count);
        self.count -= count;
        Some((operation, alike))
    }
}

/// One fill of connection `id` at the time `now`.
pub struct Sender<'a> {
    pub links: &'a mut Links,
    pub meter: &'a mut Meter,
    pub out: &'a mut Outbox,
    pub id: usize,
    pub now: Instant,
}

impl<'a> Sender<'a> {
    #[inline]
    pub fn new(
        links: &'a mut Links,
        meter: &'a mut Meter,
        out: &'a mut Outbox,
        id: usize,
        now: Instant,
    ) -> Sender<'a> {
        Sender {
            links,
            meter,
            out,
            id,
            now,
        }
    }

    /// Writes all that the connection has to send, encrypted if the connection uses TLS.
    /// `send_new` is called to start new operations, once the connection is ready for them.
    #[inline]
    pub fn fill(
        mut self,
        pass: &PassControl,
        send_new: impl FnOnce(&mut Sender),
    ) -> Option<Ending> {
        self.links.connections.mark_filled(self.id);
        let mut ending = None;
        match self.links.connections[self.id].tls.take() {
            None => self.write(pass, send_new),
            Some(session) => ending = self.write_encrypted(session, pass, send_new),
        }
        self.links.become_ready_if_greeted(self.id, self.now);
        ending
    }

    fn write_encrypted(
        &mut self,
        mut session: Box<TlsSession>,
        pass: &PassControl,
        send_new: impl FnOnce(&mut Sender),
    ) -> Option<Ending> {
        let TlsSession {
            connection,
            unencrypted,
        } = &mut *session;
        let had_leftovers = !unencrypted.is_empty();
        if !had_leftovers && !connection.is_handshaking() {
            Sender::new(self.links, self.meter, unencrypted, self.id, self.now)
                .write(pass, send_new);
        }
        let encrypted = tls::encrypt(connection, unencrypted, FILL_BYTES, self.out);
        if had_leftovers || !unencrypted.is_empty() {
            self.links.connections.want_write(self.id);
        }
        self.links.connections[self.id].tls = Some(session);
        encrypted
            .err()
            .map(|cause| Ending::Tls(tls::explain_io(&cause)))
    }

    #[inline]
    pub fn connection(&self) -> &Connection {
        &self.links.connections[self.id]
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.out.len() >= FILL_BYTES
    }

    /// Writes the greeting, or else the next steps of sequences, then retries, then new operations.
    #[inline]
    fn write(&mut self, pass: &PassControl, send_new: impl FnOnce(&mut Sender)) {
        let id = self.id;
        let connection = self.connection();
        if connection.must_greet {
            self.links
                .greet(id, pass.is_connecting(), self.now, self.out);
            return;
        }
        if connection.state != State::Ready {
            return;
        }
        let node = connection.node;
        while let Some(mut execution) = self.links.connections[id].continuing.pop_front() {
            if let Some(ready_at) = execution.ready_at.take() {
                execution.unread = execution.unread + (self.now - ready_at);
            }
            self.send_steps(execution);
        }
        while let Some(execution) = self.links.pools[node]
            .retries
            .pop_front_if(|_| self.links.connections[id].window.room() > 0)
        {
            // A refill that comes here from a replica is sent for the first time.
            let is_new = matches!(execution.refill, Refill::Begun) && execution.attempts == 0;
            self.meter.recorder.retries += u64::from(!is_new);
            self.links.occupy(id, 1, Lateness::default(), self.now);
            self.send_steps(execution);
        }
        send_new(self);
    }

    /// Counts operations that are about to be written, and gives them room in the connection's window.
    #[inline]
    pub fn admit(&mut self, operation: usize, tickets: Tickets) -> Batch {
        let Tickets { first, count, due } = tickets;
        let start = due.unwrap_or(self.now);
        let mut lateness = Lateness::default();
        let mut late = Span::ZERO;
        if let Some(due) = due {
            lateness = self.links.lateness(self.id, count, due, self.now);
            late = self.meter.sent_late(due, lateness.total, count);
        }
        self.links.occupy(self.id, count, lateness, self.now);
        if self.links.context.program.waits_for_jobs {
            self.meter.started_waiting(count);
        } else {
            self.meter.started(count, start, self.now);
        }
        Batch {
            operation,
            ticket: first,
            count,
            start,
            late,
        }
    }

    /// Starts this operation once for each ticket, and encodes it from its templates.
    #[inline]
    pub fn start(&mut self, operation: usize, tickets: Tickets) {
        let batch = self.admit(operation, tickets);
        let series = tickets.first.consecutive(tickets.count);
        let program = &self.links.context.program;
        if !program.operations[operation].is_plain {
            return self.execute_each(batch, series);
        }
        let before = self.out.len();
        program
            .template(operation)
            .encode_each(&batch.draw(), series, self.out);
        self.meter
            .sent(operation, batch.ticket, self.out.len() - before);
        self.links.connections[self.id]
            .flights
            .push(Awaited::Batch(batch), self.now);
    }

    /// Starts the operations of a lineup that is not empty. Unless they are all plain, they must be of one kind.
    #[inline]
    pub fn start_lineup(&mut self, lineup: &mut Lineup, due: Option<Instant>) {
        let tickets = Tickets {
            first: lineup.tickets()[0],
            count: lineup.tickets().len() as u64,
            due,
        };
        let batch = self.admit(lineup.stretches()[0].operation, tickets);
        let program = &self.links.context.program;
        if !program.operations[batch.operation].is_plain {
            return self.execute_each(batch, TicketSeries::Listed(lineup.tickets()));
        }
        lineup.encode(program, &batch.draw(), self.out, |operation, bytes| {
            self.meter.sent(operation, batch.ticket, bytes)
        });
        self.links.connections[self.id]
            .flights
            .push_lineup(batch, lineup, self.now);
    }

    fn execute_each(&mut self, batch: Batch, tickets: TicketSeries) {
        for ticket in tickets.iter() {
            let program = &self.links.context.program;
            let execution =
                self.connection()
                    .new_execution(program, Batch { ticket, ..batch }, self.now);
            self.send_steps(execution);
        }
    }

    pub fn send_steps(&mut self, execution: Execution) {
        let Execution {
            operation, ticket, ..
        } = execution;
        let program = &self.links.context.program;
        let connection = &mut self.links.connections[self.id];
        if let Some(recorded) = &execution.recorded {
            let database = recorded.commands[0].database;
            connection.select(database, self.links.settings.database, self.now, self.out);
        }
        let before = self.out.len();
        match execution.recorded {
            Some(_) => connection.send_recorded(program, execution, self.now, self.out),
            None => connection.send_steps(program, execution, self.now, self.out),
        }
        self.meter.sent(operation, ticket, self.out.len() - before);
    }

    /// Makes sure that the worker wakes when what was written times out.
    #[inline]
    pub fn set_timeout(&mut self) {
        if !self.out.is_empty() {
            self.links.alarm.set(self.now + self.links.settings.timeout);
        }
    }
}
