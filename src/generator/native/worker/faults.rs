//! Timeouts, broken connections and outages: what is lost, when to try again, and when to give up.

use std::sync::atomic::Ordering::Relaxed;

use super::Worker;
use super::connection::{Awaited, Connection, State};
use super::outage::{OpenOutage, Symptom};
use super::pass::Stage;
use super::routing::MIN_QUEUE;
use crate::generator::Downtime;
use crate::generator::Ending;
use crate::plan::units::MILLISECOND;
use crate::plan::{OnError, Span};

const FIRST_BACKOFF: u64 = 5 * MILLISECOND;
/// Short, since the wait adds to the length reported for an outage.
const LONGEST_BACKOFF: u64 = 100 * MILLISECOND;
/// How many times longer than the latest reply a silence must be, to be no slow command's.
const STALL_FACTOR: u64 = 10;

pub enum Failure {
    Closed(String),
    TimedOut,
    /// The bytes that it sent cannot be trusted.
    Fault(String),
}

#[derive(Debug, Default)]
pub struct Health {
    pub ending: Option<Ending>,
    pub downtimes: Vec<Downtime>,
    pub has_heard: bool,
    pub has_succeeded: bool,
    pub latest_service_time: u64,
    /// Connections that closed on their first operations before anything was answered.
    hangups: usize,
    /// Since failures left it with no connection.
    pub unconnected_since: Option<(u64, String)>,
    /// The first loss since the latest reply.
    pub unanswered_since: Option<u64>,
}

impl Worker {
    /// The socket failed to connect, or closed. The driver has already let go of it.
    pub fn handle_closed(&mut self, id: usize, cause: String, now: u64) {
        if !matches!(self.connections[id].state, State::Closed(_) | State::Queued) {
            self.fail_connection(id, Failure::Closed(cause), now);
        }
    }

    pub(super) fn fail_connection(&mut self, id: usize, failure: Failure, now: u64) {
        let (timeout, on_error) = (self.context.plan.load.timeout, self.context.plan.load.on_error);
        let failures = self.connections[id].failures;
        self.connections[id].failures += 1;
        let old = self.close(id, now + (FIRST_BACKOFF << failures.min(8)).min(LONGEST_BACKOFF));
        let address = self.routes.topology.nodes[old.node].address.clone();
        let was_ready = old.state == State::Ready;
        let (kind, cause) = match &failure {
            Failure::Fault(cause) => ("protocol", format!("protocol fault from {address}: {cause}")),
            Failure::TimedOut if was_ready => {
                ("timeout", format!("{address} did not answer within {timeout}"))
            }
            Failure::TimedOut => ("timeout", format!("cannot connect to {address} within {timeout}")),
            Failure::Closed(cause) if was_ready => {
                ("disconnect", format!("lost the connection to {address}: {cause}"))
            }
            Failure::Closed(cause) => ("disconnect", format!("cannot connect to {address}: {cause}")),
        };
        let lost = self.lose(&old, kind, &cause);
        // A server may close a connection that has nothing in flight without anything being wrong.
        let is_harmful = lost > 0 || !was_ready;
        if matches!(failure, Failure::Fault(_))
            || self.stage == Stage::Connecting
            || (is_harmful && on_error == OnError::Stop)
        {
            return self.end(Ending::Failed(cause), now);
        }
        if !is_harmful || old.is_subscriber {
            return;
        }
        self.context.servers.doubt_topology(None);
        let is_timeout = matches!(failure, Failure::TimedOut);
        self.note_failure(&old, is_timeout, &cause, now);
        if self.pools.iter().all(|pool| pool.ready == 0) {
            self.health.unconnected_since.get_or_insert((now, String::new())).1.clone_from(&cause);
            self.set_alarm(now + timeout.0);
        }
        if lost > 0 {
            self.give_up_if_unanswered(is_timeout, cause, timeout, now);
        }
    }

    fn give_up_if_unanswered(&mut self, is_timeout: bool, cause: String, timeout: Span, now: u64) {
        let health = &mut self.health;
        health.has_heard |= self.context.has_heard.load(Relaxed);
        let since = *health.unanswered_since.get_or_insert(now);
        health.hangups += usize::from(!health.has_heard && !is_timeout);
        if health.hangups > self.connections.len() && !health.has_heard {
            self.end(Ending::HungUp(format!("{cause}, each time the command was sent")), now);
        } else if (is_timeout && !health.has_heard) || now >= since + timeout.0 {
            self.end(
                Ending::Failed(format!(
                    "{cause}; check that it is running and not blocked, or raise --timeout"
                )),
                now,
            );
        }
    }

    /// Counts what was in flight on a closed connection. It may have been applied, so it is never sent again.
    pub(super) fn lose(&mut self, connection: &Connection, kind: &str, cause: &str) -> u64 {
        let plain = connection.flights.iter().filter_map(|flight| match flight.awaited {
            Awaited::Plain { operation, count, .. } => Some((operation, count)),
            _ => None,
        });
        let jobs = connection.jobs.iter().chain(&connection.continuing).map(|job| (job.operation, 1));
        let mut lost = 0;
        for (operation, count) in plain.chain(jobs) {
            self.tally(operation).lost += count;
            lost += count;
        }
        if lost > 0 {
            self.recorder.note_error(kind, cause.as_bytes(), lost);
            if self.routes.tallies_nodes {
                self.recorder.node(connection.node).lost += lost;
            }
        }
        self.pools[connection.node].unanswered -= connection.in_flight;
        self.unfinished -= lost;
        lost
    }

    /// One broken connection is no outage while the node answers on others.
    fn note_failure(&mut self, connection: &Connection, is_timeout: bool, cause: &str, now: u64) {
        let pool = &self.pools[connection.node];
        let was_ready = connection.state == State::Ready;
        let is_silent =
            is_timeout && was_ready && now >= pool.heard_at + self.context.plan.load.timeout.0 / 2;
        let fails_again =
            was_ready && pool.outage.as_ref().is_some_and(|outage| connection.opened_at > outage.start);
        let symptom = match pool.ready {
            _ if is_silent || fails_again => Symptom::IgnoresRequests,
            0 if was_ready => Symptom::Disconnected,
            0 => Symptom::RefusesConnections,
            _ => return,
        };
        self.open_outage(connection.node, symptom, cause, now);
    }

    /// Takes a node's silence for an outage, unless the workload's commands may take that long.
    pub(super) fn note_stall(&mut self, node: usize, now: u64) {
        let silence = now.saturating_sub(self.pools[node].heard_at);
        let is_unusual =
            self.health.has_succeeded && silence > STALL_FACTOR * self.health.latest_service_time;
        if is_unusual && !self.context.program.commands.iter().any(|command| command.traits.blocks) {
            self.open_outage(node, Symptom::IgnoresRequests, "it fell silent", now);
        }
    }

    pub(super) fn open_outage(&mut self, node: usize, symptom: Symptom, cause: &str, now: u64) {
        let pool = &mut self.pools[node];
        if pool.is_loaded {
            let start = if symptom == Symptom::IgnoresRequests { pool.heard_at } else { now };
            pool.outage
                .get_or_insert_with(|| OpenOutage { start, cause: cause.into(), symptom })
                .observe(symptom);
        }
    }

    pub(super) fn end_outage(&mut self, node: usize, now: u64) {
        self.health.downtimes.extend(self.pools[node].outage.take().map(|outage| outage.recover(node, now)));
    }

    /// Acts on every timeout, reconnection and parked retry that is due, and finds the next.
    pub(super) fn sound_alarms(&mut self, now: u64) {
        let timeout = self.context.plan.load.timeout;
        self.next_alarm = u64::MAX;
        self.wake_parked(now);
        for id in 0..self.connections.len() {
            let connection = &self.connections[id];
            let expiry = |since: u64| (since + timeout.0).max(self.pauses.excused_until);
            let at = match connection.state {
                State::Closed(at) if self.is_needed(connection) => at,
                State::Closed(_) | State::Queued => continue,
                State::Connecting | State::Greeting => expiry(connection.opened_at),
                State::Ready => connection.flights.front().map_or(u64::MAX, |flight| expiry(flight.sent)),
            };
            match connection.state {
                _ if at > now => self.set_alarm(at),
                State::Closed(_) => self.reopen(id),
                _ => self.fail_connection(id, Failure::TimedOut, now),
            }
        }
        if let Some((since, cause)) =
            self.health.unconnected_since.as_ref().filter(|_| self.stage == Stage::Sending)
        {
            match (since + timeout.0).max(self.pauses.excused_until) {
                at if at > now => self.set_alarm(at),
                _ => self.end(Ending::Failed(format!("no connection for {timeout}: {cause}")), now),
            }
        }
    }

    fn is_needed(&self, connection: &Connection) -> bool {
        let pool = &self.pools[connection.node];
        let load = &self.context.plan.load;
        // Between two arrivals nothing is sent, so only connecting shows whether the node is there.
        let is_waiting = self.stage == Stage::Sending && (load.idle || self.source.is_paced());
        let has_work = !pool.queue.is_empty() || !pool.retries.is_empty();
        self.health.ending.is_none()
            && (has_work
                || connection.is_subscriber
                || pool.awaits_reconnection()
                || (pool.is_loaded && (!self.source.is_spent() || is_waiting)))
    }

    /// Stops holding operations for a node that has been down for the whole timeout.
    pub(super) fn abandon_dead_pools(&mut self, now: u64) {
        let timeout = self.context.plan.load.timeout;
        for node in 0..self.pools.len() {
            self.abandon_stuck_retries(node, now);
            let pool = &self.pools[node];
            let Some(downtime) = pool.outage.as_ref().filter(|downtime| now >= downtime.start + timeout.0)
            else {
                continue;
            };
            if self.stuck_on() == Some(node) {
                let cause = format!("no connection for {timeout}: {}", downtime.cause);
                self.end(Ending::Failed(cause), now);
            } else if self.source.is_spent() {
                let queued = std::mem::take(&mut self.pools[node].queue).len();
                self.count_unsent(queued as u64);
            }
            std::mem::take(&mut self.pools[node].retries).into_iter().for_each(|job| self.abandon_retry(job));
        }
    }

    /// A redirect may lead to a node that owns no keys, and so has no outage and holds up no drawing.
    fn abandon_stuck_retries(&mut self, node: usize, now: u64) {
        let load = &self.context.plan.load;
        let (timeout, most) = (load.timeout.0, MIN_QUEUE + self.connections.len() * load.pipeline as usize);
        while self.pools[node].ready == 0 || self.pools[node].is_silent(now) {
            let retries = &mut self.pools[node].retries;
            let is_crowded = retries.len() > most;
            let Some(job) = retries.pop_front_if(|job| is_crowded || now >= job.sent + timeout) else {
                return;
            };
            self.abandon_retry(job);
        }
    }

    /// Ends the run for every worker. The first cause is the one reported.
    pub(super) fn end(&mut self, ending: Ending, now: u64) {
        self.health.ending.get_or_insert(ending);
        self.context.stop();
        self.wind_down(now);
    }
}
