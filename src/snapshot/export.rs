//! A snapshot's data as commands, with the list of its keys and their times to live.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use super::command_file::{CommandFile, CommandWriter};
use super::file::RdbFile;
use super::reader::{Reader, ReaderCommand};
use crate::error::{Error, Result, failed};
use crate::plan::{DataType, Span};
use crate::protocol::parse_number;
use crate::system::Interrupt;
use crate::system::clock::Clock;
use crate::traffic::read::RecordedWords;
use crate::traffic::{
    CommandKinds, KeyContents, KeySample, Patterns, RecordedCommand, SampledKey, key_id,
};
use crate::workload::commands::{Needs, WordRole};

/// `learn` takes key counts and sizes from a sample of the snapshot's keys. Half of the sample is dropped whenever it
/// reaches this many keys, which bounds its memory.
const SAMPLE_KEYS: usize = 1 << 17;
/// A longer key is left out of the sample.
const LONGEST_SAMPLED_KEY: usize = 256;
/// A key is offered to the search for patterns once more for each this many bytes, up to a limit.
const BYTES_OF_A_DRAW: u64 = 1 << 10;
const MAX_DRAWS: u64 = 10_000;

pub struct Export {
    pub(super) file: RdbFile,
    pub(super) reader: ReaderCommand,
    /// The commands that the reader wrote, and those that restore the keys of modules.
    data: [CommandFile; 2],
    /// A command for each key that had not expired, with the key as its only argument.
    pub(super) keys: CommandFile,
    /// A PEXPIRE or an HPEXPIRE for each key and field that expires, with the time that it had left.
    pub(super) lifetimes: CommandFile,
    /// When the snapshot was taken, since 1970. If the file does not say, it is when the file was read.
    pub(super) clock: Span,
    /// The number of keys in each database.
    pub databases: BTreeMap<u32, u64>,
    pub libraries: u64,
    pub patterns: Patterns,
    pub shortest_lifetime: Option<Span>,
    pub sample: Vec<SampledKey>,
    key_ids: OnceLock<Arc<Vec<u64>>>,
}

/// What one of the reader's commands does.
pub(super) enum Statement<'a> {
    Library,
    Data,
    /// The key had this many milliseconds left.
    KeyExpiry(u64),
    /// A field had this many milliseconds left. Valkey gives its value in the same command.
    FieldExpiry {
        field: &'a [u8],
        value: Option<&'a [u8]>,
        millis: u64,
    },
}

impl<'a> Statement<'a> {
    fn of(RecordedCommand { kind, words }: RecordedCommand<'a>, clock: Span) -> Statement<'a> {
        let left_at = |at| {
            let date = parse_number::<u64>(words.get(at)).unwrap_or(0);
            date.saturating_sub(clock.div_floor(Span::MILLISECOND))
        };
        match kind.name.as_str() {
            "function" => Statement::Library,
            "pexpireat" => Statement::KeyExpiry(left_at(2)),
            // HPEXPIREAT key date FIELDS 1 field
            "hpexpireat" => Statement::FieldExpiry {
                field: words.get(5),
                value: None,
                millis: left_at(2),
            },
            // HSETEX key PXAT date FIELDS 1 field value
            "hsetex" => Statement::FieldExpiry {
                field: words.get(6),
                value: Some(words.get(7)),
                millis: left_at(3),
            },
            _ => Statement::Data,
        }
    }
}

/// One of the reader's commands.
pub(super) struct Exported<'a> {
    pub database: u32,
    /// The key is empty for a library.
    pub key: &'a [u8],
    pub command: RecordedCommand<'a>,
    pub statement: Statement<'a>,
}

fn for_each_command(
    data: &[CommandFile],
    clock: Span,
    mut take: impl FnMut(Exported) -> Result<()>,
) -> Result<()> {
    let mut kinds = CommandKinds::default();
    let mut take_words = |database, words: RecordedWords| {
        let id = kinds.identify(words).map_err(|cause| failed!("{cause}"))?;
        let command = RecordedCommand {
            kind: &kinds[id],
            words,
        };
        let key = command
            .kind
            .first_key(words)
            .map_or(&[][..], |at| words.get(at));
        take(Exported {
            database,
            key,
            command,
            statement: Statement::of(command, clock),
        })
    };
    data.iter()
        .try_for_each(|file| file.for_each(&mut take_words))
}

impl Export {
    pub(super) fn make(
        file: RdbFile,
        command: ReaderCommand,
        reader: Reader,
        interrupt: &Interrupt,
    ) -> Result<Export> {
        let data = reader.write_out(interrupt)?;
        let now = || Span::from(Clock::SYSTEM.unix_seconds(Clock::SYSTEM.now()));
        let clock = file.taken_at.unwrap_or_else(now);
        let mut census = Census::new()?;
        for_each_command(&data, clock, |exported| match interrupt.signal() {
            Some(_) => Err(Error::Interrupted),
            None => census.take(exported),
        })?;
        census.end_key()?;
        let weight = (census.mask + 1) as f64;
        census
            .sample
            .iter_mut()
            .for_each(|sampled| sampled.weight = weight);
        Ok(Export {
            file,
            reader: command,
            data,
            keys: census.keys.finish()?,
            lifetimes: census.lifetimes.finish()?,
            clock,
            databases: census.databases,
            libraries: census.libraries,
            patterns: Patterns::of(&census.names),
            shortest_lifetime: census
                .shortest_millis
                .map(|millis| Span::MILLISECOND * millis),
            sample: census.sample,
            key_ids: OnceLock::new(),
        })
    }

    pub fn written_by(&self) -> Option<String> {
        self.file.written_by.clone()
    }

    pub fn taken_at(&self) -> Option<Span> {
        self.file.taken_at
    }

    pub(super) fn for_each_command(&self, take: impl FnMut(Exported) -> Result<()>) -> Result<()> {
        for_each_command(&self.data, self.clock, take)
    }

    /// Gives `take` each key with its database.
    pub fn for_each_key(&self, mut take: impl FnMut(u32, &[u8]) -> Result<()>) -> Result<()> {
        self.keys
            .for_each(|database, words| take(database, words.get(1)))
    }

    /// The [`key_id`] of every key, sorted.
    pub fn key_ids(&self) -> Result<Arc<Vec<u64>>> {
        if let Some(ids) = self.key_ids.get() {
            return Ok(ids.clone());
        }
        let mut ids = Vec::new();
        self.for_each_key(|database, key| {
            ids.push(key_id(database, key));
            Ok(())
        })?;
        ids.sort_unstable();
        Ok(self.key_ids.get_or_init(|| Arc::new(ids)).clone())
    }
}

/// What the commands so far have put into one key.
#[derive(Default)]
struct KeyTally {
    /// The key's database, or `None` before the first key.
    database: Option<u32>,
    name: Vec<u8>,
    data_type: Option<DataType>,
    elements: u64,
    bytes: u64,
    expired_fields: u64,
    has_expired: bool,
}

/// Goes through the reader's commands once. Those of each key come together.
struct Census {
    current: KeyTally,
    keys: CommandWriter,
    lifetimes: CommandWriter,
    databases: BTreeMap<u32, u64>,
    libraries: u64,
    shortest_millis: Option<u64>,
    names: KeySample,
    sample: Vec<SampledKey>,
    /// A key is in the sample if its id has these bits clear.
    mask: u64,
}

impl Census {
    fn new() -> Result<Census> {
        Ok(Census {
            current: KeyTally::default(),
            keys: CommandWriter::new()?,
            lifetimes: CommandWriter::new()?,
            databases: BTreeMap::new(),
            libraries: 0,
            shortest_millis: None,
            names: KeySample::default(),
            sample: Vec::new(),
            mask: 0,
        })
    }

    fn take(
        &mut self,
        Exported {
            database,
            key,
            command,
            statement,
        }: Exported,
    ) -> Result<()> {
        if let Statement::Library = statement {
            self.libraries += 1;
            return Ok(());
        }
        if self.current.database != Some(database) || self.current.name != key {
            self.end_key()?;
            self.current = KeyTally {
                database: Some(database),
                name: key.into(),
                ..KeyTally::default()
            };
        }
        let mut digits = itoa::Buffer::new();
        match statement {
            Statement::Library => {}
            Statement::Data => self.current.add(command),
            Statement::KeyExpiry(0) => self.current.has_expired = true,
            Statement::KeyExpiry(millis) => self.add_lifetime(
                database,
                millis,
                &[b"PEXPIRE", key, digits.format(millis).as_bytes()],
            )?,
            Statement::FieldExpiry {
                field,
                value,
                millis,
            } => {
                if value.is_some() {
                    self.current.add(command);
                }
                if millis == 0 {
                    self.current.expired_fields += 1;
                } else {
                    let left = digits.format(millis).as_bytes();
                    self.add_lifetime(
                        database,
                        millis,
                        &[b"HPEXPIRE", key, left, b"FIELDS", b"1", field],
                    )?;
                }
            }
        }
        Ok(())
    }

    fn add_lifetime(&mut self, database: u32, millis: u64, words: &[&[u8]]) -> Result<()> {
        self.shortest_millis = Some(millis.min(self.shortest_millis.unwrap_or(millis)));
        self.lifetimes.write(database, words)
    }

    fn end_key(&mut self) -> Result<()> {
        let key = &self.current;
        let is_gone =
            key.has_expired || (key.expired_fields > 0 && key.expired_fields == key.elements);
        let (Some(database), false) = (key.database, is_gone) else {
            return Ok(());
        };
        *self.databases.entry(database).or_default() += 1;
        // A large key counts as several, so that a pattern of a few large keys gets a row of its own.
        for _ in 0..=(key.bytes / BYTES_OF_A_DRAW).min(MAX_DRAWS) {
            if self.names.draws() {
                self.names.add(&key.name, None);
            }
        }
        if let Some(data_type) = key.data_type
            && key.name.len() <= LONGEST_SAMPLED_KEY
            && key_id(database, &key.name) & self.mask == 0
        {
            let elements = key.elements.max(1);
            let contents = KeyContents {
                data_type,
                elements,
                element_bytes: key.bytes / elements,
            };
            self.sample.push(SampledKey {
                database,
                key: key.name.clone(),
                contents,
                weight: 1.0,
            });
        }
        if self.sample.len() == SAMPLE_KEYS {
            self.mask = self.mask << 1 | 1;
            self.sample
                .retain(|sampled| key_id(sampled.database, &sampled.key) & self.mask == 0);
        }
        self.keys.write(database, &[b"EXISTS", &key.name])
    }
}

impl KeyTally {
    fn add(&mut self, command: RecordedCommand) {
        let Needs::Type(data_type) = command.kind.traits.needs else {
            return;
        };
        self.data_type = Some(data_type);
        if let Some(value) = command.stored_string() {
            self.elements = 1;
            self.bytes = value.len() as u64;
            return;
        }
        // The size of an element is that of its value or, where it has none, of its name.
        let counted = match data_type {
            DataType::Set | DataType::SortedSet => WordRole::Member,
            _ => WordRole::Value,
        };
        let words = command.roles().into_iter().zip(command.words.iter());
        let sizes = words
            .filter(|&(role, _)| role == counted)
            .map(|(_, word)| word.len() as u64);
        let (count, bytes) = sizes.fold((0, 0), |(count, bytes), size| (count + 1, bytes + size));
        // One XADD is one entry, however many fields it has.
        self.elements += if data_type == DataType::Stream {
            count.min(1)
        } else {
            count
        };
        self.bytes += bytes;
    }
}
