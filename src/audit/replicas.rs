//! Looks for each acknowledged write on each replica, until it shows.

use std::collections::VecDeque;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use super::counter::{Counter, read_command, value_in};
use crate::plan::drill::STALL;
use crate::plan::{Address, Layout, Span};
use crate::results::Latencies;
use crate::system::clock::{Clock, Instant};
use crate::system::lock;
use crate::target::Servers;
use crate::target::client::{Client, SIDE_TIMEOUT};
use crate::target::discovery::online_replicas;
use crate::target::watch::{Fields, info_fields};

/// The pause between two reads is this share of the oldest write's age, so a lag is measured to within that.
const PAUSE_SHARE: u64 = 20;
const SHORTEST_PAUSE: Span = Span(50_000);
const LONGEST_PAUSE: Span = Span::millis(20);
const MOST_AWAITED: usize = 100_000;
const REPLICATION_ID: &str = "master_replid";
/// How long after the audit's end a write may still show.
const LAST_CHANCE: Span = Span::seconds(2);

#[derive(Debug, Default)]
pub struct Sightings {
    pub lags: Latencies,
    pub reads: u64,
    pub stale_reads: u64,
    pub never_visible: u64,
    /// Whether a primary listed replicas that were not read, because we may not have reached it at its own address.
    pub has_unread_replicas: bool,
}

#[derive(Clone, Copy)]
enum News {
    /// The counter's value after a write, and when that was sent.
    Write {
        value: u64,
        sent: Instant,
        is_acknowledged: bool,
    },
    /// WAIT or WAITAOF confirmed the write of this value then.
    Confirmed(u64, Instant),
    /// The counter has gone back or moved, so a higher value no longer shows that the awaited writes arrived.
    Void,
}

/// The readers of one shard's replicas.
#[derive(Default)]
pub struct Replicas {
    readers: Vec<(Address, Sender<News>)>,
    threads: Vec<JoinHandle<()>>,
}

impl Replicas {
    /// Adds a reader for each that is new in the primary's INFO.
    pub fn add(&mut self, info: &Fields, counter: &Counter, sightings: &Arc<Mutex<Sightings>>) {
        self.threads.retain(|thread| !thread.is_finished());
        let mut listed = online_replicas(info);
        listed.retain(|address| self.readers.iter().all(|(known, _)| known != address));
        // A reader logs in, so a stranger at a listed address would be sent the password.
        if !listed.is_empty() && !counter.may_use_listed_addresses() {
            lock(sightings).has_unread_replicas = true;
            return;
        }
        for address in listed {
            let (tell, news) = channel();
            self.readers.push((address.clone(), tell));
            let reader = Reader {
                servers: counter.servers.clone(),
                key: counter.key.clone(),
                replication_id: info.get(REPLICATION_ID).cloned(),
                address,
                sightings: sightings.clone(),
                client: None,
                has_answered: false,
                awaited: VecDeque::new(),
                unread: Vec::new(),
            };
            self.threads
                .push(std::thread::spawn(move || reader.run(&news)));
        }
    }

    fn tell(&self, news: News) {
        for (_, reader) in &self.readers {
            // A reader may have given up.
            let _ = reader.send(news);
        }
    }

    pub fn expect(&self, value: u64, sent: Instant, is_acknowledged: bool) {
        self.tell(News::Write {
            value,
            sent,
            is_acknowledged,
        });
    }

    pub fn confirmed(&self, value: u64) {
        self.tell(News::Confirmed(value, Clock::SYSTEM.now()));
    }

    pub fn forget(&mut self) {
        self.tell(News::Void);
        self.readers.clear();
    }

    pub fn finish(&mut self) {
        self.readers.clear();
        for thread in self.threads.drain(..) {
            thread
                .join()
                .unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        }
    }
}

struct Reader {
    servers: Arc<Servers>,
    key: String,
    address: Address,
    /// The primary's. Behind a tunnel or NAT, the listed address may lead to another server.
    replication_id: Option<String>,
    sightings: Arc<Mutex<Sightings>>,
    client: Option<Client>,
    /// A managed service's replicas are often out of reach, which is no lag.
    has_answered: bool,
    awaited: VecDeque<(u64, Instant)>,
    /// The values that were acknowledged since the latest read, and when.
    unread: Vec<(u64, Instant)>,
}

impl Reader {
    fn run(mut self, news: &Receiver<News>) {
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
                    (age / PAUSE_SHARE).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)
                })
                .as_duration();
            let first = match news.recv_timeout(pause) {
                Err(RecvTimeoutError::Disconnected) if age.is_none() || !self.has_answered => break,
                Err(RecvTimeoutError::Disconnected) => {
                    ends_at = ends_at.min(Clock::SYSTEM.now() + LAST_CHANCE);
                    std::thread::sleep(pause);
                    None
                }
                received => received.ok(),
            };
            for item in first.into_iter().chain(news.try_iter()) {
                match item {
                    News::Void => ends_at = Instant::ZERO,
                    News::Write { .. } if self.awaited.len() == MOST_AWAITED => self.miss(1),
                    News::Write {
                        value,
                        sent,
                        is_acknowledged,
                    } => {
                        self.awaited.push_back((value, sent));
                        self.unread.extend(is_acknowledged.then_some((value, sent)));
                    }
                    News::Confirmed(value, at) => self.unread.push((value, at)),
                }
            }
            if !(self.awaited.is_empty() && self.unread.is_empty()) && ends_at > Instant::ZERO {
                match self.read() {
                    Some(value) => self.take(value),
                    None => {
                        self.unread.clear();
                        std::thread::sleep(LONGEST_PAUSE.as_duration());
                    }
                }
            }
        }
        self.miss(self.awaited.len());
    }

    fn is_stranger(&mut self) -> bool {
        let reply = self
            .client
            .as_mut()
            .and_then(|client| client.call(&["INFO", "replication"]).ok());
        if reply.is_none() {
            // Its answer may yet come.
            self.client = None;
        }
        let told = reply.and_then(|reply| info_fields(&reply).remove(REPLICATION_ID));
        told.zip(self.replication_id.as_ref())
            .is_some_and(|(told, own)| told != *own)
    }

    fn miss(&self, writes: usize) {
        lock(&self.sightings).never_visible += if self.has_answered { writes as u64 } else { 0 };
    }

    fn connect(&self) -> Option<Client> {
        let (target, tls) = (&self.servers.target, self.servers.tls.as_ref());
        let mut client = Client::connect_with(target, tls, &self.address, SIDE_TIMEOUT).ok()?;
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

    fn take(&mut self, value: u64) {
        let now = Clock::SYSTEM.now();
        let (shown, sightings) = (
            self.awaited
                .partition_point(|&(written, _)| written <= value),
            &mut *lock(&self.sightings),
        );
        // A replica that was away gave no read just after the write, stale or fresh.
        self.unread.retain(|&(_, at)| now - at < STALL);
        sightings.reads += self.unread.len() as u64;
        sightings.stale_reads += self
            .unread
            .drain(..)
            .filter(|&(written, _)| written > value)
            .count() as u64;
        self.awaited
            .drain(..shown)
            .for_each(|(_, sent)| sightings.lags.record(now - sent, 1));
        self.has_answered = true;
    }
}
