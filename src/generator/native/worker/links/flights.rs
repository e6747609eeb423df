//! What awaits a reply on one connection, oldest first.

use std::collections::VecDeque;

use super::super::command_queue::CommandQueue;
use super::super::execution::RecordedOperation;
use crate::generator::meter::Batch;
use crate::system::clock::Instant;
use crate::traffic::feed::Encoded;
use crate::workload::Ticket;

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

/// What is kept of each operation in a batch, so that it can be verified or sent again.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Kept {
    /// Nothing is needed, since the tickets are consecutive.
    Nothing,
    /// Each operation's ticket is in [`Flights::tickets`].
    Tickets,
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
    pub tickets: VecDeque<Ticket>,
    pub commands: CommandQueue,
}

impl Flights {
    #[inline]
    pub fn oldest(&self) -> Option<&Flight> {
        self.queue.front()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Flight> {
        self.queue.iter()
    }

    #[inline]
    pub fn push(&mut self, awaited: Awaited, sent: Instant) {
        let kept = Kept::Nothing;
        self.queue.push_back(Flight {
            awaited,
            sent,
            kept,
        });
    }

    /// Adds a batch, of which the caller has already stored what is `kept`.
    #[inline]
    pub fn push_batch(&mut self, batch: Batch, kept: Kept, sent: Instant) {
        let awaited = Awaited::Batch(batch);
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

    pub fn pop(&mut self) {
        self.queue.pop_front();
    }

    #[inline]
    fn oldest_keeps(&self, kept: Kept) -> bool {
        self.oldest().is_some_and(|flight| flight.kept == kept)
    }

    /// The ticket of the operation at this index in `batch`, which must be the oldest flight.
    #[inline]
    pub fn ticket_in(&self, batch: &Batch, index: u64) -> Ticket {
        if self.oldest_keeps(Kept::Tickets) {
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

    /// Takes the answered operations off the oldest flight, which must be a batch. Returns them and their time of sending.
    #[inline]
    pub fn pop_batch(&mut self, count: u64) -> (Batch, Instant) {
        if self.oldest_keeps(Kept::Commands) {
            self.commands.discard(count as usize);
        }
        self.shorten_batch(count)
    }

    /// Takes one operation off the oldest flight, as [`pop_batch`](Self::pop_batch) does, with its recorded command if
    /// that was kept.
    pub fn pop_operation(&mut self) -> (Batch, Instant, Option<RecordedOperation>) {
        let is_recorded = self.oldest_keeps(Kept::Commands);
        let recorded = is_recorded.then(|| self.commands.take_operation());
        let (batch, sent) = self.shorten_batch(1);
        (batch, sent, recorded.flatten())
    }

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
        let answered = (Batch { count, ..*batch }, *sent);
        batch.ticket = batch.ticket.plus(count);
        batch.count -= count;
        if *kept == Kept::Tickets {
            self.tickets.drain(..count as usize);
            batch.ticket = self.tickets.front().copied().unwrap_or_default();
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

    fn batch(first: u64, count: u64) -> Batch {
        Batch {
            operation: 0,
            ticket: Ticket(first),
            count,
            start: Instant::ZERO,
            late: Span::ZERO,
        }
    }

    #[test]
    fn batches_are_answered_in_the_order_of_their_tickets() {
        let mut flights = Flights::default();
        flights.push_batch(batch(10, 3), Kept::Nothing, Instant::ZERO);
        flights.tickets.extend([20, 25, 31].map(Ticket));
        flights.push_batch(batch(20, 3), Kept::Tickets, Instant::ZERO);
        assert_eq!(flights.ticket_in(&batch(10, 3), 2), Ticket(12));
        assert_eq!(
            [2, 1].map(|count| flights.pop_batch(count).0),
            [batch(10, 2), batch(12, 1)]
        );
        assert_eq!(flights.ticket_in(&batch(20, 3), 2), Ticket(31));
        assert_eq!(
            [1, 2].map(|count| flights.pop_batch(count).0),
            [batch(20, 1), batch(25, 2)]
        );
        assert!(flights.oldest().is_none() && flights.tickets.is_empty());
    }
}
