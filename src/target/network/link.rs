//! The bandwidth of one direction of a simulated network, which all its connections share.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::plan::Span;
use crate::plan::network::Bandwidth;
use crate::system::clock::Instant;

/// A connection takes a limited link for about this long at a time, so that one large value does not shut out the
/// other connections.
pub(super) const TURN_ON_LINK: Span = Span::MILLISECOND;
/// The payload of a full TCP packet on Ethernet. A connection may always send this much in its turn.
const PACKET_BYTES: u64 = 1448;

#[derive(Debug, Default)]
pub struct Link {
    bandwidth: Option<Bandwidth>,
    /// When the link will have sent all that it has been given, in nanoseconds on the system's clock.
    free_at: AtomicU64,
    /// The nanoseconds for which the link has been sending in all.
    busy: AtomicU64,
}

impl Link {
    pub fn new(bandwidth: Option<Bandwidth>) -> Link {
        Link {
            bandwidth,
            ..Link::default()
        }
    }

    /// The most bytes that a connection may send in one turn.
    pub(super) fn bytes_per_turn(&self) -> usize {
        let limited = |bandwidth: Bandwidth| bandwidth.bytes_in(TURN_ON_LINK).max(PACKET_BYTES);
        self.bandwidth.map_or(u64::MAX, limited) as usize
    }

    /// Queues bytes that have been waiting since `offered_at`, and returns when the last of them will have been sent.
    /// Sending may begin in the past, so that a thread which comes late loses none of the bandwidth.
    #[inline]
    pub(super) fn send(&self, bytes: usize, offered_at: Instant) -> Instant {
        let Some(bandwidth) = self.bandwidth else {
            return offered_at;
        };
        let time = bandwidth.time_for(bytes as u64).as_nanos();
        self.busy.fetch_add(time, Relaxed);
        let sent_at = |free_at: u64| free_at.max(offered_at.since_zero().as_nanos()) + time;
        let was_free_at = self.free_at.update(Relaxed, Relaxed, sent_at);
        Instant::after_zero(Span(sent_at(was_free_at)))
    }

    /// How long the link has been sending since this was last called, if its bandwidth is limited.
    pub fn take_busy_time(&self) -> Option<Span> {
        self.bandwidth.map(|_| Span(self.busy.swap(0, Relaxed)))
    }
}
