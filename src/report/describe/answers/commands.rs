//! Says which commands of a mix or a replay got slower or faster.

use super::verdict_tone;
use crate::report::describe::{distinct, listed};
use crate::report::document::{ReportTable, Text};
use crate::report::figures::{self, or_unknown};
use crate::results::Comparison;
use crate::results::answers::{Figure, Verdict};

/// A sentence names at most this many commands.
const MOST_NAMED: usize = 4;
/// With more commands than this, the table lists only those that differ.
const MOST_LISTED: usize = 12;

/// The rows among `all` that are about the commands of the same test and candidate as `test`.
pub fn of_test<'a>(all: &'a [Comparison], test: &Comparison) -> Vec<&'a Comparison> {
    all.iter()
        .filter(|row| (&row.name, &row.candidate) == (&test.name, &test.candidate))
        .collect()
}

/// The commands that have this verdict, the most changed first, as in `GET (server time +10.2%)`.
pub fn with_verdict(rows: &[&Comparison], verdict: Verdict) -> Option<String> {
    let mut found: Vec<_> = rows
        .iter()
        .filter(|row| row.main && row.verdict == verdict)
        .collect();
    let size = |row: &Comparison| row.ratio.map_or(0.0, |ratio| ratio.ln().abs());
    found.sort_by(|a, b| size(b).total_cmp(&size(a)));
    let describe = |row: &&&Comparison| {
        Some(format!(
            "{} ({} {})",
            row.command.as_ref()?,
            row.title(),
            figures::change(row.ratio?)
        ))
    };
    let mut named: Vec<_> = found.iter().take(MOST_NAMED).filter_map(describe).collect();
    if found.len() > MOST_NAMED {
        named.push(format!("{} more", found.len() - MOST_NAMED));
    }
    listed(named)
}

/// Sentences on the commands of one test that surely differ. Each begins with a space.
pub fn sentences(rows: &[&Comparison]) -> String {
    let said = |(verdict, word)| {
        Some(format!(
            " It is {word} at {}.",
            with_verdict(rows, verdict)?
        ))
    };
    [(Verdict::Worse, "slower"), (Verdict::Better, "faster")]
        .into_iter()
        .filter_map(said)
        .collect()
}

/// A row's change, with its verdict if that is sure, as in `+10.2% worse`.
pub fn change(row: Option<&Comparison>) -> Text {
    let Some(row) = row else { return Text::dash() };
    let change = or_unknown(row.ratio, figures::change);
    match row.verdict {
        Verdict::Inconclusive => format!("{change} unsure").into(),
        verdict => verdict_tone(verdict).of(format!("{change} {verdict}")),
    }
}

/// A table with a line for each command of these rows, which are of one candidate.
pub fn table(rows: &[&Comparison]) -> ReportTable {
    let tests = distinct(rows.iter().map(|row| &row.name));
    let commands = distinct(
        rows.iter()
            .filter_map(|row| Some((&row.name, row.command.as_ref()?))),
    );
    let mut figures = vec![Figure::ServerTime, Figure::P50, Figure::P99];
    figures.retain(|&figure| rows.iter().any(|row| row.figure() == figure));
    let mut table = ReportTable::default();
    for &(test, command) in &commands {
        let own = || {
            rows.iter()
                .copied()
                .filter(|row| row.name == *test && row.command.as_ref() == Some(command))
        };
        let differs = own().any(|row| matches!(row.verdict, Verdict::Better | Verdict::Worse));
        if commands.len() > MOST_LISTED && !differs {
            continue;
        }
        table.start_row();
        if tests.len() > 1 {
            table.key("test", test.as_str());
        }
        table.key("command", command.as_str());
        for &figure in &figures {
            table.figure(
                figure.title(),
                change(own().find(|row| row.figure() == figure)),
            );
        }
    }
    table
}
