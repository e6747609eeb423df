//! Gives each placeholder its source of numbers or bytes.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::ParsedStep;
use super::dataset::OperationRows;
use crate::dataset::Loaded;
use crate::plan::line::Piece;
use crate::plan::{Data, Group, GroupPlan, KeySpace, Operation, Sizes, Span, names};
use crate::workload::commands::{Lookup, runs_script};
use crate::workload::error::CommandError;
use crate::workload::field::{STAMP_BYTES, TemplateField, ValueField};
use crate::workload::keys::{CyclePosition, IdContext, IdField};
use crate::workload::program::Program;
use crate::workload::random::Dice;
use crate::workload::values::Values;
use crate::workload::zipf::RankTables;

/// The most bytes that constant values may take when they are copied into commands. Further values refer to the shared
/// pool.
const COPIED_BYTES: usize = 4 << 20;

/// What one operation of the mix draws.
struct OperationDraws {
    name: String,
    weight: u64,
    reads: bool,
    /// How many ids the operation draws from each key space.
    draws: BTreeMap<String, u64>,
    /// The total weight of the operations before this one in the mix.
    cycle_offset: u64,
    /// How many ids earlier operations of the same name draw in one cycle, by key space.
    earlier_draws: BTreeMap<String, u64>,
}

/// Builds the fields of a workload's commands, one operation after another.
pub struct FieldBuilder<'a> {
    group: &'a GroupPlan<'a>,
    values: Arc<Values>,
    loaded: &'a Loaded,
    rank_tables: RankTables,
    pub(super) rows: OperationRows<'a>,
    /// The values of the key spaces that set their own sizes, by the text of those sizes.
    values_by_sizes: HashMap<String, Arc<Values>>,
    dice: Dice,
    draws_by_operation: Vec<OperationDraws>,
    cycle_length: u64,
    is_cycle: bool,
    /// How many ids are drawn in one cycle, by the name of the operations and the name of the key space.
    draws_per_cycle: HashMap<(String, String), u64>,
    copied_bytes: usize,
    operation: usize,
    /// How many ids the current operation has drawn so far, by key space.
    drawn: BTreeMap<String, u64>,
    /// The ids that the current operation draws once and uses in several places, by key space.
    shared_ids: BTreeMap<String, IdField>,
    /// How many other random draws the current operation makes.
    rolls: u64,
    pub(super) saved_names: Vec<String>,
}

impl OperationDraws {
    fn of(operation: &Operation, steps: &[ParsedStep], weight: u64) -> OperationDraws {
        let mut shared = Vec::from_iter(&operation.rows);
        let mut draws = BTreeMap::from_iter(operation.rows.clone().map(|space| (space, 1)));
        for piece in steps.iter().flat_map(ParsedStep::pieces) {
            if let Piece::Id {
                space,
                per_occurrence,
                ..
            } = piece
                && (*per_occurrence || !shared.contains(&space))
            {
                if !per_occurrence {
                    shared.push(space);
                }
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

/// Finds the key space with this name. An empty name stands for the default key space.
pub fn key_space<'a>(group: &'a Group, name: &str) -> Result<&'a KeySpace, CommandError> {
    let named = &group.data.keyspaces;
    if name.is_empty() {
        return Ok(&group.data.keys);
    }
    match named
        .iter()
        .find(|(defined, _)| names::normalize(defined) == name)
    {
        Some((_, space)) => Ok(space),
        None if named.is_empty() => Err(CommandError::NoKeySpaces(name.into())),
        None => Err(CommandError::UnknownKeySpace {
            name: name.into(),
            defined: named.keys().cloned().collect(),
        }),
    }
}

impl<'a> FieldBuilder<'a> {
    pub(super) fn new(
        group: &'a GroupPlan<'a>,
        program: &Program,
        loaded: &'a Loaded,
        dice: Dice,
        operations: &[&Operation],
        steps: &[Vec<ParsedStep>],
        weights: &[u64],
    ) -> FieldBuilder<'a> {
        let mut draws_by_operation = Vec::new();
        let mut cycle_length = 0;
        let mut draws_per_cycle = HashMap::new();
        for ((operation, steps), &weight) in operations.iter().zip(steps).zip(weights) {
            let mut operation_draws = OperationDraws {
                cycle_offset: cycle_length,
                ..OperationDraws::of(operation, steps, weight)
            };
            for (space, draws) in &operation_draws.draws {
                let total = draws_per_cycle
                    .entry((operation_draws.name.clone(), space.clone()))
                    .or_default();
                operation_draws.earlier_draws.insert(space.clone(), *total);
                *total += operation_draws.weight * draws;
            }
            cycle_length += operation_draws.weight;
            draws_by_operation.push(operation_draws);
        }
        let rank_tables = RankTables::default();
        FieldBuilder {
            group,
            values: program.values.clone(),
            loaded,
            rows: OperationRows::new(group, loaded, rank_tables.clone(), dice, None, None, &[]),
            rank_tables,
            is_cycle: program.mix.is_none(),
            values_by_sizes: HashMap::new(),
            dice,
            draws_by_operation,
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
        steps: &[ParsedStep],
    ) -> Result<(), CommandError> {
        self.operation = index;
        self.rolls = 0;
        self.drawn.clear();
        self.shared_ids.clear();
        self.saved_names.clear();
        let id = operation.rows.as_ref().map(|space| self.id(space, false));
        let cycle_length = self.is_cycle.then_some(self.cycle_length);
        self.rows = OperationRows::new(
            self.group,
            self.loaded,
            self.rank_tables.clone(),
            self.dice,
            id.transpose()?,
            cycle_length,
            steps,
        );
        Ok(())
    }

    /// Finds the slot in which the current operation saves the reply with this name.
    pub fn slot(&self, name: &str) -> Result<usize, CommandError> {
        let name = names::normalize(name);
        let slot = self.saved_names.iter().position(|saved| *saved == name);
        slot.ok_or(CommandError::UnknownReply(name))
    }

    fn fresh_dice(&mut self) -> Dice {
        self.rolls += 1;
        self.dice.fork("field", self.rolls)
    }

    fn id(&mut self, name: &str, per_occurrence: bool) -> Result<IdField, CommandError> {
        if !per_occurrence && let Some(id) = self.shared_ids.get(name) {
            return Ok(id.clone());
        }
        let drawn = self.drawn.entry(name.into()).or_default();
        let operation_draws = &self.draws_by_operation[self.operation];
        let part = self.group.plan.local_part();
        let context = IdContext {
            dice: self.dice.fork("id", *drawn).fork(name, 0),
            position: CyclePosition {
                cycle_length: self.cycle_length,
                cycle_offset: operation_draws.cycle_offset,
                draws_per_cycle: self.draws_per_cycle
                    [&(operation_draws.name.clone(), name.to_owned())],
                draws_per_operation: operation_draws.draws[name],
                offset: operation_draws.earlier_draws[name] + *drawn,
            },
            part,
            streams: self.group.local_connections(),
            reads: operation_draws.reads,
            rank_tables: self.rank_tables.clone(),
        };
        *drawn += 1;
        let id = IdField::new(key_space(self.group, name)?, &context)?;
        if !per_occurrence {
            self.shared_ids.insert(name.into(), id.clone());
        }
        Ok(id)
    }

    pub(super) fn words(
        &mut self,
        step: &ParsedStep,
    ) -> Result<Vec<Vec<TemplateField>>, CommandError> {
        let mut words: Vec<Vec<TemplateField>> = Vec::new();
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
                if let TemplateField::Tag(source, _) = field {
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
            Piece::Id { space, .. } => key_space(self.group, space).ok(),
            _ => None,
        })
    }

    fn values_of(&mut self, space: Option<&KeySpace>) -> Arc<Values> {
        let Some(sizes) = space.and_then(|space| space.sizes.clone()) else {
            return self.values.clone();
        };
        let Data {
            contents, verify, ..
        } = self.group.data;
        let values = self.values_by_sizes.entry(sizes.to_string());
        values
            .or_insert_with(|| {
                Arc::new(Values::new(&Data {
                    sizes,
                    contents,
                    verify,
                    ..Data::default()
                }))
            })
            .clone()
    }

    /// Returns the slot of the saved reply that decides whether a step is sent, and whether that reply must be a hit.
    pub fn condition(
        &self,
        if_hit: &Option<String>,
        if_miss: &Option<String>,
    ) -> Result<Option<(usize, bool)>, CommandError> {
        match (if_hit, if_miss) {
            (Some(_), Some(_)) => Err(CommandError::TwoConditions),
            (Some(name), _) | (_, Some(name)) => Ok(Some((self.slot(name)?, if_hit.is_some()))),
            _ => Ok(None),
        }
    }

    fn add(
        &mut self,
        piece: &Piece,
        key: Option<&Vec<TemplateField>>,
        space: Option<&KeySpace>,
        word: &mut Vec<TemplateField>,
    ) -> Result<(), CommandError> {
        let group = self.group;
        let field = match piece {
            Piece::Text(text) => TemplateField::Text(text.clone()),
            Piece::Id {
                space,
                prefixed,
                per_occurrence,
            } => {
                if *prefixed {
                    word.push(TemplateField::Text(
                        key_space(self.group, space)?.prefix.clone().into(),
                    ));
                }
                TemplateField::Id(self.id(space, *per_occurrence)?)
            }
            Piece::Data => {
                let values = self.values_of(space);
                let is_sized_by_key = matches!(values.sizes, Sizes::ByKey(..));
                let data = ValueField {
                    dice: self.fresh_dice(),
                    key: if group.data.verify {
                        key.cloned()
                    } else {
                        None
                    },
                    id: if is_sized_by_key {
                        key.and_then(|key| first_id(key))
                    } else {
                        None
                    },
                    values,
                    stamped: if group.publishes() { STAMP_BYTES } else { 0 },
                };
                match data.constant() {
                    Some(bytes) if self.copied_bytes < COPIED_BYTES => {
                        self.copied_bytes += bytes.len();
                        TemplateField::Text(bytes.to_vec())
                    }
                    _ => TemplateField::Data(Box::new(data)),
                }
            }
            Piece::Ttl { millis } => {
                let expiry = group.data.expiry.ok_or(CommandError::NoExpiry)?;
                if !millis && !expiry.is_whole_seconds() {
                    return Err(CommandError::FractionalExpiry);
                }
                let unit = if *millis {
                    Span::MILLISECOND
                } else {
                    Span::SECOND
                };
                match (
                    (expiry.shortest * group.data.ttl_factor).div_floor(unit),
                    (expiry.longest * group.data.ttl_factor).div_floor(unit),
                ) {
                    (low, high) if low == high => TemplateField::Text(low.to_string().into()),
                    (low, high) => TemplateField::Number {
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
                    Some(key_space(self.group, named)?)
                };
                let count = space
                    .and_then(|space| space.elements)
                    .unwrap_or(group.data.elements);
                let names = group.data.element_names();
                word.push(TemplateField::Text(names.prefix.into()));
                TemplateField::Number {
                    dice: self.fresh_dice(),
                    range: names.first..names.first + count,
                    padded: names.is_padded,
                }
            }
            Piece::Timestamp => TemplateField::Timestamp {
                run_id: group.data.run_id,
            },
            Piece::Column(name) => self.rows.column(name)?,
            Piece::Input(input) => self.rows.input(*input)?,
            Piece::Tag => TemplateField::Tag(None, self.dice.fork("tag", 0)),
            Piece::Reply { name, add } => TemplateField::Saved {
                slot: self.slot(name)?,
                add: *add,
            },
        };
        word.push(field);
        Ok(())
    }
}

fn first_id(word: &[TemplateField]) -> Option<IdField> {
    word.iter().find_map(|field| match field {
        TemplateField::Id(id) => Some(id.clone()),
        _ => None,
    })
}
