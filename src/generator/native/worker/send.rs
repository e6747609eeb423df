//! Encodes what a connection sends next, at the moment that it can be written.

use super::Worker;
use super::connection::{Awaited, Flight, State};
use super::job::Job;
use super::routing::Drawn;
use super::source::Tickets;
use crate::generator::Ending;
use crate::target::tls;
use crate::workload::{Draw, Outbox, Ticket};

/// One fill stops near this size, so that a deep pipeline is timed and held a piece at a time.
const FILL_BYTES: usize = 256 << 10;

impl Worker {
    /// Appends to `out`, which is empty, what this connection has to send. It may be nothing.
    #[inline]
    pub fn fill(&mut self, id: usize, now: u64, out: &mut Outbox) {
        self.connections[id].awaits_fill = false;
        match self.connections[id].tls.take() {
            None => self.fill_plain(id, now, out),
            Some(mut session) => {
                let (connection, plain) = &mut *session;
                let had_leftovers = !plain.is_empty();
                if !had_leftovers && !connection.is_handshaking() {
                    self.fill_plain(id, now, plain);
                }

                if let Err(cause) = tls::encrypt(connection, plain, FILL_BYTES, out) {
                    self.end(Ending::Failed(tls::explain_io(&cause)), now);
                }
                if had_leftovers || !plain.is_empty() {
                    self.want_write(id);
                }
                self.connections[id].tls = Some(session);
            }
        }
        if self.connections[id].state == State::Greeting {
            self.become_ready_if_greeted(id, now);
        }
    }

    #[inline]
    fn fill_plain(&mut self, id: usize, now: u64, out: &mut Outbox) {
        let connection = &mut self.connections[id];
        if connection.must_greet {
            return self.greet(id, now, out);
        }
        if connection.state != State::Ready || connection.is_subscriber {
            return;
        }
        let (node, ordinal) = (connection.node, connection.ordinal);
        while let Some(job) = self.connections[id].continuing.pop_front() {
            self.send_steps(id, job, now, out);
        }
        if !self.pools[node].retries.is_empty() {
            self.send_retries(id, now, out);
        }
        let is_direct = self.routes.direct == Some(node);
        if !is_direct || !self.pools[node].queue.is_empty() {
            self.send_queued(id, now, out);
        }
        while is_direct && self.room_for_new(id) > 0 && out.len() < FILL_BYTES {
            let most = self.room_for_new(id).min(self.context.program.fitting(FILL_BYTES));
            let Some(tickets) = self.source.take(Some(ordinal), most, now, &self.context, &self.assignment)
            else {
                break;
            };
            self.send_tickets(id, tickets, now, out);
        }
        if !out.is_empty() {
            self.set_alarm(now + self.context.plan.load.timeout.0);
        }
        if self.connections[id].room > 0 {
            self.rest(id, out.len() >= FILL_BYTES, is_direct);
        } else if self.connections[id].is_idle {
            self.connections[id].is_idle = false;
            self.pools[node].idle.retain(|&other| other != id);
        }
    }

    /// Decides what becomes of a connection that still has room.
    fn rest(&mut self, id: usize, was_cut_short: bool, is_direct: bool) {
        if was_cut_short {
            return self.want_write(id);
        }
        let connection = &mut self.connections[id];
        // It would be woken for tickets that belong to other connections' streams.
        let is_done = is_direct && self.source.is_spent_for(connection.ordinal) && !self.source.is_spent();
        if !is_done && !std::mem::replace(&mut connection.is_idle, true) {
            self.pools[connection.node].idle.push_back(id);
        }
    }

    fn send_retries(&mut self, id: usize, now: u64, out: &mut Outbox) {
        let node = self.connections[id].node;
        while self.connections[id].room > 0
            && let Some(job) = self.pools[node].retries.pop_front()
        {
            self.recorder.retries += 1;
            self.occupy(id, 1, now);
            self.send_steps(id, job, now, out);
        }
    }

    fn send_queued(&mut self, id: usize, now: u64, out: &mut Outbox) {
        let (node, room) = (self.connections[id].node, self.room_for_new(id));
        if room == 0 || !self.can_take_queued(node, room, now) {
            return;
        }
        while self.room_for_new(id) > 0
            && out.len() < FILL_BYTES
            && let Some(Drawn { ticket, operation, due }) = self.pools[node].queue.pop_front()
        {
            self.start(id, operation, Tickets { first: ticket, count: 1, due }, now, out);
        }
    }

    /// Sends each stretch of tickets that chose the same operation in one go.
    #[inline]
    fn send_tickets(&mut self, id: usize, mut tickets: Tickets, now: u64, out: &mut Outbox) {
        while tickets.count > 0 {
            let program = &self.context.program;
            let operation = program.choose(tickets.first);
            let count = match program.operations.len() {
                1 => tickets.count,
                _ => (1..tickets.count)
                    .find(|&step| program.choose(tickets.first.plus(step)) != operation)
                    .unwrap_or(tickets.count),
            };
            self.start(id, operation, Tickets { count, ..tickets }, now, out);
            (tickets.first, tickets.count) = (tickets.first.plus(count), tickets.count - count);
        }
    }

    #[inline]
    fn occupy(&mut self, id: usize, count: u64, now: u64) {
        let connection = &mut self.connections[id];
        connection.room -= count;
        connection.life -= count;
        connection.in_flight += count;
        let pool = &mut self.pools[connection.node];
        if pool.unanswered == 0 {
            pool.heard_at = now;
        }
        pool.unanswered += count;
    }

    #[inline]
    fn start(&mut self, id: usize, operation: usize, tickets: Tickets, now: u64, out: &mut Outbox) {
        let Tickets { first: ticket, count, due } = tickets;
        self.occupy(id, count, now);
        self.unfinished += count;
        self.recorder.due += count;
        self.recorder.first_send.get_or_insert(now);
        if let Some(due) = due {
            self.recorder
                .send_lags
                .record(now.saturating_sub(due.max(self.connections[id].has_room_since)), count);
        }
        let start = due.unwrap_or(now);
        let program = &self.context.program;
        if !program.operations[operation].is_plain {
            for ticket in (0..count).map(|step| ticket.plus(step)) {
                let job = self.new_job(id, operation, ticket, start, now);
                self.send_steps(id, job, now, out);
            }
            return;
        }
        let before = out.len();
        let template = &program.commands[program.operations[operation].steps.start].template;
        template.encode(&Draw { ticket, start, saved: &[] }, count, out);
        self.tally(operation).bytes_sent += (out.len() - before) as u64;
        let awaited = Awaited::Plain { operation, ticket, count, start };
        self.connections[id].flights.push_back(Flight { awaited, sent: now });
    }

    pub(super) fn new_job(&self, id: usize, index: usize, ticket: Ticket, start: u64, sent: u64) -> Job {
        let operation = &self.context.program.operations[index];
        let mut saved = operation.saved.clone();
        for (&(_, slot), carried) in self.connections[id].carried.range((index, 0)..(index + 1, 0)) {
            saved[slot].clone_from(carried);
        }
        Job {
            ticket,
            operation: index,
            start,
            sent,
            next_step: operation.steps.start,
            saved,
            ..Job::default()
        }
    }

    /// Sends a job's steps, as far as the next one that needs a reply first.
    fn send_steps(&mut self, id: usize, mut job: Job, now: u64, out: &mut Outbox) {
        let (program, connection) = (&self.context.program, &mut self.connections[id]);
        let (before, end) = (out.len(), program.operations[job.operation].steps.end);
        let mut send = |awaited, bytes: &[u8], out: &mut Outbox| {
            out.bytes.extend_from_slice(bytes);
            connection.flights.push_back(Flight { awaited, sent: now });
        };
        if std::mem::take(&mut job.must_reload) {
            program.commands[job.next_step..end]
                .iter()
                .flat_map(|command| &command.reload)
                .for_each(|load| send(Awaited::Aside, load, out));
        }
        job.skip_unwanted_steps(program);
        loop {
            let (index, command) = (job.next_step, &program.commands[job.next_step]);
            // Before MULTI, ASKING holds for the whole transaction.
            if job.is_asking && !command.in_transaction {
                send(Awaited::Aside, b"*1\r\n$6\r\nASKING\r\n", out);
            }
            command.template.encode(&job.draw(), 1, out);
            let goes_on = |&step: &usize| !program.commands[step].waits;
            job.next_step = (index + 1..end)
                .find(|step| !goes_on(step) || job.wants(&program.commands[*step]))
                .unwrap_or(end);
            let is_last = job.next_step == end || !goes_on(&job.next_step);
            send(Awaited::Step { command: index, is_last }, &[], out);
            if is_last {
                break;
            }
        }
        self.recorder.operations[program.operations[job.operation].row].bytes_sent +=
            (out.len() - before) as u64;
        connection.jobs.push_back(job);
    }
}
