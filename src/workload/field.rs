//! The pieces of a command, and how each becomes bytes for one operation.

use std::ops::Range;
use std::sync::Arc;

use super::digits::{ID_DIGITS, padded_digits};
use super::keys::IdField;
use super::outbox::SHARED_FROM;
use super::placement::{Fnv, tag_of_slot};
use super::random::{Dice, Ticket, below, mix};
use super::rows::RowField;
use super::timestamp::{TIMESTAMP_BYTES, Timestamp, read_hex, write_hex};
use super::values::Sink;
use super::values::{RandomBytes, ValueBuffer, Values};
use crate::dataset::DataColumn;
use crate::plan::{Sizes, Span};
use crate::protocol::parse_number;
use crate::system::clock::Instant;

/// A published message starts with this many hexadecimal digits: the run's id, and then a time.
pub const STAMP_BYTES: usize = 24;
/// How many slots the keys without an id are spread over.
const FIXED_TAGS: u64 = 64;

/// A saved reply; `None` if it was null or has not come.
pub type Saved = Option<Vec<u8>>;

/// All that one operation's bytes depend on.
#[derive(Debug, Clone, Copy, Default)]
pub struct Draw<'a> {
    pub ticket: Ticket,
    /// The moment from which the operation's latency counts.
    pub start: Instant,
    pub saved: &'a [Saved],
}

impl Draw<'_> {
    pub fn of(ticket: Ticket) -> Draw<'static> {
        Draw {
            ticket,
            start: Instant::ZERO,
            saved: &[],
        }
    }
}

#[derive(Debug, Clone)]
pub enum TemplateField {
    Text(Vec<u8>),
    Id(IdField),
    Data(Box<ValueField>),
    /// A number that is drawn uniformly from the range.
    Number {
        dice: Dice,
        range: Range<u64>,
        padded: bool,
    },
    /// A hash tag that follows from the id, or from the dice when there is none.
    Tag(Option<IdField>, Dice),
    Saved {
        slot: usize,
        add: Option<i64>,
    },
    /// The start of a published message, which identifies the run and says when the message was due.
    Stamp {
        run_id: u32,
    },
    Timestamp {
        run_id: u32,
    },
    Row(Box<RowField>),
    /// Two forms of a command. The first is sent where the row's cell is a time to live, and the second where the cell
    /// is 0 or empty.
    IfExpires(Box<(RowField, [Vec<TemplateField>; 2])>),
    /// The length of these fields, in decimal.
    Length(Vec<TemplateField>),
}

#[derive(Debug, Clone)]
pub struct ValueField {
    pub values: Arc<Values>,
    pub dice: Dice,
    /// The key that decides the contents, when values are verified.
    pub key: Option<Vec<TemplateField>>,
    /// The id that decides the size, when sizes go by key.
    pub id: Option<IdField>,
    /// How many of the value's bytes the stamp of a published message takes.
    pub stamped: usize,
}

impl ValueField {
    #[inline]
    fn size(&self, ticket: Ticket) -> usize {
        let bits = match &self.id {
            Some(id) => (id.fraction(id.draw(ticket)) * u64::MAX as f64) as u64,
            None => self.dice.roll(ticket),
        };
        self.values.size(bits) - self.stamped
    }

    #[inline]
    fn write(&self, draw: &Draw, sink: &mut impl Sink) {
        let identity = match &self.key {
            Some(key) => {
                let mut hash = Fnv::default();
                render(key, draw, &mut hash);
                hash.identity()
            }
            // Streams that roll alike may still walk different keys.
            None => self.dice.roll(draw.ticket) ^ mix(draw.ticket.stream()),
        };
        self.values.write(identity, self.size(draw.ticket), sink);
    }

    /// Returns the value's bytes, if they never change and are small enough to copy.
    pub fn constant(&self) -> Option<&[u8]> {
        let is_constant = !self.values.vary && matches!(self.values.sizes, Sizes::Fixed(_));
        let size = self.size(Ticket::default());
        (is_constant && size < SHARED_FROM).then(|| &self.values.pool[..size])
    }
}

struct LengthCounter(usize);

impl Sink for LengthCounter {
    fn put(&mut self, bytes: &[u8]) {
        self.0 += bytes.len();
    }

    fn put_value(&mut self, _: &ValueBuffer, range: Range<usize>) {
        self.0 += range.len();
    }

    fn put_noise(&mut self, noise: RandomBytes) {
        self.0 += noise.left;
    }
}

fn put_number(number: u64, padded: bool, sink: &mut impl Sink) {
    if padded {
        sink.put(&padded_digits(number))
    } else {
        sink.put(itoa::Buffer::new().format(number).as_bytes())
    }
}

pub fn length(fields: &[TemplateField], draw: &Draw) -> usize {
    let mut counter = LengthCounter(0);
    for field in fields {
        match (field, field.fixed_length()) {
            (_, Some(length)) => counter.0 += length,
            (TemplateField::Data(data), _) => counter.0 += data.size(draw.ticket),
            _ => render(std::slice::from_ref(field), draw, &mut counter),
        }
    }
    counter.0
}

pub fn render(fields: &[TemplateField], draw: &Draw, sink: &mut impl Sink) {
    for field in fields {
        match field {
            TemplateField::Text(text) => sink.put(text),
            TemplateField::Id(id) => put_number(id.draw(draw.ticket), id.padded, sink),
            TemplateField::Data(data) => data.write(draw, sink),
            TemplateField::Number {
                dice,
                range,
                padded,
            } => {
                put_number(
                    range.start + below(dice.roll(draw.ticket), range.end - range.start),
                    *padded,
                    sink,
                );
            }
            TemplateField::Tag(Some(id), _) => {
                sink.put(&tag_of_slot(below(mix(id.draw(draw.ticket)), 16_384)))
            }
            TemplateField::Tag(None, dice) => {
                sink.put(&tag_of_slot(
                    below(dice.roll(draw.ticket), FIXED_TAGS) * (16_384 / FIXED_TAGS),
                ));
            }
            TemplateField::Saved { slot, add } => {
                let saved = draw
                    .saved
                    .get(*slot)
                    .and_then(Option::as_deref)
                    .unwrap_or_default();
                match add {
                    None => sink.put(saved),
                    Some(add) => {
                        let sum = parse_number::<i64>(saved).unwrap_or(0).wrapping_add(*add);
                        sink.put(itoa::Buffer::new().format(sum).as_bytes());
                    }
                }
            }
            TemplateField::Stamp { run_id } => {
                let mut digits = [0; STAMP_BYTES];
                let (run_id_digits, time) = digits.split_at_mut(8);
                write_hex(
                    (run_id ^ u32::from(draw.ticket.is_warmup())).into(),
                    run_id_digits,
                );
                write_hex(draw.start.since_zero().as_nanos(), time);
                sink.put(&digits);
            }
            TemplateField::Timestamp { run_id } => {
                let timestamp = Timestamp {
                    start: draw.start,
                    ticket: draw.ticket,
                };
                sink.put(&timestamp.to_digits(*run_id));
            }
            TemplateField::Row(field) => field.write(draw.ticket, sink),
            TemplateField::IfExpires(choice) => {
                let (ttl, forms) = &**choice;
                let cell = ttl
                    .column()
                    .map(|column| column.cell(ttl.rows.of(draw.ticket)));
                render(
                    &forms[usize::from(cell.is_some_and(is_no_expiry))],
                    draw,
                    sink,
                )
            }
            TemplateField::Length(fields) => put_number(length(fields, draw) as u64, false, sink),
        }
    }
}

pub fn is_no_expiry(cell: &[u8]) -> bool {
    matches!(cell, b"" | b"0")
}

/// When a message was published, if it bears this run's id for this phase.
pub fn read_stamp(message: &[u8], run_id: u32, warmup: bool) -> Option<Instant> {
    let (run_id_digits, time) = message.get(..STAMP_BYTES)?.split_at(8);
    let time = Instant::after_zero(Span(read_hex(time)?));
    (read_hex(run_id_digits)? == u64::from(run_id ^ u32::from(warmup))).then_some(time)
}

pub fn to_bytes(fields: &[TemplateField], draw: &Draw) -> Vec<u8> {
    let mut bytes = Vec::new();
    render(fields, draw, &mut bytes);
    bytes
}

impl TemplateField {
    /// Returns the field's column, if the field is a cell of a data file.
    pub fn column(&self) -> Option<&DataColumn> {
        match self {
            TemplateField::Row(field) => field.column(),
            _ => None,
        }
    }

    #[inline]
    pub fn fixed_length(&self) -> Option<usize> {
        match self {
            TemplateField::Text(text) => Some(text.len()),
            TemplateField::Id(IdField { padded: true, .. })
            | TemplateField::Number { padded: true, .. } => Some(ID_DIGITS),
            TemplateField::Tag(..) => Some(3),
            TemplateField::Stamp { .. } => Some(STAMP_BYTES),
            TemplateField::Timestamp { .. } => Some(TIMESTAMP_BYTES),
            _ => None,
        }
    }

    /// The length of `fields`, worked out now if it never changes.
    pub fn length_of(fields: &[TemplateField]) -> TemplateField {
        match fields
            .iter()
            .map(TemplateField::fixed_length)
            .sum::<Option<usize>>()
        {
            Some(length) => TemplateField::Text(length.to_string().into_bytes()),
            None => TemplateField::Length(fields.to_vec()),
        }
    }
}
