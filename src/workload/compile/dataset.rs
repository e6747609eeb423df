//! Gives the placeholders of data files and vectors their rows.

use super::Parsed;
use crate::dataset::{Loaded, VectorData};
use crate::plan::builtin::ELEMENT_PREFIX;
use crate::plan::line::{Input, Piece};
use crate::plan::setting::{DATA, EF, HOLD_OUT, QUERIES, VECTORS};
use crate::plan::{KeySpace, Plan, Streams};
use crate::workload::commands::Access;
use crate::workload::field::Field;
use crate::workload::keys::{IdContext, IdField, Position, gcd};
use crate::workload::random::Dice;
use crate::workload::rows::{Item, RowField, RowOrder, Rows, Scorer};
use std::sync::Arc;

/// The rows of one operation. All its placeholders take the same.
pub struct OperationRows<'a> {
    plan: &'a Plan,
    loaded: &'a Loaded,
    dice: Dice,
    /// Set if an id picks the row.
    id: Option<IdField>,
    /// Set if commands go in a cycle.
    cycle_length: Option<u64>,
    has_vector: bool,
    /// Whether it takes a query, and neither a cell nor a vector.
    only_searches: bool,
}

impl<'a> OperationRows<'a> {
    pub fn new(
        plan: &'a Plan,
        loaded: &'a Loaded,
        dice: Dice,
        id: Option<IdField>,
        cycle_length: Option<u64>,
        steps: &[Parsed],
    ) -> OperationRows<'a> {
        let pieces = || steps.iter().flat_map(Parsed::pieces);
        let has = |input| pieces().any(|piece| *piece == Piece::Input(input));
        let has_cell = pieces().any(|piece| matches!(piece, Piece::Column(_)));
        OperationRows {
            plan,
            loaded,
            dice: dice.fork("row", 0),
            id,
            cycle_length,
            has_vector: has(Input::Vector),
            only_searches: has(Input::Query) && !has_cell && !has(Input::Vector),
        }
    }

    fn among(&self, count: usize) -> Result<Rows, String> {
        let (workload, part, count) =
            (&self.plan.workload, self.plan.load.own_part(), count as u64);
        let streams = part.share(self.plan.load.connections.into());
        let order = match (&self.id, workload.dataset.order) {
            (Some(id), _) => RowOrder::Drawn(id.clone()),
            (None, Some(distribution)) => {
                let space = KeySpace {
                    count,
                    distribution,
                    ..KeySpace::default()
                };
                let context = IdContext {
                    dice: self.dice,
                    position: Position::EACH_OPERATION,
                    part,
                    streams,
                    reads: false,
                };
                RowOrder::Drawn(IdField::new(&space, &context)?)
            }
            (None, None) => {
                let own = part.range(count);
                let streams = if workload.streams == Streams::PerConnection {
                    streams.max(1)
                } else {
                    1
                };
                // After this many operations a stream has its first row again.
                let round = (own.end - own.start) / gcd(own.end - own.start, streams);
                let period = |length: u64| {
                    let shared = Some(gcd(length, round)).filter(|&shared| shared > 1)?;
                    round.max(1).checked_mul(length / shared)
                };
                RowOrder::InTurn {
                    own,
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

    fn vectors(&self, input: Input) -> Result<&'a Arc<VectorData>, String> {
        self.loaded.vectors.as_ref().ok_or_else(|| {
            format!(
                "{} needs vectors; add {VECTORS} FILE, or {VECTORS} random:10kx128",
                input.placeholder()
            )
        })
    }

    fn queries(&self) -> Result<Rows, String> {
        match self.vectors(Input::Query)?.queries.rows() {
            0 => Err(format!(
                "there is nothing to search for; give {QUERIES}, or a {HOLD_OUT} above 0"
            )),
            count => self.among(count),
        }
    }

    fn rows(&self) -> Result<Rows, String> {
        match (&self.loaded.table, &self.loaded.vectors) {
            _ if self.only_searches => self.queries(),
            (Some(table), _) if !self.has_vector => self.among(table.rows()),
            (_, Some(vectors)) => Ok(Rows {
                vectors: Some(vectors.clone()),
                ..self.among(vectors.indexed())?
            }),
            _ => Err(format!(
                "__row__ is the number of a row; add {DATA} FILE or {VECTORS}"
            )),
        }
    }

    pub fn column(&self, name: &str) -> Result<Field, String> {
        let table = self.loaded.table.as_ref();
        let table = table
            .ok_or_else(|| format!("__field:{name}__ is a column of a file; add {DATA} FILE"))?;
        if self.has_vector {
            self.vectors(Input::Vector)?;
            self.loaded.check_paired()?;
        }
        let item = Item::Cell(table.column(name).clone());
        Ok(Field::Row(Box::new(RowField {
            rows: self.rows()?,
            item,
        })))
    }

    pub fn input(&self, input: Input) -> Result<Field, String> {
        let dataset = &self.plan.workload.dataset;
        let text = |text: String| Ok(Field::Text(text.into()));
        let (item, rows) = match input {
            Input::Row => (Item::Number, self.rows()?),
            Input::Vector => (Item::Vector(self.vectors(input)?.clone()), self.rows()?),
            Input::Query => (Item::Query(self.vectors(input)?.clone()), self.queries()?),
            Input::Top => return text(dataset.top().to_string()),
            Input::Ef => {
                return text(
                    dataset
                        .ef
                        .ok_or(format!("__ef__ needs a number; add {EF}"))?
                        .to_string(),
                );
            }
            Input::VectorSet => return text(self.vectors(input)?.key(dataset.index)),
        };
        Ok(Field::Row(Box::new(RowField { rows, item })))
    }

    /// `None` unless this step's replies tell the recall.
    pub fn scorer(&self, parsed: &Parsed) -> Result<Option<Scorer>, String> {
        let workload = &self.plan.workload;
        let is_search = workload.scores(parsed.step) && parsed.traits.access != Access::Write;
        let Some(truth) = self.loaded.truth.clone().filter(|_| is_search) else {
            return Ok(None);
        };
        Ok(Some(Scorer {
            queries: self.queries()?,
            truth,
            prefix: workload
                .dataset
                .recall_prefix
                .as_deref()
                .filter(|_| !parsed.step.uses(Input::VectorSet))
                .unwrap_or(ELEMENT_PREFIX)
                .into(),
        }))
    }
}
