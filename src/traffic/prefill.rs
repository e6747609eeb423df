//! Makes the commands that create what a recording reads before it writes it.

use foldhash::{HashMap, HashSet};

use super::encode;
use super::feed::{Dealer, Encoded};
use super::note::{Contents, key_id};
use super::read::{OwnedWords, hash};
use super::roles::{Role, roles};
use super::sift::{Command, Sending, Visitor};
use super::survey::{Horizon, Survey};
use crate::plan::{DataType, Plan, Protocol, Sizes, Span, Workload};
use crate::results::replay::SkipReason;
use crate::workload::commands::{Lookup, Needs};
use crate::workload::random::mix;
use crate::workload::values::Values;

/// The commands that it sends, in the order of its program's operations.
pub const COMMANDS: [&str; 9] = [
    "set", "del", "hset", "rpush", "sadd", "zadd", "xadd", "pfadd", "xgroup",
];
/// Where neither the recording nor the plan gives a size.
const USUAL_VALUE_BYTES: u64 = 100;
/// About the most bytes in one command.
const BATCH_BYTES: usize = 256 << 10;

#[derive(Clone, Copy, PartialEq)]
enum State {
    /// The traffic writes it first, or it did not exist.
    LeftAlone,
    /// It was read by a command that takes any type.
    Untyped,
    Filled(DataType),
    /// Filled, and written since.
    Changed(DataType),
}

/// The keys that a prefill wrote.
#[derive(Debug, Clone, Copy, Default)]
pub struct Created {
    pub keys: u64,
    /// Those of which the recording does not show whether they existed.
    pub assumed: u64,
}

pub struct Prefiller<'a> {
    survey: &'a Survey,
    plan: &'a Plan,
    dealer: &'a mut Dealer,
    /// The database that a recorded one stands for.
    database_of: &'a dyn Fn(Option<u32>) -> u32,
    horizon: Horizon,
    reached: Horizon,
    values: Values,
    keys: HashMap<u64, State>,
    untyped: Vec<(u64, u32, Box<[u8]>)>,
    /// The fields and members of filled keys that the traffic names, and whether each holds our text.
    members: HashMap<u64, bool>,
    /// The consumer groups that have been made, or that the traffic makes.
    groups: HashSet<u64>,
    pub created: Created,
}

/// A key, in the database that it is written to.
#[derive(Clone, Copy)]
struct Place<'a> {
    id: u64,
    database: u32,
    key: &'a [u8],
}

fn reads(command: Command, nth_key: usize) -> bool {
    let (kind, name) = (command.kind, command.kind.name.as_str());
    let stores_first =
        name.ends_with("store") && name != "restore" || matches!(name, "pfmerge" | "bitop");
    let needs_first = kind.traits.lookup != Lookup::None
        || matches!(name, "lset" | "rename" | "renamenx" | "copy");
    kind.only_reads()
        || if nth_key == 0 {
            needs_first
        } else {
            stores_first
        }
}

impl<'a> Prefiller<'a> {
    pub fn new(
        survey: &'a Survey,
        plan: &'a Plan,
        horizon: Horizon,
        database_of: &'a dyn Fn(Option<u32>) -> u32,
        dealer: &'a mut Dealer,
    ) -> Prefiller<'a> {
        let sizes = Sizes::Fixed(BATCH_BYTES as u64);
        Prefiller {
            values: Values::new(&Workload {
                sizes,
                ..plan.workload.clone()
            }),
            reached: Horizon {
                operations: 0,
                time: Span::ZERO,
            },
            keys: HashMap::default(),
            untyped: Vec::new(),
            members: HashMap::default(),
            groups: HashSet::default(),
            created: Created::default(),
            survey,
            plan,
            dealer,
            database_of,
            horizon,
        }
    }

    /// Keys that no command gave a type become strings.
    pub fn finish(&mut self) {
        for (id, database, key) in std::mem::take(&mut self.untyped) {
            if self.keys[&id] == State::Untyped {
                let place = Place {
                    id,
                    database,
                    key: &key,
                };
                self.create(place, self.guess(place, DataType::String, None), true);
            }
        }
    }

    fn take(&mut self, sending: &Sending, command: Command) {
        let name = command.kind.name.as_str();
        let needed = match command.kind.traits.needs {
            Needs::Type(data_type) | Needs::Prefers(data_type) => Some(data_type),
            // The calls that a script makes follow it, and an expiry says nothing of a key.
            Needs::Any if command.kind.only_reads() && !name.ends_with("_ro") => None,
            Needs::Any
                if matches!(
                    name,
                    "del" | "unlink" | "restore" | "rename" | "renamenx" | "copy"
                ) =>
            {
                None
            }
            _ => return,
        };
        for (nth, key) in command.keys().enumerate() {
            let place = Place {
                id: key_id(sending.database.unwrap_or(0), key),
                database: (self.database_of)(sending.database),
                key,
            };
            // A client that blocks most often waits on an empty key.
            let is_read = reads(command, nth) && !sending.was_blocking;
            let state = match self.keys.get(&place.id).copied() {
                None | Some(State::Untyped) if is_read => {
                    self.first_read(place, needed, sending.found, command)
                }
                None | Some(State::Untyped) => State::LeftAlone,
                Some(State::Filled(DataType::String))
                    if matches!(needed, Some(DataType::Counter | DataType::HyperLogLog)) =>
                {
                    let contents = self.guess(place, needed.unwrap_or_default(), None);
                    self.write(place, contents);
                    State::Filled(contents.data_type)
                }
                Some(State::Filled(data_type)) if !is_read => State::Changed(data_type),
                Some(state) => state,
            };
            self.keys.insert(place.id, state);
            if let State::Filled(data_type) | State::Changed(data_type) = state {
                self.add_members(place, data_type, command, is_read);
            }
            if needed == Some(DataType::Stream) {
                self.add_group(place, command);
            }
        }
    }

    fn first_read(
        &mut self,
        place: Place,
        needed: Option<DataType>,
        found: Option<u64>,
        command: Command,
    ) -> State {
        let mut contents = match (self.survey.noted.get(&place.id), needed) {
            (Some(None), _) => return State::LeftAlone,
            _ if found == Some(0) => return State::LeftAlone,
            (Some(&Some(noted)), _) => Contents {
                data_type: needed
                    .filter(|&needed| needed == DataType::HyperLogLog)
                    .unwrap_or(noted.data_type),
                ..noted
            },
            (None, Some(needed)) => self.guess(place, needed, found),
            (None, None) => {
                if !self.keys.contains_key(&place.id) {
                    self.untyped
                        .push((place.id, place.database, place.key.into()));
                }
                return State::Untyped;
            }
        };
        if !contents.data_type.is_plain_string() {
            contents.elements -= (roles(command)
                .iter()
                .filter(|&&role| role == Role::Member)
                .count() as u64)
                .min(contents.elements);
        }
        let is_assumed = found.is_none() && !self.survey.noted.contains_key(&place.id);
        self.create(place, contents, is_assumed);
        State::Filled(contents.data_type)
    }

    fn guess(&self, place: Place, data_type: DataType, found: Option<u64>) -> Contents {
        let (workload, patterns) = (&self.plan.workload, &self.survey.patterns);
        let given = (workload.sizes != Workload::default().sizes)
            .then(|| workload.sizes.choose(mix(place.id)));
        let of_pattern = patterns.all[usize::from(patterns.find(place.key))].value_bytes;
        Contents {
            data_type,
            elements: self.plan.workload.elements,
            element_bytes: found.or(given).or(of_pattern).unwrap_or(USUAL_VALUE_BYTES),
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

    fn create(&mut self, place: Place, contents: Contents, is_assumed: bool) {
        if self.write(place, contents) {
            self.created.keys += 1;
            self.created.assumed += u64::from(is_assumed);
        }
    }

    /// Returns whether this part does so.
    fn write(
        &mut self,
        place: Place,
        Contents {
            data_type,
            elements,
            element_bytes,
        }: Contents,
    ) -> bool {
        let name = match data_type {
            DataType::String => {
                return self.send(
                    place,
                    "set",
                    &[place.key, &self.value(place.id, element_bytes)],
                );
            }
            DataType::Counter => return self.send(place, "set", &[place.key, b"0"]),
            DataType::Hash => "hset",
            DataType::List => "rpush",
            DataType::Set => "sadd",
            DataType::SortedSet => "zadd",
            DataType::Stream => "xadd",
            DataType::HyperLogLog => "pfadd",
        };
        let is_own = self.send(place, "del", &[place.key]);
        let mut batch = vec![place.key.to_vec()];
        for number in (0..elements).filter(|_| is_own) {
            let (member, value) = (format!("element:{number}").into_bytes(), || {
                self.value(place.id ^ number, element_bytes)
            });
            batch.extend(match data_type {
                DataType::Hash => vec![member, value()],
                DataType::List => vec![value()],
                DataType::SortedSet => vec![number.to_string().into(), member],
                DataType::Stream => vec![b"*".into(), b"field".into(), value()],
                _ => vec![member],
            });
            if data_type == DataType::Stream
                || batch.len() * (element_bytes as usize + 64) >= BATCH_BYTES
                || number + 1 == elements
            {
                self.send(
                    place,
                    name,
                    &batch.iter().map(Vec::as_slice).collect::<Vec<_>>(),
                );
                batch.truncate(1);
            }
        }
        is_own
    }

    /// Adds the fields and members that it reads by name, unless the traffic has written them.
    fn add_members(&mut self, place: Place, data_type: DataType, command: Command, is_read: bool) {
        if command.kind.traits.needs != Needs::Type(data_type) || data_type.is_plain_string() {
            return;
        }
        let named = roles(command).into_iter().zip(command.words.iter());
        for (_, member) in named.filter(|&(role, _)| role == Role::Member) {
            let id = mix(place.id) ^ hash(member);
            let is_new = !self.members.contains_key(&id);
            let holds_text = self.members.entry(id).or_insert(is_read);
            // A field that is read and then counted in must hold a number.
            let is_counter = command.kind.name.starts_with("hincrby") && std::mem::take(holds_text);
            match data_type {
                DataType::Hash if is_counter => {
                    self.send(place, "hset", &[place.key, member, b"0"])
                }
                _ if !(is_new && is_read) => continue,
                DataType::Hash => self.send(
                    place,
                    "hset",
                    &[
                        place.key,
                        member,
                        &self.value(id, self.guess(place, data_type, None).element_bytes),
                    ],
                ),
                DataType::Set => self.send(place, "sadd", &[place.key, member]),
                DataType::SortedSet => self.send(place, "zadd", &[place.key, b"0", member]),
                _ => continue,
            };
        }
    }

    fn add_group(&mut self, place: Place, Command { kind, words }: Command) {
        let group = match kind.title.as_str() {
            "XREADGROUP" | "XPENDING" | "XCLAIM" | "XAUTOCLAIM" => words.get(2),
            "XGROUP CREATE" => words.get(3),
            _ => return,
        };
        if self.groups.insert(place.id ^ hash(group)) && kind.name != "xgroup" {
            if self.keys.insert(place.id, State::Changed(DataType::Stream))
                == Some(State::LeftAlone)
            {
                self.create(
                    place,
                    Contents {
                        data_type: DataType::Stream,
                        elements: 0,
                        element_bytes: 0,
                    },
                    false,
                );
            }
            self.send(
                place,
                "xgroup",
                &[b"CREATE", place.key, group, b"0", b"MKSTREAM"],
            );
        }
    }

    /// All commands on one key go down one connection. Returns whether that is one of this part's.
    fn send(&mut self, place: Place, name: &str, arguments: &[&[u8]]) -> bool {
        let Some((worker, client)) = self.dealer.seat_of_number(place.id >> 16) else {
            return false;
        };
        let words: OwnedWords = [name.as_bytes()]
            .into_iter()
            .chain(arguments.iter().copied())
            .collect();
        let chunk = self.dealer.chunk(worker);
        let start = chunk.bytes.len();
        let key_start = match self.plan.target.protocol {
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
            database: place.database,
            bytes: bytes as u32,
            key: (key_start, key_start + place.key.len() as u32),
            steps: 1,
            operation: COMMANDS
                .iter()
                .position(|&known| known == name)
                .unwrap_or(0) as u16,
            ..Encoded::default()
        });
        self.dealer.dealt(bytes, Span::ZERO);
        true
    }
}

impl Visitor for Prefiller<'_> {
    fn operation(&mut self, sending: &Sending, commands: &[Command]) {
        self.reached = Horizon {
            operations: self.reached.operations + 1,
            time: sending.time,
        };
        commands
            .iter()
            .for_each(|&command| self.take(sending, command));
    }

    fn skipped(&mut self, sending: &Sending, command: Command, reason: SkipReason) {
        if reason == SkipReason::CalledByScript {
            self.take(sending, command);
        }
    }

    fn has_enough(&self) -> bool {
        self.dealer.is_unwanted
            || self.reached.operations >= self.horizon.operations
            || self.reached.time > self.horizon.time
    }
}
