//! One operation of the recording, held until every side has answered it.

use std::cell::RefCell;

use foldhash::HashMap;

use super::keys::Origin;
use super::sameness::Allowance;
use crate::plan::{DataType, Span};
use crate::traffic::read::hash;
use crate::traffic::{CommandKind, Envelope, Form, HeldCommand, RecordedCommand, Survey, key_id};
use crate::workload::commands::{self, Access, Leeway, Needs};

/// A key that an operation uses.
pub struct UsedKey {
    pub id: u64,
    pub name: Vec<u8>,
    /// The shortest time to live that the operation gives the key, as far as the recording shows.
    pub ttl: Option<Span>,
    /// The command that may write the key, if one does.
    pub writer: Option<u16>,
    pub is_trimmed_roughly: bool,
}

pub struct Operation {
    pub envelope: Envelope,
    /// The database in the recording.
    pub database: u32,
    pub commands: Vec<HeldCommand>,
    /// The keys of the commands, and then those that their scripts used when they were recorded.
    pub keys: Vec<UsedKey>,
    pub runs_script: bool,
}

impl Operation {
    pub fn new(envelope: &Envelope, database: u32, commands: &[RecordedCommand]) -> Operation {
        let mut operation = Operation {
            envelope: *envelope,
            database,
            commands: commands
                .iter()
                .map(|&command| HeldCommand::new(*envelope, command))
                .collect(),
            keys: Vec::new(),
            runs_script: commands.iter().any(|command| command.kind.runs_script()),
        };
        for &command in commands {
            operation.keys.extend(UsedKey::all_of(
                command,
                database,
                operation.recorded_kind(command),
            ));
        }
        operation
    }

    /// The id of the kind of command that the application sent, which for a blocking one is not what is played.
    pub fn recorded_kind(&self, command: RecordedCommand) -> u16 {
        if self.envelope.form == Form::Unblocked {
            self.envelope.blocking_kind
        } else {
            command.kind.id
        }
    }

    pub fn origin(&self, kind: u16) -> Origin {
        Origin {
            kind,
            file_line: self.envelope.file_line,
        }
    }

    pub fn commands<'a>(&'a self, survey: &'a Survey) -> Vec<RecordedCommand<'a>> {
        self.commands
            .iter()
            .map(|held| held.command(&survey.kinds))
            .collect()
    }

    pub fn key_ids(&self) -> Vec<u64> {
        self.keys.iter().map(|key| key.id).collect()
    }

    /// The ids of the keys that the operation may write.
    pub fn written_ids(&self) -> impl Iterator<Item = u64> {
        self.keys
            .iter()
            .filter(|key| key.writer.is_some())
            .map(|key| key.id)
    }
}

impl UsedKey {
    /// The keys of a command. Any that it writes count as written by the kind of command with the id `kind`.
    pub fn all_of(
        command: RecordedCommand,
        database: u32,
        kind: u16,
    ) -> impl Iterator<Item = UsedKey> {
        let writes = matches!(command.kind.traits.access, Access::Write | Access::Script);
        let ttl = (writes && !command.kind.runs_script())
            .then(|| command.lifetimes().shortest)
            .flatten();
        command.keys().map(move |key| UsedKey {
            id: key_id(database, key),
            name: key.into(),
            ttl,
            writer: writes.then_some(kind),
            is_trimmed_roughly: trims_roughly(command),
        })
    }
}

/// A stream that is trimmed with `~` keeps as many more entries as suits the server.
fn trims_roughly(command: RecordedCommand) -> bool {
    command.kind.traits.needs == Needs::Type(DataType::Stream)
        && command.words.iter().any(|word| word == b"~")
}

/// The words that follow each use of an option in a command.
fn after_option<'a>(
    command: RecordedCommand<'a>,
    option: &'a [u8],
) -> impl Iterator<Item = &'a [u8]> {
    let pairs = command.words.iter().zip(command.words.iter().skip(1));
    pairs
        .filter(|(name, _)| name.eq_ignore_ascii_case(option))
        .map(|(_, value)| value)
}

/// Whether a command deletes or sets its keys, whatever they held before.
pub fn replaces_keys(command: RecordedCommand) -> bool {
    match (command.kind.name.as_str(), command.words.count()) {
        ("del" | "unlink" | "setex" | "psetex" | "mset", _) | ("set", 3) => true,
        ("set", 5) => [b"ex", b"px"]
            .iter()
            .any(|unit| command.words.get(3).eq_ignore_ascii_case(*unit)),
        _ => false,
    }
}

/// What chance and the clock may do to a command.
#[derive(Clone, Copy)]
pub struct Freedom {
    pub allowance: Allowance,
    /// Whether what the command writes may differ between any two servers.
    pub writes_at_random: bool,
}

/// Works out the freedom of commands, and remembers it for each kind of command and each script.
pub struct Freedoms<'a> {
    survey: &'a Survey,
    of_kinds: Vec<Freedom>,
    /// The scripts by a hash of the word that names them, which is their text, their digest or a function's name.
    of_scripts: RefCell<HashMap<u64, Freedom>>,
}

impl Freedoms<'_> {
    pub fn new(survey: &Survey) -> Freedoms<'_> {
        let of_kind = |kind: &CommandKind| {
            let leeway = commands::leeway(&kind.name);
            let is_of_scores = matches!(
                kind.traits.needs,
                Needs::Type(DataType::SortedSet) | Needs::Prefers(DataType::SortedSet)
            );
            let allowance = Allowance {
                leeway,
                has_fractions: is_of_scores || kind.name.ends_with("float"),
                ignores_order: false,
                counts_seconds: !kind.name.trim_start_matches('h').starts_with('p'),
            };
            Freedom {
                allowance,
                writes_at_random: leeway == Leeway::Choice,
            }
        };
        Freedoms {
            survey,
            of_kinds: survey.kinds.all.iter().map(of_kind).collect(),
            of_scripts: RefCell::default(),
        }
    }

    pub fn of(&self, envelope: &Envelope, command: RecordedCommand) -> Freedom {
        if command.kind.runs_script() {
            let named = command.words.get(1);
            let code = || self.survey.scripts.code_of(envelope, command);
            let text = || code().map_or(named, |code| &code.text);
            return *self
                .of_scripts
                .borrow_mut()
                .entry(hash(named))
                .or_insert_with(|| of_script(text()));
        }
        let mut freedom = self.of_kinds[usize::from(command.kind.id)];
        if trims_roughly(command) {
            freedom.writes_at_random = true;
            freedom.allowance.leeway = Leeway::Any;
        }
        // SORT leaves a set in the server's own order if the pattern after BY names no key.
        if command.kind.name.starts_with("sort")
            && after_option(command, b"by").any(|by| !by.contains(&b'*'))
        {
            let is_limited = after_option(command, b"limit").next().is_some();
            freedom.writes_at_random = true;
            freedom.allowance.leeway = if is_limited {
                Leeway::Choice
            } else {
                Leeway::Order
            };
        }
        freedom
    }
}

/// A script has the leeway of every command that its text names in quotes.
fn of_script(text: &[u8]) -> Freedom {
    let text = String::from_utf8_lossy(text).to_ascii_lowercase();
    let names = || text.split(['"', '\'']).filter(|word| word.len() <= 20);
    let has = |leeway| names().any(|name| commands::leeway(name) == leeway);
    let info = |name| commands::find(name, &[]);
    // What a script does with the members of a set may depend on their order.
    let walks_set = names().any(|name| {
        commands::leeway(name) == Leeway::Order
            && info(name).is_some_and(|info| info.needs != Needs::Type(DataType::Hash))
    });
    let asks_server = names().any(|name| {
        commands::leeway(name) == Leeway::Any
            && !name.ends_with("publish")
            && is_called(&text, name)
    });
    // MessagePack holds a table in the order of Lua's own hashing.
    let is_random = has(Leeway::Choice)
        || asks_server
        || walks_set
        || ["math.random", "cmsgpack.pack"]
            .iter()
            .any(|call| text.contains(call));
    let leeway = match (is_random, has(Leeway::Times)) {
        (true, _) => Leeway::Any,
        (false, true) => Leeway::Times,
        (false, false) => Leeway::None,
    };
    let allowance = Allowance {
        leeway,
        has_fractions: true,
        ignores_order: has(Leeway::Order) || has(Leeway::OrderOfPairs),
        counts_seconds: false,
    };
    Freedom {
        allowance,
        writes_at_random: is_random,
    }
}

/// Whether a word such as "time" or "info" is the first argument of a call, and not just the name of a field.
fn is_called(text: &str, name: &str) -> bool {
    ['"', '\''].iter().any(|quote| {
        text.match_indices(&format!("{quote}{name}{quote}"))
            .any(|(at, _)| text[..at].trim_end().ends_with('('))
    })
}
