//! Reads the comparison of a bisect's two ends: whether there is a loss, and in which test and figure.

use crate::experiment::compare::Side;
use crate::experiment::gated::Gated;
use crate::results::Comparison;
use crate::results::answers::Verdict;

/// Picks the loss to follow among the rows that are surely worse: a main row if there is one, and of those the one that
/// stands out most from its noise.
pub(super) fn clearest_loss(rows: &[Comparison], figures: Gated) -> Option<&Comparison> {
    let clarity = |row: &Comparison| Some(row.ratio?.ln().abs() / row.interval_width().ln());
    let losses = rows
        .iter()
        .filter(|row| row.verdict == Verdict::Worse && figures.includes(row.figure()));
    let ranked = losses.filter_map(|row| Some((row, clarity(row)?)));
    let clearest = ranked.max_by(|a, b| a.0.main.cmp(&b.0.main).then(a.1.total_cmp(&b.1)));
    clearest.map(|(row, _)| row)
}

/// Whether the rows rule out a loss that a bisect could follow, in the main figures or in those that the user named.
pub(super) fn rules_out_loss(rows: &[Comparison], figures: Gated) -> bool {
    let is_asked_about = |row: &&Comparison| match figures == Gated::default() {
        true => row.main,
        false => figures.names(row.figure()),
    };
    let is_cleared = |row: &Comparison| {
        let allowed = row.tolerance.max(row.layout_allowance.unwrap_or(0.0));
        let is_allowed =
            |end: Option<f64>| end.is_some_and(|it| row.figure().worsening(it) <= allowed);
        !row.withheld
            && ((is_allowed(row.low) && is_allowed(row.high)) || row.stays_within_layout())
    };
    let mut asked_about = rows.iter().filter(is_asked_about).peekable();
    asked_about.peek().is_some() && asked_about.all(is_cleared)
}

/// Removes the tests that cannot bear on `loss`: the other specifications of a suite, or else the tests after its own.
/// Earlier tests stay, since they may write the data that it reads.
pub(super) fn keep_needed_tests(side: &mut Side, loss: &Comparison) {
    let Some(index) = side
        .plans
        .iter()
        .position(|plan| loss.is_about(&plan.redacted().name))
    else {
        return;
    };
    if side.plans[index].specification.is_some() {
        side.plans = vec![side.plans.swap_remove(index)];
    } else if loss.group.is_none() {
        // The row of a group has another name once its test is the only one.
        side.plans.truncate(index + 1);
    }
}
