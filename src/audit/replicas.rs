//! Looks for each acknowledged write on each replica, until it shows.

use std::collections::VecDeque;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use super::counter::{read_command, value_in};
use crate::plan::{Address, Layout, Span};
use crate::results::Latencies;
use crate::system::clock::{Clock, Instant};
use crate::system::lock;
use crate::target::Servers;
use crate::target::client::{Client, SIDE_TIMEOUT};

/// The pause between two reads is this share of the oldest write's age, so a lag is measured to within that.
const PAUSE_SHARE: u64 = 20;
const SHORTEST_PAUSE: Span = Span(50_000);
const LONGEST_PAUSE: Span = Span::millis(20);
const MOST_AWAITED: usize = 100_000;
/// How long after the audit's end a write may still show.
const LAST_CHANCE: Span = Span::seconds(2);

#[derive(Debug, Default)]
pub struct Sightings {
    pub lags: Latencies,
    pub reads: u64,
    pub stale_reads: u64,
    pub never_visible: u64,
}

enum News {
    /// The counter's value after a write, and when that was sent.
    Write(u64, Instant),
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
    /// Adds a reader for each that is new.
    pub fn add(
        &mut self,
        listed: Vec<Address>,
        servers: &Arc<Servers>,
        key: &str,
        sightings: &Arc<Mutex<Sightings>>,
    ) {
        self.threads.retain(|thread| !thread.is_finished());
        for address in listed {
            if self.readers.iter().all(|(known, _)| *known != address) {
                let (tell, news) = channel();
                self.readers.push((address.clone(), tell));
                let reader = Reader {
                    servers: servers.clone(),
                    key: key.into(),
                    address,
                    sightings: sightings.clone(),
                    client: None,
                    has_answered: false,
                    awaited: VecDeque::new(),
                    unread: 0,
                };
                self.threads
                    .push(std::thread::spawn(move || reader.run(&news)));
            }
        }
    }

    pub fn expect(&self, value: u64, sent: Instant) {
        self.readers
            .iter()
            .for_each(|(_, tell)| drop(tell.send(News::Write(value, sent))));
    }

    pub fn forget(&mut self) {
        self.readers
            .drain(..)
            .for_each(|(_, tell)| drop(tell.send(News::Void)));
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
    sightings: Arc<Mutex<Sightings>>,
    client: Option<Client>,
    /// A managed service's replicas are often out of reach, which is no lag.
    has_answered: bool,
    awaited: VecDeque<(u64, Instant)>,
    /// How many of the latest of them no read has looked for.
    unread: usize,
}

impl Reader {
    fn run(mut self, news: &Receiver<News>) {
        self.client = self.connect();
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
                    News::Write(..) if self.awaited.len() == MOST_AWAITED => self.miss(1),
                    News::Write(value, sent) => {
                        self.awaited.push_back((value, sent));
                        self.unread += 1;
                    }
                }
            }
            if !self.awaited.is_empty() && ends_at > Instant::ZERO {
                match self.read() {
                    Some(value) => self.take(value),
                    None => std::thread::sleep(LONGEST_PAUSE.as_duration()),
                }
            }
        }
        self.miss(self.awaited.len());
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
        sightings.reads += self.unread as u64;
        sightings.stale_reads += self.unread.min(self.awaited.len() - shown) as u64;
        self.awaited
            .drain(..shown)
            .for_each(|(_, sent)| sightings.lags.record(now - sent, 1));
        (self.unread, self.has_answered) = (0, true);
    }
}
