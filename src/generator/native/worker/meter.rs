//! Counts each operation from its start to its end, and cuts the counts into slices.

use std::collections::VecDeque;

use roaring::RoaringTreemap;

use super::connection::Connection;
use super::job::Batch;
use super::job::Job;
use super::unsendable::Unsendable;
use crate::generator::{GroupContext, SLICE, Slice};
use crate::plan::{Layout, ReadFrom, Source, Span};
use crate::results::ErrorKind;
use crate::results::course::Grid;
use crate::results::recorder::{Recorder, Tally};
use crate::system::clock::Instant;
use crate::workload::timestamp::Timestamp;
use crate::workload::{Program, Ticket};

pub struct Meter {
    pub recorder: Recorder,
    /// The row that each operation is counted in.
    rows: Vec<usize>,
    /// False when there can only ever be one node, whose figures are the run's.
    counts_by_node: bool,
    /// Whether a stream's operations are counted by row, and not together.
    counts_by_connection: bool,
    is_paced: bool,
    /// Set if operations are also counted by when they fell due.
    grid: Option<Grid>,
    /// For a queue's consumers, the same. A job's course ends when they have it, not when it is enqueued.
    delivery_grid: Option<Grid>,
    /// For a queue, the tickets of the jobs that it enqueued or consumed.
    pub jobs: Option<RoaringTreemap>,
    unfinished: u64,
    /// Of the unfinished, the consumers that have no job yet.
    waiting: u64,
    latest_service_time: Option<Span>,
    start: Instant,
    next_slice: Instant,
    slices: VecDeque<Slice>,
}

impl Meter {
    pub fn new(context: &GroupContext) -> Meter {
        let (program, target) = (&context.program, &context.plan.target);
        let mut recorder = Recorder::new(program.rows.len(), program.commands.len());
        recorder
            .patterns
            .resize_with(program.patterns.len(), Tally::default);
        Meter {
            recorder,
            rows: program
                .operations
                .iter()
                .map(|operation| operation.row)
                .collect(),
            counts_by_node: target.layout != Layout::Single
                || target.read_from != ReadFrom::Primary,
            counts_by_connection: context.plan.load.counts_by_connection,
            is_paced: context.group.schedule.is_paced(),
            grid: context.keeps_course().then(|| context.run.grid.clone()),
            delivery_grid: (context.group.source == Source::Consumption)
                .then(|| context.run.grid.clone()),
            jobs: context.plan.workload.queue.map(|_| RoaringTreemap::new()),
            unfinished: 0,
            waiting: 0,
            latest_service_time: None,
            start: Instant::ZERO,
            next_slice: Instant::NEVER,
            slices: VecDeque::new(),
        }
    }

    /// Operations that were sent and have not ended, wherever they are.
    #[inline]
    pub fn unfinished(&self) -> u64 {
        self.unfinished
    }

    /// The same without consumers that wait for a job, which may go on doing so.
    pub fn in_hand(&self) -> u64 {
        self.unfinished - self.waiting
    }

    /// The service time of the latest success, if there was one.
    pub fn latest_service_time(&self) -> Option<Span> {
        self.latest_service_time
    }

    #[inline]
    pub fn tally(&mut self, operation: usize) -> &mut Tally {
        &mut self.recorder.operations[self.rows[operation]]
    }

    /// `None` unless streams are counted apart.
    #[inline]
    fn pattern(&mut self, operation: usize, ticket: Ticket) -> Option<&mut Tally> {
        let place = match self.counts_by_connection {
            true => {
                ticket.stream() as usize * self.recorder.operations.len() + self.rows[operation]
            }
            false => ticket.stream() as usize,
        };
        self.recorder.patterns.get_mut(place)
    }

    #[inline]
    pub fn sent(&mut self, operation: usize, ticket: Ticket, bytes: usize) {
        self.tally(operation).bytes_sent += bytes as u64;
        if self.counts_by_connection
            && let Some(own) = self.pattern(operation, ticket)
        {
            own.bytes_sent += bytes as u64;
        }
    }

    #[inline]
    pub fn received(&mut self, operation: usize, ticket: Ticket, bytes: u64) {
        self.tally(operation).bytes_received += bytes;
        if self.counts_by_connection
            && let Some(own) = self.pattern(operation, ticket)
        {
            own.bytes_received += bytes;
        }
    }

    #[inline]
    pub fn started(&mut self, count: u64, due: Instant, now: Instant) {
        self.unfinished += count;
        self.fell_due(count, due);
        self.recorder.first_send.get_or_insert(now);
    }

    #[inline]
    fn fell_due(&mut self, count: u64, due: Instant) {
        self.recorder.due += count;
        if let Some(grid) = &self.grid {
            self.recorder.course.fell_due(grid, due - self.start, count);
        }
    }

    /// For failures, whose time is taken to be that of the latest reply.
    fn ended(&mut self, count: u64) {
        self.unfinished -= count;
        if let Some(grid) = &self.grid {
            let time = self.recorder.last_reply.unwrap_or(self.next_slice - SLICE);
            self.recorder.course.ended(grid, time - self.start, count);
        }
    }

    /// `is_skipped` if it was dropped during the run, and so adds to no backlog.
    pub fn unsent(&mut self, due: Instant, is_skipped: bool) {
        self.fell_due(1, due);
        self.recorder.unsent += 1;
        if let Some(grid) = self.grid.as_ref().filter(|_| is_skipped) {
            self.recorder.course.ended(grid, due - self.start, 1);
        }
    }

    /// Consumers that ask for a job. Nothing is due until they have one.
    pub fn started_waiting(&mut self, count: u64) {
        self.unfinished += count;
        self.waiting += count;
    }

    pub fn stopped_waiting(&mut self) {
        self.unfinished -= 1;
        self.waiting -= 1;
    }

    /// A consumer's wait has ended in a job, or in a failure.
    pub fn count_as_operation(&mut self, job: &Job) {
        self.stopped_waiting();
        self.started(1, job.start, job.sent);
    }

    /// Counts messages or timestamps with consecutive tickets that a server took.
    #[inline]
    pub fn handed_over(&mut self, first: Ticket, count: u64) {
        self.recorder.accepted += count;
        if let Some(jobs) = &mut self.jobs {
            jobs.insert_range(first.0..first.0 + count);
        }
    }

    pub fn delivered(&mut self, stamp: Timestamp, now: Instant) {
        self.recorder.deliveries.record(now - stamp.due, 1);
        if let Some(grid) = &self.delivery_grid {
            self.recorder
                .course
                .succeeded(grid, stamp.due - self.start, now - stamp.due, 1);
        }
        if let Some(jobs) = &mut self.jobs {
            jobs.insert(stamp.ticket.0);
        }
    }

    #[inline]
    pub fn succeeded(
        &mut self,
        node: usize,
        batch: Batch,
        found: (u64, u64),
        sent: Instant,
        now: Instant,
    ) {
        let latency = now - batch.start;
        let count = |tally: &mut Tally| {
            tally.latencies.record(latency, batch.count);
            tally.hits += found.0;
            tally.misses += found.1;
        };
        count(self.tally(batch.operation));
        self.pattern(batch.operation, batch.ticket).map(count);
        if self.counts_by_node {
            self.recorder
                .node(node)
                .latencies
                .record(latency, batch.count);
        }
        if self.is_paced {
            self.recorder.service_times.record(now - sent, batch.count);
        }
        if let (Some(grid), None) = (&self.grid, &self.jobs) {
            let course = &mut self.recorder.course;
            course.succeeded(grid, batch.start - self.start, latency, batch.count);
        }
        self.unfinished -= batch.count;
        self.latest_service_time = Some(now - sent);
    }

    pub fn failed(&mut self, node: Option<usize>, job: &Job, kind: &ErrorKind, text: &[u8]) {
        self.count_unsuccessful(job);
        self.tally(job.operation).errors += 1;
        if let Some(tally) = self.pattern(job.operation, job.ticket) {
            tally.errors += 1;
        }
        if let Some(node) = node.filter(|_| self.counts_by_node) {
            self.recorder.node(node).errors += 1;
        }
        self.recorder.errors.note(kind, text, 1);
        self.ended(1);
    }

    /// Counts the reply that an operation is sent again for, if that is a redirect.
    pub fn redirected(&mut self, operation: usize, kind: &ErrorKind) {
        let tally = self.tally(operation);
        tally.moved += u64::from(*kind == ErrorKind::Moved);
        tally.asked += u64::from(*kind == ErrorKind::Ask);
    }

    /// Counts recorded operations that cannot be sent as errors. Returns the text of the first, if there is one.
    #[inline]
    pub fn could_not_send(
        &mut self,
        failures: &[Unsendable],
        program: &Program,
        now: Instant,
    ) -> Option<String> {
        let text = failures.first()?.describe(program);
        for failure in failures {
            self.fell_due(1, failure.due);
            self.tally(failure.operation).errors += 1;
            if let Some(tally) = self.pattern(
                failure.operation,
                Ticket::new(failure.pattern.into(), 0, false),
            ) {
                tally.errors += 1;
            }
        }
        let count = failures.len() as u64;
        self.recorder
            .errors
            .note(&ErrorKind::Skipped, text.as_bytes(), count);
        if let Some(grid) = &self.grid {
            self.recorder.course.ended(grid, now - self.start, count);
        }
        Some(text)
    }

    /// A job that does not succeed has still read. Without its reads, a cache that fails to store
    /// what it missed would seem to hit every time.
    fn count_unsuccessful(&mut self, job: &Job) {
        if job.is_waiting {
            self.count_as_operation(job);
        }
        let tally = self.tally(job.operation);
        tally.hits += job.hits;
        tally.misses += job.misses;
    }

    /// A retry that is given up was answered and not applied, so it is an error rather than lost.
    pub fn abandoned(&mut self, job: &Job) {
        if job.is_waiting {
            return self.stopped_waiting();
        }
        self.failed(
            None,
            job,
            &ErrorKind::of_reply(&job.retried_for),
            &job.retried_for,
        );
    }

    /// Counts what was in flight on a closed connection. It may have been applied, so it is never sent again.
    pub fn lost(&mut self, connection: &Connection, kind: &ErrorKind, cause: &str) -> u64 {
        let mut lost = 0;
        for Batch {
            operation,
            ticket,
            count,
            ..
        } in connection.operations()
        {
            self.tally(operation).lost += count;
            if let Some(tally) = self.pattern(operation, ticket) {
                tally.lost += count;
            }
            lost += count;
        }
        connection
            .jobs()
            .for_each(|job| self.count_unsuccessful(job));
        if lost > 0 {
            self.recorder.errors.note(kind, cause.as_bytes(), lost);
            if self.counts_by_node {
                self.recorder.node(connection.node).lost += lost;
            }
        }
        self.ended(lost);
        lost
    }

    /// Drops what was counted while connecting, and starts the first slice.
    pub fn begin_pass(&mut self, start: Instant) {
        self.recorder.take();
        self.start = start;
        self.next_slice = start + SLICE;
    }

    #[inline]
    pub fn next_slice(&self) -> Instant {
        self.next_slice
    }

    #[inline]
    pub fn cut_slice_if_due(&mut self, now: Instant) {
        if now >= self.next_slice {
            self.cut_slice(now);
        }
    }

    pub fn end_pass(&mut self, now: Instant) {
        self.cut_slice(now);
        self.next_slice = Instant::NEVER;
    }

    fn cut_slice(&mut self, now: Instant) {
        let index = (self.next_slice - self.start).whole(SLICE) - 1;
        self.slices.push_back(Slice {
            index,
            recorders: vec![self.recorder.take()],
        });
        self.next_slice = self.start + SLICE * ((now - self.start).whole(SLICE) + 1);
    }

    #[inline]
    pub fn poll_slice(&mut self) -> Option<Slice> {
        self.slices.pop_front()
    }
}

#[cfg(test)]
mod tests {
    use super::super::tests::{at, context, paced, plan};
    use super::*;
    use crate::workload::Ticket;

    #[test]
    fn an_operation_is_due_in_the_slice_of_its_send_and_succeeds_in_that_of_its_reply() {
        let mut meter = Meter::new(&context(&plan("PING", paced(1.0, 1))));
        meter.begin_pass(at(1000));
        meter.started(2, at(1100), at(1100));
        meter.cut_slice_if_due(at(1800));
        let batch = Batch {
            operation: 0,
            ticket: Ticket(0),
            count: 2,
            start: at(1000),
        };
        meter.succeeded(0, batch, (0, 0), at(1100), at(1800));
        meter.end_pass(at(1800));

        let [first, last] = [(); 2].map(|()| meter.poll_slice().unwrap());
        assert_eq!(
            (
                first.index,
                first.recorders[0].due,
                last.index,
                meter.unfinished()
            ),
            (0, 2, 3, 0)
        );
        let recorder = &last.recorders[0];
        assert_eq!(
            recorder.operations[0].latencies.percentile(100.0),
            Some(Span::millis(800))
        );
        assert_eq!(
            recorder.service_times.percentile(100.0),
            Some(Span::millis(700))
        );
    }
}
