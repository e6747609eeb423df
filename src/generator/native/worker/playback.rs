//! A worker's share of a recording: what comes next, and what has been taken.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::mpsc::TryRecvError;

use super::lines::{Lines, Recorded};
use super::meter::Meter;
use super::unsendable::Unsendable;
use crate::generator::{GroupContext, Pass, count_backlog};
use crate::plan::{Arrivals, Part, Span};
use crate::results::course::Grid;
use crate::results::replay::{ReplayResult, SkipReason, Skipped};
use crate::system::clock::Instant;
use crate::traffic::feed::{Chunk, Encoded, Fate, Feed, Unread};
use crate::traffic::{Form, Player};
use crate::workload::pacer::{Pacer, Places};

/// What may wait for connections. At recorded times it is large, so that one slow client holds no other back.
const MOST_WAITING_BYTES: usize = 16 << 20;
const MOST_WAITING_WHEN_PACED: usize = 1 << 17;
const FEWEST_WAITING: usize = 1024;
/// How often to look whether the reading thread has caught up.
const LOOK_AGAIN: Span = Span(100_000);
/// The most operations that cannot be sent which one round of the worker's loop counts.
const MOST_FAILURES_AT_ONCE: usize = 1024;

#[derive(Default)]
pub struct Playback {
    /// Its place among the group's workers.
    worker: usize,
    /// `None` once it has closed.
    feed: Option<Feed>,
    chunk: Chunk,
    /// The next command of the chunk, and where its bytes begin.
    next: (usize, usize),
    pass: Pass,
    is_paced: bool,
    /// When to ask the feed again, if it had nothing.
    retry_at: Instant,
    pub lines: Lines,
    /// Whether the reading thread is behind a closed loop, and the connections that wait for it to make up their batch.
    is_starved: bool,
    held: BTreeSet<usize>,
    pub failure: Option<String>,
    /// If the reading stopped before the end: when the last operation that was read is due, and what follows it.
    unread: Option<(Span, Unread)>,
    /// For a warm-up: the number after that of the latest operation taken, and the numbers of those that still waited at its end.
    reached: u64,
    left_over: Vec<u64>,
    latest_due: Span,
    commands: u64,
    unblocked: u64,
    replaced_scripts: u64,
    /// By their kind, the reason, and for those that count as errors their operation's key pattern.
    skipped: BTreeMap<(u16, SkipReason, Option<u16>), u64>,
}

/// How many of the recording's commands an operation stands for. The MULTI and EXEC around a script's calls are ours.
#[inline(always)]
fn recorded_commands(head: &Encoded) -> u64 {
    u64::from(head.steps) + u64::from(head.replaced_scripts)
        - 2 * u64::from(head.form == Form::ScriptCalls)
}

impl Playback {
    pub fn new(player: &Player, worker: usize, pass: Pass, is_paced: bool) -> Playback {
        Playback {
            worker,
            feed: player.take_feed(worker),
            pass,
            is_paced,
            ..Playback::default()
        }
    }

    /// Whether everything has been sent that will ever come.
    #[inline]
    pub fn is_spent(&self) -> bool {
        self.feed.is_none()
            && self.next.0 == self.chunk.commands.len()
            && self.lines.commands() == 0
    }

    /// In a closed loop, little is taken ahead, so that the clients stay in step.
    #[inline]
    pub fn is_full(&self, concurrency: u64) -> bool {
        let most = if self.is_paced {
            MOST_WAITING_WHEN_PACED
        } else {
            (2 * concurrency as usize).clamp(FEWEST_WAITING, MOST_WAITING_WHEN_PACED)
        };
        self.lines.commands() >= most || self.lines.bytes() >= MOST_WAITING_BYTES
    }

    #[inline]
    pub fn next_due(&self) -> Instant {
        match self.chunk.commands.get(self.next.0) {
            Some(command) => self.pass.start + command.due,
            None if self.feed.is_none() => Instant::NEVER,
            None => self.retry_at,
        }
    }

    /// The next operation, if it is due, with the bytes from its start. `may_wait` lets it wait for the feed.
    #[inline(always)]
    fn peek(&mut self, now: Instant, may_wait: bool) -> Option<(&Encoded, &[u8])> {
        loop {
            match self
                .chunk
                .commands
                .get(self.next.0)
                .map(|next| (next.due, next.fate, next.kind))
            {
                Some((due, ..)) if self.pass.start + due > now => return None,
                Some((due, Fate::Skipped(reason), kind)) => {
                    self.latest_due = due;
                    *self.skipped.entry((kind, reason, None)).or_default() += 1;
                    self.next.0 += 1;
                }
                Some(_) => {
                    return Some((
                        &self.chunk.commands[self.next.0],
                        &self.chunk.bytes[self.next.1..],
                    ));
                }
                None if self.refill(now, may_wait) => {}
                None => return None,
            }
        }
    }

    fn refill(&mut self, now: Instant, may_wait: bool) -> bool {
        let Some(feed) = self
            .feed
            .as_ref()
            .filter(|_| self.pass.start + self.chunk.until <= now + Span::millis(20))
        else {
            self.retry_at = self.pass.start + self.chunk.until - Span::millis(20);
            return false;
        };
        match if may_wait {
            feed.chunks.recv().map_err(TryRecvError::from)
        } else {
            feed.chunks.try_recv()
        } {
            Ok(Ok(chunk)) => {
                self.unread = chunk
                    .unread
                    .map(|unread| (chunk.until, unread))
                    .or(self.unread);
                (self.chunk, self.next) = (chunk, (0, 0));
                return true;
            }
            Ok(Err(cause)) => (self.feed, self.failure) = (None, Some(cause)),
            Err(TryRecvError::Disconnected) => self.feed = None,
            Err(TryRecvError::Empty) => self.retry_at = now + LOOK_AGAIN,
        }
        false
    }

    /// Puts each operation that is due in line for the connection that `place` gives, while there is room.
    /// Returns the operations that cannot be sent.
    #[inline]
    pub fn deal(
        &mut self,
        now: Instant,
        concurrency: u64,
        mut place: impl FnMut(&Encoded, &[u8]) -> usize,
    ) -> Vec<Unsendable> {
        let mut failures = Vec::new();
        while !self.is_full(concurrency)
            && failures.len() < MOST_FAILURES_AT_ONCE
            && let Some((first, bytes)) = self.peek(now, false)
        {
            if let Fate::Fails(reason) = first.fate {
                failures.push(self.take_failure(reason, now));
                continue;
            }
            let connection = place(first, bytes);
            let (commands, bytes) = self.take();
            self.lines.push(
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
        let head = self.chunk.commands[self.next.0];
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

    /// Whether a connection with this much room is to wait for a full batch, as it would with any other source.
    #[inline]
    pub fn holds(&mut self, connection: usize, room: u64) -> bool {
        let holds = self.is_starved && (self.lines.commands_for(connection) as u64) < room;
        if holds {
            self.held.insert(connection);
        }
        holds
    }

    /// Once nothing more can come for now, those that were held send what they have.
    pub fn release(&mut self) -> BTreeSet<usize> {
        match self.is_starved {
            true => BTreeSet::new(),
            false => std::mem::take(&mut self.held),
        }
    }

    /// Moves past the operation that `peek` gave. Returns the places of its commands and bytes in the chunk.
    #[inline(always)]
    fn take(&mut self) -> (Range<usize>, Range<usize>) {
        let (first, start) = self.next;
        let head = &self.chunk.commands[first];
        let commands = first..first + head.steps as usize;
        let length = match head.steps {
            1 => head.bytes as usize,
            _ => self.chunk.commands[commands.clone()]
                .iter()
                .map(|command| command.bytes as usize)
                .sum(),
        };
        self.next = (commands.end, start + length);
        (self.latest_due, self.reached) = (head.due, head.number + 1);
        self.commands += recorded_commands(head);
        self.unblocked += u64::from(head.form == Form::Unblocked);
        self.replaced_scripts += u64::from(head.replaced_scripts);
        (commands, start..start + length)
    }

    /// Gives up what waits for these connections. `is_skipped` if the run goes on.
    pub fn drop_lines(&mut self, connections: Range<usize>, is_skipped: bool, meter: &mut Meter) {
        for connection in connections {
            for Recorded { commands, .. } in self.lines.take_all(connection) {
                self.left_over
                    .extend((self.pass.is_warmup && !is_skipped).then_some(commands[0].number));
                // In a closed loop nothing is due until it is sent.
                if is_skipped || self.is_paced {
                    meter.unsent(self.pass.start + commands[0].due, is_skipped);
                } else {
                    self.uncount(&commands[0]);
                }
            }
        }
    }

    /// Ends the pass, which stopped sending at `until`. That may take a while, so no reply must be awaited.
    pub fn close(&mut self, until: Instant, context: &GroupContext, meter: &mut Meter) {
        match &context.player {
            Some(player) if self.pass.is_warmup => {
                player.note_warmed_up(self.worker, self.reached, &self.left_over)
            }
            _ if self.is_paced => self.count_unread(until, &context.run.grid, meter),
            _ => {}
        }
        // This lets the reading thread go.
        (self.feed, self.chunk, self.next) = (None, Chunk::default(), (0, 0));
    }

    /// Counts what fell due and was never taken from the recording.
    fn count_unread(&mut self, until: Instant, grid: &Grid, meter: &mut Meter) {
        let pass = self.pass;
        self.feed.iter().for_each(Feed::wind_up);
        while let Some((first, _)) = self.peek(until, true) {
            meter.unsent(pass.start + first.due, false);
            self.take();
        }
        if let Some((read_until, unread)) =
            self.unread.filter(|(_, unread)| unread.per_second > 0.0)
        {
            let mut pacer = Pacer::new(
                unread.per_second,
                Arrivals::Constant,
                Part::WHOLE,
                Places::ALL,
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
        }
    }
}
