//! The recorded commands that wait for each connection.
//!
//! A client's operations always wait for the same connection to a node, which keeps their order.

use std::collections::VecDeque;

use super::super::execution::RecordedOperation;
use crate::plan::Span;
use crate::traffic::feed::Encoded;

/// A connection keeps no more space than this while nothing waits for it.
const KEPT_BYTES: usize = 64 << 10;

#[derive(Default)]
struct ConnectionQueue {
    /// Each command comes with how often it repeats in a row, which keeps a deep pipeline's queue in the cache.
    commands: VecDeque<(Encoded, usize)>,
    /// How many commands wait, counting the repeats.
    count: usize,
    bytes: Vec<u8>,
    /// How many of the bytes were already taken.
    sent: usize,
}

#[derive(Default)]
pub struct RecordedQueues {
    all: Vec<ConnectionQueue>,
    commands: usize,
    bytes: usize,
}

impl RecordedQueues {
    #[inline]
    pub fn commands(&self) -> usize {
        self.commands
    }

    #[inline]
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    #[inline(always)]
    pub fn push(&mut self, connection: usize, commands: &[Encoded], bytes: &[u8]) {
        if self.all.len() <= connection {
            self.all
                .resize_with(connection + 1, ConnectionQueue::default);
        }
        let queue = &mut self.all[connection];
        for command in commands {
            match queue.commands.back_mut() {
                Some((last, times)) if last == command => *times += 1,
                _ => queue.commands.push_back((*command, 1)),
            }
        }
        queue.bytes.extend_from_slice(bytes);
        queue.count += commands.len();
        self.commands += commands.len();
        self.bytes += bytes.len();
    }

    #[inline]
    pub fn commands_for(&self, connection: usize) -> usize {
        self.all.get(connection).map_or(0, |queue| queue.count)
    }

    #[inline]
    pub fn first(&self, connection: usize) -> Option<Encoded> {
        Some(self.all.get(connection)?.commands.front()?.0)
    }

    pub fn oldest_due(&self) -> Span {
        let firsts = self.all.iter().filter_map(|queue| queue.commands.front());
        firsts
            .map(|(command, _)| command.due)
            .min()
            .unwrap_or(Span::FOREVER)
    }

    /// Takes up to `most` single commands that are counted and timed as the first one is. Returns how many.
    #[inline]
    pub fn take_alike(
        &mut self,
        connection: usize,
        most: u64,
        most_bytes: usize,
        out: &mut Vec<u8>,
    ) -> u64 {
        let waiting = &mut self.all[connection].commands;
        let likeness = |command: &Encoded| {
            (
                command.operation,
                command.pattern,
                command.database,
                command.due,
                command.asked,
                command.refills,
            )
        };
        let first = likeness(&waiting[0].0);
        let mut count = 0;
        let mut bytes = 0;
        while count < most as usize
            && bytes < most_bytes
            && let Some((command, times)) = waiting.front_mut()
            && likeness(command) == first
        {
            let length = command.bytes as usize;
            let taken = match *times {
                1 => 1,
                times => times
                    .min(most as usize - count)
                    .min((most_bytes - bytes).div_ceil(length)),
            };
            *times -= taken;
            count += taken;
            bytes += taken * length;
            waiting.pop_front_if(|(_, times)| *times == 0);
        }
        self.take_bytes(connection, count, bytes, out);
        count as u64
    }

    pub fn take_operation(&mut self, connection: usize) -> Option<RecordedOperation> {
        let steps = self.first(connection)?.steps as usize;
        let waiting = &mut self.all[connection].commands;
        let next = || {
            let (command, times) = waiting.front_mut()?;
            let command = *command;
            *times -= 1;
            waiting.pop_front_if(|(_, times)| *times == 0);
            Some(command)
        };
        let commands: Vec<_> = std::iter::from_fn(next).take(steps).collect();
        let length = commands.iter().map(|command| command.bytes as usize).sum();
        let mut bytes = Vec::new();
        self.take_bytes(connection, steps, length, &mut bytes);
        Some(RecordedOperation { commands, bytes })
    }

    pub fn take_all(&mut self, connection: usize) -> Vec<RecordedOperation> {
        std::iter::from_fn(|| self.take_operation(connection)).collect()
    }

    /// Moves the bytes of commands that were just taken off the queue to `out`, and updates the counts.
    #[inline]
    fn take_bytes(&mut self, connection: usize, commands: usize, bytes: usize, out: &mut Vec<u8>) {
        let queue = &mut self.all[connection];
        out.extend_from_slice(&queue.bytes[queue.sent..queue.sent + bytes]);
        queue.sent += bytes;
        queue.count -= commands;
        self.commands -= commands;
        self.bytes -= bytes;
        if queue.commands.is_empty() && queue.bytes.capacity() > KEPT_BYTES {
            *queue = ConnectionQueue::default();
        } else if queue.sent >= queue.bytes.len() - queue.sent {
            queue.bytes.drain(..std::mem::take(&mut queue.sent));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn commands_leave_in_their_order_however_they_were_counted_together() {
        let command = |operation, bytes, steps| Encoded {
            operation,
            bytes,
            steps,
            ..Encoded::default()
        };
        let mut queues = RecordedQueues::default();
        for text in ["a", "b", "c", "dd"] {
            queues.push(2, &[command(0, text.len() as u32, 1)], text.as_bytes());
        }
        queues.push(
            2,
            &[command(1, 1, 3), command(2, 1, 3), command(2, 1, 3)],
            b"xyz",
        );
        let mut out = Vec::new();
        assert_eq!(
            (queues.take_alike(2, 2, 100, &mut out), &out[..]),
            (2, &b"ab"[..])
        );
        assert_eq!(
            (queues.take_alike(2, 9, 100, &mut out), &out[..]),
            (2, &b"abcdd"[..])
        );
        let operation = queues.take_operation(2).unwrap();
        assert_eq!(
            (operation.commands.len(), &operation.bytes[..]),
            (3, &b"xyz"[..])
        );
        assert_eq!(
            (queues.commands(), queues.bytes(), queues.first(2)),
            (0, 0, None)
        );
    }
}
