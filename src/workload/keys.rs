//! Draws key ids.

use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use rand_distr::{Distribution as _, StandardNormal, ZipfError};

use super::digits::EIGHT_DIGITS;
use super::random::{Dice, Ticket, below, below_small, unit};
use super::zipf::{RankTables, Ranks};
use crate::plan::keys::MAX_KEYS;
use crate::plan::{Distribution, KeySpace, Part};

/// Where one occurrence of an id stands among the draws from a key space, in a cyclic mix. Only
/// operations of one name share a walk, or writes and reads would never meet on a key.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct CyclePosition {
    /// The number of operations in one cycle of the mix.
    pub cycle_length: u64,
    /// The index in the cycle at which this operation first comes.
    pub cycle_offset: u64,
    pub draws_per_cycle: u64,
    pub draws_per_operation: u64,
    /// How many ids are drawn in a cycle before the first draw of this occurrence.
    pub offset: u64,
}

impl CyclePosition {
    pub const EACH_OPERATION: CyclePosition = CyclePosition {
        cycle_length: 1,
        cycle_offset: 0,
        draws_per_cycle: 1,
        draws_per_operation: 1,
        offset: 0,
    };

    #[inline]
    fn of(&self, index: u64) -> u64 {
        if self.cycle_length == 1 {
            return index
                .wrapping_mul(self.draws_per_cycle)
                .wrapping_add(self.offset);
        }
        let cycle = index / self.cycle_length;
        let turn = (index % self.cycle_length).saturating_sub(self.cycle_offset);
        cycle
            .wrapping_mul(self.draws_per_cycle)
            .wrapping_add(self.offset + turn * self.draws_per_operation)
    }
}

#[derive(Debug, Clone, PartialEq)]
enum IdShape {
    Uniform,
    /// Walks this part's ids, or one of `slices` of them for each stream.
    Ordered {
        ids: Range<u64>,
        slices: u64,
        position: CyclePosition,
        /// How many times in a row each id is drawn.
        repeats: u64,
    },
    /// Rank times `stride`, which shares no factor with the count, visits every id once.
    Zipf {
        ranks: Arc<Ranks>,
        stride: u64,
    },
    /// Zipf's distribution over only the ranks from `first` on.
    ZipfTail {
        exponent: f64,
        first: f64,
    },
    Gaussian {
        deviation: f64,
        centre: f64,
    },
    Hotspot {
        hot: u64,
        traffic: f64,
    },
}

/// One id of an operation.
#[derive(Debug, Clone, PartialEq)]
pub struct IdField {
    first: u64,
    count: u64,
    pub padded: bool,
    shape: IdShape,
    dice: Dice,
    hit_rate: Option<(f64, Dice)>,
}

/// What an id's draws depend on besides its key space.
pub struct IdContext {
    pub dice: Dice,
    pub position: CyclePosition,
    pub part: Part,
    pub streams: u64,
    /// Whether the operation reads, so that a hit rate applies.
    pub reads: bool,
    pub rank_tables: RankTables,
}

impl IdField {
    pub fn new(space: &KeySpace, context: &IdContext) -> Result<IdField, ZipfError> {
        let count = space.count;
        let ordered = |part: Part, slices, repeats| {
            let ids = Some(part.range(count))
                .filter(|ids| !ids.is_empty())
                .unwrap_or(0..count);
            IdShape::Ordered {
                ids,
                slices,
                position: context.position,
                repeats,
            }
        };
        let shape = match space.distribution {
            Distribution::Uniform => IdShape::Uniform,
            Distribution::Sequential => ordered(context.part, 1, 1),
            Distribution::Sliced => ordered(context.part, context.streams.max(1), 1),
            Distribution::Walk {
                repeats,
                is_divided,
            } => ordered(
                if is_divided {
                    context.part
                } else {
                    Part::WHOLE
                },
                1,
                repeats,
            ),
            Distribution::Zipf {
                exponent,
                skipped: skipped @ 1..,
                ..
            } => IdShape::ZipfTail {
                exponent,
                first: skipped as f64 + 1.0,
            },
            Distribution::Zipf {
                exponent,
                scattered,
                ..
            } => IdShape::Zipf {
                ranks: context.rank_tables.get(count, exponent)?,
                stride: if scattered {
                    scattering_stride(count)
                } else {
                    1
                },
            },
            Distribution::Gaussian { deviation, centre } => IdShape::Gaussian {
                deviation: deviation * count as f64,
                centre: centre * count as f64,
            },
            Distribution::Hotspot { keys, traffic } => IdShape::Hotspot {
                hot: ((keys * count as f64).round() as u64).clamp(1, count),
                traffic,
            },
        };
        let hit_rate = match space.hit_rate {
            Some(rate) if context.reads => Some((rate, context.dice.fork("hit", 0))),
            _ => None,
        };
        Ok(IdField {
            first: space.first,
            count,
            padded: space.padded,
            shape,
            dice: context.dice,
            hit_rate,
        })
    }

    #[inline]
    pub fn draw(&self, ticket: Ticket) -> u64 {
        match (&self.shape, self.hit_rate) {
            (IdShape::Uniform, None) => self.first + below(self.dice.roll(ticket), self.count),
            _ => self.draw_shaped(ticket),
        }
    }

    /// Draws an id, and returns its distance from the lowest id of the key space.
    #[inline]
    pub fn offset(&self, ticket: Ticket) -> u64 {
        self.draw(ticket) - self.first
    }

    /// The range of the ids that are drawn. Returns `None` if some ids are meant to miss, since those lie outside it.
    pub fn bounds(&self) -> Option<RangeInclusive<u64>> {
        self.hit_rate
            .is_none()
            .then(|| self.first..=self.first + self.count - 1)
    }

    /// How far an id lies through the key space, from 0 up to 1.
    pub fn fraction(&self, id: u64) -> f64 {
        (((id - self.first) % self.count) as f64 + 0.5) / self.count as f64
    }

    fn draw_shaped(&self, ticket: Ticket) -> u64 {
        let count = self.count;
        let mut generator = self.dice.generator(ticket);
        if let Some((rate, dice)) = self.hit_rate
            && unit(dice.roll(ticket)) >= rate
        {
            // A miss takes an id from the huge range above the key space, so that writing it back
            // does not turn later misses into hits.
            return self.first + count + below(generator.bits(), MAX_KEYS - self.first - count);
        }
        let offset = match &self.shape {
            IdShape::Uniform => below(self.dice.roll(ticket), count),
            IdShape::Ordered {
                ids,
                slices,
                position,
                repeats,
            } => {
                let length = ids.end - ids.start;
                let slice = ticket.stream() % slices;
                let each = length.div_ceil(*slices);
                let from = slice * each % length;
                let draw = position.of(ticket.index());
                let step = if *repeats > 1 { draw / repeats } else { draw };
                ids.start + from + step % each.min(length - from)
            }
            IdShape::Zipf { ranks, stride } => scatter(ranks.draw(generator), *stride, count),
            IdShape::ZipfTail { exponent, first } => {
                zipf_tail(*exponent, *first, count, &mut || unit(generator.bits()))
            }
            // An id outside the key space is drawn again, since clamping would pile draws on the two ends.
            IdShape::Gaussian { deviation, centre } => loop {
                let normal: f64 = StandardNormal.sample(&mut generator);
                let id = centre + normal * deviation;
                if (0.0..=count as f64).contains(&id) {
                    break (id as u64).min(count - 1);
                }
            },
            IdShape::Hotspot { hot, traffic } => {
                if unit(generator.bits()) < *traffic || *hot == count {
                    below(generator.bits(), *hot)
                } else {
                    hot + below(generator.bits(), count - hot)
                }
            }
        };
        self.first + offset
    }

    /// Whether every id is below [`EIGHT_DIGITS`], as [`draw_block`](Self::draw_block) needs.
    #[inline]
    pub(super) fn has_short_ids(&self) -> bool {
        self.hit_rate.is_none() && self.first + self.count <= EIGHT_DIGITS
    }

    /// Replaces each ticket with the id that [`draw`](Self::draw) gives for it.
    /// The commonest shapes have loops of their own, without a choice for each id.
    #[inline(always)]
    pub(super) fn draw_block<const HAS_WIDE_PRODUCTS: bool>(&self, block: &mut [u64]) {
        let IdField {
            first, count, dice, ..
        } = *self;
        match &self.shape {
            IdShape::Uniform if HAS_WIDE_PRODUCTS => {
                for word in block {
                    *word = first + below_small(dice.roll(Ticket(*word)), count as u32);
                }
            }
            IdShape::Uniform => {
                for word in block {
                    *word = first + below(dice.roll(Ticket(*word)), count);
                }
            }
            IdShape::Zipf { ranks, stride } => {
                for word in block.iter_mut() {
                    *word = dice.roll(Ticket(*word));
                }
                ranks.draw_block(block);
                for word in block {
                    *word = first + scatter_small(*word, *stride as u32, count as u32);
                }
            }
            _ => {
                for word in block {
                    *word = self.draw_shaped(Ticket(*word));
                }
            }
        }
    }
}

/// Where a rank, from 1, lies in the key space.
#[inline(always)]
fn scatter(rank: u64, stride: u64, count: u64) -> u64 {
    let rank = rank.clamp(1, count) - 1;
    match rank.checked_mul(stride) {
        Some(product) => product % count,
        None => (u128::from(rank) * u128::from(stride) % u128::from(count)) as u64,
    }
}

/// Gives what [`scatter`] does, by multiplications that vector instructions have. Its one division is the same for
/// every rank.
#[inline(always)]
fn scatter_small(rank: u64, stride: u32, count: u32) -> u64 {
    let (stride, count) = (u64::from(stride), u64::from(count));
    let rank = u64::from((rank.max(1).min(count) - 1) as u32);
    let ratio = u64::from((stride << 32).checked_div(count).unwrap_or(0) as u32);
    // The estimate of the quotient is at most one too small.
    let rest = rank * stride - ((rank * ratio) >> 32) * count;
    rest.min(rest.wrapping_sub(count))
}

/// Draws a rank by rejection-inversion, and returns how far past `first` it lies. A point is drawn under the curve of
/// the weights, and kept if it falls within the weight of its nearest rank. Weights are relative to that of the first
/// rank.
fn zipf_tail(exponent: f64, first: f64, count: u64, unit: &mut dyn FnMut() -> f64) -> u64 {
    let power = if exponent == 1.0 {
        f64::EPSILON
    } else {
        1.0 - exponent
    };
    let area_to = |offset: f64| first * (power * (offset / first).ln_1p()).exp_m1() / power;
    let (low, high) = (area_to(-0.5), area_to(count as f64 - 0.5));
    loop {
        let area = low + unit() * (high - low);
        let offset = (first * ((area * power / first).ln_1p() / power).exp_m1())
            .round()
            .clamp(0.0, (count - 1) as f64);
        if area >= area_to(offset + 0.5) - (1.0 + offset / first).powf(-exponent) {
            return offset as u64;
        }
    }
}

pub fn gcd(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { gcd(b, a % b) }
}

/// The golden section of `count` puts consecutive ranks as far apart as they can be.
fn scattering_stride(count: u64) -> u64 {
    let golden = (count as f64 * 0.618_033_988_749_895) as u64;
    (golden.max(1)..count)
        .find(|&stride| gcd(stride, count) == 1)
        .unwrap_or(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tail_of_a_zipf_has_each_ranks_own_weight() {
        use rand::{RngExt, SeedableRng};
        for (exponent, first) in [(1.0, 2.0), (0.5, 3.0), (2.5, 2.0), (1.0, 950_000.0)] {
            let (mut generator, mut counts) = (rand::rngs::SmallRng::seed_from_u64(1), [0.0; 5]);
            for _ in 0..50_000 {
                counts[zipf_tail(exponent, first, 5, &mut || generator.random()) as usize] +=
                    1.0 / 50_000.0;
            }
            let weights =
                [0.0, 1.0, 2.0, 3.0, 4.0].map(|offset: f64| (first + offset).powf(-exponent));
            let total: f64 = weights.iter().sum();
            assert!(
                counts
                    .iter()
                    .zip(weights)
                    .all(|(share, weight)| (share - weight / total).abs() < 0.008),
                "{exponent} {first}: {counts:?}"
            );
        }
    }

    #[test]
    fn scattering_visits_every_id_once() {
        for count in 1..300 {
            let stride = scattering_stride(count);
            let ids: std::collections::BTreeSet<_> =
                (0..count).map(|rank| rank * stride % count).collect();
            assert_eq!(ids.len() as u64, count);
        }
    }
}
