//! The kinds of command in a recording, and what a replay does with each.

use foldhash::HashMap;
use smallvec::SmallVec;

use super::error::RecordingProblem;
use super::read::{OwnedWords, RecordedWords};
use crate::plan::Span;
use crate::workload::commands::{
    self, Access, CommandInfo, Effect, Handling, Lifetimes, Lookup, Property, SENTINEL_CHANNEL,
    Traits, Ttl, WordRole,
};

const MAX_KINDS: usize = 2000;

/// What all recorded commands of one name, and one subcommand, have in common.
#[derive(Debug, Clone)]
pub struct CommandKind {
    pub id: u16,
    /// The command's name in lower case, without any subcommand.
    pub name: String,
    /// The name as reports show it, such as `XGROUP CREATE`.
    pub title: String,
    pub handling: Handling,
    /// The traits of the first command of this kind. Later ones may have their keys elsewhere.
    pub traits: Traits,
    pub has_subcommand: bool,
    row: Option<&'static CommandInfo>,
    /// The options that come with a date, or `None` if the command always has a date.
    date_options: Option<Vec<&'static str>>,
}

#[derive(Clone, Copy)]
pub struct RecordedCommand<'a> {
    pub kind: &'a CommandKind,
    pub words: RecordedWords<'a>,
}

impl<'a> RecordedCommand<'a> {
    pub fn keys(self) -> impl Iterator<Item = &'a [u8]> {
        let spans = self.kind.keys(self.words).into_iter();
        spans.map(move |at| self.words.get(at))
    }

    /// What each word is, by the command table.
    pub fn roles(self) -> Vec<WordRole> {
        commands::roles(self.kind.row, &literals(self.words))
    }

    pub fn lifetimes(self) -> Lifetimes {
        if self.kind.runs_script() || !self.kind.is_known() {
            return Lifetimes::of_text(&[self.words.get(0), self.words.get(1)].join(&b' '));
        }
        Lifetimes::of_command(self.kind.row, &literals(self.words), |_| false)
    }

    /// The command with a time to live that is `factor` times as long. Returns `None` if it gives none.
    pub fn with_stretched_ttl(self, factor: u64) -> Option<OwnedWords> {
        let ttl = Ttl::find(self.kind.row, &literals(self.words))?;
        let stretched = ttl.stretched(factor);
        let word = |(at, word)| {
            if at == ttl.at {
                stretched.as_bytes()
            } else {
                word
            }
        };
        Some(self.words.iter().enumerate().map(word).collect())
    }

    pub fn effect(self) -> Effect {
        match self.kind.handling {
            Handling::HasEffect | Handling::Publishes => {
                commands::effect(&self.kind.name, &literals(self.words))
            }
            _ => Effect::Ordinary,
        }
    }

    pub fn is_select(&self) -> bool {
        self.kind.name == "select"
    }

    /// Whether the command publishes the message by which Sentinels find each other. Whoever hears it joins those
    /// Sentinels.
    pub fn is_sentinel_message(self) -> bool {
        self.kind.handling == Handling::Publishes && self.words.get(1) == SENTINEL_CHANNEL
    }

    /// The value that the command stores as a string, if it stores one.
    pub fn stored_string(self) -> Option<&'a [u8]> {
        if !self.kind.has(Property::StoresString) {
            return None;
        }
        let at = self.kind.row?.written_values(usize::MAX).next()?;
        Some(self.words.get(at))
    }
}

type Positions = SmallVec<[usize; 4]>;

fn literals(words: RecordedWords<'_>) -> SmallVec<[Option<&[u8]>; 8]> {
    words.iter().map(Some).collect()
}

impl CommandKind {
    fn new(id: u16, name: String, subcommand: Option<String>, words: RecordedWords) -> CommandKind {
        let full = subcommand
            .as_ref()
            .map_or(name.clone(), |verb| format!("{name}|{verb}"));
        let row = commands::find(&name, &literals(words));
        let date_options = row.map_or(Some(Vec::new()), CommandInfo::options_with_date);
        let handling = match row {
            Some(row) if row.handling != Handling::Send => row.handling,
            _ if commands::effect(&name, &literals(words)) != Effect::Ordinary => {
                Handling::HasEffect
            }
            _ if row.is_some_and(CommandInfo::may_block) => Handling::MayBlock,
            _ if date_options
                .as_ref()
                .is_none_or(|options| !options.is_empty()) =>
            {
                Handling::MayHoldDate
            }
            _ => Handling::Send,
        };
        let mut traits = commands::traits(&name, &literals(words))
            .unwrap_or_else(|| Traits::guessed(&name, words.count()));
        traits.lookup = row.map_or(Lookup::None, |row| row.usual_lookup());
        traits.blocks_for = None;
        CommandKind {
            id,
            title: full.replace('|', " ").to_uppercase(),
            name,
            handling,
            traits,
            has_subcommand: subcommand.is_some(),
            row,
            date_options,
        }
    }

    #[inline]
    pub fn is_sent_as_it_is(&self, words: RecordedWords) -> bool {
        match self.handling {
            Handling::MayHoldDate => !self.may_hold_date(words),
            Handling::Publishes => words.get(1) != SENTINEL_CHANNEL,
            handling => handling == Handling::Send,
        }
    }

    /// A quick test that spares most commands the reading of their syntax.
    #[inline]
    pub fn may_hold_date(&self, words: RecordedWords) -> bool {
        self.date_options.as_ref().is_none_or(|options| {
            // A date's option stands after the key, and has a word after it or else the date before it.
            words.count() > 3
                && (2..words.count()).any(|at| options.iter().any(|option| words.is(at, option)))
        })
    }

    /// Returns the index of the word that says how long the command may block, and that time.
    pub fn wait(&self, words: RecordedWords) -> Option<(usize, Span)> {
        self.row?.wait(&literals(words))
    }

    pub fn runs_script(&self) -> bool {
        self.handling.runs_script()
    }

    pub fn is_known(&self) -> bool {
        self.row.is_some()
    }

    pub fn properties(&self) -> &'static [Property] {
        self.row.map_or(&[], |row| row.properties)
    }

    pub fn has(&self, property: Property) -> bool {
        self.properties().contains(&property)
    }

    pub fn only_reads(&self) -> bool {
        self.traits.access == Access::Read
    }

    /// Which words are keys. For a command that is not known, the first argument is taken for one.
    #[inline]
    fn keys(&self, words: RecordedWords) -> Positions {
        match self.row.filter(|row| !row.has_one_key_first()) {
            None => (1..words.count().min(2)).collect(),
            Some(row) => row.keys(&literals(words)).into(),
        }
    }

    #[inline]
    pub fn first_key(&self, words: RecordedWords) -> Option<usize> {
        if self.row.is_none_or(|row| row.has_one_key_first()) {
            (words.count() > 1).then_some(1)
        } else {
            self.keys(words).first().copied()
        }
    }

    /// How many values a command such as MGET asks for. Returns 0 for any other command.
    #[inline]
    pub fn asked(&self, words: RecordedWords) -> u32 {
        if !matches!(self.traits.lookup, Lookup::Each(_)) {
            return 0;
        }
        match self.row.map(|row| row.lookup(&literals(words))) {
            Some(Lookup::Each(count)) => count as u32,
            _ => 0,
        }
    }
}

/// A command's name in lower case, and its subcommand if it takes one.
fn names(words: RecordedWords) -> (String, Option<String>) {
    let lower =
        |at| String::from_utf8_lossy(&words.get(at)[..words.get(at).len().min(64)]).to_lowercase();
    let name = lower(0);
    let subcommand = (commands::has_subcommands(&name) && words.count() > 1).then(|| lower(1));
    (name, subcommand)
}

/// A command's lower-case name, and its effect.
fn name_and_effect(command: &[Vec<u8>]) -> (String, Effect) {
    let name = String::from_utf8_lossy(command.first().map_or(&[], Vec::as_slice)).to_lowercase();
    let words: Vec<_> = command.iter().map(|word| Some(word.as_slice())).collect();
    let effect = commands::effect(&name, &words);
    (name, effect)
}

/// Whether a command is known to be harmless, and means the same on any connection.
pub fn stands_alone(command: &[Vec<u8>]) -> bool {
    let (name, effect) = name_and_effect(command);
    let handling = commands::find(&name, &[]).map_or(Handling::Send, |row| row.handling);
    let is_of_transaction = matches!(
        handling,
        Handling::Multi | Handling::Exec | Handling::Discard | Handling::Watch
    );
    effect == Effect::Ordinary && !is_of_transaction
}

/// Whether a command is known to destroy data wholesale, to change a server's settings or to reach another server.
pub fn reconfigures(command: &[Vec<u8>]) -> bool {
    match name_and_effect(command) {
        (name, Effect::Replicates) => name == "publish",
        (_, effect) => matches!(effect, Effect::Destroys | Effect::ReachesOut),
    }
}

#[derive(Debug, Clone)]
pub struct CommandKinds {
    pub all: Vec<CommandKind>,
    by_name: HashMap<(String, Option<String>), u16>,
    /// A cache of ids by [`spelling`], which spares most commands the change of case. A spelling hashes to a pair of
    /// slots, and may be in either.
    by_spelling: Box<[[(u128, u16); 2]; SPELLING_PAIRS]>,
}

impl Default for CommandKinds {
    fn default() -> CommandKinds {
        CommandKinds {
            all: Vec::new(),
            by_name: HashMap::default(),
            by_spelling: Box::new([[(u128::MAX, 0); 2]; SPELLING_PAIRS]),
        }
    }
}

const SPELLING_PAIRS: usize = 1 << 9;

#[inline(always)]
fn cache_bucket_of(spelling: u128) -> usize {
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

/// Packs a command's name and its length into one number. Returns `None` if the name is too long for that.
#[inline(always)]
fn spelling(words: RecordedWords) -> Option<u128> {
    let name = &words.bytes[words.spans[0].start..];
    let length = words.spans[0].len();
    let packed = match name.first_chunk() {
        _ if length > 15 => return None,
        Some(&bytes) => u128::from_le_bytes(bytes) & LOW_BYTES[length],
        None => name[..length]
            .iter()
            .rfold(0, |packed, &byte| packed << 8 | u128::from(byte)),
    };
    Some(packed | (length as u128) << 120)
}

impl CommandKinds {
    /// Returns the command's kind, if a command with the same spelling of its name is in the cache.
    #[inline(always)]
    pub fn seen(&self, words: RecordedWords) -> Option<&CommandKind> {
        let spelling = spelling(words)?;
        let &(_, id) = self.by_spelling[cache_bucket_of(spelling)]
            .iter()
            .find(|(cached, _)| *cached == spelling)?;
        Some(&self[id])
    }

    /// Returns the id of the command's kind, which is added if it is new.
    pub fn identify(&mut self, words: RecordedWords) -> Result<u16, RecordingProblem> {
        match self.seen(words) {
            Some(kind) => Ok(kind.id),
            None => self.look_up(words),
        }
    }

    #[cold]
    fn look_up(&mut self, words: RecordedWords) -> Result<u16, RecordingProblem> {
        let key = names(words);
        let takes_subcommand = commands::has_subcommands(&key.0);
        if !self.by_name.contains_key(&key) {
            if self.all.len() == MAX_KINDS {
                return Err(RecordingProblem::TooManyKinds);
            }
            let id = self.all.len() as u16;
            self.all
                .push(CommandKind::new(id, key.0.clone(), key.1.clone(), words));
            self.by_name.insert(key.clone(), id);
        }
        let id = self.by_name[&key];
        if let Some(spelling) = spelling(words)
            && !takes_subcommand
        {
            let pair = &mut self.by_spelling[cache_bucket_of(spelling)];
            *pair = [(spelling, id), pair[0]];
        }
        Ok(id)
    }
}

impl std::ops::Index<u16> for CommandKinds {
    type Output = CommandKind;

    #[inline]
    fn index(&self, id: u16) -> &CommandKind {
        &self.all[usize::from(id)]
    }
}
