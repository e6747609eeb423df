//! Gives each placeholder its source of numbers or bytes.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::Parsed;
use super::dataset::OperationRows;
use crate::dataset::Loaded;
use crate::plan::builtin::ELEMENT_PREFIX;
use crate::plan::line::Piece;
use crate::plan::setting::EXPIRY;
use crate::plan::{KeySpace, Operation, Plan, Sizes, Span, Workload, names};
use crate::workload::commands::{Lookup, runs_script};
use crate::workload::field::{Data, Field, STAMP_BYTES};
use crate::workload::keys::{IdContext, IdField, Position};
use crate::workload::program::Program;
use crate::workload::random::Dice;
use crate::workload::values::Values;

/// The most that values copied into the commands may take. Past it, they refer to the pool.
const COPIED_BYTES: usize = 4 << 20;

/// What one operation of the mix draws.
struct OperationDraws {
    name: String,
    weight: u64,
    reads: bool,
    /// Ids from each key space.
    draws: BTreeMap<String, u64>,
    /// The weight of the operations before it, and the ids that those of its name draw in a cycle.
    cycle_offset: u64,
    earlier_draws: BTreeMap<String, u64>,
}

pub struct Fields<'a> {
    plan: &'a Plan,
    values: Arc<Values>,
    loaded: &'a Loaded,
    pub(super) rows: OperationRows<'a>,
    /// For the key spaces that have sizes of their own, by those.
    own_values: HashMap<String, Arc<Values>>,
    dice: Dice,
    turns: Vec<OperationDraws>,
    cycle_length: u64,
    is_cycle: bool,
    /// By the name of the operations and of the key space.
    draws_per_cycle: HashMap<(String, String), u64>,
    copied_bytes: usize,
    operation: usize,
    /// Within the current operation: ids drawn from each space, those drawn once, other draws.
    drawn: BTreeMap<String, u64>,
    shared_ids: BTreeMap<String, IdField>,
    rolls: u64,
    pub(super) saved_names: Vec<String>,
}

impl OperationDraws {
    fn of(operation: &Operation, steps: &[Parsed], weight: u64) -> OperationDraws {
        let mut shared = Vec::from_iter(&operation.rows);
        let mut draws = BTreeMap::from_iter(operation.rows.clone().map(|space| (space, 1)));
        for piece in steps.iter().flat_map(Parsed::pieces) {
            if let Piece::Id {
                space,
                per_occurrence,
                ..
            } = piece
                && (*per_occurrence || !shared.contains(&space))
            {
                shared.extend((!per_occurrence).then_some(space));
                *draws.entry(space.clone()).or_default() += 1;
            }
        }
        let reads = steps.iter().any(|step| {
            step.traits.is_read_only()
                || step.traits.lookup != Lookup::None
                || runs_script(&step.name)
        });
        OperationDraws {
            name: operation.name.clone(),
            weight,
            reads,
            draws,
            cycle_offset: 0,
            earlier_draws: BTreeMap::new(),
        }
    }
}

/// The key space of this name; the default one if the name is empty.
pub fn key_space<'a>(plan: &'a Plan, name: &str) -> Result<&'a KeySpace, String> {
    let named = &plan.workload.keyspaces;
    let found = named
        .iter()
        .find(|(known, _)| names::normalize(known) == name)
        .map(|(_, space)| space);
    match found {
        _ if name.is_empty() => Ok(&plan.workload.keys),
        Some(space) => Ok(space),
        None if named.is_empty() => Err(format!(
            "there is no key space '{name}'; define [keyspaces.{name}] in a scenario file"
        )),
        None => Err(names::unknown(
            "key space",
            name,
            &named.keys().map(String::as_str).collect::<Vec<_>>(),
        )),
    }
}

impl<'a> Fields<'a> {
    pub(super) fn new(
        plan: &'a Plan,
        program: &Program,
        loaded: &'a Loaded,
        dice: Dice,
        operations: &[&Operation],
        steps: &[Vec<Parsed>],
        weights: &[u64],
    ) -> Fields<'a> {
        let mut turns = Vec::new();
        let (mut cycle_length, mut draws_per_cycle) = (0, HashMap::new());
        for ((operation, steps), &weight) in operations.iter().zip(steps).zip(weights) {
            let mut turn = OperationDraws {
                cycle_offset: cycle_length,
                ..OperationDraws::of(operation, steps, weight)
            };
            for (space, draws) in &turn.draws {
                let total = draws_per_cycle
                    .entry((turn.name.clone(), space.clone()))
                    .or_default();
                turn.earlier_draws.insert(space.clone(), *total);
                *total += turn.weight * draws;
            }
            cycle_length += turn.weight;
            turns.push(turn);
        }
        Fields {
            plan,
            values: program.values.clone(),
            loaded,
            rows: OperationRows::new(plan, loaded, dice, None, None, &[]),
            is_cycle: program.mix.is_none(),
            own_values: HashMap::new(),
            dice,
            turns,
            cycle_length,
            draws_per_cycle,
            copied_bytes: 0,
            operation: 0,
            drawn: BTreeMap::new(),
            shared_ids: BTreeMap::new(),
            rolls: 0,
            saved_names: Vec::new(),
        }
    }

    pub(super) fn begin_operation(
        &mut self,
        index: usize,
        operation: &Operation,
        steps: &[Parsed],
    ) -> Result<(), String> {
        (self.operation, self.rolls) = (index, 0);
        self.drawn.clear();
        self.shared_ids.clear();
        self.saved_names.clear();
        let id = operation.rows.as_ref().map(|space| self.id(space, false));
        let cycle_length = self.is_cycle.then_some(self.cycle_length);
        self.rows = OperationRows::new(
            self.plan,
            self.loaded,
            self.dice,
            id.transpose()?,
            cycle_length,
            steps,
        );
        Ok(())
    }

    pub fn slot(&self, name: &str) -> Result<usize, String> {
        let name = names::normalize(name);
        let slot = self.saved_names.iter().position(|saved| *saved == name);
        slot.ok_or_else(|| {
            format!("no earlier step saves a reply as '{name}'; add save = \"{name}\" to one")
        })
    }

    fn fresh_dice(&mut self) -> Dice {
        self.rolls += 1;
        self.dice.fork("field", self.rolls)
    }

    fn id(&mut self, name: &str, per_occurrence: bool) -> Result<IdField, String> {
        if let Some(id) = self.shared_ids.get(name).filter(|_| !per_occurrence) {
            return Ok(id.clone());
        }
        let drawn = self.drawn.entry(name.into()).or_default();
        let turn = &self.turns[self.operation];
        let part = self.plan.load.own_part();
        let context = IdContext {
            dice: self.dice.fork("id", *drawn).fork(name, 0),
            position: Position {
                cycle_length: self.cycle_length,
                cycle_offset: turn.cycle_offset,
                draws_per_cycle: self.draws_per_cycle[&(turn.name.clone(), name.to_owned())],
                draws_per_operation: turn.draws[name],
                offset: turn.earlier_draws[name] + *drawn,
            },
            part,
            streams: part.share(self.plan.load.connections.into()),
            reads: turn.reads,
        };
        *drawn += 1;
        let id = IdField::new(key_space(self.plan, name)?, &context)?;
        if !per_occurrence {
            self.shared_ids.insert(name.into(), id.clone());
        }
        Ok(id)
    }

    pub(super) fn words(&mut self, step: &Parsed) -> Result<Vec<Vec<Field>>, String> {
        let mut words: Vec<Vec<Field>> = Vec::new();
        // One tag serves the whole command, so that its keys share a slot.
        let mut tag = None;
        for (at, pieces) in step.words.iter().enumerate() {
            let key_at = step.traits.keys.iter().copied().rfind(|&key| key < at);
            let key = key_at.map(|key| &words[key]);
            let space = self.space_of(key_at.map_or(&[], |key| &step.words[key]));
            let mut word = Vec::new();
            for piece in pieces {
                self.add(piece, key, space, &mut word)?;
            }
            let id = first_id(&word);
            for field in &mut word {
                if let Field::Tag(source, _) = field {
                    source.clone_from(tag.get_or_insert_with(|| id.clone()));
                }
            }
            // A field is large, and a mix may have a hundred thousand words.
            word.shrink_to_fit();
            words.push(word);
        }
        Ok(words)
    }

    fn space_of(&self, key: &[Piece]) -> Option<&'a KeySpace> {
        key.iter().find_map(|piece| match piece {
            Piece::Id { space, .. } => key_space(self.plan, space).ok(),
            _ => None,
        })
    }

    fn values_of(&mut self, space: Option<&KeySpace>) -> Arc<Values> {
        let Some(sizes) = space.and_then(|space| space.sizes.clone()) else {
            return self.values.clone();
        };
        let Workload {
            contents, verify, ..
        } = self.plan.workload;
        let own = self.own_values.entry(sizes.to_string());
        own.or_insert_with(|| {
            Arc::new(Values::new(&Workload {
                sizes,
                contents,
                verify,
                ..Workload::default()
            }))
        })
        .clone()
    }

    /// The saved reply that decides whether a step is sent, and whether it must be present.
    pub fn condition(
        &self,
        if_hit: &Option<String>,
        if_miss: &Option<String>,
    ) -> Result<Option<(usize, bool)>, String> {
        match (if_hit, if_miss) {
            (Some(_), Some(_)) => Err("a step has both if-hit and if-miss; keep one".into()),
            (Some(name), _) | (_, Some(name)) => Ok(Some((self.slot(name)?, if_hit.is_some()))),
            _ => Ok(None),
        }
    }

    fn add(
        &mut self,
        piece: &Piece,
        key: Option<&Vec<Field>>,
        space: Option<&KeySpace>,
        word: &mut Vec<Field>,
    ) -> Result<(), String> {
        let workload = &self.plan.workload;
        let field = match piece {
            Piece::Text(text) => Field::Text(text.clone()),
            Piece::Id {
                space,
                prefixed,
                per_occurrence,
            } => {
                if *prefixed {
                    word.push(Field::Text(
                        key_space(self.plan, space)?.prefix.clone().into(),
                    ));
                }
                Field::Id(self.id(space, *per_occurrence)?)
            }
            Piece::Data => {
                let values = self.values_of(space);
                let data = Data {
                    dice: self.fresh_dice(),
                    key: key.filter(|_| workload.verify).cloned(),
                    id: key
                        .filter(|_| matches!(values.sizes, Sizes::ByKey(..)))
                        .and_then(|key| first_id(key)),
                    values,
                    stamped: if workload.publishes() { STAMP_BYTES } else { 0 },
                };
                match data.constant().filter(|_| self.copied_bytes < COPIED_BYTES) {
                    Some(bytes) => {
                        self.copied_bytes += bytes.len();
                        Field::Text(bytes.to_vec())
                    }
                    None => Field::Data(Box::new(data)),
                }
            }
            Piece::Ttl { millis } => {
                let expiry = workload.expiry.ok_or(format!(
                    "__ttl__ stands for the expiry; give one with {EXPIRY}"
                ))?;
                if !millis && !expiry.is_whole_seconds() {
                    return Err(format!(
                        "__ttl__ is in whole seconds; use __ttl_ms__ for this {EXPIRY}"
                    ));
                }
                let unit = if *millis {
                    Span::MILLISECOND
                } else {
                    Span::SECOND
                };
                match (expiry.shortest.whole(unit), expiry.longest.whole(unit)) {
                    (low, high) if low == high => Field::Text(low.to_string().into()),
                    (low, high) => Field::Number {
                        dice: self.fresh_dice(),
                        range: low..high + 1,
                        padded: false,
                    },
                }
            }
            Piece::Element(named) => {
                let space = if named.is_empty() {
                    space
                } else {
                    Some(key_space(self.plan, named)?)
                };
                word.push(Field::Text(ELEMENT_PREFIX.into()));
                Field::Number {
                    dice: self.fresh_dice(),
                    range: 0..space
                        .and_then(|space| space.elements)
                        .unwrap_or(workload.elements),
                    padded: true,
                }
            }
            Piece::Timestamp => Field::Timestamp {
                mark: workload.mark,
            },
            Piece::Column(name) => self.rows.column(name)?,
            Piece::Input(input) => self.rows.input(*input)?,
            Piece::Tag => Field::Tag(None, self.dice.fork("tag", 0)),
            Piece::Reply { name, add } => Field::Saved {
                slot: self.slot(name)?,
                add: *add,
            },
        };
        word.push(field);
        Ok(())
    }
}

fn first_id(word: &[Field]) -> Option<IdField> {
    word.iter().find_map(|field| match field {
        Field::Id(id) => Some(id.clone()),
        _ => None,
    })
}
