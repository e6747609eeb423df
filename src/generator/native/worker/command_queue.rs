//! Recorded commands and their bytes, in the order in which one connection sends them.

use std::collections::VecDeque;

use super::execution::RecordedOperation;
use crate::traffic::feed::Encoded;

/// A queue keeps no more space than this while it is empty.
const KEPT_BYTES: usize = 64 << 10;

#[derive(Default)]
pub struct CommandQueue {
    /// Each command comes with how often it repeats in a row, which keeps a deep pipeline's queue in the cache.
    commands: VecDeque<(Encoded, usize)>,
    /// How many commands the queue holds, counting the repeats.
    count: usize,
    bytes: Vec<u8>,
    /// How many of the bytes were already taken.
    taken: usize,
}

impl CommandQueue {
    #[inline]
    pub fn len(&self) -> usize {
        self.count
    }

    #[inline]
    pub fn first(&self) -> Option<&Encoded> {
        self.commands.front().map(|(command, _)| command)
    }

    #[inline(always)]
    pub fn push(&mut self, commands: &[Encoded], bytes: &[u8]) {
        for command in commands {
            self.push_repeats(command, 1);
        }
        self.bytes.extend_from_slice(bytes);
    }

    #[inline(always)]
    fn push_repeats(&mut self, command: &Encoded, times: usize) {
        match self.commands.back_mut() {
            Some((last, repeats)) if last == command => *repeats += times,
            _ => self.commands.push_back((*command, times)),
        }
        self.count += times;
    }

    /// Moves up to `most` single commands that are counted and timed as the first one is to `out`, and copies them to
    /// `kept`. Returns how many they were.
    #[inline]
    pub fn take_alike(
        &mut self,
        most: usize,
        most_bytes: usize,
        out: &mut Vec<u8>,
        mut kept: Option<&mut CommandQueue>,
    ) -> usize {
        let likeness = |command: &Encoded| {
            (
                command.operation,
                command.pattern,
                command.database,
                command.due,
                command.steps,
                command.asked,
                command.refills,
            )
        };
        let first = likeness(&self.commands[0].0);
        let mut count = 0;
        let mut bytes = 0;
        while count < most
            && bytes < most_bytes
            && let Some((command, times)) = self.commands.front_mut()
            && likeness(command) == first
        {
            let length = command.bytes as usize;
            let taken = match *times {
                1 => 1,
                times => times
                    .min(most - count)
                    .min((most_bytes - bytes).div_ceil(length)),
            };
            if let Some(kept) = &mut kept {
                kept.push_repeats(command, taken);
            }
            *times -= taken;
            count += taken;
            bytes += taken * length;
            self.commands.pop_front_if(|(_, times)| *times == 0);
        }
        out.extend_from_slice(self.next_bytes(bytes));
        if let Some(kept) = kept {
            kept.bytes.extend_from_slice(self.next_bytes(bytes));
        }
        self.release(count, bytes);
        count
    }

    pub fn take_operation(&mut self) -> Option<RecordedOperation> {
        let repeats = self.commands.iter();
        let commands: Vec<_> = repeats
            .flat_map(|&(command, times)| std::iter::repeat_n(command, times))
            .take(self.first()?.steps as usize)
            .collect();
        let length = commands.iter().map(|command| command.bytes as usize).sum();
        let bytes = self.next_bytes(length).to_vec();
        self.discard(commands.len());
        Some(RecordedOperation { commands, bytes })
    }

    /// Drops the first `count` commands.
    #[inline]
    pub fn discard(&mut self, count: usize) {
        let mut left = count;
        let mut bytes = 0;
        while left > 0
            && let Some((command, times)) = self.commands.front_mut()
        {
            let taken = left.min(*times);
            *times -= taken;
            left -= taken;
            bytes += taken * command.bytes as usize;
            self.commands.pop_front_if(|(_, times)| *times == 0);
        }
        self.release(count, bytes);
    }

    #[inline]
    fn next_bytes(&self, length: usize) -> &[u8] {
        &self.bytes[self.taken..][..length]
    }

    /// Gives up the bytes of commands that were just taken off the queue.
    #[inline]
    fn release(&mut self, commands: usize, bytes: usize) {
        self.count -= commands;
        self.taken += bytes;
        if self.count == 0 && self.bytes.capacity() > KEPT_BYTES {
            *self = CommandQueue::default();
        } else if self.taken >= self.bytes.len() - self.taken {
            self.bytes.drain(..std::mem::take(&mut self.taken));
        }
    }
}
