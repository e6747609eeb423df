//! A prefill is an ordinary plan: it walks a key space once, writing each key that the workload names.

use std::collections::{BTreeMap, HashMap};

use super::commands::{Needs, Property};
use super::compile::ParsedStep;
use super::compile::fields::key_space;
use crate::dataset::Datasets;
use crate::error::{Result, usage};
use crate::plan::builtin;
use crate::plan::line::{self, DataPlaceholder, Piece, Word};
use crate::plan::setting::{ELEMENTS, KEY_PREFIX, KEYS, PREFILL, PREFILL_TYPE};
use crate::plan::{
    Data, DataType, Dataset, Distribution, Group, GroupPlan, KeySpace, Load, OnError, Operation,
    Plan, Protocol, Source, Step, Templates,
};

/// The most elements, and about the most bytes, that one operation writes.
const CHUNK_ELEMENTS: u64 = 500;
const CHUNK_BYTES: u64 = 256 << 10;
pub const MAX_ELEMENTS: u64 = 1_000_000;
pub const MAX_STREAM_ENTRIES: u64 = 50_000;
/// The placeholder for the number of the element that is written next.
const ELEMENT_NUMBER: &str = "__rand_int:elements__";
const CONNECTIONS: u32 = 4;
/// Adding a vector takes a server far longer than receiving it.
const VECTORS_IN_FLIGHT: u32 = 16;
/// Bytes that one connection keeps in flight.
const WINDOW_BYTES: u64 = 1 << 20;

/// The writing of one kind of key.
#[derive(Debug, Clone, PartialEq)]
pub struct Prefill {
    pub plan: Plan,
    /// How many operations write one key.
    pub chunks: u64,
}

impl Prefill {
    /// Whether both prefills write some key, and with different values.
    fn conflicts_with(&self, other: &Prefill) -> bool {
        let [ours, theirs] = [self, other].map(|prefill| prefill.plan.group(0));
        let key_shape = |writer: &GroupPlan| {
            (
                writer.target.database(),
                writer.data.keys.padded,
                key_template(writer),
            )
        };
        let reaches = |a: &KeySpace, b: &KeySpace| a.first + a.count > b.first;
        let values = |writer: &Group| {
            let data = &writer.data;
            (
                writer.source.clone(),
                data.sizes.clone(),
                data.contents,
                data.expiry,
                data.member_size,
            )
        };
        key_shape(&ours) == key_shape(&theirs)
            && reaches(&ours.data.keys, &theirs.data.keys)
            && reaches(&theirs.data.keys, &ours.data.keys)
            && values(&ours) != values(&theirs)
    }

    /// The text with which every key that this prefill writes begins.
    pub fn key_prefix(&self) -> Vec<u8> {
        let mut prefix = Vec::new();
        for piece in key_template(&self.plan.groups[0]).into_iter().flatten() {
            let Piece::Text(text) = piece else { break };
            prefix.extend(text);
        }
        prefix
    }

    /// Whether the prefill writes named elements, such as the members of a set.
    pub fn writes_members(&self) -> bool {
        self.plan.groups[0]
            .steps()
            .any(|step| step.send.contains(ELEMENT_NUMBER))
    }

    /// The number of operations that this part of the run sends.
    pub fn local_requests(&self) -> u64 {
        let keys = self.plan.groups[0].data.keys.count;
        self.plan.local_part().share(keys) * self.chunks
    }
}

/// The template of the keys that the group of a prefill writes.
fn key_template(writer: &Group) -> Option<Word> {
    let mut words = line::words(&writer.steps().next()?.send).ok()?;
    Some(words.remove(1))
}

/// The keys that one key template names.
struct KeyFamily {
    /// The key's template, with its id drawn from the default key space.
    word: Word,
    space: KeySpace,
    /// What the commands on these keys need, and the command that decided it.
    needs: Needs,
    needed_by: String,
    /// Whether a command adds to the fields that a prefill writes.
    counts_in_fields: bool,
}

fn is_of_row(piece: &Piece) -> bool {
    matches!(piece, Piece::Column(_) | Piece::Input(DataPlaceholder::Row))
}

/// Returns the keys that a key word can name, if a sequential walk can write them all. That is so if the word varies
/// only in one id, or with the row of a data file.
fn walkable(group: &GroupPlan, word: &Word, datasets: &Datasets) -> Option<KeyFamily> {
    let keys = |word, space| KeyFamily {
        word,
        space,
        needs: Needs::Any,
        needed_by: String::new(),
        counts_in_fields: false,
    };
    if word.iter().any(is_of_row) {
        let count = datasets.load(group).ok()?.table?.rows() as u64;
        let varies_otherwise = word
            .iter()
            .any(|piece| !is_of_row(piece) && !matches!(piece, Piece::Text(_)));
        return (!varies_otherwise).then(|| {
            keys(
                word.clone(),
                KeySpace {
                    count,
                    ..KeySpace::default()
                },
            )
        });
    }
    let mut ids = word
        .iter()
        .filter(|piece| matches!(piece, Piece::Id { .. }));
    let first @ Piece::Id {
        space,
        per_occurrence,
        ..
    } = ids.next()?
    else {
        return None;
    };
    if ids.any(|other| other != first || *per_occurrence) {
        return None;
    }
    let space = key_space(group, space).ok()?;
    let mut text = String::new();
    for piece in word {
        text += &match piece {
            Piece::Id { prefixed: true, .. } => {
                format!("{}__id__", escaped(space.prefix.as_bytes()))
            }
            Piece::Id { .. } => "__id__".into(),
            Piece::Text(bytes) => escaped(bytes),
            Piece::Tag => "__tag__".into(),
            _ => return None,
        };
    }
    let space = KeySpace {
        prefix: String::new(),
        hit_rate: None,
        ..space.clone()
    };
    Some(keys(
        line::words(&format!("\"{text}\"")).ok()?.remove(0),
        space,
    ))
}

fn escaped(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("\\x{byte:02x}")).collect()
}

/// Returns the type that serves two commands on one key, or `None` if their needs conflict.
fn common_need(earlier: Needs, later: Needs) -> Option<Needs> {
    let is_kept_as_string =
        |need| matches!(need, Needs::Type(DataType::Counter | DataType::HyperLogLog));
    let string = Needs::Type(DataType::String);
    match (earlier, later) {
        (Needs::Any, _) | (Needs::Prefers(_), Needs::Type(_) | Needs::Unfillable(_)) => Some(later),
        (_, Needs::Any | Needs::Prefers(_)) => Some(earlier),
        _ if earlier == string && is_kept_as_string(later) => Some(later),
        _ if earlier == later || (later == string && is_kept_as_string(earlier)) => Some(earlier),
        _ => None,
    }
}

fn named_keys(
    group: &GroupPlan,
    steps: &[ParsedStep],
    datasets: &Datasets,
) -> Result<Vec<KeyFamily>> {
    // A key that is deleted in between may take another type.
    let may_change_type = steps.iter().any(|step| step.has(Property::Deletes));
    let mut found: Vec<KeyFamily> = Vec::new();
    let mut indexes = HashMap::new();
    for step in steps {
        for keys in step
            .traits
            .keys
            .iter()
            .filter_map(|&at| walkable(group, &step.words[at], datasets))
        {
            let identity = (
                keys.word.clone(),
                keys.space.first,
                keys.space.count,
                keys.space.padded,
            );
            let index = *indexes.entry(identity).or_insert(found.len());
            if index == found.len() {
                found.push(keys);
            }
            let keys = &mut found[index];
            let name = step.name.to_uppercase();
            keys.counts_in_fields |= step.has(Property::IncrementsField)
                && step
                    .words
                    .get(2)
                    .is_some_and(|field| matches!(field[..], [Piece::Element(_)]));
            match common_need(keys.needs, step.traits.needs) {
                Some(needs) if needs != keys.needs => {
                    keys.needs = needs;
                    keys.needed_by = name;
                }
                None if !may_change_type
                    && keys
                        .space
                        .prefill_type
                        .or(group.data.prefill_type)
                        .is_none() =>
                {
                    return Err(usage!(
                        "{PREFILL}: {} and {name} need different types of the same keys; \
                         give each its own, as in a:__id__ and b:__id__",
                        keys.needed_by
                    ));
                }
                _ => {}
            }
        }
    }
    Ok(found)
}

impl KeyFamily {
    fn data_type(&self, group: &GroupPlan, adds_to_replies: bool) -> Result<DataType> {
        match (
            self.space.prefill_type.or(group.data.prefill_type),
            self.needs,
        ) {
            (Some(chosen), _) => Ok(chosen),
            (None, Needs::Any) => Ok(DataType::String),
            (None, Needs::Type(DataType::String)) if adds_to_replies => Ok(DataType::Counter),
            (None, Needs::Type(needed) | Needs::Prefers(needed)) => Ok(needed),
            (None, Needs::Unfillable(kind)) => Err(usage!(
                "{PREFILL} cannot write {kind}, which {} needs; fill the keys with a run of writes first, \
                 as with {KEYS} sequential",
                self.needed_by
            )),
        }
    }

    /// The commands that write `chunk` elements of a key. A key's last chunk may write some a second time.
    fn steps(&self, data_type: DataType, chunk: u64, group: &GroupPlan) -> Vec<Step> {
        let key = line::write_word(&self.word);
        let count = self.space.elements.unwrap_or(group.data.elements);
        let name = format!("{}{ELEMENT_NUMBER}", group.data.element_names().prefix);
        let many = |command: &str, element: &str| {
            format!(
                "{command} {key}{}",
                format!(" {element}").repeat(chunk as usize)
            )
        };
        let mut lines = match data_type {
            DataType::String => vec![format!("SET {key} __data__")],
            DataType::Counter => vec![format!("SET {key} 0")],
            DataType::Hash if self.counts_in_fields => vec![many("HSET", &format!("{name} 0"))],
            DataType::Hash => vec![many("HSET", &format!("{name} __data__"))],
            DataType::Set => vec![many("SADD", &name)],
            DataType::HyperLogLog => vec![many("PFADD", &name)],
            DataType::SortedSet => vec![many("ZADD", &format!("__rand_int:scores__ {name}"))],
            // The list is trimmed, so that a second prefill leaves the same length as the first.
            DataType::List => vec![
                many("RPUSH", "__data__"),
                format!("LTRIM {key} -{count} -1"),
            ],
            DataType::Stream => {
                vec![format!("XADD {key} MAXLEN {count} * field __data__"); chunk as usize]
            }
        };
        if group.data.expiry.is_some() && !data_type.is_plain_string() {
            lines.push(format!("PEXPIRE {key} __ttl_ms__"));
        }
        lines.into_iter().map(Step::new).collect()
    }

    fn prefill(self, data_type: DataType, group: &GroupPlan, seed: u64) -> Result<Prefill> {
        let elements = if data_type.is_plain_string() {
            1
        } else {
            self.space.elements.unwrap_or(group.data.elements)
        };
        let limit = if data_type == DataType::Stream {
            MAX_STREAM_ENTRIES
        } else {
            MAX_ELEMENTS
        };
        if elements > limit {
            return Err(usage!(
                "{ELEMENTS} is past the limit of {limit} for prefilling a {data_type}"
            ));
        }
        if !data_type.is_plain_string() && group.target.protocol == Protocol::Memcache {
            return Err(usage!(
                "memcached has no {data_type} to prefill; leave out {PREFILL_TYPE}"
            ));
        }
        let sizes = self.space.sizes.clone().unwrap_or(group.data.sizes.clone());
        let element_bytes = sizes.bounds().1 + group.data.member_size.unwrap_or(0) + 64;
        let chunks = elements.div_ceil((CHUNK_BYTES / element_bytes).clamp(1, CHUNK_ELEMENTS));
        let chunk = elements.div_ceil(chunks);
        let load = Load {
            connections: CONNECTIONS * group.plan.local_part().of,
            pipeline: (WINDOW_BYTES / (element_bytes * chunk)).clamp(1, 256) as u32,
            ..base_load(group)
        };
        let takes_rows = self.word.iter().any(is_of_row);
        let mut dataset = Dataset::default();
        if takes_rows {
            dataset.file.clone_from(&group.data.dataset.file);
            dataset.rows = group.data.dataset.rows;
        }
        let names = group.data.element_names();
        let counting = |first, padded| KeySpace {
            first,
            count: elements,
            padded,
            distribution: Distribution::Walk {
                repeats: 1,
                is_divided: false,
            },
            ..KeySpace::default()
        };
        let operation = Operation {
            rows: takes_rows.then(String::new),
            ..Operation::of(self.steps(data_type, chunk, group))
        };
        let source = Source::Templates(Templates {
            operations: vec![operation],
            // Built-in tests are exempt from the rule that --verify must have something to check.
            builtin: true,
            ..Templates::default()
        });
        let data = Data {
            dataset,
            keys: KeySpace {
                distribution: Distribution::Walk {
                    repeats: chunks,
                    is_divided: true,
                },
                ..self.space
            },
            keyspaces: BTreeMap::from([
                ("elements".into(), counting(names.first, names.is_padded)),
                ("scores".into(), counting(0, false)),
            ]),
            sizes,
            contents: group.data.contents,
            expiry: group.data.expiry,
            ttl_factor: group.data.ttl_factor,
            verify: group.data.verify,
            member_size: group.data.member_size,
            seed,
            ..Data::default()
        };
        let writer = Group {
            load,
            source,
            data,
            ..Group::default()
        };
        Ok(Prefill {
            plan: group.plan_for("prefill", writer),
            chunks,
        })
    }
}

/// Returns a prefill for each family of keys that `group` names, or for `__key__` if it names none.
pub fn plans(group: &GroupPlan, datasets: &Datasets) -> Result<Vec<Prefill>> {
    if !group.prefills() || group.replay().is_some() {
        return Ok(Vec::new());
    }
    let sent = group
        .operations()
        .iter()
        .filter(|operation| operation.weight > 0)
        .flat_map(|operation| &operation.steps);
    let steps: Vec<_> = sent
        .filter_map(|step| ParsedStep::new(step, group, None).ok())
        .collect();
    let mut found = named_keys(group, &steps, datasets)?;
    let key_words = || {
        steps
            .iter()
            .flat_map(|step| step.traits.keys.iter().map(|&at| &step.words[at]))
    };
    if found.is_empty()
        && key_words()
            .flatten()
            .any(|piece| matches!(piece, Piece::Id { .. }) || is_of_row(piece))
    {
        return Err(usage!(
            "{PREFILL} can write only keys that vary in one id or with a row, such as __key__ or user:__id__; \
             use those, or fill the keys with a run of writes first"
        ));
    }
    if key_words().next().is_none() {
        let default = vec![Piece::Id {
            space: String::new(),
            prefixed: true,
            per_occurrence: false,
        }];
        found.extend(walkable(group, &default, datasets));
    }
    let adds_to_replies = group.steps().any(Step::adds_to_reply);
    let prefill = |(keys, seed): (KeyFamily, u64)| {
        let data_type = keys.data_type(group, adds_to_replies)?;
        keys.prefill(data_type, group, seed)
    };
    found
        .into_iter()
        .zip(0..)
        .filter(|(keys, _)| !keys.space.skips_prefill)
        .map(prefill)
        .collect()
}

fn base_load(group: &Group) -> Load {
    Load {
        on_error: OnError::Stop,
        cpus_are_chosen: false,
        ..group.load.on_same_machine()
    }
}

/// The plan that adds each of a group's vectors to its set, in their order.
pub fn of_vector_set(group: &GroupPlan) -> Plan {
    let dataset = &group.data.dataset;
    let writer = Group {
        load: Load {
            connections: group.plan.local_part().of,
            pipeline: VECTORS_IN_FLIGHT,
            window: true,
            ..base_load(group)
        },
        source: Source::mix(vec![
            builtin::VADD.operation(&group.target.layout, &group.data),
        ]),
        data: Data {
            dataset: Dataset {
                file: None,
                order: None,
                ..dataset.clone()
            },
            ..Data::default()
        },
        ..Group::default()
    };
    group.plan_for("prefill", writer)
}

/// Refuses groups of which one would find another's values in its keys.
pub fn check_apart(plan: &Plan, datasets: &Datasets) -> Result<()> {
    let mut earlier: Vec<(String, Prefill)> = Vec::new();
    for group in plan.group_plans() {
        let name = group.shown_name();
        let prefills = plans(&group, datasets)?;
        let conflicts =
            |(_, theirs): &&(String, Prefill)| prefills.iter().any(|it| it.conflicts_with(theirs));
        if let Some((other, _)) = earlier.iter().find(conflicts) {
            return Err(usage!(
                "{other} and {name} would prefill the same keys with different values; give one its own {KEY_PREFIX}"
            ));
        }
        earlier.extend(prefills.into_iter().map(|prefill| (name.clone(), prefill)));
    }
    Ok(())
}
