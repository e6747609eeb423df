//! Turns a recording's entries into operations. It gathers transactions and each script's calls, lets blocking
//! commands end, and holds back what must not or cannot be sent.

mod held;
mod script_runs;
mod scripts;
mod transactions;
mod waits;

use foldhash::HashMap;
pub use held::{Form, Held, Sending, Visitor};
use script_runs::ScriptRun;
pub use scripts::{Scripts, digest};
use transactions::Transaction;
use waits::{Waiting, Waits};

use super::error::{RecordingError, RecordingProblem};
use super::kinds::{Command, Kinds};
use super::read::{Origin, OwnedWords, Reader, Words};
use super::rewrite::{Date, unblock};
use crate::plan::Span;
use crate::results::replay::SkipReason;
use crate::workload::commands::{Effect, Handling};

/// The most that the open transactions, or the calls of one script, may take in memory.
const MAX_HELD_BYTES: usize = 512 << 20;
/// With more blocked clients than this, the wait that would end first is ended early.
const MOST_WAITS: usize = 100_000;
/// An application gives an earlier date than this, in 2008, only to delete a key.
pub const EARLIEST_REAL_DATE: Span = Span::seconds(1_200_000_000);

/// What a replay may send.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Permissions {
    /// Whether it may send what destroys or reconfigures, and commands that are not known.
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
    pub kinds: Kinds,
    permissions: &'a Permissions,
    /// `None` in the first reading, which finds out about the scripts and takes every one as sent.
    scripts: Option<&'a Scripts>,
    /// The time from which a date counts in a command that has no time of its own.
    pub untimed_clock: Span,
    /// The earliest expiry date in such a command so far.
    pub earliest_untimed_date: Option<Span>,
    open: HashMap<u64, Transaction>,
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
        kinds: Kinds,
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
        reader: &mut Reader,
        visitor: &mut impl Visitor,
    ) -> Result<bool, RecordingError> {
        let (mut latest, is_timed) = (Span::ZERO, reader.is_timed);
        self.is_timed = is_timed;
        while !visitor.has_enough() {
            let Some((number, file, time)) = reader.advance()? else {
                self.finish(latest, visitor)?;
                return Ok(true);
            };
            let (entry, words) = (&file.entry, file.words());
            let sending = Sending {
                time,
                // The commands of a stream have no client, and those of two that merge must not mix.
                client: if entry.client == 0 && is_timed {
                    number as u64
                } else {
                    entry.client
                },
                database: entry.database,
                place: (number, file.line()),
                found: entry.found,
                ..Sending::default()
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
                visitor.operation(&sending, &[Command { kind, words }]);
                continue;
            }
            self.take(sending, entry.origin, entry.time, words, visitor)
                .map_err(|problem| file.locate(problem))?;
        }
        Ok(false)
    }

    /// Ends the script, the waits and the transactions that are left at this time.
    pub fn finish(&mut self, time: Span, visitor: &mut impl Visitor) -> Result<(), RecordingError> {
        self.end_script(visitor).map_err(RecordingError::AtEnd)?;
        while let Some((deadline, waiting)) = self.waits.take_earliest(Span::FOREVER) {
            self.end_wait(waiting, deadline.min(time), visitor);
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

    /// `clock` is the entry's time as its file gives it.
    #[inline(never)]
    fn take(
        &mut self,
        sending: Sending,
        origin: Origin,
        clock: Option<Span>,
        words: Words,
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
            let command = Command {
                kind: &self.kinds[id],
                words,
            };
            if let Some(run) = &mut self.running {
                return run.add_call(sending, command, undated.is_some());
            } else if self.skips_stray_calls {
                visitor.skipped(&sending, command, SkipReason::CalledByScript);
                return Ok(());
            }
        }
        self.end_script(visitor)?;
        if !self.waits.is_empty() {
            self.end_waits(&sending, id, visitor);
        }
        let command = Command {
            kind: &self.kinds[id],
            words,
        };
        if !command.kind.runs_script() {
            return self.dispatch(sending, id, words, visitor);
        }
        self.running = Some(ScriptRun::new(Held::new(sending, command)));
        Ok(())
    }

    /// The command with its date as the time that was left, if it has a date.
    fn undate(
        &mut self,
        words: Words,
        clock: Option<Span>,
    ) -> Result<Option<OwnedWords>, RecordingProblem> {
        let id = self.kinds.identify(words)?;
        let command = Command {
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
        mut sending: Sending,
        id: u16,
        words: Words,
        visitor: &mut impl Visitor,
    ) -> Result<(), RecordingProblem> {
        let command = Command {
            kind: &self.kinds[id],
            words,
        };
        let handling = command.kind.handling;
        let is_queued = !self.open.is_empty() && self.open.contains_key(&sending.client);
        let reason = match handling {
            Handling::Exec | Handling::Discard if !is_queued => Some(SkipReason::PartOfTransaction),
            _ if is_queued && command.is_select() => None,
            _ => self.permissions.reason_against(command.effect()),
        };
        match reason {
            Some(SkipReason::UnknownCommand) => sending.obstacle = reason,
            Some(reason) => {
                self.logs_transactions_in_order |= is_queued;
                visitor.skipped(&sending, command, reason);
                return Ok(());
            }
            None => {}
        }
        if is_queued && handling == Handling::Multi {
            self.open.entry(sending.client).or_default().others += 1;
        } else if is_queued || handling == Handling::Multi {
            self.queue(Held::new(sending, command), visitor)?;
        } else if let Some(late) = self.waits.take_of(sending.client) {
            self.add_to_late_transaction(late, Held::new(sending, command))?;
        } else if handling == Handling::MayBlock
            && let Some((words, time)) = unblock(command)
        {
            let held = Held {
                sending: Sending {
                    form: Form::Unblocked,
                    ..sending
                },
                kind: self.kinds.identify(words.words())?,
                words,
            };
            self.waits.add(
                sending.client,
                (sending.time + time, sending.place),
                Waiting::Blocked(held),
            );
        } else {
            visitor.operation(&sending, &[command]);
        }
        Ok(())
    }

    fn skip_all(
        &self,
        commands: &[Held],
        time: Span,
        reason: SkipReason,
        visitor: &mut impl Visitor,
    ) {
        for held in commands {
            visitor.skipped(
                &Sending {
                    time,
                    ..held.sending
                },
                held.command(&self.kinds),
                reason,
            );
        }
    }

    /// Ends the waits that were over by the time of the next command, whose kind is `id`.
    fn end_waits(&mut self, next: &Sending, id: u16, visitor: &mut impl Visitor) {
        loop {
            let until = if self.waits.len() > MOST_WAITS {
                Span::FOREVER
            } else {
                next.time
            };
            let Some((deadline, waiting)) = self.waits.take_earliest(until) else {
                break;
            };
            self.end_wait(waiting, deadline.min(next.time), visitor);
        }
        let begins_another = matches!(self.kinds[id].handling, Handling::Multi | Handling::Watch);
        if let Some(waiting) = self.waits.take_of_if(next.client, |waiting| {
            begins_another || matches!(waiting, Waiting::Blocked(_))
        }) {
            self.end_wait(waiting, next.time, visitor);
        }
    }

    fn end_wait(&mut self, waiting: Waiting, time: Span, visitor: &mut impl Visitor) {
        match waiting {
            Waiting::Blocked(held) => visitor.operation(
                &Sending {
                    time,
                    ..held.sending
                },
                &[held.command(&self.kinds)],
            ),
            Waiting::LateTransaction { commands, .. } => {
                self.queued_bytes -= commands[1..commands.len() - 1]
                    .iter()
                    .map(Held::size)
                    .sum::<usize>();
                self.send_transaction(&commands, time, visitor);
            }
        }
    }
}
