//! Connections that fail or time out: counting what they lose, judging their node, and opening them again.

use std::sync::atomic::Ordering::Relaxed;

use super::super::pass::PassControl;
use super::Links;
use super::connection::{Connection, State};
use super::health::Symptom;
use crate::generator::meter::Meter;
use crate::generator::{ConnectionFailure, Ending, Pauses};
use crate::plan::Span;
use crate::results::ErrorKind;
use crate::system::clock::Instant;

const FIRST_BACKOFF: Span = Span::millis(5);
/// The backoff stays short, since it adds to the length that is reported for an outage.
const LONGEST_BACKOFF: Span = Span::millis(100);
/// With the waits between them, these attempts outlast the moment in which a server that is going down still answers.
const MAX_REFUSALS: u32 = 5;
/// A connection that was turned away in a storm waits this long. Sooner, the retries would be a larger load than the storm.
const BACKOFF_AFTER_REFUSAL: Span = Span::SECOND;

/// What the supply still has for one node. It decides whether a closed connection is opened again.
#[derive(Debug, Clone, Copy, Default)]
pub struct NodeDemand {
    /// No new operation will ever come.
    pub is_spent: bool,
    /// Operations are already queued for the node.
    pub has_queued: bool,
    /// Operations may come for the node even if the topology sends it no load.
    pub loads_any_node: bool,
}

impl Links {
    /// Handles an open socket that closed, or that failed to connect.
    pub fn closed(
        &mut self,
        id: usize,
        cause: String,
        pass: &PassControl,
        meter: &mut Meter,
        now: Instant,
    ) -> Option<Ending> {
        // Under TLS, a server that has too many clients hangs up without a word.
        if self.bears_refusal(id, pass, now) {
            return None;
        }
        self.drop_connection(id, cause, pass, meter, now)
    }

    /// Counts a connection as refused if a server that is otherwise well accepted it and then turned it away. Returns true
    /// if the run goes on, as it does in a storm. The connection is then tried again later.
    pub fn bears_refusal(&mut self, id: usize, pass: &PassControl, now: Instant) -> bool {
        let node = self.connections[id].node;
        if self.connections[id].state != State::Greeting
            || self.pools[node].health.outage().is_some()
        {
            return false;
        }
        self.log.refused(now);
        self.connections[id].opening.was_refused = true;
        let is_borne = self.settings.has_connection_stages
            && !pass.is_connecting()
            && !self.settings.stops_on_error;
        if is_borne {
            self.close(id, BACKOFF_AFTER_REFUSAL, now);
        }
        is_borne
    }

    /// Gives up a connection that has closed, or that its server is not ready for.
    pub fn drop_connection(
        &mut self,
        id: usize,
        cause: String,
        pass: &PassControl,
        meter: &mut Meter,
        now: Instant,
    ) -> Option<Ending> {
        let address = self.address(id);
        let failure = match self.connections[id].state {
            State::Ready => ConnectionFailure::Lost { address, cause },
            _ => ConnectionFailure::Refused { address, cause },
        };
        self.fail(id, failure, pass, meter, now)
    }

    /// Closes a connection that failed, counts what was in flight on it, and judges its node.
    pub fn fail(
        &mut self,
        id: usize,
        failure: ConnectionFailure,
        pass: &PassControl,
        meter: &mut Meter,
        now: Instant,
    ) -> Option<Ending> {
        let node = self.connections[id].node;
        if self.connections[id].window.in_flight() > 0 && !failure.is_timeout() {
            if self.pools[node].health.is_silent(now) {
                self.note_stall(node, meter, now);
            }
            self.pools[node].health.loses_operations(now);
        }
        let backoff = FIRST_BACKOFF * (1 << self.connections[id].failures.min(8));
        self.connections[id].failures += 1;
        let old = self.close(id, backoff.min(LONGEST_BACKOFF), now);
        if old.state != State::Ready && !old.opening.was_refused {
            self.log.failed();
        }
        let cause = failure.to_string();
        let lost = meter.lost(node, old.attempts(), &failure.kind(), &cause);
        // A server may close a connection that has nothing in flight without anything being wrong.
        let is_harmful = lost > 0 || old.state != State::Ready;
        if failure.kind() == ErrorKind::Protocol
            || pass.is_connecting()
            || (is_harmful && self.settings.stops_on_error)
        {
            return Some(Ending::Connection(failure));
        }
        if old.state != State::Ready && self.count_refusal(id, now) {
            let open = self.context.open_connections.load(Relaxed);
            return Some(Ending::TurnedAway { open, failure });
        }
        if !is_harmful || self.settings.is_subscriber {
            return None;
        }

        self.context.run.servers.doubt_topology(None);
        let timeout = self.settings.timeout;
        let pool = &mut self.pools[node];
        if let Some(symptom) = pool.diagnose(&old, failure.is_timeout().then_some(timeout), now) {
            pool.open_outage(symptom, &cause, now);
        }
        if let ConnectionFailure::Refused { .. } = failure {
            pool.health.note_refusal(&cause);
        }
        if self.pools.iter().all(|pool| pool.ready == 0) {
            self.watchdog.lost_last_connection(failure.clone(), now);
            self.alarm.set(now + timeout);
        }
        if lost == 0 {
            return None;
        }
        let connections = self.connections.ids().len();
        self.watchdog
            .lost_operations(failure, self.context.has_had_reply(), connections, now)
    }

    /// Counts a connection's failure to open. Returns whether the node keeps refusing it while it serves others.
    fn count_refusal(&mut self, id: usize, now: Instant) -> bool {
        let connection = &mut self.connections[id];
        let pool = &self.pools[connection.node];
        let serves_others = pool.ready > 0 && pool.health.outage().is_none();
        connection.refusals = if serves_others {
            connection.refusals + 1
        } else {
            0
        };
        // A connection that is open and idle may only not have noticed yet that the node is gone.
        let has_served_meanwhile =
            pool.health.served_at() > connection.refused_at || self.settings.is_idle;
        connection.refused_at = now;
        connection.refusals >= MAX_REFUSALS && has_served_meanwhile
    }

    /// Times a connection out or opens it again, if that is due. Otherwise sets the alarm for when it will be.
    #[inline]
    pub fn review(
        &mut self,
        id: usize,
        demand: impl FnOnce(usize) -> NodeDemand,
        pass: &PassControl,
        pauses: &Pauses,
        meter: &mut Meter,
        now: Instant,
    ) -> Option<Ending> {
        let timeout = self.settings.timeout;
        let connection = &self.connections[id];
        let due = if let State::ClosedUntil(reopen_at) = connection.state {
            if !self.is_needed(connection, demand(connection.node), pass) {
                return None;
            }
            reopen_at
        } else {
            let mut due = connection.waiting_since()? + timeout;
            if connection.waits_for_job() {
                due = due + self.context.program.longest_job_wait;
            }
            pauses.excuse(due)
        };
        if due > now {
            self.alarm.set(due);
            return None;
        }
        if !connection.is_open() {
            self.context
                .run
                .servers
                .has_reconnected
                .store(true, Relaxed);
            self.connections.reopen(id);
            return None;
        }
        let address = self.address(id);
        let failure = match connection.state {
            State::Ready => ConnectionFailure::NoReply { address, timeout },
            _ => ConnectionFailure::NoConnection { address, timeout },
        };
        self.fail(id, failure, pass, meter, now)
    }

    /// Whether a closed connection is worth opening again.
    fn is_needed(&self, connection: &Connection, demand: NodeDemand, pass: &PassControl) -> bool {
        if pass.has_ending() || connection.is_retired {
            return false;
        }
        let pool = &self.pools[connection.node];
        // Between two arrivals nothing is sent, so only connecting shows whether the node is there.
        let awaits_arrivals = pass.is_sending() && !self.settings.is_closed_loop;
        let takes_load =
            (pool.is_loaded || demand.loads_any_node) && (!demand.is_spent || awaits_arrivals);
        let has_work = demand.has_queued || !pool.retries.is_empty();
        let may_be_back = pool.health.has(Symptom::Disconnected)
            || (pool.health.has(Symptom::RefusesConnections) && pass.is_busy());
        takes_load || has_work || may_be_back || self.settings.is_subscriber
    }

    /// Returns an ending once the worker has had no connection for the whole timeout.
    pub fn review_watchdog(&mut self, pauses: &Pauses, now: Instant) -> Option<Ending> {
        let (due, ending) = self.watchdog.unconnected_deadline(pauses)?;
        if due > now {
            self.alarm.set(due);
            return None;
        }
        Some(ending)
    }

    /// Gives up every operation that is in flight or awaits a retry. Consumers may go on waiting for a job.
    pub fn abandon_unfinished(&mut self, meter: &mut Meter, now: Instant) {
        for id in self.connections.ids() {
            let connection = &self.connections[id];
            if connection.window.in_flight() == 0 || connection.waits_for_job() {
                continue;
            }
            let node = connection.node;
            let cause = format!("{} had not answered when the run ended", self.address(id));
            if self.pools[node].health.is_silent(now) {
                self.pools[node].open_outage(Symptom::IgnoresRequests, &cause, now);
            }
            let old = self.close(id, Span::ZERO, now);
            meter.lost(node, old.attempts(), &ErrorKind::Timeout, &cause);
        }
        let queued = self
            .pools
            .iter_mut()
            .flat_map(|pool| pool.retries.drain(..));
        for execution in queued.chain(self.retries.drain()) {
            execution.abandon(meter);
        }
        self.alarm.set(now);
    }

    /// Whether a node closed its connections, and has not yet taken or refused a new one. The connections of a storm
    /// are awaited too, since the servers count them.
    pub fn awaits_reconnection(&self) -> bool {
        let is_disconnected = self
            .pools
            .iter()
            .any(|pool| pool.health.has(Symptom::Disconnected));
        (is_disconnected || self.is_in_storm()) && !self.context.is_stopped()
    }
}

#[cfg(test)]
mod tests {
    use super::super::super::tests::{Parts, at, counted, plan};
    use super::*;

    #[test]
    fn a_timeout_gives_an_ending_and_leaves_the_run_going() {
        let mut parts = Parts::sending(&plan("PING", counted(1, 1, 9)));
        parts.start(0, 1);
        let Parts {
            links, meter, pass, ..
        } = &mut parts;
        let timeout = links.settings.timeout;
        let pauses = Pauses::new(timeout);
        let mut review =
            |now| links.review(0, |_| NodeDemand::default(), pass, &pauses, meter, now);
        assert_eq!(review(at(1)), None);
        assert!(matches!(
            review(at(0) + timeout),
            Some(Ending::Unanswered(_))
        ));
        assert_eq!(meter.recorder.operations[0].lost, 1);
        assert!(!links.context.is_stopped());
    }

    #[test]
    fn a_closed_connection_is_opened_again_only_if_there_is_demand() {
        for is_spent in [true, false] {
            let mut parts = Parts::sending(&plan("PING", counted(1, 1, 9)));
            let Parts {
                links, meter, pass, ..
            } = &mut parts;
            assert_eq!(links.closed(0, "idle".into(), pass, meter, at(0)), None);
            let demand = NodeDemand {
                is_spent,
                ..NodeDemand::default()
            };
            links.review(
                0,
                |_| demand,
                pass,
                &Pauses::new(Span::SECOND),
                meter,
                at(5),
            );
            assert_eq!(links.connections.are_any_opening(), !is_spent);
        }
    }
}
