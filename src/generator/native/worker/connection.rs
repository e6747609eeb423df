//! One connection, and what is in flight on it.

use std::collections::{BTreeMap, VecDeque};

use rustls::ClientConnection;

use super::job::{Batch, Job};
use super::reader::ReplyReader;
use super::window::Window;
use crate::plan::{Protocol, Span};
use crate::protocol::encode;
use crate::system::clock::Instant;
use crate::workload::field::Saved;
use crate::workload::program::Save;
use crate::workload::{Draw, Outbox, Program};

const UNKNOWN_DATABASE: u32 = u32::MAX;
const ASKING: &[u8] = b"*1\r\n$6\r\nASKING\r\n";

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum State {
    ClosedUntil(Instant),
    /// In line to be opened.
    Queued,
    Connecting,
    Greeting,
    Ready,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Awaited {
    Batch(Batch),
    /// A reply for the oldest job. After the last of those sent together, the job moves on.
    Step {
        command: usize,
        is_last: bool,
    },
    /// A reply that does not matter, as to ASKING.
    Ignored,
    Greeting,
}

#[derive(Debug, Clone, Copy)]
struct Flight {
    awaited: Awaited,
    sent: Instant,
}

pub struct TlsSession {
    pub connection: ClientConnection,
    pub unencrypted: Outbox,
}

pub struct Connection {
    pub node: usize,
    /// Its place among this worker's connections to the node.
    pub ordinal: usize,
    pub state: State,
    pub opened_at: Instant,
    /// Failures since it last answered, which set the backoff.
    pub failures: u32,
    /// How often in a row it failed to open while the node served its other connections.
    pub refusals: u32,
    pub refused_at: Instant,
    pub must_greet: bool,
    /// Whether it is in its pool's list of connections with room and nothing to send.
    pub is_idle: bool,
    /// Whether the present stage of the run does without it.
    pub is_retired: bool,
    /// The database that a replay last selected on it.
    database: Option<u32>,
    pub window: Window,
    pub reader: ReplyReader,
    pub tls: Option<Box<TlsSession>>,
    flights: VecDeque<Flight>,
    /// Jobs that await replies, oldest first.
    jobs: VecDeque<Job>,
    /// Jobs whose next steps can now be sent.
    pub continuing: VecDeque<Job>,
    /// Jobs in a pause, by its end and their tickets.
    paused: BTreeMap<(Instant, u64), Job>,
    /// Replies kept from one operation for the next, by its first step and the slot, and how often in a row.
    carried: BTreeMap<(usize, usize), (Saved, u64)>,
}

impl Connection {
    pub fn new(node: usize, ordinal: usize, protocol: Protocol) -> Connection {
        Connection {
            node,
            ordinal,
            state: State::Queued,
            opened_at: Instant::ZERO,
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
            flights: VecDeque::new(),
            jobs: VecDeque::new(),
            continuing: VecDeque::new(),
            carried: BTreeMap::new(),
        }
    }

    /// Resets it to closed and returns the old state. The failure count and carried replies stay.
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

    /// Whether the handshakes have just ended, so that it can become ready.
    #[inline]
    pub fn has_been_greeted(&self) -> bool {
        self.state == State::Greeting
            && !self.must_greet
            && self.flights.is_empty()
            && !self
                .tls
                .as_ref()
                .is_some_and(|tls| tls.connection.is_handshaking())
    }

    /// When the wait that can time out began, if it is waiting.
    pub fn waiting_since(&self) -> Option<Instant> {
        match self.state {
            State::ClosedUntil(_) | State::Queued => None,
            State::Connecting | State::Greeting => Some(self.opened_at),
            State::Ready => self.flights.front().map(|flight| flight.sent),
        }
    }

    #[inline]
    pub fn awaited(&self) -> Option<Awaited> {
        self.flights.front().map(|flight| flight.awaited)
    }

    /// The operations that are in flight.
    pub fn operations(&self) -> impl Iterator<Item = Batch> {
        let batches = self
            .flights
            .iter()
            .filter_map(|flight| match flight.awaited {
                Awaited::Batch(batch) => Some(batch),
                _ => None,
            });
        batches.chain(self.jobs().map(Job::as_batch))
    }

    pub fn jobs(&self) -> impl Iterator<Item = &Job> {
        self.jobs
            .iter()
            .chain(&self.continuing)
            .chain(self.paused.values())
    }

    /// Whether it is a consumer that has asked for a job and has none yet.
    pub fn waits_for_job(&self) -> bool {
        self.jobs().next().is_some_and(|job| job.is_waiting)
    }

    pub fn pause(&mut self, mut job: Job, time: Span, now: Instant) {
        job.paused = job.paused + time;
        self.paused.insert((now + time, job.ticket.0), job);
    }

    /// Ends every pause now.
    pub fn cut_pauses(&mut self, now: Instant) -> Vec<Job> {
        let paused = std::mem::take(&mut self.paused).into_iter();
        paused
            .map(|((until, _), job)| Job {
                paused: job.paused + (now - until) - (until - now),
                ..job
            })
            .collect()
    }

    /// A job whose pause is over. Waking late is part of the pause.
    pub fn resume(&mut self, now: Instant) -> Option<Job> {
        let first = self
            .paused
            .first_entry()
            .filter(|first| first.key().0 <= now)?;
        let ((until, _), mut job) = first.remove_entry();
        job.paused = job.paused + (now - until);
        Some(job)
    }

    pub fn send(&mut self, bytes: &[u8], awaited: Awaited, now: Instant, out: &mut Outbox) {
        out.bytes.extend_from_slice(bytes);
        self.flights.push_back(Flight { awaited, sent: now });
    }

    #[inline]
    pub fn send_batch(&mut self, program: &Program, batch: Batch, now: Instant, out: &mut Outbox) {
        let draw = Draw {
            ticket: batch.ticket,
            start: batch.start,
            saved: &[],
        };
        program
            .template(batch.operation)
            .encode(&draw, batch.count, out);
        self.flights.push_back(Flight {
            awaited: Awaited::Batch(batch),
            sent: now,
        });
    }

    /// `usual` is the database that the connection begins in.
    #[inline]
    pub fn select(&mut self, database: u32, usual: u32, now: Instant, out: &mut Outbox) {
        if self.database.replace(database).unwrap_or(usual) != database {
            self.send(
                &encode(Protocol::Resp2, &["SELECT", &database.to_string()]),
                Awaited::Greeting,
                now,
                out,
            );
        }
    }

    /// Sends all of a recorded job's commands at once.
    pub fn send_recorded(
        &mut self,
        program: &Program,
        mut job: Job,
        now: Instant,
        out: &mut Outbox,
    ) {
        if job.is_asking {
            self.send(ASKING, Awaited::Ignored, now, out);
        }
        if let Some(recorded) = &job.recorded {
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
        job.next_step = program.operations[job.operation].steps.end;
        self.jobs.push_back(job);
    }

    /// A job for the first operation of the batch, with the replies that earlier ones carried over.
    pub fn new_job(&self, program: &Program, batch: Batch, sent: Instant) -> Job {
        let mut job = Job::new(program, batch, sent);
        let operation = &program.operations[batch.operation];
        let own = (operation.steps.start, 0)..(operation.steps.start + 1, 0);
        for (&(_, slot), (carried, _)) in self.carried.range(own) {
            job.saved[slot].clone_from(carried);
            job.operation = operation.when_carried.unwrap_or(batch.operation);
        }
        job
    }

    /// Sends a job's steps, as far as the next one that needs a reply first.
    pub fn send_steps(&mut self, program: &Program, mut job: Job, now: Instant, out: &mut Outbox) {
        let end = program.operations[job.operation].steps.end;
        if std::mem::take(&mut job.must_reload) {
            for load in program.commands[job.next_step..end]
                .iter()
                .flat_map(|command| &command.reload)
            {
                self.send(load, Awaited::Ignored, now, out);
            }
        }
        job.skip_unwanted_steps(program);
        loop {
            let index = job.next_step;
            let command = &program.commands[index];
            // Before MULTI, ASKING holds for the whole transaction.
            if job.is_asking && !command.in_transaction {
                self.send(ASKING, Awaited::Ignored, now, out);
            }
            command.template.encode(&job.draw(), 1, out);
            let waits = |step: usize| program.commands[step].waits;
            job.next_step = (index + 1..end)
                .find(|&step| waits(step) || job.wants(&program.commands[step]))
                .unwrap_or(end);
            let is_last = job.next_step == end || waits(job.next_step);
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
        self.jobs.push_back(job);
    }

    /// Takes the answered operations off the oldest flight, a batch. Returns them and their time of sending.
    #[inline]
    pub fn pop_batch(&mut self, replies: u64) -> (Batch, Instant) {
        let Some(Flight {
            awaited: Awaited::Batch(batch),
            sent,
        }) = self.flights.front_mut()
        else {
            unreachable!("the caller saw that a batch is awaited");
        };
        let answered = (
            Batch {
                count: replies,
                ..*batch
            },
            *sent,
        );
        batch.ticket = batch.ticket.plus(replies);
        batch.count -= replies;
        if batch.count == 0 {
            self.flights.pop_front();
        }
        answered
    }

    /// Makes a job of the oldest operation in a batch, so that its replies can be taken one at a time.
    pub fn unbatch(&mut self, program: &Program) {
        let (batch, sent) = self.pop_batch(1);
        let steps = program.operations[batch.operation].steps.clone();
        self.jobs.push_front(Job {
            next_step: steps.end,
            ..Job::new(program, batch, sent)
        });
        for command in steps.clone().rev() {
            let is_last = command + 1 == steps.end;
            self.flights.push_front(Flight {
                awaited: Awaited::Step { command, is_last },
                sent,
            });
        }
    }

    pub fn pop_flight(&mut self) {
        self.flights.pop_front();
    }

    /// The job that the next step's reply is for, and the reader that holds that reply's error.
    pub fn oldest_job(&mut self) -> Option<(&mut Job, &ReplyReader)> {
        Some((self.jobs.front_mut()?, &self.reader))
    }

    pub fn pop_job(&mut self) -> Option<Job> {
        self.jobs.pop_front()
    }

    /// Keeps what the oldest job saved in this slot for the next operation of its kind.
    pub fn carry_over(&mut self, program: &Program, save: &Save) {
        let Some(job) = self
            .jobs
            .front()
            .filter(|job| job.saved[save.slot].is_some())
        else {
            return;
        };
        let (operation, saved) = (&program.operations[job.operation], &job.saved[save.slot]);
        let place = (operation.steps.start, save.slot);
        let times = self.carried.remove(&place).map_or(0, |(_, times)| times);
        if times < save.carry_limit && *saved != operation.saved[save.slot] {
            self.carried.insert(place, (saved.clone(), times + 1));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::tests::program;
    use super::*;
    use crate::workload::Ticket;

    const NOW: Instant = Instant::ZERO;
    const THREE: Batch = Batch {
        operation: 0,
        ticket: Ticket(10),
        count: 3,
        start: NOW,
    };

    #[test]
    fn a_batch_is_answered_in_the_order_of_its_tickets() {
        let mut connection = Connection::new(0, 0, Protocol::Resp2);
        connection.send_batch(&program("GET __key__"), THREE, NOW, &mut Outbox::default());
        assert_eq!(connection.pop_batch(2).0, Batch { count: 2, ..THREE });
        assert_eq!(
            Vec::from_iter(connection.operations().map(|batch| batch.count)),
            [1]
        );
        assert_eq!(connection.pop_batch(1).0.ticket, Ticket(12));
        assert_eq!(connection.awaited(), None);
    }

    #[test]
    fn asking_is_sent_once_for_a_transaction() {
        let program = program("MULTI ; INCR a ; EXEC");
        let (mut connection, mut out) = (Connection::new(0, 0, Protocol::Resp2), Outbox::default());
        let mut job = connection.new_job(&program, THREE, NOW);
        job.is_asking = true;
        connection.send_steps(&program, job, NOW, &mut out);
        assert!(out.bytes.starts_with(ASKING));
        assert_eq!(memchr::memmem::find_iter(&out.bytes, ASKING).count(), 1);
    }
}
