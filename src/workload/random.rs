//! Random numbers that can be reached by position, without drawing those before them.

use std::convert::Infallible;

/// The odd step of SplitMix64.
const GAMMA: u64 = 0x9e37_79b9_7f4a_7c15;
const INDEX_BITS: u32 = 43;
const WARMUP: u64 = 1 << 63;

/// Names one operation by its stream, its index in that stream, and whether it belongs to the warm-up.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Ticket(pub u64);

impl Ticket {
    pub fn new(stream: u64, index: u64, warmup: bool) -> Ticket {
        Ticket(((stream << INDEX_BITS) + index) | if warmup { WARMUP } else { 0 })
    }

    #[inline]
    pub fn index(self) -> u64 {
        self.0 & ((1 << INDEX_BITS) - 1)
    }

    pub fn stream(self) -> u64 {
        (self.0 & !WARMUP) >> INDEX_BITS
    }

    pub fn is_warmup(self) -> bool {
        self.0 & WARMUP != 0
    }

    #[inline]
    pub fn plus(self, steps: u64) -> Ticket {
        Ticket(self.0 + steps)
    }

    /// This ticket and those that follow it, `count` in all.
    #[inline]
    pub fn consecutive(self, count: u64) -> TicketSeries<'static> {
        TicketSeries::Consecutive {
            first: self,
            count: count as usize,
        }
    }
}

/// The tickets of operations that are handled together.
#[derive(Debug, Clone, Copy)]
pub enum TicketSeries<'a> {
    Consecutive { first: Ticket, count: usize },
    Listed(&'a [Ticket]),
}

impl TicketSeries<'_> {
    #[inline]
    pub fn count(self) -> usize {
        match self {
            TicketSeries::Consecutive { count, .. } => count,
            TicketSeries::Listed(tickets) => tickets.len(),
        }
    }

    #[inline]
    pub fn get(self, index: usize) -> Ticket {
        match self {
            TicketSeries::Consecutive { first, .. } => first.plus(index as u64),
            TicketSeries::Listed(tickets) => tickets[index],
        }
    }

    #[inline]
    pub fn iter(self) -> impl Iterator<Item = Ticket> {
        (0..self.count()).map(move |index| self.get(index))
    }
}

/// SplitMix64's output function.
#[inline(always)]
pub fn mix(mut z: u64) -> u64 {
    z = (z ^ (z >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    z = (z ^ (z >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    z ^ (z >> 31)
}

/// Scales 64 random bits to `0..count`.
#[inline]
pub fn below(bits: u64, count: u64) -> u64 {
    ((u128::from(bits) * u128::from(count)) >> 64) as u64
}

/// Gives what [`below`] does, by multiplications that vector instructions have.
#[inline(always)]
pub fn below_small(bits: u64, count: u32) -> u64 {
    let count = u64::from(count);
    ((bits >> 32) * count + (((bits & 0xffff_ffff) * count) >> 32)) >> 32
}

/// Scales 64 random bits to a float from 0 up to 1.
#[inline]
pub fn unit(bits: u64) -> f64 {
    (bits >> 11) as f64 / (1u64 << 53) as f64
}

/// One independent random value for each ticket.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Dice {
    salt: u64,
    /// The bits of a ticket that matter.
    mask: u64,
}

impl Dice {
    /// With `same_for_all_streams`, tickets that differ only in their stream roll alike.
    pub fn new(seed: u64, same_for_all_streams: bool) -> Dice {
        let mask = if same_for_all_streams {
            WARMUP | ((1 << INDEX_BITS) - 1)
        } else {
            u64::MAX
        };
        Dice {
            salt: mix(seed.wrapping_add(GAMMA)),
            mask,
        }
    }

    /// Dice for another purpose, unrelated to these.
    pub fn fork(self, purpose: &str, number: u64) -> Dice {
        let named = purpose
            .bytes()
            .fold(self.salt, |salt, byte| mix(salt ^ u64::from(byte)));
        Dice {
            salt: mix(named.wrapping_add(number.wrapping_mul(GAMMA))),
            ..self
        }
    }

    #[inline(always)]
    pub fn roll(self, ticket: Ticket) -> u64 {
        mix(self
            .salt
            .wrapping_add((ticket.0 & self.mask).wrapping_mul(GAMMA)))
    }

    /// A generator seeded by the ticket's roll, for distributions that need more than one random value.
    #[inline]
    pub fn generator(self, ticket: Ticket) -> SplitMix {
        SplitMix(self.roll(ticket))
    }
}

#[derive(Debug, Clone)]
pub struct SplitMix(pub u64);

impl SplitMix {
    #[inline]
    pub fn bits(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(GAMMA);
        mix(self.0)
    }
}

impl rand::TryRng for SplitMix {
    type Error = Infallible;

    fn try_next_u32(&mut self) -> Result<u32, Infallible> {
        Ok((self.bits() >> 32) as u32)
    }

    #[inline]
    fn try_next_u64(&mut self) -> Result<u64, Infallible> {
        Ok(self.bits())
    }

    fn try_fill_bytes(&mut self, bytes: &mut [u8]) -> Result<(), Infallible> {
        let (words, rest) = bytes.as_chunks_mut();
        for word in words {
            *word = self.bits().to_le_bytes();
        }
        if !rest.is_empty() {
            rest.copy_from_slice(&self.bits().to_le_bytes()[..rest.len()]);
        }
        Ok(())
    }
}
