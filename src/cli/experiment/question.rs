//! The flags that say how large a difference must be to count, and to fail a gate.

use clap::{Arg, ArgAction, ArgMatches};

use super::{HEADING, flag, parse_flag};
use crate::error::{Result, usage};
use crate::experiment::compare::{Question, TOLERANCE};
use crate::experiment::gated::Gated;
use crate::experiment::regression::Limit;
use crate::plan::units::percentage;
use crate::report::streams;
use crate::results::ResultFile;

pub fn flags() -> [Arg; 4] {
    [
        flag(
            "tolerance",
            "PERCENT",
            "A difference within this counts as the same [default: 3%]",
        ),
        flag(
            "fail-if-worse",
            "PERCENT",
            "Exit 3 if throughput, latency or CPU time is surely worse, and by more than this, or if fewer reads hit",
        ),
        flag(
            "gate",
            "LIST",
            "The figures that --fail-if-worse judges, as in p99,cpu,memory",
        ),
        Arg::new("fail-if-unsure")
            .long("fail-if-unsure")
            .help("With --fail-if-worse, also exit 3 if a figure may be worse by that much")
            .help_heading(HEADING)
            .action(ArgAction::SetTrue),
    ]
}

/// Reads the question and the figures of `--gate`, which may be given without a limit.
pub fn parse_with_figures(matches: &ArgMatches) -> Result<(Question, Gated)> {
    let tolerance = parse_flag(matches, "tolerance", percentage)?.unwrap_or(TOLERANCE);
    let worse = parse_flag(matches, "fail-if-worse", percentage)?;
    let fails_if_unsure = matches.get_flag("fail-if-unsure");
    if fails_if_unsure && worse.is_none() {
        return Err(usage!(
            "--fail-if-unsure needs a limit; add one such as --fail-if-worse 5%"
        ));
    }
    let figures = parse_flag(matches, "gate", str::parse)?.unwrap_or_default();
    let limit = worse.map(|worse| Limit {
        worse,
        fails_if_unsure,
        figures,
    });
    Ok((Question { tolerance, limit }, figures))
}

pub fn parse(matches: &ArgMatches) -> Result<Question> {
    let (question, figures) = parse_with_figures(matches)?;
    if figures != Gated::default() && question.limit.is_none() {
        return Err(usage!(
            "--gate needs a limit; add one such as --fail-if-worse 5%"
        ));
    }
    Ok(question)
}

pub fn print_regressions(file: &ResultFile) {
    file.regressions
        .iter()
        .flatten()
        .for_each(|regression| streams::error(regression));
}
