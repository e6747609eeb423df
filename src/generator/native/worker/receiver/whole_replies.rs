//! Records replies that have arrived whole and need no decoding, many at a time.

use super::super::links::Awaited;
use super::Receiver;
use super::batches::BatchReplies;
use super::deliveries::Notification;
use crate::generator::meter::{Attempt, Batch, RoundTrip};
use crate::results::ErrorKind;
use crate::system::clock::Instant;

impl Receiver<'_> {
    /// Handles the replies at the start of `bytes`, up to one that must be read by itself. Returns how many bytes they
    /// were.
    #[inline]
    pub(super) fn take_whole_replies(&mut self, id: usize, bytes: &[u8], now: Instant) -> usize {
        if self.links.settings.decodes_all_replies {
            return 0;
        }
        let mut rest = bytes;
        while !rest.is_empty()
            && let Some(Awaited::Batch(batch)) = self.links.connections[id].awaited()
        {
            let (answered, used) = self.take_successes(id, batch, rest, now);
            rest = &rest[used..];
            if answered < batch.count {
                match self.take_errors(id, rest, now) {
                    Some(used) => rest = &rest[used..],
                    None => break,
                }
            }
        }
        if self.links.settings.is_subscriber && self.links.connections[id].awaited().is_none() {
            rest = &rest[self.take_messages(id, rest, now)..];
        }
        bytes.len() - rest.len()
    }

    /// Records the first operations of the connection's oldest batch that `bytes` answer with success. Returns their
    /// number, and the bytes of their replies.
    #[inline]
    fn take_successes(
        &mut self,
        id: usize,
        batch: Batch,
        bytes: &[u8],
        now: Instant,
    ) -> (u64, usize) {
        let connection = &mut self.links.connections[id];
        let replies = BatchReplies {
            program: &self.links.context.program,
            connection,
            batch: &batch,
            bytes,
        };
        let successes = replies.count_successes(&mut self.state.successes);
        if successes.count > 0 {
            connection
                .reader
                .note_sizes(successes.skipped_values, successes.skipped_bytes);
            self.record_successes(id, batch, successes.count, now);
        }
        (successes.count, successes.bytes as usize)
    }

    /// Records the successes that were counted, which are the first `count` operations of the connection's oldest batch.
    #[inline]
    pub(super) fn record_successes(&mut self, id: usize, batch: Batch, count: u64, now: Instant) {
        if self.links.settings.hands_over {
            self.note_handovers(id, batch, count);
        }
        let connection = &mut self.links.connections[id];
        let node = connection.node;
        let trip = RoundTrip {
            sent: connection.flights.pop_answered(count),
            read: now,
            unread: self.unread,
        };
        self.links.note_reply(id, true, self.meter, now);
        while let Some((operation, successes)) = self.state.successes.pop() {
            let count = successes.count;
            for step in self.links.context.program.operations[operation]
                .steps
                .clone()
            {
                self.meter.replied(step, count, now);
            }
            self.meter.recorder.verified += successes.verified;
            self.meter
                .received(operation, batch.ticket, successes.bytes);
            let found = (successes.hits, successes.misses);
            self.meter.succeeded(
                node,
                Batch {
                    operation,
                    count,
                    ..batch
                },
                found,
                trip,
            );
        }
        self.links.release(id, count, self.unread, now);
    }

    /// Counts the messages and timestamps that the server took from the first `count` operations of a batch.
    fn note_handovers(&mut self, id: usize, batch: Batch, count: u64) {
        let program = &self.links.context.program;
        let flights = &self.links.connections[id].flights;
        let mut from = 0;
        for index in 0.. {
            let stretch = flights.stretch_in(&batch, index);
            let to = count.min(from + stretch.count);
            let steps = program.steps(&program.operations[stretch.operation]);
            for _ in steps.iter().filter(|step| step.hands_over) {
                let ticket = |index: usize| flights.ticket_in(&batch, index as u64);
                self.meter
                    .handed_over((from as usize..to as usize).map(ticket));
            }
            if to == count {
                break;
            }
            from = to;
        }
    }

    /// Counts the errors that answer the next single commands of a batch, if they are the same and lead to no retry.
    /// Returns how many bytes they were.
    fn take_errors(&mut self, id: usize, bytes: &[u8], now: Instant) -> Option<usize> {
        let connection = &self.links.connections[id];
        let (whole, text) = connection.reader.scanner().whole_error(bytes)?;
        let Awaited::Batch(batch) = connection.awaited()? else {
            return None;
        };
        let steps = self.links.context.program.operations[batch.operation]
            .steps
            .clone();
        let kind = ErrorKind::of_reply(text);
        if steps.len() > 1 || self.links.may_retry(steps.start, &kind, text) {
            return None;
        }
        let node = connection.node;
        let count = whole.count_alike(bytes, connection.flights.stretch_in(&batch, 0).count);
        let used = whole.length * count as usize;
        let sent = self.links.connections[id].flights.pop_answered(count);
        let serves = self.links.note_error(id, &kind);
        self.meter
            .received(batch.operation, batch.ticket, used as u64);
        self.note_replies(id, steps.start, count, serves, now);
        let attempt = Attempt::of(Batch { count, ..batch }, sent);
        let ending = self
            .links
            .fail_operations(node, attempt, &kind, text, self.meter);
        self.note_ending(ending);
        self.links.release(id, count, self.unread, now);
        Some(used)
    }

    /// Times the published messages at the start of `bytes`. Returns how many bytes they were.
    fn take_messages(&mut self, id: usize, bytes: &[u8], now: Instant) -> usize {
        let scanner = self.links.connections[id].reader.scanner();
        let mut rest = bytes;
        while let Some(whole) = scanner.whole_reply(rest)
            && let Some(message) = Notification::message_in(&whole.reply, &rest[..whole.length])
        {
            let count = whole.count_alike(rest, u64::MAX);
            self.state.deliveries.take(
                &message,
                count,
                self.links.context.program.run_id,
                self.pass.current().is_warmup,
                now - self.unread,
                &mut self.meter.recorder,
            );
            rest = &rest[whole.length * count as usize..];
        }
        bytes.len() - rest.len()
    }
}
