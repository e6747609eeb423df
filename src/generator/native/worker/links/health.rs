//! Whether one node is answering, and the times in which it was not.

use std::ops::Range;

use super::silence::{CHECK_PERIOD, Silences};
use crate::generator::Downtime;
use crate::generator::outcome::SILENCE;
use crate::plan::Span;
use crate::plan::drill::STALL;
use crate::system::clock::Instant;

/// What has been seen of a node since its outage began. A reply would have ended the outage.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Symptom {
    /// The node closed its connections, and no new one has been tried.
    Disconnected,
    RefusesConnections,
    Reconnected(Instant),
    /// The node takes requests and does not answer them, so a new connection proves nothing.
    IgnoresRequests,
}

#[derive(Debug)]
pub struct OpenOutage {
    pub start: Instant,
    pub cause: String,
    symptom: Symptom,
    was_loading: bool,
    began_with_silence: bool,
}

#[derive(Debug, Default)]
pub struct NodeHealth {
    node: usize,
    /// How long the workload itself may leave an operation without a reply, by blocking or pausing.
    planned_silence: Span,
    unanswered: u64,
    /// The time of the latest reply, or of the first send since nothing was in flight.
    heard_at: Instant,
    served_at: Instant,
    /// When the node began to owe replies that it then lost. A reply or a new connection clears this.
    lost_since: Option<Instant>,

    outage: Option<OpenOutage>,
    downtimes: Vec<Downtime>,
    silences: Silences,
}

impl NodeHealth {
    pub fn new(node: usize, planned_silence: Span) -> NodeHealth {
        NodeHealth {
            node,
            planned_silence,
            ..NodeHealth::default()
        }
    }

    pub fn unanswered(&self) -> u64 {
        self.unanswered
    }

    pub fn silence(&self, now: Instant) -> Span {
        now - self.heard_at
    }

    #[inline]
    pub fn is_silent(&self, now: Instant) -> bool {
        self.unanswered > 0 && now - self.heard_at - self.planned_silence > SILENCE
    }

    /// The time of the latest reply, not counting LOADING and other errors that mean "not ready".
    pub fn served_at(&self) -> Instant {
        self.served_at
    }

    #[inline]
    pub fn outage(&self) -> Option<&OpenOutage> {
        self.outage.as_ref()
    }

    /// The open outage, if it has lasted this long.
    pub fn outage_of_at_least(&self, length: Span, now: Instant) -> Option<&OpenOutage> {
        self.outage().filter(|outage| now >= outage.start + length)
    }

    pub fn has(&self, symptom: Symptom) -> bool {
        self.outage
            .as_ref()
            .is_some_and(|outage| outage.symptom == symptom)
    }

    #[inline]
    pub fn sent(&mut self, count: u64, now: Instant) {
        if self.unanswered == 0 {
            self.heard_at = now;
        }
        self.unanswered += count;
    }

    /// Notes that this many operations were answered or lost.
    #[inline]
    pub fn no_longer_owes(&mut self, count: u64) {
        self.unanswered -= count;
    }

    /// A connection is about to lose its operations. If that is an outage, it began with their wait.
    pub fn loses_operations(&mut self, now: Instant) {
        self.lost_since
            .get_or_insert(now.min(self.heard_at + self.planned_silence));
    }

    /// `serves` is false for an error that says that the node is not ready.
    #[inline]
    pub fn replied(&mut self, serves: bool, now: Instant) {
        self.silences.end(now);
        self.heard_at = now;
        self.lost_since = None;
        if serves {
            self.served_at = now;
            self.end_outage(now);
        } else {
            self.observe(Symptom::IgnoresRequests);
        }
    }

    /// The node answered LOADING, which explains the outage that it is in.
    #[cold]
    pub fn note_loading(&mut self) {
        if let Some(outage) = &mut self.outage {
            outage.was_loading = true;
        }
    }

    /// A time in which the generator did not run is not the node's silence.
    pub fn excuse(&mut self, pause: Span, now: Instant) {
        self.heard_at = now.min(self.heard_at + pause);
    }

    pub fn open_outage(&mut self, symptom: Symptom, cause: &str, now: Instant) {
        let start = if symptom == Symptom::IgnoresRequests {
            self.heard_at
        } else {
            now
        };
        self.outage.get_or_insert_with(|| OpenOutage {
            start: self.lost_since.map_or(start, |since| since.min(start)),
            cause: cause.into(),
            symptom,
            was_loading: false,
            began_with_silence: symptom == Symptom::IgnoresRequests,
        });
        self.observe(symptom);
    }

    /// Makes a refused connection the cause of an outage that began with lost ones, as it says more. A dying
    /// server closes its sockets in any order, so either can be seen first.
    pub fn note_refusal(&mut self, cause: &str) {
        if let Some(outage) = &mut self.outage
            && !outage.began_with_silence
        {
            cause.clone_into(&mut outage.cause);
        }
    }

    /// Updates the outage, if there is one.
    pub fn observe(&mut self, symptom: Symptom) {
        if matches!(symptom, Symptom::Reconnected(_)) {
            self.lost_since = None;
        }
        let Some(outage) = &mut self.outage else {
            return;
        };
        match (outage.symptom, symptom) {
            (Symptom::IgnoresRequests, _) | (Symptom::Reconnected(_), Symptom::Reconnected(_)) => {}
            _ => outage.symptom = symptom,
        }
    }

    #[inline]
    pub fn end_outage(&mut self, now: Instant) {
        if self.outage.is_some() {
            self.close_outage(now, true);
        }
    }

    /// Closes an outage at the end of a pass. A node that accepts connections again counts as
    /// recovered, since nothing more will be sent to prove it.
    pub fn cut_off_outage(&mut self, now: Instant) {
        // The pass may end with the loss of its last operations, before any attempt could show that the node is out.
        if self.outage.is_none() && self.lost_since.is_some_and(|since| now - since >= STALL) {
            self.open_outage(
                Symptom::IgnoresRequests,
                "it fell silent, and then closed its connections",
                now,
            );
        }
        match self.outage.as_ref().map(|outage| outage.symptom) {
            Some(Symptom::Reconnected(at)) => self.close_outage(at, true),
            _ => self.close_outage(now, false),
        }
    }

    #[cold]
    fn close_outage(&mut self, end: Instant, recovered: bool) {
        self.lost_since = None;
        if let Some(OpenOutage {
            start,
            cause,
            was_loading,
            ..
        }) = self.outage.take()
        {
            self.downtimes.push(Downtime {
                node: self.node,
                start,
                end,
                cause,
                recovered,
                was_loading,
            });
        }
    }

    /// Looks whether the node is silent. `first_owed` tells when the oldest reply that is awaited was due, given the time
    /// of the latest reply. It is asked only if commands may block or pause.
    pub fn check_silence(
        &mut self,
        first_owed: impl FnOnce(Instant) -> Option<Instant>,
        now: Instant,
    ) {
        let owed_since = match self.unanswered {
            0 => None,
            _ if self.planned_silence.is_zero() || now - self.heard_at <= CHECK_PERIOD => {
                Some(self.heard_at)
            }
            _ => first_owed(self.heard_at),
        };
        self.silences.check(owed_since, now);
    }

    pub fn take_silences(&mut self) -> impl Iterator<Item = (usize, Range<Instant>)> {
        self.silences
            .take()
            .into_iter()
            .map(|silence| (self.node, silence))
    }

    pub fn take_downtimes(&mut self) -> Vec<Downtime> {
        std::mem::take(&mut self.downtimes)
    }
}

#[cfg(test)]
mod tests {
    use super::super::super::tests::at;
    use super::*;

    fn downtime(mut health: NodeHealth) -> (Instant, Instant, bool) {
        health.cut_off_outage(at(9000));
        let [downtime] = &health.take_downtimes()[..] else {
            panic!("not one outage")
        };
        (downtime.start, downtime.end, downtime.recovered)
    }

    #[test]
    fn silence_counts_only_while_a_reply_is_owed() {
        let mut health = NodeHealth::default();
        assert!(!health.is_silent(at(5000)));
        health.sent(1, at(5000));
        assert!(!health.is_silent(at(6000)) && health.is_silent(at(6001)));
        health.excuse(Span::seconds(3), at(8500));
        assert!(!health.is_silent(at(8500)));
    }

    #[test]
    fn a_new_connection_ends_an_outage_unless_the_node_ignores_requests() {
        for (symptom, expected) in [
            (Symptom::RefusesConnections, (at(2000), at(3000), true)),
            (Symptom::IgnoresRequests, (at(1000), at(9000), false)),
        ] {
            let mut health = NodeHealth::default();
            health.sent(1, at(1000));
            health.open_outage(symptom, "cause", at(2000));
            health.observe(Symptom::Reconnected(at(3000)));
            assert_eq!(downtime(health), expected);
        }
    }

    #[test]
    fn a_refusal_explains_lost_connections_and_not_silence() {
        for (symptom, cause) in [
            (Symptom::Disconnected, "refused"),
            (Symptom::IgnoresRequests, "first"),
        ] {
            let mut health = NodeHealth::default();
            health.open_outage(symptom, "first", at(1000));
            health.note_refusal("refused");
            assert_eq!(health.outage().unwrap().cause, cause);
        }
    }

    #[test]
    fn only_a_reply_that_serves_ends_an_outage() {
        let mut health = NodeHealth::default();
        health.open_outage(Symptom::Disconnected, "cause", at(1000));
        health.replied(false, at(2000));
        health.replied(true, at(4000));
        assert_eq!(downtime(health), (at(1000), at(4000), true));
    }
}
