//! Turns a recording's entries into operations: it gathers transactions, lets blocking commands end, and skips the rest.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};
use smallvec::SmallVec;

use super::kinds::{Handling, Kind, Kinds};
use super::read::{Entry, Origin, OwnedWords, Reader, Words};
use super::rewrite::{unblock, undate};
use crate::plan::Span;
use crate::results::replay::SkipReason;

/// The most that all open transactions may hold.
const MAX_QUEUED_BYTES: usize = 512 << 20;

#[derive(Clone, Copy)]
pub struct Command<'a> {
    pub kind: &'a Kind,
    pub words: Words<'a>,
}

/// Who sent something and when.
#[derive(Debug, Clone, Copy)]
pub struct Sending {
    /// From the recording's start.
    pub time: Span,
    pub client: u64,
    pub database: Option<u32>,
    /// Its file and line.
    pub place: (usize, u64),
    /// See [`Entry::found`].
    pub found: Option<u64>,
    pub was_blocking: bool,
}

pub trait Visitor {
    /// One command, or a whole transaction.
    fn operation(&mut self, sending: &Sending, commands: &[Command]);

    fn skipped(&mut self, _sending: &Sending, _command: Command, _reason: SkipReason) {}

    fn note(&mut self, _words: Words) {}

    fn has_enough(&self) -> bool;
}

/// What a first reading found out about scripts.
#[derive(Debug, Clone, Default)]
pub struct Scripts {
    /// By their digests.
    pub bodies: BTreeMap<Vec<u8>, Vec<u8>>,
    /// The digests that EVALSHA names.
    pub called: HashSet<Vec<u8>>,
    /// By their places, the calls that the server refused, or that ran something destructive.
    pub skipped: HashMap<(usize, u64), SkipReason>,
}

struct Held {
    sending: Sending,
    kind: u16,
    words: OwnedWords,
}

#[derive(Default)]
struct Transaction {
    commands: Vec<Held>,
    /// More that have begun, as those of clients on one Unix socket do under one name.
    others: u32,
}

pub struct Sifter<'a> {
    pub kinds: Kinds,
    sends_all: bool,
    scripts: Option<&'a Scripts>,
    open: HashMap<u64, Transaction>,
    queued_bytes: usize,
    /// Each client's blocking command, with the time at which it gives up.
    blocked: HashMap<u64, Held>,
    next_timeout: Span,
}

impl<'a> Sifter<'a> {
    pub fn new(kinds: Kinds, sends_all: bool, scripts: Option<&'a Scripts>) -> Sifter<'a> {
        Sifter {
            kinds,
            sends_all,
            scripts,
            open: HashMap::default(),
            queued_bytes: 0,
            blocked: HashMap::default(),
            next_timeout: Span::FOREVER,
        }
    }

    /// Returns whether it came to the end before the visitor had enough.
    pub fn sift(
        &mut self,
        reader: &mut Reader,
        visitor: &mut impl Visitor,
    ) -> Result<bool, String> {
        let (mut latest, is_timed) = (Span::ZERO, reader.is_timed);
        while !visitor.has_enough() {
            let Some((number, file, time)) = reader.advance()? else {
                self.finish(latest, visitor);
                return Ok(true);
            };
            let Entry {
                client,
                database,
                found,
                origin,
                ..
            } = file.entry;
            // The commands of a stream have no client, and those of two that merge must not mix.
            let client = if client == 0 && is_timed {
                number as u64
            } else {
                client
            };
            let sending = Sending {
                time,
                client,
                database,
                place: (number, file.line()),
                found,
                was_blocking: false,
            };
            latest = time;
            // Most commands need nothing else.
            if origin == Origin::Client
                && self.open.is_empty()
                && self.blocked.is_empty()
                && let Some(kind) = self.kinds.seen(file.words())
                && kind.is_sent_as_it_is(file.words())
            {
                visitor.operation(
                    &sending,
                    &[Command {
                        kind,
                        words: file.words(),
                    }],
                );
                continue;
            }
            self.take(sending, origin, file.entry.time, file.words(), visitor)
                .map_err(|cause| format!("{}: {cause}", file.place()))?;
        }
        Ok(false)
    }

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
        let id = self.kinds.identify(words)?;
        if !self.blocked.is_empty() {
            self.end_waits(&sending, visitor);
        }
        let kind = &self.kinds[id];
        if matches!(kind.handling, Handling::MayHaveDate(fewest) if words.count() >= fewest)
            && let Some(undated) = clock.and_then(|clock| undate(&kind.name, words, clock))
        {
            return self.take(sending, origin, None, undated.words(), visitor);
        }
        let is_queued = !self.open.is_empty() && self.open.contains_key(&sending.client);
        let skips = match kind.handling {
            _ if origin == Origin::Script => Some(SkipReason::CalledByScript),
            Handling::Skip(SkipReason::Destructive) if self.sends_all => None,
            Handling::Skip(_) if is_queued && kind.name == "select" => None,
            Handling::Skip(reason) => Some(reason),
            Handling::RunsStoredScript | Handling::RunsScript => self
                .scripts
                .and_then(|scripts| scripts.fault(&sending, Command { kind, words })),
            Handling::Exec | Handling::Discard if !is_queued => Some(SkipReason::PartOfTransaction),
            _ => None,
        };
        match (skips, kind.handling) {
            (Some(reason), _) => visitor.skipped(&sending, Command { kind, words }, reason),
            (_, Handling::Multi) if is_queued => {
                self.open.entry(sending.client).or_default().others += 1
            }
            (_, handling) if is_queued || handling == Handling::Multi => {
                self.queue(sending, id, words, visitor)?
            }
            (_, Handling::MayBlock) if let Some((words, time)) = unblock(&kind.name, words) => {
                let sending = Sending {
                    time: sending.time + time,
                    was_blocking: true,
                    ..sending
                };
                let kind = self.kinds.identify(words.words())?;
                self.next_timeout = self.next_timeout.min(sending.time);
                self.blocked.insert(
                    sending.client,
                    Held {
                        sending,
                        kind,
                        words,
                    },
                );
            }
            _ => visitor.operation(&sending, &[Command { kind, words }]),
        }
        Ok(())
    }

    fn queue(
        &mut self,
        sending: Sending,
        kind: u16,
        words: Words,
        visitor: &mut impl Visitor,
    ) -> Result<(), String> {
        let held = Held {
            sending,
            kind,
            words: words.iter().collect(),
        };
        self.queued_bytes += held.size();
        if self.queued_bytes > MAX_QUEUED_BYTES {
            return Err("a transaction is past the limit of 512 MiB; if its EXEC was filtered out, leave out MULTI too".into());
        }
        let transaction = self.open.entry(sending.client).or_default();
        transaction.commands.push(held);
        let handling = self.kinds[kind].handling;
        if !matches!(handling, Handling::Exec | Handling::Discard) {
            return Ok(());
        }
        let mut held = std::mem::take(&mut transaction.commands);
        self.queued_bytes -= held.iter().map(Held::size).sum::<usize>();
        if transaction.others > 0 {
            transaction.others -= 1;
            transaction.commands.push(Held {
                words: held[0].words.clone(),
                ..held[0]
            });
            self.queued_bytes += held[0].size();
        } else {
            self.open.remove(&sending.client);
        }
        // DISCARD is still sent, since it ends a WATCH.
        if handling == Handling::Discard {
            let discarded: Vec<_> = held.drain(1..held.len() - 1).collect();
            self.skip_all(&discarded, sending.time, visitor);
        }
        let commands: SmallVec<[_; 8]> =
            held.iter().map(|held| held.command(&self.kinds)).collect();
        visitor.operation(
            &Sending {
                database: held[0].sending.database,
                ..sending
            },
            &commands,
        );
        Ok(())
    }

    fn skip_all(&self, transaction: &[Held], time: Span, visitor: &mut impl Visitor) {
        for held in transaction {
            visitor.skipped(
                &Sending {
                    time,
                    ..held.sending
                },
                held.command(&self.kinds),
                SkipReason::PartOfTransaction,
            );
        }
    }

    /// The log shows when a wait began. It was over by its timeout, or by its client's next command.
    fn end_waits(&mut self, next: &Sending, visitor: &mut impl Visitor) {
        if next.time >= self.next_timeout {
            self.release(next.time, next.time, visitor);
        }
        if let Some(held) = self.blocked.remove(&next.client) {
            visitor.operation(
                &Sending {
                    time: next.time,
                    ..held.sending
                },
                &[held.command(&self.kinds)],
            );
        }
    }

    /// Sends those that time out by `until`, but none later than `now`.
    fn release(&mut self, until: Span, now: Span, visitor: &mut impl Visitor) {
        let over = self
            .blocked
            .extract_if(|_, held| held.sending.time <= until);
        let mut over: Vec<_> = over.map(|(_, held)| held).collect();
        over.sort_by_key(|held| (held.sending.time, held.sending.place));
        for held in over {
            visitor.operation(
                &Sending {
                    time: held.sending.time.min(now),
                    ..held.sending
                },
                &[held.command(&self.kinds)],
            );
        }
        self.next_timeout = self
            .blocked
            .values()
            .map(|held| held.sending.time)
            .min()
            .unwrap_or(Span::FOREVER);
    }

    /// Ends the waits and the transactions that are left at this time.
    pub fn finish(&mut self, time: Span, visitor: &mut impl Visitor) {
        self.release(Span::FOREVER, time, visitor);
        let mut open: Vec<_> = self.open.drain().collect();
        open.sort_by_key(|&(client, _)| client);
        open.iter()
            .for_each(|(_, transaction)| self.skip_all(&transaction.commands, time, visitor));
        self.queued_bytes = 0;
    }
}

impl Held {
    fn size(&self) -> usize {
        size_of::<Held>() + self.words.bytes.len() + size_of_val(&self.words.places[..])
    }

    fn command<'a>(&'a self, kinds: &'a Kinds) -> Command<'a> {
        Command {
            kind: &kinds[self.kind],
            words: self.words.words(),
        }
    }
}

impl Scripts {
    fn fault(&self, sending: &Sending, Command { kind, words }: Command) -> Option<SkipReason> {
        let is_missing = kind.handling == Handling::RunsStoredScript
            && !self.bodies.contains_key(&words.get(1).to_ascii_lowercase());
        self.skipped
            .get(&sending.place)
            .copied()
            .or(is_missing.then_some(SkipReason::ScriptMissing))
    }
}

impl<'a> Command<'a> {
    pub fn keys(self) -> impl Iterator<Item = &'a [u8]> {
        self.kind
            .keys(self.words)
            .into_iter()
            .map(move |at| self.words.get(at))
    }

    pub fn is_select(&self) -> bool {
        self.kind.name == "select"
    }

    /// The value that it stores as a string.
    pub fn stored_string(self) -> Option<&'a [u8]> {
        match self.kind.name.as_str() {
            "set" | "setnx" | "getset" | "mset" => Some(self.words.get(2)),
            "setex" | "psetex" => Some(self.words.get(3)),
            _ => None,
        }
    }
}
