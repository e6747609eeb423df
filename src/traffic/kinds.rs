//! The kinds of command in a recording, and what a replay does with each.

use foldhash::HashMap;
use smallvec::SmallVec;

use super::read::{OwnedWords, Words};
use crate::results::replay::SkipReason;
use crate::workload::commands::{self, Access, Lookup, Row, Traits};

const MAX_KINDS: usize = 2000;

/// These destroy data or reconfigure a server. A name alone covers each subcommand that is not listed elsewhere.
const DESTRUCTIVE: &str = "flushall flushdb sflush swapdb trimslots migrate shutdown replicaof slaveof failover debug acl \
    module config cluster sentinel save bgsave bgrewriteaof script|flush script|kill script|debug function|flush \
    function|delete function|restore function|kill client|kill client|pause client|unpause client|unblock slowlog|reset \
    commandlog|reset latency|reset memory|purge hotkeys ft.config ft.drop ft.dropindex";
const SET_UP: &str = "auth hello select quit reset client readonly readwrite asking config|get acl|whoami cluster|info \
    cluster|nodes cluster|slots cluster|shards cluster|myid cluster|keyslot";
const SUBSCRIBING: &str =
    "subscribe psubscribe ssubscribe unsubscribe punsubscribe sunsubscribe monitor";
const REPLICATING: &str = "sync psync replconf wait waitaof";
/// Their second word is part of their name.
const WITH_SUBCOMMANDS: &str = "acl client cluster command commandlog config function latency memory module object pubsub \
    script slowlog xgroup xinfo";

fn lists(names: &str, name: &str) -> bool {
    names.split_whitespace().any(|listed| listed == name)
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Handling {
    Send,
    Skip(SkipReason),
    Multi,
    Exec,
    Discard,
    Watch,
    MayBlock,
    RunsStoredScript,
    RunsScript,
    /// If it has this many words or more.
    MayHaveDate(usize),
}

#[derive(Debug, Clone)]
pub struct Kind {
    pub id: u16,
    /// In lower case, without any subcommand.
    pub name: String,
    /// As reports show it: `XGROUP CREATE`.
    pub title: String,
    pub handling: Handling,
    /// Its keys are those of one example.
    pub traits: Traits,
    pub has_subcommand: bool,
    row: Option<&'static Row>,
}

pub type Positions = SmallVec<[usize; 4]>;

fn literals(words: Words<'_>) -> SmallVec<[Option<&[u8]>; 8]> {
    words.iter().map(Some).collect()
}

impl Kind {
    fn new(id: u16, name: String, subcommand: Option<String>, words: Words) -> Kind {
        let full = subcommand
            .as_ref()
            .map_or(name.clone(), |verb| format!("{name}|{verb}"));
        let reasons = [
            (DESTRUCTIVE, SkipReason::Destructive),
            (SET_UP, SkipReason::SetUp),
            (SUBSCRIBING, SkipReason::Subscription),
            (REPLICATING, SkipReason::Replication),
        ];
        let reason = |name: &str| {
            reasons
                .iter()
                .find(|(names, _)| lists(names, name))
                .map(|&(_, reason)| reason)
        };
        let row = commands::find(&name, &literals(words));
        let handling = match name.as_str() {
            _ if let Some(reason) = reason(&full).or(reason(&name)) => Handling::Skip(reason),
            "multi" => Handling::Multi,
            "exec" => Handling::Exec,
            "discard" => Handling::Discard,
            "watch" | "unwatch" => Handling::Watch,
            "evalsha" | "evalsha_ro" => Handling::RunsStoredScript,
            name if commands::runs_script(name) => Handling::RunsScript,
            "expireat" | "pexpireat" => Handling::MayHaveDate(3),
            "getex" => Handling::MayHaveDate(4),
            "set" => Handling::MayHaveDate(5),
            name if commands::may_block(name) => Handling::MayBlock,
            _ => Handling::Send,
        };
        let mut traits = commands::traits(&name, &literals(words))
            .unwrap_or_else(|| Traits::guessed(&name, words.count()));
        (traits.lookup, traits.blocks) = (row.map_or(Lookup::None, Row::usual_lookup), false);
        Kind {
            id,
            title: full.replace('|', " ").to_uppercase(),
            name,
            handling,
            traits,
            has_subcommand: subcommand.is_some(),
            row,
        }
    }

    #[inline]
    pub fn is_sent_as_it_is(&self, words: Words) -> bool {
        match self.handling {
            Handling::MayHaveDate(fewest) => words.count() < fewest,
            handling => handling == Handling::Send,
        }
    }

    pub fn is_known(&self) -> bool {
        self.row.is_some()
    }

    pub fn only_reads(&self) -> bool {
        self.traits.access == Access::Read
    }

    /// Which words are keys. For a command that is not known, the first argument is taken for one.
    #[inline]
    pub fn keys(&self, words: Words) -> Positions {
        match self.row.filter(|row| !row.has_one_key_first()) {
            None => (1..words.count().min(2)).collect(),
            Some(row) => row.keys(&literals(words)).into(),
        }
    }

    #[inline]
    pub fn first_key(&self, words: Words) -> Option<usize> {
        match self.row.is_none_or(Row::has_one_key_first) {
            true => (words.count() > 1).then_some(1),
            false => self.keys(words).first().copied(),
        }
    }

    /// For MGET and its kind, how many values it asks for.
    #[inline]
    pub fn asked(&self, words: Words) -> u32 {
        match self
            .row
            .filter(|_| matches!(self.traits.lookup, Lookup::Each(_)))
            .map(|row| row.lookup(&literals(words)))
        {
            Some(Lookup::Each(count)) => count as u32,
            _ => 0,
        }
    }
}

/// A command's name in lower case, and its subcommand if it takes one.
fn names(words: Words) -> (String, Option<String>) {
    let lower =
        |at| String::from_utf8_lossy(&words.get(at)[..words.get(at).len().min(64)]).to_lowercase();
    let name = lower(0);
    let subcommand = (lists(WITH_SUBCOMMANDS, &name) && words.count() > 1).then(|| lower(1));
    (name, subcommand)
}

fn handling(command: &[Vec<u8>]) -> Handling {
    let mut owned = OwnedWords::default();
    command.iter().take(2).for_each(|word| owned.push(word));
    let words = Words {
        bytes: &owned.bytes,
        places: &owned.places,
    };
    let (name, subcommand) = names(words);
    Kind::new(0, name, subcommand, words).handling
}

/// Whether a command is harmless, and means the same on any connection.
pub fn stands_alone(command: &[Vec<u8>]) -> bool {
    !matches!(
        handling(command),
        Handling::Skip(_) | Handling::Multi | Handling::Exec | Handling::Discard | Handling::Watch
    )
}

/// Whether a command may destroy data wholesale, or change a server's settings.
pub fn reconfigures(command: &[Vec<u8>]) -> bool {
    handling(command) == Handling::Skip(SkipReason::Destructive)
}

#[derive(Debug, Clone)]
pub struct Kinds {
    pub all: Vec<Kind>,
    by_name: HashMap<(String, Option<String>), u16>,
    /// By the name as it is written, which spares most commands the change of case. Each has one of two places.
    by_spelling: Box<[[(u128, u16); 2]; SPELLING_PAIRS]>,
}

impl Default for Kinds {
    fn default() -> Kinds {
        Kinds {
            all: Vec::new(),
            by_name: HashMap::default(),
            by_spelling: Box::new([[(u128::MAX, 0); 2]; SPELLING_PAIRS]),
        }
    }
}

const SPELLING_PAIRS: usize = 1 << 9;

#[inline(always)]
fn pair_of(spelling: u128) -> usize {
    let folded = spelling as u64 ^ (spelling >> 64) as u64;
    (folded.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - SPELLING_PAIRS.ilog2())) as usize
}

const LOW_BYTES: [u128; 16] = {
    let (mut masks, mut count) = ([0; 16], 0);
    while count < 16 {
        masks[count] = (1 << (8 * count)) - 1;
        count += 1;
    }
    masks
};

/// The name with its length, as one number. `None` if it is too long for that.
#[inline(always)]
fn spelling(words: Words) -> Option<u128> {
    let (name, length) = (&words.bytes[words.places[0].start..], words.places[0].len());
    let packed = match name.first_chunk() {
        _ if length > 15 => return None,
        Some(&bytes) => u128::from_le_bytes(bytes) & LOW_BYTES[length],
        None => name[..length]
            .iter()
            .rfold(0, |packed, &byte| packed << 8 | u128::from(byte)),
    };
    Some(packed | (length as u128) << 120)
}

impl Kinds {
    /// Its kind, if that is known from the way its name is written.
    #[inline(always)]
    pub fn seen(&self, words: Words) -> Option<&Kind> {
        let spelling = spelling(words)?;
        let &(_, id) = self.by_spelling[pair_of(spelling)]
            .iter()
            .find(|(known, _)| *known == spelling)?;
        Some(&self[id])
    }

    pub fn identify(&mut self, words: Words) -> Result<u16, String> {
        match self.seen(words) {
            Some(kind) => Ok(kind.id),
            None => self.look_up(words),
        }
    }

    #[cold]
    fn look_up(&mut self, words: Words) -> Result<u16, String> {
        let key = names(words);
        let takes_subcommand = lists(WITH_SUBCOMMANDS, &key.0);
        if !self.by_name.contains_key(&key) {
            if self.all.len() == MAX_KINDS {
                return Err(
                    "there are more than 2,000 different commands, which is the limit".into(),
                );
            }
            let id = self.all.len() as u16;
            self.all
                .push(Kind::new(id, key.0.clone(), key.1.clone(), words));
            self.by_name.insert(key.clone(), id);
        }
        let id = self.by_name[&key];
        if let Some(spelling) = spelling(words).filter(|_| !takes_subcommand) {
            let pair = &mut self.by_spelling[pair_of(spelling)];
            *pair = [(spelling, id), pair[0]];
        }
        Ok(id)
    }
}

impl std::ops::Index<u16> for Kinds {
    type Output = Kind;

    #[inline]
    fn index(&self, id: u16) -> &Kind {
        &self.all[usize::from(id)]
    }
}
