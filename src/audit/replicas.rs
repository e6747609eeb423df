//! Polls each replica until each acknowledged write appears there.

use std::collections::VecDeque;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use super::counter::{ShardCounter, read_command, value_in};
use crate::plan::drill::STALL;
use crate::plan::{Address, Layout, Span};
use crate::results::Latencies;
use crate::system::clock::{Clock, Instant};
use crate::system::lock;
use crate::system::side_task::join;
use crate::target::Servers;
use crate::target::client::{Client, SIDE_TIMEOUT};
use crate::target::discovery::online_replicas;
use crate::target::watch::{Fields, info_fields};

/// The pause between two reads is the age of the oldest awaited write, divided by this. So a lag is measured to within
/// 5%.
const PAUSE_DIVISOR: u64 = 20;
const SHORTEST_PAUSE: Span = Span(50_000);
const LONGEST_PAUSE: Span = Span::millis(20);
const MAX_AWAITED: usize = 100_000;
const REPLICATION_ID: &str = "master_replid";
/// How long after the audit's end a write may still show.
const LAST_CHANCE: Span = Span::seconds(2);

/// What the readers of all replicas have seen, between them.
#[derive(Debug, Default)]
pub struct ReplicaStats {
    pub lags: Latencies,
    pub reads: u64,
    pub stale_reads: u64,
    pub never_visible: u64,
    /// Whether a primary listed replicas that were not read, because we may not have reached it at its own address.
    pub has_unread_replicas: bool,
}

/// What a writer tells the readers of its shard's replicas.
#[derive(Clone, Copy)]
enum CounterEvent {
    /// A write that was sent at `sent` left the counter at `value`.
    Write {
        value: u64,
        sent: Instant,
        is_acknowledged: bool,
    },
    /// WAIT or WAITAOF confirmed the write of this value, at this time.
    Confirmed(u64, Instant),
    /// The counter has gone back or moved, so a higher value no longer shows that the awaited writes arrived.
    Reset,
}

/// The readers of one shard's replicas.
#[derive(Default)]
pub struct Replicas {
    readers: Vec<(Address, Sender<CounterEvent>)>,
    threads: Vec<JoinHandle<()>>,
}

impl Replicas {
    /// Starts a reader for each replica in the primary's INFO that has none yet.
    pub fn add(
        &mut self,
        info: &Fields,
        counter: &ShardCounter,
        replica_stats: &Arc<Mutex<ReplicaStats>>,
    ) {
        self.threads.retain(|thread| !thread.is_finished());
        let mut listed = online_replicas(info);
        listed.retain(|address| self.readers.iter().all(|(known, _)| known != address));
        // A reader logs in, so a stranger at a listed address would be sent the password.
        if !listed.is_empty() && !counter.may_use_listed_addresses() {
            lock(replica_stats).has_unread_replicas = true;
            return;
        }
        for address in listed {
            let (send, events) = channel();
            self.readers.push((address.clone(), send));
            let reader = ReplicaReader {
                servers: counter.servers.clone(),
                key: counter.key.clone(),
                replication_id: info.get(REPLICATION_ID).cloned(),
                address,
                replica_stats: replica_stats.clone(),
                client: None,
                has_answered: false,
                awaited: VecDeque::new(),
                unread: Vec::new(),
            };
            self.threads
                .push(std::thread::spawn(move || reader.run(&events)));
        }
    }

    fn send(&self, events: CounterEvent) {
        for (_, reader) in &self.readers {
            // A reader may have given up.
            let _ = reader.send(events);
        }
    }

    pub fn expect(&self, value: u64, sent: Instant, is_acknowledged: bool) {
        self.send(CounterEvent::Write {
            value,
            sent,
            is_acknowledged,
        });
    }

    pub fn confirmed(&self, value: u64) {
        self.send(CounterEvent::Confirmed(value, Clock::SYSTEM.now()));
    }

    /// Stops the readers without waiting for them or for the writes that they await.
    pub fn forget(&mut self) {
        self.send(CounterEvent::Reset);
        self.readers.clear();
    }

    /// Gives the awaited writes a last chance to show, and waits for the readers to end.
    pub fn finish(&mut self) {
        self.readers.clear();
        for thread in self.threads.drain(..) {
            join(thread);
        }
    }
}

struct ReplicaReader {
    servers: Arc<Servers>,
    key: String,
    address: Address,
    /// The primary's replication id. Behind a tunnel or NAT the listed address may lead to another server, whose id
    /// differs.
    replication_id: Option<String>,
    replica_stats: Arc<Mutex<ReplicaStats>>,
    client: Option<Client>,
    /// Whether any read has succeeded. A managed service's replicas are often out of reach, and that must not count as
    /// lag.
    has_answered: bool,
    /// The value and the send time of each write that has not yet shown on this replica.
    awaited: VecDeque<(u64, Instant)>,
    /// The values that were acknowledged since the latest read, and when.
    unread: Vec<(u64, Instant)>,
}

impl ReplicaReader {
    fn run(mut self, events: &Receiver<CounterEvent>) {
        self.client = self.connect();
        if self.is_stranger() {
            return;
        }
        let mut ends_at = Instant::NEVER;
        while Clock::SYSTEM.now() < ends_at {
            let age = self
                .awaited
                .front()
                .map(|&(_, sent)| Clock::SYSTEM.now() - sent);
            let pause = age
                .map_or(Span::SECOND, |age| {
                    (age / PAUSE_DIVISOR).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)
                })
                .as_duration();
            let first = match events.recv_timeout(pause) {
                Err(RecvTimeoutError::Disconnected) if age.is_none() || !self.has_answered => break,
                Err(RecvTimeoutError::Disconnected) => {
                    ends_at = ends_at.min(Clock::SYSTEM.now() + LAST_CHANCE);
                    std::thread::sleep(pause);
                    None
                }
                received => received.ok(),
            };
            for item in first.into_iter().chain(events.try_iter()) {
                match item {
                    CounterEvent::Reset => ends_at = Instant::ZERO,
                    CounterEvent::Write { .. } if self.awaited.len() == MAX_AWAITED => {
                        self.count_never_visible(1)
                    }
                    CounterEvent::Write {
                        value,
                        sent,
                        is_acknowledged,
                    } => {
                        self.awaited.push_back((value, sent));
                        if is_acknowledged {
                            self.unread.push((value, sent));
                        }
                    }
                    CounterEvent::Confirmed(value, at) => self.unread.push((value, at)),
                }
            }
            let has_writes_to_check = !self.awaited.is_empty() || !self.unread.is_empty();
            let was_reset = ends_at == Instant::ZERO;
            if has_writes_to_check && !was_reset {
                match self.read() {
                    Some(value) => self.record_read(value),
                    None => {
                        self.unread.clear();
                        std::thread::sleep(LONGEST_PAUSE.as_duration());
                    }
                }
            }
        }
        self.count_never_visible(self.awaited.len());
    }

    /// Whether the server at the replica's address follows some other primary.
    fn is_stranger(&mut self) -> bool {
        let reply = self
            .client
            .as_mut()
            .and_then(|client| client.call(&["INFO", "replication"]).ok());
        if reply.is_none() {
            // Drop the connection, since a late answer would be taken for that of the next command.
            self.client = None;
        }
        let its_id = reply.and_then(|reply| info_fields(&reply).remove(REPLICATION_ID));
        match (its_id, &self.replication_id) {
            (Some(its_id), Some(primary_id)) => its_id != *primary_id,
            _ => false,
        }
    }

    fn count_never_visible(&self, writes: usize) {
        if self.has_answered {
            lock(&self.replica_stats).never_visible += writes as u64;
        }
    }

    fn connect(&self) -> Option<Client> {
        let Servers { target, tls, .. } = &*self.servers;
        let mut client =
            Client::connect_with(target, tls.as_ref(), &self.address, SIDE_TIMEOUT).ok()?;
        if target.layout == Layout::Cluster {
            client.demand(&["READONLY"]).ok()?;
        }
        Some(client)
    }

    fn read(&mut self) -> Option<u64> {
        let mut client = self.client.take().or_else(|| self.connect())?;
        let reply = client
            .call(&read_command(self.servers.target.protocol, &self.key))
            .ok()?;
        self.client = Some(client);
        value_in(&reply)
    }

    fn record_read(&mut self, value: u64) {
        let now = Clock::SYSTEM.now();
        let shown = self
            .awaited
            .partition_point(|&(written, _)| written <= value);
        let replica_stats = &mut *lock(&self.replica_stats);
        // Only a read soon after a write counts as stale or fresh. A replica that was unreachable gave no such read.
        self.unread.retain(|&(_, at)| now - at < STALL);
        replica_stats.reads += self.unread.len() as u64;
        replica_stats.stale_reads += self
            .unread
            .drain(..)
            .filter(|&(written, _)| written > value)
            .count() as u64;
        for (_, sent) in self.awaited.drain(..shown) {
            replica_stats.lags.record(now - sent, 1);
        }
        self.has_answered = true;
    }
}
