//! How a pass ended for one generator.

use std::ops::Range;

use roaring::RoaringTreemap;

use super::{ConnectionLog, Ending};
use crate::plan::Span;
use crate::results::Latencies;
use crate::results::replay::ReplayResult;
use crate::system::clock::Instant;
use crate::workload::verify::Verifier;

/// A node that owes a reply for longer than this is silent.
pub const SILENCE: Span = Span::SECOND;
/// A silence is an outage, and not a slow command, once it lasts this many times the node's latest service time.
pub const STALL_FACTOR: u64 = 10;
/// A node that owes replies and sends none for this long may have stalled.
pub const SHORTEST_STALL: Span = Span::millis(20);
/// A server ends a blocked command's wait on its own timer, which by default ticks this often.
pub const SERVER_TICK: Span = Span::millis(100);

#[derive(Debug, Default)]
pub struct Outcome {
    pub ending: Option<Ending>,
    pub downtimes: Vec<Downtime>,
    /// The index of a node, with each time of at least [`SHORTEST_STALL`] in which it owed replies and sent none.
    pub silences: Vec<(usize, Range<Instant>)>,
    /// When each node last served this generator.
    pub served_at: Vec<Instant>,
    pub verifier: Verifier,
    /// The tickets of the jobs that the server took from this generator or, for consumers, gave to it.
    pub jobs: RoaringTreemap,
    pub replay: Option<ReplayResult>,
    /// When the measured time ends, unless a reply came later.
    pub ended_at: Instant,
    /// When the last operation was answered or given up.
    pub stopped_at: Instant,
    /// The longest time in which the generator itself did not run.
    pub longest_pause: Span,
    /// A sample of how long replies that had arrived waited for the generator to read them.
    pub reply_waits: Latencies,
    /// The generator's connections. A client library does not show its own.
    pub connections: Option<ConnectionLog>,
}

/// An outage as one generator saw it. Either the node recovered, or the end of the run cut the outage off.
#[derive(Debug, Clone, PartialEq)]
pub struct Downtime {
    pub node: usize,
    pub start: Instant,
    pub end: Instant,
    pub cause: String,
    pub recovered: bool,
    /// Whether the node answered that it was loading its data.
    pub was_loading: bool,
}
