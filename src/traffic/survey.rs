//! The first reading of a recording. It finds any bad line before load is sent, and learns what a replay must know ahead.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock};

use foldhash::{HashMap, HashSet};

use super::kinds::{Handling, Kinds};
use super::note::{Contents, Note, key_id};
use super::patterns::{Patterns, Sample};
use super::read::{FileFacts, LONGEST_SILENCE, Reader, Words};
use super::sift::{Command, Scripts, Sending, Sifter, Visitor};
use crate::error::{Error, Result};
use crate::plan::setting::REPLAY_ALL;
use crate::plan::{Plan, Replay, Span};
use crate::protocol::parse_number;
use crate::results::replay::SkipReason;
use crate::system::{lock, source};

/// Past these, further clients, scripts and databases are not told apart or kept.
pub const MOST_CLIENTS: usize = 100_000;
const MOST_SCRIPT_BYTES: usize = 32 << 20;
const MOST_DATABASES: usize = 1000;
const MOST_NOTED_KEYS: usize = 400_000;
/// How far a survey reads past what is needed, as files may then merge in another order.
const SPARE_TIME: Span = Span::seconds(2);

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

#[derive(Debug)]
pub struct Survey {
    pub files: Vec<PathBuf>,
    pub sends_all: bool,
    pub facts: Vec<FileFacts>,
    pub kinds: Kinds,
    /// How often each kind is sent alone, and within a transaction.
    pub counts: Vec<[u64; 2]>,
    pub patterns: Patterns,
    pub scripts: Scripts,
    /// What `record` found in some keys; `None` if one did not exist.
    pub noted: HashMap<u64, Option<Contents>>,
    pub databases: BTreeSet<u32>,
    /// `None` if the format has none.
    pub clients: Option<u64>,
    pub operations: u64,
    /// The time from one pass's start to the next one's, if it has times.
    pub length: Option<Span>,
    pub notes: Vec<String>,
    horizon: Horizon,
}

struct Surveyor {
    horizon: Horizon,
    /// When to stop, once the horizon is reached.
    stops_at: Option<(Span, u64)>,
    operations: u64,
    latest: Span,
    counts: Vec<[u64; 2]>,
    sample: Sample,
    clients: HashSet<u64>,
    databases: BTreeSet<u32>,
    latest_database: Option<u32>,
    scripts: Scripts,
    script_bytes: usize,
    noted: HashMap<u64, Option<Contents>>,
    /// Each client's EVALSHA, while that is its latest command and no script has been seen to run.
    unanswered: HashMap<u64, (Vec<u8>, (usize, u64))>,
    latest_client: u64,
    /// The place of the latest script's call, unless everything is to be sent.
    latest_script: Option<(usize, u64)>,
    sends_all: bool,
    first_skipped: Option<(String, SkipReason)>,
}

impl Survey {
    /// A process reads the same files only once for this, unless a later run comes further.
    pub fn of(replay: &Replay, horizon: Horizon) -> Result<Arc<Survey>> {
        static MADE: Mutex<Vec<Arc<Survey>>> = Mutex::new(Vec::new());
        let serves = |survey: &&Arc<Survey>| {
            (&survey.files, survey.sends_all) == (&replay.files, replay.sends_all)
                && survey.horizon.operations >= horizon.operations
                && survey.horizon.time >= horizon.time
        };
        if let Some(survey) = lock(&MADE).iter().find(serves) {
            return Ok(survey.clone());
        }
        let reader = Reader::open(&replay.files, &[]).map_err(Error::Usage)?;
        // `record` puts its notes at the end of a log. A trace may be too long to read through, and a pipe endless.
        let has_end = replay.files.iter().all(|path| path.is_file())
            && reader
                .facts()
                .iter()
                .all(|file| file.is_timed && file.each_second.is_empty());
        let horizon = if has_end { Horizon::WHOLE } else { horizon };
        let survey = Arc::new(Survey::read(reader, replay, horizon).map_err(Error::Usage)?);
        lock(&MADE).push(survey.clone());
        Ok(survey)
    }

    pub fn read(mut reader: Reader, replay: &Replay, horizon: Horizon) -> Result<Survey, String> {
        let mut found = Surveyor {
            horizon,
            stops_at: None,
            operations: 0,
            latest: Span::ZERO,
            counts: Vec::new(),
            sample: Sample::default(),
            clients: HashSet::default(),
            databases: BTreeSet::new(),
            latest_database: None,
            scripts: Scripts::default(),
            script_bytes: 0,
            noted: HashMap::default(),
            unanswered: HashMap::default(),
            latest_client: 0,
            latest_script: None,
            sends_all: replay.sends_all,
            first_skipped: None,
        };
        let mut sifter = Sifter::new(Kinds::default(), replay.sends_all, None);
        let is_whole = sifter.sift(&mut reader, &mut found)?;
        sifter.finish(found.latest, &mut found);
        let names: Vec<_> = replay.files.iter().map(|path| source::name(path)).collect();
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
        let gap = match facts.iter().any(|file| !file.each_second.is_empty()) {
            true => Span::SECOND,
            false => (found.latest / (found.operations - 1).max(1)).max(Span(1000)),
        };
        let last = if gap == Span::SECOND {
            Span::SECOND * found.latest.whole(Span::SECOND)
        } else {
            found.latest
        };
        found.counts.resize(sifter.kinds.all.len(), [0; 2]);
        Ok(Survey {
            files: replay.files.clone(),
            sends_all: replay.sends_all,
            notes: notes(&names, &facts, &reader),
            kinds: sifter.kinds,
            counts: found.counts,
            patterns: Patterns::of(&found.sample),
            scripts: found.scripts,
            noted: found.noted,
            databases: found.databases,
            clients: facts
                .iter()
                .all(|file| file.has_clients)
                .then_some(found.clients.len() as u64),
            operations: found.operations,
            length: reader.is_timed.then_some(last + gap),
            facts,
            horizon: if is_whole { Horizon::WHOLE } else { horizon },
        })
    }

    /// Reads it again from the start. Returns whether it came to the end before the visitor had enough.
    pub fn play(&self, visitor: &mut impl Visitor) -> Result<bool, String> {
        let mut reader = Reader::open(&self.files, &self.facts)?;
        Sifter::new(self.kinds.clone(), self.sends_all, Some(&self.scripts))
            .sift(&mut reader, visitor)
    }

    pub fn is_whole(&self) -> bool {
        self.horizon == Horizon::WHOLE
    }

    /// Operations a second at the recorded speed.
    pub fn rate(&self) -> Option<f64> {
        Some(self.operations as f64 / self.length?.as_seconds())
    }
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
    /// Returns its digest.
    fn keep_script(&mut self, body: &[u8]) -> Vec<u8> {
        let digest = sha1_smol::Sha1::from(body)
            .digest()
            .to_string()
            .into_bytes();
        if self.script_bytes < MOST_SCRIPT_BYTES && !self.scripts.bodies.contains_key(&digest) {
            self.script_bytes += body.len() + 200;
            self.scripts.bodies.insert(digest.clone(), body.into());
        }
        digest
    }

    /// The log shows an EVALSHA whether or not the server had the script. It had not if the client then sends that.
    #[cold]
    fn follow_scripts(&mut self, sending: &Sending, Command { kind, words }: Command) {
        let earlier = self.unanswered.remove(&sending.client);
        let sent = match kind.title.as_str() {
            "EVAL" | "EVAL_RO" => Some(self.keep_script(words.get(1))),
            "SCRIPT LOAD" => Some(self.keep_script(words.get(2))),
            _ => None,
        };
        if let Some((_, place)) = earlier.filter(|(digest, _)| {
            Some(digest) == sent.as_ref() && self.scripts.skipped.len() < MOST_CLIENTS
        }) {
            self.scripts.skipped.insert(place, SkipReason::RefusedThen);
        }
        if kind.handling == Handling::RunsStoredScript && self.unanswered.len() < MOST_CLIENTS {
            self.unanswered.insert(
                sending.client,
                (words.get(1).to_ascii_lowercase(), sending.place),
            );
            self.latest_client = sending.client;
            if self.scripts.called.len() < MOST_CLIENTS {
                self.scripts
                    .called
                    .insert(words.get(1).to_ascii_lowercase());
            }
        }
    }
}

impl Visitor for Surveyor {
    #[inline(always)]
    fn operation(&mut self, sending: &Sending, commands: &[Command]) {
        (self.operations, self.latest) = (self.operations + 1, sending.time);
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
                self.counts.resize(id + 1, [0; 2]);
            }
            self.counts[id][usize::from(at > 0)] += 1;
            if at > 0 && command.is_select() && self.databases.len() < MOST_DATABASES {
                self.databases
                    .extend(parse_number::<u32>(command.words.get(1)));
            }
            let runs_script = matches!(
                command.kind.handling,
                Handling::RunsScript | Handling::RunsStoredScript
            );
            if runs_script && !self.sends_all {
                self.latest_script = Some(sending.place);
            }
            if runs_script || command.kind.has_subcommand || !self.unanswered.is_empty() {
                self.follow_scripts(sending, command);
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

    fn skipped(&mut self, sending: &Sending, Command { kind, .. }: Command, reason: SkipReason) {
        self.latest = sending.time;
        self.first_skipped
            .get_or_insert_with(|| (kind.title.clone(), reason));
        if reason == SkipReason::CalledByScript {
            self.unanswered.remove(&self.latest_client);
            if let Some(place) = self
                .latest_script
                .filter(|_| kind.handling == Handling::Skip(SkipReason::Destructive))
            {
                self.scripts.skipped.insert(place, SkipReason::Destructive);
            }
        }
    }

    fn note(&mut self, words: Words) {
        match Note::read(words) {
            Some(Note::Script(body)) => drop(self.keep_script(body)),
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
