//! The recorded commands that wait for each connection.
//!
//! A client's operations always wait for the same connection to a node, which keeps their order.

use super::super::command_queue::CommandQueue;
use super::super::execution::RecordedOperation;
use crate::plan::Span;
use crate::traffic::feed::Encoded;

#[derive(Default)]
pub struct RecordedQueues {
    all: Vec<CommandQueue>,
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
            self.all.resize_with(connection + 1, CommandQueue::default);
        }
        self.all[connection].push(commands, bytes);
        self.commands += commands.len();
        self.bytes += bytes.len();
    }

    #[inline]
    pub fn commands_for(&self, connection: usize) -> usize {
        self.all.get(connection).map_or(0, CommandQueue::len)
    }

    #[inline]
    pub fn first(&self, connection: usize) -> Option<Encoded> {
        self.all.get(connection)?.first().copied()
    }

    pub fn oldest_due(&self) -> Span {
        let firsts = self.all.iter().filter_map(CommandQueue::first);
        firsts
            .map(|command| command.due)
            .min()
            .unwrap_or(Span::FOREVER)
    }

    /// Does what [`CommandQueue::take_alike`] does, with this connection's queue.
    #[inline]
    pub fn take_alike(
        &mut self,
        connection: usize,
        most: u64,
        most_bytes: usize,
        out: &mut Vec<u8>,
        kept: Option<&mut CommandQueue>,
    ) -> u64 {
        let before = out.len();
        let count = self.all[connection].take_alike(most as usize, most_bytes, out, kept);
        self.commands -= count;
        self.bytes -= out.len() - before;
        count as u64
    }

    pub fn take_operation(&mut self, connection: usize) -> Option<RecordedOperation> {
        let operation = self.all.get_mut(connection)?.take_operation()?;
        self.commands -= operation.commands.len();
        self.bytes -= operation.bytes.len();
        Some(operation)
    }

    pub fn take_all(&mut self, connection: usize) -> Vec<RecordedOperation> {
        std::iter::from_fn(|| self.take_operation(connection)).collect()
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
            (queues.take_alike(2, 2, 100, &mut out, None), &out[..]),
            (2, &b"ab"[..])
        );
        assert_eq!(
            (queues.take_alike(2, 9, 100, &mut out, None), &out[..]),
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
