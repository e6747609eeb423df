//! Gathers the commands of each transaction into one operation, whether they are logged before its EXEC or after it.

use smallvec::SmallVec;

use super::held::{Form, Held, Sending, Visitor};
use super::waits::Waiting;
use super::{MAX_HELD_BYTES, Sifter};
use crate::plan::Span;
use crate::results::replay::SkipReason;
use crate::traffic::error::RecordingProblem;
use crate::workload::commands::Handling;

const MAX_OPEN_TRANSACTIONS: usize = 100_000;
/// Where a transaction's commands are logged after its EXEC, the first follows within this time.
const LATE_TRANSACTION_START: Span = Span::millis(100);
/// Its later commands follow each other sooner than a client's next command could arrive.
const ROUND_TRIP: Span = Span(50_000);
/// More commands than this after an empty transaction are a client's ordinary traffic.
const MOST_LATE_COMMANDS: usize = 10_000;
/// The same holds for this many, if they came slowly enough for the client to have awaited each reply.
const MOST_SLOW_LATE_COMMANDS: usize = 16;

#[derive(Default)]
pub(super) struct Transaction {
    pub commands: Vec<Held>,
    /// How many other transactions are open under the same client's name. All clients on a Unix socket share one name.
    pub others: u32,
}

impl Sifter<'_> {
    pub(super) fn queue(
        &mut self,
        held: Held,
        visitor: &mut impl Visitor,
    ) -> Result<(), RecordingProblem> {
        self.queued_bytes += held.size();
        if self.queued_bytes > MAX_HELD_BYTES {
            return Err(RecordingProblem::TransactionsTooLarge);
        } else if self.open.len() > MAX_OPEN_TRANSACTIONS {
            return Err(RecordingProblem::TooManyTransactions);
        }
        let (sending, handling) = (held.sending, self.kinds[held.kind].handling);
        let transaction = self.open.entry(sending.client).or_default();
        transaction.commands.push(held);
        if !matches!(handling, Handling::Exec | Handling::Discard) {
            return Ok(());
        }
        let mut commands = std::mem::take(&mut transaction.commands);
        self.queued_bytes -= commands.iter().map(Held::size).sum::<usize>();
        let is_shared = transaction.others > 0;
        if is_shared {
            transaction.others -= 1;
            transaction.commands.push(commands[0].clone());
            self.queued_bytes += transaction.commands[0].size();
        } else {
            self.open.remove(&sending.client);
        }
        let is_recorded = sending.form == Form::AsRecorded;
        self.logs_transactions_in_order |= is_recorded && commands.len() > 2;
        if handling == Handling::Discard {
            // DISCARD is still sent, since it ends a WATCH.
            let discarded: Vec<_> = commands.drain(1..commands.len() - 1).collect();
            self.skip_all(
                &discarded,
                sending.time,
                SkipReason::PartOfTransaction,
                visitor,
            );
        } else if self.is_timed && is_recorded && !is_shared && !self.logs_transactions_in_order {
            let late = Waiting::LateTransaction {
                commands,
                longest_gap: None,
            };
            self.waits.add(
                sending.client,
                (sending.time + LATE_TRANSACTION_START, sending.place),
                late,
            );
            return Ok(());
        }
        self.send_transaction(&commands, sending.time, visitor);
        Ok(())
    }

    pub(super) fn send_transaction(&self, held: &[Held], time: Span, visitor: &mut impl Visitor) {
        let replaced = held.iter().map(|held| held.sending.replaced_scripts);
        let sending = Sending {
            time,
            replaced_scripts: replaced.fold(0, u16::saturating_add),
            obstacle: held.iter().find_map(|held| held.sending.obstacle),
            ..held[0].sending
        };
        let commands: SmallVec<[_; 8]> =
            held.iter().map(|held| held.command(&self.kinds)).collect();
        visitor.operation(&sending, &commands);
    }

    /// Puts a command before the EXEC that was logged ahead of it.
    pub(super) fn add_to_late_transaction(
        &mut self,
        late: Waiting,
        held: Held,
    ) -> Result<(), RecordingProblem> {
        let Waiting::LateTransaction {
            mut commands,
            longest_gap,
        } = late
        else {
            unreachable!("a blocking command ends before its client's next one is dispatched");
        };
        let (sending, exec) = (held.sending, commands.len() - 1);
        self.queued_bytes += held.size();
        if self.queued_bytes > MAX_HELD_BYTES {
            return Err(RecordingProblem::LateTransactionTooLarge);
        }
        let gap = longest_gap
            .unwrap_or(((sending.time - commands[exec].sending.time) * 3 / 2).max(ROUND_TRIP));
        let mean_gap = (sending.time - commands[exec].sending.time) / exec as u64;
        let most = if mean_gap > ROUND_TRIP {
            MOST_SLOW_LATE_COMMANDS
        } else {
            MOST_LATE_COMMANDS
        };
        // A client that goes on and on was in no transaction, so the empty one was really empty.
        self.logs_transactions_in_order |= exec > most;
        self.late_transactions += u64::from(exec == 1);
        commands.insert(exec, held);
        let late = Waiting::LateTransaction {
            commands,
            longest_gap: Some(gap),
        };
        let wait = if self.logs_transactions_in_order {
            Span::ZERO
        } else {
            gap
        };
        self.waits
            .add(sending.client, (sending.time + wait, sending.place), late);
        Ok(())
    }
}
