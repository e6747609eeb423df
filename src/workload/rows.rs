//! Which row of the user's data an operation takes, and what it takes from it.

use std::ops::Range;
use std::sync::Arc;

use super::keys::IdField;
use super::random::Ticket;
use super::values::Sink;
use crate::dataset::{DataColumn, Truth, VectorData};

use crate::protocol::{Value, parse_number};

#[derive(Debug, Clone)]
pub enum RowOrder {
    /// Operations go through this part's `range` of rows, which is dealt to its streams like cards.
    InTurn {
        range: Range<u64>,
        streams: u64,
        /// After this many operations a cycle of commands would meet the same rows again, so it moves on by one.
        period: u64,
    },
    /// The row is drawn as an id from a key space is.
    Drawn(IdField),
}

#[derive(Debug, Clone)]
pub struct Rows {
    pub order: RowOrder,
    pub count: u64,
    /// The vectors that the rows belong to, if any. The rows of vectors that are held out as queries are then passed
    /// over.
    pub vectors: Option<Arc<VectorData>>,
}

impl Rows {
    #[inline]
    pub fn of(&self, ticket: Ticket) -> usize {
        // Dividing is slow, and needless on the first way through.
        let within = |nth: u64, count: u64| if nth < count { nth } else { nth % count.max(1) };
        let nth = match &self.order {
            RowOrder::InTurn {
                range,
                streams,
                period,
            } => {
                let index = ticket.index();
                let turn = if index < *period {
                    index
                } else {
                    index + index / period
                };
                let dealt = turn * streams + within(ticket.stream(), *streams);
                range.start + within(dealt, range.end - range.start)
            }
            RowOrder::Drawn(id) => id.offset(ticket),
        };
        let nth = within(nth, self.count) as usize;
        self.vectors
            .as_ref()
            .map_or(nth, |vectors| vectors.row_of(nth))
    }
}

#[derive(Debug, Clone)]
pub enum RowItem {
    Cell(Arc<DataColumn>),
    Vector(Arc<VectorData>),
    Query(Arc<VectorData>),
    /// The row's own number.
    Number,
}

#[derive(Debug, Clone)]
pub struct RowField {
    pub rows: Rows,
    pub item: RowItem,
}

impl RowField {
    #[inline]
    pub fn write(&self, ticket: Ticket, sink: &mut impl Sink) {
        let row = self.rows.of(ticket);
        match &self.item {
            RowItem::Cell(column) => sink.put_value(&column.bytes, column.cell_range(row)),
            // Servers take floats with their lowest byte first, as every supported processor holds them.
            RowItem::Vector(data) => sink.put(bytemuck::cast_slice(data.all.row(row))),
            RowItem::Query(data) => sink.put(bytemuck::cast_slice(data.queries.row(row))),
            RowItem::Number => sink.put(itoa::Buffer::new().format(row).as_bytes()),
        }
    }

    /// Returns a copy in which ticket N takes row N, whatever the order and the part were.
    pub fn in_file_order(&self) -> RowField {
        let mut field = self.clone();
        field.rows.order = RowOrder::InTurn {
            range: 0..self.rows.count,
            streams: 1,
            period: u64::MAX,
        };
        field
    }

    pub fn column(&self) -> Option<&DataColumn> {
        match &self.item {
            RowItem::Cell(column) => Some(column),
            _ => None,
        }
    }
}

/// Compares the replies of a search with the true neighbours.
#[derive(Debug)]
pub struct Scorer {
    pub queries: Rows,
    pub truth: Arc<Truth>,
    /// What comes before the row in a vector's name.
    pub prefix: Vec<u8>,
}

impl Scorer {
    /// Counts the true neighbours in the reply to this ticket's query.
    pub fn found(&self, ticket: Ticket, reply: &Value) -> u64 {
        let mut rows = Vec::new();
        self.gather(reply, &mut rows);
        self.truth.found(self.queries.of(ticket), rows.into_iter())
    }

    /// Collects the rows that a reply names. Search modules nest the names in different ways, among counts, scores and
    /// fields.
    fn gather(&self, value: &Value, rows: &mut Vec<u32>) {
        let digits = value
            .bytes()
            .and_then(|name| name.strip_prefix(&self.prefix[..]));
        if let Some(row) = digits.and_then(parse_number) {
            rows.push(row);
        }
        for item in value.items() {
            self.gather(item, rows);
        }
    }
}
