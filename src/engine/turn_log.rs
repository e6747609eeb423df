//! What a run measured in each of its turns, added up by whether the turn counts in verdicts.

use std::ops::Range;

use crate::plan::Span;
use crate::results::figures::CountedTurns;
use crate::results::totals::Totals;
use crate::system::clock::Instant;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Standing {
    Counted,
    /// A server forked, was throttled or stalled in the turn, so the turn is never left out.
    Exempt,
    /// The turn was among the less disturbed half of the disturbed turns. It counts only if undisturbed turns are rare.
    InReserve,
    LeftOut,
}

/// The verdict on a run's latest turn.
#[derive(Debug, Clone, Copy)]
pub struct Ruling {
    pub standing: Standing,
    /// Whether the machine took this run's own cores, and not only another side's.
    pub was_disturbed: bool,
    /// The CPU time of the servers in the turn, or zero if that is unknown.
    pub server_time: Span,
}

/// What one of the plan's groups and its companion measured in some turns.
#[derive(Debug, Clone, Default)]
pub struct GroupTurns {
    /// The totals without the turns' lead-ins.
    pub steady: Totals,
    /// The operations that succeeded, with those of the lead-ins.
    pub ok: u64,
}

/// The measurements of one or more turns, added up.
#[derive(Debug, Clone, Default)]
pub struct TurnSum {
    pub groups: Vec<GroupTurns>,
    /// When each turn began and ended.
    pub spans: Vec<Range<Instant>>,
    server_time: Span,
}

impl TurnSum {
    pub fn group(&mut self, index: usize) -> &mut GroupTurns {
        self.groups
            .resize_with(self.groups.len().max(index + 1), GroupTurns::default);
        &mut self.groups[index]
    }

    fn add(&mut self, other: TurnSum) {
        for (index, theirs) in other.groups.iter().enumerate() {
            let ours = self.group(index);
            ours.steady.add(&theirs.steady);
            ours.ok += theirs.ok;
        }
        self.spans.extend(other.spans);
        self.server_time = self.server_time + other.server_time;
    }

    fn time(&self) -> Span {
        self.spans
            .iter()
            .fold(Span::ZERO, |sum, turn| sum + (turn.end - turn.start))
    }

    /// Keeps this share of everything in the turns, and returns the rest of their time and of the servers' CPU time.
    fn thin(&mut self, share: f64) -> (Span, Span) {
        for group in &mut self.groups {
            group.steady.thin_latencies(share);
            group.ok = (group.ok as f64 * share).round() as u64;
        }
        let rest_of = |time: Span| Span::from(time.as_seconds() * (1.0 - share));
        let rest = (rest_of(self.time()), rest_of(self.server_time));
        self.server_time = self.server_time - rest.1;
        rest
    }

    /// The successes of the group with this index or, with `None`, of all groups.
    fn ok(&self, group: Option<usize>) -> u64 {
        let groups = self.groups.iter().enumerate();
        let wanted = groups.filter(|&(index, _)| group.is_none_or(|group| group == index));
        wanted.map(|(_, turns)| turns.ok).sum()
    }
}

#[derive(Debug, Default)]
pub struct TurnLog {
    /// The latest turn, until there is a ruling on it.
    latest: Option<TurnSum>,
    counted: TurnSum,
    exempt: TurnSum,
    /// The part of the exempt turns' time that does not count.
    thinned_out: Span,
    reserve: TurnSum,
    left_out: TurnSum,
    disturbed: u64,
    /// Whether the turns in reserve count.
    pub includes_disturbed: bool,
    /// How much longer the pass was made.
    pub made_up: Span,
}

impl TurnLog {
    /// Takes in a turn. It counts unless a ruling follows that says otherwise.
    pub fn add(&mut self, turn: TurnSum) {
        if let Some(earlier) = self.latest.replace(turn) {
            self.counted.add(earlier);
        }
    }

    pub fn rule(&mut self, ruling: Ruling) {
        let Some(mut turn) = self.latest.take() else {
            return;
        };
        turn.server_time = ruling.server_time;
        self.disturbed += u64::from(ruling.was_disturbed);
        match ruling.standing {
            Standing::Counted => self.counted.add(turn),
            Standing::Exempt => self.exempt.add(turn),
            Standing::InReserve => self.reserve.add(turn),
            Standing::LeftOut => self.left_out.add(turn),
        }
    }

    /// Adds up the turns that count. Call it once the pass is over.
    pub fn close(&mut self) {
        self.counted.add(self.latest.take().unwrap_or_default());
        let reserve = std::mem::take(&mut self.reserve);
        match self.includes_disturbed {
            true => self.counted.add(reserve),
            false => self.left_out.add(reserve),
        }
        // Only a share of the ordinary turns count. A server's own events would weigh too much beside them if they
        // counted in full.
        let mut exempt = std::mem::take(&mut self.exempt);
        let (kept, lost) = (self.counted.time(), self.left_out.time());
        if !kept.is_zero() && !lost.is_zero() {
            let (time, server_time) = exempt.thin(kept.as_seconds() / (kept + lost).as_seconds());
            self.thinned_out = time;
            self.left_out.server_time = self.left_out.server_time + server_time;
        }
        self.counted.add(exempt);
    }

    pub fn is_empty(&self) -> bool {
        self.counted.spans.is_empty()
    }

    pub fn turns_left_out(&self) -> u64 {
        self.left_out.spans.len() as u64
    }

    /// The totals whose latencies count, for the group with this index.
    pub fn steady(&self, group: usize) -> Option<&Totals> {
        Some(&self.counted.groups.get(group)?.steady)
    }

    /// The share of the servers' CPU time that fell in the turns that count, if the kernel told it.
    pub fn counted_share_of_cpu(&self) -> Option<f64> {
        let all = self.counted.server_time + self.left_out.server_time;
        (!self.counted.server_time.is_zero())
            .then(|| self.counted.server_time.as_seconds() / all.as_seconds())
    }

    /// Describes the turns that count, for the group with this index or for all. `measured` is the measured time.
    pub fn describe(&self, group: Option<usize>, measured: Range<Instant>) -> CountedTurns {
        let left_out = self
            .left_out
            .spans
            .iter()
            .map(|turn| turn.end.min(measured.end) - turn.start);
        CountedTurns {
            ok: self.counted.ok(group),
            seconds: left_out
                .fold(
                    measured.end - measured.start - self.thinned_out,
                    |left, time| left - time,
                )
                .as_seconds(),
            made_up_seconds: self.made_up.as_seconds(),
            disturbed: self.disturbed,
            includes_disturbed: self.includes_disturbed,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_servers_own_stall_keeps_its_share_when_other_turns_are_left_out() {
        let mut log = TurnLog::default();
        let at = |millis| Instant::after_zero(Span::millis(millis));
        for index in 0..100 {
            let (standing, latency) = match index {
                0..4 => (Standing::Exempt, Span::millis(9)),
                _ if index % 2 == 0 => (Standing::LeftOut, Span::millis(3)),
                _ => (Standing::Counted, Span::micros(50)),
            };
            let mut turn = TurnSum::default();
            turn.spans.push(at(10 * index)..at(10 * index + 10));
            turn.group(0).ok = 100;
            turn.group(0).steady.latencies.record(latency, 100);
            log.add(turn);
            log.rule(Ruling {
                standing,
                was_disturbed: false,
                server_time: Span::MILLISECOND,
            });
        }
        log.close();
        let latencies = &log.steady(0).unwrap().latencies;
        let is_stalled = |percentile| latencies.percentile(percentile) > Some(Span::MILLISECOND);
        assert_eq!([95.9, 96.1].map(is_stalled), [false, true]);
        let counted = log.describe(None, at(0)..at(1000));
        assert_eq!(
            (counted.ok, counted.seconds, log.counted_share_of_cpu()),
            (5000, 0.5, Some(0.5))
        );
    }
}
