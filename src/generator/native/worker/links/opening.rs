//! Opening and closing a worker's connections, as the profile of connections and the topology ask.

use std::sync::atomic::Ordering::Relaxed;

use super::super::pass::PassControl;
use super::connection::{Connection, State, TlsSession};
use super::health::Symptom;
use super::router::Router;
use super::window::Window;
use super::{Action, Links};
use crate::generator::Ending;
use crate::generator::meter::Meter;
use crate::plan::Span;
use crate::system::clock::Instant;
use crate::workload::{Outbox, Ticket};

impl Links {
    #[inline]
    pub fn next_close_or_connect(&mut self, now: Instant) -> Option<Action> {
        if let Some(id) = self.connections.next_to_close() {
            return Some(Action::Close(id));
        }
        let id = self.connections.next_to_open(now)?;
        self.alarm.set(now + self.settings.timeout);
        let endpoint = self.router.node(self.connections[id].node).endpoint.clone();
        Some(Action::Connect(id, endpoint))
    }

    /// Whether a connection is being opened under `--reconnect-every`. That must happen within the measured time.
    pub fn is_renewing(&self) -> bool {
        self.settings.reconnect_every.is_some() && self.connections.are_any_opening()
    }

    /// Whether connections that the stages ask for are being opened.
    #[inline]
    pub fn is_in_storm(&self) -> bool {
        self.settings.has_connection_stages && self.connections.are_any_opening()
    }

    /// Adds the node's connections, unless it has them.
    #[inline(always)]
    pub fn connect_pool(&mut self, node: usize) {
        if self.pools[node].size == 0 {
            self.add_connections(node);
        }
    }

    #[cold]
    fn add_connections(&mut self, node: usize) {
        let size = self.assignment.connections_to(node);
        self.pools[node].size = size;
        self.pools[node].first = self.connections.ids().len();
        let wanted = self.roster.wanted_at(node, &self.assignment);
        self.connections.add(node, size, wanted);
    }

    pub(super) fn connect_loaded_pools(&mut self) {
        self.pools
            .set_loaded(self.router.topology().nodes.len(), self.router.loaded());
        for node in self.router.loaded().to_vec() {
            self.connect_pool(node);
        }
    }

    /// Starts the handshakes on a socket that has connected.
    pub fn connected(&mut self, id: usize, now: Instant) -> Option<Ending> {
        let connection = &mut self.connections[id];
        if connection.state != State::Connecting {
            return None;
        }
        if let Some(tls) = &self.context.run.servers.tls {
            match tls.session(&self.router.node(connection.node).address) {
                Ok(session) => {
                    connection.tls = Some(Box::new(TlsSession {
                        connection: session,
                        unencrypted: Outbox::default(),
                    }));
                }
                Err(cause) => return Some(Ending::Tls(cause.to_string())),
            }
        }
        connection.opening.connected_at = now;
        connection.opening.has_tls = connection.tls.is_some();
        connection.state = State::Greeting;
        connection.must_greet = true;
        self.connections.want_write(id);
        None
    }

    /// `is_first` is false for a connection that is opened again during a pass.
    pub fn greet(&mut self, id: usize, is_first: bool, now: Instant, out: &mut Outbox) {
        let ticket = Ticket::new(self.assignment.thread.index(), id as u64, false);
        self.greeter.greet(
            &mut self.connections[id],
            ticket,
            &self.context,
            is_first,
            now,
            out,
        );
    }

    #[inline]
    pub fn become_ready_if_greeted(&mut self, id: usize, now: Instant) {
        if self.connections[id].has_been_greeted() {
            self.become_ready(id, now);
        }
    }

    fn become_ready(&mut self, id: usize, now: Instant) {
        let window = Window::open(
            self.settings.pipeline as u64,
            self.settings.reconnect_every,
            self.settings.is_paced,
            now,
        );
        self.connections.mark_ready(id, window);
        self.log.opened(self.connections[id].opening, now);
        self.connections.want_write(id);
        self.connections[id].refusals = 0;
        self.watchdog.connected();
        self.context.count_opened();
        let pool = &mut self.pools[self.connections[id].node];
        pool.ready += 1;
        // Idle connections and consumers may get no replies, so connecting ends the outage.
        if self.settings.is_idle || self.context.program.waits_for_jobs {
            pool.health.end_outage(now);
        } else {
            pool.health.observe(Symptom::Reconnected(now));
        }
        if self.connections[id].is_retired {
            self.close(id, Span::ZERO, now);
        }
    }

    /// Closes a connection, and returns it as it was. It may be opened again after the `backoff`.
    pub(super) fn close(&mut self, id: usize, backoff: Span, now: Instant) -> Connection {
        let reopen_at = now + backoff;
        let old = self.connections.close(id, reopen_at);
        let pool = &mut self.pools[old.node];
        if old.state == State::Ready {
            pool.ready -= 1;
            self.log.closed(now);
            self.context.open_connections.fetch_sub(1, Relaxed);
        }
        pool.health.no_longer_owes(old.window.in_flight());
        if old.is_idle {
            pool.remove_idle(id);
        }
        self.alarm.set(reopen_at);
        old
    }

    fn close_when_answered(&mut self, id: usize, now: Instant) {
        let connection = &mut self.connections[id];
        if connection.window.in_flight() == 0 {
            self.close(id, Span::ZERO, now);
        } else {
            connection.window.shut();
            connection.is_idle = false;
            self.pools[connection.node].remove_idle(id);
        }
    }

    /// Opens and closes connections as the profile of connections asks.
    #[inline]
    pub fn follow_roster_if_due(&mut self, pass: &PassControl, now: Instant) {
        if self.settings.has_connection_stages && !pass.is_connecting() {
            self.connections.renew_storm_allowance();
        }
        if now >= self.roster.next_review() && self.roster.review(pass.current(), now) {
            self.follow_roster(now);
        }
    }

    fn follow_roster(&mut self, now: Instant) {
        for id in self.connections.ids() {
            let connection = &mut self.connections[id];
            let wanted = self.roster.wanted_at(connection.node, &self.assignment);
            connection.is_retired = connection.ordinal >= wanted;
            if connection.is_retired && connection.state == State::Ready {
                self.close_when_answered(id, now);
            }
        }
        self.alarm.set(now);
    }

    /// Takes in the latest topology, and opens and closes connections to match it.
    pub fn follow_topology(&mut self, meter: &Meter, now: Instant) {
        let earlier = std::mem::replace(&mut self.router, Router::new(&self.context));
        for id in self.connections.ids() {
            let node = self.connections[id].node;
            let has_moved = earlier.node(node).endpoint != self.router.node(node).endpoint;
            let has_other_channels = self.context.listens_everywhere()
                && self.context.channels_at(node, earlier.topology())
                    != self.context.channels_at(node, self.router.topology());
            if (has_moved || has_other_channels) && self.connections[id].is_open() {
                self.close_when_answered(id, now);
            }
        }
        if self.context.listens_everywhere() {
            for node in self.context.nodes() {
                self.connect_pool(node);
            }
        }
        for node in self.pools.nodes() {
            if self.pools[node].health.is_silent(now) && !self.router.loaded().contains(&node) {
                self.note_stall(node, meter, now);
            }
        }
        self.connect_loaded_pools();
        self.alarm.set(now);
    }
}
