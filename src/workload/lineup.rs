//! Operations that are to be sent together, and may be of several kinds and have any tickets.

use super::field::Draw;
use super::outbox::Outbox;
use super::patch::CommandStarts;
use super::program::Program;
use super::random::{Ticket, TicketSeries};

/// Operations of one kind that follow each other in a batch.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Stretch {
    pub operation: usize,
    pub count: u64,
}

/// The commands of one kind that are written, and still lack their ids.
#[derive(Debug, Default)]
struct Unpatched {
    tickets: Vec<Ticket>,
    starts: Vec<usize>,
}

#[derive(Debug, Default)]
pub struct Lineup {
    tickets: Vec<Ticket>,
    stretches: Vec<Stretch>,
    /// Space for encoding, by the index of the operation.
    unpatched: Vec<Unpatched>,
}

impl Lineup {
    #[inline]
    pub fn tickets(&self) -> &[Ticket] {
        &self.tickets
    }

    #[inline]
    pub fn stretches(&self) -> &[Stretch] {
        &self.stretches
    }

    #[inline]
    pub fn clear(&mut self) {
        self.tickets.clear();
        self.stretches.clear();
    }

    /// Adds this operation once for each ticket.
    #[inline]
    pub fn push(&mut self, operation: usize, tickets: impl Iterator<Item = Ticket>) {
        let before = self.tickets.len();
        self.tickets.extend(tickets);
        let count = (self.tickets.len() - before) as u64;
        self.stretches.push(Stretch { operation, count });
    }

    /// Encodes the operations, which must be plain, in their order. `draw` gives their start time; its ticket is ignored.
    /// `written` is told each stretch's operation and its length in bytes.
    ///
    /// The ids are patched in last, for all commands of a kind at once, so that a mix draws them in blocks too.
    pub fn encode(
        &mut self,
        program: &Program,
        draw: &Draw,
        out: &mut Outbox,
        mut written: impl FnMut(usize, usize),
    ) {
        self.unpatched
            .resize_with(program.operations.len(), Unpatched::default);
        let mut rest = &self.tickets[..];
        for &Stretch { operation, count } in &self.stretches {
            let tickets;
            (tickets, rest) = rest.split_at(count as usize);
            let template = program.template(operation);
            let before = out.len();
            match template.stencil() {
                Some(stencil) if self.stretches.len() > 1 => {
                    let unpatched = &mut self.unpatched[operation];
                    let start = out.bytes.len();
                    stencil.copy(tickets.len(), &mut out.bytes);
                    for (index, &ticket) in tickets.iter().enumerate() {
                        unpatched.tickets.push(ticket);
                        unpatched.starts.push(start + index * stencil.length());
                    }
                }
                _ => template.encode_each(draw, TicketSeries::Listed(tickets), out),
            }
            written(operation, out.len() - before);
        }
        for stretch in &self.stretches {
            let Unpatched { tickets, starts } = &mut self.unpatched[stretch.operation];
            if !tickets.is_empty()
                && let Some(stencil) = program.template(stretch.operation).stencil()
            {
                stencil.patch(
                    &mut out.bytes,
                    CommandStarts::Listed(starts),
                    TicketSeries::Listed(tickets),
                );
                tickets.clear();
                starts.clear();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::Hints;
    use super::*;
    use crate::dataset::Datasets;
    use crate::plan::{Operation, Plan, Sizes, Source};

    #[test]
    fn a_mix_is_encoded_as_its_operations_are_one_by_one() {
        let commands = [
            "GET __key__",
            "SET __key__ __data__",
            "MGET a:__id__ b:__rand_int__ ; PING",
        ];
        let mut plan = Plan::default();
        plan.groups[0].source =
            Source::mix(commands.map(|text| Operation::parse(text).unwrap()).into());
        plan.groups[0].data.keys.distribution = "zipf".parse().unwrap();
        plan.groups[0].data.sizes = Sizes::Range(1, 200);
        let program =
            Program::compile(&plan.group(0), &Hints::new(), &Datasets::default()).unwrap();
        let mut lineup = Lineup::default();
        for count in [1, 300, 7] {
            let [mut together, mut one_by_one] = [(); 2].map(|()| Outbox::default());
            lineup.clear();
            for first in (0..count).map(|index| Ticket(index * 1000)) {
                let (operation, tickets) =
                    (program.choose(first), first.consecutive(1 + first.0 % 3));
                lineup.push(operation, tickets.iter());
                for ticket in tickets.iter() {
                    program
                        .template(operation)
                        .encode(&Draw::of(ticket), &mut one_by_one);
                }
            }
            let mut written = 0;
            lineup.encode(&program, &Draw::default(), &mut together, |_, bytes| {
                written += bytes
            });
            assert!(together.bytes == one_by_one.bytes && written == together.len());
        }
    }
}
