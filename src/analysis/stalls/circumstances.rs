//! Says what else was going on during a stall whose cause the server did not tell.

use crate::plan::units::plural;
use crate::results::Run;
use crate::results::stall::{Stall, StallCause};

/// Opening this many connections at about one time can keep a server from its other clients for a stall's length.
const STALLING_CONNECTIONS: u64 = 100;

/// Gives each stall of unknown cause a detail that names the routine work or the storm of connections around it.
pub fn add(run: &mut Run) {
    let mut stalls = run.stalls.take();
    for stall in stalls
        .iter_mut()
        .flatten()
        .filter(|stall| stall.cause == StallCause::Unknown)
    {
        if let Some(circumstance) = circumstance(run, stall) {
            stall.detail =
                format!("The server does not report its cause, but it came {circumstance}.");
        }
    }
    run.stalls = stalls;
}

fn circumstance(run: &Run, stall: &Stall) -> Option<String> {
    let middle = stall.start_seconds + stall.seconds / 2.0;
    // A connection counts in the second in which it became ready, which may be long after it began to load the server.
    let longest_us = run
        .total
        .connecting
        .as_ref()
        .and_then(|it| it.latency_us.max);
    let ready_by = middle + longest_us.unwrap_or(0.0) / 1e6;
    let seconds = run
        .total
        .timeline
        .iter()
        .take(ready_by as usize + 1)
        .skip(middle as usize);
    let attempts: u64 = seconds
        .filter_map(|second| second.connections)
        .map(|it| it.opened + it.refused)
        .sum();
    // Of work that lies within other work, such as a replica's load in its sync, the inner one began later.
    let work = run
        .maintenance()
        .iter()
        .rfind(|work| work.is_under_way_at(middle));
    match work {
        Some(work) => Some(format!("during the {}", work.kind.noun())),
        None if attempts >= STALLING_CONNECTIONS => Some(format!(
            "while {} were being opened",
            plural(attempts, "connection")
        )),
        None => None,
    }
}
