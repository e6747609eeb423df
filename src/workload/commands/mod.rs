//! What is known of a command without asking a server.

mod syntax;
mod table;

use std::collections::HashMap;
use std::sync::{LazyLock, OnceLock};

pub use syntax::{KeyUse, Role};
use syntax::{Syntax, Words};
pub use table::{Effect, Handling, Property, Row};
use table::{Keys, MODULES, Miss, OF_OTHERS, SETTINGS_THAT_LEAD_OUTSIDE, TABLE};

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

    /// The same for many replies, none of which is an aggregate.
    #[inline]
    pub fn among_scalars(self, replies: u64, nulls: u64) -> (u64, u64) {
        let found = replies - nulls;
        match self {
            Lookup::None => (0, 0),
            Lookup::One => (found, nulls),
            Lookup::Each(asked) => (found, replies * asked - found),
            Lookup::Entries => (0, replies),
        }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Access {
    /// It only reads, so a replica can serve it.
    Read,
    Write,
    /// It may read or write anything. So may a command that is not known.
    #[default]
    Script,
    /// It touches no data, and belongs on a primary.
    Primary,
    /// It touches no data, and concerns only the node or the connection that gets it.
    Local,
}

/// The type that a command's keys must have.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Needs {
    #[default]
    Any,
    Type(DataType),
    /// It takes other types too.
    Prefers(DataType),
    /// A type that a prefill cannot write, in words.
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
    /// How long the server may hold its reply back on purpose, if it may at all.
    pub blocks_for: Option<Span>,
}

impl Traits {
    pub fn is_read_only(&self) -> bool {
        self.access == Access::Read
    }

    /// Whether it may read without its reply saying if it found anything.
    pub fn hides_hits(&self) -> bool {
        self.lookup == Lookup::None && matches!(self.access, Access::Read | Access::Script)
    }

    /// Most commands that are not known, those of modules too, take their key first.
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
pub struct Known {
    row: &'static Row,
    /// Whether the name includes a subcommand.
    pub is_subcommand: bool,
    /// Whether the table lists subcommands under this name.
    has_subcommands: bool,
    syntax: OnceLock<Syntax>,
}

impl std::ops::Deref for Known {
    type Target = Row;

    #[inline]
    fn deref(&self) -> &Row {
        self.row
    }
}

static KNOWN: LazyLock<HashMap<&str, Known>> = LazyLock::new(|| {
    let names = || {
        TABLE
            .iter()
            .flat_map(|row| row.names.split_whitespace().map(move |name| (name, row)))
    };
    let known = |(name, row): (&'static str, &'static Row)| {
        let known = Known {
            row,
            is_subcommand: name.contains('|'),
            has_subcommands: false,
            syntax: OnceLock::new(),
        };
        (name, known)
    };
    let mut all: HashMap<_, _> = names().map(known).collect();
    for (container, _) in names().filter_map(|(name, _)| name.split_once('|')) {
        all.entry(container)
            .and_modify(|known| known.has_subcommands = true);
    }
    all
});

/// Every name in the table. A subcommand is written as in `object|encoding`.
pub fn names() -> impl Iterator<Item = &'static str> {
    TABLE.iter().flat_map(|row| row.names.split_whitespace())
}

/// Looks a command up by its lower-case name and, if it has subcommands, by its second word.
pub fn find(name: &str, words: Words) -> Option<&'static Known> {
    let known = KNOWN.get(name).filter(|known| !known.is_subcommand)?;
    let Some(Some(verb)) = words.get(1).filter(|_| known.has_subcommands) else {
        return Some(known);
    };
    let verb = String::from_utf8_lossy(verb).to_lowercase();
    KNOWN.get(format!("{name}|{verb}").as_str()).or(Some(known))
}

/// Whether the second word of the command with this lower-case name is part of its name.
pub fn has_subcommands(name: &str) -> bool {
    KNOWN.get(name).is_some_and(|known| known.has_subcommands)
}

/// The role of each word of a command. Of one that the table lacks, only the name is known to be syntax.
pub fn roles(known: Option<&Known>, words: Words) -> Vec<Role> {
    match known {
        Some(known) => known
            .syntax()
            .roles(words, 1 + usize::from(known.is_subcommand)),
        None => {
            let guess = |at| match at {
                0 => Role::Keyword,
                1 => Role::Key(KeyUse::Usual),
                _ => Role::Value,
            };
            (0..words.len()).map(guess).collect()
        }
    }
}

/// What a command does beyond its keys, from its lower-case name and its words.
pub fn effect(name: &str, words: Words) -> Effect {
    let Some(known) = find(name, words) else {
        let is_named =
            |listed: &str| listed == name || (listed.ends_with('.') && name.starts_with(listed));
        let listed = OF_OTHERS
            .iter()
            .find(|(names, _)| names.split_whitespace().any(is_named));
        return listed.map_or(Effect::Unknown, |&(_, effect)| effect);
    };
    let names_way_out = |word: &&[u8]| leads_outside(&String::from_utf8_lossy(word).to_lowercase());
    match name {
        "publish" if words.get(1) == Some(&Some(SENTINEL_CHANNEL)) => Effect::Replicates,
        "function"
            if known.effect == Effect::Ordinary && option(words, 2, &["replace"]) == Some(2) =>
        {
            Effect::Destroys
        }
        "config"
            if known.effect == Effect::Destroys
                && words.iter().flatten().skip(2).step_by(2).any(names_way_out) =>
        {
            Effect::ReachesOut
        }
        _ => known.effect,
    }
}

/// Whether a server's setting, by its lower-case name, names another server, an address of its own or a file that it writes.
pub fn leads_outside(setting: &str) -> bool {
    setting.contains("announce")
        || SETTINGS_THAT_LEAD_OUTSIDE
            .split_whitespace()
            .any(|name| name == setting)
}

impl Known {
    fn syntax(&self) -> &Syntax {
        self.syntax.get_or_init(|| Syntax::parse(self.row.syntax))
    }

    /// Whether some use of the command holds its reply back on purpose.
    pub fn may_block(&self) -> bool {
        self.syntax().may_have(|role| matches!(role, Role::Wait(_)))
    }

    /// The options that show that a use of the command holds a date. `None` if every use does.
    pub fn options_with_date(&self) -> Option<Vec<&'static str>> {
        self.syntax().options_with_date()
    }

    /// Where the word stands that says how long this use of the command may block, and that time.
    pub fn wait(&self, words: Words) -> Option<(usize, Span)> {
        if !self.may_block() {
            return None;
        }
        let roles = roles(Some(self), words);
        let (at, unit) = roles.iter().enumerate().find_map(|(at, role)| match role {
            Role::Wait(unit) => Some((at, unit)),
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

/// Where the first of these options stands, at or after word `from`.
fn option(words: Words, from: usize, names: &[&str]) -> Option<usize> {
    let is_named = |word: &[u8]| {
        names
            .iter()
            .any(|name| word.eq_ignore_ascii_case(name.as_bytes()))
    };
    (from..words.len()).find(|&at| words[at].is_some_and(is_named))
}

fn store_option(words: Words) -> Option<usize> {
    option(words, 2, &["store", "storedist"]).filter(|at| at + 1 < words.len())
}

impl Row {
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
    pub fn lookup(&self, words: Words) -> Lookup {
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
            Miss::Untold | Miss::UntoldPairs | Miss::EmptyUnlessStored | Miss::EmptyWithGet => {
                Lookup::None
            }
        }
    }

    /// For any use of the command, if it asks for one value. Where only some uses tell hits, none counts.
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

    pub fn keys(&self, words: Words) -> Vec<usize> {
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
pub fn traits(name: &str, words: Words) -> Option<Traits> {
    let row = find(name, words)?;
    let (lookup, keys) = (row.lookup(words), row.keys(words));
    let nests_pairs = matches!(row.miss, Miss::NoPairs | Miss::UntoldPairs);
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

/// For a command that blocks until a key has something, how long it may.
pub fn block_time(name: &str, words: Words) -> Option<Span> {
    let known = find(name, words).filter(|known| known.effect != Effect::Replicates)?;
    known.wait(words).map(|(_, time)| time)
}

fn key_positions(keys: Keys, words: Words) -> Vec<usize> {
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
