//! A prefill is an ordinary plan: it walks a key space once, writing each key that the workload names.

use std::collections::{BTreeMap, HashMap};

use super::commands::{Needs, Property};
use super::compile::ParsedStep;
use super::compile::fields::key_space;
use crate::dataset::Loaded;
use crate::error::{Error, Result};
use crate::plan::builtin::{self, ELEMENT_PREFIX};
use crate::plan::line::{self, Input, Piece, Word};
use crate::plan::setting::{ELEMENTS, KEY_PREFIX, KEYS, PREFILL, PREFILL_TYPE};
use crate::plan::{
    DataType, Dataset, Distribution, KeySpace, Load, OnError, Operation, Plan, Protocol, Step,
    Workload,
};

/// The most elements, and about the most bytes, that one operation writes.
const CHUNK_ELEMENTS: u64 = 500;
const CHUNK_BYTES: u64 = 256 << 10;
const MAX_ELEMENTS: u64 = 1_000_000;
const MAX_STREAM_ENTRIES: u64 = 50_000;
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
    /// Whether this prefill and the other write some key in common, and with different values.
    fn conflicts_with(&self, other: &Prefill) -> bool {
        let [ours, theirs] = [self, other].map(|prefill| &prefill.plan.workload);
        let key_template = |prefill: &Prefill| {
            let Plan {
                target, workload, ..
            } = &prefill.plan;
            let first = workload
                .steps()
                .next()
                .and_then(|step| line::words(&step.send).ok());
            (
                target.database(),
                workload.keys.padded,
                first.map(|mut words| words.remove(1)),
            )
        };
        let reaches = |a: &KeySpace, b: &KeySpace| a.first + a.count > b.first;
        let values = |workload: &Workload| {
            (
                workload.operations.clone(),
                workload.sizes.clone(),
                workload.contents,
                workload.expiry,
            )
        };
        key_template(self) == key_template(other)
            && reaches(&ours.keys, &theirs.keys)
            && reaches(&theirs.keys, &ours.keys)
            && values(ours) != values(theirs)
    }

    /// The number of operations that this part of the run sends.
    pub fn own_requests(&self) -> u64 {
        self.plan
            .load
            .own_part()
            .share(self.plan.workload.keys.count)
            * self.chunks
    }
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
    matches!(piece, Piece::Column(_) | Piece::Input(Input::Row))
}

/// Returns the keys that a key word can name, if a sequential walk can write them all. That is so if the word varies
/// only in one id, or with the row of a data file.
fn walkable(plan: &Plan, word: &Word) -> Option<KeyFamily> {
    let keys = |word, space| KeyFamily {
        word,
        space,
        needs: Needs::Any,
        needed_by: String::new(),
        counts_in_fields: false,
    };
    if word.iter().any(is_of_row) {
        let count = Loaded::of(&plan.workload).ok()?.table?.rows() as u64;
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
    let space = key_space(plan, space).ok()?;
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

fn named_keys(plan: &Plan, steps: &[ParsedStep]) -> Result<Vec<KeyFamily>> {
    // A key that is deleted in between may take another type.
    let may_change_type = steps.iter().any(|step| step.has(Property::Deletes));
    let mut found: Vec<KeyFamily> = Vec::new();
    let mut indexes = HashMap::new();
    for step in steps {
        for keys in step
            .traits
            .keys
            .iter()
            .filter_map(|&at| walkable(plan, &step.words[at]))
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
                        .or(plan.workload.prefill_type)
                        .is_none() =>
                {
                    return Err(Error::Usage(format!(
                        "{PREFILL}: {} and {name} need different types of the same keys; \
                         give each its own, as in a:__id__ and b:__id__",
                        keys.needed_by
                    )));
                }
                _ => {}
            }
        }
    }
    Ok(found)
}

impl KeyFamily {
    fn data_type(&self, workload: &Workload, adds_to_replies: bool) -> Result<DataType> {
        match (
            self.space.prefill_type.or(workload.prefill_type),
            self.needs,
        ) {
            (Some(chosen), _) => Ok(chosen),
            (None, Needs::Any) => Ok(DataType::String),
            (None, Needs::Type(DataType::String)) if adds_to_replies => Ok(DataType::Counter),
            (None, Needs::Type(needed) | Needs::Prefers(needed)) => Ok(needed),
            (None, Needs::Unfillable(kind)) => Err(Error::Usage(format!(
                "{PREFILL} cannot write {kind}, which {} needs; fill the keys with a run of writes first, \
                 as with {KEYS} sequential",
                self.needed_by
            ))),
        }
    }

    /// The commands that write `chunk` elements of a key. A key's last chunk may write some a second time.
    fn steps(&self, data_type: DataType, chunk: u64, workload: &Workload) -> Vec<Step> {
        let key = line::write_word(&self.word);
        let count = self.space.elements.unwrap_or(workload.elements);
        let name = format!("{ELEMENT_PREFIX}__rand_int:elements__");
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
        if workload.expiry.is_some() && !data_type.is_plain_string() {
            lines.push(format!("PEXPIRE {key} __ttl_ms__"));
        }
        lines.into_iter().map(Step::new).collect()
    }

    fn prefill(self, data_type: DataType, plan: &Plan, seed: u64) -> Result<Prefill> {
        let workload = &plan.workload;
        let elements = if data_type.is_plain_string() {
            1
        } else {
            self.space.elements.unwrap_or(workload.elements)
        };
        let limit = if data_type == DataType::Stream {
            MAX_STREAM_ENTRIES
        } else {
            MAX_ELEMENTS
        };
        if elements > limit {
            return Err(Error::Usage(format!(
                "{ELEMENTS} is past the limit of {limit} for prefilling a {data_type}"
            )));
        }
        if !data_type.is_plain_string() && plan.target.protocol == Protocol::Memcache {
            return Err(Error::Usage(format!(
                "memcached has no {data_type} to prefill; leave out {PREFILL_TYPE}"
            )));
        }
        let sizes = self.space.sizes.clone().unwrap_or(workload.sizes.clone());
        let element_bytes = sizes.bounds().1 + 64;
        let chunks = elements.div_ceil((CHUNK_BYTES / element_bytes).clamp(1, CHUNK_ELEMENTS));
        let chunk = elements.div_ceil(chunks);
        let load = Load {
            connections: CONNECTIONS * plan.load.own_part().of,
            pipeline: (WINDOW_BYTES / (element_bytes * chunk)).clamp(1, 256) as u32,
            ..base_load(plan)
        };
        let takes_rows = self.word.iter().any(is_of_row);
        let mut dataset = Dataset::default();
        if takes_rows {
            dataset.file.clone_from(&workload.dataset.file);
            dataset.rows = workload.dataset.rows;
        }
        let counting = |padded| KeySpace {
            count: elements,
            padded,
            distribution: Distribution::Walk {
                repeats: 1,
                is_divided: false,
            },
            ..KeySpace::default()
        };
        let workload = Workload {
            operations: vec![Operation {
                rows: takes_rows.then(String::new),
                ..Operation::of(self.steps(data_type, chunk, workload))
            }],
            dataset,
            // Built-in tests are exempt from the rule that --verify must have something to check.
            builtin: true,
            keys: KeySpace {
                distribution: Distribution::Walk {
                    repeats: chunks,
                    is_divided: true,
                },
                ..self.space
            },
            keyspaces: BTreeMap::from([
                ("elements".into(), counting(true)),
                ("scores".into(), counting(false)),
            ]),
            sizes,
            contents: workload.contents,
            expiry: workload.expiry,
            verify: workload.verify,
            seed,
            ..Workload::default()
        };
        let target = plan.target.clone();
        Ok(Prefill {
            plan: Plan {
                name: "prefill".into(),
                target,
                load,
                workload,
                ..Plan::default()
            },
            chunks,
        })
    }
}

fn base_load(plan: &Plan) -> Load {
    Load {
        on_error: OnError::Stop,
        io: plan.load.io,
        cpus: plan.load.cpus.clone(),
        timeout: plan.load.timeout,
        part: plan.load.part,
        ..Load::default()
    }
}

/// Returns the plan that adds each of this plan's vectors to its vector set, in their order.
pub fn of_vector_set(plan: &Plan) -> Plan {
    Plan {
        name: "prefill".into(),
        load: Load {
            connections: plan.load.own_part().of,
            pipeline: VECTORS_IN_FLIGHT,
            window: true,
            ..base_load(plan)
        },
        workload: Workload {
            operations: vec![builtin::VADD.operation(plan)],
            dataset: Dataset {
                file: None,
                order: None,
                ..plan.workload.dataset.clone()
            },
            ..Workload::default()
        },
        ..Plan::default()
    }
}

/// Refuses groups of which one would find another's values in its keys.
pub fn check_apart(plan: &Plan) -> Result<()> {
    let mut earlier: Vec<(&Plan, Prefill)> = Vec::new();
    for group in &plan.groups {
        let prefills = plans(group)?;
        if let Some((other, _)) = earlier
            .iter()
            .find(|(_, theirs)| prefills.iter().any(|ours| ours.conflicts_with(theirs)))
        {
            return Err(Error::Usage(format!(
                "{} and {} would prefill the same keys with different values; give one its own {KEY_PREFIX}",
                plan.redact(&other.name),
                plan.redact(&group.name)
            )));
        }
        earlier.extend(prefills.into_iter().map(|prefill| (group, prefill)));
    }
    Ok(())
}

/// Returns a prefill for each family of keys that `plan` names, or for `__key__` if it names none.
pub fn plans(plan: &Plan) -> Result<Vec<Prefill>> {
    let workload = &plan.workload;
    if !workload.prefill || workload.replay.is_some() {
        return Ok(Vec::new());
    }
    let sent = workload
        .operations
        .iter()
        .filter(|operation| operation.weight > 0)
        .flat_map(|operation| &operation.steps);
    let steps: Vec<_> = sent
        .filter_map(|step| ParsedStep::new(step, plan, None).ok())
        .collect();
    let mut found = named_keys(plan, &steps)?;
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
        return Err(Error::Usage(format!(
            "{PREFILL} can write only keys that vary in one id or with a row, such as __key__ or user:__id__; \
             use those, or fill the keys with a run of writes first"
        )));
    }
    if key_words().next().is_none() {
        let default = vec![Piece::Id {
            space: String::new(),
            prefixed: true,
            per_occurrence: false,
        }];
        found.extend(walkable(plan, &default));
    }
    let adds_to_replies = workload.steps().any(Step::adds_to_reply);
    let prefill = |(keys, seed): (KeyFamily, u64)| {
        let data_type = keys.data_type(workload, adds_to_replies)?;
        keys.prefill(data_type, plan, seed)
    };
    found
        .into_iter()
        .zip(0..)
        .filter(|(keys, _)| !keys.space.skips_prefill)
        .map(prefill)
        .collect()
}
