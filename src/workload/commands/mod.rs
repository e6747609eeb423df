//! What is known of a command without asking a server.

mod syntax;
mod table;
mod ttl;

use std::collections::HashMap;
use std::sync::{LazyLock, OnceLock};

pub use syntax::{KeyUse, WordRole};
use syntax::{LiteralWords, Syntax};
pub use table::{CommandRow, Effect, Handling, Leeway, Property};
use table::{FOREIGN_EFFECTS, Keys, LEEWAYS, MODULES, Miss, SETTINGS_THAT_LEAD_OUTSIDE, TABLE};
pub use ttl::{Lifetimes, Ttl};

use crate::plan::{DataType, Span};
use crate::protocol::{Reply, parse_number};

/// A stream's entries lie at least this deep in the reply to XREAD, in RESP2 and in RESP3.
const ENTRY_DEPTH: u8 = 3;

/// Sentinels find each other, and learn who the primary is, from what is published on this channel.
pub const SENTINEL_CHANNEL: &[u8] = b"__sentinel__:hello";

/// How a reply tells hits from misses.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Lookup {
    #[default]
    None,
    /// A reply that holds no value is a miss.
    One,
    /// One hit or miss for each of this many keys or fields, of which there is at least one.
    Each(u64),
    /// A reply without a stream's entry is a miss.
    Entries,
}

impl Lookup {
    #[inline]
    pub fn hits_and_misses(self, reply: &Reply) -> (u64, u64) {
        let (hits, asked) = match self {
            Lookup::None => (0, 0),
            Lookup::One => (reply.values().min(1), 1),
            Lookup::Each(asked) => (reply.values().min(asked), asked),
            Lookup::Entries => (u64::from(reply.depth >= ENTRY_DEPTH), 1),
        };
        (hits, asked - hits)
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Access {
    /// The command only reads, so a replica can serve it.
    Read,
    Write,
    /// The command may read or write anything. A command that the table lacks is treated so too.
    #[default]
    Script,
    /// The command touches no data, and belongs on a primary.
    Primary,
    /// The command touches no data, and concerns only the node or the connection that gets it.
    Local,
}

/// The type that a command's keys must have.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Needs {
    #[default]
    Any,
    Type(DataType),
    /// The command is meant for this type, but takes others too.
    Prefers(DataType),
    /// A type that a prefill cannot write, described for a message.
    Unfillable(&'static str),
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Traits {
    /// The positions of the words that are keys.
    pub keys: Vec<usize>,
    pub access: Access,
    pub needs: Needs,
    pub lookup: Lookup,
    /// Whether RESP3 may nest in pairs what RESP2 lists in turn.
    pub nests_pairs: bool,
    /// How long the server may hold the reply back on purpose. It is `None` for a command that does not block.
    pub blocks_for: Option<Span>,
}

impl Traits {
    pub fn is_read_only(&self) -> bool {
        self.access == Access::Read
    }

    /// Whether the command may read without its reply saying if it found anything.
    pub fn hides_hits(&self) -> bool {
        self.lookup == Lookup::None && matches!(self.access, Access::Read | Access::Script)
    }

    /// Guesses the traits of a command that the table lacks. Most such commands, those of modules too, take their key
    /// first.
    pub fn guessed(name: &str, words: usize) -> Traits {
        let module = MODULES.iter().find(|(start, _)| name.starts_with(start));
        Traits {
            keys: (1..words.min(2)).collect(),
            needs: module.map_or(Needs::Any, |&(_, needs)| needs),
            ..Traits::default()
        }
    }
}

/// The table's row for one name of a command.
#[derive(Debug)]
pub struct CommandInfo {
    row: &'static CommandRow,
    /// Whether the name includes a subcommand.
    is_subcommand: bool,
    /// Whether the table lists subcommands under this name.
    has_subcommands: bool,
    syntax: OnceLock<Syntax>,
}

impl std::ops::Deref for CommandInfo {
    type Target = CommandRow;

    #[inline]
    fn deref(&self) -> &CommandRow {
        self.row
    }
}

static BY_NAME: LazyLock<HashMap<&str, CommandInfo>> = LazyLock::new(|| {
    let names = || {
        TABLE
            .iter()
            .flat_map(|row| row.names.split_whitespace().map(move |name| (name, row)))
    };
    let info = |(name, row): (&'static str, &'static CommandRow)| {
        let info = CommandInfo {
            row,
            is_subcommand: name.contains('|'),
            has_subcommands: false,
            syntax: OnceLock::new(),
        };
        (name, info)
    };
    let mut all: HashMap<_, _> = names().map(info).collect();
    for (container, _) in names().filter_map(|(name, _)| name.split_once('|')) {
        all.entry(container)
            .and_modify(|info| info.has_subcommands = true);
    }
    all
});

/// Every name in the table. A subcommand is written as in `object|encoding`.
pub fn names() -> impl Iterator<Item = &'static str> {
    TABLE.iter().flat_map(|row| row.names.split_whitespace())
}

/// Looks a command up by its lower-case name and, if it has subcommands, by its second word.
pub fn find(name: &str, words: LiteralWords) -> Option<&'static CommandInfo> {
    let info = BY_NAME.get(name).filter(|info| !info.is_subcommand)?;
    if !info.has_subcommands {
        return Some(info);
    }
    let Some(Some(verb)) = words.get(1) else {
        return Some(info);
    };
    let verb = String::from_utf8_lossy(verb).to_lowercase();
    BY_NAME
        .get(format!("{name}|{verb}").as_str())
        .or(Some(info))
}

/// Whether the second word of the command with this lower-case name is part of its name.
pub fn has_subcommands(name: &str) -> bool {
    BY_NAME.get(name).is_some_and(|info| info.has_subcommands)
}

/// The role of each word of a command. For a command that the table lacks, the first argument is taken for a key and
/// the rest for values.
pub fn roles(info: Option<&CommandInfo>, words: LiteralWords) -> Vec<WordRole> {
    match info {
        Some(info) => info
            .syntax()
            .roles(words, 1 + usize::from(info.is_subcommand)),
        None => {
            let guess = |at| match at {
                0 => WordRole::Keyword,
                1 => WordRole::Key(KeyUse::Usual),
                _ => WordRole::Value,
            };
            (0..words.len()).map(guess).collect()
        }
    }
}

/// What a command does beyond its keys, from its lower-case name and its words.
pub fn effect(name: &str, words: LiteralWords) -> Effect {
    let Some(info) = find(name, words) else {
        let is_named =
            |listed: &str| listed == name || (listed.ends_with('.') && name.starts_with(listed));
        let listed = FOREIGN_EFFECTS
            .iter()
            .find(|(names, _)| names.split_whitespace().any(is_named));
        return listed.map_or(Effect::Unknown, |&(_, effect)| effect);
    };
    let names_way_out = |word: &&[u8]| leads_outside(&String::from_utf8_lossy(word).to_lowercase());
    match name {
        "publish" if words.get(1) == Some(&Some(SENTINEL_CHANNEL)) => Effect::Replicates,
        "function"
            if info.effect == Effect::Ordinary && option(words, 2, &["replace"]) == Some(2) =>
        {
            Effect::Destroys
        }
        "config"
            if info.effect == Effect::Destroys
                && words.iter().flatten().skip(2).step_by(2).any(names_way_out) =>
        {
            Effect::ReachesOut
        }
        _ => info.effect,
    }
}

/// How two servers may differ in their replies to the command with this lower-case name.
pub fn leeway(name: &str) -> Leeway {
    let listed = LEEWAYS
        .iter()
        .find(|(names, _)| names.split_whitespace().any(|listed| listed == name));
    match (listed, find(name, &[])) {
        (Some(&(_, leeway)), _) => leeway,
        (None, Some(info)) if info.access == Access::Local => Leeway::Any,
        (None, _) => Leeway::None,
    }
}

/// Whether a server's setting, by its lower-case name, names another server, an address of its own or a file that it writes.
pub fn leads_outside(setting: &str) -> bool {
    setting.contains("announce")
        || SETTINGS_THAT_LEAD_OUTSIDE
            .split_whitespace()
            .any(|name| name == setting)
}

impl CommandInfo {
    fn syntax(&self) -> &Syntax {
        self.syntax.get_or_init(|| Syntax::parse(self.row.syntax))
    }

    /// Whether some use of the command holds its reply back on purpose.
    pub fn may_block(&self) -> bool {
        self.syntax()
            .may_have(|role| matches!(role, WordRole::Wait(_)))
    }

    /// The options that show that a use of the command holds a date. Returns `None` if every use holds one.
    pub fn options_with_date(&self) -> Option<Vec<&'static str>> {
        self.syntax().options_with_date()
    }

    /// Returns the index of the word that says how long this use of the command may block, and that time.
    pub fn wait(&self, words: LiteralWords) -> Option<(usize, Span)> {
        if !self.may_block() {
            return None;
        }
        let roles = roles(Some(self), words);
        let (at, unit) = roles.iter().enumerate().find_map(|(at, role)| match role {
            WordRole::Wait(unit) => Some((at, unit)),
            _ => None,
        })?;
        let time = words[at]
            .and_then(parse_number::<f64>)
            .filter(|&time| time > 0.0);
        Some((
            at,
            time.map_or(Span::FOREVER, |time| Span::from(time * unit.as_seconds())),
        ))
    }
}

/// Returns the index of the first word, at or after `from`, that is one of these options.
fn option(words: LiteralWords, from: usize, names: &[&str]) -> Option<usize> {
    let is_named = |word: &[u8]| {
        names
            .iter()
            .any(|name| word.eq_ignore_ascii_case(name.as_bytes()))
    };
    (from..words.len()).find(|&at| words[at].is_some_and(is_named))
}

fn store_option(words: LiteralWords) -> Option<usize> {
    option(words, 2, &["store", "storedist"]).filter(|at| at + 1 < words.len())
}

impl CommandRow {
    pub fn has(&self, property: Property) -> bool {
        self.properties.contains(&property)
    }

    /// The indexes of the words that a command with `word_count` words stores as values or elements.
    pub fn written_values(&self, word_count: usize) -> impl Iterator<Item = usize> {
        let indexes = self.properties.iter().find_map(|property| match *property {
            Property::WritesValue(at) => Some((at..word_count.min(at + 1)).step_by(1)),
            Property::WritesValues { first, step } => Some((first..word_count).step_by(step)),
            _ => None,
        });
        indexes.into_iter().flatten()
    }
    pub fn lookup(&self, words: LiteralWords) -> Lookup {
        let each_from = |first: usize| match words.len().saturating_sub(first) {
            0 => Lookup::None,
            count => Lookup::Each(count as u64),
        };
        match self.miss {
            Miss::Empty | Miss::NoPairs => Lookup::One,
            Miss::EmptyUnlessStored if store_option(words).is_none() => Lookup::One,
            Miss::EmptyWithGet if option(words, 3, &["get"]).is_some() => Lookup::One,
            Miss::NullPerWord(first) => each_from(first),
            Miss::NullPerField => {
                option(words, 2, &["fields"]).map_or(Lookup::None, |at| each_from(at + 2))
            }
            Miss::NoEntries => Lookup::Entries,
            Miss::Hidden | Miss::HiddenPairs | Miss::EmptyUnlessStored | Miss::EmptyWithGet => {
                Lookup::None
            }
        }
    }

    /// How replies show hits across all uses of the command, as if each asked for one value. If only some uses show
    /// hits, none is counted.
    pub fn usual_lookup(&self) -> Lookup {
        match self.miss {
            Miss::NullPerWord(_) | Miss::NullPerField => Lookup::Each(1),
            Miss::EmptyUnlessStored => Lookup::None,
            _ => self.lookup(&[]),
        }
    }

    #[inline]
    pub fn has_one_key_first(&self) -> bool {
        matches!(self.keys, Keys::At(1))
    }

    pub fn keys(&self, words: LiteralWords) -> Vec<usize> {
        let mut keys = key_positions(self.keys, words);
        keys.retain(|&at| at < words.len());
        keys
    }
}

/// Returns false if the command with this lower-case name needs more words, and so must have been cut short.
pub fn may_be_complete(name: &str, word_count: usize) -> bool {
    match find(name, &[]) {
        None => true,
        Some(row) if matches!(row.keys, Keys::None) => true,
        Some(row) if row.access == Access::Read || row.has(Property::TakesOnlyKey) => {
            word_count > 1
        }
        Some(_) => word_count > 2,
    }
}

/// The traits of a command, from its lower-case name and its words.
pub fn traits(name: &str, words: LiteralWords) -> Option<Traits> {
    let row = find(name, words)?;
    let lookup = row.lookup(words);
    let keys = row.keys(words);
    let nests_pairs = matches!(row.miss, Miss::NoPairs | Miss::HiddenPairs);
    let blocks_for = row.wait(words).map(|(_, time)| time);
    Some(Traits {
        keys,
        access: row.access,
        needs: row.needs,
        lookup,
        nests_pairs,
        blocks_for,
    })
}

/// How long a command may block, if it is one that blocks until a key has something.
pub fn block_time(name: &str, words: LiteralWords) -> Option<Span> {
    let info = find(name, words).filter(|info| info.effect != Effect::Replicates)?;
    info.wait(words).map(|(_, time)| time)
}

fn key_positions(keys: Keys, words: LiteralWords) -> Vec<usize> {
    let end = words.len();
    let count_at = |at: usize| {
        words
            .get(at)
            .copied()
            .flatten()
            .and_then(parse_number)
            .unwrap_or(0)
            .min(end)
    };
    let counted_at = |at: usize| (at + 1..).take(count_at(at));
    match keys {
        Keys::None => Vec::new(),
        Keys::At(at) => vec![at],
        Keys::FirstTwo => vec![1, 2],
        Keys::From(first) => (first..end).collect(),
        Keys::AllButLast => (1..end - 1).collect(),
        Keys::Pairs => (1..end).step_by(2).collect(),
        Keys::CountedAt(at) => counted_at(at).collect(),
        Keys::FirstAndCounted => [1].into_iter().chain(counted_at(2)).collect(),
        Keys::CountedPairs => (2..).step_by(2).take(count_at(1)).collect(),
        Keys::Streams => {
            // A group or a consumer may itself be called "streams".
            let from = if option(words, 1, &["group"]) == Some(1) {
                4
            } else {
                1
            };
            let first = option(words, from, &["streams"]).map_or(end, |at| at + 1);
            (first..first + (end - first) / 2).collect()
        }
        Keys::FirstAndStore => [1]
            .into_iter()
            .chain(store_option(words).map(|at| at + 1))
            .collect(),
        Keys::Migrated => option(words, 6, &["keys"]).map_or(vec![3], |at| (at + 1..end).collect()),
    }
}

pub fn runs_script(name: &str) -> bool {
    name.starts_with("eval") || name.starts_with("fcall")
}
