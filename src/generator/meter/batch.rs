//! Describes operations that were sent, for the meter to count when they end.

use crate::plan::Span;
use crate::system::clock::Instant;
use crate::workload::{Draw, Stretch, Ticket};

/// Operations that are sent and timed together. They are of one kind and have consecutive tickets, unless they are in
/// flight and their connection keeps their [`Lineup`](crate::workload::Lineup).
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Batch {
    /// The kind of the first operation.
    pub operation: usize,
    /// The ticket of the first operation.
    pub ticket: Ticket,
    pub count: u64,
    /// When these operations were due or, in a closed loop, sent.
    pub start: Instant,
    /// How late the generator sent them. That is no part of their latency.
    pub late: Span,
}

impl Batch {
    #[inline]
    pub fn as_stretch(&self) -> Stretch {
        Stretch {
            operation: self.operation,
            count: self.count,
        }
    }

    /// What these operations' templates are filled in from.
    #[inline]
    pub fn draw(&self) -> Draw<'static> {
        Draw {
            ticket: self.ticket,
            start: self.start + self.late,
            saved: &[],
        }
    }
}

/// When operations that succeeded were sent and answered.
#[derive(Debug, Clone, Copy)]
pub struct RoundTrip {
    pub sent: Instant,
    /// When the generator read the last reply.
    pub read: Instant,
    /// How long the replies lay unread, and the later steps of a sequence waited for the generator.
    pub unread: Span,
}

/// How far some operations got before they failed or were lost.
#[derive(Debug, Clone, Copy)]
pub struct Attempt {
    pub batch: Batch,
    pub sent: Instant,
    /// The hits and misses of the steps that were answered.
    pub found: (u64, u64),
    /// Whether this is a consumer that had no job yet, and so was not yet counted as an operation.
    pub is_waiting: bool,
}

impl Attempt {
    /// An attempt of which no step was answered.
    pub fn of(batch: Batch, sent: Instant) -> Attempt {
        Attempt {
            batch,
            sent,
            found: (0, 0),
            is_waiting: false,
        }
    }
}
