//! Counts what one reading of a recording contains.

use std::collections::BTreeSet;

use foldhash::{HashMap, HashSet};

use crate::plan::Span;
use crate::protocol::parse_number;
use crate::results::replay::{RecordedServer, SkipReason};
use crate::traffic::horizon::Horizon;
use crate::traffic::kinds::RecordedCommand;
use crate::traffic::note::{KeyContents, Note, SampledKey, key_id};
use crate::traffic::patterns::KeySample;
use crate::traffic::read::{FileFacts, RecordedWords};
use crate::traffic::sift::{Envelope, Form, Scripts, Visitor};

/// Clients, databases and noted keys beyond these limits are not told apart or kept.
pub const MAX_CLIENTS: usize = 100_000;
const MAX_DATABASES: usize = 1000;
const MAX_NOTED_KEYS: usize = 400_000;
/// How far a survey reads past what is needed, as files may then merge in another order.
const SPARE_TIME: Span = Span::seconds(2);

/// A first reading of this many operations takes long enough to be mentioned.
const MANY_OPERATIONS: u64 = 10_000_000;

/// Tells the user that a long survey is under way. A survey comes before there is a run to watch.
pub type Announce = fn(&str);

/// Where a command stands in its operation, which decides the row that it is counted in.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum CommandPosition {
    First,
    InTransaction,
    /// The command is the MULTI of a transaction that replaces a script.
    BeforeScriptCalls,
}

impl CommandPosition {
    pub const ALL: [CommandPosition; 3] = [
        CommandPosition::First,
        CommandPosition::InTransaction,
        CommandPosition::BeforeScriptCalls,
    ];

    #[inline]
    pub fn of(step: usize, form: Form) -> CommandPosition {
        match (step, form) {
            (1.., _) => CommandPosition::InTransaction,
            (0, Form::ScriptCalls) => CommandPosition::BeforeScriptCalls,
            (0, _) => CommandPosition::First,
        }
    }
}

pub struct RecordingTally {
    horizon: Horizon,
    announce: Option<Announce>,
    /// The time and the count of operations at which the reading stops. It is set when the horizon is reached.
    stops_at: Option<(Span, u64)>,
    pub operations: u64,
    pub skipped: u64,
    pub longest_operation: usize,
    /// The time of the latest command, whether it is sent or skipped.
    pub latest: Span,
    /// The time of the latest operation, and how many came before that time.
    pub before_latest: (Span, u64),
    pub counts: Vec<[u64; 3]>,
    pub sample: KeySample,
    pub clients: HashSet<u64>,
    pub databases: BTreeSet<u32>,
    latest_database: Option<u32>,
    pub scripts: Scripts,
    pub noted: HashMap<u64, Option<KeyContents>>,
    pub server: Option<RecordedServer>,
    pub sampled_keys: Vec<SampledKey>,
    /// The title of the first command that was skipped, and the reason.
    pub first_skipped: Option<(String, SkipReason)>,
}

impl RecordingTally {
    pub fn new(horizon: Horizon, announce: Option<Announce>) -> RecordingTally {
        RecordingTally {
            horizon,
            announce,
            stops_at: None,
            operations: 0,
            skipped: 0,
            longest_operation: 1,
            latest: Span::ZERO,
            before_latest: (Span::ZERO, 0),
            counts: Vec::new(),
            sample: KeySample::default(),
            clients: HashSet::default(),
            databases: BTreeSet::new(),
            latest_database: None,
            scripts: Scripts::default(),
            noted: HashMap::default(),
            server: None,
            sampled_keys: Vec::new(),
            first_skipped: None,
        }
    }

    /// The time from the start of one round through the recording to the start of the next.
    pub fn length(&self, facts: &[FileFacts]) -> Span {
        let has_whole_seconds = facts.iter().any(|file| !file.each_second.is_empty());
        if has_whole_seconds || self.latest == Span::ZERO {
            // Commands that all have one time say nothing of a rate, so they come once a second.
            return Span::SECOND * (self.latest.div_floor(Span::SECOND) + 1);
        }
        self.latest + (self.latest / (self.operations - 1).max(1)).max(Span(1000))
    }
}

impl Visitor for RecordingTally {
    #[inline(always)]
    fn operation(&mut self, envelope: &Envelope, commands: &[RecordedCommand]) {
        if envelope.time > self.before_latest.0 {
            self.before_latest = (envelope.time, self.operations);
        }
        self.operations += 1;
        self.latest = envelope.time;
        self.longest_operation = self.longest_operation.max(commands.len());
        if !self.clients.contains(&envelope.client) && self.clients.len() < MAX_CLIENTS {
            self.clients.insert(envelope.client);
        }
        if self.operations == MANY_OPERATIONS
            && let Some(announce) = self.announce
        {
            announce(
                "The recording is long. Reading it through once, to check it before anything is sent...\n",
            );
        }
        if envelope.database != self.latest_database && self.databases.len() < MAX_DATABASES {
            self.latest_database = envelope.database;
            if let Some(database) = envelope.database {
                self.databases.insert(database);
            }
        }
        for (at, &command) in commands.iter().enumerate() {
            let id = usize::from(command.kind.id);
            if self.counts.len() <= id {
                self.counts.resize(id + 1, [0; 3]);
            }
            self.counts[id][CommandPosition::of(at, envelope.form) as usize] += 1;
            if at > 0
                && command.is_select()
                && self.databases.len() < MAX_DATABASES
                && let Some(database) = parse_number(command.words.get(1))
            {
                self.databases.insert(database);
            }
            if command.kind.runs_script()
                || command.kind.has_subcommand
                || self.scripts.awaits_answers()
            {
                self.scripts.follow(envelope, command);
            }
            if self.sample.draws()
                && let Some(key) = command.keys().next()
            {
                let stored = command.stored_string().map(|value| value.len() as u64);
                self.sample
                    .add(key, stored.or(envelope.found.filter(|&bytes| bytes > 0)));
            }
        }
        if self.operations >= self.horizon.operations || envelope.time > self.horizon.time {
            self.stops_at.get_or_insert((
                envelope.time + SPARE_TIME,
                self.operations.saturating_mul(2) + 1_000_000,
            ));
        }
    }

    fn skipped(
        &mut self,
        envelope: &Envelope,
        RecordedCommand { kind, words }: RecordedCommand,
        reason: SkipReason,
    ) {
        // A load that would replace the target's own library is held back, but a target that lacks it still needs it.
        if kind.title == "FUNCTION LOAD" {
            self.scripts
                .keep_noted_library(words.get(words.count() - 1));
        }
        self.latest = envelope.time;
        self.skipped += 1;
        self.first_skipped
            .get_or_insert_with(|| (kind.title.clone(), reason));
        if reason == SkipReason::CalledByScript {
            self.scripts.follow_call(envelope);
        }
    }

    fn note(&mut self, words: RecordedWords) {
        match Note::read(words) {
            Some(Note::Script(body)) => drop(self.scripts.keep_body(body)),
            Some(Note::Library(code)) => self.scripts.keep_noted_library(code),
            // Of several recordings, the largest server counts.
            Some(Note::Server(server))
                if self
                    .server
                    .as_ref()
                    .is_none_or(|kept| kept.memory_bytes < server.memory_bytes) =>
            {
                self.server = Some(server)
            }
            Some(Note::Sample(sampled)) if self.sampled_keys.len() < MAX_NOTED_KEYS => {
                self.sampled_keys.push(sampled)
            }
            Some(Note::Key {
                database,
                key,
                contents,
            }) if self.noted.len() < MAX_NOTED_KEYS => {
                self.noted.insert(key_id(database, key), contents);
                if let Some(contents) = contents
                    && self.sample.draws()
                {
                    self.sample.add(key, Some(contents.element_bytes));
                }
            }
            _ => {}
        }
    }

    #[inline]
    fn has_enough(&self) -> bool {
        self.stops_at
            .is_some_and(|(time, operations)| self.latest >= time || self.operations >= operations)
    }
}
