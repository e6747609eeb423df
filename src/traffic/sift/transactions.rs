//! Gathers the commands of each transaction into one operation, whether they are logged before its EXEC or after it.

use smallvec::SmallVec;

use super::held::{Envelope, Form, HeldCommand, Visitor};
use super::waits::PendingOperation;
use super::{MAX_HELD_BYTES, Sifter};
use crate::plan::Span;
use crate::results::replay::SkipReason;
use crate::traffic::error::RecordingProblem;
use crate::workload::commands::Handling;

const MAX_OPEN_TRANSACTIONS: usize = 100_000;
/// Where a transaction's commands are logged after its EXEC, the first follows within this time.
const LATE_TRANSACTION_START: Span = Span::millis(100);
/// The later commands of such a transaction follow each other within this time, sooner than a client's next command
/// could arrive.
const ROUND_TRIP: Span = Span(50_000);
/// More commands than this after an empty transaction are a client's ordinary traffic.
const MAX_LATE_COMMANDS: usize = 10_000;
/// The limit is lower for commands that came slowly enough for the client to have awaited each reply.
const MAX_SLOW_LATE_COMMANDS: usize = 16;

#[derive(Default)]
pub(super) struct OpenTransaction {
    pub commands: Vec<HeldCommand>,
    /// How many other transactions are open under the same client's name. All clients on a Unix socket share one name.
    pub others: u32,
}

impl Sifter<'_> {
    pub(super) fn queue(
        &mut self,
        held: HeldCommand,
        visitor: &mut impl Visitor,
    ) -> Result<(), RecordingProblem> {
        self.queued_bytes += held.size();
        if self.queued_bytes > MAX_HELD_BYTES {
            return Err(RecordingProblem::TransactionsTooLarge);
        } else if self.open.len() > MAX_OPEN_TRANSACTIONS {
            return Err(RecordingProblem::TooManyTransactions);
        }
        let envelope = held.envelope;
        let handling = self.kinds[held.kind].handling;
        let transaction = self.open.entry(envelope.client).or_default();
        transaction.commands.push(held);
        if !matches!(handling, Handling::Exec | Handling::Discard) {
            return Ok(());
        }
        let mut commands = std::mem::take(&mut transaction.commands);
        self.queued_bytes -= commands.iter().map(HeldCommand::size).sum::<usize>();
        let is_shared = transaction.others > 0;
        if is_shared {
            transaction.others -= 1;
            transaction.commands.push(commands[0].clone());
            self.queued_bytes += transaction.commands[0].size();
        } else {
            self.open.remove(&envelope.client);
        }
        let is_recorded = envelope.form == Form::AsRecorded;
        self.logs_transactions_in_order |= is_recorded && commands.len() > 2;
        if handling == Handling::Discard {
            // DISCARD is still sent, since it ends a WATCH.
            let discarded: Vec<_> = commands.drain(1..commands.len() - 1).collect();
            self.skip_all(
                &discarded,
                envelope.time,
                SkipReason::PartOfTransaction,
                visitor,
            );
        } else if self.is_timed && is_recorded && !is_shared && !self.logs_transactions_in_order {
            let late = PendingOperation::LateTransaction {
                commands,
                longest_gap: None,
            };
            self.waits.add(
                envelope.client,
                (envelope.time + LATE_TRANSACTION_START, envelope.file_line),
                late,
            );
            return Ok(());
        }
        self.send_transaction(&commands, envelope.time, visitor);
        Ok(())
    }

    pub(super) fn send_transaction(
        &self,
        held: &[HeldCommand],
        time: Span,
        visitor: &mut impl Visitor,
    ) {
        let replaced = held.iter().map(|held| held.envelope.replaced_scripts);
        let envelope = Envelope {
            time,
            replaced_scripts: replaced.fold(0, u16::saturating_add),
            obstacle: held.iter().find_map(|held| held.envelope.obstacle),
            ..held[0].envelope
        };
        let commands: SmallVec<[_; 8]> =
            held.iter().map(|held| held.command(&self.kinds)).collect();
        visitor.operation(&envelope, &commands);
    }

    /// Puts a command before the EXEC that was logged ahead of it.
    pub(super) fn add_to_late_transaction(
        &mut self,
        late: PendingOperation,
        held: HeldCommand,
    ) -> Result<(), RecordingProblem> {
        let PendingOperation::LateTransaction {
            mut commands,
            longest_gap,
        } = late
        else {
            unreachable!("a blocking command ends before its client's next one is dispatched");
        };
        let envelope = held.envelope;
        let exec = commands.len() - 1;
        self.queued_bytes += held.size();
        if self.queued_bytes > MAX_HELD_BYTES {
            return Err(RecordingProblem::LateTransactionTooLarge);
        }
        let gap = longest_gap
            .unwrap_or(((envelope.time - commands[exec].envelope.time) * 3 / 2).max(ROUND_TRIP));
        let mean_gap = (envelope.time - commands[exec].envelope.time) / exec as u64;
        let most = if mean_gap > ROUND_TRIP {
            MAX_SLOW_LATE_COMMANDS
        } else {
            MAX_LATE_COMMANDS
        };
        // A client that goes on and on was in no transaction, so the empty one was really empty.
        self.logs_transactions_in_order |= exec > most;
        self.late_transactions += u64::from(exec == 1);
        commands.insert(exec, held);
        let late = PendingOperation::LateTransaction {
            commands,
            longest_gap: Some(gap),
        };
        let wait = if self.logs_transactions_in_order {
            Span::ZERO
        } else {
            gap
        };
        self.waits.add(
            envelope.client,
            (envelope.time + wait, envelope.file_line),
            late,
        );
        Ok(())
    }
}
