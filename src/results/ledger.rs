//! What became of every operation.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What became of every operation. `due = ok + errors + lost + unsent`, always.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Ledger {
    pub due: u64,
    pub ok: u64,
    pub errors: u64,
    /// Operations that were sent and never answered.
    pub lost: u64,
    /// Operations that fell due and were never sent.
    pub unsent: u64,
    /// Extra attempts after a redirect, a missing script or an aborted transaction.
    pub retries: u64,
    /// Reads that found a value. Hits and misses are null when replies were not read closely enough to tell.
    pub hits: Option<u64>,
    pub misses: Option<u64>,
    /// Transactions that EXEC did not run because a watched key changed.
    pub aborted: u64,
    /// The single commands that were answered. An operation that is a sequence has several.
    pub commands: u64,
}

impl Ledger {
    /// Hits and misses are summed over the ledgers that know them.
    pub fn add(&mut self, other: &Ledger) {
        let sum =
            |a: Option<u64>, b: Option<u64>| a.into_iter().chain(b).reduce(u64::saturating_add);
        self.due = self.due.saturating_add(other.due);
        self.ok = self.ok.saturating_add(other.ok);
        self.errors = self.errors.saturating_add(other.errors);
        self.lost = self.lost.saturating_add(other.lost);
        self.unsent = self.unsent.saturating_add(other.unsent);
        self.retries = self.retries.saturating_add(other.retries);
        self.hits = sum(self.hits, other.hits);
        self.misses = sum(self.misses, other.misses);
        self.aborted = self.aborted.saturating_add(other.aborted);
        self.commands = self.commands.saturating_add(other.commands);
    }

    pub fn balances(&self) -> bool {
        self.due == self.ok + self.not_ok()
    }

    /// Operations that failed, were lost or were never sent.
    pub fn not_ok(&self) -> u64 {
        self.errors + self.lost + self.unsent
    }

    pub fn hit_rate(&self) -> Option<f64> {
        let (hits, misses) = (self.hits?, self.misses?);
        (hits + misses > 0).then(|| hits as f64 / (hits + misses) as f64)
    }
}
