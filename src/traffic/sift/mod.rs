//! Turns a recording's entries into operations. It gathers transactions and each script's calls, lets blocking
//! commands end, and holds back what must not or cannot be sent.

mod held;
mod scripts;
mod waits;

use foldhash::HashMap;
pub use held::{Form, Held, Sending, Visitor};
pub use scripts::{Scripts, digest};
use smallvec::SmallVec;
use waits::{Waiting, Waits};

use super::kinds::{Command, Handling, Kinds};
use super::read::{Origin, OwnedWords, Reader, Words};
use super::rewrite::{Date, unblock};
use crate::plan::Span;
use crate::results::replay::SkipReason;
use crate::workload::commands::Effect;

/// The most that the open transactions, or the calls of one script, may take in memory.
const MAX_HELD_BYTES: usize = 512 << 20;
const MAX_OPEN_TRANSACTIONS: usize = 100_000;
/// With more blocked clients than this, the wait that would end first is ended early.
const MOST_WAITS: usize = 100_000;
/// Where a transaction's commands are logged after its EXEC, the first follows within this time.
const LATE_TRANSACTION_START: Span = Span::millis(100);
/// Its later commands follow each other sooner than a client's next command could arrive.
const ROUND_TRIP: Span = Span(50_000);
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

#[derive(Default)]
struct Transaction {
    commands: Vec<Held>,
    /// More that have begun, as those of clients on one Unix socket do under one name.
    others: u32,
}

/// A run of a script, with the calls that the log has shown so far.
struct ScriptRun {
    script: Held,
    calls: Vec<Held>,
    bytes: usize,
    has_dated_call: bool,
}

/// What becomes of one run of a script.
enum Fate {
    Sent,
    ReplacedByCalls,
    Skipped(SkipReason),
    Fails(SkipReason),
}

pub struct Sifter<'a> {
    pub kinds: Kinds,
    permissions: &'a Permissions,
    /// `None` in the first reading, which finds out about the scripts and takes every one as sent.
    scripts: Option<&'a Scripts>,
    /// The time from which a date counts in a command that has no time of its own.
    pub untimed_clock: Span,
    /// The earliest expiry date that it has met in such a command.
    pub earliest_untimed_date: Option<Span>,
    open: HashMap<u64, Transaction>,
    queued_bytes: usize,
    /// Whether it has met a transaction with commands between its MULTI and its EXEC.
    has_met_usual_transaction: bool,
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
            has_met_usual_transaction: false,
            is_timed: false,
            waits: Waits::default(),
            running: None,
            skips_stray_calls: false,
        }
    }

    /// Returns whether it came to the end before the visitor had enough.
    pub fn sift(
        &mut self,
        reader: &mut Reader,
        visitor: &mut impl Visitor,
    ) -> Result<bool, String> {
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
                .map_err(|cause| format!("{}: {cause}", file.place()))?;
        }
        Ok(false)
    }

    /// Ends the script, the waits and the transactions that are left at this time.
    pub fn finish(&mut self, time: Span, visitor: &mut impl Visitor) -> Result<(), String> {
        self.end_script(visitor)?;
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
    ) -> Result<(), String> {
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
        self.running = Some(ScriptRun {
            script: Held::new(sending, command),
            calls: Vec::new(),
            bytes: 0,
            has_dated_call: false,
        });
        Ok(())
    }

    /// The command with its date as the time that was left, if it has a date.
    fn undate(&mut self, words: Words, clock: Option<Span>) -> Result<Option<OwnedWords>, String> {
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
    ) -> Result<(), String> {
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
                self.has_met_usual_transaction |= is_queued;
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

    // Transactions.

    fn queue(&mut self, held: Held, visitor: &mut impl Visitor) -> Result<(), String> {
        const ADVICE: &str = "if EXEC was filtered out of the log, leave out MULTI too";
        self.queued_bytes += held.size();
        if self.queued_bytes > MAX_HELD_BYTES {
            return Err(format!(
                "the open transactions are past the limit of 512 MiB; {ADVICE}"
            ));
        } else if self.open.len() > MAX_OPEN_TRANSACTIONS {
            return Err(format!(
                "more than 100,000 transactions are open at once, which is the limit; {ADVICE}"
            ));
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
        self.has_met_usual_transaction |= is_recorded && commands.len() > 2;
        if handling == Handling::Discard {
            // DISCARD is still sent, since it ends a WATCH.
            let discarded: Vec<_> = commands.drain(1..commands.len() - 1).collect();
            self.skip_all(
                &discarded,
                sending.time,
                SkipReason::PartOfTransaction,
                visitor,
            );
        } else if self.is_timed && is_recorded && !is_shared && !self.has_met_usual_transaction {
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

    fn send_transaction(&self, held: &[Held], time: Span, visitor: &mut impl Visitor) {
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
    fn add_to_late_transaction(&mut self, late: Waiting, held: Held) -> Result<(), String> {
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
            return Err(
                "the commands after an empty transaction are past the limit of 512 MiB".into(),
            );
        }
        let gap = longest_gap
            .unwrap_or(((sending.time - commands[exec].sending.time) * 3 / 2).max(ROUND_TRIP));
        commands.insert(exec, held);
        let late = Waiting::LateTransaction {
            commands,
            longest_gap: Some(gap),
        };
        self.waits
            .add(sending.client, (sending.time + gap, sending.place), late);
        Ok(())
    }

    // Waits.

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

    // Scripts.

    fn fate_of(&self, run: &ScriptRun) -> Fate {
        let Some(scripts) = self.scripts else {
            return Fate::Sent;
        };
        let (sending, script) = (&run.script.sending, run.script.command(&self.kinds));
        let calls = || run.calls.iter().map(|call| call.command(&self.kinds));
        let against = |effect| self.permissions.reason_against(effect);
        if scripts.was_refused(sending) {
            return Fate::Skipped(SkipReason::RefusedThen);
        } else if let Some(reason) = against(scripts::gravest(calls().map(Command::effect))) {
            return Fate::Skipped(reason);
        }
        let of_code = scripts.effect_of_code(sending, script);
        if !run.calls.is_empty() {
            // A script may take another branch in a replay, and a date among its arguments will have passed.
            let has_stale_date =
                run.has_dated_call && !calls().any(|call| call.kind.name == "time");
            let is_safe = of_code.is_some_and(|effect| against(effect).is_none());
            return if is_safe && !has_stale_date {
                Fate::Sent
            } else {
                Fate::ReplacedByCalls
            };
        }
        let of_arguments = scripts::effect_named(script.words.iter().skip(3));
        match against(scripts::gravest(of_code.into_iter().chain([of_arguments]))) {
            Some(reason) => Fate::Skipped(reason),
            // The target may have the function. If it has not, it says so.
            None if of_code.is_some()
                || script.kind.handling == Handling::RunsFunction && !scripts.shows_calls =>
            {
                Fate::Sent
            }
            None if scripts.shows_calls => Fate::Skipped(SkipReason::ScriptMissing),
            None => Fate::Fails(SkipReason::ScriptMissing),
        }
    }

    /// Decides about the running script, now that the log has shown all its calls.
    fn end_script(&mut self, visitor: &mut impl Visitor) -> Result<(), String> {
        let Some(run) = self.running.take() else {
            return Ok(());
        };
        let (fate, mut sending) = (self.fate_of(&run), run.script.sending);
        self.skips_stray_calls = !matches!(
            fate,
            Fate::ReplacedByCalls | Fate::Skipped(SkipReason::ScriptMissing) | Fate::Fails(_)
        );
        match fate {
            Fate::ReplacedByCalls => return self.send_calls(run, visitor),
            Fate::Skipped(reason) => {
                visitor.skipped(&sending, run.script.command(&self.kinds), reason)
            }
            Fate::Sent | Fate::Fails(_) => {
                if let Fate::Fails(reason) = fate {
                    sending.obstacle = Some(reason);
                }
                self.dispatch(sending, run.script.kind, run.script.words.words(), visitor)?;
            }
        }
        self.skip_all(
            &run.calls,
            sending.time,
            SkipReason::CalledByScript,
            visitor,
        );
        Ok(())
    }

    /// Sends a script's calls in its place: within its client's transaction, or as a transaction of their own.
    fn send_calls(&mut self, run: ScriptRun, visitor: &mut impl Visitor) -> Result<(), String> {
        let script = run.script.sending;
        let needs_transaction =
            !self.open.contains_key(&script.client) && !self.waits.has(script.client);
        let bracket = |sifter: &mut Sifter, name: &[u8], visitor: &mut _| {
            let words: OwnedWords = [name].into_iter().collect();
            let id = sifter.kinds.identify(words.words())?;
            sifter.dispatch(
                Sending {
                    form: Form::ScriptCalls,
                    ..script
                },
                id,
                words.words(),
                visitor,
            )
        };
        if needs_transaction {
            bracket(self, b"MULTI", visitor)?;
        }
        for (place, call) in run.calls.iter().enumerate() {
            let sending = Sending {
                replaced_scripts: u16::from(place == 0),
                ..call.sending
            };
            self.dispatch(sending, call.kind, call.words.words(), visitor)?;
        }
        if needs_transaction {
            bracket(self, b"EXEC", visitor)?;
        }
        Ok(())
    }
}

impl ScriptRun {
    fn add_call(&mut self, sending: Sending, call: Command, was_dated: bool) -> Result<(), String> {
        let sending = Sending {
            database: sending.database,
            ..self.script.sending
        };
        let call = Held::new(sending, call);
        self.bytes += call.size();
        if self.bytes > MAX_HELD_BYTES {
            return Err("the calls of one script are past the limit of 512 MiB; leave them out with grep -v ' lua]'".into());
        }
        self.calls.push(call);
        self.has_dated_call |= was_dated;
        Ok(())
    }
}
