//! The first reading of a recording. It finds any bad line before load is sent, and learns what a replay must know ahead.

mod lifetimes;
mod remarks;
mod tally;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock};

use foldhash::HashMap;
use remarks::{choose_untimed_clock, describe_reading, describe_script_search};
use tally::{Announce, RecordingTally};
pub use tally::{CommandPosition, MAX_CLIENTS};

use super::cache_aside::{CacheAside, CacheAsideStudy};
use super::error::RecordingError;
use super::horizon::Horizon;
use super::kinds::CommandKinds;
use super::note::{KeyContents, SampledKey};
use super::patterns::Patterns;
use super::read::{FileFacts, RecordingReader};
use super::script_search;
use super::sift::{EARLIEST_REAL_DATE, Permissions, Scripts, Sifter, Visitor};
use super::tape::Tape;
use crate::error::Result;
use crate::plan::{GroupPlan, Load, Replay, Span, Target};
use crate::results::replay::{RecordedServer, SkipReason};
use crate::system::lock;
use crate::system::source::{self, Pipes};
use crate::workload::commands::{Handling, Lifetimes};

/// A recording of no more bytes and commands than this is kept in memory.
const TAPE_BYTES: u64 = 256 << 10;
const TAPE_COMMANDS: u64 = 5000;

/// The settings on which the operations of a recording depend.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct SurveySettings {
    files: Vec<PathBuf>,
    permissions: Permissions,
    /// The libraries of functions that the plan loads.
    functions: Vec<String>,
    /// Where to look for the scripts that the recording lacks.
    script_places: Vec<PathBuf>,
}

#[derive(Debug)]
pub struct Survey {
    settings: SurveySettings,
    pipes: Pipes,
    facts: Vec<FileFacts>,
    pub kinds: CommandKinds,
    /// For each kind of command, how often it is sent in each [`CommandPosition`].
    pub counts: Vec<[u64; 3]>,
    pub patterns: Patterns,
    pub scripts: Scripts,
    /// What `record` found in some keys, by [`key_id`](super::note::key_id). The value is `None` for a key that did
    /// not exist.
    pub noted: HashMap<u64, Option<KeyContents>>,
    /// The size of the recorded server, if `record` noted it.
    pub server: Option<RecordedServer>,
    /// The keys that `record` drew from all those of the server.
    pub sampled_keys: Vec<SampledKey>,
    pub databases: BTreeSet<u32>,
    /// The number of different clients, or `None` if the format does not name clients.
    pub clients: Option<u64>,
    pub operations: u64,
    /// The most commands in one operation.
    pub longest_operation: u64,
    /// The time from the start of one round through the recording to the start of the next. It is `None` if the
    /// recording has no times.
    pub length: Option<Span>,
    /// Operations a second at the recorded speed.
    rate: Option<f64>,
    /// Sentences for the user about how the replay departs from the files.
    pub notes: Vec<String>,
    horizon: Horizon,
    /// The time from which the dates in a file without times are counted.
    untimed_clock: Span,
    logs_transactions_in_order: bool,
    /// The operations themselves, if the recording is short enough to keep in memory.
    tape: Option<Tape>,
    lifetimes: OnceLock<Lifetimes>,
    cache_aside: OnceLock<CacheAside>,
}

/// The result of reading the files once.
struct SurveyReading {
    tally: RecordingTally,
    reader: RecordingReader,
    kinds: CommandKinds,
    is_whole: bool,
    earliest_untimed_date: Option<Span>,
    logs_transactions_in_order: bool,
    late_transactions: u64,
}

type OpenReader<'a> = &'a dyn Fn() -> Result<RecordingReader, RecordingError>;

impl SurveyReading {
    /// Reads the files up to the horizon. `earlier` is a first reading, which found out about the scripts and the
    /// order of transactions.
    fn of(
        open: OpenReader,
        settings: &SurveySettings,
        horizon: Horizon,
        earlier: Option<&SurveyReading>,
        announce: Option<Announce>,
    ) -> Result<SurveyReading, RecordingError> {
        let mut tally = RecordingTally::new(horizon, announce);
        for library in &settings.functions {
            tally.scripts.keep_given_library(library.as_bytes());
        }
        let mut reader = open()?;
        let scripts = earlier.map(|reading| &reading.tally.scripts);
        let mut sifter = Sifter::new(CommandKinds::default(), &settings.permissions, scripts);
        sifter.logs_transactions_in_order =
            earlier.is_some_and(|reading| reading.logs_transactions_in_order);
        let is_whole = sifter.sift(&mut reader, &mut tally)?;
        sifter.finish(tally.latest, &mut tally)?;
        Ok(SurveyReading {
            tally,
            reader,
            is_whole,
            earliest_untimed_date: sifter.earliest_untimed_date,
            logs_transactions_in_order: sifter.logs_transactions_in_order,
            late_transactions: sifter.late_transactions,
            kinds: sifter.kinds,
        })
    }
}

/// The recordings that one command has surveyed. Clones share them.
#[derive(Clone, Default)]
pub struct Recordings {
    pipes: Pipes,
    announce: Option<Announce>,
    surveys: Arc<Mutex<Vec<Arc<Survey>>>>,
}

impl Recordings {
    pub fn new(pipes: Pipes, announce: Option<Announce>) -> Recordings {
        Recordings {
            pipes,
            announce,
            surveys: Arc::default(),
        }
    }

    /// Surveys the recording as far as this plan's run can get.
    pub fn survey(&self, group: &GroupPlan, replay: &Replay) -> Result<Arc<Survey>> {
        self.survey_to(group, replay, Horizon::of(group, replay))
    }

    /// Surveys the recording up to `horizon`. The result is kept, so the same files are surveyed again only for a run
    /// that gets further.
    pub fn survey_to(
        &self,
        group: &GroupPlan,
        replay: &Replay,
        horizon: Horizon,
    ) -> Result<Arc<Survey>> {
        let settings = SurveySettings {
            files: replay.files.clone(),
            permissions: Permissions {
                sends_all: replay.sends_all,
                is_sealed: replay.sends_all && group.target.is_private(),
            },
            functions: group.prepare.functions().to_vec(),
            script_places: replay.scripts.clone(),
        };
        let is_sufficient = |survey: &&Arc<Survey>| {
            survey.settings == settings
                && survey.horizon.operations >= horizon.operations
                && survey.horizon.time >= horizon.time
        };
        if let Some(survey) = lock(&self.surveys).iter().find(is_sufficient) {
            return Ok(survey.clone());
        }
        let open = || RecordingReader::open(&self.pipes, &replay.files, &[]);
        // `record` puts its notes at the end of a log. A trace may be too long to read through, and a pipe endless.
        let facts = open()?.facts();
        let has_end = replay.files.iter().all(|path| path.is_file())
            && facts
                .iter()
                .all(|file| file.is_timed && file.each_second.is_empty());
        let horizon = if has_end { Horizon::WHOLE } else { horizon };
        let mut survey = Survey::read(&open, settings, horizon, self)?;
        survey.keep_if_short()?;
        let survey = Arc::new(survey);
        lock(&self.surveys).push(survey.clone());
        Ok(survey)
    }
}

impl Survey {
    pub fn read(
        open: OpenReader,
        settings: SurveySettings,
        horizon: Horizon,
        recordings: &Recordings,
    ) -> Result<Survey, RecordingError> {
        let mut reading = SurveyReading::of(open, &settings, horizon, None, recordings.announce)?;
        let mut script_note = None;
        if !settings.script_places.is_empty() {
            let scripts = &mut reading.tally.scripts;
            let found = script_search::find(&settings.script_places, scripts.missing())?;
            for body in &found {
                scripts.keep_body(body);
            }
            script_note = Some(describe_script_search(found.len(), &scripts.missing()));
        }
        // A script's text may come later than its runs, and so may the proof that an empty transaction was really empty.
        let has_misjudged = reading.logs_transactions_in_order && reading.late_transactions > 0;
        if reading.tally.scripts.has_runs || has_misjudged {
            let second = SurveyReading::of(
                open,
                &settings,
                horizon,
                Some(&reading),
                recordings.announce,
            )?;
            let first = std::mem::replace(&mut reading, second);
            reading.tally.scripts = first.tally.scripts;
        }
        let scripts = std::mem::take(&mut reading.tally.scripts);
        let SurveyReading {
            mut tally,
            reader,
            kinds,
            is_whole,
            earliest_untimed_date,
            logs_transactions_in_order,
            late_transactions,
        } = reading;
        let files: Vec<_> = settings
            .files
            .iter()
            .map(|path| source::name(path))
            .collect();
        if tally.operations == 0 {
            return Err(match tally.first_skipped {
                Some((example, SkipReason::Destructive)) => {
                    RecordingError::OnlyDestructive { files, example }
                }
                Some((example, _)) => RecordingError::OnlyUnreplayable { files, example },
                None => RecordingError::Empty { files },
            });
        }
        let facts = reader.facts();
        let length = reader.is_timed.then(|| tally.length(&facts));
        // A reading that stops early has seen only some of the operations of its last second.
        let (time, operations) = match tally.before_latest {
            (time, operations @ 1..) if !is_whole => (length.map(|_| time), operations),
            _ => (length, tally.operations),
        };
        let mut notes = describe_reading(&files, &facts, &reader, late_transactions);
        notes.extend(script_note);
        let untimed_clock =
            earliest_untimed_date.map(|date| choose_untimed_clock(date, &mut notes));
        tally.counts.resize(kinds.all.len(), [0; 3]);
        let is_short = facts.iter().map(|file| file.bytes).sum::<u64>() <= TAPE_BYTES
            && (tally.operations * tally.longest_operation as u64).saturating_add(tally.skipped)
                <= TAPE_COMMANDS;
        Ok(Survey {
            settings,
            pipes: recordings.pipes.clone(),
            notes,
            kinds,
            counts: tally.counts,
            patterns: Patterns::of(&tally.sample),
            scripts,
            noted: tally.noted,
            server: tally.server,
            sampled_keys: tally.sampled_keys,
            databases: tally.databases,
            clients: facts
                .iter()
                .all(|file| file.has_clients)
                .then_some(tally.clients.len() as u64),
            operations: tally.operations,
            longest_operation: tally.longest_operation as u64,
            length,
            rate: time.map(|time| operations as f64 / time.as_seconds()),
            facts,
            horizon: if is_whole { Horizon::WHOLE } else { horizon },
            untimed_clock: untimed_clock.unwrap_or(EARLIEST_REAL_DATE),
            logs_transactions_in_order,
            lifetimes: OnceLock::new(),
            cache_aside: OnceLock::new(),
            tape: (is_whole && is_short).then(Tape::default),
        })
    }

    /// Fills the tape, if `read` found the recording short enough for one.
    fn keep_if_short(&mut self) -> Result<(), RecordingError> {
        if let Some(mut tape) = self.tape.take() {
            tape.kinds = self.sift(&mut tape)?.1;
            self.tape = Some(tape);
        }
        Ok(())
    }

    /// Gives the visitor the recording from its start. Returns whether the recording ended before the visitor had enough.
    pub fn play(&self, visitor: &mut impl Visitor) -> Result<bool, RecordingError> {
        match &self.tape {
            Some(tape) => Ok(tape.play(visitor)),
            None => self.sift(visitor).map(|(came_to_end, _)| came_to_end),
        }
    }

    fn sift(&self, visitor: &mut impl Visitor) -> Result<(bool, CommandKinds), RecordingError> {
        let mut reader = RecordingReader::open(&self.pipes, &self.settings.files, &self.facts)?;
        let mut sifter = Sifter::new(
            self.kinds.clone(),
            &self.settings.permissions,
            Some(&self.scripts),
        );
        sifter.untimed_clock = self.untimed_clock;
        sifter.logs_transactions_in_order = self.logs_transactions_in_order;
        Ok((sifter.sift(&mut reader, visitor)?, sifter.kinds))
    }

    /// Where the recorded application stores a key after missing it. Finding that out takes a reading of its own.
    pub fn cache_aside(&self) -> &CacheAside {
        self.cache_aside.get_or_init(|| {
            let mut study = CacheAsideStudy::new(&self.patterns, &self.noted, self.horizon);
            if CacheAsideStudy::is_needed_for(&self.kinds) {
                // A file that can no longer be read is reported when it is replayed.
                let _ = self.play(&mut study);
            }
            study.finish()
        })
    }

    /// Whether the survey reached the end of the recording.
    pub fn is_whole(&self) -> bool {
        self.horizon == Horizon::WHOLE
    }

    /// A hash of the files' contents, which identifies the recording whatever its files are called.
    pub fn digest(&self) -> String {
        let digests = self
            .facts
            .iter()
            .map(|file| format!("{:016x}", file.digest));
        digests.collect::<Vec<_>>().join("+")
    }

    /// Whether some recorded clients must share a connection, so that WATCH cannot be sent.
    pub fn shares_connections(&self, target: &Target, load: &Load) -> bool {
        target.layout.is_partitioned() || self.clients > Some(load.connections.into())
    }

    /// The number of operations that fall due in one round through the recording, when this group replays it.
    pub fn operations_due(&self, group: &GroupPlan) -> u64 {
        let refills = group.replay().is_some_and(|replay| replay.refills);
        let operations = self.operations.saturating_sub(if refills {
            self.cache_aside().recorded_refills
        } else {
            0
        });
        if !self.shares_connections(&group.target, &group.load) {
            return operations;
        }
        let kinds = self.kinds.all.iter().zip(&self.counts);
        let watches = kinds.filter(|(kind, _)| kind.handling == Handling::Watch);
        let skipped: u64 = watches
            .map(|(_, counts)| counts[CommandPosition::First as usize])
            .sum();
        operations.saturating_sub(skipped)
    }

    /// The operations that fall due in a second at the recorded speed.
    pub fn rate(&self, group: &GroupPlan) -> Option<f64> {
        Some(self.rate? * self.operations_due(group) as f64 / self.operations as f64)
    }
}
