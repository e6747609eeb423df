//! Hit rates on a small LRU cache, of the recording and of the scenario. Real traffic comes back to recent keys,
//! and the scenario's draws do not, so its skew is set to give the same hit rate.

use std::collections::VecDeque;

use foldhash::HashMap;
use rand_distr::{Distribution, Zipf};

use super::mix::Mix;
use super::observe::{self, Effect, Observed};
use super::popularity::STEEPEST;
use super::spaces::Space;
use crate::workload::random::{SplitMix, below, unit};

/// The cache holds this share of the data.
const CACHE_SHARE: f64 = 0.1;
/// A space's skew is left as it was counted if its hit rate is this close, or it has fewer reads than this.
const CLOSE_ENOUGH: f64 = 0.005;
const FEWEST_READS: u64 = 1000;
const ROUNDS: usize = 9;

#[derive(Debug, Clone, Copy, Default)]
pub struct Reads {
    hits: u64,
    all: u64,
}

impl Reads {
    fn rate(self) -> f64 {
        self.hits as f64 / self.all.max(1) as f64
    }
}

fn overall(spaces: &[Reads]) -> Option<f64> {
    let sum = Reads {
        hits: spaces.iter().map(|reads| reads.hits).sum(),
        all: spaces.iter().map(|reads| reads.all).sum(),
    };
    (sum.all > 0).then(|| sum.rate())
}

/// A key is its space and its number.
type Key = (u32, u64);

struct Lru<'a> {
    spaces: &'a [Space],
    free_bytes: i64,
    /// The tick of each key's latest use.
    held: HashMap<Key, u64>,
    /// Uses, oldest first. Those that are not a key's latest are stale.
    uses: VecDeque<(Key, u64)>,
    tick: u64,
    reads: Vec<Reads>,
}

impl<'a> Lru<'a> {
    fn new(spaces: &'a [Space], bytes: u64) -> Lru<'a> {
        Lru {
            spaces,
            free_bytes: bytes as i64,
            held: HashMap::default(),
            uses: Default::default(),
            tick: 0,
            reads: vec![Reads::default(); spaces.len()],
        }
    }

    fn apply(&mut self, effect: Effect, key: Key) {
        let (is_held, bytes) = (
            self.held.contains_key(&key),
            self.spaces[key.0 as usize].bytes as i64,
        );
        if effect == Effect::Read {
            let reads = &mut self.reads[key.0 as usize];
            (reads.hits, reads.all) = (reads.hits + u64::from(is_held), reads.all + 1);
        }
        if effect == Effect::Delete {
            self.free_bytes += self.held.remove(&key).map_or(0, |_| bytes);
        } else if is_held || effect == Effect::Write {
            self.tick += 1;
            self.held.insert(key, self.tick);
            self.uses.push_back((key, self.tick));
            self.free_bytes -= if is_held { 0 } else { bytes };
        }
        while self.free_bytes < 0
            && let Some((oldest, tick)) = self.uses.pop_front()
        {
            if self.held.get(&oldest) == Some(&tick) {
                self.evict(oldest);
            }
        }
    }

    fn evict(&mut self, key: Key) {
        self.held.remove(&key);
        self.free_bytes += self.spaces[key.0 as usize].bytes as i64;
    }
}

pub struct Trial<'a> {
    pub observed: &'a Observed<'a>,
    pub space_of: &'a [u32],
    pub mix: &'a Mix,
    pub prefills: bool,
}

impl Trial<'_> {
    fn is_prefilled(&self, key: &observe::Key) -> bool {
        self.prefills && key.is_read_first && !key.is_absent
    }

    fn cache_bytes(&self, spaces: &[Space]) -> u64 {
        let stored = self
            .observed
            .keys
            .iter()
            .zip(self.space_of)
            .filter(|(key, _)| key.is_written || self.is_prefilled(key));
        (stored
            .map(|(_, &space)| spaces[space as usize].bytes)
            .sum::<u64>() as f64
            * CACHE_SHARE) as u64
    }

    fn recording(&self, spaces: &[Space], bytes: u64) -> Vec<Reads> {
        let (observed, mut cache) = (self.observed, Lru::new(spaces, bytes));
        let key = |number: usize| (self.space_of[number], number as u64);
        for (number, _) in observed
            .keys
            .iter()
            .enumerate()
            .filter(|(_, key)| self.is_prefilled(key))
        {
            cache.apply(Effect::Write, key(number));
        }
        for call in &observed.calls {
            for &number in observed.keys_of(call) {
                cache.apply(
                    observed.shapes[call.shape as usize].effect,
                    key(number as usize),
                );
            }
        }
        cache.reads
    }

    fn scenario(&self, spaces: &[Space], bytes: u64) -> Vec<Reads> {
        let (mut cache, mut generator) = (Lru::new(spaces, bytes), SplitMix(1));
        for (place, space) in (0..).zip(spaces).filter(|_| self.prefills) {
            let kept = space.popularity.keys.saturating_sub(bytes / space.bytes);
            (kept + 1..=space.popularity.keys)
                .for_each(|rank| cache.apply(Effect::Write, (place, rank)));
        }
        let ranks: Vec<_> = spaces
            .iter()
            .map(|space| {
                Zipf::new(
                    space.popularity.keys.max(1) as f64,
                    space.popularity.exponent,
                )
                .ok()
            })
            .collect();
        let ends: Vec<u64> = self
            .mix
            .items
            .iter()
            .scan(0, |end, item| {
                *end += item.weight;
                Some(*end)
            })
            .collect();
        let mut firsts = vec![None; spaces.len()];
        for _ in 0..self.mix.operations {
            let point = below(generator.bits(), ends.last().copied().unwrap_or(0));
            let Some(item) = self
                .mix
                .items
                .get(ends.partition_point(|&end| end <= point))
            else {
                break;
            };
            firsts.fill(None);
            for step in &item.steps {
                let effect = self.observed.shapes[step.shape as usize].effect;
                for &(space, nth) in &step.keys {
                    let mut draw = || match ranks[space as usize] {
                        Some(ranks)
                            if effect != Effect::Read
                                || unit(generator.bits())
                                    >= spaces[space as usize].absent_share =>
                        {
                            ranks.sample(&mut generator) as u64
                        }
                        _ => generator.bits(),
                    };
                    cache.apply(
                        effect,
                        (
                            space,
                            if nth == 0 {
                                *firsts[space as usize].get_or_insert_with(draw)
                            } else {
                                draw()
                            },
                        ),
                    );
                }
            }
        }
        cache.reads
    }

    /// Sets each space's skew. Returns the hit rates of the recording and of the scenario, if there are reads.
    pub fn calibrate(&self, spaces: &mut [Space]) -> Option<(f64, f64)> {
        let bytes = self.cache_bytes(spaces);
        let wanted = self.recording(spaces, bytes);
        let mut bounds = vec![(0.0, STEEPEST); spaces.len()];
        let mut best: Vec<_> = spaces
            .iter()
            .map(|space| (f64::MAX, space.popularity))
            .collect();
        for _ in 0..ROUNDS {
            let (got, mut has_moved) = (self.scenario(spaces, bytes), false);
            for (at, space) in spaces.iter_mut().enumerate() {
                let gap = got[at].rate() - wanted[at].rate();
                // Skew must bring the hit rate clearly nearer to be worth departing from what was counted.
                if gap.abs() + CLOSE_ENOUGH / 2.0 < best[at].0 {
                    best[at] = (gap.abs(), space.popularity);
                }
                if gap.abs() > CLOSE_ENOUGH && wanted[at].all >= FEWEST_READS && space.is_written {
                    *(if gap > 0.0 {
                        &mut bounds[at].1
                    } else {
                        &mut bounds[at].0
                    }) = space.popularity.exponent;
                    space.popularity = space
                        .popularity
                        .with_exponent(bounds[at].0.midpoint(bounds[at].1));
                    has_moved = true;
                }
            }
            if !has_moved {
                break;
            }
        }
        spaces
            .iter_mut()
            .zip(best)
            .for_each(|(space, (_, popularity))| space.popularity = popularity);
        overall(&wanted).zip(overall(&self.scenario(spaces, bytes)))
    }
}
