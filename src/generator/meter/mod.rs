//! Counts each operation from its start to its end.

mod batch;
mod slices;

use std::collections::VecDeque;

pub use batch::{Attempt, Batch, RoundTrip};
use roaring::RoaringTreemap;

use crate::generator::{GroupContext, SLICE, Slice};
use crate::plan::{Layout, ReadFrom, Span};
use crate::results::ErrorKind;
use crate::results::course::TimeGrid;
use crate::results::recorder::{Recorder, Tally};
use crate::system::clock::Instant;
use crate::workload::Ticket;
use crate::workload::timestamp::Timestamp;

pub struct Meter {
    pub recorder: Recorder,
    /// The row that each operation is counted in.
    rows: Vec<usize>,
    /// Nodes are not counted apart when there can only ever be one, whose figures are the run's,
    /// or when a client library hides which node answered.
    counts_by_node: bool,
    /// Whether each connection's stream has a tally for each row, and not one for all its operations.
    counts_by_connection: bool,
    is_paced: bool,
    /// The wait that the user asked for, which counts as latency.
    linger: Span,
    /// If there is a grid, operations are also counted by when they fell due.
    grid: Option<TimeGrid>,
    /// A queue's consumers count jobs on this grid, since a job succeeds when a consumer has it, not when it is enqueued.
    delivery_grid: Option<TimeGrid>,
    /// The tickets of the jobs that were enqueued or consumed, if the workload is a queue.
    jobs: Option<RoaringTreemap>,
    unfinished: u64,
    /// How many of the unfinished operations are consumers that have no job yet.
    waiting: u64,
    latest_service_time: Option<Span>,
    /// When the operation that was last given to `adopt` ended.
    adopted_at: Option<Instant>,
    start: Instant,
    next_slice: Instant,
    /// When the present turn's lead-in ends, while it lasts.
    lead_in_until: Option<Instant>,
    /// What was recorded in the lead-in of a turn in this slice.
    lead_in: Vec<Recorder>,
    /// The earlier of `next_slice` and `lead_in_until`.
    next_cut: Instant,
    slices: VecDeque<Slice>,
}

impl Meter {
    pub fn new(context: &GroupContext) -> Meter {
        let program = &context.program;
        let target = &context.target;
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
            counts_by_node: !context.group.generator.is_library()
                && (target.layout != Layout::Single || target.read_from != ReadFrom::Primary),
            counts_by_connection: context.group.load.counts_by_connection,
            is_paced: context.group.schedule.is_paced(),
            linger: context.group.load.linger,
            grid: context
                .counts_by_due_time()
                .then(|| context.run.grid.clone()),
            delivery_grid: (context.consumes_queue()).then(|| context.run.grid.clone()),
            jobs: context.group.has_queue().then(RoaringTreemap::new),
            unfinished: 0,
            waiting: 0,
            latest_service_time: None,
            adopted_at: None,
            start: Instant::ZERO,
            next_slice: Instant::NEVER,
            lead_in_until: None,
            lead_in: Vec::new(),
            next_cut: Instant::NEVER,
            slices: VecDeque::new(),
        }
    }

    /// Operations that were sent and have not ended, wherever they are.
    #[inline]
    pub fn unfinished(&self) -> u64 {
        self.unfinished
    }

    /// The unfinished operations, not counting consumers that wait for a job. Those may go on waiting.
    #[inline]
    pub fn in_progress(&self) -> u64 {
        self.unfinished - self.waiting
    }

    /// The service time of the latest success, if there was one.
    #[inline]
    pub fn latest_service_time(&self) -> Option<Span> {
        self.latest_service_time
    }

    pub fn take_jobs(&mut self) -> RoaringTreemap {
        self.jobs.as_mut().map(std::mem::take).unwrap_or_default()
    }

    #[inline]
    pub fn tally(&mut self, operation: usize) -> &mut Tally {
        &mut self.recorder.operations[self.rows[operation]]
    }

    /// The tally of the ticket's stream, if streams are counted apart. A stream is a key pattern or a connection.
    #[inline]
    fn stream_tally(&mut self, operation: usize, ticket: Ticket) -> Option<&mut Tally> {
        let stream = ticket.stream() as usize;
        let index = if self.counts_by_connection {
            stream * self.recorder.operations.len() + self.rows[operation]
        } else {
            stream
        };
        self.recorder.patterns.get_mut(index)
    }

    #[inline]
    pub fn sent(&mut self, operation: usize, ticket: Ticket, bytes: usize) {
        self.tally(operation).bytes_sent += bytes as u64;
        if self.counts_by_connection
            && let Some(tally) = self.stream_tally(operation, ticket)
        {
            tally.bytes_sent += bytes as u64;
        }
    }

    #[inline]
    pub fn received(&mut self, operation: usize, ticket: Ticket, bytes: u64) {
        self.tally(operation).bytes_received += bytes;
        if self.counts_by_connection
            && let Some(tally) = self.stream_tally(operation, ticket)
        {
            tally.bytes_received += bytes;
        }
    }

    #[inline]
    pub fn started(&mut self, count: u64, due: Instant, now: Instant) {
        self.unfinished += count;
        self.fell_due(count, due);
        self.recorder.first_send.get_or_insert(now);
    }

    /// Starts an operation that ends `now`, and that another thread may have sent. It is left out of
    /// `recorder.due`, since the caller counts what falls due apart from the outcomes.
    #[inline]
    pub fn adopt(&mut self, due: Instant, sent: Instant, now: Instant) {
        self.started(1, due, sent);
        self.recorder.due -= 1;
        self.recorder.first_send = self.recorder.first_send.min(Some(sent));
        self.adopted_at = Some(now);
    }

    /// Records how long the generator itself delayed operations that were due. Returns the part of that which their
    /// latency leaves out.
    #[inline]
    pub fn sent_late(&mut self, due: Instant, lag: Span, count: u64) -> Span {
        self.recorder.send_lags.record(lag, count);
        let late = lag - self.linger;
        match &self.grid {
            // A consumer tells a job's stage by its timestamp, which lateness must not move into the next stage.
            Some(grid) if self.jobs.is_some() => late.min(grid.left_of_stage(due - self.start)),
            _ => late,
        }
    }

    /// Counts replies to one of the program's steps.
    #[inline]
    pub fn replied(&mut self, step: usize, count: u64, now: Instant) {
        self.recorder.step_replies[step] += count;
        self.recorder.last_reply = Some(now);
    }

    #[inline]
    fn fell_due(&mut self, count: u64, due: Instant) {
        self.recorder.due += count;
        if let Some(grid) = &self.grid {
            self.recorder.course.fell_due(grid, due - self.start, count);
        }
    }

    /// Ends operations that failed. Unless they were adopted, their time is taken to be that of the latest reply.
    fn ended(&mut self, count: u64) {
        self.unfinished -= count;
        if let Some(grid) = &self.grid {
            let time = self.adopted_at.or(self.recorder.last_reply);
            let time = time.unwrap_or(self.next_slice - SLICE);
            self.recorder.course.ended(grid, time - self.start, count);
        }
    }

    /// Counts an operation that was due and still unsent when sending stopped.
    pub fn unsent(&mut self, due: Instant) {
        self.fell_due(1, due);
        self.recorder.unsent += 1;
    }

    /// Counts an operation that was dropped unsent during the run, and so adds to no backlog.
    pub fn skipped(&mut self, due: Instant) {
        self.unsent(due);
        if let Some(grid) = &self.grid {
            self.recorder.course.ended(grid, due - self.start, 1);
        }
    }

    /// Counts consumers that ask for a job. Nothing is due until they have one.
    pub fn started_waiting(&mut self, count: u64) {
        self.unfinished += count;
        self.waiting += count;
    }

    pub fn stopped_waiting(&mut self) {
        self.unfinished -= 1;
        self.waiting -= 1;
    }

    /// Counts a consumer's wait as an operation, since it has ended in a job or in a failure.
    pub fn count_as_operation(&mut self, start: Instant, sent: Instant) {
        self.stopped_waiting();
        self.started(1, start, sent);
    }

    /// Counts messages or timestamps that a server took.
    #[inline]
    pub fn handed_over(&mut self, tickets: impl ExactSizeIterator<Item = Ticket>) {
        self.recorder.accepted += tickets.len() as u64;
        if let Some(jobs) = &mut self.jobs {
            jobs.extend(tickets.map(|ticket| ticket.0));
        }
    }

    pub fn delivered(&mut self, stamp: Timestamp, arrived: Instant) {
        let latency = arrived - stamp.start;
        self.recorder.deliveries.record(latency, 1);
        if let Some(grid) = &self.delivery_grid {
            self.recorder
                .course
                .succeeded(grid, stamp.start - self.start, latency, 1);
        }
        if let Some(jobs) = &mut self.jobs {
            jobs.insert(stamp.ticket.0);
        }
    }

    /// `found` holds the hits and the misses.
    #[inline]
    pub fn succeeded(&mut self, node: usize, batch: Batch, found: (u64, u64), trip: RoundTrip) {
        let answered = trip.read - trip.unread;
        let latency = answered - batch.start - batch.late;
        let service_time = answered - trip.sent;
        let count = |tally: &mut Tally| {
            tally.latencies.record(latency, batch.count);
            tally.hits += found.0;
            tally.misses += found.1;
        };
        count(self.tally(batch.operation));
        if let Some(tally) = self.stream_tally(batch.operation, batch.ticket) {
            count(tally);
        }
        if self.counts_by_node {
            self.recorder
                .node(node)
                .latencies
                .record(latency, batch.count);
        }
        if self.is_paced {
            self.recorder
                .service_times
                .record(service_time, batch.count);
            let seen = trip.read - batch.start;
            self.recorder.seen_latencies.record(seen, batch.count);
        }
        if let Some(grid) = &self.grid
            && self.jobs.is_none()
        {
            let course = &mut self.recorder.course;
            course.succeeded(grid, batch.start - self.start, latency, batch.count);
        }
        self.unfinished -= batch.count;
        self.latest_service_time = Some(service_time);
    }

    /// Counts the hits and the misses of an operation that goes on in another row.
    pub fn found(&mut self, batch: Batch, (hits, misses): (u64, u64)) {
        let count = |tally: &mut Tally| {
            tally.hits += hits;
            tally.misses += misses;
        };
        count(self.tally(batch.operation));
        if let Some(tally) = self.stream_tally(batch.operation, batch.ticket) {
            count(tally);
        }
    }

    /// Counts the attempt's operations as errors, and as those of `node` if a node is to blame.
    pub fn failed(&mut self, node: Option<usize>, attempt: Attempt, kind: &ErrorKind, text: &[u8]) {
        let count = attempt.batch.count;
        self.count_unsuccessful(attempt);
        self.count_errors(attempt.batch);
        if self.counts_by_node
            && let Some(node) = node
        {
            self.recorder.node(node).errors += count;
        }
        self.recorder.errors.note(kind, text, count);
        self.ended(count);
    }

    fn count_errors(&mut self, batch: Batch) {
        self.tally(batch.operation).errors += batch.count;
        if let Some(tally) = self.stream_tally(batch.operation, batch.ticket) {
            tally.errors += batch.count;
        }
    }

    /// Counts the reply that an operation is sent again for, if that is a redirect.
    pub fn redirected(&mut self, operation: usize, kind: &ErrorKind) {
        let tally = self.tally(operation);
        tally.moved += u64::from(*kind == ErrorKind::Moved);
        tally.asked += u64::from(*kind == ErrorKind::Ask);
    }

    /// Counts as errors single operations that fell due and cannot be sent to this target.
    pub fn could_not_send(
        &mut self,
        operations: impl Iterator<Item = Batch>,
        text: &str,
        now: Instant,
    ) {
        let mut count = 0;
        for operation in operations {
            self.fell_due(1, operation.start);
            self.count_errors(operation);
            count += 1;
        }
        self.recorder
            .errors
            .note(&ErrorKind::Skipped, text.as_bytes(), count);
        if let Some(grid) = &self.grid {
            self.recorder.course.ended(grid, now - self.start, count);
        }
    }

    /// An operation that does not succeed may still have read. Without its reads, a cache that fails to
    /// store what it missed would seem to hit every time.
    fn count_unsuccessful(&mut self, attempt: Attempt) {
        if attempt.is_waiting {
            self.count_as_operation(attempt.batch.start, attempt.sent);
        }
        let (hits, misses) = attempt.found;
        let tally = self.tally(attempt.batch.operation);
        tally.hits += hits;
        tally.misses += misses;
    }

    /// Counts a retry that is given up. It was answered with `error` and not applied, so it is an error rather than lost.
    pub fn abandoned(&mut self, attempt: Attempt, error: &[u8]) {
        if attempt.is_waiting {
            self.stopped_waiting();
        } else {
            self.failed(None, attempt, &ErrorKind::of_reply(error), error);
        }
    }

    /// Counts operations whose replies will never come, and returns how many they were. They may have
    /// been applied, so they are never sent again.
    pub fn lost(
        &mut self,
        node: usize,
        attempts: impl IntoIterator<Item = Attempt>,
        kind: &ErrorKind,
        cause: &str,
    ) -> u64 {
        let mut lost = 0;
        for attempt in attempts {
            let batch = attempt.batch;
            self.tally(batch.operation).lost += batch.count;
            if let Some(tally) = self.stream_tally(batch.operation, batch.ticket) {
                tally.lost += batch.count;
            }
            self.count_unsuccessful(attempt);
            lost += batch.count;
        }
        if lost > 0 {
            self.recorder.errors.note(kind, cause.as_bytes(), lost);
            if self.counts_by_node {
                self.recorder.node(node).lost += lost;
            }
        }
        self.ended(lost);
        lost
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::generator::native::worker::tests::{at, context, paced, plan};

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
            late: Span::millis(30),
        };
        let trip = RoundTrip {
            sent: at(1100),
            read: at(1800),
            unread: Span::millis(5),
        };
        meter.succeeded(0, batch, (0, 0), trip);
        meter.end_pass();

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
            Some(Span::millis(765))
        );
        assert_eq!(
            recorder.service_times.percentile(100.0),
            Some(Span::millis(695))
        );
        assert_eq!(
            recorder.seen_latencies.percentile(100.0),
            Some(Span::millis(800))
        );
    }
}
