//! Which slots each primary of a spawned cluster holds at the start, and which of them a reshard moves.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;

use super::Part;
use super::units::plural;

pub const SLOTS: usize = 16_384;

/// The slots that a shard holds when its cluster is formed.
pub fn initial_slots(shard: usize, shards: usize) -> Range<u64> {
    Part::nth(shard, shards).range(SLOTS as u64)
}

/// A reshard asked for more slots than can move. The field is the number that can.
#[derive(Debug, thiserror::Error)]
#[error("the other primaries can spare only {}", plural(*.0 as u64, "slot"))]
pub struct TooFewSlots(usize);

/// The slots that move, by the shard that gives them and the shard that takes them. Each list is in rising order.
type Moves = BTreeMap<(usize, usize), Vec<usize>>;

/// The slots that each shard holds.
pub struct SlotOwners(Vec<Vec<usize>>);

impl SlotOwners {
    pub fn initial(shards: usize) -> SlotOwners {
        let of_shard = |shard| {
            initial_slots(shard, shards)
                .map(|slot| slot as usize)
                .collect()
        };
        SlotOwners((0..shards).map(of_shard).collect())
    }

    pub fn shard_count(&self) -> usize {
        self.0.len()
    }

    pub fn add_empty_shard(&mut self) {
        self.0.push(Vec::new());
    }

    /// Chooses the slots that a reshard moves, and records their new owners. The shard with the fewest slots gets `count`
    /// of them from the shards with the most. Without a count the shards are evened out or, if they are already even,
    /// half of one shard's slots move.
    pub fn reassign(&mut self, count: Option<usize>) -> Result<Moves, TooFewSlots> {
        let shard_count = self.shard_count();
        let shards = &mut self.0;
        let poorest = |shards: &[Vec<usize>]| {
            (0..shard_count)
                .rev()
                .min_by_key(|&shard| shards[shard].len())
                .unwrap_or_default()
        };
        let richest = |shards: &[Vec<usize>], taker: usize| {
            let others = (0..shard_count).filter(|&shard| shard != taker);
            others
                .min_by_key(|&shard| Reverse(shards[shard].len()))
                .unwrap_or_default()
        };
        let is_even = |shards: &[Vec<usize>]| {
            let taker = poorest(shards);
            shards[richest(shards, taker)].len() <= shards[taker].len() + 1
        };
        let count = count.or(is_even(shards).then_some(SLOTS / shard_count / 2));
        let first_taker = poorest(shards);
        // A primary that gave away its last slot would become a replica.
        let givers = (0..shard_count).filter(|&shard| shard != first_taker);
        let spare = givers
            .map(|shard| shards[shard].len().saturating_sub(1))
            .sum();
        if count > Some(spare) {
            return Err(TooFewSlots(spare));
        }
        let mut counts = BTreeMap::<(usize, usize), usize>::new();
        let mut trial = shards.clone();
        for _ in 0..count.unwrap_or(SLOTS) {
            if count.is_none() && is_even(&trial) {
                break;
            }
            let taker = count.map_or(poorest(&trial), |_| first_taker);
            let giver = richest(&trial, taker);
            let slot = trial[giver].pop();
            trial[taker].extend(slot);
            *counts.entry((giver, taker)).or_default() += 1;
        }
        // Each pair of shards moves one block of slots, so that the cluster is left with few ranges.
        let mut moves = Moves::new();
        for ((giver, taker), count) in counts {
            let kept = shards[giver].len() - count;
            let moved = shards[giver].split_off(kept);
            shards[taker].extend(&moved);
            shards[taker].sort_unstable();
            moves.insert((giver, taker), moved);
        }
        Ok(moves)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The number of slots of each shard after a reshard of three even shards and some empty ones.
    fn after(empty: usize, count: Option<usize>) -> Result<Vec<usize>, TooFewSlots> {
        let mut owners = SlotOwners::initial(3);
        (0..empty).for_each(|_| owners.add_empty_shard());
        let moves = owners.reassign(count)?;
        assert!(
            moves
                .values()
                .all(|slots| slots[slots.len() - 1] - slots[0] + 1 == slots.len())
        );
        let mut all = owners.0.concat();
        all.sort_unstable();
        assert_eq!(all, Vec::from_iter(0..SLOTS));
        Ok(owners.0.iter().map(Vec::len).collect())
    }

    #[test]
    fn slots_go_from_the_fullest_shards_to_the_emptiest() {
        assert_eq!(after(1, None).unwrap(), [4096; 4]);
        assert_eq!(after(5, None).unwrap(), [2048; 8]);
        assert_eq!(after(1, Some(1)).unwrap().iter().min(), Some(&1));
        assert_eq!(after(1, Some(16_381)).unwrap(), [1, 1, 1, 16_381]);
        assert!(matches!(after(1, Some(16_382)), Err(TooFewSlots(16_381))));
        assert_eq!(after(0, None).unwrap().iter().max(), Some(&(5461 + 2730)));
    }
}
