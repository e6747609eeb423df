//! The outages and events that happened to the servers during a run.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::choices;

/// A time in which a node served nothing.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Outage {
    pub start_seconds: f64,
    pub seconds: f64,
    pub address: String,
    pub cause: String,
    /// False if the outage outlasted the run.
    pub recovered: bool,
    /// Whether the server answered with errors such as READONLY. Only a drill without an audit has such outages, timed
    /// in quarters of a second.
    pub refused: bool,
    /// Whether the server answered that it was loading its data, as it does after a restart.
    pub loading: bool,
}

/// Joins outages of one node that overlap, as each thread or part sees its own.
pub fn join_outages(mut outages: Vec<Outage>) -> Vec<Outage> {
    outages.sort_by(|a, b| {
        a.start_seconds
            .total_cmp(&b.start_seconds)
            .then_with(|| a.address.cmp(&b.address))
    });
    let mut joined: Vec<Outage> = Vec::new();
    for outage in outages {
        let end = |outage: &Outage| outage.start_seconds + outage.seconds;
        let overlaps = |earlier: &&mut Outage| {
            earlier.address == outage.address && end(earlier) >= outage.start_seconds
        };
        let Some(earlier) = joined.iter_mut().rev().find(overlaps) else {
            joined.push(outage);
            continue;
        };
        earlier.loading |= outage.loading;
        if end(&outage) > end(earlier) {
            earlier.seconds = end(&outage) - earlier.start_seconds;
            earlier.recovered = outage.recovered;
        }
    }
    joined
}

choices!(EventKind { Command = "command", Fault = "fault", NewPrimary = "new-primary", Restart = "restart" });

impl EventKind {
    /// Whether the event was seen to happen to a server, and was not sent or carried out.
    pub fn is_observed(self) -> bool {
        matches!(self, EventKind::NewPrimary | EventKind::Restart)
    }
}

/// A command that `--at` sent, a fault, a change of primary, or a restart that respbench did not cause.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct EventResult {
    pub start_seconds: f64,
    pub command: String,
    pub ok: bool,
    pub reply: String,
    pub kind: EventKind,
}
