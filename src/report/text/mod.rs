//! Reports for a terminal of 80 columns. They hold ANSI styles, so print them through `anstream`.
//! Warnings are left to [`warning`], since they belong on stderr.

mod chart;
mod layout;

use std::io::IsTerminal;

pub(super) use layout::{abridge, paint, shorten};

use super::describe;
use super::describe::answers::{ExperimentAnswer, is_experiment, suite};
use super::document::{ReportSection, Tone};
use crate::results::{ResultFile, Run, Warning};

/// The full report of a run, with a chart of its latency if stdout is a terminal.
pub fn run(run: &Run) -> String {
    let mut text = section(&describe::run::headline(run.measured_total()));
    if std::io::stdout().is_terminal() {
        text += &chart::distribution(run).unwrap_or_default();
    }
    let details = describe::run::details(run.measured_total()).blocks;
    text + &layout::blocks(&details)
}

/// Lays out the heading that the user gave with `--title`, followed by an empty line.
pub fn title(title: &str) -> String {
    layout::title(&Tone::Strong.of(title)) + "\n"
}

/// The report of a run for `--quiet`: one line, and an indented one for each named group.
pub fn quiet(run: &Run) -> String {
    let lines = describe::lines(run)
        .into_iter()
        .map(|line| paint(line.tone, line.words()));
    lines
        .collect::<Vec<_>>()
        .join(&format!("\n{}", layout::INDENT))
        + "\n"
}

/// What an experiment concluded, or the tally of a suite. It is empty for any other result.
pub fn answers(result: &ResultFile) -> String {
    if result.is_suite() && !is_experiment(result) {
        return verdicts_first(&suite::tally(result));
    }
    let lay_out = |(answer, section): (ExperimentAnswer, ReportSection)| match answer {
        ExperimentAnswer::Comparisons(_)
        | ExperimentAnswer::Check(_)
        | ExperimentAnswer::Trend(_) => verdicts_first(&section),
        ExperimentAnswer::Searches => {
            let charts: String = result.searches().map(chart::curve).collect();
            verdicts_last(&section, &charts)
        }
        ExperimentAnswer::Sweep(sweep) => {
            verdicts_last(&section, &chart::throughput_by_recall(sweep))
        }
        ExperimentAnswer::Explanation(_) | ExperimentAnswer::Bisect(_) => {
            verdicts_last(&section, "")
        }
    };
    let mut sections = describe::answers::sections(result);
    // A bisect's answer follows the comparison that confirms it, so that it ends the output.
    sections.sort_by_key(|(answer, _)| matches!(answer, ExperimentAnswer::Bisect(_)));
    sections
        .into_iter()
        .map(lay_out)
        .collect::<Vec<_>>()
        .join("\n")
}

/// Lays out a section with its verdicts instead of its title.
fn verdicts_first(section: &ReportSection) -> String {
    let verdicts: String = section.verdicts.iter().map(layout::title).collect();
    verdicts + &layout::blocks(&section.blocks)
}

/// Lays out a section with its verdicts after its long tables, since a terminal is read from its last line.
fn verdicts_last(section: &ReportSection, charts: &str) -> String {
    let verdicts: String = section.verdicts.iter().map(layout::paragraph).collect();
    let gap = if verdicts.is_empty() { "" } else { "\n" };
    layout::title(&section.title) + &layout::blocks(&section.blocks) + charts + gap + &verdicts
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

/// The warnings about a result's runs, without those about the result as a whole.
pub fn run_warnings(result: &ResultFile) -> String {
    describe::run_warnings(result).iter().map(warning).collect()
}

fn section(section: &ReportSection) -> String {
    let verdicts: String = section.verdicts.iter().map(layout::paragraph).collect();
    let blocks = layout::blocks(&section.blocks);
    layout::title(&section.title) + &verdicts + blocks.strip_prefix('\n').unwrap_or(&blocks)
}
