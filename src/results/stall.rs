//! The times in which a server answered nothing, and what caused each.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::choices;

choices!(StallCause {
    Unknown = "unknown",
    Command = "command",
    Fork = "fork",
    Expiry = "expiry",
    Eviction = "eviction",
    Fsync = "fsync",
    Sync = "sync",
    WaitingForCore = "waiting-for-core",
});

/// A time in which a node owed replies and sent none, for at least 20 ms and ten times its median service time.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Stall {
    pub start_seconds: f64,
    pub seconds: f64,
    pub cause: StallCause,
    /// The evidence for the cause, as a sentence.
    pub detail: String,
    pub address: String,
    /// The name of the command, if one was the cause. Its arguments are never saved.
    pub command: Option<String>,
}

/// Joins the stalls of one node that overlap, as each part of a run sees its own. A known cause wins over an unknown one.
pub fn join_stalls(mut stalls: Vec<Stall>) -> Vec<Stall> {
    stalls.sort_by(|a, b| a.start_seconds.total_cmp(&b.start_seconds));
    let end = |stall: &Stall| stall.start_seconds + stall.seconds;
    let mut joined: Vec<Stall> = Vec::new();
    for stall in stalls {
        let latest = joined.iter_mut().rfind(|it| it.address == stall.address);
        let Some(earlier) = latest.filter(|it| end(it) >= stall.start_seconds) else {
            joined.push(stall);
            continue;
        };
        earlier.seconds = end(earlier).max(end(&stall)) - earlier.start_seconds;
        if earlier.cause == StallCause::Unknown {
            *earlier = Stall {
                start_seconds: earlier.start_seconds,
                seconds: earlier.seconds,
                ..stall
            };
        }
    }
    joined
}
