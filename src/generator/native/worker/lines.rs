//! The recorded commands that wait for each connection.
//!
//! A client's operations always wait for the same connection to a node, which keeps their order.

use std::collections::VecDeque;

use crate::traffic::feed::Encoded;

/// A connection keeps no more space than this while nothing waits for it.
const KEPT_BYTES: usize = 64 << 10;

#[derive(Default)]
struct Line {
    /// Each with how often it comes in a row, which keeps a deep pipeline's lines in the cache.
    commands: VecDeque<(Encoded, usize)>,
    count: usize,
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
pub struct Lines {
    all: Vec<Line>,
    commands: usize,
    bytes: usize,
}

impl Lines {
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
            self.all.resize_with(connection + 1, Line::default);
        }
        let line = &mut self.all[connection];
        for command in commands {
            match line.commands.back_mut() {
                Some((last, times)) if last == command => *times += 1,
                _ => line.commands.push_back((*command, 1)),
            }
        }
        line.bytes.extend_from_slice(bytes);
        line.count += commands.len();
        self.commands += commands.len();
        self.bytes += bytes.len();
    }

    #[inline]
    pub fn commands_for(&self, connection: usize) -> usize {
        self.all.get(connection).map_or(0, |line| line.count)
    }

    #[inline]
    pub fn first(&self, connection: usize) -> Option<Encoded> {
        Some(self.all.get(connection)?.commands.front()?.0)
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
        let waiting = &mut self.all[connection].commands;
        let likeness = |command: &Encoded| {
            (
                command.operation,
                command.pattern,
                command.database,
                command.due,
                command.asked,
            )
        };
        let (first, mut count, mut bytes) = (likeness(&waiting[0].0), 0, 0);
        while count < most as usize
            && bytes < most_bytes
            && let Some((command, times)) = waiting
                .front_mut()
                .filter(|(command, _)| likeness(command) == first)
        {
            let length = command.bytes as usize;
            let taken = match *times {
                1 => 1,
                times => times
                    .min(most as usize - count)
                    .min((most_bytes - bytes).div_ceil(length)),
            };
            *times -= taken;
            (count, bytes) = (count + taken, bytes + taken * length);
            waiting.pop_front_if(|(_, times)| *times == 0);
        }
        self.take_bytes(connection, count, bytes, out);
        count as u64
    }

    pub fn take_whole(&mut self, connection: usize) -> Option<Recorded> {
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
        let (length, mut bytes) = (
            commands.iter().map(|command| command.bytes as usize).sum(),
            Vec::new(),
        );
        self.take_bytes(connection, steps, length, &mut bytes);
        Some(Recorded { commands, bytes })
    }

    pub fn take_all(&mut self, connection: usize) -> Vec<Recorded> {
        std::iter::from_fn(|| self.take_whole(connection)).collect()
    }

    /// Follows the removal of this many commands.
    #[inline]
    fn take_bytes(&mut self, connection: usize, commands: usize, bytes: usize, out: &mut Vec<u8>) {
        let line = &mut self.all[connection];
        out.extend_from_slice(&line.bytes[line.sent..line.sent + bytes]);
        line.sent += bytes;
        line.count -= commands;
        self.commands -= commands;
        self.bytes -= bytes;
        if line.commands.is_empty() && line.bytes.capacity() > KEPT_BYTES {
            *line = Line::default();
        } else if line.sent >= line.bytes.len() - line.sent {
            line.bytes.drain(..std::mem::take(&mut line.sent));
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
        let mut lines = Lines::default();
        for text in ["a", "b", "c", "dd"] {
            lines.push(2, &[command(0, text.len() as u32, 1)], text.as_bytes());
        }
        lines.push(
            2,
            &[command(1, 1, 3), command(2, 1, 3), command(2, 1, 3)],
            b"xyz",
        );
        let mut out = Vec::new();
        assert_eq!(
            (lines.take_alike(2, 2, 100, &mut out), &out[..]),
            (2, &b"ab"[..])
        );
        assert_eq!(
            (lines.take_alike(2, 9, 100, &mut out), &out[..]),
            (2, &b"abcdd"[..])
        );
        let whole = lines.take_whole(2).unwrap();
        assert_eq!((whole.commands.len(), &whole.bytes[..]), (3, &b"xyz"[..]));
        assert_eq!(
            (lines.commands(), lines.bytes(), lines.first(2)),
            (0, 0, None)
        );
    }
}
