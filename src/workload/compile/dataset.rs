//! Gives the placeholders of data files and vectors their rows.

use std::sync::Arc;

use super::ParsedStep;
use crate::dataset::{Loaded, VectorData};
use crate::plan::elements::ELEMENT_PREFIX;
use crate::plan::line::{DataPlaceholder, Piece};
use crate::plan::{GroupPlan, KeySpace, Streams};
use crate::workload::commands::Access;
use crate::workload::error::CommandError;
use crate::workload::field::TemplateField;
use crate::workload::keys::{CyclePosition, IdContext, IdField, gcd};
use crate::workload::random::Dice;
use crate::workload::rows::{RowField, RowItem, RowOrder, Rows, Scorer};
use crate::workload::zipf::RankTables;

/// Chooses the row for one operation. All placeholders of the operation take the same row.
pub struct OperationRows<'a> {
    group: &'a GroupPlan<'a>,
    loaded: &'a Loaded,
    rank_tables: RankTables,
    dice: Dice,
    /// The id that picks the row, if the operation ties its rows to a key space.
    id: Option<IdField>,
    /// The number of operations in one cycle, if the mix is a cycle.
    cycle_length: Option<u64>,
    has_vector: bool,
    /// Whether the operation takes a query, and neither a cell nor a vector.
    only_searches: bool,
}

impl<'a> OperationRows<'a> {
    pub fn new(
        group: &'a GroupPlan<'a>,
        loaded: &'a Loaded,
        rank_tables: RankTables,
        dice: Dice,
        id: Option<IdField>,
        cycle_length: Option<u64>,
        steps: &[ParsedStep],
    ) -> OperationRows<'a> {
        let pieces = || steps.iter().flat_map(ParsedStep::pieces);
        let has = |input| pieces().any(|piece| *piece == Piece::Input(input));
        let has_cell = pieces().any(|piece| matches!(piece, Piece::Column(_)));
        OperationRows {
            group,
            loaded,
            rank_tables,
            dice: dice.fork("row", 0),
            id,
            cycle_length,
            has_vector: has(DataPlaceholder::Vector),
            only_searches: has(DataPlaceholder::Query)
                && !has_cell
                && !has(DataPlaceholder::Vector),
        }
    }

    fn order_rows(&self, count: usize) -> Result<Rows, CommandError> {
        let group = self.group;
        let part = self.group.plan.local_part();
        let count = count as u64;
        let streams = group.local_connections();
        let order = match (&self.id, group.data.dataset.order) {
            (Some(id), _) => RowOrder::Drawn(id.clone()),
            (None, Some(distribution)) => {
                let space = KeySpace {
                    count,
                    distribution,
                    ..KeySpace::default()
                };
                let context = IdContext {
                    dice: self.dice,
                    position: CyclePosition::EACH_OPERATION,
                    part,
                    streams,
                    reads: false,
                    rank_tables: self.rank_tables.clone(),
                };
                RowOrder::Drawn(IdField::new(&space, &context)?)
            }
            (None, None) => {
                let range = part.range(count);
                let streams = if group.data.streams == Streams::PerConnection {
                    streams.max(1)
                } else {
                    1
                };
                // After this many operations a stream has its first row again.
                let round = (range.end - range.start) / gcd(range.end - range.start, streams);
                let period = |length: u64| {
                    let shared = Some(gcd(length, round)).filter(|&shared| shared > 1)?;
                    round.max(1).checked_mul(length / shared)
                };
                RowOrder::InTurn {
                    range,
                    streams,
                    period: self.cycle_length.and_then(period).unwrap_or(u64::MAX),
                }
            }
        };
        Ok(Rows {
            order,
            count,
            vectors: None,
        })
    }

    fn vectors(&self, input: DataPlaceholder) -> Result<&'a Arc<VectorData>, CommandError> {
        self.loaded.vectors.as_ref().ok_or(CommandError::NoVectors {
            placeholder: input.placeholder(),
        })
    }

    fn queries(&self) -> Result<Rows, CommandError> {
        match self.vectors(DataPlaceholder::Query)?.queries.rows() {
            0 => Err(CommandError::NoQueries),
            count => self.order_rows(count),
        }
    }

    fn rows(&self) -> Result<Rows, CommandError> {
        match (&self.loaded.table, &self.loaded.vectors) {
            _ if self.only_searches => self.queries(),
            (Some(table), _) if !self.has_vector => self.order_rows(table.rows()),
            (_, Some(vectors)) => Ok(Rows {
                vectors: Some(vectors.clone()),
                ..self.order_rows(vectors.indexed())?
            }),
            _ => Err(CommandError::NoRows),
        }
    }

    pub fn column(&self, name: &str) -> Result<TemplateField, CommandError> {
        let table = self.loaded.table.as_ref();
        let table = table.ok_or_else(|| CommandError::NoDataFile {
            column: name.into(),
        })?;
        if self.has_vector {
            self.vectors(DataPlaceholder::Vector)?;
            self.loaded.check_paired()?;
        }
        let item = RowItem::Cell(table.column(name).clone());
        Ok(TemplateField::Row(Box::new(RowField {
            rows: self.rows()?,
            item,
        })))
    }

    pub fn input(&self, input: DataPlaceholder) -> Result<TemplateField, CommandError> {
        let dataset = &self.group.data.dataset;
        let text = |text: String| Ok(TemplateField::Text(text.into()));
        let (item, rows) = match input {
            DataPlaceholder::Row => (RowItem::Number, self.rows()?),
            DataPlaceholder::Vector => {
                (RowItem::Vector(self.vectors(input)?.clone()), self.rows()?)
            }
            DataPlaceholder::Query => (
                RowItem::Query(self.vectors(input)?.clone()),
                self.queries()?,
            ),
            DataPlaceholder::Top => return text(dataset.top().to_string()),
            DataPlaceholder::Ef => return text(dataset.ef.ok_or(CommandError::NoEf)?.to_string()),
            DataPlaceholder::VectorSet => return text(self.vectors(input)?.key(dataset.index)),
        };
        Ok(TemplateField::Row(Box::new(RowField { rows, item })))
    }

    /// Returns a scorer if the recall is measured from this step's replies.
    pub fn scorer(&self, parsed: &ParsedStep) -> Result<Option<Scorer>, CommandError> {
        let group = self.group;
        let is_search = group.scores(parsed.step) && parsed.traits.access != Access::Write;
        let truth = match &self.loaded.truth {
            Some(truth) if is_search => truth.clone(),
            _ => return Ok(None),
        };
        let prefix = match group.data.dataset.recall_prefix.as_deref() {
            Some(prefix) if !parsed.step.uses(DataPlaceholder::VectorSet) => prefix,
            _ => ELEMENT_PREFIX,
        };
        Ok(Some(Scorer {
            queries: self.queries()?,
            truth,
            prefix: prefix.into(),
        }))
    }
}
