//! Compares each command of a mix or a replay, to tell which of them got slower.

use super::reading::find_command;
use super::rows::COMMANDS_SHARE;
use super::{TestPair, VerdictRules};
use crate::results::answers::{Figure, Verdict};
use crate::results::figures::CommandResult;
use crate::results::{Comparison, Measured};

/// A command's p99 is compared only if every trial has this many of its replies.
const FEWEST_FOR_P99: u64 = 100;
/// The trials go on for the sake of a command only if it makes up this share of the operations.
const COMMON_SHARE: f64 = 0.05;

fn read(figure: Figure, command: &CommandResult) -> Option<f64> {
    match figure {
        // A server counts whole microseconds, so a few quick calls may add up to none.
        Figure::ServerTime => command.server_us_per_call.filter(|&time| time > 0.0),
        Figure::P99 => command
            .latency_us
            .p99
            .filter(|_| command.ok >= FEWEST_FOR_P99),
        _ => command.latency_us.p50,
    }
}

impl<'a> TestPair<'a> {
    /// Makes the rows of each command. They share one part of the pair's risk of a wrong verdict, however many they are.
    pub fn command_rows(&self, pairs: usize, rules: VerdictRules) -> Vec<Comparison> {
        let compares_latency = !self.needs_seen_latency();
        let value = |name, figure, sample| read(figure, find_command(sample, name)?);
        let mut wanted = Vec::new();
        for name in self.commands() {
            let has = |&figure: &Figure| {
                (compares_latency || figure == Figure::ServerTime)
                    && self
                        .all_samples()
                        .all(|sample| value(name, figure, sample).is_some())
            };
            // A command's latency includes its wait behind the others, so the server's own time tells more.
            let main = [Figure::ServerTime, Figure::P50].into_iter().find(has);
            let main = main.filter(|_| !self.is_about_hit_rate());
            let figures = [Figure::P50, Figure::P99, Figure::ServerTime]
                .into_iter()
                .filter(has);
            wanted.extend(figures.map(|figure| (name, figure, Some(figure) == main)));
        }
        let risk = rules.risk_of_pair(pairs) * COMMANDS_SHARE * rules.look.share_of_risk()
            / wanted.len() as f64;
        let row = |&(name, figure, main): &(&'a str, Figure, bool)| {
            let mut row = self.compare(
                figure,
                self.values(|sample| value(name, figure, sample)),
                risk,
                rules,
            );
            // One slow command holds up all the others a little. They are not named for that.
            let is_slight = row
                .ratio
                .is_some_and(|ratio| ratio.max(1.0 / ratio) <= 1.0 + row.tolerance);
            if is_slight && row.verdict != Verdict::Same {
                row.verdict = Verdict::Inconclusive;
            }
            Comparison {
                command: Some(name.into()),
                main,
                ..row
            }
        };
        wanted.iter().map(row).collect()
    }
}

/// Whether more trials would add little to what this row of a command tells: it has a verdict, it rules out a change of
/// twice the tolerance, or its command is rare among `samples`.
pub fn is_settled<'a>(row: &Comparison, samples: impl Iterator<Item = Measured<'a>>) -> bool {
    let share_in = |sample| {
        Some(find_command(sample, row.command.as_ref()?)?.ok as f64 / sample.ledger.ok as f64)
    };
    let is_common = || {
        samples
            .filter_map(share_in)
            .any(|share| share >= COMMON_SHARE)
    };
    let is_narrow = row
        .low
        .zip(row.high)
        .is_some_and(|(low, high)| high.max(1.0 / low) <= 1.0 + 2.0 * row.tolerance);
    !row.main || row.withheld || row.verdict != Verdict::Inconclusive || is_narrow || !is_common()
}
