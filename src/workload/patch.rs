//! Writes ids into commands that were copied with zeros in their place.

use super::digits::{self, ID_DIGITS, padded_digits};
use super::keys::IdField;
use super::random::TicketSeries;
use super::zipf::BLOCK_DRAWS;
use crate::system::simd::{Vectorised, run_widest};

/// Where each of some commands begins in a buffer.
#[derive(Debug, Clone, Copy)]
pub enum CommandStarts<'a> {
    /// The commands have this length, and follow each other.
    Every(usize),
    Listed(&'a [usize]),
}

impl CommandStarts<'_> {
    #[inline(always)]
    fn get(self, index: usize) -> usize {
        match self {
            CommandStarts::Every(length) => index * length,
            CommandStarts::Listed(starts) => starts[index],
        }
    }
}

/// Fewer ids than this are drawn one by one.
const FEWEST_IN_BLOCK: usize = 4;

/// Writes each ticket's id over the zeros at the position that `starts` gives for it.
#[inline]
pub fn patch_ids(
    field: &IdField,
    commands: &mut [u8],
    starts: CommandStarts,
    tickets: TicketSeries,
) {
    if field.has_short_ids() && tickets.count() >= FEWEST_IN_BLOCK {
        return run_widest(BlockPatch {
            field,
            commands: &mut commands[ID_DIGITS - 8..],
            starts,
            tickets,
        });
    }
    for (index, ticket) in tickets.iter().enumerate() {
        let digits = &mut commands[starts.get(index)..][..ID_DIGITS];
        digits.copy_from_slice(&padded_digits(field.draw(ticket)));
    }
}

/// The vectorised form of [`patch_ids`]. It draws a block of ids at a time, and writes only their last eight digits,
/// since the digits before those are zeros already.
struct BlockPatch<'a> {
    field: &'a IdField,
    commands: &'a mut [u8],
    starts: CommandStarts<'a>,
    tickets: TicketSeries<'a>,
}

impl Vectorised for BlockPatch<'_> {
    #[inline(always)]
    fn run<const HAS_WIDE_PRODUCTS: bool>(self) {
        let mut block = [0; BLOCK_DRAWS];
        for from in (0..self.tickets.count()).step_by(BLOCK_DRAWS) {
            let block = &mut block[..BLOCK_DRAWS.min(self.tickets.count() - from)];
            // Each kind of tickets and of starts has its own loop, since a choice within a loop makes it much slower.
            match self.tickets {
                TicketSeries::Consecutive { first, .. } => {
                    for (index, word) in block.iter_mut().enumerate() {
                        *word = first.plus((from + index) as u64).0;
                    }
                }
                TicketSeries::Listed(tickets) => {
                    for (word, ticket) in block.iter_mut().zip(&tickets[from..]) {
                        *word = ticket.0;
                    }
                }
            }
            self.field.draw_block::<HAS_WIDE_PRODUCTS>(block);
            digits::to_digits(block);
            let mut write = |at: usize, word: &u64| {
                self.commands[at..at + 8].copy_from_slice(&word.to_le_bytes())
            };
            match self.starts {
                CommandStarts::Every(length) => {
                    for (index, word) in block.iter().enumerate() {
                        write((from + index) * length, word);
                    }
                }
                CommandStarts::Listed(starts) => {
                    for (word, &start) in block.iter().zip(&starts[from..]) {
                        write(start, word);
                    }
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::digits::EIGHT_DIGITS;
    use super::super::keys::{CyclePosition, IdContext};
    use super::super::random::{Dice, Ticket};
    use super::super::zipf::RankTables;
    use super::*;
    use crate::plan::{KeySpace, Part};

    #[test]
    fn patching_gives_the_ids_that_drawing_does() {
        let distributions = ["uniform", "zipf", "sequential", "gaussian"];
        let counts = [1, 2, 1000, 1_000_003, EIGHT_DIGITS - 7, EIGHT_DIGITS];
        for (distribution, count) in distributions
            .into_iter()
            .flat_map(|name| counts.map(|count| (name, count)))
        {
            let space = KeySpace {
                first: 7,
                count,
                distribution: distribution.parse().unwrap(),
                ..KeySpace::default()
            };
            let context = IdContext {
                dice: Dice::new(5, false),
                position: CyclePosition::EACH_OPERATION,
                part: Part::WHOLE,
                streams: 1,
                reads: true,
                rank_tables: RankTables::default(),
            };
            let (field, mut commands) = (
                IdField::new(&space, &context).unwrap(),
                b"<000000000000>".repeat(1001),
            );
            patch_ids(
                &field,
                &mut commands[1..],
                CommandStarts::Every(14),
                Ticket(40).consecutive(1001),
            );
            let expected: String = (40..1041)
                .map(|ticket| format!("<{:012}>", field.draw(Ticket(ticket))))
                .collect();
            assert!(commands == expected.as_bytes(), "{distribution} {count}");
            // A processor runs only one of the two forms, so both are called here.
            if count < EIGHT_DIGITS {
                let mut blocks = [[3, 99, 4]; 2];
                field.draw_block::<true>(&mut blocks[0]);
                field.draw_block::<false>(&mut blocks[1]);
                assert_eq!(
                    blocks,
                    [[3, 99, 4].map(|ticket| field.draw(Ticket(ticket))); 2]
                );
            }
        }
    }
}
