//! Goes through a recording before its prefill, and finds what the commands demand of each key's first contents.
//! A prefill must never make a command fail that succeeds on an empty server, so one command alone cannot decide.

use foldhash::{HashMap, HashSet};

use crate::plan::DataType;
use crate::protocol::parse_number;
use crate::results::replay::SkipReason;
use crate::traffic::horizon::Reach;
use crate::traffic::kinds::RecordedCommand;
use crate::traffic::note::{MAX_ELEMENTS, key_id};
use crate::traffic::read::hash;
use crate::traffic::sift::{Envelope, Form, Visitor};
use crate::workload::commands::{Access, KeyUse, Lookup, Needs, Property, WordRole};

/// What the recorded commands demand of one key's first contents.
#[derive(Debug, Clone, Copy, Default)]
pub struct Demand {
    /// Whether a command reads the key before any writes it.
    pub is_read_first: bool,
    /// Whether a command fails unless the key exists from the start.
    pub is_required: bool,
    pub data_type: Option<DataType>,
    /// Whether some command takes no other type than `data_type`.
    pub is_type_strict: bool,
    /// Whether no filler would suit all the commands, so that the key must stay absent.
    pub rejects_filler: bool,
    /// Whether a script that is sent reads the key. Nobody knows what that script expects to find there.
    pub is_read_by_script: bool,
    /// Whether a command changes some of the bytes of the key's string.
    is_edited: bool,
    /// Whether a command has settled `is_read_first`.
    is_decided: bool,
    /// Whether a command may have made the key.
    is_written: bool,
    /// Whether a command has replaced the key, so that later commands cannot see its first contents.
    is_replaced: bool,
}

/// A list's length as the traffic changes it.
#[derive(Debug, Clone, Copy, Default)]
struct ListLength {
    growth: i64,
    /// The fewest elements at the start with which every LSET finds its index.
    least: u64,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum GroupUse {
    /// The traffic uses the consumer group, and has not made it.
    Needed,
    /// The traffic used the group without making it, and has since destroyed it.
    NeededAtFirst,
    /// The traffic makes the group, which would fail if the group were there.
    Made,
}

pub struct Demands {
    pub reach: Reach,
    keys: HashMap<u64, Demand>,
    lists: HashMap<u64, ListLength>,
    groups: HashMap<u64, GroupUse>,
    /// Pairs of keys, the first of whose contents a command moves or copies to the second.
    flows: HashSet<(u64, u64)>,
}

fn group_id(key: u64, group: &[u8]) -> u64 {
    key ^ hash(group)
}

/// The one type that serves commands that need these two, if there is one.
fn common_type(first: DataType, second: DataType) -> Option<DataType> {
    let is_kept_as_string =
        |data_type| matches!(data_type, DataType::Counter | DataType::HyperLogLog);
    match (first, second) {
        (DataType::String, later_type) | (later_type, DataType::String)
            if is_kept_as_string(later_type) =>
        {
            Some(later_type)
        }
        _ => (first == second).then_some(first),
    }
}

impl Demand {
    fn need(&mut self, needs: Needs) {
        let strict_type = if self.is_type_strict {
            self.data_type
        } else {
            None
        };
        match (needs, strict_type) {
            (Needs::Any, _) => {}
            (Needs::Unfillable(_), _) => self.rejects_filler = true,
            (Needs::Prefers(preferred), _) => drop(self.data_type.get_or_insert(preferred)),
            (Needs::Type(needed), Some(earlier)) => match common_type(earlier, needed) {
                Some(common) => self.data_type = Some(common),
                None => self.rejects_filler = true,
            },
            (Needs::Type(needed), None) => {
                self.data_type = Some(needed);
                self.is_type_strict = true;
            }
        }
    }
}

/// Whether a command finds out what this key holds. `nth` is the key's index among the command's keys.
pub fn reads(command: RecordedCommand, key_use: KeyUse, nth: usize) -> bool {
    let traits = &command.kind.traits;
    // Such a command takes one value from its first key, or from the first of its keys that has one.
    let takes_value = traits.lookup != Lookup::None && nth == 0;
    key_use != KeyUse::Replaced
        && (traits.is_read_only() || takes_value || key_use == KeyUse::Source)
}

/// Each key of a command, with what the command does with it.
pub fn keys_of<'a>(
    command: RecordedCommand<'a>,
    roles: &'a [WordRole],
) -> impl Iterator<Item = (&'a [u8], KeyUse)> {
    roles
        .iter()
        .zip(command.words.iter())
        .filter_map(|(role, word)| match role {
            WordRole::Key(key_use) => Some((word, *key_use)),
            _ => None,
        })
}

impl Demands {
    pub fn new(reach: Reach) -> Demands {
        Demands {
            reach,
            keys: HashMap::default(),
            lists: HashMap::default(),
            groups: HashMap::default(),
            flows: HashSet::default(),
        }
    }

    /// Passes what is demanded of a key on to the keys whose contents end up in it.
    pub fn follow_flows(&mut self) {
        // A longer chain of moves than this is rare, and the flows may form a circle.
        const MAX_STEPS: usize = 4;
        for _ in 0..MAX_STEPS {
            for (from, to) in &self.flows {
                let later = self.keys[to];
                let earlier = self.keys.entry(*from).or_default();
                earlier.is_read_by_script |= later.is_read_by_script;
                earlier.rejects_filler |= later.rejects_filler;
                let common = earlier
                    .data_type
                    .zip(later.data_type)
                    .and_then(|(earlier_type, later_type)| common_type(earlier_type, later_type));
                earlier.data_type = common.or(earlier.data_type).or(later.data_type);
            }
        }
    }

    pub fn of_key(&mut self, id: u64) -> Option<&mut Demand> {
        self.keys.get_mut(&id)
    }

    /// The fewest elements that a list must begin with.
    pub fn least_length(&self, id: u64) -> u64 {
        self.lists.get(&id).map_or(0, |length| length.least)
    }

    /// Whether the prefill has to make this consumer group. It returns true only once for each group.
    pub fn take_group(&mut self, key: u64, group: &[u8]) -> bool {
        matches!(
            self.groups.remove(&group_id(key, group)),
            Some(GroupUse::Needed | GroupUse::NeededAtFirst)
        )
    }

    /// Notes what a command demands of its keys. `may_be_absent` says whether the recording suggests that a key was
    /// not there when the command read it.
    fn take(
        &mut self,
        envelope: &Envelope,
        command: RecordedCommand,
        is_in_script: bool,
        may_be_absent: &dyn Fn(&[u8]) -> bool,
    ) {
        let kind = command.kind;
        let roles = command.roles();
        let mut first_key = None;
        for (nth, (key, key_use)) in keys_of(command, &roles).enumerate() {
            let id = key_id(envelope.database.unwrap_or(0), key);
            let demand = self.keys.entry(id).or_default();
            let is_read = reads(command, key_use, nth);
            demand.is_read_by_script |=
                kind.runs_script() || (is_in_script && key_use != KeyUse::Replaced);
            let takes_contents = nth == 1
                && kind.traits.access == Access::Write
                && first_key.is_some_and(|(_, moves)| moves);
            if takes_contents && let Some((from, _)) = first_key {
                self.flows.insert((from, id));
                // Later commands on this key then show the type of the key that its contents came from.
                if key_use == KeyUse::Replaced && !demand.is_decided {
                    demand.is_decided = true;
                    demand.is_written = true;
                    continue;
                }
            }
            first_key.get_or_insert((id, is_read || key_use == KeyUse::Required));
            if demand.is_replaced || kind.runs_script() {
                continue;
            }
            // A command such as EXPIRE says nothing of whether the key was there.
            let shows_existence = is_read
                || key_use != KeyUse::Usual
                || kind.traits.needs != Needs::Any
                || !kind.is_known();
            demand.is_required |=
                key_use == KeyUse::Required && (!demand.is_written || demand.is_read_first);
            demand.is_written |= shows_existence && !is_read;
            demand.is_read_first |= is_read && !demand.is_decided && !may_be_absent(key);
            // A read that takes any type, such as EXISTS, is often followed by the write that makes the key.
            if !is_read && shows_existence && demand.data_type.is_none() && !demand.is_required {
                demand.is_read_first = false;
            }
            demand.is_decided |= shows_existence;
            if key_use == KeyUse::Replaced {
                demand.is_replaced = true;
                continue;
            }
            demand.need(kind.traits.needs);
            demand.rejects_filler |= !kind.is_known()
                || key_use == KeyUse::Forbidden
                || fails_on_filler(command, &roles);
            // Such an edit would leave a counter's filler no number.
            demand.is_edited |= kind.traits.access == Access::Write
                && (kind.has(Property::Appends) || roles.contains(&WordRole::Offset));
            demand.rejects_filler |= demand.is_edited
                && demand
                    .data_type
                    .is_some_and(|needed| needed != DataType::String);
            match kind.traits.needs {
                Needs::Type(DataType::List) => self.follow_length(id, nth, command),
                Needs::Type(DataType::Stream) => self.follow_group(id, command, &roles),
                _ => {}
            }
        }
    }

    fn follow_length(
        &mut self,
        id: u64,
        nth: usize,
        RecordedCommand { kind, words }: RecordedCommand,
    ) {
        let number = |at| parse_number::<i64>(words.get(at));
        let growth_by = |property: &Property| match property {
            Property::PushesElements => Some(words.count() as i64 - 2),
            Property::PopsElements => Some(-number(2).unwrap_or(1).max(0)),
            Property::MovesElement if nth == 0 => Some(-1),
            Property::MovesElement | Property::InsertsElement => Some(1),
            Property::ReplacesElement => Some(0),
            _ => None,
        };
        let Some(growth) = kind.properties().iter().find_map(growth_by) else {
            return;
        };
        let length = self.lists.entry(id).or_default();
        length.growth = length.growth.saturating_add(growth);
        if kind.has(Property::ReplacesElement)
            && let Some(index) = number(2)
        {
            let needed = if index < 0 {
                index.saturating_neg()
            } else {
                index.saturating_add(1)
            };
            let lacking = needed
                .saturating_sub(length.growth)
                .clamp(0, MAX_ELEMENTS as i64) as u64;
            length.least = length.least.max(lacking);
            if lacking > 0 {
                self.keys.entry(id).or_default().is_required = true;
            }
        }
    }

    fn follow_group(&mut self, id: u64, command: RecordedCommand, roles: &[WordRole]) {
        let Some(at) = roles.iter().position(|&role| role == WordRole::Group) else {
            return;
        };
        let entry = self.groups.entry(group_id(id, command.words.get(at)));
        let earlier = entry.or_insert(GroupUse::Needed);
        *earlier = match (command.kind.title.as_str(), *earlier) {
            ("XGROUP CREATE", GroupUse::Needed) => GroupUse::Made,
            ("XGROUP DESTROY", GroupUse::Needed) => GroupUse::NeededAtFirst,
            (_, same) => same,
        };
    }
}

/// Whether a command would fail on the elements that a prefill writes, though they have its type.
fn fails_on_filler(RecordedCommand { kind, words }: RecordedCommand, roles: &[WordRole]) -> bool {
    let has_option =
        |option| (0..roles.len()).any(|at| roles[at] == WordRole::Keyword && words.is(at, option));
    if kind.has(Property::SortsNumbers) {
        return !has_option("alpha") && !has_option("by");
    }
    // A stream's ids must rise, and those of the filler begin with 0.
    let is_low_id = |at| roles[at] == WordRole::StreamId && words.get(at).starts_with(b"0-");
    kind.has(Property::SetsStreamId) && (0..roles.len()).any(is_low_id)
}

impl Visitor for Demands {
    fn operation(&mut self, envelope: &Envelope, commands: &[RecordedCommand]) {
        self.reach.advance(envelope);
        if envelope.obstacle.is_some() {
            return;
        }
        let is_write = |command: &&RecordedCommand| command.kind.traits.access == Access::Write;
        let written: HashSet<&[u8]> = match envelope.replaced_scripts {
            0 => HashSet::default(),
            _ => commands
                .iter()
                .filter(is_write)
                .flat_map(|command| command.keys())
                .collect(),
        };
        // A client that blocks most often waits on an empty key. So does a script that polls a queue, and one
        // that looks at a key and then writes it is most often making it.
        let may_be_absent = |key: &[u8]| {
            envelope.form == Form::Unblocked || envelope.found == Some(0) || written.contains(key)
        };
        for &command in commands {
            self.take(envelope, command, false, &may_be_absent);
        }
    }

    fn skipped(&mut self, envelope: &Envelope, command: RecordedCommand, reason: SkipReason) {
        if reason == SkipReason::CalledByScript {
            self.take(envelope, command, true, &|_| false);
        }
    }

    fn has_enough(&self) -> bool {
        self.reach.is_at_horizon()
    }
}
