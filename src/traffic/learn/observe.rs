//! Goes through a recording, and keeps of each command only its shape and the numbers of its keys.

use std::collections::BTreeMap;
use std::ops::Range;

use foldhash::{HashMap, HashSet};

use crate::plan::{DataType, Span};
use crate::protocol::parse_number;
use crate::results::replay::SkipReason;
use crate::traffic::cache_aside::{Pairing, STORE_COMMANDS, is_lookup};
use crate::traffic::kinds::RecordedCommand;
use crate::traffic::note::key_id;
use crate::traffic::patterns::OTHER_KEYS;
use crate::traffic::read::hash;
use crate::traffic::sift::{Envelope, Visitor};
use crate::traffic::survey::Survey;
use crate::workload::commands::{Access, Handling, KeyUse, Lookup, Needs, Property, WordRole};

/// A client's next command on the same key continues a sequence if it comes within this time.
const SEQUENCE_GAP: Span = Span::millis(20);
const LONGEST_SEQUENCE: u8 = 6;
/// Once there are this many shapes, a command of a new shape takes the first shape of its name.
const MAX_SHAPES: usize = 20_000;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum ShapeWord {
    Text(Vec<u8>),
    /// A number whose value is not part of the shape. The shape's first example supplies it.
    Number,
    Key,
    Member,
    Value,
}

/// What a command does to a cache.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum CacheEffect {
    /// The command hits or misses.
    Read,
    Touch,
    Write,
    Delete,
}

/// A command with its keys, members, values and numbers left open.
pub struct CommandShape {
    pub title: String,
    pub words: Vec<ShapeWord>,
    pub example: Vec<Vec<u8>>,
    pub script: Option<String>,
    pub effect: CacheEffect,
    /// Whether the command reads strings, and shows which of them it missed.
    pub is_lookup: bool,
}

#[derive(Default)]
pub struct ObservedKey {
    pub pattern: u16,
    pub database: u32,
    /// For a key that fits none of the most used patterns, its first word.
    pub stem: Option<Box<[u8]>>,
    pub data_type: Option<DataType>,
    pub length: u32,
    /// Whether the key was read before any write.
    pub is_read_first: bool,
    pub is_written: bool,
    /// Whether the recording says that the key did not exist.
    pub is_absent: bool,
    /// How often the application stored the key again after a miss.
    pub refills: u32,
    pub members: u32,
    /// Whether a script reads the key. Such a script may fail on what a prefill writes.
    pub is_read_by_script: bool,
    /// The size of the key's latest value.
    pub value_bytes: Option<u32>,
}

pub struct ObservedCall {
    pub shape: u32,
    keys: Range<u32>,
}

pub struct ObservedOperation {
    calls: Range<u32>,
    /// The same client's next operation, if it continues this one.
    pub next: Option<u32>,
    pub continues: bool,
}

/// A client's latest operation.
#[derive(Clone, Copy)]
struct Latest {
    operation: u32,
    key: u32,
    time: Span,
    first_shape: u32,
    shape: u32,
    length: u8,
}

pub struct Observed<'a> {
    survey: &'a Survey,
    max_operations: u64,
    pub shapes: Vec<CommandShape>,
    shape_numbers: HashMap<Vec<ShapeWord>, u32>,
    pub keys: Vec<ObservedKey>,
    key_numbers: HashMap<u64, u32>,
    members: HashSet<u64>,
    pub operations: Vec<ObservedOperation>,
    pub calls: Vec<ObservedCall>,
    /// The keys of all calls, in order.
    uses: Vec<u32>,
    latest: HashMap<u64, Latest>,
    /// Commands that a replay would send and a scenario cannot.
    pub left_out: BTreeMap<String, u64>,
    pairing: Pairing,
    /// For each key pattern whose keys are stored again after a miss, the shape of that store.
    pub refill_shapes: HashMap<u16, u32>,
    /// The recorded commands that were such stores. They are no calls, since the scenario makes them on a miss.
    pub refills: u64,
    /// The runs of scripts that were replaced by their recorded calls.
    pub replaced_scripts: u64,
    read: u64,
    pub time: Span,
}

/// The first word of a key that fits none of the most used patterns, which tells it from unrelated ones.
pub fn stem_of(pattern: u16, key: &[u8]) -> Option<&[u8]> {
    let mut words = key.split(|byte| !byte.is_ascii_alphanumeric());
    let is_name = |word: &&[u8]| word.len() > 1 && word.iter().all(u8::is_ascii_alphabetic);
    // A key of a single word would be given away by it.
    (pattern == OTHER_KEYS).then(|| words.find(is_name).filter(|word| word.len() < key.len()))?
}

/// Rounds a time to live to two digits, unless it is a multiple of 60, since an application often adds a little
/// jitter.
fn round_ttl(word: &[u8]) -> Vec<u8> {
    let Some(ttl @ 100..) = parse_number::<u64>(word) else {
        return word.into();
    };
    let unit = if ttl % 60 == 0 {
        1
    } else {
        10u64.pow(ttl.ilog10() - 1)
    };
    (ttl.saturating_add(unit / 2) / unit * unit)
        .to_string()
        .into()
}

impl<'a> Observed<'a> {
    pub fn new(survey: &'a Survey, max_operations: u64) -> Observed<'a> {
        Observed {
            survey,
            max_operations,
            shapes: Vec::new(),
            shape_numbers: HashMap::default(),
            keys: Vec::new(),
            key_numbers: HashMap::default(),
            members: HashSet::default(),
            operations: Vec::new(),
            calls: Vec::new(),
            uses: Vec::new(),
            latest: HashMap::default(),
            left_out: BTreeMap::new(),
            pairing: Pairing::default(),
            refill_shapes: HashMap::default(),
            refills: 0,
            replaced_scripts: 0,
            read: 0,
            time: Span::ZERO,
        }
    }

    pub fn keys_of(&self, call: &ObservedCall) -> &[u32] {
        &self.uses[call.keys.start as usize..call.keys.end as usize]
    }

    pub fn calls_of(&self, operation: &ObservedOperation) -> &[ObservedCall] {
        &self.calls[operation.calls.start as usize..operation.calls.end as usize]
    }

    fn script(&self, RecordedCommand { kind, words }: RecordedCommand) -> Option<String> {
        let body = match kind.handling {
            Handling::RunsStoredScript => &self.survey.scripts.body(words.get(1))?.text,
            Handling::RunsScript => words.get(1),
            _ => return None,
        };
        String::from_utf8(body.into()).ok()
    }

    fn can_model(&self, command: RecordedCommand, roles: &[WordRole]) -> bool {
        let (RecordedCommand { kind, words }, name) = (command, command.kind.name.as_str());
        // Such a command fails unless it names just what an earlier one has made.
        let is_dependent = roles.iter().any(|role| {
            matches!(
                role,
                WordRole::Key(KeyUse::Required | KeyUse::Forbidden)
                    | WordRole::Group
                    | WordRole::Bound
            )
        });
        let is_usable = kind.is_known()
            && !matches!(kind.traits.needs, Needs::Unfillable(_))
            && !is_dependent
            && name != "move";
        // The words of commands such as INFO cannot be told from values, which a scenario must not hold.
        let asks_the_server = words.count() > 1
            && kind.first_key(words).is_none()
            && !matches!(name, "publish" | "spublish" | "ping" | "echo" | "scan");
        if kind.runs_script() {
            is_usable && self.script(command).is_some()
        } else {
            is_usable && !asks_the_server
        }
    }

    fn shape(&mut self, command: RecordedCommand, roles: &[WordRole]) -> u32 {
        let (RecordedCommand { kind, words }, name) = (command, command.kind.name.as_str());
        let word = |(at, (&role, word)): (usize, (&WordRole, &[u8]))| match role {
            _ if at == 1 && kind.runs_script() => ShapeWord::Text(hash(word).to_string().into()),
            WordRole::Keyword => ShapeWord::Text(word.to_ascii_uppercase()),
            WordRole::Ttl(_) => ShapeWord::Text(round_ttl(word)),
            WordRole::StreamId
                if name == "xadd" && roles.get(at + 1) == Some(&WordRole::Member) =>
            {
                ShapeWord::Text(b"*".into())
            }
            // A reader asks for what is new. A recorded id would lie before all of a prefilled stream.
            WordRole::StreamId if name == "xread" && word.len() > 3 => ShapeWord::Text(b"$".into()),
            WordRole::StreamId if word.len() == 1 => ShapeWord::Text(word.into()),
            WordRole::Count
            | WordRole::OffsetBound
            | WordRole::Date(_)
            | WordRole::Wait(_)
            | WordRole::Amount
            | WordRole::Number
            | WordRole::Offset => ShapeWord::Number,
            WordRole::StreamId | WordRole::Longitude | WordRole::Latitude => ShapeWord::Number,
            // A script may count with its arguments.
            WordRole::Value if kind.runs_script() && parse_number::<f64>(word).is_some() => {
                ShapeWord::Number
            }
            WordRole::Key(_) => ShapeWord::Key,
            WordRole::Member | WordRole::Name | WordRole::Bound | WordRole::Group => {
                ShapeWord::Member
            }
            WordRole::Value | WordRole::Floats | WordRole::Secret => ShapeWord::Value,
        };
        let shape: Vec<_> = roles
            .iter()
            .zip(words.iter())
            .enumerate()
            .map(word)
            .collect();
        if let Some(&earlier) = self.shape_numbers.get(&shape) {
            return earlier;
        }
        let is_like = |other: &CommandShape| other.title == kind.title;
        if self.shapes.len() >= MAX_SHAPES
            && let Some(first) = self.shapes.iter().position(is_like)
        {
            return first as u32;
        }
        let effect = match kind.traits.access {
            _ if kind.has(Property::Deletes) => CacheEffect::Delete,
            _ if kind.traits.lookup != Lookup::None => CacheEffect::Read,
            Access::Write
                if kind.traits.needs != Needs::Any
                    && !words
                        .iter()
                        .skip(3)
                        .any(|word| word.eq_ignore_ascii_case(b"xx")) =>
            {
                CacheEffect::Write
            }
            Access::Script => CacheEffect::Write,
            _ => CacheEffect::Touch,
        };
        let example = shape
            .iter()
            .zip(words.iter())
            .map(|(word, text)| {
                if *word == ShapeWord::Number {
                    text.into()
                } else {
                    Vec::new()
                }
            })
            .collect();
        self.shape_numbers
            .insert(shape.clone(), self.shapes.len() as u32);
        self.shapes.push(CommandShape {
            title: kind.title.clone(),
            words: shape,
            example,
            script: self.script(command),
            effect,
            is_lookup: is_lookup(command.kind),
        });
        self.shapes.len() as u32 - 1
    }

    /// Notes what a command shows of its keys, and gives their numbers.
    fn study(
        &mut self,
        envelope: &Envelope,
        command: RecordedCommand,
        roles: &[WordRole],
    ) -> Vec<u32> {
        let traits = &command.kind.traits;
        let mut numbers = Vec::<u32>::new();
        for (&role, word) in roles.iter().zip(command.words.iter()) {
            if matches!(role, WordRole::Key(_)) {
                let id = key_id(envelope.database.unwrap_or(0), word);
                let next = self.keys.len() as u32;
                numbers.push(*self.key_numbers.entry(id).or_insert(next));
                if numbers.last() == Some(&next) {
                    let pattern = self.survey.patterns.find(word);
                    let noted = self.survey.noted.get(&id);
                    let contents = noted.copied().flatten();
                    self.keys.push(ObservedKey {
                        pattern,
                        database: envelope.database.unwrap_or(0),
                        stem: stem_of(pattern, word).map(Box::from),
                        length: word.len() as u32,
                        is_read_first: command.kind.only_reads(),
                        is_absent: noted == Some(&None) || envelope.found == Some(0),
                        data_type: contents.map(|contents| contents.data_type),
                        members: contents.map_or(0, |contents| contents.elements as u32),
                        value_bytes: contents.map(|contents| contents.element_bytes as u32),
                        is_written: false,
                        refills: 0,
                        is_read_by_script: false,
                    });
                }
            }
            let Some(&number) = numbers.last() else {
                continue;
            };
            let key = &mut self.keys[number as usize];
            match (role, traits.needs) {
                (WordRole::Key(_), Needs::Type(needed) | Needs::Prefers(needed)) => {
                    key.data_type = key
                        .data_type
                        .filter(|&earlier| {
                            earlier != DataType::String || needed == DataType::String
                        })
                        .or(Some(needed));
                    key.is_written |= traits.access == Access::Write;
                    key.value_bytes = envelope
                        .found
                        .filter(|&bytes| bytes > 0)
                        .map(|bytes| bytes as u32)
                        .or(key.value_bytes);
                }
                (WordRole::Value, Needs::Type(_)) => key.value_bytes = Some(word.len() as u32),
                (WordRole::Member, _) => {
                    key.members += u32::from(self.members.insert(hash(word) ^ u64::from(number)))
                }
                _ => {}
            }
        }
        numbers
    }

    /// Takes in an operation if it is a recorded refill of a key that GET has missed, and returns whether it is one.
    fn take_refill(&mut self, envelope: &Envelope, commands: &[RecordedCommand]) -> bool {
        let (cache_aside, patterns) = (self.survey.cache_aside(), &self.survey.patterns);
        if !cache_aside.is_found() || !self.pairing.follow(envelope, commands, |_, _, _| {}) {
            return false;
        }
        let (&[command], pattern) = (commands, patterns.find(commands[0].words.get(1))) else {
            return false;
        };
        if !cache_aside.refills(pattern) || !STORE_COMMANDS.contains(&command.kind.name.as_str()) {
            return false;
        }
        let roles = command.roles();
        let shape = self.shape(command, &roles);
        self.refill_shapes.entry(pattern).or_insert(shape);
        for number in self.study(envelope, command, &roles) {
            let id = key_id(envelope.database.unwrap_or(0), command.words.get(1));
            let key = &mut self.keys[number as usize];
            key.is_absent |= cache_aside.missed_at_first.contains(&id);
            key.refills += 1;
        }
        self.refills += 1;
        true
    }

    /// Links the latest operation to its client's previous one, if the two form a sequence. `call` is its shape and
    /// its key.
    fn link(&mut self, envelope: &Envelope, call: Option<(u32, u32)>) {
        let operation = self.operations.len() as u32 - 1;
        let earlier = self.latest.remove(&envelope.client);
        let Some((shape, key)) = call else { return };
        let is_continued = |latest: &Latest| {
            latest.key == key
                && ![latest.shape, latest.first_shape].contains(&shape)
                && envelope.time - latest.time <= SEQUENCE_GAP
                && latest.length < LONGEST_SEQUENCE
        };
        let (first_shape, length) = match earlier.filter(is_continued) {
            Some(earlier) => {
                self.operations[earlier.operation as usize].next = Some(operation);
                self.operations[operation as usize].continues = true;
                (earlier.first_shape, earlier.length + 1)
            }
            None => (shape, 1),
        };
        self.latest.insert(
            envelope.client,
            Latest {
                operation,
                key,
                time: envelope.time,
                first_shape,
                shape,
                length,
            },
        );
    }
}

impl Visitor for Observed<'_> {
    fn operation(&mut self, envelope: &Envelope, commands: &[RecordedCommand]) {
        self.read += 1;
        self.time = envelope.time;
        self.replaced_scripts += u64::from(envelope.replaced_scripts);
        if self.take_refill(envelope, commands) {
            return;
        }
        let first = self.calls.len() as u32;
        for &command in commands {
            let roles = command.roles();
            if envelope.obstacle.is_some() || !self.can_model(command, &roles) {
                *self.left_out.entry(command.kind.title.clone()).or_default() += 1;
                continue;
            }
            let shape = self.shape(command, &roles);
            let start = self.uses.len() as u32;
            let mut keys = self.study(envelope, command, &roles);
            let wanted = self.shapes[shape as usize]
                .words
                .iter()
                .filter(|word| **word == ShapeWord::Key)
                .count();
            keys.resize(wanted, keys.first().copied().unwrap_or(0));
            self.uses.extend(keys);
            self.calls.push(ObservedCall {
                shape,
                keys: start..self.uses.len() as u32,
            });
        }
        if let Some(call) = self.calls.get(first as usize) {
            let linkable = match self.keys_of(call).first() {
                Some(&key) if commands.len() == 1 => Some((call.shape, key)),
                _ => None,
            };
            self.operations.push(ObservedOperation {
                calls: first..self.calls.len() as u32,
                next: None,
                continues: false,
            });
            self.link(envelope, linkable);
        }
    }

    fn skipped(&mut self, envelope: &Envelope, command: RecordedCommand, reason: SkipReason) {
        match reason {
            SkipReason::CalledByScript => {
                let traits = &command.kind.traits;
                let reads = traits.is_read_only() || traits.lookup != Lookup::None;
                for number in self.study(envelope, command, &command.roles()) {
                    self.keys[number as usize].is_read_by_script |= reads;
                }
            }
            SkipReason::ScriptMissing => {
                *self.left_out.entry(command.kind.title.clone()).or_default() += 1
            }
            _ => {}
        }
    }

    fn has_enough(&self) -> bool {
        self.read >= self.max_operations
            || self.uses.len() as u64
                >= self
                    .max_operations
                    .saturating_mul(10)
                    .min(u64::from(u32::MAX) / 2)
    }
}
