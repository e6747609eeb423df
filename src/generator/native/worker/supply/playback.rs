//! A worker's share of a recording: what comes next, and what has been taken.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::mpsc::TryRecvError;

use super::recorded_queues::RecordedQueues;
use super::unsendable::Unsendable;
use crate::generator::meter::Meter;
use crate::generator::{GroupContext, Pass, count_backlog};
use crate::plan::{Arrivals, Part, Span};
use crate::results::course::TimeGrid;
use crate::results::replay::{ReplayResult, SkipReason, Skipped};
use crate::system::clock::Instant;
use crate::traffic::feed::{Chunk, Encoded, Fate, Feed, Unread};
use crate::traffic::{Form, Player};
use crate::workload::pacer::{Pacer, ThreadShare};

/// These limit what may wait for connections. A paced replay may queue much, so that one slow client holds no other back.
const MAX_WAITING_BYTES: usize = 16 << 20;
const MAX_WAITING_WHEN_PACED: usize = 1 << 17;
const FEWEST_WAITING: usize = 1024;
/// The next chunk is taken this long before anything in it can be due.
const READ_AHEAD: Span = Span::millis(20);
/// How often to look whether the reading thread has caught up.
const LOOK_AGAIN: Span = Span(100_000);
/// The most operations that cannot be sent which one round of the worker's loop counts.
const MAX_FAILURES_AT_ONCE: usize = 1024;

#[derive(Default)]
pub struct Playback {
    /// The worker's index among the group's workers.
    worker: usize,
    /// The feed is `None` once it has closed.
    feed: Option<Feed>,
    chunk: Chunk,
    /// The index of the chunk's next command.
    next_command: usize,
    /// Where that command's bytes begin in the chunk.
    next_byte: usize,
    pass: Pass,
    is_paced: bool,
    /// When to ask the feed again, if it had nothing.
    retry_at: Instant,
    pub queues: RecordedQueues,
    /// Whether the thread that reads the recording has fallen behind a closed loop.
    is_starved: bool,
    /// The connections that have room but may not send yet. Either the turn is over, or too little of the recording has
    /// been read to fill their batch.
    held: BTreeSet<usize>,
    /// Why the recording could not be read to its end.
    read_failure: Option<String>,
    /// If the reading stopped before the end, this holds the due time that it reached and what it left unread.
    unread: Option<(Span, Unread)>,
    /// The number of the first operation that a warm-up has not taken.
    reached: u64,
    /// The numbers of the operations that still waited when a warm-up ended.
    left_over: Vec<u64>,
    latest_due: Span,
    commands: u64,
    unblocked: u64,
    replaced_scripts: u64,
    /// Counts skipped commands by kind and reason, and also by key pattern if they count as errors.
    skipped: BTreeMap<(u16, SkipReason, Option<u16>), u64>,
}

/// How many of the recording's commands an operation stands for. The MULTI and EXEC around a script's calls are ours.
#[inline(always)]
fn recorded_commands(head: &Encoded) -> u64 {
    u64::from(head.steps) + u64::from(head.replaced_scripts)
        - 2 * u64::from(head.form == Form::ScriptCalls)
}

impl Playback {
    pub fn new(feed: Option<Feed>, worker: usize, pass: Pass, is_paced: bool) -> Playback {
        Playback {
            worker,
            feed,
            pass,
            is_paced,
            ..Playback::default()
        }
    }

    #[cfg(test)]
    pub fn of_chunk(chunk: Chunk) -> Playback {
        Playback {
            chunk,
            ..Playback::default()
        }
    }

    pub fn take_read_failure(&mut self) -> Option<String> {
        self.read_failure.take()
    }

    /// Whether everything has been sent that will ever come.
    #[inline]
    pub fn is_spent(&self) -> bool {
        self.feed.is_none()
            && self.next_command == self.chunk.commands.len()
            && self.queues.commands() == 0
    }

    /// In a closed loop, little is taken ahead, so that the clients stay in step.
    #[inline]
    pub fn is_full(&self, concurrency: u64) -> bool {
        let most = if self.is_paced {
            MAX_WAITING_WHEN_PACED
        } else {
            (2 * concurrency as usize).clamp(FEWEST_WAITING, MAX_WAITING_WHEN_PACED)
        };
        self.queues.commands() >= most || self.queues.bytes() >= MAX_WAITING_BYTES
    }

    #[inline]
    pub fn next_due(&self) -> Instant {
        match self.chunk.commands.get(self.next_command) {
            Some(command) => self.pass.start + command.due,
            None if self.feed.is_none() => Instant::NEVER,
            None => self.retry_at,
        }
    }

    /// When the oldest operation that is not yet sent was due, or will be.
    pub fn oldest_due(&self) -> Instant {
        self.next_due()
            .min(self.pass.start + self.queues.oldest_due())
    }

    /// The next operation, if it is due, with the bytes from its start. With `may_wait`, this blocks on the feed.
    #[inline(always)]
    fn peek(&mut self, now: Instant, may_wait: bool) -> Option<(&Encoded, &[u8])> {
        loop {
            match self
                .chunk
                .commands
                .get(self.next_command)
                .map(|next| (next.due, next.fate, next.kind))
            {
                Some((due, ..)) if self.pass.start + due > now => return None,
                Some((due, Fate::Skipped(reason), kind)) => {
                    self.latest_due = due;
                    *self.skipped.entry((kind, reason, None)).or_default() += 1;
                    self.next_command += 1;
                }
                Some(_) => {
                    return Some((
                        &self.chunk.commands[self.next_command],
                        &self.chunk.bytes[self.next_byte..],
                    ));
                }
                None if self.refill(now, may_wait) => {}
                None => return None,
            }
        }
    }

    fn load(&mut self, chunk: Chunk) {
        self.chunk = chunk;
        self.next_command = 0;
        self.next_byte = 0;
    }

    /// Takes the next chunk from the feed, and returns whether there was one.
    fn refill(&mut self, now: Instant, may_wait: bool) -> bool {
        let refill_at = self.pass.start + self.chunk.until - READ_AHEAD;
        let feed = match &self.feed {
            Some(feed) if refill_at <= now => feed,
            _ => {
                self.retry_at = refill_at;
                return false;
            }
        };
        let received = if may_wait {
            feed.chunks.recv().map_err(TryRecvError::from)
        } else {
            feed.chunks.try_recv()
        };
        match received {
            Ok(Ok(chunk)) => {
                if let Some(unread) = chunk.unread {
                    self.unread = Some((chunk.until, unread));
                }
                self.load(chunk);
                return true;
            }
            Ok(Err(cause)) => {
                self.feed = None;
                self.read_failure = Some(cause.to_string());
            }
            Err(TryRecvError::Disconnected) => self.feed = None,
            Err(TryRecvError::Empty) => self.retry_at = now + LOOK_AGAIN,
        }
        false
    }

    /// Queues each operation that is due for the connection that `choose` gives, while there is room.
    /// Returns the operations that cannot be sent.
    #[inline]
    pub fn deal(
        &mut self,
        now: Instant,
        concurrency: u64,
        mut choose: impl FnMut(&Encoded, &[u8]) -> usize,
    ) -> Vec<Unsendable> {
        let mut failures = Vec::new();
        while !self.is_full(concurrency)
            && failures.len() < MAX_FAILURES_AT_ONCE
            && let Some((first, bytes)) = self.peek(now, false)
        {
            if let Fate::Fails(reason) = first.fate {
                failures.push(self.take_failure(reason, now));
                continue;
            }
            let connection = choose(first, bytes);
            let (commands, bytes) = self.take();
            self.queues.push(
                connection,
                &self.chunk.commands[commands],
                &self.chunk.bytes[bytes],
            );
        }
        self.is_starved = !self.is_paced && self.feed.is_some() && !self.is_full(concurrency);
        failures
    }

    #[cold]
    fn take_failure(&mut self, reason: SkipReason, now: Instant) -> Unsendable {
        let head = self.chunk.commands[self.next_command];
        let (commands, _) = self.take();
        self.uncount(&head);
        // A script was read although its calls could not be sent, and the MULTI and EXEC around those are ours.
        self.commands += u64::from(head.replaced_scripts);
        let ours = usize::from(head.form == Form::ScriptCalls);
        for command in &self.chunk.commands[commands.start + ours..commands.end - ours] {
            *self
                .skipped
                .entry((command.kind, reason, Some(head.pattern)))
                .or_default() += 1;
        }
        Unsendable {
            operation: head.operation.into(),
            pattern: head.pattern,
            due: if self.is_paced {
                self.pass.start + head.due
            } else {
                now
            },
            reason,
        }
    }

    /// Takes back what `take` counted for an operation.
    fn uncount(&mut self, head: &Encoded) {
        self.commands -= recorded_commands(head);
        self.unblocked -= u64::from(head.form == Form::Unblocked);
        self.replaced_scripts -= u64::from(head.replaced_scripts);
    }

    /// Whether a connection with this much room is to wait: for the next turn, or for a full batch, as it would with any
    /// other source.
    #[inline]
    pub fn holds(&mut self, connection: usize, room: u64, is_turn_over: bool) -> bool {
        let holds =
            is_turn_over || self.is_starved && (self.queues.commands_for(connection) as u64) < room;
        if holds {
            self.held.insert(connection);
        }
        holds
    }

    /// Returns the held connections once no more operations can come for now, so that they send what they have.
    pub fn release(&mut self) -> BTreeSet<usize> {
        if self.is_starved {
            return BTreeSet::new();
        }
        std::mem::take(&mut self.held)
    }

    /// Moves past the operation that `peek` gave. Returns the ranges of its commands and bytes in the chunk.
    #[inline(always)]
    fn take(&mut self) -> (Range<usize>, Range<usize>) {
        let first = self.next_command;
        let start = self.next_byte;
        let head = &self.chunk.commands[first];
        let commands = first..first + head.steps as usize;
        let length = match head.steps {
            1 => head.bytes as usize,
            _ => self.chunk.commands[commands.clone()]
                .iter()
                .map(|command| command.bytes as usize)
                .sum(),
        };
        self.next_command = commands.end;
        self.next_byte = start + length;
        self.latest_due = head.due;
        self.reached = head.number + 1;
        self.commands += recorded_commands(head);
        self.unblocked += u64::from(head.form == Form::Unblocked);
        self.replaced_scripts += u64::from(head.replaced_scripts);
        (commands, start..start + length)
    }

    /// Skips what waits for these connections, while the run goes on.
    pub fn skip_queued(&mut self, connections: Range<usize>, meter: &mut Meter) {
        for connection in connections {
            for operation in self.queues.take_all(connection) {
                meter.skipped(self.pass.start + operation.commands[0].due);
            }
        }
    }

    /// Gives up what waits for these connections, as sending has stopped.
    pub fn leave_unsent(&mut self, connections: Range<usize>, meter: &mut Meter) {
        for connection in connections {
            for operation in self.queues.take_all(connection) {
                let head = &operation.commands[0];
                if self.pass.is_warmup {
                    self.left_over.push(head.number);
                }
                // In a closed loop nothing is due until it is sent.
                if self.is_paced {
                    meter.unsent(self.pass.start + head.due);
                } else {
                    self.uncount(head);
                }
            }
        }
    }

    /// Ends the pass, which stopped sending at `until`. This may take a while, so call it only when no reply is awaited.
    pub fn close(&mut self, until: Instant, context: &GroupContext, meter: &mut Meter) {
        match &context.player {
            Some(player) if self.pass.is_warmup => {
                player.note_warmed_up(self.worker, self.reached, &self.left_over)
            }
            _ if self.is_paced => self.count_unread(until, &context.run.grid, meter),
            _ => {}
        }
        // Dropping the feed lets the reading thread go.
        self.feed = None;
        self.load(Chunk::default());
    }

    /// Counts what fell due and was never taken from the recording.
    fn count_unread(&mut self, until: Instant, grid: &TimeGrid, meter: &mut Meter) {
        let pass = self.pass;
        if let Some(feed) = &self.feed {
            feed.wind_up();
        }
        while let Some((first, _)) = self.peek(until, true) {
            meter.unsent(pass.start + first.due);
            self.take();
        }
        if let Some((read_until, unread)) = self.unread
            && unread.per_second > 0.0
        {
            let mut pacer = Pacer::new(
                unread.per_second,
                Arrivals::Constant,
                Part::WHOLE,
                ThreadShare::ALL,
                0,
            );
            pacer.skip_until(read_until);
            let until = (until - pass.start).min(pass.time_limit());
            count_backlog(
                &mut pacer,
                until,
                unread.operations,
                grid,
                &mut meter.recorder,
            );
        }
    }

    pub fn result(&self, player: &Player) -> ReplayResult {
        let title = |kind: u16| {
            player
                .survey()
                .kinds
                .all
                .get(usize::from(kind))
                .map_or("?".into(), |kind| kind.title.clone())
        };
        let patterns = player.survey().patterns.names();
        let skipped = self.skipped.values().sum();
        ReplayResult {
            commands: self.commands + skipped,
            skipped,
            reasons: self
                .skipped
                .iter()
                .map(|(&(kind, reason, pattern), &count)| Skipped {
                    pattern: pattern
                        .and_then(|pattern| patterns.get(usize::from(pattern)).cloned()),
                    command: title(kind),
                    reason,
                    count,
                })
                .collect(),
            unblocked: self.unblocked,
            scheduled_seconds: self.is_paced.then(|| self.latest_due.as_seconds()),
            patterns: Vec::new(),
            replaced_scripts: self.replaced_scripts,
            digest: Some(player.survey().digest()),
            // The receiver counts the refills.
            refills: 0,
            recorded_server: player.survey().server.clone(),
        }
    }
}
