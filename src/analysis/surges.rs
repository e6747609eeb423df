//! Finds each rise in a group's connections or rate, and what it did to the other groups.

use super::normality::{SliceHistory, first_calm, seconds_of, slice_at};
use super::stages::Levels;
use crate::plan::Span;
use crate::results::figures::Limit;
use crate::results::stage::Stage;
use crate::results::surge::{Surge, SurgeEffect};
use crate::results::{Measured, Run};

/// Latency that leaves its normal range later than this many seconds after a rise is not put down to that rise.
const SECONDS_TO_SHOW: f64 = 1.0;

/// A surge without its effects, and the time at which the rise was complete.
struct Rise {
    surge: Surge,
    end_seconds: f64,
}

/// Gives the run its surges. `histories` has the slices of each named group.
pub fn add(run: &mut Run, histories: &[SliceHistory]) {
    let mut rises: Vec<_> = run.named_groups().flat_map(rises_of).collect();
    rises.sort_by(|a, b| a.surge.start_seconds.total_cmp(&b.surge.start_seconds));
    let starts: Vec<_> = rises.iter().map(|rise| rise.surge.start_seconds).collect();
    for Rise { surge, end_seconds } in &mut rises {
        let next_start = starts
            .iter()
            .copied()
            .find(|&start| start > surge.start_seconds);
        for (group, &history) in run.named_groups().zip(histories) {
            let until = group
                .seconds
                .into_iter()
                .chain(next_start)
                .fold(f64::INFINITY, f64::min);
            if group.name() != surge.group
                && let Some(effect) =
                    effect(history, starts[0], surge.start_seconds..*end_seconds, until)
            {
                let group = group.name().into();
                surge.effects.push(SurgeEffect { group, ..effect });
            }
        }
    }
    let surges = rises.into_iter().map(|rise| rise.surge);
    run.surges = surges.filter(|surge| !surge.effects.is_empty()).collect();
    let did_harm = run
        .surges
        .iter()
        .flat_map(|surge| &surge.effects)
        .any(SurgeEffect::did_harm);
    if did_harm && run.total.bottleneck.verdict == Limit::Rate {
        run.total.bottleneck.message +=
            " Some were served late, as one group's surge slowed the others.";
    }
}

/// The rises of one group. Another group's stages may cut a ramp into several, which are one rise here.
fn rises_of(group: Measured) -> Vec<Rise> {
    let mut rises: Vec<Rise> = Vec::new();
    let Some(planned) = group.group else {
        return rises;
    };
    let levels = |stage: &Stage| {
        let start = Span::from(stage.start_seconds);
        Levels::of(
            planned,
            (start, Span::from(stage.start_seconds + stage.seconds)),
        )
    };
    for [earlier, stage] in group.stages.array_windows::<2>() {
        let (before, now) = (levels(earlier), levels(stage));
        let connections = risen(before.connections.1, now.connections);
        let connections = connections.map(|(from, to)| (from.round() as u32, to.round() as u32));
        let rate = before
            .rate
            .zip(now.rate)
            .and_then(|(before, levels)| risen(before.1, levels));
        if connections.is_none() && rate.is_none() {
            continue;
        }
        let end_seconds = stage.start_seconds + if is_ramp(stage) { stage.seconds } else { 0.0 };
        match rises.last_mut() {
            Some(Rise {
                surge,
                end_seconds: ramp_end,
            }) if (*ramp_end - stage.start_seconds).abs() < 1e-6 => {
                surge.connections = joined(surge.connections, connections);
                surge.rate = joined(surge.rate, rate);
                *ramp_end = end_seconds;
            }
            _ => rises.push(Rise {
                surge: Surge {
                    group: group.name().into(),
                    start_seconds: stage.start_seconds,
                    connections,
                    rate,
                    effects: Vec::new(),
                },
                end_seconds,
            }),
        }
    }
    rises
}

/// The level before a stage and its highest in the stage, if that is higher.
fn risen(before: f64, (from, to): (f64, f64)) -> Option<(f64, f64)> {
    let highest = from.max(to);
    (highest > before).then_some((before, highest))
}

fn joined<T: Copy>(first: Option<(T, T)>, second: Option<(T, T)>) -> Option<(T, T)> {
    Some((first.or(second)?.0, second.or(first)?.1))
}

fn is_ramp(stage: &Stage) -> bool {
    stage.connections.1 > stage.connections.0 || stage.rate.is_some_and(|(from, to)| to > from)
}

/// What a rise did to one group, up to `until`. The time before `first_surge` shows what is usual. All are in seconds.
fn effect(
    history: SliceHistory,
    first_surge: f64,
    rise: std::ops::Range<f64>,
    until: f64,
) -> Option<SurgeEffect> {
    let usual_p99 = history.usual_p99(first_surge)?;
    // In a stall nothing ends, so a slice without operations is judged by the next one that has any.
    let is_normal = |slice| {
        let has_operations =
            |&later: &usize| history.p99s[later].is_some() || history.ledgers[later].not_ok() > 0;
        let judged = (slice..history.p99s.len()).find(has_operations);
        judged.is_none_or(|judged| history.is_normal(judged, usual_p99))
    };
    let first = slice_at(rise.start);
    let end = slice_at(until).min(history.p99s.len());
    let shown_by = slice_at(rise.end + SECONDS_TO_SHOW).min(end);
    if shown_by <= first {
        return None;
    }
    let (affected_until, recovery_seconds) =
        match (first..shown_by).find(|&slice| !is_normal(slice)) {
            None => (shown_by, Some(0.0)),
            Some(high) => match first_calm(high..end, is_normal) {
                Some(calm) => (calm, Some(seconds_of(calm).start - rise.start)),
                None => (end, None),
            },
        };
    let peak = history.p99s[first..affected_until].iter().flatten().max();
    Some(SurgeEffect {
        group: String::new(),
        usual_p99_us: usual_p99.as_micros(),
        peak_p99_us: peak.map(|peak| peak.as_micros()),
        not_ok: Some(
            history.ledgers[first..affected_until]
                .iter()
                .map(|ledger| ledger.not_ok())
                .sum(),
        ),
        recovery_seconds,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::results::Ledger;

    /// The peak p99 in milliseconds, and the recovery, of a group whose slices have these p99s in milliseconds.
    fn after_rise(p99s: &str, rise: std::ops::Range<f64>) -> (f64, Option<f64>) {
        let p99s: Vec<_> = p99s
            .chars()
            .map(|digit| Some(Span::millis(digit.to_digit(10)?.into())))
            .collect();
        let ledgers = vec![Ledger::default(); p99s.len()];
        let history = SliceHistory {
            p99s: &p99s,
            ledgers: &ledgers,
        };
        let effect = effect(history, rise.start, rise, f64::INFINITY).unwrap();
        (effect.peak_p99_us.unwrap() / 1e3, effect.recovery_seconds)
    }

    #[test]
    fn a_group_recovers_when_a_whole_second_is_normal_again() {
        assert_eq!(after_rise("1111951411119", 1.0..1.0), (9.0, Some(1.0)));
        assert_eq!(after_rise("11119999", 1.0..1.0), (9.0, None));
    }

    #[test]
    fn a_stall_in_which_nothing_ends_is_neither_normal_nor_a_recovery() {
        assert_eq!(after_rise("1111......91111", 1.0..1.0), (9.0, Some(1.75)));
        assert_eq!(after_rise("11118.....91111", 1.0..1.0), (9.0, Some(1.75)));
        assert_eq!(after_rise("1111..1...1...1", 1.0..1.0), (1.0, Some(0.0)));
    }

    #[test]
    fn a_late_spike_is_put_down_to_a_ramp_but_not_to_a_step() {
        assert_eq!(after_rise("11112111118111", 1.0..1.0), (2.0, Some(0.0)));
        assert_eq!(after_rise("11112111118111", 1.0..2.5), (8.0, Some(1.75)));
    }
}
