//! Decides when a target has failed for so long that the run should end.

use crate::generator::{ConnectionFailure, Ending, Pauses};
use crate::plan::Span;
use crate::system::clock::Instant;

pub struct Watchdog {
    timeout: Span,
    /// How many connections closed on their first operations before anything was answered.
    hangups: usize,
    /// When failures left the worker with no connection, and the latest of those failures.
    unconnected: Option<(Instant, ConnectionFailure)>,
    /// When operations were first lost since the latest reply.
    unanswered_since: Option<Instant>,
}

impl Watchdog {
    pub fn new(timeout: Span) -> Watchdog {
        Watchdog {
            timeout,
            hangups: 0,
            unconnected: None,
            unanswered_since: None,
        }
    }

    #[inline]
    pub fn replied(&mut self) {
        self.unanswered_since = None;
    }

    pub fn connected(&mut self) {
        self.unconnected = None;
    }

    pub fn lost_last_connection(&mut self, failure: ConnectionFailure, now: Instant) {
        let since = self.unconnected.take().map_or(now, |(since, _)| since);
        self.unconnected = Some((since, failure));
    }

    /// When to give up for want of a connection, and with what ending.
    pub fn unconnected_deadline(&self, pauses: &Pauses) -> Option<(Instant, Ending)> {
        let (since, failure) = self.unconnected.as_ref()?;
        let ending = Ending::Unconnected {
            timeout: self.timeout,
            cause: failure.to_string(),
        };
        Some((pauses.excuse(*since + self.timeout), ending))
    }

    /// Judges a failure that lost operations. `has_heard` says whether the group has ever had a reply.
    pub fn lost_operations(
        &mut self,
        failure: ConnectionFailure,
        has_heard: bool,
        connections: usize,
        now: Instant,
    ) -> Option<Ending> {
        let since = *self.unanswered_since.get_or_insert(now);
        self.hangups += usize::from(!has_heard && !failure.is_timeout());
        if !has_heard && self.hangups > connections {
            Some(Ending::HungUp(failure))
        } else if (!has_heard && failure.is_timeout()) || now >= since + self.timeout {
            Some(Ending::Unanswered(failure))
        } else {
            None
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::super::tests::at;
    use super::*;
    use crate::plan::Address;

    fn hangup() -> ConnectionFailure {
        ConnectionFailure::Lost {
            address: Address::default(),
            cause: "reset".into(),
        }
    }

    #[test]
    fn a_server_that_never_answered_may_hang_up_on_each_connection_once() {
        let mut watchdog = Watchdog::new(Span::SECOND);
        let endings = [(); 3].map(|()| watchdog.lost_operations(hangup(), false, 2, at(0)));
        assert_eq!(endings, [None, None, Some(Ending::HungUp(hangup()))]);
    }

    #[test]
    fn losses_end_a_run_only_after_a_whole_timeout_without_a_reply() {
        let mut watchdog = Watchdog::new(Span::SECOND);
        assert_eq!(watchdog.lost_operations(hangup(), true, 1, at(0)), None);
        watchdog.replied();
        assert_eq!(watchdog.lost_operations(hangup(), true, 1, at(1500)), None);
        assert_eq!(
            watchdog.lost_operations(hangup(), true, 1, at(2500)),
            Some(Ending::Unanswered(hangup()))
        );
    }
}
