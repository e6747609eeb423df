//! Judges a failure drill: its stalls and outages, how long latency took to recover, and the writes that were lost.

use std::ops::Range;

use super::normality::{SliceHistory, first_calm, seconds_of, slice_at};
use crate::generator::{SERVER_TICK, SLICE};
use crate::plan::Span;
use crate::plan::drill::STALL;
use crate::plan::setting::AUDIT_WAIT;
use crate::plan::units::grouped;
use crate::results::audit::Recovery;
use crate::results::figures::Outage;
use crate::results::{ErrorKind, Ledger, Measured, Run};

/// One group's measurements, taken as evidence of whether a server had an outage.
pub struct OutageWitness<'a> {
    pub group: Measured<'a>,
    /// The longest that one of the group's operations may block on purpose, as BLPOP does.
    pub longest_block: Span,
    /// The group's ledger in each slice of the run's time.
    pub slices: &'a [Ledger],
}

impl OutageWitness<'_> {
    /// The time of the slowest reply, without the round trip of a simulated network.
    fn slowest_seconds(&self) -> f64 {
        let round_trip = self.group.plan.target.network.longest_round_trip();
        self.group.service_time_us.max.unwrap_or(0.0) / 1e6 - round_trip.as_seconds()
    }

    fn is_active_in(&self, slice: usize) -> bool {
        self.slices
            .get(slice)
            .is_some_and(|ledger| ledger.due + ledger.ok + ledger.not_ok() > 0)
    }

    /// The slowest reply's time, less the time for which the group's commands may block on purpose, as BLPOP does.
    fn overdue_seconds(&self) -> f64 {
        self.slowest_seconds()
            - self.longest_block.as_seconds() * f64::from(self.group.load().pipeline)
    }

    /// The longest that a healthy server may take to answer. Blocking commands in a pipeline wait one after another.
    fn excused_seconds(&self) -> f64 {
        match self.longest_block {
            Span::ZERO => 0.0,
            block => (block + SERVER_TICK).as_seconds() * f64::from(self.group.load().pipeline),
        }
    }

    /// The longest outage that the group could miss: one that looks like its commands' blocking, or that falls between
    /// two of its operations.
    fn blind_seconds(&self, nodes: usize) -> f64 {
        let gap = self
            .group
            .local_rate()
            .map_or(0.0, |rate| nodes as f64 / rate);
        match self.longest_block {
            _ if self.group.ledger.due == 0 => f64::INFINITY,
            Span::ZERO => gap,
            _ => gap.max(self.slowest_seconds()),
        }
    }
}

/// The longest stall in seconds, if there was one: how much longer a reply took than its commands may block.
pub fn stall(witnesses: &[OutageWitness]) -> Option<f64> {
    let has_stalled = |witness: &&OutageWitness| {
        witness.slowest_seconds() >= witness.excused_seconds() + STALL.as_seconds()
    };
    witnesses
        .iter()
        .filter(has_stalled)
        .map(OutageWitness::overdue_seconds)
        .reduce(f64::max)
}

/// In seconds, the longest outage that a run without an audit could have missed, if that is long enough to count as one.
pub fn longest_unseen_outage(
    run: &Run,
    witnesses: &[OutageWitness],
    stall_seconds: Option<f64>,
) -> Option<f64> {
    if run.audit.is_some() {
        return None;
    }
    let seconds = run.total.seconds?;
    let sending_seconds = run
        .measured_total()
        .time_limit()
        .map_or(seconds, |limit| seconds.min(limit.as_seconds()));
    let blind = |witness: &OutageWitness| witness.blind_seconds(run.total.nodes.len().max(1));
    // An outage of a given length is missed while every group that could see it sends nothing. That happens when a
    // group ends before the others, or a recording has gaps.
    let missed_up_to = |length: f64| {
        let able_to_see: Vec<_> = witnesses
            .iter()
            .filter(|witness| blind(witness) < length)
            .collect();
        if able_to_see.is_empty() {
            return length.min(sending_seconds);
        }
        let slices = 0..(sending_seconds / SLICE.as_seconds()) as usize;
        let are_watched: Vec<_> = slices
            .map(|slice| {
                able_to_see
                    .iter()
                    .any(|witness| witness.is_active_in(slice))
            })
            .collect();
        let unwatched = are_watched
            .split(|&is_watched| is_watched)
            .map(<[bool]>::len)
            .max();
        length.min(unwatched.unwrap_or(0) as f64 * SLICE.as_seconds())
    };
    let lengths = witnesses.iter().map(blind).chain([f64::INFINITY]);
    let longest = lengths.map(missed_up_to).fold(0.0, f64::max);
    (longest >= STALL.as_seconds()
        && longest > run.longest_outage().max(stall_seconds.unwrap_or(0.0)))
    .then_some(longest)
}

/// The periods, outside the known outages, in which the servers refused a drill's operations. A run with an audit gets
/// none, since the audit times them better.
pub fn refusals(run: &Run, ledgers: &[Ledger]) -> Vec<Outage> {
    let times_refusals = run.plan.expects_outage()
        && run.plan.drill.audit.is_none()
        && run
            .total
            .errors
            .iter()
            .all(|group| group.kind.comes_with_outage());
    if !times_refusals {
        return Vec::new();
    }
    let is_refusal = |kind: &ErrorKind| !matches!(kind, ErrorKind::Timeout | ErrorKind::Disconnect);
    let Some(refusal) = run.total.errors.iter().find(|it| is_refusal(&it.kind)) else {
        return Vec::new();
    };
    let width = SLICE.as_seconds();
    let is_refused = |slice: usize| {
        let (from, to) = (slice as f64 * width, (slice + 1) as f64 * width);
        ledgers[slice].errors > 0
            && !run.total.outages.iter().any(|outage| {
                outage.start_seconds < to && from < outage.start_seconds + outage.seconds
            })
    };
    let slices: Vec<_> = (0..ledgers.len())
        .filter(|&slice| is_refused(slice))
        .collect();
    let outage = |stretch: &[usize]| Outage {
        start_seconds: stretch[0] as f64 * width,
        seconds: stretch.len() as f64 * width,
        address: "the server".into(),
        cause: refusal.sample.clone(),
        recovered: ledgers[stretch[0] + stretch.len()..]
            .iter()
            .any(|later| later.ok > 0 && later.errors == 0),
        refused: true,
        loading: refusal.kind == ErrorKind::Loading,
    };
    slices.chunk_by(|a, b| a + 1 == *b).map(outage).collect()
}

/// The slowest recovery of p99 after a fault. Returns `None` if there was no fault, or no time before it to show what is
/// normal.
pub fn recovery(run: &Run, history: SliceHistory) -> Option<Recovery> {
    let mut starts: Vec<_> = run.disruptions().map(|event| event.start_seconds).collect();
    // Outages count as starts too. A failure that respbench did not cause shows first as an outage, and a fault may
    // take a while to cause one.
    let of_audit = run
        .audit
        .iter()
        .flat_map(|audit| &audit.interruptions)
        .filter(|it| !it.unconfirmed)
        .map(|it| (it.start_seconds, it.seconds));
    let of_load = run
        .total
        .outages
        .iter()
        .map(|it| (it.start_seconds, it.seconds));
    let outages: Vec<_> = of_audit
        .chain(of_load)
        .map(|(start, seconds)| start..start + seconds)
        .collect();
    let first = *starts.first()?;
    starts.extend(
        outages
            .iter()
            .filter(|outage| first < outage.end + 1.0)
            .map(|outage| outage.start),
    );
    starts.sort_by(f64::total_cmp);

    let usual_p99 = history.usual_p99(starts[0])?;
    let is_normal = |slice: usize| {
        let seconds = seconds_of(slice);
        let overlaps =
            |outage: &Range<f64>| outage.start < seconds.end && seconds.start < outage.end;
        history.is_normal(slice, usual_p99) && !outages.iter().any(overlaps)
    };
    let slices = slice_at(run.total.seconds?).min(history.p99s.len());
    let mut worst: Option<Recovery> = None;
    let mut calm_at = 0.0;
    for start in starts {
        if start < calm_at {
            continue;
        }
        let seconds = first_calm(slice_at(start)..slices, is_normal)
            .map(|slice| (seconds_of(slice).start - start).max(0.0));
        calm_at = start + seconds.unwrap_or(f64::INFINITY);
        if worst
            .as_ref()
            .is_none_or(|worst| worst.seconds < seconds || seconds.is_none())
        {
            worst = Some(Recovery {
                start_seconds: start,
                seconds,
            });
        }
    }
    worst
}

pub fn lost_writes(run: &Run) -> Option<String> {
    let audit = run.audit.as_ref().filter(|audit| audit.lost > 0)?;
    let advice = match run.plan.drill.audit.as_ref().and_then(|audit| audit.wait) {
        None => format!(
            "So is any write of the load in that time. {AUDIT_WAIT} shows whether WAIT or WAITAOF would keep them."
        ),
        Some(wait) => format!("{wait} had confirmed them."),
    };
    Some(format!(
        "{} of the audit's {} acknowledged writes are gone. {advice}",
        grouped(audit.lost),
        grouped(audit.acknowledged)
    ))
}

pub fn unchecked_writes(run: &Run) -> Option<String> {
    let audit = run.audit.as_ref()?;
    if audit.acknowledged == 0 {
        return Some("None of the audit's writes was acknowledged, so it shows nothing.".into());
    }
    if audit.unchecked == 0 {
        return None;
    }
    let cause = match &audit.unread_because {
        Some(cause) => format!(
            "they could not be read back ({}). Let the server come back before the run ends",
            cause.trim_end_matches('.')
        ),
        None => "the server evicted their key. Give it more memory, or a volatile eviction policy"
            .into(),
    };
    Some(format!(
        "{} of the audit's {} acknowledged writes may be there or not, as {cause}.",
        grouped(audit.unchecked),
        grouped(audit.acknowledged)
    ))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::results::Figures;
    use crate::results::figures::{EventKind, EventResult};

    /// A letter for each slice: normal, slow, or with errors. The fault comes 1.125 s in.
    fn recovered_after(slices: &str, outage: Option<(f64, f64)>) -> Option<f64> {
        let run = Run {
            events: vec![EventResult {
                start_seconds: 1.125,
                ok: true,
                kind: EventKind::Fault,
                ..EventResult::default()
            }],
            total: Figures {
                seconds: Some(slices.len() as f64 * SLICE.as_seconds()),
                outages: outage
                    .map(|(start_seconds, seconds)| Outage {
                        start_seconds,
                        seconds,
                        ..Outage::default()
                    })
                    .into_iter()
                    .collect(),
                ..Figures::default()
            },
            ..Run::default()
        };
        let p99s: Vec<_> = slices
            .chars()
            .map(|kind| Some(Span::millis(if kind == 's' { 4 } else { 1 })))
            .collect();
        let ledgers: Vec<_> = slices
            .chars()
            .map(|kind| Ledger {
                ok: 1000,
                errors: if kind == 'e' { 11 } else { 0 },
                ..Ledger::default()
            })
            .collect();
        recovery(
            &run,
            SliceHistory {
                p99s: &p99s,
                ledgers: &ledgers,
            },
        )
        .unwrap()
        .seconds
    }

    #[test]
    fn recovery_lasts_until_a_whole_second_is_normal() {
        assert_eq!(recovered_after("nnnnnnnnnnnn", None), Some(0.0));
        assert_eq!(recovered_after("nsnnsennsnnnnsnn", None), Some(1.125));
        assert_eq!(
            recovered_after("nnnnnnnnnnnn", Some((1.125, 0.9))),
            Some(1.125)
        );
        assert_eq!(
            recovered_after("nnnnnnnnnnnnnnnn", Some((2.5, 0.4))),
            Some(0.5)
        );
        assert_eq!(recovered_after("nnnnssssssnn", None), Some(1.375));
        assert_eq!(recovered_after("nnnnsssssssn", None), None);
    }
}
