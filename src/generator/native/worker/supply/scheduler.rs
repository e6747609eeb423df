//! Hands out a worker's tickets as they fall due.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::super::sender::Tickets;
use crate::generator::{Assignment, GroupContext, Pass, count_backlog};
use crate::plan::{Part, Schedule, Span, Streams};
use crate::results::course::TimeGrid;
use crate::results::recorder::Recorder;
use crate::system::clock::Instant;
use crate::workload::Ticket;
use crate::workload::pacer::{Pacer, ThreadShare};

const MAX_CLAIM: u64 = 8192;

#[derive(Debug, Clone, Copy, Default)]
struct TicketStream {
    next: Ticket,
    left: u64,
}

/// The counter from which all of a group's workers claim tickets.
struct SharedCounter {
    context: Arc<GroupContext>,
    workers: u64,
    /// A claim is a multiple of the pipeline, so that batches are full.
    pipeline: u64,
}

#[derive(Default)]
pub struct Scheduler {
    pass: Pass,
    streams: Vec<TicketStream>,
    /// How many streams have tickets left.
    live: usize,
    /// The stream to try next when any will do.
    cursor: usize,
    /// The distance between two tickets of a stream.
    stride: u64,
    /// In a closed loop with one shared stream, that stream is refilled from this counter.
    claims_from: Option<SharedCounter>,
    pacer: Option<Pacer>,
    is_paced: bool,
    /// The earliest end of the pass, if its tickets run out before its time.
    count_ends_at: Instant,
}

impl Scheduler {
    pub fn new(context: &Arc<GroupContext>, assignment: &Assignment, pass: Pass) -> Scheduler {
        let group = &context.plan();
        let streams = context.group.data.streams;
        let thread = assignment.thread;
        let mut scheduler = Scheduler {
            pass,
            stride: 1,
            is_paced: group.schedule.is_paced(),
            count_ends_at: pass.count_ends_at(group),
            ..Scheduler::default()
        };
        let stream = |number, index, share: Part| TicketStream {
            next: Ticket::new(number, index, pass.is_warmup),
            left: pass.requests.map_or(u64::MAX, |total| share.share(total)),
        };
        let all_streams = group.local_connections();
        match (&group.schedule, streams) {
            (Schedule::Idle, _) if context.subscription().is_some() => {
                scheduler.count_ends_at = pass.start
            }
            (Schedule::Idle, _) => scheduler.count_ends_at = pass.expires_at(),
            (Schedule::ClosedLoop, Streams::Shared) => {
                scheduler.claims_from = Some(SharedCounter {
                    context: context.clone(),
                    workers: thread.of.into(),
                    pipeline: group.load.pipeline.into(),
                });
                scheduler.streams = vec![scheduler.claim()];
            }
            (Schedule::Rate { .. }, Streams::Shared) => {
                // Threads interleave their tickets, as they do their arrivals.
                scheduler.streams = vec![stream(0, thread.index(), thread)];
                scheduler.stride = thread.of.into();
            }
            _ => {
                let numbered =
                    |number| stream(number, 0, Part::nth(number as usize, all_streams as usize));
                scheduler.streams = assignment.streams.clone().map(numbered).collect();
            }
        }
        // The rate is divided as the requests are: among the streams if there are several, or else the threads.
        let thread_share = match streams {
            Streams::Shared => ThreadShare {
                own: thread.range(thread.of.into()),
                of: thread.of.into(),
            },
            _ => ThreadShare {
                own: assignment.streams.clone(),
                of: all_streams,
            },
        };
        scheduler.pacer = context.pacer(&pass, thread_share);
        scheduler.live = scheduler
            .streams
            .iter()
            .filter(|stream| stream.left > 0)
            .count();
        scheduler
    }

    pub fn lengthen_pass(&mut self, by: Span) {
        if self.count_ends_at == self.pass.expires_at() {
            self.count_ends_at = self.count_ends_at + by;
        }
        self.pass.lengthen(by);
    }

    /// Claims shrink toward the end, so that a slow thread does not leave a long tail.
    fn claim(&self) -> TicketStream {
        let Some(shared) = &self.claims_from else {
            return TicketStream::default();
        };
        let counter = shared.context.next_ticket(&self.pass);
        let total = self.pass.requests.unwrap_or(u64::MAX);
        let fair = total.saturating_sub(counter.load(Relaxed)) / (4 * shared.workers);
        let size = fair.clamp(1, MAX_CLAIM).next_multiple_of(shared.pipeline);
        let first = counter.fetch_add(size, Relaxed);
        TicketStream {
            next: Ticket::new(0, first, self.pass.is_warmup),
            left: size.min(total.saturating_sub(first)),
        }
    }

    /// Whether no ticket will ever come again.
    #[inline]
    pub fn is_spent(&self) -> bool {
        self.live == 0
            || self
                .pacer
                .as_ref()
                .is_some_and(|pacer| pacer.due() >= self.pass.time_limit())
    }

    /// Whether the connection with this ordinal has used up its stream while others have not.
    #[inline]
    pub fn is_spent_only_for(&self, ordinal: usize) -> bool {
        !self.is_spent() && self.streams[self.stream_of(ordinal)].left == 0
    }

    /// The earliest end of the pass, once no tickets are left to hand out.
    #[inline]
    pub fn ends_at(&self) -> Instant {
        if self.live == 0 {
            self.count_ends_at
        } else {
            self.pass.expires_at()
        }
    }

    #[inline]
    pub fn is_paced(&self) -> bool {
        self.is_paced
    }

    #[inline]
    pub fn next_due(&self) -> Instant {
        if self.is_spent() {
            return Instant::NEVER;
        }
        self.pass.start + self.pacer.as_ref().map_or(Span::ZERO, Pacer::due)
    }

    /// Up to `most` tickets, for the connection with this ordinal or else from any stream.
    #[inline]
    pub fn take(&mut self, ordinal: Option<usize>, most: u64, now: Instant) -> Option<Tickets> {
        let due = self.next_due();
        if due > now {
            return None;
        }
        let index = match ordinal {
            Some(ordinal) => self.stream_of(ordinal),
            None => self.next_live_stream(),
        };
        let streams_take_turns = ordinal.is_none() && self.streams.len() > 1;
        let stream = &mut self.streams[index];
        let count = stream
            .left
            .min(if self.pacer.is_some() || streams_take_turns {
                1
            } else {
                most
            });
        if count == 0 {
            return None;
        }
        let first = stream.next;
        stream.next = first.plus(count * self.stride);
        stream.left -= count;
        if stream.left == 0 {
            self.streams[index] = self.claim();
            self.live -= usize::from(self.streams[index].left == 0);
        }
        if let Some(pacer) = &mut self.pacer {
            pacer.advance();
        }
        Some(Tickets {
            first,
            count,
            due: self.is_paced().then_some(due),
        })
    }

    #[inline]
    fn stream_of(&self, ordinal: usize) -> usize {
        if self.streams.len() == 1 {
            0
        } else {
            ordinal % self.streams.len()
        }
    }

    fn next_live_stream(&mut self) -> usize {
        loop {
            self.cursor = if self.cursor + 1 < self.streams.len() {
                self.cursor + 1
            } else {
                0
            };
            if self.streams[self.cursor].left > 0 {
                return self.cursor;
            }
        }
    }

    /// Stops handing out tickets, and records as unsent those that had fallen due without being taken.
    pub fn close(&mut self, now: Instant, grid: &TimeGrid, recorder: &mut Recorder) {
        let until = (now - self.pass.start).min(self.pass.time_limit());
        let left = self
            .streams
            .drain(..)
            .map(|stream| stream.left)
            .fold(0, u64::saturating_add);
        self.live = 0;
        if let Some(pacer) = &mut self.pacer {
            count_backlog(pacer, until, left, grid, recorder);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::super::tests::{at, context, counted, paced, plan};
    use super::*;
    use crate::generator::assignments;

    fn schedulers(load: impl Into<crate::plan::Group>, threads: usize) -> Vec<Scheduler> {
        let context = context(&plan("GET __key__", load));
        let pass = Pass::measured(&context.plan(), at(0));
        let assignments = assignments(&context, threads);
        assignments
            .iter()
            .map(|assignment| Scheduler::new(&context, assignment, pass))
            .collect()
    }

    #[test]
    fn workers_share_out_each_ticket_once() {
        let mut schedulers = schedulers(counted(3, 4, 1001), 3);
        let mut taken = Vec::new();
        while schedulers.iter().any(|scheduler| !scheduler.is_spent()) {
            for tickets in schedulers
                .iter_mut()
                .filter_map(|scheduler| scheduler.take(None, 4, at(0)))
            {
                taken.extend((0..tickets.count).map(|step| tickets.first.plus(step).index()));
            }
        }
        taken.sort_unstable();
        assert_eq!(taken, Vec::from_iter(0..1001));
    }

    #[test]
    fn what_fell_due_and_was_not_taken_is_the_backlog() {
        let mut scheduler = schedulers(paced(100.0, 5), 1).remove(0);
        let due: Vec<_> = std::iter::from_fn(|| scheduler.take(None, 9, at(25))?.due).collect();
        assert_eq!(due, [at(0), at(10), at(20)]);
        let (grid, mut recorder) = (TimeGrid::of(&Default::default()), Recorder::default());
        scheduler.close(at(2500), &grid, &mut recorder);
        let by_second: Vec<_> = recorder.course.bins.values().map(|bin| bin.due).collect();
        assert_eq!((recorder.unsent, by_second), (247, vec![97, 100, 50]));
    }
}
