//! Carries encoded commands from the thread that reads a recording to the workers, a bounded amount at a time.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, Sender, SyncSender, TrySendError, channel, sync_channel};

use foldhash::HashMap;

use super::survey::MOST_CLIENTS;
use crate::plan::{Part, Span};
use crate::results::replay::SkipReason;
use crate::system::clock::thread_cpu;

/// The workers' chunks together are sent at this size, which stays in the cache.
const ROUND_BYTES: usize = 56 << 10;
const ROUND_OPERATIONS: usize = 1024;
const ROUNDS_AHEAD: usize = 32;

/// One command. All but `bytes` and `operation` count only in the first of a transaction.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Encoded {
    /// From the start of the pass.
    pub due: Span,
    /// In a warm-up, its place among all clients' operations.
    pub number: u64,
    /// Among the worker's clients.
    pub client: u32,
    pub database: u32,
    pub bytes: u32,
    /// Where the key that routes it stands in the operation's bytes. Both are 0 without one.
    pub key: (u32, u32),
    /// This command and the rest of its transaction.
    pub steps: u32,
    /// For MGET and its kind, how many values it asks for.
    pub asked: u32,
    /// Of the program or, if it is skipped, its kind.
    pub operation: u16,
    pub pattern: u16,
    pub skipped: Option<SkipReason>,
    pub was_blocking: bool,
}

impl Encoded {
    #[inline]
    pub fn key<'a>(&self, bytes: &'a [u8]) -> Option<&'a [u8]> {
        let place: Range<usize> = self.key.0 as usize..self.key.1 as usize;
        (place.end > 0).then(|| &bytes[place])
    }
}

#[derive(Debug, Default)]
pub struct Chunk {
    pub commands: Vec<Encoded>,
    pub bytes: Vec<u8>,
    /// Nothing that comes later is due before this.
    pub until: Span,
}

/// It closes at the end of the pass.
pub type Feed = Receiver<Result<Chunk, String>>;

/// Deals each client's commands to one part and one of its workers.
pub struct Dealer {
    part: Part,
    /// `None` for a worker that wants no more.
    outlets: Vec<Option<SyncSender<Result<Chunk, String>>>>,
    chunks: Vec<Chunk>,
    /// The worker and its number for each client, unless the client is another part's.
    seats: HashMap<u64, Option<(u32, u32)>>,
    operations: usize,
    bytes: usize,
    pub is_unwanted: bool,
    /// Dropped when the feeds are full.
    filling: Option<Sender<()>>,
    /// The time on a core since then, in nanoseconds, and the reading from which that counts.
    cpu: (Arc<AtomicU64>, Span),
}

/// Runs `produce` on a thread of its own, and returns when the feeds are full or it has ended.
pub fn start(
    part: Part,
    workers: usize,
    cpu: Arc<AtomicU64>,
    produce: impl FnOnce(&mut Dealer) -> Result<(), String> + Send + 'static,
) -> Vec<Feed> {
    let (outlets, feeds): (Vec<_>, Vec<_>) =
        (0..workers).map(|_| sync_channel(ROUNDS_AHEAD)).unzip();
    let (filling, filled) = channel();
    cpu.store(0, Relaxed);
    let mut dealer = Dealer {
        part,
        chunks: outlets.iter().map(|_| Chunk::default()).collect(),
        outlets: outlets.into_iter().map(Some).collect(),
        seats: HashMap::default(),
        operations: 0,
        bytes: 0,
        is_unwanted: false,
        filling: Some(filling),
        cpu: (cpu, Span::ZERO),
    };
    std::thread::spawn(move || {
        let outcome = produce(&mut dealer);
        dealer.send_round(Span::ZERO);
        if let Err(cause) = outcome {
            (0..workers).for_each(|worker| dealer.send(worker, Err(cause.clone())));
        }
        // Closed first, so that a short recording is whole in its feeds when the pass begins.
        dealer.outlets.clear();
    });
    let _ = filled.recv();
    feeds
}

impl Dealer {
    /// Clients are dealt in turn as they first appear, so that none shares a connection while one is free.
    #[inline(always)]
    pub fn seat(&mut self, client: u64) -> Option<(u32, u32)> {
        match self.seats.get(&client) {
            Some(&seat) => seat,
            None => self.seat_newcomer(client),
        }
    }

    #[cold]
    fn seat_newcomer(&mut self, client: u64) -> Option<(u32, u32)> {
        if self.seats.len() == MOST_CLIENTS {
            return self.seat_of_number(client);
        }
        let seat = self.seat_of_number(self.seats.len() as u64);
        self.seats.insert(client, seat);
        seat
    }

    pub fn seat_of_number(&self, number: u64) -> Option<(u32, u32)> {
        let (parts, workers) = (u64::from(self.part.of), self.chunks.len() as u64);
        let within = number / parts;
        (number % parts == self.part.index())
            .then_some(((within % workers) as u32, (within / workers) as u32))
    }

    #[inline]
    pub fn chunk(&mut self, worker: u32) -> &mut Chunk {
        &mut self.chunks[worker as usize]
    }

    /// Follows each operation, also one of another part.
    #[inline]
    pub fn dealt(&mut self, bytes: usize, due: Span) {
        self.operations += 1;
        self.bytes += bytes;
        if self.operations >= ROUND_OPERATIONS || self.bytes >= ROUND_BYTES {
            self.send_round(due);
        }
    }

    /// Every worker gets a chunk, so that none waits for what lies behind another's full feed.
    fn send_round(&mut self, until: Span) {
        (self.operations, self.bytes) = (0, 0);
        for worker in 0..self.chunks.len() {
            let full = &mut self.chunks[worker];
            let next = Chunk {
                commands: Vec::with_capacity(full.commands.len()),
                bytes: Vec::with_capacity((full.bytes.len() + 256).min(2 * ROUND_BYTES)),
                until: Span::ZERO,
            };
            let chunk = Chunk {
                until,
                ..std::mem::replace(full, next)
            };
            self.send(worker, Ok(chunk));
        }
        self.is_unwanted = self.outlets.iter().all(Option::is_none);
        if self.filling.is_none() {
            self.cpu
                .0
                .store((thread_cpu() - self.cpu.1).as_nanos(), Relaxed);
        }
    }

    fn send(&mut self, worker: usize, chunk: Result<Chunk, String>) {
        let Some(outlet) = &self.outlets[worker] else {
            return;
        };
        let is_wanted = match outlet.try_send(chunk) {
            Err(TrySendError::Full(chunk)) => {
                if self.filling.take().is_some() {
                    self.cpu.1 = thread_cpu();
                }
                outlet.send(chunk).is_ok()
            }
            outcome => outcome.is_ok(),
        };
        self.outlets[worker].take_if(|_| !is_wanted);
    }
}
