//! When the servers stalled, and why.

use std::collections::BTreeMap;

use super::{distinct, listed};
use crate::plan::setting::JSON;
use crate::plan::units::grouped;
use crate::report::document::{Facts, Text, Tone};
use crate::report::figures::{self, plural};
use crate::results::Run;
use crate::results::labels::SIDE;
use crate::results::stall::{Stall, StallCause};

/// A sentence names at most this many causes.
const MOST_NAMED: usize = 5;
/// A run's report lists only this many of its stalls, the longest.
const MOST_LISTED: usize = 10;
/// In an experiment, a stall without a known cause is mentioned only if it lasted this many seconds.
const NOTABLE_SECONDS: f64 = 0.1;

/// A word or two for the stall's cause, such as `KEYS` or `fork`.
pub fn label(stall: &Stall) -> &str {
    stall.command.as_deref().unwrap_or(stall.cause.name())
}

/// What the server was doing, to follow a length of time.
fn doing(stall: &Stall) -> String {
    match stall.cause {
        StallCause::Command => format!("running {}", label(stall)),
        StallCause::Fork => "forking".into(),
        StallCause::Expiry => "expiring keys".into(),
        StallCause::Eviction => "evicting keys".into(),
        StallCause::Fsync => "writing to disk".into(),
        StallCause::Sync => "in a replica's full sync".into(),
        StallCause::WaitingForCore => "waiting for a core".into(),
        StallCause::Unknown => "on something unknown".into(),
    }
}

/// Sums up some stalls, as in `stalled 3 times, and spent 210ms running KEYS and 40ms forking`.
fn summary(stalls: &[&Stall]) -> Option<String> {
    let mut by_cause = BTreeMap::<String, f64>::new();
    for stall in stalls {
        *by_cause.entry(doing(stall)).or_default() += stall.seconds;
    }
    let mut causes = Vec::from_iter(by_cause);
    causes.sort_by(|a, b| b.1.total_cmp(&a.1));
    let others = causes.split_off(causes.len().min(MOST_NAMED));
    if !others.is_empty() {
        causes.push(("on other things".into(), others.iter().map(|it| it.1).sum()));
    }
    let phrase =
        |(doing, seconds): &(String, f64)| format!("{} {doing}", figures::seconds(*seconds));
    let times = listed(causes.iter().map(phrase).collect())?;
    Some(match stalls {
        [_] => format!("stalled once, and spent {times}"),
        _ => format!(
            "stalled {} times, and spent {times}",
            grouped(stalls.len() as u64)
        ),
    })
}

fn has_several_nodes(run: &Run) -> bool {
    run.total.nodes.len() > 1 || run.plan.target.layout.is_partitioned()
}

/// The sentence on a run's stalls, if it had any. A drill has a verdict of its own on the stalls that its faults cause.
pub fn verdict(run: &Run) -> Option<Text> {
    if run.plan.drill.has_failures()
        && run
            .stalls()
            .iter()
            .all(|stall| stall.cause == StallCause::Unknown)
    {
        return None;
    }
    let subject = if has_several_nodes(run) {
        "The servers"
    } else {
        "The server"
    };
    Some(Tone::Caution.of(match run.stalls() {
        [only] => {
            let [length, start] = [only.seconds, only.start_seconds].map(figures::seconds);
            let subject = if has_several_nodes(run) {
                &only.address
            } else {
                subject
            };
            format!("{subject} stalled for {length} at {start}. {}", only.detail)
        }
        stalls => format!("{subject} {}.", summary(&Vec::from_iter(stalls))?),
    }))
}

/// A sentence for each side of an experiment whose servers stalled of their own accord. `short_name` shortens the name
/// of a side.
pub fn of_experiment(runs: &[&Run], short_name: &dyn Fn(&str) -> String) -> Vec<Text> {
    let is_notable = |stall: &&Stall| match stall.cause {
        StallCause::WaitingForCore => false,
        StallCause::Unknown => stall.seconds >= NOTABLE_SECONDS,
        _ => true,
    };
    // A drill's faults stall its servers on purpose.
    let runs: Vec<_> = runs
        .iter()
        .filter(|run| !run.plan.drill.has_failures())
        .collect();
    let of_side = |side: Option<&String>| {
        let runs: Vec<_> = runs
            .iter()
            .filter(|run| run.labels.get(SIDE) == side)
            .collect();
        let stalls: Vec<_> = runs
            .iter()
            .flat_map(|run| run.stalls())
            .filter(is_notable)
            .collect();
        let subject = side.map_or("the server".into(), |side| short_name(side));
        Some(Tone::Caution.of(format!(
            "In {}, {subject} {}.",
            plural(runs.len() as u64, "run"),
            summary(&stalls)?
        )))
    };
    distinct(runs.iter().map(|run| run.labels.get(SIDE)))
        .into_iter()
        .filter_map(of_side)
        .collect()
}

/// Lists the longest stalls in order of time. A lone one is left to the verdict.
pub fn add_facts(facts: &mut Facts, run: &Run) {
    if run.stalls().len() < 2 {
        return;
    }
    let mut stalls = Vec::from_iter(run.stalls());
    stalls.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
    stalls.truncate(MOST_LISTED);
    stalls.sort_by(|a, b| a.start_seconds.total_cmp(&b.start_seconds));
    for stall in stalls {
        let [length, start] = [stall.seconds, stall.start_seconds].map(figures::seconds);
        let node = if has_several_nodes(run) {
            format!(" on {}", stall.address)
        } else {
            String::new()
        };
        facts.add(
            "stalls",
            format!(
                "at {start}{node}, {length}, {}: {}",
                stall.cause, stall.detail
            ),
        );
    }
    if run.stalls().len() > MOST_LISTED {
        let more = grouped((run.stalls().len() - MOST_LISTED) as u64);
        facts.add(
            "stalls",
            format!("and {more} shorter ones, which {JSON} lists"),
        );
    }
}
