//! Reads the comparison of a bisect's two ends: whether there is a loss, and in which test and figure.

use crate::experiment::compare::Side;
use crate::experiment::gated::Gated;
use crate::results::Comparison;
use crate::results::answers::{Figure, Verdict};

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

/// Says why the rows give no loss to follow and yet cannot rule one out, if more trials would not change that.
pub(super) fn obstacle(rows: &[Comparison], figures: Gated) -> Option<String> {
    if let Some(figure) = figures
        .named()
        .find(|&figure| rows.iter().all(|row| row.figure() != figure))
    {
        return Some(format!("{} was not measured on both ends", figure.title()));
    }
    let mut asked_about = rows.iter().filter(|row| figures.includes(row.figure()));
    asked_about.find_map(|row| match row.ratio {
        None if row.verdict == Verdict::Worse => Some(format!(
            "the bad end is worse in {} of {}, but a figure that can be zero has no ratio to follow",
            row.title(),
            row.name
        )),
        None if row.main => Some(format!("{} did not succeed on both ends", row.name)),
        _ if row.main && row.withheld => Some(format!("the ends did not do the same work in {}", row.name)),
        _ => None,
    })
}

/// The rows that are surely worse and that `loss` may not account for: the main ones of other tests, and memory.
pub(super) fn other_losses(rows: &[Comparison], loss: Option<&Comparison>) -> Vec<Comparison> {
    let is_other = |row: &&Comparison| match row.figure() {
        Figure::Memory => loss != Some(row),
        _ => row.main && loss.is_none_or(|loss| loss.name != row.name),
    };
    rows.iter()
        .filter(|row| row.verdict == Verdict::Worse)
        .filter(is_other)
        .cloned()
        .collect()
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
