//! A worker's share of a recording: what comes next, and what waits for each connection.
//!
//! A client's operations always wait for the same connection to a node, which keeps their order.

use std::collections::{BTreeMap, VecDeque};
use std::sync::mpsc::TryRecvError;

use crate::generator::Pass;
use crate::plan::Span;
use crate::results::replay::{ReplayResult, SkipReason, Skipped};
use crate::system::clock::Instant;
use crate::traffic::Player;
use crate::traffic::feed::{Chunk, Encoded, Feed};

/// What may wait for connections. At recorded times it is large, so that one slow client holds no other back.
const MOST_WAITING_BYTES: usize = 16 << 20;
const MOST_WAITING_WHEN_PACED: usize = 1 << 17;
const FEWEST_WAITING: usize = 1024;
/// How often to look whether the reading thread has caught up.
const LOOK_AGAIN: Span = Span(100_000);
/// A connection keeps no more space than this while nothing waits for it.
const KEPT_BYTES: usize = 64 << 10;

/// What waits for one connection.
#[derive(Default)]
struct Line {
    commands: VecDeque<Encoded>,
    bytes: Vec<u8>,
    sent: usize,
}

/// An operation that holds its own bytes, so that it can be sent again.
#[derive(Debug, Clone)]
pub struct Recorded {
    pub commands: Vec<Encoded>,
    pub bytes: Vec<u8>,
}

#[derive(Default)]
pub struct Playback {
    /// `None` once it has closed.
    feed: Option<Feed>,
    chunk: Chunk,
    /// The next command of the chunk, and where its bytes begin.
    next: (usize, usize),
    start: Instant,
    is_paced: bool,
    /// When to ask the feed again, if it had nothing.
    retry_at: Instant,
    lines: Vec<Line>,
    /// Commands and their bytes, in all lines.
    waiting: (usize, usize),
    pub failure: Option<String>,
    /// The number after that of the latest operation that it took, and the numbers of those that it then gave up.
    pub reached: u64,
    pub dropped: Vec<u64>,
    pub latest_due: Span,
    pub operations: u64,
    commands: u64,
    unblocked: u64,
    skipped: BTreeMap<(u16, SkipReason), u64>,
}

impl Playback {
    pub fn new(feed: Option<Feed>, pass: &Pass, is_paced: bool) -> Playback {
        Playback {
            feed,
            start: pass.start,
            is_paced,
            ..Playback::default()
        }
    }

    /// Whether everything has been sent that will ever come.
    #[inline]
    pub fn is_spent(&self) -> bool {
        self.has_ended() && self.waiting.0 == 0
    }

    #[inline]
    pub fn has_ended(&self) -> bool {
        self.feed.is_none() && self.next.0 == self.chunk.commands.len()
    }

    /// In a closed loop, little is taken ahead, so that the clients stay in step.
    #[inline]
    pub fn is_full(&self, concurrency: u64) -> bool {
        let most = if self.is_paced {
            MOST_WAITING_WHEN_PACED
        } else {
            (2 * concurrency as usize).clamp(FEWEST_WAITING, MOST_WAITING_WHEN_PACED)
        };
        self.waiting.0 >= most || self.waiting.1 >= MOST_WAITING_BYTES
    }

    #[inline]
    pub fn next_due(&self) -> Instant {
        match self.chunk.commands.get(self.next.0) {
            Some(command) => self.start + command.due,
            None if self.feed.is_none() => Instant::NEVER,
            None => self.retry_at,
        }
    }

    /// The next operation, if it is due, with the bytes from its start. `may_wait` lets it wait for the feed.
    #[inline]
    pub fn peek(&mut self, now: Instant, may_wait: bool) -> Option<(&Encoded, &[u8])> {
        loop {
            match self
                .chunk
                .commands
                .get(self.next.0)
                .map(|next| (next.due, next.skipped, next.operation))
            {
                Some((due, ..)) if self.start + due > now => return None,
                Some((_, Some(reason), kind)) => {
                    *self.skipped.entry((kind, reason)).or_default() += 1;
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
            .filter(|_| self.start + self.chunk.until <= now + Span::millis(20))
        else {
            self.retry_at = self.start + self.chunk.until - Span::millis(20);
            return false;
        };
        match if may_wait {
            feed.recv().map_err(TryRecvError::from)
        } else {
            feed.try_recv()
        } {
            Ok(Ok(chunk)) => {
                (self.chunk, self.next) = (chunk, (0, 0));
                return true;
            }
            Ok(Err(cause)) => (self.feed, self.failure) = (None, Some(cause)),
            Err(TryRecvError::Disconnected) => self.feed = None,
            Err(TryRecvError::Empty) => self.retry_at = now + LOOK_AGAIN,
        }
        false
    }

    /// Takes the operation that `peek` gave, and puts it in line for this connection if there is one.
    #[inline]
    pub fn take(&mut self, connection: Option<usize>) {
        let (first, start) = self.next;
        let head = &self.chunk.commands[first];
        let commands = &self.chunk.commands[first..first + head.steps as usize];
        let bytes = &self.chunk.bytes[start
            ..start
                + commands
                    .iter()
                    .map(|command| command.bytes as usize)
                    .sum::<usize>()];
        self.next = (first + commands.len(), start + bytes.len());
        (self.latest_due, self.reached) = (head.due, head.number + 1);
        self.operations += 1;
        self.commands += commands.len() as u64;
        self.unblocked += u64::from(head.was_blocking);
        if let Some(id) = connection {
            if self.lines.len() <= id {
                self.lines.resize_with(id + 1, Line::default);
            }
            let line = &mut self.lines[id];
            commands
                .iter()
                .for_each(|&command| line.commands.push_back(command));
            line.bytes.extend_from_slice(bytes);
            self.waiting = (
                self.waiting.0 + commands.len(),
                self.waiting.1 + bytes.len(),
            );
        }
    }

    #[inline]
    pub fn first_in_line(&self, connection: usize) -> Option<Encoded> {
        self.lines.get(connection)?.commands.front().copied()
    }

    /// Takes up to `most` single commands that are counted and timed as the first in line is. Returns how many.
    #[inline]
    pub fn take_alike(
        &mut self,
        connection: usize,
        most: u64,
        most_bytes: usize,
        out: &mut Vec<u8>,
    ) -> u64 {
        let commands = &self.lines[connection].commands;
        let likeness = |command: &Encoded| {
            (
                command.operation,
                command.pattern,
                command.database,
                command.due,
                command.asked,
            )
        };
        let (first, mut count, mut bytes) = (likeness(&commands[0]), 0, 0);
        for command in commands.iter().take(most as usize) {
            if likeness(command) != first || bytes >= most_bytes {
                break;
            }
            (count, bytes) = (count + 1, bytes + command.bytes as usize);
        }
        self.remove(connection, count, bytes, out);
        count as u64
    }

    pub fn take_whole(&mut self, connection: usize) -> Option<Recorded> {
        let steps = self.first_in_line(connection)?.steps as usize;
        let commands: Vec<_> = self.lines[connection]
            .commands
            .range(..steps)
            .copied()
            .collect();
        let mut bytes = Vec::new();
        self.remove(
            connection,
            steps,
            commands.iter().map(|command| command.bytes as usize).sum(),
            &mut bytes,
        );
        Some(Recorded { commands, bytes })
    }

    #[inline]
    fn remove(&mut self, connection: usize, commands: usize, bytes: usize, out: &mut Vec<u8>) {
        let line = &mut self.lines[connection];
        out.extend_from_slice(&line.bytes[line.sent..line.sent + bytes]);

        line.commands.drain(..commands);
        line.sent += bytes;
        self.waiting = (self.waiting.0 - commands, self.waiting.1 - bytes);
        if line.commands.is_empty() && line.bytes.capacity() > KEPT_BYTES {
            *line = Line::default();
        } else if line.sent >= line.bytes.len() - line.sent {
            line.bytes.drain(..std::mem::take(&mut line.sent));
        }
    }

    /// Puts an operation in another line, as when its node has lost its keys.
    pub fn put_back(&mut self, connection: usize, recorded: Recorded) {
        self.lines
            .resize_with(self.lines.len().max(connection + 1), Line::default);
        self.waiting = (
            self.waiting.0 + recorded.commands.len(),
            self.waiting.1 + recorded.bytes.len(),
        );
        self.lines[connection].commands.extend(recorded.commands);
        self.lines[connection].bytes.extend(recorded.bytes);
    }

    /// Empties a line. Returns when each of its operations was due, or nothing if that was not yet so.
    pub fn drop_line(&mut self, connection: usize, were_due: bool) -> Vec<Instant> {
        let mut dues = Vec::new();
        while let Some(Recorded { commands, .. }) = self.take_whole(connection) {
            self.dropped.extend(
                (self.dropped.len() < 2 * MOST_WAITING_WHEN_PACED).then_some(commands[0].number),
            );
            if were_due {
                dues.push(self.start + commands[0].due);
            } else {
                self.commands -= commands.len() as u64;
                self.unblocked -= u64::from(commands[0].was_blocking);
            }
        }

        dues
    }

    /// Lets the reading thread go.
    pub fn close(&mut self) {
        (self.feed, self.chunk, self.next) = (None, Chunk::default(), (0, 0));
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
        let skipped = self.skipped.values().sum();
        ReplayResult {
            commands: self.commands + skipped,
            skipped,
            reasons: self
                .skipped
                .iter()
                .map(|(&(kind, reason), &count)| Skipped {
                    command: title(kind),
                    reason,
                    count,
                })
                .collect(),
            unblocked: self.unblocked,
            scheduled_seconds: self.is_paced.then(|| self.latest_due.as_seconds()),
            patterns: Vec::new(),
        }
    }
}
