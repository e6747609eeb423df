//! Reports for a terminal of 80 columns. They hold ANSI styles, so print them through `anstream`.
//! Warnings are left to [`warning`], since they belong on stderr.

mod chart;
mod layout;

use std::io::IsTerminal;

pub(super) use layout::{abridge, paint, shorten};

use super::describe::answers::Answer;
use super::describe::{self};
use super::document::{Section, Tone};
use crate::results::{ResultFile, Run, Warning};

/// The full report of a run, with a chart of its latency if stdout is a terminal.
pub fn run(run: &Run) -> String {
    let chart = std::io::stdout()
        .is_terminal()
        .then(|| chart::distribution(run))
        .flatten();
    let details = describe::run::details(run.whole()).blocks;
    section(&describe::run::headline(run.whole()))
        + &chart.unwrap_or_default()
        + &layout::blocks(&details)
}

/// The heading that the user gave, and an empty line.
pub fn title(title: &str) -> String {
    layout::title(&Tone::Strong.of(title)) + "\n"
}

/// One line, and one below it for each named group.
pub fn quiet(run: &Run) -> String {
    let lines = describe::lines(run)
        .into_iter()
        .map(|line| paint(line.tone, line.words()));
    lines
        .collect::<Vec<_>>()
        .join(&format!("\n{}", layout::INDENT))
        + "\n"
}

/// What an experiment concluded; empty for a result of plain runs.
pub fn answers(result: &ResultFile) -> String {
    if result.is_suite() && !crate::report::describe::answers::is_experiment(result) {
        let tally = crate::report::describe::answers::suite::tally(result);
        return tally.verdicts.iter().map(layout::title).collect::<String>()
            + &layout::blocks(&tally.blocks);
    }
    let describe = |(answer, described): (Answer, Section)| {
        let verdicts: String = described.verdicts.iter().map(layout::paragraph).collect();
        let (title, blocks) = (
            layout::title(&described.title),
            layout::blocks(&described.blocks),
        );
        // After a long table the verdict goes last, as a terminal is read from its last line.
        let gap = if verdicts.is_empty() { "" } else { "\n" };
        match answer {
            Answer::Comparisons(_) => {
                described
                    .verdicts
                    .iter()
                    .map(layout::title)
                    .collect::<String>()
                    + &blocks
            }
            Answer::Searches => {
                title
                    + &blocks
                    + &result.searches().map(chart::curve).collect::<String>()
                    + gap
                    + &verdicts
            }
            Answer::Sweep(sweep) => {
                title + &blocks + &chart::throughput_by_recall(sweep) + gap + &verdicts
            }
            Answer::Explanation(_) => title + &blocks + gap + &verdicts,
        }
    };
    describe::answers::sections(result)
        .into_iter()
        .map(describe)
        .collect::<Vec<_>>()
        .join("\n")
}

pub fn warning(warning: &Warning) -> String {
    let label = format!("warning[{}]:", warning.code);
    let text = Tone::Plain.of(format!("{label} {}", warning.message));
    let lines = layout::wrap(text.words(), layout::WIDTH - layout::INDENT.len());
    lines
        .join(&format!("\n{}", layout::INDENT))
        .replacen(&label, &paint(Tone::Caution, &label), 1)
        + "\n"
}

/// Every warning of a result, with the repeats among an experiment's trials folded together.
pub fn warnings(result: &ResultFile) -> String {
    describe::warnings(result).iter().map(warning).collect()
}

/// The same without the result's own.
pub fn run_warnings(result: &ResultFile) -> String {
    describe::run_warnings(result).iter().map(warning).collect()
}

/// Whether the result holds the answer of a sweep, a comparison, a search or an explanation.
pub fn has_answers(result: &ResultFile) -> bool {
    describe::answers::is_experiment(result)
}

fn section(section: &Section) -> String {
    let verdicts: String = section.verdicts.iter().map(layout::paragraph).collect();
    let blocks = layout::blocks(&section.blocks);
    layout::title(&section.title) + &verdicts + blocks.strip_prefix('\n').unwrap_or(&blocks)
}
