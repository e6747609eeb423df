//! Carries encoded commands from the thread that reads a recording to the workers, a bounded amount at a time.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::mpsc::{
    Receiver, RecvTimeoutError, Sender, SyncSender, TrySendError, channel, sync_channel,
};
use std::time::Duration;

use foldhash::HashMap;

use super::error::RecordingError;
use super::sift::Form;
use super::survey::MAX_CLIENTS;
use crate::plan::{Part, Span};
use crate::results::replay::SkipReason;
use crate::system::Interrupt;
use crate::system::clock::thread_cpu;
use crate::workload::commands::Lookup;

/// The chunks of a few workers together are sent at this size, which stays in the cache.
const ROUND_BYTES: usize = 56 << 10;
const ROUND_OPERATIONS: usize = 1024;
/// The two sizes above are for this many workers, and are multiplied for more. Each worker costs an allocation and a
/// message in every round, which larger rounds spread over more commands.
const WORKERS_PER_ROUND: usize = 8;
const ROUNDS_AHEAD: usize = 32;
/// After a pass, this many more commands or bytes are read to count its backlog. The rest is estimated.
const LAST_COMMANDS: usize = 2_000_000;
const LAST_BYTES: usize = 256 << 20;

/// One command, encoded for the target. In a transaction, the later commands use only `bytes` and `operation`.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Encoded {
    /// When the operation is due, from the start of the pass.
    pub due: Span,
    /// In a warm-up, the operation's index among those of all clients.
    pub number: u64,
    /// The client's number among the clients of its worker.
    pub client: u32,
    pub database: u32,
    pub bytes: u32,
    /// The start and end of the routing key in the operation's bytes. Both are 0 if there is no key.
    pub key: (u32, u32),
    /// The number of commands in the operation.
    pub steps: u32,
    /// How many values a command such as MGET asks for.
    pub asked: u32,
    /// The index of the program's operation that counts this command.
    pub operation: u16,
    /// The id of the command's kind. It is set only for a command that is not sent.
    pub kind: u16,
    /// The number of the pattern that the key fits.
    pub pattern: u16,
    /// How many scripts in the operation were replaced by their calls.
    pub replaced_scripts: u16,
    pub fate: Fate,
    pub form: Form,
    /// Whether the command is a lookup whose keys are stored again if they miss.
    pub refills: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Fate {
    #[default]
    Sent,
    /// The command is left out, and does not count as an operation.
    Skipped(SkipReason),
    /// The operation cannot be sent, and so counts as an error.
    Fails(SkipReason),
}

impl Encoded {
    /// How the command's reply shows hits and misses, given how that of its kind does.
    #[inline]
    pub fn lookup(&self, of_kind: Lookup) -> Lookup {
        match self.asked {
            0 => of_kind,
            asked => Lookup::Each(asked.into()),
        }
    }

    #[inline]
    pub fn key<'a>(&self, bytes: &'a [u8]) -> Option<&'a [u8]> {
        let range: Range<usize> = self.key.0 as usize..self.key.1 as usize;
        (range.end > 0).then(|| &bytes[range])
    }
}

#[derive(Debug, Default)]
pub struct Chunk {
    pub commands: Vec<Encoded>,
    pub bytes: Vec<u8>,
    /// Nothing that comes later is due before this.
    pub until: Span,
    /// What was never read, if this is the last chunk and the reading stopped before the end.
    pub unread: Option<Unread>,
}

/// The operations that were never read.
#[derive(Debug, Clone, Copy)]
pub struct Unread {
    /// The number of operations, which is `u64::MAX` if the replay loops without end.
    pub operations: u64,
    pub per_second: f64,
}

/// The next chunk, or the error that ended the reading, which all the workers share.
type ChunkResult = Result<Chunk, Arc<RecordingError>>;

pub struct Feed {
    /// This channel closes at the end of the pass.
    pub chunks: Receiver<ChunkResult>,
    is_winding_up: Arc<AtomicBool>,
}

impl Feed {
    /// Tells the reading thread that the pass is over, and that what comes now is only counted.
    pub fn wind_up(&self) {
        self.is_winding_up.store(true, Relaxed);
    }
}

/// Deals each client's commands to one part and one of its workers.
pub struct Dealer {
    part: Part,
    /// The channel to each worker, or `None` for a worker that wants no more.
    outlets: Vec<Option<SyncSender<ChunkResult>>>,
    chunks: Vec<Chunk>,
    /// Each client's seat: its worker, and its number there. A client of another part has no seat.
    seats: HashMap<u64, Option<(u32, u32)>>,
    operations: usize,
    bytes: usize,
    /// Whether reading should stop, because no worker wants more.
    pub is_unwanted: bool,
    is_winding_up: Arc<AtomicBool>,
    /// The operations and bytes that were dealt since the pass ended.
    late_operations: usize,
    late_bytes: usize,
    /// How many operations each worker has been dealt.
    dealt_to_each: Vec<u64>,
    /// How many operations the workers of all parts have been dealt together.
    dealt_to_all: u64,
    /// Dropping this tells [`start`] that the feeds are full.
    filling: Option<Sender<()>>,
    /// The thread's CPU time in nanoseconds since the feeds were first full.
    cpu_nanos: Arc<AtomicU64>,
    /// The thread's CPU clock when the feeds were first full.
    cpu_start: Span,
}

/// Runs `produce` on a thread of its own, and returns when the feeds are full, it has ended, or a signal comes.
pub fn start(
    part: Part,
    workers: usize,
    cpu: Arc<AtomicU64>,
    interrupt: &Interrupt,
    produce: impl FnOnce(&mut Dealer) -> Result<(), RecordingError> + Send + 'static,
) -> Vec<Feed> {
    let (outlets, feeds): (Vec<_>, Vec<_>) =
        (0..workers).map(|_| sync_channel(ROUNDS_AHEAD)).unzip();
    let (filling, filled) = channel();
    let is_winding_up = Arc::<AtomicBool>::default();
    cpu.store(0, Relaxed);
    let mut dealer = Dealer {
        part,
        chunks: outlets.iter().map(|_| Chunk::default()).collect(),
        outlets: outlets.into_iter().map(Some).collect(),
        seats: HashMap::default(),
        operations: 0,
        bytes: 0,
        is_unwanted: false,
        is_winding_up: is_winding_up.clone(),
        late_operations: 0,
        late_bytes: 0,
        dealt_to_each: vec![0; workers],
        dealt_to_all: 0,
        filling: Some(filling),
        cpu_nanos: cpu,
        cpu_start: Span::ZERO,
    };
    std::thread::spawn(move || {
        let outcome = produce(&mut dealer);
        dealer.send_round(Span::ZERO);
        if let Err(cause) = outcome.map_err(Arc::new) {
            for worker in 0..workers {
                dealer.send(worker, Err(cause.clone()));
            }
        }
        // The channels are closed before `filling` is dropped, so that a short recording is complete in its feeds when
        // the pass begins.
        dealer.outlets.clear();
    });
    while filled.recv_timeout(Duration::from_millis(20)) == Err(RecvTimeoutError::Timeout)
        && interrupt.signal().is_none()
    {}
    let feed = |chunks| Feed {
        chunks,
        is_winding_up: is_winding_up.clone(),
    };
    feeds.into_iter().map(feed).collect()
}

impl Dealer {
    /// Returns a client's worker and its number there, or `None` for a client of another part. Clients are dealt in
    /// turn as they first appear, so that none shares a connection while one is free.
    #[inline(always)]
    pub fn seat(&mut self, client: u64) -> Option<(u32, u32)> {
        match self.seats.get(&client) {
            Some(&seat) => seat,
            None => self.seat_newcomer(client),
        }
    }

    #[cold]
    fn seat_newcomer(&mut self, client: u64) -> Option<(u32, u32)> {
        if self.seats.len() == MAX_CLIENTS {
            return self.seat_of_number(client);
        }
        let seat = self.seat_of_number(self.seats.len() as u64);
        self.seats.insert(client, seat);
        seat
    }

    /// Returns the seat that follows from a number alone, as [`seat`](Self::seat) gives it, without remembering a
    /// client.
    pub fn seat_of_number(&self, number: u64) -> Option<(u32, u32)> {
        let parts = u64::from(self.part.of);
        let workers = self.chunks.len() as u64;
        let within = number / parts;
        (number % parts == self.part.index())
            .then_some(((within % workers) as u32, (within / workers) as u32))
    }

    #[inline]
    pub fn chunk(&mut self, worker: u32) -> &mut Chunk {
        &mut self.chunks[worker as usize]
    }

    /// Must be called after each operation, even one of another part. It sends the chunks when they are large enough.
    #[inline]
    pub fn dealt(&mut self, bytes: usize, due: Span) {
        self.operations += 1;
        self.bytes += bytes;
        let scale = self.chunks.len().div_ceil(WORKERS_PER_ROUND);
        if self.operations >= scale * ROUND_OPERATIONS || self.bytes >= scale * ROUND_BYTES {
            self.send_round(due);
        }
    }

    /// Whether the pass is over, and enough has been read since to count its backlog.
    pub fn has_wound_up(&self) -> bool {
        self.late_operations >= LAST_COMMANDS || self.late_bytes >= LAST_BYTES
    }

    /// Tells each worker its share of what follows `until` and was never read.
    pub fn leave_unread(&mut self, until: Span, unread: Unread) {
        self.send_round(until);
        for (chunk, dealt) in self.chunks.iter_mut().zip(&self.dealt_to_each) {
            let share = *dealt as f64 / self.dealt_to_all.max(1) as f64;
            chunk.unread = Some(Unread {
                operations: (unread.operations as f64 * share) as u64,
                per_second: unread.per_second * share,
            });
        }
        self.send_round(until);
    }

    /// Counts an operation towards the shares of the workers. `worker` is `None` for one of another part.
    #[inline]
    pub fn count_share(&mut self, worker: Option<u32>) {
        self.dealt_to_all += 1;
        if let Some(worker) = worker {
            self.dealt_to_each[worker as usize] += 1;
        }
    }

    /// Every worker gets a chunk, so that none waits for what lies behind another's full feed.
    fn send_round(&mut self, until: Span) {
        if self.is_winding_up.load(Relaxed) {
            self.late_operations += self.operations;
            self.late_bytes += self.bytes;
        }
        self.operations = 0;
        self.bytes = 0;
        for worker in 0..self.chunks.len() {
            let full = &mut self.chunks[worker];
            let next = Chunk {
                commands: Vec::with_capacity(full.commands.len()),
                bytes: Vec::with_capacity((full.bytes.len() + 256).min(2 * ROUND_BYTES)),
                ..Chunk::default()
            };
            let chunk = Chunk {
                until,
                ..std::mem::replace(full, next)
            };
            self.send(worker, Ok(chunk));
        }
        self.is_unwanted = self.outlets.iter().all(Option::is_none) || self.has_wound_up();
        if self.filling.is_none() {
            self.cpu_nanos
                .store((thread_cpu() - self.cpu_start).as_nanos(), Relaxed);
        }
    }

    fn send(&mut self, worker: usize, chunk: ChunkResult) {
        let Some(outlet) = &self.outlets[worker] else {
            return;
        };
        let is_wanted = match outlet.try_send(chunk) {
            Err(TrySendError::Full(chunk)) => {
                if self.filling.take().is_some() {
                    self.cpu_start = thread_cpu();
                }
                outlet.send(chunk).is_ok()
            }
            outcome => outcome.is_ok(),
        };
        if !is_wanted {
            self.outlets[worker] = None;
        }
    }
}
