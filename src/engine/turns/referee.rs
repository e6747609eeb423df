//! Decides which rounds of turns count. A round counts for all sides or for none, so that they stay comparable.

use super::witness::Testimony;
use crate::engine::turn_log::Standing;
use crate::plan::Span;

/// A turn is disturbed if other work on the machine kept one of its threads from a core for longer than this, and for
/// longer than the turn divided by `TOLERATED_PARTS`.
const TOLERATED_LOSS: Span = Span::micros(500);
const TOLERATED_PARTS: u64 = 50;

/// The less disturbed half of the disturbed rounds is kept in reserve. The reserve counts if fewer than one round in
/// this many was undisturbed.
const RAREST_UNDISTURBED: usize = 10;

/// One side's turn.
#[derive(Debug, Clone, Copy)]
pub struct TakenTurn {
    pub testimony: Testimony,
    pub lasted: Span,
    /// How long the turn should have lasted.
    pub expected: Span,
}

impl TakenTurn {
    pub fn is_disturbed(&self) -> bool {
        self.has_lost_time() && !self.has_servers_own_event()
    }

    fn has_lost_time(&self) -> bool {
        self.testimony.lost > TOLERATED_LOSS.max(self.lasted / TOLERATED_PARTS)
    }

    /// The longest that one of the servers' threads waited for the others. It is zero if other work took a core in the
    /// turn, since the threads may then all have waited for that.
    pub fn own_contention(&self) -> Span {
        match self.has_lost_time() {
            true => Span::ZERO,
            false => self.testimony.contended,
        }
    }

    /// Whether a server forked, was throttled, or held the turn up for far longer than the machine explains.
    ///
    /// Such a turn always counts. A stall makes a turn long, and a long turn is likelier to be disturbed as well, so
    /// leaving it out would hide the server's own stalls.
    fn has_servers_own_event(&self) -> bool {
        self.testimony.has_own_event || self.lasted > (self.expected + self.testimony.lost) * 2
    }
}

#[derive(Debug, Default)]
pub struct Referee {
    /// The time that was lost in each disturbed round, the least first.
    losses: Vec<Span>,
    undisturbed: usize,
    needs_reserve: Option<bool>,
}

impl Referee {
    pub fn judge(&mut self, round: &[TakenTurn]) -> Standing {
        if round.iter().any(TakenTurn::has_servers_own_event) {
            return Standing::Exempt;
        }
        let disturbed = round.iter().filter(|turn| turn.is_disturbed());
        let Some(lost) = disturbed.map(|turn| turn.testimony.lost).max() else {
            self.undisturbed += 1;
            return Standing::Counted;
        };
        let rank = self.losses.partition_point(|&other| other < lost);
        self.losses.insert(rank, lost);
        if 2 * rank < self.losses.len() {
            Standing::InReserve
        } else {
            Standing::LeftOut
        }
    }

    /// Whether the rounds in reserve must count. The first run to end asks, and the answer then holds for all.
    pub fn needs_reserve(&mut self) -> bool {
        let is_rare = self.undisturbed * RAREST_UNDISTURBED < self.undisturbed + self.losses.len();
        *self.needs_reserve.get_or_insert(is_rare)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn turn(lost_micros: u64, lasted_millis: u64) -> TakenTurn {
        TakenTurn {
            testimony: Testimony {
                lost: Span::micros(lost_micros),
                ..Testimony::default()
            },
            lasted: Span::millis(lasted_millis),
            expected: Span::millis(10),
        }
    }

    fn counts(round: &[TakenTurn]) -> bool {
        matches!(
            Referee::default().judge(round),
            Standing::Counted | Standing::Exempt
        )
    }

    #[test]
    fn one_disturbed_turn_takes_its_round_out() {
        assert!(counts(&[turn(100, 10), turn(0, 10)]));
        assert!(!counts(&[turn(100, 10), turn(3000, 10)]));
        assert!(!counts(&[turn(100, 10), turn(80_000, 95)]));
    }

    #[test]
    fn a_round_with_a_servers_own_stall_or_fork_counts() {
        assert!(counts(&[turn(30_000, 1000), turn(3000, 10)]));
        let mut forked = turn(3000, 10);
        forked.testimony.has_own_event = true;
        assert!(counts(&[forked, turn(3000, 10)]));
    }

    #[test]
    fn threads_that_wait_behind_other_work_do_not_contend_with_each_other() {
        let contention = |lost_micros| {
            let mut turn = turn(lost_micros, 10);
            turn.testimony.contended = Span::MILLISECOND;
            turn.own_contention()
        };
        assert_eq!([100, 3000].map(contention), [Span::MILLISECOND, Span::ZERO]);
    }

    #[test]
    fn the_less_disturbed_rounds_are_kept_in_reserve() {
        let mut referee = Referee::default();
        let standings = [2000, 4000, 1000, 3000].map(|lost| referee.judge(&[turn(lost, 10)]));
        let [reserve, out] = [Standing::InReserve, Standing::LeftOut];
        assert_eq!(standings, [reserve, out, reserve, out]);
        assert!(referee.needs_reserve());
        referee.judge(&[turn(0, 10)]);
        assert!(
            referee.needs_reserve(),
            "the answer holds for the runs that end later"
        );
    }
}
