//! Hands out a worker's tickets, and says when each falls due.

use std::sync::atomic::Ordering::Relaxed;

use crate::generator::Pass;
use crate::generator::{Assignment, RunContext};
use crate::plan::{Part, Streams};
use crate::workload::Ticket;
use crate::workload::pacer::{Pacer, Places};

const MAX_CLAIM: u64 = 8192;

#[derive(Debug, Clone, Copy, Default)]
struct Stream {
    next: Ticket,
    left: u64,
}

/// Consecutive tickets. At a fixed rate there is one, with the time that it was due.
#[derive(Debug, Clone, Copy)]
pub struct Tickets {
    pub first: Ticket,
    pub count: u64,
    pub due: Option<u64>,
}

#[derive(Debug, Default)]
pub struct Source {
    streams: Vec<Stream>,
    /// Streams with tickets left.
    live: usize,
    /// The one stream is refilled from the workers' common counter, up to this total.
    claims_up_to: Option<u64>,
    stride: u64,
    pacer: Option<Pacer>,
    pass: Pass,
    /// The earliest end of the pass, if its tickets run out before its time.
    count_ends_at: u64,
    /// The stream to try next when any will do.
    turn: usize,
}

impl Source {
    pub fn new(context: &RunContext, assignment: &Assignment, pass: &Pass) -> Source {
        let (load, workload) = (&context.plan.load, &context.plan.workload);
        let part = load.own_part();
        let stream = |number, index, share: Part| Stream {
            next: Ticket::new(number, index, pass.is_warmup),
            left: pass.requests.map_or(u64::MAX, |total| share.share(total)),
        };
        let all = part.share(load.connections.into()) as usize;
        // The rate is divided as the requests are: among the streams if there are several, or else the threads.
        let places = match workload.streams {
            Streams::Shared => Places {
                own: assignment.thread.range(assignment.thread.of.into()),
                of: assignment.thread.of.into(),
            },
            _ => Places { own: assignment.streams.clone(), of: all as u64 },
        };
        let mut source = Source {
            stride: 1,
            pacer: load.rate.map(|rate| Pacer::new(rate, load.arrivals, part, places, workload.seed)),
            pass: *pass,
            count_ends_at: pass.count_ends_at(load),
            ..Source::default()
        };
        if load.idle {
            source.pacer = None;
            source.count_ends_at = pass.expires_at();
        } else if workload.streams != Streams::Shared {
            source.streams = assignment
                .streams
                .clone()
                .map(|number| stream(number, 0, Part::nth(number as usize, all)))
                .collect();
        } else if load.rate.is_some() {
            // Threads take turns, as their arrivals do.
            source.streams = vec![stream(0, assignment.thread.index(), assignment.thread)];
            source.stride = assignment.thread.of.into();
        } else {
            source.claims_up_to = Some(pass.requests.unwrap_or(u64::MAX));
            source.streams = vec![source.claim(context, assignment)];
        }
        source.live = source.streams.iter().filter(|stream| stream.left > 0).count();
        source
    }

    /// Claims shrink toward the end, so that a slow thread does not leave a long tail.
    fn claim(&self, context: &RunContext, assignment: &Assignment) -> Stream {
        let Some(total) = self.claims_up_to else { return Stream::default() };
        let counter = &context.tickets[usize::from(!self.pass.is_warmup)];
        let fair = total.saturating_sub(counter.load(Relaxed)) / (4 * u64::from(assignment.thread.of));
        let size = fair.clamp(1, MAX_CLAIM).next_multiple_of(context.plan.load.pipeline.into());
        let first = counter.fetch_add(size, Relaxed);
        Stream {
            next: Ticket::new(0, first, self.pass.is_warmup),
            left: size.min(total.saturating_sub(first)),
        }
    }

    /// Whether no ticket will ever come again.
    #[inline]
    pub fn is_spent(&self) -> bool {
        self.live == 0
            || self.pacer.as_ref().is_some_and(|pacer| pacer.due() >= self.pass.duration.unwrap_or(u64::MAX))
    }

    /// Until when the pass lasts, once the source is spent.
    #[inline]
    pub fn ends_at(&self) -> u64 {
        if self.live == 0 { self.count_ends_at } else { self.pass.expires_at() }
    }

    /// Whether the connection with this ordinal will never get a ticket of its own again.
    #[inline]
    pub fn is_spent_for(&self, ordinal: usize) -> bool {
        self.is_spent() || self.streams[self.stream_of(ordinal)].left == 0
    }

    #[inline]
    fn stream_of(&self, ordinal: usize) -> usize {
        if self.streams.len() == 1 { 0 } else { ordinal % self.streams.len() }
    }

    #[inline]
    pub fn is_paced(&self) -> bool {
        self.pacer.is_some()
    }

    /// When the next ticket can be taken.
    #[inline]
    pub fn next_due(&self) -> u64 {
        if self.is_spent() { u64::MAX } else { self.pass.start + self.pacer.as_ref().map_or(0, Pacer::due) }
    }

    /// Up to `most` tickets, for the connection with this ordinal or else from any stream.
    #[inline]
    pub fn take(
        &mut self,
        ordinal: Option<usize>,
        most: u64,
        now: u64,
        context: &RunContext,
        assignment: &Assignment,
    ) -> Option<Tickets> {
        let due = self.next_due();
        if due > now {
            return None;
        }
        let index = match ordinal {
            Some(ordinal) => self.stream_of(ordinal),
            None => self.next_live_stream(),
        };
        let stream = &mut self.streams[index];
        let count = stream.left.min(if self.pacer.is_some() { 1 } else { most });
        if count == 0 {
            return None;
        }
        let first = stream.next;
        (stream.next, stream.left) = (first.plus(count * self.stride), stream.left - count);
        if stream.left == 0 {
            self.streams[index] = self.claim(context, assignment);
            self.live -= usize::from(self.streams[index].left == 0);
        }
        Some(Tickets { first, count, due: self.pacer.as_mut().map(Pacer::advance).map(|()| due) })
    }

    fn next_live_stream(&mut self) -> usize {
        loop {
            self.turn = if self.turn + 1 < self.streams.len() { self.turn + 1 } else { 0 };
            if self.streams[self.turn].left > 0 {
                return self.turn;
            }
        }
    }

    /// Ends the source, and says how many operations had fallen due without being taken.
    pub fn close(&mut self, now: u64) -> u64 {
        let until = now.saturating_sub(self.pass.start).min(self.pass.duration.unwrap_or(u64::MAX));
        let left = self.streams.drain(..).fold(0, |sum: u64, stream| sum.saturating_add(stream.left));
        self.live = 0;
        self.pacer.as_ref().map_or(0, |pacer| pacer.backlog(until).min(left))
    }
}
