//! How much two builds of a server may differ in speed through the layout of their code alone.
//!
//! Any change to the source moves functions against cache lines and branch predictors. That touches only the server's
//! own code and not the kernel's, so the allowance grows with the share of the CPU time that its commands take. The
//! constants cover the widest differences that were measured for Redis, which are in `docs/revisions.md`.

use super::stats::median;
use crate::results::answers::Figure;
use crate::results::{Measured, Run};

/// The allowance for a load that spends no time in commands.
const LEAST: f64 = 0.01;
/// What is added for a load that spends all its time in commands.
const FOR_COMMANDS: f64 = 0.16;
/// The share of the time in commands that is assumed of a server that does not tell it.
const USUAL_SHARE: f64 = 0.15;

/// The share of the server's CPU time that its commands took, by its own account.
fn share_in_commands(run: &Run) -> Option<f64> {
    let commands = &run.server.as_ref()?.commands;
    let in_commands = commands
        .iter()
        .filter_map(|it| Some(it.us_per_call? * it.calls as f64));
    let in_all = run.server_cpu_us_per_op? * run.total.ledger.ok as f64;
    let share = in_commands.sum::<f64>() / in_all;
    // A script's time includes that of the commands that it calls, so the sum may exceed the whole.
    share.is_normal().then_some(share.min(1.0))
}

/// The allowance for a figure of these trials of one build. It is `None` unless that is a revision's and the figure
/// depends on the speed of its code.
pub fn allowance(figure: Figure, trials: &[Measured]) -> Option<f64> {
    let revision = trials.first()?.plan.target.revision()?;
    let share = match figure {
        Figure::ServerTime => 1.0,
        _ if figure.is_share_found() || !figure.is_gated() => return None,
        _ => median(
            trials
                .iter()
                .filter_map(|trial| share_in_commands(trial.run?)),
        )
        .unwrap_or(USUAL_SHARE),
    };
    let by_load = ((LEAST + FOR_COMMANDS * share) * 1000.0).round() / 1000.0;
    Some(revision.layout_allowance.unwrap_or(by_load))
}

/// The allowance between two sides, if they are different builds of revisions. A slower command takes a larger share of
/// the time, which must not excuse it, so the smaller of the sides' allowances counts.
pub fn allowance_between(figure: Figure, sides: [&[Measured]; 2]) -> Option<f64> {
    let [ours, theirs] = sides.map(|trials| trials.first()?.plan.target.revision());
    if ours?.is_same_build(theirs?) {
        return None;
    }
    let [ours, theirs] = sides.map(|trials| allowance(figure, trials));
    Some(ours?.min(theirs?)).filter(|&allowance| allowance > 0.0)
}
