//! The first reading of a recording. It finds any bad line before load is sent, and learns what a replay must know ahead.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock};

use foldhash::{HashMap, HashSet};

use super::kinds::{Command, Handling, Kinds};
use super::note::{Contents, Note, key_id};
use super::patterns::{Patterns, Sample};
use super::read::{FileFacts, LONGEST_SILENCE, Reader, Words};
use super::sift::{EARLIEST_REAL_DATE, Form, Permissions, Scripts, Sending, Sifter, Visitor};
use super::tape::Tape;
use crate::error::{Error, Result};
use crate::plan::setting::REPLAY_ALL;
use crate::plan::units::plural;
use crate::plan::{Load, Plan, Replay, Span, Target};
use crate::protocol::parse_number;
use crate::results::replay::SkipReason;
use crate::system::clock::Clock;
use crate::system::{lock, source};

/// Past these, further clients, databases and noted keys are not told apart or kept.
pub const MOST_CLIENTS: usize = 100_000;
const MOST_DATABASES: usize = 1000;
const MOST_NOTED_KEYS: usize = 400_000;
/// How far a survey reads past what is needed, as files may then merge in another order.
const SPARE_TIME: Span = Span::seconds(2);

/// A recording of no more bytes and commands than this is kept in memory.
const TAPE_BYTES: u64 = 256 << 10;
const TAPE_COMMANDS: u64 = 5000;
/// In a file without times whose dates have passed, the first key to expire is given this long.
const LEAST_UNTIMED_LIFE: Span = Span::seconds(3600);

/// A first reading of this many operations takes long enough to be mentioned.
const MANY_OPERATIONS: u64 = 10_000_000;

static ANNOUNCE: OnceLock<fn(&str)> = OnceLock::new();

/// Sets what tells the user that a first reading goes on. That comes before there is a run to watch.
pub fn announce_long_readings(announce: fn(&str)) {
    ANNOUNCE.get_or_init(|| announce);
}

/// How much of a recording a run can come to.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Horizon {
    pub operations: u64,
    pub time: Span,
}

impl Horizon {
    pub const WHOLE: Horizon = Horizon {
        operations: u64::MAX,
        time: Span::FOREVER,
    };

    pub fn of(plan: &Plan, replay: &Replay) -> Horizon {
        let load = &plan.load;
        let seconds = load
            .duration
            .map(|duration| (duration + load.warmup).as_seconds());
        let highest = load
            .rate_profile
            .as_ref()
            .map(|profile| profile.highest())
            .or(load.rate);
        match (load.requests, seconds, replay.speed, highest) {
            _ if let Some((operations, time)) = replay.prefills_until => {
                Horizon { operations, time }
            }
            (Some(operations), ..) if load.warmup == Span::ZERO => Horizon {
                operations,
                ..Horizon::WHOLE
            },
            (_, Some(seconds), Some(speed), _) => Horizon {
                time: Span::from(seconds * speed),
                ..Horizon::WHOLE
            },
            // Poisson arrivals may outrun their rate.
            (_, Some(seconds), _, Some(rate)) => Horizon {
                operations: (1.1 * seconds * rate + 1000.0) as u64,
                ..Horizon::WHOLE
            },
            _ => Horizon::WHOLE,
        }
    }
}

/// How far a reading has come on its way to a horizon.
pub struct Reach {
    horizon: Horizon,
    operations: u64,
    time: Span,
}

impl Reach {
    pub fn new(horizon: Horizon) -> Reach {
        Reach {
            horizon,
            operations: 0,
            time: Span::ZERO,
        }
    }

    pub fn advance(&mut self, sending: &Sending) {
        self.operations += 1;
        self.time = sending.time;
    }

    pub fn is_at_horizon(&self) -> bool {
        self.operations >= self.horizon.operations || self.time > self.horizon.time
    }
}

/// The settings on which the operations of a recording depend.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Terms {
    files: Vec<PathBuf>,
    permissions: Permissions,
    /// The libraries of functions that the plan loads.
    functions: Vec<String>,
}

/// Where a command stands in its operation, which decides the row that it is counted in.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Position {
    First,
    InTransaction,
    /// It begins the transaction that stands for a script.
    BeforeScriptCalls,
}

impl Position {
    pub const ALL: [Position; 3] = [
        Position::First,
        Position::InTransaction,
        Position::BeforeScriptCalls,
    ];

    #[inline]
    pub fn of(step: usize, form: Form) -> Position {
        match (step, form) {
            (1.., _) => Position::InTransaction,
            (0, Form::ScriptCalls) => Position::BeforeScriptCalls,
            (0, _) => Position::First,
        }
    }
}

#[derive(Debug)]
pub struct Survey {
    terms: Terms,
    pub facts: Vec<FileFacts>,
    pub kinds: Kinds,
    /// How often each kind is sent in each [`Position`].
    pub counts: Vec<[u64; 3]>,
    pub patterns: Patterns,
    pub scripts: Scripts,
    /// What `record` found in some keys; `None` if one did not exist.
    pub noted: HashMap<u64, Option<Contents>>,
    pub databases: BTreeSet<u32>,
    /// `None` if the format has none.
    pub clients: Option<u64>,
    pub operations: u64,
    /// The most commands in one operation.
    pub longest_operation: u64,
    /// The time from one pass's start to the next one's, if it has times.
    pub length: Option<Span>,
    /// Operations a second at the recorded speed.
    rate: Option<f64>,
    pub notes: Vec<String>,
    horizon: Horizon,
    /// The time from which the dates in a file without times are counted.
    untimed_clock: Span,
    logs_transactions_in_order: bool,
    tape: Option<Tape>,
}

struct Surveyor {
    horizon: Horizon,
    /// When to stop, once the horizon is reached.
    stops_at: Option<(Span, u64)>,
    operations: u64,
    skipped: u64,
    longest_operation: usize,
    latest: Span,
    /// The time of the latest operation, and how many came before that time.
    before_latest: (Span, u64),
    counts: Vec<[u64; 3]>,
    sample: Sample,
    clients: HashSet<u64>,
    databases: BTreeSet<u32>,
    latest_database: Option<u32>,
    scripts: Scripts,
    noted: HashMap<u64, Option<Contents>>,
    first_skipped: Option<(String, SkipReason)>,
}

/// What one reading of the files leaves.
struct Reading {
    found: Surveyor,
    reader: Reader,
    kinds: Kinds,
    is_whole: bool,
    earliest_untimed_date: Option<Span>,
    logs_transactions_in_order: bool,
    late_transactions: u64,
}

type Open<'a> = &'a dyn Fn() -> Result<Reader, String>;

impl Reading {
    /// `earlier` is a first reading, which found out about the scripts and the order of transactions.
    fn of(
        open: Open,
        terms: &Terms,
        horizon: Horizon,
        earlier: Option<&Reading>,
    ) -> Result<Reading, String> {
        let mut found = Surveyor {
            horizon,
            stops_at: None,
            operations: 0,
            skipped: 0,
            longest_operation: 1,
            latest: Span::ZERO,
            before_latest: (Span::ZERO, 0),
            counts: Vec::new(),
            sample: Sample::default(),
            clients: HashSet::default(),
            databases: BTreeSet::new(),
            latest_database: None,
            scripts: Scripts::default(),
            noted: HashMap::default(),
            first_skipped: None,
        };
        for library in &terms.functions {
            found.scripts.keep_given_library(library.as_bytes());
        }
        let mut reader = open()?;
        let scripts = earlier.map(|reading| &reading.found.scripts);
        let mut sifter = Sifter::new(Kinds::default(), &terms.permissions, scripts);
        sifter.logs_transactions_in_order =
            earlier.is_some_and(|reading| reading.logs_transactions_in_order);
        let is_whole = sifter.sift(&mut reader, &mut found)?;
        sifter.finish(found.latest, &mut found)?;
        Ok(Reading {
            found,
            reader,
            is_whole,
            earliest_untimed_date: sifter.earliest_untimed_date,
            logs_transactions_in_order: sifter.logs_transactions_in_order,
            late_transactions: sifter.late_transactions,
            kinds: sifter.kinds,
        })
    }
}

impl Survey {
    /// Reads as far as this plan's run can come.
    pub fn for_plan(plan: &Plan, replay: &Replay) -> Result<Arc<Survey>> {
        Survey::of(plan, replay, Horizon::of(plan, replay))
    }

    /// A process reads the same files only once for this, unless a later run comes further.
    pub fn of(plan: &Plan, replay: &Replay, horizon: Horizon) -> Result<Arc<Survey>> {
        static MADE: Mutex<Vec<Arc<Survey>>> = Mutex::new(Vec::new());
        let terms = Terms {
            files: replay.files.clone(),
            permissions: Permissions {
                sends_all: replay.sends_all,
                is_sealed: replay.sends_all && plan.target.is_private(),
            },
            functions: plan.workload.functions.clone(),
        };
        let serves = |survey: &&Arc<Survey>| {
            survey.terms == terms
                && survey.horizon.operations >= horizon.operations
                && survey.horizon.time >= horizon.time
        };
        if let Some(survey) = lock(&MADE).iter().find(serves) {
            return Ok(survey.clone());
        }
        let open = || Reader::open(&replay.files, &[]);
        // `record` puts its notes at the end of a log. A trace may be too long to read through, and a pipe endless.
        let facts = open().map_err(Error::Usage)?.facts();
        let has_end = replay.files.iter().all(|path| path.is_file())
            && facts
                .iter()
                .all(|file| file.is_timed && file.each_second.is_empty());
        let horizon = if has_end { Horizon::WHOLE } else { horizon };
        let mut survey = Survey::read(&open, terms, horizon).map_err(Error::Usage)?;
        survey.keep_if_short().map_err(Error::Usage)?;
        let survey = Arc::new(survey);
        lock(&MADE).push(survey.clone());
        Ok(survey)
    }

    pub fn read(open: Open, terms: Terms, horizon: Horizon) -> Result<Survey, String> {
        let mut reading = Reading::of(open, &terms, horizon, None)?;
        // A script's text may come later than its runs, and so may the proof that an empty transaction was really empty.
        let has_misjudged = reading.logs_transactions_in_order && reading.late_transactions > 0;
        if reading.found.scripts.has_runs || has_misjudged {
            let second = Reading::of(open, &terms, horizon, Some(&reading))?;
            let first = std::mem::replace(&mut reading, second);
            reading.found.scripts = first.found.scripts;
        }
        let scripts = std::mem::take(&mut reading.found.scripts);
        let Reading {
            mut found,
            reader,
            kinds,
            is_whole,
            earliest_untimed_date,
            logs_transactions_in_order,
            late_transactions,
        } = reading;
        let names: Vec<_> = terms.files.iter().map(|path| source::name(path)).collect();
        if found.operations == 0 {
            let cause = match found.first_skipped {
                Some((title, SkipReason::Destructive)) => format!(
                    "only commands that are skipped, such as {title}; {REPLAY_ALL} sends that"
                ),
                Some((title, _)) => {
                    format!("only commands that cannot be replayed, such as {title}")
                }
                None => "no command; record while the server has traffic".into(),
            };
            return Err(format!("{} holds {cause}", names.join(" and ")));
        }
        let facts = reader.facts();
        let length = reader.is_timed.then(|| found.length(&facts));
        // A reading that stops early has seen only some of the operations of its last second.
        let (time, operations) = match found.before_latest {
            (time, operations @ 1..) if !is_whole => (length.map(|_| time), operations),
            _ => (length, found.operations),
        };
        let mut notes = notes(&names, &facts, &reader);
        notes.extend((late_transactions > 0).then(|| {
            format!(
                "The log has the commands of {} after the EXEC, as Dragonfly writes them, so they were sent before it.",
                plural(late_transactions, "transaction")
            )
        }));
        let untimed_clock =
            earliest_untimed_date.map(|date| choose_untimed_clock(date, &mut notes));
        found.counts.resize(kinds.all.len(), [0; 3]);
        let is_short = facts.iter().map(|file| file.bytes).sum::<u64>() <= TAPE_BYTES
            && (found.operations * found.longest_operation as u64).saturating_add(found.skipped)
                <= TAPE_COMMANDS;
        Ok(Survey {
            terms,
            notes,
            kinds,
            counts: found.counts,
            patterns: Patterns::of(&found.sample),
            scripts,
            noted: found.noted,
            databases: found.databases,
            clients: facts
                .iter()
                .all(|file| file.has_clients)
                .then_some(found.clients.len() as u64),
            operations: found.operations,
            longest_operation: found.longest_operation as u64,
            length,
            rate: time.map(|time| operations as f64 / time.as_seconds()),
            facts,
            horizon: if is_whole { Horizon::WHOLE } else { horizon },
            untimed_clock: untimed_clock.unwrap_or(EARLIEST_REAL_DATE),
            logs_transactions_in_order,
            tape: (is_whole && is_short).then(Tape::default),
        })
    }

    /// Fills the tape, if `read` found the recording short enough for one.
    fn keep_if_short(&mut self) -> Result<(), String> {
        if let Some(mut tape) = self.tape.take() {
            tape.kinds = self.sift(&mut tape)?.1;
            self.tape = Some(tape);
        }
        Ok(())
    }

    /// Gives the visitor the recording from its start. Returns whether the recording ended before the visitor had enough.
    pub fn play(&self, visitor: &mut impl Visitor) -> Result<bool, String> {
        match &self.tape {
            Some(tape) => Ok(tape.play(visitor)),
            None => self.sift(visitor).map(|(came_to_end, _)| came_to_end),
        }
    }

    fn sift(&self, visitor: &mut impl Visitor) -> Result<(bool, Kinds), String> {
        let mut reader = Reader::open(&self.terms.files, &self.facts)?;
        let mut sifter = Sifter::new(
            self.kinds.clone(),
            &self.terms.permissions,
            Some(&self.scripts),
        );
        sifter.untimed_clock = self.untimed_clock;
        sifter.logs_transactions_in_order = self.logs_transactions_in_order;
        Ok((sifter.sift(&mut reader, visitor)?, sifter.kinds))
    }

    pub fn is_whole(&self) -> bool {
        self.horizon == Horizon::WHOLE
    }

    /// Tells this recording from others, whatever its files are called.
    pub fn digest(&self) -> String {
        let digests = self
            .facts
            .iter()
            .map(|file| format!("{:016x}", file.digest));
        digests.collect::<Vec<_>>().join("+")
    }

    /// Whether some clients have no connection to themselves, so that WATCH cannot be sent.
    pub fn shares_connections(&self, target: &Target, load: &Load) -> bool {
        target.layout.is_partitioned() || self.clients > Some(load.connections.into())
    }

    /// The operations of one round that fall due with this target and load.
    pub fn operations_due(&self, target: &Target, load: &Load) -> u64 {
        let kinds = self.kinds.all.iter().zip(&self.counts);
        let watches = kinds.filter(|(kind, _)| kind.handling == Handling::Watch);
        let skipped: u64 = watches
            .map(|(_, counts)| counts[Position::First as usize])
            .sum();
        self.operations
            - if self.shares_connections(target, load) {
                skipped
            } else {
                0
            }
    }

    /// The operations that fall due in a second at the recorded speed.
    pub fn rate(&self, target: &Target, load: &Load) -> Option<f64> {
        Some(self.rate? * self.operations_due(target, load) as f64 / self.operations as f64)
    }
}

/// Chooses the time from which to count the dates in a file that has no times, and says so in a note.
fn choose_untimed_clock(earliest_date: Span, notes: &mut Vec<String>) -> Span {
    let now = Span::from(Clock::SYSTEM.unix_seconds(Clock::SYSTEM.now()));
    let is_still_ahead = earliest_date > now + Span::seconds(60);
    let (clock, basis) = match is_still_ahead {
        true => (now, "when the file was read"),
        false => (
            (earliest_date - LEAST_UNTIMED_LIFE).max(EARLIEST_REAL_DATE),
            "an hour before the earliest of them",
        ),
    };
    let date = jiff::Timestamp::from_second(clock.whole(Span::SECOND) as i64).unwrap_or_default();
    notes.push(format!(
        "The recording has expiry dates and no times, so each date became the time that was left at {date}, {basis}. \
         With aof-timestamp-enabled, a server writes the true times."
    ));
    clock
}

fn notes(names: &[String], facts: &[FileFacts], reader: &Reader) -> Vec<String> {
    let mut notes = Vec::new();
    for (name, file) in names.iter().zip(facts) {
        notes.extend(
            file.is_cut
                .then(|| format!("The last line of {name} is cut short, and was left out.")),
        );
        notes.extend((file.steps_back > 0).then(|| format!("Time goes back in {name}, so its pieces are played in turn. Give them as separate files to merge them by time.")));
    }
    notes.extend(
        (reader.silences > 0)
            .then(|| format!("Each silence of over {LONGEST_SILENCE} was cut to a second.")),
    );
    if !reader.is_timed && facts.iter().any(|file| file.is_timed) {
        notes.push("Not every file has times, so they are played one after another.".into());
    }
    notes
}

impl Surveyor {
    /// The time from one round's start to the next one's.
    fn length(&self, facts: &[FileFacts]) -> Span {
        let has_whole_seconds = facts.iter().any(|file| !file.each_second.is_empty());
        if has_whole_seconds || self.latest == Span::ZERO {
            // Commands that all have one time say nothing of a rate, so they come once a second.
            return Span::SECOND * (self.latest.whole(Span::SECOND) + 1);
        }
        self.latest + (self.latest / (self.operations - 1).max(1)).max(Span(1000))
    }
}

impl Visitor for Surveyor {
    #[inline(always)]
    fn operation(&mut self, sending: &Sending, commands: &[Command]) {
        if sending.time > self.before_latest.0 {
            self.before_latest = (sending.time, self.operations);
        }
        (self.operations, self.latest) = (self.operations + 1, sending.time);
        self.longest_operation = self.longest_operation.max(commands.len());
        if !self.clients.contains(&sending.client) && self.clients.len() < MOST_CLIENTS {
            self.clients.insert(sending.client);
        }
        if self.operations == MANY_OPERATIONS
            && let Some(announce) = ANNOUNCE.get()
        {
            announce(
                "The recording is long. Reading it through once, to check it before anything is sent...\n",
            );
        }
        if sending.database != self.latest_database && self.databases.len() < MOST_DATABASES {
            self.latest_database = sending.database;
            self.databases.extend(sending.database);
        }
        for (at, &command) in commands.iter().enumerate() {
            let id = usize::from(command.kind.id);
            if self.counts.len() <= id {
                self.counts.resize(id + 1, [0; 3]);
            }
            self.counts[id][Position::of(at, sending.form) as usize] += 1;
            if at > 0 && command.is_select() && self.databases.len() < MOST_DATABASES {
                self.databases
                    .extend(parse_number::<u32>(command.words.get(1)));
            }
            if command.kind.runs_script()
                || command.kind.has_subcommand
                || self.scripts.awaits_answers()
            {
                self.scripts.follow(sending, command);
            }
            if self.sample.draws()
                && let Some(key) = command.keys().next()
            {
                let stored = command.stored_string().map(|value| value.len() as u64);
                self.sample
                    .add(key, stored.or(sending.found.filter(|&bytes| bytes > 0)));
            }
        }
        if self.operations >= self.horizon.operations || sending.time > self.horizon.time {
            self.stops_at.get_or_insert((
                sending.time + SPARE_TIME,
                self.operations.saturating_mul(2) + 1_000_000,
            ));
        }
    }

    fn skipped(&mut self, sending: &Sending, Command { kind, words }: Command, reason: SkipReason) {
        // A load that would replace the target's own library is held back, but a target that lacks it still needs it.
        if kind.title == "FUNCTION LOAD" {
            self.scripts
                .keep_noted_library(words.get(words.count() - 1));
        }
        self.latest = sending.time;
        self.skipped += 1;
        self.first_skipped
            .get_or_insert_with(|| (kind.title.clone(), reason));
        if reason == SkipReason::CalledByScript {
            self.scripts.follow_call(sending);
        }
    }

    fn note(&mut self, words: Words) {
        match Note::read(words) {
            Some(Note::Script(body)) => drop(self.scripts.keep_body(body)),
            Some(Note::Library(code)) => self.scripts.keep_noted_library(code),
            Some(Note::Key {
                database,
                key,
                contents,
            }) if self.noted.len() < MOST_NOTED_KEYS => {
                self.noted.insert(key_id(database, key), contents);
                if let Some(contents) = contents.filter(|_| self.sample.draws()) {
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
