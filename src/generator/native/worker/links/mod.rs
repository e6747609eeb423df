//! A worker's connections to the nodes: opening, closing, timing out, routing and retrying.
//!
//! Where a failure should end the run, a method returns the [`Ending`], and the worker ends it.

mod connection;
mod connections;
mod failures;
mod flights;
mod greeting;
mod health;
mod opening;
mod places;
mod pools;
mod retries;
mod roster;
mod router;
mod routing;
mod silence;
mod watchdog;
mod window;

use std::sync::Arc;

pub use connection::{Connection, State, TlsSession};
use connections::Connections;
pub use failures::NodeDemand;
pub use flights::Awaited;
use greeting::Greeter;
pub use health::Symptom;
pub use pools::Pools;
use retries::Retries;
use roster::Roster;
use router::Router;
use silence::SilenceTimer;
use watchdog::Watchdog;
use window::Released;

use super::settings::Settings;
use super::timers::LinkAlarm;
use crate::generator::lateness::Lateness;
use crate::generator::meter::Meter;
use crate::generator::outcome::STALL_FACTOR;
use crate::generator::{Assignment, ConnectionLog, GroupContext, Pass};
use crate::plan::{Address, Span};
use crate::results::ErrorKind;
use crate::system::clock::Instant;
use crate::target::topology::Endpoint;

/// What the driver must do for the connection with this number.
#[derive(Debug, Clone, PartialEq)]
pub enum Action {
    Connect(usize, Endpoint),
    /// Call [`Worker::fill`](super::Worker::fill) as soon as the socket can take more.
    Write(usize),
    Close(usize),
}

pub struct Links {
    pub context: Arc<GroupContext>,
    pub settings: Settings,
    pub assignment: Assignment,
    pub connections: Connections,
    pub pools: Pools,
    pub router: Router,
    pub log: Box<ConnectionLog>,
    /// No timeout, reconnection or retry is due before the alarm.
    pub alarm: LinkAlarm,
    /// Operations waited for the servers until this time, even if a connection had room for them.
    held_back_until: Instant,
    silence_timer: SilenceTimer,
    retries: Retries,
    roster: Roster,
    watchdog: Watchdog,
    greeter: Box<Greeter>,
}

impl Links {
    pub fn new(context: Arc<GroupContext>, assignment: Assignment, now: Instant) -> Links {
        let settings = Settings::new(&context);
        let planned_silence = context.program.longest_block() + context.program.longest_pause;
        let mut links = Links {
            connections: Connections::new(settings.protocol),
            pools: Pools::new(settings.pipeline, planned_silence),
            router: Router::new(&context),
            log: Box::default(),
            alarm: LinkAlarm::default(),
            held_back_until: Instant::ZERO,
            retries: Retries::new(&settings),
            silence_timer: SilenceTimer::default(),
            roster: Roster::new(&context.group.load, context.part()),
            watchdog: Watchdog::new(settings.timeout),
            greeter: Box::new(Greeter::new(&context)),
            context,
            settings,
            assignment,
        };
        links.connect_loaded_pools();
        for (node, _) in links.assignment.connections.clone() {
            links.connect_pool(node);
        }
        links.pools.count_concurrency(now);
        links
    }

    pub fn begin_pass(&mut self, pass: &Pass) {
        self.alarm.set(pass.start);
        self.roster.begin_pass(pass);
        self.log.begin_pass(pass.start);
        for id in self.connections.ids() {
            if self.connections[id].state == State::Ready && !self.connections[id].is_idle {
                self.connections.want_write(id);
            }
        }
    }

    #[inline]
    pub fn deadline(&self) -> Instant {
        if self.connections.are_awaiting_storm_allowance() {
            return Instant::ZERO;
        }
        self.alarm
            .due()
            .min(self.roster.next_review())
            .min(self.silence_timer.due())
    }

    #[inline]
    pub fn check_silences_if_due(&mut self, now: Instant) {
        if self.silence_timer.take(now) {
            self.check_silences(now);
        }
    }

    fn check_silences(&mut self, now: Instant) {
        let (connections, program) = (&self.connections, &self.context.program);
        for (node, pool) in self.pools.iter_mut().enumerate() {
            let first_owed = |heard_at| {
                let of_node = connections.ids().filter(|&id| connections[id].node == node);
                of_node
                    .filter_map(|id| connections[id].reply_due(program, heard_at))
                    .min()
            };
            pool.health.check_silence(first_owed, now);
        }
    }

    /// The address of the node that this connection leads to.
    pub fn address(&self, id: usize) -> Address {
        self.router.node(self.connections[id].node).address.clone()
    }

    /// Only Linux's TCP can drop values in the kernel.
    #[inline]
    pub fn discards_values(&self, id: usize) -> bool {
        let connection = &self.connections[id];
        cfg!(target_os = "linux")
            && connection.reader.expects_long_values()
            && connection.tls.is_none()
            && matches!(self.router.node(connection.node).endpoint, Endpoint::Tcp(_))
    }

    /// When the longest wait for a reply began. A consumer's wait for a job does not count.
    pub fn oldest_send(&self) -> Option<Instant> {
        self.connections
            .ids()
            .filter(|&id| !self.connections[id].waits_for_job())
            .filter_map(|id| self.connections[id].waiting_since())
            .min()
    }

    /// How many operations are in a pause between two steps.
    pub fn paused_operations(&self) -> u64 {
        if self.context.program.longest_pause.is_zero() {
            return 0;
        }
        self.connections
            .ids()
            .map(|id| self.connections[id].paused_operations())
            .sum()
    }

    /// The latest service time. It is zero if the group has had replies and this worker no success.
    pub fn latest_latency(&self, meter: &Meter) -> Option<Span> {
        match meter.latest_service_time() {
            None if self.context.has_had_reply() => Some(Span::ZERO),
            latency => latency,
        }
    }

    /// Notes that operations have waited for the servers until now, although a connection may have had room.
    pub fn end_wait(&mut self, now: Instant) {
        self.held_back_until = now;
    }

    /// Notes whether the servers keep new operations from starting, as by refusing too many.
    #[inline]
    pub fn hold_back(&mut self, is_held_back: bool, now: Instant) {
        if is_held_back {
            self.held_back_until = Instant::NEVER;
        } else {
            self.held_back_until = self.held_back_until.min(now);
        }
    }

    /// How late the generator is with operations that are due at `due`, and that it sends on this connection `now`.
    #[inline]
    pub fn lateness(&mut self, id: usize, count: u64, due: Instant, now: Instant) -> Lateness {
        let connection = &mut self.connections[id];
        let mut vacancy = connection.window.vacancy(count, due);
        // Nothing had to wait for this connection while another to the same node stood idle.
        if vacancy.since > due
            && let Some(&idle) = self.pools[connection.node].idle.front()
        {
            let other = self.connections[idle].window.vacancy(1, due);
            vacancy = std::cmp::min_by_key(vacancy, other, |it| it.prompt_since());
        }
        vacancy.not_before(self.held_back_until).fill(due, now)
    }

    /// Takes room in a connection's window for operations that are about to be written.
    #[inline]
    pub fn occupy(&mut self, id: usize, count: u64, lateness: Lateness, now: Instant) {
        let connection = &mut self.connections[id];
        connection.window.occupy(count, lateness.handed_on);
        self.pools[connection.node].health.sent(count, now);
    }

    /// Frees the room of operations that have left a connection. It would have been free `unread` earlier if the
    /// generator had read their replies at once.
    #[inline]
    pub fn release(&mut self, id: usize, count: u64, unread: Span, now: Instant) {
        let connection = &mut self.connections[id];
        if connection.state != State::Ready {
            return;
        }
        self.pools[connection.node].health.no_longer_owes(count);
        match connection
            .window
            .release(count, self.settings.window_slides, now - unread)
        {
            Released::HasRoom if !connection.is_idle => self.connections.want_write(id),
            Released::QuotaSpent => drop(self.close(id, Span::ZERO, now)),
            _ => {}
        }
    }

    /// Notes that a connection got a reply. `serves` is false for an error which says that the node is not ready.
    #[inline]
    pub fn note_reply(&mut self, id: usize, serves: bool, meter: &Meter, now: Instant) {
        let node = self.connections[id].node;
        self.connections[id].failures = 0;
        self.watchdog.replied();
        self.context.note_reply();
        if self.pools[node].health.is_silent(now) {
            self.note_stall(node, meter, now);
        }
        self.pools[node].health.replied(serves, now);
    }

    /// Notes an error reply on a connection. Returns false if the error says that the node is not ready.
    pub fn note_error(&mut self, id: usize, kind: &ErrorKind) -> bool {
        if *kind == ErrorKind::Loading {
            self.pools[self.connections[id].node].health.note_loading();
        }
        !kind.is_transient()
    }

    /// Takes a node's silence for an outage, unless the workload's commands usually take that long.
    fn note_stall(&mut self, node: usize, meter: &Meter, now: Instant) {
        let silence = self.pools[node].health.silence(now);
        let usual = meter.latest_service_time();
        if usual.is_some_and(|usual| silence > usual * STALL_FACTOR) {
            self.pools[node].open_outage(Symptom::IgnoresRequests, "it fell silent", now);
        }
    }
}
