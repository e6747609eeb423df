//! Whether a server is still warming up, judged from the ledger of each slice.

use std::fmt;

use crate::plan::Warmup;
use crate::plan::setting::WARMUP;
use crate::results::{Code, Ledger, Warning};

/// Fewer slices cannot be cut into quarters.
const FEWEST_SLICES: usize = 4;
/// The share by which throughput may change from the third quarter of a warm-up to the fourth. It is generous, since a
/// machine's drift is not warming.
const SETTLED_THROUGHPUT: f64 = 0.15;
/// How far the hit rate, from 0 to 1, may change between those quarters.
const SETTLED_HIT_RATE: f64 = 0.002;
/// Where chance could hide a larger change in the hit rate, there are too few reads to tell.
const HIDDEN_HIT_CHANGE: f64 = 0.02;
/// The most of its growth that memory may make in the last quarter. Steady growth makes a quarter.
const SETTLED_GROWTH: f64 = 0.05;
/// Buffers alone move memory by this much.
const MEMORY_NOISE: f64 = 32.0 * 1024.0;
/// Within a measured pass, the hit rate may rise by this much or by `STEADY_HIT_GROWTH` of itself, whichever is less.
const STEADY_HIT_RATE: f64 = 0.01;
const STEADY_HIT_GROWTH: f64 = 0.1;

/// The figure that has not settled yet.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Unsettled {
    Throughput,
    HitRate,
    Memory,
    /// Nothing is seen to change, but the hit rate still might.
    TooFewReads,
}

impl fmt::Display for Unsettled {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Unsettled::Throughput => "throughput",
            Unsettled::HitRate | Unsettled::TooFewReads => "the hit rate",
            Unsettled::Memory => "memory",
        })
    }
}

fn sum(slices: &[Ledger]) -> Ledger {
    let mut total = Ledger::default();
    slices.iter().for_each(|slice| total.add(slice));
    total
}

/// The standard deviation that chance alone gives the difference of two hit rates.
pub fn hit_rate_noise(a: &Ledger, b: &Ledger) -> Option<f64> {
    let variance = |ledger: &Ledger| {
        let rate = ledger.hit_rate()?;
        Some(rate * (1.0 - rate) / (ledger.hits? + ledger.misses?) as f64)
    };
    Some((variance(a)? + variance(b)?).sqrt())
}

/// Finds a figure that is still changing. `memory` has the servers' reading at the start and after each slice, or is
/// empty.
pub fn unsettled(slices: &[Ledger], memory: &[u64]) -> Option<Unsettled> {
    if slices.len() < FEWEST_SLICES {
        return Some(Unsettled::Throughput);
    }
    let quarter = slices.len() / 4;
    let [fourth, third] =
        [1, 2].map(|back| sum(&slices[slices.len() - back * quarter..][..quarter]));

    let hit_change = fourth
        .hit_rate()
        .zip(third.hit_rate())
        .zip(hit_rate_noise(&fourth, &third));
    let peak = |readings: &[u64]| readings.iter().max().map_or(0.0, |&bytes| bytes as f64);
    let earlier = peak(&memory[..memory.len().saturating_sub(quarter)]);
    let growth = peak(memory) - memory.first().map_or(0.0, |&bytes| bytes as f64);
    let (later_ok, earlier_ok) = (fourth.ok as f64, third.ok as f64);

    if hit_change
        .is_some_and(|((now, then), noise)| (now - then).abs() > SETTLED_HIT_RATE + 2.0 * noise)
    {
        Some(Unsettled::HitRate)
    } else if peak(memory) - earlier > (SETTLED_GROWTH * growth).max(MEMORY_NOISE) {
        Some(Unsettled::Memory)
    } else if (later_ok - earlier_ok).abs()
        > SETTLED_THROUGHPUT * earlier_ok + 2.0 * (later_ok + earlier_ok).sqrt()
    {
        Some(Unsettled::Throughput)
    } else {
        let (_, noise) = hit_change?;
        (2.0 * noise > HIDDEN_HIT_CHANGE).then_some(Unsettled::TooFewReads)
    }
}

/// Warns if the hit rate rose during the measured pass, or if the warm-up gave up waiting for `unsettled`.
pub fn warning(slices: &[Ledger], unsettled: Option<Unsettled>, warmup: Warmup) -> Option<Warning> {
    let advice = if warmup.until_settled {
        format!("Give {WARMUP} a longer time.")
    } else {
        format!("Add {WARMUP} auto.")
    };
    let message = match (hit_rate_rise(slices), unsettled) {
        (Some((early, late)), _) => format!(
            "The cache was still warming: its hit rate rose from {:.1}% to {:.1}% during the run. {advice}",
            early * 100.0,
            late * 100.0
        ),
        (None, None | Some(Unsettled::TooFewReads)) => return None,
        (None, Some(what)) => format!(
            "After {} of warm-up, {what} had not settled. {advice}",
            warmup.time
        ),
    };
    Some(Warning::new(Code::StillWarming, message))
}

/// The hit rates of the first third and the last, if they lie further apart than chance explains.
fn hit_rate_rise(slices: &[Ledger]) -> Option<(f64, f64)> {
    // A last slice of a few stragglers could be all of a brief run's last third.
    let slices = match slices {
        [earlier @ .., last] if earlier.last().is_some_and(|before| last.ok < before.ok / 4) => {
            earlier
        }
        all => all,
    };
    let third = slices.len().div_ceil(3);
    let (first, last) = (sum(&slices[..third]), sum(&slices[slices.len() - third..]));
    let (early, late) = (first.hit_rate()?, last.hit_rate()?);
    let allowed =
        STEADY_HIT_RATE.min(STEADY_HIT_GROWTH * late) + 4.0 * hit_rate_noise(&first, &last)?;
    (late - early > allowed && last.hits > Some(30)).then_some((early, late))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn slices(hit_rate: impl Fn(f64) -> f64, count: u32) -> Vec<Ledger> {
        let slice = |index| {
            let hits = (1e5 * hit_rate(f64::from(index))) as u64;
            Ledger {
                ok: 100_000,
                hits: Some(hits),
                misses: Some(100_000 - hits),
                ..Ledger::default()
            }
        };
        (0..count).map(slice).collect()
    }

    #[test]
    fn a_filling_cache_settles_when_it_is_full() {
        let filling = |slice: f64| 0.9 * (1.0 - (-slice / 5.0).exp());
        let settles_after =
            (1..200).find(|&count| unsettled(&slices(filling, count), &[]).is_none());
        assert!((0.895..0.9).contains(&filling(settles_after.unwrap().into())));
        assert_eq!(unsettled(&slices(|_| 0.5, 4), &[]), None);
    }

    #[test]
    fn a_few_reads_do_not_show_that_a_cache_has_settled() {
        let few = Ledger {
            ok: 500,
            hits: Some(250),
            misses: Some(250),
            ..Ledger::default()
        };
        assert_eq!(unsettled(&[few; 4], &[]), Some(Unsettled::TooFewReads));
        assert_eq!(unsettled(&[few; 48], &[]), None);
    }

    #[test]
    fn memory_that_grows_steadily_has_not_settled() {
        let steady = slices(|_| 0.01, 8);
        let growing: Vec<_> = (0..=8).map(|slice| (1000 + slice) << 20).collect();
        assert_eq!(unsettled(&steady, &growing), Some(Unsettled::Memory));
        let full: Vec<_> = (0..=8).map(|slice| (1000 + slice.min(4)) << 20).collect();
        assert_eq!(unsettled(&steady, &full), None);
    }

    #[test]
    fn stragglers_do_not_hide_that_a_brief_run_was_warming() {
        let mut brief = slices(|slice| 0.2 + slice / 5.0, 2);
        brief.push(Ledger {
            ok: 20,
            hits: Some(10),
            misses: Some(10),
            ..Ledger::default()
        });
        assert_eq!(hit_rate_rise(&brief), Some((0.2, 0.4)));
    }

    #[test]
    fn only_a_rising_hit_rate_is_warned_of() {
        let warns =
            |rate: fn(f64) -> f64| warning(&slices(rate, 12), None, Warmup::default()).is_some();
        assert!(warns(|slice| 0.5 + slice / 100.0));
        assert!(warns(|slice| slice / 2000.0));
        assert!(!warns(|slice| 0.5 + slice / 2000.0));
        assert!(!warns(|slice| 0.9 - slice / 100.0));
    }
}
