//! Keeps track of the requests that one connection has sent and that await replies. Each entry is called a flight.

use std::collections::VecDeque;

use super::super::command_queue::CommandQueue;
use super::super::execution::RecordedOperation;
use crate::generator::meter::Batch;
use crate::system::clock::Instant;
use crate::traffic::feed::Encoded;
use crate::workload::{Lineup, Stretch, Ticket};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Awaited {
    Batch(Batch),
    /// A reply for the oldest execution. The execution moves on after the last of the steps that were sent together.
    Step {
        command: usize,
        is_last: bool,
    },
    /// A reply that does not matter, as to ASKING.
    Ignored,
    Greeting,
}

/// What is kept of each operation in a batch, so that it can be counted, verified or sent again.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Kept {
    /// Nothing is needed, since the operations are of one kind and their tickets are consecutive.
    Nothing,
    /// The operations are in [`Flights::stretches`], and their tickets in [`Flights::tickets`].
    Lineup,
    /// Each operation's recorded command is in [`Flights::commands`].
    Commands,
}

#[derive(Debug, Clone, Copy)]
pub struct Flight {
    pub awaited: Awaited,
    pub sent: Instant,
    kept: Kept,
}

#[derive(Default)]
pub struct Flights {
    queue: VecDeque<Flight>,
    stretches: VecDeque<Stretch>,
    tickets: VecDeque<Ticket>,
    /// The recorded commands of the batches that were added by [`push_recorded`](Self::push_recorded).
    pub commands: CommandQueue,
}

impl Flights {
    #[inline]
    pub fn oldest(&self) -> Option<&Flight> {
        self.queue.front()
    }

    #[inline]
    pub fn push(&mut self, awaited: Awaited, sent: Instant) {
        self.push_keeping(awaited, Kept::Nothing, sent);
    }

    /// Adds a batch, and keeps the operations and tickets of its lineup.
    #[inline]
    pub fn push_lineup(&mut self, batch: Batch, lineup: &Lineup, sent: Instant) {
        self.stretches.extend(lineup.stretches());
        self.tickets.extend(lineup.tickets());
        self.push_keeping(Awaited::Batch(batch), Kept::Lineup, sent);
    }

    /// Adds a batch whose commands the caller has copied to [`commands`](Self::commands).
    #[inline]
    pub fn push_recorded(&mut self, batch: Batch, sent: Instant) {
        self.push_keeping(Awaited::Batch(batch), Kept::Commands, sent);
    }

    #[inline]
    fn push_keeping(&mut self, awaited: Awaited, kept: Kept, sent: Instant) {
        self.queue.push_back(Flight {
            awaited,
            sent,
            kept,
        });
    }

    /// Puts a flight ahead of all the others.
    pub fn push_oldest(&mut self, awaited: Awaited, sent: Instant) {
        let kept = Kept::Nothing;
        self.queue.push_front(Flight {
            awaited,
            sent,
            kept,
        });
    }

    /// Takes off the oldest flight, which must not be a batch.
    pub fn pop(&mut self) {
        self.queue.pop_front();
    }

    /// The batches in flight, cut into those of one kind of operation, each with its time of sending.
    pub fn batches(&self) -> Vec<(Batch, Instant)> {
        let mut stretches = self.stretches.iter();
        let mut batches = Vec::new();
        for flight in &self.queue {
            let Awaited::Batch(batch) = flight.awaited else {
                continue;
            };
            let mut left = batch.count;
            while left > 0 {
                let kept = (flight.kept == Kept::Lineup).then(|| stretches.next());
                let Stretch { operation, count } =
                    kept.flatten().copied().unwrap_or(batch.as_stretch());
                batches.push((
                    Batch {
                        operation,
                        count,
                        ..batch
                    },
                    flight.sent,
                ));
                left -= count;
            }
        }
        batches
    }

    #[inline]
    fn oldest_keeps(&self, kept: Kept) -> bool {
        self.oldest().is_some_and(|flight| flight.kept == kept)
    }

    /// The stretch with this index in `batch`, which must be the oldest flight and have such a stretch.
    #[inline]
    pub fn stretch_in(&self, batch: &Batch, index: usize) -> Stretch {
        if self.oldest_keeps(Kept::Lineup) {
            self.stretches[index]
        } else {
            batch.as_stretch()
        }
    }

    /// The ticket of the operation at this index in `batch`, which must be the oldest flight.
    #[inline]
    pub fn ticket_in(&self, batch: &Batch, index: u64) -> Ticket {
        if self.oldest_keeps(Kept::Lineup) {
            self.tickets[index as usize]
        } else {
            batch.ticket.plus(index)
        }
    }

    /// The recorded command that the oldest flight begins with, if that is a batch which keeps its commands.
    #[inline]
    pub fn oldest_command(&self) -> Option<&Encoded> {
        self.oldest_keeps(Kept::Commands)
            .then(|| self.commands.first())?
    }

    /// Takes the answered operations off the oldest flight, which must be a batch. Returns their time of sending.
    #[inline]
    pub fn pop_answered(&mut self, count: u64) -> Instant {
        if self.oldest_keeps(Kept::Commands) {
            self.commands.discard(count as usize);
        }
        self.shorten_batch(count).1
    }

    /// Takes one operation off the oldest flight, which must be a batch. Returns it with its time of sending, and
    /// with its recorded command if that was kept.
    pub fn pop_operation(&mut self) -> (Batch, Instant, Option<RecordedOperation>) {
        let is_recorded = self.oldest_keeps(Kept::Commands);
        let recorded = is_recorded.then(|| self.commands.take_operation());
        let (batch, sent) = self.shorten_batch(1);
        (batch, sent, recorded.flatten())
    }

    /// Shortens the oldest batch by `count` operations. Returns the first of them, and their time of sending.
    #[inline]
    fn shorten_batch(&mut self, count: u64) -> (Batch, Instant) {
        let Some(Flight {
            awaited: Awaited::Batch(batch),
            sent,
            kept,
        }) = self.queue.front_mut()
        else {
            unreachable!("the caller saw that a batch is awaited");
        };
        let answered = (Batch { count: 1, ..*batch }, *sent);
        batch.ticket = batch.ticket.plus(count);
        batch.count -= count;
        if *kept == Kept::Lineup {
            self.tickets.drain(..count as usize);
            batch.ticket = self.tickets.front().copied().unwrap_or_default();
            let mut left = count;
            while let Some(stretch) = self.stretches.front_mut() {
                if stretch.count > left {
                    stretch.count -= left;
                    batch.operation = stretch.operation;
                    break;
                }
                left -= stretch.count;
                self.stretches.pop_front();
            }
        }
        if batch.count == 0 {
            self.queue.pop_front();
        }
        answered
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::Span;

    fn batch(operation: usize, first: u64, count: u64) -> Batch {
        Batch {
            operation,
            ticket: Ticket(first),
            count,
            start: Instant::ZERO,
            late: Span::ZERO,
        }
    }

    #[test]
    fn batches_are_answered_in_the_order_of_their_operations() {
        let mut flights = Flights::default();
        flights.push(Awaited::Batch(batch(0, 10, 3)), Instant::ZERO);
        let mut lineup = Lineup::default();
        lineup.push(1, [20, 25].map(Ticket).into_iter());
        lineup.push(2, [31, 32].map(Ticket).into_iter());
        for _ in 0..2 {
            flights.push_lineup(batch(1, 20, 4), &lineup, Instant::ZERO);
        }
        let kinds = flights
            .batches()
            .into_iter()
            .map(|(batch, _)| (batch.operation, batch.count));
        assert_eq!(
            Vec::from_iter(kinds),
            [(0, 3), (1, 2), (2, 2), (1, 2), (2, 2)]
        );

        assert_eq!(flights.ticket_in(&batch(0, 10, 3), 2), Ticket(12));
        for (answered, left) in [
            (2, batch(0, 12, 1)),
            (1, batch(1, 20, 4)),
            (1, batch(1, 25, 3)),
            (2, batch(2, 32, 1)),
            (1, batch(1, 20, 4)),
        ] {
            flights.pop_answered(answered);
            assert_eq!(flights.oldest().unwrap().awaited, Awaited::Batch(left));
        }
        assert_eq!(flights.ticket_in(&batch(1, 20, 4), 2), Ticket(31));
        flights.pop_answered(4);
        assert!(
            flights.oldest().is_none()
                && flights.tickets.is_empty()
                && flights.stretches.is_empty()
        );
    }
}
