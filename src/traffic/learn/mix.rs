//! The commands and sequences of a scenario, with their weights.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use foldhash::HashMap;

use super::observe::{Observed, ObservedOperation};

const MAX_ITEMS: usize = 30;
/// A sequence is kept if it makes `SEQUENCE_SHARE` of the operations, and `SHARE_OF_A_COMMAND` of the uses of its
/// rarest command.
const SEQUENCE_SHARE: f64 = 0.005;
const SHARE_OF_A_COMMAND: f64 = 0.3;
/// A command of this share is kept, however many items there are.
const COMMAND_SHARE: f64 = 0.002;

/// A key of an item: its space, and which of the item's keys from that space it is.
type KeySlot = (u32, u32);

#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct MixStep {
    pub shape: u32,
    pub keys: Vec<KeySlot>,
}

pub struct MixItem {
    pub steps: Vec<MixStep>,
    pub weight: u64,
}

pub struct Mix {
    pub items: Vec<MixItem>,
    /// How often an operation drew each key.
    pub draws: Vec<u64>,
    pub operations: u64,
}

/// Returns the steps of these operations, and each key that they use once.
fn steps(
    observed: &Observed,
    space_of: &[u32],
    operations: &[&ObservedOperation],
) -> (Vec<MixStep>, Vec<u32>) {
    let mut slots = HashMap::<u32, KeySlot>::default();
    let mut drawn = HashMap::<u32, u32>::default();
    let mut slot = |&key: &u32| {
        *slots.entry(key).or_insert_with(|| {
            let space = space_of[key as usize];
            let count = drawn.entry(space).or_default();
            *count += 1;
            (space, *count - 1)
        })
    };
    let calls = operations
        .iter()
        .flat_map(|operation| observed.calls_of(operation));
    let steps = calls
        .map(|call| MixStep {
            shape: call.shape,
            keys: observed.keys_of(call).iter().map(&mut slot).collect(),
        })
        .collect();
    (steps, slots.into_keys().collect())
}

impl Mix {
    pub fn of(observed: &Observed, space_of: &[u32]) -> Mix {
        let chains = || {
            let follow = |first| {
                std::iter::successors(Some(first), |operation: &&ObservedOperation| {
                    Some(&observed.operations[operation.next? as usize])
                })
            };
            observed
                .operations
                .iter()
                .filter(|operation| !operation.continues)
                .map(move |first| follow(first).collect::<Vec<_>>())
        };
        let mut uses = vec![0u64; observed.shapes.len()];
        for call in &observed.calls {
            uses[call.shape as usize] += 1;
        }
        let mut sequences = HashMap::<Vec<MixStep>, u64>::default();
        for chain in chains().filter(|chain| chain.len() > 1) {
            *sequences
                .entry(steps(observed, space_of, &chain).0)
                .or_default() += 1;
        }
        // A client that sends at random also has two commands meet on a hot key now and then.
        sequences.retain(|steps, &mut count| {
            let rarest = steps
                .iter()
                .map(|step| uses[step.shape as usize])
                .min()
                .unwrap_or(0);
            count as f64
                >= (SEQUENCE_SHARE * observed.operations.len() as f64)
                    .max(SHARE_OF_A_COMMAND * rarest as f64)
        });
        let mut counts = HashMap::<Vec<MixStep>, u64>::default();
        let mut draws = vec![0; observed.keys.len()];
        for chain in chains() {
            let is_kept =
                chain.len() > 1 && sequences.contains_key(&steps(observed, space_of, &chain).0);
            for operations in chain.chunks(if is_kept { chain.len() } else { 1 }) {
                let (steps, keys) = steps(observed, space_of, operations);
                *counts.entry(steps).or_default() += 1;
                for key in keys {
                    draws[key as usize] += 1;
                }
            }
        }
        let operations = counts.values().sum();
        Mix {
            items: shorten(observed, counts, operations),
            draws,
            operations,
        }
    }

    /// Each command's share of all, by its name.
    pub fn shares<'a>(&self, observed: &'a Observed) -> BTreeMap<&'a str, f64> {
        let all: u64 = self
            .items
            .iter()
            .map(|item| item.weight * item.steps.len() as u64)
            .sum();
        let mut shares = BTreeMap::new();
        for item in &self.items {
            for step in &item.steps {
                *shares
                    .entry(observed.shapes[step.shape as usize].title.as_str())
                    .or_default() += item.weight as f64 / all as f64;
            }
        }
        shares
    }
}

/// Keeps the heaviest items. Each other item adds its weight to the most similar one with the same commands, or else
/// is split into its commands.
fn shorten(
    observed: &Observed,
    counts: HashMap<Vec<MixStep>, u64>,
    operations: u64,
) -> Vec<MixItem> {
    let mut all: Vec<_> = counts
        .into_iter()
        .map(|(steps, weight)| MixItem { steps, weight })
        .collect();
    all.sort_by(|a, b| (b.weight, &a.steps).cmp(&(a.weight, &b.steps)));
    let titles = |steps: &[MixStep]| -> Vec<_> {
        steps
            .iter()
            .map(|step| observed.shapes[step.shape as usize].title.as_str())
            .collect()
    };
    let rest = all.split_off(all.len().min(MAX_ITEMS));
    let add = |all: &mut Vec<MixItem>, item: MixItem| {
        let keys = |steps: &[MixStep]| steps.iter().map(|step| step.keys.len()).sum::<usize>();
        let space = |steps: &[MixStep]| steps.iter().find_map(|step| Some(step.keys.first()?.0));
        let alike = all
            .iter_mut()
            .filter(|kept| titles(&kept.steps) == titles(&item.steps));
        match alike.min_by_key(|kept| {
            (
                space(&kept.steps) != space(&item.steps),
                keys(&kept.steps).abs_diff(keys(&item.steps)),
            )
        }) {
            Some(kept) => kept.weight += item.weight,
            None => all.push(item),
        }
    };
    for MixItem { steps, weight } in rest {
        let has_like = all.iter().any(|kept| titles(&kept.steps) == titles(&steps));
        if has_like || steps.len() == 1 || weight as f64 >= COMMAND_SHARE * operations as f64 {
            add(&mut all, MixItem { steps, weight });
            continue;
        }
        // A rare transaction becomes its commands and an empty one, which keeps every share.
        let (frame, inside): (Vec<_>, Vec<_>) = steps
            .into_iter()
            .partition(|step| matches!(titles(std::slice::from_ref(step))[..], ["MULTI" | "EXEC"]));
        for steps in inside
            .into_iter()
            .map(|step| vec![step])
            .chain([frame])
            .filter(|steps| !steps.is_empty())
        {
            add(&mut all, MixItem { steps, weight });
        }
    }
    all.sort_by_key(|item| Reverse(item.weight));
    // Weights are in ten-thousandths, and what rounds to none is left out.
    for item in &mut all {
        item.weight = (item.weight * 10_000 + operations / 2) / operations;
    }
    all.retain(|item| item.weight > 0);
    all
}
