//! Sweep, compare, search, explain and `--spawn`: first against a modelled server, whose truth is
//! known exactly and which takes no time, and then through the binary against real ones.

mod bisect;
mod compare;
mod explain;
mod fairness;
mod gates;
mod groups;
mod layout;
mod model;
mod sealing;
mod search;
mod simulation;
mod sizing;
mod spawn;
mod stopping;
mod sweep;
mod trend;
mod tuning;
mod turns;
mod verdicts;

#[track_caller]
fn assert_near(found: impl Into<Option<f64>>, expected: f64, share: f64) {
    let found = found.into().expect("the figure is unknown");
    assert!(
        (found - expected).abs() <= expected * share,
        "{found} is not within {share} of {expected}"
    );
}
