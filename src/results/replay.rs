//! What a replay read, and what it left out.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::command::CommandResult;
use crate::choices;

choices!(SkipReason {
    /// It destroys data or reconfigures a server.
    Destructive = "destructive",
    SetUp = "connection-set-up",
    Subscription = "subscription",
    Replication = "replication",
    CalledByScript = "called-by-script",
    ScriptMissing = "script-missing",
    /// The server answered it with NOSCRIPT when it was recorded.
    RefusedThen = "refused-then",
    /// Its transaction was discarded, or is not whole in the recording.
    PartOfTransaction = "incomplete-transaction",
    SharedConnection = "shared-connection",
    KeysApart = "keys-apart",
    NotInMemcached = "not-in-memcached",
});

impl SkipReason {
    pub fn in_words(self) -> &'static str {
        match self {
            SkipReason::Destructive => "would destroy or reconfigure",
            SkipReason::SetUp => "set up a client's own connection",
            SkipReason::Subscription => "would wait for messages",
            SkipReason::Replication => "concern the recorded server's replicas",
            SkipReason::CalledByScript => "were called by scripts",
            SkipReason::ScriptMissing => "run a script that the recording lacks",
            SkipReason::RefusedThen => "failed for lack of their script when recorded",
            SkipReason::PartOfTransaction => "belong to no whole transaction",
            SkipReason::SharedConnection => "need a connection of their own",
            SkipReason::KeysApart => "have keys on different nodes",
            SkipReason::NotInMemcached => "have no form in memcached",
        }
    }

    /// Whether work that the recorded server did is then missing from the load.
    pub fn lightens_load(self) -> bool {
        matches!(
            self,
            SkipReason::ScriptMissing | SkipReason::KeysApart | SkipReason::NotInMemcached
        )
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Skipped {
    pub command: String,
    pub reason: SkipReason,
    pub count: u64,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ReplayResult {
    /// The commands that the run came to, the skipped ones too.
    pub commands: u64,
    pub skipped: u64,
    pub reasons: Vec<Skipped>,
    /// Blocking commands that were sent in a form that does not wait.
    pub unblocked: u64,
    /// When the last operation was due. Null in a closed loop.
    pub scheduled_seconds: Option<f64>,
    /// The operations by the pattern of their first key, the most used first.
    pub patterns: Vec<CommandResult>,
}

impl ReplayResult {
    /// Without the patterns, which add up as rows.
    pub fn add(&mut self, other: &ReplayResult) {
        self.commands = self.commands.saturating_add(other.commands);
        self.skipped = self.skipped.saturating_add(other.skipped);
        self.unblocked = self.unblocked.saturating_add(other.unblocked);
        self.scheduled_seconds = self
            .scheduled_seconds
            .into_iter()
            .chain(other.scheduled_seconds)
            .reduce(f64::max);
        for theirs in &other.reasons {
            match self
                .reasons
                .iter_mut()
                .find(|ours| (&ours.command, ours.reason) == (&theirs.command, theirs.reason))
            {
                Some(ours) => ours.count = ours.count.saturating_add(theirs.count),
                None => self.reasons.push(theirs.clone()),
            }
        }
        self.reasons
            .sort_by(|a, b| (a.reason, b.count, &a.command).cmp(&(b.reason, a.count, &b.command)));
    }
}
