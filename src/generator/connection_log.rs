//! Counts and times one thread's connections, from the run's first on.

use crate::plan::Span;
use crate::results::connecting::ConnectionInterval;
use crate::results::totals::ConnectionTotals;
use crate::system::clock::Instant;

/// When an attempt to connect reached each of its steps.
#[derive(Debug, Clone, Copy, Default)]
pub struct Opening {
    pub began_at: Instant,
    /// Whether the attempt has been counted as refused.
    pub was_refused: bool,
    /// When TCP had connected.
    pub connected_at: Instant,
    /// When any TLS handshake was over, and the first commands could be sent.
    pub greeted_at: Instant,
    pub has_tls: bool,
    /// Whether the connection sent any command before it took load.
    pub has_login: bool,
}

#[derive(Debug, Clone, Default)]
pub struct ConnectionLog {
    pub totals: ConnectionTotals,
    open: u64,
    /// When the pass began. It is `None` while the first connections are opened.
    start: Option<Instant>,
    /// The pass's seconds, up to the latest in which anything changed.
    seconds: Vec<ConnectionInterval>,
}

impl ConnectionLog {
    pub fn begin_pass(&mut self, start: Instant) {
        self.start = Some(start);
        self.seconds.clear();
        self.totals.opened_before = self.totals.opened;
    }

    /// Counts a connection that has become ready.
    pub fn opened(&mut self, opening: Opening, now: Instant) {
        let totals = &mut self.totals;
        totals.opened += 1;
        totals.latencies.record(now - opening.began_at, 1);
        totals
            .tcp
            .record(opening.connected_at - opening.began_at, 1);
        if opening.has_tls {
            totals
                .tls
                .record(opening.greeted_at - opening.connected_at, 1);
        }
        if opening.has_login {
            totals.login.record(now - opening.greeted_at, 1);
        }
        self.change(now, |second| {
            second.opened += 1;
            second.open += 1;
        });
    }

    /// Counts the end of a connection that had been ready.
    pub fn closed(&mut self, now: Instant) {
        self.change(now, |second| second.open -= 1);
    }

    pub fn refused(&mut self, now: Instant) {
        self.totals.refused += 1;
        self.change(now, |second| second.refused += 1);
    }

    pub fn failed(&mut self) {
        self.totals.failed += 1;
    }

    fn change(&mut self, now: Instant, apply: impl FnOnce(&mut ConnectionInterval)) {
        let index = self
            .start
            .map_or(0, |start| (now - start).div_floor(Span::SECOND)) as usize;
        let unchanged = self.second(usize::MAX);
        self.seconds
            .resize(self.seconds.len().max(index + 1), unchanged);
        let last = self.seconds.len() - 1;
        apply(&mut self.seconds[last]);
        self.open = self.seconds[last].open;
    }

    /// The figures of this second of the pass.
    pub fn second(&self, index: usize) -> ConnectionInterval {
        let unchanged = ConnectionInterval {
            open: self.open,
            ..ConnectionInterval::default()
        };
        self.seconds.get(index).copied().unwrap_or(unchanged)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::generator::native::worker::tests::at;

    #[test]
    fn each_second_has_the_connections_that_were_open_at_its_end() {
        let mut log = ConnectionLog::default();
        log.opened(Opening::default(), at(3));
        log.begin_pass(at(1000));
        log.opened(Opening::default(), at(3100));
        log.refused(at(3200));
        log.closed(at(5000));
        let seconds = (0..6).map(|index| log.second(index));
        let seconds = Vec::from_iter(seconds.map(|it| (it.open, it.opened, it.refused)));
        assert_eq!(
            seconds,
            [
                (1, 0, 0),
                (1, 0, 0),
                (2, 1, 1),
                (2, 0, 0),
                (1, 0, 0),
                (1, 0, 0)
            ]
        );
        assert_eq!((log.totals.opened, log.totals.opened_before), (2, 1));
    }
}
