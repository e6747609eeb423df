//! A command as fixed bytes and the fields that change from one operation to the next.

use super::digits::ID_DIGITS;
use super::field::{Draw, TemplateField, length, render};
use super::keys::IdField;
use super::outbox::Outbox;
use super::patch::{CommandStarts, patch_ids};
use super::random::TicketSeries;
use super::row_template::RowTemplate;
use super::values::Sink;

/// Copying several commands at once is cheaper than one by one, while they stay in the cache.
pub const TILE_BYTES: usize = 4096;

/// A command in which only padded ids change, so that it can be copied and patched.
#[derive(Debug)]
pub struct Stencil {
    /// The command with its ids as zeros, several times over.
    tile: Vec<u8>,
    length: usize,
    /// Each id with its offset in the command.
    ids: Vec<(usize, IdField)>,
}

impl Stencil {
    fn of(fields: &[TemplateField], tile_bytes: usize) -> Option<Stencil> {
        let mut image = Vec::new();
        let mut ids = Vec::new();
        for field in fields {
            match field {
                TemplateField::Text(text) => image.put(text),
                TemplateField::Id(id) if id.padded => {
                    ids.push((image.len(), id.clone()));
                    image.put(&[b'0'; ID_DIGITS]);
                }
                _ => return None,
            }
        }
        ids.shrink_to_fit();
        Some(Stencil {
            tile: image.repeat(tile_bytes.div_ceil(image.len().max(1)).max(1)),
            length: image.len(),
            ids,
        })
    }

    #[inline]
    pub fn length(&self) -> usize {
        self.length
    }

    /// Appends the command `count` times, with zeros for its ids.
    #[inline(always)]
    pub fn copy(&self, count: usize, out: &mut Vec<u8>) {
        let end = out.len() + count * self.length;
        while out.len() < end {
            out.put(&self.tile[..self.tile.len().min(end - out.len())]);
        }
    }

    /// Writes the ids of each ticket into a copy of the command.
    #[inline(always)]
    pub fn patch(&self, bytes: &mut [u8], starts: CommandStarts, tickets: TicketSeries) {
        for (offset, id) in &self.ids {
            patch_ids(id, &mut bytes[*offset..], starts, tickets);
        }
    }

    /// Appends the command once for each ticket.
    #[inline(always)]
    fn encode(&self, tickets: TicketSeries, out: &mut Vec<u8>) {
        let start = out.len();
        self.copy(tickets.count(), out);
        self.patch(
            &mut out[start..],
            CommandStarts::Every(self.length),
            tickets,
        );
    }
}

#[derive(Debug)]
pub struct Template {
    fields: Vec<TemplateField>,
    stencil: Option<Stencil>,
    row_template: Option<Box<RowTemplate>>,
}

impl Template {
    pub fn new(parts: Vec<TemplateField>, tile_bytes: usize) -> Template {
        let mut fields = Vec::new();
        for part in parts {
            match (fields.last_mut(), part) {
                (Some(TemplateField::Text(text)), TemplateField::Text(more)) => text.extend(more),
                (_, part) => fields.push(part),
            }
        }
        fields.shrink_to_fit();
        Template {
            stencil: Stencil::of(&fields, tile_bytes),
            row_template: RowTemplate::of(&fields).map(Box::new),
            fields,
        }
    }

    /// Makes one template that sends these commands one after the other.
    pub fn join<'a>(commands: impl Iterator<Item = &'a Template>, tile_bytes: usize) -> Template {
        Template::new(
            commands
                .flat_map(|command| command.fields.clone())
                .collect(),
            tile_bytes,
        )
    }

    /// Encodes the command for one operation.
    #[inline]
    pub fn encode(&self, draw: &Draw, out: &mut Outbox) {
        self.encode_each(draw, draw.ticket.consecutive(1), out);
    }

    /// Encodes the command once for each of `tickets`. `draw` gives the start time and saved replies; its ticket is ignored.
    #[inline]
    pub fn encode_each(&self, draw: &Draw, tickets: TicketSeries, out: &mut Outbox) {
        if let Some(stencil) = &self.stencil {
            return stencil.encode(tickets, &mut out.bytes);
        }
        for ticket in tickets.iter() {
            let draw = Draw { ticket, ..*draw };
            match &self.row_template {
                Some(template) => template.encode(&draw, out),
                None => render(&self.fields, &draw, out),
            }
        }
    }

    /// Calls `visit` with the bytes for each ticket in turn. `space` is where they are written.
    #[inline]
    pub fn for_each(
        &self,
        tickets: TicketSeries,
        space: &mut Vec<u8>,
        mut visit: impl FnMut(&[u8]),
    ) {
        if let Some(stencil) = self.stencil.as_ref().filter(|stencil| stencil.length > 0) {
            space.clear();
            stencil.encode(tickets, space);
            return space.chunks_exact(stencil.length).for_each(visit);
        }
        for ticket in tickets.iter() {
            space.clear();
            render(&self.fields, &Draw::of(ticket), space);
            visit(space);
        }
    }

    #[inline]
    pub fn stencil(&self) -> Option<&Stencil> {
        self.stencil.as_ref()
    }

    pub fn fields(&self) -> &[TemplateField] {
        &self.fields
    }

    /// Estimates the command's length in bytes.
    pub fn typical_length(&self) -> usize {
        let length_of = |field: &TemplateField| match field.column() {
            Some(column) => column.mean_length(),
            None => length(std::slice::from_ref(field), &Draw::default()),
        };
        self.fields.iter().map(length_of).sum()
    }
}
