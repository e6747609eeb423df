//! Decides which rounds of turns count. A round counts for all sides or for none, so that they stay comparable.

use super::witness::Testimony;
use crate::engine::turn_log::Standing;
use crate::plan::Span;

/// A turn is disturbed if a thread lost more than this, and more than one part in `TOLERATED_PARTS` of the turn.
const TOLERATED_LOSS: Span = Span::micros(500);
const TOLERATED_PARTS: u64 = 50;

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
        let tolerated = TOLERATED_LOSS.max(self.lasted / TOLERATED_PARTS);
        self.testimony.lost > tolerated && !self.has_servers_own_event()
    }

    /// Whether a server forked, or held the turn up for far longer than the machine explains. The longer a turn, the
    /// likelier it is to be disturbed as well, so leaving such turns out would hide a server's own stalls.
    fn has_servers_own_event(&self) -> bool {
        self.testimony.has_forked || self.lasted > (self.expected + self.testimony.lost) * 2
    }
}

#[derive(Debug, Default)]
pub struct Referee {
    /// The time that was lost in each disturbed round, the least first.
    losses: Vec<Span>,
}

impl Referee {
    pub fn judge(&mut self, round: &[TakenTurn]) -> Standing {
        let disturbed = round.iter().filter(|turn| turn.is_disturbed());
        let Some(lost) = disturbed.map(|turn| turn.testimony.lost).max() else {
            return Standing::Counted;
        };
        if round.iter().any(TakenTurn::has_servers_own_event) {
            return Standing::Counted;
        }
        let rank = self.losses.partition_point(|&other| other < lost);
        self.losses.insert(rank, lost);
        if 2 * rank < self.losses.len() {
            Standing::InReserve
        } else {
            Standing::LeftOut
        }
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
        Referee::default().judge(round) == Standing::Counted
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
        forked.testimony.has_forked = true;
        assert!(counts(&[forked, turn(3000, 10)]));
    }

    #[test]
    fn the_less_disturbed_rounds_are_kept_in_reserve() {
        let mut referee = Referee::default();
        let standings = [2000, 4000, 1000, 3000].map(|lost| referee.judge(&[turn(lost, 10)]));
        let [reserve, out] = [Standing::InReserve, Standing::LeftOut];
        assert_eq!(standings, [reserve, out, reserve, out]);
    }
}
