//! Makes the commands that create what a recording reads before it writes it.

mod demands;

use demands::{Demand, Demands, keys_of, reads};
use foldhash::HashMap;

use super::encode;
use super::error::RecordingError;
use super::feed::{Dealer, Encoded};
use super::horizon::{Horizon, Reach};
use super::kinds::RecordedCommand;
use super::note::{KeyContents, key_id};
use super::read::{OwnedWords, hash};
use super::sift::{Envelope, Form, Visitor};
use super::survey::Survey;
use crate::plan::{Data, DataType, GroupPlan, Protocol, Sizes, Span, Spared};
use crate::results::replay::SkipReason;
use crate::workload::commands::{Needs, Property, WordRole};
use crate::workload::random::mix;
use crate::workload::values::Values;

/// The commands that a prefill sends, in the order of its program's operations.
pub const COMMANDS: [&str; 9] = [
    "set", "del", "hset", "rpush", "sadd", "zadd", "xadd", "pfadd", "xgroup",
];
/// The size of a value when neither the recording nor the plan gives one.
const DEFAULT_VALUE_BYTES: u64 = 100;
/// About the most bytes in one command.
const BATCH_BYTES: usize = 256 << 10;

/// The keys that a prefill wrote.
#[derive(Debug, Clone, Copy, Default)]
pub struct Created {
    pub keys: u64,
    /// The written keys for which the recording does not show whether they existed.
    pub assumed: u64,
    /// The keys that were left absent because a script reads them.
    pub left_to_scripts: u64,
}

struct Prefiller<'a> {
    survey: &'a Survey,
    group: &'a GroupPlan<'a>,
    dealer: &'a mut Dealer,
    /// Gives the target's database for a recorded one.
    database_of: &'a dyn Fn(Option<u32>) -> u32,
    spared: Spared,
    demands: Demands,
    values: Values,
    /// The type of each collection that was filled, until the traffic replaces it.
    collections: HashMap<u64, DataType>,
    /// The fields and members of filled keys that the traffic names, and whether each holds filler text.
    members: HashMap<u64, bool>,
    created: Created,
}

/// A key, in the database that it is written to.
#[derive(Clone, Copy)]
struct TargetKey<'a> {
    id: u64,
    database: u32,
    key: &'a [u8],
}

/// Deals the commands that create the keys which the recording needs up to `horizon`.
pub fn deal(
    survey: &Survey,
    group: &GroupPlan,
    horizon: Horizon,
    database_of: &dyn Fn(Option<u32>) -> u32,
    dealer: &mut Dealer,
) -> Result<Created, RecordingError> {
    let mut demands = Demands::new(Reach::new(horizon));
    survey.play(&mut demands)?;
    demands.follow_flows();
    demands.reach = Reach::new(horizon);
    let mut prefiller = Prefiller {
        values: Values::new(&Data {
            sizes: Sizes::Fixed(BATCH_BYTES as u64),
            ..group.data.clone()
        }),
        collections: HashMap::default(),
        members: HashMap::default(),
        spared: group
            .replay()
            .map(|replay| replay.spared.clone())
            .unwrap_or_default(),
        created: Created::default(),
        survey,
        group,
        dealer,
        database_of,
        demands,
    };
    survey.play(&mut prefiller)?;
    Ok(prefiller.created)
}

impl Prefiller<'_> {
    /// Creates each key when the first command that names it comes, so that the keys are written in the order of their use.
    fn prepare_for(&mut self, envelope: &Envelope, command: RecordedCommand) {
        let roles = command.roles();
        for (nth, (key, key_use)) in keys_of(command, &roles).enumerate() {
            let target = TargetKey {
                id: key_id(envelope.database.unwrap_or(0), key),
                database: (self.database_of)(envelope.database),
                key,
            };
            if self.spared.keys.binary_search(&target.id).is_ok()
                || self.spared.databases.contains(&target.database)
            {
                continue;
            }
            let is_read = reads(command, key_use, nth) && envelope.form != Form::Unblocked;
            if let Some(demand) = self
                .demands
                .of_key(target.id)
                .filter(|demand| demand.is_read_first || demand.is_required)
            {
                let demand = std::mem::take(demand);
                let members = roles
                    .iter()
                    .filter(|&&role| role == WordRole::Member)
                    .count();
                let named = if is_read { members as u64 } else { 0 };
                self.create(target, demand, envelope.found, named);
            }
            if let Some(&data_type) = self.collections.get(&target.id) {
                self.add_members(target, data_type, command, &roles, is_read);
            }
            if let Some(at) = roles.iter().position(|&role| role == WordRole::Group)
                && self.demands.take_group(target.id, command.words.get(at))
            {
                self.send(
                    target,
                    "xgroup",
                    &[
                        b"CREATE",
                        target.key,
                        command.words.get(at),
                        b"0",
                        b"MKSTREAM",
                    ],
                );
            }
        }
    }

    /// Creates a key, unless it must or should stay absent. `found` is the size that a trace gives its value, and
    /// `named` the number of members that are about to be added by their names.
    fn create(&mut self, target: TargetKey, demand: Demand, found: Option<u64>, named: u64) {
        let refills = self.group.replay().is_some_and(|replay| replay.refills);
        let was_missed = refills
            && self
                .survey
                .cache_aside()
                .missed_at_first
                .contains(&target.id);
        let noted = if was_missed {
            Some(&None)
        } else {
            self.survey.noted.get(&target.id)
        };
        let is_required = demand.is_required;
        let takes_filler = !demand.rejects_filler && !demand.is_read_by_script;
        if !is_required && (noted == Some(&None) || !takes_filler) {
            let is_left = demand.is_read_by_script && noted != Some(&None);
            self.created.left_to_scripts +=
                u64::from(is_left && self.dealer.seat_of_number(target.id >> 16).is_some());
            return;
        }
        let mut contents = match (noted.copied().flatten(), demand.data_type) {
            (Some(noted), None) => noted,
            (Some(noted), Some(needed)) if needed == noted.data_type || !demand.is_type_strict => {
                noted
            }
            (Some(noted), Some(needed)) => KeyContents {
                data_type: needed,
                ..noted
            },
            (None, needed) => self.guess(target, needed.unwrap_or(DataType::String), found),
        };
        if !contents.data_type.is_plain_string() {
            contents.elements = contents.elements.saturating_sub(named);
        }
        match contents.data_type {
            DataType::List => {
                contents.elements = contents.elements.max(self.demands.least_length(target.id))
            }
            // A stream can exist without entries, and the recording does not show that this one had any.
            DataType::Stream if !demand.is_read_first || !takes_filler => contents.elements = 0,
            _ if demand.rejects_filler => return,
            _ => {}
        }
        if self.write(target, contents) {
            self.created.keys += 1;
            self.created.assumed += u64::from(found.is_none() && noted.is_none());
        }
        if matches!(
            contents.data_type,
            DataType::Hash | DataType::Set | DataType::SortedSet
        ) {
            self.collections.insert(target.id, contents.data_type);
        }
    }

    /// Chooses contents for a key about which the recording has no note.
    fn guess(&self, target: TargetKey, data_type: DataType, found: Option<u64>) -> KeyContents {
        let group = self.group;
        let patterns = &self.survey.patterns;
        let has_value_size = group.replay().is_some_and(|replay| replay.has_value_size);
        let given = has_value_size.then(|| group.data.sizes.choose(mix(target.id)));
        let of_pattern = patterns.all[usize::from(patterns.find(target.key))].value_bytes;
        KeyContents {
            data_type,
            elements: self.group.data.elements,
            element_bytes: found
                .or(given)
                .or(of_pattern)
                .unwrap_or(DEFAULT_VALUE_BYTES),
        }
    }

    fn value(&self, identity: u64, bytes: u64) -> Vec<u8> {
        let mut value = Vec::new();
        while value.len() < bytes as usize {
            self.values.write(
                identity ^ value.len() as u64,
                (bytes as usize - value.len()).min(BATCH_BYTES),
                &mut value,
            );
        }
        value
    }

    /// Sends the commands that give a key these contents. Returns false if the key belongs to another part of the run.
    fn write(
        &mut self,
        target: TargetKey,
        KeyContents {
            data_type,
            elements,
            element_bytes,
        }: KeyContents,
    ) -> bool {
        let name = match data_type {
            DataType::String => {
                return self.send(
                    target,
                    "set",
                    &[target.key, &self.value(target.id, element_bytes)],
                );
            }
            DataType::Counter => return self.send(target, "set", &[target.key, b"0"]),
            DataType::Hash => "hset",
            DataType::List => "rpush",
            DataType::Set => "sadd",
            DataType::SortedSet => "zadd",
            DataType::Stream => "xadd",
            DataType::HyperLogLog => "pfadd",
        };
        let is_of_this_part = self.send(target, "del", &[target.key]);
        if data_type == DataType::Stream && elements == 0 {
            self.send(
                target,
                "xgroup",
                &[b"CREATE", target.key, b"prefill", b"0", b"MKSTREAM"],
            );
            self.send(target, "xgroup", &[b"DESTROY", target.key, b"prefill"]);
        }
        if !is_of_this_part {
            return false;
        }
        let mut batch = vec![target.key.to_vec()];
        for number in 0..elements {
            let member = format!("element:{number}").into_bytes();
            let value = || self.value(target.id ^ number, element_bytes);
            batch.extend(match data_type {
                DataType::Hash => vec![member, value()],
                DataType::List => vec![value()],
                DataType::SortedSet => vec![number.to_string().into(), member],
                // These ids lie before any that the traffic adds.
                DataType::Stream => {
                    vec![format!("0-{}", number + 1).into(), b"field".into(), value()]
                }
                _ => vec![member],
            });
            if data_type == DataType::Stream
                || batch.len() * (element_bytes as usize + 64) >= BATCH_BYTES
                || number + 1 == elements
            {
                self.send(
                    target,
                    name,
                    &batch.iter().map(Vec::as_slice).collect::<Vec<_>>(),
                );
                batch.truncate(1);
            }
        }
        true
    }

    /// Adds the fields and members that the command reads by name, unless the traffic has written them.
    fn add_members(
        &mut self,
        target: TargetKey,
        data_type: DataType,
        command: RecordedCommand,
        roles: &[WordRole],
        is_read: bool,
    ) {
        if command.kind.traits.needs != Needs::Type(data_type) {
            return;
        }
        let named = roles.iter().copied().zip(command.words.iter());
        for (_, member) in named.filter(|&(role, _)| role == WordRole::Member) {
            let id = mix(target.id) ^ hash(member);
            let is_new = !self.members.contains_key(&id);
            let holds_text = self.members.entry(id).or_insert(is_read);
            // A field that is read and then counted in must hold a number.
            let is_counter =
                command.kind.has(Property::IncrementsField) && std::mem::take(holds_text);
            match data_type {
                DataType::Hash if is_counter => {
                    self.send(target, "hset", &[target.key, member, b"0"])
                }
                _ if !(is_new && is_read) => continue,
                DataType::Hash => self.send(
                    target,
                    "hset",
                    &[
                        target.key,
                        member,
                        &self.value(id, self.guess(target, data_type, None).element_bytes),
                    ],
                ),
                DataType::Set => self.send(target, "sadd", &[target.key, member]),
                DataType::SortedSet => self.send(target, "zadd", &[target.key, b"0", member]),
                _ => continue,
            };
        }
    }

    /// Sends a command on the one connection that takes all commands on its key. Returns false if that connection
    /// belongs to another part of the run, or if the target's protocol lacks the command.
    fn send(&mut self, target: TargetKey, name: &str, arguments: &[&[u8]]) -> bool {
        let Some((worker, client)) = self.dealer.seat_of_number(target.id >> 16) else {
            return false;
        };
        let words: OwnedWords = [name.as_bytes()]
            .into_iter()
            .chain(arguments.iter().copied())
            .collect();
        let chunk = self.dealer.chunk(worker);
        let start = chunk.bytes.len();
        let key_start = match self.group.target.protocol {
            Protocol::Memcache => encode::memcache(name, words.words(), &mut chunk.bytes),
            _ => Some(encode::resp(
                words.words(),
                if name == "xgroup" { 2 } else { 1 },
                &mut chunk.bytes,
            )),
        };
        let Some(key_start) = key_start.map(|at| (at - start) as u32) else {
            return false;
        };
        let bytes = chunk.bytes.len() - start;
        chunk.commands.push(Encoded {
            client,
            database: target.database,
            bytes: bytes as u32,
            key: (key_start, key_start + target.key.len() as u32),
            steps: 1,
            operation: COMMANDS
                .iter()
                .position(|&command| command == name)
                .unwrap_or(0) as u16,
            ..Encoded::default()
        });
        self.dealer.dealt(bytes, Span::ZERO);
        true
    }
}

impl Visitor for Prefiller<'_> {
    fn operation(&mut self, envelope: &Envelope, commands: &[RecordedCommand]) {
        self.demands.reach.advance(envelope);
        if envelope.obstacle.is_some() {
            return;
        }
        for &command in commands {
            self.prepare_for(envelope, command);
        }
    }

    fn skipped(&mut self, envelope: &Envelope, command: RecordedCommand, reason: SkipReason) {
        if reason == SkipReason::CalledByScript {
            self.prepare_for(envelope, command);
        }
    }

    fn has_enough(&self) -> bool {
        self.dealer.is_unwanted || self.demands.reach.is_at_horizon()
    }
}
