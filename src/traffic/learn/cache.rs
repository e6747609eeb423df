//! Hit rates on a small cache, of the recording and of the scenario. Real traffic comes back to recent keys,
//! and the scenario's draws do not, so its skew is set to give the same hit rates.

use std::collections::VecDeque;

use foldhash::HashMap;

use super::mix::Mix;
use super::observe::{CacheEffect, Observed, ObservedKey};
use super::popularity::{Popularity, STEEPEST};
use super::spaces::LearntSpace;
use crate::workload::random::{SplitMix, below, mix, unit};

/// The cache holds this share of the data.
const CACHE_SHARE: f64 = 0.1;
/// A space's skew is left as it was counted if its hit rate is this close, or it has fewer reads than this.
const CLOSE_ENOUGH: f64 = 0.005;
const FEWEST_READS: u64 = 1000;
const ROUNDS: usize = 9;
/// A set of hot keys is tried where no exponent comes this close under both policies.
const TOO_FAR: f64 = 0.015;

/// Redis tells the age of a key in whole seconds, so its LRU lies between these.
#[derive(Clone, Copy, PartialEq)]
enum Policy {
    Lru,
    Random,
}

const POLICIES: [Policy; 2] = [Policy::Lru, Policy::Random];

#[derive(Debug, Clone, Copy, Default)]
struct Reads {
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
type CacheKey = (u32, u64);

struct SimulatedCache<'a> {
    spaces: &'a [LearntSpace],
    policy: Policy,
    free_bytes: i64,
    /// The tick of each key's latest use.
    held: HashMap<CacheKey, u64>,
    /// Uses, oldest first. Those that are not a key's latest are stale.
    uses: VecDeque<(CacheKey, u64)>,
    tick: u64,
    reads: Vec<Reads>,
}

impl<'a> SimulatedCache<'a> {
    fn new(spaces: &'a [LearntSpace], bytes: u64, policy: Policy) -> SimulatedCache<'a> {
        SimulatedCache {
            spaces,
            policy,
            free_bytes: bytes as i64,
            held: HashMap::default(),
            uses: Default::default(),
            tick: 0,
            reads: vec![Reads::default(); spaces.len()],
        }
    }

    fn apply(&mut self, effect: CacheEffect, key: CacheKey) {
        let is_held = self.held.contains_key(&key);
        let space = &self.spaces[key.0 as usize];
        let bytes = space.bytes as i64;
        let stores =
            effect == CacheEffect::Write || (effect == CacheEffect::Read && space.refill.is_some());
        if effect == CacheEffect::Read {
            let reads = &mut self.reads[key.0 as usize];
            reads.hits += u64::from(is_held);
            reads.all += 1;
        }
        if effect == CacheEffect::Delete {
            self.free_bytes += self.held.remove(&key).map_or(0, |_| bytes);
        } else if (is_held && self.policy == Policy::Lru) || (!is_held && stores) {
            self.tick += 1;
            self.held.insert(key, self.tick);
            self.uses.push_back((key, self.tick));
            self.free_bytes -= if is_held { 0 } else { bytes };
        }
        while self.free_bytes < 0
            && let Some((oldest, tick)) = self.next_victim()
        {
            if self.held.get(&oldest) == Some(&tick) {
                self.evict(oldest);
            }
        }
    }

    fn next_victim(&mut self) -> Option<(CacheKey, u64)> {
        let index = match self.policy {
            Policy::Lru => 0,
            Policy::Random => below(
                mix(self.tick ^ self.free_bytes as u64),
                self.uses.len() as u64,
            ),
        };
        self.uses.swap_remove_front(index as usize)
    }

    fn evict(&mut self, key: CacheKey) {
        self.held.remove(&key);
        self.free_bytes += self.spaces[key.0 as usize].bytes as i64;
    }
}

pub struct CacheSimulation<'a> {
    pub observed: &'a Observed<'a>,
    pub space_of: &'a [u32],
    pub mix: &'a Mix,
    pub prefills: bool,
}

impl CacheSimulation<'_> {
    fn is_prefilled(&self, key: &ObservedKey) -> bool {
        self.prefills && key.is_read_first && !key.is_absent
    }

    fn cache_bytes(&self, spaces: &[LearntSpace]) -> u64 {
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

    fn recording(&self, spaces: &[LearntSpace], bytes: u64, policy: Policy) -> Vec<Reads> {
        let observed = self.observed;
        let mut cache = SimulatedCache::new(spaces, bytes, policy);
        let key = |number: usize| (self.space_of[number], number as u64);
        for (number, _) in observed
            .keys
            .iter()
            .enumerate()
            .filter(|(_, key)| self.is_prefilled(key))
        {
            cache.apply(CacheEffect::Write, key(number));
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

    fn scenario(&self, spaces: &[LearntSpace], bytes: u64, policy: Policy) -> Vec<Reads> {
        let mut cache = SimulatedCache::new(spaces, bytes, policy);
        let mut generator = SplitMix(1);
        let prefilled = if self.prefills { spaces } else { &[] };
        for (index, space) in (0..).zip(prefilled) {
            let kept = space.popularity.keys.saturating_sub(bytes / space.bytes);
            for rank in kept + 1..=space.popularity.keys {
                cache.apply(CacheEffect::Write, (index, rank));
            }
        }
        let ranks: Vec<_> = spaces
            .iter()
            .map(|space| space.popularity.sampler())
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
                    let absent_share = spaces[space as usize].absent_share;
                    let mut draw = || {
                        let is_absent =
                            effect == CacheEffect::Read && unit(generator.bits()) < absent_share;
                        if is_absent {
                            generator.bits()
                        } else {
                            ranks[space as usize](&mut generator)
                        }
                    };
                    let rank = if nth == 0 {
                        *firsts[space as usize].get_or_insert_with(draw)
                    } else {
                        draw()
                    };
                    cache.apply(effect, (space, rank));
                }
            }
        }
        cache.reads
    }

    /// Sets each space's skew. Returns the LRU hit rates of the recording and of the scenario, if there are reads.
    pub fn calibrate(&self, spaces: &mut [LearntSpace]) -> Option<(f64, f64)> {
        let bytes = self.cache_bytes(spaces);
        let wanted = POLICIES.map(|policy| self.recording(spaces, bytes, policy));
        let search = |(space, reads): (&LearntSpace, &Reads)| {
            SkewSearch::new(
                space.popularity,
                space.is_written && reads.all >= FEWEST_READS,
            )
        };
        let mut searches: Vec<_> = spaces.iter().zip(&wanted[0]).map(search).collect();
        while searches
            .iter()
            .any(|search| search.phase != SkewPhase::Done)
        {
            let got = POLICIES.map(|policy| self.scenario(spaces, bytes, policy));
            for (at, (space, search)) in spaces.iter_mut().zip(&mut searches).enumerate() {
                let gaps = [0, 1].map(|policy| got[policy][at].rate() - wanted[policy][at].rate());
                space.popularity = search.step(space.popularity, gaps);
            }
        }
        overall(&wanted[0]).zip(overall(&self.scenario(spaces, bytes, Policy::Lru)))
    }
}

#[derive(Clone, Copy, PartialEq)]
enum SkewPhase {
    /// The search bisects the Zipf exponent within these bounds.
    Exponent((f64, f64)),
    /// The search moves the hot keys' share of the draws to close the gap under LRU, and their number to close the gap
    /// under random eviction.
    HotKeys,
    Done,
}

/// The search for the skew of one key space.
struct SkewSearch {
    phase: SkewPhase,
    rounds: usize,
    /// The smallest gap in hit rate so far, and the popularity that gave it.
    best: (f64, Popularity),
}

impl SkewSearch {
    fn new(counted: Popularity, may_move: bool) -> SkewSearch {
        SkewSearch {
            phase: if may_move {
                SkewPhase::Exponent((0.0, STEEPEST))
            } else {
                SkewPhase::Done
            },
            rounds: 0,
            best: (f64::MAX, counted),
        }
    }

    /// `gaps` are how much more the scenario hit than the recording, under each policy. Returns what to try next.
    fn step(&mut self, tried: Popularity, gaps: [f64; 2]) -> Popularity {
        let worst = gaps[0].abs().max(gaps[1].abs());
        // A skew must come clearly nearer to be worth departing from what was counted.
        if self.phase != SkewPhase::Done && worst + CLOSE_ENOUGH / 2.0 < self.best.0 {
            self.best = (worst, tried);
        }
        self.rounds += 1;
        match (self.phase, tried.hot) {
            (SkewPhase::Exponent((low, high)), _)
                if gaps[0].abs() > CLOSE_ENOUGH && self.rounds < ROUNDS =>
            {
                let bounds = if gaps[0] > 0.0 {
                    (low, tried.exponent)
                } else {
                    (tried.exponent, high)
                };
                self.phase = SkewPhase::Exponent(bounds);
                tried.with_exponent(bounds.0.midpoint(bounds.1))
            }
            (SkewPhase::Exponent(_), _) if self.best.0 > TOO_FAR => {
                self.phase = SkewPhase::HotKeys;
                self.rounds = 0;
                tried.with_hot_keys(tried.seen as f64 * CACHE_SHARE / 2.0, 0.8)
            }
            (SkewPhase::HotKeys, Some((hot, traffic)))
                if worst > CLOSE_ENOUGH && self.rounds < 2 * ROUNDS =>
            {
                // More hot keys cost random eviction more than they cost LRU.
                let growth = (8.0 * (gaps[1] - gaps[0])).clamp(-1.0, 1.0).exp();
                tried.with_hot_keys(
                    hot as f64 * growth,
                    (traffic - 0.8 * gaps[0]).clamp(0.05, 0.999),
                )
            }
            _ => {
                self.phase = SkewPhase::Done;
                self.best.1
            }
        }
    }
}
