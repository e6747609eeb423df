//! One direction of one simulated connection. It holds what was sent until that is due, and keeps it in order.

use std::collections::VecDeque;
use std::sync::Arc;

use super::link::{Link, TURN_ON_LINK};
use crate::plan::Span;
use crate::system::clock::Instant;

/// The most bytes that may be on their way, as TCP's window limits them. Beyond this the sender has to wait.
const WINDOW_BYTES: usize = 8 << 20;

/// What comes out at the far end of a stream.
#[derive(Debug, PartialEq)]
pub enum Arrival<'a> {
    /// The server has accepted the connection.
    Accepted,
    Bytes(&'a [u8]),
    /// The connection has ended, or could not be opened, for this reason.
    Closed(&'a str),
}

#[derive(Debug)]
enum Segment {
    Accepted,
    /// This many of the stream's bytes.
    Bytes(usize),
    Closed(String),
}

/// All times are on the system's clock.
#[derive(Debug)]
pub struct Stream {
    link: Arc<Link>,
    delay: Span,
    /// The most by which a segment's delay is longer or shorter than `delay`.
    jitter: Span,
    bytes: VecDeque<u8>,
    /// What is on its way, oldest first, each with the time at which it is due.
    segments: VecDeque<(Instant, Segment)>,
    /// When the link will have sent the stream's latest bytes.
    sent_at: Instant,
    /// When the window last had room again after it had been full.
    window_opened_at: Instant,
    /// Nothing is due before this time.
    held_until: Instant,
}

impl Stream {
    pub(super) fn new(link: Arc<Link>, delay: Span, jitter: Span) -> Stream {
        Stream {
            link,
            delay,
            jitter,
            bytes: VecDeque::new(),
            segments: VecDeque::new(),
            sent_at: Instant::ZERO,
            window_opened_at: Instant::ZERO,
            held_until: Instant::ZERO,
        }
    }

    /// When the stream can take more bytes. It is `NEVER` while the window is full.
    #[inline]
    pub fn has_room_at(&self) -> Instant {
        if self.bytes.len() >= WINDOW_BYTES {
            return Instant::NEVER;
        }
        self.sent_at - TURN_ON_LINK
    }

    /// How many bytes the stream takes now.
    #[inline]
    pub fn room(&self, now: Instant) -> usize {
        if now < self.has_room_at() {
            return 0;
        }
        self.link
            .bytes_per_turn()
            .min(WINDOW_BYTES - self.bytes.len())
    }

    /// Takes bytes that the sender has been offering since `offered_at`.
    #[inline]
    pub fn send(&mut self, bytes: &[u8], offered_at: Instant) {
        let offered_at = offered_at.max(self.window_opened_at);
        self.sent_at = self.link.send(bytes.len(), offered_at);
        self.bytes.extend(bytes);
        self.push(Segment::Bytes(bytes.len()), self.sent_at);
    }

    pub fn send_accepted(&mut self, now: Instant) {
        self.push(Segment::Accepted, now);
    }

    pub fn send_closed(&mut self, cause: String, now: Instant) {
        self.push(Segment::Closed(cause), now);
    }

    /// A segment that draws a short delay still waits for those before it, as TCP makes it.
    #[inline]
    fn push(&mut self, segment: Segment, sent_at: Instant) {
        let earliest = self.segments.back().map_or(Instant::ZERO, |&(due, _)| due);
        let due = (sent_at + self.draw_delay()).max(earliest);
        self.segments.push_back((due, segment));
    }

    #[inline]
    fn draw_delay(&self) -> Span {
        if self.jitter.is_zero() {
            return self.delay;
        }
        self.delay - self.jitter + Span(rand::random_range(0..=2 * self.jitter.as_nanos()))
    }

    /// Lets nothing arrive before this time.
    pub(super) fn hold_until(&mut self, time: Instant) {
        self.held_until = time;
    }

    /// Holds everything while the connection is cut. Once it is healed, what was held still has to travel.
    pub fn set_cut(&mut self, is_cut: bool, now: Instant) {
        if is_cut {
            self.held_until = Instant::NEVER;
        } else if self.held_until == Instant::NEVER {
            self.held_until = now + self.delay;
        }
    }

    /// When the oldest segment is due. It is `NEVER` if there is none.
    #[inline]
    pub fn next_due(&self) -> Instant {
        let oldest = self.segments.front();
        oldest.map_or(Instant::NEVER, |&(due, _)| due.max(self.held_until))
    }

    /// The oldest segment if it is due, and how long it has been due.
    #[inline]
    pub fn arrival(&self, now: Instant) -> Option<(Arrival<'_>, Span)> {
        let due = self.next_due();
        let (_, segment) = self.segments.front().filter(|_| due <= now)?;
        let arrival = match segment {
            Segment::Accepted => Arrival::Accepted,
            Segment::Bytes(length) => {
                let (front, _) = self.bytes.as_slices();
                Arrival::Bytes(&front[..front.len().min(*length)])
            }
            Segment::Closed(cause) => Arrival::Closed(cause),
        };
        Some((arrival, now - due))
    }

    /// Removes this many bytes of the oldest segment, or the segment itself if it holds no more.
    #[inline]
    pub fn consume(&mut self, count: usize, now: Instant) {
        if self.bytes.len() >= WINDOW_BYTES {
            self.window_opened_at = now;
        }
        self.bytes.drain(..count);
        match self.segments.front_mut() {
            Some((_, Segment::Bytes(length))) if *length > count => *length -= count,
            _ => drop(self.segments.pop_front()),
        }
    }

    /// Whether the sender has closed the connection, although the receiver may not know it yet.
    pub fn is_closed(&self) -> bool {
        matches!(self.segments.back(), Some((_, Segment::Closed(_))))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(micros: u64) -> Instant {
        Instant::after_zero(Span::micros(micros))
    }

    fn stream(delay_micros: u64, jitter_micros: u64) -> Stream {
        Stream::new(
            Arc::default(),
            Span::micros(delay_micros),
            Span::micros(jitter_micros),
        )
    }

    /// Takes all the bytes that are due.
    fn receive(stream: &mut Stream, now: Instant) -> Vec<u8> {
        let mut received = Vec::new();
        while let Some((Arrival::Bytes(bytes), _)) = stream.arrival(now) {
            received.extend_from_slice(bytes);
            stream.consume(bytes.len(), now);
        }
        received
    }

    #[test]
    fn bytes_arrive_after_the_delay_and_the_close_arrives_after_them() {
        let mut stream = stream(200, 0);
        stream.send(b"abc", at(1000));
        stream.send_closed("gone".into(), at(1050));
        assert_eq!(stream.arrival(at(1199)), None);
        assert_eq!(
            stream.arrival(at(1207)),
            Some((Arrival::Bytes(b"abc"), Span::micros(7)))
        );
        stream.consume(1, at(1207));
        assert_eq!(receive(&mut stream, at(1249)), b"bc");
        assert_eq!(
            stream.arrival(at(1250)),
            Some((Arrival::Closed("gone"), Span::ZERO))
        );
    }

    #[test]
    fn jitter_keeps_the_order_and_spreads_delays_evenly_around_the_mean() {
        let mut stream = stream(1000, 900);
        let mut received = Vec::new();
        for number in 0..=255 {
            stream.send(&[number; 3], at(number.into()));
            received.extend(receive(&mut stream, at(number.into())));
        }
        received.extend(receive(&mut stream, at(255 + 1900)));
        assert_eq!(
            received,
            Vec::from_iter((0..=255).flat_map(|number| [number; 3]))
        );

        let mut delays: Vec<_> = (0..20_000)
            .map(|_| stream.draw_delay().as_micros())
            .collect();
        delays.sort_by(f64::total_cmp);
        assert!(delays[0] >= 100.0 && delays[19_999] <= 1900.0);
        for (rank, expected) in [(5000, 550.0), (10_000, 1000.0), (15_000, 1450.0)] {
            assert!((delays[rank] - expected).abs() < 50.0, "{}", delays[rank]);
        }
    }

    #[test]
    fn connections_share_the_bandwidth_evenly_and_a_late_thread_loses_none() {
        let link = Arc::new(Link::new("80mbit".parse().ok()));
        let mut streams = [(); 2].map(|()| Stream::new(link.clone(), Span::ZERO, Span::ZERO));
        let mut received = [0; 2];
        // The thread comes only every 7 ms. Like a poller, it then serves the stream that has been waiting longest.
        for now in (0..=1_001_000).step_by(7000).map(at) {
            while let Some(stream) = streams.iter_mut().min_by_key(|stream| stream.has_room_at())
                && stream.room(now) > 0
            {
                stream.send(&vec![0; stream.room(now)], at(0));
            }
            for (stream, count) in streams.iter_mut().zip(&mut received) {
                *count += receive(stream, now).len();
            }
        }
        assert_eq!(received, [5_010_000, 5_000_000]);
    }

    #[test]
    fn a_cut_holds_bytes_until_the_window_is_full_and_they_travel_once_it_is_healed() {
        let mut stream = stream(500, 0);
        stream.set_cut(true, at(0));
        stream.send(&vec![7; WINDOW_BYTES], at(10));
        assert_eq!(
            (stream.room(at(9000)), stream.next_due()),
            (0, Instant::NEVER)
        );
        stream.set_cut(false, at(9000));
        assert_eq!(stream.next_due(), at(9500));
        assert_eq!(receive(&mut stream, at(9500)).len(), WINDOW_BYTES);
        // These bytes had waited for the window, so their delay starts when it opened.
        stream.send(b"more", at(20));
        assert_eq!(stream.next_due(), at(10_000));
    }
}
