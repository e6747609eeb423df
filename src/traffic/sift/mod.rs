//! Turns a recording's entries into operations. It gathers transactions and each script's calls, lets blocking
//! commands end, and holds back what must not or cannot be sent.

mod held;
mod script_runs;
mod scripts;
mod transactions;
mod waits;

use foldhash::HashMap;
pub use held::{Envelope, Form, HeldCommand, Visitor};
use script_runs::ScriptRun;
pub use scripts::{Scripts, digest};
use transactions::OpenTransaction;
use waits::{PendingOperation, Waits};

use super::error::{RecordingError, RecordingProblem};
use super::kinds::{CommandKinds, RecordedCommand};
use super::read::{Origin, OwnedWords, RecordedWords, RecordingReader};
use super::rewrite::{Date, unblock};
use crate::plan::Span;
use crate::results::replay::SkipReason;
use crate::workload::commands::{Effect, Handling};

/// The most that the open transactions, or the calls of one script, may take in memory.
const MAX_HELD_BYTES: usize = 512 << 20;
/// With more blocked clients than this, the wait that would end first is ended early.
const MAX_WAITS: usize = 100_000;
/// An application gives an earlier date than this, in 2008, only to delete a key.
pub const EARLIEST_REAL_DATE: Span = Span::seconds(1_200_000_000);

/// What a replay may send.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Permissions {
    /// Whether the replay may send commands that destroy or reconfigure, and commands that the command table lacks.
    pub sends_all: bool,
    /// Whether the target is one that respbench started, which must reach no other server.
    pub is_sealed: bool,
}

impl Permissions {
    /// Why a command with this effect is not sent.
    fn reason_against(&self, effect: Effect) -> Option<SkipReason> {
        match effect {
            Effect::Ordinary => None,
            Effect::SetsUp => Some(SkipReason::SetUp),
            Effect::Subscribes => Some(SkipReason::Subscription),
            Effect::Replicates => Some(SkipReason::Replication),
            Effect::Destroys | Effect::ReachesOut if !self.sends_all => {
                Some(SkipReason::Destructive)
            }
            Effect::Unknown if !self.sends_all => Some(SkipReason::UnknownCommand),
            Effect::ReachesOut if self.is_sealed => Some(SkipReason::ReachesOut),
            Effect::Destroys | Effect::ReachesOut | Effect::Unknown => None,
        }
    }
}

pub struct Sifter<'a> {
    pub kinds: CommandKinds,
    permissions: &'a Permissions,
    /// What the first reading found out about scripts. It is `None` during that reading, which takes every script as
    /// sent.
    scripts: Option<&'a Scripts>,
    /// The time from which a date counts in a command that has no time of its own.
    pub untimed_clock: Span,
    /// The earliest expiry date in such a command so far.
    pub earliest_untimed_date: Option<Span>,
    /// The transaction that each client has begun and not yet ended.
    open: HashMap<u64, OpenTransaction>,
    queued_bytes: usize,
    /// Whether the recording has shown that its server logs a transaction's commands before the EXEC.
    pub logs_transactions_in_order: bool,
    /// How many transactions took their commands from after their EXEC.
    pub late_transactions: u64,
    /// Whether the recording has times. Without them, nothing would show where a late transaction ends.
    is_timed: bool,
    waits: Waits,
    running: Option<ScriptRun>,
    /// Whether the latest script was sent or held back, so that any further calls of it must not be sent.
    skips_stray_calls: bool,
}

impl<'a> Sifter<'a> {
    pub fn new(
        kinds: CommandKinds,
        permissions: &'a Permissions,
        scripts: Option<&'a Scripts>,
    ) -> Sifter<'a> {
        Sifter {
            kinds,
            permissions,
            scripts,
            untimed_clock: EARLIEST_REAL_DATE,
            earliest_untimed_date: None,
            open: HashMap::default(),
            queued_bytes: 0,
            logs_transactions_in_order: false,
            late_transactions: 0,
            is_timed: false,
            waits: Waits::default(),
            running: None,
            skips_stray_calls: false,
        }
    }

    /// Gives the reader's operations to the visitor. Returns whether the recording ended before the visitor had enough.
    pub fn sift(
        &mut self,
        reader: &mut RecordingReader,
        visitor: &mut impl Visitor,
    ) -> Result<bool, RecordingError> {
        let mut latest = Span::ZERO;
        let is_timed = reader.is_timed;
        self.is_timed = is_timed;
        while !visitor.has_enough() {
            let Some((number, file, time)) = reader.advance()? else {
                self.finish(latest, visitor)?;
                return Ok(true);
            };
            let entry = &file.entry;
            let words = file.words();
            let envelope = Envelope {
                time,
                // The commands of a stream have no client, and those of two that merge must not mix.
                client: if entry.client == 0 && is_timed {
                    number as u64
                } else {
                    entry.client
                },
                database: entry.database,
                file_line: (number, file.line()),
                found: entry.found,
                ..Envelope::default()
            };
            latest = time;
            // Most commands need nothing else.
            if entry.origin == Origin::Client
                && self.open.is_empty()
                && self.waits.is_empty()
                && self.running.is_none()
                && let Some(kind) = self.kinds.seen(words)
                && kind.is_sent_as_it_is(words)
            {
                visitor.operation(&envelope, &[RecordedCommand { kind, words }]);
                continue;
            }
            self.take(envelope, entry.origin, entry.time, words, visitor)
                .map_err(|problem| file.locate(problem))?;
        }
        Ok(false)
    }

    /// Ends the script, the waits and the transactions that are left at this time.
    pub fn finish(&mut self, time: Span, visitor: &mut impl Visitor) -> Result<(), RecordingError> {
        self.end_script(visitor).map_err(RecordingError::AtEnd)?;
        while let Some((deadline, pending)) = self.waits.take_earliest(Span::FOREVER) {
            self.end_wait(pending, deadline.min(time), visitor);
        }
        let mut open: Vec<_> = self.open.drain().collect();
        open.sort_by_key(|&(client, _)| client);
        for (_, transaction) in open {
            self.skip_all(
                &transaction.commands,
                time,
                SkipReason::PartOfTransaction,
                visitor,
            );
        }
        self.queued_bytes = 0;
        Ok(())
    }

    /// Handles any entry that the fast path in `sift` does not. `clock` is the entry's time as its file gives it.
    #[inline(never)]
    fn take(
        &mut self,
        envelope: Envelope,
        origin: Origin,
        clock: Option<Span>,
        words: RecordedWords,
        visitor: &mut impl Visitor,
    ) -> Result<(), RecordingProblem> {
        if origin == Origin::Note {
            visitor.note(words);
            return Ok(());
        }
        let undated = self.undate(words, clock)?;
        let words = undated.as_ref().map_or(words, OwnedWords::words);
        let id = self.kinds.identify(words)?;
        if origin == Origin::Script {
            let command = RecordedCommand {
                kind: &self.kinds[id],
                words,
            };
            if let Some(run) = &mut self.running {
                return run.add_call(envelope, command, undated.is_some());
            } else if self.skips_stray_calls {
                visitor.skipped(&envelope, command, SkipReason::CalledByScript);
                return Ok(());
            }
        }
        self.end_script(visitor)?;
        if !self.waits.is_empty() {
            self.end_waits(&envelope, id, visitor);
        }
        let command = RecordedCommand {
            kind: &self.kinds[id],
            words,
        };
        if !command.kind.runs_script() {
            return self.dispatch(envelope, id, words, visitor);
        }
        self.running = Some(ScriptRun::new(HeldCommand::new(envelope, command)));
        Ok(())
    }

    /// Rewrites a command's date as the time that was left. Returns `None` if the command is to stay as it is.
    fn undate(
        &mut self,
        words: RecordedWords,
        clock: Option<Span>,
    ) -> Result<Option<OwnedWords>, RecordingProblem> {
        let id = self.kinds.identify(words)?;
        let command = RecordedCommand {
            kind: &self.kinds[id],
            words,
        };
        let Some(date) = Date::of(command) else {
            return Ok(None);
        };
        if clock.is_none() {
            let Some(expiry) = date
                .expiry()
                .filter(|&expiry| expiry >= EARLIEST_REAL_DATE + Span::SECOND)
            else {
                return Ok(None);
            };
            self.earliest_untimed_date =
                Some(expiry.min(self.earliest_untimed_date.unwrap_or(expiry)));
        }
        Ok(date.as_time_left(command, clock.unwrap_or(self.untimed_clock)))
    }

    /// Sends a command on, alone or as a part of its client's transaction, or holds it back.
    fn dispatch(
        &mut self,
        mut envelope: Envelope,
        id: u16,
        words: RecordedWords,
        visitor: &mut impl Visitor,
    ) -> Result<(), RecordingProblem> {
        let command = RecordedCommand {
            kind: &self.kinds[id],
            words,
        };
        let handling = command.kind.handling;
        let is_queued = !self.open.is_empty() && self.open.contains_key(&envelope.client);
        let reason = match handling {
            Handling::Exec | Handling::Discard if !is_queued => Some(SkipReason::PartOfTransaction),
            _ if is_queued && command.is_select() => None,
            _ => self.permissions.reason_against(command.effect()),
        };
        match reason {
            Some(SkipReason::UnknownCommand) => envelope.obstacle = reason,
            Some(reason) => {
                self.logs_transactions_in_order |= is_queued;
                visitor.skipped(&envelope, command, reason);
                return Ok(());
            }
            None => {}
        }
        if is_queued && handling == Handling::Multi {
            self.open.entry(envelope.client).or_default().others += 1;
        } else if is_queued || handling == Handling::Multi {
            self.queue(HeldCommand::new(envelope, command), visitor)?;
        } else if let Some(late) = self.waits.take_of(envelope.client) {
            self.add_to_late_transaction(late, HeldCommand::new(envelope, command))?;
        } else if handling == Handling::MayBlock
            && let Some((words, time)) = unblock(command)
        {
            let held = HeldCommand {
                envelope: Envelope {
                    form: Form::Unblocked,
                    blocking_kind: id,
                    ..envelope
                },
                kind: self.kinds.identify(words.words())?,
                words,
            };
            self.waits.add(
                envelope.client,
                (envelope.time + time, envelope.file_line),
                PendingOperation::Blocked(held),
            );
        } else {
            visitor.operation(&envelope, &[command]);
        }
        Ok(())
    }

    fn skip_all(
        &self,
        commands: &[HeldCommand],
        time: Span,
        reason: SkipReason,
        visitor: &mut impl Visitor,
    ) {
        for held in commands {
            visitor.skipped(
                &Envelope {
                    time,
                    ..held.envelope
                },
                held.command(&self.kinds),
                reason,
            );
        }
    }

    /// Ends the waits that were over by the time of the next command, whose kind is `id`.
    fn end_waits(&mut self, next: &Envelope, id: u16, visitor: &mut impl Visitor) {
        loop {
            let until = if self.waits.len() > MAX_WAITS {
                Span::FOREVER
            } else {
                next.time
            };
            let Some((deadline, pending)) = self.waits.take_earliest(until) else {
                break;
            };
            self.end_wait(pending, deadline.min(next.time), visitor);
        }
        let begins_another = matches!(self.kinds[id].handling, Handling::Multi | Handling::Watch);
        if let Some(pending) = self.waits.take_of_if(next.client, |pending| {
            begins_another || matches!(pending, PendingOperation::Blocked(_))
        }) {
            self.end_wait(pending, next.time, visitor);
        }
    }

    fn end_wait(&mut self, pending: PendingOperation, time: Span, visitor: &mut impl Visitor) {
        match pending {
            PendingOperation::Blocked(held) => visitor.operation(
                &Envelope {
                    time,
                    ..held.envelope
                },
                &[held.command(&self.kinds)],
            ),
            PendingOperation::LateTransaction { commands, .. } => {
                self.queued_bytes -= commands[1..commands.len() - 1]
                    .iter()
                    .map(HeldCommand::size)
                    .sum::<usize>();
                self.send_transaction(&commands, time, visitor);
            }
        }
    }
}
