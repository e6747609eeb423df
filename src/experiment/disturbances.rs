//! Warns when other work on the machine disturbed many of a comparison's turns, or far more of one side's than another's.

use std::collections::BTreeMap;

use super::{SIDE, TRIAL};
use crate::plan::setting::TURN;
use crate::results::{Code, Run, Warning};

/// The warning is given if at least this share of the turns was left out.
const MANY: f64 = 0.5;
/// Two sides were disturbed unevenly only if one was disturbed this many times as often as the other.
const UNEVEN_RATIO: f64 = 2.0;
/// Two sides were disturbed unevenly only if their shares of disturbed turns differ by this much.
const UNEVEN_GAP: f64 = 0.05;
/// How many standard deviations apart two sides' counts must lie for chance not to explain it.
const CHANCE: f64 = 4.0;

#[derive(Debug, Clone, Copy, Default)]
struct Tally {
    turns: f64,
    disturbed: f64,
}

impl Tally {
    fn share(self) -> f64 {
        self.disturbed / self.turns
    }
}

fn side_of(run: &Run) -> String {
    let labels = run.labels.iter().filter(|(name, _)| *name != TRIAL);
    let labels: Vec<_> = labels
        .map(|(name, value)| format!("{name}={value}"))
        .collect();
    run.labels.get(SIDE).cloned().unwrap_or(labels.join(", "))
}

pub fn warning(runs: &[Run]) -> Option<Warning> {
    let mut sides = BTreeMap::<String, Tally>::new();
    let (mut turns, mut left_out, mut includes_disturbed) = (0.0, 0.0, false);
    for run in runs {
        if let (Some(taken @ 1..), Some(counted)) = (run.total.turns, run.total.counted_turns) {
            let side = sides.entry(side_of(run)).or_default();
            side.turns += taken as f64;
            side.disturbed += counted.disturbed as f64;
            turns += taken as f64;
            left_out += run.total.turns_left_out.unwrap_or(0) as f64;
            includes_disturbed |= counted.includes_disturbed;
        }
    }
    let by_share =
        |a: &(&String, &Tally), b: &(&String, &Tally)| a.1.share().total_cmp(&b.1.share());
    let ((calmest, least), (busiest, most)) = (
        sides.iter().min_by(by_share)?,
        sides.iter().max_by(by_share)?,
    );
    let gap = most.share() - least.share();
    let noise = (most.share() / most.turns + least.share() / least.turns).sqrt();
    let message = if most.share() > UNEVEN_RATIO * least.share()
        && gap > UNEVEN_GAP.max(CHANCE * noise)
    {
        format!(
            "something else took a core in {:.0}% of the turns of {busiest} and {:.0}% of those of {calmest}; if that side \
             causes it, as through the kernel's work for it, the verdicts leave that cost out; {TURN} run shows it",
            most.share() * 100.0,
            least.share() * 100.0
        )
    } else if left_out >= MANY * turns && left_out > CHANCE * CHANCE {
        let also = if includes_disturbed {
            ", and some disturbed ones had to count"
        } else {
            ""
        };
        format!(
            "{:.0}% of the turns were left out because something else took a core{also}; stop other work on this machine",
            left_out / turns * 100.0
        )
    } else {
        return None;
    };
    Some(Warning::new(Code::DisturbedTurns, message))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::results::figures::CountedTurns;

    /// The warning for two sides of 1,000 turns each, with these numbers of them disturbed.
    fn said(disturbed: [u64; 2]) -> String {
        let run = |(side, own): (&str, u64)| {
            let mut run = Run::default();
            run.labels.insert(SIDE.into(), side.into());
            run.total.turns = Some(1000);
            run.total.turns_left_out = Some(disturbed.iter().sum());
            run.total.counted_turns = Some(CountedTurns {
                disturbed: own,
                ..CountedTurns::default()
            });
            run
        };
        let runs: Vec<_> = ["A", "B"].into_iter().zip(disturbed).map(run).collect();
        warning(&runs)
            .map(|warning| warning.message)
            .unwrap_or_default()
    }

    #[test]
    fn disturbed_turns_are_warned_of_when_they_are_many_or_uneven() {
        assert_eq!([said([100, 130]), said([2, 20])], ["", ""]);
        assert!(said([300, 320]).starts_with("62% of the turns were left out"));
        assert!(said([20, 200]).contains("20% of the turns of B and 2% of those of A"));
    }
}
